"""The simulate_scans step: a georeferenced library for the plants in a table of trait records."""

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, Settings, StepKind
from leafscape.errors import InputError
from leafscape.io.tables import read_table
from leafscape.simulate.kernels import spectra as simulation
from leafscape.simulate.kernels.spectra import TYPICAL_NITROGEN, leaves_with_nitrogen
from leafscape.spectra.library.layout import create_library, rows_per_chunk
from leafscape.spectra.library.store import STORE, LibraryFacts
from leafscape.stats.seeds import generator

MOST_SCANS = 100_000
_WAVELENGTHS = np.arange(simulation.FIRST_NM, simulation.LAST_NM + 1, 20.0)
_NUMBERS, _TEXTS = ["lat", "lon", "leaf_n"], ["species", "pft"]
_USUAL_RECORDS_AT_A_SITE = 10


class SimulateScansSettings(Settings):
    """Which plants are scanned, and how the scans mislead."""

    records: Input = Field(description="A table of `species, lat, lon, pft, leaf_n` (mg/g).")
    first_site: int = Field(0, ge=0, description="How many of the table's sites to pass over.")
    sites: int = Field(30, ge=1, description="How many sites to scan.")
    replicates: int = Field(1, ge=1, le=50, description="Scans of each plant.")
    labelled: float = Field(1, ge=0, le=1, description="The share of plants with a known leaf_n.")
    bias: float = Field(
        1, gt=0, le=10, description="The spectra show this many times the true nitrogen."
    )
    contrast: float = Field(
        1, ge=0, le=10, description="They show differences in its log times this; 0 shows none."
    )


def _facts(rows: int) -> LibraryFacts:
    columns = ["sample_id", "site", *_TEXTS, *_NUMBERS]
    return LibraryFacts("simulated scans", "reflectance", _WAVELENGTHS, rows, columns, _NUMBERS)


def _plants(settings: SimulateScansSettings) -> pd.DataFrame:
    table = read_table(settings.records, _NUMBERS)
    plants = pd.DataFrame(
        {name: table.numbers(table.require(name)) for name in _NUMBERS}
        | {name: table.text(table.require(name)) for name in _TEXTS}
    ).query("leaf_n > 0")
    site = plants.groupby(["lat", "lon"], sort=False).ngroup() - settings.first_site
    plants = plants.assign(site=site)[site.between(0, settings.sites - 1)]
    if not 0 < len(plants) * settings.replicates <= MOST_SCANS:
        raise InputError(
            f"{table.source}: these sites give {len(plants) * settings.replicates:,} scans; need 1 "
            f"to {MOST_SCANS:,}. Change `first_site` or `sites`."
        )
    return plants


def check(settings: SimulateScansSettings, planned: Planned) -> Estimate:
    """Size the library."""
    coming = planned.facts(settings.records) is not None
    plants = settings.sites * _USUAL_RECORDS_AT_A_SITE if coming else len(_plants(settings))
    facts = _facts(plants * settings.replicates)
    return Estimate(
        disk=4 * facts.rows * len(_WAVELENGTHS), facts={"has_pfts": True, "library": facts}
    )


def run(settings: SimulateScansSettings, ctx: Context) -> None:
    """Scan each plant of the chosen sites."""
    plants, rng = _plants(settings), generator(ctx.seed, "simulated scans", settings.first_site)
    site, nitrogen = plants["site"].to_numpy(int), plants["leaf_n"].to_numpy()
    shown = settings.bias * TYPICAL_NITROGEN * (nitrogen / TYPICAL_NITROGEN) ** settings.contrast
    leaves = leaves_with_nitrogen(shown, site, _WAVELENGTHS, rng)
    plants = plants.assign(
        sample_id=simulation.sample_names(np.arange(len(plants)), settings.first_site),
        site=[f"site_{number}" for number in site + settings.first_site],
        leaf_n=np.where(rng.random(len(plants)) < settings.labelled, nitrogen, np.nan),
    )
    plant = np.repeat(np.arange(len(plants)), settings.replicates)
    columns = {name: plants[name].to_numpy()[plant] for name in plants}
    names, rows = columns["sample_id"], slice(0, len(plant))
    chunk = rows_per_chunk(len(_WAVELENGTHS))
    writer = create_library(ctx, _facts(len(plant)), names, chunk, np.float32, simulation.UNITS)
    writer.write_spectra(rows, simulation.scan_leaves(leaves[plant], _WAVELENGTHS, rng))
    writer.write_descriptions(rows, names, plant, columns)
    writer.store.finish()


STEP = StepKind(
    summary="Simulate georeferenced spectra of the plants in a table of leaf nitrogen records.",
    settings=SimulateScansSettings,
    check=check,
    run=run,
    report=lambda folder: [],
    outputs={STORE: "The simulated library, laid out as spectral_library's."},
    simulates=True,
)
