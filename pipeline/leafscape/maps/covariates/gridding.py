"""Climate, soil and PFT cover on the map's grid."""

import functools
import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr
from pydantic import Field, field_validator

from leafscape.engine.runner import Runner
from leafscape.engine.step import Planned, Settings
from leafscape.errors import InputError
from leafscape.geo.grid import Grid, Window
from leafscape.io.public import registry
from leafscape.maps.covariates import public_grids
from leafscape.maps.covariates.store import (
    OWN_VARIABLES,
    Covariates,
    covariate_layout,
    describe_covariates,
    open_covariates,
)
from leafscape.maps.covariates.tiles import Sources, make_tile
from leafscape.maps.covariates.user_grids import (
    GridFile,
    LayerFile,
    open_covariate,
    settle_cover,
    with_grids,
)
from leafscape.maps.pfts import COVER_FORMS, Pft, PftScheme, checked_pfts
from leafscape.maps.tiling import Layout

# Records are read on the map's grid, but on none finer than its sources or than this.
_FINEST_FOR_SITES = 0.05


class CovariatesSettings(Settings):
    """Settings of the ``covariates`` step."""

    resolution: float = Field(0.5, description="Width of the map's cells, in degrees.")
    region: list[float] | None = Field(
        None,
        description="The box to map, as south,north,west,east in degrees; with west above east it "
        "crosses the date line. Default: the globe.",
    )
    extra: list[str] = Field(
        [], description=f"Further public covariates: {', '.join(public_grids.EXTRA_COVARIATES)}."
    )
    layers: dict[str, LayerFile] = Field(
        {},
        description="Covariates to add or replace, by name: a netCDF, GeoTIFF or Zarr path, or "
        "`{file, variable, units, combine}`.",
    )
    cover: GridFile | None = Field(
        None,
        description="Your own PFT cover, such as a CTSM or ELM surface data set: a path, or "
        "`{file, variable, units}`. Default: derived from public land cover.",
    )
    pfts: list[Pft] = Field([], description="Your own PFT scheme. Default: the paper's 14.")
    zones: Literal["clm", "koppen"] = Field(
        "clm", description="The rule for climate zones, of cover and records alike."
    )
    fill_km: float = Field(
        100,
        ge=0,
        le=1000,
        description="Land that lacks a covariate takes the nearest value this far.",
    )
    public_grids: bool = Field(
        True, description="False: use only `layers` and `cover`, and download nothing."
    )

    _checked_pfts = field_validator("pfts")(checked_pfts)

    @property
    def grid(self) -> Grid:
        """The map's grid."""
        return Grid.at(self.resolution, region=self.region)

    @property
    def scheme(self) -> PftScheme:
        """The PFTs of the cover."""
        return PftScheme.declared(self.pfts)

    def public_files(self) -> list[str]:
        """The public files that will be read."""
        if not self.public_grids:
            return []
        known = [name for name in self.extra if name in public_grids.EXTRA_COVARIATES]
        cover = [] if self.cover else public_grids.COVER_FILES
        return [*public_grids.COVARIATE_FILES, *cover, *public_grids.extra_files(known)]

    def credit(self, runner: Runner) -> None:
        """Credit the public files, as a job does for its steps."""
        for name in self.public_files():
            runner.credit(registry()[name].credit)

    def described(self, grid: Grid) -> dict[str, Any]:
        """The attributes of the store on this grid."""
        built_in = list(public_grids.COVARIATES) if self.public_grids else []
        added = [n for n in dict.fromkeys([*self.extra, *self.layers]) if n not in built_in]
        zones = "cover" if self.cover else self.zones
        return describe_covariates(grid, self.scheme, built_in + added, added, zones)

    def require_usable(self, planned: Planned) -> None:
        """Open every file of the user's, and see that each PFT will have cover."""
        if not self.public_grids and (self.extra or not (self.cover and self.layers)):
            raise InputError(
                "public_grids: without them, both `cover` and `layers` are needed, and no `extra`"
            )
        if unknown := [name for name in self.extra if name not in public_grids.EXTRA_COVARIATES]:
            choices = ", ".join(public_grids.EXTRA_COVARIATES)
            raise InputError(f"extra: there is no {unknown[0]!r}. Choose from {choices}.")
        taken = {name.lower(): name for name in self.described(self.grid)["covariates"][::-1]}
        for name, layer in self.layers.items():
            if not re.fullmatch(r"[A-Za-z]\w*", name) or name in OWN_VARIABLES:
                raise InputError(
                    f"layers: {name!r} cannot name a covariate; choose another plain word"
                )
            if (spelled := taken[name.lower()]) != name:
                raise InputError(f"layers: to replace {spelled}, spell it so, not {name}")
            if planned.facts(layer.file) is None:
                with open_covariate(name, layer) as raster:
                    raster.read(slice(0, 1), slice(0, 1))
        if self.cover is None:
            if all(pft < 0 for form in COVER_FORMS for pft in self.scheme.classify(form)):
                raise InputError(
                    "pfts: land cover cannot be split among these PFTs. Give them rules "
                    "(growth_form, leaf_type, phenology, pathway, zone), or give their `cover`."
                )
        elif planned.facts(self.cover.file) is None:
            settle_cover(self.cover, self.scheme)

    def site_grid(self) -> Grid:
        """The global grid that records are read on. It does not depend on the region."""
        own = self.layers or self.cover
        finest = _FINEST_FOR_SITES if own else public_grids.HALF_DEGREE.resolution
        return Grid.at(max(self.resolution, finest))

    def layout(self, grid: Grid) -> Layout:
        """Lay out the covariates on this grid."""
        labels = public_grids.COVARIATES | {
            name: public_grids.EXTRA_COVARIATES[name][:2] for name in self.extra
        }
        for name, layer in self.layers.items():
            with open_covariate(name, layer) as raster:
                file = raster.source.rpartition("/")[2]
                labels[name] = (raster.units or "1", f"{name}, from {file}")
        return covariate_layout(self.described(grid), labels)

    def sources(self, cover: bool = True) -> Sources:
        """Read the public grids, and settle the user's cover."""
        climate = public_grids.read_monthly_climate() if self.public_grids else None
        public = [climate.covariates()] if climate else []
        public += [public_grids.under_ice(public_grids.read_soil(), public[0])] if public else []
        derived = climate if cover and self.cover is None else None
        return Sources(
            scheme=self.scheme,
            zones=self.zones,
            fill_km=self.fill_km,
            indicators=climate.zone_indicators() if climate else None,
            public=public + ([public_grids.read_extra(self.extra)] if self.extra else []),
            layers=self.layers,
            cover=settle_cover(self.cover, self.scheme) if self.cover else None,
            land_cover=public_grids.read_land_cover() if derived else None,
            life_form_shares=public_grids.read_life_form_shares(derived) if derived else None,
        )


