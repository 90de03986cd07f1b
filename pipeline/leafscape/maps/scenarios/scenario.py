"""A pooled fit's maps under other climate, soil or cover."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import Field

from leafscape.engine.runner import Runner, current_runner
from leafscape.engine.step import Input, Settings
from leafscape.errors import InputError
from leafscape.geo.grid import Grid, Window
from leafscape.io.rasters import dataset_raster
from leafscape.maps.covariates import public_grids
from leafscape.maps.covariates.public_grids import Fields
from leafscape.maps.covariates.store import Covariates, Tile, open_covariates
from leafscape.maps.covariates.user_grids import (
    GridFile,
    LayerFile,
    built_in_units,
    open_covariate,
    open_cover,
    settle_cover,
    with_grids,
)
from leafscape.maps.mapping.stored_fits import Maps, cut_like, pooled_fit_of, used_predictors
from leafscape.maps.mapping.tiles import map_layout, map_tile
from leafscape.maps.models.fit_store import StoredFit
from leafscape.maps.scenarios import cmip, kernels
from leafscape.maps.tiling import Cells, Layout

BEYOND = "covariates_beyond_range"
TEMPERATURES = ("mxT", "miT", "myT", "mTwq")
MOISTURES = ("pre", "MI")
_DERIVED = ("MI", "dg0", "wet")
_SCALED = ("pre", "MI", "wet", "rad")  # these follow the climate by a ratio, and others by a sum
# Where the covariates have no months behind them: the rise of evapotranspiration for each degree.
_DEMAND_PER_DEGREE = 1.03
_FILL_KM = 100
_SAMPLED_CELLS = 2000
_MOST_RATIO = 5  # between the usual values of a layer and of the covariate that it replaces
_MOST_WARMING = 30
_POSSIBLE = {
    "degC": (-90, 60),
    "count": (0, 366),
    "percent": (0, 100),
    "pH": (2, 11),
}


class Scenario(Settings):
    """What changes. Layers are replaced first, then the climate is changed, scaled and shifted."""

    climate: list[Input] = Field(
        [],
        description="CMIP files of a scenario, or folders of them, with any of "
        f"{', '.join(cmip.VARIABLES)}.",
    )
    historical: list[Input] = Field([], description="The same model's files for the past.")
    years: list[Annotated[int, Field(ge=0, le=100_000)]] | None = Field(
        None,
        min_length=2,
        max_length=2,
        description="The first and last year of `climate` to use. Default: all of it.",
    )
    warming: float = Field(
        0, ge=-_MOST_WARMING, le=_MOST_WARMING, description="Degrees C added to every month."
    )
    rainfall: float = Field(
        1, ge=0, le=10, description="Factor on each month's rain: 0.9 is a tenth drier."
    )
    shift: dict[str, float] = Field({}, description="Amounts added to covariates, by name.")
    scale: dict[str, float] = Field({}, description="Factors on covariates, by name.")
    layers: dict[str, LayerFile] = Field(
        {},
        description="Covariates to replace, by name: a netCDF, GeoTIFF or Zarr path, or "
        "`{file, variable, units, combine}`. Stated units are converted.",
    )
    cover: GridFile | None = Field(
        None, description="PFT cover to replace the grid's, in any form that `covariates` takes."
    )

    def require_known(self, names: Sequence[str]) -> None:
        """Refuse a change that the model would not notice."""
        changed = {"shift": [*self.shift], "scale": [*self.scale], "layers": [*self.layers]}
        for setting, chosen in changed.items():
            if unknown := [name for name in chosen if name not in names]:
                raise InputError(
                    f"{setting}: the fit does not use {unknown[0]!r}. It uses {', '.join(names)}."
                )
        for setting, wanted, targets in (
            ("warming", self.warming != 0, (*TEMPERATURES, "MI", "dg0")),
            ("rainfall", self.rainfall != 1, (*MOISTURES, "wet")),
            ("climate", bool(self.climate), (*TEMPERATURES, *_SCALED, "dg0")),
        ):
            if wanted and not set(targets) & set(names):
                raise InputError(
                    f"{setting}: the fit uses none of {', '.join(targets)}. Change one of "
                    f"{', '.join(names)} with `shift` or `scale`."
                )
        if not self.climate and (self.historical or self.years):
            raise InputError("climate: `historical` and `years` need the scenario's files too")
        if self.years and self.years[0] > self.years[1]:
            raise InputError(f"years: need first,last, not {self.years[0]},{self.years[1]}")

    def needs_months(self, names: Sequence[str], gridded: Mapping[str, Any]) -> bool:
        """Whether the change is worked out on the observed months of the public climate."""
        built_in = gridded["zones"] != "simulated" and {*_DERIVED} & {*names} - {*gridded["added"]}
        return bool(self.climate or (built_in and (self.warming or self.rainfall != 1)))

    def require_possible(self, source: Covariates) -> None:
        """Refuse a layer whose values cannot be those of the covariate that it replaces."""
        if not self.layers:
            return
        grid, rng = source.grid, np.random.default_rng(0)
        for name, layer in self.layers.items():
            units = _units(source, name)
            with open_covariate(name, layer, units) as raster:
                row, column = grid.locate(raster.lat, raster.lon)
                near = [at[at >= 0] for at in (row, column)]
                if not all(map(len, near)):
                    raise InputError(f"layers.{name}: {raster.source} lies outside the maps")
                row, column = (rng.choice(at, _SAMPLED_CELLS) for at in near)
                old = dataset_raster(source.dataset, name).sample(grid.lat[row], grid.lon[column])
                land = np.isfinite(old[:, 0])
                new = raster.sample(grid.lat[row[land]], grid.lon[column[land]])[:, 0]
            old, new = old[land, 0][np.isfinite(new)], new[np.isfinite(new)]
            if len(new) and _impossible(name, units, old, new):
                raise InputError(
                    f"layers.{name}: {raster.source} cannot be {name}: its values lie about "
                    f"{np.median(new):.4g}, from {new.min():.4g} to {new.max():.4g}, where {name} "
                    f"is now about {np.median(old):.4g} ({units}). Give its `units`, and check "
                    "`variable` and `combine`."
                )


def _units(source: Covariates, name: str) -> str:
    """A covariate's units. A layer that stated none has those of the built-in one it replaced."""
    stated = source.dataset[name].attrs["units"]
    return built_in_units(name) or stated if stated == "1" else stated


