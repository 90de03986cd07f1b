"""Euler characteristic curves of an outline's density in concentric rings (Li et al. 2018).

Two things make this fast. A Gaussian is the convolution of two narrower ones, so points are spread
on a coarse grid and two small matrix products give the fine one. And the Euler characteristic
changes only at peaks, pits and saddles, so one pass that finds those replaces a pass a threshold.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from leafscape.stats.compiled import kernel

GRID_STEP = 4 / 399
# Ring widths between the last ring and the edge of the grid, as in the paper.
RIM = 4
# Coarse nodes that a point touches along an axis. The Gaussian is 1e-7 of its peak at the last.
TAPS = 16
# A tile is this many vertices wide, including a halo of one on each side.
TILE = 24
INNER = TILE - 2


@dataclass(frozen=True)
class CurveRecipe:
    """How curves are computed. Lengths are in root-mean-square radii of the outline."""

    rings: int = 16
    thresholds: int = 500
    bandwidth: float = 0.085
    ring_spacing: float = 0.1
    ceiling: float = 3.0

    @property
    def reach(self) -> float:
        """The distance from the centre past which no ring sees the outline."""
        return self.ring_spacing * (self.rings + RIM)

    @property
    def levels(self) -> np.ndarray:
        """The thresholds, from one step under the ceiling down to zero."""
        return (np.arange(self.thresholds)[::-1] * self.ceiling / self.thresholds).round(12)

    @property
    def axis(self) -> np.ndarray:
        """The paper's 400 positions on [-2, 2], extended if the rings reach farther."""
        extra = max(0, int(np.ceil((self.reach - 2) / GRID_STEP - 1e-9)))
        return -2 + GRID_STEP * np.arange(-extra, 400 + extra)

    def ring_weight(self, ring: int, radius: np.ndarray) -> np.ndarray:
        """The factor by which ring 1, 2, ... multiplies the density."""
        width = self.ring_spacing
        return np.exp(-0.5 * (radius / width - ring) ** 2) / (2 * np.pi * width)


@dataclass(frozen=True)
class _Tables:
    first_node: float
    refine: np.ndarray  # fine position, coarse node
    weights: np.ndarray  # tile row, tile column, ring, vertex
    peaks: np.ndarray  # tile row, tile column, ring
    inside: np.ndarray  # 1 for the vertices of a tile that are not its halo


