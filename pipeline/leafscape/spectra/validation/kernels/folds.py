"""Nested, grouped cross-validation: its folds, and the fits that its loops share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from leafscape.stats.folds import codes, deal_groups

TOLERANCE = 0.02
_CELLS_PER_FOLD = 4

Split = tuple[int, ...]
"""The cells that one fit goes without, ascending."""


@dataclass(frozen=True)
class Folds:
    """Three codes per row, each counted from 0.

    ``group`` is what stays whole, and ``outer`` the fold that scores the row. A loop holds out one
    outer fold, and makes its choices by holding out each other ``cell`` in turn. A last loop holds
    out no outer fold, and makes the choices of the final model. Cells are usually the outer folds
    themselves, so that one fit without two folds is an inner fit of both.
    """

    group: np.ndarray
    outer: np.ndarray
    cell: np.ndarray

    @property
    def count(self) -> int:
        """The number of outer folds."""
        return int(self.outer.max()) + 1

    @cached_property
    def tested(self) -> np.ndarray:
        """Marks the cells that each loop is scored on: (loops, cells)."""
        tested = np.zeros((self.count + 1, int(self.cell.max()) + 1), dtype=bool)
        tested[self.outer, self.cell] = True
        return tested

    @cached_property
    def _needs(self) -> list[list[Split]]:
        """For each loop and cell, the fit that predicts it."""
        held = [set(np.flatnonzero(cells).tolist()) for cells in self.tested]
        return [
            [tuple(sorted({*own, cell})) for cell in range(self.tested.shape[1])] for own in held
        ]

    @cached_property
    def splits(self) -> list[Split]:
        """Every fit that the loops need, the outer folds' first."""
        outer = [tuple(np.flatnonzero(cells).tolist()) for cells in self.tested[:-1]]
        needed = {split for own in self._needs for split in own if len(split) < len(own)}
        return outer + sorted(needed - set(outer))

    def training(self, loop: int) -> np.ndarray:
        """Marks the rows that this loop may learn from."""
        return self.outer != loop

    def errors_by_loop(self, errors: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """From each split's errors by cell: the outer errors' sum, and each loop's inner sum."""
        by_split = dict(zip(self.splits, errors, strict=True))
        inner = np.zeros((self.count + 1, *errors[0].shape[1:]))
        for loop, cell in np.argwhere(~self.tested).tolist():
            if (split := self._needs[loop][cell]) in by_split:  # else nothing is left to fit
                inner[loop] += by_split[split][split.index(cell)]
        return np.concatenate(errors[: self.count]).sum(axis=0), inner

    def splits_of(self, loops: Sequence[int]) -> list[Split]:
        """The fits that these loops need."""
        needed = {split for loop in loops for split in self._needs[loop]}
        return [split for split in self.splits if split in needed]

    def predictions_of(self, loop: int, by_split: dict[Split, np.ndarray]) -> np.ndarray:
        """A loop's prediction of every row, given those of each split's rows, cell after cell.

        A tested row is predicted from the loop's training rows, and a training row from those of
        the loop's other cells. It is NaN if there are none.
        """
        rows = self._rows
        predicted = np.full((len(self.cell), *next(iter(by_split.values())).shape[1:]), np.nan)
        for cell, split in enumerate(self._needs[loop]):
            if split in by_split:
                start = sum(len(rows[other]) for other in split[: split.index(cell)])
                predicted[rows[cell]] = by_split[split][start : start + len(rows[cell])]
        return predicted

    @cached_property
    def _rows(self) -> list[np.ndarray]:
        return rows_by_fold(self.cell)

    def take(self, rows: np.ndarray) -> "Folds":
        """The folds of some rows, numbered afresh."""
        return Folds(*(codes(part[rows]) for part in (self.group, self.outer, self.cell)))

    def subdivided(self, finer: Sequence[np.ndarray], rng: np.random.Generator) -> "Folds":
        """The same outer folds, each dealt into cells by the first grouping that has enough."""
        cell = np.empty_like(self.outer)
        for fold, rows in enumerate(rows_by_fold(self.outer)):
            enough = (units for units in finer if len(np.unique(units[rows])) >= _CELLS_PER_FOLD)
            dealt = deal_groups(next(enough, finer[-1])[rows], _CELLS_PER_FOLD, rng)
            cell[rows] = fold * _CELLS_PER_FOLD + dealt
        return Folds(self.group, self.outer, codes(cell))


def nested_folds(
    groups: np.ndarray, samples: np.ndarray, limit: int, rng: np.random.Generator
) -> Folds:
    """Give each group a fold, or deal groups to ``limit`` folds if there are more.

    With only two folds, the inner loop has one group left, and splits it by ``samples``.
    """
    groups = codes(groups)
    outer = groups if groups.max() < limit else deal_groups(groups, limit, rng)
    folds = Folds(groups, outer, outer)
    return folds.subdivided([samples], rng) if folds.count == 2 else folds


def held_out_rows(cell: np.ndarray, splits: Sequence[Split]) -> list[np.ndarray]:
    """The rows of each split, cell after cell."""
    rows = rows_by_fold(cell)
    return [np.concatenate([rows[own] for own in split]) for split in splits]


def join_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The finest grouping that splits no group of either."""
    first, second = codes(first), codes(second)
    offset, size = first.max() + 1, first.max() + second.max() + 2
    links = coo_array((np.ones(len(first)), (first, second + offset)), shape=(size, size))
    return connected_components(links, directed=False)[1][first].astype(np.int64)


def rows_by_fold(folds: np.ndarray) -> list[np.ndarray]:
    """The rows of each fold, in the order of the folds' codes."""
    return np.split(np.argsort(folds, kind="stable"), np.cumsum(np.bincount(folds))[:-1])


def spread_rows(groups: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Up to ``most`` random rows, ascending, that take from every group in proportion."""
    if len(groups) <= most:
        return np.arange(len(groups))
    order = np.lexsort((rng.random(len(groups)), groups))
    return np.sort(order[np.linspace(0, len(groups) - 1, most).astype(int)])


def parsimonious(errors: np.ndarray, tolerance: float = TOLERANCE) -> int:
    """The fewest factors whose RMSE is within ``tolerance`` of the least.

    ``errors`` holds sums of squares, (factors,) or (folds, factors).
    """
    total = np.atleast_2d(errors).sum(axis=0)
    return int(np.argmax(total <= total.min() * (1 + tolerance) ** 2)) + 1
