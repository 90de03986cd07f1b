"""Cross-validation folds that keep groups whole."""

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
