"""Prediction intervals from the errors made on held-out groups."""

import numpy as np
from scipy import special

LEVEL = 0.95


def half_width(errors: np.ndarray, groups: np.ndarray) -> float:
    """Half the width of the 95% interval for a sample from a new group.

    It is the conformal quantile of the absolute errors, widened by Student's t over the normal
    quantile: the share of error that whole groups have in common is known only from as many
    values as there are groups.
    """
    quantile = np.quantile(np.abs(errors), LEVEL, method="weibull")
    tail = (1 + LEVEL) / 2
    return float(quantile * special.stdtrit(_freedom(errors, groups), tail) / special.ndtri(tail))


def half_widths_by_fold(errors: np.ndarray, groups: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Each sample's half-width from the other folds' errors, so that coverage can be scored."""
    others = [folds != fold for fold in range(int(folds.max()) + 1)]
    return np.array([half_width(errors[rows], groups[rows]) for rows in others])[folds]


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
