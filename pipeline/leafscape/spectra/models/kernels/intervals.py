"""Prediction intervals from the errors made on held-out groups."""

import numpy as np
from scipy import special

LEVEL = 0.95
_KNOTS = 33
_NARROWEST = 0.5  # times the width at the mean prediction


def half_width(errors: np.ndarray, groups: np.ndarray) -> float:
    """Half the width of the 95% interval for a sample from a new group.

    It is the conformal quantile of the absolute errors, widened by Student's t over the normal
    quantile: the share of error that whole groups have in common is known only from as many
    values as there are groups.
    """
    quantile = np.quantile(np.abs(errors), LEVEL, method="weibull")
    tail = (1 + LEVEL) / 2
    return float(quantile * special.stdtrit(_freedom(errors, groups), tail) / special.ndtri(tail))


def fit_widths(predicted: np.ndarray, errors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Predictions (first row) and their half-widths (second), for `half_widths` to interpolate.

    Errors often grow with the trait. The width follows their linear trend, which is shrunk
    towards none by its own uncertainty, and held level well outside the calibration's range.
    """
    spread, sizes = predicted.std(), np.abs(errors)
    if spread == 0 or not sizes.any():
        return np.array([[predicted[0]], [half_width(errors, groups)]])
    terms = (predicted - predicted.mean()) / spread * (sizes / sizes.mean() - 1)
    slope, variance = terms.mean(), terms.var() / len(terms)
    slope *= max(0.0, 1 - variance / slope**2) if slope else 0.0
    margin = np.ptp(predicted) / 2
    knots = np.linspace(predicted.min() - margin, predicted.max() + margin, _KNOTS)
    shape = np.maximum(1 + slope * (knots - predicted.mean()) / spread, _NARROWEST)
    return np.array(
        [knots, shape * half_width(errors / np.interp(predicted, knots, shape), groups)]
    )


def half_widths(widths: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The half-width of each prediction's interval."""
    return np.interp(predicted, widths[0], widths[1])


def half_widths_by_fold(
    predicted: np.ndarray, errors: np.ndarray, groups: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Each sample's half-width from the other folds' errors, so that coverage can be scored."""
    result = np.empty(len(errors))
    for fold in range(int(folds.max()) + 1):
        own = folds == fold
        widths = fit_widths(predicted[~own], errors[~own], groups[~own])
        result[own] = half_widths(widths, predicted[own])
    return result


def _freedom(errors: np.ndarray, groups: np.ndarray) -> float:
    """Satterthwaite's degrees of freedom of the mean squared error, given its shared part."""
    sizes = np.bincount(groups).astype(float)
    pairs = (sizes * (sizes - 1)).sum()
    squares = float(errors @ errors)
    if pairs == 0 or squares == 0:
        return np.inf
    covariance = ((np.bincount(groups, errors) ** 2).sum() - squares) / pairs
    correlation = float(np.clip(covariance * len(errors) / squares, 1e-6, 1))
    return max(2.0, len(errors) ** 2 / (sizes**2).sum() / correlation**2)


def interval_ends(
    predicted: np.ndarray, reach: np.ndarray, floor: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The interval of a trait that has a floor does not go below zero."""
    return np.maximum(predicted - reach, -np.inf if floor is None else 0), predicted + reach
