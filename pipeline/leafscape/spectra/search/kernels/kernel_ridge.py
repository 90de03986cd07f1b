"""Kernel ridge regression with a Gaussian kernel and an unpenalised intercept.

One inverse serves every fold. With P the inverse of the penalised kernel, less its part along the
constant, the errors of rows H under a fit to all other rows are solve(P[H, H], (P y)[H]).
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg


def held_out_ridge(
    kernel: np.ndarray, target: np.ndarray, held_out: Sequence[np.ndarray], ridges: np.ndarray
) -> list[np.ndarray]:
    """Predict each set of rows from a fit to all other rows: (rows, ridges) per set."""
    predictions = [np.empty((len(rows), len(ridges))) for rows in held_out]
    for column, ridge in enumerate(ridges):
        inverse = _inverse(kernel, ridge)
        along = inverse.sum(axis=0)
        inverse -= np.outer(along, along / along.sum())
        dual = inverse @ (target - target.mean())
        for rows, values in zip(held_out, predictions, strict=True):
            block = inverse.take(rows, axis=0).take(rows, axis=1)
            factor = linalg.cho_factor(block.T, lower=True, overwrite_a=True, check_finite=False)
            errors = linalg.cho_solve(factor, dual[rows], check_finite=False)
            values[:, column] = target[rows] - errors
    return predictions


def fit_ridge(kernel: np.ndarray, target: np.ndarray, ridge: float) -> tuple[np.ndarray, float]:
    """The weight of each calibration row's kernel, and the intercept."""
    sides = np.column_stack([target, np.ones(len(target))])
    dual, along = linalg.solve(kernel + ridge * np.eye(len(target)), sides, assume_a="pos").T
    intercept = dual.sum() / along.sum()
    return dual - intercept * along, float(intercept)


def _inverse(kernel: np.ndarray, ridge: float) -> np.ndarray:
    penalised = kernel.copy()
    penalised.flat[:: len(kernel) + 1] += ridge
    factor = linalg.cholesky(penalised.T, lower=True, overwrite_a=True, check_finite=False)
    half = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    half.flat[:: len(kernel) + 1] /= 2
    return np.add(half, half.T, order="C")
