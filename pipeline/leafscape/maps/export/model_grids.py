"""Where an export is for: a box, a site's cell, a regular grid, or the grid of a model's file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from leafscape.errors import InputError
from leafscape.geo.grid import Box, Grid
from leafscape.geo.sphere import EARTH_RADIUS_KM, chord_to_km, unit_vectors
from leafscape.geo.target_grids import Mesh, TargetGrid, wrapped
from leafscape.io import files
from leafscape.io.rasters import open_gridded
from leafscape.maps.export.settings import ExportSettings

# Centres, then corners: of surface data, domain files, SCRIP files, and any other netCDF.
_COORDINATES = (
    ("latixy", "longxy", None, None),
    ("yc", "xc", "yv", "xv"),
    ("grid_center_lat", "grid_center_lon", "grid_corner_lat", "grid_corner_lon"),
    ("lat", "lon", None, None),
    ("latitude", "longitude", None, None),
)
_KM2 = {r"km\W*2": 1, r"m\W*2": 1e-6, r".*(radian|sr\b).*": EARTH_RADIUS_KM**2}
_MOST_CELLS, _MOST_CORNERS = 50_000_000, 100_000_000
_SAME_DEGREES = 1e-4


@dataclass(frozen=True)
class ModelGrid:
    """The cells that a model's file describes, in its own order."""

    cells: TargetGrid
    topounits: int = 0
    """How many topographic units ELM allows in each cell; 0 if it has none."""


class _Cells(NamedTuple):
    """What a file gives, for each cell."""

    lat: np.ndarray
    lon: np.ndarray
    corners: np.ndarray | None  # (latitude or longitude, ..., corner)
    area: np.ndarray | None = None  # km2


def one_cell(box: Box) -> Grid:
    """Return a box as a cell, which runs eastward from its western edge."""
    lat, lon = np.array([[box.south, box.north]]), np.array([[box.west, box.west + box.width]])
    return Grid(lat.mean(axis=1), lon.mean(axis=1), lat, lon)


def describe(place: Grid) -> str:
    """Return the extent of some cells in words."""
    text = "latitude {:g} to {:g}, longitude {:g} to {:g}".format(*place.box)
    return "the globe" if place.is_global else text


def site_cell(maps: xr.Dataset, site: Sequence[float], within_km: float) -> Grid:
    """Return the cell that holds a site or, if that is not mapped, the nearest that is."""
    grid, (lat, lon) = Grid.of(maps), site
    reach = np.degrees(within_km / EARTH_RADIUS_KM) + grid.y.step
    sideways = reach / np.cos(np.radians(min(abs(lat) + reach, 90)))
    rows, columns = grid.y.near(lat, lat, reach), grid.x.near(lon, lon, sideways)
    found: tuple[np.ndarray, ...] = (rows[:0], columns[:0])
    if len(rows) and len(columns):
        shares = maps["pft_fraction"].isel(lat=rows, lon=columns).values
        found = np.nonzero((shares > 0).any(axis=0))
    rows, columns = rows[found[0]], columns[found[1]]
    offsets = unit_vectors(grid.lat[rows], grid.lon[columns]) - unit_vectors(lat, lon)
    km = chord_to_km(np.linalg.norm(offsets, axis=1))
    km[np.abs([grid.y.offset(lat, rows), grid.x.offset(lon, columns)]).max(axis=0) < 1e-9] = 0
    if not (km <= within_km).any():
        raise InputError(
            f"site: no mapped vegetation lies within {within_km:g} km of latitude {lat:g}, "
            f"longitude {lon:g}. Write latitude first, or raise max_distance_km."
        )
    nearest = [int(km.argmin())]
    return grid.part(rows[nearest], columns[nearest])


def export_grid(settings: ExportSettings, mapped: Grid) -> ModelGrid:
    """Return the grid that the settings ask for, given that of the maps."""
    if settings.grid:
        grid = read_model_grid(settings.grid)
    else:
        grid = ModelGrid(_regular_grid(settings, mapped))
    if not mapped.is_global and not _reaches(grid.cells, mapped.box):
        raise InputError(
            f"{'grid' if settings.grid else 'region'}: none of its cells lies within the maps, "
            f"which cover {describe(mapped)}"
        )
    return grid


def _reaches(grid: TargetGrid, box: Box) -> bool:
    whole = (slice(None),) * 2
    if isinstance(grid, Grid):
        return grid.touches(whole, one_cell(box))
    return bool(grid.overlaps(whole, one_cell(box)).nnz)


