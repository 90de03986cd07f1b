"""The table of leaves, and the diversity and predictability of their classes."""

from functools import partial
from operator import call

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, StepKind
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.models import from_dataset
from leafscape.io.stores import open_store
from leafscape.report.blocks import Section
from leafscape.shapes.classes import classification, model
from leafscape.shapes.classes import tables as class_tables
from leafscape.shapes.classes.classification import Assessment
from leafscape.shapes.classes.features import SETS, Features, score_columns
from leafscape.shapes.classes.kernels.diversity import class_diversity
from leafscape.shapes.classes.kernels.permutation import Design
from leafscape.shapes.descriptors import store as shape_store
from leafscape.shapes.labels import Labelling, LabelSettings, joined, label_leaves
from leafscape.shapes.morphospace import fitting, gallery
from leafscape.shapes.morphospace import model as morphospace

MOST_CLASSES = 2000
_TYPICAL_DESCRIPTORS = 450


class ClassSettings(LabelSettings):
    shapes: Input = Field(description="Descriptors, from leaf_descriptors.")
    morphospace: Input = Field(description="Their components, from leaf_morphospace.")
    permutations: int = Field(1000, ge=0, le=100_000, description="Shuffles of the labels.")
    folds: int = Field(
        10, ge=2, le=1000, description="With more groups than this, several are held out at once."
    )
    min_class_size: int = Field(2, ge=2, description="Smaller classes are listed, not analysed.")
    use_flagged: bool = Field(True, description="Whether flagged leaves count in the analyses.")


def check(settings: ClassSettings, planned: Planned) -> Estimate:
    """Check the labels' columns and, where the files are known, that it names them."""
    facts = shape_store.facts_of(settings.shapes, planned)
    if planned.facts(settings.morphospace) is None:
        open_store(settings.morphospace, morphospace.KIND)
    if planned.facts(settings.labels) is None:
        settings.read_labels()
        if images := facts.get("images"):
            label_leaves(settings, pd.DataFrame({"file": images, "leaf": 1, "name": ""}))
    refits = settings.folds if settings.group else 0
    matrix = 4 * _TYPICAL_DESCRIPTORS * facts["leaves"]
    return Estimate(
        tasks=len(SETS)
        + 3
        + settings.permutations // classification.TASK_PERMUTATIONS
        + 2 * refits,
        task_memory=max(2e7 + 5 * matrix, bool(refits) * fitting.memory_needed(facts)),
        disk=6 * matrix + refits * fitting.disk_needed(facts["leaves"], facts["values"]),
        facts=facts,
    )


def _leave_out(ctx: Context, leaves: pd.DataFrame, which: np.ndarray, reasons: object) -> None:
    items = "leaf " + leaves["leaf"][which].astype(str)
    ctx.leave_out(leaves["file"][which], items, reasons)


def _usable_rows(
    settings: ClassSettings,
    leaves: pd.DataFrame,
    classes: np.ndarray,
    whole: np.ndarray,
    ctx: Context,
) -> np.ndarray:
    """The leaves of classes large enough to analyse. The others are listed."""
    _leave_out(ctx, leaves, ~whole, "measured, but it overlaps another leaf, and so has no shape")
    usable = whole & (classes != "")
    if not usable.any():
        return np.flatnonzero(usable)
    _leave_out(ctx, leaves, whole & ~usable, "measured, but it has no label")
    if not settings.use_flagged:
        flagged = usable & (leaves["flags"] != "").to_numpy()
        _leave_out(ctx, leaves, flagged, "measured, but flagged: " + leaves["flags"][flagged])
        usable &= ~flagged
    sizes = pd.Series(classes).map(pd.Series(classes[usable]).value_counts()).to_numpy()
    few = usable & (sizes < settings.min_class_size)
    reasons = [f"class {name} has under {settings.min_class_size} leaves" for name in classes[few]]
    _leave_out(ctx, leaves, few, reasons)
    return np.flatnonzero(usable & ~few)


