"""A land-model export in the report: what moved most, old against new, members, gridded files."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.io.stores import open_store
from leafscape.io.tables import read_result
from leafscape.maps import regridding
from leafscape.maps.export.settings import CHANGES, GRID_STORE, MEMBERS, SUMMARY, VCMAX_TABLE
from leafscape.maps.layout import mapped_traits
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure, literal

_LARGE_CHANGE = 0.5
_MOST_CELLS_DRAWN = 300_000
_MOST_PFTS_DRAWN, _MOST_PANELS = 40, 4
_TEXT = {"pft": str, "note": str, "mapped_pfts": str}
_FILLINGS = (
    "has cover",
    "predicted, as the PFT has no cover",
    "from the nearest mapped cell, sea included",
    "the parameter file's own",
)


def export_sections(folder: str) -> list[Section]:
    """Return a section for each of the parameters, the members and the gridded files, if any."""
    summary = read_json(files.join(folder, SUMMARY))
    sections = []
    if model := summary["land_model"]:
        sections.append(Section(f"Parameters for {model.upper()}", [*_parameters(folder, summary)]))
    if summary["members"]:
        sections.append(Section("Members", [*_members(folder, summary)]))
    if summary["gridded"]:
        sections.append(Section("Gridded files", [*_gridded(folder, summary)]))
    return sections


def _with_change(rows: pd.DataFrame) -> pd.DataFrame:
    old = rows["old"].where(rows["old"] != 0)
    return rows.assign(**{"change, %": (100 * (rows["new"] - old) / old.abs()).round()})


def _parameters(folder: str, summary: dict[str, Any]) -> Iterator[Block]:
    changes = read_result(folder, CHANGES, dtype=_TEXT).fillna(dict.fromkeys(_TEXT, ""))
    kept = changes["note"].str.startswith("unchanged")
    vcmax = read_result(folder, VCMAX_TABLE, dtype={"pft": str, "when": str})
    vcmax["parameter"] = ("Vcmax (" + vcmax["when"] + ")").str.removesuffix(" (always)")
    shown = ["parameter", "pft", "units", "old", "new"]
    moved = _with_change(pd.concat([vcmax[shown], changes[shown]], ignore_index=True))
    moved = moved[(moved["new"] - moved["old"]).abs() > _LARGE_CHANGE * moved["old"].abs()]
    if len(moved):
        yield Note(f"{len(moved)} values moved by more than half. Check them first.", "warning")
        largest = moved.sort_values("change, %", key=np.abs, ascending=False, kind="stable")
        yield Table(largest, "What moved by more than half, largest first.", limit=100)
    yield from (Note(caution, "warning") for caution in summary["cautions"])
    facts = {
        "File": summary["file"],
        "Weighted over": summary["place"],
        "Values changed": int((~kept).sum()),
        "Carbon fraction": summary["carbon_fraction"],
    }
    if files.exists(files.join(folder, "ensemble.csv")):
        facts["Quantiles and draws"] = read_result(folder, "ensemble.csv")["file"].nunique()
    yield Facts(facts)
    yield Text(
        "Each PFT gets its mean leaf, weighted by area and cover, so the N and P per area that the "
        "model computes are the maps' own. The model reads it as a top-of-canopy leaf, so the "
        "records should be of sunlit leaves."
    )
    if len(own := changes[changes["note"] == ""]):
        yield _old_against_new(own)
    if len(vcmax):
        mapped = (changes["note"] == "gives vcmax25").any()
        source = "that of the maps" if mapped else "what follows from the new leaves"
        luna = " With LUNA, CTSM predicts its own." * (summary["land_model"] == "ctsm")
        caption = f"Vcmax at 25 C, as the model computes it. The new one is {source}.{luna}"
        yield Table(_with_change(vcmax[shown]), caption, limit=200)
    table = changes[~kept][[*shown, "lower", "upper", "mapped_pfts", "note"]]
    yield Table(table, "Old against new; 95% of plants lie between lower and upper.", limit=400)
    if kept.any():
        alike = changes[kept].groupby(["parameter", "note"], sort=False)["pft"].agg(_some)
        yield Table(alike.reset_index(), "Unchanged.")


def _some(names: pd.Series) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)


def _old_against_new(changed: pd.DataFrame) -> Picture:
    groups = changed.groupby("parameter", sort=False)
    panels = [rows.head(_MOST_PFTS_DRAWN) for _, rows in groups][:_MOST_PANELS]
    pfts = panels[0]["pft"]
    drawing, axes = figure(1, len(panels), height=1.3 + 0.22 * len(pfts), sharey=True)
    y = np.arange(len(pfts))
    for ax, rows in zip(axes.flat, panels, strict=True):
        if rows["lower"].notna().all():
            ax.hlines(y, rows["lower"], rows["upper"], color=PALETTE[5], label="95% of plants")
        ax.plot(rows["new"], y, "o", color=PALETTE[0], label="new")
        ax.plot(rows["old"], y, "x", color=PALETTE[1], label="old")
        ax.set(title=rows["parameter"].iloc[0], xlabel=literal(rows["units"].iloc[0]))
        ax.set_xlim(left=min(0, rows[["lower", "old", "new"]].min().min()))
        ax.locator_params(axis="x", nbins=4)
    axes[0, 0].set_yticks(y, [literal(pft[:50]) for pft in pfts])
    axes[0, 0].invert_yaxis()
    drawing.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return Picture(drawing, "The values of the file that was given, and those that replace them.")


def _members(folder: str, summary: dict[str, Any]) -> Iterator[Block]:
    yield Facts({"Members": summary["members"], "Folder": "members"})
    yield Text(
        "Each member is one draw of the whole maps, so their spread is the uncertainty of each "
        "mean. It is much narrower than the diversity of the plants."
    )
    values = read_result(folder, MEMBERS, dtype={"pft": str}).fillna({"pft": "all"})
    spread = values.groupby(["parameter", "pft"], sort=False)["value"].agg(
        ["mean", "std", "min", "max"]
    )
    yield Table(spread.rename(columns={"std": "sd"}).reset_index(), "Over the members.", limit=200)


def _gridded(folder: str, summary: dict[str, Any]) -> Iterator[Block]:
    store = open_store(files.join(folder, GRID_STORE), regridding.KIND, check=False)
    cells = store["cell_area"]
    shape = " by ".join(map(str, cells.shape))
    yield Facts({"Formats": ", ".join(summary["gridded"]), "Cells": shape})
    yield Text(
        "Each cell holds the mixture of the map cells that it overlaps, so its SD includes the "
        "spread between them, and the area-weighted mean and second moment are conserved."
    )
    if counts := summary["filled"]:
        shares = {
            "filled": range(4),
            "source": _FILLINGS,
            "% of values": 100 * np.divide(counts, sum(counts)),
        }
        caption = "Where the model's parameters come from, over all cells and the mapped PFTs."
        yield Table(pd.DataFrame(shares).round(1), caption)
    if cells.size > 1:
        every = int(np.ceil((cells.size / _MOST_CELLS_DRAWN) ** (1 / cells.ndim)))
        yield _first_trait(store.isel(dict.fromkeys(cells.dims, slice(None, None, every))))


def _first_trait(store: xr.Dataset) -> Picture:
    from leafscape.maps.drawing import draw_layer, draw_scattered, map_figure

    trait = mapped_traits(store)[0]
    draw = draw_layer if "lat" in store.dims else draw_scattered
    drawing, axes = map_figure(1, 2)
    for ax, name, palette in zip(axes.flat, ("mean", "sd"), ("viridis", "magma_r"), strict=True):
        layer = store[f"{trait.name}_{name}"]
        place = store["lat"].values, store["lon"].values
        draw(ax, layer.values, *place, layer.attrs["long_name"], trait.units, palette)
    return Picture(drawing, "The first trait on the exported grid.")
