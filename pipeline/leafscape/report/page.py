"""Sections to one self-contained HTML page."""

import base64
import functools
import io
import math
import numbers
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from markupsafe import Markup, escape

from leafscape.report.blocks import Picture, Section
from leafscape.report.drawing import one_part

_WEBP = {"quality": 88, "method": 1}  # a third of the default's time, for a tenth more bytes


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
    environment.filters["identity"] = id
    environment.tests["numeric"] = lambda value: isinstance(value, numbers.Real)
    return environment.get_template(name)


def _webp(pixels: np.ndarray) -> str:
    """As base64 WebP, a fraction of the size of PNG for maps and scatter plots."""
    from PIL import Image

    Image.fromarray(pixels).save(content := io.BytesIO(), "webp", **_WEBP)
    return base64.b64encode(content.getvalue()).decode()


def draw(sections: Callable[[], Iterable[Section]], simulated: bool) -> list[Drawn]:
    """Call ``sections`` and turn them to HTML, with their figures in the shared style."""
    template = _template("blocks.html")
    with ThreadPoolExecutor(1) as encoder:  # it needs no GIL, so the next figure is drawn meanwhile
        with one_part():
            found = list(sections())
            blocks = (block for each in found for block in each.blocks)
            pictures = {
                id(block): encoder.submit(_webp, block.pixels())
                for block in blocks
                if isinstance(block, Picture)
            }
        given = {"simulated": simulated, "pictures": pictures}
        return [Drawn(s.title, template.render(section=s, **given), s.chapter) for s in found]


def assemble(title: str, description: str, simulated: bool, sections: Iterable[Drawn]) -> str:
    """The page."""
    return _template("page.html").render(
        title=title, description=description, simulated=simulated, sections=list(sections)
    )
