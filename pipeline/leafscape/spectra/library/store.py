"""Reading spectra.zarr: the one way in which other steps reach a spectral library."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import zarr

from leafscape.engine.step import Planned
from leafscape.errors import InputError
from leafscape.io import access, cells, files, stores
from leafscape.io.tables import Table
from leafscape.spectra.library.kernels import replicates as replicate_sets

KIND = "spectra"
STORE = "spectra.zarr"
POINTER = "spectra_location.json"
"""Stands in a step's folder for a large store that lies elsewhere."""
_SPREAD_CHUNKS = 4
SCAN_COUNTERS = ("replicate", "rep", "scan", "scan_number", "repeat", "duplicate", "subsample")


@dataclass(frozen=True)
class LibraryFacts:
    """What is known of a library before it is written."""

    source: str
    quantity: str
    wavelengths: np.ndarray
    rows: int
    columns: list[str]
    numeric: list[str]
    units: dict[str, str] = field(default_factory=dict, kw_only=True)
    """Each column's unit, empty or absent where the source gave none."""
    first_texts: dict[str, str] = field(default_factory=dict, kw_only=True)
    """For columns that are not numeric, where that is known: the first cell that is no number."""

    def find(self, *aliases: str) -> str | None:
        """The column that has the first of these names, whatever its case and punctuation."""
        return self._header().find(*aliases)

    def require(self, *aliases: str) -> str:
        """As :meth:`find`, but it is an error if there is no such column."""
        return self._header().require(*aliases)

    def check_numeric(self, column: str) -> None:
        """Raise an InputError if the column is known to hold text."""
        if column in self.first_texts:
            raise InputError(f"{self.source}, {self.first_texts[column]}")

    def _header(self) -> Table:
        return Table(self.source, dict.fromkeys(self.columns, np.empty(0)), np.empty(0))


