"""Open netCDF, GeoTIFF, ASCII grids and Zarr as latitude-longitude rasters."""

import os
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from leafscape.errors import InputError
from leafscape.geo.headings import GRID_LATITUDE, GRID_LONGITUDE
from leafscape.geo.raster_grid import Raster
from leafscape.io import files, stores

Gridded = str | os.PathLike[str] | xr.Dataset
MAX_SIDE, MAX_LAYERS = 2_000_000, 2_000
_GDAL_DRIVERS = {b"II": "GTiff", b"MM": "GTiff", b"ncols": "AAIGrid", b"NCOLS": "AAIGrid"}
# Files often use these for gaps without saying so.
_UNDECLARED_GAPS = np.array([-999, -999.9, -9999, -9999.9, -99999, -32767, -32768, 65535], "f4")
_NOT_DEGREES = re.compile(r"k?m|(kilo)?met(er|re)s?|rad(ians?)?", re.I)
_RANGE_ATTRS = ("valid_range", "valid_min", "valid_max")
_HUGE = 1e19
# The netCDF library is not safe for two threads at once, even on different files.
NETCDF_LOCK = threading.RLock()


@contextmanager
def open_raster(url: Gridded, variable: str | Sequence[str] | None = None) -> Iterator[Raster]:
    """Open one variable of a gridded file, store or Dataset, without reading its values.

    Parameters
    ----------
    url : path, URL or xarray.Dataset
        netCDF, GeoTIFF, an ASCII grid, Zarr, or the folder of a ``covariates`` step.
    variable : str or sequence of str, optional
        The variable or band, if there are several.

    Yields
    ------
    Raster
        Its layers are the variable's third axis, the bands, or the variables listed.
    """
    source = source_name(url)
    if driver := _gdal_driver(url):
        with _open_image(str(url), driver, source) as raster:
            yield raster if variable is None else _bands(raster, _listed(variable))
    else:
        with open_gridded(url) as dataset:
            yield dataset_raster(dataset, variable, source)


def source_name(url: Gridded) -> str:
    """What messages call it."""
    return "dataset" if isinstance(url, xr.Dataset) else files.redact(str(url))


def raster_variables(url: Gridded) -> list[str]:
    """The names that ``open_raster`` takes as ``variable``."""
    if _gdal_driver(url):
        with open_raster(url) as raster:
            return list(raster.layers)
    with open_gridded(url) as dataset:
        return _on_grid(dataset, *_coordinates(dataset, source_name(url)))


def is_image(url: Gridded) -> bool:
    """Whether a file is a GeoTIFF or an ASCII grid, and so has bands in place of variables."""
    return bool(_gdal_driver(url))


@contextmanager
def open_gridded(url: Gridded) -> Iterator[xr.Dataset]:
    """Open a netCDF file, a Zarr store or the folder of a ``covariates`` step, lazily."""
    if isinstance(url, xr.Dataset):
        yield url
        return
    url = str(url)
    options: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "chunks": None}
    with ExitStack() as stack:
        with _reading(files.redact(url)):
            if not files.is_folder(url):
                path = stack.enter_context(files.local_copy(url))
                stack.enter_context(NETCDF_LOCK)
                dataset = xr.open_dataset(path, engine="netcdf4", cache=False, **options)
                _require_whole(stack.enter_context(dataset), path, files.redact(url))
            elif found := url if stores.store_kind(url) else stores.find_store(url, "covariates"):
                dataset = stores.open_store(found, str(stores.store_kind(found)))
            else:
                dataset = xr.open_zarr(stores.location(url), consolidated=False, **options)
        yield dataset


def _require_whole(dataset: xr.Dataset, path: str, source: str) -> None:
    """The library reads the lost end of a classic netCDF file as zeros."""
    with open(path, "rb") as stream:
        classic, size = stream.read(3) == b"CDF", stream.seek(0, os.SEEK_END)
    stored = ((v.size, v.encoding.get("dtype", v.dtype)) for v in dataset.variables.values())
    if classic and size < sum(count * np.dtype(dtype).itemsize for count, dtype in stored):
        raise InputError(f"{source}: the file is cut short; copy or download it again")


