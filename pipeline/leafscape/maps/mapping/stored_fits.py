"""A fit and the grid to use it on, as maps, ensembles, scenarios and sampling all take them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from pydantic import Field

from leafscape.engine.step import Input, Planned, Settings
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.stores import find_store, open_store
from leafscape.maps.models.fit_store import StoredFit, describe_fit, read_fit
from leafscape.maps.pfts import PftScheme

MADE_FROM = "made_from"
"""Where, in their ``encoding``, maps that were made in memory keep their fit and covariates."""
Maps = xr.Dataset | str | os.PathLike[str]


class StoredFitSettings(Settings):
    """A fit, and the grid to use it on."""

    fit: Input = Field(description="The output folder of `global_maps`, or of a `trait_fit` step.")
    covariates: Input = Field(
        description="The output folder of `global_maps`, or of a `covariates` step."
    )

    def facts(self, planned: Planned) -> tuple[dict[str, Any], Mapping[str, Any]]:
        """Describe the fit and the grid, and check that it has the fit's covariates and PFTs."""
        fit = describe_fit(self.fit, planned)
        grid = planned.facts(self.covariates) or open_store(self.covariates, "covariates").attrs
        if not {"resolution", "covariates"} <= set(grid):
            raise InputError("covariates: need the folder of a `covariates` step")
        if absent := [name for name in fit["predictors"] if name not in grid["covariates"]]:
            raise InputError(
                f"covariates: the fit uses {', '.join(absent)}, which the grid lacks. Add them "
                "with `layers`, or give the `sites` step these covariates."
            )
        ours, theirs = (PftScheme.model_validate(each["scheme"]).names for each in (fit, grid))
        if ours != theirs:
            raise InputError("covariates: the cover's PFTs are not the fit's; give both one `pfts`")
        return fit, grid


def without_records(fit: StoredFit) -> StoredFit:
    """Keep only what predicting needs."""
    return replace(fit, data=None, species=[])


def used_predictors(fit: StoredFit) -> list[str]:
    """Name the covariates that a joint fit takes, in order."""
    return [fit.predictors[column] for column in fit.columns[0]]


def require_pooled(model: str, source: str, purpose: str) -> None:
    """Refuse a fit that has no joint distribution over places, PFTs and traits."""
    if model != "pooled":
        raise InputError(
            f"{files.redact(source)}: {purpose} need a fit of the pooled model, and this one is "
            f"{model}. Make the maps with model=pooled."
        )


def pooled_fit_of(maps: Maps, purpose: str) -> tuple[StoredFit, xr.Dataset, dict[str, Any]]:
    """Find the fit and covariates behind some maps, and the attributes that carry over."""
    if isinstance(maps, xr.Dataset) and any(str(name).endswith("_change_se") for name in maps):
        raise InputError(f"maps: {purpose} start from today's maps, and these are a scenario's")
    if isinstance(maps, xr.Dataset) and MADE_FROM in maps.encoding:
        (fit, covariates), source = maps.encoding[MADE_FROM], "maps"
    else:
        if not isinstance(maps, xr.Dataset):
            source = os.fspath(maps)
        else:
            store = maps.encoding.get("source")
            source = files.parent_of(files.parent_of(store)) if store else ""
            if not source or not find_store(source, "fit"):
                raise InputError(
                    "maps: need those from `trait_maps`, or the output of `global_maps`. A saved "
                    "copy of the maps does not hold their fit."
                )
        StoredFitSettings(fit=source, covariates=source).facts(Planned())
        fit, covariates = read_fit(source, data=False), open_store(source, "covariates")
    require_pooled(fit.model, source, purpose)
    attrs = (maps if isinstance(maps, xr.Dataset) else open_store(source, "fit")).attrs
    return fit, covariates, {k: attrs[k] for k in ("credits", "simulated") if k in attrs}


def cut_like(maps: Maps, made: xr.Dataset) -> xr.Dataset:
    """Keep the cells that the caller's maps have, which may be a window of those of the fit."""
    if not isinstance(maps, xr.Dataset):
        return made
    cells = {axis: maps[axis].variable for axis in ("lat", "lon") if axis in maps.coords}
    if not all(np.isin(cells[axis], made[axis]).all() for axis in cells):
        raise InputError("maps: their coordinates were changed; give them on their own grid")
    return made.sel({axis: at for axis, at in cells.items() if not at.equals(made[axis].variable)})
