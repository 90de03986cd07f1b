"""Find the traits in a table, wide or long, and the units in which they are written."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io.cells import is_number, key
from leafscape.io.tables import Table
from leafscape.maps import units
from leafscape.maps.records.ledger import CENSORED
from leafscape.maps.records.settings import RecordSettings, for_file
from leafscape.maps.traits import BUILT_IN_TRAITS, Trait

# Headings that say nothing of their unit, which must therefore be given.
_UNITLESS = {
    "sla": [
        *("specific leaf area", "leaf area per leaf dry mass", "lma", "leaf mass per area"),
        *("leaf mass per unit area", "leaf mass area", "slw", "specific leaf weight"),
    ],
    "vcmax25": ["vcmax at 25 c", "vcmax at 25 deg c", "vcmax 25 c", "vcmax25 area"],
    **{
        f"leaf_{symbol}": [
            f"l{symbol}c",
            f"leaf {element} ({symbol}) content per leaf dry mass",
            *(
                f"{organ} {name} {basis}"
                for organ in ("", "leaf", "foliar")
                for name in (symbol, element)
                for basis in ("", "mass", "per dry mass", "content per leaf dry mass")
            ),
            *(
                f"{organ} {name} {basis}"
                for organ in ("", "leaf", "foliar")
                for name in (symbol, element)
                for basis in ("area", "per area", "per leaf area", "content per leaf area")
            ),
        ]
        for symbol, element in (("n", "nitrogen"), ("p", "phosphorus"))
    },
}
_BEFORE = r"(%|percent|perc|pct|)[ _.]*(?:(?:mean|avg)[\W_]+)?"
_AFTER = r"^[\W_]+(mean|avg|content|concentration|conc)(?![^\W_])|(?<=[)\]])\s*(mean|avg)$"
TRAIT_NAME = ("trait", "trait name", "variable")
TRAIT_VALUE = ("value", "trait value", "data")


class TraitColumn(NamedTuple):
    """A trait as a table holds it."""

    values: np.ndarray  # in the trait's own units; NaN where there is none
    columns: list[dict[str, str]]  # each `column`, what it was `read_as`, and its `units`
    faults: dict[str, np.ndarray]  # the rows whose cell gives no value, by reason
    unread: list[str]  # columns per area that were passed over for want of a unit


@dataclass(frozen=True)
class _Series:
    """A column, or the rows of a long table that hold one trait in one unit."""

    heading: str
    column: str
    rows: np.ndarray | slice
    stated: str


def _after(name: str, heading: str) -> str | None:
    """What follows ``name`` in a heading that starts with it, whatever the case and spacing."""
    pattern = r"[\W_]*".join(map(re.escape, key(name)))
    heading = unicodedata.normalize("NFKC", heading)
    found = re.fullmatch(rf"{_BEFORE}{pattern}(?![^\W_])(.*)", heading, re.I)
    return (found[1] + re.sub(_AFTER, "", found[2], flags=re.I)).strip(" _.,:") if found else None


@functools.cache
def _headings(own: tuple[str, ...]) -> list[tuple[str, str]]:
    """A trait's headings and their keys, the longest first."""
    names = (*own, *_UNITLESS.get(own[0], []))
    return sorted(((name, key(name)) for name in names), key=lambda pair: -len(pair[1]))


def _match(heading: str, trait: Trait, chosen: str | None) -> tuple[str, bool] | None:
    """The unit in a trait's heading, and whether the heading alone implies the trait's own."""
    if chosen is not None and key(chosen) == key(heading):
        bracketed = re.search(r"[(\[](.*)[)\]]\s*$", heading)
        return (bracketed[1] if bracketed and units.is_unit(bracketed[1], trait) else ""), False
    if heading in ("n", "p"):  # a count, and a p-value
        return None
    own, letters = (trait.name, *trait.columns), key(heading)
    for name in [name for name, part in _headings(own) if part in letters]:
        rest = _after(name, heading)
        if rest is not None and (not rest or rest[0] in "([" or units.is_unit(rest, trait)):
            return rest.strip("()[] "), name in own
    return None


def _series(table: Table, trait: Trait) -> Iterator[_Series]:
    name, value = table.find(*TRAIT_NAME), table.find(*TRAIT_VALUE)
    unit = table.find("unit", "units")
    if name and value:
        kinds = pd.DataFrame({"name": table.text(name), "unit": table.text(unit) if unit else ""})
        for (heading, stated), rows in kinds.groupby(["name", "unit"], sort=False).indices.items():
            yield _Series(heading, value, rows, stated)
        return
    by_key = {key(column): column for column in table.columns}
    # A bare `unit` may be a sampling unit, or that of another trait.
    written = set(table.text(unit)) if unit else set()
    shared = unit if any(units.suits(u, trait) and not is_number(u) for u in written) else None
    for column in table.columns:
        unit = by_key.get(key(f"{column} unit")) or by_key.get(key(f"{column} units"))
        if not unit and shared and (match := _match(column, trait, None)) and not match[0]:
            unit = shared
        if unit:
            stated_units = table.text(unit)
            for stated in pd.unique(stated_units):
                yield _Series(column, column, np.flatnonzero(stated_units == stated), stated)
        else:
            yield _Series(column, column, slice(None), table.units.get(column, ""))


