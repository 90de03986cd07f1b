"""A latitude-longitude raster in one orientation, read by windows: sampling and regridding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leafscape.errors import InputError
from leafscape.geo.grid import Axis, Grid
from leafscape.geo.sphere import EARTH_RADIUS_KM, chord_to_km, unit_vectors

Fetch = Callable[[slice, slice], np.ndarray]
"""Reads rows and columns, numbered as in the file, as (layer, row, column) with NaN for gaps."""

KM_PER_DEGREE = np.pi * EARTH_RADIUS_KM / 180
_BLOCK_VALUES = 2_000_000
_BLOCK_SIDE = 360


def _ordered(centres: np.ndarray, circular: bool, source: str) -> tuple[np.ndarray, ...]:
    """Ascending centres, their bounds and their positions in the file, from any convention."""
    centres = np.asarray(centres, dtype=float)
    name, limit = ("longitudes", 720) if circular else ("latitudes", 90.001)
    if not len(centres) or not (np.abs(centres) <= limit).all():
        raise InputError(f"{source}: its {name} are missing or are not in degrees")
    wrapped = (centres + 180) % 360 - 180 if circular else centres
    _, position = np.unique(wrapped.round(7), return_index=True)
    centres = wrapped[position]
    if len(centres) == 1:
        return centres, centres[:, None] + [-0.25, 0.25], position
    gaps = np.diff(centres, append=centres[0] + 360)
    widest = int(gaps.argmax()) if circular else len(gaps) - 1
    before, after = np.roll(gaps, 1), gaps.copy()
    if not circular or gaps[widest] > 1.5 * np.delete(gaps, widest).max():
        # The two ends of a regional axis are as wide as their neighbours.
        first = (widest + 1) % len(gaps)
        after[widest], before[first] = before[widest], after[first]
    return centres, np.column_stack([centres - before / 2, centres + after / 2]), position


@dataclass(frozen=True)
class Raster:
    """Layers on a grid that runs south to north and eastward from 180 W, however it is stored."""

    source: str
    grid: Grid
    positions: tuple[np.ndarray, np.ndarray]  # of the grid's rows and columns in the file
    fetch: Fetch
    layers: Sequence[str] = ("1",)
    name: str = ""
    units: str = ""

    @classmethod
    def on(
        cls, source: str, lat: np.ndarray, lon: np.ndarray, fetch: Fetch, layers: Sequence[str]
    ) -> "Raster":
        """Describe a raster by the centres of its rows and columns, in the order of ``fetch``."""
        y, x = _ordered(lat, False, source), _ordered(lon, True, source)
        return cls(source, Grid(y[0], x[0], y[1], x[1]), (y[2], x[2]), fetch, layers)

    @classmethod
    def of_array(cls, values: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> "Raster":
        """Wrap a (lat, lon) or (layer, lat, lon) array."""
        stack = values.reshape(-1, *values.shape[-2:])
        layers = [str(number + 1) for number in range(len(stack))]
        return cls.on("array", lat, lon, lambda rows, columns: stack[:, rows, columns], layers)

    @property
    def rows(self) -> Axis:
        """The grid's rows."""
        return self.grid.y

    @property
    def columns(self) -> Axis:
        """The grid's columns."""
        return self.grid.x

    @property
    def lat(self) -> np.ndarray:
        """Latitudes of the cells' centres, ascending."""
        return self.rows.centres

    @property
    def lon(self) -> np.ndarray:
        """Longitudes of the cells' centres, ascending from -180."""
        return self.columns.centres

    def derive(self, change: Callable[[np.ndarray], np.ndarray], layers: Sequence[str]) -> "Raster":
        """A raster whose (layer, row, column) blocks are a function of this one's."""
        return replace(self, fetch=lambda *window: change(self.fetch(*window)), layers=layers)

    def read(
        self, rows: slice | np.ndarray = slice(None), columns: slice | np.ndarray = slice(None)
    ) -> np.ndarray:
        """A window as (layer, lat, lon) in single precision, with NaN where there is no value."""
        down, across = self.positions[0][rows], self.positions[1][columns]
        if not len(down) or not len(across):
            return np.empty((len(self.layers), len(down), len(across)), np.float32)
        span = slice(int(down.min()), int(down.max()) + 1)
        # Reading run by run spares a window across the file's seam the whole width of the globe.
        parts = []
        for run in np.split(across, np.flatnonzero(np.abs(np.diff(across)) != 1) + 1):
            part = self.fetch(span, slice(int(run.min()), int(run.max()) + 1))
            parts.append(part[:, down - span.start, :: 1 if run[0] <= run[-1] else -1])
        return np.concatenate(parts, axis=2, dtype=np.float32)

    def regrid(
        self,
        lat_edges: np.ndarray,
        lon_edges: np.ndarray,
        smooth: bool = False,
        gaps_are_zero: bool = False,
    ) -> np.ndarray:
        """Area means over the cells between ascending edges, as (layer, lat, lon).

        Gaps are left out of the mean, unless ``gaps_are_zero`` (as for cover). With ``smooth``, a
        raster coarser than those cells is interpolated linearly.
        """
        north, east = self.rows.shares(lat_edges, smooth), self.columns.shares(lon_edges, smooth)
        rows, columns = np.unique(north.indices), np.unique(east.indices)
        east = east[:, columns]
        total = np.zeros((len(self.layers), north.shape[0], east.shape[0]), np.float32)
        covered = np.zeros(total.shape, np.float32)
        batch = max(1, _BLOCK_VALUES // max(1, len(columns) * len(self.layers)))
        for start in range(0, len(rows) if len(columns) else 0, batch):
            part = rows[start : start + batch]
            weights = north[:, part]
            first, last = np.flatnonzero(np.diff(weights.indptr))[[0, -1]]
            reached = slice(first, last + 1)
            weights = weights[reached]
            gaps = None
            for layer, values in enumerate(self.read(part, columns)):
                known = np.isfinite(values)
                total[layer, reached] += weights @ (east @ np.where(known, values, 0).T).T
                if gaps_are_zero:
                    continue
                if gaps is None or not np.array_equal(known, gaps[0]):  # layers often share theirs
                    gaps = known, weights @ (east @ known.T.astype(np.float32)).T
                covered[layer, reached] += gaps[1]
        if not gaps_are_zero:
            covered[covered == 0] = np.nan
            total /= covered
        return total

    def sample(self, lat: np.ndarray, lon: np.ndarray, within_km: float = 0) -> np.ndarray:
        """Values at points, as (point, layer). See ``nearest`` for points in gaps."""
        return self.at(*self.nearest(lat, lon, within_km)[:2])

    def at(self, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Values of cells, as (cell, layer); NaN where ``row`` or ``column`` is -1."""
        values = np.full((len(row), len(self.layers)), np.nan, np.float32)
        found = np.flatnonzero((row >= 0) & (column >= 0))
        for members in _groups(row[found] // _BLOCK_SIDE, column[found] // _BLOCK_SIDE):
            i, j = row[found[members]], column[found[members]]
            block = self.read(slice(i.min(), i.max() + 1), slice(j.min(), j.max() + 1))
            values[found[members]] = block[:, i - i.min(), j - j.min()].T
        return values

    def nearest(
        self, lat: np.ndarray, lon: np.ndarray, within_km: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Row, column and distance in km of the nearest cell with a value in any layer.

        Distance is to the cell's edge, and zero inside it. Row and column are -1 for a point
        with no such cell ``within_km``.
        """
        lat, lon = np.asarray(lat, dtype=float), np.asarray(lon, dtype=float)
        row, column = self.grid.locate(lat, lon)
        stranded = ~np.isfinite(self.at(row, column)).any(axis=1)
        row[stranded] = column[stranded] = -1
        distance = np.where(stranded, np.inf, 0)
        sought = np.flatnonzero(stranded & np.isfinite(lat + lon) & (within_km > 0))
        side = min(60, max(_BLOCK_SIDE * self.rows.step, within_km / KM_PER_DEGREE))
        for members in _groups(lat[sought] // side, lon[sought] // side):
            points = sought[members]
            if found := self._search(lat[points], lon[points], within_km):
                close = found[2] <= within_km
                for target, result in zip((row, column, distance), found, strict=True):
                    target[points[close]] = result[close]
        return row, column, distance

    def _search(self, lat: np.ndarray, lon: np.ndarray, km: float) -> tuple[np.ndarray, ...]:
        from scipy.spatial import KDTree

        margin = km / KM_PER_DEGREE
        squeeze = np.cos(np.radians(min(90, np.abs(lat).max() + margin)))
        rows = self.rows.near(lat.min(), lat.max(), margin)
        columns = self.columns.near(lon.min(), lon.max(), margin / squeeze)
        i, j = np.nonzero(np.isfinite(self.read(rows, columns)).any(axis=0))
        if not len(i):
            return ()
        i, j = rows[i], columns[j]
        points = unit_vectors(lat, lon)
        tree = KDTree(unit_vectors(self.lat[i], self.lon[j]), balanced_tree=False)
        _, candidates = tree.query(points, k=range(1, min(len(i), 8) + 1))
        # Sorting makes a tie fall the same way whichever points are searched together.
        candidates = np.sort(candidates, axis=1)
        i, j, lat, lon = i[candidates], j[candidates], lat[:, None], lon[:, None]
        edge = unit_vectors(lat + self.rows.offset(lat, i), lon + self.columns.offset(lon, j))
        distance = chord_to_km(np.linalg.norm(edge - points[:, None], axis=-1)).round(6)
        best = np.arange(len(points)), distance.argmin(axis=1)
        return i[best], j[best], distance[best]


def _groups(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct pair of values."""
    order = np.lexsort((first, second))
    changes = (np.diff(first[order]) != 0) | (np.diff(second[order]) != 0)
    return np.split(order, np.flatnonzero(changes) + 1) if len(order) else []
