"""Zarr stores: declared once, filled by workers, and readable only when whole."""

import functools
import importlib.util
import itertools
import json
import math
import os
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import dask.array
import numpy as np
import xarray as xr
import zarr
from zarr.codecs import ZstdCodec

from leafscape.errors import InputError, RunError
from leafscape.io import access, files
from leafscape.io.journal import Journal, require_finished
from leafscape.version import __version__

ARCHIVE_ATTRS = {"creator": "creator_name", "license": "license", "id": "id"}
"""The parameters that every job takes for data archives, and their ACDD attributes."""
ROOT_METADATA = "zarr.json"
_WITHHELD_ROOT = "unfinished.json"
_LARGE_BYTES, _PIECE_BYTES = 3_000_000, 8_000_000
# The checksum turns a damaged chunk into an error for every reader, plain xarray included.
_COMPRESSORS = (ZstdCodec(level=1, checksum=True),)
# Zarr skips chunks that hold only the fill value, which would make a lost chunk undetectable.
_EVERY_CHUNK: Any = {"write_empty_chunks": True}


@dataclass(frozen=True)
class Variable:
    """The declaration of one stored array. A chunk size of -1 takes the whole dimension."""

    dims: tuple[str, ...]
    dtype: Any
    chunks: tuple[int, ...]
    units: str
    long_name: str
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Piece:
    """One chunk of a variable."""

    name: str
    region: dict[str, slice]
    values: np.ndarray


@dataclass(frozen=True)
class StoreWriter:
    """A store being filled. It has no root metadata until :meth:`finish`, so nothing opens it."""

    url: str

    def write(self, name: str, values: Any, **region: slice) -> None:
        """Write whole chunks of one variable; dimensions not named are written in full."""
        array = self._array(name).with_config(_EVERY_CHUNK)
        dims = array.metadata.dimension_names  # type: ignore[union-attr]
        if unknown := set(region) - set(dims or ()):
            raise ValueError(f"{name} has no dimension {sorted(unknown)}")
        selection = tuple(region.get(str(dim), slice(None)) for dim in dims or ())
        for part, size, chunk in zip(selection, array.shape, array.chunks, strict=True):
            start, stop, _ = part.indices(size)
            # Two writers of one chunk lose each other's rows without an error.
            if start % chunk or (stop % chunk and stop != size):
                raise ValueError(f"{name}: {part} does not cover whole chunks of {chunk}")
        array[selection] = np.asarray(values).astype(array.dtype, copy=False)

    def read(self, name: str, **region: slice) -> np.ndarray:
        """Read back what has been written of one variable."""
        array = self._array(name)
        dims = array.metadata.dimension_names  # type: ignore[union-attr]
        return np.asarray(array[tuple(region.get(str(dim), slice(None)) for dim in dims or ())])

    def finish(self, **attrs: Any) -> None:
        """Check that every chunk is there, add any last attributes, and let readers in."""
        root = json.loads(files.read_bytes(files.join(self.url, _WITHHELD_ROOT)))
        if absent := missing_chunks(self.url, root):
            raise LostChunksError(f"{files.name_of(self.url)} lacks chunks of {', '.join(absent)}")
        root["attributes"].update(plain(attrs))
        files.write_bytes(files.join(self.url, ROOT_METADATA), json.dumps(root).encode())

    def _array(self, name: str) -> zarr.Array:
        return open_array(self.url, name, "r+")


def location(url: str) -> Any:
    """A store's location for Zarr or xarray, which take ``::`` in plain text for a chained URL."""
    return zarr.storage.LocalStore(url) if files.is_local(str(url)) else url


def open_array(url: str, name: str, mode: Any = "r") -> zarr.Array:
    """One array of a store, with none of the cost of opening the others."""
    access.require_readable(url)
    return zarr.open_array(location(files.join(url, name)), mode=mode, zarr_format=3)


class LostChunksError(RunError):
    """Chunks that were recorded as written are not in the store."""


@functools.cache
def format_version(kind: str) -> int:
    """The format in which this kind of store is written: the one after its last migration."""
    return next(n for n in itertools.count(1) if not importlib.util.find_spec(_migration(kind, n)))


