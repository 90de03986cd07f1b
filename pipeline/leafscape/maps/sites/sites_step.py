"""The step that joins trait records to their covariates, zones and cells."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, StepKind
from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.io import public
from leafscape.io.rasters import dataset_raster
from leafscape.maps.covariates import public_grids
from leafscape.maps.covariates.store import open_covariates
from leafscape.maps.pfts import UNKNOWN, PftScheme
from leafscape.maps.records import merging
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.pft_assignment import Candidates, candidates_of
from leafscape.maps.records.record_tables import (
    PUBLIC_TABLE,
    RecordTable,
    column_account,
    found_traits,
    read_record_table,
)
from leafscape.maps.records.settings import RecordSettings
from leafscape.maps.records.species_tables import read_public_species, species_of
from leafscape.maps.sites import Sites, sites_dataset
from leafscape.maps.sites import join as site_join
from leafscape.maps.sites.screening_table import screening_tables
from leafscape.maps.traits import Trait
from leafscape.report.blocks import Section

_ALL, _SCREENED = ["all"], ["screened"]


class SitesSettings(RecordSettings):
    """Settings of the ``sites`` step."""

    records: list[Input] = Field(
        [f"public:{PUBLIC_TABLE}"],
        min_length=1,
        description="Tables with `species, lat, lon, pft` and traits, or steps that wrote them.",
    )
    covariates: Input | None = Field(None, description="The `covariates` step that is mapped on.")
    site_values: Literal["auto", "grids", "table"] = Field(
        "auto",
        description="Where covariates come from. `table` also keeps the table's PFT labels and "
        "cell numbers. `auto`: from `covariates` if set, else from the table if it has them, else "
        "from the public grids.",
    )
    predictors: list[str] = Field(
        [],
        description="The covariates that models use: names, `all`, or `screened` by correlation. "
        "Default: the paper's five and any layers that you added.",
    )
    max_distance_km: float = Field(
        50, ge=0, le=1000, description="A site off the land takes the nearest land cell this far."
    )
    cell_size: float = Field(
        0.5,
        ge=0,
        description="Records in a cell this wide, in degrees, share one value of the "
        "spatial field and are held out together. 0: each site is a cell.",
    )
    rezone: bool = Field(
        True, description="Give records the climate zone of the cover at their site."
    )
    average: bool = Field(True, description="Average the rows of one species at one site.")


def _grid_facts(settings: SitesSettings, planned: Planned) -> Mapping[str, Any] | None:
    if settings.covariates is None:
        return None
    return (
        planned.facts(settings.covariates)
        or open_covariates(settings.covariates, True).dataset.attrs
    )


def _describe(
    settings: SitesSettings,
    tables: Sequence[RecordTable],
    traits: Sequence[Trait],
    grids: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """The store's attributes, which are also the facts that later steps' checks rely on."""
    scheme = (
        PftScheme.model_validate(grids["scheme"]) if grids else PftScheme.declared(settings.pfts)
    )
    if settings.pfts and settings.pfts != scheme.pfts:
        raise InputError("pfts: the `covariates` step has another scheme; give both the same")
    named = [] if settings.predictors in (_ALL, _SCREENED) else settings.predictors
    own = site_join.own_covariates(tables, named) if tables else []
    needed = named or public_grids.PAPER_PREDICTORS
    from_table = settings.site_values == "table" or (
        settings.site_values == "auto" and not grids and set(needed) <= set(own)
    )
    names = own if from_table else list(grids["covariates"] if grids else public_grids.COVARIATES)
    if settings.predictors in (_ALL, _SCREENED):
        needed = names
    elif grids and not named and not from_table:
        needed = [name for name in (*needed, *grids["added"]) if name in names]
    spelled = {name.lower(): name for name in names}
    if absent := [name for name in needed if name.lower() not in spelled] or (
        [] if needed else ["covariates"]
    ):
        raise InputError(
            f"predictors: the {'records' if from_table else 'grids'} have no {', '.join(absent)}. "
            f"They have {', '.join(names) or 'none; set site_values=grids'}."
        )
    return {
        "traits": [trait.model_dump(mode="json") for trait in traits],
        "scheme": scheme.model_dump(),
        "covariates": names,
        "predictors": list(dict.fromkeys(spelled[name.lower()] for name in needed)),
        "screened": settings.predictors == _SCREENED,
        "chosen": bool(settings.predictors),
        "cell_size": settings.cell_size,
        "site_values": "table" if from_table else "grids",
        "paper_cells": any((site_join.paper_cells(table) >= 0).any() for table in tables),
    }


def check(settings: SitesSettings, planned: Planned) -> Estimate:
    """Read the tables that exist already, and settle the traits and the predictors."""
    merging.require_distinct(settings.records, "records")
    if settings.cell_size:
        Grid.at(settings.cell_size, "cell_size")
    coming = [facts for url in settings.records if (facts := planned.facts(url)) is not None]
    present = [url for url in settings.records if planned.facts(url) is None]
    tables = [read_record_table(url, settings, Ledger()) for url in present]
    if coming:
        held = {name for table in tables for name in table.frame}
        for facts in coming:
            promised = facts.get(
                "traits", settings.traits or [t.name for t in settings.wanted_traits()]
            )
            held |= {trait if isinstance(trait, str) else trait["name"] for trait in promised}
        traits = [t for t in settings.wanted_traits() if settings.traits or t.name in held]
    else:
        traits = found_traits(tables, settings)
    described = _describe(settings, tables, traits, _grid_facts(settings, planned))
    if tables:
        _candidates(merging.merge(tables), tables, described)
    if described["site_values"] == "grids" and settings.covariates is None:
        public.fetch_all(public_grids.COVARIATE_FILES)
    count = sum(len(table.frame) for table in tables) + sum(f.get("records", 0) for f in coming)
    disk = count * 8 * (10 + len(described["covariates"]))
    return Estimate(disk=disk, facts=described | {"records": count})


def _lacks_labels(table: RecordTable) -> bool:
    return bool((table.frame["label"] == "").all() and (table.frame["species"] != "").any())


def _candidates(
    records: pd.DataFrame, tables: Sequence[RecordTable], described: Mapping[str, Any]
) -> Candidates:
    """Labels stand as given; life forms are looked up only for a table that has none."""
    unlabelled = [table for table in tables if _lacks_labels(table)]
    return candidates_of(
        records,
        PftScheme.model_validate(described["scheme"]),
        [table.source for table in tables if table.has_paper_labels],
        [*species_of(unlabelled), read_public_species()] if unlabelled else [],
    )


def _join_table(
    records: pd.DataFrame, tables: Sequence[RecordTable], described: dict[str, Any], ledger: Ledger
) -> tuple[pd.DataFrame, np.ndarray]:
    """Add ``pft`` and ``position``, the record's row in the covariates that are returned."""
    values = site_join.own_values(tables, described["covariates"])
    for name in described["predictors"]:
        column = values[records["position"], described["covariates"].index(name)]
        records = ledger.drop(records, np.isnan(column), f"no value of the covariate {name}")
    whole = np.isfinite(values[records["position"]]).all(axis=0)
    described["covariates"] = np.array(described["covariates"])[whole].tolist()
    candidates = _candidates(records, tables, described)
    unzoned = candidates.in_zone(np.full(len(records), -1))
    pft = np.where(candidates.labelled == UNKNOWN, unzoned, candidates.labelled)
    return records.assign(pft=pft), values[:, whole]


