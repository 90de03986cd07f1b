"""The principal components of the curves."""

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, Settings, StepKind
from leafscape.io.stores import open_store
from leafscape.report.blocks import Section
from leafscape.shapes.descriptors import store as shape_store
from leafscape.shapes.descriptors.store import TRADITIONAL
from leafscape.shapes.morphospace import fitting, model
from leafscape.shapes.morphospace.kernels import correlations


class MorphospaceSettings(Settings):
    shapes: Input = Field(description="Descriptors, from leaf_descriptors.")
    variance: float = Field(
        0.95, gt=0, le=0.999, description="Keep the components that hold this share of variance."
    )


def check(settings: MorphospaceSettings, planned: Planned) -> Estimate:
    """The largest task is the exact decomposition of a sample."""
    facts = shape_store.facts_of(settings.shapes, planned)
    return Estimate(
        tasks=1 + 4 * -(-facts["leaves"] // fitting.PART_LEAVES),
        task_memory=fitting.memory_needed(facts),
        disk=fitting.disk_needed(facts["leaves"], facts["values"]),
        facts=facts,
        lower="thresholds",
    )


def run(settings: MorphospaceSettings, ctx: Context) -> None:
    """Fit the morphospace, place every leaf in it, and relate it to the traditional descriptors."""
    shapes = open_store(settings.shapes, shape_store.KIND)
    url, whole = shapes.encoding["source"], shape_store.is_whole(shapes)
    # With no leaf to fit to, one makes a morphospace without components.
    rows = np.flatnonzero(whole) if whole.any() else np.arange(1)
    [axes] = fitting.fit_morphospaces(ctx, url, [rows], settings.variance)
    scores, distances = fitting.project(ctx, url, np.arange(len(whole)), axes)
    space = model.Morphospace.fitted(axes, shapes, rows, scores, distances, settings.variance)
    dataset = model.as_dataset(space, shape_store.Description.of(shapes))
    dataset["score"] = (("leaf", "component"), scores, model.SCORE)
    ctx.write_store("morphospace.zarr", model.KIND, dataset)
    if len(axes.variance):
        shares = axes.variance / axes.total_variance
        table = pd.DataFrame({"component": dataset["component"], "variance_share": shares})
        table["cumulative_share"] = shares.cumsum()
        ranks = pd.DataFrame(scores[rows]).rank().to_numpy()
        for name in TRADITIONAL:
            other = pd.Series(shapes[name].to_numpy()[rows]).rank().to_numpy()
            table[f"rho_{name}"] = correlations(ranks, other)
        ctx.write_table("components.csv", table)


def report(folder: str) -> list[Section]:
    """Only the process that draws it needs matplotlib."""
    from leafscape.shapes.morphospace.report import component_sections

    return component_sections(folder)


STEP = StepKind(
    summary="Find the principal components of the Euler characteristic curves.",
    settings=MorphospaceSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "morphospace.zarr": "The mean curve, the axes, and every leaf's `score` on each.",
        "components.csv": "Each component's share of variance, and its Spearman correlation with "
        "circularity, aspect ratio and solidity.",
    },
)