@lru_cache(maxsize=2)
def _tables(recipe: CurveRecipe) -> _Tables:
    axis, step = recipe.axis, recipe.bandwidth / 2
    tiles = -(-len(axis) // INNER)
    padded = axis[0] + GRID_STEP * np.arange(-1, tiles * INNER + 1)
    half = int(np.ceil(axis[-1] / step)) + 2 * TAPS
    offsets = padded[:, None] / step - np.arange(-half, half + 1)
    refine = np.exp(-(offsets**2) / 4) * (np.abs(offsets) <= TAPS / 2)
    refine *= step / (np.pi * recipe.bandwidth**2)
    # No density off the grid, so no vertex there ever joins the set.
    refine[0] = refine[len(axis) + 1 :] = 0

    radius = np.hypot(padded[:, None], padded)
    weights = np.empty((tiles, tiles, recipe.rings, TILE * TILE), np.float32)
    for ring in range(recipe.rings):
        weight = recipe.ring_weight(ring + 1, radius)
        weight[weight < 1e-12] = 0  # denormal numbers are slow
        windows = np.lib.stride_tricks.sliding_window_view(weight, (TILE, TILE))
        weights[:, :, ring] = windows[::INNER, ::INNER].reshape(tiles, tiles, -1)
    inside = np.pad(np.ones((INNER, INNER), np.int8), 1).ravel()
    return _Tables(-half * step, refine.astype(np.float32), weights, weights.max(axis=3), inside)


@kernel(fastmath=True)
def _spread(positions: np.ndarray, coarse: np.ndarray) -> None:
    taps = np.empty((2, TAPS))
    for point in range(len(positions)):
        row = int(positions[point, 0]) - TAPS // 2 + 1
        column = int(positions[point, 1]) - TAPS // 2 + 1
        for axis in range(2):
            offset = positions[point, axis] % 1.0 + TAPS // 2 - 1
            value = np.exp(-offset * offset / 4)
            ratio = np.exp(offset / 2 - 0.25)
            for tap in range(TAPS):
                taps[axis, tap] = value
                value *= ratio
                ratio *= np.exp(-0.5)
        for i in range(TAPS):
            line = coarse[row + i, column : column + TAPS]
            weight = taps[0, i]
            for j in range(TAPS):
                line[j] += weight * taps[1, j]


@kernel
def _count_critical_vertices(
    density: np.ndarray,
    weights: np.ndarray,
    peaks: np.ndarray,
    inside: np.ndarray,
    level_step: float,
    changes: np.ndarray,
) -> None:
    """Add each vertex's change of the Euler characteristic at the level where it joins the set."""
    patch = np.empty(TILE * TILE, np.float32)
    field = np.empty(TILE * TILE + 2, np.float32)
    change = np.empty(TILE * INNER, np.int8)
    words = change.view(np.int64)
    top = changes.shape[1] - 1
    for tile_row in range(weights.shape[0]):
        for tile_column in range(weights.shape[1]):
            row, column = np.uint64(tile_row * INNER), np.uint64(tile_column * INNER)
            for i in range(TILE):
                for j in range(TILE):
                    patch[i * TILE + j] = density[row + np.uint64(i), column + np.uint64(j)]
            # Non-negative floats sort as their bits do, and an integer maximum vectorises.
            bits, highest = patch.view(np.int32), np.int32(0)
            for k in range(TILE * TILE):
                highest = max(highest, bits[k])
            densest = np.int32(highest).view(np.float32)
            for ring in range(weights.shape[2]):
                if densest * peaks[tile_row, tile_column, ring] < level_step:
                    continue
                weight = weights[tile_row, tile_column, ring]
                for k in range(TILE * TILE):
                    field[k + 1] = patch[k] * weight[k]
                for k in range(TILE * INNER):
                    value = field[k + TILE + 1]
                    # The six neighbours, in order around the vertex. Ties go to the earlier one.
                    a = field[k + TILE + 2] > value
                    b = field[k + 2 * TILE + 2] > value
                    c = field[k + 2 * TILE + 1] > value
                    d = field[k + TILE] >= value
                    e = field[k] >= value
                    f = field[k + 1] >= value
                    # Edges less triangles is the number of runs of higher neighbours.
                    runs = ((a > b) + (b > c) + (c > d)) + ((d > e) + (e > f) + (f > a))
                    change[k] = (1 - runs) * inside[k + TILE] * (value > 0)
                for word in range(len(words)):
                    if words[word] != 0:
                        for k in range(8 * word, 8 * word + 8):
                            level = min(int(field[k + TILE + 1] / level_step), top)
                            changes[ring, level] += change[k]


def normalise(points: np.ndarray) -> np.ndarray:
    """Centre points on their mean and scale them to a root-mean-square radius of 1."""
    centred = points - points.mean(axis=0)
    return centred / np.sqrt(np.vdot(centred, centred) / len(points))


def _padded_density(points: np.ndarray, recipe: CurveRecipe, tables: _Tables) -> np.ndarray:
    nodes = tables.refine.shape[1]
    positions = (points - tables.first_node) / (recipe.bandwidth / 2)
    if positions.min() < TAPS or positions.max() > nodes - TAPS:
        positions = positions[((positions >= TAPS) & (positions <= nodes - TAPS)).all(axis=1)]
    coarse = np.zeros((nodes, nodes))
    _spread(np.ascontiguousarray(positions), coarse)
    rows, columns = coarse.any(axis=1), coarse.any(axis=0)
    used = (coarse[rows][:, columns] / len(points)).astype(np.float32)
    return np.linalg.multi_dot([tables.refine[:, rows], used, tables.refine[:, columns].T])


def density(points: np.ndarray, recipe: CurveRecipe) -> np.ndarray:
    """The Gaussian kernel density of normalised points, on ``recipe.axis`` in both directions."""
    size = len(recipe.axis)
    return _padded_density(points, recipe, _tables(recipe))[1 : size + 1, 1 : size + 1]


def euler_curves(points: np.ndarray, recipe: CurveRecipe) -> np.ndarray:
    """The Euler characteristic (ring, threshold) of normalised points."""
    tables = _tables(recipe)
    changes = np.zeros((recipe.rings, recipe.thresholds), np.int16)
    _count_critical_vertices(
        _padded_density(points, recipe, tables),
        tables.weights,
        tables.peaks,
        tables.inside,
        recipe.ceiling / recipe.thresholds,
        changes,
    )
    curves = np.cumsum(changes[:, ::-1], axis=1, dtype=np.int16)
    curves[:, -1] = 1  # at threshold zero the set is the whole grid
    return curves
