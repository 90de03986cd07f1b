"""A k-d tree that finds each site's nearest *earlier* sites, as the NNGP needs.

It is plain arrays, so that workers share it and fits store it. Ties go to the earlier site, so
the answer never depends on how the sites are cut into shards.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from leafscape.stats.compiled import frozen, kernel
from leafscape.stats.labels import Label

_LARGEST_LEAF = 24


@dataclass(frozen=True)
class SiteTree:
    """Sites in tree order, in which any run of sites is a compact region."""

    xyz: Annotated[np.ndarray, Label("site", "axis", long_name="position on the unit sphere")]
    rank: Annotated[np.ndarray, Label("site", long_name="place in the NNGP's ordering")]
    leaf_size: int
    # Node n has children 2n and 2n + 1.
    boxes: Annotated[
        np.ndarray, Label("box", "bound", long_name="least x, y, z and rank; largest x, y and z")
    ]

    def nearest(self, targets: np.ndarray, count: int, before: int | None = None) -> np.ndarray:
        """List the ``count`` sites nearest to each target, of all or of ranks below ``before``."""
        limit = len(self.rank) if before is None else before
        return self._search(targets, np.full(len(targets), limit), count)

    def earlier(self, sites: slice | np.ndarray, count: int) -> np.ndarray:
        """List the nearest sites of lower rank for each of these sites; -1 where none is left."""
        return self._search(self.xyz[sites], self.rank[sites], count)

    def _search(self, targets: np.ndarray, before: np.ndarray, count: int) -> np.ndarray:
        found = np.full((len(targets), count), -1, dtype=np.int32)
        tree = frozen(self.xyz), frozen(self.rank, np.int32), frozen(self.boxes), self.leaf_size
        work = np.empty(count), np.empty(128, dtype=np.int64), np.empty(128)
        _search(*tree, frozen(targets), frozen(before, np.int32), found, *work)
        return found


def build_tree(xyz: np.ndarray, rank: np.ndarray) -> tuple[SiteTree, np.ndarray]:
    """Build the tree. Also gives the order in which it holds the sites."""
    sites = len(xyz)
    depth = int(np.ceil(np.log2(max(sites / _LARGEST_LEAF, 1))))
    leaf_size = -(-sites // 2**depth)
    size = leaf_size * 2**depth
    # The padding is NaN, which sorts last and so fills the last leaves.
    points = np.full((3, size), np.nan, dtype=np.float32)
    points[:, :sites] = xyz.T
    order = np.arange(size)
    for level in range(depth):
        nodes = points.reshape(3, 2**level, -1)
        sample = nodes[:, :, :: max(1, nodes.shape[2] // 64)]
        widest = np.argmax(np.fmax.reduce(sample, axis=2) - np.fmin.reduce(sample, axis=2), axis=0)
        keys = np.nan_to_num(nodes[widest, np.arange(2**level)], nan=np.inf, copy=False)
        moves = np.argpartition(keys, keys.shape[1] // 2, axis=1)
        moves = (moves + np.arange(0, size, keys.shape[1])[:, None]).ravel()
        points, order = points.take(moves, axis=1), order[moves]
    order = order[order < sites]

    xyz, rank = xyz[order], rank[order].astype(np.int32)
    starts = np.arange(0, sites, leaf_size)
    boxes = np.tile([np.inf] * 4 + [-np.inf] * 3, (2 ** (depth + 1), 1))
    leaves = boxes[2**depth : 2**depth + len(starts)]
    leaves[:, :4] = np.minimum.reduceat(np.column_stack([xyz, rank]), starts)
    leaves[:, 4:] = np.maximum.reduceat(xyz, starts)
    for level in reversed(range(depth)):
        children = boxes[2 ** (level + 1) : 2 ** (level + 2)].reshape(-1, 2, 7)
        boxes[2**level : 2 ** (level + 1), :4] = children[:, :, :4].min(axis=1)
        boxes[2**level : 2 ** (level + 1), 4:] = children[:, :, 4:].max(axis=1)
    return SiteTree(xyz, rank, leaf_size, boxes), order


@kernel
def _search(
    xyz: np.ndarray,
    rank: np.ndarray,
    boxes: np.ndarray,
    leaf_size: int,
    targets: np.ndarray,
    before: np.ndarray,
    found: np.ndarray,
    best: np.ndarray,
    stack: np.ndarray,
    gaps: np.ndarray,
) -> None:
    count, first_leaf = found.shape[1], len(boxes) // 2
    for target in range(len(targets)):
        x, y, z = targets[target, 0], targets[target, 1], targets[target, 2]
        limit, held, worst = before[target], 0, np.inf
        stack[0], gaps[0], top = 1, 0.0, 1
        while top > 0:
            top -= 1
            node = stack[top]
            if gaps[top] > worst:
                continue
            if node < first_leaf:
                bottom = top
                for child in range(2 * node, 2 * node + 2):
                    if boxes[child, 3] < limit:
                        dx = max(max(boxes[child, 0] - x, x - boxes[child, 4]), 0.0)
                        dy = max(max(boxes[child, 1] - y, y - boxes[child, 5]), 0.0)
                        dz = max(max(boxes[child, 2] - z, z - boxes[child, 6]), 0.0)
                        stack[top], gaps[top] = child, dx * dx + dy * dy + dz * dz
                        top += 1
                if top == bottom + 2 and gaps[bottom] < gaps[bottom + 1]:  # nearer child first
                    stack[bottom], stack[bottom + 1] = stack[bottom + 1], stack[bottom]
                    gaps[bottom], gaps[bottom + 1] = gaps[bottom + 1], gaps[bottom]
                continue
            start = (node - first_leaf) * leaf_size
            for site in range(start, min(start + leaf_size, len(xyz))):
                dx, dy, dz = xyz[site, 0] - x, xyz[site, 1] - y, xyz[site, 2] - z
                gap = dx * dx + dy * dy + dz * dz
                if (gap > worst) | (rank[site] >= limit):
                    continue
                slot = held
                while slot > 0 and (
                    best[slot - 1] > gap
                    or (best[slot - 1] == gap and rank[found[target, slot - 1]] > rank[site])
                ):
                    if slot < count:
                        best[slot], found[target, slot] = best[slot - 1], found[target, slot - 1]
                    slot -= 1
                if slot < count:
                    best[slot], found[target, slot] = gap, site
                held = min(held + 1, count)
                if held == count:
                    worst = best[count - 1]
