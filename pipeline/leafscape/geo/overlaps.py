"""Exact overlaps between latitude-longitude cells on the sphere."""

import numpy as np
from scipy import sparse

from leafscape.geo.sphere import EARTH_RADIUS_KM

# Edges that differ by rounding alone, as single-precision coordinates do, are the same edge.
_SLIVER_DEGREES = 2e-5


def cell_bounds(centres: np.ndarray, lone_width: float = 0.01) -> np.ndarray:
    """Return (cell, 2) bounds halfway between ordered centres, in the centres' own direction."""
    centres = np.asarray(centres, dtype=float)
    if len(centres) == 1:
        return centres[:, None] + np.array([-0.5, 0.5]) * lone_width
    middles = (centres[1:] + centres[:-1]) / 2
    edges = np.r_[2 * centres[0] - middles[0], middles, 2 * centres[-1] - middles[-1]]
    return np.column_stack([edges[:-1], edges[1:]])


def latitude_overlaps(target: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Return the (target, source) overlaps of latitude bounds, as differences of their sines."""
    south = np.maximum(target.min(axis=1)[:, None], source.min(axis=1))
    north = np.minimum(target.max(axis=1)[:, None], source.max(axis=1))
    sines = np.sin(np.radians(north)) - np.sin(np.radians(south))
    return np.where(north - south > _SLIVER_DEGREES, sines, 0.0)


def longitude_overlaps(target: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Return the (target, source) overlaps of longitude bounds in radians, in any convention."""
    width, source_width = np.ptp(target, axis=1)[:, None], np.ptp(source, axis=1)
    offset = (source.min(axis=1) - target.min(axis=1)[:, None]) % 360
    total = np.zeros(offset.shape)
    for west in (offset, offset - 360):
        shared = np.minimum(width, west + source_width) - np.maximum(west, 0)
        total += np.where(shared > _SLIVER_DEGREES, shared, 0.0)
    return np.radians(total)


def overlap_areas(by_latitude: np.ndarray, by_longitude: np.ndarray) -> sparse.csr_array:
    """Return the km2 shared by each target and source cell, both numbered row by row."""
    shared = sparse.kron(sparse.csr_array(by_latitude), sparse.csr_array(by_longitude), "csr")
    return shared * EARTH_RADIUS_KM**2
