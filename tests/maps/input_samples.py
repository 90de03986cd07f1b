"""Small grids, tables and TRY exports, written as users' files are."""

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.geo.grid import Grid

TRY_COLUMNS = [
    *("LastName", "DatasetID", "Dataset", "SpeciesName", "AccSpeciesName", "ObservationID"),
    *("ObsDataID", "TraitID", "TraitName", "DataID", "DataName", "OrigValueStr", "ValueKindName"),
    *("StdValue", "UnitName", "OrigObsDataID", "ErrorRisk", "Reference", "Comment"),
]
AMAZON, PARIS, SIBERIA, TUNDRA = (-3.1, -60.2), (48.6, 2.3), (62.1, 129.7), (71.2, -156.6)


def pattern(lat, lon):
    """A smooth field with no symmetry, so that any flip or shift shows."""
    return np.add.outer(np.asarray(lat) / 10, 3 * np.sin(np.radians(np.asarray(lon) + 20)))


def gridded(resolution=2, name="height", west=-180, north_first=False):
    grid = Grid.at(resolution)
    lat, lon = grid.lat[:: -1 if north_first else 1], grid.lon + 180 + west
    return xr.DataArray(
        pattern(lat, lon), {"lat": lat, "lon": lon}, name=name, attrs={"units": "m"}
    )


def write_geotiff(path, array, **profile):
    import rasterio

    values = array.values.reshape(-1, *array.shape[-2:])
    lat, lon = array["lat"].values, array["lon"].values
    down, across = lat[1] - lat[0], lon[1] - lon[0]
    transform = rasterio.Affine(across, 0, lon[0] - across / 2, 0, down, lat[0] - down / 2)
    count, height, width = values.shape
    profile = {"crs": "EPSG:4326", "transform": transform, "dtype": values.dtype} | profile
    with rasterio.open(path, "w", "GTiff", width, height, count, **profile) as image:
        image.write(values)
    return str(path)


def surface_data(resolution=10, natpft=15):
    """CTSM surface data: tropical trees between the tropics, boreal conifers and grass beyond."""
    grid = Grid.at(resolution)
    lat, lon = np.meshgrid(grid.lat, grid.lon + 180, indexing="ij")
    percent = np.zeros((natpft, *lat.shape))
    tropics = np.abs(lat) < 20
    percent[0], percent[4], percent[2], percent[13] = 20, 80 * tropics, 60 * ~tropics, 20 * ~tropics
    plane = ("lsmlat", "lsmlon")
    return xr.Dataset(
        {
            "PCT_NAT_PFT": (("natpft", *plane), percent, {"units": "unitless"}),
            "PCT_NATVEG": (plane, np.full(lat.shape, 50.0)),
            "LANDFRAC_PFT": (plane, (lon < 180).astype(float)),
            "LATIXY": (plane, lat, {"units": "degrees north"}),
            "LONGXY": (plane, lon, {"units": "degrees east"}),
        }
    )


def write_csv(path, rows, columns):
    pd.DataFrame(rows, columns=columns.split(",")).to_csv(path, index=False)
    return str(path)


def observation(number, value, place=PARIS, species="Fagus sylvatica", notes=(), **cells):
    """The rows of one TRY observation: an SLA, its coordinates and notes as (DataID, text)."""
    shared = {"AccSpeciesName": species, "ObservationID": number, "Dataset": 'The "A" set'}
    trait = {"ObsDataID": 10 * number, "TraitID": 3115, "DataID": 6582, "UnitName": "mm2 mg-1"}
    rows = [
        trait
        | {"StdValue": value, "ValueKindName": "Single", "Reference": "Kühn \N{EN DASH} 2"}
        | cells
    ]
    rows += [
        {"DataID": data_id, "StdValue": at} for data_id, at in zip((59, 60), place, strict=False)
    ]
    rows += [{"DataID": data_id, "OrigValueStr": text} for data_id, text in notes]
    return [shared | row for row in rows]


def write_export(path, *observations):
    rows = [[row.get(name, "") for name in TRY_COLUMNS] for rows in observations for row in rows]
    lines = ("\t".join(map(str, row)) + "\t\r\n" for row in [TRY_COLUMNS, *rows])
    path.write_bytes("".join(lines).encode("cp1252"))
    return str(path)
