"""`Library`: the one way in which other features reach spectra, in a store or in a Dataset."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.engine.step import Planned
from leafscape.errors import InputError
from leafscape.io import access, cells, files, stores
from leafscape.io.tables import Table
from leafscape.spectra.library.kernels import replicates as replicate_sets
from leafscape.spectra.library.kernels.quantity import HIGHEST_FRACTION
from leafscape.spectra.pretreat.kernels import detectors

KIND = "spectra"
STORE = "spectra.zarr"
POINTER = "spectra_location.json"
"""Stands in a step's folder for a large store that lies elsewhere."""
QUANTITIES = ("reflectance", "absorbance")
OWN_VARIABLES = ("sample", "wavelength", "sample_name", "replicate_set", *QUANTITIES)
_SPREAD_CHUNKS, _FOREIGN_CHUNK_ROWS = 4, 2000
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
    censored_columns: list[str] = field(default_factory=list, kw_only=True)
    """The numeric columns in which a laboratory gave a limit for some values."""
    corrected_seams: list[float] = field(default_factory=list, kw_only=True)
    """The seams, in nm, at which steps between detectors were removed; empty if none were."""
    seams: list[float] = field(default_factory=list, kw_only=True)
    """Where the detectors are known to meet, whether or not their steps were removed."""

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
    """A finished library. On a store it holds no data, so it is cheap to send to workers."""

    url: str
    chunk_rows: int
    variables: list[str]
    """The stored name of each column."""
    censoring: dict[str, str] = field(default_factory=dict)
    """For each column with censored cells, the variable that holds their text."""
    pending_seams: list[float] = field(default_factory=list)
    """Seams whose steps are removed as the spectra are read."""
    held: xr.Dataset | None = field(default=None, compare=False, repr=False)
    """The Dataset that the library stands on, if it has no ``url``."""
    is_foreign: bool = False
    """Whether the store is a caller's Dataset, which is not laid out as leafscape's are."""

    @functools.cached_property
    def _beneath(self) -> xr.Dataset | None:
        return _tidied(_open_any(self.url)) if self.is_foreign else self.held

    def dataset(self) -> xr.Dataset:
        """The Dataset or the store beneath, the latter as Dask arrays."""
        if self.held is not None:
            return self.held
        return _tidied(_open_any(self.url, {})) if self.is_foreign else _open_any(self.url, {})

    def with_steps_removed(self, seams: Sequence[float]) -> "Library":
        """The library as a model fitted on scans corrected at ``seams`` needs it.

        The scans may come from another instrument, so their own seams count where they are known.
        """
        if not len(seams) or self.corrected_seams:
            return self
        merged = detectors.merge_seams(self.wavelengths, self.seams, seams)
        return replace(self, corrected_seams=merged, pending_seams=merged)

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
        spectra = self._read(rows)
        # Stores were checked when they were written, but a Dataset may be anyone's.
        is_unchecked = self._beneath is not None and self.quantity == "reflectance"
        if is_unchecked and 4 * (spectra[:100] > HIGHEST_FRACTION).sum() > spectra[:100].size:
            raise InputError(f"{self.source}: `reflectance` must be a fraction; is it in percent?")
        if self.pending_seams:
            return detectors.remove_steps(
                spectra, self.wavelengths, self.pending_seams, self.quantity
            )
        return spectra

    def _read(self, rows: slice | np.ndarray | None) -> np.ndarray:
        array = self._array(self.quantity)
        if rows is None or isinstance(rows, slice):
            # Callers may change what they read, which must not reach a caller's Dataset.
            copy = None if self._beneath is None else True
            return np.array(np.asarray(array[rows or slice(None)]), float, copy=copy, order="C")
        rows = np.arange(self.rows)[rows]
        spectra = np.empty((len(rows), len(self.wavelengths)))
        chunk_of_row = rows // self.chunk_rows
        for chunk in np.unique(chunk_of_row):
            wanted, start = chunk_of_row == chunk, int(chunk) * self.chunk_rows
            stored = np.asarray(array[start : start + self.chunk_rows])
            spectra[wanted] = stored[rows[wanted] - start]
        return spectra

    def labels(self, rows: slice = slice(None)) -> np.ndarray:
        """The unique label of each row."""
        return _column(self._array("sample")[rows])

    def stored_labels(self) -> np.ndarray:
        """As :meth:`labels`, in the type that they are held in."""
        return np.asarray(self._array("sample")[:])

    def names(self) -> np.ndarray:
        """The name of each row's sample, which its replicates share."""
        return self._whole("sample_name")

    def values(self, column: str) -> np.ndarray:
        """A column as floats if it is numeric, or else as text."""
        column = self.require(column)
        values = self._whole(self.variables[self.columns.index(column)])
        if column not in self.numeric:
            return values
        return numbers_beside_limits(values) if values.dtype == object else values.astype(float)

    def censored(self, column: str) -> np.ndarray:
        """Each row's text where a laboratory gave a limit (``<0.1``, ``n.d.``), or else ""."""
        if variable := self.censoring.get(self.require(column)):
            return cells.censored(self._whole(variable))
        return np.full(self.rows, "", dtype=object)

    def numbers(self, column: str) -> np.ndarray:
        """A column as floats, NaN where it is missing or censored."""
        try:
            return numbers_beside_limits(self.values(column))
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
        return pd.DataFrame({name: self.values(name) for name in self.columns}, range(self.rows))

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

    def _array(self, name: str) -> Any:
        if self._beneath is not None:
            return self._beneath[name].variable
        return stores.open_array(self.url, name)

    def _whole(self, name: str) -> np.ndarray:
        return _column(self._array(name)[:])


