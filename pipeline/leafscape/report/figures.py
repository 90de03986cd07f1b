"""The look that all figures share."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from leafscape.report.drawing import until_drawn

# Okabe and Ito's colours, which stay distinct with any common colour blindness.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#8c6d31")
_PAGE_WIDTH_INCHES = 10.0
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#66706a",
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "font.size": 9,
    "legend.frameon": False,
    "legend.fontsize": 8,
}


def figure(
    rows: int = 1, columns: int = 1, height: float = 3.2, **subplots: Any
) -> tuple[Figure, np.ndarray]:
    """A page-wide figure, ``height`` inches for each row, and its 2-D array of axes."""
    with until_drawn(matplotlib.rc_context(_STYLE)):
        drawing = Figure(figsize=(_PAGE_WIDTH_INCHES, height * rows), layout="constrained")
        return drawing, drawing.subplots(rows, columns, squeeze=False, **subplots)


def literal(text: Any) -> str:
    """A user's text as a label, in which matplotlib finds no formula and which legends keep."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped
