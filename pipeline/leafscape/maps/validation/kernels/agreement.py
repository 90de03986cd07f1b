"""How well a map agrees with values that it was not made from."""

import numpy as np
from scipy.stats import rankdata

from leafscape.stats.mixture import mixture_cdf, mixture_quantiles

_LEVELS = (np.arange(100) + 0.5) / 100


def _correlation(one: np.ndarray, other: np.ndarray, weights: np.ndarray) -> float:
    if len(one) < 3 or not np.ptp(one) or not np.ptp(other):
        return float("nan")
    covariance = np.cov(one, other, aweights=weights)
    return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))


def agreement(observed: np.ndarray, mapped: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """Score mapped means. The correlations judge the pattern alone, whatever the offset."""
    error = mapped - observed
    square = np.average(error**2, weights=weights)
    variance = np.average((observed - np.average(observed, weights=weights)) ** 2, weights=weights)
    return {
        "rmse": float(np.sqrt(square)),
        "bias": float(np.average(error, weights=weights)),
        "r2": float(1 - square / variance) if np.ptp(observed) else float("nan"),
        "correlation": _correlation(observed, mapped, weights),
        "rank_correlation": _correlation(rankdata(observed), rankdata(mapped), weights),
    }


def mixture_scores(
    observed: np.ndarray, cover: np.ndarray, means: np.ndarray, sds: np.ndarray, log_scale: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Give each value's probability under its row's mixture, and its CRPS from 100 quantiles."""
    excess = observed - mixture_quantiles(cover, means, sds, log_scale, _LEVELS)
    crps = 2 * (excess * (_LEVELS[:, None] - (excess < 0))).mean(axis=0)
    return mixture_cdf(cover, means, sds, log_scale, observed), crps
