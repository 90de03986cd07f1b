"""Grids that maps are moved onto: rectangular ones, and meshes of polygons on the sphere."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse

from leafscape.geo.grid import EAST, NORTH, Grid
from leafscape.geo.sphere import EARTH_RADIUS_KM, unit_vectors

Block = tuple[slice, ...]
WHOLE = (slice(None), slice(None))

_SAME_DEGREES = 1e-6
# A great circle is followed in steps of this many degrees, which stray by under 20 m.
_STEP_DEGREES = 0.25
_NEIGHBOURS = 16


class _Outline(NamedTuple):
    """Boundaries as straight steps in the equal-area plane of longitude and sine of latitude."""

    cell: np.ndarray
    west: np.ndarray
    width: np.ndarray  # degrees; negative for a step westward
    y_west: np.ndarray
    y_east: np.ndarray


@dataclass(frozen=True)
class Mesh:
    """Polygonal cells, whose corners run anticlockwise along a last axis and may repeat.

    An edge is a parallel if its ends share a latitude, and otherwise a great circle.
    """

    lat: np.ndarray
    lon: np.ndarray
    lat_bounds: np.ndarray
    lon_bounds: np.ndarray
    dims: tuple[str, ...]

    @classmethod
    def of(
        cls, lat: np.ndarray, lon: np.ndarray, corners: np.ndarray, dims: tuple[str, ...]
    ) -> "Mesh":
        """Return the cells with these (2, ..., corner) latitudes and longitudes, in either turn."""
        points = unit_vectors(*corners)
        normal = np.cross(points, np.roll(points, -1, axis=-2)).sum(axis=-2)
        clockwise = (normal * unit_vectors(lat, lon)).sum(axis=-1, keepdims=True) < 0
        north, east = np.where(clockwise, corners[..., ::-1], corners)
        return cls(lat, lon, north, east, dims)

    @classmethod
    def around(cls, lat: np.ndarray, lon: np.ndarray, dims: tuple[str, ...]) -> "Mesh":
        """Give each centre the ground nearest to it, out to as far as its fourth neighbour."""
        from scipy.spatial import KDTree

        tree = KDTree(unit_vectors(lat.ravel(), lon.ravel()))
        chords, near = tree.query(tree.data, k=min(tree.n, _NEIGHBOURS + 1))
        reach = np.minimum(chords[:, min(4, tree.n - 1)], 1)
        # In the plane that touches the sphere at a centre, great circles are straight lines.
        axes = np.stack([unit_vectors(0 * lat, lon + 90), unit_vectors(lat + 90, lon)], axis=-2)
        axes = axes.reshape(-1, 2, 3)
        polygons = reach[:, None, None] * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        for others in near.T[1:]:
            towards = np.einsum("nax,nx->na", axes, tree.data[others])
            polygons = _clipped(polygons, towards, 1 - (tree.data * tree.data[others]).sum(axis=1))
        x, y, z = np.moveaxis(tree.data[:, None] + polygons @ axes, -1, 0)
        north, east = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
        east = lon[..., None] + wrapped(east.reshape(*lat.shape, -1) - lon[..., None])
        return cls(lat, lon, north.reshape(east.shape), east, dims)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each dimension."""
        return self.lat.shape

    def coords(self) -> dict[str, xr.Variable]:
        """Return CF coordinates."""
        return {
            "lat": xr.Variable(self.dims, self.lat, NORTH),
            "lon": xr.Variable(self.dims, self.lon, EAST),
        }

    def part(self, *block: slice) -> "Mesh":
        """Keep a block of the cells."""
        lat, lon, north, east = (
            each[block] for each in (self.lat, self.lon, self.lat_bounds, self.lon_bounds)
        )
        return Mesh(lat, lon, north, east, self.dims)

    def cell_areas(self) -> np.ndarray:
        """Return each cell's km2."""
        steps = self._outline
        heights = (steps.y_west + steps.y_east) / 2 - self._poles[steps.cell]
        areas = np.bincount(steps.cell, -np.radians(steps.width) * heights, self.lat.size)
        return areas.reshape(self.shape).clip(0) * EARTH_RADIUS_KM**2

    def overlaps(self, block: Block, source: Grid) -> sparse.csr_array:
        """Return the km2 that each cell of a block shares with each cell of an ascending grid.

        By Green's theorem, that is a sum over the steps of the boundary within each column.
        """
        mesh = self if block == WHOLE else self.part(*block)
        x_edges = np.append(source.lon_bounds[:, 0], source.lon_bounds[-1, 1])
        y_edges = np.sin(np.radians(np.append(source.lat_bounds[:, 0], source.lat_bounds[-1, 1])))
        low, high = mesh._spans
        steps, column = _in_columns(mesh._outline, x_edges)
        piece, row = _intervals(low[steps.cell], high[steps.cell], y_edges)
        cell, _, width, left, right = (each[piece] for each in steps)
        south, north = y_edges[row], y_edges[row + 1]
        height = _mean_excess(left, right, south) - _mean_excess(left, right, north)
        height -= (north - south) * (mesh._poles[cell] > 0)
        shared = sparse.csr_array(
            (-np.radians(width) * height, (cell, row * len(source.lon) + column[piece])),
            shape=(mesh.lat.size, math.prod(source.shape)),
        )
        shared.data *= EARTH_RADIUS_KM**2
        # Steps above and below a source cell cancel, but for rounding.
        shared.data[shared.data < 1e-7] = 0
        shared.eliminate_zeros()
        return shared

    @cached_property
    def _poles(self) -> np.ndarray:
        """Areas are measured from the nearer pole, which closes any outline that holds it."""
        return np.where(self.lat.ravel() > 0, 1.0, -1.0)

    @cached_property
    def _outline(self) -> _Outline:
        corners = self.lat_bounds.shape[-1]
        lat, lon = self.lat_bounds.reshape(-1, corners), self.lon_bounds.reshape(-1, corners)
        next_lat, turn = np.roll(lat, -1, axis=1), wrapped(np.roll(lon, -1, axis=1) - lon)
        # Meridians add no area, and an edge that ends at a pole is one.
        edges = (turn != 0) & (np.maximum(np.abs(lat), np.abs(next_lat)) < 90 - _SAME_DEGREES)
        cell = np.nonzero(edges)[0]
        lat, lon, next_lat, turn = (each[edges] for each in (lat, lon, next_lat, turn))
        parallel = np.abs(next_lat - lat) < _SAME_DEGREES
        counts = np.ceil(np.maximum(np.abs(turn), np.abs(next_lat - lat)) / _STEP_DEGREES - 1e-6)
        counts = np.where(parallel, 1, counts.clip(1)).astype(int)
        edge, step = _repeated(counts)
        start, end = unit_vectors(lat, 0 * lat)[edge], unit_vectors(next_lat, turn)[edge]
        points = start + (end - start) * ((step + np.array([[0], [1]])) / counts[edge])[..., None]
        x = np.degrees(np.arctan2(points[..., 1], points[..., 0]))
        y = points[..., 2] / np.linalg.norm(points, axis=-1)
        y_west, y_east = np.where(x[1] > x[0], y, y[::-1])
        return _Outline(cell[edge], lon[edge] + x.min(axis=0), x[1] - x[0], y_west, y_east)

    @cached_property
    def _spans(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest sine of latitude within each cell."""
        steps, cells = self._outline, self.lat.size
        sines = np.sin(np.radians(self.lat_bounds.reshape(cells, -1)))
        low, high = sines.min(axis=1), sines.max(axis=1)
        np.minimum.at(low, steps.cell, np.minimum(steps.y_west, steps.y_east))
        np.maximum.at(high, steps.cell, np.maximum(steps.y_west, steps.y_east))
        polar = np.abs(np.bincount(steps.cell, steps.width, cells)) > 180
        low[polar & (self._poles < 0)], high[polar & (self._poles > 0)] = -1, 1
        return low, high


TargetGrid = Grid | Mesh


def wrapped(degrees: np.ndarray) -> np.ndarray:
    """Return differences of longitude between -180 and 180."""
    return degrees - 360 * np.round(degrees / 360)


def blocks_of(shape: tuple[int, ...], chunks: tuple[int, ...]) -> list[Block]:
    """Return the slices of every block of an array."""
    along = (
        [slice(start, min(start + chunk, size)) for start in range(0, size, chunk)]
        for size, chunk in zip(shape, chunks, strict=True)
    )
    return list(itertools.product(*along))


def centres(grid: TargetGrid) -> tuple[np.ndarray, np.ndarray]:
    """Return the latitude and longitude of every cell, row by row."""
    if isinstance(grid, Mesh):
        return grid.lat.ravel(), grid.lon.ravel()
    return np.repeat(grid.lat, len(grid.lon)), np.tile(grid.lon, len(grid.lat))


def _repeated(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each item ``counts`` times, and the number of each repeat."""
    item = np.repeat(np.arange(len(counts)), counts)
    return item, np.arange(len(item)) - (np.cumsum(counts) - counts)[item]


def _intervals(low: np.ndarray, high: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, ...]:
    """Every pair of a span and an interval between ``edges`` that it overlaps."""
    first = (np.searchsorted(edges, low, "right") - 1).clip(0)
    item, offset = _repeated((np.searchsorted(edges[:-1], high) - first).clip(0))
    return item, first[item] + offset


def _in_columns(steps: _Outline, edges: np.ndarray) -> tuple[_Outline, np.ndarray]:
    """Cut steps at meridians, and give each piece's column."""
    west = (steps.west - edges[0]) % 360 + edges[0]
    west, size = np.concatenate([west, west - 360]), np.tile(np.abs(steps.width), 2)
    piece, column = _intervals(west, west + size, edges)
    west, size = west[piece], size[piece]
    cell, _, width, y_west, y_east = (each[piece % max(1, len(steps.cell))] for each in steps)
    ends = np.maximum(west, edges[column]), np.minimum(west + size, edges[column + 1])
    left, right = (y_west + (y_east - y_west) * (x - west) / size.clip(1e-300) for x in ends)
    return _Outline(cell, ends[0], np.copysign(ends[1] - ends[0], width), left, right), column


def _mean_excess(left: np.ndarray, right: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The mean height of a straight step above a level, counting what is below as zero."""
    low, high = np.minimum(left, right) - level, np.maximum(left, right) - level
    crossing = high.clip(0) ** 2 / np.where(high > low, 2 * (high - low), 1)
    return np.where(low >= 0, (low + high) / 2, crossing)


def _clipped(polygons: np.ndarray, normal: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """The part of each convex (polygon, corner, 2) where ``point @ normal <= limit``."""
    excess = np.einsum("nca,na->nc", polygons, normal) - limit[:, None]
    cut = np.flatnonzero((excess > 1e-9 * limit[:, None]).any(axis=1))
    if not len(cut):
        return polygons
    corners, excess = polygons[cut], excess[cut]
    following, next_excess = np.roll(corners, -1, axis=1), np.roll(excess, -1, axis=1)
    crosses = (excess > 0) != (next_excess > 0)
    along = excess / np.where(crosses, excess - next_excess, 1)
    points = np.stack([corners, corners + along[..., None] * (following - corners)], axis=2)
    kept = np.stack([(excess <= 0) & (corners != following).any(axis=2), crosses], axis=2)
    points, kept = points.reshape(len(cut), -1, 2), kept.reshape(len(cut), -1)
    counts = kept.sum(axis=1)
    places = np.arange(max(counts.max(), polygons.shape[1]))
    order = np.argsort(~kept, axis=1, kind="stable")
    order = np.take_along_axis(order, np.minimum(places, counts[:, None] - 1), axis=1)
    polygons = polygons[:, np.minimum(places, polygons.shape[1] - 1)]
    polygons[cut] = np.take_along_axis(points, order[..., None], axis=1)
    return polygons
