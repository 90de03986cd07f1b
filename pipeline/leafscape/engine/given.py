"""DataFrames and Datasets given to a job from Python, as files that its workers can read."""

import hashlib
import os
import uuid
import warnings
from collections.abc import Mapping
from typing import Any

import dask
import pandas as pd
import xarray as xr

from leafscape.io import files, stores
from leafscape.io.checksums import input_checksum
from leafscape.io.tables import flat_frame

_CHUNK_BYTES = "16MB"


def given_folder(output: str) -> str:
    """Where they are kept. Each is named by its content, so an unchanged one is reused."""
    return files.join(output, files.STATE_FOLDER, "given")


def as_job_value(value: Any, name: str, output: str) -> Any:
    """A Python argument as a job file would give it."""
    if isinstance(value, pd.DataFrame):
        content = flat_frame(value).to_parquet(index=False)
        digest = hashlib.sha256(content).hexdigest()[:16]
        if not files.exists(url := files.join(given_folder(output), digest, f"{name}.parquet")):
            files.write_bytes(url, content)
        return url
    if isinstance(value, xr.DataArray):
        value = value.to_dataset(name=value.name or name)
    if isinstance(value, xr.Dataset):
        return _stored(value, name, output)
    if isinstance(value, Mapping):
        return {key: as_job_value(item, name, output) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_job_value(item, name, output) for item in value]
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _stored(dataset: xr.Dataset, name: str, output: str) -> str:
    dataset = stores.storable(stores.numbered_view(dataset).drop_encoding())
    dataset.attrs = stores.plain(dataset.attrs)
    with dask.config.set({"array.chunk-size": _CHUNK_BYTES}):
        for key, variable in list(dataset.variables.items()):
            if key in dataset.indexes:
                continue
            if key in dataset.coords or variable.dtype.kind == "T" or not variable.size:
                dataset[key] = variable.compute()
            else:  # Zarr needs even chunks, and a library's rows must each lie in one
                sizes = {dim: max(sizes) for dim, sizes in variable.chunksizes.items()}
                whole = {dim: -1 if n else "auto" for n, dim in enumerate(variable.dims)}
                dataset[key] = variable.chunk(sizes or whole)
    draft = files.join(given_folder(output), uuid.uuid4().hex)
    with warnings.catch_warnings(action="ignore"):
        dataset.to_zarr(stores.location(draft), zarr_format=3, write_empty_chunks=True)
    stem = dataset.attrs.get("leafscape_store", name)
    url = files.join(given_folder(output), input_checksum(draft)[:16], f"{stem}.zarr")
    if not files.exists(files.join(url, stores.ROOT_METADATA)):
        for entry in sorted(files.walk(draft), key=lambda each: each.name == stores.ROOT_METADATA):
            files.move(entry.url, files.join(url, entry.name))
    files.remove(draft)
    return url
