"""Reading spectra into a library: the public function, and the second pass that the step shares."""

import hashlib
import json
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.engine.runner import Runner, current_runner, log
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.spectra.library.catalogue import Catalogue, catalogue_files, catalogue_library
from leafscape.spectra.library.gathering import Scans
from leafscape.spectra.library.kernels import replicates
from leafscape.spectra.library.layout import LibraryWriter, library_dataset, rows_per_chunk
from leafscape.spectra.library.settings import LibrarySettings
from leafscape.spectra.library.store import (
    QUANTITIES,
    Library,
    find_library,
    library_on,
    open_library,
    row_chunks,
)
from leafscape.spectra.library.survey import Survey, list_source, survey_files, survey_table


def read_spectra(source: Any, *, metadata: Any = None, **settings: Any) -> xr.Dataset:
    """Read tables or instrument files of spectra. Nothing is written.

    Parameters
    ----------
    source : str, path, DataFrame or Dataset
        Whatever the step ``spectral_library`` reads: a table, an instrument's file, a folder of
        either, ``public:NAME`` or a stored library.
    metadata : str, path or DataFrame, optional
        A table of traits and groups, joined by the file's or the sample's name.
    **settings
        Other settings of that step, such as ``values``, ``sample_column``, ``average``,
        ``correct_steps`` and ``spacing``.

    Returns
    -------
    xarray.Dataset
        The variables of ``spectra.zarr``: ``reflectance`` (a fraction) or ``absorbance`` by
        ``sample`` and ``wavelength`` (nm), and every other column by ``sample``. What was not
        read is listed in ``attrs["left_out"]``. A stored library that needs no change stays lazy.

    Raises
    ------
    InputError
        If the source cannot be read, or does not show what its values are.

    Examples
    --------
    >>> leaves = read_spectra("public:spectra/ely2019.csv")
    >>> leaves["reflectance"].shape
    (178, 1901)
    """
    runner = current_runner()
    source, metadata = _located(source, runner), _located(metadata, runner)
    named = {"source": source, "metadata": metadata}
    named = {key: _name_of(value) for key, value in named.items() if value is not None}
    options = LibrarySettings.checked(**named, **settings)
    if (library := stored_library(source, options)) and not options.alters_a_store:
        return library.dataset()
    with runner.listing_omissions():
        catalogue = catalogue_source(runner, library or source, metadata, options)
    for warning in catalogue.findings.warnings:
        log.warning(warning)
    rows = fill_rows(runner, catalogue)
    described = catalogue.facts, catalogue.names, rows.replicate_sets, catalogue.columns
    return runner.annotated(library_dataset(*described, rows.spectra))


def as_library(source: Any, runner: Runner | None = None) -> Library:
    """A ``Library`` on a Dataset, a DataArray, a store, or whatever ``read_spectra`` reads.

    ``runner`` is given the spectra's credits, and what was left out if they are read just now.
    """
    if isinstance(source, Library):
        return source
    if isinstance(source, xr.DataArray):
        if source.name not in QUANTITIES:
            raise InputError("the DataArray: name it reflectance or absorbance, with .rename")
        source = source.to_dataset()
    if isinstance(source, str | os.PathLike) and find_library(url := files.absolute(source)):
        return open_library(url)
    dataset = source if isinstance(source, xr.Dataset) else read_spectra(source)
    if runner:
        for credit in dataset.attrs.get("credits", "").splitlines():
            runner.credit(credit)
        for row in json.loads("[]" if dataset is source else dataset.attrs["left_out"]):
            runner.leave_out(**row)
    return library_on(dataset, rows_per_chunk(max(1, dataset.sizes.get("wavelength", 1))))


def _located(source: Any, runner: Runner) -> Any:
    """A path or public name as a location that exists, and a frame with its row names a column."""
    if isinstance(source, pd.DataFrame):
        has_names = source.index.names == [None] and source.index.inferred_type == "string"
        return source.rename_axis("sample_name") if has_names else source
    if source is None or isinstance(source, xr.Dataset | xr.DataArray):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"need a file, a folder or a DataFrame, found a {type(source).__name__}")
    return runner.locate(source)


def _name_of(source: Any) -> str:
    return source if isinstance(source, str) else f"the {type(source).__name__}"


def stored_library(source: Any, settings: LibrarySettings) -> Library | None:
    """The source as a library, if it is one already."""
    if isinstance(source, pd.DataFrame) or (isinstance(source, str) and not find_library(source)):
        return None
    library = as_library(source)
    if settings.values not in (None, library.quantity):
        raise InputError(
            f"{files.redact(settings.source)} holds {library.quantity}, but `values` is "
            f"{settings.values}; leave it unset for a library"
        )
    return library


