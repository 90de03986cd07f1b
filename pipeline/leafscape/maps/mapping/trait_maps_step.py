"""Predict a fit on a grid, tile by tile on the workers."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, Settings, StepKind
from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.io.stores import open_store
from leafscape.maps.covariates.store import open_covariates
from leafscape.maps.mapping.preview import PREVIEW_OUTPUTS, write_preview
from leafscape.maps.mapping.tiles import (
    LEVELS,
    VEGETATED_SHARE,
    cell_depths,
    create_map_store,
    map_variables,
    write_tile,
)
from leafscape.maps.models.fit_store import describe_fit, read_fit
from leafscape.maps.pfts import PftScheme
from leafscape.report.blocks import Block, Facts, Note, Section

_MANY_UNUSED = 0.25  # of the records


class MapSettings(Settings):
    """Settings of the ``trait_maps`` step."""

    fit: Input = Field(description="The folder of a `trait_fit` step, or its `fit.zarr`.")
    covariates: Input = Field(description="The grid to map: the folder of a `covariates` step.")
    quantiles: list[Annotated[float, Field(ge=0.0001, le=0.9999)]] = Field(
        list(LEVELS), min_length=1, max_length=101, description="The quantiles to store."
    )


def check(settings: MapSettings, planned: Planned) -> Estimate:
    """Check that the grid has the fit's covariates and PFTs."""
    fit = describe_fit(settings.fit, planned)
    facts = (
        planned.facts(settings.covariates) or open_store(settings.covariates, "covariates").attrs
    )
    if "resolution" not in facts:
        raise InputError("covariates: need the folder of a `covariates` step")
    if absent := [name for name in fit["predictors"] if name not in facts["covariates"]]:
        raise InputError(
            f"covariates: the fit uses {', '.join(absent)}, which the grid lacks. Add them with "
            "`layers`, or give the `sites` step these covariates."
        )
    pfts = PftScheme.model_validate(fit["scheme"]).names
    if pfts != PftScheme.model_validate(facts["scheme"]).names:
        raise InputError("covariates: the cover's PFTs are not the fit's; give both one `pfts`")
    grid = Grid.at(facts["resolution"])
    traits = len(fit["traits"]) * (2 if fit["model"] == "pooled" else 1)
    layers = len(pfts) + traits * (3 * len(pfts) + len(settings.quantiles) + 5)
    return Estimate(
        tasks=len(grid.tiles()),
        task_memory=grid.tile**2 * (4 * layers + 30 * len(pfts)) + 400 * fit["records"] + 1e8,
        disk=2 * grid.rows**2 * VEGETATED_SHARE * layers * 2.5,
        facts=fit | {"resolution": grid.resolution},
        lower="traits",
    )


def run(settings: MapSettings, ctx: Context) -> None:
    """Write ``maps.zarr``, and the report's view of it."""
    fit, levels = read_fit(settings.fit), sorted(set(settings.quantiles))
    grid = open_covariates(settings.covariates, check=True).grid
    variables = map_variables(fit, grid.tile)
    store = create_map_store(ctx, fit, grid, variables, levels)
    shared = {
        "fit": replace(fit, data=None),
        "covariates": settings.covariates,
        "store": store,
        "depths": cell_depths(variables, len(fit.scheme), len(levels)),
        "levels": levels,
    }
    cells = sum(ctx.map(write_tile, grid.tiles(), label="mapping", unit="tiles", shared=shared))
    about = open_store(settings.fit, "fit", check=False).attrs
    counts = {name: about[name] for name in ("records", "records_without_pft")}
    store.finish(vegetated_cells=cells, **counts)
    ctx.log(f"{cells:,} vegetated cells")

    data = fit.data
    assert data is not None
    names = np.append(open_store(settings.fit, "fit")["species"].values.astype(object), "")
    records = {"species": names[data.species], "lat": data.lat, "lon": data.lon}
    values = {t.name: t.from_model(v) for t, v in zip(fit.traits, data.values.T, strict=True)}
    write_preview(ctx, store.url, pd.DataFrame(records | values))


def report(folder: str) -> list[Section]:
    """Show the maps."""
    from leafscape.maps.mapping.report import map_sections

    attrs = open_store(folder, "maps", check=False).attrs
    facts = {
        "Model": attrs["model"],
        "Traits": ", ".join(attrs["traits"]),
        "Resolution": f"{attrs['resolution']:g} degrees",
        "Vegetated cells": attrs["vegetated_cells"],
    }
    lead: list[Block] = [Facts(facts)]
    unused, used = attrs["records_without_pft"], attrs["records"]
    if unused > _MANY_UNUSED * (unused + used):
        text = (
            f"{unused:,} of {unused + used:,} records have no PFT, so these maps do "
            "not use them. Give each a pft or a life form, or choose the model spatial_free."
        )
        lead.append(Note(text, "warning"))
    first, *rest = map_sections(folder)
    return [Section(first.title, [*lead, *first.blocks]), *rest]


STEP = StepKind(
    summary="Map each trait's distribution in every vegetated cell, from a fit and a grid.",
    settings=MapSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "maps.zarr": "Each cell's mean, SD and quantiles, each PFT's distribution and cover, and "
        "the uncertainty of the mean.",
        **PREVIEW_OUTPUTS,
    },
    prominence=2,
)