def _column(stored: Any) -> np.ndarray:
    values = np.array(stored)
    if values.dtype.kind in "fiu":
        return values
    if values.dtype.kind in "TU":
        return values.astype(object)
    return np.array([cells.as_text(cell) for cell in pd.Series(values).tolist()], dtype=object)


def numbers_beside_limits(texts: np.ndarray) -> np.ndarray:
    """Text as floats, NaN where it is missing or censored. Raises CellError for other words."""
    if texts.dtype != object:
        return texts
    return cells.as_numbers(np.where(cells.censored(texts) == "", texts, ""), set)


def _is_censored_text(variable: xr.DataArray) -> bool:
    """Whether a column of text is one of laboratory values, but for its censored cells."""
    texts = pd.unique(_column(variable))
    try:
        return bool(cells.censored(texts).any() and np.isfinite(numbers_beside_limits(texts)).any())
    except cells.CellError:
        return False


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
    dataset = _open_any(url := find_library(url) or url, indexed=False)
    spectra = dataset[_quantity_of(dataset)]
    is_own = (
        {"sample", "wavelength", "sample_name", "replicate_set"} <= set(dataset.variables)
        and spectra.dims == ("sample", "wavelength")
        and dataset["wavelength"].to_index().is_monotonic_increasing
        and dataset["sample"].dtype.kind in "OTU"
        and stores.store_kind(url) == KIND
    )
    if is_own:
        return _describe(dataset, url, spectra.encoding["chunks"][0])
    foreign = _tidied(_open_any(url))
    return replace(_describe(foreign, url, _FOREIGN_CHUNK_ROWS, True), is_foreign=True)


def _open_any(url: str, chunks: Any = None, indexed: bool = True) -> xr.Dataset:
    """A library's store, or a Zarr store of spectra that something else wrote."""
    if not stores.store_kind(url) and any(files.exists(files.join(url, q)) for q in QUANTITIES):
        access.require_readable(url)
        # A store of leafscape's own has no root until it is whole, and open_store says so.
        if any(files.exists(files.join(url, root)) for root in (stores.ROOT_METADATA, ".zgroup")):
            return xr.open_zarr(stores.location(url), chunks=chunks, consolidated=False)
    return stores.open_store(url, KIND, chunks, indexed=indexed)


