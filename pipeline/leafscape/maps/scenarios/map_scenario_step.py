"""Predict a stored pooled fit under other climate, soil or cover."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from leafscape.engine.context import Context
from leafscape.engine.runner import Runner
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.errors import InputError
from leafscape.geo.grid import Window
from leafscape.io import public
from leafscape.io.stores import StoreWriter
from leafscape.maps.covariates.public_grids import CLIMATE_FILES
from leafscape.maps.covariates.store import open_covariates
from leafscape.maps.covariates.user_grids import settle_cover
from leafscape.maps.mapping import summaries
from leafscape.maps.mapping.stored_fits import StoredFitSettings, require_pooled
from leafscape.maps.mapping.tiles import LEVELS
from leafscape.maps.mapping.trait_maps_step import estimate
from leafscape.maps.models.fit_store import StoredFit, read_fit
from leafscape.maps.pfts import PftScheme
from leafscape.maps.scenarios import cmip, scenario
from leafscape.maps.tiling import Layout, write_tile
from leafscape.report.blocks import Section

_CLEAR = 1.96  # standard errors
_LOST = {"unknown": "a file of the scenario has no value", "bare": "the new cover has no PFT"}


class ScenarioSettings(scenario.Scenario, StoredFitSettings):
    """Settings of the ``map_scenario`` step."""


def check(settings: ScenarioSettings, planned: Planned) -> Estimate:
    """Check that the fit uses what the scenario changes, and open the user's files."""
    fit, gridded = settings.facts(planned)
    require_pooled(fit["model"], settings.fit, "scenarios")
    settings.require_known(fit["predictors"])
    read = [settings.covariates, *(layer.file for layer in settings.layers.values())]
    if all(planned.facts(url) is None for url in read):
        settings.require_possible(open_covariates(settings.covariates))
    if settings.cover and planned.facts(settings.cover.file) is None:
        settle_cover(settings.cover, PftScheme.model_validate(fit["scheme"]))
    if settings.climate:
        cmip.plan_series(settings.climate, settings.historical, settings.years, Runner())
    if settings.needs_months(fit["predictors"], gridded):
        for name in CLIMATE_FILES:
            planned.will_read(public.fetch(name))
    return replace(estimate(fit, gridded, len(LEVELS)), lower="")


def _write_tile(
    window: Window,
    fit: StoredFit,
    covariates: str,
    change: scenario.Change,
    layout: Layout,
    store: StoreWriter,
) -> dict[str, Any]:
    """Write a tile, and return its area-weighted sums."""
    cells, before, after, unknown = scenario.scenario_tile(fit, covariates, change, layout, window)
    write_tile(store, window, cells)
    mapped = after.fractions.any(axis=1)
    area = layout.grid.part(*window).cell_areas()[cells.mask] * cells.held["vegetated_fraction"]
    area, traits = area[mapped], []
    for trait in fit.mapped_traits():
        mean, shift, error, inside = (
            cells.held.get(f"{trait.name}_{end}", np.full(len(after.lat), np.nan))[mapped]
            for end in ("mean", "change", "change_se", "applicable")
        )
        clear = np.abs(shift) > np.maximum(_CLEAR * error, 1e-5 * np.abs(mean))
        traits.append(np.array([mean - shift, mean, shift, error, clear, 1 - inside]) @ area)
    drivers = before.covariates, after.covariates, scenario.beyond_range(fit, after)
    return summaries.tile_sums(fit, layout, window, after, cells) | {
        "unknown": unknown,
        "bare": int((before.fractions.any(axis=1) & ~mapped).sum()),
        "area": area.sum(),
        "traits": np.array(traits),
        "drivers": np.transpose([area @ values[mapped] for values in drivers]),
    }


def run(settings: ScenarioSettings, ctx: Context) -> None:
    """Write the scenario's ``maps.zarr``, with the change from the grid as it stands."""
    fit, source = read_fit(settings.fit, data=False), open_covariates(settings.covariates, True)
    change = scenario.Change.of(settings, fit, source, ctx)
    layout = scenario.scenario_layout(fit, source.grid, change)
    store = layout.create_store(ctx)
    shared = {"fit": fit, "covariates": settings.covariates, "change": change, "store": store}
    tiles, preview = summaries.map_tiles(ctx, _write_tile, source, fit, layout, shared)
    summed = ("cells", "area", "traits", "drivers", *_LOST)
    total = {name: sum(tile[name] for tile in tiles) for name in summed}
    if not total["cells"]:
        raise InputError("the scenario's files have no value on any of the grid's vegetated cells")
    store.finish(vegetated_cells=total["cells"])
    summaries.write_summaries(ctx, fit, layout, tiles, preview)

    for name, reason in _LOST.items():
        if total[name]:
            ctx.leave_out("scenario", f"{total[name]:,} cells", reason)
    columns = ["baseline", "scenario", "change", "typical_se", "clear_change", "not_applicable"]
    changes = pd.DataFrame(total["traits"] / total["area"], columns=columns)
    changes.insert(0, "units", [trait.units for trait in fit.mapped_traits()])
    changes.insert(0, "trait", [trait.name for trait in fit.mapped_traits()])
    ctx.write_table("changes.csv", changes)
    columns = ["baseline", "scenario", "beyond_range"]
    drivers = pd.DataFrame(total["drivers"] / total["area"], columns=columns)
    drivers.insert(0, "covariate", list(change.units))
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
        f"`TRAIT_change_se` and `{scenario.BEYOND}`.",
        "changes.csv": "Each trait's mean before and after, and the shares of the vegetated area "
        "where the change is clear of zero and where the model does not apply.",
        "drivers.csv": "Each covariate's mean before and after, and the share of the area where "
        "it lies outside the range of the records.",
        **summaries.SUMMARY_OUTPUTS,
    },
)
