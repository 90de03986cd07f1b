"""Find the traits in a table, wide or long, and the units in which they are written."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.cells import is_number, key
from leafscape.io.tables import Table
from leafscape.maps import units
from leafscape.maps.records.settings import RecordSettings
from leafscape.maps.traits import Trait

# Headings that say nothing of their unit, which must therefore be given.
_UNITLESS = {
    "sla": [
        *("specific leaf area", "leaf area per leaf dry mass", "lma", "leaf mass per area"),
        *("leaf mass per unit area", "leaf mass area", "slw", "specific leaf weight"),
    ],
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
        ]
        for symbol, element in (("n", "nitrogen"), ("p", "phosphorus"))
    },
}
_BEFORE = r"(%|percent|perc|pct|)[ _.]*(?:(?:mean|avg)[\W_]+)?"
_AFTER = r"^[\W_]+(mean|avg|content|concentration|conc)(?![^\W_])|(?<=[)\]])\s*(mean|avg)$"
TRAIT_NAME = ("trait", "trait name", "variable")
TRAIT_VALUE = ("value", "trait value")


@dataclass(frozen=True)
class _Series:
    """A column, or the rows of a long table that hold one trait in one unit."""

    heading: str
    column: str
    rows: np.ndarray | slice
    stated: str


def for_file(given: Mapping[str, str], source: str) -> dict[str, str]:
    """The entries of ``units`` or ``columns`` that hold for one file."""
    prefix = f"{files.name_of(source)}:"
    own = {name.removeprefix(prefix): v for name, v in given.items() if name.startswith(prefix)}
    return {**given, **own}


def _after(name: str, heading: str) -> str | None:
    """What follows ``name`` in a heading that starts with it, whatever the case and spacing."""
    pattern = r"[\W_]*".join(map(re.escape, key(name)))
    heading = unicodedata.normalize("NFKC", heading)
    found = re.fullmatch(rf"{_BEFORE}{pattern}(?![^\W_])(.*)", heading, re.I)
    return (found[1] + re.sub(_AFTER, "", found[2], flags=re.I)).strip(" _.,:") if found else None


def _match(heading: str, trait: Trait, chosen: str | None) -> tuple[str, bool] | None:
    """The unit in a trait's heading, and whether the heading alone implies the trait's own."""
    if chosen is not None and key(chosen) == key(heading):
        bracketed = re.search(r"[(\[](.*)[)\]]\s*$", heading)
        return (bracketed[1] if bracketed and units.is_unit(bracketed[1], trait) else ""), False
    if heading in ("n", "p"):  # a count, and a p-value
        return None
    own, letters = [trait.name, *trait.columns], key(heading)
    names = [name for name in (*own, *_UNITLESS.get(trait.name, [])) if key(name) in letters]
    for name in sorted(names, key=lambda name: -len(key(name))):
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


def read_trait(
    table: Table, trait: Trait, settings: RecordSettings
) -> tuple[np.ndarray, list[dict[str, str]]]:
    """A trait's values in its own units, NaN where there is none, and the columns that gave them.

    Where several columns hold the trait, such as SLA and LMA, later ones fill the first's gaps.
    """
    given = {key(name): unit for name, unit in for_file(settings.units, table.source).items()}
    chosen = for_file(settings.columns, table.source).get(trait.name)
    everything = list(_series(table, trait))
    named = [s for s in everything if chosen is not None and key(s.heading) == key(chosen)]
    found = [(s, match) for s in named or everything if (match := _match(s.heading, trait, chosen))]
    # A declared trait's own column, such as lma, is not taken for a built-in trait's as well.
    others = [name for name in settings.declared_traits if name != trait.name and not named]
    found = [
        (series, match)
        for series, match in found
        if match[1] or all(_after(name, series.heading) is None for name in others)
    ]
    # Nitrogen per area is another trait; alone, it is worth an error that says so.
    found = [item for item in found if units.suits(item[1][0] or trait.units, trait)] or found
    values, used = np.full(len(table), np.nan), []
    for series, (in_heading, is_own) in sorted(found, key=lambda item: not item[1][1]):
        place = f"{table.source}, column {series.heading!r}"
        if f"{series.heading}.1" in table.columns:
            raise InputError(f"{place}: two columns have this heading; rename or delete one")
        rows = np.arange(len(table))[series.rows]
        raw = table.take(series.rows).numbers(series.column)
        needed = np.isfinite(raw) & np.isnan(values[rows])
        if not needed.any():
            continue
        unit = given.get(key(series.heading)) or series.stated or in_heading
        unit = unit or given.get(key(trait.name)) or (trait.units if is_own else "")
        advice = f"Give its unit in the heading, or with `units: {{{series.heading}: UNIT}}`"
        if not unit:
            raise InputError(f"{place}: its unit is not stated, and is never guessed. {advice}.")
        try:
            converted = units.convert(raw, unit, trait)
            converted = np.where(np.isin(raw, units.GAP_CODES), raw, converted)
            units.require_plausible(converted, trait)
        except units.UnitError as error:
            raise InputError(
                f"{place}, read as {unit}: {error}. {advice}, or leave it out of `traits`."
            ) from None
        values[rows[needed]] = converted[needed]
        used.append({"column": series.heading, "read_as": trait.name, "units": unit})
    return values, used
