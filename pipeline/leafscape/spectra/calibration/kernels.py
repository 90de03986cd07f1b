"""Plain PLS's choices, and Au et al.'s studies of how many samples and compounds are needed."""

from collections.abc import Sequence

import numpy as np

from leafscape.spectra.pls.kernels.pls import PLS
from leafscape.spectra.selection.kernels import select_count
from leafscape.spectra.validation.kernels.folds import parsimonious
from leafscape.stats.pca import fit_components

LOADING_FACTORS = 4
WIDE_RANGE_MARGIN = 0.1
_MUCH_WIDER = 1.25
_MOST_SIZES = 10
_EXPLAINED_SHARE = 0.95


def errors_by_cell(cells: np.ndarray, traits: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Sums of squared errors (cell, factors, traits) of rows that come cell after cell."""
    squares = (predicted - traits.reshape(len(traits), 1, -1)) ** 2
    return np.add.reduceat(squares, np.flatnonzero(np.diff(cells, prepend=-1)))


def choose(errors: np.ndarray, widths: np.ndarray) -> tuple[int, int]:
    """The best recipe's position and its factors, from squared errors by (recipe, factors).

    ``widths`` are the ranges that the recipes read. A model on a much wider range has more ways
    to fail at a new site and suits fewer instruments, so it has to win by a clear margin.
    """
    counts = np.array([parsimonious(curve) for curve in errors])
    margins = np.where(widths > _MUCH_WIDER * widths.min(), (1 + WIDE_RANGE_MARGIN) ** 2, 1.0)
    best = int(np.argmin(errors[np.arange(len(errors)), counts - 1] * margins))
    return best, int(counts[best])


def learning_sizes(samples: int, step: int | None = None) -> list[int]:
    """Sizes of calibration set that leave some samples over; by default ten at most."""
    if step is None:
        steps = (5, 10, 20, 25, 50, 100, 200)
        step = next((step for step in steps if samples <= step * (_MOST_SIZES + 1)), samples // 10)
    return list(range(step, samples - 1, step))


def selected_sets(spectra: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    """SELECT's picks for each size, in the components that hold 90% of the variance."""
    components = fit_components(spectra, 0.999)
    count = max(len(components.leading(0.9).variances), 3)
    scores = components.leading(count).scores(spectra)
    return [select_count(scores, size)[0] for size in sizes]


def random_sets(samples: int, sizes: Sequence[int], rng: np.random.Generator) -> list[np.ndarray]:
    """Random picks for each size, each holding the one before."""
    order = rng.permutation(samples)
    return [order[:size] for size in sizes]


def leading_compounds(model: PLS, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Each compound's share of what the first factors of a PLS2 explain, and which to keep.

    Without a ``count``, the fewest compounds that make up 95% are kept.
    """
    explained = model.score_squares[:LOADING_FACTORS] @ model.y_loadings[:LOADING_FACTORS] ** 2
    shares = explained / (explained.sum() or 1.0)
    order = np.argsort(-shares, kind="stable")
    count = count or int(np.searchsorted(np.cumsum(shares[order]), _EXPLAINED_SHARE)) + 1
    return shares, np.isin(np.arange(len(shares)), order[:count])
