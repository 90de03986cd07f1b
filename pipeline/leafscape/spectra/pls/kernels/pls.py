"""Partial least squares regression, PLS1 and PLS2, centred and not scaled.

This is the improved kernel algorithm of Dayal and MacGregor (1997). It needs only X'Y and
products with X'X, so the same loop serves spectra in memory, streamed sums and batches of folds.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

ROUNDING = 1e-14
CACHE_BYTES = 8e6


@dataclass(frozen=True)
class PLS:
    """A fit with every number of factors up to its last. Factors run along the first axis."""

    x_mean: np.ndarray
    y_mean: np.ndarray
    weights: np.ndarray
    rotations: np.ndarray
    loadings: np.ndarray
    y_loadings: np.ndarray
    score_squares: np.ndarray

    @property
    def coefficients(self) -> np.ndarray:
        """Regression coefficients, (factors, bands, traits)."""
        return np.cumsum(self.rotations[:, :, None] * self.y_loadings[:, None, :], axis=0)

    @property
    def intercepts(self) -> np.ndarray:
        """Intercepts, (factors, traits)."""
        return self.y_mean - self.x_mean @ self.coefficients

    def predict(self, spectra: np.ndarray) -> np.ndarray:
        """Predictions with 1, 2, ... factors, (samples, factors, traits)."""
        scores = (spectra - self.x_mean) @ self.rotations.T
        return self.y_mean + np.cumsum(scores[:, :, None] * self.y_loadings, axis=1)

    def vip(self, factors: int, trait: int = 0) -> np.ndarray:
        """Each band's importance in the projection; the squares average 1."""
        explained = (self.y_loadings[:, trait] ** 2 * self.score_squares)[:factors]
        shares = explained / (explained.sum() or 1.0)
        return np.sqrt(len(self.x_mean) * shares @ self.weights[:factors] ** 2)


def fit_pls(spectra: np.ndarray, traits: np.ndarray, factors: int) -> PLS:
    """Fit to ``traits`` of shape (samples,) or (samples, traits)."""
    traits = traits.reshape(len(traits), -1)
    x_mean, y_mean = spectra.mean(axis=0), traits.mean(axis=0)
    centred = spectra - x_mean
    # Tall spectra that outgrow the cache are read once, and not twice for each factor.
    is_tall = centred.nbytes > CACHE_BYTES and len(x_mean) < min(len(centred), 20 * factors)
    scatter = centred.T @ centred if is_tall else None
    parts = extract_factors(
        ((traits - y_mean).T @ centred)[None],
        lambda rows: rows @ centred.T @ centred if scatter is None else rows @ scatter,
        float(np.einsum("ij,ij", centred, centred)),
        np.array([len(spectra)]),
        factors,
    )
    return PLS(x_mean, y_mean, *(part[0] for part in parts))


def extract_factors(
    covariance: np.ndarray,
    times_scatter: Callable[[np.ndarray], np.ndarray],
    total_scatter: float,
    samples: np.ndarray,
    factors: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Advance a batch of fits together, one factor at a time.

    ``covariance`` is each fit's centred Y'X, (fits, traits, bands), and is used up.
    ``times_scatter`` multiplies one vector per fit by that fit's centred X'X, whose trace is about
    ``total_scatter``. Factors past the rank of a fit add nothing to its predictions.
    Returns the last five fields of `PLS`, each with fits along a new first axis.
    """
    fits, traits, bands = covariance.shape
    weights, rotations, loadings = (np.empty((fits, factors, bands)) for _ in range(3))
    y_loadings, score_squares = np.empty((fits, factors, traits)), np.empty((fits, factors))
    alive = np.ones(fits, dtype=bool)
    for factor in range(factors):
        weights[:, factor] = weight = _leading_direction(covariance)
        overlap = np.matvec(loadings[:, :factor], weight)
        rotations[:, factor] = rotation = weight - np.vecmat(overlap, rotations[:, :factor])
        product = times_scatter(rotation)
        square = np.vecdot(rotation, product)
        alive &= (square > ROUNDING * total_scatter) & (factor < samples - 1)
        inverse = np.divide(1.0, square, out=np.zeros(fits), where=alive)[:, None]
        loadings[:, factor] = loading = product * inverse
        explained = np.matvec(covariance, rotation)
        y_loadings[:, factor], score_squares[:, factor] = explained * inverse, square * alive
        covariance -= explained[:, :, None] * loading[:, None, :]
    return weights, rotations, loadings, y_loadings, score_squares


def _leading_direction(covariance: np.ndarray) -> np.ndarray:
    """The unit vector of bands that covaries most with the traits, for each fit."""
    if covariance.shape[1] == 1:
        direction = covariance[:, 0]
    else:
        mixture = np.linalg.eigh(covariance @ covariance.mT)[1][:, :, -1]
        largest = np.take_along_axis(mixture, np.abs(mixture).argmax(axis=1)[:, None], axis=1)
        direction = np.vecmat(mixture * np.sign(largest), covariance)
    length = np.sqrt(np.vecdot(direction, direction))
    return direction * (1 / np.where(length > 0, length, 1.0))[:, None]
