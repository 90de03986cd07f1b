"""Ways to hold records out. Each gives a fold for every record, and keeps cells whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.io.cells import key
from leafscape.io.coordinates import read_degrees, reversed_column
from leafscape.io.tables import read_table
from leafscape.maps.models.training import cell_positions
from leafscape.maps.records.record_tables import HEADINGS
from leafscape.maps.sites import Sites
from leafscape.maps.traits import BUILT_IN_TRAITS, Trait
from leafscape.stats.folds import deal_groups
from leafscape.stats.seeds import generator

# The cells that Butler et al. (2017) held out, numbered as in their table's `dists` column.
PAPER_HOLDOUT = str(Path(__file__).with_name("paper_holdout.csv"))
_CELL = ("dists", "cell", "cells", "cell id")
NEVER_HELD_OUT = -1
BLOCK_DEGREES = 10.0
_ZONE_EDGES = (23.5, 50.0)  # tropical, temperate and high latitudes, north and south together
_SMALLEST_HALVED = 1  # degrees; a block half as wide is about one cell


def random_cells(
    lat: np.ndarray, cell: np.ndarray, rng: np.random.Generator, share: float = 0.15
) -> np.ndarray:
    """Hold out, as fold 0, a share of the cells in each of three latitude zones."""
    _, first, members = np.unique(cell, return_index=True, return_inverse=True)
    zones = np.digitize(np.abs(lat[first]), _ZONE_EDGES)
    shuffled = rng.permutation(len(first))
    shuffled = shuffled[np.argsort(zones[shuffled], kind="stable")]
    count = max(1, round(share * len(first)))
    folds = np.full(len(first), NEVER_HELD_OUT)
    folds[shuffled[((np.arange(count) + 0.5) * len(first) / count).astype(int)]] = 0
    return folds[members]


def block_folds(
    lat: np.ndarray,
    lon: np.ndarray,
    rng: np.random.Generator,
    degrees: float = BLOCK_DEGREES,
    folds: int = 5,
) -> np.ndarray:
    """Shift a grid of blocks at random, and deal its blocks to folds of about equal size."""
    north, east = rng.uniform(0, degrees, 2)
    rows, columns = (lat + 90 + north) // degrees, (lon + east) % 360 // degrees
    return deal_groups(rows * np.ceil(360 / degrees) + columns, folds, rng)


@dataclass(frozen=True)
class Holdout:
    """For each trait, either cell numbers or (point, 2) latitudes and longitudes."""

    source: str
    by_number: bool
    cells: dict[str, np.ndarray]

    def folds(self, trait: str, sites: Sites) -> np.ndarray:
        """Put the listed cells in fold 0. A position stands for its 0.5 degree cell."""
        listed, store = self.cells[trait], sites.dataset
        if self.by_number:
            numbers = store["paper_cell"].values
            named = np.isin(numbers, listed) & (numbers >= 0)
        else:
            grid = Grid.at(0.5)
            places = grid.locate(store["lat"].values, store["lon"].values), grid.locate(*listed.T)
            own, wanted = (np.ravel_multi_index(each, grid.shape) for each in places)
            named = np.isin(own, wanted)
        cell = store["cell"].values
        return np.where(np.isin(cell, cell[named]), 0, NEVER_HELD_OUT)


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


def split_sites(
    sites: Sites, split: Holdout | str, seed: int, folds: int = 5, degrees: float | None = None
) -> tuple[dict[str, np.ndarray], float | None]:
    """Give each trait's folds for listed cells, ``random`` or ``blocks``, and the blocks' side."""
    if isinstance(split, Holdout):
        listed = {trait: split.folds(trait, sites) for trait in sites.traits}
        if all(each.max() < 0 for each in listed.values()):
            raise InputError(f"{split.source}: no record lies in any of the cells to hold out")
        return listed, None
    lat, lon = cell_positions(sites).T
    if split == "random":
        chosen = random_cells(lat, sites.dataset["cell"].values, generator(seed, "random"))
        return dict.fromkeys(sites.traits, chosen), None
    side = degrees or BLOCK_DEGREES
    while True:
        dealt = block_folds(lat, lon, generator(seed, "blocks"), side, folds)
        if dealt.max() + 1 == folds or degrees or side < _SMALLEST_HALVED:
            return dict.fromkeys(sites.traits, dealt), side
        side /= 2
