"""The step that turns TRY exports and field tables into species-at-site records."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, StepKind
from leafscape.errors import InputError
from leafscape.geo.raster_grid import Raster
from leafscape.maps.covariates import public_grids
from leafscape.maps.covariates.kernels.climate import climate_zones
from leafscape.maps.pfts import UNKNOWN, LifeForm, PftScheme
from leafscape.maps.records import merging, species_tables
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.pft_assignment import candidates_of
from leafscape.maps.records.record_tables import (
    PUBLIC_TABLE,
    RecordTable,
    column_account,
    found_traits,
    read_record_table,
    table_file,
)
from leafscape.maps.records.settings import RecordSettings
from leafscape.maps.records.species_tables import Species, look_up
from leafscape.maps.records.try_exports import Part, scan_part, try_parts
from leafscape.maps.records.try_records import Exports, TryFilters, condition_counts, try_tables
from leafscape.maps.traits import ERROR_COLUMNS, Trait
from leafscape.report.blocks import Section

_AT_SEA_KM, _ANY_DISTANCE_KM = 100, 20_100
_TRY_CREDIT = "Trait records: the TRY database (Kattge et al. 2020, doi:10.1111/gcb.14904)"
_CREDITED_DATASETS, _LISTED_SITES = 30, 50


class TraitRecordsSettings(TryFilters, RecordSettings):
    """Settings of the ``trait_records`` step."""

    table: list[Input] = Field(
        min_length=1,
        description="TRY text exports, zipped or not, and CSV, TSV, Parquet or Excel tables.",
    )
    species: list[Input] = Field(
        [],
        description="Tables of `species, growth_form, leaf_type, phenology, pathway` (or `pft`), "
        "such as TRY's categorical one. Species of the public table need no entry.",
    )
    zones: Literal["koppen", "clm"] = Field(
        "koppen", description="The rule for a site's climate zone; the paper's is `koppen`."
    )
    keep_herbs: bool = Field(False, description="Keep known herbs, for which the paper has no PFT.")
    keep_unlocated: bool = Field(False, description="Keep records that have no coordinates.")
    bad_coordinates: Literal["error", "leave_out"] = Field(
        "error", description="What to do with rows whose coordinates are out of range."
    )


def _zone_raster(rule: str) -> Raster:
    fields = public_grids.read_zone_indicators()
    zones = climate_zones(dict(zip(fields.names, fields.values, strict=True)), rule)
    return public_grids.Fields(
        ["zone"], np.where(np.isnan(fields.values[:1]), np.nan, zones)
    ).raster()


def _read_tables(
    urls: Sequence[str], settings: TraitRecordsSettings, ledger: Ledger
) -> tuple[list[RecordTable], list[Part]]:
    """Read the ordinary tables, and split the TRY exports into parts."""
    tables, parts = [], []
    for url in map(table_file, urls):
        if own := try_parts(url, settings.sheet):
            parts += own
        else:
            tables.append(read_record_table(url, settings, ledger, settings.bad_coordinates))
    return tables, parts


def check(settings: TraitRecordsSettings, planned: Planned) -> Estimate:
    """Read every table and the header of every export."""
    merging.require_distinct(settings.table, "table")
    present = [url for url in settings.table if planned.facts(url) is None]
    tables, parts = _read_tables(present, settings, Ledger())
    for url in settings.species:
        if planned.facts(url) is None:
            species_tables.read_species_table(url)
    traits = settings.wanted_traits()
    if parts and not settings.trait_ids(traits):
        raise InputError("traits: none has a TraitID in TRY; give `try_ids` in `declared_traits`")
    if tables:
        records = merging.merge(tables)
        merging.require_unswapped(records, _zone_raster(settings.zones))
        paper_sources = [table.source for table in tables if table.has_paper_labels]
        candidates_of(records, PftScheme.declared(settings.pfts), paper_sources, [])
    if len(tables) == len(settings.table):
        traits = found_traits(tables, settings)
    count = sum(len(table.frame) for table in tables)
    return Estimate(
        tasks=max(1, len(parts)),
        task_memory=300e6 if parts else 0,
        disk=100 * count + 2e6 * len(parts),
        facts={"traits": [trait.name for trait in traits], "records": count},
    )


def _read_exports(
    parts: Sequence[Part], settings: TraitRecordsSettings, ledger: Ledger, ctx: Context
) -> tuple[list[RecordTable], list[dict[str, object]]]:
    if not parts:
        return [], []
    traits = settings.wanted_traits()
    shared = {"trait_ids": list(settings.trait_ids(traits)), "sheet": settings.sheet}
    scans = ctx.map(scan_part, parts, label="reading TRY", unit="parts", shared=shared)
    exports = Exports.of(parts, scans, ledger)
    tables = try_tables(exports, settings, traits, ledger, settings.bad_coordinates)
    datasets = sorted({name for table in tables for name in table.datasets})
    listed = "; ".join(datasets) if len(datasets) <= _CREDITED_DATASETS else "see summary.json"
    ctx.credit(f"{_TRY_CREDIT}, and its data sets: {listed}." if datasets else f"{_TRY_CREDIT}.")
    return tables, condition_counts(exports, settings)


def _species_sources(
    settings: TraitRecordsSettings, tables: Sequence[RecordTable]
) -> list[Mapping[str, Species]]:
    """Where life forms are looked up, in order of precedence."""
    given = map(species_tables.read_species_table, settings.species)
    return [*given, *species_tables.species_of(tables), species_tables.read_public_species()]


def _zones(records: pd.DataFrame, land: Raster) -> tuple[np.ndarray, np.ndarray]:
    """Each row's zone, that of the nearest land (-1 with no place), and whether it is at sea."""
    site, places = pd.factorize(records["lat"].to_numpy() + 1j * records["lon"].to_numpy())
    row, column, distance = land.nearest(places.real, places.imag, _ANY_DISTANCE_KM)
    zone = np.append(land.at(row, column)[:, 0], -1).astype(np.int8)
    return zone[site], np.append(distance > _AT_SEA_KM, False)[site]


