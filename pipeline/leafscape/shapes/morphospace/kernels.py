"""Principal components of curves: exact for a matrix in memory, and the parts of a streamed fit."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import scipy.linalg

from leafscape.stats import pca
from leafscape.stats.labels import Label


@dataclass(frozen=True)
class Axes:
    """Principal axes (component, value) about a mean curve, with the variance along each."""

    mean: Annotated[np.ndarray, Label("ring", "threshold", long_name="mean curves")]
    axes: Annotated[np.ndarray, Label("component", "ring", "threshold", long_name="principal axes")]
    variance: Annotated[np.ndarray, Label("component", long_name="variance along each axis")]
    total_variance: Annotated[float, Label(long_name="variance of the curves")]

    def holding(self, share: float) -> "Axes":
        """The first components, which hold this share of the variance if any do."""
        count = pca.count_holding(self.variance / self.total_variance, share)
        axes = pca.oriented(self.axes[:count].T).T.astype(np.float32)
        return Axes(self.mean, axes, self.variance[:count], self.total_variance)

    def project(self, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores of rows of curves, and each row's distance from the mean curve."""
        centred = curves - self.mean.ravel()
        scores = centred @ self.axes.reshape(-1, self.mean.size).T
        return scores, np.sqrt(np.einsum("nv,nv->n", centred, centred))


def exact_components(curves: np.ndarray, share: float, spare: float = 1.0) -> Axes:
    """``spare`` times the components that hold a share of the variance of rows of curves."""
    varying = np.ptp(curves, axis=0) > 0
    found = pca.fit_components(curves.compress(varying, axis=1), share, spare)
    mean, axes = curves[0].copy(), np.zeros((len(found.variances), len(varying)), np.float32)
    mean[varying], axes[:, varying] = found.mean, found.axes.T
    total = float(found.variances.sum() + found.residual_variances.sum())
    return Axes(mean, axes, found.variances, total)


def scatter_times_axes(blocks: Iterable[np.ndarray], space: Axes) -> tuple:
    """About the space's mean: the rows' sum, their sum of squares, and axes times their scatter."""
    total, squares, product = np.zeros(len(space.mean)), 0.0, np.zeros_like(space.axes)
    for block in blocks:
        block -= space.mean
        total += block.sum(axis=0)
        squares += float(np.einsum("nv,nv->n", block, block).sum(dtype=float))
        product += (space.axes @ block.T) @ block
    return total, squares, product


def refined(space: Axes, sums: list[tuple], count: int) -> Axes:
    """One step of subspace iteration, from ``scatter_times_axes`` of all ``count`` rows."""
    total, squares, product = (functools.reduce(np.add, parts) for parts in zip(*sums, strict=True))
    shift = total / count
    product = product - count * np.outer(space.axes @ shift, shift)
    axes = scipy.linalg.qr(product.T, mode="economic")[0].T.astype(np.float32)
    variance = (squares - count * shift @ shift) / (count - 1)
    return Axes((space.mean + shift).astype(np.float32), axes, space.variance, variance)


def correlations(columns: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Each column's correlation with another; NaN for under three rows or a constant."""
    centred, other = columns - columns.mean(axis=0), other - other.mean()
    spread = np.sqrt(np.einsum("nc,nc->c", centred, centred) * (other @ other))
    return other @ centred / np.where((spread > 0) & (len(other) > 2), spread, np.nan)
