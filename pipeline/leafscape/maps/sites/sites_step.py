"""The step that joins trait records to their covariates, zones and cells."""

import numpy as np
import pandas as pd

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.geo.grid import Grid
from leafscape.io import public
from leafscape.maps.covariates.store import open_site_covariates
from leafscape.maps.pfts import PftScheme
from leafscape.maps.records import assembly, catalogue, merging, species_tables
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.pft_assignment import candidates_of
from leafscape.maps.records.record_tables import column_account, found_traits
from leafscape.maps.records.settings import CATALOGUE
from leafscape.maps.sites import Sites, join
from leafscape.maps.sites.join import SitesSettings
from leafscape.maps.sites.kernels.screening import MAX_CORRELATION, correlations, screen
from leafscape.report.blocks import Section


def check(settings: SitesSettings, planned: Planned) -> Estimate:
    """Read the users' tables that exist already, and settle the traits and the predictors."""
    merging.require_distinct(sources := settings.sources(), "records")
    if settings.cell_size:
        Grid.at(settings.cell_size, "cell_size")
    grids = planned.facts(settings.covariates)
    if settings.covariates and not grids:
        grids = open_site_covariates(settings.covariates).dataset.attrs
    coming = [facts for url in sources if (facts := planned.facts(url)) is not None]
    present = [url for url in sources if url != CATALOGUE and planned.facts(url) is None]
    tables = join.read_sources(present, settings.in_scheme_of(grids), Ledger())
    wanted = [trait.name for trait in settings.wanted_traits()]
    promised = {
        t if isinstance(t, str) else t["name"] for f in coming for t in f.get("traits", wanted)
    }
    promised |= set(wanted) if coming and settings.traits else set()
    promised |= catalogue.catalogue_traits(settings) if CATALOGUE in sources else set()
    traits = found_traits(tables, settings, promised, whole=not coming)
    described = join.describe(settings, tables, traits, grids)
    if tables:
        records, _ = assembly.checked_places(merging.merge(tables), settings, Ledger(), None)
        paper_sources = [table.source for table in tables if table.has_paper_labels]
        candidates_of(records, PftScheme.model_validate(described["scheme"]), paper_sources, [])

    needed = []
    if described["site_values"] == "grids" and settings.covariates is None:
        needed += settings.grid_files()
    # A step that knows the scheme writes its records' PFTs.
    with_pfts = all("scheme" in facts or facts.get("has_pfts") for facts in coming)
    if any(map(join.lacks_labels, tables)) or not with_pfts:
        needed += species_tables.public_files()
    public.fetch_all(needed)
    for name in needed:
        planned.will_read(str(public.data_folder() / name))
    count = sum(len(table.frame) for table in tables) + sum(f.get("records", 0) for f in coming)
    count += catalogue.ABOUT_RECORDS * (CATALOGUE in sources)
    disk = count * 8 * (18 + len(described["covariates"]))
    return Estimate(disk=disk, facts=described | {"records": count})


def run(settings: SitesSettings, ctx: Context) -> None:
    """Store the joined records, and screen the covariates."""
    ledger = Ledger()
    store = open_site_covariates(settings.covariates) if settings.covariates else None
    dataset, tables, species = join.make_sites(
        settings.for_step(ctx.provenance), store, ledger, ctx
    )
    ctx.write_store("sites.zarr", "sites", dataset)
    for name, table in screening_tables(Sites(dataset)).items():
        ctx.write_table(name, table)
    ctx.write_table("columns.csv", column_account(tables))
    if len(species):
        ctx.write_table("species.csv", species)
    ledger.write(ctx)
    ctx.log(f"{dataset.sizes['record']:,} records in {len(np.unique(dataset['cell'])):,} cells")


def screening_tables(sites: Sites) -> dict[str, pd.DataFrame]:
    """``screening.csv`` and ``correlations.csv``, from all the records."""
    names, rows = sites.covariate_names, []
    for trait in sites.traits:
        records = sites.of(trait, names)
        kept, matrix = screen(records.covariates, records.y)
        for column in np.argsort(-np.abs(matrix[-1, :-1]), kind="stable"):
            twins = [names[k] for k in kept if abs(matrix[column, k]) > MAX_CORRELATION]
            passed_over = f"repeats {twins[0]}" if twins else "weaker"
            used = column in kept if sites.screened else names[column] in sites.predictors
            verdict = "kept" if column in kept else passed_over
            rows.append((trait, names[column], matrix[-1, column], verdict, used))
    between = correlations(sites.dataset["covariate_value"].values.astype(float))
    return {
        "screening.csv": pd.DataFrame(
            rows, columns=["trait", "covariate", "correlation", "screening", "used"]
        ),
        "correlations.csv": pd.DataFrame(between, names, names).reset_index(names="with"),
    }


def report(folder: str) -> list[Section]:
    """Show where the records are, what became of each row, and the screening."""
    from leafscape.maps.sites.report import site_sections

    return site_sections(folder)


STEP = StepKind(
    summary="Join trait records to their covariates, climate zones and cells.",
    settings=SitesSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "sites.zarr": "each record's traits, place, cell, PFT, species, source and covariates",
        "accounting.csv": "the rows of each source, by what became of them",
        "columns.csv": "the columns that were read, and their units",
        "species.csv": "the life forms of your plants that had no `pft`, and the rule that gave "
        "each; only if there are such plants",
        "screening.csv": "each covariate's correlation with each trait, and whether screening "
        "keeps it",
        "correlations.csv": "correlations between the covariates, over the records",
    },
    public=SitesSettings.public_files,
)