def _join_grids(
    records: pd.DataFrame,
    tables: Sequence[RecordTable],
    described: dict[str, Any],
    ledger: Ledger,
    settings: SitesSettings,
) -> tuple[pd.DataFrame, np.ndarray]:
    """As ``_join_table``, and note how many rows were moved to the coast or to another zone."""
    store = (
        open_covariates(settings.covariates, True)
        if settings.covariates
        else site_join.public_covariates()
    )
    land, reach = site_join.zone_raster(store), settings.max_distance_km
    merging.require_unswapped(records, land)
    row, column, distance = land.nearest(
        records["lat"].to_numpy(), records["lon"].to_numpy(), reach
    )
    ashore = row >= 0
    records = ledger.drop(records, ~ashore, f"no land cell with covariates within {reach:g} km")
    row, column = row[ashore], column[ashore]
    candidates = _candidates(records, tables, described)
    pft, labelled = (
        site_join.zoned_pfts(store, candidates, row, column),
        candidates.labelled != UNKNOWN,
    )
    if not settings.rezone:
        pft = np.where(labelled, candidates.labelled, pft)
    described["join"] = {
        "max_distance_km": reach,
        "moved": int((distance[ashore] > 0).sum()),
        "farthest_km": float(distance[ashore].max(initial=0)),
        "zones": store.dataset.attrs["zones"],
        "rezoned": int((labelled & (pft != candidates.labelled)).sum()),
    }
    values = dataset_raster(store.dataset, store.names).at(row, column)
    return records.assign(pft=pft, position=np.arange(len(records))), values


def run(settings: SitesSettings, ctx: Context) -> None:
    """Read, join, average and store the records, and screen the covariates."""
    ledger = Ledger()
    tables = [read_record_table(url, settings, ledger) for url in settings.records]
    traits = found_traits(tables, settings)
    described = _describe(settings, tables, traits, _grid_facts(settings, Planned()))
    records = merging.merge(tables)
    records["paper_cell"] = np.concatenate([site_join.paper_cells(table) for table in tables])
    records["position"] = np.arange(len(records))
    records = ledger.drop(records, records["lat"].isna().to_numpy(), merging.NO_COORDINATES)

    if from_table := described["site_values"] == "table":
        records, values = _join_table(records, tables, described, ledger)
    else:
        records, values = _join_grids(records, tables, described, ledger, settings)
        if settings.covariates is None:
            for name in public_grids.COVARIATE_FILES:
                ctx.credit(public.registry()[name].credit)
    if any(map(_lacks_labels, tables)):
        ctx.credit(public.registry()[PUBLIC_TABLE].credit)
    for trait in traits:
        if records[trait.name].isna().all():
            raise InputError(f"records: no record of {trait.name} can be used: {ledger.summary()}")
    if settings.average:
        records = merging.average(records, traits, ["paper_cell"] if from_table else [])
    keep_cells = from_table and bool((records["paper_cell"] >= 0).all())
    records = site_join.with_cells(records, settings.cell_size, keep_cells)

    dataset = sites_dataset(records, values[records["position"]], described)
    ctx.write_store("sites.zarr", "sites", dataset)
    for name, table in screening_tables(Sites(dataset)).items():
        ctx.write_table(name, table)
    ctx.write_table("columns.csv", column_account(tables))
    ledger.write(ctx)
    ctx.log(f"{len(records):,} records in {records['cell'].nunique():,} cells")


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
        "sites.zarr": "each record's traits, place, cell, PFT, species and covariates",
        "accounting.csv": "the rows of each source, by what became of them",
        "columns.csv": "the columns that were read, and their units",
        "screening.csv": "each covariate's correlation with each trait, and whether screening "
        "keeps it",
        "correlations.csv": "correlations between the covariates, over the records",
    },
)