def _obstacle(labelling: Labelling, classes: np.ndarray, components: int, smallest: int) -> str:
    """Why classes cannot be compared, if they cannot."""
    if not (labelling.classes != "").any():
        return "the leaves have no classes; give labels and label, or a folder for each class"
    if len(classes) < 2:
        return f"there are not two classes with {smallest} leaves or more"
    if len(classes) > MOST_CLASSES:
        return f"{len(classes):,} classes is past the limit of {MOST_CLASSES:,}"
    return "" if components else "every leaf has the same curves"


def _design(labels: np.ndarray, groups: np.ndarray | None) -> Design:
    """A leaf with no group is a group of its own."""
    if groups is None:
        return Design.of(labels)
    codes = pd.factorize(groups, sort=True)[0]
    return Design.of(labels, np.where(groups == "", -1 - np.arange(len(codes)), codes))


def _held_out(
    settings: ClassSettings,
    ctx: Context,
    shapes: tuple[str, Features, float],
    leaves: pd.DataFrame,
    groups: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
) -> tuple[pd.DataFrame | None, np.ndarray, dict]:
    """Predictions with groups held out, the true labels of those leaves, and what to report."""
    grouped = groups[rows] != ""
    lacking = np.isin(np.arange(len(leaves)), rows[~grouped])
    _leave_out(ctx, leaves, lacking, f"no {settings.group}, so it is not held out by group")
    rows, labels = rows[grouped], labels[grouped]
    codes = pd.factorize(groups[rows], sort=True)[0]
    if not len(rows) or pd.Series(codes).groupby(labels).nunique().max() < 2:
        return (
            None,
            labels,
            {"group_obstacle": f"no class has leaves of more than one {settings.group}"},
        )
    url, features, share = shapes
    predicted = classification.hold_out_groups(
        ctx, url, rows, features.of_rows(grouped), labels, codes, settings.folds, share
    )
    count = int(codes.max()) + 1
    found = {
        "groups": count,
        "folds": min(count, settings.folds),
        "unseen": 1 - predicted["seen"].mean(),
    }
    return predicted, labels, {"group": settings.group, **found}


def _write_class_tables(
    ctx: Context,
    classes: np.ndarray,
    design: Design,
    scores: np.ndarray,
    clades: np.ndarray | None,
    assessments: dict[str, Assessment],
) -> None:
    labels = design.labels
    diversity = class_diversity(scores, labels)
    table = class_tables.by_class(classes, labels, diversity, assessments)
    if clades is not None:
        known = pd.Series(clades[clades != ""]).groupby(labels[clades != ""])
        for label in known.nunique().loc[lambda count: count > 1].index:
            ctx.log(f"class {classes[label]} is in several clades, and is tested in its commonest")
        table.insert(
            1, "clade", known.agg(lambda names: names.mode()[0]).reindex(table.index).fillna("")
        )
        ctx.write_table("clades.csv", class_tables.clade_tests(table))
    ranks = pd.DataFrame(diversity.ranks, columns=[f"pc{n + 1}" for n in range(scores.shape[1])])
    ctx.write_table("classes.csv", table)
    ctx.write_table("variance_ranks.csv", pd.concat([table["class"], ranks], axis=1))
    ctx.write_table("permutations.csv", class_tables.permutation_tests(design, assessments))
    ctx.write_table("permanova.csv", class_tables.permanova(design, assessments))
    ctx.write_table("confusion.csv", class_tables.confusion(classes, labels, assessments))
    ctx.write_table(
        "correlations.csv", class_tables.accuracy_correlations(table, list(assessments))
    )


