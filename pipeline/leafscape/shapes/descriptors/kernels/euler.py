"""Euler characteristic curves of an outline's density in concentric rings (Li et al. 2018).

Three things make this fast. A Gaussian is the convolution of two narrower ones, so points are
spread on a coarse grid, from which short sums give the fine one. The Euler characteristic changes
only at peaks, pits and saddles, so finding those replaces a pass a threshold. And the logarithm of
a ring's weight is linear in the ring's number, so one pass tells in which rings, if any, a vertex
can be such a point.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from leafscape.shapes.outlines.kernels import geometry
from leafscape.stats.compiled import frozen, kernel

GRID_STEP = 4 / 399
# Ring widths between the last ring and the edge of the grid, as in the paper.
RIM = 4
# Coarse nodes that a point touches along an axis. The Gaussian is 1e-7 of its peak at the last.
TAPS = 16
# In rings. Rounding moves the ring at which an edge changes its slope by far less.
_SLACK = 0.02
_NEVER = 1e30
# Points that are spread by one small matrix product.
_RUN = 48
# Rows are a multiple of this long, so that vectorised loops leave no remainder.
_LANES = 32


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
    """The grid has a border with no density: one vertex before it, and more after it."""

    first_node: float
    refine: np.ndarray  # coarse node, fine position
    first_tap: np.ndarray  # for each fine position, the first coarse node that it takes from
    taps: np.ndarray  # fine position, tap
    radius: np.ndarray  # in ring spacings
    steepness: np.ndarray  # 1 / the rise of the squared position from each line to the next
    slack: np.ndarray  # huge for the lines of vertices on whose two sides the radius rises


@lru_cache(maxsize=2)
def _tables(recipe: CurveRecipe) -> _Tables:
    axis, step = recipe.axis, recipe.bandwidth / 2
    padded = axis[0] + GRID_STEP * np.arange(-1, len(axis) + _LANES + 5)
    half = int(np.ceil(padded[-1] / step)) + 2 * TAPS
    offsets = padded[:, None] / step - np.arange(-half, half + 1)
    refine = np.exp(-(offsets**2) / 4) * ((offsets < TAPS / 2) & (offsets >= -TAPS / 2))
    first_tap = (refine > 0).argmax(axis=1)
    refine *= step / (np.pi * recipe.bandwidth**2)
    refine[0] = refine[len(axis) + 1 :] = 0
    taps = np.take_along_axis(refine, first_tap[:, None] + np.arange(TAPS), axis=1)

    radius = np.hypot(padded[:, None], padded) / recipe.ring_spacing
    rise = np.diff((padded / recipe.ring_spacing) ** 2, append=0)
    steepness = 1 / np.where(np.abs(rise) < 1e-9, np.inf, rise)
    slack = np.where(np.abs(padded) < 2 * GRID_STEP, _NEVER, _SLACK)
    singles = [np.ascontiguousarray(x, np.float32) for x in (taps, radius, steepness, slack)]
    return _Tables(-half * step, np.ascontiguousarray(refine.T, np.float32), first_tap, *singles)


@kernel(fastmath=True, error_model="numpy")
def _spread(positions: np.ndarray, coarse: np.ndarray) -> None:
    """Add the Gaussians of points (axis, point), a run of neighbours at a time."""
    for start in range(0, positions.shape[1], _RUN):
        run = positions[:, start : start + _RUN]
        top, left = int(run[0].min()), int(run[1].min())
        rows = np.zeros((run.shape[1], int(run[0].max()) - top + TAPS), np.float32)
        columns = np.zeros((run.shape[1], int(run[1].max()) - left + TAPS), np.float32)
        for axis, first, taps in ((0, top, rows), (1, left, columns)):
            for point in range(run.shape[1]):
                # exp(-distance^2 / 4) at each node, from two exponentials.
                node = int(run[axis, point])
                offset = np.float32(run[axis, point] - node - 0.5)
                # From the middle outwards, in two chains that the processor runs side by side.
                rise = np.exp(offset * np.float32(0.25))
                peak = np.exp(np.float32(-0.25) * offset * offset - np.float32(1 / 16))
                upper, lower = peak * rise, peak / rise
                up, down = rise * rise, np.float32(1) / (rise * rise)
                for tap in range(TAPS // 2):
                    fall = np.float32(np.exp(-tap * (tap + 1) / 4))
                    taps[point, np.uint64(node - first + TAPS // 2 + tap)] = upper * fall
                    taps[point, np.uint64(node - first + TAPS // 2 - 1 - tap)] = lower * fall
                    upper, lower = upper * up, lower * down
        block = rows.T @ columns
        row, column = np.uint64(top - TAPS // 2 + 1), np.uint64(left - TAPS // 2 + 1)
        for i in range(block.shape[0]):
            for j in range(block.shape[1]):
                coarse[row + np.uint64(i), column + np.uint64(j)] += block[i, j]


@kernel(fastmath=True)
def _refine(half: np.ndarray, first_tap: np.ndarray, taps: np.ndarray, fine: np.ndarray) -> None:
    """Fill the rows of the fine grid from a grid that is fine along its rows only."""
    for row in range(len(fine)):
        first = np.uint64(first_tap[row])
        for x in range(fine.shape[1]):
            total = np.float32(0)
            for tap in range(TAPS):
                total += taps[row, tap] * half[first + np.uint64(tap), x]
            fine[row, x] = total


@kernel(fastmath=True, error_model="numpy")
def _logarithm(values: np.ndarray) -> None:
    """In place. Good to 1e-6, and -88 for zero. Unlike the library's, it is vectorised."""
    single = np.float32
    for x in range(len(values)):
        bits = single(values[x]).view(np.int32)
        exponent = np.int32(np.int32(bits - np.int32(0x3F3504F3)) >> np.int32(23))
        mantissa = np.int32(bits - (exponent << np.int32(23))).view(np.float32)
        u = (mantissa - single(1)) / (mantissa + single(1))
        series = single(2) + u * u * (single(2 / 3) + u * u * single(0.41))
        values[x] = single(exponent) * single(0.6931471805599453) + u * series


