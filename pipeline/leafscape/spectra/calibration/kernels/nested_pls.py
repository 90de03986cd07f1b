"""Nested cross-validation of PLS: the fits that it needs, and the choices made from them."""

from dataclasses import dataclass

import numpy as np

from leafscape.spectra.pls.kernels.fast_pls import held_out_predictions
from leafscape.spectra.validation.kernels.folds import Folds, parsimonious, rows_by_fold

WIDE_RANGE_MARGIN = 0.1
_MUCH_WIDER = 1.25

Split = tuple[int, ...]
"""The cells that one fit goes without, ascending."""


@dataclass(frozen=True)
class Validation:
    """Out-of-fold predictions (samples, factors, traits) and the inner loop's squared errors.

    ``inner_errors`` is (outer fold, cell, factors, traits), and zero for the fold's own cells.
    """

    outer: np.ndarray
    inner_errors: np.ndarray


def nested_splits(folds: Folds) -> list[Split]:
    """The cells held out of each fit: the outer folds in order, then each with one cell more."""
    outer = [folds.cells_of(fold) for fold in range(folds.count)]
    cells = range(int(folds.cell.max()) + 1)
    inner = {tuple(sorted((*own, cell))) for own in outer for cell in cells if cell not in own}
    return outer + sorted(split for split in inner if len(split) < len(cells))


def held_out_rows(cell: np.ndarray, splits: list[Split]) -> list[np.ndarray]:
    """The rows of each split, cell after cell."""
    rows = rows_by_fold(cell)
    return [np.concatenate([rows[own] for own in split]) for split in splits]


def errors_by_cell(cells: np.ndarray, traits: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Sums of squared errors (cell, factors, traits) of rows that come cell after cell."""
    squares = (predicted - traits.reshape(len(traits), 1, -1)) ** 2
    return np.add.reduceat(squares, np.flatnonzero(np.diff(cells, prepend=-1)))


def arrange_errors(folds: Folds, errors: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Sort the errors by cell of each of `nested_splits` into those of the outer and inner loops.

    Returns (outer fold, factors, traits) and (outer fold, cell, factors, traits).
    """
    splits = nested_splits(folds)
    by_split = dict(zip(splits, errors, strict=True))
    inner = np.zeros((folds.count, int(folds.cell.max()) + 1, *errors[0].shape[1:]))
    for fold, own in enumerate(splits[: folds.count]):
        for cell in set(range(inner.shape[1])) - set(own):
            split = tuple(sorted((*own, cell)))
            if split in by_split:  # else nothing would be left to fit
                inner[fold, cell] = by_split[split][split.index(cell)]
    return np.array([own.sum(axis=0) for own in errors[: folds.count]]), inner


def cross_validate(
    spectra: np.ndarray, traits: np.ndarray, folds: Folds, factors: int
) -> Validation:
    """Make every outer and inner fit of pretreated spectra in one batch."""
    held_out = held_out_rows(folds.cell, nested_splits(folds))
    predictions = held_out_predictions(spectra, traits, held_out, factors)
    errors = [
        errors_by_cell(folds.cell[rows], traits[rows], predicted)
        for rows, predicted in zip(held_out, predictions, strict=True)
    ]
    order = np.argsort(np.concatenate(held_out[: folds.count]))
    outer = np.concatenate(predictions[: folds.count])[order]
    return Validation(outer, arrange_errors(folds, errors)[1])


def choose(errors: np.ndarray, widths: np.ndarray) -> tuple[int, int]:
    """The best recipe's position and its factors, from squared errors by (recipe, factors).

    ``widths`` are the ranges that the recipes read. A model on a much wider range has more ways
    to fail at a new site and suits fewer instruments, so it has to win by a clear margin.
    """
    counts = np.array([parsimonious(curve) for curve in errors])
    margins = np.where(widths > _MUCH_WIDER * widths.min(), (1 + WIDE_RANGE_MARGIN) ** 2, 1.0)
    best = int(np.argmin(errors[np.arange(len(errors)), counts - 1] * margins))
    return best, int(counts[best])
