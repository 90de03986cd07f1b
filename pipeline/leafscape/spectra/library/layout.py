"""The variables of a library, laid out in spectra.zarr or in a Dataset."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.io.stores import StoreWriter, Variable, stamp
from leafscape.spectra.library.columns import CENSORED
from leafscape.spectra.library.store import KIND, OWN_VARIABLES, STORE, LibraryFacts

if TYPE_CHECKING:
    from leafscape.engine.context import Context

CHUNK_BYTES = 32 * 2**20
_QUANTITIES = {"reflectance": "reflectance, as a fraction", "absorbance": "absorbance, log10(1/R)"}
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
    ctx: "Context",
    facts: LibraryFacts,
    names: np.ndarray,
    chunk_rows: int,
    dtype: Any = np.float64,
    units: Mapping[str, str] | None = None,
) -> LibraryWriter:
    """Lay out the step's spectra.zarr for rows with these sample names."""
    declared, stored, attrs = _declare(facts, chunk_rows, dtype, units or facts.units)
    store = ctx.create_store(STORE, KIND, _coords(facts, names), declared, attrs)
    return LibraryWriter(store, facts.quantity, stored)


def library_dataset(
    facts: LibraryFacts,
    names: np.ndarray,
    replicate_sets: np.ndarray,
    columns: Mapping[str, np.ndarray],
    spectra: np.ndarray,
) -> xr.Dataset:
    """What a store of these rows would hold."""
    declared, stored, attrs = _declare(facts, facts.rows, spectra.dtype, facts.units)
    values = {facts.quantity: spectra, "sample_name": names, "replicate_set": replicate_sets}
    values |= {name: columns[column] for column, name in stored.items()}
    variables = {
        name: (
            own.dims,
            np.asarray(values[name], object if own.dtype is _TEXT else own.dtype),
            {"units": own.units, "long_name": own.long_name, **own.attrs},
        )
        for name, own in declared.items()
    }
    return xr.Dataset(variables, _coords(facts, names), attrs | stamp(KIND))


def _declare(
    facts: LibraryFacts, chunk_rows: int, dtype: Any, units: Mapping[str, str]
) -> tuple[dict[str, Variable], dict[str, str], dict[str, Any]]:
    """The variables, the variable of each column, and the library's attributes."""
    rows = (chunk_rows,)
    variables = {
        facts.quantity: Variable(
            ("sample", "wavelength"), dtype, (chunk_rows, -1), "1", _QUANTITIES[facts.quantity]
        ),
        "sample_name": Variable(("sample",), _TEXT, rows, "", "name that replicates share"),
        "replicate_set": Variable(("sample",), np.int64, rows, "1", "rows never split by a fold"),
    }
    stored = _stored_names([*facts.columns, *(name + CENSORED for name in facts.censored_columns)])
    for column in facts.columns:
        kind, more = np.float64 if column in facts.numeric else _TEXT, {}
        if limits := stored.get(column + CENSORED):
            meaning = f"what the laboratory gave in place of a value of {column}"
            variables[limits] = Variable(("sample",), _TEXT, rows, "", meaning)
            more = {"ancillary_variables": limits}
        unit = units.get(column, "")
        variables[stored[column]] = Variable(("sample",), kind, rows, unit, column, more)
    attrs = {
        "source": facts.source,
        "columns": [stored[column] for column in facts.columns],
        "seams": facts.seams,
        "corrected_seams": facts.corrected_seams,
    }
    return variables, stored, attrs


def _coords(facts: LibraryFacts, names: np.ndarray) -> dict[str, Any]:
    described = {"units": "nm", "long_name": "wavelength"}
    wavelength = xr.Variable("wavelength", facts.wavelengths, described)
    return {"sample": unique_labels(names), "wavelength": wavelength}


def unique_labels(names: np.ndarray) -> np.ndarray:
    """Number the rows that share a name: ``oak#1``, ``oak#2``."""
    labels = pd.Series(names, dtype="str")
    while (shared := labels.duplicated(keep=False)).any():
        repeated = labels[shared]
        labels[shared] = repeated + "#" + (repeated.groupby(repeated).cumcount() + 1).astype("str")
    return labels.to_numpy(dtype=object)


def _stored_names(columns: list[str]) -> dict[str, str]:
    """Names that are safe as folder names on any file system, and differ in more than case."""
    taken, stored = {*OWN_VARIABLES, "zarr_json"}, {}
    for column in columns:
        name = re.sub(r"[^A-Za-z0-9]+", "_", column).strip("_")[:80] or "column"
        while name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        stored[column] = name
    return stored
