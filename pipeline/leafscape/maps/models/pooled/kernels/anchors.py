"""Anchors: places that choose neighbours once, for all the points around them.

They lie on lattices that are fixed to the globe, so a point's result depends on no other point.
A point blends the four anchors around it, which leaves no seam. Where observations are too dense
for an anchor to hold all those near it, its share passes to a finer lattice, and at last to the
point itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leafscape.geo.sphere import unit_vectors
from leafscape.maps.models.kernels.site_tree import SiteTree

LATTICE_DEGREES = (4.0, 2.0, 1.0, 0.5, 0.25, 0.125)
_ORIGIN = 0.25  # so the anchors of the half-degree lattice are the default cells' centres
_LEAST_SHARE = 1e-10
# A variance barely depends on the neighbours chosen, so only anchors with nearly the largest
# share are asked for it.
_NEARLY = 0.75


class Anchors(NamedTuple):
    """Anchors, and the pairs of anchor and point that they serve, in the anchors' order."""

    xyz: np.ndarray
    radius: np.ndarray  # a chord; every observation within it is a neighbour
    starts: np.ndarray  # anchor i has the pairs from starts[i] up to starts[i + 1]
    point: np.ndarray  # by pair, as are the shares, which sum to 1 for each point
    share: np.ndarray
    variance_share: np.ndarray

    def run(self, first: int, count: int) -> "Anchors":
        """Keep a run of the anchors."""
        own = slice(first, first + count)
        starts = self.starts[first : first + count + 1]
        return self._replace(xyz=self.xyz[own], radius=self.radius[own], starts=starts)


def z_order(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Order points so that every run of them is compact."""
    row, column = ((degrees * 64).astype(np.int64) for degrees in (lat + 90, lon % 360))
    key = np.zeros(len(row), np.int64)
    for bit in range(15):
        key |= (row >> bit & 1) << 2 * bit + 1 | (column >> bit & 1) << 2 * bit
    return np.argsort(key, kind="stable")


def _corners(lat: np.ndarray, lon: np.ndarray, degrees: float) -> tuple[np.ndarray, np.ndarray]:
    """Give the four nodes around each point, as latitude + 1j * longitude, and their shares."""
    sides = np.arange(2)
    y = (lat[:, None] - _ORIGIN) / degrees
    row = np.floor(y) + sides
    north = _ORIGIN + row * degrees
    # Toward the poles, rows have ever fewer nodes.
    halvings = np.floor(-np.log2(np.maximum(np.cos(np.radians(north)), 1 / 16)))
    count = np.ceil(360 / degrees / 2**halvings)[:, :, None]
    x = ((lon - _ORIGIN) % 360)[:, None, None] * (count / 360)
    column = np.floor(x) + sides
    nodes = north[:, :, None] + 1j * (_ORIGIN + column % count * (360 / count))
    shares = (1 - np.abs(y - row))[:, :, None] * (1 - np.abs(x - column))
    return nodes.reshape(-1, 4), shares.reshape(-1, 4)


def find_anchors(
    tree: SiteTree, lat: np.ndarray, lon: np.ndarray, lattices: Sequence[float], most: int
) -> Anchors:
    """Share points among anchors that have at most ``most`` observations within their radius."""
    left, found, anchors = np.ones(len(lat)), [], 0
    for degrees in lattices:
        waiting = np.flatnonzero(left)
        corners, shares = _corners(lat[waiting], lon[waiting], degrees)
        shares *= left[waiting, None]
        row, corner = np.nonzero(shares > _LEAST_SHARE)
        point, share = waiting[row], shares[row, corner]
        nodes, node = np.unique(corners[row, corner], return_inverse=True)
        xyz, radius = unit_vectors(nodes.real, nodes.imag), np.radians(degrees)
        last = tree.nearest(xyz, most + 1)[:, -1]
        roomy = (last < 0) | (np.linalg.norm(tree.xyz[last] - xyz, axis=1) > radius)
        served, number = roomy[node], anchors + np.cumsum(roomy) - 1
        radii = np.full(roomy.sum(), radius)
        found.append((nodes[roomy], radii, number[node[served]], point[served], share[served]))
        left[:] = np.bincount(point[~served], share[~served], len(lat))
        anchors += len(radii)
    own = np.flatnonzero(left)
    numbers = anchors + np.arange(len(own))
    found.append((lat[own] + 1j * lon[own], np.zeros(len(own)), numbers, own, left[own]))

    nodes, radii, anchor, point, share = map(np.concatenate, zip(*found, strict=True))
    order = z_order(nodes.real.clip(-90, 90), nodes.imag)
    anchor = np.argsort(order)[anchor]
    pairs = np.argsort(anchor, kind="stable")
    point, share = point[pairs], share[pairs]
    largest = np.zeros(len(lat))
    np.maximum.at(largest, point, share)
    lead = np.maximum(share - _NEARLY * largest[point], 0)
    return Anchors(
        xyz=unit_vectors(nodes.real[order], nodes.imag[order]),
        radius=radii[order],
        starts=np.append(0, np.cumsum(np.bincount(anchor))),
        point=point,
        share=share,
        variance_share=lead / np.bincount(point, lead)[point],
    )
