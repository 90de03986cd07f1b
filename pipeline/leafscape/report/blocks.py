"""What a report is made of. Steps return sections of blocks, and the page escapes all text."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DPI = 130
_WEBP = {"quality": 88, "method": 1}  # a third of the default's time, for a tenth more bytes


@dataclass(frozen=True)
class Text:
    """A paragraph."""

    text: str


@dataclass(frozen=True)
class Note:
    """A finding that the reader must not miss."""

    text: str
    level: Literal["info", "warning", "good"] = "info"


@dataclass(frozen=True)
class Facts:
    """A few headline values, by label."""

    values: Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    """The first ``limit`` rows of a table."""

    frame: pd.DataFrame
    caption: str = ""
    limit: int = 50


@dataclass(frozen=True)
class Picture:
    """A matplotlib figure."""

    figure: "Figure"
    caption: str = ""

    def webp(self) -> str:
        """The figure as base64 WebP, a fraction of the size of PNG for maps and scatter plots."""
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        content = io.BytesIO()
        self.figure.set_dpi(_DPI)
        # Not savefig, which goes over a figure with a layout twice.
        FigureCanvasAgg(self.figure).print_webp(content, pil_kwargs=dict(_WEBP))
        return base64.b64encode(content.getvalue()).decode()


@dataclass(frozen=True)
class Widget:
    """An interactive part.

    ``html`` and ``script`` are leafscape's own text, never a user's. The script is the body of a
    function of ``root``, the element that holds the HTML, and ``data``.
    """

    html: str
    script: str
    data: Any


Block = Text | Note | Facts | Table | Picture | Widget


@dataclass(frozen=True)
class Section:
    """A heading and its blocks."""

    title: str
    blocks: Sequence[Block]
    chapter: str = ""
    """The part of the page that it belongs to, in a job that includes others."""
