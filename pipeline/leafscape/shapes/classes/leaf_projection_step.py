"""New leaves, placed in a stored morphospace and classified by a stored model."""

from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, StepKind
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.stores import open_store
from leafscape.report.blocks import Section
from leafscape.shapes.classes.features import SETS, Features, score_columns
from leafscape.shapes.classes.model import ShapeModel
from leafscape.shapes.classes.tables import write_leaves
from leafscape.shapes.descriptors import store as shape_store
from leafscape.shapes.descriptors.store import Description, open_model
from leafscape.shapes.labels import LabelSettings, joined, label_leaves
from leafscape.shapes.morphospace import fitting, gallery
from leafscape.shapes.morphospace.kernels import Axes
from leafscape.shapes.morphospace.model import SCORE
from leafscape.stats.scores import score_rows


class ProjectionSettings(LabelSettings):
    shapes: Input = Field(description="Descriptors of the new leaves, from leaf_descriptors.")
    model: Input = Field(description="The output of a leaf_shapes job, or its shape_model.zarr.")
    descriptors: Literal[
        "all", "combined", "persistent_homology", "elliptic_fourier", "traditional"
    ] = Field("all", description="The set of descriptors to classify by.")


def check(settings: ProjectionSettings, planned: Planned) -> Estimate:
    """The leaves must be described as the model's were."""
    facts = shape_store.facts_of(settings.shapes, planned)
    model = planned.facts(settings.model)
    wanted = model["description"] if model else Description.of(open_model(settings.model))
    if wanted != facts["description"]:
        raise InputError(
            f"{files.redact(settings.model)} was fitted with {wanted.as_attrs()}, but the leaves "
            f"have {facts['description'].as_attrs()}; give it to leaf_descriptors as `like`"
        )
    if planned.facts(settings.labels) is None:
        settings.read_labels()
    tasks = -(-facts["leaves"] // fitting.PART_LEAVES)
    return Estimate(
        tasks, (1000 + 12 * min(facts["leaves"], 1024)) * facts["values"], 1000 * facts["leaves"]
    )


def run(settings: ProjectionSettings, ctx: Context) -> None:
    """Project, and classify if the model has classes."""
    shapes = open_store(settings.shapes, shape_store.KIND)
    model, rows = ShapeModel.read(open_model(settings.model)), np.arange(shapes.sizes["leaf"])
    axes = Axes(model.mean, model.axes, model.variance, model.total_variance)
    scores, distances = fitting.project(ctx, shapes.encoding["source"], rows, axes)
    leaves = shape_store.leaf_table(shapes).assign(**score_columns(scores))
    by_margin = "margin" in SETS[settings.descriptors]
    leaves["outlier"] = model.is_unusual(shapes, distances, by_margin)
    target = model.label
    table = settings.read_labels()
    if not settings.label and table and target and table.table.find(target):
        settings = settings.model_copy(update={"label": target})
    labelling = label_leaves(settings, leaves)
    summary: dict = {"label": target}
    names = labelling.classes
    if classifier := model.classifiers.get(settings.descriptors):
        features = Features.read(shapes, scores, rows)
        parts = np.array_split(rows, 1 + len(rows) // fitting.PART_LEAVES)
        found = [classifier.classify(features.matrix(settings.descriptors, x)) for x in parts]
        best, probability, is_far = map(np.concatenate, zip(*found, strict=True))
        leaves["outlier"] |= is_far
        whole = shape_store.is_whole(shapes)
        has_class = whole & ~leaves["outlier"].to_numpy()
        predicted = np.where(has_class, np.array(model.classes, object)[best], "")
        leaves["predicted"], leaves["probability"] = (
            predicted,
            np.where(has_class, probability, np.nan),
        )
        lacking = leaves[~has_class]
        reasons = np.where(whole, "it is unlike every class", "it overlaps another leaf")[
            ~has_class
        ]
        ctx.leave_out(
            lacking["file"],
            "leaf " + lacking["leaf"].astype(str),
            "no class: " + reasons.astype(object),
        )
        summary["predicted"] = leaves["predicted"][has_class].value_counts().to_dict()
        if np.isin(names[whole], model.classes).any():
            accuracy = np.mean((predicted == names)[whole & (names != "")])
            scored = score_rows(target, settings.descriptors, "new_leaves", {"accuracy": accuracy})
            ctx.write_table("scores.csv", pd.DataFrame(scored))
            summary["accuracy"] = accuracy
        names = predicted
    numbers = {"component": np.arange(1, scores.shape[1] + 1)}
    placed = xr.Dataset({"score": (("leaf", "component"), scores, SCORE)}, numbers)
    ctx.write_store("projection.zarr", "projection", placed)
    shown = gallery.gallery_of(shapes, scores, names)
    shown["backdrop"] = (("example", "axis"), model.backdrop)
    ctx.write_store("gallery.zarr", gallery.KIND, shown)
    summary["outliers"] = int(leaves["outlier"].sum())
    summary |= write_leaves(ctx, joined(leaves, labelling.columns))
    ctx.write_json("summary.json", summary)


def report(folder: str) -> list[Section]:
    """Only the process that draws it needs matplotlib."""
    from leafscape.shapes.classes.report import projection_sections

    return projection_sections(folder)


STEP = StepKind(
    summary="Place new leaves in a stored morphospace, and classify them by a stored model.",
    settings=ProjectionSettings,
    check=check,
    run=run,
    report=report,
    prominence=1,
    outputs={
        "leaves.csv": "A row a leaf, with its first ten scores, the `predicted` class and its "
        "`probability`, or else `outlier`, if it is unlike every class of the model.",
        "projection.zarr": "Every leaf's `score` on every component.",
        "scores.csv": "The accuracy, if the leaves are labelled with the model's classes.",
        "gallery.zarr": "The leaves that the report draws.",
        "summary.json": "The counts in the report.",
    },
)
