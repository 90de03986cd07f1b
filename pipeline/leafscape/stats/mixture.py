"""Mixtures of normal or log-normal distributions, one mixture a row.

``weights``, ``mean`` and ``sd`` are (row, component). Weights sum to 1 in each row, and a
component of weight zero is ignored, so it may be NaN. With ``log_scale``, ``mean`` and ``sd``
describe the log of the variable.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from leafscape.stats.compiled import frozen, kernel


def weighted_sum(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum over the components that have weight."""
    return np.einsum("...i,...i->...", weights, np.where(weights > 0, values, 0))


def mixture_moments(
    weights: np.ndarray, mean: np.ndarray, sd: np.ndarray, log_scale: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and SD. The SD includes the spread between the components' means."""
    variance = sd**2
    if log_scale:
        mean = np.exp(mean + variance / 2)
        variance = mean**2 * np.expm1(variance)
    overall = weighted_sum(weights, mean)
    return overall, np.sqrt(weighted_sum(weights, variance + (mean - overall[..., None]) ** 2))


def _standardised(
    values: np.ndarray, mean: np.ndarray, sd: np.ndarray, log_scale: bool
) -> np.ndarray:
    if log_scale:
        values = np.log(np.maximum(values, 1e-300))
    return (values[..., None] - mean) / sd


def mixture_cdf(
    weights: np.ndarray, mean: np.ndarray, sd: np.ndarray, log_scale: bool, values: np.ndarray
) -> np.ndarray:
    """Return the probability below each row's value."""
    return weighted_sum(weights, ndtr(_standardised(values, mean, sd, log_scale)))


def mixture_pdf(
    weights: np.ndarray, mean: np.ndarray, sd: np.ndarray, log_scale: bool, values: np.ndarray
) -> np.ndarray:
    """Return the density at each row's value."""
    z = _standardised(values, mean, sd, log_scale)
    density = weighted_sum(weights, np.exp(-(z**2) / 2) / sd) / math.sqrt(2 * math.pi)
    return density / np.maximum(values, 1e-300) if log_scale else density


def mixture_quantiles(
    weights: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    log_scale: bool,
    levels: Sequence[float] | np.ndarray,
) -> np.ndarray:
    """Solve each row's CDF for levels between 0 and 1. Returns (level, row)."""
    centre, spread = mixture_moments(weights, mean, sd, log_scale=False)
    scores = ndtri(levels)
    roots = np.ascontiguousarray(centre + scores[:, None] * spread, dtype=float)
    _solve(
        frozen(weights), frozen(mean), frozen(sd), frozen(np.array(levels)), frozen(scores), roots
    )
    return np.exp(roots) if log_scale else roots


@kernel(error_model="numpy")
def _solve(
    weights: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    levels: np.ndarray,
    scores: np.ndarray,
    roots: np.ndarray,
) -> None:
    """Refine first guesses by Halley's method, kept between the components' own quantiles."""
    rows, components = weights.shape
    for row in range(rows):
        for level in range(len(levels)):
            low, high, narrowest = np.inf, -np.inf, np.inf
            for k in range(components):
                if weights[row, k] > 0:
                    own = mean[row, k] + scores[level] * sd[row, k]
                    low, high = min(low, own), max(high, own)
                    narrowest = min(narrowest, sd[row, k])
            x = min(max(roots[level, row], low), high)
            for attempt in range(200):
                if not high - low > 1e-10 * narrowest:
                    break
                excess, slope, bend = -levels[level], 0.0, 0.0
                for k in range(components):
                    if weights[row, k] > 0:
                        inverse = 1 / sd[row, k]
                        z = (x - mean[row, k]) * inverse
                        excess += weights[row, k] * 0.5 * math.erfc(-z * math.sqrt(0.5))
                        density = weights[row, k] * math.exp(-z * z / 2) * inverse
                        slope += density / math.sqrt(2 * math.pi)
                        bend -= density / math.sqrt(2 * math.pi) * z * inverse
                if excess > 0:
                    high = x
                else:
                    low = x
                newton = excess / slope
                x -= newton / min(max(1 - newton * bend / (2 * slope), 0.5), 2.0)
                if not low <= x <= high or attempt % 8 == 7:  # bisect if it strays or dawdles
                    x = (low + high) / 2
                elif abs(newton) < 1e-3 * narrowest:  # the error left is about its cube
                    break
            roots[level, row] = x


def crps(observed: np.ndarray, mean: np.ndarray, sd: np.ndarray, log_scale: bool) -> np.ndarray:
    """Return the continuous ranked probability score of single distributions, in their units."""
    z = ((np.log(observed) if log_scale else observed) - mean) / sd
    if log_scale:
        tails = ndtr(z - sd) + ndtr(sd / math.sqrt(2)) - 1
        return observed * (2 * ndtr(z) - 1) - 2 * np.exp(mean + sd**2 / 2) * tails
    density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return sd * (z * (2 * ndtr(z) - 1) + 2 * density - 1 / math.sqrt(math.pi))
