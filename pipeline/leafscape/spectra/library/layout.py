"""Laying out spectra.zarr."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.engine.context import Context
from leafscape.io.stores import StoreWriter, Variable
from leafscape.spectra.library.store import KIND, STORE, LibraryFacts

CHUNK_BYTES = 32 * 2**20
_QUANTITIES = {"reflectance": "reflectance, as a fraction", "absorbance": "absorbance, log10(1/R)"}
_RESERVED = ("sample", "wavelength", "sample_name", "replicate_set", "zarr_json", *_QUANTITIES)
_TEXT = np.dtypes.StringDType()


@dataclass(frozen=True)
class LibraryWriter:
    """A library being filled."""

    store: StoreWriter
    quantity: str
    variables: dict[str, str]
    """The stored name of each column."""

    def write_spectra(self, rows: slice, spectra: np.ndarray) -> None:
        """Write the spectra of whole chunks."""
        self.store.write(self.quantity, spectra, sample=rows)

    def write_descriptions(
        self, rows: slice, names: np.ndarray, replicate_sets: np.ndarray, columns: Any
    ) -> None:
        """Write all else that is known of the rows of whole chunks."""
        self.store.write("sample_name", names, sample=rows)
        self.store.write("replicate_set", replicate_sets, sample=rows)
        for column, variable in self.variables.items():
            self.store.write(variable, columns[column], sample=rows)


def rows_per_chunk(bands: int) -> int:
    """How many spectra make a chunk. It depends on nothing else, so results do not either."""
    return max(1, min(CHUNK_BYTES // (8 * bands), 50_000))


def create_library(
    ctx: Context,
    facts: LibraryFacts,
    names: np.ndarray,
    chunk_rows: int,
    dtype: Any = np.float64,
    units: Mapping[str, str] | None = None,
) -> LibraryWriter:
    """Lay out the step's spectra.zarr for rows with these sample names."""
    rows = (chunk_rows,)
    variables = {
        facts.quantity: Variable(
            ("sample", "wavelength"), dtype, (chunk_rows, -1), "1", _QUANTITIES[facts.quantity]
        ),
        "sample_name": Variable(("sample",), _TEXT, rows, "", "name that replicates share"),
        "replicate_set": Variable(("sample",), np.int64, rows, "1", "rows never split by a fold"),
    }
    stored = _stored_names(facts.columns)
    for column, name in stored.items():
        kind = np.float64 if column in facts.numeric else _TEXT
        variables[name] = Variable(("sample",), kind, rows, (units or {}).get(column, ""), column)
    coords = {
        "sample": unique_labels(names),
        "wavelength": xr.Variable(
            "wavelength", facts.wavelengths, {"units": "nm", "long_name": "wavelength"}
        ),
    }
    attrs = {"source": facts.source, "columns": list(stored.values())}
    store = ctx.create_store(STORE, KIND, coords=coords, variables=variables, attrs=attrs)
    return LibraryWriter(store, facts.quantity, stored)


def unique_labels(names: np.ndarray) -> np.ndarray:
    """Number the rows that share a name: ``oak#1``, ``oak#2``."""
    labels = pd.Series(names, dtype="str")
    while (shared := labels.duplicated(keep=False)).any():
        repeated = labels[shared]
        labels[shared] = repeated + "#" + (repeated.groupby(repeated).cumcount() + 1).astype("str")
    return labels.to_numpy(dtype=object)


def _stored_names(columns: list[str]) -> dict[str, str]:
    """Names that are safe as folder names on any file system, and differ in more than case."""
    taken, stored = set(_RESERVED), {}
    for column in columns:
        name = re.sub(r"[^A-Za-z0-9]+", "_", column).strip("_")[:80] or "column"
        while name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        stored[column] = name
    return stored
