"""Linear discriminant analysis with equal priors, and its leave-one-out form without refitting.

Features are whitened once by their total scatter, which no relabelling changes. The scatter within
classes is then the identity less a term of rank under the number of classes, and leaving a leaf
out changes it by a term of rank one.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import scipy.linalg

from leafscape.stats.compiled import kernel
from leafscape.stats.labels import Label
from leafscape.stats.lapack import lapack
from leafscape.stats.sums import class_sums

_BLOCK_ROWS = 8192
_LEAST_RIDGE = 1e-5
# A leaf is unlike a class if it is farther out than this share of leaves are in their own.
_USUAL_SHARE = 0.99
_PRIOR_LEAVES = 4
# Past this ratio of a class's scatter to that within classes, single precision may not do.
_WELL_APART = 20
_MISS, _CLOSE, _HIT = range(3)


@dataclass(frozen=True)
class Classifier:
    """Scores classes by ``features @ weights + offsets``, the log posterior up to a constant."""

    weights: Annotated[np.ndarray, Label("feature", "class", long_name="discriminant weights")]
    offsets: Annotated[np.ndarray, Label("class", long_name="discriminant offsets")]

    def scores(self, features: np.ndarray) -> np.ndarray:
        """(leaf, class) scores."""
        return features @ self.weights + self.offsets


@dataclass(frozen=True)
class Spread:
    """How leaves scatter about the means of their classes."""

    centre: Annotated[np.ndarray, Label("feature", long_name="mean of all leaves")]
    precision: Annotated[
        np.ndarray, Label("feature", "other_feature", long_name="inverse covariance within classes")
    ]
    limits: Annotated[
        np.ndarray, Label("class", long_name="squared Mahalanobis distance of an unlike leaf")
    ]

    def is_unlike(self, features: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Which leaves are past the limit of the class that scores highest."""
        centred = features - self.centre
        distances = np.einsum("nd,nd->n", centred @ self.precision, centred) - 2 * scores.max(
            axis=1
        )
        return distances > self.limits[scores.argmax(axis=1)]


def _blocks(rows: int) -> list[slice]:
    return [slice(start, start + _BLOCK_ROWS) for start in range(0, rows, _BLOCK_ROWS)]


