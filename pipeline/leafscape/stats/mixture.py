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

# The standard normal's CDF and density at so many nodes for each SD, out to so many SDs.
_NODES, _REACH = 32, 16
_Z = np.linspace(-_REACH, _REACH, 2 * _NODES * _REACH + 1)
_NORMAL = np.column_stack([ndtr(_Z), np.exp(-(_Z**2) / 2) / math.sqrt(2 * math.pi)])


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
    present = weights > 0
    counts = np.count_nonzero(present, axis=1)
    roots = solve_quantiles(counts, weights[present], mean[present], sd[present], levels)
    return np.exp(roots) if log_scale else roots


def solve_quantiles(
    counts: np.ndarray,
    weights: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    levels: Sequence[float] | np.ndarray,
) -> np.ndarray:
    """Give (level, mixture) quantiles of normal mixtures of ``counts`` consecutive components.

    Weights may have any sum, and a mixture of no components gives NaN.
    """
    starts, levels = frozen(np.r_[0, np.cumsum(counts)], np.int64), np.asarray(levels)
    return _solve(starts, *map(frozen, (weights, mean, sd, levels, ndtri(levels), _NORMAL)))


@kernel(inline="always")
def _normal(z: float, table: np.ndarray) -> tuple[float, float]:
    """The standard normal's CDF and density, to 1e-11, by a Taylor series from the table."""
    z = min(max(z, -_REACH), _REACH)
    node = int((z + _REACH) * _NODES + 0.5)
    at = node / _NODES - _REACH
    step, second = z - at, at * at - 1
    third = at * (3 - at * at)
    rise = step * (1 + step * (-at / 2 + step * (second / 6 + step * third / 24)))
    slope = 1 + step * (-at + step * (second / 2 + step * third / 6))
    return table[node, 0] + table[node, 1] * rise, table[node, 1] * slope


@kernel(error_model="numpy", fastmath={"contract", "arcp", "reassoc"})
def _solve(
    starts: np.ndarray,
    weights: np.ndarray,
    mean: np.ndarray,
    sd: np.ndarray,
    levels: np.ndarray,
    scores: np.ndarray,
    table: np.ndarray,
) -> np.ndarray:
    """Refine the normal's quantiles by Halley's method, kept between the components' own."""
    roots, inverse = np.full((len(levels), len(starts) - 1), np.nan), 1 / sd
    for row in range(len(starts) - 1):
        first, stop = starts[row], starts[row + 1]
        total, centre, variance, narrowest = 0.0, 0.0, 0.0, np.inf
        for k in range(first, stop):
            total += weights[k]
            centre += weights[k] * mean[k]
            narrowest = min(narrowest, sd[k])
        if not total > 0:
            continue
        centre /= total
        for k in range(first, stop):
            variance += weights[k] * (sd[k] ** 2 + (mean[k] - centre) ** 2)
        spread = math.sqrt(variance / total)
        for level in range(len(levels)):
            low, high = np.inf, -np.inf
            for k in range(first, stop):
                own = mean[k] + scores[level] * sd[k]
                low, high = min(low, own), max(high, own)
            x = min(max(centre + scores[level] * spread, low), high)
            for attempt in range(200):
                if not high - low > 1e-10 * narrowest:
                    break
                excess, slope, bend = -levels[level] * total, 0.0, 0.0
                for k in range(first, stop):
                    z = (x - mean[k]) * inverse[k]
                    below, density = _normal(z, table)
                    excess += weights[k] * below
                    slope += weights[k] * density * inverse[k]
                    bend -= weights[k] * density * inverse[k] * z * inverse[k]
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
    return roots


def crps(observed: np.ndarray, mean: np.ndarray, sd: np.ndarray, log_scale: bool) -> np.ndarray:
    """Return the continuous ranked probability score of single distributions, in their units."""
    z = ((np.log(observed) if log_scale else observed) - mean) / sd
    if log_scale:
        tails = ndtr(z - sd) + ndtr(sd / math.sqrt(2)) - 1
        return observed * (2 * ndtr(z) - 1) - 2 * np.exp(mean + sd**2 / 2) * tails
    density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return sd * (z * (2 * ndtr(z) - 1) + 2 * density - 1 / math.sqrt(math.pi))