def _regular_grid(settings: ExportSettings, mapped: Grid) -> Grid:
    steps = settings.resolution or [mapped.resolution]
    rows, columns = (_cells_across(*pair) for pair in ((180, steps[0]), (360, steps[-1])))
    grid = Grid.regular(rows, columns, settings.first_longitude)
    if "griddingmachine" not in settings.gridded:
        return _cropped(grid, Box.of(settings.region) if settings.region else mapped.box)
    if rows % 180 or columns != 2 * rows:
        raise InputError(
            "resolution: GriddingMachine needs square cells of 1/n degree, such as 1 or 0.5, but "
            f"these are {180 / rows:g} by {360 / columns:g}"
        )
    return grid


def _cells_across(degrees: int, step: float) -> int:
    count = round(degrees / step)
    if abs(count * step / degrees - 1) > 1e-3:
        raise InputError(
            f"resolution: cells of {step:g} degrees do not fill {degrees} evenly. For a model grid "
            "with half cells at the poles, set `grid` to its mesh or its surface data set."
        )
    return count


def _cropped(grid: Grid, box: Box) -> Grid:
    """The cells of a global grid that reach into a box, with longitudes still in order."""
    cell = one_cell(box)
    rows, inside = (
        axis.overlaps(own.lower, own.upper, slack=1e-7).toarray()[0] > 0
        for axis, own in ((grid.y, cell.y), (grid.x, cell.x))
    )
    first = int(np.argmax(inside & ~np.roll(inside, 1)))
    turns, columns = np.divmod(first + np.arange(inside.sum()), len(inside))
    part = grid.part(np.flatnonzero(rows), columns)
    shift = 360.0 * (turns - (turns.any() and grid.lon[0] > 0))
    return replace(part, lon=part.lon + shift, lon_bounds=part.lon_bounds + shift[:, None])


