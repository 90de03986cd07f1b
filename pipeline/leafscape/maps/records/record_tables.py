"""Read a table of trait records: the public one, ``records.csv`` or a field spreadsheet."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.geo.headings import LATITUDE, LONGITUDE
from leafscape.io import files
from leafscape.io.cells import is_number, key
from leafscape.io.coordinates import read_degrees, reversed_column
from leafscape.io.tables import Table, read_table
from leafscape.maps import units
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.settings import RecordSettings
from leafscape.maps.records.trait_columns import TRAIT_VALUE, for_file, read_trait
from leafscape.maps.traits import ERROR_COLUMNS, Trait, resolve_traits

PUBLIC_TABLE = "traits/agg_try30_pred6.csv"
SPECIES = (
    *("species", "AccSpeciesName", "species name", "scientific name", "taxon", "taxon name"),
    *("latin name", "binomial", "scrubbed species binomial", "genus species", "spp", "sp"),
    *("epithet", "species epithet", "specific epithet", "species code"),
)
PFT = ("pft", "PFTs", "pft name", "plant functional type")
HEADINGS = {
    "species": SPECIES,
    "lat": LATITUDE,
    "lon": LONGITUDE,
    "pft": PFT,
}
LIKELY_HEADINGS = [name for names in HEADINGS.values() for name in names]
_LARGEST_LOG_SD = 1.5
_LISTED_COLUMNS = 40
_RECORD_FILES = ("records.csv", "records.parquet")


@dataclass
class RecordTable:
    """One source's records, a row for each that has a usable value.

    ``frame`` has ``line``, ``species``, ``lat``, ``lon``, ``label`` (the PFT as written),
    ``calibration``, a column for each trait found, and any of its ``ERROR_COLUMNS``.
    """

    source: str
    frame: pd.DataFrame
    columns: list[dict[str, str]] = field(default_factory=list)
    table: Table | None = None  # the same rows as they stand in the file
    datasets: list[str] = field(default_factory=list)  # of a TRY export, to be credited

    @property
    def has_paper_labels(self) -> bool:
        """Whether labels such as PFT4 mean the paper's PFTs, whatever scheme is declared."""
        return self.table is not None and self.table.find("superPFT") is not None


def table_file(url: str) -> str:
    """The table at ``url``, which may be the folder of the step or job that wrote it."""
    if not files.is_folder(url):
        return url
    found = [entry.url for entry in files.walk(url) if _is_result(entry.name)]
    if len(found) != 1:
        raise InputError(
            f"{files.redact(url)}: need a table, or a folder with one records.csv; "
            f"found {len(found)}"
        )
    return found[0]


def _is_result(name: str) -> bool:
    return files.name_of(name) in _RECORD_FILES and name.count("/") <= 1


def is_try_table(table: Table) -> bool:
    """Whether a table has the columns of a TRY export."""
    return all(table.find(name) for name in ("ObservationID", "TraitID", "DataID", "StdValue"))