def _impossible(name: str, units: str, old: np.ndarray, new: np.ndarray) -> bool:
    if units == "degC" and abs(np.median(new - old)) > _MOST_WARMING:
        return True
    amount = units != "degC" and old.min() >= 0
    reach = 3 * np.ptp(old) + _MOST_RATIO * np.abs(old).max()
    usual = (
        0 if amount and name in public_grids.COVARIATES else old.min() - reach,
        old.max() + reach,
    )
    low, high = _POSSIBLE.get(name) or _POSSIBLE.get(units) or usual
    # The covariate itself may be a user's, in other units than the built-in one.
    if ((new < min(low, old.min())) | (new > max(high, old.max()))).mean() > 0.05:
        return True
    return amount and not old.mean() / _MOST_RATIO <= new.mean() <= old.mean() * _MOST_RATIO


def _climate_change(settings: Scenario, runner: Runner) -> tuple[Fields, str]:
    """What the change does to each climate covariate, and where it comes from."""
    observed, change, outside, origin = public_grids.read_monthly_climate(), {}, False, ""
    if settings.climate:
        runs = cmip.plan_series(settings.climate, settings.historical, settings.years, runner)
        whole = kernels.model_change(*(cmip.monthly_means(series, runner) for series in runs))
        outside = np.any([np.isnan(each).any(axis=0) for each in whole.values()], axis=0)
        change = {name: each.reshape(12, -1)[:, observed.cells] for name, each in whole.items()}
        future, past = ("{}-{}".format(*cmip.years_of(series)[[0, -1]]) for series in runs)
        names = ", ".join(dict.fromkeys(series.variable for series in runs[0]))
        model = " ".join(filter(None, (runs[0][-1].model, runs[0][-1].experiment)))
        origin = f"the change in {names} of {model or 'the climate model'} from {past} to {future}"
    months = kernels.changed_months(
        observed.monthly, observed.lat, change, settings.warming, settings.rainfall
    )
    before, after = observed.covariates(), replace(observed, monthly=months).covariates()
    for name, old, new in zip(before.names, before.values, after.values, strict=True):
        new[:] = (new + 1e-9) / (old + 1e-9) if name in _SCALED else new - old
    return Fields(after.names, np.where(outside, np.nan, after.everywhere().values)), origin


