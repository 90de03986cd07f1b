"""Tables that describe a pooled fit."""

from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from leafscape.maps.models.pooled.kernels.covariance import EFFECTS, FIELDS, RANGES_KM

if TYPE_CHECKING:
    from leafscape.maps.models.pooled.fitted import PooledFit

_SHARED_BY = {
    "all": "all plants",
    "group": "each group",
    "habit": "each leaf habit",
    "pft": "each PFT",
}
_EFFECT_NAMES = {
    "continent": "SD of the continental field",
    "curve": "SD of the non-linear effect of the environment",
    "line": "SD of the linear effect of the environment",
    "intercept": "SD of intercepts",
    "slope": "SD of the effects of environmental gradients",
    "position": "SD of the trend across the globe",
    "effort": "SD of the effect of survey size",
}
_FEW_REPLICATES = 10


def parameters(fit: "PooledFit") -> pd.DataFrame:
    """List each PFT's level with its interval, and the covariance parameters at their mode."""
    model, basis = fit.model, fit.model.structure.basis
    components = [(level, f"SD of the {RANGES_KM[reach]:.0f} km field") for level, reach in FIELDS]
    components += [(level, _EFFECT_NAMES[family]) for level, family in EFFECTS]
    intercepts = np.arange(basis.size)[basis.blocks["pft"]].reshape(basis.pfts, -1)[:, 0]
    rows = []

    def add(
        trait: int, part: str, name: str, value: float, sd: float = np.nan, **more: Any
    ) -> None:
        reach = ndtri(0.975) * sd
        units = "log" if fit.log_scale[trait] else "trait"
        about = {"trait": fit.traits[trait], "part": part, "parameter": name, "units": units}
        interval = {"lower": value - reach, "median": value, "upper": value + reach}
        rows.append(about | {"mean": value} | interval | more)

    for trait, (centre, scale) in enumerate(zip(model.centre, model.scale, strict=True)):
        for (level, name), sd in zip(components, model.variances.scales[:, trait], strict=True):
            add(trait, _SHARED_BY[level], name, sd * scale)
        weights = model.weights[trait * basis.size :] * scale
        for pft, column in enumerate(intercepts):
            level_of_pft, name = weights[0] + weights[column], fit.pft_names[pft]
            add(
                trait,
                name,
                "intercept",
                centre + level_of_pft[0],
                np.hypot.reduce(level_of_pft[1:]),
            )
            add(trait, name, "SD among plants", np.sqrt(model.within()[pft, trait, trait]))
    for label, (_, matrix) in zip(("plants", "means"), fit.correlations().values(), strict=True):
        for one, other in combinations(range(len(fit.traits)), 2):
            name = f"correlation of {label} with {fit.traits[other]}"
            add(one, _SHARED_BY["all"], name, matrix[one, other], units="1")
    return pd.DataFrame(rows)


def diagnostics(fit: "PooledFit") -> pd.DataFrame:
    """Give one row a trait. A search that has not converged never gets this far."""
    found = f"converged to the posterior mode, on {fit.tuned_terms:,} unit means"
    unreplicated = "; few cells have two records of a PFT, so diversity rests on the prior"
    return pd.DataFrame(
        {
            "trait": fit.traits,
            "part": _SHARED_BY["all"],
            "sites": fit.cells,
            "records": fit.records.sum(axis=1),
            "rounds": fit.rounds,
            "draws": np.nan,
            "effective_draws": np.nan,
            "note": [
                found + unreplicated * int(count < _FEW_REPLICATES) for count in fit.replicates
            ],
        }
    )