def _species_table(records: pd.DataFrame, known: Mapping[str, Species]) -> pd.DataFrame:
    unknown = (records["pft"] == UNKNOWN).groupby(records["species"].astype(str))
    counts = unknown.agg(records="size", unknown_pft="sum").drop("", errors="ignore")
    rows = [(name, *known[name].form, known[name].basis) for name in counts.index]
    table = pd.DataFrame(rows, columns=["species", *LifeForm._fields, "basis"])
    return table.join(counts, on="species")


def _record_table(
    records: pd.DataFrame, traits: Sequence[Trait], scheme: PftScheme
) -> pd.DataFrame:
    names = [trait.name for trait in traits]
    errors = [name + end for name in names for end in ERROR_COLUMNS if name + end in records]
    calibration = ["calibration"] if (records["calibration"] != "").any() else []
    table = records[["species", "lat", "lon", "pft", *names, *errors, *calibration]]
    table = table.assign(
        species=table["species"].astype(str), pft=scheme.labels(table["pft"].to_numpy())
    )
    return table.sort_values(list(table.columns))


def run(settings: TraitRecordsSettings, ctx: Context) -> None:
    """Read, filter, assign PFTs and average, accounting for every row."""
    ledger, scheme = Ledger(), PftScheme.declared(settings.pfts)
    tables, parts = _read_tables(settings.table, settings, ledger)
    exported, conditions = _read_exports(parts, settings, ledger, ctx)
    tables += exported
    if not (traits := found_traits(tables, settings)):
        raise InputError(
            f"{tables[0].source}: no values of a known trait ({ledger.summary() or 'no rows'}). "
            f"Add yours to `declared_traits`, with its `try_ids`."
        )
    records, land = merging.merge(tables), _zone_raster(settings.zones)
    for table in exported:
        table.frame = table.frame.iloc[:0].copy()  # millions of rows, now held by `records`
    merging.require_unswapped(records, land)
    if not settings.keep_unlocated:
        records = ledger.drop(records, records["lat"].isna().to_numpy(), merging.NO_COORDINATES)

    sources = _species_sources(settings, tables)
    paper_sources = [table.source for table in tables if table.has_paper_labels]
    candidates = candidates_of(records, scheme, paper_sources, sources)
    zone, at_sea = _zones(records, land)
    adrift = records.loc[at_sea, ["source", "line", "lat", "lon"]].drop_duplicates(["lat", "lon"])
    as_labelled = (records["label"] != "").to_numpy() & (candidates.labelled != UNKNOWN)
    records["pft"] = np.where(as_labelled, candidates.labelled, candidates.in_zone(zone))
    known = {name: look_up(name, sources) for name in records["species"].unique()}
    if not settings.keep_herbs:
        herbs = [name for name, species in known.items() if species.form.growth_form == "herb"]
        left = records["species"].isin(herbs) & (records["pft"] == UNKNOWN)
        records = ledger.drop(records, left.to_numpy(), "a herb, for which the scheme has no PFT")
    if not len(records):
        raise InputError(f"{', '.join(ledger.rows)}: no row can be used: {ledger.summary()}")
    records = merging.average(records, traits)

    ctx.write_table("records.csv", _record_table(records, traits, scheme))
    ctx.write_table("species.csv", _species_table(records, known))
    ctx.write_table("columns.csv", column_account(tables))
    summary = {
        "traits": [trait.model_dump(mode="json") for trait in traits],
        "at_sea": int(at_sea.sum()),
        "sites_at_sea": adrift.head(_LISTED_SITES).to_dict("records"),
        "conditions": conditions,
        "try_datasets": sorted({name for table in tables for name in table.datasets}),
    }
    ctx.write_json("summary.json", summary)
    mask = (("lat", "lon"), np.isfinite(land.read()[0]).astype(np.int8), {"long_name": "land"})
    ctx.write_store(
        "land.zarr", "land", xr.Dataset({"land": mask}, public_grids.HALF_DEGREE.coords())
    )
    ledger.write(ctx)
    ctx.log(f"{len(records):,} records of {records['species'].nunique():,} species")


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
        "species.csv": "each species' life form and where it came from; fill in its gaps and give "
        "it as `species`",
        "accounting.csv": "the rows of each source, by what became of them",
        "columns.csv": "the columns and TraitIDs that were read, and their units",
        "summary.json": "the traits' declarations, and the TRY data sets to cite",
        "land.zarr": "the land mask that coordinates were checked against",
    },
    public=lambda settings: [PUBLIC_TABLE, *public_grids.ZONE_FILES],
)