@dataclass(frozen=True)
class Change:
    """A scenario with its files settled, ready to be applied to any tile."""

    settings: Scenario
    units: dict[str, str]  # of the fit's covariates, in order
    climate: Fields | None = None
    origin: str = ""

    @classmethod
    def of(cls, settings: Scenario, fit: StoredFit, source: Covariates, runner: Runner) -> "Change":
        """Check the user's files, and work out the change of climate."""
        names = used_predictors(fit)
        settings.require_known(names)
        settings.require_possible(source)
        if settings.cover:
            settings = settings.model_copy(
                update={"cover": settle_cover(settings.cover, fit.scheme)}
            )
        units = {name: _units(source, name) for name in names}
        if not settings.needs_months(names, source.dataset.attrs):
            return cls(settings, units)
        return cls(settings, units, *_climate_change(settings, runner))

    def _by_climate(self, tile: Tile, edges: tuple[np.ndarray, np.ndarray]) -> dict[str, Any]:
        """Each climate covariate's ratio or difference."""
        warming, rainfall = self.settings.warming, self.settings.rainfall
        if self.climate is None:
            moisture = {"pre": rainfall, "MI": rainfall / _DEMAND_PER_DEGREE**warming}
            return dict.fromkeys(TEMPERATURES, warming) | moisture
        changes = self.climate.raster().regrid(*edges, smooth=True)[:, tile.mask]
        return dict(zip(self.climate.names, changes, strict=True))

    def apply(self, tile: Tile, fit: StoredFit, grid: Grid) -> Tile:
        """Give the cells of ``grid`` under the scenario; NaN where a file has no value."""
        if not len(tile.lat):
            return tile
        settings, edges = self.settings, grid.edges()
        covariates, fractions = tile.covariates.copy(), tile.fractions
        climate = self._by_climate(tile, edges)
        for (name, units), values in zip(self.units.items(), covariates.T, strict=True):
            if name in settings.layers:
                with open_covariate(name, settings.layers[name], units) as raster:
                    values[:] = raster.regrid(*edges, smooth=True)[0][tile.mask]
                    gaps = np.isnan(values)
                    values[gaps] = raster.sample(tile.lat[gaps], tile.lon[gaps], _FILL_KM)[:, 0]
            if name in climate:
                values[:] = values * climate[name] if name in _SCALED else values + climate[name]
            values[:] = values * settings.scale.get(name, 1) + settings.shift.get(name, 0)
        if settings.cover is not None:
            with open_cover(settings.cover, fit.scheme) as raster:
                shares = raster.regrid(*edges, gaps_are_zero=True)[:, tile.mask].T
            # A change needs a present to differ from, so bare land stays unmapped.
            fractions = shares * tile.fractions.any(axis=1, keepdims=True).astype(float)
        return replace(tile, covariates=covariates, fractions=fractions)


def scenario_layout(fit: StoredFit, grid: Grid, change: Change) -> Layout:
    """Declare what a scenario's maps hold."""
    layout = map_layout(fit, grid)
    variables = layout.variables
    for trait in fit.mapped_traits():
        like, text = variables[f"{trait.name}_sd"], trait.long_name or trait.name
        variables[f"{trait.name}_change"] = replace(like, long_name=f"change in mean {text}")
        about = f"uncertainty of the change in mean {text}"
        variables[f"{trait.name}_change_se"] = replace(like, long_name=about)
    about = "number of covariates outside the range of the records"
    variables[BEYOND] = replace(variables["vegetated_fraction"], long_name=about)
    layout.attrs.update({"climate": change.origin} if change.origin else {})
    return layout


def scenario_tile(
    fit: StoredFit, covariates: str | xr.Dataset, change: Change, layout: Layout, window: Window
) -> tuple[Cells, Tile, Tile, int]:
    """Map a tile. Also give its land before and after, and the vegetated cells that were lost."""
    before = open_covariates(covariates).tile(*window, list(change.units), bare=True)
    after = change.apply(before, fit, layout.grid.part(*window))
    known = np.isfinite(after.covariates).all(axis=1)
    lost = int(before.fractions[~known].any(axis=1).sum())
    before, after = before.take(known), after.take(known)
    cells = map_tile(fit, layout, after, before)
    beyond = np.count_nonzero(beyond_range(fit, after), axis=1)
    cells.held[BEYOND][:] = np.where(after.fractions.any(axis=1), beyond, np.nan)
    return cells, before, after, lost


def beyond_range(fit: StoredFit, tile: Tile) -> np.ndarray:
    """Mark, as (cell, covariate), the values outside the range of the records."""
    return fit.fits[0].model.structure.basis.excess(tile.covariates) != 0


def _cells(*given: Any) -> Cells:
    return scenario_tile(*given)[0]


def _sources(given: Any, runner: Runner) -> list[cmip.Source]:
    listed = [] if given is None else given if isinstance(given, list | tuple) else [given]
    return [
        each.to_dataset() if isinstance(each, xr.DataArray) else runner.locate(each)
        for each in listed
    ]


def map_scenario(maps: Maps, **changes: Any) -> xr.Dataset:
    """Map traits under other climate, soil or cover, with no refit.

    Parameters
    ----------
    maps : xarray.Dataset or path
        Maps of the pooled model from `trait_maps`, a window cut from them, or the output folder
        of ``global_maps``.
    **changes
        The settings of the ``map_scenario`` step: ``climate``, ``historical`` and ``years`` for
        CMIP files; ``warming`` and ``rainfall``; ``shift``, ``scale``, ``layers`` and ``cover``.
        Any of those files may be an xarray object.

    Returns
    -------
    xarray.Dataset
        Whole trait maps, with ``TRAIT_change`` and ``TRAIT_change_se``, backed by Dask and
        computed only where they are read.
    """
    runner = current_runner()
    runs = {name: _sources(changes.pop(name, None), runner) for name in ("climate", "historical")}
    settings = with_grids(Scenario, runner, changes).model_copy(update=runs)
    fit, covariates, attrs = pooled_fit_of(maps, "scenarios")
    source = open_covariates(covariates)
    change = Change.of(settings, fit, source, runner)
    layout = scenario_layout(fit, source.grid, change)
    lazy = layout.lazy(functools.partial(_cells, fit, covariates, change, layout))
    return runner.annotated(cut_like(maps, lazy)).assign_attrs(attrs)