def dataset_raster(
    dataset: xr.Dataset, variable: str | Sequence[str] | None, source: str = "dataset"
) -> Raster:
    """View one or more variables of an open dataset as a raster."""
    lat, lon = _coordinates(dataset, source)
    available = _on_grid(dataset, lat, lon)
    if variable is None and len(available) != 1:
        raise InputError(f"{source}: say which `variable` to use; it has {_some(available)}")
    names = available if variable is None else _listed(variable)
    arrays = [dataset[available[_position(name, available, source)]] for name in names]
    down, across = lat.dims[0], lon.dims[0]
    layers: list[str] = []
    for array in arrays:
        others = [dim for dim in array.dims if dim not in (down, across) and array.sizes[dim] > 1]
        if len(others) > 1:
            raise InputError(
                f"{source}: {array.name} varies along {_some(others)} as well as latitude and "
                f"longitude; reduce it to one such axis"
            )
        _check_size(source, array.sizes[others[0]] if others else 1, lat.size, lon.size)
        with _reading(source):
            layers += _labels(dataset, others[0]) if others else [str(array.name)]

    def fetch(rows: slice, columns: slice) -> np.ndarray:
        with _reading(source):
            parts = [array.variable.isel({down: rows, across: columns}) for array in arrays]
            if any(part.chunks for part in parts):  # together, as they may share their work
                import dask

                parts = list(dask.compute(*parts, scheduler="synchronous"))
            blocks = [_valid(part.load().transpose(..., down, across)) for part in parts]
            return _with_gaps(np.concatenate([b.reshape(-1, *b.shape[-2:]) for b in blocks]))

    raster = Raster.on(source, lat.values, lon.values, fetch, layers)
    return replace(raster, name=str(arrays[0].name), units=str(arrays[0].attrs.get("units", "")))


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        # Not within catch_warnings, which is unsafe where tasks run side by side.
        warnings.filterwarnings("ignore", module="rasterio|xarray.(coding|conventions)|netCDF4")
        with np.errstate(all="ignore"):
            yield
    except (InputError, ConnectionError, TimeoutError):
        raise
    except Exception as error:  # the format libraries raise whatever their parsers raise
        cause = files.redact(str(error))[:200]
        raise InputError(f"{source}: cannot be read as netCDF, GeoTIFF or Zarr: {cause}") from error


def _listed(variable: str | Sequence[str]) -> list[str]:
    return [variable] if isinstance(variable, str) else list(variable)


def _some(names: Sequence[Any]) -> str:
    return ", ".join(map(str, names[:30])) or "none"


def _position(name: str, available: Sequence[str], source: str) -> int:
    matches = [i for i, known in enumerate(available) if known.casefold() == name.casefold()]
    if not matches:
        raise InputError(
            f"{source}: nothing on its grid is named {name!r}; it has {_some(available)}"
        )
    return available.index(name) if name in available else matches[0]


def _check_size(source: str, layers: int, *sides: int) -> None:
    if layers > MAX_LAYERS or max(sides) > MAX_SIDE:
        raise InputError(
            f"{source}: the limits are {MAX_LAYERS:,} layers and {MAX_SIDE:,} cells a side"
        )


def _with_gaps(values: np.ndarray) -> np.ndarray:
    values = np.where(np.abs(values) < _HUGE, values, np.nan).astype(np.float32, copy=False)
    values[np.isin(values, _UNDECLARED_GAPS)] = np.nan
    return values


def _valid(variable: xr.Variable) -> np.ndarray:
    """Values with NaN outside their declared range, which xarray does not apply."""
    attrs, packing = variable.attrs, variable.encoding
    ends = np.asarray(
        attrs.get("valid_range", (attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)))
    )
    if ends.shape != (2,) or ends.dtype.kind not in "fiu" or not np.isfinite(ends).any():
        return variable.values
    # The range of packed integers is given in integers, though some files unpack it.
    declared = (attrs[name] for name in _RANGE_ATTRS if name in attrs)
    if all(np.asarray(end).dtype.kind in "iu" for end in declared):
        ends = np.sort(ends * packing.get("scale_factor", 1) + packing.get("add_offset", 0))
    low, high = ends + np.abs(ends) * [-1e-6, 1e-6]
    return np.where((variable.values < low) | (variable.values > high), np.nan, variable.values)


def _in_degrees(variable: xr.Variable) -> bool:
    """False for projected coordinates, and for the numbers of rows or columns."""
    if units := str(variable.attrs.get("units", "")):
        return not _NOT_DEGREES.fullmatch(units)
    counting = variable.ndim == 1 and variable.dtype.kind in "iu" and 2 < variable.size <= MAX_SIDE
    return not (counting and variable.values[0] in (0, 1) and (np.diff(variable.values) == 1).all())


