"""Covariate screening: those that follow the trait, less those that repeat each other."""

import numpy as np

MAX_CORRELATION = 0.7
MAX_KEPT = 5


def correlations(columns: np.ndarray) -> np.ndarray:
    """Pearson correlations between columns; zero for one that does not vary."""
    centred = columns - columns.mean(axis=0)
    centred[:, np.ptp(columns, axis=0) == 0] = 0
    products = centred.T @ centred
    scale = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
    return products / np.outer(scale, scale)


def screen(covariates: np.ndarray, response: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return the columns kept, best first, and the correlations with the response appended last.

    Columns are taken by their correlation with the response, passing over any that correlates
    with one already taken by more than ``MAX_CORRELATION``.
    """
    matrix = correlations(np.column_stack([covariates, response]))
    kept: list[int] = []
    for column in np.argsort(-np.abs(matrix[-1, :-1]), kind="stable"):
        if matrix[column, column] and not (np.abs(matrix[column, kept]) > MAX_CORRELATION).any():
            kept.append(int(column))
    return kept[:MAX_KEPT], matrix
