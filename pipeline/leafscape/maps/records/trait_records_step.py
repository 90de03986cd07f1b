"""The step that turns TRY exports and field tables into species-at-site records."""

import numpy as np
import xarray as xr

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.errors import InputError
from leafscape.maps.covariates.public_grids import HALF_DEGREE
from leafscape.maps.pfts import PftScheme
from leafscape.maps.records import assembly, catalogue, merging, species_tables
from leafscape.maps.records.assembly import TraitRecordsSettings
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.pft_assignment import candidates_of
from leafscape.maps.records.record_tables import column_account, found_traits
from leafscape.maps.records.settings import CATALOGUE
from leafscape.maps.traits import resolve_traits
from leafscape.report.blocks import Section

_PART_MEMORY = 80e6


def check(settings: TraitRecordsSettings, planned: Planned) -> Estimate:
    """Read every user's table and the header of every export."""
    merging.require_distinct(settings.table, "table")
    present = [url for url in settings.table if url != CATALOGUE and planned.facts(url) is None]
    tables, parts = assembly.read_tables(present, settings, Ledger())
    for url in settings.species:
        if planned.facts(url) is None:
            species_tables.read_species_table(url)
    traits = resolve_traits(settings.traits, settings.declared_traits)
    if parts and not settings.trait_ids(traits):
        raise InputError("traits: none has a TraitID in TRY; give `try_ids` in `declared_traits`")
    scheme = PftScheme.declared(settings.pfts)
    if tables:
        land = assembly.zone_raster(settings.zones)
        records, _ = assembly.checked_places(merging.merge(tables), settings, Ledger(), land)
        paper_sources = [table.source for table in tables if table.has_paper_labels]
        candidates_of(records, scheme, paper_sources, [])
    if len(tables) == len(settings.table):
        traits = found_traits(tables, settings)
    count = sum(len(table.frame) for table in tables)
    count += catalogue.ABOUT_RECORDS * (CATALOGUE in settings.table)
    facts = {"traits": [t.name for t in traits], "records": count, "scheme": scheme.model_dump()}
    return Estimate(
        tasks=max(1, len(parts)),
        task_memory=_PART_MEMORY if parts else 0,
        disk=100 * count + 2e6 * len(parts),
        facts=facts,
    )


def run(settings: TraitRecordsSettings, ctx: Context) -> None:
    """Write the records, and the account of every row, column and species."""
    ledger = Ledger()
    made = assembly.assemble(settings.for_step(ctx.provenance), ledger, ctx)
    ctx.write_table("records.csv", made.records)
    ctx.write_table("species.csv", made.species)
    ctx.write_table("columns.csv", column_account(made.tables))
    ctx.write_json("summary.json", made.summary)
    mask = (("lat", "lon"), np.isfinite(made.land.read()[0]).astype(np.int8), {"long_name": "land"})
    ctx.write_store("land.zarr", "land", xr.Dataset({"land": mask}, HALF_DEGREE.coords()))
    ledger.write(ctx)
    ctx.log(f"{len(made.records):,} records of {len(made.species):,} species")


def report(folder: str) -> list[Section]:
    """Show the records, and account for every row."""
    from leafscape.maps.records.report import record_sections

    return record_sections(folder)


STEP = StepKind(
    summary="Turn TRY exports and field tables into records of species at sites, with PFTs.",
    settings=TraitRecordsSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "records.csv": "`species, lat, lon, pft` (a name, or `unknown`) and each trait",
        "species.csv": "each species' life form, and the rule that gave it; fill in its gaps and "
        "give it as `species`",
        "accounting.csv": "the rows of each source, by what became of them",
        "columns.csv": "the columns and TraitIDs that were read, and their units",
        "summary.json": "the traits' declarations, counts of copies, and the TRY data sets to cite",
        "land.zarr": "the land mask that coordinates were checked against",
    },
    public=TraitRecordsSettings.public_files,
)
