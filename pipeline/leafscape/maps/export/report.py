"""A land-model export in the report: old against new, and the gridded files."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.io.stores import open_store
from leafscape.io.tables import read_result
from leafscape.maps import regridding
from leafscape.maps.drawing import draw_layer, draw_scattered, map_figure
from leafscape.maps.export import names
from leafscape.maps.layout import mapped_traits
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure, literal

_MOST_CELLS_DRAWN = 300_000
_MOST_PFTS_DRAWN = 40
_SHOWN_COLUMNS = ["parameter", "pft", "units", "old", "new", "lower", "upper", "note"]


def export_sections(folder: str) -> list[Section]:
    """Return a section for the parameters and one for the gridded files, if any."""
    summary = read_json(files.join(folder, names.SUMMARY))
    sections = []
    if model := summary["land_model"]:
        sections.append(Section(f"Parameters for {model.upper()}", [*_parameters(folder, summary)]))
    if summary["gridded"]:
        sections.append(Section("Gridded files", [*_gridded(folder, summary)]))
    return sections


def _parameters(folder: str, summary: dict[str, Any]) -> Iterator[Block]:
    changes = read_result(folder, "parameter_changes.csv", dtype={"pft": str, "note": str})
    changed = changes[changes["median"].notna()]
    facts = {
        "File": summary["file"],
        "Weighted over": summary["place"],
        "Values changed": len(changed),
        "Carbon fraction": summary["carbon_fraction"],
    }
    if files.exists(files.join(folder, "ensemble.csv")):
        facts["Ensemble files"] = read_result(folder, "ensemble.csv")["file"].nunique()
    yield Facts(facts)
    yield from (Note(caution, "warning") for caution in summary["cautions"])
    yield Text(
        "Each new value is the mean of the parameter's own distribution, over all cells, weighted "
        "by their area and the PFT's cover. The model reads it as a top-of-canopy value, so the "
        "records should be of sunlit leaves. Parameters that were tuned alongside the old values, "
        "such as Vcmax, are as they were."
    )
    yield _old_against_new(changed)
    caption = "Old against new; 95% of plants lie between lower and upper."
    yield Table(changes.fillna({"note": ""})[_SHOWN_COLUMNS], caption, limit=400)


def _old_against_new(changed: pd.DataFrame) -> Picture:
    panels = [rows.head(_MOST_PFTS_DRAWN) for _, rows in changed.groupby("parameter", sort=False)]
    pfts = panels[0]["pft"]
    drawing, axes = figure(1, len(panels), height=1.3 + 0.22 * len(pfts), sharey=True)
    y = np.arange(len(pfts))
    for ax, rows in zip(axes.flat, panels, strict=True):
        ax.hlines(y, rows["lower"], rows["upper"], color=PALETTE[5], label="95% of plants")
        ax.plot(rows["new"], y, "o", color=PALETTE[0], label="new")
        ax.plot(rows["old"], y, "x", color=PALETTE[1], label="old")
        ax.set(title=rows["parameter"].iloc[0], xlabel=rows["units"].iloc[0], xlim=(0, None))
        ax.locator_params(axis="x", nbins=4)
    axes[0, 0].set_yticks(y, [literal(pft[:50]) for pft in pfts.fillna("")])
    axes[0, 0].invert_yaxis()
    drawing.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return Picture(drawing, "The values of the file that was given, and those that replace them.")


def _gridded(folder: str, summary: dict[str, Any]) -> Iterator[Block]:
    store = open_store(files.join(folder, names.GRID_STORE), regridding.KIND, check=False)
    cells = store["cell_area"]
    shape = " by ".join(map(str, cells.shape))
    yield Facts({"Formats": ", ".join(summary["gridded"]), "Cells": shape})
    yield Text(
        "Each cell holds the mixture of the map cells that it overlaps, so its SD includes the "
        "spread between them, and the area-weighted mean and second moment are conserved."
    )
    every = int(np.ceil((cells.size / _MOST_CELLS_DRAWN) ** (1 / cells.ndim)))
    store = store.isel(dict.fromkeys(cells.dims, slice(None, None, every)))
    trait = mapped_traits(store)[0]
    draw = draw_layer if "lat" in store.dims else draw_scattered
    drawing, axes = map_figure(1, 2)
    for ax, name, palette in zip(axes.flat, ("mean", "sd"), ("viridis", "magma_r"), strict=True):
        layer = store[f"{trait.name}_{name}"]
        place = store["lat"].values, store["lon"].values
        draw(ax, layer.values, *place, layer.attrs["long_name"], trait.units, palette)
    yield Picture(drawing, "The first trait on the exported grid.")
