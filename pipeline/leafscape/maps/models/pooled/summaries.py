"""Tables that describe a pooled fit."""

from collections.abc import Sequence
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


def components() -> list[tuple[str, str]]:
    """Say who shares each variance component, and what it is."""
    fields = [(level, f"SD of the {RANGES_KM[reach]:.0f} km field") for level, reach in FIELDS]
    effects = [(level, _EFFECT_NAMES[family]) for level, family in EFFECTS]
    return [(_SHARED_BY[level], name) for level, name in fields + effects]


def coordinates(fit: "PooledFit", covariates: Sequence[str]) -> dict[str, list[str]]:
    """Label the dimensions of the stored model."""
    structure = fit.model.structure
    columns = structure.basis.names(covariates, fit.pft_names)
    weights = [f"{trait}: {column}" for trait in fit.traits for column in columns]
    weights += [f"bias {index + 1}" for index in range(structure.biases)]
    names = [
        f"{name.removeprefix('SD of ').removeprefix('the ')}, {part}" for part, name in components()
    ]
    return {"component": names, "weight": weights, "other_weight": weights}


def parameters(fit: "PooledFit") -> pd.DataFrame:
    """List each PFT's level with its interval, and the covariance parameters at their mode."""
    model, basis = fit.model, fit.model.structure.basis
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
        for (part, name), sd in zip(components(), model.variances.scales[:, trait], strict=True):
            add(trait, part, name, sd * scale)
        own = slice(trait * basis.size, (trait + 1) * basis.size)
        weights = np.column_stack([model.weights[own], model.weights_root[own]]) * scale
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
        if blend := fit.trees.get(fit.traits[trait]):
            for whom, weight in ("each PFT", blend.pft_weight), ("the cell", blend.cell_weight):
                add(trait, _SHARED_BY["all"], f"weight of the trees for {whom}", weight, units="1")
    for label, (_, matrix) in zip(("plants", "means"), fit.correlations().values(), strict=True):
        for one, other in combinations(range(len(fit.traits)), 2):
            name = f"correlation of {label} with {fit.traits[other]}"
            add(one, _SHARED_BY["all"], name, matrix[one, other], units="1")
    return pd.DataFrame(rows)


def diagnostics(fit: "PooledFit") -> pd.DataFrame:
    """Give one row a trait. A search that has not converged never gets this far."""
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
                f"converged to the posterior mode, on {terms:,} unit means"
                + unreplicated * int(count < _FEW_REPLICATES)
                for terms, count in zip(fit.tuned_terms, fit.replicates, strict=True)
            ],
        }
    )
