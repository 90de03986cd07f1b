"""Trait maps from Python: records in, and out a Dataset that is computed where it is read."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from leafscape.engine.runner import current_runner
from leafscape.engine.step import Planned
from leafscape.errors import InputError
from leafscape.geo.grid import Grid, Window
from leafscape.maps.covariates.gridding import CovariatesSettings, lazy_covariates, nothing_to_map
from leafscape.maps.covariates.store import open_covariates
from leafscape.maps.covariates.user_grids import with_grids
from leafscape.maps.mapping.stored_fits import MADE_FROM, without_records
from leafscape.maps.mapping.tiles import map_layout, map_tile
from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.fit_store import StoredFit
from leafscape.maps.models.fitting import fit_traits
from leafscape.maps.sites.join import join_sites
from leafscape.maps.tiling import Cells, Layout

_KEPT_CELLS = 300_000  # up to here, covariates take less memory than their sources
_GRID_SETTINGS = {"extra_covariates": "extra", "layers": "layers", "cover": "cover", "pfts": "pfts"}


def _cells(fit: StoredFit, covariates: xr.Dataset, layout: Layout, window: Window) -> Cells:
    tile = open_covariates(covariates).tile(*window, fit.predictors, bare=True)
    return map_tile(fit, layout, tile)


def _grids(settings: CovariatesSettings) -> tuple[xr.Dataset, xr.Dataset]:
    """The covariates for the map, and those for the records."""
    settings.require_usable(Planned())
    sources, own, sites = settings.sources(), settings.grid, settings.site_grid()

    def on(grid: Grid) -> xr.Dataset:
        lazy = lazy_covariates(settings, sources, grid)
        return lazy.compute(scheduler="threads") if np.prod(grid.shape) <= _KEPT_CELLS else lazy

    at_sites = on(sites)
    return at_sites if own.is_global and own.rows == sites.rows else on(own), at_sites


def _is_barren(grid: xr.Dataset, at_sites: xr.Dataset) -> bool:
    """Whether there is nothing to map. A grid that is not yet made is judged by the sites'."""
    if not grid["vegetated"].chunks:
        return not grid["vegetated"].any()
    if at_sites["vegetated"].chunks:
        return False
    sites, own = Grid.of(at_sites), Grid.of(grid).box
    rows = sites.y.near(own.south, own.north, sites.resolution)
    columns = sites.x.near(own.west, own.east, sites.resolution)
    return not at_sites["vegetated"][rows, columns].any()


def trait_maps(
    records: Any = None,
    *,
    traits: str | Sequence[str] | None = None,
    model: str = "pooled",
    resolution: float = 0.5,
    region: str | Sequence[float] | None = None,
    seed: int = 0,
    covariates: xr.Dataset | str | os.PathLike[str] | None = None,
    **settings: Any,
) -> xr.Dataset:
    """Fit a model to trait records, and map each trait's distribution.

    The fit is made at once, on the caller's Dask client if there is one. The maps are computed
    only where they are read, and nothing is written.

    Parameters
    ----------
    records : pandas.DataFrame, path or list of them, optional
        Tables with ``species``, ``lat``, ``lon`` and traits. Default: the public records, which
        ``"public"`` stands for in a list.
    traits : str or sequence of str, optional
        Default: each of ``sla``, ``leaf_n`` and ``leaf_p`` that the records have.
    model : str
        ``pooled``, ``random_forest``, or one of the paper's nine, such as ``spatial_narrow``.
    resolution : float
        Width of a cell, in degrees.
    region : sequence of float, optional
        South, north, west and east, in degrees. With west above east it crosses the date line.
        The fit uses the records of the whole globe all the same.
    seed : int
        Seed of the fit.
    covariates : xarray.Dataset or path, optional
        A grid to use as it is, from `covariate_grids` or a job, in place of ``resolution`` and
        ``region``. Records outside it are left out.
    **settings
        Other parameters of ``global_maps``: ``extra_covariates``, ``layers``, ``cover`` and
        ``pfts``, and those that say how to read the records, such as ``units``.

    Returns
    -------
    xarray.Dataset
        The variables of ``maps.zarr``, backed by Dask, with PFTs selected by name. Its attributes
        ``left_out`` and ``credits`` list the records that were not used, and the sources.

    Examples
    --------
    >>> maps = trait_maps(traits="sla", region=(36, 44, -10, 3))  # doctest: +SKIP
    >>> maps["sla_mean"].plot()  # doctest: +SKIP
    """
    runner = current_runner(seed)
    get_model(model)
    gridding: Mapping[str, Any] = {
        _GRID_SETTINGS[name]: settings.pop(name) for name in _GRID_SETTINGS if name in settings
    }
    if covariates is None:
        chosen = with_grids(
            CovariatesSettings, runner, {"resolution": resolution, "region": region, **gridding}
        )
        chosen.credit(runner)
        grid, at_sites = _grids(chosen)
        if _is_barren(grid, at_sites):
            cause = "a layer has no values there, or " if chosen.layers else ""
            raise nothing_to_map(f"{cause}there is no cover", chosen.grid)
    elif gridding or region is not None or resolution != 0.5:
        raise InputError("covariates: they set the resolution, region, layers, cover and PFTs")
    else:
        grid = at_sites = open_covariates(runner.locate(covariates), check=True).dataset
        for credit in grid.attrs.get("credits", "").splitlines():
            runner.credit(credit)
    sites = join_sites(records, at_sites, runner=runner, traits=traits, **settings)
    fit = without_records(fit_traits(sites, model, runner=runner))
    layout = map_layout(fit, open_covariates(grid).grid)
    maps = runner.annotated(layout.lazy(functools.partial(_cells, fit, grid, layout)))
    maps.encoding[MADE_FROM] = fit, grid
    return maps.assign_attrs(seed=seed, simulated=grid.attrs.get("simulated", 0))