def _matching_series(
    table: Table, trait: Trait, settings: RecordSettings
) -> list[tuple[_Series, str]]:
    """The series that hold a trait, each with its unit if that is stated; the plainest first."""
    given = {key(name): unit for name, unit in for_file(settings.units, table.source).items()}
    chosen = for_file(settings.columns, table.source).get(trait.name)
    everything = [] if chosen == "" else list(_series(table, trait))
    named = [s for s in everything if chosen is not None and key(s.heading) == key(chosen)]
    # A declared trait's own column, such as lma, is not taken for a built-in trait's as well.
    others = [name for name in settings.declared_traits if name != trait.name and not named]
    found = []
    for series in named or everything:
        in_heading, is_own = _match(series.heading, trait, chosen) or (None, False)
        if in_heading is None or (
            not is_own and any(_after(name, series.heading) is not None for name in others)
        ):
            continue
        unit = given.get(key(series.heading)) or series.stated or in_heading
        by_area = trait.name in units.PER_AREA and "area" in key(series.heading) and not named
        if not unit and not by_area:
            unit = given.get(key(trait.name)) or (trait.units if is_own else "")
        suits = units.suits(unit, trait) if unit else not by_area
        found.append((not suits, not is_own, series, unit))
    return [(series, unit) for *_, series, unit in sorted(found, key=lambda item: item[:2])]


def read_trait(table: Table, trait: Trait, settings: RecordSettings) -> TraitColumn:
    """Find a trait's values, and convert them.

    Where several columns hold the trait, such as SLA and LMA, later ones fill the first's gaps.
    N and P per area become per mass through the row's own SLA.
    """
    values, used, unread = np.full(len(table), np.nan), [], []
    faults: dict[str, np.ndarray] = {}
    found = _matching_series(table, trait, settings)
    # Beside a column that can be read, one in a unit that cannot is of some other trait.
    has_plain = any(units.suits(unit, trait) for _, unit in found if unit)
    is_needed = bool(settings.traits) and not has_plain

    def note(reason: str, rows: np.ndarray) -> None:
        faults.setdefault(reason, np.zeros(len(table), bool))[rows] = True

    for series, unit in found:
        place = f"{table.source}, column {series.heading!r}"
        advice = f"Give its unit in the heading, or with `units: {{{series.heading}: UNIT}}`"
        by_area, sla = units.per_area(trait), None
        if by_area and unit and units.suits(unit, by_area):
            sla = _sla(table, settings)
        if unit and has_plain and sla is None and not units.suits(unit, trait):
            continue
        if by_area and not unit and "area" in key(series.heading) and not is_needed:
            unread.append(series.heading)
            continue
        if f"{series.heading}.1" in table.columns:
            raise InputError(f"{place}: two columns have this heading; rename or delete one")
        rows = np.arange(len(table))[series.rows]
        raw, censored = table.take(series.rows).laboratory_values(series.column)
        for text in set(censored) - {""}:
            note(f"{trait.name}{CENSORED} ({text:.20})", rows[censored == text])
        if not (needed := np.isfinite(raw) & np.isnan(values[rows])).any():
            continue
        if not unit:
            raise InputError(f"{place}: its unit is not stated, and is never guessed. {advice}.")
        try:
            if by_area and sla is not None:
                converted = units.convert(raw, unit, by_area) * sla[rows]
                converted = units.convert(converted, "g/kg", trait)
                note(f"{trait.name} is per area, with no SLA", rows[needed & np.isnan(converted)])
            else:
                converted = units.convert(raw, unit, trait)
            converted = np.where(np.isin(raw, units.GAP_CODES), raw, converted)
            units.require_plausible(converted, trait)
        except units.UnitError as error:
            if by_area and units.suits(unit, by_area):
                advice = "Give each row's SLA or LMA beside it"
            raise InputError(
                f"{place}, read as {unit}: {error}. {advice}, or leave it out of `traits`."
            ) from None
        values[rows[needed]] = converted[needed]
        used.append({"column": series.heading, "read_as": trait.name, "units": unit})
    faults = {reason: rows & np.isnan(values) for reason, rows in faults.items()}
    return TraitColumn(values, used, faults, unread)


def _sla(table: Table, settings: RecordSettings) -> np.ndarray | None:
    """Each row's SLA in m2/kg; None if the table has none in its rows."""
    if table.find(*TRAIT_NAME) and table.find(*TRAIT_VALUE):
        return None
    trait = BUILT_IN_TRAITS["sla"].model_copy(update={"typical": None})
    values, used, *_ = read_trait(table, trait, settings)
    return np.where(units.impossible(values, trait), np.nan, values) if used else None
