"""Moments of cover-weighted sums of jointly normal or log-normal means."""

from collections.abc import Sequence
from functools import reduce

import numpy as np


def _terms(
    weights: np.ndarray, mean: np.ndarray, covariance: np.ndarray, log_scale: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Give each row's expected sum, and the weights that its variance takes."""
    if not log_scale:
        return (weights * mean).sum(axis=1), weights
    expected = weights * np.exp(mean + np.einsum("npp->np", covariance) / 2)
    return expected.sum(axis=1), expected


def _covary(
    left: np.ndarray, covariance: np.ndarray, right: np.ndarray, log_scale: bool = False
) -> np.ndarray:
    covariance = np.expm1(covariance) if log_scale else covariance
    return (left[:, None, :] @ covariance @ right[:, :, None])[:, 0, 0]


def weighted_moments(
    weights: np.ndarray, mean: np.ndarray, covariance: np.ndarray, log_scale: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Give the mean and SD of each row's weighted sum of x, or of exp(x)."""
    total, weights = _terms(weights, mean, covariance, log_scale)
    return total, np.sqrt(np.maximum(_covary(weights, covariance, weights, log_scale), 0))


def change_moments(
    weights: Sequence[np.ndarray],
    means: Sequence[np.ndarray],
    blocks: Sequence[Sequence[np.ndarray]],
    log_scale: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Give the mean and SD of the second weighted sum less the first, from 2 x 2 covariances."""
    (old, left), (new, right) = (
        _terms(weights[i], means[i], blocks[i][i], log_scale) for i in (0, 1)
    )
    apart = _covary(left, blocks[0][0], left, log_scale)
    apart += _covary(right, blocks[1][1], right, log_scale)
    variance = apart - 2 * _covary(left, blocks[0][1], right, log_scale)
    # Below this, what is left of the subtraction is rounding.
    return new - old, np.sqrt(np.where(variance > 1e-13 * apart, variance, 0))


def quadratic(weights: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Give the variance of each row's weighted sum."""
    return _covary(weights, covariance, weights)


def mix_traits(powers: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Combine (place, kind, ...) values over traits, as logs are in a ratio: (place, PFT, ...)."""
    by_trait = values.reshape(len(values), len(powers), -1, *values.shape[2:])
    return reduce(np.add, (powers[trait] * by_trait[:, trait] for trait in np.flatnonzero(powers)))


def mix_covariance(powers: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Give the (place, PFT, PFT) covariance of ``mix_traits``."""
    return mix_traits(powers, mix_traits(powers, covariance).swapaxes(1, 2)).swapaxes(1, 2)
