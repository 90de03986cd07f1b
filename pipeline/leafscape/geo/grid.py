"""The one latitude-longitude grid: of covariates and maps, of users' rasters and of models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse

from leafscape.errors import InputError
from leafscape.geo.sphere import EARTH_RADIUS_KM

Window = tuple[slice, slice]
"""Some rows and columns of a grid."""

FINEST, COARSEST = 0.01, 30.0
NORTH = {"standard_name": "latitude", "long_name": "latitude", "units": "degrees_north"}
EAST = {"standard_name": "longitude", "long_name": "longitude", "units": "degrees_east"}
# Rounded coordinates miss a shared edge by this share of a cell, and single precision by degrees.
_SLIVER, _SLIVER_DEGREES = 2e-3, 2e-5
_BLOCK_SIDE = 180


class Box(NamedTuple):
    """A region in degrees. With ``west`` above ``east`` it crosses the date line."""

    south: float
    north: float
    west: float
    east: float

    @classmethod
    def of(cls, region: str | Sequence[Any], setting: str = "region") -> "Box":
        """Check four numbers, or text such as ``36,44,-10,3``."""
        try:
            box = cls(*map(float, region.split(",") if isinstance(region, str) else region))
        except (TypeError, ValueError):
            raise InputError(f"{setting}: need south,north,west,east, not {region!r}") from None
        if not -90 <= box.south < box.north <= 90:
            raise InputError(
                f"{setting}: need south,north,west,east, with south below north and both from "
                f"-90 to 90; found {box.south:g} and {box.north:g}"
            )
        if not (-180 <= box.west <= 360 and -180 <= box.east <= 360 and box.width > 0):
            raise InputError(
                f"{setting}: west and east must differ, and lie from -180 to 360; found "
                f"{box.west:g} and {box.east:g}"
            )
        return box

    @property
    def width(self) -> float:
        """Degrees from its western edge to its eastern."""
        return 360 if self.east - self.west >= 360 else (self.east - self.west) % 360

    def holds(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Say which latitudes, and which longitudes, lie in it."""
        return (lat >= self.south) & (lat <= self.north), (lon - self.west) % 360 <= self.width


