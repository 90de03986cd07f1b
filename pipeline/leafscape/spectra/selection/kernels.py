"""CENTER, SELECT and Kennard-Stone. Distances are taken in blocks, never as an n x n matrix."""

import numpy as np

from leafscape.stats.compiled import kernel

# SELECT is quadratic, so larger sets are worked through in pools of this many samples.
POOL = 10_000
BLOCK_VALUES = 2**18
SEARCH_STEPS = 24


def center(scores: np.ndarray) -> np.ndarray:
    """H of each sample: its squared distance from the centre over the number of components."""
    return (scores**2).mean(axis=1)


def select(
    scores: np.ndarray, h: float = 0.6, keep_isolated: bool = True, pool: int = POOL
) -> np.ndarray:
    """Repeatedly pick the sample with most neighbours within ``h``, and drop those neighbours.

    ``scores`` have unit variance. Returns row numbers in the order of picking. Neighbours are
    counted in an even subset of at most ``pool`` samples, and the samples that its picks leave
    uncovered go to another round. Either way picks are at least ``h`` apart and, with
    ``keep_isolated``, every sample is within ``h`` of one.
    """
    limit = h * scores.shape[1]
    waiting = np.arange(len(scores))
    picks = [waiting[:0]]
    while len(waiting):
        pooled = _spread(len(waiting), pool)
        members, waiting = waiting[pooled], np.delete(waiting, pooled)
        picks.append(members[_select_exactly(scores[members], limit, keep_isolated)])
        waiting = waiting[_count_within(scores[waiting], scores[picks[-1]], limit) == 0]
    return np.concatenate(picks)


def select_count(
    scores: np.ndarray, count: int, keep_isolated: bool = True
) -> tuple[np.ndarray, float]:
    """Search for the H at which SELECT picks ``count`` samples; return the picks and that H.

    The number of picks jumps with H. Where no H gives ``count``, the last picks of the nearest
    longer list are cut off. If even the longest list is short, as with copies of one spectrum,
    it is filled with the remaining samples in order.
    """
    if count >= len(scores):
        return np.arange(len(scores)), 0.0
    members = _spread(len(scores), max(POOL, 2 * count))
    points = scores[members]
    low, high = 1e-9, 4 * float(center(points).max()) + 1
    best, best_h, h = members[:0], 0.0, 0.6
    for _ in range(SEARCH_STEPS):
        picks = members[_select_exactly(points, h * points.shape[1], keep_isolated)]
        if count <= len(picks) < len(best) or len(best) < min(count, len(picks)):
            best, best_h = picks, h
        low, high = (h, high) if len(picks) >= count else (low, h)
        if len(best) == count or high < 1.002 * low:
            break
        h = max(float(np.sqrt(low * high)), high / 4)
    return np.concatenate([best, np.setdiff1d(members, best)])[:count], best_h


def kennard_stone(points: np.ndarray, count: int) -> np.ndarray:
    """Start from the farthest pair, then repeatedly add the point farthest from all picks."""
    count = min(count, len(points))
    centred = points - points.mean(axis=0)
    norms = np.einsum("ij,ij->i", centred, centred)
    picks = [_end_of_farthest_pair(centred, norms)]
    nearest = np.full(len(points), np.inf)
    while len(picks) < count:
        last = picks[-1]
        np.minimum(nearest, norms + norms[last] - 2 * (centred @ centred[last]), out=nearest)
        nearest[last] = -np.inf
        picks.append(int(nearest.argmax()))
    return np.array(picks[:count], dtype=np.int64)


def _spread(total: int, most: int) -> np.ndarray:
    taken = min(total, most)
    return np.arange(taken) * total // taken


def _select_exactly(points: np.ndarray, limit: float, keep_isolated: bool) -> np.ndarray:
    neighbours = _count_within(points, points, limit)  # each sample counts itself
    picks = _pick_most_crowded(np.array(points.T, dtype=float, order="C"), neighbours, float(limit))
    return np.append(picks, np.flatnonzero(neighbours > 0)) if keep_isolated else picks


@kernel
def _pick_most_crowded(columns: np.ndarray, neighbours: np.ndarray, limit: float) -> np.ndarray:
    """Pick until no sample has a neighbour. Samples that were dropped end with no count above 0."""
    size = len(neighbours)
    picks, dropped, count = np.empty(size, np.int64), np.empty(size, np.int64), 0
    distances = np.empty(size)
    while True:
        best = 0
        for row in range(size):
            best = row if neighbours[row] > neighbours[best] else best
        if size == 0 or neighbours[best] <= 1:
            return picks[:count]
        picks[count], dropped[0], total, turn = best, best, 1, 0
        neighbours[best], count = 0, count + 1
        while turn < total:
            for row in range(size):
                distances[row] = 0.0
            for column in columns:
                centre = column[dropped[turn]]
                for row in range(size):
                    distances[row] += (column[row] - centre) ** 2
            for row in range(size):
                if distances[row] < limit and neighbours[row] > 0:
                    if turn == 0:
                        neighbours[row], dropped[total], total = 0, row, total + 1
                    elif neighbours[row] > 1:
                        neighbours[row] -= 1
            turn += 1


def _count_within(points: np.ndarray, others: np.ndarray, limit: float) -> np.ndarray:
    """For each point, how many of ``others`` are at a squared distance under ``limit``."""
    counts = np.zeros(len(points), dtype=np.int64)
    # With |b|^2 as an extra row, one matrix product gives |b|^2 - 2 a.b for a whole block.
    right = np.vstack([-2 * others.T, (others**2).sum(axis=1)])
    left = np.column_stack([points, np.ones(len(points))])
    room = limit - (points**2).sum(axis=1, keepdims=True)
    step = max(1, BLOCK_VALUES // max(len(others), 1))
    for start in range(0, len(points), step):
        block = slice(start, start + step)
        counts[block] = (left[block] @ right < room[block]).sum(axis=1, dtype=np.int32)
    return counts


def _end_of_farthest_pair(centred: np.ndarray, norms: np.ndarray) -> int:
    """Two points are no farther apart than the sum of their radii, which rules out most pairs."""
    order = np.argsort(-norms, kind="stable")
    radii = np.sqrt(norms[order])
    longest, end = 0.0, int(order[0])
    for rank, row in enumerate(order):
        if 2 * radii[rank] <= longest:
            break
        partners = order[rank : np.searchsorted(-radii, radii[rank] - longest, side="right")]
        reach = np.sqrt(((centred[partners] - centred[row]) ** 2).sum(axis=1).max())
        if reach > longest:
            longest, end = reach, int(row)
    return end
