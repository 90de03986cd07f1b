"""Whole maps drawn from a pooled fit's posterior."""

import functools
from dataclasses import replace

import numpy as np
import xarray as xr
from pydantic import Field

from leafscape.engine.step import Settings
from leafscape.geo.grid import Grid, Window
from leafscape.io.stores import Variable
from leafscape.maps.covariates.store import open_covariates
from leafscape.maps.layout import component_names, potential_names
from leafscape.maps.mapping.stored_fits import Maps, cut_like, pooled_fit_of, used_predictors
from leafscape.maps.mapping.tiles import tile_points
from leafscape.maps.models.fit_store import StoredFit
from leafscape.maps.models.pooled.ensemble import draw_members
from leafscape.maps.tiling import Cells, Layout, grid_attrs, land_cells, pft_coords

COVER = ("pft_fraction", "vegetated_fraction")
_MOST_MEMBERS_IN_TASK, _TASK_BYTES = 10, 300e6


class Members(Settings):
    """What to draw."""

    members: int = Field(20, ge=1, le=100_000, description="How many maps to draw.")
    by_pft: bool = Field(True, description="Also store each PFT's mean, as land models need.")

    def member_bytes(self, grid: Grid, traits: int, pfts: int) -> float:
        """Bytes of one member in the fullest tile, allowing for up to three derived traits."""
        traits += min(traits * (traits - 1) // 2, 3)
        return 4 * land_cells(grid)[1] * (traits + 1) * (1 + 2 * pfts * self.by_pft)

    def batches(self, member_bytes: float) -> list[range]:
        """The members that are drawn, and stored, together."""
        size = max(min(int(_TASK_BYTES / member_bytes), _MOST_MEMBERS_IN_TASK), 1)
        return [range(self.members)[i : i + size] for i in range(0, self.members, size)]


def ensemble_layout(fit: StoredFit, grid: Grid, settings: Members) -> tuple[Layout, list[range]]:
    """Declare what an ensemble holds, and give its batches of members."""
    batches = settings.batches(settings.member_bytes(grid, len(fit.traits), len(fit.scheme)))
    sizes = {"member": len(batches[0]), "pft": -1}

    def declare(units: str, long_name: str, *leading: str) -> Variable:
        chunks = (*(sizes[dim] for dim in leading), grid.tile, grid.tile)
        return Variable((*leading, *grid.dims), "float32", chunks, units, long_name)

    variables = {
        "pft_fraction": declare("1", "share of the vegetation in each PFT", "pft"),
        "vegetated_fraction": declare("1", "share of the cell that the PFTs cover"),
    }
    whole, outputs = {}, fit.fits[0].outputs()
    for trait in fit.mapped_traits():
        text, inner = trait.long_name or trait.name, "1" if trait.is_log else trait.units
        scale = f"natural log of {text} in {trait.units}" if trait.is_log else text
        mean_name, sd_name = component_names(trait)
        about = {"distribution": trait.distribution, "trait_long_name": text}
        mean = declare(trait.units, f"mean of {text}", "member")
        variables[f"{trait.name}_mean"] = replace(mean, attrs=about)
        if settings.by_pft:
            variables[mean_name] = declare(inner, f"mean of {scale}", "member", "pft")
            variables[potential_names(trait)[0]] = declare(
                inner, f"mean of {scale}, were each PFT to grow here", "member", "pft"
            )
            among = f"standard deviation of {scale} among a PFT's plants in a cell"
            variables[sd_name] = Variable(("pft",), "float32", (-1,), inner, among)
            whole[sd_name] = np.sqrt(outputs[trait.name].within).astype(np.float32)
    numbers = np.arange(settings.members, dtype=np.int32)
    members = ("member", numbers, {"standard_name": "realization", "units": "1"})
    coords = pft_coords(fit.scheme) | {"member": members}
    attrs = grid_attrs(grid) | {"traits": [trait.name for trait in fit.mapped_traits()]}
    return Layout("ensemble", grid, coords, variables, attrs, whole), batches


def draw_tile(
    fit: StoredFit,
    covariates: str | xr.Dataset,
    by_pft: bool,
    seed: int,
    members: range,
    window: Window,
) -> Cells:
    """Draw some members on one tile."""
    tile = open_covariates(covariates).tile(*window, used_predictors(fit), bare=by_pft)
    points, total = tile_points(tile), tile.fractions.sum(axis=1)
    drawn = draw_members(fit.fits[0], points, seed, members, by_pft)
    bare, absent = (np.where(each > 0, 0, np.nan).astype("f4") for each in (total, points.cover.T))
    held = {"pft_fraction": points.cover.T + bare, "vegetated_fraction": total.clip(0, 1) + bare}
    for trait in fit.mapped_traits():
        pixel, pfts = drawn.pop(trait.name)
        held[f"{trait.name}_mean"] = pixel.T + bare
        if by_pft:
            every = held[potential_names(trait)[0]] = np.ascontiguousarray(pfts.T)
            held[component_names(trait)[0]] = every + absent
    return Cells(tile.mask, held)


def map_ensemble(
    maps: Maps, members: int = 20, *, by_pft: bool = True, seed: int = 0
) -> xr.Dataset:
    """Draw whole maps that the records allow, coherent across space, PFTs and traits.

    Parameters
    ----------
    maps : xarray.Dataset or path
        Maps of the pooled model from `trait_maps`, a window cut from them, or the output folder
        of ``global_maps``.
    members : int
        How many to draw. A member depends on the seed and on its own number alone.
    by_pft : bool
        Whether to give each PFT's mean too.
    seed : int
        Seed of the draws.

    Returns
    -------
    xarray.Dataset
        The variables of ``ensemble.zarr``, backed by Dask and computed only where they are read.
    """
    settings = Members.checked(members=members, by_pft=by_pft)
    fit, covariates, attrs = pooled_fit_of(maps, "ensembles")
    layout, batches = ensemble_layout(fit, open_covariates(covariates).grid, settings)
    draw = functools.partial(draw_tile, fit, covariates, settings.by_pft, seed)
    return cut_like(maps, layout.lazy(draw, member=batches)).assign_attrs(attrs, seed=seed)
