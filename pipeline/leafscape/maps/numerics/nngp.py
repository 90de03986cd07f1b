"""The NNGP likelihood as a sum over region shards.

In units of the residual variance, records have covariance ``ratio * exp(-decay * distance)``
between their sites, plus ``1 + error_variance / residual`` of their own. They are reduced to site
means and within-site contrasts, and only the means involve the field.
"""

from dataclasses import dataclass

import numpy as np

from leafscape.maps.numerics.kriging import krige
from leafscape.maps.numerics.site_tree import SiteTree, build_tree

_SYSTEMS_AT_ONCE = 32768  # keeps a batch's results in the cache


@dataclass(frozen=True)
class Records:
    """Rows of ``[X y]``, sorted by site."""

    table: np.ndarray
    error_variance: np.ndarray
    starts: np.ndarray  # site i has the rows from starts[i] up to starts[i + 1]

    def at(self, sites: np.ndarray) -> "Records":
        """Keep the records of these sites."""
        counts = self.starts[sites + 1] - self.starts[sites]
        starts = np.append(0, np.cumsum(counts))
        rows = np.repeat(self.starts[sites] - starts[:-1], counts) + np.arange(starts[-1])
        return Records(self.table[rows], self.error_variance[rows], starts)

    def site_means(self, residual: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each site's precision-weighted mean row, and that mean's noise variance."""
        relative = 1 + self.error_variance / residual
        if len(self.table) == len(self.starts) - 1:
            return self.table, relative
        noise = 1 / np.add.reduceat(1 / relative, self.starts[:-1])
        sums = np.add.reduceat(self.table / relative[:, None], self.starts[:-1])
        return sums * noise[:, None], noise


def arrange(
    xyz: np.ndarray, site: np.ndarray, rng: np.random.Generator
) -> tuple[SiteTree, np.ndarray, np.ndarray]:
    """Order the sites once, at random. Returns their tree, the records' order and ``starts``."""
    tree, order = build_tree(xyz, rng.permutation(len(xyz)))
    position = np.empty_like(order)
    position[order] = np.arange(len(order))
    site = position[site]
    return tree, np.argsort(site, kind="stable"), np.append(0, np.cumsum(np.bincount(site)))


def regions(sites: int, shards: int | None) -> list[slice]:
    """Cut the tree's sites into runs, by default of at most 16,384."""
    count = min(shards or max(2 * -(-sites // 32768), min(4, sites // 128)), sites)
    return [slice(sites * i // count, sites * (i + 1) // count) for i in range(count)]


@dataclass(frozen=True)
class _Reduced:
    means: np.ndarray
    noise: np.ndarray
    log_determinant: float  # of the contrasts
    gram: np.ndarray


class Shard:
    """A region's sites, followed by the halo of other sites that they are conditioned on."""

    def __init__(self, region: slice, tree: SiteTree, records: Records, neighbours: int) -> None:
        self.size = region.stop - region.start
        found = tree.earlier(region, neighbours) if neighbours else np.empty((self.size, 0), int)
        outside = (found >= 0) & ((found < region.start) | (found >= region.stop))
        halo, in_halo = np.unique(found[outside], return_inverse=True)
        self.neighbours = np.where(found < 0, -1, found - region.start).astype(np.int32)
        self.neighbours[outside] = self.size + in_halo
        sites = np.append(np.arange(region.start, region.stop), halo)
        self.xyz, self.records = tree.xyz[sites], records.at(sites)
        # Without record errors the reduction is the same for every parameter value.
        self.fixed = None if self.records.error_variance.any() else self._reduce(1.0)

    def _reduce(self, residual: float) -> _Reduced:
        means, noise = self.records.site_means(residual)
        starts = self.records.starts[: self.size + 1]
        relative = 1 + self.records.error_variance[: starts[-1]] / residual
        own_means = np.repeat(means[: self.size], np.diff(starts), axis=0)
        contrasts = (self.records.table[: starts[-1]] - own_means) / np.sqrt(relative)[:, None]
        log_determinant = np.log(relative).sum() - np.log(noise[: self.size]).sum()
        return _Reduced(means, noise, log_determinant, contrasts.T @ contrasts)

    def terms(
        self, decays: np.ndarray, ratios: np.ndarray, residuals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return this region's part of ``log |C|`` and of ``[X y]' C^-1 [X y]`` for each draw."""
        if self.fixed is not None:
            return self._terms(self.fixed, decays, ratios)
        each = [
            self._terms(self._reduce(residual), decays[[draw]], ratios[[draw]])
            for draw, residual in enumerate(residuals)
        ]
        return np.concatenate([one[0] for one in each]), np.concatenate([one[1] for one in each])

    def _terms(
        self, reduced: _Reduced, decays: np.ndarray, ratios: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        log_determinant = np.full(len(decays), reduced.log_determinant)
        gram = np.tile(reduced.gram, (len(decays), 1, 1))
        step = max(16, _SYSTEMS_AT_ONCE // len(decays) // 16 * 16)
        for start in range(0, self.size, step):
            own = slice(start, min(start + step, self.size))
            surprise, variance = reduced.means[own].T[None], reduced.noise[None, own]
            if self.neighbours.size:
                known = self.xyz, reduced.noise, reduced.means
                expected, left = krige(
                    *known, self.xyz[own], self.neighbours[own], decays, 1 / ratios
                )
                surprise = np.subtract(np.ascontiguousarray(surprise), expected, out=expected)
                variance = variance + left * ratios[:, None]
            log_determinant += np.log(variance).sum(axis=1)
            whitened = surprise * (1 / np.sqrt(variance))[:, None]
            gram += whitened @ whitened.transpose(0, 2, 1)
        return log_determinant, gram
