"""The part of the globe that an export is for: all of it, a box, or the cell of a site."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from leafscape.errors import InputError
from leafscape.geo.overlaps import latitude_overlaps, longitude_overlaps
from leafscape.geo.sphere import EARTH_RADIUS_KM, chord_to_km, unit_vectors
from leafscape.geo.target_grids import RectangularGrid

GLOBE = (-90.0, 90.0, -180.0, 180.0)


def box(region: Sequence[float]) -> RectangularGrid:
    """Return south, north, west and east as one cell, which runs eastward from its west edge."""
    south, north, west, east = region
    lat, lon = np.array([[south, north]]), np.array([[west, east + 360 * (east < west)]])
    return RectangularGrid(lat.mean(axis=1), lon.mean(axis=1), lat, lon)


def crop(grid: RectangularGrid, region: RectangularGrid) -> RectangularGrid:
    """Return the cells of a global grid that touch a box, with longitudes still in order."""
    rows = np.flatnonzero(latitude_overlaps(region.lat_bounds, grid.lat_bounds)[0])
    inside = longitude_overlaps(region.lon_bounds, grid.lon_bounds)[0] > 0
    first = int(np.argmax(inside & ~np.roll(inside, 1)))
    turns, columns = np.divmod(first + np.arange(inside.sum()), len(inside))
    part = grid.part(rows, columns)
    shift = 360.0 * (turns - (turns.any() and grid.lon[0] > 0))
    return RectangularGrid(
        part.lat, part.lon + shift, part.lat_bounds, part.lon_bounds + shift[:, None]
    )


def site_cell(maps: xr.Dataset, site: Sequence[float], within_km: float) -> RectangularGrid:
    """Return the cell that holds a site or, if that is not mapped, the nearest that is."""
    grid = RectangularGrid.around(maps["lat"].values, maps["lon"].values)
    lat, lon = site
    step = float(np.ptp(grid.lat_bounds[0]))
    reach = np.degrees(within_km / EARTH_RADIUS_KM) + step
    north, east = np.abs(grid.lat - lat), np.abs((grid.lon - lon + 180) % 360 - 180)
    rows, columns = np.flatnonzero(north <= reach), np.arange(len(grid.lon))
    if abs(lat) + reach < 90:
        columns = np.flatnonzero(east * np.cos(np.radians(abs(lat) + reach)) <= reach)
    layer = maps[f"{maps.attrs['traits'][0]}_mean"]
    found = np.nonzero(np.isfinite(layer.isel(lat=rows, lon=columns).values))
    rows, columns = rows[found[0]], columns[found[1]]
    offsets = unit_vectors(grid.lat[rows], grid.lon[columns]) - unit_vectors(*np.array([site]).T)
    km = chord_to_km(np.linalg.norm(offsets, axis=1))
    km[np.maximum(north[rows], east[columns]) <= step / 2 + 1e-9] = 0
    if not (km <= within_km).any():
        raise InputError(
            f"site: no mapped vegetation lies within {within_km:g} km of latitude {lat:g}, "
            f"longitude {lon:g}. Write latitude first, or raise max_distance_km."
        )
    nearest = [int(km.argmin())]
    return grid.part(rows[nearest], columns[nearest])


def describe(place: RectangularGrid) -> str:
    """Return a box in words."""
    (south, north), (west, east) = place.lat_bounds[0], place.lon_bounds[0]
    if (north - south, east - west) == (180, 360):
        return "the globe"
    return f"latitude {south:g} to {north:g}, longitude {west:g} to {east:g}"
