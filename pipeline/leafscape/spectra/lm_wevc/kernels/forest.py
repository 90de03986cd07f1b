"""Out-of-bag permutation importance from a regression forest (Breiman 2001).

scikit-learn's forests neither split categories without ordering them nor permute out of bag tree
by tree. Only importances are needed here, so trees are grown on binned values and thrown away.
"""

import numpy as np

from leafscape.stats.compiled import kernel

BINS = 32
SMALLEST_SPLIT = 6  # R's randomForest splits nodes of more than five cases
MOST_TRIED = 64
MOST_DRAWN = 600


def permutation_importance(
    features: np.ndarray,
    target: np.ndarray,
    rng: np.random.Generator,
    categorical: np.ndarray | None = None,
    trees: int = 500,
) -> np.ndarray:
    """IncMSE: the mean rise in a tree's out-of-bag squared error when a feature is permuted.

    Each split tries a third of the features, at most 64, and each tree draws at most 600 rows.
    Columns marked ``categorical`` are split into the best two sets of categories.
    """
    count = features.shape[1]
    categorical = np.zeros(count, dtype=bool) if categorical is None else categorical
    binned = _quantile_bins(np.ascontiguousarray(features.T))
    for column in np.flatnonzero(categorical):
        binned[column] = np.unique(features[:, column], return_inverse=True)[1]
    bins = binned.max(axis=1).astype(np.int64) + 1
    centred = np.asarray(target, dtype=float) - np.mean(target)
    tried = min(-(-count // 3), MOST_TRIED)
    rows = len(centred)
    # A tree has fewer than 2n nodes; each names its feature, its first child and its mean.
    feature, child = np.empty(2 * rows, dtype=np.int64), np.empty(2 * rows, dtype=np.int64)
    tree = (feature, child, np.empty(2 * rows), np.empty((2 * rows, bins.max()), dtype=np.uint8))
    state = rng.integers(1, 2**63, 1).astype(np.uint64)
    pool = np.arange(count)
    importance = np.zeros(count)
    for _ in range(trees):
        drawn = np.bincount(rng.integers(0, rows, min(rows, MOST_DRAWN)), minlength=rows)
        bag, out_of_bag = np.flatnonzero(drawn), np.flatnonzero(drawn == 0)
        _grow(binned, bins, categorical, centred, drawn, bag, pool, tried, state, tree)
        _add_importance(binned, centred, out_of_bag, state, tree, importance)
    return importance / trees


def _quantile_bins(columns: np.ndarray) -> np.ndarray:
    """Bin each row of ``columns`` into equal counts. Equal values share a bin."""
    rows = columns.shape[1]
    order = np.argsort(columns, axis=1)
    ordered = np.take_along_axis(columns, order, axis=1)
    new_value = np.diff(ordered, axis=1, prepend=ordered[:, :1]) > 0
    rank = np.maximum.accumulate(new_value * np.arange(rows), axis=1)
    distinct = np.cumsum(new_value, axis=1)
    binned = np.empty(columns.shape, dtype=np.uint32)
    values = np.where(distinct[:, -1:] < BINS, distinct, rank * BINS // rows)
    np.put_along_axis(binned, order, values, axis=1)
    return binned


@kernel
def _below(limit: int, state: np.ndarray) -> int:
    """A random integer from a xorshift stream, which unlike numba's own belongs to the caller."""
    state[0] ^= state[0] << np.uint64(13)
    state[0] ^= state[0] >> np.uint64(7)
    state[0] ^= state[0] << np.uint64(17)
    return int(np.int64(state[0] >> np.uint64(33)) * limit >> 31)


@kernel(fastmath=True, error_model="numpy")
def _grow(
    binned: np.ndarray,
    bins: np.ndarray,
    categorical: np.ndarray,
    target: np.ndarray,
    drawn: np.ndarray,
    bag: np.ndarray,
    pool: np.ndarray,
    tried: int,
    state: np.ndarray,
    tree: tuple[np.ndarray, ...],
) -> None:
    """Fill ``tree`` from the rows in ``bag``, each ``drawn`` times."""
    feature, child, mean, goes_right = tree
    span = np.zeros((len(feature), 2), np.int64)
    span[0, 1] = len(bag)
    weights, sums = np.zeros(goes_right.shape[1]), np.zeros(goes_right.shape[1])
    order = np.zeros(goes_right.shape[1], np.int64)
    node, nodes = -1, 1
    while node + 1 < nodes:
        node += 1
        start, end = span[node, 0], span[node, 1]
        weight, total = 0.0, 0.0
        for row in bag[start:end]:
            weight += drawn[row]
            total += drawn[row] * target[row]
        feature[node], mean[node] = -1, total / weight
        best = total * total / weight * (1 + 1e-9)
        for attempt in range(tried if weight >= SMALLEST_SPLIT else 0):
            pick = attempt + _below(len(pool) - attempt, state)
            pool[attempt], pool[pick] = pool[pick], pool[attempt]
            column = pool[attempt]
            for level in range(bins[column]):
                weights[level], sums[level] = 0.0, 0.0
            for row in bag[start:end]:
                weights[binned[column, row]] += drawn[row]
                sums[binned[column, row]] += drawn[row] * target[row]
            present = 0
            for level in range(bins[column]):
                order[present] = level
                present += weights[level] > 0
            # The best two sets of categories are a cut through them in the order of their means.
            for place in range(1, present if categorical[column] else 0):
                while place > 0:
                    low, high = order[place - 1], order[place]
                    if sums[low] * weights[high] <= sums[high] * weights[low]:
                        break
                    order[place - 1], order[place] = high, low
                    place -= 1
            left_weight, left, cut = 0.0, 0.0, -1
            for place in range(present - 1):
                left_weight += weights[order[place]]
                left += sums[order[place]]
                fit = left * left / left_weight + (total - left) ** 2 / (weight - left_weight)
                if fit > best:
                    best, cut = fit, place
            if cut >= 0:
                feature[node] = column
                for level in range(bins[column]):
                    if categorical[column]:
                        goes_right[node, level] = _below(2, state)  # stays if absent from the node
                    else:
                        goes_right[node, level] = 2 * level > order[cut] + order[cut + 1]
                for place in range(present):
                    goes_right[node, order[place]] = place > cut
        if feature[node] >= 0:
            middle = start
            for place in range(start, end):
                if not goes_right[node, binned[feature[node], bag[place]]]:
                    bag[middle], bag[place] = bag[place], bag[middle]
                    middle += 1
            child[node] = nodes
            span[nodes, 0], span[nodes, 1] = start, middle
            span[nodes + 1, 0], span[nodes + 1, 1] = middle, end
            nodes += 2


@kernel
def _add_importance(
    binned: np.ndarray,
    target: np.ndarray,
    out_of_bag: np.ndarray,
    state: np.ndarray,
    tree: tuple[np.ndarray, ...],
    importance: np.ndarray,
) -> None:
    """Add one tree's rise in out-of-bag error for each feature that it uses.

    A row's prediction can change only with the features on its own path, so only those are tried.
    """
    feature, child, mean, goes_right = tree
    count = len(out_of_bag)
    for place in range(count):
        other = _below(place + 1, state)
        out_of_bag[place], out_of_bag[other] = out_of_bag[other], out_of_bag[place]
    count = min(count, MOST_DRAWN)
    # With the rows in random order, each feature's permutation is a shift of its own.
    shifts, tried_for = np.full(len(importance), -1), np.full(len(importance), -1)
    for place in range(count if count > 1 else 0):
        row, leaf = out_of_bag[place], 0
        while feature[leaf] >= 0:
            leaf = child[leaf] + goes_right[leaf, binned[feature[leaf], row]]
        plain, above = (mean[leaf] - target[row]) ** 2, 0
        while feature[above] >= 0:
            permuted = feature[above]
            if tried_for[permuted] != place:
                if shifts[permuted] < 0:
                    shifts[permuted] = 1 + _below(count - 1, state)
                donor, node = out_of_bag[(place + shifts[permuted]) % count], above
                while feature[node] >= 0:
                    taken = donor if feature[node] == permuted else row
                    node = child[node] + goes_right[node, binned[feature[node], taken]]
                importance[permuted] += ((mean[node] - target[row]) ** 2 - plain) / count
                tried_for[permuted] = place
            above = child[above] + goes_right[above, binned[permuted, row]]