def _class_means(features: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    sums = class_sums(np.ascontiguousarray(features), labels, len(counts))
    sums *= 1 / np.maximum(counts, 1)[:, None]
    return sums


def _total_scatter(features: np.ndarray, ridge: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = features.mean(axis=0, dtype=float)
    scatter = np.zeros((len(mean), len(mean)))
    for block in _blocks(len(features)):
        centred = features[block] - mean
        scatter += centred.T @ centred
    # The least ridge only keeps constant and duplicate columns from making the scatter singular.
    least = _LEAST_RIDGE * np.diag(scatter) / len(features) + 1e-12 * len(features) * (1 + mean**2)
    return mean, scatter + np.diag(np.maximum(ridge, least))


def _within(
    features: np.ndarray, labels: np.ndarray, counts: np.ndarray, ridge: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the classes' means about it, and the scatter within classes."""
    mean, total = _total_scatter(features, ridge)
    means = np.zeros((len(counts), len(mean)))
    for block in _blocks(len(features)):
        means += _class_means(features[block] - mean, labels[block], counts)
    return mean, means, total - (means.T * counts) @ means


def spread_of(features: np.ndarray, labels: np.ndarray, ridge: np.ndarray) -> Spread:
    """The scatter within classes, and how far from its own a leaf that is left out may lie."""
    counts = np.bincount(labels)
    mean, means, within = _within(features, labels, counts, ridge)
    inverse, freedom = np.linalg.inv(within), max(1, len(labels) - len(counts))
    leverage = np.empty(len(labels))
    for block in _blocks(len(features)):
        residuals = features[block] - mean - means[labels[block]]
        leverage[block] = np.einsum("nd,nd->n", residuals @ inverse, residuals)
    inflation = (counts / (counts - 1))[labels]
    distances = freedom * inflation**2 * leverage / np.maximum(1 - inflation * leverage, 1e-9)
    # Some classes vary far more than others. Each has a typical distance, shrunk to the mean.
    logs = np.log(np.maximum(distances, 1e-9))
    sums, weights = np.bincount(labels, logs) + _PRIOR_LEAVES * logs.mean(), counts + _PRIOR_LEAVES
    excess = logs - (sums[labels] - logs) / (weights[labels] - 1)
    usual = np.quantile(excess, _USUAL_SHARE, method="higher")
    return Spread(mean, freedom * inverse, np.exp(sums / weights + usual))


def fit(features: np.ndarray, labels: np.ndarray, classes: int, ridge: np.ndarray) -> Classifier:
    """Fit to labels 0, 1, ...; ``ridge`` is added to the diagonal of the within-class scatter."""
    counts = np.bincount(labels, minlength=classes)
    mean, means, within = _within(features, labels, counts, ridge)
    weights = np.linalg.solve(within, means.T) * max(1, len(labels) - np.count_nonzero(counts))
    offsets = -mean @ weights - 0.5 * np.einsum("kd,dk->k", means, weights)
    return Classifier(weights, np.where(counts > 0, offsets, -np.inf))


def whiten(features: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """Features in which the total scatter, with the ridge, is the identity."""
    mean, total = _total_scatter(features, ridge)
    rotation = scipy.linalg.inv(scipy.linalg.cholesky(total))
    # Double precision costs little on a small library, where the scatter can be nearly singular.
    whitened = np.empty(features.shape, np.float32 if len(features) > _BLOCK_ROWS else float)
    for block in _blocks(len(features)):
        whitened[block] = (features[block] - mean) @ rotation
    return whitened


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """Of a positive definite matrix, in a third of the time of the general routine."""
    lower, size = np.array(matrix, float, order="F"), len(matrix)
    try:
        lapack("dpotrf", size, lower, size)
    except np.linalg.LinAlgError:  # by rounding, where the classes are wholly apart
        return np.linalg.pinv(matrix)
    lapack("dpotri", size, lower, size)
    return _mirrored(lower.T)


@kernel
def _mirrored(upper: np.ndarray) -> np.ndarray:
    for row in range(len(upper)):
        for column in range(row):
            upper[row, column] = upper[column, row]
    return upper


class _Labelled:
    """What one labelling of whitened features gives, under the within-class scatter W."""

    def __init__(self, whitened: np.ndarray, labels: np.ndarray) -> None:
        self.counts = np.bincount(labels)
        self.means = means = _class_means(whitened, labels, self.counts)
        classes, columns = means.shape
        if columns <= classes:
            self.pulls = means @ _inverse(np.eye(columns) - (means.T * self.counts) @ means)
            self.products = self.pulls @ means.T
        else:  # the same, by Woodbury's identity
            diagonal, shares, inner = np.s_[:: classes + 1], 1 / self.counts, -(means @ means.T)
            inner.flat[diagonal] += shares
            inverse = _inverse(inner)
            inverse *= shares[:, None]
            self.pulls = inverse @ means
            inverse.flat[diagonal] -= 1
            self.products = inverse * shares

    def predict(self, whitened: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The nearest class to each leaf, once it is taken out of its class's mean and of W."""
        residuals = whitened - self.means[labels]
        pulled = residuals @ self.pulls.T
        leverage = np.einsum("nd,nd->n", residuals, residuals)
        leverage += (pulled * (residuals @ self.means.T)) @ self.counts
        rows, counts, own = (
            np.arange(len(labels)),
            self.counts[labels, None],
            self.products.diagonal(),
        )
        inflation = counts / np.maximum(counts - 1, 1)
        gaps = own[labels, None] + own - 2 * self.products[labels]
        toward = pulled[rows, labels][:, None] - pulled
        # Each class's squared distance less that of the leaf's own, times a positive factor.
        excess = (
            gaps * (1 - inflation * leverage[:, None])
            + toward * (2 + inflation * toward)
            - (inflation**2 - 1) * leverage[:, None]
        )
        excess[rows, labels] = 0
        return excess.argmin(axis=1)


def leave_one_out(whitened: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each leaf's class by a fit to all the others. Every class needs two leaves."""
    labelled = _Labelled(whitened, labels)
    return np.concatenate(
        [labelled.predict(whitened[block], labels[block]) for block in _blocks(len(labels))]
    )


@kernel(fastmath=True, inline="always")
def _four_products(features: np.ndarray, rows: np.ndarray, first: int, found: np.ndarray) -> None:
    """The products with four rows from the first, which take little longer than one."""
    last, place = len(rows) - 1, np.uint64
    second, third = place(min(first + 1, last)), place(min(first + 2, last))
    fourth = place(min(first + 3, last))
    a = b = c = d = np.float32(0)
    for column in range(len(features)):
        value = features[column]
        a, b = a + value * rows[first, column], b + value * rows[second, column]
        c, d = c + value * rows[third, column], d + value * rows[fourth, column]
    found[first], found[second], found[third], found[fourth] = a, b, c, d


@kernel(fastmath=True)
def _screen(
    whitened: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    means: np.ndarray,
    pulls: np.ndarray,
    products: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's sure hits in single precision, and the leaves that are too close to call.

    A lower bound on a leaf's leverage is enough to see that it loses, most of the time.
    """
    single, (classes, columns) = np.float32, means.shape
    hits, close, found = np.zeros(classes, np.int64), np.empty(len(labels), np.int64), 0
    away, along = np.empty(classes, single), np.empty(classes, single)
    residuals = np.empty(columns, single)
    for leaf in range(len(labels)):
        own, features = np.uint64(labels[leaf]), whitened[leaf]
        least = home = single(0)
        for column in range(columns):
            residual = features[column] - means[own, column]
            least += residual * residual
            home += residual * pulls[own, column]
        inflation, leverage, verdict = counts[own] / max(counts[own] - 1, 1), float(least), _HIT
        for is_exact in range(2):
            for rival in range(classes):
                if not is_exact and rival % 4 == 0:
                    _four_products(features, pulls, rival, away)
                toward = home - away[rival] + products[own, rival]
                gap = products[own, own] + products[rival, rival] - 2 * products[own, rival]
                loss = (inflation**2 - 1) * leverage
                excess = gap * (1 - inflation * leverage) + toward * (2 + inflation * toward) - loss
                slack = 1e-3 * (abs(toward) + loss + is_exact * (gap + abs(away[rival])))
                if rival != labels[leaf] and excess < slack:
                    verdict = _MISS if excess < -slack else _CLOSE
                    if verdict == _MISS:
                        break
            if verdict == _MISS or is_exact:
                break
            verdict = _HIT
            if counts[own] * products[own, own] > _WELL_APART:
                verdict = _CLOSE
                break
            for column in range(columns):
                residuals[column] = features[column] - means[own, column]
            for rival in range(classes):
                if rival % 4 == 0:
                    _four_products(residuals, means, rival, along)
                leverage += counts[rival] * along[rival] * (away[rival] - products[own, rival])
        hits[own] += verdict == _HIT
        close[found], found = leaf, found + (verdict == _CLOSE)
    return hits, close[:found]


def permuted_hits(
    whitened: np.ndarray, single: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, float]:
    """How many leaves of each class leave-one-out gets right, and the classes' Pillai trace.

    ``single`` is ``whitened`` in single precision. Under random labels nearly every leaf loses to
    one of the first few rival classes, so only the rest need the full comparison.
    """
    labelled = _Labelled(whitened, labels)
    counts, means = labelled.counts, labelled.means
    singles = means.astype(np.float32), labelled.pulls.astype(np.float32)
    hits, rows = _screen(single, labels, counts, *singles, labelled.products)
    for block in _blocks(len(rows)):
        own = labels[rows[block]]
        right = labelled.predict(whitened[rows[block]], own) == own
        hits += np.bincount(own[right], minlength=len(hits))
    # Permuting whole groups can leave a class with one leaf, which has nothing to be like.
    hits[counts < 2] = 0
    return hits, float(np.vecdot(means, means) @ counts)
