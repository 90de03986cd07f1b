"""Read a table of trait records: a public one, ``records.csv`` or a field spreadsheet."""

import fnmatch
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import yaml

from leafscape.errors import InputError
from leafscape.geo.headings import LATITUDE, LONGITUDE
from leafscape.io import files, omissions, public
from leafscape.io.cells import is_number, key
from leafscape.io.coordinates import read_degrees, reversed_column
from leafscape.io.tables import Table, read_table
from leafscape.maps import units
from leafscape.maps.records import life_forms
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.life_forms import find_column
from leafscape.maps.records.plausibility import check_values
from leafscape.maps.records.settings import RecordSettings, TableSettings, for_file
from leafscape.maps.records.trait_columns import TRAIT_VALUE, read_trait
from leafscape.maps.traits import BUILT_IN_TRAITS, ERROR_COLUMNS, Trait, resolve_traits

PUBLIC_TABLE = "traits/agg_try30_pred6.csv"
SPECIES = (
    *("species", "AccSpeciesName", "species name", "scientific name", "taxon", "taxon name"),
    *("latin name", "binomial", "scrubbed species binomial", "genus species", "spp", "sp"),
    *("epithet", "species epithet", "specific epithet", "species code"),
    *("accepted species", "accepted name", "accepted species name", "plant species", "plant name"),
)
PFT = ("pft", "PFTs", "pft name", "plant functional type")
HEADINGS = {
    "species": SPECIES,
    "lat": LATITUDE,
    "lon": LONGITUDE,
    "pft": PFT,
}
LIKELY_HEADINGS = [name for names in HEADINGS.values() for name in names]
_SITE = (
    *("site", "site name", "site id", "site code", "location", "location name", "locality"),
    *("plot", "plot id", "plot name", "plot code", "station"),
)
_ROLES = (*HEADINGS, "genus", "site", "study", *life_forms.HEADINGS)
NO_UNIT = "not read, since its unit is not stated"
_LARGEST_LOG_SD = 1.5
_LISTED_COLUMNS = 40
_RECORD_FILES = ("records.csv", "records.parquet")


@dataclass
class RecordTable:
    """One source's records, a row for each that has a usable value.

    ``frame`` has ``line``, ``species``, ``lat``, ``lon``, ``label`` (the PFT as written),
    ``form`` (the fields of the row's life form, joined by commas), ``study``, ``calibration``,
    ``paper_cell``, a column for each trait found, and any of its ``ERROR_COLUMNS``.
    """

    source: str
    frame: pd.DataFrame
    columns: list[dict[str, str]] = field(default_factory=list)
    table: Table | None = None  # the same rows as they stand in the file
    datasets: list[str] = field(default_factory=list)  # of a TRY export, to be credited
    has_paper_labels: bool = False  # whether PFT4 is the paper's, whatever scheme is declared

    @property
    def is_public(self) -> bool:
        """Whether it was read as a source of the catalogue."""
        return self.source.startswith(public.PREFIX)


