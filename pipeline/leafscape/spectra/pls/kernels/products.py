"""Products of a few vectors with one symmetric matrix, again and again.

For each product, BLAS first copies the matrix into panels that suit the processor's registers.
With only some tens of vectors that takes a fifth of the time, so here it is done once.
"""

import numpy as np
from scipy.linalg.blas import dsyrk

from leafscape.stats.compiled import kernel
from leafscape.stats.lanes import WIDTH, aligned, multiply, padded


def centred(x: np.ndarray) -> np.ndarray:
    """X less its mean, aligned, and with columns of zeros up to a whole number of lanes."""
    wide = aligned(len(x), padded(x.shape[1]))
    np.subtract(x, x.mean(axis=0, dtype=float), out=wide[:, : x.shape[1]])
    return wide


class ScatterProduct:
    """Multiplies rows of vectors by X'X, for an X that is ``centred``."""

    def __init__(self, x: np.ndarray) -> None:
        self._panels = aligned(x.shape[1] // WIDTH, x.shape[1], WIDTH)
        _pack(dsyrk(1.0, x.T).T, self._panels)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        products = aligned(*vectors.shape)
        _multiply(np.ascontiguousarray(vectors), self._panels, products)
        return products


@kernel
def _pack(lower: np.ndarray, panels: np.ndarray) -> None:
    """Cut a symmetric matrix, given by its lower triangle, into panels of columns."""
    size = len(lower)
    for panel in range(len(panels)):
        for row in range(size):
            for place in range(WIDTH):
                column = panel * WIDTH + place
                panels[panel, row, place] = lower[max(row, column), min(row, column)]


@kernel
def _multiply(vectors: np.ndarray, panels: np.ndarray, products: np.ndarray) -> None:
    for panel in range(len(panels)):
        multiply(vectors, panels[panel], products, panel * WIDTH)
