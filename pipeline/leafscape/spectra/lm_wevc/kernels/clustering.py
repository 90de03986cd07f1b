"""Weighted k-means with an automatic elbow, and the discriminant that places new samples."""

import numpy as np
from threadpoolctl import threadpool_limits

from leafscape.spectra.models.kernels.clusters import Clusters, Encoding, nearest

MOST_CLUSTERS = 10
_STARTS = 4
_SHRINKAGE = 0.01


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
        with threadpool_limits(1, "openmp"):  # a limit of each thread's own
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
    within = points - centres[nearest(points, centres)]
    ridge = _SHRINKAGE * points.var(axis=0).mean() or 1.0
    covariance = within.T @ within / len(points) + ridge * np.eye(points.shape[1])
    slopes = np.linalg.solve(covariance, centres.T)
    return Clusters(centres, slopes, -0.5 * np.einsum("kd,dk->k", centres, slopes), errors)
