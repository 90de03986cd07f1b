"""The report's section on covariates and cover."""

from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from leafscape.io.stores import open_store
from leafscape.io.tables import read_result
from leafscape.maps.covariates.store import NO_ZONE, open_covariates
from leafscape.maps.drawing import draw_layer
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.report.figures import figure, literal

ZONE_RULES = {
    "clm": "CLM's thresholds of winter cold and degree days",
    "koppen": "Koppen classes",
    "cover": "the PFTs that your cover has in each cell",
    "simulated": "simulated temperature",
}
_PALETTE, _COLOURS = "tab20", 20


def _dominant_map(overview: xr.Dataset, names: list[str]) -> Figure:
    drawing, axes = figure(height=5.6)
    dominant = overview["dominant_pft"].values
    colours = np.where(dominant > 0, (dominant - 1) % _COLOURS + 0.5, np.nan)
    lat, lon, land = overview["lat"].values, overview["lon"].values, overview["zone"].values
    style: dict[str, Any] = {"palette": _PALETTE, "limits": (0, _COLOURS), "bar": False}
    draw_layer(axes[0, 0], colours, lat, lon, land=land != NO_ZONE, **style)
    palette = matplotlib.colormaps[_PALETTE]
    keys = [
        Patch(color=palette(index % _COLOURS), label=literal(name.replace("_", " ")))
        for index, name in enumerate(names)
    ]
    drawing.legend(handles=keys, loc="outside lower center", ncols=4)
    return drawing


def covariate_sections(folder: str) -> list[Section]:
    """The cover, its check against an independent map, and the covariates' ranges."""
    store = open_covariates(folder)
    attrs, covariates = store.dataset.attrs, read_result(folder, "covariates.csv")
    origin = (
        "your own"
        if attrs["zones"] == "cover"
        else "derived from MODIS and ESA CCI land cover, and from climate"
    )
    facts = {
        "Cell size": f"{attrs['resolution']:g}°",
        "Vegetated cells": attrs["cells"],
        "Covariates": len(covariates),
        "PFTs": len(store.scheme),
    }
    blocks: list[Block] = [
        Facts(facts),
        Text(f"PFT cover is {origin}. Climate zones follow {ZONE_RULES[attrs['zones']]}."),
        Picture(
            _dominant_map(open_store(folder, "overview"), store.scheme.names),
            "The PFT with most cover in each cell. Grey land has no cover; crops are not mapped.",
        ),
    ]
    if (agreement := attrs.get("agreement")) and agreement["cells"]:
        blocks.append(
            Text(
                f"The dominant PFT is the same as in Butler's map of CLM's PFTs in "
                f"{agreement['pfts']:.0%} of {agreement['cells']:,} half-degree cells outside "
                f"cropland, and of the same broad group in {agreement['groups']:.0%}."
            )
        )
    worst = covariates.loc[covariates["cells_lacking"].idxmax()]
    if worst["cells_lacking"] > 0.02 * attrs["cells"]:
        lost = f"{worst['cells_lacking']:,} cells with cover are not mapped"
        blocks.append(Note(f"{lost}, because {worst['covariate']} has no value there.", "warning"))
    blocks += [
        Table(
            covariates,
            "Covariates over the vegetated cells. Filled cells took the nearest value; cells that "
            "lack one are not mapped.",
        ),
        Table(read_result(folder, "cover.csv"), "Area under each PFT.", limit=100),
    ]
    return [Section("Covariates and cover", blocks)]
