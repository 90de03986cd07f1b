"""Numbering groups, and cross-validation folds that keep them whole."""

import numpy as np
from numpy.typing import ArrayLike


def deal_groups(groups: ArrayLike, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Give each row a fold number, dealing shuffled groups to whichever fold is smallest.

    With fewer groups than ``folds``, each group is a fold of its own.
    """
    _, members, sizes = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    rows_in_fold = [0] * min(folds, len(sizes))
    fold_of_group = np.empty(len(sizes), dtype=np.int64)
    for group in rng.permutation(len(sizes)):
        smallest = rows_in_fold.index(min(rows_in_fold))
        fold_of_group[group] = smallest
        rows_in_fold[smallest] += sizes[group]
    return fold_of_group[members]


def codes(values: np.ndarray) -> np.ndarray:
    """Number the distinct values from 0."""
    if (
        values.dtype.kind == "i"
        and len(values)
        and 0 <= values.min() <= values.max() <= 2 * len(values)
    ):
        return (np.cumsum(np.bincount(values) > 0) - 1)[values]  # no sorting
    return np.unique(values, return_inverse=True)[1]


def number_rows(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of some columns: each row's number, and each number's row."""
    key = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        if column.min() < column.max():
            own = codes(column)
            key = codes(key * (own.max() + 1) + own)
    first = np.empty(key.max() + 1, dtype=np.int64)
    first[key[::-1]] = np.arange(len(key))[::-1]
    return key, first
