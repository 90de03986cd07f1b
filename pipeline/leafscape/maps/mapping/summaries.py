"""What a report needs of the maps, summed tile by tile so that nothing reads them whole."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import call
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.geo.grid import Grid, Window
from leafscape.io import files
from leafscape.io.stores import StoreWriter, Variable, open_store, store_kind
from leafscape.io.tables import read_result
from leafscape.maps.covariates.store import Covariates, Tile
from leafscape.maps.layout import AREA_LAYERS, component_names, mapped_traits, potential_names
from leafscape.maps.models.fit_store import StoredFit
from leafscape.maps.pfts import PftScheme
from leafscape.maps.tiling import Cells, Layout, preview_grid, write_tile
from leafscape.stats.ragged_mixtures import match_moments, natural_moments, ratio

if TYPE_CHECKING:
    from leafscape.engine.context import Context

SPARSE = 0.1
"""Vegetation that covers less of its cell than this is sparse."""
BIOMES = (
    *("tropical savanna and farmland", "tropical forest"),
    *("temperate grass, shrubs and farmland", "temperate forest"),
    *("cold steppe and shrubland", "boreal forest"),
    "tundra",
    "desert and other sparse cover",
)
SUMMARY_OUTPUTS = {
    "means_by_pft.csv": "Each PFT's area, and the mean and SD of each trait among its plants.",
    "means_by_biome.csv": "The same for each biome, and the share that is extrapolated.",
    "preview.zarr": "Coarser maps, for the report; only if the maps are too fine for it.",
}
# By zone, the biome of open and of wooded land. CLM's arctic zone takes in much of the taiga.
_BIOME_OF = np.array([(0, 1), (2, 3), (4, 5), (6, 5)])
_WOODED = 0.4  # of the vegetation
_SPECIES_SHOWN = 4
_SITE_COLUMNS = ["trait", "lat", "lon", "records", "species"]


def _biomes(tile: Tile, scheme: PftScheme) -> np.ndarray:
    total = tile.fractions.sum(axis=1)
    trees = tile.fractions @ [pft.growth_form == ["tree"] for pft in scheme.pfts]
    wooded = (trees >= _WOODED * total).astype(int)
    return np.where(total < SPARSE, len(BIOMES) - 1, _BIOME_OF[tile.zone, wooded])


def _flat(layout: Layout) -> list[str]:
    return [name for name, each in layout.variables.items() if each.dims == layout.grid.dims]


def _paired_mean(name: str, flat: Sequence[str]) -> str | None:
    """An SD is mixed with the mean that it belongs to; any other layer is averaged."""
    mean = name.removesuffix("_sd") + "_mean"
    return mean if name.endswith("_sd") and mean in flat else None


def tile_sums(
    fit: StoredFit, layout: Layout, window: Window, tile: Tile, cells: Cells
) -> dict[str, Any]:
    """Sum a tile by area: over each PFT, each biome and, for fine maps, each preview cell."""
    held, pfts, shown = cells.held, len(fit.scheme), preview_grid(layout.grid)
    area = layout.grid.part(*window).cell_areas()[tile.mask]
    mapped = np.isfinite(held["vegetated_fraction"])
    cover = area * np.nan_to_num(held["vegetated_fraction"])
    pft, cell = np.nonzero(held["pft_fraction"] > 0)
    by_pft = {"pft_fraction": cover[cell] * held["pft_fraction"][pft, cell]}
    by_cell = [cover]
    for trait in fit.mapped_traits():
        names = component_names(trait)
        centre, spread = (held[name][pft, cell].astype(float) for name in names)
        moments = natural_moments(centre, spread, trait.is_log)
        by_pft |= {n: by_pft["pft_fraction"] * m for n, m in zip(names, moments, strict=True)}
        mean, sd = (held[f"{trait.name}_{end}"].astype(float) for end in ("mean", "sd"))
        by_cell += [cover * mean, cover * (mean**2 + sd**2)]
    inside = [held[name] for t in fit.traits if (name := f"{t.name}_applicable") in held]
    by_cell.append(cover * (1 - np.min(inside, axis=0)) if inside else cover * np.nan)
    biome = _biomes(tile, fit.scheme)[mapped]
    sums = {
        "cells": int(mapped.sum()),
        "pfts": np.array([np.bincount(pft, each, pfts) for each in by_pft.values()]),
        "biomes": np.array([np.bincount(biome, each[mapped], len(BIOMES)) for each in by_cell]),
    }
    if shown.rows == layout.grid.rows:
        return sums

    row, column = shown.locate(tile.lat, tile.lon)
    ids, group = np.unique(row * shown.shape[1] + column, return_inverse=True)
    slots, flat, weight = pft * len(ids) + group[cell], _flat(layout), area[mapped]
    preview = {
        name: np.bincount(slots, each, pfts * len(ids)).reshape(pfts, len(ids))
        for name, each in by_pft.items()
    }
    preview["mapped_fraction"] = np.bincount(group := group[mapped], weight, len(ids))
    for name in flat:
        values = held[name][mapped].astype(float)
        if paired := _paired_mean(name, flat):
            values = values**2 + held[paired][mapped].astype(float) ** 2
        preview[name] = np.bincount(group, weight * values, len(ids))
    return sums | {"ids": ids, "preview": {n: v.astype(np.float32) for n, v in preview.items()}}


def map_tiles(
    ctx: "Context",
    func: Callable[..., dict[str, Any]],
    source: Covariates,
    fit: StoredFit,
    layout: Layout,
    shared: dict[str, Any],
) -> tuple[list[dict[str, Any]], StoreWriter | None]:
    """Give ``func(window, layout, **shared)`` for each tile, and the preview's store, if any."""
    windows, shared = source.busiest_first(), shared | {"layout": layout}
    mapping = partial(ctx.map, func, windows, "mapping", "tiles", shared)
    found, preview = ctx.together(call, [mapping, partial(_preview_store, ctx, fit, layout)])
    # Sums are taken in the grid's order, so that they owe nothing to how a store was compressed.
    by_corner = dict(zip([(y.start, x.start) for y, x in windows], found, strict=True))
    return [by_corner[corner] for corner in sorted(by_corner)], preview


