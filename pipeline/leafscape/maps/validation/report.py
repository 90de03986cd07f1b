"""Held-out scores in a report: the table, calibration, and error against distance."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.io.tables import read_result
from leafscape.report.blocks import Block, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure, literal

_TITLE = "Scores on held-out cells"
_HEADINGS = {
    "rmse": "RMSE",
    "crps": "CRPS",
    "bias": "bias",
    "r2": "R²",
    "cell_r2": "R² of cell means",
    "pseudo_r2": "pseudo-R²",
    "coverage": "coverage",
}
_COLOURS = dict(
    zip(("pooled", "spatial", "linear", "categorical", "random"), PALETTE, strict=False)
)
_DASHES = {"free": ":", "broad": "--"}
_FEWEST_IN_BAND, _FEWEST_TO_TRUST = 20, 50
_MOST_TRAITS_IN_TABLE = 3


def _describe(split: dict[str, Any]) -> str:
    near = " Many lie near training records, so the scores flatter most of a global map."
    if split["split"] == "blocks":
        return (
            f"Blocks of {split['block_degrees']:g} degrees were dealt to {split['folds']} folds, "
            "and each fold was predicted by a fit to the others."
        )
    return {
        "paper": "The cells are those that Butler et al. (2017) held out." + near,
        "random": "In each of three latitude zones, 15% of the cells were held out." + near,
        "listed": "The cells are those of the job's holdout file.",
    }[split["split"]]


def score_sections(folder: str) -> list[Section]:
    """Return the section on the scores in a step's folder."""
    split = read_json(files.join(folder, "split.json"))
    scores = read_result(folder, "scores.csv")
    if scores.empty:
        text = "Nothing is scored: the records lie in too few cells, or lack the PFTs needed."
        return [Section(_TITLE, [Note(text, "warning")])]
    explanation = (
        " RMSE, CRPS and bias are in the trait's units. Coverage is the share of records inside "
        "the 95% interval. Plants differ within a cell, so the R² of cell means says better "
        "what a map can explain. Pseudo-R² is the paper's measure of fit to the training records."
    )
    blocks: list[Block] = [Text(_describe(split) + explanation)]
    wide = scores.pivot_table("value", ["target", "model"], "metric", sort=False)
    wide = wide.reindex(columns=list(_HEADINGS)).rename(columns=_HEADINGS)
    bands = read_result(folder, "error_by_distance.csv")
    wide.insert(0, "records", bands.groupby(["target", "model"])["records"].sum())
    blocks += _cautions(wide["records"])
    if scores["model"].nunique() <= 3:
        blocks.append(Table(wide.reset_index().rename(columns={"target": "trait"})))
    else:
        for trait, rows in wide.groupby("target", sort=False):
            best = rows["CRPS"][rows["records"] == rows["records"].max()].idxmin()[1]
            caption = f"{split['traits'][trait]}: {best} has the lowest CRPS."
            blocks.append(Table(rows.droplevel("target").reset_index(), caption))
    blocks += [_calibration(folder, split), *_distance(folder, split)]
    overall = wide["CRPS"] / wide["CRPS"].groupby("target").transform("min")
    best = str(overall.groupby("model").mean().idxmin())
    classes = [*_by_class(folder, "pft", "PFT", best), *_by_class(folder, "source", "source", best)]
    return [Section(_TITLE, blocks), Section("Errors by PFT and by source", classes)]


def _by_class(folder: str, stem: str, heading: str, model: str) -> list[Block]:
    """Tabulate one model's errors, with a row for each class and columns for each trait."""
    rows = read_result(folder, f"error_by_{stem}.csv", dtype={2: str})
    rows = rows[rows["model"] == model].rename(columns={rows.columns[2]: heading} | _HEADINGS)
    parts = [
        own.set_index(heading)[["records", "RMSE", "bias"]]
        .astype({"records": "Int64"})
        .add_prefix(f"{trait} ")
        for trait, own in list(rows.groupby("target", sort=False))[:_MOST_TRAITS_IN_TABLE]
    ]
    caption = (
        f"Held-out errors of {model} by {heading}. Bias is the prediction less the record. "
        f"error_by_{stem}.csv has every trait, model and score."
    )
    return [Table(pd.concat(parts, axis=1).reset_index(), caption)]


def _cautions(records: pd.Series) -> list[Note]:
    """Warn of scores that rest on few records, or on other records for each model."""
    by_trait, texts = records.groupby("target", sort=False), []
    if few := [trait for trait, counts in by_trait if counts.min() < _FEWEST_TO_TRUST]:
        texts.append(
            f"Scores of {', '.join(map(str, few))} rest on under {_FEWEST_TO_TRUST} records, so "
            "they are rough."
        )
    if unlike := [trait for trait, counts in by_trait if counts.nunique() > 1]:
        texts.append(
            f"For {', '.join(map(str, unlike))}, the models are scored on different records, as "
            "some need PFTs that the records lack. Compare only rows with as many records."
        )
    return [Note(text, "warning") for text in texts]


def _panels(table: pd.DataFrame, x: str, y: str) -> tuple[Figure, Iterator[tuple[str, Axes]]]:
    """Draw a panel for each trait, with a line for each model."""
    traits = list(table["target"].unique())
    columns = min(max(len(traits), 2), 3)
    drawing, axes = figure(-(-len(traits) // columns), columns, height=3.6)
    for ax in axes.flat[len(traits) :]:
        ax.set_axis_off()
    lines = {}
    for (trait, model), rows in table.groupby(["target", "model"], sort=False):
        family, _, level = model.partition("_")
        style = {"color": _COLOURS[family], "linestyle": _DASHES.get(level, "-")}
        ax = axes.flat[traits.index(trait)]
        (lines[model],) = ax.plot(rows[x], rows[y], marker=".", ms=3, linewidth=1.1, **style)
    drawing.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=6)
    return drawing, zip(traits, axes.flat, strict=False)


def _calibration(folder: str, split: dict[str, Any]) -> Picture:
    table = read_result(folder, "calibration.csv")
    drawing, panels = _panels(table, "nominal", "coverage")
    for trait, ax in panels:
        ax.plot([0, 1], [0, 1], color="#b8bfba", linewidth=0.8, zorder=0)
        ax.set(xlabel="level of the interval", ylabel="share of records inside")
        ax.set_title(literal(split["traits"][trait]))
    return Picture(drawing, "Calibration. Below the diagonal, a model's intervals are too narrow.")


def _distance(folder: str, split: dict[str, Any]) -> list[Block]:
    table = read_result(folder, "error_by_distance.csv")
    table = table[table["records"] >= _FEWEST_IN_BAND]
    if table.empty:
        return []
    drawing, panels = _panels(table, "median_km", "rmse")
    for trait, ax in panels:
        ax.set(xlabel="km to the nearest training record", ylabel="RMSE")
        ax.set_title(literal(split["traits"][trait]))
    caption = (
        f"Error against distance, in bands that have at least {_FEWEST_IN_BAND} records. Each band "
        "holds other plants, so compare the models within a band."
    )
    return [Picture(drawing, caption)]
