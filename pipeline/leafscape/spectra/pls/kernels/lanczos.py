"""The fast path of PLS1 cross-validation.

With one trait, the PLS weights are the Lanczos vectors of X'X started from X'y, and a fit is the
solution of a small tridiagonal system. Only the weights need storing, and a compiled step does all
of a fit's own work while its data is in the cache.
"""

from collections.abc import Callable

import numpy as np

from leafscape.spectra.pls.kernels.pls import ROUNDING
from leafscape.stats.compiled import kernel
from leafscape.stats.lanes import aligned


def predict_batch(
    x: np.ndarray,
    y: np.ndarray,
    held_out: list[np.ndarray],
    covariance: np.ndarray,
    times_scatter: Callable[[np.ndarray], np.ndarray],
    total_scatter: float,
    factors: int,
) -> list[np.ndarray]:
    """Predict each set of rows from the others. ``x`` and ``y`` are centred on all rows."""
    sizes = np.array([len(rows) for rows in held_out])
    rows, starts = np.concatenate(held_out).astype(np.int64), np.append(0, np.cumsum(sizes))
    training = (len(x) - sizes).astype(float)
    x_mean, weight = aligned(2, len(sizes), x.shape[1])
    y_mean = np.zeros(len(sizes))
    _start(x, y[:, 0].copy(), rows, starts, covariance[0], x_mean, y_mean, weight)
    residual = np.sqrt(np.vecdot(weight, weight))
    weight /= np.where(residual > 0, residual, 1.0)[:, None]
    basis = aligned(len(sizes), factors, x.shape[1])
    along, diagonal, link = np.empty(len(rows)), np.empty(len(sizes)), np.zeros(len(sizes))

    fit_of_row = np.repeat(np.arange(len(sizes)), sizes)
    predictions = np.empty((factors + 1, len(rows)))
    predictions[0] = y_mean[fit_of_row]
    scores, ratio = np.zeros(len(rows)), np.zeros(len(sizes))
    alive = np.ones(len(sizes), dtype=bool)
    for factor in range(factors):
        # One step of the tridiagonal system's LDL' decomposition gives the next PLS factor.
        explained = ratio * link
        product = times_scatter(weight)
        _step(
            factor, x, rows, starts, x_mean, training, product, basis, weight, along, diagonal, link
        )
        square = diagonal - explained
        alive &= (square > ROUNDING * total_scatter) & (factor < training - 1)
        inverse = np.divide(1.0, square, out=np.zeros(len(sizes)), where=alive)
        scores = along - ratio[fit_of_row] * scores
        predictions[factor + 1] = predictions[factor] + scores * (residual * inverse)[fit_of_row]
        ratio = link * inverse
        residual = -ratio * residual
    return np.split(predictions[1:].T[:, :, None], starts[1:-1])


@kernel(fastmath=True)
def _start(
    x: np.ndarray,
    y: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    covariance: np.ndarray,
    x_mean: np.ndarray,
    y_mean: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Fill each fit's training means and its centred X'y, from the rows that it lacks."""
    for fit in range(len(weights)):
        mean, weight = x_mean[fit], weights[fit]
        mean[:], weight[:] = 0.0, 0.0
        training = len(x) - (starts[fit + 1] - starts[fit])
        for row in rows[starts[fit] : starts[fit + 1]]:
            spectrum, value = x[row], y[row]
            y_mean[fit] -= value / training
            for band in range(len(weight)):
                mean[band] -= spectrum[band]
                weight[band] -= value * spectrum[band]
        for band in range(len(weight)):
            weight[band] += covariance[band] - y_mean[fit] * mean[band]
            mean[band] /= training


@kernel(fastmath=True)
def _step(
    factor: int,
    x: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    x_mean: np.ndarray,
    training: np.ndarray,
    products: np.ndarray,
    basis: np.ndarray,
    weights: np.ndarray,
    along: np.ndarray,
    diagonal: np.ndarray,
    link: np.ndarray,
) -> None:
    """Replace each fit's weight by the next, given its product with the X'X of all rows.

    Fills ``along`` with the held-out rows' projections on the old weight, and ``diagonal`` and
    ``link`` with the tridiagonal matrix's new entries.
    """
    order, overlaps = np.arange(factor + 1), np.empty(factor + 1)
    for fit in range(len(weights)):
        weight, product, earlier, mean = weights[fit], products[fit], basis[fit], x_mean[fit]
        first, last = starts[fit], starts[fit + 1]
        _remove_rows(product, x, rows[first:last], weight, along[first:last])
        centre, square = 0.0, 0.0
        for band in range(len(weight)):
            earlier[factor, band] = weight[band]
            centre += mean[band] * weight[band]
            square += product[band] * weight[band]
        for place in range(first, last):
            along[place] -= centre
        shift, previous, old_link = training[fit] * centre, earlier[max(factor - 1, 0)], link[fit]
        square -= shift * centre
        for band in range(len(weight)):
            product[band] -= shift * mean[band] + square * weight[band] + old_link * previous[band]
            weight[band] = product[band]
        diagonal[fit] = square
        if factor + 1 == len(earlier):
            continue
        # Rounding brings earlier directions back within a few factors, unless they are removed.
        _remove_rows(product, earlier, order, weight, overlaps)
        length = 0.0
        for band in range(len(weight)):
            length += product[band] * product[band]
        link[fit] = np.sqrt(length)
        scale = 1 / link[fit] if length > 0 else 0.0
        for band in range(len(weight)):
            weight[band] = scale * product[band]


@kernel(fastmath=True)
def _remove_rows(
    values: np.ndarray, matrix: np.ndarray, rows: np.ndarray, vector: np.ndarray, dots: np.ndarray
) -> None:
    """Subtract M'M ``vector`` for these rows M of the matrix, and put M ``vector`` in ``dots``."""
    whole = len(rows) - len(rows) % 4
    # Four rows at a time share each load of the vector and each store of the values.
    for place in range(0, whole, 4):
        a, b = matrix[rows[place]], matrix[rows[place + 1]]
        c, d = matrix[rows[place + 2]], matrix[rows[place + 3]]
        on_a = on_b = on_c = on_d = 0.0
        for band in range(len(values)):
            on_a += a[band] * vector[band]
            on_b += b[band] * vector[band]
            on_c += c[band] * vector[band]
            on_d += d[band] * vector[band]
        for band in range(len(values)):
            values[band] -= on_a * a[band] + on_b * b[band] + on_c * c[band] + on_d * d[band]
        dots[place], dots[place + 1], dots[place + 2], dots[place + 3] = on_a, on_b, on_c, on_d
    for place in range(whole, len(rows)):
        a, on_a = matrix[rows[place]], 0.0
        for band in range(len(values)):
            on_a += a[band] * vector[band]
        for band in range(len(values)):
            values[band] -= on_a * a[band]
        dots[place] = on_a
