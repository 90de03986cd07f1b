"""Grids that maps are moved onto, and how much of each map cell falls in each of their cells."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.spatial import KDTree

from leafscape.geo.overlaps import cell_bounds, latitude_overlaps, longitude_overlaps, overlap_areas
from leafscape.geo.sphere import EARTH_RADIUS_KM, unit_vectors

Block = tuple[slice, ...]

_NORTH = {"standard_name": "latitude", "long_name": "latitude", "units": "degrees_north"}
_EAST = {"standard_name": "longitude", "long_name": "longitude", "units": "degrees_east"}
_BLOCK_SIDE = 180
_SCATTERED_BLOCK = 8192
_MOST_PIECES = 64


@dataclass(frozen=True)
class RectangularGrid:
    """Cells bounded by parallels and meridians. Bounds are (cell, 2) arrays of degrees."""

    lat: np.ndarray
    lon: np.ndarray
    lat_bounds: np.ndarray
    lon_bounds: np.ndarray

    @classmethod
    def around(cls, lat: np.ndarray, lon: np.ndarray) -> "RectangularGrid":
        """Return the grid with these ordered centres, and edges halfway between them."""
        lat, lon = np.asarray(lat, dtype=float), np.asarray(lon, dtype=float)
        bounds = cell_bounds(lat).clip(-90, 90)
        # The outer rows of a Gaussian grid reach the poles, a little past the halfway rule.
        for row in (0, -1):
            polar = 90 - np.abs(bounds[row, row]) < 0.4 * np.ptp(bounds[row])
            bounds[row, row] = np.copysign(90, bounds[row, row]) if polar else bounds[row, row]
        return cls(lat, lon, bounds, cell_bounds(lon))

    @classmethod
    def regular(cls, rows: int, columns: int, west: float = -180) -> "RectangularGrid":
        """Return a global grid of equal steps, south to north and eastward from ``west``."""
        lat = (np.arange(rows) + 0.5) * 180 / rows - 90
        lon = (np.arange(columns) + 0.5) * 360 / columns + west
        return cls.around(lat.round(10), lon.round(10))

    @property
    def dims(self) -> tuple[str, ...]:
        """Names of the dimensions."""
        return "lat", "lon"

    @property
    def shape(self) -> tuple[int, ...]:
        """Rows and columns."""
        return len(self.lat), len(self.lon)

    def coords(self) -> dict[str, xr.Variable]:
        """Return CF coordinates."""
        return {
            "lat": xr.Variable("lat", self.lat, _NORTH | {"axis": "Y"}),
            "lon": xr.Variable("lon", self.lon, _EAST | {"axis": "X"}),
        }

    def chunks(self, degrees: float) -> tuple[int, ...]:
        """Return a block shape about ``degrees`` wide, or less if that is many cells."""
        steps = (np.ptp(bounds, axis=1).max() for bounds in (self.lat_bounds, self.lon_bounds))
        return tuple(int(np.clip(round(degrees / step), 1, _BLOCK_SIDE)) for step in steps)

    def touches(self, block: Block, source: "RectangularGrid") -> bool:
        """Say whether a block overlaps any source cell."""
        return bool(
            latitude_overlaps(self.lat_bounds[block[0]], source.lat_bounds).any()
            and longitude_overlaps(self.lon_bounds[block[1]], source.lon_bounds).any()
        )

    def overlaps(self, block: Block, source: "RectangularGrid") -> sparse.csr_array:
        """Return the km2 that each cell of a block shares with each source cell."""
        return overlap_areas(
            latitude_overlaps(self.lat_bounds[block[0]], source.lat_bounds),
            longitude_overlaps(self.lon_bounds[block[1]], source.lon_bounds),
        )

    def part(self, rows: slice | np.ndarray, columns: slice | np.ndarray) -> "RectangularGrid":
        """Keep these rows and columns."""
        return RectangularGrid(
            self.lat[rows], self.lon[columns], self.lat_bounds[rows], self.lon_bounds[columns]
        )


@dataclass(frozen=True)
class ScatteredGrid:
    """Cells known only by their centres. Each takes the ground that is nearest to it."""

    lat: np.ndarray
    lon: np.ndarray
    dims: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each dimension."""
        return self.lat.shape

    def coords(self) -> dict[str, xr.Variable]:
        """Return CF coordinates."""
        return {
            "lat": xr.Variable(self.dims, self.lat, _NORTH),
            "lon": xr.Variable(self.dims, self.lon, _EAST),
        }

    def chunks(self, degrees: float) -> tuple[int, ...]:
        """Return a block shape. Neighbours in the file need not be neighbours on the ground."""
        return max(1, _SCATTERED_BLOCK // math.prod(self.shape[1:])), *self.shape[1:]

    @cached_property
    def _neighbourhood(self) -> tuple[KDTree, np.ndarray]:
        """A tree of the centres, and the chord beyond which ground belongs to none of them."""
        tree = KDTree(unit_vectors(self.lat.ravel(), self.lon.ravel()))
        return tree, tree.query(tree.data, k=min(tree.n, 5))[0][:, -1]

    def _near(self, block: Block, source: RectangularGrid) -> np.ndarray:
        """The source cells that a cell of the block might reach."""
        tree, reach = self._neighbourhood
        members = self._members(block)
        lat, lon = np.meshgrid(source.lat, source.lon, indexing="ij")
        bound = reach[members].max() + np.radians(np.ptp(source.lat_bounds[0]))
        centres = unit_vectors(lat.ravel(), lon.ravel())
        gaps = KDTree(tree.data[members]).query(centres, distance_upper_bound=bound)[0]
        return np.flatnonzero(np.isfinite(gaps))

    def _members(self, block: Block) -> np.ndarray:
        return np.arange(self.lat.size).reshape(self.shape)[block].ravel()

    def touches(self, block: Block, source: RectangularGrid) -> bool:
        """Say whether a block might overlap any source cell."""
        return bool(len(self._near(block, source)))

    def overlaps(self, block: Block, source: RectangularGrid) -> sparse.csr_array:
        """Split source cells finely, and give each piece to the nearest centre within reach."""
        tree, reach = self._neighbourhood
        members, near = self._members(block), self._near(block, source)
        step = np.radians(np.ptp(source.lat_bounds[0]))
        pieces = int(np.clip(np.ceil(5 * step / np.median(reach)), 1, _MOST_PIECES))
        rows, columns = np.divmod(near, len(source.lon))
        south, west = source.lat_bounds[rows].min(axis=1), source.lon_bounds[columns].min(axis=1)
        height = np.ptp(source.lat_bounds[rows], axis=1) / pieces
        width = np.ptp(source.lon_bounds[columns], axis=1) / pieces
        shared = sparse.csr_array((len(members), math.prod(source.shape)))
        for i, j in itertools.product(range(pieces), repeat=2):
            low = south + i * height
            area = np.radians(width) * (np.sin(np.radians(low + height)) - np.sin(np.radians(low)))
            gap, cell = tree.query(unit_vectors(low + height / 2, west + (j + 0.5) * width))
            ours = (members[0] <= cell) & (cell <= members[-1]) & (gap <= reach[cell])
            entries = area[ours] * EARTH_RADIUS_KM**2, (cell[ours] - members[0], near[ours])
            shared = shared + sparse.csr_array(entries, shape=shared.shape)
        return shared


TargetGrid = RectangularGrid | ScatteredGrid


def blocks_of(shape: tuple[int, ...], chunks: tuple[int, ...]) -> list[Block]:
    """Return the slices of every block of an array."""
    along = (
        [slice(start, min(start + chunk, size)) for start in range(0, size, chunk)]
        for size, chunk in zip(shape, chunks, strict=True)
    )
    return list(itertools.product(*along))


def source_tiles(maps: xr.Dataset) -> list[tuple[Block, RectangularGrid]]:
    """Return the stored tiles of a maps store, and the cells of each."""
    grid = RectangularGrid.around(maps["lat"].values, maps["lon"].values)
    chunks = maps["pft_fraction"].encoding["chunks"][1:]
    return [(block, grid.part(*block)) for block in blocks_of(grid.shape, chunks)]
