"""From the scans of TRY exports to measurements: join, filter and convert."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.step import Settings
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.maps import units
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.plausibility import check_values
from leafscape.maps.records.record_tables import RecordTable, as_declared, on_globe
from leafscape.maps.records.try_exports import CONDITIONS, LATITUDE, LONGITUDE, TEXTS, Part, Scan
from leafscape.maps.traits import BUILT_IN_TRAITS, Trait

# By DataID: the reason for leaving a plant out, and the words that show it.
_UNWANTED = {
    413: ("juvenile plant", r"juvenil|sapling|seedling|immature|young"),
    327: (
        "not grown in nature",
        r"chamber|greenhouse|glasshouse|green house|glass house|[mi]\w+cosm|phytotron|hydropon"
        r"|\bpot(s|ted)?\b|garden|arboret|nursery|laborator|controlled|indoor|experiment"
        r"|open.top|shade ?house|warming|(nutrient|nitrogen|\b[np]+) addition|drought treatment"
        r"|fertili[sz](ed|ation)|\botc\b|\bface\b|free.air|^gh?$|^c$",
    ),
    1961: ("unhealthy plant", r"unhealthy|not healthy|\bdead|dying|diseas|\bdamaged|infect|\bsick"),
    443: (
        "a shade leaf",
        r"^(?!.*(\bsun|\btop\b|upper)).*"
        r"(shade|under.?stor|sub.?canopy|\b(low|lower|bottom|inner|mid|middle)\b)",
    ),
}
_DENIED = (
    r"\b(no|not|non|never|without)\b[ -](?!healthy)\w+|\w+[ -]free\b|\bun(?!healthy|der)\w+"
    r"|\b(\w*(north|south|east|west)\w*|[nsew]{1,3}|rock|cliff|slope|mountain)[ -]face\b"
)
_EXTREME_KINDS = r"min|max|high|low|upper|quantile|quartile|percentile"
_EXTREME_DATA_IDS, _SECOND_SLA = (7222, 7223), 6598


class TryFilters(Settings):
    """Which rows of TRY exports are used."""

    sla_ids: list[int] = Field(
        BUILT_IN_TRAITS["sla"].try_ids,
        description="TRY's TraitIDs that count as SLA: petiole excluded, included, undefined, and "
        "the one of older exports.",
    )
    duplicates: Literal["once", "drop", "keep"] = Field(
        "once",
        description="Rows that TRY marks as copies. `once` keeps one only if the original is not "
        "in the exports; `drop` keeps none.",
    )
    max_error_risk: float = Field(
        4, ge=0, description="Leave out values whose ErrorRisk, a z-score, is above this. 0: none."
    )
    keep_juveniles: bool = Field(False, description="Use seedlings, saplings and juveniles.")
    keep_experiments: bool = Field(False, description="Use plants from chambers, pots and gardens.")
    keep_unhealthy: bool = Field(False, description="Use diseased, damaged and dead plants.")
    keep_shade: bool = Field(False, description="Use leaves from the shade or the lower canopy.")
    keep_extremes: bool = Field(False, description="Use minima, maxima and second SLA values.")

    def trait_ids(self, traits: Sequence[Trait]) -> dict[int, Trait]:
        """The trait of each TraitID that is wanted."""
        own = self.sla_ids != BUILT_IN_TRAITS["sla"].try_ids
        return {
            i: t for t in traits for i in (self.sla_ids if own and t.name == "sla" else t.try_ids)
        }


@dataclass
class Exports:
    """The scans of all exports joined, so that an original in one cancels its copy in another."""

    sources: list[str]
    measurements: pd.DataFrame
    coordinates: pd.DataFrame
    conditions: pd.DataFrame
    texts: np.ndarray

    @classmethod
    def of(cls, parts: Sequence[Part], scans: list[Scan], ledger: Ledger) -> "Exports":
        """Join the scans, emptying the list to save memory, and count their rows."""
        sources = list(dict.fromkeys(files.redact(part.url) for part in parts))
        codes: dict[str, int] = {}
        lines: Counter[str] = Counter()
        frames: tuple[list[pd.DataFrame], ...] = ([], [], [])
        for part in parts:
            scan, source = scans.pop(0), files.redact(part.url)
            recode = np.array([codes.setdefault(t, len(codes)) for t in scan.texts], np.int32)
            for kept, frame in zip(
                frames, (scan.measurements, scan.coordinates, scan.conditions), strict=True
            ):
                for name in frame.columns.intersection(TEXTS):
                    frame[name] = recode[frame[name]]
                kept.append(frame)
            scan.measurements["line"] += lines[source]
            scan.measurements["source"] = np.int16(sources.index(source))
            lines[source] += scan.lines
            ledger.count(source, scan.rows)
            others = sum(scan.other_traits.values())
            context = scan.rows - others - len(scan.measurements)
            ledger.set_aside(
                source, context, "describes an observation: its place, date or conditions"
            )
            for trait_id, rows in scan.other_traits.items():
                ledger.set_aside(source, rows, f"left out: TraitID {trait_id} is not asked for")
        measurements, coordinates, conditions = map(_joined, frames)
        return cls(sources, measurements, coordinates, conditions, np.array(list(codes), object))

    def matches(self, codes: pd.Series, pattern: str) -> np.ndarray:
        """Which of these coded texts hold the pattern."""
        found = [code for code in codes.unique() if _says(self.texts[code], pattern)]
        return codes.isin(found).to_numpy()

    def coordinate(self, data_id: int) -> np.ndarray:
        """Each measurement's latitude or longitude; NaN if its observation has none, or two."""
        rows = self.coordinates[self.coordinates["DataID"] == data_id]
        given = rows.groupby("ObservationID")["StdValue"].agg(["min", "max"])
        agreed = given["min"].where(given["max"] - given["min"] < 0.01)
        return agreed.reindex(self.measurements["ObservationID"]).to_numpy()


