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


def grow_tree(
    features: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    sizes: np.ndarray,
    rng: np.random.Generator,
    *,
    share: float,
    cuts: int,
    smallest_leaf: float,
) -> Trees:
    """Grow one tree on the (feature, row) values of the rows that have weight.

    Each split tries a ``share`` of the features, at ``cuts`` evenly spaced thresholds that are
    shifted at random: one gives an extremely randomised tree, and many a classical one. The
    ``sizes`` of a leaf's rows add up to ``smallest_leaf`` or more.
    """
    rows = np.flatnonzero(weights).astype(np.uint32)
    most = 2 * len(rows)
    tree = np.zeros(most, np.int32), np.zeros(most), np.empty((most, 2), np.int32), np.empty(most)
    data = frozen(features, np.float32), frozen(np.column_stack([weights, weights * values, sizes]))
    rules = max(round(share * len(features)), 1), cuts, float(smallest_leaf), rng.integers(2**31)
    nodes = _grow(*data, rows, *rules, *tree)
    return Trees(np.zeros(1, np.int32), *(each[:nodes].copy() for each in tree))


@kernel(error_model="numpy", fastmath=True)
def _best_cut(
    column: np.ndarray,
    sums: np.ndarray,
    rows: np.ndarray,
    whole: tuple[float, float, float],
    cuts: int,
    smallest_leaf: float,
    bins: np.ndarray,
) -> tuple[float, float]:
    """Give the best fall in squared error (-1 if the column is constant), and its threshold."""
    low = high = column[rows[0]]
    for row in rows:
        low, high = min(low, column[row]), max(high, column[row])
    if low == high:
        return -1.0, 0.0
    width = (np.float64(high) - low) / cuts
    origin, scale = low - width * np.random.uniform(1e-3, 1 - 1e-3), 1 / width
    for index in range(cuts + 1):
        bins[index, 0] = bins[index, 1] = bins[index, 2] = 0.0
    for row in rows:
        at = min(np.uint64((column[row] - origin) * scale), np.uint64(cuts))
        for each in range(3):
            bins[at, each] += sums[row, each]
    best = threshold = weight = total = size = 0.0
    for index in range(cuts):
        weight, total, size = weight + bins[index, 0], total + bins[index, 1], size + bins[index, 2]
        if min(size, whole[2] - size) >= smallest_leaf:
            gain = (total - weight * whole[1] / whole[0]) ** 2 / (weight * (whole[0] - weight))
            # Features often split a node alike, and rounding must not choose among them.
            if gain > best * (1 + 1e-6):
                best, threshold = gain, origin + (index + 1) * width
    return best, threshold


@kernel(error_model="numpy")
def _grow(
    features: np.ndarray,
    sums: np.ndarray,
    rows: np.ndarray,
    tried: int,
    cuts: int,
    smallest_leaf: float,
    seed: int,
    feature: np.ndarray,
    threshold: np.ndarray,
    children: np.ndarray,
    value: np.ndarray,
) -> int:
    np.random.seed(seed)  # numba's own generator, which is private to the thread
    spans, bins = np.empty((len(value), 2), np.int64), np.empty((cuts + 1, 3))
    order = np.arange(len(features))
    spans[0, 0], spans[0, 1], node, nodes = 0, len(rows), 0, 1
    while node < nodes:
        start, stop = spans[node, 0], spans[node, 1]
        own, weight, total, size = rows[start:stop], 0.0, 0.0, 0.0
        for row in own:
            weight, total, size = weight + sums[row, 0], total + sums[row, 1], size + sums[row, 2]
        value[node], children[node, 0], children[node, 1] = total / weight, node, node
        best, left = (
            1e-20 * value[node] ** 2,
            tried if size >= 2 * smallest_leaf and len(own) > 1 else 0,
        )
        for position in range(len(order)):
            if not left:
                break
            other = np.random.randint(position, len(order))
            order[position], order[other] = order[other], order[position]
            column, whole = features[order[position]], (weight, total, size)
            gain, cut = _best_cut(
                column, sums, own, whole, min(cuts, 2 * len(own)), smallest_leaf, bins
            )
            left -= gain >= 0
            if gain > best * (1 + 1e-6):
                best, feature[node], threshold[node] = gain, order[position], cut
                children[node, 0] = nodes
        if children[node, 0] == nodes:
            column, middle = features[feature[node]], start
            for index in range(start, stop):
                if column[rows[index]] <= threshold[node]:
                    rows[index], rows[middle] = rows[middle], rows[index]
                    middle += 1
            children[node, 0] = node
            if start < middle < stop:
                children[node, 0], children[node, 1] = nodes, nodes + 1
                spans[nodes, 0], spans[nodes, 1] = start, middle
                spans[nodes + 1, 0], spans[nodes + 1, 1] = middle, stop
                nodes += 2
        node += 1
    return nodes