def nothing_to_map(cause: str, grid: Grid) -> InputError:
    """The error for a grid that is left with no vegetated cell."""
    hint = "its coordinates" if grid.is_global else "`region`: south,north,west,east"
    return InputError(f"no vegetated cell has every covariate: {cause}. Check {hint}.")


def _variables(sources: Sources, grid: Grid, window: Window) -> dict[str, np.ndarray]:
    return make_tile(sources, grid, *window)[0]


def lazy_covariates(settings: CovariatesSettings, sources: Sources, grid: Grid) -> xr.Dataset:
    """Give the variables of ``covariates.zarr`` on a grid, to be made where they are read."""
    return settings.layout(grid).lazy(functools.partial(_variables, sources, grid))


def public_covariates(cover: bool = False) -> Covariates:
    """The public covariates and zones at 0.5 degrees, in memory."""
    settings = CovariatesSettings()
    lazy = lazy_covariates(settings, settings.sources(cover), settings.grid)
    return open_covariates(lazy.compute(scheduler="synchronous"))


def covariate_grids(
    resolution: float = 0.5, region: str | Sequence[float] | None = None, **settings: Any
) -> xr.Dataset:
    """Put climate, soil and the cover of each PFT on one grid.

    Parameters
    ----------
    resolution : float
        Width of a cell, in degrees.
    region : sequence of float, optional
        South, north, west and east, in degrees. Default: the globe.
    **settings
        Any other setting of the ``covariates`` step, such as ``extra``, ``layers`` or ``cover``.
        A layer or cover may be an xarray object.

    Returns
    -------
    xarray.Dataset
        The variables of ``covariates.zarr``, backed by Dask and computed only where they are read.
    """
    runner, given = Runner(), {"resolution": resolution, "region": region, **settings}
    chosen = with_grids(CovariatesSettings, runner, given)
    chosen.require_usable(Planned())
    chosen.credit(runner)
    return runner.annotated(lazy_covariates(chosen, chosen.sources(), chosen.grid))
