"""The public catalogue of trait records, which ``io/registry/traits.toml`` describes."""

import functools
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from leafscape.io import public
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.record_tables import PUBLIC_TABLE, RecordTable, read_record_table
from leafscape.maps.records.settings import RecordSettings, TableSettings
from leafscape.maps.traits import BUILT_IN_TRAITS

ABOUT_RECORDS = 16_000
_ERRATA = Path(__file__).with_name("errata.toml")
_SAME_DEGREES = 1e-3


@functools.cache
def _sources() -> list[dict[str, Any]]:
    registry = Path(public.__file__).with_name("registry") / "traits.toml"
    return tomllib.loads(registry.read_text("utf-8"))["source"]


def _files(source: dict[str, Any]) -> list[str]:
    return [file["name"] for file in source["files"]]


def life_form_tables() -> list[tuple[str, dict[str, Any]]]:
    """Each public table of life forms and how to read it, the most trusted first."""
    found = [(_files(s)[0], entry) for s in _sources() for entry in s.get("life_forms", [])]
    return sorted(found, key=lambda table: table[1]["rank"])


def _readings(settings: RecordSettings) -> list[tuple[dict[str, Any], list[str]]]:
    """The sources that hold a wanted trait, each with those traits."""
    wanted, found = [trait.name for trait in settings.wanted_traits()], []
    for source in (source for source in _sources() if "records" in source):
        # The paper's table has columns for traits that users declare, such as N:P.
        held = source["records"].get("columns") or {*wanted} - {"vcmax25"}
        if traits := [name for name in wanted if name in held]:
            found.append((source, traits))
    return found


def catalogue_traits(settings: RecordSettings) -> set[str]:
    """The wanted traits that the catalogue holds, found without reading the built-in ones."""
    held = {name for _, traits in _readings(settings) for name in traits}
    if others := held - BUILT_IN_TRAITS.keys():
        own = settings.model_copy(update={"traits": sorted(others)})
        held -= others - {name for table in read_catalogue(own, Ledger()) for name in table.frame}
    return held


def catalogue_files(settings: RecordSettings) -> list[str]:
    """The public files that hold records of the wanted traits."""
    return [name for source, _ in _readings(settings) for name in _files(source)]


def read_catalogue(
    settings: RecordSettings, ledger: Ledger, checked: bool = True
) -> list[RecordTable]:
    """Every public source of the wanted traits. The files never change, so they are read once."""
    chosen = settings.model_dump_json(include={"declared_traits"}, exclude_unset=True)
    wanted = tuple(trait.name for trait in settings.wanted_traits())
    tables, account = _read(chosen, wanted, checked, str(public.data_folder()))
    ledger.extend(account)
    return [replace(table) for table in tables]


@functools.lru_cache(2)
def _read(
    declared: str, wanted: tuple[str, ...], checked: bool, folder: str
) -> tuple[list[RecordTable], Ledger]:
    settings = RecordSettings.model_validate_json(declared).model_copy(update={"traits": wanted})
    public.fetch_all(catalogue_files(settings))
    tables, ledger = [], Ledger()
    for source, traits in _readings(settings):
        file, *locations = _files(source)
        entry = {name: value for name, value in source["records"].items() if name != "name"}
        own = TableSettings(
            **entry,
            traits=traits,
            skip_checks=[] if checked else ["values"],
            declared_traits=settings.declared_traits,
            locations=[f"{folder}/{name}" for name in locations],
        )
        names = public.PREFIX + file, source["records"]["name"]
        needed = file != PUBLIC_TABLE or BUILT_IN_TRAITS.keys() & traits
        table = read_record_table(f"{folder}/{file}", own, ledger, "leave_out", names, bool(needed))
        tables.append(replace(table, table=None))
    return tables, ledger


def apply_errata(
    records: pd.DataFrame, ledger: Ledger
) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """Correct or leave out the known errors of public sources, in whichever table they turn up.

    Also gives the corrections that were made, for the report.
    """
    made = []
    for erratum in tomllib.loads(_ERRATA.read_text("utf-8"))["erratum"]:
        lat, lon = erratum["site"]
        here = (abs(records["lat"] - lat) < _SAME_DEGREES) & (
            abs(records["lon"] - lon) < _SAME_DEGREES
        )
        if not here.any():
            continue
        names = records["species"][here].astype(str).str.replace("_", " ")
        here[here] = names.str.startswith(tuple(erratum["plants"])).to_numpy()
        if here.any():
            made.append(
                {"lat": lat, "lon": lon, "rows": int(here.sum()), "error": erratum["error"]}
            )
            if "move_to" in erratum:
                records.loc[here, ["lat", "lon"]] = erratum["move_to"]
            else:
                records = ledger.drop(records, here.to_numpy(), f"erratum: {erratum['error']}")
    return records, made
