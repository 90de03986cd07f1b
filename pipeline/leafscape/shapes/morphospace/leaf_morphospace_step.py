"""The principal components of the curves."""

import numpy as np
import pandas as pd
import scipy.stats
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, Settings, StepKind
from leafscape.io.stores import open_store
from leafscape.shapes.classes.kernels.diversity import rank_correlation
from leafscape.shapes.descriptors import store as shape_store
from leafscape.shapes.descriptors.store import TRADITIONAL
from leafscape.shapes.morphospace import fitting as morphospace
from leafscape.shapes.morphospace.report import component_sections
from leafscape.shapes.morphospace.stored_model import morphospace_dataset


class MorphospaceSettings(Settings):
    shapes: Input = Field(description="Descriptors, from leaf_descriptors.")
    variance: float = Field(
        0.95, gt=0, le=0.999, description="Keep the components that hold this share of variance."
    )


def check(settings: MorphospaceSettings, planned: Planned) -> Estimate:
    """The largest task is the exact decomposition of a sample."""
    facts = shape_store.facts_of(settings.shapes, planned)
    sample = min(facts["leaves"], morphospace.EXACT_LEAVES)
    return Estimate(
        tasks=1 + 4 * -(-facts["leaves"] // morphospace.PART_LEAVES),
        task_memory=14 * sample * facts["values"] + 16 * sample**2,
        disk=morphospace.disk_needed(facts["leaves"], facts["values"]),
        facts=facts,
        lower="thresholds",
    )


def run(settings: MorphospaceSettings, ctx: Context) -> None:
    """Fit the morphospace, place every leaf in it, and relate it to the traditional descriptors."""
    shapes = open_store(settings.shapes, shape_store.KIND)
    url, rows = shapes.encoding["source"], np.arange(shapes.sizes["leaf"])
    [space] = morphospace.fit_morphospaces(ctx, url, [rows], settings.variance)
    scores, distances = morphospace.project(ctx, url, rows, space)
    dataset = morphospace_dataset(space, scores, distances, shapes, settings.variance)
    ctx.write_store("morphospace.zarr", morphospace.KIND, dataset)

    shares = space.variance / (space.total_variance or 1)
    traditional = {name: scipy.stats.rankdata(shapes[name].to_numpy()) for name in TRADITIONAL}
    table = [
        {
            "component": number + 1,
            "variance_share": shares[number],
            "cumulative_share": shares[: number + 1].sum(),
            **{
                f"rho_{name}": rank_correlation(ranks, other, ranked=True)
                for name, other in traditional.items()
            },
        }
        for number, ranks in enumerate(map(scipy.stats.rankdata, scores.T))
    ]
    if table:
        ctx.write_table("components.csv", pd.DataFrame(table))


STEP = StepKind(
    summary="Find the principal components of the Euler characteristic curves.",
    settings=MorphospaceSettings,
    check=check,
    run=run,
    report=component_sections,
    outputs={
        "morphospace.zarr": "The mean curve, the axes, and every leaf's `score` on each.",
        "components.csv": "Each component's share of variance, and its Spearman correlation with "
        "circularity, aspect ratio and solidity.",
    },
)
