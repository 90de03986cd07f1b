"""Judging a batch of spectra: how far it lies from a calibration, and what that adds to its errors.

T2 and Q mark a strange leaf, but miss another instrument, which moves every spectrum a little in
directions where leaves hardly vary. A Mahalanobis distance that keeps those directions sees it.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import linalg, special

from leafscape.spectra.general.kernels import DARKEST, PEDESTAL
from leafscape.spectra.models.kernels.scales import Scale, from_scale, to_scale
from leafscape.stats.labels import Label

# A batch's median distance, over that of held-out calibration samples. New sites of one campaign
# reach the first, and nearly all other campaigns lie beyond the second.
NEAR, APART = 3.0, 8.0
_MOST_BINS = 128
_MOST_FOLDS = 10
# Ridges, as shares of a bin's mean variance.
_DISTANCE_RIDGE, _OPINION_RIDGE = 1e-4, 0.1
# The error that another campaign adds even where two models agree: a share of the prediction, but
# no more than this many SDs of the calibration's values.
_UNSEEN_SHARE, _UNSEEN_SDS = 0.4, 4.0
REACH = 1.96  # SDs to either end of an interval


def log_bins(spectra: np.ndarray, quantity: str) -> np.ndarray:
    """Log reflectance in bins of neighbouring bands, which keep a spectrum's shape."""
    starts = np.arange(0, spectra.shape[1], -(-spectra.shape[1] // _MOST_BINS))
    bins = np.add.reduceat(spectra, starts, axis=1, dtype=float)
    bins /= np.diff(starts, append=spectra.shape[1])
    return -np.log(10) * bins if quantity == "absorbance" else np.log(bins.clip(DARKEST) + PEDESTAL)


def whitening(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """The matrix that gives spectra unit variance in each direction that has more than a trace."""
    floor = ridge * covariance.trace() / len(covariance) + 1e-20
    identity = np.eye(len(covariance))
    return linalg.solve_triangular(linalg.cholesky(covariance + floor * identity), identity)


def covariance_of(bins: np.ndarray) -> np.ndarray:
    """The covariance of the columns, which a single row leaves at zero."""
    centred = bins - bins.mean(axis=0)
    return centred.T @ centred / len(bins)


def upper_fence(values: np.ndarray) -> float:
    """The distance that 99% of further samples stay within, if distances are log-normal."""
    logs = np.log(np.maximum(values, 1e-12))
    reach = special.stdtrit(len(logs) - 1, 0.99) * np.sqrt(1 + 1 / len(logs))
    return float(max(np.exp(logs.mean() + reach * logs.std(ddof=1)), np.quantile(values, 0.99)))


@dataclass(frozen=True)
class Yardstick:
    """What is usual for the samples that a model's intervals were measured on."""

    centre: Annotated[np.ndarray, Label("bin", long_name="mean log reflectance")]
    axes: Annotated[np.ndarray, Label("bin", "axis", long_name="whitening, to a usual length of 1")]
    far: float  # the distance beyond which a single spectrum lies apart
    disagreement: float  # mean squared difference of the model from its second opinion
    spread: float  # SD of the trait

    def distances(self, bins: np.ndarray) -> np.ndarray:
        """Squared Mahalanobis distances, as multiples of the usual one."""
        whitened = (bins - self.centre) @ self.axes
        return np.vecdot(whitened, whitened)

    def added_reach(
        self, distances: np.ndarray, predicted: np.ndarray, opinions: np.ndarray
    ) -> np.ndarray:
        """What each half-interval grows by, in quadrature; zero for a usual row of a usual batch.

        Where a model and a plainer one part ways, at least one of them is wrong by as much.
        """
        made = np.isfinite(predicted + distances + opinions)
        if not made.any():
            return np.zeros(len(predicted))
        squares = (predicted - opinions) ** 2
        apart = _ramp(np.median(distances[made]), NEAR, APART)
        shared = max(squares[made].mean() - self.disagreement, 0)
        unseen = min(_UNSEEN_SHARE * np.abs(predicted[made]).mean(), _UNSEEN_SDS * self.spread)
        of_batch = apart * ((shared + (squares - self.disagreement).clip(0)) / 2 + unseen**2)
        # A few spectra of another campaign do not move the median.
        alone = _ramp(distances, self.far, self.far * APART / NEAR) * (squares + unseen**2)
        return np.where(made, REACH * np.sqrt(np.maximum(of_batch, alone)), 0)


def _ramp(distances: np.ndarray, start: float, end: float) -> np.ndarray:
    return np.log(np.clip(distances, start, end) / start) / np.log(end / start)


def _folds(groups: np.ndarray) -> list[np.ndarray]:
    codes = np.unique(groups, return_inverse=True)[1]
    codes = (codes if codes.max() else np.arange(len(codes))) % _MOST_FOLDS
    return [codes == fold for fold in range(codes.max() + 1)]


def fit_yardstick(
    bins: np.ndarray,
    groups: np.ndarray,
    disagreements: np.ndarray,
    spread: float,
    further: np.ndarray | float = 0.0,
) -> Yardstick:
    """Measure usual distances on groups held out. ``further`` is a covariance to add to theirs."""
    held_out = np.empty(len(bins))
    for fold in _folds(groups):
        axes = whitening(covariance_of(bins[~fold]) + further, _DISTANCE_RIDGE)
        held_out[fold] = (((bins[fold] - bins[~fold].mean(axis=0)) @ axes) ** 2).sum(axis=1)
    usual = max(float(np.median(held_out)), 1e-12)
    axes = whitening(covariance_of(bins) + further, _DISTANCE_RIDGE) / np.sqrt(usual)
    far = max(NEAR, upper_fence(held_out / usual))
    return Yardstick(bins.mean(axis=0), axes, far, float(np.mean(disagreements**2)), spread)


@dataclass(frozen=True)
class Ridge:
    """A ridge regression of a trait on log bins."""

    scale: Scale
    intercept: float
    slopes: Annotated[np.ndarray, Label("bin", long_name="coefficient of log reflectance")]

    def predict(self, bins: np.ndarray) -> np.ndarray:
        """Predictions in the trait's units."""
        return from_scale(bins @ self.slopes + self.intercept, self.scale)


def fit_ridge(bins: np.ndarray, observed: np.ndarray, ridge: float = _OPINION_RIDGE) -> Ridge:
    """Fit the root of a trait that is never negative, and any other as it is."""
    scale: Scale = "sqrt" if observed.min() >= 0 else "linear"
    target, mean = to_scale(observed, scale), bins.mean(axis=0)
    axes = whitening(covariance_of(bins), ridge)
    slopes = axes @ (axes.T @ ((bins - mean).T @ target)) / len(bins)
    return Ridge(scale, float(target.mean() - mean @ slopes), slopes)


def held_out_opinions(bins: np.ndarray, observed: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each sample's second opinion, from the groups that it is not in."""
    opinions = np.empty(len(bins))
    for fold in _folds(groups):
        opinions[fold] = fit_ridge(bins[~fold], observed[~fold]).predict(bins[fold])
    return opinions


@dataclass(frozen=True)
class Correction:
    """A transferred model: a sum of other models' predictions and of log bins, on ``scale``."""

    scale: Scale
    intercept: float
    weights: list[float]
    slopes: Annotated[np.ndarray, Label("bin", long_name="coefficient of log reflectance")]

    def predict(self, opinions: np.ndarray, bins: np.ndarray) -> np.ndarray:
        """Predictions in the trait's units, given those of the other models: (rows, models)."""
        opinions = to_scale(opinions if self.scale == "linear" else opinions.clip(0), self.scale)
        return from_scale(opinions @ self.weights + bins @ self.slopes + self.intercept, self.scale)
