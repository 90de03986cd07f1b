"""The reports on classes: how well they are predicted, and how diverse they are."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import LogFormatter

from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.io.tables import read_result
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure, literal
from leafscape.shapes.figures import fixed_figure
from leafscape.shapes.morphospace.report import morphospace_pictures

_TEXT_COLUMNS = ("class", "clade", "model", "observed", "predicted", "split", "ridge")
_MOST_NAMES = 60
_MOST_MEANS = 40
_SHOWN = {"persistent_homology": PALETTE[0], "all": PALETTE[1]}


def _frame(folder: str, name: str) -> pd.DataFrame:
    return read_result(folder, name, dtype=dict.fromkeys(_TEXT_COLUMNS, str))


def _name_classes(ax: Axes, names: Any, axis: str = "x") -> None:
    along = ax.xaxis if axis == "x" else ax.yaxis
    if len(names) > _MOST_NAMES:
        along.set_ticks([])
        return
    labels = [literal(name[:22]) for name in names]
    along.set_ticks(range(len(names)), labels, fontsize=7 if len(names) < 30 else 5)
    along.set_tick_params(labelrotation=90 if axis == "x" else 0)


def _accuracy_table(folder: str) -> pd.DataFrame:
    def percent(values: pd.Series) -> pd.Series:
        return values.map(lambda value: f"{value:.1%}" if np.isfinite(value) else "")

    tests, scores = _frame(folder, "permutations.csv"), _frame(folder, "scores.csv")
    table = pd.DataFrame({"descriptors": tests["model"].str.replace("_", " ")})
    table["count"] = tests["descriptors"].astype(int)
    table["leaf held out"] = percent(tests["accuracy"])
    if len(by_group := scores[scores["split"] == "leave_group_out"]):
        table["group held out"] = percent(by_group["value"]).to_numpy()
    table["mean over classes"] = percent(tests["class_mean_accuracy"])
    if tests["permutations"].any():
        table["permuted, mean"] = percent(tests["permuted_mean"])
        table["permuted, best"] = percent(tests["permuted_max"])
        table["p"] = tests["p_value"]
    table["ridge"] = tests["ridge"].map({"True": "yes", "False": "no"})
    return table


def _confusion(folder: str, classes: pd.DataFrame) -> Picture:
    cells = _frame(folder, "confusion.csv")
    order = pd.Index(classes["class"])
    drawing, [axes] = figure(1, 2, height=5, sharey=True)
    for ax, model in zip(axes, _SHOWN, strict=True):
        own = cells[cells["model"] == model]
        counts = np.zeros((len(order), len(order)))
        counts[order.get_indexer(own["observed"]), order.get_indexer(own["predicted"])] = own[
            "leaves"
        ]
        image = ax.imshow(counts / classes[["leaves"]].to_numpy(), vmin=0, vmax=1, cmap="Blues")
        ax.set(title=model.replace("_", " ").capitalize(), xlabel="Predicted class")
        _name_classes(ax, order)
    _name_classes(axes[0], order, "y")
    axes[0].set_ylabel("Observed class")
    drawing.colorbar(image, ax=axes, shrink=0.6, label="Share of the class")
    return Picture(drawing, "Where each class's leaves go when they are left out.")


def _accuracy_by_class(classes: pd.DataFrame) -> Picture:
    ranked = classes.sort_values("accuracy_persistent_homology", ascending=False, kind="stable")
    places = np.arange(len(ranked))
    drawing, [[ax]] = figure(height=3.6)
    ax.bar(
        places,
        ranked["accuracy_persistent_homology"],
        color=PALETTE[0],
        label="persistent homology",
    )
    ax.plot(
        places, ranked["accuracy_all"], "o", color=PALETTE[1], markersize=3, label="all descriptors"
    )
    if "chance_95_persistent_homology" in ranked:
        ax.plot(
            places,
            ranked["chance_95_persistent_homology"],
            "k_",
            label="95th percentile of permutations",
        )
    ax.axhline(1 / len(ranked), color="black", linestyle=":", linewidth=1, label="chance")
    ax.set(ylabel="Accuracy", ylim=(0, 1.03), xlim=(-1, len(ranked)))
    _name_classes(ax, ranked["class"])
    drawing.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=8)
    return Picture(drawing, "Leave-one-out accuracy of each class, against chance.")


def _prediction(folder: str, summary: dict, classes: pd.DataFrame) -> Section:
    caption = "Accuracy of linear discriminant analysis with equal priors."
    tests = _frame(folder, "permanova.csv").astype({"df_classes": int, "df_residual": int})
    permuted = f"Labels were permuted by: {tests['permuted'][0]}." * bool(tests["permutations"][0])
    tests["model"] = tests["model"].str.replace("_", " ")
    blocks: list[Block] = [
        Table(_accuracy_table(folder), f"{caption} {permuted}"),
        Table(
            tests.drop(columns=["permutations", "permuted"]),
            f"PERMANOVA of shape by class, on Euclidean distances. {permuted}",
        ),
    ]
    if "group" in summary:
        text = f"The {summary['groups']:,} values of {summary['group']} were held out in "
        text += f"{summary['folds']} folds, each with a morphospace of its own."
        if summary["unseen"]:
            text += (
                f" {summary['unseen']:.1%} of leaves count as wrong because no other leaf of their"
            )
            text += " class was left to learn from."
        blocks.append(Text(text))
    elif "group_obstacle" in summary:
        blocks.append(Note(f"Groups were not held out: {summary['group_obstacle']}.", "warning"))
    else:
        blocks.append(
            Note(
                "These tests take every leaf as independent. If some share a plant or a species, "
                "set group, which holds them out and permutes them together."
            )
        )
    related = (
        "Spearman correlation of a class's accuracy with its size, variance rank and diversity."
    )
    blocks += [_confusion(folder, classes), _accuracy_by_class(classes)]
    if len(classes) > _MOST_NAMES:
        hardest = classes.nsmallest(6, "accuracy_all").astype({"leaves": int})
        columns = ["class", "leaves", *(f"accuracy_{model}" for model in _SHOWN)]
        blocks.append(Table(hardest[columns], "The hardest classes; classes.csv has them all."))
    # Classes of one size have no correlation with size, and two classes have none at all.
    correlations = _frame(folder, "correlations.csv").dropna(axis="columns", how="all")
    if correlations.shape[1] > 1:
        blocks.append(Table(correlations, related))
    return Section(f"Predicting {summary['label']} from shape", blocks)


def _diversity(folder: str, classes: pd.DataFrame) -> Section:
    ranks = _frame(folder, "variance_ranks.csv").drop(columns="class").to_numpy()
    order = np.argsort(classes["median_rank"].to_numpy(), kind="stable")
    drawing, [[heat, trend]] = figure(1, 2, height=4)
    extent = (0.5, ranks.shape[1] + 0.5, len(order) - 0.5, -0.5)
    image = heat.imshow(
        ranks[order], aspect="auto", cmap="inferno_r", extent=extent, interpolation="nearest"
    )
    drawing.colorbar(image, label="Rank; 1 varies most")
    heat.set(title="Variance on each component", xlabel="Component")
    _name_classes(heat, classes["class"].to_numpy()[order], "y")
    by_size = classes.sort_values("leaves")
    trend.plot(by_size["leaves"], by_size["median_rank"] + by_size["diversity"], "-", color="grey")
    trend.scatter(classes["leaves"], classes["median_rank"], 14, PALETTE[0])
    trend.set(xscale="log", title="Against size", xlabel="Leaves", ylabel="Median rank")
    trend.invert_yaxis()
    trend.xaxis.set_major_formatter(LogFormatter(minor_thresholds=(1.5, 0.5)))
    trend.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(1.5, 0.5)))
    ranked = classes.sort_values("diversity", ascending=False, kind="stable").astype(
        {"leaves": int}
    )
    ends = ranked if len(ranked) <= 12 else pd.concat([ranked[:6], ranked[-6:]])
    blocks: list[Block] = [
        Picture(
            drawing,
            "A class's diversity is its height above the line that its size predicts.",
        ),
        Table(
            ends[["class", "leaves", "median_rank", "diversity"]],
            "The most and least diverse classes.",
        ),
    ]
    if files.exists(files.join(folder, "clades.csv")):
        caption = "Two-sided Wilcoxon test that the diversity of a clade's classes centres on zero."
        blocks.append(Table(_frame(folder, "clades.csv").astype({"classes": int}), caption))
    return Section("Diversity of shape", blocks)


def _mean_outlines(folder: str, classes: pd.DataFrame) -> Picture:
    points = _frame(folder, "mean_outlines.csv")[["x", "y"]].to_numpy()
    shown = np.sort(np.argsort(-classes["leaves"].to_numpy(), kind="stable")[:_MOST_MEANS])
    outlines = points.reshape(len(classes), -1, 2)[shown]
    columns = 6 if len(shown) <= 12 else 10
    row, column = np.divmod(np.arange(len(shown)), columns)
    places = np.column_stack([column, -1.15 * row])
    sizes = 0.42 / np.abs(outlines).max(axis=(1, 2), keepdims=True)
    drawing, [ax] = fixed_figure(1, 11.5 * (row[-1] + 1) / columns, (0.05,) * 4)
    ax.add_collection(PolyCollection(list(outlines * sizes + places[:, None]), color=PALETTE[2]))
    for (x, y), name in zip(places, classes["class"].to_numpy()[shown], strict=True):
        text = literal(name[: 170 // columns])
        ax.text(x, y - 0.47, text, fontsize=7, ha="center", va="top")
    ax.set(xlim=(-0.5, columns - 0.5), ylim=(places[-1, 1] - 0.65, 0.5), aspect="equal")
    ax.set_axis_off()
    which = "each class" if len(shown) == len(classes) else "the largest classes"
    return Picture(drawing, f"The mean outline of {which}. Averaging smooths teeth away.")


def _flags(summary: dict) -> list[Block]:
    table = pd.DataFrame(summary["flags"].items(), columns=["flag", "leaves"])
    caption = "Reasons for doubt; a leaf may have several. The overlays show each in its image."
    return [Table(table, caption)] * bool(len(table))


def class_sections(folder: str) -> list[Section]:
    """The morphospace, and the analyses of classes that the leaves allowed."""
    summary = read_json(files.join(folder, "summary.json"))
    facts = {"Leaves": summary["leaves"], "Flagged": summary["flagged"]}
    facts["Components"], notes = summary["components"], _flags(summary)
    if small := summary["small_classes"]:
        listed = ", ".join(small[:20]) + (" and others" if len(small) > 20 else "")
        notes.append(Note(f"Too few leaves to analyse: {listed}.", "warning"))
    pictures = morphospace_pictures(folder) if summary["components"] else []
    if summary["obstacle"]:
        notes.append(Note(f"Diversity and classification were skipped: {summary['obstacle']}."))
        return [Section("Morphospace", [Facts(facts), *notes, *pictures])]
    classes = _frame(folder, "classes.csv")
    facts |= {"Classes": len(classes), "Leaves in them": summary["analysed"]}
    return [
        Section("Morphospace", [Facts(facts), *notes, *pictures, _mean_outlines(folder, classes)]),
        _prediction(folder, summary, classes),
        _diversity(folder, classes),
    ]


def projection_sections(folder: str) -> list[Section]:
    """New leaves in a stored morphospace."""
    summary = read_json(files.join(folder, "summary.json"))
    facts = {"New leaves": summary["leaves"], "Flagged": summary["flagged"]}
    facts["Unlike the model's leaves"] = summary["outliers"]
    if "accuracy" in summary:
        facts["Accuracy"] = f"{summary['accuracy']:.1%}"
    blocks: list[Block] = [Facts(facts), *_flags(summary), morphospace_pictures(folder)[0]]
    if "predicted" in summary:
        table = pd.DataFrame(summary["predicted"].items(), columns=["predicted class", "leaves"])
        caption = "A leaf that is unlike every class gets none, and counts as wrong if labelled."
        blocks.append(Table(table, caption, limit=20))
    else:
        blocks.append(Note("The model has no classes, so the leaves were only placed."))
    return [Section("New leaves in the morphospace", blocks)]
