"""The spectral_library step: tables or instrument files to spectra.zarr."""

from dataclasses import replace

import numpy as np
import pandas as pd

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.spectra.library.catalogue import Catalogue, catalogue_files, catalogue_store
from leafscape.spectra.library.layout import CHUNK_BYTES
from leafscape.spectra.library.readers.wide_table import PART_ROWS
from leafscape.spectra.library.report import FINDINGS, library_sections
from leafscape.spectra.library.settings import LibrarySettings
from leafscape.spectra.library.store import (
    POINTER,
    STORE,
    Library,
    LibraryFacts,
    describe_library,
    find_library,
    open_library,
)
from leafscape.spectra.library.survey import FILES_PER_TASK, list_source, survey_files
from leafscape.spectra.library.writing import write_library

PREVIEW_TABLES = 3


def check(settings: LibrarySettings, planned: Planned) -> Estimate:
    """Read small sources whole and preview large ones, so that errors come before the work."""
    if planned.facts(settings.source) is not None:
        if settings.alters_a_store:
            raise InputError("a library made in this job cannot be altered in it; use two jobs")
        return Estimate(facts={"library": describe_library(settings.source, planned)})
    if library := _stored(settings):
        if _is_left_in_place(settings, library):
            return Estimate(facts={"library": library})
        facts = catalogue_store(settings, library).facts
    else:
        facts = _preview(settings)
    size = 8 * facts.rows * len(facts.wavelengths)
    return Estimate(
        tasks=2 * (1 + size // CHUNK_BYTES),
        # A cell of text takes some 20 times the room of its number while it is parsed.
        task_memory=max(8 * min(size, CHUNK_BYTES), 20 * size * min(1, PART_ROWS / facts.rows)),
        disk=2 * size,
        facts={"library": facts},
    )


def _stored(settings: LibrarySettings) -> Library | None:
    if find_library(settings.source) is None:
        return None
    library = open_library(settings.source)
    if settings.values not in (None, library.quantity):
        raise InputError(
            f"{files.redact(settings.source)} holds {library.quantity}, but `values` is "
            f"{settings.values}; leave it unset for a library"
        )
    return library


def _is_left_in_place(settings: LibrarySettings, library: Library) -> bool:
    """A large library is not copied, unless pointing to it would give away credentials."""
    is_large = len(library.chunks()) > 1
    return is_large and not settings.alters_a_store and files.redact(library.url) == library.url


def _preview(settings: LibrarySettings) -> LibraryFacts:
    listing = list_source(settings)
    most = FILES_PER_TASK if listing.from_instruments else PREVIEW_TABLES
    taken = np.unique(np.linspace(0, len(listing.entries) - 1, most).round().astype(int))
    subset = replace(listing, entries=[listing.entries[number] for number in taken])
    surveys = [survey_files(task, settings, None) for task in subset.tasks()]
    unread = sum(survey.unread_rows for survey in surveys)
    whole = not unread and len(taken) == len(listing.entries)
    facts = catalogue_files(settings, listing, surveys, whole).facts
    return replace(facts, rows=(facts.rows + unread) * len(listing.entries) // len(taken))


def run(settings: LibrarySettings, ctx: Context) -> None:
    """Write the library, or point to the large one that was given."""
    if library := _stored(settings):
        if _is_left_in_place(settings, library):
            ctx.write_json(POINTER, {"url": library.url})
            return
        catalogue = catalogue_store(settings, library)
    else:
        catalogue = _survey(settings, ctx)
    write_library(ctx, catalogue, settings)
    findings = catalogue.findings
    left_out = list(dict.fromkeys(findings.left_out))
    ctx.leave_out(**pd.DataFrame(left_out, columns=["source", "item", "reason"]))
    summary = {
        "notes": list(dict.fromkeys(findings.notes)),
        "warnings": findings.warnings,
        "duplicate_limit": settings.duplicate_limit,
        "averaged": settings.average,
    }
    ctx.write_json(FINDINGS, summary)


def _survey(settings: LibrarySettings, ctx: Context) -> Catalogue:
    listing = list_source(settings)
    shared = {"settings": settings, "scratch": ctx.scratch("spectra")}
    unit = "batches of files" if listing.from_instruments else "tables"
    surveys = ctx.map(survey_files, listing.tasks(), label="reading", unit=unit, shared=shared)
    return catalogue_files(settings, listing, surveys)


STEP = StepKind(
    summary="Read tables or instrument files of spectra into a chunked library.",
    settings=LibrarySettings,
    check=check,
    run=run,
    report=library_sections,
    outputs={
        STORE: "`reflectance` (a fraction) or `absorbance` by sample and wavelength (nm), with "
        "every other column of the source and of the joined table.",
        POINTER: "In place of all else, where the source is a large library that needs no change.",
        "duplicate_scans.csv": "For each sample with several scans, their RMS difference in "
        "millionths of log(1/R), and whether it is flagged.",
        "laboratory_error.csv": "SEL of each trait that was analysed more than once.",
        "flaws.csv": "Spectra with gaps or with no reflectance in some bands, and exact copies.",
        FINDINGS: "How the source was read, and warnings.",
    },
)