@dataclass(frozen=True)
class Library(LibraryFacts):
    """A finished library. It holds no data, so it is cheap to send to workers."""

    url: str
    chunk_rows: int
    variables: list[str]
    """The stored name of each column."""

    def chunks(self) -> list[slice]:
        """The rows of each chunk of the store."""
        return row_chunks(self.rows, self.chunk_rows)

    def spread(self, most: int) -> np.ndarray:
        """Up to ``most`` evenly spaced rows, from few enough chunks to be quick to read."""
        chunks = self.chunks()
        taken = np.unique(np.linspace(0, len(chunks) - 1, _SPREAD_CHUNKS).astype(int))
        rows = np.concatenate([np.arange(chunks[k].start, chunks[k].stop) for k in taken])
        return rows[:: -(-len(rows) // most)]

    def read(self, rows: slice | np.ndarray | None = None) -> np.ndarray:
        """The spectra of these rows as float64, with NaN in gaps."""
        array = self._array(self.quantity)
        if rows is None or isinstance(rows, slice):
            return np.asarray(array[rows or slice(None)], dtype=float)
        rows = np.arange(self.rows)[rows]
        spectra = np.empty((len(rows), len(self.wavelengths)))
        chunk_of_row = rows // self.chunk_rows
        for chunk in np.unique(chunk_of_row):
            wanted, start = chunk_of_row == chunk, int(chunk) * self.chunk_rows
            stored = np.asarray(array[start : start + self.chunk_rows])
            spectra[wanted] = stored[rows[wanted] - start]
        return spectra

    def labels(self) -> np.ndarray:
        """The unique label of each row."""
        return self._whole("sample")

    def names(self) -> np.ndarray:
        """The name of each row's sample, which its replicates share."""
        return self._whole("sample_name")

    def values(self, column: str) -> np.ndarray:
        """A column as it is stored: floats, or text."""
        return self._whole(self.variables[self.columns.index(self.require(column))])

    def numbers(self, column: str) -> np.ndarray:
        """A column as floats, NaN where it is missing."""
        try:
            return cells.as_numbers(self.values(column), set)
        except cells.CellError as error:
            raise InputError(f"{self.source}, {no_number(column, self.labels(), error)}") from None

    def check_numeric(self, column: str) -> None:
        """Raise an InputError if the column holds text."""
        if column not in self.numeric:
            self.numbers(column)

    def text(self, column: str) -> np.ndarray:
        """A column as text, empty where it is missing."""
        return as_texts(self.values(column))

    def metadata(self) -> pd.DataFrame:
        """Every column."""
        columns = dict(zip(self.columns, map(self._whole, self.variables), strict=True))
        return pd.DataFrame(columns, index=range(self.rows))

    def replicates(self, traits: Sequence[str] = (), groups: Sequence[str] = ()) -> np.ndarray:
        """A code for each row; rows with one code must stay in one fold.

        Rows share a code if they have one sample name or one spectrum. With ``traits``, so do
        rows that repeat the same laboratory values and descriptors more exactly than chance would,
        within the columns ``groups``.
        """
        declared = self._whole("replicate_set")
        if not traits or self.names_its_replicates():
            return declared
        descriptors = [
            pd.factorize(self.values(column))[0]
            for column in self.columns
            if column not in self.numeric and not is_scan_counter(column)
        ]
        measured = np.column_stack([self.numbers(trait) for trait in traits])
        shared = replicate_sets.shared_analyses(measured, descriptors)
        return replicate_sets.link(declared, self.crossed(groups) * 2 * self.rows + shared)

    def names_its_replicates(self) -> bool:
        """Whether most rows share a name, so that likeness between two samples is a coincidence."""
        declared = self._whole("replicate_set")
        return bool(2 * (np.bincount(declared)[declared] > 1).sum() > self.rows)

    def crossed(self, columns: Sequence[str]) -> np.ndarray:
        """A code for each row, equal where these columns are; labels of single scans aside."""
        codes = np.zeros(self.rows, dtype=np.int64)
        for column in columns:
            if not replicate_sets.labels_scans(own := pd.factorize(self.text(column))[0]):
                codes = pd.factorize(codes * self.rows + own)[0]
        return codes

    def _array(self, name: str) -> zarr.Array:
        return zarr.open_array(files.join(self.url, name), mode="r", zarr_format=3)

    def _whole(self, name: str) -> np.ndarray:
        values = np.asarray(self._array(name)[:])
        return values.astype(object) if values.dtype.kind in "TU" else values


def is_scan_counter(column: str) -> bool:
    """Whether a column of this name numbers the replicates of a sample."""
    return cells.key(column) in map(cells.key, SCAN_COUNTERS)


def no_number(column: str, labels: np.ndarray, error: cells.CellError) -> str:
    """Say which sample's cell is no number."""
    return f"sample {labels[error.position]!r}, column {column!r}: {error}"


def row_chunks(rows: int, size: int) -> list[slice]:
    """Cut ``rows`` rows into slices of ``size``."""
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


def as_texts(values: Any) -> np.ndarray:
    """Numbers or text as text: 3.0 becomes "3", and NaN becomes empty."""
    values = np.asarray(values)
    if values.dtype.kind != "f":
        return values.astype(object)
    distinct, inverse = np.unique(values, return_inverse=True)
    return np.array([cells.as_text(value) for value in distinct.tolist()], dtype=object)[inverse]


def find_library(url: str) -> str | None:
    """The library store at ``url``, which may be the store, its step's folder or its job's."""
    url = str(url)
    if not files.is_folder(url):
        return None
    if found := stores.find_store(url, KIND):
        return found
    for folder in (url, files.join(url, "library")):
        if files.exists(pointer := files.join(folder, POINTER)):
            return json.loads(files.read_bytes(pointer))["url"]
    return url if url.endswith(".zarr") else None


def open_library(url: str) -> Library:
    """Open a library, checking that it is whole."""
    dataset = stores.open_store(find_library(url) or url, KIND)
    quantity = "reflectance" if "reflectance" in dataset else "absorbance"
    variables = list(dataset.attrs["columns"])
    columns = [dataset[name].attrs["long_name"] for name in variables]
    return Library(
        source=dataset.attrs["source"],
        quantity=quantity,
        wavelengths=dataset["wavelength"].to_numpy(),
        rows=dataset.sizes["sample"],
        columns=columns,
        numeric=[
            c for c, name in zip(columns, variables, strict=True) if dataset[name].dtype == float
        ],
        url=dataset.encoding["source"],
        chunk_rows=dataset[quantity].encoding["chunks"][0],
        variables=variables,
        units={
            dataset[name].attrs["long_name"]: dataset[name].attrs["units"] for name in variables
        },
    )


def describe_library(url: str, planned: Planned) -> LibraryFacts:
    """Describe a library that exists, or that an earlier step of the job will write."""
    facts = planned.facts(url)
    if facts is not None and "library" in facts:
        return facts["library"]
    if facts is None and (found := find_library(url)):
        if not access.lies_in(found, url):
            planned.will_read(found)
        return open_library(url)
    raise InputError(
        f"{files.redact(url)}: this step needs a spectral library. Read the spectra in a "
        f"spectral_library step first, and give this step that step's folder"
    )
