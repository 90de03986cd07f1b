"""Gridded exports as files: CF netCDF, GriddingMachine's netCDF, and cloud-optimised GeoTIFF."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import netCDF4
import numpy as np
import xarray as xr

from leafscape.geo.grid import Grid
from leafscape.geo.target_grids import Block, Mesh, TargetGrid, blocks_of
from leafscape.io.rasters import NETCDF_LOCK
from leafscape.maps.export.gridded_export import export_layers
from leafscape.maps.export.settings import NETCDF
from leafscape.maps.layout import mapped_traits

# Fortran models test for a large fill value more often than for NaN.
_CF_FILL = np.float32(1e36)
_KEPT_ATTRS = ("units", "long_name", "model_units", "flag_meanings")
_GRIDDING_MACHINE_LABELS = {"leaf_n": "LNC", "leaf_p": "LPC"}
_CACHE_MEGABYTES = 256
_CELLS_AT_ONCE = 720 * 720


def extent_attrs(grid: TargetGrid) -> dict[str, Any]:
    """Return the ACDD attributes that say where a grid lies."""
    attrs: dict[str, Any] = {}
    for axis, units, values in (("lat", "north", grid.lat), ("lon", "east", grid.lon)):
        described = {"min": values.min(), "max": values.max(), "units": f"degrees_{units}"}
        if isinstance(grid, Grid):
            described["resolution"] = f"{(grid.y if axis == 'lat' else grid.x).step:g} degree"
        attrs |= {f"geospatial_{axis}_{name}": value for name, value in described.items()}
    (south, north), (west, east) = (
        (f"{own.min():g}", f"{own.max():g}") for own in (grid.lat_bounds, grid.lon_bounds)
    )
    ring = [(south, west), (north, west), (north, east), (south, east), (south, west)]
    polygon = f"POLYGON (({', '.join(map(' '.join, ring))}))"
    return attrs | {"geospatial_bounds": polygon, "geospatial_bounds_crs": "EPSG:4326"}


class CfFile:
    """A CF 1.8 file, written block by block. A variable is declared when it is first given."""

    def __init__(
        self,
        path: Path,
        grid: TargetGrid,
        chunks: tuple[int, ...],
        coords: Mapping[str, xr.Variable],
        attrs: Mapping[str, Any],
    ) -> None:
        self.grid, self.chunks = grid, chunks
        with NETCDF_LOCK:
            self.file = netCDF4.Dataset(path, "w", format="NETCDF4_CLASSIC")
            self.file.setncatts({"Conventions": "CF-1.8, ACDD-1.3", **attrs})
            for name, coordinate in (grid.coords() | dict(coords)).items():
                self._write_coordinate(name, coordinate)
            # cdo takes the corners of a grid in rows and columns only if there are four.
            if len(grid.dims) == 1 or grid.lat_bounds.shape[-1] <= 4:
                self.file.createDimension("bounds", grid.lat_bounds.shape[-1])
                for name, bounds in (("lat", grid.lat_bounds), ("lon", grid.lon_bounds)):
                    dims = (*self.file[name].dimensions, "bounds")
                    self.file.createVariable(f"{name}_bounds", "f8", dims)[:] = bounds
                    self.file[name].bounds = f"{name}_bounds"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with NETCDF_LOCK:
            self.file.close()

    def _write_coordinate(self, name: str, coordinate: xr.Variable) -> None:
        """Numbers are the coordinates of PFTs, which cdo reads as levels; it fails on text."""
        values, dims = coordinate.values, tuple(map(str, coordinate.dims))
        attrs = {"units": "1", **coordinate.attrs}
        if values.dtype.kind in "UOT":
            encoded = np.array([text.encode() for text in values.tolist()])
            values, dims = encoded.view("S1").reshape(len(values), -1), (*dims, f"{name}_length")
            del attrs["units"]
        for dim, size in zip(dims, values.shape, strict=True):
            if dim not in self.file.dimensions:
                self.file.createDimension(dim, size)
        self.file.createVariable(name, values.dtype.str[1:], dims)[:] = values
        self.file[name].setncatts(attrs)

    def write(self, name: str, layer: xr.Variable, block: Block) -> None:
        """Write one block of a variable."""
        values = layer.values
        with NETCDF_LOCK:
            if name not in self.file.variables:
                self._declare(name, layer)
            _write_block(self.file[name], values, block, _CF_FILL)

    def _declare(self, name: str, layer: xr.Variable) -> None:
        attrs = {key: layer.attrs[key] for key in _KEPT_ATTRS if key in layer.attrs}
        flags = attrs.get("flag_meanings", "").split()
        variable = _create(self.file, name, layer, self.chunks, None if flags else _CF_FILL)
        attrs["coverage_content_type"] = "qualityInformation" if flags else "modelResult"
        if flags:
            attrs["flag_values"] = np.arange(len(flags), dtype="i1")
        if name == "cell_area":
            attrs["standard_name"] = name
        if isinstance(self.grid, Mesh):
            attrs["coordinates"] = "lon lat"
        variable.setncatts(attrs)


def _create(
    file: netCDF4.Dataset,
    name: str,
    layer: xr.Variable,
    chunks: tuple[int, ...],
    fill: np.float32 | None,
) -> netCDF4.Variable:
    """A variable of reals, or with no ``fill`` one of flags."""
    dims = tuple(map(str, layer.dims))
    sizes = [len(file.dimensions[dim]) for dim in dims[-len(chunks) :]]
    chunks = (*[1] * (len(dims) - len(chunks)), *map(min, chunks, sizes))
    kind = "i1" if fill is None else "f4"
    variable = file.createVariable(
        name, kind, dims, compression="zlib", complevel=1, chunksizes=chunks, fill_value=fill
    )
    # Each chunk is written once and whole, and a cache for every variable would add up.
    variable.set_var_chunk_cache(size=0)
    variable.set_auto_maskandscale(False)
    return variable


def _write_block(
    variable: netCDF4.Variable, values: np.ndarray, block: Block, fill: np.float32
) -> None:
    """Chunks with no value are left unwritten, which saves compressing them."""
    known = np.isfinite(values)
    if known.all():
        variable[(..., *block)] = values
    elif values.ndim == len(block) and known.any():
        variable[block] = np.where(known, values, fill)
    elif values.ndim > len(block):
        for row in np.flatnonzero(known.reshape(len(known), -1).any(axis=1)):
            variable[(row, ..., *block)] = np.where(known[row], values[row], fill)


def _windows(store: xr.Dataset, cells_at_once: int = 1) -> Iterator[tuple[Block, xr.Dataset]]:
    """The store in blocks of whole chunks."""
    cells = store.variables["cell_area"]
    side = round(cells_at_once ** (1 / cells.ndim))
    chunks = tuple(chunk * max(1, side // chunk) for chunk in cells.encoding["chunks"])
    for block in blocks_of(cells.shape, chunks):
        yield block, store.isel(dict(zip(cells.dims, block, strict=True)))


def write_cf(
    folder: Path, store: xr.Dataset, grid: TargetGrid, attrs: Mapping[str, Any]
) -> Iterator[Path]:
    """Write every layer to one file in ``folder``, and yield its path."""
    skipped = ("lat", "lon", "quantile")
    coords = {str(n): each for n, each in store.coords.variables.items() if n not in skipped}
    chunks = store.variables["cell_area"].encoding["chunks"]
    with CfFile(folder / NETCDF, grid, chunks, coords, attrs) as file:
        for block, window in _windows(store):
            for name, layer in export_layers(window.load()):
                file.write(name, layer, block)
    yield folder / NETCDF


def write_gridding_machine(
    folder: Path, store: xr.Dataset, reference: Mapping[Any, str], attrs: Mapping[str, Any]
) -> Iterator[Path]:
    """Write a file for each trait under ``folder``, and yield their paths."""
    cited = dict.fromkeys(("authors", "year", "journal", "doi"), "unpublished")
    cited |= {"title": attrs["title"], **reference, "change1": attrs["history"]}
    chunks, fill = store.variables["cell_area"].encoding["chunks"], np.float32("nan")
    (folder / "gridding_machine").mkdir()
    for trait in mapped_traits(store):
        label = _GRIDDING_MACHINE_LABELS.get(trait.name, re.sub("_", "-", trait.name.upper()))
        tag = f"{label}_LEAFSCAPE_{store.sizes['lat'] // 180}X_1Y_V1"
        path = folder / "gridding_machine" / f"{tag}.nc"
        with NETCDF_LOCK, netCDF4.Dataset(path, "w") as file:
            file.setncatts(dict(attrs))
            for name, description in (("lon", "Longitude"), ("lat", "Latitude")):
                file.createDimension(name, store.sizes[name])
                file.createVariable(name, "f4", (name,))[:] = store[name].values
                file[name].setncatts({"unit": "°", "description": description})
            # Julia reverses the dimensions, and so reads (lon, lat), as GriddingMachine expects.
            for name, stored in (("data", f"{trait.name}_mean"), ("std", f"{trait.name}_sd")):
                layer = store.variables[stored]
                variable = _create(file, name, layer, chunks, fill)
                described = {"longname": layer.attrs["long_name"], "unit": layer.attrs["units"]}
                variable.setncatts(described | {"about": attrs["source"]} | cited)
                for block, window in _windows(store[[stored, "cell_area"]], _CELLS_AT_ONCE):
                    _write_block(variable, window.variables[stored].values, block, fill)
        yield path


def write_geotiffs(
    folder: Path, store: xr.Dataset, grid: Grid, attrs: Mapping[str, Any]
) -> Iterator[Path]:
    """Write a file for each layer under ``folder``, with a band a PFT, and yield their paths."""
    # GDAL takes a while to load, and only this format needs it.
    import rasterio
    import rasterio.shutil
    from rasterio.transform import from_bounds
    from rasterio.windows import Window

    (height, width), (south, north, west, east) = grid.shape, grid.box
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
    draft, windows = folder / "draft.tif", list(_windows(store, _CELLS_AT_ONCE))
    for name, corner in export_layers(store.isel(lat=slice(1), lon=slice(1))):
        units, title = (
            corner.attrs.get("model_units", corner.attrs["units"]),
            corner.attrs["long_name"],
        )
        bands = store[f"{corner.dims[0]}_name"].values.tolist() if corner.ndim > 2 else [title]
        path = folder / "geotiff" / f"{name}.tif"
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_MEGABYTES * 2**20):
            with rasterio.open(draft, "w", count=len(bands), **profile) as raster:
                raster.descriptions, raster.units = bands, [units] * len(bands)
                raster.update_tags(**attrs, long_name=title, units=units)
                for (rows, columns), window in windows:
                    values = dict(export_layers(window, [name]))[name].values.astype("f4")
                    from_north = slice(height - rows.stop, height - rows.start)
                    flipped = values.reshape(len(bands), *values.shape[-2:])[:, ::-1]
                    raster.write(flipped, window=Window.from_slices(from_north, columns))
            # Averaged overviews would understate an SD, so they hold real cells instead.
            rasterio.shutil.copy(
                draft, path, driver="COG", compress="DEFLATE", predictor="YES", resampling="NEAREST"
            )
        yield path
