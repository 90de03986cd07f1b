"""What a covariate store holds, gathered from its tiles so that nobody reads it whole."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.geo.raster_grid import KM_PER_DEGREE
from leafscape.maps.covariates.public_grids import HALF_DEGREE
from leafscape.maps.pfts import PAPER_SCHEME, PftScheme

if TYPE_CHECKING:
    from leafscape.engine.context import Context


def _shown_cells(grid: Grid, rows: slice, columns: slice) -> list[np.ndarray]:
    """The overview's rows and columns that lie in a tile, and the tile's own at those places."""
    row, column = grid.locate(HALF_DEGREE.lat, HALF_DEGREE.lon)
    down = np.flatnonzero((row >= rows.start) & (row < rows.stop))
    across = np.flatnonzero((column >= columns.start) & (column < columns.stop))
    return [down[:, None], across, row[down, None] - rows.start, column[across] - columns.start]


def summarise_tile(
    variables: Mapping[str, np.ndarray],
    counts: Mapping[str, Mapping[str, int]],
    grid: Grid,
    rows: slice,
    columns: slice,
) -> dict[str, Any]:
    """Count a tile's cells, areas and ranges, and take its part of the overview."""
    cover, vegetated = variables["pft_fraction"], variables["vegetated"]
    area = (grid.resolution * KM_PER_DEGREE) ** 2 * np.cos(np.radians(grid.lat[rows]))
    dominant = np.where(vegetated, cover.argmax(axis=0) + 1, 0)
    *_, row, column = _shown_cells(grid, rows, columns)
    return {
        "cells": int(vegetated.sum()),
        "area": cover.sum(axis=2) @ area,
        **counts,
        "lowest": {
            name: variables[name][vegetated].min(initial=np.inf) for name in counts["filled"]
        },
        "highest": {
            name: variables[name][vegetated].max(initial=-np.inf) for name in counts["filled"]
        },
        "overview": np.array([dominant[row, column], variables["zone"][row, column]], np.int8),
    }


def overview(tiles: Sequence[Mapping[str, Any]], grid: Grid) -> np.ndarray:
    """The dominant PFT (from 1; 0 for none) and the zone, at the half-degree cells' centres."""
    whole = np.zeros((2, *HALF_DEGREE.shape), np.int8)
    for tile, window in zip(tiles, grid.tiles(), strict=True):
        down, across, *_ = _shown_cells(grid, *window)
        whole[:, down, across] = tile["overview"]
    return whole


def agreement(dominant: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    """How often two maps of the paper's PFTs agree, over the cells where both name one."""
    both = (dominant > 0) & (reference > 0) & (reference <= len(PAPER_SCHEME))
    ours, theirs, group = dominant[both] - 1, reference[both] - 1, PAPER_SCHEME.group_index
    return {
        "cells": int(both.sum()),
        "pfts": float((ours == theirs).sum() / max(1, both.sum())),
        "groups": float((group[ours] == group[theirs]).sum() / max(1, both.sum())),
    }


def write_summary(
    ctx: "Context",
    tiles: Sequence[Mapping[str, Any]],
    grid: Grid,
    scheme: PftScheme,
    labels: Mapping[str, tuple[str, str]],
) -> dict[str, Any]:
    """Write the tables and the overview, and return attributes for the store."""
    lacking, filled, lowest, highest = (
        pd.DataFrame([tile[part] for tile in tiles])
        for part in ("lacking", "filled", "lowest", "highest")
    )
    if not (cells := sum(tile["cells"] for tile in tiles)):
        worst = lacking.sum().idxmax()
        cause = f"{worst} has no values there" if lacking[worst].any() else "there is no cover"
        raise InputError(f"no vegetated cell has every covariate: {cause}. Check its coordinates.")
    table = {
        "covariate": lacking.columns,
        "description": [labels[name][1] for name in lacking],
        "units": [labels[name][0] for name in lacking],
        "lowest": lowest.min().to_numpy(np.float32),
        "highest": highest.max().to_numpy(np.float32),
        "cells_filled": filled.sum().to_numpy(),
        "cells_lacking": lacking.sum().to_numpy(),
    }
    ctx.write_table("covariates.csv", pd.DataFrame(table))
    areas = {
        "number": range(1, len(scheme) + 1),
        "pft": scheme.names,
        "group": np.array(scheme.groups)[scheme.group_index],
        "million_km2": np.sum([tile["area"] for tile in tiles], axis=0) / 1e6,
    }
    ctx.write_table("cover.csv", pd.DataFrame(areas))
    layers = {
        name: (("lat", "lon"), values, {"units": "1", "long_name": name.replace("_", " ")})
        for name, values in zip(("dominant_pft", "zone"), overview(tiles, grid), strict=True)
    }
    ctx.write_store("overview.zarr", "overview", xr.Dataset(layers, HALF_DEGREE.coords()))
    return {"cells": cells}