def table_file(url: Any) -> Any:
    """The table at ``url``, which may be the folder of the step or job that wrote it."""
    if isinstance(url, pd.DataFrame) or not files.is_folder(url):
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
    url: Any,
    settings: RecordSettings,
    ledger: Ledger,
    off_globe: str = "error",
    names: tuple[str, str] | None = None,
    needs_traits: bool = True,
) -> RecordTable:
    """Read a file or DataFrame, entering in ``ledger`` each row and value that cannot be used.

    ``names`` are what to call it in messages and in results, in place of its location and name.
    """
    if not isinstance(settings, TableSettings):
        settings = TableSettings.model_construct(**dict(settings))
    expected = [*LIKELY_HEADINGS, *settings.columns.values()]
    table = read_table(table_file(url), expected, settings.sheet)
    is_papers = table.source == str(public.data_folder() / PUBLIC_TABLE)
    table.source, study = names or (table.source, files.name_of(table.source))
    if is_try_table(table):
        raise InputError(f"{table.source} is a TRY export; run the job trait_records on it first")
    if not len(table):
        raise InputError(f"{table.source}: the table has a header but no rows")
    ledger.count(table.source, len(table))
    reasons = filtered_out(table, settings)
    for reason in sorted(set(reasons) - {""}):
        ledger.leave_out(table.source, table.lines[reasons == reason], reason)
    if not len(table := table.take(reasons == "")):
        raise InputError(f"{table.source}: no row is left by keep_rows and drop_rows")

    frame, columns = _describe_rows(table, settings, study)
    faults: dict[str, dict[str, np.ndarray]] = {}
    paper_labels = table.find("superPFT") is not None
    for trait in settings.wanted_traits():
        values, read, own, unread = read_trait(table, as_declared(trait), settings)
        columns += read
        for name in [] if read else unread:
            columns.append(_entry(name, NO_UNIT))
            omissions.note(table.source, f"column {name}", NO_UNIT)
        if read:
            frame[trait.name], faults[trait.name] = values, own
            columns += _read_errors(table, trait, frame)
            own[units.impossible_reason(trait)] = units.impossible(values, trait)
            if "values" not in settings.skip_checks:
                numbered = paper_labels or not settings.pfts
                unlikely = check_values(frame, trait, read[0], table.source, numbered)
                faults[trait.name] = own if is_papers else own | unlikely
    if not faults and needs_traits:
        raise InputError(
            f"{table.source}: no values of {' or '.join(t.name for t in settings.wanted_traits())}"
            f" among the columns {', '.join(name[:40] for name in table.columns[:30])}. Name a "
            f"column with `columns: {{sla: HEADING}}`, or add your trait to `declared_traits`."
            + ("" if settings.traits else " vcmax25 is mapped only if `traits` names it.")
        )
    if not table.source.startswith(public.PREFIX):
        columns += _unread_numbers(table, columns)
    kept = _usable_values(frame, faults, table.source, ledger)
    kept &= on_globe(frame, table.source, ledger, off_globe, kept)
    frame = frame[kept].reset_index(drop=True)
    return RecordTable(table.source, frame, columns, table.take(kept), [], paper_labels)


def as_declared(trait: Trait) -> Trait:
    """The public records say more about a built-in trait than its own ``typical`` range does."""
    usual = BUILT_IN_TRAITS.get(trait.name)
    is_usual = usual and trait.typical == usual.typical
    return trait.model_copy(update={"typical": None}) if is_usual else trait


def _matching(texts: np.ndarray, patterns: Sequence[str]) -> np.ndarray:
    positions, distinct = pd.factorize(texts)
    # Only * is special: brackets and question marks are common in labels.
    plain = [p.casefold().replace("[", "[[]").replace("?", "[?]") for p in patterns]
    found = [any(fnmatch.fnmatchcase(text.casefold(), p) for p in plain) for text in distinct]
    return np.array(found, bool)[positions]


def filtered_out(table: Table, settings: TableSettings) -> np.ndarray:
    """For each row, why ``keep_rows`` or ``drop_rows`` leaves it out, or else empty text."""
    reasons = np.full(len(table), "", dtype=object)
    for setting, verb in (("keep_rows", "is not"), ("drop_rows", "is")):
        for heading, patterns in for_file(getattr(settings, setting), table.source).items():
            if column := table.find(heading):
                texts = table.text(column)
                # A misspelt value would otherwise let every row through.
                if not (found := _matching(texts, patterns)).any():
                    raise InputError(
                        f"{table.source}: {setting}: no row has {' or '.join(patterns)} in the "
                        f"column {column!r}, which holds {', '.join(pd.unique(texts)[:12]):.300}. "
                        f"If that is meant for another file, write the key as FILE:{heading}."
                    )
                unwanted = found if setting == "drop_rows" else ~found
                reasons[unwanted & (reasons == "")] = f"{column} {verb} {' or '.join(patterns)}"
    return reasons


