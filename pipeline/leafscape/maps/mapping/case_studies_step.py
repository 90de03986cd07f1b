"""Compare the observed and the predicted distribution of each trait in named regions."""

from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field, model_validator

from leafscape.engine.context import Context
from leafscape.engine.runner import Runner
from leafscape.engine.step import Estimate, Input, Planned, Settings, StepKind
from leafscape.geo.grid import Box, Grid
from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.io.stores import open_store
from leafscape.maps.distributions import TraitDistribution
from leafscape.maps.layout import component_names, mapped_traits
from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.interface import FitOptions, Points, TrainingData
from leafscape.maps.models.training import FEWEST_RECORDS, data_for, describe_sites, training_data
from leafscape.maps.sites import read_sites
from leafscape.maps.traits import Trait
from leafscape.report.blocks import Block, Note, Picture, Section, Table, Text

_REFERENCE = "categorical_narrow"  # what land models use today, and the paper's comparison
_MOST_RECORDS = 5000  # of a region; beyond this an even subsample gives the same picture
_CURVE_POINTS = 200


class Region(Settings):
    """A box in degrees. With ``west`` above ``east`` it crosses the date line."""

    south: float = Field(ge=-90, le=90, description="Its southern edge.")
    north: float = Field(ge=-90, le=90, description="Its northern edge.")
    west: float = Field(ge=-180, le=360, description="Its western edge.")
    east: float = Field(ge=-180, le=360, description="Its eastern edge.")

    @model_validator(mode="after")
    def _south_of_north(self) -> Self:
        if self.south >= self.north:
            raise ValueError("`south` must be below `north`")
        if not Box(**self.model_dump()).width:
            raise ValueError("`west` and `east` must differ")
        return self


class CaseStudySettings(Settings):
    """Settings of the ``case_studies`` step."""

    maps: Input = Field(description="The folder of a `trait_maps` step, or its `maps.zarr`.")
    sites: Input = Field(description="The records to compare with: the folder of a `sites` step.")
    regions: dict[str, Region] = Field(
        {
            "Barro Colorado Island": Region(south=9, north=9.5, west=-80, east=-79.5),
            "US Southwest": Region(south=31, north=38, west=-115, east=-103),
        },
        max_length=50,
        description="Regions by name, each `{south: , north: , west: , east: }`.",
    )


def check(settings: CaseStudySettings, planned: Planned) -> Estimate:
    """Check that the inputs are maps and sites."""
    if planned.facts(settings.maps) is None:
        open_store(settings.maps, "maps")
    describe_sites(settings.sites, planned)
    return Estimate(task_memory=5e7, disk=1e5 * len(settings.regions))