def _migration(kind: str, version: int) -> str:
    return f"leafscape.migrations.{kind.replace('.', '_')}_{version}"


def stamp(kind: str) -> dict[str, Any]:
    """The attributes that make a dataset a store of this kind."""
    return {
        "Conventions": "CF-1.8, ACDD-1.3",
        "leafscape_store": kind,
        "format_version": format_version(kind),
    }


def is_scaffolding(name: str) -> bool:
    """Whether a file of a staged store is left behind when the store is published."""
    return name.endswith((f"/{_WITHHELD_ROOT}", ".partial"))


def plain(value: Any) -> Any:
    """``value`` with NumPy's types replaced by those that JSON knows."""
    return json.loads(json.dumps(value, default=lambda item: item.tolist()))


def create_store(
    url: str,
    kind: str,
    coords: Mapping[Any, Any],
    variables: Mapping[str, Variable],
    attrs: Mapping[str, Any],
    sizes: Mapping[str, int] | None = None,
    whole: Mapping[Any, xr.Variable] | None = None,
) -> StoreWriter:
    """Lay out a store, or take up the one that an interrupted run laid out.

    ``variables`` are left empty, and those in ``whole`` are written now.
    """
    withheld = files.join(url, _WITHHELD_ROOT)
    if not files.exists(withheld):
        known = xr.Dataset(whole, coords, dict(attrs))
        files.write_bytes(withheld, _write(url, kind, known, variables, sizes or {}))
    return StoreWriter(url)


def write_store(url: str, kind: str, dataset: xr.Dataset) -> None:
    """Write a dataset that fits in memory."""
    root = _write(url, kind, dataset.compute(), {}, {})
    files.write_bytes(files.join(url, ROOT_METADATA), root)


