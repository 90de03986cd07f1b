"""What a report is made of. Steps return sections of blocks, and the page escapes all text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DPI = 130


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

    def pixels(self) -> np.ndarray:
        """The figure, drawn."""
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        self.figure.set_dpi(_DPI)
        # Not savefig, which goes over a figure with a layout twice.
        (canvas := FigureCanvasAgg(self.figure)).draw()
        return np.array(canvas.buffer_rgba())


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