@kernel(fastmath=True)
def _count_critical_vertices(
    logs: np.ndarray,
    radii: np.ndarray,
    left: int,
    steepness: tuple[np.ndarray, np.ndarray],
    slack: tuple[np.ndarray, np.ndarray],
    level_step: float,
    curves: np.ndarray,
) -> None:
    """Fill the curves with each vertex's change of them, from the level where it joins the set.

    ``logs`` is the log density from column ``left`` on. Unsigned indices let loops vectorise.

    An edge turns from falling to rising, or back, at one ring. If the four rightward edges of a
    vertex's triangles all rise or all fall, it is no peak, pit or saddle, and likewise the four
    downward ones. So it can be one only in the rings that lie among the turning rings of both.
    """
    (height, width), single, index = logs.shape, np.float32, np.uint64
    flat, shift, one = logs.ravel(), index(left), index(1)
    right, down = np.zeros((4, width + 2), single), np.zeros((4, width + 2), single)
    lows, highs = np.zeros(width, single), np.zeros(width, single)
    is_open = np.zeros(width, np.uint8)
    words, rings, count = is_open.view(np.uint64), single(len(curves)), curves.shape[1]
    least, half = single(np.log(0.999 * level_step)), single(0.5)
    (down_steepness, right_steepness), (row_slack, column_slack) = steepness, slack
    for row in range(-2, height - 2):
        # Edges are worked out ahead of their use, so that no loop waits for the stores of another.
        ahead, edge = index(row + 2), index(max(row + 1, 0))
        start, upper, steep = ahead * index(width), edge * index(width), down_steepness[edge]
        if row >= 1:
            old, now, new = index(row - 1) % index(4), index(row) % index(4), edge % index(4)
            spare, here = row_slack[row], index(row * width + 1)
            for x in range(index(width)):
                p, q, r, s = right[now, x], right[now, x + one], right[new, x + one], right[old, x]
                lows[x] = max(min(min(p, q), min(r, s)) - column_slack[x + one], single(1))
                highs[x] = min(max(max(p, q), max(r, s)) + column_slack[x + one], rings)
            for x in range(index(width)):
                p, q = down[old, x], down[old, x + one]
                r, s = down[now, x + one], down[now, x + one + one]
                low = np.ceil(max(lows[x], min(min(p, q), min(r, s)) - spare))
                high = min(highs[x], max(max(p, q), max(r, s)) + spare)
                is_open[x] = (low <= high) & (flat[here + x] >= least)
        for x in range(index(width - (row == height - 3))):
            rise = (flat[start + x + one] - flat[start + x]) * right_steepness[x]
            total = radii[ahead, shift + x] + radii[ahead, shift + x + one]
            right[ahead % index(4), x] = total * (half - rise)
        for x in range(index(width)):
            rise = (flat[start + x] - flat[upper + x]) * steep
            total = radii[edge, shift + x] + radii[ahead, shift + x]
            down[edge % index(4), x] = total * (half - rise)
        for word in range(len(words) * (row >= 1)):
            if words[word] == 0:
                continue
            for x in range(8 * word + 1, min(8 * word + 9, width - 1)):
                if not is_open[x - 1]:
                    continue
                p, q = down[(row - 1) % 4, x - 1], down[(row - 1) % 4, x]
                r, s = down[row % 4, x], down[row % 4, x + 1]
                low = np.ceil(max(lows[x - 1], min(p, q, r, s) - row_slack[row]))
                high = min(highs[x - 1], max(p, q, r, s) + row_slack[row])
                y, z = row, x + left
                for ring in range(int(low), int(high) + 1):
                    own = logs[y, x] - 0.5 * (radii[y, z] - ring) ** 2
                    # The six neighbours, in order around the vertex. Ties go to the earlier one.
                    a = logs[y, x + 1] - 0.5 * (radii[y, z + 1] - ring) ** 2 > own
                    b = logs[y + 1, x + 1] - 0.5 * (radii[y + 1, z + 1] - ring) ** 2 > own
                    c = logs[y + 1, x] - 0.5 * (radii[y + 1, z] - ring) ** 2 > own
                    d = logs[y, x - 1] - 0.5 * (radii[y, z - 1] - ring) ** 2 >= own
                    e = logs[y - 1, x - 1] - 0.5 * (radii[y - 1, z - 1] - ring) ** 2 >= own
                    f = logs[y - 1, x] - 0.5 * (radii[y - 1, z] - ring) ** 2 >= own
                    # Edges less triangles is the number of runs of higher neighbours.
                    runs = (a > b) + (b > c) + (c > d) + (d > e) + (e > f) + (f > a)
                    if runs != 1:
                        joins = max(count - 1 - int(np.exp(own) / level_step), 0)
                        curves[ring - 1, joins] += 1 - runs
    for ring in range(len(curves)):
        total = 0
        for x in range(count):
            total += curves[ring, x]
            curves[ring, x] = total
        curves[ring, -1] = 1  # at threshold zero the set is the whole grid


