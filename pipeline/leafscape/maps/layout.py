"""What a maps store holds, for the code that reads one."""

from typing import Any

import numpy as np
import xarray as xr

from leafscape.maps.traits import Trait

AREA_LAYERS = {
    "cell_area": ("km2", "area of the cell"),
    "mapped_fraction": ("1", "share of the cell that has mapped values"),
    "vegetated_fraction": ("1", "share of the cell that the PFTs cover"),
}


def _stated(maps: xr.Dataset, trait: str) -> Any:
    return maps[f"{trait}_mean"].attrs.get("distribution", "normal")


def mapped_traits(maps: xr.Dataset) -> list[Trait]:
    """Return the traits of a store, measured then derived, with their units and distributions."""
    return [
        Trait(
            name=name,
            units=maps[f"{name}_mean"].attrs["units"],
            long_name=maps[f"{name}_mean"].attrs.get("trait_long_name", name),
            distribution="lognormal" if f"{name}_log_mean" in maps else _stated(maps, name),
        )
        for name in np.atleast_1d(maps.attrs["traits"]).tolist()  # netCDF unwraps a list of one
    ]


def component_names(trait: Trait) -> tuple[str, str]:
    """Return the variables with the mean and SD of each PFT's normal, on the model's scale."""
    scale = "log" if trait.is_log else "pft"
    return f"{trait.name}_{scale}_mean", f"{trait.name}_{scale}_sd"


def potential_names(trait: Trait) -> tuple[str, str]:
    """Return the like of ``component_names`` for all land, whether or not a PFT grows there."""
    scale = "log" if trait.is_log else "pft"
    return f"{trait.name}_potential_{scale}_mean", f"{trait.name}_potential_{scale}_sd"


def pft_names(maps: xr.Dataset) -> list[str]:
    """Return the names of the PFTs, in order."""
    return [str(name) for name in maps["pft_name"].values]


def flat_layers(maps: xr.Dataset) -> list[str]:
    """Return the variables that have one value a cell, apart from those that measure its area."""
    dims = maps["pft_fraction"].dims[1:]
    return [
        str(name)
        for name, layer in maps.data_vars.items()
        if layer.dims == dims and layer.dtype.kind in "fiub" and name not in AREA_LAYERS
    ]