def _describe_rows(
    table: Table, settings: TableSettings, study: str
) -> tuple[pd.DataFrame, list[dict[str, str]]]:
    """All that a ``RecordTable`` holds but the traits, and the columns that gave it."""
    chosen = for_file(settings.columns, table.source)
    usual = HEADINGS | {"study": (), "calibration": ("calibration",)}
    found = {role: find_column(table, role, chosen, *names) for role, names in usual.items()}
    columns = [_entry(name, role) for role in ("species", "pft", "study") if (name := found[role])]
    degrees, used = _places(table, chosen, settings.locations)
    none, forms = np.full(len(table), "", dtype=object), life_forms.read_forms(table, chosen)
    label, calibration, studies = (
        table.text(name) if (name := found[role]) else none
        for role in ("pft", "calibration", "study")
    )
    fields = [column.to_numpy(object) for _, column in forms.items()]
    texts = {
        "species": species_names(table, found["species"], chosen),
        "label": label,
        "form": [",".join(f) if any(f) else "" for f in zip(*fields, strict=True)] or none,
        "study": np.where(studies == "", study, f"{study}: " + studies),
        "calibration": calibration,
    }
    described = {name: pd.array(column, dtype="str") for name, column in texts.items()}
    frame = pd.DataFrame({"line": table.lines, **degrees, **described})
    return frame.assign(paper_cell=_paper_cells(table)), columns + used


def _coordinate_columns(table: Table, chosen: Mapping[str, str]) -> dict[str, str | None]:
    return {
        axis: find_column(table, axis, chosen, *HEADINGS[axis]) or reversed_column(table, axis)
        for axis in ("lat", "lon")
    }


def _places(
    table: Table, chosen: Mapping[str, str], locations: Sequence[Any]
) -> tuple[dict[str, np.ndarray], list[dict[str, str]]]:
    """Each row's ``lat`` and ``lon``: its own, or else those of its site."""
    found, degrees, used = _coordinate_columns(table, chosen), {}, []
    joins = not all(found.values()) and len(locations) > 0
    for axis, heading in found.items():
        degrees[axis] = np.full(len(table), np.nan)
        if not joins:
            heading = heading or table.require(*HEADINGS[axis][:2])
            degrees[axis], parts = read_degrees(table, heading, axis)
            used += [_entry(name, axis) for name in parts]
    for url in locations:
        if not (lacking := np.isnan(degrees["lat"] + degrees["lon"])).any():
            break
        sites = _read_locations(url)
        if column := _site_columns(table, sites, chosen):
            own = _places(sites, chosen, [])[0]
            known = pd.DataFrame(
                own, [key(name) or None for name in sites.text(column[1])]
            ).dropna()
            known = known[known.index.notna()].reset_index(names="site").drop_duplicates()
            if (twice := known["site"][known["site"].duplicated()]).size:
                raise InputError(f"{sites.source}: the site {twice.iloc[0]!r} has two places")
            joined = known.set_index("site").reindex([*map(key, table.text(column[0]))])
            degrees = {axis: np.where(lacking, joined[axis], degrees[axis]) for axis in degrees}
            used.append(_entry(column[0], f"site, in {files.name_of(sites.source)}"))
    if joins and np.isnan(degrees["lat"]).all():
        raise InputError(
            f"{table.source}: it has no coordinates, and none of its sites is in `locations`. Both "
            f"tables need a column `site`; name another with `columns: {{site: HEADING}}`."
        )
    return degrees, used


def _read_locations(url: Any) -> Table:
    """A table of sites, or the ``locations`` of a study's metadata as AusTraits keeps them."""
    if isinstance(url, pd.DataFrame) or not url.endswith((".yml", ".yaml")):
        return read_table(url, [*_SITE, *LIKELY_HEADINGS])
    try:
        found = yaml.load(files.read_text(url), yaml.CBaseLoader)["locations"]
        frame = pd.DataFrame([{**about, "site": name} for name, about in found.items()])
    except (yaml.YAMLError, KeyError, TypeError, AttributeError):
        cause = "need YAML whose `locations` gives each site's latitude and longitude"
        raise InputError(f"{files.redact(url)}: {cause}") from None
    table = read_table(frame.replace(r"^\.na.*", "", regex=True))
    table.source = files.redact(url)
    return table


def _site_columns(table: Table, sites: Table, chosen: Mapping[str, str]) -> tuple[str, str] | None:
    """The columns that name the site, in the records and in the table of locations."""
    usual = [chosen["site"]] if chosen.get("site") else _SITE
    pairs = [(table.find(name), sites.find(name)) for name in usual]
    pairs.append((table.find(*usual), sites.find(*_SITE)))
    shared = [name for name in sites.columns if table.find(name)]
    pairs += [(table.find(shared[0]), shared[0])] if len(shared) == 1 else []
    return next(((own, other) for own, other in pairs if own and other), None)


