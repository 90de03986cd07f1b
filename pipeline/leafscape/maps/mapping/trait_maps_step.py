"""Predict a fit on a grid, tile by tile on the workers."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.geo.grid import Window
from leafscape.io.stores import StoreWriter
from leafscape.maps.covariates.store import open_covariates
from leafscape.maps.mapping import summaries
from leafscape.maps.mapping.stored_fits import StoredFitSettings, without_records
from leafscape.maps.mapping.tiles import BATCH, LEVELS, map_layout, map_tile
from leafscape.maps.models.fit_store import StoredFit, read_fit
from leafscape.maps.tiling import Layout, grid_attrs, land_cells, stated_grid, write_tile
from leafscape.report.blocks import Section


class MapSettings(StoredFitSettings):
    """Settings of the ``trait_maps`` step."""

    quantiles: list[Annotated[float, Field(ge=0.0001, le=0.9999)]] = Field(
        list(LEVELS), min_length=1, max_length=101, description="The quantiles to store."
    )


def estimate(fit: Mapping[str, Any], gridded: Mapping[str, Any], levels: int) -> Estimate:
    """Estimate the work of mapping a fit on a grid, from the facts of each."""
    grid, pfts, traits = stated_grid(gridded), len(fit["scheme"]["pfts"]), len(fit["traits"])
    traits += min(traits * (traits - 1) // 2, 3) if fit["model"] == "pooled" else 0
    layers = pfts + traits * (4 * pfts + levels + 6)
    whole, fullest = land_cells(grid)
    return Estimate(
        tasks=len(grid.tiles()),
        task_memory=fullest * (4 * layers + 120 * traits + 60 * pfts)
        + min(fullest, BATCH) * 90 * traits * pfts
        + 400 * fit["records"]
        + 3e7,
        disk=whole * layers * 2.5 + np.prod(grid.shape) * layers / 100,
        facts={**fit, **grid_attrs(grid)},
        lower="traits",
    )


def check(settings: MapSettings, planned: Planned) -> Estimate:
    """Check that the grid has the fit's covariates and PFTs."""
    return estimate(*settings.facts(planned), len(settings.quantiles))


def _write_tile(
    window: Window, fit: StoredFit, covariates: str, layout: Layout, store: StoreWriter
) -> dict[str, Any]:
    tile = open_covariates(covariates).tile(*window, fit.predictors, bare=True)
    cells = map_tile(fit, layout, tile)
    write_tile(store, window, cells)
    return summaries.tile_sums(fit, layout, window, tile, cells)


def run(settings: MapSettings, ctx: Context) -> None:
    """Write ``maps.zarr``, and the report's view of it."""
    fit, source = read_fit(settings.fit), open_covariates(settings.covariates, check=True)
    layout = map_layout(fit, source.grid, sorted(set(settings.quantiles)))
    store = layout.create_store(ctx)
    shared = {"fit": without_records(fit), "covariates": settings.covariates, "store": store}
    tiles, preview = summaries.map_tiles(ctx, _write_tile, source, fit, layout, shared)
    cells = sum(tile["cells"] for tile in tiles)
    records = {"records": len(fit.data or ()), "records_without_pft": fit.without_pft}
    store.finish(vegetated_cells=cells, **records)
    ctx.log(f"{cells:,} vegetated cells")
    summaries.write_summaries(ctx, fit, layout, tiles, preview)
    ctx.write_table("record_sites.csv", summaries.record_sites(fit, source.grid))


def report(folder: str) -> list[Section]:
    """Show the maps."""
    from leafscape.maps.mapping.report import map_sections

    return map_sections(folder)


def verdict(folder: str) -> list[Section]:
    """Say what was made and how good it is."""
    from leafscape.maps.mapping.report import summary_sections

    return summary_sections(folder)


STEP = StepKind(
    summary="Map each trait's distribution in every vegetated cell, from a fit and a grid.",
    settings=MapSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "maps.zarr": "Each cell's mean, SD and quantiles, each PFT's distribution and cover, and "
        "the uncertainty of the mean.",
        **summaries.SUMMARY_OUTPUTS,
        "record_sites.csv": "Records of each trait in each cell of the report, and some species.",
    },
    prominence=2,
    verdict=verdict,
)
