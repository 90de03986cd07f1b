"""Draw whole maps from a pooled fit's posterior."""

import numpy as np
import pandas as pd

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.geo.grid import Grid, Window
from leafscape.io.stores import StoreWriter
from leafscape.maps.covariates.store import open_covariates
from leafscape.maps.ensembles.members import COVER, Members, draw_tile, ensemble_layout
from leafscape.maps.mapping.stored_fits import StoredFitSettings, require_pooled
from leafscape.maps.models.fit_store import StoredFit, read_fit
from leafscape.maps.tiling import Cells, grid_attrs, land_cells, stated_grid, write_tile
from leafscape.report.blocks import Section


class EnsembleSettings(Members, StoredFitSettings):
    """Settings of the ``map_ensemble`` step."""


def check(settings: EnsembleSettings, planned: Planned) -> Estimate:
    """Check that the fit is a pooled one, and suits the grid."""
    fit, gridded = settings.facts(planned)
    require_pooled(fit["model"], settings.fit, "ensembles")
    grid = stated_grid(gridded)
    each = settings.member_bytes(grid, len(fit["traits"]), len(fit["scheme"]["pfts"]))
    batches, (whole, fullest) = settings.batches(each), land_cells(grid)
    return Estimate(
        tasks=len(grid.tiles()) * len(batches),
        task_memory=len(batches[0]) * each + 400 * fit["records"] + 3.5e7,
        disk=settings.members * each * whole / fullest * 0.55,
        facts={**fit, **grid_attrs(grid), "members": settings.members, "by_pft": settings.by_pft},
        lower="by_pft",
    )


def _write_members(
    task: tuple[Window, range],
    fit: StoredFit,
    settings: EnsembleSettings,
    grid: Grid,
    store: StoreWriter,
    seed: int,
) -> np.ndarray:
    """Write one tile of some members. Returns area-weighted sums: (1 + trait, member)."""
    window, members = task
    cells = draw_tile(fit, settings.covariates, settings.by_pft, seed, members, window)
    cover = {name: cells.held.pop(name) for name in COVER}
    write_tile(store, window, cells, member=slice(members.start, members.stop))
    if members.start == 0:
        write_tile(store, window, Cells(cells.mask, cover))
    area = np.nan_to_num(grid.part(*window).cell_areas()[cells.mask] * cover["vegetated_fraction"])
    means = (np.nan_to_num(cells.held[f"{trait.name}_mean"]) for trait in fit.mapped_traits())
    return np.array([np.full(len(members), area.sum()), *(mean @ area for mean in means)])


def run(settings: EnsembleSettings, ctx: Context) -> None:
    """Write ``ensemble.zarr``, and each member's means over the whole map."""
    fit = read_fit(settings.fit, data=False)
    grid = open_covariates(settings.covariates, check=True).grid
    layout, batches = ensemble_layout(fit, grid, settings)
    store = layout.create_store(ctx)
    tasks = [(window, members) for members in batches for window in grid.tiles()]
    shared = {"fit": fit, "settings": settings, "grid": grid, "store": store, "seed": ctx.seed}
    sums = ctx.map(_write_members, tasks, label="drawing", unit="tiles", shared=shared)
    store.finish()

    totals = np.zeros((1 + len(fit.mapped_traits()), settings.members))
    for (_, members), part in zip(tasks, sums, strict=True):
        totals[:, members] += part
    means = pd.DataFrame((totals[1:] / totals[0]).T, columns=layout.attrs["traits"])
    ctx.write_table("global_means.csv", means.reset_index(names="member"))


def report(folder: str) -> list[Section]:
    """Show some members, and how the global means vary."""
    from leafscape.maps.ensembles.report import ensemble_sections

    return ensemble_sections(folder)


STEP = StepKind(
    summary="Draw spatially coherent maps from a pooled fit, to carry its uncertainty onward.",
    settings=EnsembleSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "ensemble.zarr": "`TRAIT_mean` (member, lat, lon); `TRAIT_log_mean` (member, pft, lat, "
        "lon), with `TRAIT_log_sd` (pft) among plants; `TRAIT_potential_log_mean`, also where the "
        "PFT is absent; `pft_fraction` and `vegetated_fraction`.",
        "global_means.csv": "Each member's mean of each trait over the vegetated area.",
    },
)