def read_record_table(
    url: str, settings: RecordSettings, ledger: Ledger, off_globe: str = "error"
) -> RecordTable:
    """Read one table, entering in ``ledger`` each row and value that cannot be used."""
    expected = [*LIKELY_HEADINGS, *settings.columns.values()]
    table = read_table(table_file(url), expected, settings.sheet)
    if is_try_table(table):
        raise InputError(f"{table.source} is a TRY export; run the job trait_records on it first")
    if not len(table):
        raise InputError(f"{table.source}: the table has a header but no rows")
    chosen = for_file(settings.columns, table.source)
    found = {
        role: table.find(*([chosen[role]] if role in chosen else []), *names)
        for role, names in HEADINGS.items()
    }
    ledger.count(table.source, len(table))

    frame = pd.DataFrame({"line": table.lines})
    columns = [_entry(name, role) for role in ("species", "pft") if (name := found[role])]
    for axis in ("lat", "lon"):
        heading = found[axis] or reversed_column(table, axis) or table.require(*HEADINGS[axis][:2])
        frame[axis], parts = read_degrees(table, heading, axis)
        columns += [_entry(name, axis) for name in parts]
    frame["species"] = pd.array(species_names(table, found["species"]), dtype="str")
    for name, column in (("label", found["pft"]), ("calibration", table.find("calibration"))):
        frame[name] = pd.array(table.text(column) if column else [""] * len(table), dtype="str")

    traits = []
    for trait in settings.wanted_traits():
        values, used = read_trait(table, trait, settings)
        if used:
            traits.append(trait)
            columns += used
            frame[trait.name] = values
            columns += _read_errors(table, trait, frame)
    if not traits:
        raise InputError(
            f"{table.source}: no values of {' or '.join(t.name for t in settings.wanted_traits())}"
            f" among the columns {', '.join(name[:40] for name in table.columns[:30])}. Name a "
            f"column with `columns: {{sla: HEADING}}`, or add your trait to `declared_traits`."
        )
    columns += _unread_numbers(table, columns)
    kept = _usable_values(frame, traits, table.source, ledger)
    kept &= on_globe(frame, table.source, ledger, off_globe, kept)
    return RecordTable(table.source, frame[kept].reset_index(drop=True), columns, table.take(kept))


def species_names(table: Table, column: str | None) -> list[str]:
    """Each row's species. An epithet, with or without its authority, is joined to its genus."""
    names = table.text(column).tolist() if column else [""] * len(table)
    if not (genus := table.find("genus")):
        return names
    return list(map(_with_genus, names, table.text(genus)))


def _with_genus(name: str, genus: str) -> str:
    words = name.replace("_", " ").split()
    if not words or key(words[0]) == key(genus) or (len(words) > 1 and name[0].isupper()):
        return name
    return f"{genus} {name}".strip()


def _entry(column: str, read_as: str) -> dict[str, str]:
    return {"column": column, "read_as": read_as, "units": ""}


