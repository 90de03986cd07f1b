"""All that is known of a library before its spectra are written: rows, names and columns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.geo.headings import LATITUDE, LONGITUDE
from leafscape.io import cells, files
from leafscape.spectra.library import columns as naming
from leafscape.spectra.library.columns import (
    CENSORED,
    SAMPLE_COLUMNS,
    header_of,
    is_numeric,
    merge_rows,
)
from leafscape.spectra.library.gathering import Scans, gather
from leafscape.spectra.library.joining import join_table
from leafscape.spectra.library.kernels.replicates import laboratory_error
from leafscape.spectra.library.readers.tables import in_file
from leafscape.spectra.library.settings import LibrarySettings
from leafscape.spectra.library.store import (
    SCAN_COUNTERS,
    Library,
    LibraryFacts,
    as_texts,
    is_scan_counter,
    no_number,
    numbers_beside_limits,
)
from leafscape.spectra.library.survey import Block, Survey

_NOT_ANALYSES = {cells.key(name) for name in (*SCAN_COUNTERS, *LATITUDE, *LONGITUDE)}


@dataclass(frozen=True)
class Catalogue:
    """The library's rows. ``scans`` has a row for each scan, and ``row_of_scan`` places it."""

    scans: Scans
    facts: LibraryFacts
    columns: dict[str, np.ndarray]
    """With the text of censored cells, under their column's name and ``CENSORED``."""
    names: np.ndarray
    row_of_scan: np.ndarray
    laboratory_errors: pd.DataFrame
    findings: Survey


def catalogue_files(
    settings: LibrarySettings, metadata: Any, findings: Survey, whole: bool = True
) -> Catalogue:
    """Catalogue what a survey found. ``whole`` is false if it is only a preview."""
    source = files.redact(settings.source)
    with in_file(source):
        scans, frame = gather(findings, settings)
    names = None
    if findings.from_instruments:
        names = naming.file_names(frame)
        if whole:
            frame = frame[[name for name in frame if (as_texts(frame[name]) != "").any()]]
    return _catalogue(settings, metadata, source, scans, frame, names, findings, whole)


def catalogue_library(settings: LibrarySettings, metadata: Any, library: Library) -> Catalogue:
    """Catalogue a library that is to be written again."""
    rows = np.arange(library.rows)
    frame = library.metadata().assign(
        **{name + CENSORED: library.censored(name) for name in library.censored_columns}
    )
    held = library.wavelengths, library.quantity, library.seams
    block = Block(library, *held, rows, frame, np.zeros_like(rows), rows)
    findings = Survey([block], units=dict(library.units))
    with in_file(library.source):
        scans, frame = gather(findings, settings)
    names = library.names()
    made = _catalogue(settings, metadata, library.source, scans, frame, names, findings, True)
    corrected = made.facts.corrected_seams or library.corrected_seams
    return replace(made, facts=replace(made.facts, corrected_seams=corrected))


def _catalogue(
    settings: LibrarySettings,
    metadata: Any,
    source: str,
    scans: Scans,
    frame: pd.DataFrame,
    names: np.ndarray | None,
    findings: Survey,
    whole: bool,
) -> Catalogue:
    header = header_of(frame, source)
    own = [found for column in settings.sample_column if (found := header.find(column))]
    if names is None or own:
        own = own or naming.sample_columns(frame, source)
        names = naming.column_names(frame, own)
    names = naming.apply_pattern(names, settings.sample_pattern, source)
    errors = []
    if metadata is not None:
        joined = join_table(frame, names, own, metadata, settings.join_on, whole)
        findings.left_out += joined.left_out
        findings.notes += joined.notes
        findings.warnings += joined.warnings
        findings.units |= joined.units
        errors += _errors_in(joined.analyses, joined.codes, "repeated rows of the joined table")
        brought = header_of(joined.frame.drop(columns=list(frame)), source).find(*SAMPLE_COLUMNS)
        # A list of files says which sample each is of, in a column that only it has.
        if "file" in frame and brought and brought in joined.analyses and not own:
            own, given = [brought], as_texts(joined.frame[brought])
            names = np.where(given == "", names, given)
        frame = joined.frame
    if not all(map(header.find, settings.sample_column)):
        own = [header_of(frame, source).require(column) for column in settings.sample_column]
        names = naming.column_names(frame, own)
    if own:
        findings.notes.append(f"Samples are named by {' and '.join(own)}.")
    elif names[0] == "1":
        findings.notes.append(
            "No column was taken as the samples' names, so rows are numbered from 1. If some are "
            "replicates, set `sample_column`."
        )
    codes, distinct = pd.factorize(names)
    errors += _errors_in(frame, codes, "rows of one sample")
    frame = _add_means(frame, settings, source, codes, errors)
    if settings.average:
        counters = list(filter(is_scan_counter, frame))
        frame = merge_rows(frame.drop(columns=counters), codes)
        frame["scans_averaged"], names = np.bincount(codes).astype(float), distinct
    frame, censored = naming.split_censored(frame)
    numeric = [name for name in frame if is_numeric(frame[name])]
    return Catalogue(
        scans,
        LibraryFacts(
            source,
            scans.quantity,
            scans.wavelengths,
            len(frame),
            list(frame),
            numeric,
            units=findings.units,
            first_texts=_first_texts(frame.drop(columns=numeric), names),
            censored_columns=list(censored),
            seams=scans.seams,
            corrected_seams=scans.seams if settings.correct_steps else [],
        ),
        {name: frame[name].to_numpy() for name in frame}
        | {name + CENSORED: texts for name, texts in censored.items()},
        names,
        codes if settings.average else np.arange(len(frame)),
        pd.DataFrame(errors, columns=["trait", "sel", "samples", "from"]),
        findings,
    )


def _first_texts(frame: pd.DataFrame, names: np.ndarray) -> dict[str, str]:
    found = {}
    for column in frame:
        try:
            numbers_beside_limits(frame[column].to_numpy(dtype=object))
        except cells.CellError as error:
            found[column] = no_number(column, names, error)
    return found


def _errors_in(frame: pd.DataFrame, codes: np.ndarray, origin: str) -> list[tuple]:
    """The laboratory error of each column whose values differ within samples."""
    if codes.max() + 1 == len(codes):
        return []
    measured = [n for n in frame if is_numeric(frame[n]) and cells.key(n) not in _NOT_ANALYSES]
    errors = [(name, *laboratory_error(frame[name].to_numpy(), codes), origin) for name in measured]
    return [row for row in errors if row[1] > 0]


def _add_means(
    frame: pd.DataFrame, settings: LibrarySettings, source: str, codes: np.ndarray, errors: list
) -> pd.DataFrame:
    header = header_of(frame, source)
    for trait, given in settings.duplicate_analyses.items():
        columns = [header.require(column) for column in given]
        if header.find(trait):
            raise InputError(f"{source}: `duplicate_analyses` would replace the column {trait!r}")
        if texts := [column for column in columns if not is_numeric(frame[column])]:
            raise InputError(f"{source}: the analyses in {texts[0]!r} are not all numbers")
        # Each scan of a sample repeats its analyses, which must count once.
        analyses = frame[columns].groupby(codes).first().to_numpy()
        samples = np.repeat(np.arange(len(analyses)), len(columns))
        errors.append((trait, *laboratory_error(analyses.ravel(), samples), ", ".join(columns)))
        frame = frame.assign(**{trait: frame[columns].mean(axis=1)})
        if limits := [column + CENSORED for column in columns if column + CENSORED in frame]:
            frame = frame.assign(**{trait + CENSORED: frame[limits].max(axis=1)})
    return frame
