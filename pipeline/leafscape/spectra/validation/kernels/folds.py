"""Folds for nested, grouped cross-validation."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from leafscape.stats.folds import deal_groups

TOLERANCE = 0.02
_CELLS_PER_FOLD = 4


@dataclass(frozen=True)
class Folds:
    """Three codes per row, each counted from 0.

    ``group`` is what stays whole, and ``outer`` the fold that scores the row. The inner folds of
    an outer fold are the values of ``cell`` outside it. With three or more outer folds, cells are
    the outer folds themselves, so one fit without two folds serves as an inner fit of both.
    """

    group: np.ndarray
    outer: np.ndarray
    cell: np.ndarray

    @property
    def count(self) -> int:
        """The number of outer folds."""
        return int(self.outer.max()) + 1

    def cells_of(self, fold: int) -> tuple[int, ...]:
        """The cells that make up an outer fold."""
        return tuple(np.flatnonzero(np.bincount(self.cell[self.outer == fold])).tolist())

    def inner(self, fold: int) -> list[int]:
        """The cells that serve as inner folds while this outer fold is held out."""
        return sorted(set(range(int(self.cell.max()) + 1)) - set(self.cells_of(fold)))


def codes(values: np.ndarray) -> np.ndarray:
    """Number the distinct values from 0."""
    return np.unique(values, return_inverse=True)[1]


def nested_folds(
    groups: np.ndarray, samples: np.ndarray, limit: int, rng: np.random.Generator
) -> Folds:
    """Give each group a fold, or deal groups to ``limit`` folds if there are more.

    With only two folds, the inner loop has one group left, and splits it by ``samples``.
    """
    groups = codes(groups)
    count = int(groups.max()) + 1
    outer = groups if count <= limit else deal_groups(groups, limit, rng)
    cell = outer.copy()
    if outer.max() == 1:
        for fold in (0, 1):
            rows = outer == fold
            cell[rows] = fold * _CELLS_PER_FOLD + deal_groups(samples[rows], _CELLS_PER_FOLD, rng)
    return Folds(groups, outer, codes(cell))


def join_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The finest grouping that splits no group of either."""
    first, second = codes(first), codes(second)
    offset, size = first.max() + 1, first.max() + second.max() + 2
    links = coo_array((np.ones(len(first)), (first, second + offset)), shape=(size, size))
    return connected_components(links, directed=False)[1][first].astype(np.int64)


def random_folds_like(folds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Folds of the same sizes, of rows drawn at random: leaky wherever rows are related."""
    return rng.permutation(folds)


def rows_by_fold(folds: np.ndarray) -> list[np.ndarray]:
    """The rows of each fold, in the order of the folds' codes."""
    return np.split(np.argsort(folds, kind="stable"), np.cumsum(np.bincount(folds))[:-1])


def parsimonious(errors: np.ndarray, tolerance: float = TOLERANCE) -> int:
    """The fewest factors whose RMSE is within ``tolerance`` of the least.

    ``errors`` holds sums of squares, (factors,) or (folds, factors).
    """
    total = np.atleast_2d(errors).sum(axis=0)
    return int(np.argmax(total <= total.min() * (1 + tolerance) ** 2)) + 1


def spread_rows(groups: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Up to ``most`` random rows, ascending, that take from every group in proportion."""
    if len(groups) <= most:
        return np.arange(len(groups))
    order = np.lexsort((rng.random(len(groups)), groups))
    return np.sort(order[np.linspace(0, len(groups) - 1, most).astype(int)])
