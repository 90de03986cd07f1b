"""The global latitude-longitude grid of covariates and maps, and its tiles."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from leafscape.errors import InputError

FINEST, COARSEST = 0.01, 30.0


@dataclass(frozen=True)
class Grid:
    """Square cells, south to north and eastward from 180 W."""

    rows: int

    @classmethod
    def at(cls, resolution: float, setting: str = "resolution") -> "Grid":
        """Return the grid whose cells are ``resolution`` degrees wide."""
        if not FINEST <= resolution <= COARSEST:
            raise InputError(f"{setting}: need {FINEST} to {COARSEST:g} degrees, not {resolution}")
        rows = round(180 / resolution)
        if abs(rows * resolution / 180 - 1) > 1e-4:
            raise InputError(
                f"{setting}: cells of {resolution} degrees do not fill 180 degrees evenly. "
                f"The nearest size that does is {180 / rows:.6g}."
            )
        return cls(rows)

    @property
    def resolution(self) -> float:
        """Width of a cell in degrees."""
        return 180 / self.rows

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return self.rows, 2 * self.rows

    @property
    def lat(self) -> np.ndarray:
        """Latitudes of the cells' centres."""
        return np.round((np.arange(self.rows) + 0.5) * self.resolution - 90, 10)

    @property
    def lon(self) -> np.ndarray:
        """Longitudes of the cells' centres."""
        return np.round((np.arange(2 * self.rows) + 0.5) * self.resolution - 180, 10)

    @property
    def tile(self) -> int:
        """Side of a tile, and so of a stored chunk, in cells."""
        return min(self.rows, 120 if self.rows <= 720 else 360)

    def tiles(self) -> list[tuple[slice, slice]]:
        """Return the rows and columns of every tile."""
        rows, columns = self.shape
        return [
            (slice(i, min(i + self.tile, rows)), slice(j, min(j + self.tile, columns)))
            for i in range(0, rows, self.tile)
            for j in range(0, columns, self.tile)
        ]

    def locate(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's row and column. A point on an edge goes south and west.

        That is how the paper's table was matched to its grids.
        """
        row = np.ceil(np.round((lat + 90) / self.resolution, 9)).astype(np.int64) - 1
        column = np.ceil(np.round((lon + 180) / self.resolution, 9)).astype(np.int64) - 1
        return row.clip(0, self.rows - 1), column % (2 * self.rows)

    def coords(self) -> dict[str, xr.Variable]:
        """Return CF coordinates for a store."""
        north = {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"}
        east = {"standard_name": "longitude", "units": "degrees_east", "axis": "X"}
        return {
            "lat": xr.Variable("lat", self.lat, north | {"long_name": "latitude"}),
            "lon": xr.Variable("lon", self.lon, east | {"long_name": "longitude"}),
        }
