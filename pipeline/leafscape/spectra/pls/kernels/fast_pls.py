"""Many PLS fits at once, each without some rows, for cross-validation.

No fit's X'X is ever formed. Its product with a vector is the whole library's product less that of
the held-out rows, so all fits share one matrix product per factor. With many fits the spectra are
first rotated to make X'X diagonal. PLS is blind to rotation, so this leaks nothing. Where
far more rows are held out than there are bands, sums of their products stand in for them.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.linalg.lapack import dpstrf

from leafscape.spectra.pls.kernels import lanczos
from leafscape.spectra.pls.kernels.moments import Moments, cross_products
from leafscape.spectra.pls.kernels.pls import CACHE_BYTES, extract_factors
from leafscape.spectra.pls.kernels.products import ScatterProduct, centred
from leafscape.stats.folds import codes

_BATCH_BYTES = 200e6
_ROWS_FOR_A_MATRIX = 4  # a row that is read for each fit costs as much as so many of a shared one
_EIGH_OPERATIONS = 10  # times size cubed, in operations at the speed of a matrix product

Product = Callable[[np.ndarray], np.ndarray]


def held_out_predictions(
    spectra: np.ndarray, traits: np.ndarray, held_out: Sequence[np.ndarray], factors: int
) -> list[np.ndarray]:
    """Predict each set of rows from a fit to all other rows: (rows, factors, traits) per set."""
    traits = traits.reshape(len(traits), -1)
    if (cell := _large_cells(len(spectra), spectra.shape[1], held_out)) is not None:
        return _from_moments(spectra, traits, cell, held_out, factors)
    y_mean = traits.mean(axis=0)
    x, y = centred(spectra), traits - y_mean
    total_scatter = float(np.vdot(x, x))
    x, times_scatter, budget = _cheapest_form(x, len(held_out) * factors)
    covariance = y.T @ x
    single = traits.shape[1] == 1
    predict = lanczos.predict_batch if single else _predict_traits
    # How many vectors of bands each fit keeps in memory.
    vectors = [factors if single else 3 * factors + len(rows) for rows in held_out]
    predictions: dict[int, np.ndarray] = {}
    for batch in _batches(vectors, budget / 8 / x.shape[1]):
        sets = [held_out[fit] for fit in batch]
        values = predict(x, y, sets, covariance, times_scatter, total_scatter, factors)
        predictions.update(zip(batch, values, strict=True))
    return [predictions[fit] + y_mean for fit in range(len(held_out))]


def _large_cells(rows: int, bands: int, held_out: Sequence[np.ndarray]) -> np.ndarray | None:
    """Number the sets of rows that are held out together, if their own X'X cost less than they."""
    usual = sum(map(len, held_out)) / max(len(held_out), 1)
    most = min(_ROWS_FOR_A_MATRIX * usual / bands, _BATCH_BYTES / 8 / bands**2)
    cell = np.zeros(rows, np.int64)
    for own in held_out if most > 2 else ():
        cell *= 2
        cell[own] += 1
        if (cell := codes(cell)).max() >= most:
            return None
    return cell if cell.any() else None


def _from_moments(
    x: np.ndarray, y: np.ndarray, cell: np.ndarray, held_out: Sequence[np.ndarray], factors: int
) -> list[np.ndarray]:
    origin = np.append(x.mean(axis=0, dtype=float), y.mean(axis=0))
    products = np.stack([own for _, own in cross_products(x, y, cell, origin)])
    splits = [tuple(np.flatnonzero(np.bincount(cell[rows])).tolist()) for rows in held_out]
    models = Moments(origin, products, x.shape[1]).fit(splits, factors)
    return [model.predict(x[rows]) for model, rows in zip(models, held_out, strict=True)]


def _cheapest_form(x: np.ndarray, products: int) -> tuple[np.ndarray, Product, float]:
    """Choose how to multiply by X'X. Returns X in that form, the product, and bytes per batch."""
    rows, bands = x.shape
    size = min(rows, bands)
    direct = 4 * rows * bands * products
    # With fewer rows than bands, a triangular matrix has the same inner products as the spectra.
    narrowing = rows**2 * (bands + rows) if rows < bands else np.inf
    narrowed = narrowing + rows**2 * (rows + 2 * products)
    squared = bands**2 * (rows + 2 * products)
    rotated = size**2 * (_EIGH_OPERATIONS * size + (bands if rows <= bands else 3 * rows))
    if (least := min(direct, narrowed, squared, rotated)) == direct:
        return x, lambda vectors: vectors @ x.T @ x, _BATCH_BYTES
    if least < rotated:
        x = _narrowed(x) if least == narrowed else x
        return x, ScatterProduct(x), _BATCH_BYTES
    variances, axes = np.linalg.eigh(x @ x.T if rows <= bands else x.T @ x)
    variances = np.maximum(variances, 0)
    scores = np.ascontiguousarray(axes * np.sqrt(variances) if rows <= bands else x @ axes)
    return scores, lambda vectors: vectors * variances, CACHE_BYTES


def _narrowed(x: np.ndarray) -> np.ndarray:
    """The Cholesky factor of XX', whose rows are those of X in a basis of their own span."""
    factor, order, rank, _ = dpstrf((x @ x.T).T, lower=True, overwrite_a=True)
    narrow = np.zeros((len(x), max(rank, 1)))
    narrow[order - 1, :rank] = np.tril(factor)[:, :rank]
    return centred(narrow)


def _batches(sizes: list[int], budget: float) -> Iterator[list[int]]:
    """Bundle fits of like size, so that padding them to one size wastes little."""
    batch: list[int] = []
    for fit in np.argsort(sizes, kind="stable").tolist():
        if batch and (len(batch) + 1) * sizes[fit] > budget:
            yield batch
            batch = []
        batch.append(fit)
    if batch:
        yield batch


def _predict_traits(
    x: np.ndarray,
    y: np.ndarray,
    held_out: list[np.ndarray],
    covariance: np.ndarray,
    times_scatter: Product,
    total_scatter: float,
    factors: int,
) -> list[np.ndarray]:
    """PLS2 for a batch of fits."""
    training = len(x) - np.array([len(rows) for rows in held_out])
    root = np.sqrt(training)[:, None]
    x_out, y_out = _removed(x, held_out, root), _removed(y, held_out, root)
    _, rotations, _, y_loadings, _ = extract_factors(
        covariance - y_out.mT @ x_out,
        lambda vectors: times_scatter(vectors) - np.vecmat(np.matvec(x_out, vectors), x_out),
        total_scatter,
        training,
        factors,
    )
    scores = x_out @ rotations.mT
    scores = scores[:, :-1] - scores[:, -1:] / root[:, :, None]
    y_mean = y_out[:, -1] / root
    padded = y_mean[:, None, None] + np.cumsum(scores[..., None] * y_loadings[:, None], axis=2)
    return [values[: len(rows)] for values, rows in zip(padded, held_out, strict=True)]


def _removed(values: np.ndarray, held_out: list[np.ndarray], root: np.ndarray) -> np.ndarray:
    """The rows whose products each fit lacks, padded with zeros.

    The last is the training mean times the root of the training size: taking its product away
    too centres the fit on its own rows.
    """
    removed = np.zeros((len(held_out), max(map(len, held_out)) + 1, values.shape[1]))
    for fit, rows in enumerate(held_out):
        np.take(values, rows, axis=0, out=removed[fit, : len(rows)], mode="wrap")
    removed[:, -1] = -removed.sum(axis=1) / root
    return removed
