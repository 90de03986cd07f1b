"""Principal components of curves: exact for a matrix in memory, and the parts of a streamed fit."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.linalg


@dataclass(frozen=True)
class Morphospace:
    """Principal axes (component, value) about a mean, with the variance along each."""

    mean: np.ndarray
    axes: np.ndarray
    variance: np.ndarray
    total_variance: float

    def count_holding(self, share: float) -> int:
        """How many components hold this share of the variance; all of them if none do."""
        needed = np.searchsorted(np.cumsum(self.variance), share * self.total_variance) + 1
        return min(int(needed), len(self.variance))

    def leading(self, count: int) -> "Morphospace":
        """The first components, each turned so that its largest loading is positive."""
        axes = self.axes[:count]
        signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])
        turned = (axes * signs[:, None]).astype(np.float32)
        return Morphospace(self.mean, turned, self.variance[:count], self.total_variance)

    def project(self, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores of rows of curves, and each row's distance from the mean curve."""
        centred = curves - self.mean
        return centred @ self.axes.T, np.sqrt(np.einsum("nv,nv->n", centred, centred))


def exact_components(curves: np.ndarray, share: float, spare: float = 1.0) -> Morphospace:
    """``spare`` times the components that hold a share of the variance of rows of curves."""
    mean = curves.mean(axis=0, dtype=float).astype(np.float32)
    varying = np.ptp(curves, axis=0) > 0
    centred = curves[:, varying] - mean[varying]
    freedom = max(1, len(curves) - 1)
    # There are fewer leaves than values, so the leaves' own products are the smaller matrix.
    products = centred @ centred.T
    total = float(np.trace(products, dtype=float))
    values, vectors = scipy.linalg.eigh(products, driver="evd", overwrite_a=True)
    values = values[::-1][values[::-1] > 1e-6 * total].astype(float)
    count = Morphospace(mean, vectors, values, total).count_holding(share)
    count = min(len(values), int(spare * count))
    axes = np.zeros((count, curves.shape[1]), np.float32)
    axes[:, varying] = vectors[:, ::-1][:, :count].T @ centred / np.sqrt(values[:count, None])
    return Morphospace(mean, axes, values[:count] / freedom, total / freedom).leading(count)


def scatter_times_axes(blocks: Iterable[np.ndarray], space: Morphospace) -> tuple:
    """About the space's mean: the rows' sum, their sum of squares, and axes times their scatter."""
    total, squares, product = np.zeros(len(space.mean)), 0.0, np.zeros_like(space.axes)
    for block in blocks:
        block -= space.mean
        total += block.sum(axis=0)
        squares += float(np.einsum("nv,nv->n", block, block).sum(dtype=float))
        product += (space.axes @ block.T) @ block
    return total, squares, product


def refined(space: Morphospace, sums: list[tuple], count: int) -> Morphospace:
    """One step of subspace iteration, from ``scatter_times_axes`` of all ``count`` rows."""
    total, squares, product = (functools.reduce(np.add, parts) for parts in zip(*sums, strict=True))
    shift = total / count
    product = product - count * np.outer(space.axes @ shift, shift)
    axes = scipy.linalg.qr(product.T, mode="economic")[0].T.astype(np.float32)
    variance = (squares - count * shift @ shift) / (count - 1)
    return Morphospace((space.mean + shift).astype(np.float32), axes, space.variance, variance)
