"""From TRY exports, field tables and the public catalogue to records of species at sites."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.runner import Runner, current_runner
from leafscape.engine.step import Input
from leafscape.errors import InputError
from leafscape.geo.raster_grid import Raster
from leafscape.io import public
from leafscape.maps.covariates import public_grids
from leafscape.maps.covariates.kernels.climate import climate_zones
from leafscape.maps.pfts import UNKNOWN, LifeForm, PftScheme
from leafscape.maps.records import catalogue, merging, species_tables
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.pft_assignment import candidates_of
from leafscape.maps.records.plausibility import check_sites
from leafscape.maps.records.record_tables import (
    RecordTable,
    found_traits,
    read_record_table,
    table_file,
)
from leafscape.maps.records.settings import CATALOGUE, Records, TableSettings, is_catalogue
from leafscape.maps.records.species_tables import Species, look_up
from leafscape.maps.records.try_exports import Part, scan_part, try_parts
from leafscape.maps.records.try_records import Exports, TryFilters, condition_counts, try_tables
from leafscape.maps.traits import ERROR_COLUMNS, Trait, resolve_traits

_NO_PFT_FOR = {"herb": "a herb", "vine": "a vine", "epiphyte": "an epiphyte"}
_AT_SEA_KM, _ANY_DISTANCE_KM = 100, 20_100
_TRY_CREDIT = "Trait records: the TRY database (Kattge et al. 2020, doi:10.1111/gcb.14904)"
_CREDITED_DATASETS, _LISTED_SITES = 30, 50


class TraitRecordsSettings(TryFilters, TableSettings):
    """Settings of the ``trait_records`` step."""

    table: list[Records] = Field(
        min_length=1,
        description="TRY text exports, zipped or not; CSV, TSV, Parquet, Excel or R tables; or "
        "`public`, for the catalogue.",
    )
    species: list[Input] = Field(
        [],
        description="Tables of `species, growth_form, leaf_type, phenology, pathway` (or `pft`), "
        "such as TRY's categorical one. They come before the public tables of life forms.",
    )
    zones: Literal["koppen", "clm"] = Field(
        "koppen", description="The rule for a site's climate zone; the paper's is `koppen`."
    )
    keep_herbs: bool = Field(False, description="Keep known herbs, vines and epiphytes.")
    keep_unlocated: bool = Field(False, description="Keep records that have no coordinates.")
    bad_coordinates: Literal["error", "leave_out"] = Field(
        "error", description="What to do with rows whose coordinates are out of range."
    )

    def wanted_traits(self) -> list[Trait]:
        """The named traits, or every known one."""
        return resolve_traits(self.traits, self.declared_traits, everything=True)

    def public_files(self) -> list[str]:
        """The public files that are read."""
        records = catalogue.catalogue_files(self) if any(map(is_catalogue, self.table)) else []
        return [*records, *species_tables.public_files(), *public_grids.ZONE_FILES]


@dataclass
class Assembled:
    """Records, and the account of how they came about."""

    records: pd.DataFrame
    species: pd.DataFrame
    tables: list[RecordTable]
    summary: dict[str, Any]
    land: Raster


def zone_raster(rule: str) -> Raster:
    """Each land cell's climate zone."""
    fields = public_grids.read_zone_indicators()
    zones = climate_zones(dict(zip(fields.names, fields.values, strict=True)), rule)
    ashore = np.where(np.isnan(fields.values[:1]), np.nan, zones)
    return public_grids.Fields(["zone"], ashore).raster()


def name_sources(sources: Sequence[Any]) -> list[tuple[str, str] | None]:
    """The ``names`` of each source for ``read_record_table``, which tell DataFrames apart."""
    several = sum(isinstance(source, pd.DataFrame) for source in sources) > 1
    return [
        (f"DataFrame {place}",) * 2 if several and isinstance(source, pd.DataFrame) else None
        for place, source in enumerate(sources, start=1)
    ]