def write_all_but_large(url: str, kind: str, dataset: xr.Dataset) -> list[Piece]:
    """Write a dataset but for its large arrays. If it has any, their chunks are returned.

    They are for a :class:`StoreWriter`, which then has to finish the store.
    """
    declared, pieces = {}, []
    for name, array in dataset.data_vars.items():
        is_plain = array.dtype.kind in "fiu" and {"units", "long_name"} <= set(array.attrs)
        if array.nbytes > _LARGE_BYTES and is_plain:
            rows, attrs = max(1, len(array) * _PIECE_BYTES // array.nbytes), dict(array.attrs)
            dims, chunks = tuple(map(str, array.dims)), (rows, *array.shape[1:])
            about = attrs.pop("units"), attrs.pop("long_name"), attrs
            declared[str(name)] = Variable(dims, array.dtype, chunks, *about)
            runs = (slice(at, at + rows) for at in range(0, len(array), rows))
            pieces += [Piece(str(name), {dims[0]: run}, array.values[run]) for run in runs]
    if not declared:
        write_store(url, kind, dataset)
        return []
    rest = {name: dataset[name].variable for name in dataset.data_vars if name not in declared}
    sizes = {str(dim): size for dim, size in dataset.sizes.items()}
    create_store(url, kind, dataset.coords, declared, dataset.attrs, sizes, rest)
    return pieces


def _write(
    url: str,
    kind: str,
    dataset: xr.Dataset,
    declared: Mapping[str, Variable],
    sizes: Mapping[str, int],
) -> bytes:
    """Write a dataset and lay out the declared arrays, and return the root metadata unwritten."""
    dataset = storable(dataset.drop_encoding())
    defaults = {"source": f"leafscape {__version__}", **_extent(dataset)}
    dataset.attrs = plain({**defaults, **dataset.attrs, **stamp(kind)})
    encoding: dict[Any, Any] = {name: {"compressors": _COMPRESSORS} for name in dataset.variables}
    lengths: dict[Any, int] = {**dataset.sizes, **sizes}
    for name, variable in declared.items():
        shape = [lengths[dim] for dim in variable.dims]
        attrs = {"units": variable.units, "long_name": variable.long_name, **variable.attrs}
        placeholder = dask.array.empty(shape, dtype=variable.dtype, chunks=-1)
        dataset[name] = (variable.dims, placeholder, attrs)
        chunks = [
            max(1, size if chunk == -1 else min(chunk, size))
            for chunk, size in zip(variable.chunks, shape, strict=True)
        ]
        encoding[name] = {"compressors": _COMPRESSORS, "chunks": tuple(chunks)}
    contents: dict[str, Any] = {}
    # Not within catch_warnings, which is unsafe where steps run side by side.
    warnings.filterwarnings("ignore", message="Consolidated metadata is currently not part")
    dataset.to_zarr(
        zarr.storage.MemoryStore(contents),
        # Not compute=False, whose lazy result would load `distributed` in every small job.
        chunkmanager_store_kwargs={"scheduler": _computes_nothing},
        encoding=encoding,
        zarr_format=3,
        consolidated=True,
        write_empty_chunks=True,
        safe_chunks=False,
    )
    root = contents.pop(ROOT_METADATA).to_bytes()
    files.remove(url)
    for name, content in contents.items():
        files.write_bytes(files.join(url, name), content.to_bytes())
    return root


def _computes_nothing(graph: Any, keys: Any, **_: Any) -> Any:
    """A Dask scheduler that leaves the declared arrays empty."""
    return [_computes_nothing(graph, each) for each in keys] if isinstance(keys, list) else None


def storable(dataset: xr.Dataset) -> xr.Dataset:
    """A dataset whose text has variable length, the only kind in the Zarr 3 specification."""
    dataset = dataset.copy()
    for name, variable in list(dataset.variables.items()):
        if variable.dtype.kind in "UO":
            text = variable.values.astype(np.dtypes.StringDType())
            dataset[name] = xr.Variable(variable.dims, text, variable.attrs)
    return dataset


def _extent(dataset: xr.Dataset) -> dict[str, Any]:
    """The ACDD attributes of a gridded store: the range of its cells' centres."""
    extent: dict[str, Any] = {}
    for axis, units in (("lat", "degrees_north"), ("lon", "degrees_east")):
        if axis in dataset.indexes and (centres := dataset.indexes[axis]).size:
            described = {"min": centres.min(), "max": centres.max(), "units": units}
            extent |= {f"geospatial_{axis}_{name}": value for name, value in described.items()}
    return extent


def labelled_view(dataset: xr.Dataset) -> xr.Dataset:
    """A store's dataset with its PFTs selected by name; their numbers become ``pft_number``."""
    if "pft" not in dataset.indexes or "pft_name" not in dataset or "pft_number" in dataset:
        return dataset
    names = np.array(dataset["pft_name"].values.tolist(), dtype=object)
    numbers = dataset["pft"].variable.to_base_variable()
    return dataset.assign_coords(pft_number=numbers, pft=("pft", names, {"long_name": "PFT"}))


def numbered_view(dataset: xr.Dataset) -> xr.Dataset:
    """The reverse of :func:`labelled_view`: PFTs as stores hold them."""
    if "pft_number" not in dataset.coords:
        return dataset
    return dataset.assign_coords(pft=dataset["pft_number"].variable).drop_vars("pft_number")


def missing_chunks(url: str, root: Mapping[str, Any]) -> list[str]:
    """The arrays of a store that have fewer chunks than their shape calls for."""
    present: dict[str, int] = {}
    for entry in files.walk(url):
        name, _, key = entry.name.partition("/")
        if key.startswith("c") and not is_scaffolding(key) and entry.size:
            present[name] = present.get(name, 0) + 1
    absent = []
    for name, array in root["consolidated_metadata"]["metadata"].items():
        chunks = array["chunk_grid"]["configuration"]["chunk_shape"]
        counts = (
            -(-size // max(1, chunk)) for size, chunk in zip(array["shape"], chunks, strict=True)
        )
        if present.get(name, 0) < math.prod(counts):
            absent.append(name)
    return absent


def _root(url: str) -> dict[str, Any]:
    """The root metadata of a leafscape store; empty for anything else."""
    try:
        root = json.loads(files.read_bytes(files.join(url, ROOT_METADATA)))
        return root if "leafscape_store" in root["attributes"] else {}
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return {}


def store_attrs(url: str) -> dict[str, Any]:
    """The attributes of the leafscape store at exactly ``url``; empty if there is none."""
    return _root(str(url)).get("attributes", {})


def store_kind(url: str) -> str | None:
    """The kind of the leafscape store at exactly ``url``, or None."""
    return store_attrs(url).get("leafscape_store")


def find_store(url: str, kind: str) -> str | None:
    """The store of this kind at ``url``, which may be the store, its step's folder or its job's."""
    url = str(url)
    for candidate in (url, files.join(url, f"{kind}.zarr")):
        if store_kind(candidate) == kind:
            return candidate
    steps = Journal.read(url).steps
    candidates = [files.join(url, step["name"], f"{kind}.zarr") for step in steps]
    return the_only(url, [candidate for candidate in candidates if store_kind(candidate) == kind])


def the_only(url: str, found: list[str]) -> str | None:
    """The one store that was found at ``url``, if any. Several are an error."""
    if len(found) > 1:
        raise InputError(files.redact(f"{url} holds several; name one of: {', '.join(found)}"))
    return found[0] if found else None


def open_store(
    url: str, kind: str, chunks: Any = None, check: bool = True, indexed: bool = True
) -> xr.Dataset:
    """Open a whole store lazily, in today's format; with ``chunks={}``, as Dask arrays.

    ``check=False`` skips counting the chunks, for tasks that read a store which their step has
    opened already. ``indexed=False`` leaves the coordinates unread.
    """
    if check and access.readable() is None:  # a step's inputs were checked as it was planned
        require_finished(url)
    found = find_store(url, kind)
    shown = files.redact(str(url))
    if found is None:
        other = store_kind(url)
        cause = f"it is a {other} store" if other else "it is absent, unfinished or something else"
        raise InputError(f"{shown}: need a finished {kind}.zarr written by leafscape, but {cause}")
    root = _root(found)
    version, current = root["attributes"].get("format_version"), format_version(kind)
    if version not in range(1, current + 1):
        raise InputError(
            f"{shown}: store format {version} is unknown to this leafscape, which reads format "
            f"{current} and older; upgrade leafscape"
        )
    if check and (absent := missing_chunks(found, root)):
        raise InputError(
            f"{shown}: chunks of {', '.join(absent)} are missing; run its job again to restore them"
        )
    dataset = xr.open_zarr(
        location(found),
        chunks=chunks,
        consolidated=True,
        zarr_format=3,
        create_default_indexes=indexed or version != current,
    )
    dataset.encoding["source"] = found
    if version != current:
        try:
            migrated = importlib.import_module(_migration(kind, version)).migrate(dataset)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{shown}: the store is damaged ({error}); make it again") from error
        dataset = migrated.assign_attrs(stamp(kind))
        dataset.encoding["source"] = found
    return dataset


def provenance_attrs(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """A step's provenance as attributes, flat so that the store converts to netCDF as it is."""
    label = " from SIMULATED data" if provenance["simulated"] else ""
    version = provenance["versions"]["leafscape"]
    job = provenance["job"]
    given = {ARCHIVE_ATTRS[k]: str(v) for k, v in job["parameters"].items() if k in ARCHIVE_ATTRS}
    # As reproducible builds do, so that two runs can be the same byte for byte.
    now = time.gmtime(float(os.environ.get("SOURCE_DATE_EPOCH") or time.time()))
    return {
        "title": job["title"],
        "summary": job.get("description") or job["title"],
        "keywords": "plant traits, leaves, leafscape",
        "date_created": time.strftime("%Y-%m-%d", now),
        "license": "none stated",
        **given,
        "history": f"Written by leafscape {version}, step {provenance['step']}{label}",
        "seed": provenance["seed"],
        "simulated": int(provenance["simulated"]),
        "credits": "\n".join(provenance["credits"]),
        "job": json.dumps(provenance["job"]),
        "input_checksums": json.dumps(provenance["inputs"]),
        "versions": json.dumps(provenance["versions"]),
    }


def provenance_of(url: str) -> dict[str, Any]:
    """The inputs, credits and simulated label that a store records; empty for anything else."""
    attrs = store_attrs(url)
    if not attrs:
        return {}
    return {
        "inputs": json.loads(attrs.get("input_checksums", "{}")),
        "credits": attrs.get("credits", "").splitlines(),
        "simulated": bool(attrs.get("simulated")),
    }
