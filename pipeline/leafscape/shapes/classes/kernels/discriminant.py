"""Linear discriminant analysis with equal priors, and its leave-one-out form without refitting.

Features are whitened once by their total scatter, which no relabelling changes. The scatter within
classes is then the identity less a term of rank under the number of classes, and leaving a leaf
out changes it by a term of rank one.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse

from leafscape.stats.compiled import kernel

_BLOCK_ROWS = 8192
_LEAST_RIDGE = 1e-5


@dataclass(frozen=True)
class Classifier:
    """Scores classes by ``features @ weights + offsets``, the log posterior up to a constant."""

    weights: np.ndarray
    offsets: np.ndarray

    def scores(self, features: np.ndarray) -> np.ndarray:
        """(leaf, class) scores."""
        return features @ self.weights + self.offsets


def _blocks(rows: int) -> list[slice]:
    return [slice(start, start + _BLOCK_ROWS) for start in range(0, rows, _BLOCK_ROWS)]


def _class_means(features: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    ones = np.ones(len(labels), features.dtype)
    members = scipy.sparse.csc_array(
        (ones, labels, np.arange(len(labels) + 1)), (len(counts), len(labels))
    )
    return (members @ features) / np.maximum(counts, 1)[:, None]


def _total_scatter(features: np.ndarray, ridge: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = features.mean(axis=0, dtype=float)
    scatter = np.zeros((len(mean), len(mean)))
    for block in _blocks(len(features)):
        centred = features[block] - mean
        scatter += centred.T @ centred
    # The least ridge only keeps constant and duplicate columns from making the scatter singular.
    least = _LEAST_RIDGE * np.diag(scatter) / len(features) + 1e-12 * len(features) * (1 + mean**2)
    return mean, scatter + np.diag(np.maximum(ridge, least))


def fit(features: np.ndarray, labels: np.ndarray, classes: int, ridge: np.ndarray) -> Classifier:
    """Fit to labels 0, 1, ...; ``ridge`` is added to the diagonal of the within-class scatter."""
    mean, total = _total_scatter(features, ridge)
    counts = np.bincount(labels, minlength=classes)
    means = np.zeros((classes, len(mean)))
    for block in _blocks(len(features)):
        means += _class_means(features[block] - mean, labels[block], counts)
    within = total - (means.T * counts) @ means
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


class _Labelled:
    """What one labelling of whitened features gives, under the within-class scatter W."""

    def __init__(self, whitened: np.ndarray, labels: np.ndarray) -> None:
        self.counts = np.bincount(labels)
        self.means = means = _class_means(whitened, labels, self.counts)
        classes, columns = means.shape
        if columns <= classes:
            within = np.eye(columns) - (means.T * self.counts) @ means
            self.pulls = np.linalg.solve(within, means.T).T
        else:  # the same, by Woodbury's identity
            self.pulls = np.linalg.solve(np.eye(classes) - means @ means.T * self.counts, means)
        self.products = self.pulls @ means.T
        own = np.diag(self.products)
        self.gaps = own[:, None] + own - 2 * self.products
        self.inflation = self.counts / (self.counts - 1)

    def predict(self, whitened: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The nearest class to each leaf, once it is taken out of its class's mean and of W."""
        residuals = whitened - self.means[labels]
        pulled = residuals @ self.pulls.T
        leverage = np.einsum("nd,nd->n", residuals, residuals)
        leverage += (pulled * (residuals @ self.means.T)) @ self.counts
        rows, inflation = np.arange(len(labels)), self.inflation[labels][:, None]
        toward = pulled[rows, labels][:, None] - pulled
        # Each class's squared distance less that of the leaf's own, times a positive factor.
        excess = (
            self.gaps[labels] * (1 - inflation * leverage[:, None])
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


@kernel(fastmath=True)
def _unbeaten(
    whitened: np.ndarray,
    labels: np.ndarray,
    means: np.ndarray,
    pulls: np.ndarray,
    products: np.ndarray,
    gaps: np.ndarray,
    inflation: np.ndarray,
) -> np.ndarray:
    """Which leaves may be nearest to their own class, by a lower bound on their leverage."""
    unbeaten = np.ones(len(labels), np.bool_)
    for leaf in range(len(labels)):
        own, features = labels[leaf], whitened[leaf]
        leverage = home = np.float32(0)
        for column in range(len(features)):
            residual = features[column] - means[own, column]
            leverage += residual * residual
            home += residual * pulls[own, column]
        for rival in range(len(means)):
            away = np.float32(0)
            for column in range(len(features)):
                away += features[column] * pulls[rival, column]
            toward = home - away + products[rival, own]
            gain = gaps[own, rival] * (1 - inflation[own] * leverage)
            loss = (inflation[own] ** 2 - 1) * leverage
            slack = 1e-3 * (abs(toward) + loss)  # for single precision
            if rival != own and gain + toward * (2 + inflation[own] * toward) + slack < loss:
                unbeaten[leaf] = False
                break
    return unbeaten


def permuted_hits(whitened: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How many leaves of each class leave-one-out gets right, quickly if the labels are random.

    Under random labels nearly every leaf loses to one of the first few rival classes, so only the
    rest need the full comparison.
    """
    labelled = _Labelled(whitened, labels)
    single = [
        np.ascontiguousarray(a, np.float32) for a in (whitened, labelled.means, labelled.pulls)
    ]
    rows = np.flatnonzero(
        _unbeaten(
            single[0], labels, *single[1:], labelled.products, labelled.gaps, labelled.inflation
        )
    )
    hits = np.zeros(len(labelled.counts), np.int64)
    for block in _blocks(len(rows)):
        own = labels[rows[block]]
        right = labelled.predict(whitened[rows[block]], own) == own
        hits += np.bincount(own[right], minlength=len(hits))
    return hits
