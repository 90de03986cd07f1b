"""Figures whose margins are known beforehand, which draw in half the time."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from leafscape.report.figures import figure


def fixed_figure(
    columns: int, height: float, margins: tuple[float, ...], **grid: Any
) -> tuple[Figure, np.ndarray]:
    """A row of axes, with left, bottom, right and top margins in inches, and no layout engine."""
    drawing, [axes] = figure(1, columns, height, **grid)
    drawing.set_layout_engine(None)
    left, bottom, right, top = np.divide(margins, np.tile(drawing.get_size_inches(), 2)).tolist()
    drawing.subplots_adjust(left, bottom, 1 - right, 1 - top)
    return drawing, axes
