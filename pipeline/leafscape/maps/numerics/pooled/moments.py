"""Moments of cover-weighted sums of jointly normal or log-normal means."""

import numpy as np


def weighted_moments(
    weights: np.ndarray, mean: np.ndarray, covariance: np.ndarray, log_scale: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Give the mean and SD of each row's weighted sum of x, or of exp(x). Weights may be signed."""
    if log_scale:
        weights = weights * np.exp(mean + np.einsum("npp->np", covariance) / 2)
        total, covariance = weights.sum(axis=1), np.expm1(covariance)
    else:
        total = (weights * mean).sum(axis=1)
    return total, np.sqrt(np.maximum(quadratic(weights, covariance), 0))


def quadratic(weights: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Give the variance of each row's weighted sum."""
    return (weights[:, None, :] @ covariance @ weights[:, :, None])[:, 0, 0]


def mix_traits(powers: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Combine (place, kind, ...) values over traits, as logs are in a ratio: (place, PFT, ...)."""
    by_trait = values.reshape(len(values), len(powers), -1, *values.shape[2:])
    return sum(power * by_trait[:, trait] for trait, power in enumerate(powers) if power)


def mix_covariance(powers: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Give the (place, PFT, PFT) covariance of ``mix_traits``."""
    return mix_traits(powers, mix_traits(powers, covariance).swapaxes(1, 2))
