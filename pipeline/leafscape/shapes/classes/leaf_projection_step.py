"""New leaves, placed in a stored morphospace and classified by a stored model."""

from typing import Literal

import numpy as np
import pandas as pd
import scipy.special
import xarray as xr
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, StepKind
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.stores import open_store
from leafscape.shapes.classes.features import SETS, Features, score_columns
from leafscape.shapes.classes.labelling import LabelSettings, joined, label_leaves
from leafscape.shapes.classes.report import projection_sections
from leafscape.shapes.descriptors import store as shape_store
from leafscape.shapes.descriptors.store import Description
from leafscape.shapes.morphospace import fitting as morphospace
from leafscape.shapes.morphospace import gallery, stored_model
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
    wanted = (
        model["description"] if model else Description.of(stored_model.open_model(settings.model))
    )
    if wanted != facts["description"]:
        raise InputError(
            f"{files.redact(settings.model)} was fitted with {wanted.as_attrs()}, but the leaves "
            f"have {facts['description'].as_attrs()}; give it to leaf_descriptors as `like`"
        )
    if planned.facts(settings.labels) is None:
        settings.read_labels()
    tasks = -(-facts["leaves"] // morphospace.PART_LEAVES)
    return Estimate(tasks, 12_000 * facts["values"], 1000 * facts["leaves"])


def run(settings: ProjectionSettings, ctx: Context) -> None:
    """Project, and classify if the model has classes."""
    shapes = open_store(settings.shapes, shape_store.KIND)
    model = stored_model.open_model(settings.model)
    rows, space = np.arange(shapes.sizes["leaf"]), stored_model.morphospace_of(model)
    scores, distances = morphospace.project(ctx, shapes.encoding["source"], rows, space)
    leaves = shape_store.leaf_table(shapes).assign(**score_columns(scores))
    by_margin = "margin" in SETS[settings.descriptors]
    leaves["outlier"] = stored_model.is_unusual(model, shapes, distances, by_margin)
    target = model.attrs.get("label", "")
    table = settings.read_labels()
    if not settings.label and table and target and table.table.find(target):
        settings = settings.model_copy(update={"label": target})
    labelling = label_leaves(settings, leaves)
    summary = {"label": target, "leaves": len(leaves), "outliers": int(leaves["outlier"].sum())}
    names = labelling.classes
    if settings.descriptors in model.attrs.get("classifiers", []):
        classes = shape_store.texts(model, "class")
        classifier = stored_model.classifier_of(model, settings.descriptors)
        features = Features.read(shapes, scores, rows)
        best, probability = np.empty(len(rows), int), np.empty(len(rows))
        for part in np.array_split(rows, 1 + len(rows) // morphospace.PART_LEAVES):
            matrix = features.matrix(settings.descriptors, part)
            posterior = scipy.special.softmax(classifier.scores(matrix), axis=1)
            best[part], probability[part] = posterior.argmax(axis=1), posterior.max(axis=1)
        leaves["predicted"], leaves["probability"] = classes[best], probability
        summary["predicted"] = leaves["predicted"].value_counts().to_dict()
        if np.isin(names, classes).any():
            accuracy = np.mean((classes[best] == names)[names != ""])
            scored = score_rows(target, settings.descriptors, "new_leaves", {"accuracy": accuracy})
            ctx.write_table("scores.csv", pd.DataFrame(scored))
            summary["accuracy"] = accuracy
        names = classes[best]
    placed = xr.Dataset(
        {"score": (("leaf", "component"), scores)}, {"component": model["component"]}
    )
    ctx.write_store("projection.zarr", "projection", placed)
    shown = gallery.gallery_of(shapes, scores, names)
    shown["backdrop"] = (("example", "axis"), model["backdrop"].to_numpy())
    ctx.write_store("gallery.zarr", gallery.KIND, shown)
    ctx.write_table("leaves.csv", joined(leaves, labelling.columns))
    ctx.write_json("summary.json", summary)


STEP = StepKind(
    summary="Place new leaves in a stored morphospace, and classify them by a stored model.",
    settings=ProjectionSettings,
    check=check,
    run=run,
    report=projection_sections,
    prominence=1,
    outputs={
        "leaves.csv": "A row a leaf, with its first ten scores, the `predicted` class and its "
        "`probability`, and `outlier` if it is unlike those the model was fitted to.",
        "projection.zarr": "Every leaf's `score` on every component.",
        "scores.csv": "The accuracy, if the leaves are labelled with the model's classes.",
        "gallery.zarr": "The leaves that the report draws.",
        "summary.json": "The counts in the report.",
    },
)
