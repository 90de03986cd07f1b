"""The report of a map's agreement with independent evidence."""

import pandas as pd

from leafscape.io.tables import read_result
from leafscape.maps.drawing import draw_scattered, typeset
from leafscape.report.blocks import Block, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure, literal

_SPLITS = {
    "records": "each record",
    "cells": "mean of each cell",
    "new_cells": "cells new to the fit",
    "raster": "raster, by area",
}
_METRICS = ["count", "rmse", "bias", "r2", "correlation", "rank_correlation", "coverage", "crps"]
_READING = (
    "Bias is the map less the evidence. The correlations judge the pattern alone, and so are fair "
    "to evidence that was measured or weighted another way. Coverage and CRPS take each record "
    "for one plant among all of its cell's, so the means of plots will be covered too often."
)
_SOME_FITTED = (
    "Some of these records lie in cells that the map was fitted to, and may be the same "
    "measurements. The rows for cells new to the fit leave them out."
)
_ALL_FITTED = (
    "Every one of these records lies in a cell that the map was fitted to. They may be the same "
    "measurements, so these scores are no independent test."
)
_MOST_PICTURES = 12


def independent_sections(folder: str) -> list[Section]:
    """Show the scores, observed against mapped means, and the map of their difference."""
    text = {"target": str, "units": str}
    scores = read_result(folder, "scores.csv", dtype=text)
    table = scores.pivot_table("value", ["target", "split"], "metric", sort=False)
    table = table[[metric for metric in _METRICS if metric in table]].astype({"count": int})
    blocks: list[Block] = []
    new = scores.query("split == 'new_cells' and metric == 'count'")["value"]
    if len(new):
        blocks.append(Note(_SOME_FITTED if new.any() else _ALL_FITTED, "warning"))
    shown = table.rename(index=_SPLITS, level="split").reset_index()
    shown = shown.rename(columns={"target": "trait", "split": "compared with"})
    blocks += [Table(shown, "Errors are in each trait's own units."), Text(_READING)]
    groups = read_result(folder, "pairs.csv", dtype=text).groupby(["target", "split"], sort=False)
    for _, pairs in list(groups)[:_MOST_PICTURES]:
        blocks.append(_picture(pairs))
    return [Section("Agreement with independent data", blocks)]


def _picture(pairs: pd.DataFrame) -> Picture:
    trait, units, split = pairs.iloc[0][["target", "units", "split"]]
    lat, lon, observed, mapped = pairs[["lat", "lon", "observed", "mapped"]].to_numpy().T
    drawing, axes = figure(1, 2, height=3.6, width_ratios=[1, 1.9])
    scatter, world = axes[0]
    size = min(max(8000 / len(pairs), 0.5), 14)
    scatter.scatter(mapped, observed, size, color=PALETTE[0], alpha=0.5, linewidths=0)
    scatter.axline((mapped[0], mapped[0]), slope=1, color="0.3", linewidth=0.8)
    label = literal(f"{trait} ({typeset(units)})".removesuffix(" ()"))
    scatter.set(xlabel=f"mapped {label}", ylabel=f"observed {label}")
    draw_scattered(
        world, mapped - observed, lat, lon, "Map less evidence", typeset(units), "diverging"
    )
    source = "the raster" if split == "raster" else "the records' mean in each cell"
    return Picture(drawing, f"The map of {trait} against {source}.")
