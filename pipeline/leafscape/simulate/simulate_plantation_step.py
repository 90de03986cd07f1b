"""The simulate_plantation step: a simulated library of the design of Guo et al."""

import numpy as np
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, Settings, StepKind
from leafscape.simulate.kernels.plantation import NOISE, simulate_plantation
from leafscape.simulate.kernels.spectra import FIRST_NM, LAST_NM
from leafscape.spectra.library.layout import create_library, rows_per_chunk
from leafscape.spectra.library.report import library_sections
from leafscape.spectra.library.store import STORE, LibraryFacts, row_chunks

_UNITS = {
    "lat": "degrees_north",
    "lon": "degrees_east",
    "slope": "degrees",
    "aspect": "degrees",
    "elevation": "m",
    "temperature": "degC",
    "precipitation": "mm",
    "stand_age": "years",
    "leaf_p": "mg/g",
}


class SimulatePlantationSettings(Settings):
    """The size of the library, and how its environment acts."""

    samples: int = Field(180, ge=20, le=10_000, description="How many samples.")
    sites: int = Field(9, ge=2, le=1000, description="Sites, on five parent materials.")
    spacing: float = Field(4, ge=1, le=100, description="nm between bands, from 400 to 2500 nm.")
    environment_matters: bool = Field(
        True, description="Whether parent material, slope and aspect affect the leaves at all."
    )
    local_relations: float = Field(
        0.6,
        ge=0,
        le=3,
        description="How much parent materials differ in how the spectrum follows phosphorus.",
    )
    noise: float = Field(
        NOISE, ge=0, le=5, description="The default gives a global model an R2 near 0.6."
    )


def _facts(settings: SimulatePlantationSettings) -> LibraryFacts:
    wavelengths = np.arange(FIRST_NM, LAST_NM + 1e-6, settings.spacing)
    columns = list(simulate_plantation(0, wavelengths, samples=20)[1])
    source = "simulated rubber leaves"
    return LibraryFacts(source, "reflectance", wavelengths, settings.samples, columns, [*_UNITS])


def check(settings: SimulatePlantationSettings, planned: Planned) -> Estimate:
    """Size the library."""
    facts = _facts(settings)
    return Estimate(disk=4 * facts.rows * len(facts.wavelengths), facts={"library": facts})


def run(settings: SimulatePlantationSettings, ctx: Context) -> None:
    """Draw the library and write it."""
    facts, design = _facts(settings), settings.model_dump(exclude={"spacing"})
    spectra, columns = simulate_plantation(ctx.seed, facts.wavelengths, **design)
    size, names = rows_per_chunk(len(facts.wavelengths)), columns["sample_id"]
    writer = create_library(ctx, facts, names, size, np.float32, _UNITS)
    for rows in row_chunks(facts.rows, size):
        writer.write_spectra(rows, spectra[rows])
        own = {name: values[rows] for name, values in columns.items()}
        writer.write_descriptions(rows, names[rows], np.arange(facts.rows)[rows], own)
    writer.store.finish()


STEP = StepKind(
    summary="Simulate rubber leaves whose phosphorus depends on parent material, slope and aspect.",
    settings=SimulatePlantationSettings,
    check=check,
    run=run,
    report=library_sections,
    outputs={STORE: "The simulated library, laid out as spectral_library's."},
    simulates=True,
)
