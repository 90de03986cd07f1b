"""Nested cross-validation of PLS: the fits that it needs, and the choices made from them."""

from dataclasses import dataclass

import numpy as np

from leafscape.spectra.numerics.fast_pls import held_out_predictions
from leafscape.spectra.numerics.nesting import Folds

TOLERANCE = 0.02
WIDE_RANGE_MARGIN = 0.1
_MUCH_WIDER = 1.25


@dataclass(frozen=True)
class Validation:
    """Out-of-fold predictions (samples, factors, traits) and the inner loop's squared errors.

    ``inner_errors`` is (outer fold, cell, factors, traits), and zero for the fold's own cells.
    """

    outer: np.ndarray
    inner_errors: np.ndarray


def nested_splits(folds: Folds) -> list[tuple[int, ...]]:
    """The cells held out of each fit: the outer folds in order, then each with one cell more."""
    outer = [folds.cells_of(fold) for fold in range(folds.count)]
    cells = range(int(folds.cell.max()) + 1)
    inner = {tuple(sorted((*own, cell))) for own in outer for cell in cells if cell not in own}
    return outer + sorted(inner)


def held_out_rows(folds: Folds) -> list[np.ndarray]:
    """The rows held out of each of `nested_splits`."""
    return [np.flatnonzero(np.isin(folds.cell, split)) for split in nested_splits(folds)]


def arrange_inner(folds: Folds, errors: np.ndarray) -> np.ndarray:
    """Turn squared errors by (split, cell, ...) into the inner loops' (outer fold, cell, ...)."""
    splits = nested_splits(folds)
    inner = np.zeros((folds.count, *errors.shape[1:]))
    for fold, own in enumerate(splits[: folds.count]):
        for cell in set(range(errors.shape[1])) - set(own):
            inner[fold, cell] = errors[splits.index(tuple(sorted((*own, cell)))), cell]
    return inner


def gather(folds: Folds, traits: np.ndarray, predictions: list[np.ndarray]) -> Validation:
    """Arrange the predictions of `held_out_rows`."""
    traits = traits.reshape(len(traits), 1, -1)
    outer = np.empty((len(traits), *predictions[0].shape[1:]))
    errors = np.zeros((len(predictions), int(folds.cell.max()) + 1, *outer.shape[1:]))
    for split, (rows, values) in enumerate(zip(held_out_rows(folds), predictions, strict=True)):
        if split < folds.count:
            outer[rows] = values
        cells, squares = folds.cell[rows], (values - traits[rows]) ** 2
        for cell in np.unique(cells):
            errors[split, cell] = squares[cells == cell].sum(axis=0)
    return Validation(outer, arrange_inner(folds, errors))


def cross_validate(
    spectra: np.ndarray, traits: np.ndarray, folds: Folds, factors: int
) -> Validation:
    """Make every outer and inner fit of pretreated spectra in one batch."""
    predictions = held_out_predictions(spectra, traits, held_out_rows(folds), factors)
    return gather(folds, traits, predictions)


def parsimonious(errors: np.ndarray, tolerance: float = TOLERANCE) -> int:
    """The fewest factors whose RMSE is within ``tolerance`` of the least.

    ``errors`` holds sums of squares, (factors,) or (folds, factors).
    """
    total = np.atleast_2d(errors).sum(axis=0)
    return int(np.argmax(total <= total.min() * (1 + tolerance) ** 2)) + 1


def choose(errors: np.ndarray, widths: np.ndarray) -> tuple[int, int]:
    """The best recipe's position and its factors, from squared errors by (recipe, factors).

    ``widths`` are the ranges that the recipes read. A model on a much wider range has more ways
    to fail at a new site and suits fewer instruments, so it has to win by a clear margin.
    """
    counts = np.array([parsimonious(curve) for curve in errors])
    margins = np.where(widths > _MUCH_WIDER * widths.min(), (1 + WIDE_RANGE_MARGIN) ** 2, 1.0)
    best = int(np.argmin(errors[np.arange(len(errors)), counts - 1] * margins))
    return best, int(counts[best])
