"""How each layer of a maps store is titled and coloured, in pictures and in the viewer alike."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from leafscape.maps.map_layout import flat_layers, mapped_traits
from leafscape.maps.reports.map_drawing import colour_limits

_SPREADS = ("_sd", "_se")


@dataclass(frozen=True)
class ShownLayer:
    """A layer as the report shows it."""

    name: str
    trait: str  # the trait that it describes; empty for a layer of the whole map
    label: str  # what it is, given the trait
    title: str
    units: str
    palette: str
    limits: tuple[float, float]
    rank: int  # lower comes first


def shown_layers(maps: xr.Dataset) -> dict[str, ShownLayer]:
    """Describe every layer that has one value a cell, by name."""
    traits = {trait.name: trait for trait in mapped_traits(maps)}
    owners = list(traits)
    layers = {}
    for name in flat_layers(maps):
        values, attrs = maps[name].values, maps[name].attrs
        owner = max((o for o in owners if name.startswith(f"{o}_")), key=len, default="")
        ending = name.removeprefix(f"{owner}_") if owner else name
        title = attrs.get("long_name", name)
        label = {"mean": "mean", "sd": "standard deviation"}.get(ending, title)
        palette, limits = _colours(name, values)
        if owner and ending in ("mean", "sd"):
            title = f"{traits[owner].long_name}: {label}"
        elif owner and ending == "sd_reduction":
            label = "reduction of the SD by nearby records"
            title = f"{traits[owner].long_name}: {label}"
        first = {"mean": 0, "sd": 1}.get(ending, 2)
        rank = 3 * owners.index(owner) + first if owner else -1
        units = attrs.get("units", "1")
        title = title[:1].upper() + title[1:]
        layers[name] = ShownLayer(name, owner, label, title, units, palette, limits, rank)
    return dict(sorted(layers.items(), key=lambda item: (item[1].rank, item[0])))


def _colours(name: str, values: np.ndarray) -> tuple[str, tuple[float, float]]:
    low, high = colour_limits(values)
    if name.endswith("_reduction"):
        return "YlOrRd", (0.0, max(high, 0.01))
    if name.endswith(_SPREADS):
        return "magma_r", (low, high)
    if low < 0 < high:
        return "diverging", colour_limits(values, "diverging")
    return "viridis", (low, high)