def catalogue_source(
    runner: Runner,
    source: Library | pd.DataFrame | str,
    metadata: Any,
    settings: LibrarySettings,
    scratch: str | None = None,
) -> Catalogue:
    """Survey and catalogue a source, with its spectra in ``scratch`` or else in memory."""
    if isinstance(source, Library):
        catalogue = catalogue_library(settings, metadata, source)
    elif isinstance(source, pd.DataFrame):
        survey = survey_table(source, settings.source, settings)
        catalogue = catalogue_files(settings, metadata, survey)
    else:
        listing, survey = list_source(source, settings.metadata), Survey()
        shared = {"settings": settings, "scratch": scratch}
        for part in runner.map(survey_files, listing.tasks(), "reading", "batches", shared):
            survey.add(part)
        survey.left_out += listing.left_out
        catalogue = catalogue_files(settings, metadata, survey)
    if left_out := list(dict.fromkeys(catalogue.findings.left_out)):
        runner.leave_out(*zip(*left_out, strict=True))
    return catalogue


@dataclass(frozen=True)
class Rows:
    """What the second pass found of each row. ``spectra`` is empty if they went to a store."""

    spectra: np.ndarray
    contents: np.ndarray
    """A hash of the spectrum."""
    missing_bands: np.ndarray
    dark_bands: np.ndarray
    replicate_sets: np.ndarray


def fill_rows(runner: Runner, catalogue: Catalogue, writer: LibraryWriter | None = None) -> Rows:
    """Make each row's spectrum from its scans, and give it to ``writer`` if there is one."""
    size = rows_per_chunk(len(catalogue.facts.wavelengths))
    tasks = _tasks(np.arange(len(catalogue.row_of_scan)), catalogue.row_of_scan, size)
    shared = {"scans": catalogue.scans, "writer": writer}
    # Spectra that are in memory are not worth sending to workers and back.
    chunks = (runner if writer else Runner()).map(fill_chunk, tasks, "writing", "chunks", shared)
    spectra, contents, gaps, dark = (np.concatenate(parts) for parts in zip(*chunks, strict=True))
    sets = replicates.link(pd.factorize(catalogue.names)[0], contents)
    return Rows(spectra, contents, gaps, dark, sets)


def _tasks(scans: np.ndarray, groups: np.ndarray, size: int) -> list[tuple]:
    """For each run of ``size`` groups: its slice, its scans, and their groups within the run."""
    order = np.argsort(groups // size, kind="stable")
    runs = row_chunks(int(groups.max()) + 1, size)
    members = np.split(order, np.cumsum(np.bincount(groups // size))[:-1])
    return [
        (run, scans[own], groups[own] - run.start) for run, own in zip(runs, members, strict=True)
    ]


def fill_chunk(task: tuple, scans: Scans, writer: LibraryWriter | None) -> tuple[np.ndarray, ...]:
    """One chunk's part of ``Rows``."""
    rows, members, groups = task
    if len(members) == rows.stop - rows.start:
        spectra = scans.read(members[np.argsort(groups)])
    else:
        count, total, _ = _moments(scans, members, groups, logarithm=False)
        spectra = total / np.where(count > 0, count, np.nan)
    if writer:
        writer.write_spectra(rows, spectra)
    hashes = b"".join(hashlib.sha256(row.tobytes()).digest()[:8] for row in spectra)
    dark = (spectra <= 0).sum(axis=1) * (scans.quantity == "reflectance")
    kept = np.empty(0) if writer else spectra
    return kept, np.frombuffer(hashes, np.int64), np.isnan(spectra).sum(axis=1), dark


def _moments(scans: Scans, rows: np.ndarray, groups: np.ndarray, logarithm: bool) -> np.ndarray:
    """``group_moments`` of any number of scans, read a chunk's worth at a time."""
    total = np.zeros((3, groups.max() + 1, len(scans.wavelengths)))
    for part in row_chunks(len(rows), rows_per_chunk(len(scans.wavelengths))):
        values = scans.read(rows[part])
        if logarithm and scans.quantity == "reflectance":
            values = -np.log10(np.where(values > 0, values, np.nan))
        total += replicates.group_moments(values, groups[part], total.shape[1])
    return total


def compare_scans(runner: Runner, catalogue: Catalogue) -> pd.DataFrame:
    """How far the scans of each sample differ, for the samples that have several."""
    names, scans = pd.Series(catalogue.names[catalogue.row_of_scan]), catalogue.scans
    repeated = np.flatnonzero(names.duplicated(keep=False))
    groups, samples = pd.factorize(names[repeated])
    differences = np.empty(0)
    if len(repeated):
        tasks = _tasks(repeated, groups, max(1, rows_per_chunk(len(scans.wavelengths)) // 2))
        parts = runner.map(compare_chunk, tasks, "comparing scans", "chunks", {"scans": scans})
        differences = np.concatenate(parts)
    counts = np.bincount(groups)
    return pd.DataFrame({"sample": samples, "scans": counts, "rms_difference": differences})


def compare_chunk(task: tuple, scans: Scans) -> np.ndarray:
    """The RMS difference between the scans of each of some samples."""
    _, members, groups = task
    return replicates.scan_difference(_moments(scans, members, groups, logarithm=True))
