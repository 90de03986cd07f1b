"""Conservative regridding of a maps store, block by block on the workers.

A new cell holds the mixture of the cells that it overlaps, so its SD includes the spread between
them. Layers of all plants are weighted by area, and those of one PFT by area times its cover.
"""

import math
from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from scipy import sparse

from leafscape.geo.target_grids import Block, TargetGrid, blocks_of, source_tiles
from leafscape.io.stores import StoreWriter, Variable, open_store
from leafscape.maps.layout import (
    AREA_LAYERS,
    component_names,
    flat_layers,
    mapped_traits,
    pft_names,
    read_cells,
    read_cover,
)
from leafscape.stats.ragged_mixtures import (
    Components,
    condense,
    match_moments,
    natural_moments,
    ratio,
    solve_quantile,
)

if TYPE_CHECKING:
    from leafscape.engine.context import Context

KIND = "regridded"
_BLOCK_DEGREES = 40
_KEPT_ATTRS = ("traits", "derived_traits", "model", "resolution")


def regrid_maps(ctx: "Context", url: str, grid: TargetGrid, name: str, quantiles: bool) -> str:
    """Write the store ``name``, laid out as the maps are but on ``grid``, and return its URL."""
    maps = open_store(url, "maps", check=False)
    chunks = block_shape(grid, float(np.ptp(source_tiles(maps)[0][1].lat_bounds)))
    coords = {
        **grid.coords(),
        "pft": maps["pft"].variable,
        "pft_name": xr.Variable("pft", pft_names(maps), {"long_name": "name of the PFT"}),
    }
    names = ["pft_fraction", *flat_layers(maps)]
    for trait in mapped_traits(maps):
        names += [*component_names(trait), *([f"{trait.name}_quantile"] if quantiles else [])]
    if quantiles:
        coords["quantile"] = maps["quantile"].variable
    variables = {
        layer: Variable(grid.dims, "float32", chunks, *described)
        for layer, described in AREA_LAYERS.items()
    }
    for layer in names:
        leading, attrs = tuple(map(str, maps[layer].dims[:-2])), maps[layer].attrs
        variables[layer] = Variable(
            (*leading, *grid.dims),
            "float32",
            (*[-1] * len(leading), *chunks),
            attrs.get("units", "1"),
            attrs.get("long_name", layer),
            {key: attrs[key] for key in ("distribution", "trait_long_name") if key in attrs},
        )
    kept = {key: maps.attrs[key] for key in _KEPT_ATTRS if key in maps.attrs}
    store = ctx.create_store(name, KIND, coords=coords, variables=variables, attrs=kept)
    shared = {"url": url, "grid": grid, "store": store, "quantiles": quantiles}
    ctx.map(_write_block, blocks_of(grid.shape, chunks), "regridding", "blocks", shared=shared)
    store.finish()
    return store.url