def _means(fit: StoredFit, sums: np.ndarray) -> pd.DataFrame:
    """A table from the sums of area and of each trait's two moments."""
    table = {"million_km2": sums[0] / 1e6}
    for trait, first, second in zip(fit.mapped_traits(), sums[1::2], sums[2::2], strict=False):
        moments = match_moments(ratio(first, sums[0]), ratio(second, sums[0]), is_log=False)
        table[f"{trait.name}_mean"], table[f"{trait.name}_sd"] = moments
    return pd.DataFrame(table)


def write_summaries(
    ctx: "Context",
    fit: StoredFit,
    layout: Layout,
    tiles: Sequence[Mapping[str, Any]],
    preview: StoreWriter | None,
) -> None:
    """Write the tables of means, and fill the preview if there is one."""
    pfts, biomes = (np.sum([tile[name] for tile in tiles], axis=0) for name in ("pfts", "biomes"))
    table = _means(fit, pfts)
    table.insert(0, "pft", fit.scheme.names)
    if fit.data is not None:
        table.insert(2, "records", np.bincount(fit.data.pft + 1, minlength=len(table) + 1)[1:])
    ctx.write_table("means_by_pft.csv", table[pfts[0] > 0])
    table = _means(fit, biomes).assign(extrapolated=ratio(biomes[-1], biomes[0]))
    table.insert(0, "biome", BIOMES)
    ctx.write_table("means_by_biome.csv", table[biomes[0] > 0])
    if preview is not None:
        _write_preview(preview, fit, layout, tiles)


