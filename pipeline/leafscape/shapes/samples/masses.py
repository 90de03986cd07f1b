"""The dry mass of each sample, from a table of files or of samples."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io import cells
from leafscape.io.labels import FILE_COLUMNS
from leafscape.io.tables import Table, read_table
from leafscape.shapes.labels import SAMPLE, Labels

_GRAMS = {"kg": 1e3, "g": 1.0, "gram": 1.0, "grams": 1.0, "mg": 1e-3, "ug": 1e-6}
_HEADING = re.compile(
    r"(?:leaf|total|oven)*(?:dry|dried)(?:leaf)?(?:mass|weight|wt)(?:in)?(?P<unit>[a-z]*)"
    r"|(?:leaf)?(?:mass|weight)dry(?:in)?(?P<after>[a-z]*)"
)
_WITH_UNIT = re.compile(r"(.*\d)\s*([a-zµμ]+)", re.IGNORECASE)


def _plain(text: str) -> str:
    return cells.key(re.sub("[µμ]", "u", text))


@dataclass(frozen=True)
class Masses:
    """A table with a dry mass in each row."""

    labels: Labels
    by_sample: bool
    grams: np.ndarray
    """NaN where a row has no usable mass."""
    others: list[str]
    """The columns that are neither its key nor its mass."""


def _mass_column(table: Table) -> tuple[str, str]:
    """The column of dry masses, and the unit that its heading gives."""
    found = {name: match for name in table.columns if (match := _HEADING.fullmatch(_plain(name)))}
    units = {name: match["unit"] or match["after"] or "" for name, match in found.items()}
    units = {name: unit for name, unit in units.items() if unit not in ("unit", "units")}
    if len(units) > 1:
        raise InputError(f"{table.source}: the dry mass could be any of the columns {list(units)}")
    name = next(iter(units), None) or table.require("dry_mass")
    return name, units.get(name) or _plain(table.units.get(name, ""))


def read_masses(source: Any) -> Masses:
    """The unit may be in the heading, under it, in a column ``unit``, or beside each mass."""
    table = read_table(source, [SAMPLE, "file", "dry_mass"])
    column, unit = _mass_column(table)
    unit_column = table.find("unit", "units", "dry_mass_unit", "mass_unit")
    stated = table.text(unit_column) if unit_column else [""] * len(table)
    parts = [_WITH_UNIT.fullmatch(text) for text in table.text(column)]
    if any(parts):
        bare = [
            part[1] if part else text for part, text in zip(parts, table.text(column), strict=True)
        ]
        numbers = Table(table.source, {column: np.array(bare, object)}, table.lines)
    else:
        numbers = table
    values = numbers.laboratory_values(column)[0]
    grams = np.full(len(table), np.nan)
    for row in np.flatnonzero(~np.isnan(values)):
        part, place = parts[row], f"{table.source}, line {table.lines[row]}"
        given = {_plain(text) for text in (unit, stated[row], part[2] if part else "") if text}
        if not given:
            raise InputError(
                f"{place}: {column!r} has no unit; head it 'dry_mass (g)' or 'dry_mass (mg)'"
            )
        if len(factors := {_GRAMS.get(name) for name in given}) > 1 or None in factors:
            units = " and ".join(sorted(given))
            raise InputError(f"{place}: the mass is in {units}; need one of kg, g, mg and ug")
        grams[row] = values[row] * _GRAMS[given.pop()] if values[row] > 0 else np.nan
    key = table.require(SAMPLE, *FILE_COLUMNS)
    # With both, rows are of files, unless every file of a sample repeats the sample's mass.
    if key == table.find(SAMPLE) and (file_column := table.find(*FILE_COLUMNS)):
        differ = pd.Series(grams).groupby(table.text(key)).nunique().max() > 1
        key = file_column if differ else key
    others = [name for name in table.columns if name not in (key, column, unit_column)]
    return Masses(Labels(table, key), key == table.find(SAMPLE), grams, others)
