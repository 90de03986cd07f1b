"""Where new records would tell most about the map."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from leafscape.geo.sphere import EARTH_RADIUS_KM
from leafscape.maps.models.pooled.kernels.covariance import RANGES_KM


class Ranking(NamedTuple):
    """Cells in the order in which to sample them."""

    cells: np.ndarray
    reduction: np.ndarray  # (pick, trait): share of the map's variance that each further removes


def local_correlation(table: np.ndarray, xyz: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """Correlate cells' cover-weighted local fields, from one trait's (PFT, PFT, range) table."""
    km = cdist(xyz, xyz) * EARTH_RADIUS_KM
    covariance = np.zeros_like(km)
    for index, reach in enumerate(RANGES_KM):
        covariance += cover @ table[:, :, index] @ cover.T * np.exp(np.maximum(-km / reach, -40))
    spread = np.sqrt(np.diag(covariance))
    return covariance / spread / spread[:, None]


def rank_cells(covariance: np.ndarray, noise: np.ndarray, area: np.ndarray, count: int) -> Ranking:
    """Pick cells one at a time, each the best given that the earlier ones have been sampled.

    ``covariance`` is (trait, cell, cell) and ``noise`` (trait, cell), that of a survey's mean. A
    pick's worth is the share of area-weighted variance that it removes, averaged over traits.
    """
    traits, cells = noise.shape
    count = min(count, cells)
    variance = np.einsum("tcc->tc", covariance).copy()
    total = variance @ area
    reach = np.einsum("tij,tij,j->ti", covariance, covariance, area)
    learned = np.zeros((traits, count, cells))
    picks, reduction = np.empty(count, dtype=np.int64), np.empty((count, traits))
    for step in range(count):
        gain = reach / (variance + noise) / total[:, None]
        worth = gain.sum(axis=0)
        worth[picks[:step]] = -np.inf
        pick = picks[step] = np.argmax(worth)
        reduction[step] = gain[:, pick]
        for trait, earlier in enumerate(learned[:, :step]):
            news = covariance[trait, pick] - earlier[:, pick] @ earlier
            news /= np.sqrt(variance[trait, pick] + noise[trait, pick])
            weighted = news * area
            echo = covariance[trait] @ weighted - (earlier @ weighted) @ earlier
            reach[trait] += news * (news * (news @ weighted) - 2 * echo)
            variance[trait] -= news**2
            learned[trait, step] = news
    return Ranking(picks, reduction)