def _preview_store(ctx: "Context", fit: StoredFit, layout: Layout) -> StoreWriter | None:
    """Lay out the preview, if the maps are too fine for the report."""
    if (shown := preview_grid(layout.grid)).rows == layout.grid.rows:
        return None
    by_pft = [name for trait in fit.mapped_traits() for name in component_names(trait)]
    names = {*_flat(layout), "pft_fraction", *by_pft}
    variables = {
        name: replace(each, chunks=(-1,) * len(each.dims))
        for name, each in layout.variables.items()
        if name in names
    }
    about = AREA_LAYERS["mapped_fraction"]
    variables["mapped_fraction"] = Variable(shown.dims, "float32", (-1, -1), *about)
    attrs = layout.attrs | {"resolution": shown.resolution}
    return Layout("preview", shown, layout.coords, variables, attrs).create_store(ctx)


def _write_preview(
    store: StoreWriter, fit: StoredFit, layout: Layout, tiles: Sequence[Mapping[str, Any]]
) -> None:
    """A cell of the preview holds the mixture of the cells whose centres lie in it."""
    shown, flat = preview_grid(layout.grid), _flat(layout)
    ids = np.unique(np.concatenate([tile["ids"] for tile in tiles]))
    sums = {n: np.zeros((*v.shape[:-1], len(ids)), "f4") for n, v in tiles[0]["preview"].items()}
    for tile in tiles:
        own = np.searchsorted(ids, tile["ids"])
        for name, values in tile["preview"].items():
            sums[name][..., own] += values
    cover, area = sums["pft_fraction"], sums["mapped_fraction"]
    held = {name: ratio(sums[name], area) for name in flat}
    for name in flat:
        if paired := _paired_mean(name, flat):
            held[name] = match_moments(held[paired], held[name], is_log=False)[1]
    held["pft_fraction"] = ratio(cover, cover.sum(axis=0))
    for trait in fit.mapped_traits():
        names = component_names(trait)
        matched = match_moments(
            ratio(sums[names[0]], cover), ratio(sums[names[1]], cover), trait.is_log
        )
        held.update(zip(names, matched, strict=True))
    held["mapped_fraction"] = area / shown.cell_areas().take(ids)
    mask = np.isin(np.arange(np.prod(shown.shape)), ids).reshape(shown.shape)
    write_tile(store, (slice(None), slice(None)), Cells(mask, held))
    store.finish()


def record_sites(fit: StoredFit, grid: Grid) -> pd.DataFrame:
    """Count each trait's records by cell, and name a few of their species.

    Cells are half a degree wide, or the preview's if those are finer and fit into such cells.
    """
    rows = preview_grid(grid).rows
    data, grid = fit.data, Grid.at(0.5 if rows % 360 else 180 / rows)
    assert data is not None
    row, column = grid.locate(data.lat, data.lon)
    names = np.array([*(name[:80] for name in fit.species), ""], object)[data.species]
    records = pd.DataFrame({"lat": grid.lat[row], "lon": grid.lon[column], "species": names})
    tables = []
    for trait, measured in zip(data.traits, np.isfinite(data.values.T), strict=True):
        cells = records[measured]
        named = cells[cells["species"] != ""].drop_duplicates()
        shown = named.groupby(["lat", "lon"]).head(_SPECIES_SHOWN)
        species = (shown["species"] + "; ").groupby([shown["lat"], shown["lon"]]).sum()
        sites = cells.groupby(["lat", "lon"]).size().to_frame("records")
        sites["species"] = species.astype(str).str.removesuffix("; ")
        tables.append(sites.reset_index().assign(trait=trait))
    return pd.concat(tables)[_SITE_COLUMNS]


def read_preview(folder: str) -> tuple[xr.Dataset, np.ndarray]:
    """Return a step's maps at a size that suits a report, and where they have land."""
    if store_kind(preview := files.join(folder, "preview.zarr")):
        maps = open_store(preview, "preview", check=False)
        return maps, np.isfinite(maps["mapped_fraction"].values)
    maps = open_store(folder, "maps", check=False)
    return maps, np.isfinite(maps[potential_names(mapped_traits(maps)[0])[0]][0].values)


def read_record_sites(folder: str) -> pd.DataFrame:
    """Return the table that ``record_sites`` made for a step."""
    return read_result(
        folder, "record_sites.csv", dtype={"trait": str, "species": str}, na_values=[]
    )
