"""The grid that an export is written on: a regular one, or that of a land model's file."""

import netCDF4
import numpy as np

from leafscape.errors import InputError
from leafscape.geo.target_grids import RectangularGrid, ScatteredGrid, TargetGrid
from leafscape.io import files
from leafscape.maps.export import places
from leafscape.maps.export.settings import ExportSettings

# Surface data sets come first, then domain files, then any other netCDF.
_COORDINATES = (("latixy", "longxy"), ("yc", "xc"), ("lat", "lon"), ("latitude", "longitude"))
_MOST_CELLS = 50_000_000
_SAME_DEGREES = 1e-4


def export_grid(settings: ExportSettings, maps_rows: int) -> TargetGrid:
    """Return the grid that the settings ask for, given the number of rows of the maps."""
    if settings.grid:
        return read_model_grid(settings.grid)
    steps = settings.resolution or [180 / maps_rows]
    rows, columns = (_cells_across(*pair) for pair in ((180, steps[0]), (360, steps[-1])))
    if "griddingmachine" in settings.gridded and (rows % 180 or columns != 2 * rows):
        raise InputError(
            "resolution: GriddingMachine needs square cells of 1/n degree, such as 1 or 0.5, but "
            f"these are {180 / rows:g} by {360 / columns:g}"
        )
    grid = RectangularGrid.regular(rows, columns, settings.first_longitude)
    return places.crop(grid, places.box(settings.region)) if settings.region else grid


def _cells_across(degrees: int, step: float) -> int:
    count = round(degrees / step)
    if abs(count * step / degrees - 1) > 1e-3:
        raise InputError(
            f"resolution: cells of {step:g} degrees do not fill {degrees} evenly. For a model grid "
            "with half cells at the poles, set `grid` to its surface data set."
        )
    return count


def read_model_grid(url: str) -> TargetGrid:
    """Read the centres of a model's cells, in the file's own order."""
    source = files.redact(url)
    try:
        with files.local_copy(url) as path, netCDF4.Dataset(path) as dataset:
            lat, lon, dims = _centres(dataset, source)
    except (OSError, RuntimeError, UnicodeError, TypeError, IndexError) as error:
        raise InputError(f"{source}: cannot read it as netCDF: {error}") from error
    if not (lat.size and (np.abs(lat) <= 90).all() and (np.abs(lon) <= 360).all()):
        raise InputError(f"{source}: some latitudes or longitudes are missing or out of range")
    if lat.size == 1 or lat.ndim == 2:
        lat, lon = np.atleast_2d(lat, lon)
        if max(np.ptp(lat, axis=1).max(), np.ptp(lon, axis=0).max()) < _SAME_DEGREES:
            return _rectangular(lat[:, 0], lon[0], source)
    if len(np.unique((lat + 1j * (lon % 360)).round(6))) < lat.size:
        raise InputError(f"{source}: two of its cells have the same centre")
    return ScatteredGrid(lat, lon, dims)


def _centres(
    dataset: netCDF4.Dataset, source: str
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """The latitude and longitude of every cell, and the names of their dimensions."""
    variables = {name.lower(): variable for name, variable in dataset.variables.items()}
    pair = next((pair for pair in _COORDINATES if set(pair) <= set(variables)), None)
    if pair is None:
        raise InputError(f"{source}: need LATIXY and LONGXY, or lat and lon")
    north, east = (variables[name] for name in pair)
    axes = north.ndim == east.ndim == 1 and north.dimensions != east.dimensions
    if not axes and (north.dimensions != east.dimensions or north.ndim > 2):
        raise InputError(f"{source}: {north.name} and {east.name} do not describe one grid")
    if north.size * (east.size if axes else 1) > _MOST_CELLS:
        raise InputError(f"{source}: its grid has over {_MOST_CELLS:,} cells")
    lat, lon = (np.ma.filled(each[...].astype(float), np.nan) for each in (north, east))
    if axes:
        lat, lon = np.broadcast_arrays(lat[:, None], lon)
    # ELM writes an unstructured grid as one row or column of a 2-D one.
    if lat.ndim == 2 and 1 in lat.shape and min(np.ptp(lat), np.ptp(lon)) > _SAME_DEGREES:
        lat, lon = lat.ravel(), lon.ravel()
    return lat, lon, ("gridcell",) if lat.ndim == 1 else ("lsmlat", "lsmlon")


def _rectangular(lat: np.ndarray, lon: np.ndarray, source: str) -> RectangularGrid:
    # A region across the prime meridian runs from 350 to 10, but coordinates must be in order.
    lon = np.unwrap(lon, period=360)
    lon = lon - 360 * (lon.max() > 360)
    steps = np.diff(lat)
    ordered = (np.diff(lon) > 0).all() and ((steps > 0).all() or (steps < 0).all())
    if not ordered or lon[-1] - lon[0] >= 360:
        raise InputError(f"{source}: its latitudes or longitudes repeat or are out of order")
    return RectangularGrid.around(lat, lon)
