"""Predict a stored pooled fit under other climate, soil or cover."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.errors import InputError
from leafscape.io.stores import StoreWriter, Variable
from leafscape.maps.covariates.store import Tile, open_covariates
from leafscape.maps.covariates.user_grids import open_layer, settle_cover
from leafscape.maps.mapping.pooled_inputs import (
    StoredFitSettings,
    check_fit_on_grid,
    require_pooled,
    used_predictors,
)
from leafscape.maps.mapping.preview import PREVIEW_OUTPUTS, write_preview
from leafscape.maps.mapping.tiles import (
    BATCH,
    LEVELS,
    cell_depths,
    create_map_store,
    map_variables,
    pixel_layers,
    tile_points,
    write_cells,
)
from leafscape.maps.models.fit_store import StoredFit, read_fit
from leafscape.maps.pfts import PftScheme
from leafscape.maps.scenarios.layers import Scenario, keep_cells
from leafscape.report.blocks import Section

_CLEAR = 1.96  # standard errors
_BEYOND = "covariates_beyond_range"


class ScenarioSettings(Scenario, StoredFitSettings):
    """Settings of the ``map_scenario`` step."""


def check(settings: ScenarioSettings, planned: Planned) -> Estimate:
    """Check that the fit uses what the scenario changes, and open the user's files."""
    estimate = check_fit_on_grid(settings, planned)
    require_pooled(estimate.facts, settings.fit, "scenarios")
    settings.require_known(estimate.facts["predictors"])
    for name, layer in settings.layers.items():
        if planned.facts(layer.file) is None:
            with open_layer(name, layer) as raster:
                raster.read(slice(0, 1), slice(0, 1))
    if settings.cover and planned.facts(settings.cover.file) is None:
        settle_cover(settings.cover, PftScheme.model_validate(estimate.facts["scheme"]))
    return replace(estimate, lower="")


def _variables(fit: StoredFit, tile: int) -> dict[str, Variable]:
    variables = map_variables(fit, tile)
    for trait in fit.mapped_traits():
        like, text = variables[f"{trait.name}_sd"], trait.long_name or trait.name
        variables[f"{trait.name}_change"] = replace(like, long_name=f"change in mean {text}")
        about = f"uncertainty of the change in mean {text}"
        variables[f"{trait.name}_change_se"] = replace(like, long_name=about)
    about = "number of covariates outside the range of the records"
    return variables | {_BEYOND: replace(variables["vegetated_fraction"], long_name=about)}


def _write_tile(
    window: tuple[slice, slice],
    fit: StoredFit,
    settings: ScenarioSettings,
    store: StoreWriter,
    depths: dict[str, tuple[int, ...]],
) -> dict[str, Any]:
    """Write a tile, and return its area-weighted sums."""
    pooled, source = fit.fits[0], open_covariates(settings.covariates)
    names, basis = used_predictors(fit), pooled.model.structure.basis
    before = source.tile(*window, names)
    after = settings.apply(before, names, fit.scheme, source.grid, window)
    known, covered = np.isfinite(after.covariates).all(axis=1), after.fractions.sum(axis=1) > 0
    before, after = (keep_cells(tile, known & covered) for tile in (before, after))

    count, beyond = len(after.lat), basis.excess(after.covariates) != 0
    cells = {name: np.empty((count, *depth), np.float32) for name, depth in depths.items()}
    cells["vegetated_fraction"] = after.fractions.sum(axis=1).clip(0, 1)
    cells[_BEYOND] = beyond.sum(axis=1)
    for start in range(0, count, BATCH):
        batch = slice(start, start + BATCH)
        points = tile_points(after, batch)
        found = pooled.predict(points, baseline=tile_points(before, batch))
        for name, values in pixel_layers(found, points.cover, fit.mapped_traits(), LEVELS).items():
            cells[name][batch] = values
    write_cells(store, window, after.mask, cells)
    lost = {"unknown": (~known).sum(), "bare": (known & ~covered).sum()}
    return lost | _sums(fit, before, after, cells, beyond)