def read_model_grid(url: str) -> ModelGrid:
    """Read the cells of a SCRIP, ESMF mesh, domain, surface data or CF file."""
    source = files.redact(url)
    with open_gridded(url) as dataset:
        variables = {str(name).lower(): each for name, each in dataset.variables.items()}
        try:
            read = _esmf_cells if "elementconn" in variables else _listed_cells
            cells = _in_rows(read(variables, source), variables)
        except InputError:
            raise
        except (OSError, RuntimeError, ValueError, TypeError, LookupError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{source}: cannot read its grid: {cause}") from error
        topounits = dataset.sizes.get("topounit", 0)
    lat, lon = cells[:2]
    if not (lat.size and (np.abs(lat) <= 90 + _SAME_DEGREES).all() and (np.abs(lon) < 720).all()):
        raise InputError(f"{source}: some latitudes or longitudes are missing or out of range")
    cells = cells._replace(lat=lat.clip(-90, 90))
    if cells.corners is not None:
        cells = cells._replace(corners=_checked_corners(cells, source))
    return ModelGrid(_rectangular(cells, source) or _mesh(cells, source), topounits)


def _degrees(variable: xr.Variable, like: xr.Variable | None = None) -> np.ndarray:
    """Corners without units have those of their centres."""
    units = variable.attrs.get("units", like.attrs.get("units") if like is not None else "")
    values = variable.values.astype(float)
    return np.degrees(values) if str(units).lower().startswith("rad") else values


def _listed_cells(variables: dict[str, xr.Variable], source: str) -> _Cells:
    names = next((names for names in _COORDINATES if set(names[:2]) <= set(variables)), None)
    if names is None:
        raise InputError(
            f"{source}: need a SCRIP, ESMF mesh or domain file, LATIXY and LONGXY, or lat and lon"
        )
    north, east = (variables[str(name)] for name in names[:2])
    axes = north.ndim == east.ndim == 1 and north.dims != east.dims
    if not axes and (north.dims != east.dims or north.ndim > 2):
        raise InputError(f"{source}: {names[0]} and {names[1]} do not describe one grid")
    if north.size * (east.size if axes else 1) > _MOST_CELLS:
        raise InputError(f"{source}: its grid has over {_MOST_CELLS:,} cells")
    lat, lon = _degrees(north), _degrees(east)
    bounds = [
        _degrees(variables[name].transpose(*centre.dims, ...), centre)
        for centre, usual in zip((north, east), names[2:], strict=True)
        if (name := str(centre.attrs.get("bounds", usual)).lower()) in variables
    ]
    if axes:
        lat, lon = np.broadcast_arrays(lat[:, None], lon)
        if len(bounds) == 2:
            bounds = [bounds[0][:, None, [0, 0, 1, 1]], bounds[1][:, [0, 1, 1, 0]]]
    corners = np.stack(np.broadcast_arrays(*bounds)) if len(bounds) == 2 else None
    if corners is not None and corners.shape[-1] < 3:
        corners = np.stack([corners[0][..., [0, 0, 1, 1]], corners[1][..., [0, 1, 1, 0]]])
    return _Cells(lat, lon, corners, _stated_area(variables, lat))


def _stated_area(variables: dict[str, xr.Variable], lat: np.ndarray) -> np.ndarray | None:
    area = variables.get("area", variables.get("cell_area"))
    if area is None or area.size != lat.size:
        return None
    units = str(area.attrs.get("units", "km2")).lower().strip()
    scale = next((km2 for pattern, km2 in _KM2.items() if re.fullmatch(pattern, units)), np.nan)
    km2 = area.values.reshape(lat.shape).astype(float) * scale
    return km2 if ((km2 > 0) & (km2 < EARTH_RADIUS_KM**2)).all() else None


def _esmf_cells(variables: dict[str, xr.Variable], source: str) -> _Cells:
    """Elements list their nodes in the rows of a table, or one after another."""
    links, sizes = variables["elementconn"], variables["numelementconn"]
    if max(links.size, sizes.size, variables["nodecoords"].size) > _MOST_CORNERS:
        raise InputError(f"{source}: its mesh has over {_MOST_CORNERS:,} corners")
    nodes, counts = _degrees(variables["nodecoords"]), sizes.values
    if not (counts >= 3).all() or len(counts) * float(counts.max()) > _MOST_CORNERS:
        raise InputError(f"{source}: numElementConn has too few or too many corners for a cell")
    counts = counts.astype(int)
    starts = (
        np.arange(len(counts)) * links.shape[1] if links.ndim == 2 else counts.cumsum() - counts
    )
    places = starts[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
    numbers = links.values.ravel()[places].astype(float) - links.attrs.get("start_index", 1)
    if not ((numbers >= 0) & (numbers < len(nodes))).all():
        raise InputError(
            f"{source}: elementConn names nodes that are not there, or has cells in several parts"
        )
    corners = np.moveaxis(nodes[numbers.astype(int)][..., [1, 0]], -1, 0)
    if "centercoords" in variables:
        lon, lat = _degrees(variables["centercoords"], variables["nodecoords"]).T[:2]
        return _Cells(lat.reshape(len(counts)), lon, corners)
    own = np.arange(counts.max()) < counts[:, None]
    x, y, z = (unit_vectors(*corners) * own[..., None]).sum(axis=1).T
    lat, lon = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    return _Cells(lat, lon % 360 if corners[1].min() >= 0 else lon, corners)


def _in_rows(cells: _Cells, variables: dict[str, xr.Variable]) -> _Cells:
    """Give cells the shape that the model gives them."""
    lat, lon, corners, area = cells
    stated = variables.get("grid_dims", variables.get("origgriddims"))
    shape = lat.shape or (1, 1)
    if stated is not None and stated.size == 2 and lat.ndim == 1:
        shape = tuple(stated.values.astype(int)[::-1])
    # ELM writes an unstructured grid as one row or column of a 2-D one.
    if 1 in shape and min(np.ptp(lat), np.ptp(lon)) > _SAME_DEGREES:
        shape = (lat.size,)
    return _Cells(
        lat.reshape(shape),
        lon.reshape(shape),
        None if corners is None else corners.reshape(2, *shape, corners.shape[-1]),
        None if area is None else area.reshape(shape),
    )


def _checked_corners(cells: _Cells, source: str) -> np.ndarray:
    """Corners that surround their centres. A cell that has none is a point."""
    assert cells.corners is not None
    centres, given = np.array(cells[:2])[..., None], cells.corners
    middle = unit_vectors(*centres)
    # Some tools write all first corners, then all second ones, under the usual dimensions.
    by_corner = np.moveaxis(given.reshape(2, -1, *cells.lat.shape), 1, -1)
    readings = {}
    for corners in (by_corner, given):
        known = (np.abs(corners) < 720).all(axis=0) & (np.abs(corners[0]) < 91)
        corners = np.where(known, corners, np.where(known[..., :1], corners[..., :1], centres))
        points = unit_vectors(*corners)
        mean = points.mean(axis=-2, keepdims=True)
        gap, radius = (np.linalg.norm(p - mean, axis=-1).max(axis=-1) for p in (middle, points))
        if ((gap <= 1.5 * radius + 1e-5) & (radius < 0.95)).all():
            readings[radius.mean()] = corners
    if not readings:
        raise InputError(f"{source}: the corners of some cells do not surround their centres")
    north, east = readings[min(readings)]
    return np.stack([north.clip(-90, 90), centres[1] + wrapped(east - centres[1])])


def _square_sides(lat: np.ndarray, area: np.ndarray) -> np.ndarray:
    """The degrees, alike in latitude and longitude, of cells that have these areas."""
    side = np.sqrt(area / np.cos(np.radians(lat)).clip(1e-2)) / EARTH_RADIUS_KM
    return np.degrees(side / np.sqrt(np.sinc(side.clip(0, 1) / (2 * np.pi)))).clip(0, 90)


def _rectangular(cells: _Cells, source: str) -> Grid | None:
    """The cells as rows and columns, if they lie so."""
    lat, lon, corners, area = cells
    if lat.ndim != 2 or max(np.ptp(lat, axis=1).max(), np.ptp(lon, axis=0).max()) > _SAME_DEGREES:
        return None
    # A region across the prime meridian runs from 350 to 10, but coordinates must be in order.
    lat, east = lat[:, 0], np.unwrap(lon[0], period=360)
    east = east - 360 * (east.max() > 360)
    steps = np.diff(lat)
    ordered = (np.diff(east) > 0).all() and ((steps > 0).all() or (steps < 0).all())
    if not ordered or east[-1] - east[0] >= 360:
        if corners is not None:
            return None
        raise InputError(f"{source}: its latitudes or longitudes repeat or are out of order")
    if corners is None:
        return Grid.around(lat, east, *_lone_width(lat, east, area))
    corners = np.stack([corners[0], corners[1] + (east - lon)[..., None]])
    north, sideways = (
        np.column_stack([own.min(axis=1), own.max(axis=1)])
        for own in (corners[0, :, 0], corners[1, len(lat) // 2])
    )
    for own, bounds in zip(corners, (north[:, None], sideways), strict=True):
        if np.minimum(abs(own - bounds[..., :1]), abs(own - bounds[..., 1:])).max() > _SAME_DEGREES:
            return None
    if min(np.diff(north).min(), np.diff(sideways).min()) < _SAME_DEGREES:
        return Grid.around(lat, east, *_lone_width(lat, east, area))
    return Grid(lat, east, north[:, ::-1] if (steps < 0).any() else north, sideways)


def _lone_width(lat: np.ndarray, lon: np.ndarray, area: np.ndarray | None) -> list[float]:
    """The width of a single row or column, which has no neighbour to measure it by; if known."""
    steps = np.abs(np.diff(lat if len(lat) > 1 else lon))
    if area is None:
        return [float(steps[0])] if len(steps) else []
    side = float(_square_sides(lat[0], area[0, 0]))
    return [side**2 / float(steps[0]) if len(steps) else side]


def _mesh(cells: _Cells, source: str) -> Mesh:
    lat, lon, corners, area = cells
    dims = ("gridcell",) if lat.ndim == 1 else ("lsmlat", "lsmlon")
    if corners is not None:
        return Mesh.of(lat, lon, corners, dims)
    if lat.size > 1 and (area is None or area.sum() > 0.99 * 4 * np.pi * EARTH_RADIUS_KM**2):
        if len(np.unique(unit_vectors(lat, lon).reshape(-1, 3).round(8), axis=0)) < lat.size:
            raise InputError(f"{source}: two of its cells have the same centre")
        return Mesh.around(lat, lon, dims)
    # Cells that leave gaps, such as sites or land alone, cannot be sized by their neighbours.
    half = (np.full(1, 0.01) if area is None else _square_sides(lat, area))[..., None] / 2
    north = (lat[..., None] + half * [-1, -1, 1, 1]).clip(-90, 90)
    return Mesh(lat, lon, north, lon[..., None] + half * [-1, 1, 1, -1], dims)
