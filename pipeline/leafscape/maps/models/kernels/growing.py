"""Growing one regression tree. A node weighs the features that it tries side by side."""

import numpy as np

from leafscape.maps.models.kernels.trees import Trees
from leafscape.stats.compiled import kernel
from leafscape.stats.lanes import WIDTH, at_least, at_most, full, if_above, load, padded, store

# Features often split a node alike, and rounding must not choose among them.
_CLEARLY = 1 + 1e-6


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
    """Grow one tree on the (row, feature) values of the rows that have weight.

    Each split tries a ``share`` of the features, at ``cuts`` evenly spaced thresholds that are
    shifted at random: one gives an extremely randomised tree, and many a classical one. The
    ``sizes`` of a leaf's rows add up to ``smallest_leaf`` or more.
    """
    rows, width = np.flatnonzero(weights), features.shape[1]
    own = np.zeros((len(rows), padded(width)), np.float32)
    own[:, :width] = features[rows]
    sums = np.column_stack([weights[rows], weights[rows] * values[rows], sizes[rows]]).astype(float)
    most = 2 * len(rows)
    tree = np.zeros(most, np.int32), np.zeros(most), np.empty((most, 2), np.int32), np.empty(most)
    rules = max(round(share * width), 1), cuts, float(smallest_leaf), rng.integers(2**31)
    nodes = _grow(own, width, sums, *rules, *tree)
    return Trees(np.zeros(1, np.int32), *(each[:nodes].copy() for each in tree))


@kernel
def _sums(sums: np.ndarray, rows: np.ndarray) -> tuple[float, float, float]:
    weight = total = size = 0.0
    for row in rows:
        weight, total, size = weight + sums[row, 0], total + sums[row, 1], size + sums[row, 2]
    return weight, total, size


@kernel
def _ranges(features: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Find each feature's least and largest value."""
    for column in range(0, features.shape[1], WIDTH):
        low = high = load(features, (rows[0], column))
        for row in rows:
            own = load(features, (row, column))
            low, high = at_most(low, own), at_least(high, own)
        store(out, (0, column), low)
        store(out, (1, column), high)


@kernel(error_model="numpy")
def _best_cuts(
    bins: np.ndarray, cuts: int, whole: tuple[float, float, float], least: float, out: np.ndarray
) -> None:
    """Find each lane's best fall in squared error, and the bin after which it cuts."""
    best = found = weight = total = size = full(0)
    mean = whole[1] / whole[0]
    for cut in range(cuts):
        weight, total = weight + load(bins, (cut, 0)), total + load(bins, (cut, 1))
        size, excess = size + load(bins, (cut, 2)), total - weight * mean
        gain = excess * excess / (weight * (whole[0] - weight))
        gain = if_above(least, at_most(size, whole[2] - size), 0, gain)
        found = if_above(gain, best * _CLEARLY, cut, found)
        best = if_above(gain, best * _CLEARLY, gain, best)
    store(out, 0, best)
    store(out, 1, found)


@kernel(error_model="numpy")
def _grow(
    features: np.ndarray,
    width: int,
    sums: np.ndarray,
    tried: int,
    most_cuts: int,
    smallest_leaf: float,
    seed: int,
    feature: np.ndarray,
    threshold: np.ndarray,
    children: np.ndarray,
    value: np.ndarray,
) -> int:
    np.random.seed(seed)  # numba's own generator, which is private to the thread
    rows, order = np.arange(len(sums)).astype(np.uint32), np.arange(width).astype(np.uint32)
    spans, ranges = np.empty((len(value), 2), np.int64), np.empty((2, features.shape[1]))
    bins, results = np.empty((most_cuts + 1, 3, WIDTH)), np.empty((2, WIDTH))
    columns, origins, steps = np.empty(WIDTH, np.uint32), np.empty(WIDTH), np.empty(WIDTH)
    scales = np.empty(WIDTH)
    spans[0, 0], spans[0, 1], nodes = 0, len(rows), 1
    for node in range(len(value)):
        if node == nodes:
            break
        start, stop = spans[node, 0], spans[node, 1]
        own = rows[start:stop]
        weight, total, size = whole = _sums(sums, own)
        value[node], children[node, 0], children[node, 1] = total / weight, node, node
        if size < 2 * smallest_leaf or len(own) < 2:
            continue
        _ranges(features, own, ranges)
        cuts = min(most_cuts, 2 * len(own))
        best, left, position, splits = 1e-20 * value[node] ** 2, tried, 0, False
        while left and position < width:
            count = 0
            while left and position < width and count < WIDTH:
                other = np.random.randint(position, width)
                column = order[other]
                order[other], order[position] = order[position], column
                position += 1
                step = (ranges[1, column] - ranges[0, column]) / cuts
                if step > 0:
                    origins[count] = ranges[0, column] - step * np.random.uniform(1e-3, 1 - 1e-3)
                    columns[count], steps[count], scales[count] = column, step, 1 / step
                    count, left = count + 1, left - 1
            for cut in range(cuts + 1):
                for each in range(3):
                    store(bins, (cut, each), 0)
            for row in own:
                a, b, c = sums[row, 0], sums[row, 1], sums[row, 2]
                for lane in range(count):
                    place = (features[row, columns[lane]] - origins[lane]) * scales[lane]
                    at = min(np.uint64(place), np.uint64(cuts))
                    bins[at, 0, lane] += a
                    bins[at, 1, lane] += b
                    bins[at, 2, lane] += c
            _best_cuts(bins, cuts, whole, smallest_leaf, results)
            for lane in range(count):
                if results[0, lane] > best * _CLEARLY:
                    best, feature[node], splits = results[0, lane], columns[lane], True
                    threshold[node] = origins[lane] + (results[1, lane] + 1) * steps[lane]
        middle, column, limit = start, np.uint32(feature[node]), threshold[node]
        for index in range(start, stop if splits else start):
            if features[rows[index], column] <= limit:
                rows[index], rows[middle] = rows[middle], rows[index]
                middle += 1
        if start < middle < stop:
            children[node, 0], children[node, 1] = nodes, nodes + 1
            spans[nodes, 0], spans[nodes, 1] = start, middle
            spans[nodes + 1, 0], spans[nodes + 1, 1] = middle, stop
            nodes += 2
    return nodes