def normalise(points: np.ndarray) -> np.ndarray:
    """Centre points on their mean and scale them to a root-mean-square radius of 1."""
    centred = geometry.moved(points, -geometry.mean_of(points))
    return centred / np.sqrt(np.vdot(centred, centred) / len(points))


def _density_in(points: np.ndarray, recipe: CurveRecipe, rows: slice, columns: slice) -> np.ndarray:
    """The density on part of the bordered grid."""
    tables = _tables(recipe)
    nodes = len(tables.refine)
    positions = (np.ascontiguousarray(points.T) - tables.first_node) / (recipe.bandwidth / 2)
    if positions.min() < TAPS or positions.max() > nodes - TAPS:
        positions = positions[:, ((positions >= TAPS) & (positions <= nodes - TAPS)).all(axis=0)]
    coarse = np.zeros((nodes, nodes), np.float32)
    _spread(frozen(positions), coarse)
    first_tap = tables.first_tap[rows]
    near = [slice(x[0], x[-1] + TAPS) for x in (first_tap, tables.first_tap[columns])]
    half = (coarse[near[0], near[1]] / len(points)) @ tables.refine[near[1], columns]
    fine = np.empty((len(first_tap), half.shape[1]), np.float32)
    _refine(half, first_tap - first_tap[0], tables.taps[rows], fine)
    return fine


def density(points: np.ndarray, recipe: CurveRecipe) -> np.ndarray:
    """The Gaussian kernel density of normalised points, on ``recipe.axis`` in both directions."""
    return _density_in(points, recipe, *[slice(1, len(recipe.axis) + 1)] * 2)


def euler_curves(points: np.ndarray, recipe: CurveRecipe) -> np.ndarray:
    """The Euler characteristic (ring, threshold) of normalised points."""
    tables = _tables(recipe)
    # The step between levels, in units of a ring's greatest weight.
    step = recipe.ceiling / recipe.thresholds * 2 * math.pi * recipe.ring_spacing
    # Farther than this from every point, the density is under the lowest level.
    peak = 1 / (2 * math.pi * recipe.bandwidth**2)
    reach = recipe.bandwidth * math.sqrt(2 * math.log(max(peak / step, 1))) + 3 * GRID_STEP
    size = len(tables.radius) - _LANES - 4
    middle = (size - 1) / 2
    rows, columns = (
        slice(
            max(0, int(middle + (line.min() - reach) / GRID_STEP)),
            min(size, int(middle + (line.max() + reach) / GRID_STEP)) + 2,
        )
        for line in points.T
    )
    columns = slice(columns.start, columns.stop + (columns.start - columns.stop) % _LANES)
    curves = np.zeros((recipe.rings, recipe.thresholds), np.int16)
    logs = _density_in(points, recipe, rows, columns)
    _logarithm(logs.ravel())
    _count_critical_vertices(
        logs,
        tables.radius[rows],
        columns.start,
        (tables.steepness[rows], tables.steepness[columns.start :]),
        (tables.slack[rows], tables.slack[columns.start :]),
        step,
        curves,
    )
    return curves