def _sums(
    fit: StoredFit, before: Tile, after: Tile, cells: dict[str, np.ndarray], beyond: np.ndarray
) -> dict[str, Any]:
    area = np.cos(np.radians(after.lat)) * cells["vegetated_fraction"]
    traits = []
    for trait in fit.mapped_traits():
        mean, change, error = (
            cells[f"{trait.name}_{end}"] for end in ("mean", "change", "change_se")
        )
        clear = np.abs(change) > np.maximum(_CLEAR * error, 1e-5 * np.abs(mean))
        outside = 1 - cells.get(f"{trait.name}_applicable", np.full(len(area), np.nan))
        traits.append(np.array([mean - change, mean, change, error, clear, outside]) @ area)
    covariates = [area @ values for values in (before.covariates, after.covariates, beyond)]
    sums = {"traits": np.array(traits), "covariates": np.transpose(covariates)}
    return sums | {"cells": len(area), "area": area.sum()}


def run(settings: ScenarioSettings, ctx: Context) -> None:
    """Write the scenario's ``maps.zarr``, with the change from the grid as it stands."""
    fit = read_fit(settings.fit, data=False)
    grid = open_covariates(settings.covariates, check=True).grid
    if settings.cover:
        settings = settings.model_copy(update={"cover": settle_cover(settings.cover, fit.scheme)})
    variables = _variables(fit, grid.tile)
    store = create_map_store(ctx, fit, grid, variables, list(LEVELS))
    depths = cell_depths(variables, len(fit.scheme), len(LEVELS))
    shared = {"fit": fit, "settings": settings, "store": store, "depths": depths}
    tiles = ctx.map(_write_tile, grid.tiles(), label="mapping", unit="tiles", shared=shared)
    total = {name: sum(tile[name] for tile in tiles) for name in tiles[0]}
    if not total["cells"]:
        raise InputError("layers, cover: they have no value on any of the grid's vegetated cells")
    store.finish(vegetated_cells=int(total["cells"]))
    write_preview(ctx, store.url, None)

    reasons = {"unknown": "a replaced layer has no value", "bare": "the new cover has no PFT"}
    lost = [("scenario", f"{total[k]:,} cells", why) for k, why in reasons.items() if total[k]]
    ctx.leave_out(**pd.DataFrame(lost, columns=["source", "item", "reason"]))
    columns = ["baseline", "scenario", "change", "typical_se", "clear_change", "not_applicable"]
    changes = pd.DataFrame(total["traits"] / total["area"], columns=columns)
    changes.insert(0, "units", [trait.units for trait in fit.mapped_traits()])
    changes.insert(0, "trait", [trait.name for trait in fit.mapped_traits()])
    ctx.write_table("changes.csv", changes)
    columns = ["baseline", "scenario", "beyond_range"]
    drivers = pd.DataFrame(total["covariates"] / total["area"], columns=columns)
    drivers.insert(0, "covariate", used_predictors(fit))
    ctx.write_table("drivers.csv", drivers)


def report(folder: str) -> list[Section]:
    """Show the change, its uncertainty, and where the scenario extrapolates."""
    from leafscape.maps.scenarios.report import scenario_sections

    return scenario_sections(folder)


STEP = StepKind(
    summary="Map a pooled fit under shifted or replaced climate, soil or cover, with no refit.",
    settings=ScenarioSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "maps.zarr": "The scenario's maps, as from `trait_maps`, with `TRAIT_change`, "
        f"`TRAIT_change_se` and `{_BEYOND}`.",
        "changes.csv": "Each trait's mean before and after, and the shares of the vegetated area "
        "where the change is clear of zero and where the model does not apply.",
        "drivers.csv": "Each covariate's mean before and after, and the share of the area where "
        "it lies outside the range of the records.",
        "preview.zarr": PREVIEW_OUTPUTS["preview.zarr"],
    },
)