def _paper_cells(table: Table) -> np.ndarray:
    """A table's own cell numbers, or -1."""
    numbers = table.values(column) if (column := table.find("dists")) else None
    if numbers is None or numbers.dtype == object or np.nan_to_num(numbers % 1).any():
        return np.full(len(table), -1)  # distances, perhaps
    return np.nan_to_num(numbers, nan=-1).clip(-1, 1e15).astype(np.int64)


def species_names(
    table: Table, column: str | None, chosen: Mapping[str, str] | None = None
) -> list[str]:
    """Each row's species. An epithet, with or without its authority, is joined to its genus."""
    names = table.text(column).tolist() if column else [""] * len(table)
    if not (
        genus := find_column(table, "genus", chosen or {}, "genus", "genus name", "accepted genus")
    ):
        return names
    pairs = list(zip(names, table.text(genus).tolist(), strict=True))
    joined = {pair: _with_genus(*pair) for pair in set(pairs)}
    return [joined[pair] for pair in pairs]


def _with_genus(name: str, genus: str) -> str:
    words = name.replace("_", " ").split()
    is_whole = len(words) > 1 and name.lstrip("*?")[:1].isupper()
    if words and (key(words[0]) == key(genus) or is_whole):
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
    frame: pd.DataFrame, faults: Mapping[str, Mapping[str, np.ndarray]], source: str, ledger: Ledger
) -> np.ndarray:
    """Blank each trait's values for the first of its faults, and give the rows that keep one."""
    lines, found = frame["line"].to_numpy(), []
    for trait, masks in faults.items():
        blanked = np.zeros(len(frame), bool)
        for reason, mask in masks.items():
            found.append((reason, mask & ~blanked))
            blanked |= mask
        frame[trait] = frame[trait].mask(blanked)
    kept = frame[list(faults)].notna().any(axis=1).to_numpy(copy=True)
    listed = kept.copy()
    for reason, mask in found:
        ledger.leave_out(source, lines[mask & ~listed], reason)
        ledger.leave_out(source, lines[mask & listed], reason, whole=False)
        listed |= mask
    reason = f"no value of {' or '.join(faults) or 'a wanted trait'}"
    if source.startswith(public.PREFIX):
        ledger.set_aside(source, (~listed).sum(), reason)
    else:
        ledger.leave_out(source, lines[~listed], reason)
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
    known = [*_ROLES, *(t.name for t in resolve_traits([], settings.declared_traits, True))]
    headings = [name for table in tables if table.table is not None for name in table.table.columns]
    headings += [c["column"] for table in tables if not table.is_public for c in table.columns]
    joins = getattr(settings, "locations", [])  # `columns` then also names those tables' headings
    prefixes = tuple(f"{files.name_of(table.source)}:" for table in tables)
    for setting, names, allowed in (
        ("units", settings.units, headings + known),
        ("columns", settings.columns, known),
        ("columns", [name for name in settings.columns.values() if name and not joins], headings),
        *((name, getattr(settings, name, {}), headings) for name in ("keep_rows", "drop_rows")),
    ):
        for name in names:
            bare = name.partition(":")[2] if name.startswith(prefixes) else name
            if key(bare) not in map(key, allowed):
                shown = ", ".join(list(dict.fromkeys(allowed))[:30])
                raise InputError(f"{setting}: {name!r} is none of {shown}")


def found_traits(
    tables: Sequence[RecordTable],
    settings: RecordSettings,
    promised: Collection[str] = (),
    whole: bool = True,
) -> list[Trait]:
    """The wanted traits that some table holds. One that was asked for by name must be there.

    ``promised`` are those of further sources; ``whole`` is false if those are users' tables.
    """
    if whole:
        _require_used_settings(tables, settings)
    held = {*promised, *(name for table in tables for name in table.frame)}
    sources = dict.fromkeys(table.source for table in tables if not table.is_public)
    for trait in settings.wanted_traits():
        if settings.traits and trait.name not in held:
            raise InputError(
                f"traits: found no values of {trait.name} in "
                f"{', '.join(sources) or 'the public records'}. Name its column with "
                f"`columns: {{{trait.name}: HEADING}}`, or leave it out of `traits`."
            )
    return [trait for trait in settings.wanted_traits() if trait.name in held]
