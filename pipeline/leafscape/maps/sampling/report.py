"""The report of the cells where new records would help most."""

import numpy as np

from leafscape.io import files
from leafscape.io.stores import open_store
from leafscape.io.tables import read_result
from leafscape.maps.drawing import draw_layer, map_figure
from leafscape.report.blocks import Picture, Section, Table, Text
from leafscape.report.figures import PALETTE

_TITLE = "Where to sample next"
_SHOWN = 15


def sampling_sections(folder: str) -> list[Section]:
    """Map the ranked cells and list the first of them."""
    if not files.exists(files.join(folder, "sampling_sites.csv")):
        return [
            Section(_TITLE, [Text("Skipped: this needs the pooled model and vegetated cells.")])
        ]
    sites = read_result(folder, "sampling_sites.csv", dtype={"dominant_pft": str})
    candidates = read_result(folder, "candidates.csv")
    drawing, axes = map_figure()
    ax = axes[0, 0]
    outline = open_store(folder, "land", check=False)
    grid = outline["lat"].values, outline["lon"].values
    project = draw_layer(ax, None, *grid, land=outline["land"].values > 0)
    ax.scatter(*project(*candidates.to_numpy().T), 3, "#9aa69e", linewidths=0, zorder=4)
    x, y = project(sites["lat"].to_numpy(), sites["lon"].to_numpy())
    sizes = 30 + 170 * (sites["reduction"] / sites["reduction"].max()).to_numpy()
    ax.scatter(x, y, sizes, PALETTE[0], edgecolors="white", linewidths=0.6, zorder=5)
    for index in range(min(len(sites), _SHOWN)):
        ax.annotate(
            str(index + 1),
            (x[index], y[index]),
            (6, 6),
            textcoords="offset points",
            size=9,
            zorder=6,
        )

    table = sites[["rank", "lat", "lon", "dominant_pft", "nearest_record_km"]].assign(
        nearest_record_km=sites["nearest_record_km"].astype(np.int64),
        variance_removed=sites["reduction"].map("{:.2%}".format),
        in_all=sites["cumulative_reduction"].map("{:.1%}".format),
    )
    summary = (
        f"Surveys of these {len(sites)} cells would remove "
        f"{sites['cumulative_reduction'].iloc[-1]:.0%} of the variance of the mapped means, over "
        "the vegetated area and on average over the traits. Each cell is the best one given those "
        "before it. Cost and access are not considered, and a similar cell nearby serves as well."
    )
    caption = f"Larger dots teach more. Grey dots are the {len(candidates):,} cells considered."
    listing = Table(
        table.rename(columns=lambda name: name.replace("_", " ")),
        "From sampling_sites.csv.",
        _SHOWN,
    )
    return [Section(_TITLE, [Text(summary), Picture(drawing, caption), listing])]