def library_on(dataset: xr.Dataset, chunk_rows: int) -> Library:
    """A library on a caller's Dataset, which may be lazy, cut down, transposed or added to."""
    dataset = _tidied(dataset)
    return replace(_describe(dataset, "", chunk_rows, True), held=dataset)


def _tidied(dataset: xr.Dataset) -> xr.Dataset:
    spectra = dataset[_quantity_of(dataset)]
    if set(spectra.dims) != {"sample", "wavelength"} or "wavelength" not in dataset.coords:
        raise InputError(
            f"the Dataset: {spectra.name} needs the dimensions sample and wavelength, the latter "
            f"with a coordinate in nm, but has {', '.join(map(str, spectra.dims))}"
        )
    if not spectra.size:
        raise InputError("the Dataset: it holds no spectra")
    dataset = dataset.transpose("sample", "wavelength", ...)
    if not dataset.indexes["wavelength"].is_monotonic_increasing:
        dataset = dataset.sortby("wavelength")
    rows = np.arange(1, dataset.sizes["sample"] + 1)
    labels = as_texts(_column(dataset["sample"] if "sample" in dataset.coords else rows * 1.0))
    labels = labels.astype(str).astype(object)
    names = as_texts(_column(dataset["sample_name"])) if "sample_name" in dataset else labels
    sets = pd.factorize(_column(dataset["replicate_set"]) if "replicate_set" in dataset else names)[
        0
    ]
    return dataset.assign_coords(sample=labels).assign(
        sample_name=("sample", names),
        replicate_set=("sample", replicate_sets.link(sets, pd.factorize(names)[0])),
    )


def _quantity_of(dataset: xr.Dataset) -> str:
    if found := [name for name in QUANTITIES if name in dataset]:
        return found[0]
    raise InputError("the Dataset: it needs a variable named reflectance or absorbance")


def _describe(dataset: xr.Dataset, url: str, chunk_rows: int, is_callers: bool = False) -> Library:
    listed = [name for name in np.atleast_1d(dataset.attrs.get("columns", [])) if name in dataset]
    notes = {name: dataset[name].attrs.get("ancillary_variables") for name in listed}
    known = {*OWN_VARIABLES, *listed, *notes.values()}
    variables = {dataset[name].attrs.get("long_name", name): str(name) for name in listed} | {
        str(name): str(name)
        for name, variable in dataset.variables.items()
        if variable.dims == ("sample",) and name not in known
    }
    numeric, censoring = [], {}
    # Stores of the first release, and callers' Datasets, keep censored cells in a column of text.
    may_be_text = is_callers or "seams" not in dataset.attrs
    for column, name in variables.items():
        is_number = dataset[name].dtype.kind in "fiu"
        if is_number and notes.get(name) in dataset:
            censoring[column] = notes[name]
        elif not is_number and may_be_text and _is_censored_text(dataset[name]):
            censoring[column] = name
        numeric += [column] * (is_number or column in censoring)
    seams = {
        name: np.atleast_1d(dataset.attrs.get(name, [])).astype(float).tolist()
        for name in ("seams", "corrected_seams")
    }
    return Library(
        source=dataset.attrs.get("source", "the Dataset"),
        quantity=_quantity_of(dataset),
        wavelengths=dataset["wavelength"].to_numpy().astype(float),
        rows=dataset.sizes["sample"],
        columns=list(variables),
        numeric=numeric,
        url=url,
        chunk_rows=chunk_rows,
        variables=list(variables.values()),
        censoring=censoring,
        censored_columns=list(censoring),
        units={column: dataset[name].attrs.get("units", "") for column, name in variables.items()},
        seams=seams["seams"],
        corrected_seams=seams["corrected_seams"],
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
