"""The layers of the gridded exports, read from the regridded store one block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import EllipsisType

import numpy as np
import xarray as xr

from leafscape.geo.target_grids import Block, blocks_of
from leafscape.maps.export.names import quantile_label
from leafscape.maps.layout import AREA_LAYERS, component_names, flat_layers, mapped_traits
from leafscape.maps.traits import Trait
from leafscape.stats.ragged_mixtures import match_moments, natural_moments

_CELLS_AT_ONCE = 720 * 720


@dataclass(frozen=True)
class GriddedLayer:
    """One variable of an export, on the natural scale."""

    name: str
    units: str
    long_name: str
    by_pft: bool
    read: Callable[[xr.Dataset, Block], np.ndarray]

    def blocks(self, store: xr.Dataset) -> Iterator[tuple[Block, np.ndarray]]:
        """Yield each block of the grid with its values; PFTs, if any, are the first axis."""
        cells = store["cell_area"]
        side = round(_CELLS_AT_ONCE ** (1 / cells.ndim))
        chunks = tuple(chunk * max(1, side // chunk) for chunk in cells.encoding["chunks"])
        for block in blocks_of(cells.shape, chunks):
            yield block, self.read(store, block).astype("float32")


def gridded_layers(store: xr.Dataset) -> dict[str, GriddedLayer]:
    """Return every layer by name. Each quantile has its own, as cdo skips a fourth dimension."""
    layers = [
        GriddedLayer(
            name,
            store[name].attrs["units"],
            store[name].attrs["long_name"],
            "pft" in store[name].dims,
            partial(_stored, name, ...),
        )
        for name in (*sorted(flat_layers(store)), "pft_fraction", *AREA_LAYERS)
    ]
    for trait in mapped_traits(store):
        for index, level in enumerate(store["quantile"].values):
            name, title = quantile_label(level), f"{level:g} quantile of {trait.long_name}"
            read = partial(_stored, f"{trait.name}_quantile", index)
            layers.append(GriddedLayer(f"{trait.name}_{name}", trait.units, title, False, read))
        for order, (name, title) in enumerate((("mean", "mean"), ("sd", "standard deviation"))):
            title, read = f"{title} of {trait.long_name} by PFT", partial(_by_pft, trait, order)
            layers.append(GriddedLayer(f"{trait.name}_pft_{name}", trait.units, title, True, read))
    return {layer.name: layer for layer in layers}


def _stored(name: str, index: int | EllipsisType, store: xr.Dataset, block: Block) -> np.ndarray:
    return store.variables[name][(index, *block)].values


def _by_pft(trait: Trait, order: int, store: xr.Dataset, block: Block) -> np.ndarray:
    mean, sd = (_stored(name, ..., store, block).astype(float) for name in component_names(trait))
    return match_moments(*natural_moments(mean, sd, trait.is_log), is_log=False)[order]
