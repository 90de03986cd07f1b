"""The step that puts climate, soil and PFT cover on the map's grid."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.geo.grid import Grid, Window
from leafscape.io.stores import StoreWriter
from leafscape.maps.covariates import public_grids
from leafscape.maps.covariates.gridding import CovariatesSettings, nothing_to_map
from leafscape.maps.covariates.store import SITE_STORE
from leafscape.maps.covariates.tiles import Sources, make_tile
from leafscape.maps.pfts import PAPER_SCHEME, PftScheme
from leafscape.maps.tiling import Layout, grid_attrs, land_cells, preview_grid, write_tile
from leafscape.report.blocks import Section


def _grids(settings: CovariatesSettings) -> dict[str, Grid]:
    """The stores to write. Records need one of their own if the map is regional or fine."""
    own, sites = settings.grid, settings.site_grid()
    return {"covariates.zarr": own} | (
        {} if own.is_global and own.rows == sites.rows else {SITE_STORE: sites}
    )


def check(settings: CovariatesSettings, planned: Planned) -> Estimate:
    """Open every file of the user's, and see that each PFT will have cover."""
    settings.require_usable(planned)
    grid, grids = settings.grid, _grids(settings).values()
    described = settings.described(grid)
    layers = len(described["covariates"]) + len(settings.scheme)
    return Estimate(
        tasks=sum(len(each.tiles()) for each in grids),
        task_memory=(20e6 if settings.cover else 55e6) + 7 * layers * grid.tile**2,
        disk=4 * layers * sum(land_cells(each)[0] for each in grids),
        facts=described | {"cells": int(land_cells(grid)[0])},
    )


def _shown_cells(grid: Grid, window: Window) -> list[np.ndarray]:
    """The overview's rows and columns that lie in a tile, and the tile's own at those places."""
    shown = preview_grid(grid)
    row, column = grid.part(*window).locate(shown.lat, shown.lon)
    whole = grid.locate(shown.lat, shown.lon)
    down, across = (
        np.flatnonzero((at >= part.start) & (at < part.stop))
        for at, part in zip(whole, window, strict=True)
    )
    return [down[:, None], across, row[down, None], column[across]]


def _write_tile(window: Window, sources: Sources, grid: Grid, store: StoreWriter) -> dict[str, Any]:
    """Write a tile, and return its cells, areas and ranges, and its part of the overview."""
    variables, counts = make_tile(sources, grid, *window)
    write_tile(store, window, variables)
    cover, vegetated = variables["pft_fraction"], variables["vegetated"]
    held = {name: variables[name][vegetated] for name in counts["filled"]}
    *_, row, column = _shown_cells(grid, window)
    dominant = np.where(vegetated[row, column], cover[:, row, column].argmax(axis=0) + 1, 0)
    return {
        "cells": int(vegetated.sum()),
        "area": cover.sum(axis=2) @ grid.part(*window).cell_areas()[:, 0],
        **counts,
        "lowest": {name: values.min(initial=np.inf) for name, values in held.items()},
        "highest": {name: values.max(initial=-np.inf) for name, values in held.items()},
        "overview": np.array([dominant, variables["zone"][row, column]], np.int8),
    }


def agreement(dominant: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    """How often two maps of the paper's PFTs agree, over the cells where both name one."""
    both = (dominant > 0) & (reference > 0) & (reference <= len(PAPER_SCHEME))
    ours, theirs, group = dominant[both] - 1, reference[both] - 1, PAPER_SCHEME.group_index
    return {
        "cells": int(both.sum()),
        "pfts": float((ours == theirs).sum() / max(1, both.sum())),
        "groups": float((group[ours] == group[theirs]).sum() / max(1, both.sum())),
    }


def _write_tables(
    ctx: Context, tiles: Sequence[Mapping[str, Any]], layout: Layout, scheme: PftScheme
) -> None:
    lacking, filled, lowest, highest = (
        pd.DataFrame([tile[part] for tile in tiles])
        for part in ("lacking", "filled", "lowest", "highest")
    )
    if not any(tile["cells"] for tile in tiles):
        worst = lacking.sum().idxmax()
        cause = f"{worst} has no values there" if lacking[worst].any() else "there is no cover"
        raise nothing_to_map(cause, layout.grid)
    table = {
        "covariate": lacking.columns,
        "description": [layout.variables[name].long_name for name in lacking],
        "units": [layout.variables[name].units for name in lacking],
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


def _write_overview(ctx: Context, tiles: Sequence[Mapping[str, Any]], grid: Grid) -> np.ndarray:
    """Write the zone and the dominant PFT (from 1; 0 for none), and return the second."""
    shown = preview_grid(grid)
    whole = np.zeros((2, *shown.shape), np.int8)
    whole[1] = -1
    for tile, window in zip(tiles, grid.tiles(), strict=True):
        down, across, *_ = _shown_cells(grid, window)
        whole[:, down, across] = tile["overview"]
    layers = {
        name: (grid.dims, values, {"units": "1", "long_name": name.replace("_", " ")})
        for name, values in zip(("dominant_pft", "zone"), whole, strict=True)
    }
    overview = xr.Dataset(layers, shown.coords(), grid_attrs(shown))
    ctx.write_store("overview.zarr", "overview", overview)
    return whole[0]


def run(settings: CovariatesSettings, ctx: Context) -> None:
    """Write the stores tile by tile, then sum up what the map's tiles hold."""
    sources = settings.sources()
    for name, grid in _grids(settings).items():
        layout = settings.layout(grid)
        store = layout.create_store(ctx, name)
        shared = {"sources": sources, "grid": grid, "store": store}
        tiles = ctx.map(_write_tile, grid.tiles(), label="gridding", unit="tiles", shared=shared)
        summary: dict[str, Any] = {"cells": sum(tile["cells"] for tile in tiles)}
        if name != SITE_STORE:
            _write_tables(ctx, tiles, layout, sources.scheme)
            dominant, shown = _write_overview(ctx, tiles, grid), preview_grid(grid)
            if sources.cover is None and sources.scheme == PAPER_SCHEME:
                row, column = public_grids.HALF_DEGREE.locate(shown.lat, shown.lon)
                reference = public_grids.read_dominant_pft()[np.ix_(row, column)]
                summary["agreement"] = agreement(dominant, reference)
        store.finish(**summary)


def report(folder: str) -> list[Section]:
    """Show the cover and list the covariates."""
    from leafscape.maps.covariates.report import covariate_sections

    return covariate_sections(folder)


STEP = StepKind(
    summary="Put climate, soil and the cover of each PFT on one grid.",
    settings=CovariatesSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "covariates.zarr": "each covariate, `zone` and `vegetated` (lat, lon); `pft_fraction` "
        "(pft, lat, lon), as shares of the cell's area",
        SITE_STORE: "the same for the globe, to be read at the records; only if the map is "
        "regional or fine",
        "covariates.csv": "each covariate's units and range, and the cells lost for lack of it",
        "cover.csv": "the area under each PFT",
        "overview.zarr": "the dominant PFT and the zone, for the report",
    },
    public=CovariatesSettings.public_files,
)
