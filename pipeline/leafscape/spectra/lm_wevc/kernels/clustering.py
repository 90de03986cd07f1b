"""Weighted k-means with an automatic elbow, and the discriminant that places new samples."""

from dataclasses import dataclass

import numpy as np

MOST_CLUSTERS = 10
_STARTS = 4
_SHRINKAGE = 0.01


@dataclass(frozen=True)
class Encoding:
    """Turns variables into weighted coordinates; every field has an entry per coordinate.

    A coordinate is a variable's value, or 1 where it equals ``category`` (NaN for numbers). All
    categories are equally far apart, and each variable's total variance is its weight squared.
    """

    variable: np.ndarray
    category: np.ndarray
    centre: np.ndarray
    factor: np.ndarray

    def points(self, values: np.ndarray) -> np.ndarray:
        """Coordinates; NaN for a row with a missing value or a category unseen in training."""
        raw, is_category = values[:, self.variable], np.isfinite(self.category)
        raw = np.where(is_category, raw == self.category, raw)
        known = np.isfinite(raw).all(axis=1)
        for variable in np.unique(self.variable[is_category]):
            known &= raw[:, self.variable == variable].any(axis=1)
        return np.where(known[:, None], (raw - self.centre) * self.factor, np.nan)


def fit_encoding(values: np.ndarray, categorical: np.ndarray, weights: np.ndarray) -> Encoding:
    """Standardise and weight the variables of positive weight, from rows that have them all."""
    used = np.flatnonzero(weights > 0)
    values = values[np.isfinite(values[:, used]).all(axis=1)]
    levels = [np.unique(values[:, j]) if categorical[j] else np.array([np.nan]) for j in used]
    variable, category = np.repeat(used, list(map(len, levels))), np.concatenate(levels)
    raw = np.where(np.isfinite(category), values[:, variable] == category, values[:, variable])
    spread = np.sqrt(np.bincount(variable, raw.var(axis=0)))[variable]
    factor = np.divide(weights[variable], spread, out=np.zeros(len(spread)), where=spread > 0)
    return Encoding(variable, category, raw.mean(axis=0), factor)


@dataclass(frozen=True)
class Clusters:
    """k-means centres, their linear discriminants, and the squared error for k = 1, 2, ..."""

    centres: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    errors: np.ndarray

    def members(self, points: np.ndarray) -> np.ndarray:
        """The cluster of each training point, or -1 where it has no coordinates."""
        return _nearest(points, self.centres)

    def assign(self, points: np.ndarray) -> np.ndarray:
        """The cluster of each new point by discriminant analysis, or -1 as in `members`."""
        return _highest(points @ self.slopes + self.offsets)


def find_clusters(
    points: np.ndarray,
    rng: np.random.Generator,
    most: int = MOST_CLUSTERS,
    count: int | None = None,
) -> Clusters:
    """Cluster for each k up to ``most``, and keep k = ``count`` or else the elbow."""
    from sklearn.cluster import KMeans

    points = points[np.isfinite(points).all(axis=1)]
    distinct, repeats = np.unique(points.round(12), axis=0, return_counts=True)
    centres = [points.mean(axis=0, keepdims=True)]
    errors = np.zeros(max(most, count or 1))
    errors[0] = np.sum((points - centres[0]) ** 2)
    for k in range(2, min(len(errors), len(distinct)) + 1):
        fit = KMeans(k, n_init=_STARTS, random_state=int(rng.integers(2**31)))
        centres.append(fit.fit(distinct, sample_weight=repeats).cluster_centers_)
        errors[k - 1] = fit.inertia_
    return with_discriminant(points, centres[min(count or elbow(errors), len(centres)) - 1], errors)


def elbow(errors: np.ndarray) -> int:
    """The k whose squared error lies farthest below the line from the first error to the last."""
    if len(errors) < 2 or errors[0] <= 0:
        return 1
    below = np.linspace(errors[0], errors[-1], len(errors)) - errors
    return 2 + int(np.argmax(below[1:]))


def with_discriminant(points: np.ndarray, centres: np.ndarray, errors: np.ndarray) -> Clusters:
    """Add linear discriminant analysis with equal priors to the clusters around ``centres``.

    A category rarely varies within a cluster, which makes the pooled covariance singular. It gets
    a hundredth of the points' mean variance on its diagonal.
    """
    within = points - centres[_nearest(points, centres)]
    ridge = _SHRINKAGE * points.var(axis=0).mean() or 1.0
    covariance = within.T @ within / len(points) + ridge * np.eye(points.shape[1])
    slopes = np.linalg.solve(covariance, centres.T)
    return Clusters(centres, slopes, -0.5 * np.einsum("kd,dk->k", centres, slopes), errors)


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return _highest(points @ centres.T - 0.5 * (centres**2).sum(axis=1))


def _highest(scores: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(scores).all(axis=1), scores.argmax(axis=1), -1)
