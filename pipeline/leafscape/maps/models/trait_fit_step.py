"""Fit a map model to every trait, and store the fit."""

import pandas as pd
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.io.stores import open_store
from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.fit_store import fit_dataset
from leafscape.maps.models.fitting import fit_traits
from leafscape.maps.models.training import (
    FittingSettings,
    ModelName,
    describe_sites,
    fit_memory,
    offered_predictors,
)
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
        task_memory=fit_memory(settings.model, sites),
        disk=records * (traits + 1) * (60 + 8 * len(predictors)),
        facts=facts | {"model": settings.model, "predictors": predictors},
        lower="traits",
    )


def run(settings: FitSettings, ctx: Context) -> None:
    """Fit the traits, and write the fit with its summaries."""
    sites = open_store(settings.sites, "sites")
    fit = fit_traits(sites, settings.model, settings.options(ctx.seed), ctx)
    ctx.write_store("fit.zarr", "fit", fit_dataset(fit))
    posterior = pd.concat(fitted.posterior() for fitted in fit.fits)
    convergence = pd.concat(fitted.diagnostics() for fitted in fit.fits)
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
        "fit.zarr": "The fitted model and its records as named arrays, for maps and ensembles.",
        "posterior.csv": "Each parameter's posterior mean, median and 95% interval.",
        "convergence.csv": "Each fit's sites, records, rounds and effective draws.",
    },
)