def run(settings: ClassSettings, ctx: Context) -> None:
    """Join the labels, run the analyses that the leaves can support, and store the model."""
    shapes = open_store(settings.shapes, shape_store.KIND)
    stored = open_store(settings.morphospace, morphospace.KIND)
    space, how = from_dataset(stored, morphospace.Morphospace), shape_store.Description.of(shapes)
    if space.library != shape_store.identity(shapes) or shape_store.Description.of(stored) != how:
        raise InputError(
            f"{files.redact(settings.morphospace)} was fitted to other leaves or curves; to place "
            f"these in it, run leaf_projection"
        )
    url, scores = shapes.encoding["source"], stored["score"].to_numpy()
    leaves = shape_store.leaf_table(shapes).assign(**score_columns(scores))
    labelling = label_leaves(settings, leaves)
    unused = [f"line {line}" for line in labelling.unused_lines]
    ctx.leave_out(settings.labels, unused, "names no leaf")

    whole = shape_store.is_whole(shapes)
    rows = _usable_rows(settings, leaves, labelling.classes, whole, ctx)
    labels, classes = pd.factorize(labelling.classes[rows], sort=True)
    obstacle = _obstacle(labelling, classes, scores.shape[1], settings.min_class_size)
    summary = {"label": labelling.target, "analysed": len(rows)}
    summary |= {"obstacle": obstacle, "components": scores.shape[1]}
    summary["small_classes"] = sorted(set(labelling.classes) - set(classes) - {""})

    def show() -> None:
        shown = gallery.gallery_of(shapes, scores, labelling.classes)
        ctx.write_store("gallery.zarr", gallery.KIND, shown)

    assessments = {}
    if obstacle:
        show()
        ctx.log(f"diversity and classification are skipped: {obstacle}")
    else:
        features = Features.read(shapes, scores, rows)
        design = _design(labels, None if labelling.groups is None else labelling.groups[rows])

        def average() -> None:
            outlines = classification.mean_outlines(ctx, url, rows, labels)
            ctx.write_table("mean_outlines.csv", class_tables.mean_outlines(classes, outlines))

        assessing = partial(classification.assess, ctx, features, design, settings.permutations)
        assessments = ctx.together(call, [assessing, average, show])[0]
        held_out, held_labels = None, labels
        if labelling.groups is not None:
            held_out, held_labels, found = _held_out(
                settings,
                ctx,
                (url, features, space.variance_asked),
                leaves,
                labelling.groups,
                rows,
                labels,
            )
            summary |= found
        table = class_tables.scores(labelling.target, labels, assessments, held_out, held_labels)
        ctx.write_table("scores.csv", table)
        clades = None if labelling.clades is None else labelling.clades[rows]
        _write_class_tables(ctx, classes, design, scores[rows], clades, assessments)
        leaves["predicted"] = pd.Series(classes[assessments["all"].predicted], index=rows)

    classifiers = {name: result.classifier for name, result in assessments.items()}
    named = list(classes) if classifiers else []
    fitted = model.ShapeModel(
        **vars(space), label=labelling.target, classes=named, classifiers=classifiers
    )
    ctx.write_store("shape_model.zarr", model.KIND, morphospace.as_dataset(fitted, how))
    summary |= class_tables.write_leaves(ctx, joined(leaves, labelling.columns))
    ctx.write_json("summary.json", summary)


def report(folder: str) -> list[Section]:
    """Only the process that draws it needs matplotlib."""
    from leafscape.shapes.classes.report import class_sections

    return class_sections(folder)


STEP = StepKind(
    summary="Tabulate the leaves, and measure how diverse and how predictable their classes are.",
    settings=ClassSettings,
    check=check,
    run=run,
    report=report,
    prominence=1,
    outputs={
        "leaves.csv": "A row a leaf: size, traditional descriptors, flags, the first ten scores, "
        "the class `predicted` by all descriptors, leaving it out, and the labels' columns.",
        "scores.csv": "Accuracy of each set of descriptors, with leaves and with groups held out.",
        "permutations.csv": "Each set's accuracy against that under permuted labels.",
        "permanova.csv": "How much of the variation in shape lies between classes, and its test.",
        "mean_outlines.csv": "The x and y of each class's mean outline.",
        "confusion.csv": "Leaves by observed and predicted class, for each set.",
        "classes.csv": "Each class's size, diversity, accuracy and chance level.",
        "variance_ranks.csv": "Each class's rank by variance on each component; 1 varies most.",
        "clades.csv": "The Wilcoxon test of diversity within each clade.",
        "correlations.csv": "Spearman correlations of a class's accuracy with size and diversity.",
        "shape_model.zarr": "The morphospace and the classifiers, for leaf_projection.",
        "gallery.zarr": "The leaves that the report draws.",
        "summary.json": "What was analysed, and what was skipped and why.",
    },
)
