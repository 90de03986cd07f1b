"""Files that list the cells to hold out: by the trait table's cell numbers, or by position."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leafscape.errors import InputError
from leafscape.io.cells import key
from leafscape.io.coordinates import read_degrees, reversed_column
from leafscape.io.tables import read_table
from leafscape.maps.records.record_tables import HEADINGS
from leafscape.maps.traits import BUILT_IN_TRAITS, Trait

# The cells that Butler et al. (2017) held out, numbered as in their table's `dists` column.
PAPER_HOLDOUT = str(Path(__file__).with_name("paper_holdout.csv"))
_CELL = ("dists", "cell", "cells", "cell id")


@dataclass(frozen=True)
class Holdout:
    """For each trait, either cell numbers or (point, 2) latitudes and longitudes."""

    source: str
    by_number: bool
    cells: dict[str, np.ndarray]


def _spellings(trait: Trait) -> set[str]:
    return {key(name) for name in (trait.name, *trait.columns)}


def read_holdout(url: str, traits: Sequence[Trait]) -> Holdout:
    """Read a table with ``dists`` (or ``cell``), or ``lat`` and ``lon``, and perhaps ``trait``.

    A row with no trait is held out for every trait.
    """
    table = read_table(url, expect=["trait", *_CELL, *HEADINGS["lat"], *HEADINGS["lon"]])
    axes = {a: table.find(*HEADINGS[a]) or reversed_column(table, a) for a in ("lat", "lon")}
    place = [read_degrees(table, column, axis)[0] for axis, column in axes.items() if column]
    # Beside coordinates, a `cell` column may be anyone's numbering.
    number = table.find("dists") if len(place) == 2 else table.find(*_CELL)
    if not number and len(place) < 2:
        raise InputError(
            f"{table.source}: need a column `dists` of cell numbers, or `lat` and `lon`; "
            f"it has {', '.join(table.columns)}"
        )
    values = table.matrix([number]) if number else np.column_stack(place)
    sound = values[:, 0] == np.round(values[:, 0]) if number else np.abs(values[:, 0]) <= 90
    sound &= (np.abs(values) <= (2**53 if number else 360)).all(axis=1)
    if not sound.all():
        wanted = "a whole cell number" if number else "a latitude and a longitude in degrees"
        raise InputError(f"{table.source}, line {table.lines[np.argmin(sound)]}: need {wanted}")

    column = table.find("trait", "traits", "target")
    written = list(table.text(column)) if column else [""] * len(table)
    labels = [key(text) for text in written]
    known = {""}.union(*map(_spellings, [*traits, *BUILT_IN_TRAITS.values()]))
    for row, label in enumerate(labels):
        if label not in known:
            raise InputError(
                f"{table.source}, line {table.lines[row]}: {written[row]!r} is not one of "
                f"the job's traits ({', '.join(trait.name for trait in traits)})"
            )
    cells = {trait.name: values[np.isin(labels, ["", *_spellings(trait)])] for trait in traits}
    if not any(map(len, cells.values())):
        raise InputError(f"{table.source}: lists no cell for {', '.join(cells)}")
    return Holdout(table.source, bool(number), cells)
