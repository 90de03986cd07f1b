"""How a calibration's predictions depend on the truth, learned from pairs that it never saw.

A regression shrinks its predictions toward the mean, so their errors depend on the truth. Map
models need errors that do not. Fitting ``prediction = line(truth) + group error + own error``, and
reading the line backward, gives such records.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import exprel

FEWEST_PAIRS = 8
LEAST_R2, LEAST_SLOPE_SES = 0.2, 3.0
_SHARES = (np.arange(400) + 0.5) / 400  # of the error variance, that groups share
_POWERS = np.linspace(-1, 1, 9)
_WORTH_A_POWER = 2.0  # gain in log likelihood


def straighten(logs: Any, power: float, span: tuple[float, float, float]) -> Any:
    """Box and Cox's transformation of predictions, given their logs.

    ``span`` is the lowest, mean and highest log that it was chosen on. It has slope 1 at the mean,
    and follows its tangents past the ends.
    """
    low, mean, high = span
    inside = np.clip(logs, low, high) - mean
    return mean + inside * exprel(power * inside) + np.exp(power * inside) * (logs - mean - inside)


def best_power(truth: np.ndarray, logs: np.ndarray, span: tuple[float, float, float]) -> float:
    """The power that makes the predictions likeliest to be a line plus errors of one size."""

    def log_likelihood(power: float) -> float:
        covariance = np.cov(truth, straighten(logs, power, span))
        unexplained = covariance[1, 1] - covariance[0, 1] ** 2 / covariance[0, 0]
        return -len(truth) / 2 * np.log(max(unexplained, 1e-12))

    best = max(_POWERS, key=log_likelihood)
    return float(best) if log_likelihood(best) > log_likelihood(0) + _WORTH_A_POWER else 0.0


@dataclass(frozen=True)
class Measurement:
    """The line through (``centre``, ``level``), and SDs of errors, once straightened."""

    samples: int
    groups: int
    power: float
    span: tuple[float, float, float]
    r2: float
    centre: float
    level: float
    level_se: float
    slope: float
    slope_se: float
    own_sd: float
    group_sd: float

    @property
    def has_skill(self) -> bool:
        """Whether the slope is known well enough to divide by."""
        return self.r2 >= LEAST_R2 and self.slope > LEAST_SLOPE_SES * self.slope_se

    def unshrunk(self, predicted: Any) -> Any:
        """The truth that would give these predictions on average."""
        return (
            self.centre + (straighten(predicted, self.power, self.span) - self.level) / self.slope
        )

    def site_error(self, site_mean: np.ndarray, cells_in_group: np.ndarray) -> np.ndarray:
        """SD of the error shared by a cell's records, given their mean.

        A group that spans n cells gives each n times its variance, so their mean keeps all of it.
        """
        from_slope = self.slope_se * (site_mean - self.centre)
        return np.hypot(self.group_sd * np.sqrt(cells_in_group), from_slope) / self.slope

    def bias(self, transfer: float) -> float:
        """SD of the offset of all records, if predictions may also shift by ``transfer``."""
        return float(np.hypot(self.level_se, transfer) / self.slope)


def split_errors(residuals: np.ndarray, group: np.ndarray) -> tuple[float, float]:
    """Posterior means of the variance within groups and among them, for codes from 0.

    The prior on the groups' share falls linearly to zero at 1. Where the data cannot tell, as with
    one group, it makes the two variances equal.
    """
    counts = np.bincount(group)
    means = np.bincount(group, residuals) / counts
    within = np.sum((residuals - means[group]) ** 2)
    sizes, size_of, many = np.unique(counts, return_inverse=True, return_counts=True)
    ratio = _SHARES / (1 - _SHARES)
    weight = 1 / (ratio[:, None] + 1 / sizes)
    total, first, second = (weight @ np.bincount(size_of, means**power) for power in range(3))
    squares = np.maximum(within + second - first**2 / total, 1e-300)
    freedom = len(residuals) - 2
    log_density = np.log(weight) @ many - np.log(total) - freedom * np.log(squares)
    density = np.exp((log_density - log_density.max()) / 2) * (1 - _SHARES)
    own = density / density.sum() * squares / (freedom - 2)
    return float(own.sum()), float(own @ ratio)


def fit_measurement(
    truth: np.ndarray, predicted: np.ndarray, group: np.ndarray, are_logs: bool = False
) -> Measurement | None:
    """Fit the model to one pair for each sample. None if they are too few, or do not vary."""
    if len(truth) < FEWEST_PAIRS or min(np.ptp(truth), np.ptp(predicted)) == 0:
        return None
    group = np.unique(group, return_inverse=True)[1]
    span = float(predicted.min()), float(predicted.mean()), float(predicted.max())
    power = best_power(truth, predicted, span) if are_logs else 0.0
    predicted = straighten(predicted, power, span)
    # Least squares leaves errors that are uncorrelated with the truth, across groups too.
    deviation = truth - truth.mean()
    spread = deviation @ deviation
    slope = deviation @ predicted / spread
    own, shared = split_errors(predicted - slope * deviation, group)
    by_group, counts = np.bincount(group, deviation), np.bincount(group)
    precision = 1 / (shared + own / counts)
    weight = (precision / counts)[group]
    return Measurement(
        samples=len(truth),
        groups=len(counts),
        power=power,
        span=span,
        r2=float(slope**2 * truth.var() / predicted.var()),
        centre=float(np.average(truth, weights=weight)),
        level=float(np.average(predicted, weights=weight)),
        level_se=float(precision.sum() ** -0.5),
        slope=float(slope),
        slope_se=float(np.sqrt(own * spread + shared * by_group @ by_group) / spread),
        own_sd=float(np.sqrt(own)),
        group_sd=float(np.sqrt(shared)),
    )
