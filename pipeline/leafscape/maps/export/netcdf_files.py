"""Gridded exports as netCDF: one CF file, or GriddingMachine's file for each trait."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr

from leafscape.geo.target_grids import RectangularGrid, TargetGrid
from leafscape.maps.export.gridded_layers import GriddedLayer, gridded_layers
from leafscape.maps.export.names import NETCDF
from leafscape.maps.layout import mapped_traits, pft_names

# Fortran models test for a large fill value more often than for NaN.
_CF_FILL = np.float32(1e36)
_GRIDDING_MACHINE_LABELS = {"leaf_n": "LNC", "leaf_p": "LPC"}


def write_cf(
    folder: Path, store: xr.Dataset, grid: TargetGrid, attrs: Mapping[str, str]
) -> Iterator[Path]:
    """Write every layer to one CF 1.8 file in ``folder``, and yield its path."""
    with netCDF4.Dataset(folder / NETCDF, "w", format="NETCDF4_CLASSIC") as file:
        file.setncatts({"Conventions": "CF-1.8", **attrs})
        _write_axes(file, grid)
        _write_pfts(file, pft_names(store))
        placed = [] if isinstance(grid, RectangularGrid) else ["lon", "lat"]
        for layer in gridded_layers(store).values():
            variable = _write_layer(file, layer.name, layer, store, _CF_FILL)
            variable.setncatts({"units": layer.units, "long_name": layer.long_name})
            if placed:
                variable.coordinates = " ".join(placed)
        file["cell_area"].standard_name = "cell_area"
    yield folder / NETCDF


def _write_axes(file: netCDF4.Dataset, grid: TargetGrid) -> None:
    for dim, size in zip(grid.dims, grid.shape, strict=True):
        file.createDimension(dim, size)
    for name, coordinate in grid.coords().items():
        file.createVariable(name, "f8", tuple(map(str, coordinate.dims)))[:] = coordinate.values
        file[name].setncatts(coordinate.attrs)
    if isinstance(grid, RectangularGrid):
        file.createDimension("bounds", 2)
        for name, bounds in (("lat", grid.lat_bounds), ("lon", grid.lon_bounds)):
            file.createVariable(f"{name}_bounds", "f8", (name, "bounds"))[:] = bounds
            file[name].bounds = f"{name}_bounds"


def _write_pfts(file: netCDF4.Dataset, names: list[str]) -> None:
    """Numbers are the coordinate, which cdo reads as levels; it fails on text."""
    encoded = np.array([name.encode() for name in names])
    file.createDimension("pft", len(names))
    file.createDimension("name_length", encoded.itemsize)
    numbers = file.createVariable("pft", "i4", ("pft",))
    numbers[:] = np.arange(1, len(names) + 1)
    numbers.setncatts({"long_name": "plant functional type", "units": "1"})
    text = file.createVariable("pft_name", "S1", ("pft", "name_length"))
    text[:] = encoded.view("S1").reshape(len(names), -1)
    text.long_name = "name of the plant functional type"


def _write_layer(
    file: netCDF4.Dataset, name: str, layer: GriddedLayer, store: xr.Dataset, fill: np.float32
) -> netCDF4.Variable:
    cells = store["cell_area"]
    dims, chunks = tuple(map(str, cells.dims)), cells.encoding["chunks"]
    if layer.by_pft:
        dims, chunks = ("pft", *dims), (1, *chunks)
    variable = file.createVariable(
        name, "f4", dims, compression="zlib", complevel=1, chunksizes=chunks, fill_value=fill
    )
    # Each chunk is written once and whole, and a cache for every variable would add up.
    variable.set_var_chunk_cache(size=0)
    for block, values in layer.blocks(store):
        if np.isfinite(values).any():
            variable[(..., *block)] = np.where(np.isfinite(values), values, fill)
    return variable


def write_gridding_machine(
    folder: Path, store: xr.Dataset, reference: Mapping[str, str], attrs: Mapping[str, str]
) -> Iterator[Path]:
    """Write a file for each trait under ``folder``, and yield their paths."""
    layers = gridded_layers(store)
    cited = dict.fromkeys(("authors", "year", "journal", "doi"), "unpublished")
    cited |= {"title": attrs["title"], **reference}
    (folder / "gridding_machine").mkdir()
    for trait in mapped_traits(store):
        label = _GRIDDING_MACHINE_LABELS.get(trait.name, re.sub("_", "-", trait.name.upper()))
        tag = f"{label}_LEAFSCAPE_{store.sizes['lat'] // 180}X_1Y_V1"
        path = folder / "gridding_machine" / f"{tag}.nc"
        with netCDF4.Dataset(path, "w") as file:
            file.setncatts(dict(attrs))
            for name, description in (("lon", "Longitude"), ("lat", "Latitude")):
                file.createDimension(name, store.sizes[name])
                file.createVariable(name, "f4", (name,))[:] = store[name].values
                file[name].setncatts({"unit": "°", "description": description})
            # Julia reverses the dimensions, and so reads (lon, lat), as GriddingMachine expects.
            for name, moment in (("data", "mean"), ("std", "sd")):
                layer = layers[f"{trait.name}_{moment}"]
                _write_layer(file, name, layer, store, np.float32("nan")).setncatts(
                    {"longname": layer.long_name, "unit": layer.units, "about": attrs["source"]}
                    | cited
                    | {"change1": attrs["history"]}
                )
        yield path