def _says(text: str, pattern: str) -> bool:
    """Whether a text holds the pattern, other than as ``unfertilized`` or ``north face`` do."""
    return bool(re.search(pattern, re.sub(_DENIED, " ", text, flags=re.I), re.I))


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate column by column, so that no second copy of the whole is ever held."""
    names = list(frames[0].columns)
    return pd.DataFrame({n: np.concatenate([f.pop(n) for f in frames]) for n in names}, copy=False)


def _filtered_conditions(filters: TryFilters) -> list[int]:
    kept = {
        413: filters.keep_juveniles,
        327: filters.keep_experiments,
        1961: filters.keep_unhealthy,
        443: filters.keep_shade,
    }
    return [data_id for data_id in CONDITIONS if not kept[data_id]]


def condition_counts(exports: Exports, filters: TryFilters) -> list[dict[str, Any]]:
    """The commonest phrases for each of the plants' conditions, and whether they are left out."""
    counts = exports.conditions[["DataID", "OrigValueStr"]].value_counts().head(50)
    return [
        {
            "condition": CONDITIONS[data_id],
            "text": exports.texts[code][:80],
            "observations": count,
            "left_out": data_id in _filtered_conditions(filters)
            and _says(exports.texts[code], _UNWANTED[data_id][1]),
        }
        for (data_id, code), count in counts.items()
    ]


def _faults(exports: Exports, filters: TryFilters) -> Iterator[tuple[str, Any]]:
    """Each reason for leaving a measurement out, in order of precedence, and where it holds."""
    rows, conditions = exports.measurements, exports.conditions
    yield "no standardised value (StdValue)", rows["StdValue"].isna()
    yield (
        "the same row is in the exports twice",
        rows["ObsDataID"].duplicated() & rows["ObsDataID"].notna(),
    )
    copy = rows["OrigObsDataID"].notna() & (rows["OrigObsDataID"] != rows["ObsDataID"])
    if filters.duplicates == "drop":
        yield "duplicate (OrigObsDataID)", copy
    elif filters.duplicates == "once":
        yield (
            "duplicate of another row (OrigObsDataID)",
            copy & rows["OrigObsDataID"].isin(rows["ObsDataID"]),
        )
    if not filters.keep_extremes:
        extreme = exports.matches(rows["ValueKindName"], _EXTREME_KINDS)
        yield "a minimum or maximum", extreme | rows["DataID"].isin(_EXTREME_DATA_IDS)
        yield "a second SLA value of the same leaf", rows["DataID"] == _SECOND_SLA
    if filters.max_error_risk:
        yield (
            f"error risk above {filters.max_error_risk:g}",
            rows["ErrorRisk"].abs() > np.float32(filters.max_error_risk),
        )
    for data_id in _filtered_conditions(filters):
        reason, pattern = _UNWANTED[data_id]
        told = conditions[conditions["DataID"] == data_id]
        unwanted = told["ObservationID"][exports.matches(told["OrigValueStr"], pattern)]
        yield reason, rows["ObservationID"].isin(unwanted)