@dataclass(frozen=True)
class Axis:
    """The rows or the columns (``circular``) of a grid, in any order."""

    centres: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    circular: bool

    @cached_property
    def step(self) -> float:
        """The usual width of a cell, in degrees."""
        return float(np.median(self.upper - self.lower))

    @cached_property
    def _ascending(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cells' order, and their lower and upper edges in it, within one turn."""
        turns = 360 * ((self.lower - self.lower.min()) // 360)
        order = np.argsort(self.lower - turns, kind="stable")
        return order, (self.lower - turns)[order], (self.upper - turns)[order]

    def cell_of(self, points: np.ndarray) -> np.ndarray:
        """The cell that holds each point, or -1. A point on an edge takes the lower cell."""
        order, lower, upper = self._ascending
        nudged, slack = np.asarray(points, dtype=float) - 5e-10, _SLIVER * self.step
        if self.circular:
            start = lower[0] - slack * (upper[-1] - lower[0] < 360 - 2 * slack)
            nudged = (nudged - start) % 360 + start
        cell = np.searchsorted(upper, nudged).clip(max=len(upper) - 1)
        inside = (nudged >= lower[cell] - slack) & (nudged <= upper[cell] + slack)
        return np.where(inside, order[cell], -1)

    def offset(self, points: np.ndarray | float, cells: np.ndarray | slice) -> np.ndarray:
        """Degrees from each point to the nearest part of a cell; zero inside it."""
        away = self.centres[cells] - points
        if self.circular:
            away = (away + 180) % 360 - 180
        low, high = self.lower[cells] - self.centres[cells], self.upper[cells] - self.centres[cells]
        return np.clip(0, away + low, away + high)

    def near(self, low: float, high: float, margin: float) -> np.ndarray:
        """The cells that come within ``margin`` degrees of an interval."""
        away = np.abs(self.offset((low + high) / 2, slice(None)))
        return np.flatnonzero(away <= (high - low) / 2 + margin)

    def extent(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The side of an area on the unit sphere: radians east, or a difference of sines north."""
        if self.circular:
            return np.radians(high - low)
        return np.sin(np.radians(high.clip(-90, 90))) - np.sin(np.radians(low.clip(-90, 90)))

    def overlaps(
        self, low: np.ndarray, high: np.ndarray, slack: float = _SLIVER_DEGREES
    ) -> sparse.csr_array:
        """The extent that each interval shares with each cell, if that is over ``slack`` wide."""
        order, lower, upper = self._ascending
        if self.circular:
            turns = 360 * ((low - lower[0]) // 360)
            low, high = low - turns, high - turns
            lower, upper = (np.r_[edges, edges + 360] for edges in (lower, upper))
        first = np.searchsorted(upper, low + slack, side="right")
        counts = np.maximum(np.searchsorted(lower, high - slack) - first, 0)
        target = np.repeat(np.arange(len(low)), counts)
        cell = np.arange(counts.sum()) + np.repeat(first + counts - counts.cumsum(), counts)
        start, stop = np.maximum(lower[cell], low[target]), np.minimum(upper[cell], high[target])
        entries = self.extent(start, stop), (target, order[cell % len(order)])
        return sparse.csr_array(entries, shape=(len(low), len(order)))

    def shares(self, edges: np.ndarray, smooth: bool = False) -> sparse.csr_array:
        """The share of each interval between ``edges`` that each cell covers, by area."""
        low, high = edges[:-1], edges[1:]
        if smooth:
            # A window as wide as the cells gives the weights of linear interpolation.
            widen = np.maximum(self.step - (high - low), 0) / 2
            low, high = low - widen, high + widen
        shared = self.overlaps(low, high, _SLIVER * min(self.step, (high - low).min()))
        shared.data /= np.repeat(self.extent(low, high), np.diff(shared.indptr))
        return shared.astype(np.float32)


def cell_bounds(centres: np.ndarray, lone_width: float = FINEST) -> np.ndarray:
    """Return (cell, 2) bounds halfway between ordered centres, in the centres' own direction."""
    centres = np.asarray(centres, dtype=float)
    if len(centres) == 1:
        return centres[:, None] + np.array([-0.5, 0.5]) * lone_width
    middles = (centres[1:] + centres[:-1]) / 2
    edges = np.r_[2 * centres[0] - middles[0], middles, 2 * centres[-1] - middles[-1]]
    return np.column_stack([edges[:-1], edges[1:]])


def _even(first: int, stop: int, step: float, origin: float) -> tuple[np.ndarray, np.ndarray]:
    """Centres and bounds of cells that are counted from ``origin``."""
    edges = (np.arange(first, stop + 1) * step + origin).round(10)
    centres = ((np.arange(first, stop) + 0.5) * step + origin).round(10)
    return centres, np.column_stack([edges[:-1], edges[1:]])


@dataclass(frozen=True, eq=False)
class Grid:
    """Cells bounded by parallels and meridians. Bounds are (cell, 2) arrays of degrees."""

    lat: np.ndarray
    lon: np.ndarray
    lat_bounds: np.ndarray
    lon_bounds: np.ndarray

    @classmethod
    def at(
        cls, resolution: float, setting: str = "resolution", region: Sequence[Any] | None = None
    ) -> "Grid":
        """Return square cells, south to north and eastward from 180 W.

        With a ``region``, only those that reach into it. Across the date line their longitudes
        run on past 180.
        """
        if not FINEST <= resolution <= COARSEST:
            raise InputError(f"{setting}: need {FINEST} to {COARSEST:g} degrees, not {resolution}")
        rows = round(180 / resolution)
        if abs(rows * resolution / 180 - 1) > 1e-4:
            raise InputError(
                f"{setting}: cells of {resolution} degrees do not fill 180 degrees evenly. "
                f"The nearest size that does is {180 / rows:.6g}."
            )
        box, step = Box(-90, 90, -180, 180) if region is None else Box.of(region), 180 / rows

        def reached(start: float, length: float) -> tuple[int, int]:
            first = math.floor(start / step + 1e-6)
            return first, max(math.ceil((start + length) / step - 1e-6), first + 1)

        south, north = reached(box.south + 90, box.north - box.south)
        west, east = reached((box.west + 180) % 360, box.width)
        if east - west >= 2 * rows:
            west, east = 0, 2 * rows
        lat, lon = _even(south, north, step, -90), _even(west, east, step, -180)
        return cls(lat[0], lon[0], lat[1], lon[1])

    @classmethod
    def regular(cls, rows: int, columns: int, west: float = -180) -> "Grid":
        """Return a global grid of equal steps, south to north and eastward from ``west``."""
        lat, lon = _even(0, rows, 180 / rows, -90), _even(0, columns, 360 / columns, west)
        return cls(lat[0], lon[0], lat[1], lon[1])

    @classmethod
    def around(cls, lat: np.ndarray, lon: np.ndarray, lone_width: float = FINEST) -> "Grid":
        """Return the grid with these ordered centres, and edges halfway between them."""
        lat, lon = np.asarray(lat, dtype=float), np.asarray(lon, dtype=float)
        bounds = cell_bounds(lat, lone_width).clip(-90, 90)
        # The outer rows of a Gaussian grid reach the poles, a little past the halfway rule.
        for row in (0, -1):
            polar = 90 - np.abs(bounds[row, row]) < 0.4 * np.ptp(bounds[row])
            bounds[row, row] = np.copysign(90, bounds[row, row]) if polar else bounds[row, row]
        return cls(lat, lon, bounds, cell_bounds(lon, lone_width))

    @classmethod
    def of(cls, dataset: xr.Dataset) -> "Grid":
        """Return the grid of covariates, maps or an ensemble, or of a window cut from them."""
        lat, lon = dataset["lat"].values, dataset["lon"].values
        around = cls.around(lat, lon, dataset.attrs.get("resolution", FINEST))
        return cls(around.lat, around.lon, around.lat_bounds.round(9), around.lon_bounds.round(9))

    @cached_property
    def y(self) -> Axis:
        """The rows."""
        return Axis(self.lat, self.lat_bounds.min(axis=1), self.lat_bounds.max(axis=1), False)

    @cached_property
    def x(self) -> Axis:
        """The columns."""
        return Axis(self.lon, self.lon_bounds.min(axis=1), self.lon_bounds.max(axis=1), True)

    @property
    def dims(self) -> tuple[str, ...]:
        """Names of the dimensions."""
        return "lat", "lon"

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return len(self.lat), len(self.lon)

    @property
    def rows(self) -> int:
        """How many rows of this height would reach from pole to pole."""
        return round(180 / self.y.step)

    @property
    def resolution(self) -> float:
        """Height of a cell in degrees, for cells that fill 180 degrees evenly."""
        return 180 / self.rows

    @property
    def box(self) -> Box:
        """Its outer edges."""
        edges = self.y.lower.min(), self.y.upper.max(), self.x.lower.min(), self.x.upper.max()
        return Box(*map(float, edges))

    @property
    def is_global(self) -> bool:
        """Whether it covers the sphere."""
        return self.box.north - self.box.south > 179.99 and self.box.width > 359.99

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The parallels and meridians that bound ascending, adjoining cells."""
        return np.r_[self.y.lower, self.y.upper[-1]], np.r_[self.x.lower, self.x.upper[-1]]

    def cell_areas(self) -> np.ndarray:
        """The km2 of each cell, as (lat, lon)."""
        north, east = (axis.extent(axis.lower, axis.upper) for axis in (self.y, self.x))
        return np.outer(north * EARTH_RADIUS_KM**2, east)

    def locate(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's row and column, or -1. A point on an edge goes south and west.

        That is how the paper's table was matched to its grids.
        """
        return self.y.cell_of(lat), self.x.cell_of(lon)

    def part(self, rows: slice | np.ndarray, columns: slice | np.ndarray) -> "Grid":
        """Keep these rows and columns."""
        return Grid(
            self.lat[rows], self.lon[columns], self.lat_bounds[rows], self.lon_bounds[columns]
        )

    @property
    def tile(self) -> int:
        """Side of a tile, and so of a stored chunk, in cells."""
        return min(self.rows, 120 if self.rows <= 720 else 360)

    def tiles(self) -> list[Window]:
        """Return the rows and columns of every tile."""
        (rows, columns), side = self.shape, self.tile
        return [
            (slice(i, min(i + side, rows)), slice(j, min(j + side, columns)))
            for i in range(0, rows, side)
            for j in range(0, columns, side)
        ]

    def chunks(self, degrees: float) -> tuple[int, ...]:
        """Return a block shape about ``degrees`` wide, or less if that is many cells."""
        steps = (np.ptp(bounds, axis=1).max() for bounds in (self.lat_bounds, self.lon_bounds))
        return tuple(int(np.clip(round(degrees / step), 1, _BLOCK_SIDE)) for step in steps)

    def _shared(self, block: Sequence[slice], source: "Grid") -> list[sparse.csr_array]:
        pairs = zip((self.y, self.x), (source.y, source.x), block, strict=True)
        return [other.overlaps(own.lower[part], own.upper[part]) for own, other, part in pairs]

    def touches(self, block: Sequence[slice], source: "Grid") -> bool:
        """Say whether a block overlaps any source cell."""
        return all(shared.nnz for shared in self._shared(block, source))

    def overlaps(self, block: Sequence[slice], source: "Grid") -> sparse.csr_array:
        """Return the km2 that each cell of a block shares with each source cell, row by row."""
        return sparse.kron(*self._shared(block, source), "csr") * EARTH_RADIUS_KM**2

    def coords(self) -> dict[str, xr.Variable]:
        """Return CF coordinates."""
        return {
            "lat": xr.Variable("lat", self.lat, NORTH | {"axis": "Y"}),
            "lon": xr.Variable("lon", self.lon, EAST | {"axis": "X"}),
        }
