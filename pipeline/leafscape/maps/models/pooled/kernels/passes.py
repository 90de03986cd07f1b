"""The two passes over every observation. Each takes a region, and needs no other's result."""

from collections.abc import Iterator

import numpy as np

from leafscape.maps.models.kernels.site_tree import SiteTree
from leafscape.maps.models.pooled.kernels.covariance import Structure
from leafscape.maps.models.pooled.kernels.likelihood import choose_terms, whitened
from leafscape.maps.models.pooled.kernels.observations import Observations
from leafscape.maps.models.pooled.kernels.tuning import Tuning

_BATCH = 2048
_TAIL_FREEDOM = 3.0


def _batches(region: slice) -> Iterator[np.ndarray]:
    for start in range(region.start, region.stop, _BATCH):
        yield np.arange(start, min(start + _BATCH, region.stop))


def outlier_variances(
    region: slice,
    observations: Observations,
    tree: SiteTree,
    structure: Structure,
    tuning: Tuning,
    neighbours: int,
) -> np.ndarray:
    """Give more noise to rows that their neighbours find surprising, as Student's t would."""
    extra = []
    for rows in _batches(region):
        candidates = tree.nearest(observations.xyz[rows], 2 * neighbours)
        candidates[candidates == rows[:, None]] = -1
        terms, found = choose_terms(
            observations, rows, candidates, structure, tuning.variances, neighbours
        )
        halo = terms.halo
        residual = (
            halo.of(halo.units.value) - halo.combine(terms.design, tuning.weights[:, None])[:, 0]
        )
        surprise = (found.filters * residual[found.members]).sum(axis=1) ** 2
        variance = found.filters[:, 0] ** -2
        extra.append(variance * np.maximum(surprise - 1, 0) / _TAIL_FREEDOM)
    return np.concatenate(extra)


def shard_gram(
    region: slice,
    observations: Observations,
    tree: SiteTree,
    structure: Structure,
    tuning: Tuning,
    neighbours: int,
) -> np.ndarray:
    """Sum a region's share of ``[X y]' inverse(C) [X y]``."""
    gram = np.zeros((structure.weights + 1, structure.weights + 1))
    for rows in _batches(region):
        candidates = tree.earlier(rows, 2 * neighbours)
        terms, found = choose_terms(
            observations, rows, candidates, structure, tuning.variances, neighbours
        )
        white = whitened(terms, found, structure)
        gram += white.T @ white
    return gram
