"""The simulate_spectra step: a library of simulated leaves, written by the workers."""

import numpy as np
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, Settings, StepKind
from leafscape.errors import InputError
from leafscape.simulate.kernels import spectra as simulation
from leafscape.spectra.library.layout import (
    CHUNK_BYTES,
    LibraryWriter,
    create_library,
    rows_per_chunk,
)
from leafscape.spectra.library.report import library_sections
from leafscape.spectra.library.store import STORE, LibraryFacts, row_chunks

MOST_SPECTRA = 10_000_000


class SimulateSpectraSettings(Settings):
    """The size and structure of the simulated library."""

    samples: int = Field(300, ge=1, description="How many samples.")
    replicates: int = Field(2, ge=1, le=50, description="Scans of each sample.")
    sites: int = Field(12, ge=1, description="Sites, each with three plots; four make a region.")
    spacing: float = Field(4, ge=1, le=100, description="nm between bands, from 400 to 2500 nm.")
    labelled: float = Field(1, ge=0, le=1, description="The share of samples with known traits.")
    first_site: int = Field(
        0, ge=0, description="The first site's number. Other numbers give new sites."
    )


def _facts(settings: SimulateSpectraSettings) -> LibraryFacts:
    wavelengths = np.arange(simulation.FIRST_NM, simulation.LAST_NM + 1e-6, settings.spacing)
    columns = simulation.simulate_library(0, samples=1)[2]
    numeric = [name for name, values in columns.items() if values.dtype.kind == "f"]
    rows = settings.samples * settings.replicates
    return LibraryFacts("simulated leaves", "reflectance", wavelengths, rows, [*columns], numeric)


def check(settings: SimulateSpectraSettings, planned: Planned) -> Estimate:
    """Size the library."""
    facts = _facts(settings)
    if facts.rows > MOST_SPECTRA:
        raise InputError(f"{facts.rows:,} spectra; the limit is {MOST_SPECTRA:,}")
    values = facts.rows * len(facts.wavelengths)
    return Estimate(
        tasks=1 + 8 * values // CHUNK_BYTES,
        task_memory=5 * min(8 * values, CHUNK_BYTES),
        disk=4 * values,
        facts={"library": facts},
    )


def run(settings: SimulateSpectraSettings, ctx: Context) -> None:
    """Write the library a chunk at a time."""
    facts, scans = _facts(settings), settings.replicates
    size = max(1, rows_per_chunk(len(facts.wavelengths)) // scans)
    names = simulation.sample_names(np.arange(settings.samples), settings.first_site)
    rows = np.repeat(names, scans)
    writer = create_library(ctx, facts, rows, size * scans, np.float32, simulation.UNITS)
    shared = {"settings": settings, "seed": ctx.seed, "writer": writer}
    ctx.map(simulate_chunk, row_chunks(settings.samples, size), "simulating", "chunks", shared)
    writer.store.finish()


def simulate_chunk(
    part: slice, settings: SimulateSpectraSettings, seed: int, writer: LibraryWriter
) -> None:
    """Draw and write the scans of some samples."""
    design = settings.model_dump(exclude={"spacing"})
    wavelengths = _facts(settings).wavelengths
    _, spectra, columns = simulation.simulate_library(
        seed, wavelengths=wavelengths, part=part, **design
    )
    rows = slice(part.start * settings.replicates, part.stop * settings.replicates)
    samples = np.repeat(np.arange(part.start, part.stop), settings.replicates)
    writer.write_spectra(rows, spectra)
    writer.write_descriptions(rows, columns["sample_id"], samples, columns)


STEP = StepKind(
    summary="Simulate leaf spectra with traits, replicate scans, and plots in sites in regions.",
    settings=SimulateSpectraSettings,
    check=check,
    run=run,
    report=library_sections,
    outputs={STORE: "The simulated library, laid out as spectral_library's."},
    simulates=True,
)