def _convert(
    exports: Exports, ids: dict[int, Trait]
) -> tuple[np.ndarray, list[list[dict[str, str]]]]:
    """Values in their traits' units, and for each source what was read as what."""
    rows = exports.measurements
    values = rows["StdValue"].to_numpy(copy=True)
    columns: list[list[dict[str, str]]] = [[] for _ in exports.sources]
    kinds = rows.groupby(["source", "TraitID", "UnitName"]).indices
    for (source, trait_id, unit_code), members in kinds.items():
        if np.isnan(values[members]).all():
            continue
        trait = ids[trait_id]
        unit = exports.texts[unit_code] or trait.units
        try:
            values[members] = units.convert(values[members], unit, trait)
        except units.UnitError as error:
            place = f"{exports.sources[source]}, line {rows['line'].iloc[members[0]]}"
            raise InputError(f"{place}: {error}. Check its `units` and `try_ids`.") from None
        columns[source].append(
            {"column": f"TraitID {trait_id}", "read_as": trait.name, "units": unit}
        )
    return values, columns


def try_tables(
    exports: Exports,
    filters: TryFilters,
    traits: Sequence[Trait],
    ledger: Ledger,
    off_globe: str,
    check: bool = True,
) -> list[RecordTable]:
    """Each export's usable measurements, a row for each; the others are entered in ``ledger``."""
    rows, ids = exports.measurements, filters.trait_ids(traits)
    usable = np.ones(len(rows), bool)

    def leave_out(reason: str, mask: Any) -> None:
        dropped = rows.loc[usable & np.asarray(mask), ["source", "line"]]
        for source, lines in dropped.groupby("source")["line"]:
            ledger.leave_out(exports.sources[source], lines.to_numpy(), reason)
        usable[dropped.index] = False

    for reason, mask in _faults(exports, filters):
        leave_out(reason, mask)
    values, columns = _convert(exports, ids)
    of_trait = {
        t.name: rows["TraitID"].isin([i for i in ids if ids[i] is t]).to_numpy() for t in traits
    }
    for trait in traits:
        try:
            units.require_plausible(values[of_trait[trait.name] & usable], as_declared(trait))
        except units.UnitError as error:
            raise InputError(f"{', '.join(exports.sources)}, in TRY's units: {error}") from None
        leave_out(
            units.impossible_reason(trait), of_trait[trait.name] & units.impossible(values, trait)
        )
    lat, lon = exports.coordinate(LATITUDE), exports.coordinate(LONGITUDE)
    if filters.duplicates == "once":
        # Of the copies of an absent original, keep the first that says where it was measured.
        copies = rows.loc[usable & rows["OrigObsDataID"].notna(), ["OrigObsDataID", "ObsDataID"]]
        copies["unlocated"] = np.isnan(lat + lon)[copies.index]
        later = copies.sort_values(["unlocated", "ObsDataID"])["OrigObsDataID"].duplicated()
        leave_out(
            "duplicate of another row (OrigObsDataID)", later.reindex(rows.index, fill_value=False)
        )

    tables, blank = [], np.zeros(len(rows), np.int8)
    for number, source in enumerate(exports.sources):
        own = usable & (rows["source"] == number).to_numpy()
        frame = pd.DataFrame(
            {"line": rows["line"].to_numpy()[own], "lat": lat[own], "lon": lon[own]}
        )
        frame["species"] = pd.Categorical.from_codes(rows["AccSpeciesName"][own], exports.texts)
        for name in ("label", "form", "calibration", "study"):
            text = files.name_of(source) if name == "study" else ""
            frame[name] = pd.Categorical.from_codes(blank[own], [text])
        kept = np.ones(len(frame), bool)
        for trait in traits:
            if read := [column for column in columns[number] if column["read_as"] == trait.name]:
                frame[trait.name] = np.where(of_trait[trait.name][own], values[own], np.nan)
                unlikely = check_values(frame, trait, read[0], source) if check else {}
                for reason, mask in unlikely.items():
                    ledger.leave_out(source, frame["line"].to_numpy()[mask], reason)
                    kept &= ~mask
        kept &= on_globe(frame, source, ledger, off_globe, kept)
        credits = pd.unique(rows["Dataset"][own][kept])
        tables.append(
            RecordTable(
                source,
                frame[kept].reset_index(drop=True),
                columns[number],
                datasets=sorted(set(exports.texts[credits]) - {""}),
            )
        )
    return tables
