"""Gridded exports as cloud-optimised GeoTIFFs."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
import xarray as xr
from rasterio.transform import from_bounds
from rasterio.windows import Window

from leafscape.geo.target_grids import RectangularGrid
from leafscape.maps.export.gridded_layers import gridded_layers
from leafscape.maps.layout import pft_names

_CACHE_MEGABYTES = 256


def write_geotiffs(
    folder: Path, store: xr.Dataset, grid: RectangularGrid, attrs: Mapping[str, str]
) -> Iterator[Path]:
    """Write a file for each layer under ``folder``, with a band a PFT, and yield their paths."""
    height, width = grid.shape
    (south, north), (west, east) = (
        (bounds.min(), bounds.max()) for bounds in (grid.lat_bounds, grid.lon_bounds)
    )
    profile = {
        "driver": "GTiff",
        "dtype": "float32",
        "nodata": np.nan,
        "crs": "EPSG:4326",
        "transform": from_bounds(west, south, east, north, width, height),
        "height": height,
        "width": width,
        "tiled": True,
        "bigtiff": "IF_NEEDED",
    }
    (folder / "geotiff").mkdir()
    # GDAL makes a COG only as a copy of a finished raster.
    draft = folder / "draft.tif"
    for layer in gridded_layers(store).values():
        bands = pft_names(store) if layer.by_pft else [layer.long_name]
        path = folder / "geotiff" / f"{layer.name}.tif"
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_MEGABYTES * 2**20):
            with rasterio.open(draft, "w", count=len(bands), **profile) as raster:
                raster.descriptions, raster.units = bands, [layer.units] * len(bands)
                raster.update_tags(**attrs, long_name=layer.long_name, units=layer.units)
                for (rows, columns), values in layer.blocks(store):
                    from_north = slice(height - rows.stop, height - rows.start)
                    flipped = values.reshape(len(bands), *values.shape[-2:])[:, ::-1]
                    raster.write(flipped, window=Window.from_slices(from_north, columns))
            # Averaged overviews would understate an SD, so they hold real cells instead.
            rasterio.shutil.copy(
                draft, path, driver="COG", compress="DEFLATE", predictor="YES", resampling="NEAREST"
            )
        yield path