def _unread_numbers(table: Table, read: Sequence[dict[str, str]]) -> list[dict[str, str]]:
    """An entry for the other columns of numbers, where a trait may hide under an odd heading."""
    taken = {table.find(*TRAIT_VALUE), *(entry["column"] for entry in read)}
    sample = table.take(slice(None, None, 1 + len(table) // 200))
    others = (c for c in table.columns if c not in taken and any(map(is_number, sample.text(c))))
    shown = ", ".join(name[:40] for name in itertools.islice(others, _LISTED_COLUMNS))
    return [_entry(shown, "not read as a trait")] if shown else []


def column_account(tables: Sequence[RecordTable]) -> pd.DataFrame:
    """What each column of each source was read as."""
    return pd.DataFrame([{"source": t.source} | entry for t in tables for entry in t.columns])


def _read_errors(table: Table, trait: Trait, frame: pd.DataFrame) -> list[dict[str, str]]:
    """Read the SDs of predicted records. A field sheet's own ``SLA error`` is not one of them."""
    used = []
    for ending, meaning in ERROR_COLUMNS.items():
        if (name := trait.name + ending) in table.columns:
            used.append(_entry(name, meaning))
            frame[name] = np.nan_to_num(table.numbers(name))
            if name.endswith("_error") and (negative := frame["line"][frame[name] < 0]).size:
                place = f"{table.source}, line {negative.iloc[0]}, column {name!r}"
                raise InputError(f"{place}: an SD cannot be negative")
            if trait.is_log and frame[name][frame[name] > 0].median() > _LARGEST_LOG_SD:
                raise InputError(
                    f"{table.source}, column {name!r}: too large for SDs of the natural log of "
                    f"{trait.name}. Divide each by its value, or rename the column to ignore it."
                )
            if name != f"{trait.name}_error":
                nameless = (frame[name] != 0) & (frame["calibration"] == "")
                frame.loc[nameless, "calibration"] = files.name_of(table.source)
    return used


def _usable_values(
    frame: pd.DataFrame, traits: Sequence[Trait], source: str, ledger: Ledger
) -> np.ndarray:
    """Blank the impossible values, and return which rows still have a value."""
    lines = frame["line"].to_numpy()
    wrong = {trait.name: units.impossible(frame[trait.name].to_numpy(), trait) for trait in traits}
    for name, mask in wrong.items():
        frame.loc[mask, name] = np.nan
    kept = frame[list(wrong)].notna().any(axis=1).to_numpy(copy=True)
    listed = kept.copy()
    for trait in traits:
        reason = units.impossible_reason(trait)
        ledger.leave_out(source, lines[wrong[trait.name] & ~listed], reason)
        ledger.leave_out(source, lines[wrong[trait.name] & listed], reason, whole=False)
        listed |= wrong[trait.name]
    ledger.leave_out(source, lines[~listed], f"no value of {' or '.join(wrong)}")
    return kept


def on_globe(
    frame: pd.DataFrame, source: str, ledger: Ledger, off_globe: str, among: np.ndarray
) -> np.ndarray:
    """Bring longitudes to -180..180, and return which rows have no impossible coordinates.

    Those are an error, unless ``off_globe`` is ``leave_out``. Codes for a gap become NaN.
    """
    lat, lon = frame["lat"].to_numpy(), frame["lon"].to_numpy()
    absent = np.isnan(lat + lon) | ((lat == 0) & (lon == 0))
    absent |= np.isin(lat, units.GAP_CODES) | np.isin(lon, units.GAP_CODES)
    wrong = ((np.abs(lat) > 90) | (lon < -180) | (lon > 360)) & ~absent & among
    if wrong.any() and off_globe == "error":
        first = wrong.argmax()
        swapped = abs(lon[first]) <= 90 and abs(lat[first]) <= 360
        raise InputError(
            f"{source}, line {frame['line'].iloc[first]}: latitude {lat[first]:g} and longitude "
            f"{lon[first]:g} are out of range ({wrong.sum():,} such rows). "
            + ("They look swapped." if swapped else "Need decimal degrees, north and east.")
        )
    ledger.leave_out(source, frame["line"].to_numpy()[wrong], "coordinates out of range")
    frame["lat"] = np.where(absent, np.nan, lat)
    frame["lon"] = np.where(absent, np.nan, np.where(lon >= 180, (lon - 360).round(10), lon))
    return ~wrong


def _require_used_settings(tables: Sequence[RecordTable], settings: RecordSettings) -> None:
    """A misspelt heading in ``units`` would otherwise leave its column in the wrong unit."""
    known = [*HEADINGS, *(trait.name for trait in resolve_traits([], settings.declared_traits))]
    headings = [name for table in tables if table.table is not None for name in table.table.columns]
    headings += [column["column"] for table in tables for column in table.columns]
    prefixes = tuple(f"{files.name_of(table.source)}:" for table in tables)
    for setting, names, allowed in (
        ("units", settings.units, headings + known),
        ("columns", settings.columns, known),
        ("columns", settings.columns.values(), headings),
    ):
        for name in names:
            bare = name.partition(":")[2] if name.startswith(prefixes) else name
            if key(bare) not in map(key, allowed):
                shown = ", ".join(list(dict.fromkeys(allowed))[:30])
                raise InputError(f"{setting}: {name!r} is none of {shown}")


def found_traits(tables: Sequence[RecordTable], settings: RecordSettings) -> list[Trait]:
    """The wanted traits that some table holds. One that was asked for by name must be there."""
    _require_used_settings(tables, settings)
    held = {name for table in tables for name in table.frame}
    for trait in settings.wanted_traits():
        if settings.traits and trait.name not in held:
            raise InputError(
                f"traits: found no values of {trait.name} in "
                f"{', '.join(table.source for table in tables)}. Name its column with "
                f"`columns: {{{trait.name}: HEADING}}`, or leave it out of `traits`."
            )
    return [trait for trait in settings.wanted_traits() if trait.name in held]