def read_tables(
    sources: Sequence[Any], settings: TraitRecordsSettings, ledger: Ledger
) -> tuple[list[RecordTable], list[Part]]:
    """Read the ordinary tables, and split the TRY exports into parts."""
    tables, parts = [], []
    for source, names in zip(sources, name_sources(sources), strict=True):
        if is_catalogue(source):
            tables += catalogue.read_catalogue(settings, ledger)
        elif isinstance(source, str) and (own := try_parts(table_file(source), settings.sheet)):
            parts += own
        else:
            off_globe = settings.bad_coordinates
            tables.append(read_record_table(source, settings, ledger, off_globe, names))
    return tables, parts


def checked_places(
    records: pd.DataFrame, settings: TableSettings, ledger: Ledger, land: Raster | None
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """Apply the errata, and compare users' sites with the land and with their plants' ranges."""
    records, errata = catalogue.apply_errata(records, ledger)
    if "sites" not in settings.skip_checks:
        if land is not None:
            merging.require_unswapped(records, land)
        records = check_sites(records, ~merging.is_public(records), ledger)
    return records, errata


def drop_unclassed(
    records: pd.DataFrame, looked_up: np.ndarray, ledger: Ledger, all_herbs: bool
) -> pd.DataFrame:
    """Leave out the public records that have no PFT, and users' herbs too if ``all_herbs``."""
    unknown = (records["pft"] == UNKNOWN).to_numpy() & pd.notna(looked_up)
    forms = np.full(len(records), "", dtype=object)
    forms[unknown] = [species.form.growth_form for species in looked_up[unknown]]
    is_public = merging.is_public(records)
    reasons = np.where(unknown & is_public, "no PFT is known for this plant", "").astype(object)
    for form, words in _NO_PFT_FOR.items():
        reasons[(forms == form) & (is_public | all_herbs)] = (
            f"{words}, for which the scheme has no PFT"
        )
    for reason in sorted(set(reasons) - {""}):
        records = ledger.drop(records, reasons == reason, reason)
        reasons = reasons[reasons != reason]
    return records


def _read_exports(
    parts: Sequence[Part], settings: TraitRecordsSettings, ledger: Ledger, runner: Runner
) -> tuple[list[RecordTable], list[dict[str, object]]]:
    if not parts:
        return [], []
    traits = settings.wanted_traits()
    shared = {"trait_ids": list(settings.trait_ids(traits)), "sheet": settings.sheet}
    scans = runner.map(scan_part, parts, label="reading TRY", unit="parts", shared=shared)
    exports, check = Exports.of(parts, scans, ledger), "values" not in settings.skip_checks
    tables = try_tables(exports, settings, traits, ledger, settings.bad_coordinates, check)
    datasets = sorted({name for table in tables for name in table.datasets})
    listed = "; ".join(datasets) if len(datasets) <= _CREDITED_DATASETS else "see summary.json"
    runner.credit(f"{_TRY_CREDIT}, and its data sets: {listed}." if datasets else f"{_TRY_CREDIT}.")
    return tables, condition_counts(exports, settings)


def _zones(records: pd.DataFrame, land: Raster) -> tuple[np.ndarray, np.ndarray]:
    """Each row's zone, that of the nearest land (-1 with no place), and whether it is at sea."""
    site, places = pd.factorize(records["lat"].to_numpy() + 1j * records["lon"].to_numpy())
    row, column, distance = land.nearest(places.real, places.imag, _ANY_DISTANCE_KM)
    zone = np.append(land.at(row, column)[:, 0], -1).astype(np.int8)
    return zone[site], np.append(distance > _AT_SEA_KM, False)[site]


def species_table(records: pd.DataFrame, known: Mapping[str, Species]) -> pd.DataFrame:
    """Each species' life form, the rule that gave it, and its counts of records."""
    unknown = (records["pft"] == UNKNOWN).groupby(records["species"].astype(str))
    counts = unknown.agg(records="size", unknown_pft="sum").drop("", errors="ignore")
    rows = [(name, *known[name].form, *known[name][2:]) for name in counts.index]
    table = pd.DataFrame(rows, columns=["species", *LifeForm._fields, "basis", "rule"])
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
    return table.sort_values(list(table.columns), ignore_index=True)


def assemble(settings: TraitRecordsSettings, ledger: Ledger, runner: Runner) -> Assembled:
    """Read, filter, assign PFTs and average, accounting for every row."""
    merging.require_distinct(settings.table, "table")
    scheme = PftScheme.declared(settings.pfts)
    tables, parts = read_tables(settings.table, settings, ledger)
    exported, conditions = _read_exports(parts, settings, ledger, runner)
    tables += exported
    if not (traits := found_traits(tables, settings)):
        raise InputError(
            f"{tables[0].source}: no values of a known trait ({ledger.summary() or 'no rows'}). "
            f"Add yours to `declared_traits`, with its `try_ids`."
        )
    sources: list[species_tables.SpeciesSource] = [
        *map(species_tables.read_species_table, settings.species),
        *species_tables.species_of(tables),
        species_tables.read_public_species(),
    ]
    records, land = merging.merge(tables), zone_raster(settings.zones)
    for table in exported:
        table.frame = table.frame.iloc[:0].copy()  # millions of rows, now held by `records`
    records, errata = checked_places(records, settings, ledger, land)
    if not settings.keep_unlocated:
        records = ledger.drop(records, records["lat"].isna().to_numpy(), merging.NO_COORDINATES)

    paper_sources = [table.source for table in tables if table.has_paper_labels]
    candidates = candidates_of(records, scheme, paper_sources, sources)
    zone, at_sea = _zones(records, land)
    adrift = records.loc[at_sea, ["source", "line", "lat", "lon"]].drop_duplicates(["lat", "lon"])
    as_labelled = (records["label"] != "").to_numpy() & (candidates.labelled != UNKNOWN)
    records["pft"] = np.where(as_labelled, candidates.labelled, candidates.in_zone(zone))
    first = np.flatnonzero(~records["species"].duplicated())
    known = {
        name: found or look_up(name, sources)
        for name, found in zip(records["species"][first], candidates.species[first], strict=True)
    }
    records = drop_unclassed(records, candidates.species, ledger, not settings.keep_herbs)
    if not len(records):
        raise InputError(f"{', '.join(ledger.rows)}: no row can be used: {ledger.summary()}")
    records, copies = merging.merge_copies(records, traits, ledger)
    records = merging.average(records, traits)
    summary = {
        "traits": [trait.model_dump(mode="json") for trait in traits],
        "at_sea": int(at_sea.sum()),
        "sites_at_sea": adrift.head(_LISTED_SITES).to_dict("records"),
        "conditions": conditions,
        "try_datasets": sorted({name for table in tables for name in table.datasets}),
        "copies": copies,
        "errata": errata,
        "censored": ledger.censored(),
    }
    species = species_table(records, known)
    return Assembled(_record_table(records, traits, scheme), species, tables, summary, land)


def credit_files(names: Sequence[str], runner: Runner) -> None:
    """Fetch public files, and credit their sources."""
    public.fetch_all(list(names))
    for name in names:
        runner.credit(public.registry()[name].credit)


def trait_records(table: Any = CATALOGUE, *, species: Any = None, **settings: Any) -> pd.DataFrame:
    """Turn field tables and TRY exports into checked records of species at sites, with PFTs.

    Parameters
    ----------
    table : DataFrame, path, "public", or a list of these
        Measurements with their coordinates. ``"public"`` is the catalogue of public records.
    species : DataFrame or path, optional
        Life forms, which come before those of the public tables.
    **settings
        Any other setting of the ``trait_records`` step, such as ``units``, ``columns``,
        ``keep_rows`` or ``locations`` (which may be a DataFrame too).

    Returns
    -------
    pandas.DataFrame
        ``species, lat, lon, pft`` and each trait, with a row for each species at each site.
        ``attrs["left_out"]`` lists the rows that were not used, and ``attrs["credits"]`` the
        public sources.

    Raises
    ------
    InputError
        If a table cannot be read, or its units or coordinates must be wrong.
    """
    runner, ledger = current_runner(), Ledger()
    chosen = TraitRecordsSettings.for_call(runner, settings, table=table, species=species)
    credit_files(chosen.public_files(), runner)
    with runner.listing_omissions():
        records = assemble(chosen, ledger, runner).records
    ledger.tell(runner)
    return runner.annotated(records)
