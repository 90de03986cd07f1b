"""Compare the observed and the predicted distribution of each trait in named regions."""

from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field, model_validator

from leafscape.engine.context import Context
from leafscape.engine.runner import Runner
from leafscape.engine.step import Estimate, Input, Planned, Settings, StepKind
from leafscape.geo.grid import Grid
from leafscape.io.stores import open_store
from leafscape.maps.distributions import TraitDistribution, in_box
from leafscape.maps.layout import component_names, mapped_traits
from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.interface import FitOptions, Points, TrainingData
from leafscape.maps.models.training import FEWEST_RECORDS, data_for, describe_sites, training_data
from leafscape.maps.sites import read_sites
from leafscape.maps.traits import Trait
from leafscape.report.blocks import Section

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
    return Estimate(task_memory=2e8, disk=1e5 * len(settings.regions))


def _compare(
    maps: xr.Dataset, trait: Trait, data: TrainingData, region: Region
) -> tuple[np.ndarray, int, dict[str, TraitDistribution]]:
    """Give the region's observations, its cells with records, and each model's mixture of those."""
    inside = np.flatnonzero(np.logical_and(*in_box(data.lat, data.lon, **region.model_dump())))
    inside = inside[:: 1 + len(inside) // _MOST_RECORDS]
    if len(inside) < FEWEST_RECORDS:
        return data.values[inside, 0], 0, {}
    located = Grid.at(maps.attrs["resolution"]).locate(data.lat[inside], data.lon[inside])
    cells, member, counts = np.unique(located, axis=1, return_inverse=True, return_counts=True)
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
    for name, region in settings.regions.items():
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
    from leafscape.maps.mapping.case_report import case_sections

    return case_sections(folder)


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
