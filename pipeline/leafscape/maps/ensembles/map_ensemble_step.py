"""Draw whole maps from a pooled fit's posterior."""

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.geo.grid import Grid
from leafscape.io.stores import StoreWriter, Variable
from leafscape.maps.covariates.store import open_covariates
from leafscape.maps.layout import component_names
from leafscape.maps.mapping.pooled_inputs import (
    StoredFitSettings,
    check_fit_on_grid,
    require_pooled,
    used_predictors,
)
from leafscape.maps.mapping.tiles import VEGETATED_SHARE, pft_coords, tile_points, write_cells
from leafscape.maps.models.fit_store import StoredFit, read_fit
from leafscape.maps.models.pooled.ensemble import draw_members
from leafscape.report.blocks import Section

_MOST_MEMBERS_IN_TASK, _TASK_BYTES = 20, 300e6


class EnsembleSettings(StoredFitSettings):
    """Settings of the ``map_ensemble`` step."""

    members: int = Field(20, ge=1, le=100_000, description="How many maps to draw.")
    by_pft: bool = Field(True, description="Also store each PFT's mean, as land models need.")


def _member_bytes(settings: EnsembleSettings, grid: Grid, traits: int, pfts: int) -> int:
    """Bytes of one member in one tile, allowing for up to three derived traits."""
    return 4 * grid.tile**2 * (traits + min(traits, 3)) * (1 + pfts * settings.by_pft)


def _members_in_task(settings: EnsembleSettings, member_bytes: int) -> int:
    return max(min(int(_TASK_BYTES / member_bytes), _MOST_MEMBERS_IN_TASK, settings.members), 1)


def check(settings: EnsembleSettings, planned: Planned) -> Estimate:
    """Check that the fit is a pooled one, and suits the grid."""
    facts = check_fit_on_grid(settings, planned).facts
    require_pooled(facts, settings.fit, "ensembles")
    grid = Grid.at(facts["resolution"])
    each = _member_bytes(settings, grid, len(facts["traits"]), len(facts["scheme"]["pfts"]))
    together, tiles = _members_in_task(settings, each), len(grid.tiles())
    return Estimate(
        tasks=tiles * -(-settings.members // together),
        task_memory=1.3 * together * each + 400 * facts["records"] + 2e8,
        disk=settings.members * each * tiles * VEGETATED_SHARE * 0.6,
        lower="by_pft",
    )


def _create_store(
    ctx: Context, settings: EnsembleSettings, fit: StoredFit, grid: Grid, together: int
) -> StoreWriter:
    plane, chunk = ("lat", "lon"), (grid.tile, grid.tile)
    variables = {
        "pft_fraction": Variable(
            ("pft", *plane), "float32", (-1, *chunk), "1", "share of the vegetation in each PFT"
        )
    }
    diversity, outputs = {}, fit.fits[0].outputs()
    for trait in fit.mapped_traits():
        text, inner = trait.long_name or trait.name, "1" if trait.is_log else trait.units
        scale = f"natural log of {text} in {trait.units}" if trait.is_log else text
        mean_name, sd_name = component_names(trait)
        variables[f"{trait.name}_mean"] = Variable(
            ("member", *plane), "float32", (together, *chunk), trait.units, f"mean of {text}"
        )
        if settings.by_pft:
            dims, chunks = ("member", "pft", *plane), (together, -1, *chunk)
            variables[mean_name] = Variable(dims, "float32", chunks, inner, f"mean of {scale}")
            about = f"standard deviation of {scale} among a PFT's plants in a cell"
            variables[sd_name] = Variable(("pft",), "float32", (-1,), inner, about)
            diversity[sd_name] = np.sqrt(outputs[trait.name].within)
    members = np.arange(settings.members, dtype=np.int32)
    coords = grid.coords() | {
        "member": xr.Variable("member", members, {"standard_name": "realization", "units": "1"}),
        **pft_coords(fit.scheme),
    }
    attrs = {"resolution": grid.resolution, "traits": [t.name for t in fit.mapped_traits()]}
    store = ctx.create_store("ensemble.zarr", "ensemble", coords, variables, attrs)
    for name, values in diversity.items():
        store.write(name, values)
    return store


def _write_members(
    task: tuple[tuple[slice, slice], range],
    fit: StoredFit,
    settings: EnsembleSettings,
    store: StoreWriter,
    seed: int,
) -> np.ndarray:
    """Write one tile of some members. Returns area-weighted sums: (1 + trait, member)."""
    window, members = task
    tile = open_covariates(settings.covariates).tile(*window, used_predictors(fit))
    points = tile_points(tile)
    drawn = draw_members(fit.fits[0], points, seed, members, settings.by_pft)
    cells = {f"{name}_mean": each.pixel for name, each in drawn.items()}
    if settings.by_pft:
        cells |= {component_names(t)[0]: drawn[t.name].by_pft for t in fit.mapped_traits()}
    write_cells(store, window, tile.mask, cells, member=slice(members.start, members.stop))
    if members.start == 0:
        write_cells(store, window, tile.mask, {"pft_fraction": points.cover})
    area = np.cos(np.radians(tile.lat)) * tile.fractions.sum(axis=1)
    return np.array([np.full(len(members), area.sum()), *(area @ d.pixel for d in drawn.values())])


def run(settings: EnsembleSettings, ctx: Context) -> None:
    """Write ``ensemble.zarr``, and each member's global means."""
    fit = read_fit(settings.fit, data=False)
    grid = open_covariates(settings.covariates, check=True).grid
    each = _member_bytes(settings, grid, len(fit.traits), len(fit.scheme))
    together, everyone = _members_in_task(settings, each), range(settings.members)
    store = _create_store(ctx, settings, fit, grid, together)
    tasks = [(w, everyone[i : i + together]) for i in everyone[::together] for w in grid.tiles()]
    shared = {"fit": fit, "settings": settings, "store": store, "seed": ctx.seed}
    sums = ctx.map(_write_members, tasks, label="drawing", unit="tiles", shared=shared)
    store.finish()

    totals = np.zeros((1 + len(fit.mapped_traits()), settings.members))
    for (_, members), part in zip(tasks, sums, strict=True):
        totals[:, members] += part
    means = {
        t.name: total / totals[0] for t, total in zip(fit.mapped_traits(), totals[1:], strict=True)
    }
    ctx.write_table("global_means.csv", pd.DataFrame({"member": everyone} | means))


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
        "lon), with `TRAIT_log_sd` (pft) among plants; `pft_fraction`.",
        "global_means.csv": "Each member's mean of each trait over the vegetated area.",
    },
)
