"""Three ways to adapt a model to a few new leaves, and the choice among them.

Refitting a ridge regression with new leaves weighted moves its coefficients most in the directions
in which the calibration's spectra vary least. That update needs only their covariance, so it can be
added to a model of any kind. It is solved here as a Gaussian process on the new leaves, whose noise
is one over their weight.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from leafscape.spectra.models.kernels.scales import Scale, from_scale, to_scale
from leafscape.spectra.prediction.kernels import Correction

OFFSET, SLOPE, REFIT = METHODS = ("offset", "slope_and_offset", "refit")
LEVEL = 0.95
# Prior variances, as shares of the trait's among the new leaves: of what the spectra can add, of
# each model's weight, and of the noise.
_OF_SPECTRA, _OF_WEIGHTS, _NOISES = 0.5, 0.3, np.array([0.01, 0.03, 0.1, 0.3, 1.0])
_TRUST = 0.9
_SHARPNESS = 5
# Few leaves give noisy scores. Refitting is the best more often than they can show, so another
# method must beat its mean squared error by this factor over the root of their number.
_HANDICAP = 2.0
_KNOTS = 33


@dataclass(frozen=True)
class Leaves:
    """The new samples: other models' predictions (the transferred one's first), and log bins."""

    opinions: np.ndarray
    bins: np.ndarray
    observed: np.ndarray

    def take(self, rows: np.ndarray) -> "Leaves":
        """Some of them."""
        return Leaves(self.opinions[rows], self.bins[rows], self.observed[rows])

    def by_sample(self, samples: np.ndarray) -> "Leaves":
        """The mean of each sample's replicates."""
        member = samples == np.unique(samples)[:, None]
        mean = member / member.sum(axis=1, keepdims=True)
        return Leaves(mean @ self.opinions, mean @ self.bins, mean @ self.observed)


def _line(leaves: Leaves, with_slope: bool) -> tuple[Correction, np.ndarray]:
    """An offset, or a slope and offset, by least squares; and each leaf's error when left out."""
    given, observed = leaves.opinions[:, 0], leaves.observed
    deviation, slope = given - given.mean(), 1.0
    leverage = np.full(len(given), 1 / len(given))
    if with_slope:
        squares = max(deviation @ deviation, 1e-300)
        slope, leverage = deviation @ observed / squares, leverage + deviation**2 / squares
    intercept = float(observed.mean() - slope * given.mean())
    weights = [float(slope), *[0.0] * (leaves.opinions.shape[1] - 1)]
    errors = (intercept + slope * given - observed) / np.maximum(1 - leverage, 1e-6)
    return Correction("linear", intercept, weights, np.zeros(leaves.bins.shape[1])), errors


def refit_design(
    leaves: Leaves, axes: np.ndarray
) -> tuple[Scale, np.ndarray, np.ndarray, np.ndarray]:
    """The scale, the terms (models, then bins), their prior mean, and their covariance's root."""
    scale: Scale = "sqrt" if leaves.observed.min() >= 0 else "linear"
    opinions = to_scale(leaves.opinions.clip(0 if scale == "sqrt" else -np.inf), scale)
    spread, models = to_scale(leaves.observed, scale).std(), opinions.shape[1]
    # A model whose predictions vary more than the trait does is trusted only as far as that.
    sizes = spread / np.maximum(opinions.std(axis=0), spread + 1e-300)
    reach = np.sqrt((leaves.bins @ axes).var(axis=0).sum()) + 1e-300
    root = np.zeros((models + len(axes),) * 2)
    root[:models, :models] = np.diag(np.sqrt(_OF_WEIGHTS) * sizes)
    root[models:, models:] = axes * (np.sqrt(_OF_SPECTRA) * spread / reach)
    prior = np.append(_TRUST * sizes / models, np.zeros(len(axes)))
    return scale, np.hstack([opinions, leaves.bins]), prior, root


def _refit(leaves: Leaves, axes: np.ndarray) -> tuple[Correction, np.ndarray]:
    """Refit at several weights of the new leaves, and average them by their errors."""
    scale, terms, prior, root = refit_design(leaves, axes)
    target, mean = to_scale(leaves.observed, scale), terms.mean(axis=0)
    residual = target - target.mean() - (terms - mean) @ prior
    left, singular, right = np.linalg.svd((terms - mean) @ root, full_matrices=False)
    damped = singular / (singular**2 + (_NOISES * target.var() + 1e-300)[:, None])
    leverage = (damped * singular) @ (left**2).T + 1 / len(target)
    fitted = (damped * singular * (left.T @ residual)) @ left.T
    left_out = target - (residual - fitted) / np.maximum(1 - leverage, 1e-9)
    errors = from_scale(left_out, scale) - leaves.observed
    squares = (errors**2).mean(axis=1) + 1e-300
    shares = (squares.min() / squares) ** _SHARPNESS
    shares /= shares.sum()
    slopes = prior + root @ (shares @ damped * (left.T @ residual) @ right)
    models, intercept = leaves.opinions.shape[1], float(target.mean() - mean @ slopes)
    return Correction(scale, intercept, slopes[:models].tolist(), slopes[models:]), shares @ errors


def fit_methods(leaves: Leaves, axes: np.ndarray) -> tuple[dict[str, Correction], str]:
    """Every method's correction, and the one that does best on leaves left out.

    ``axes`` whitens the calibration's log bins.
    """
    fits = dict(
        zip(METHODS, (_line(leaves, False), _line(leaves, True), _refit(leaves, axes)), strict=True)
    )
    squares = {method: np.mean(errors**2) for method, (_, errors) in fits.items()}
    squares[REFIT] /= 1 + _HANDICAP / np.sqrt(len(leaves.observed))
    corrections = {method: correction for method, (correction, _) in fits.items()}
    return corrections, min(METHODS, key=lambda method: squares[method])


def cross_validate(
    scans: Leaves, samples: np.ndarray, folds: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each scan's prediction without its fold: with the method chosen anew, and by each method."""
    chosen = np.empty(len(samples))
    each = {method: np.empty(len(samples)) for method in METHODS}
    for fold in np.unique(folds):
        own = folds == fold
        corrections, best = fit_methods(scans.take(~own).by_sample(samples[~own]), axes)
        for method, correction in corrections.items():
            each[method][own] = correction.predict(scans.opinions[own], scans.bins[own])
        chosen[own] = each[best][own]
    return chosen, each


def fit_widths(predicted: np.ndarray, observed: np.ndarray, samples: int) -> np.ndarray:
    """Predictions (first row) and their half-intervals (second), from a few held-out errors.

    They are too few to show a quantile or a trend. So the interval is Student's, and grows with the
    root of a positive trait, as errors usually do.
    """
    low, high = observed.min(), observed.max()
    knots = np.linspace(low, high + 2 * (high - low), _KNOTS)
    shape = np.sqrt(knots.clip(np.median(observed) / 2)) if low > 0 else np.ones(_KNOTS)
    errors = (predicted - observed) / np.interp(predicted, knots, shape)
    reach = special.stdtrit(samples - 2, (1 + LEVEL) / 2)
    return np.array([knots, shape * reach * np.sqrt(np.mean(errors**2))])
