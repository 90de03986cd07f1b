"""Locally weighted PLS: each spectrum gets its own fit, to its nearest calibration spectra.

The fits need only inner products of spectra, so one Gram matrix serves every fold and query.
"""

import numpy as np

from leafscape.stats.compiled import kernel

_QUERIES_AT_ONCE = 512
_ROUNDING = 1e-12


def local_pls(
    gram: np.ndarray,
    cross: np.ndarray,
    distances: np.ndarray,
    target: np.ndarray,
    neighbours: int,
    factors: int,
) -> np.ndarray:
    """Predict queries with 1 to ``factors`` factors: (queries, factors).

    ``gram`` holds inner products among calibration spectra. ``cross`` and ``distances`` have a row
    for each query: its inner products with them, and its squared distances, which are infinite for
    spectra that the query may not use. A neighbour's weight falls from 1 at the nearest's
    distance to exp(-2) at the farthest's.
    """
    predictions = np.empty((len(cross), factors))
    for start in range(0, len(cross), _QUERIES_AT_ONCE):
        block = slice(start, start + _QUERIES_AT_ONCE)
        count = min(neighbours, int(np.isfinite(distances[block]).sum(axis=1).min()))
        nearest = np.sort(np.argpartition(distances[block], count - 1, axis=1)[:, :count], axis=1)
        away = np.sqrt(np.take_along_axis(distances[block], nearest, axis=1))
        away -= away.min(axis=1, keepdims=True)
        weights = np.exp(-2 * away / np.maximum(away.max(axis=1, keepdims=True), 1e-300))
        products = np.take_along_axis(cross[block], nearest, axis=1)
        _fit_each(gram, products, nearest, weights, target, predictions[block])
    return predictions


@kernel(fastmath=True, error_model="numpy")
def _fit_each(
    gram: np.ndarray,
    products: np.ndarray,
    nearest: np.ndarray,
    weights: np.ndarray,
    target: np.ndarray,
    predictions: np.ndarray,
) -> None:
    """Weighted kernel PLS for each query. Score 0 is constant, which centres all that follow."""
    count, factors = nearest.shape[1], predictions.shape[1]
    local = np.empty((count, count))
    scores, own = np.empty((factors + 1, count)), np.empty(factors + 1)
    squares, residual, pull = np.empty(factors + 1), np.empty(count), np.empty(count)
    for query in range(len(nearest)):
        rows, weight, trace = nearest[query], weights[query], 0.0
        for i in range(count):
            residual[i], scores[0, i] = target[rows[i]], 1.0
            source = gram[rows[i]]
            for j in range(count):
                local[i, j] = source[np.uint64(rows[j])]
            trace += local[i, i]
        own[0], prediction, alive = 1.0, 0.0, True
        for factor in range(factors + 1):
            score, rounding = scores[factor], 0.0
            if factor > 0 and alive:
                own[factor] = 0.0
                for i in range(count):
                    total = 0.0
                    for j in range(count):
                        total += local[i, j] * pull[j]
                    score[i] = total
                    rounding += (_ROUNDING * trace * pull[i]) ** 2
                    own[factor] += products[query, i] * pull[i]
                for earlier in range(factor):
                    overlap = 0.0
                    for i in range(count):
                        overlap += weight[i] * scores[earlier, i] * score[i]
                    overlap /= squares[earlier]
                    own[factor] -= overlap * own[earlier]
                    for i in range(count):
                        score[i] -= overlap * scores[earlier, i]
            square, explained = 0.0, 0.0
            for i in range(count if alive else 0):
                square += weight[i] * score[i] * score[i]
                explained += weight[i] * score[i] * residual[i]
            alive = alive and factor < count and square > rounding
            if alive:
                squares[factor] = square
                prediction += explained / square * own[factor]
                left = 0.0
                for i in range(count):
                    residual[i] -= explained / square * score[i]
                    pull[i] = weight[i] * residual[i]
                    left += pull[i] * residual[i]
                alive = left > 1e-14 * explained * explained / square
            if factor > 0:
                predictions[query, factor - 1] = prediction
