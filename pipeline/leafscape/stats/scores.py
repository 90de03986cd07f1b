"""Scores of predictions against observations, and the rows of ``scores.csv``."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike


def _errors(observed: ArrayLike, predicted: ArrayLike) -> np.ndarray:
    return np.asarray(predicted, dtype=float) - np.asarray(observed, dtype=float)


def rmse(observed: ArrayLike, predicted: ArrayLike) -> float:
    """Root mean squared error."""
    return float(np.sqrt(np.mean(_errors(observed, predicted) ** 2)))


def bias(observed: ArrayLike, predicted: ArrayLike) -> float:
    """Mean of predicted less observed."""
    return float(np.mean(_errors(observed, predicted)))


def r2(observed: ArrayLike, predicted: ArrayLike) -> float:
    """Share of variance explained; negative when the observed mean would do better."""
    variance = float(np.var(np.asarray(observed, dtype=float)))
    return 1 - rmse(observed, predicted) ** 2 / variance if variance > 0 else float("nan")


def rpd(observed: ArrayLike, predicted: ArrayLike) -> float:
    """Sample standard deviation of the observations over the RMSE."""
    error = rmse(observed, predicted)
    spread = float(np.std(np.asarray(observed, dtype=float), ddof=1))
    return spread / error if error != 0 else float("inf")


def coverage(observed: ArrayLike, lower: ArrayLike, upper: ArrayLike) -> float:
    """Share of observations that lie inside their interval."""
    return float(np.mean((_errors(observed, lower) <= 0) & (_errors(observed, upper) >= 0)))


def score_rows(
    target: str, model: str, split: str, metrics: Mapping[str, float]
) -> list[dict[str, str | float]]:
    """Lay metrics out as rows of ``scores.csv``."""
    return [
        {"target": target, "model": model, "split": split, "metric": name, "value": float(value)}
        for name, value in metrics.items()
    ]
