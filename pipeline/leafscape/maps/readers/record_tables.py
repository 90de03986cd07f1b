"""Read a table of trait records: the public one, ``records.csv`` or a field spreadsheet."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.cells import key
from leafscape.io.tables import Table, read_table
from leafscape.maps import units
from leafscape.maps.ledger import Ledger
from leafscape.maps.readers.trait_columns import for_file, read_trait
from leafscape.maps.record_settings import RecordSettings
from leafscape.maps.traits import ERROR_COLUMNS, Trait, resolve_traits

PUBLIC_TABLE = "traits/agg_try30_pred6.csv"
SPECIES = (
    *("species", "AccSpeciesName", "species name", "scientific name", "taxon", "taxon name"),
    *("latin name", "binomial", "spp", "sp"),
)
PFT = ("pft", "PFTs", "pft name", "plant functional type")
_DEGREES = ("", "site", "dd", "deg", "degrees", "decimal", "decimal degrees", "wgs84")
_LAT = [f"{stem} {end}" for end in (*_DEGREES, "n", "deg n") for stem in ("lat", "latitude")]
_LON = [
    f"{stem} {end}"
    for end in (*_DEGREES, "e", "deg e")
    for stem in ("lon", "longitude", "long", "lng")
]
HEADINGS = {
    "species": SPECIES,
    "lat": ("lat", "latitude", "decimal latitude", "site lat", "site latitude", *_LAT),
    "lon": ("lon", "longitude", "decimal longitude", "site lon", "site longitude", *_LON),
    "pft": PFT,
}
_LARGEST_LOG_SD = 1.5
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
    expected = [name for names in HEADINGS.values() for name in names[:4]]
    table = read_table(table_file(url), [*expected, *settings.columns.values()], settings.sheet)
    if is_try_table(table):
        raise InputError(f"{table.source} is a TRY export; run the job trait_records on it first")
    chosen = for_file(settings.columns, table.source)
    found = {
        role: table.find(*([chosen[role]] if role in chosen else []), *names)
        for role, names in HEADINGS.items()
    }
    lat, lon = (found[role] or table.require(*HEADINGS[role][:2]) for role in ("lat", "lon"))
    ledger.count(table.source, len(table))

    frame = pd.DataFrame(
        {"line": table.lines, "lat": table.numbers(lat), "lon": table.numbers(lon)}
    )
    texts = {
        "species": found["species"],
        "label": found["pft"],
        "calibration": table.find("calibration"),
    }
    for name, column in texts.items():
        frame[name] = pd.array(table.text(column) if column else [""] * len(table), dtype="str")
    if found["species"] and (genus := table.find("genus")):
        epithet = ~frame["species"].str.contains(r"[ _]") & frame["species"].str.islower()
        frame.loc[epithet, "species"] = (table.text(genus) + " " + frame["species"]).str.strip()
    columns = [{"column": c, "read_as": role, "units": ""} for role, c in found.items() if c]

    traits = []
    for trait in settings.wanted_traits():
        values, used = read_trait(table, trait, settings)
        if used:
            traits.append(trait)
            columns += used
            frame[trait.name] = values
            _read_errors(table, trait, frame)
    if not traits:
        raise InputError(
            f"{table.source}: no values of {' or '.join(t.name for t in settings.wanted_traits())}"
            f" among the columns {', '.join(name[:40] for name in table.columns[:30])}. Name a "
            f"column with `columns: {{sla: HEADING}}`, or add your trait to `declared_traits`."
        )
    kept = _usable_values(frame, traits, table.source, ledger)
    kept &= on_globe(frame, table.source, ledger, off_globe, kept)
    return RecordTable(table.source, frame[kept].reset_index(drop=True), columns, table.take(kept))


def _read_errors(table: Table, trait: Trait, frame: pd.DataFrame) -> None:
    for name in (trait.name + ending for ending in ERROR_COLUMNS):
        if column := table.find(name):
            frame[name] = np.nan_to_num(table.numbers(column))
            if name.endswith("_error") and (negative := frame["line"][frame[name] < 0]).size:
                place = f"{table.source}, line {negative.iloc[0]}, column {column!r}"
                raise InputError(f"{place}: an SD cannot be negative")
            if trait.is_log and frame[name][frame[name] > 0].median() > _LARGEST_LOG_SD:
                raise InputError(
                    f"{table.source}, column {column!r}: too large for SDs of the natural log of "
                    f"{trait.name}. Divide each by its value, or rename the column to ignore it."
                )
            if name != f"{trait.name}_error":
                nameless = (frame[name] != 0) & (frame["calibration"] == "")
                frame.loc[nameless, "calibration"] = files.name_of(table.source)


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
