"""Fitted clusters of the environment, and placing samples in them."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from leafscape.stats.labels import Label

_ROWS_AT_ONCE = 10_000  # categories make the points wide


@dataclass(frozen=True)
class Encoding:
    """Turns variables into weighted coordinates; every field has an entry per coordinate.

    A coordinate is a variable's value, or 1 where it equals ``category`` (NaN for numbers). All
    categories are equally far apart, and each variable's total variance is its weight squared.
    """

    variable: Annotated[np.ndarray, Label("coordinate", long_name="position of its variable")]
    category: Annotated[np.ndarray, Label("coordinate", long_name="position of its category")]
    centre: Annotated[np.ndarray, Label("coordinate", long_name="training mean")]
    factor: Annotated[np.ndarray, Label("coordinate", long_name="weight over spread")]

    def points(self, values: np.ndarray) -> np.ndarray:
        """Coordinates; NaN for a row with a missing value or a category unseen in training."""
        raw, is_category = values[:, self.variable], np.isfinite(self.category)
        raw = np.where(is_category, raw == self.category, raw)
        known = np.isfinite(raw).all(axis=1)
        for variable in np.unique(self.variable[is_category]):
            known &= raw[:, self.variable == variable].any(axis=1)
        return np.where(known[:, None], (raw - self.centre) * self.factor, np.nan)


@dataclass(frozen=True)
class Clusters:
    """k-means centres, their linear discriminants, and the squared error for k = 1, 2, ..."""

    centres: Annotated[np.ndarray, Label("cluster", "coordinate", long_name="k-means centre")]
    slopes: Annotated[np.ndarray, Label("coordinate", "cluster", long_name="discriminant slope")]
    offsets: Annotated[np.ndarray, Label("cluster", long_name="discriminant offset")]
    errors: Annotated[np.ndarray, Label("k", long_name="squared error of k-means")]

    def members(self, points: np.ndarray) -> np.ndarray:
        """The cluster of each training point, or -1 where it has no coordinates."""
        return nearest(points, self.centres)

    def assign(self, points: np.ndarray) -> np.ndarray:
        """The cluster of each new point by discriminant analysis, or -1 as in `members`."""
        return _highest(points @ self.slopes + self.offsets)


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The position of each point's nearest centre, or -1 where it has no coordinates."""
    return _highest(points @ centres.T - 0.5 * (centres**2).sum(axis=1))


def _highest(scores: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(scores).all(axis=1), scores.argmax(axis=1), -1)


@dataclass(frozen=True)
class Partition:
    """Clusters in one weighting of the environment."""

    encoding: Encoding
    clusters: Clusters

    def labels(self, values: np.ndarray, training: np.ndarray | bool) -> np.ndarray:
        """k-means clusters of training rows, discriminant ones of others, -1 for the unplaced."""
        members, assigned = np.empty((2, len(values)), dtype=np.int64)
        for start in range(0, len(values), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            points = self.encoding.points(values[rows])
            members[rows] = self.clusters.members(points)
            assigned[rows] = self.clusters.assign(points)
        return np.where(training, members, assigned)
