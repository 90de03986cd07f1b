"""Sections to one self-contained HTML page."""

import math
import numbers
import re
from collections.abc import Callable, Iterable
from typing import Any

import jinja2
import matplotlib
import pandas as pd
from markupsafe import Markup, escape

from leafscape.report.blocks import Section
from leafscape.report.figures import STYLE


def _cell(value: Any) -> str:
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, numbers.Integral):
        return f"{value:,}" if abs(int(value)) >= 10_000 else str(value)
    if isinstance(value, numbers.Real):
        return f"{value:,.0f}" if 1e4 <= abs(float(value)) < 1e12 else f"{value:.4g}"
    return str(value)


def _prose(text: str) -> Markup:
    """Escaped text, with the names that stand in backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def render(
    title: str, description: str, simulated: bool, sections: Callable[[], Iterable[Section]]
) -> str:
    """The page. ``sections`` is called here, so that its figures are drawn in the shared style."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("leafscape.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = _cell
    environment.filters["prose"] = _prose
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.tests["numeric"] = lambda value: isinstance(value, numbers.Real)
    with matplotlib.rc_context(STYLE):
        return environment.get_template("page.html").render(
            title=title, description=description, simulated=simulated, sections=list(sections())
        )
