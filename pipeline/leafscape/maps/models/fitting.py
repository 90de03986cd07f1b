"""From records joined to their covariates to a fit of every trait."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from leafscape.engine.runner import Runner, ScopedRunner, current_runner
from leafscape.errors import InputError
from leafscape.io.packing import digest
from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.fit_store import StoredFit
from leafscape.maps.models.interface import FitOptions, TrainingData
from leafscape.maps.models.training import FEWEST_RECORDS, data_for, predictors_for, training_data
from leafscape.maps.sites import Sites


def _usable(
    model: str, data: TrainingData, species: list[str], runner: Runner
) -> tuple[list[str], np.ndarray]:
    """Choose the traits and records that the model can use, and list the rest."""
    needs_pft = get_model(model).needs_pft
    rows = data.pft >= 0 if needs_pft else np.ones(len(data), dtype=bool)
    counts = dict(zip(data.traits, np.isfinite(data.values[rows]).sum(axis=0), strict=True))
    traits = [trait for trait, count in counts.items() if count >= FEWEST_RECORDS]
    of_known = " of known PFT" if needs_pft else ""
    if not traits:
        found = ", ".join(f"{count} of {trait}" for trait, count in counts.items())
        hint = " Give each record a `pft`, or choose `spatial_free`." if not rows.all() else ""
        raise InputError(
            f"records: {model} needs at least {FEWEST_RECORDS} records{of_known} for a "
            f"trait, and there are {found}.{hint}"
        )
    names = np.array([*species, "record"], dtype=object)[data.species[~rows]]
    places = zip(names, data.lat[~rows], data.lon[~rows], strict=True)
    if listed := [f"{name} at {lat:g}, {lon:g}" for name, lat, lon in places]:
        runner.log(f"{len(listed):,} of {len(data):,} records have no PFT, and are left out")
        runner.leave_out("records", listed, f"{model} needs a PFT")
    for trait, count in counts.items():
        if trait not in traits:
            reason = f"not mapped: {count} records{of_known}, of {FEWEST_RECORDS} needed"
            runner.log(f"{trait} is {reason}")
            runner.leave_out("records", trait, reason)
    return traits, rows


def fit_traits(
    sites: xr.Dataset,
    model: str = "pooled",
    options: FitOptions | None = None,
    runner: Runner | None = None,
) -> StoredFit:
    """Fit a map model to every trait of some sites.

    Parameters
    ----------
    sites : xarray.Dataset
        Records joined to their covariates: the variables of ``sites.zarr``.
    model : str
        ``pooled``, ``random_forest``, or ``categorical_``, ``linear_`` or ``spatial_`` followed
        by ``free``, ``broad`` or ``narrow``.
    options : FitOptions, optional
        Neighbours, shards, priors and the seed. Default: the model's own, and the runner's seed.
    runner : Runner, optional
        Where the work runs, and what was left out is listed. Default: the caller's Dask client,
        or else threads.

    Returns
    -------
    StoredFit
        The fit, which predicts at any points, and the records that it used.

    Raises
    ------
    InputError
        If no trait has enough records for this model.
    """
    runner, model = runner or current_runner(), model.lower()
    options, chosen = options or FitOptions(seed=runner.seed), get_model(model)
    joined = Sites(sites.compute())
    data = training_data(joined, [chosen])
    traits, rows = _usable(model, data, joined.species_names, runner)
    fits, used = [], []
    for group in [traits] if chosen.joint else [[trait] for trait in traits]:
        used.append(predictors_for(joined, chosen, group))
        own = data_for(chosen, data, group, used[-1])
        # A step reuses any fit whose own data have not changed.
        key = digest([model, options, own])
        fit = partial(chosen.fit, own, options, ScopedRunner(runner, key))
        fits.append(runner.remember(key, fit, keep=True))

    predictors = list(dict.fromkeys(name for names in used for name in names))
    return StoredFit(
        model=model,
        traits=[joined.traits[trait] for trait in traits],
        scheme=joined.scheme,
        predictors=predictors,
        fits=fits,
        columns=[[predictors.index(name) for name in names] for names in used],
        data=replace(data, cover=None).take(rows).using(predictors).select(traits),
        species=joined.species_names,
        without_pft=int((~rows).sum()),
    )