def block_shape(grid: TargetGrid, tile_degrees: float) -> tuple[int, ...]:
    """Return the cells of one task. It spans whole tiles if it can, so that each is read once."""
    return grid.chunks(tile_degrees * max(1, _BLOCK_DEGREES // tile_degrees))


def _write_block(
    block: Block, url: str, grid: TargetGrid, store: StoreWriter, quantiles: bool
) -> None:
    layers = regrid_block(open_store(url, "maps", check=False), grid, block, quantiles)
    for name, values in layers.items():
        store.write(name, values, **dict(zip(grid.dims, block, strict=True)))


def regrid_block(
    maps: xr.Dataset, grid: TargetGrid, block: Block, quantiles: bool
) -> dict[str, np.ndarray]:
    """Return every layer on one block of ``grid``, reading one stored tile at a time."""
    shape = tuple(part.stop - part.start for part in block)
    totals = _Totals(maps, math.prod(shape), quantiles)
    for (rows, columns), cells in source_tiles(maps):
        if grid.touches(block, cells):
            totals.add(maps.isel(lat=rows, lon=columns), grid.overlaps(block, cells))
    return {
        name: values.T.reshape(*values.shape[1:], *shape)
        for name, values in totals.layers().items()
    }


class _Totals:
    """Area-weighted sums over the source cells, for each cell of a block."""

    def __init__(self, maps: xr.Dataset, cells: int, quantiles: bool) -> None:
        self.cells, self.traits, self.flat = cells, mapped_traits(maps), flat_layers(maps)
        self.levels = maps["quantile"].values if quantiles else np.empty(0)
        # An SD is mixed with the mean that it belongs to; any other layer is averaged.
        pairs = ((name, f"{name[:-3]}_mean") for name in self.flat if name.endswith("_sd"))
        self.mean_of = {sd: mean for sd, mean in pairs if mean in self.flat}
        self.area, self.mapped = np.zeros(cells), np.zeros(cells)
        self.cover = np.zeros((cells, maps.sizes["pft"]))
        self.flat_sums = {name: np.zeros((cells, 2)) for name in self.flat}
        self.moments = {trait.name: np.zeros((2, *self.cover.shape)) for trait in self.traits}
        self.guesses = {trait.name: np.zeros((cells, len(self.levels))) for trait in self.traits}
        self.components: dict[str, list[Components]] = defaultdict(list)

    def add(self, window: xr.Dataset, areas: sparse.csr_array) -> None:
        self.area += areas.sum(axis=1)
        shares, cover = read_cover(window)
        used = np.flatnonzero(shares.any(axis=1) & (areas.sum(axis=0) > 0))
        if not len(used):
            return
        areas, shares, cover = areas[:, used], shares[used], cover[used]
        self.mapped += areas.sum(axis=1)
        self.cover += areas @ cover
        flat = {name: read_cells(window, name, used) for name in self.flat}
        for name, values in flat.items():
            if name in self.mean_of:
                values = values**2 + flat[self.mean_of[name]] ** 2
            known = np.isfinite(values)
            self.flat_sums[name] += areas @ np.column_stack([np.where(known, values, 0), known])
        for trait in self.traits:
            mean, sd = (read_cells(window, name, used) for name in component_names(trait))
            for order, moment in enumerate(natural_moments(mean, sd, trait.is_log)):
                self.moments[trait.name][order] += areas @ np.where(cover > 0, cover * moment, 0)
            if len(self.levels):
                stored = read_cells(window, f"{trait.name}_quantile", used)
                self.guesses[trait.name] += areas @ trait.to_model(stored)
                self.components[trait.name].append(_components(areas, shares, mean, sd))

    def layers(self) -> dict[str, np.ndarray]:
        vegetated = self.cover.sum(axis=1)
        layers = {name: ratio(*sums.T) for name, sums in self.flat_sums.items()}
        for sd, mean in self.mean_of.items():
            layers[sd] = match_moments(layers[mean], layers[sd], is_log=False)[1]
        layers["cell_area"] = self.area
        layers["mapped_fraction"] = np.nan_to_num(ratio(self.mapped, self.area))
        layers["vegetated_fraction"] = np.nan_to_num(ratio(vegetated, self.area))
        layers["pft_fraction"] = ratio(self.cover, vegetated[:, None])
        for trait in self.traits:
            first, second = ratio(self.moments[trait.name], self.cover)
            matched = match_moments(first, second, trait.is_log)
            layers.update(zip(component_names(trait), matched, strict=True))
            if len(self.levels):
                layers[f"{trait.name}_quantile"] = trait.from_model(self._quantiles(trait.name))
        return layers

    def _quantiles(self, trait: str) -> np.ndarray:
        guesses = ratio(self.guesses[trait], self.mapped[:, None])
        if not self.components[trait]:
            return guesses
        parts = condense(self.components[trait])
        return np.column_stack(
            [
                solve_quantile(parts, self.cells, level, guess)
                for level, guess in zip(self.levels, guesses.T, strict=True)
            ]
        )


def _components(
    areas: sparse.csr_array, shares: np.ndarray, mean: np.ndarray, sd: np.ndarray
) -> Components:
    """One component for each PFT of each source cell in each new cell."""
    pairs = areas.tocoo()
    pair, pft = np.nonzero(shares[pairs.col] * pairs.data[:, None])
    source = pairs.col[pair], pft
    weight = pairs.data[pair] * shares[source]
    return condense([Components(pairs.row[pair], weight, mean[source], sd[source])])
