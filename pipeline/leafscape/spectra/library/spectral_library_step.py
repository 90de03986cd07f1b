"""The spectral_library step: tables or instrument files to spectra.zarr, and to a wide CSV."""

import io
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow.csv

from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.errors import InputError
from leafscape.io import access, cells, files
from leafscape.spectra.library import layout, survey
from leafscape.spectra.library.catalogue import Catalogue, catalogue_files, catalogue_library
from leafscape.spectra.library.columns import SAMPLE_COLUMNS
from leafscape.spectra.library.readers.tables import PART_ROWS
from leafscape.spectra.library.reading import (
    Rows,
    catalogue_source,
    compare_scans,
    fill_rows,
    stored_library,
)
from leafscape.spectra.library.report import FINDINGS, library_sections
from leafscape.spectra.library.settings import LibrarySettings
from leafscape.spectra.library.store import (
    POINTER,
    STORE,
    Library,
    LibraryFacts,
    as_texts,
    describe_library,
    open_library,
)

if TYPE_CHECKING:
    from leafscape.engine.context import Context

PREVIEW_TABLES = 3
CSV = "spectra.csv"
_CSV_DECIMALS = 10


def check(settings: LibrarySettings, planned: Planned) -> Estimate:
    """Read small sources whole and preview large ones, so that errors come before the work."""
    if planned.facts(settings.source) is not None:
        if settings.alters_a_store:
            raise InputError("a library made in this job cannot be altered in it; use two jobs")
        return Estimate(facts={"library": describe_library(settings.source, planned)})
    if library := stored_library(settings.source, settings):
        if not access.lies_in(library.url, settings.source):
            planned.will_read(library.url)
        if _is_left_in_place(settings, library):
            return Estimate(
                task_memory=4 * layout.CHUNK_BYTES * bool(settings.csv), facts={"library": library}
            )
        facts = catalogue_library(settings, settings.metadata, library).facts
        scans, parsed = library.rows, 0
    else:
        facts, scans = _preview(settings, planned)
        parsed = min(scans, PART_ROWS) * len(facts.wavelengths)
    size = 8 * facts.rows * len(facts.wavelengths)
    copies = 11 if settings.average else 5
    return Estimate(
        tasks=(2 + bool(settings.csv)) * (1 + size // layout.CHUNK_BYTES),
        # A cell of text takes some six times the room of its number while it is parsed.
        task_memory=max(copies * min(size, layout.CHUNK_BYTES), 48 * parsed),
        disk=(2 + bool(settings.csv)) * size,
        facts={"library": facts},
    )


def _is_left_in_place(settings: LibrarySettings, library: Library) -> bool:
    """A large library is not copied, unless pointing to it would give away credentials."""
    is_large = 8 * library.rows * len(library.wavelengths) > layout.CHUNK_BYTES
    is_large &= len(library.chunks()) > 1 and not library.is_foreign
    return is_large and not settings.alters_a_store and files.redact(library.url) == library.url


def _preview(settings: LibrarySettings, planned: Planned) -> tuple[LibraryFacts, int]:
    """What the library will be like, and about how many scans make it."""
    listing = survey.list_source(settings.source, settings.metadata)
    for header in survey.envi_headers(listing.entries):
        if not access.lies_in(header, settings.source):
            planned.will_read(header)
    most = max(len(listing.tasks()[0]), PREVIEW_TABLES)
    taken = np.unique(np.linspace(0, len(listing.entries) - 1, most).round().astype(int))
    found = survey.survey_files([listing.entries[at] for at in taken], settings, preview=True)
    found.left_out += listing.left_out
    whole = not found.unread_rows and len(taken) == len(listing.entries)
    seen = catalogue_files(settings, settings.metadata, found, whole)
    rows, scans = (
        (count + found.unread_rows) * len(listing.entries) // len(taken)
        for count in (seen.facts.rows, len(seen.row_of_scan))
    )
    return replace(seen.facts, rows=rows), scans


def run(settings: LibrarySettings, ctx: "Context") -> None:
    """Write the library, or point to the large one that was given."""
    library = stored_library(settings.source, settings)
    if library and _is_left_in_place(settings, library):
        ctx.write_json(POINTER, {"url": library.url})
    else:
        source, scratch = library or settings.source, ctx.scratch("spectra")
        _write(ctx, catalogue_source(ctx, source, settings.metadata, settings, scratch), settings)
        library = open_library(ctx.path(STORE))
    if settings.csv or (settings.csv is None and len(library.chunks()) == 1):
        _write_csv(ctx, library)


def _write(ctx: "Context", catalogue: Catalogue, settings: LibrarySettings) -> None:
    facts, names, findings = catalogue.facts, catalogue.names, catalogue.findings
    writer = layout.create_library(ctx, facts, names, layout.rows_per_chunk(len(facts.wavelengths)))
    rows = fill_rows(ctx, catalogue, writer)
    writer.write_descriptions(slice(None), names, rows.replicate_sets, catalogue.columns)
    writer.store.finish()
    ctx.write_table("flaws.csv", _flaws(layout.unique_labels(names), rows))
    scans = compare_scans(ctx, catalogue)
    scans["flagged"] = scans["rms_difference"] >= settings.duplicate_limit
    ctx.write_table("duplicate_scans.csv", scans)
    ctx.write_table("laboratory_error.csv", catalogue.laboratory_errors)
    summary = {
        "notes": list(dict.fromkeys(findings.notes)),
        "warnings": findings.warnings,
        "duplicate_limit": settings.duplicate_limit,
        "averaged": settings.average,
    }
    ctx.write_json(FINDINGS, summary)


def _flaws(labels: np.ndarray, rows: Rows) -> pd.DataFrame:
    _, first, copies = np.unique(rows.contents, return_index=True, return_inverse=True)
    original = np.where(first[copies] == np.arange(len(labels)), "", labels[first[copies]])
    gaps, dark = rows.missing_bands, rows.dark_bands
    flaws = {"sample": labels, "missing_bands": gaps, "zero_or_less": dark, "copy_of": original}
    return pd.DataFrame(flaws)[(gaps > 0) | (dark > 0) | (original != "")]


def _write_csv(ctx: "Context", library: Library) -> None:
    names, columns = library.names(), {name: library.values(name) for name in library.columns}
    for name in library.censored_columns:
        columns[name] = as_texts(columns[name]) + library.censored(name)
    # The samples' names go first, under the heading that a reader looks for first.
    heading = SAMPLE_COLUMNS[0]
    if (taken := library.find(heading)) and (as_texts(columns[taken]) != names).any():
        columns[f"{taken} (source)"] = columns[taken]
    columns = {heading: names} | {name: own for name, own in columns.items() if name != taken}
    tasks = [(rows, {n: own[rows] for n, own in columns.items()}) for rows in library.chunks()]
    ctx.write_parts(CSV, csv_part, tasks, "writing the CSV", "chunks", {"library": library})


def csv_part(task: tuple[slice, dict[str, np.ndarray]], library: Library) -> tuple[bytes, None]:
    """Some rows as a wide table, in which no text can act as a spreadsheet formula."""
    rows, columns = task
    described = [
        list(map(cells.shield, values)) if values.dtype == object else values
        for values in columns.values()
    ]
    bands = np.ascontiguousarray(library.read(rows).round(_CSV_DECIMALS).T)
    arrays = [pyarrow.array(values, from_pandas=True) for values in (*described, *bands)]
    headings = [*map(cells.shield, columns), *(f"{nm:.10g}" for nm in library.wavelengths)]
    content = io.BytesIO()
    options = pyarrow.csv.WriteOptions(include_header=rows.start == 0)
    pyarrow.csv.write_csv(pyarrow.table(arrays, names=headings), content, options)
    return content.getvalue(), None


STEP = StepKind(
    summary="Read tables or instrument files of spectra into a chunked library.",
    settings=LibrarySettings,
    check=check,
    run=run,
    report=library_sections,
    outputs={
        STORE: "`reflectance` (a fraction) or `absorbance` by sample and wavelength (nm), with "
        "every other column of the source and of the joined table.",
        CSV: "The same as a wide table: `sample_id`, the other columns, and a column for each nm.",
        POINTER: "In place of the store, where the source is a large library that needs no change.",
        "duplicate_scans.csv": "For each sample with several scans, their RMS difference in "
        "millionths of log(1/R), and whether it is flagged.",
        "laboratory_error.csv": "SEL of each trait that was analysed more than once.",
        "flaws.csv": "Spectra with gaps or with no reflectance in some bands, and exact copies.",
        FINDINGS: "How the source was read, and warnings.",
    },
)
