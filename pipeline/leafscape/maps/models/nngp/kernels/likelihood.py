"""The NNGP likelihood as a sum over region shards.

In units of the residual variance, records have covariance ``ratio * exp(-decay * distance)``
between their sites, plus 1 of their own and any stated errors. They are reduced to site means and
within-site contrasts, and only the means involve the field.
"""

from dataclasses import dataclass

import numpy as np

from leafscape.maps.models.kernels.site_tree import SiteTree, build_tree
from leafscape.maps.models.nngp.kernels.kriging import krige

_SYSTEMS_AT_ONCE = 32768  # keeps a batch's results in the cache


@dataclass(frozen=True)
class Records:
    """Rows of ``[X y]``, sorted by site."""

    table: np.ndarray
    starts: np.ndarray  # site i has the rows from starts[i] up to starts[i + 1]
    # (record, 2): the SD of its own error, and its loading on one that its site's records share.
    errors: np.ndarray | None = None

    def at(self, sites: np.ndarray) -> "Records":
        """Keep the records of these sites."""
        counts = self.starts[sites + 1] - self.starts[sites]
        starts = np.append(0, np.cumsum(counts))
        rows = np.repeat(self.starts[sites] - starts[:-1], counts) + np.arange(starts[-1])
        return Records(self.table[rows], starts, None if self.errors is None else self.errors[rows])

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts[:-1])

    def _spread(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, np.diff(self.starts), axis=0)

    def _precision(self, residual: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Write a site's inverse covariance as ``diag(own) - shared shared'``.

        Also gives the log-determinant of each site's covariance.
        """
        errors = np.zeros((len(self.table), 2)) if self.errors is None else self.errors
        error, loading = errors.T / np.sqrt(residual)
        own = 1 / (1 + error**2)
        growth = 1 + self._sums(own * loading**2)
        shared = own * loading / np.sqrt(self._spread(growth))
        return own, shared, np.log(growth) - self._sums(np.log(own))

    def site_means(self, residual: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each site's best estimate of its row, and that estimate's noise variance."""
        if self.errors is None and len(self.table) == len(self.starts) - 1:
            return self.table, np.ones(len(self.table))
        own, shared, _ = self._precision(residual)
        weights = own - shared * self._spread(self._sums(shared))
        noise = 1 / self._sums(weights)
        return self._sums(self.table * weights[:, None]) * noise[:, None], noise

    def reduce(self, residual: float, sites: int) -> "Reduced":
        """Give every site's mean, and the likelihood's terms for the first sites' contrasts."""
        means, noise = self.site_means(residual)
        own, shared, log_determinants = self._precision(residual)
        contrasts = self.table - self._spread(means)
        apart = (contrasts * np.sqrt(own)[:, None])[: self.starts[sites]]
        together = self._sums(contrasts * shared[:, None])[:sites]
        log_determinant = np.sum((log_determinants - np.log(noise))[:sites])
        return Reduced(means, noise, log_determinant, apart.T @ apart - together.T @ together)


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
class Reduced:
    """Site means, and what the contrasts add to the likelihood."""

    means: np.ndarray
    noise: np.ndarray
    log_determinant: float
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
        self.fixed = self.records.reduce(1.0, self.size) if records.errors is None else None

    def terms(
        self, decays: np.ndarray, ratios: np.ndarray, residuals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return this region's part of ``log |C|`` and of ``[X y]' C^-1 [X y]`` for each draw."""
        if self.fixed is not None:
            return self._terms(self.fixed, decays, ratios)
        each = [
            self._terms(self.records.reduce(residual, self.size), decays[[draw]], ratios[[draw]])
            for draw, residual in enumerate(residuals)
        ]
        return np.concatenate([one[0] for one in each]), np.concatenate([one[1] for one in each])

    def _terms(
        self, reduced: Reduced, decays: np.ndarray, ratios: np.ndarray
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
