"""The report of an ensemble of maps."""

import numpy as np

from leafscape.io.stores import open_store
from leafscape.io.tables import read_result
from leafscape.maps.drawing import colour_limits, draw_layer, map_figure, typeset
from leafscape.maps.layout import mapped_traits, potential_names
from leafscape.report.blocks import Block, Facts, Picture, Section, Table, Text

_SHOWN, _MOST_ROWS = 4, 360
_READING = (
    "Each member is one map that the records allow: coherent across space, PFTs and traits. Run a "
    "land model once for each, and the spread of its results is the effect of what is unknown "
    "about the traits. Members differ in their means; diversity among plants is not drawn."
)


def ensemble_sections(folder: str) -> list[Section]:
    """Show the first members of the first trait, and the spread of global means."""
    ensemble = open_store(folder, "ensemble", check=False)
    traits, members = ensemble.attrs["traits"], ensemble.sizes["member"]
    every = slice(None, None, -(-ensemble.sizes["lat"] // _MOST_ROWS))
    shown = ensemble[f"{traits[0]}_mean"].isel(member=slice(_SHOWN), lat=every, lon=every).load()
    columns = min(len(shown), 2)
    drawing, axes = map_figure(-(-len(shown) // columns), columns)
    label, limits = typeset(shown.attrs["units"]), colour_limits(shown.values)
    lat, lon = shown["lat"].values, shown["lon"].values
    potential = potential_names(mapped_traits(ensemble)[0])[0]
    stored = ensemble[potential][0, 0, every, every] if potential in ensemble else shown[0]
    land = np.isfinite(stored.values)
    for ax in axes.flat:
        ax.set_axis_off()
    for number, (ax, member) in enumerate(zip(axes.flat, shown.values, strict=False)):
        draw_layer(ax, member, lat, lon, f"Member {number}", label, limits=limits, land=land)

    means = read_result(folder, "global_means.csv")[traits]
    spread = means.agg(["mean", "std", "min", "max"]).T.rename(columns={"std": "SD"})
    units = [typeset(ensemble[f"{trait}_mean"].attrs["units"]) for trait in traits]
    spread.insert(0, "units", np.array(units))
    blocks: list[Block] = [
        Facts({"Members": members, "Resolution": f"{ensemble.attrs['resolution']:g} degrees"}),
        Text(_READING),
        Picture(drawing, f"The {shown.attrs['long_name']} in the first members."),
        Table(spread.reset_index(names="trait"), "Means over the vegetated area, across members."),
    ]
    return [Section("Ensemble of maps", blocks)]
