"""Fit a map model to every trait, and store the fit."""

from functools import partial

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.runner import ScopedRunner
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.errors import InputError
from leafscape.io.packing import digest
from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.fit_store import StoredFit, write_fit
from leafscape.maps.models.interface import TrainingData
from leafscape.maps.models.training import (
    FEWEST_RECORDS,
    FittingSettings,
    ModelName,
    data_for,
    describe_sites,
    offered_predictors,
    predictors_for,
    training_data,
)
from leafscape.maps.sites import read_sites
from leafscape.report.blocks import Section

_POSTERIOR = ["trait", "part", "parameter", "units", "mean", "lower", "median", "upper"]
_CONVERGENCE = ["trait", "part", "sites", "records", "rounds", "draws", "effective_draws", "note"]


class FitSettings(FittingSettings):
    """Settings of the ``trait_fit`` step."""

    model: ModelName = Field(
        "pooled",
        description="`pooled`, `random_forest`, or one of the paper's nine: `categorical_`, "
        "`linear_` or `spatial_`, then `free`, `broad` or `narrow`.",
    )


def check(settings: FitSettings, planned: Planned) -> Estimate:
    """Estimate the work from the number of records."""
    sites = describe_sites(settings.sites, planned)
    records, traits = sites["records"], len(sites["traits"])
    predictors = offered_predictors(sites, get_model(settings.model))
    facts = {name: sites[name] for name in ("traits", "scheme", "records")}
    return Estimate(
        tasks=traits * (settings.shards or max(2, records // 16384)),
        task_memory=records * (200 + 16 * len(predictors) + 12 * (settings.neighbours or 15)) + 5e7,
        disk=records * (traits + 1) * (60 + 8 * len(predictors)),
        facts=facts | {"model": settings.model, "predictors": predictors},
        lower="neighbours",
    )


def _usable(
    name_of_model: str, data: TrainingData, species: list[str], ctx: Context
) -> tuple[list[str], np.ndarray]:
    """Choose the traits and records that the model can use, and list the rest."""
    model = get_model(name_of_model)
    rows = data.pft >= 0 if model.needs_pft else np.ones(len(data), dtype=bool)
    counts = dict(zip(data.traits, np.isfinite(data.values[rows]).sum(axis=0), strict=True))
    traits = [trait for trait, count in counts.items() if count >= FEWEST_RECORDS]
    of_known = " of known PFT" if model.needs_pft else ""
    if not traits:
        found = ", ".join(f"{count} of {trait}" for trait, count in counts.items())
        hint = " Give each record a `pft`, or choose `spatial_free`." if not rows.all() else ""
        raise InputError(
            f"records: {name_of_model} needs at least {FEWEST_RECORDS} records{of_known} for a "
            f"trait, and there are {found}.{hint}"
        )
    names = np.array([*species, "record"], dtype=object)[data.species[~rows]]
    places = zip(names, data.lat[~rows], data.lon[~rows], strict=True)
    listed = [
        (f"{name} at {lat:g}, {lon:g}", f"{name_of_model} needs a PFT") for name, lat, lon in places
    ]
    if listed:
        ctx.log(f"{len(listed):,} of {len(data):,} records have no PFT, and are left out")
    for trait, count in counts.items():
        if trait not in traits:
            listed.append(
                (trait, f"not mapped: {count} records{of_known}, of {FEWEST_RECORDS} needed")
            )
            ctx.log(" is ".join(listed[-1]))
    ctx.leave_out(**pd.DataFrame(listed, columns=["item", "reason"]).assign(source="records"))
    return traits, rows


def run(settings: FitSettings, ctx: Context) -> None:
    """Fit each trait, or all together, reusing any fit whose own data have not changed."""
    sites, model = read_sites(settings.sites), get_model(settings.model)
    data, options = training_data(sites, [model]), settings.options(ctx.seed)
    traits, rows = _usable(settings.model, data, sites.species_names, ctx)
    fits, used = [], []
    for group in [traits] if model.joint else [[trait] for trait in traits]:
        used.append(predictors_for(sites, model, group))
        own = data_for(model, data, group, used[-1])
        key = digest([settings.model, options, own])
        fit = partial(model.fit, own, options, ScopedRunner(ctx, key))
        fits.append(ctx.remember(key, fit, keep=True))

    predictors = list(dict.fromkeys(name for names in used for name in names))
    stored = StoredFit(
        model=settings.model,
        traits=[sites.traits[trait] for trait in traits],
        scheme=sites.scheme,
        predictors=predictors,
        fits=fits,
        columns=[[predictors.index(name) for name in names] for names in used],
        data=data.take(rows).using(predictors).select(traits),
    )
    write_fit(ctx, stored, sites.species_names, without_pft=int((~rows).sum()))
    posterior = pd.concat(fitted.posterior() for fitted in fits)
    convergence = pd.concat(fitted.diagnostics() for fitted in fits)
    ctx.write_table("posterior.csv", posterior.reindex(columns=_POSTERIOR))
    ctx.write_table("convergence.csv", convergence.reindex(columns=_CONVERGENCE))


def report(folder: str) -> list[Section]:
    """Show convergence and posteriors."""
    from leafscape.maps.models.report import fit_sections

    return fit_sections(folder)


STEP = StepKind(
    summary="Fit a map model to trait records, in region shards across the workers.",
    settings=FitSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "fit.zarr": "The fitted model and its records, for maps, scenarios and ensembles.",
        "posterior.csv": "Each parameter's posterior mean, median and 95% interval.",
        "convergence.csv": "Each fit's sites, records, rounds and effective draws.",
    },
)
