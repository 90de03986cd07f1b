"""Regression trees as plain arrays, for random forests and for extremely randomised trees."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numba.cpython.unsafe import numbers as bits

from leafscape.stats.compiled import frozen, kernel
from leafscape.stats.labels import Label

_SET = 64  # members of a set that is held as the bits of one number
_NONE, _ONE, _ALL = np.uint64(0), np.uint64(1), np.uint64(2**_SET - 1)
_lowest_bit: Any = bits.trailing_zeros


@dataclass(frozen=True)
class Trees:
    """The nodes of all the trees. Both children of a leaf are the leaf itself."""

    roots: Annotated[np.ndarray, Label("tree", long_name="first node")]
    feature: Annotated[np.ndarray, Label("node", long_name="position of the feature tested")]
    threshold: Annotated[np.ndarray, Label("node", long_name="largest value that goes left")]
    children: Annotated[np.ndarray, Label("node", "side", long_name="left and right child")]
    value: Annotated[np.ndarray, Label("node", long_name="prediction, on the model's scale")]

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Put several ensembles into one."""
        roots, feature, threshold, children, value = zip(
            *(vars(p).values() for p in parts), strict=True
        )
        starts = np.cumsum([0, *map(len, value)], dtype=np.int32)
        roots, children = (tuple(map(np.add, each, starts)) for each in (roots, children))
        return cls(*(np.concatenate(a) for a in (roots, feature, threshold, children, value)))

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Average the trees' predictions for (row, feature) values."""
        return self.predict_each(features, np.empty((1, 0)))[:, 0]

    def predict_each(self, features: np.ndarray, endings: np.ndarray) -> np.ndarray:
        """Predict each row with each of several sets of last features: (row, ending)."""
        total = np.zeros((len(endings), len(features)))
        links = [frozen(each, np.uint32) for each in (self.roots, self.feature, self.children)]
        numbers = frozen(self.threshold), frozen(self.value), frozen(features, np.float32)
        for first in range(0, len(endings), _SET):
            some = slice(first, first + _SET)
            _descend(*links, *numbers, frozen(endings[some].T, np.float32), total[some])
        return total.T / len(self.roots)


@kernel(inline="always")
def _above(values: np.ndarray, among: np.uint64, threshold: float) -> np.uint64:
    """Those of a set of positions, given as bits, whose values exceed a threshold."""
    found = _NONE
    while among:
        at = np.uint64(_lowest_bit(among))
        found |= np.uint64(values[at] > threshold) << at
        among &= among - _ONE
    return found


@kernel
def _descend(
    roots: np.ndarray,
    feature: np.ndarray,
    children: np.ndarray,
    threshold: np.ndarray,
    value: np.ndarray,
    features: np.ndarray,
    endings: np.ndarray,
    total: np.ndarray,
) -> None:
    """Take sets of rows and of endings down together: neighbouring cells share most of a path."""
    width = features.shape[1]
    block, low, high = np.zeros((width, _SET), np.float32), np.empty(width), np.empty(width)
    waiting = np.empty((2 * _SET, 3), np.uint64)  # each fork on a path splits one of the sets
    for first in range(0, len(features), _SET):
        count = min(_SET, len(features) - first)
        for column in range(width):
            low[column], high[column] = np.inf, -np.inf
            for row in range(count):
                block[column, row] = own = features[first + row, column]
                low[column] = min(low[column], own) if own == own else -np.inf
                high[column] = max(high[column], own) if own == own else high[column]
        for root in roots:
            node, depth = np.uint64(root), 0
            rows, ends = _ALL >> np.uint64(_SET - count), _ALL >> np.uint64(_SET - len(total))
            while True:
                left, right = np.uint64(children[node, 0]), np.uint64(children[node, 1])
                if left == node:
                    while ends:
                        sums, rest = total[_lowest_bit(ends)], rows
                        while rest:
                            sums[np.uint64(first) + np.uint64(_lowest_bit(rest))] += value[node]
                            rest &= rest - _ONE
                        ends &= ends - _ONE
                    if not depth:
                        break
                    depth -= 1
                    node, rows, ends = waiting[depth, 0], waiting[depth, 1], waiting[depth, 2]
                    continue
                tested, cut = np.int64(feature[node]), threshold[node]
                right_rows, right_ends, left_rows, left_ends = rows, ends, rows, ends
                if tested >= width:
                    right_ends = _above(endings[tested - width], ends, cut)
                    left_ends ^= right_ends
                else:
                    if high[tested] <= cut:
                        right_rows = _NONE
                    elif low[tested] <= cut:
                        right_rows = _above(block[tested], rows, cut)
                    left_rows ^= right_rows
                if not (left_rows and left_ends):
                    node = right
                    continue
                if right_rows and right_ends:
                    waiting[depth, 0], waiting[depth, 1] = right, right_rows
                    waiting[depth, 2] = right_ends
                    depth += 1
                node, rows, ends = left, left_rows, left_ends
