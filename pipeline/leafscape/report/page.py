"""Sections to one self-contained HTML page."""

import functools
import math
import numbers
import re
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from markupsafe import Markup, escape

from leafscape.report.blocks import Section

_drawing = threading.Lock()  # matplotlib's style is one for the whole process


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


class Drawn(NamedTuple):
    """A section as HTML."""

    title: str
    html: str
    chapter: str = ""


@functools.cache
def _template(name: str) -> jinja2.Template:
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
    return environment.get_template(name)


def draw(sections: Callable[[], Iterable[Section]], simulated: bool) -> list[Drawn]:
    """Call ``sections`` and turn them to HTML, with their figures in the shared style."""
    import matplotlib

    from leafscape.report.figures import STYLE

    template = _template("blocks.html")
    with _drawing, matplotlib.rc_context(STYLE):
        return [
            Drawn(each.title, template.render(section=each, simulated=simulated), each.chapter)
            for each in sections()
        ]


def assemble(title: str, description: str, simulated: bool, sections: Iterable[Drawn]) -> str:
    """The page."""
    return _template("page.html").render(
        title=title, description=description, simulated=simulated, sections=list(sections)
    )