def _compare(
    maps: xr.Dataset, trait: Trait, data: TrainingData, region: Region
) -> tuple[np.ndarray, int, dict[str, TraitDistribution]]:
    """Give the region's observations, its cells with records, and each model's mixture of those."""
    located = np.array(Grid.of(maps).locate(data.lat, data.lon))
    boxed = np.logical_and(*Box(**region.model_dump()).holds(data.lat, data.lon))
    inside = np.flatnonzero(boxed & (located >= 0).all(axis=0))
    inside = inside[:: 1 + len(inside) // _MOST_RECORDS]
    if len(inside) < FEWEST_RECORDS:
        return data.values[inside, 0], 0, {}
    cells, member, counts = np.unique(
        located[:, inside], axis=1, return_inverse=True, return_counts=True
    )
    at = maps.isel(lat=xr.Variable("cell", cells[0]), lon=xr.Variable("cell", cells[1]))
    cover, means, sds = (at[name].values.T for name in ("pft_fraction", *component_names(trait)))
    vegetated = np.nansum(cover, axis=1) > 0
    observed = trait.from_model(data.values[inside[vegetated[member]], 0])
    if len(observed) < FEWEST_RECORDS:
        return observed, 0, {}
    weights = cover * counts[:, None]
    predicted = {maps.attrs["model"]: TraitDistribution.of(weights, means, sds, trait.is_log)}

    reference = get_model(_REFERENCE)
    known = data_for(reference, data, [trait.name], [])
    if len(known) >= FEWEST_RECORDS and list(maps["pft_name"].values) == list(data.pft_names):
        overall = np.nansum(weights, axis=0, keepdims=True)
        anywhere = Points(np.zeros(1), np.zeros(1), np.zeros((1, 0)), overall / overall.sum())
        found = reference.fit(known, FitOptions(), Runner()).predict(anywhere).traits[trait.name]
        spread = np.sqrt(found.mean_variance + found.within_variance)
        predicted[_REFERENCE] = TraitDistribution.of(overall, found.mean, spread, trait.is_log)
    return observed, int(vegetated.sum()), predicted


def _curves(observed: np.ndarray, predicted: dict[str, TraitDistribution]) -> dict[str, Any]:
    ends = np.concatenate([each.quantile([0.002, 0.99]) for each in predicted.values()])
    ends = np.append(ends, np.quantile(observed, [0.002, 0.99]))
    values = np.linspace(ends.min(), ends.max(), _CURVE_POINTS)
    bins = int(np.clip(np.sqrt(len(observed)) * 1.5, 6, 40))
    counts, edges = np.histogram(observed, bins, range=(ends.min(), ends.max()))
    return {
        "values": values.tolist(),
        "densities": {name: each.pdf(values).tolist() for name, each in predicted.items()},
        "edges": edges.tolist(),
        "observed": (counts / len(observed) / np.diff(edges)).tolist(),
    }


def run(settings: CaseStudySettings, ctx: Context) -> None:
    """Mix the cells that have records, in proportion to their records, and test the match."""
    maps, everything = open_store(settings.maps, "maps"), training_data(read_sites(settings.sites))
    rows, curves, skipped = [], [], []
    grid = Grid.of(maps)
    for name, region in settings.regions.items():
        box = Grid.at(grid.resolution, region=list(region.model_dump().values()))
        if not box.touches((slice(None), slice(None)), grid):
            ctx.leave_out("regions", name, "it lies outside the maps")
            continue
        for trait in (each for each in mapped_traits(maps) if each.name in everything.traits):
            data = everything.select([trait.name])
            observed, cells, predicted = _compare(maps, trait, data, region)
            about = {"region": name, "trait": trait.name}
            if not predicted:
                skipped.append(about | {"records": len(observed)})
                continue
            curves.append(about | {"label": trait.label} | _curves(observed, predicted))
            rows += [
                about
                | {"model": model, "records": len(observed), "cells": cells}
                | {"observed_mean": observed.mean(), "predicted_mean": each.mean}
                | {"observed_sd": observed.std(ddof=1), "predicted_sd": each.sd}
                | {"ks": each.ks_statistic(observed)}
                for model, each in predicted.items()
            ]
    if rows:
        ctx.write_table("case_studies.csv", pd.DataFrame(rows))
    ctx.write_json("case_studies.json", {"scores": rows, "curves": curves, "skipped": skipped})


def report(folder: str) -> list[Section]:
    """Show the distributions side by side."""
    found = read_json(files.join(folder, "case_studies.json"))
    blocks: list[Block] = []
    if found["curves"]:
        blocks += [
            Text(
                "Each region's records against the mixture of the cells that they lie in, weighted "
                "by their numbers. Records that the model was fitted to show how well it takes the "
                "shape of a distribution, and say nothing of its skill elsewhere."
            ),
            _distributions(found["curves"]),
            Table(
                pd.DataFrame(found["scores"]).rename(columns=lambda name: name.replace("_", " ")),
                "ks is the Kolmogorov-Smirnov statistic: 0 for a perfect match, and 1 at worst.",
            ),
        ]
    if skipped := [f"{s['trait']} in {s['region']} ({s['records']})" for s in found["skipped"]]:
        blocks.append(Note(f"Skipped for too few records: {', '.join(skipped)}."))
    return [Section("Case studies", blocks)] if blocks else []


def _distributions(curves: list[dict[str, Any]]) -> Picture:
    from leafscape.report.figures import figure, literal

    columns = min(max(len({curve["trait"] for curve in curves}), 2), 3)
    drawing, axes = figure(-(-len(curves) // columns), columns, height=2.6)
    for ax in axes.flat[len(curves) :]:
        ax.set_axis_off()
    for ax, curve in zip(axes.flat, curves, strict=False):
        ax.stairs(curve["observed"], curve["edges"], fill=True, color="#d5dad6", label="observed")
        for model, density in curve["densities"].items():
            ax.plot(curve["values"], density, label=model)
        ax.set(title=literal(curve["region"]), xlabel=literal(curve["label"]), yticks=[])
    axes[0, 0].legend()
    return Picture(drawing, "Probability densities, after figure 5 of Butler et al. (2017).")


STEP = StepKind(
    summary="Compare observed with predicted trait distributions in any regions.",
    settings=CaseStudySettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "case_studies.csv": "Means, SDs and the Kolmogorov-Smirnov statistic by region and trait.",
        "case_studies.json": "The same, with the densities drawn and the regions skipped.",
    },
    prominence=1,
)