def _coordinates(dataset: xr.Dataset, source: str) -> tuple[xr.Variable, xr.Variable]:
    """One-dimensional latitudes and longitudes, also where a file repeats them for every cell."""
    variables = {str(name).lower(): v for name, v in dataset.variables.items()}
    with _reading(source):
        # Longitudes may well run 0, 1, 2, so only the latitudes can show it.
        for down, across in (("lat", "lon"), ("latitude", "longitude"), ("y", "x")):
            if down in variables and not _in_degrees(variables[down]):
                del variables[down]
                variables.pop(across, None)
    found = []
    for word, unit, names in (
        ("latitude", "north", GRID_LATITUDE),
        ("longitude", "east", GRID_LONGITUDE),
    ):
        described = [
            v
            for v in variables.values()
            if v.attrs.get("standard_name") == word or str(v.attrs.get("units")).endswith(unit)
        ]
        named = [variables[name] for name in names[:-1] if name in variables]
        candidates = named or described or [variables[n] for n in names[-1:] if n in variables]
        if not candidates or candidates[0].dtype.kind not in "fiu":
            raise InputError(
                f"{source}: found no {word} in degrees among {_some(list(dataset.variables))}"
            )
        _check_size(source, 1, 1, *candidates[0].shape)
        with _reading(source):
            axis = candidates[0].compute()
        for dim in axis.dims:
            if axis.ndim > 1 and np.allclose(axis.max([dim]), axis.min([dim]), atol=1e-4):
                axis = axis.isel({dim: 0})
        found.append(axis)
    lat, lon = found
    if lat.ndim != 1 or lon.ndim != 1 or lat.dims == lon.dims:
        raise InputError(
            f"{source}: its cells do not lie along latitudes and longitudes; regrid it first, "
            f"for example with `cdo remapcon,global_0.5`"
        )
    return lat, lon


def _on_grid(dataset: xr.Dataset, lat: xr.Variable, lon: xr.Variable) -> list[str]:
    return [
        str(name)
        for name, array in dataset.data_vars.items()
        if {*lat.dims, *lon.dims} <= set(array.dims)
        and array.dtype.kind in "fiub"
        and str(name).lower() not in GRID_LATITUDE + GRID_LONGITUDE
    ]


def _labels(dataset: xr.Dataset, dim: Any) -> list[str]:
    """Names along an axis: a text variable's if there is one, else the axis's own values."""
    texts = [v for v in dataset.variables.values() if v.dims == (dim,) and v.dtype.kind in "OSUT"]
    values = (texts[0] if texts else dataset[dim]).values.tolist()
    shown = (v.decode(errors="replace") if isinstance(v, bytes) else v for v in values)
    return [f"{v:g}" if isinstance(v, int | float) else str(v).strip() for v in shown]


def _gdal_driver(url: Gridded) -> str | None:
    if isinstance(url, xr.Dataset) or files.is_folder(str(url)):
        return None
    with _reading(files.redact(str(url))), files.open_file(str(url)) as stream:
        start = stream.read(16).lstrip()
    return next((name for magic, name in _GDAL_DRIVERS.items() if start.startswith(magic)), None)


@contextmanager
def _open_image(url: str, driver: str, source: str) -> Iterator[Raster]:
    import rasterio
    from rasterio.vrt import WarpedVRT

    filesystem, path = files.locate(str(url))
    opener = None if files.is_local(str(url)) else filesystem
    with ExitStack() as stack:
        with _reading(source):
            # As a Path, a name with `::`, `!` or `?` in it is not taken for a URL.
            name: Any = path if opener else Path(path)
            image = file = stack.enter_context(rasterio.open(name, driver=driver, opener=opener))
            _check_size(source, image.count, *image.shape)
            if image.transform.is_identity:
                raise InputError(f"{source}: the image is not georeferenced")
            if image.crs and not (image.crs.is_geographic and image.transform.is_rectilinear):
                warped = WarpedVRT(image, crs="EPSG:4326", dtype="float32", nodata=np.nan)
                image = stack.enter_context(warped)
            scales, offsets = (np.array(v)[:, None, None] for v in (file.scales, file.offsets))
            layers = [text or str(band) for band, text in enumerate(file.descriptions, start=1)]
            units = file.units[0] or file.tags(1).get("units", "")

        def fetch(rows: slice, columns: slice) -> np.ndarray:
            window = (rows.start, rows.stop), (columns.start, columns.stop)
            with _reading(source):
                stored = image.read(window=window, masked=True, out_dtype="float32")
                return _with_gaps(stored.filled(np.nan)) * scales + offsets

        lat = image.transform.f + image.transform.e * (np.arange(image.height) + 0.5)
        lon = image.transform.c + image.transform.a * (np.arange(image.width) + 0.5)
        stem = files.name_of(source).rpartition(".")[0]
        yield replace(Raster.on(source, lat, lon, fetch, layers), name=stem, units=units)


def _bands(raster: Raster, names: list[str]) -> Raster:
    chosen = [_position(name, raster.layers, raster.source) for name in names]
    return raster.derive(lambda block: block[chosen], names)
