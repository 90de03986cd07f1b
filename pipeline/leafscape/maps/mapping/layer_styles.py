"""How each layer of a maps store is titled and coloured, in pictures and in the viewer alike."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from leafscape.maps.drawing import colour_limits, typeset
from leafscape.maps.layout import flat_layers, mapped_traits

_SPREADS = ("_sd", "_se")
_LABELS = {
    "mean": "mean",
    "sd": "standard deviation",
    "diversity_sd": "diversity of plants (SD)",
    "mean_se": "uncertainty of the mean (SD)",
    "sd_reduction": "reduction of the SD by records",
    "applicable": "area of applicability (1: inside)",
}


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


def shown_layers(maps: xr.Dataset) -> dict[str, ShownLayer]:
    """Describe every layer that has one value a cell, by name."""
    traits = {trait.name: trait for trait in mapped_traits(maps)}
    layers = {}
    for name in flat_layers(maps):
        values, attrs = maps[name].values, maps[name].attrs
        owner = max((o for o in traits if name.startswith(f"{o}_")), key=len, default="")
        ending = name.removeprefix(f"{owner}_") if owner else name
        title = label = attrs.get("long_name", name)
        if owner and ending in _LABELS:
            label = _LABELS[ending]
            title = f"{traits[owner].long_name}: {label}"
        palette, limits = _colours(name, values)
        units = typeset(attrs.get("units", "1"))
        title = title[:1].upper() + title[1:]
        layers[name] = ShownLayer(name, owner, label, title, units, palette, limits)
    usual = [f"{trait}_{ending}" for trait in traits for ending in _LABELS]
    return {name: layers[name] for name in (*usual, *sorted(layers)) if name in layers}


def _colours(name: str, values: np.ndarray) -> tuple[str, tuple[float, float]]:
    low, high = colour_limits(values)
    if name.endswith("_reduction"):
        return "YlOrRd", (0.0, max(high, 0.01))
    if name.endswith("_applicable"):
        return "outside_inside", (0.0, 1.0)
    if name.endswith(_SPREADS):
        return "magma_r", (low, high)
    if low < 0 < high:
        return "diverging", colour_limits(values, "diverging")
    return "viridis", (low, high)
