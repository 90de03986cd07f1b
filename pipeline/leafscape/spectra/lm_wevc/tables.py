"""The tables that describe a local model and compare it with its rivals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from leafscape.spectra.lm_wevc.environment import Environment, Variable
from leafscape.spectra.lm_wevc.fitting import MODELS, Trial
from leafscape.spectra.lm_wevc.kernels.weighting import SIGNIFICANCE
from leafscape.spectra.lm_wevc.strata import WEIGHTED, Strata
from leafscape.spectra.validation.kernels.errors import rmse_gain
from leafscape.spectra.validation.problems import Problem
from leafscape.stats.seeds import generator

_NAMED_CATEGORIES = 3
NEAR = 10.0  # nm
# The absorption features that the paper checks its bands against (after Curran 1989).
FEATURES = {
    "chlorophyll": (430, 460, 640, 660),
    "protein": (910, 1020, 1510, 1690, 1940, 1980, 2060, 2130, 2180, 2240, 2300, 2350),
    "lignin": (1120, 1200, 1420, 1450, 1690, 1940),
    "cellulose": (1200, 1490, 1540, 1780, 1820, 1940, 2100, 2270, 2280, 2340, 2350),
    "starch": (
        *(970, 990, 1200, 1450, 1530, 1540, 1580, 1690, 1780, 1900),
        *(1940, 1960, 2000, 2080, 2100, 2250, 2270, 2280, 2320),
    ),
    "oil": (930, 1040, 2310),
    "water": (970, 1200, 1400, 1450, 1940),
}


def variable_table(
    environment: Environment, final: Strata, folds: Sequence[Strata]
) -> pd.DataFrame:
    """Each variable's test, fate and weight with all samples, and how many folds gave it weight."""
    rows = []
    for j, (variable, test) in enumerate(
        zip(environment.variables, final.associations, strict=True)
    ):
        rows.append(
            {
                "variable": variable.name,
                "kind": variable.kind + f", period {variable.period:.4g}" * bool(variable.period),
                "missing": int(np.isnan(environment.values[:, j]).sum()),
                "mic": test.mic,
                "mic_by_chance": test.chance,
                "p_value": test.p_value,
                "permuted": test.permuted,
                "outcome": _outcome(environment, final, j),
                "importance": final.weighting.importance[j],
                "weight": final.weighting.weights[j],
                "share_of_folds": np.mean([fold.weighting.weights[j] > 0 for fold in folds]),
            }
        )
    return pd.DataFrame(rows).sort_values(["weight", "mic"], ascending=False)


def _outcome(environment: Environment, strata: Strata, variable: int) -> str:
    weighting = strata.weighting
    if strata.associations[variable].p_value >= SIGNIFICANCE:
        return "not significant"
    if (stronger := weighting.collinear_with[variable]) >= 0:
        return f"collinear with {environment.variables[stronger].name}"
    if variable not in weighting.selected:
        return "known for too few of the same samples as stronger variables"
    return "selected" if weighting.weights[variable] > 0 else "importance not positive"


def elbow_table(final: Strata) -> pd.DataFrame:
    """The squared error of k-means by model and k."""
    rows = [
        (model, k, error, k == len(partition.clusters.centres))
        for model, partition in final.partitions.items()
        for k, error in enumerate(partition.clusters.errors, start=1)
    ]
    return pd.DataFrame(rows, columns=["model", "clusters", "squared_error", "chosen"])


def cluster_table(
    problem: Problem, environment: Environment, final: Strata, trial: Trial
) -> pd.DataFrame:
    """LM-WEVC's clusters of all samples."""
    rows = []
    if partition := final.partitions.get(WEIGHTED):
        labels = partition.labels(environment.values, training=True)
        used = np.argsort(-final.weighting.weights)[: np.count_nonzero(final.weighting.weights)]
        for cluster in np.unique(labels[labels >= 0]):
            members = labels == cluster
            parts = [
                _describe(environment.variables[j], environment.values[members, j]) for j in used
            ]
            samples, mean = (
                len(np.unique(problem.samples[members])),
                problem.observed[members].mean(),
            )
            model = "its own" if trial.models[cluster] else "global"
            rows.append((cluster + 1, samples, mean, model, "; ".join(parts)))
    return pd.DataFrame(rows, columns=["cluster", "samples", "trait_mean", "model", "environment"])


def _describe(variable: Variable, values: np.ndarray) -> str:
    if variable.kind != "categorical":
        return f"{variable.name} {values.min():.3g} to {values.max():.3g}"
    codes, counts = np.unique(values.astype(int), return_counts=True)
    names = [variable.categories[code] for code in codes[np.argsort(-counts, kind="stable")]]
    more = f" and {len(names) - _NAMED_CATEGORIES} more" * (len(names) > _NAMED_CATEGORIES)
    return f"{variable.name} {', '.join(names[:_NAMED_CATEGORIES])}{more}"


def absorbers_near(wavelength: float) -> str:
    """The compounds with a feature within 10 nm, joined by slashes."""
    near = (name for name, at in FEATURES.items() if any(abs(a - wavelength) <= NEAR for a in at))
    return "/".join(near)


def band_table(trial: Trial) -> pd.DataFrame:
    """The most important bands of each cluster's model, and of the global one."""
    names = [*map(str, range(1, len(trial.models))), "global"]
    rows = [
        (name, rank, wavelength, absorbers_near(wavelength))
        for name, model in zip(names, trial.models, strict=True)
        if model
        for rank, wavelength in enumerate(trial.wavelengths[model.bands], start=1)
    ]
    return pd.DataFrame(rows, columns=["cluster", "rank", "wavelength", "absorbers"])


def prediction_table(
    problem: Problem, split: str, tested: Sequence[np.ndarray], trials: Sequence[Trial]
) -> pd.DataFrame:
    """Every model's prediction of the rows that these trials tested, indexed by row."""
    frames = []
    for mask, trial in zip(tested, trials, strict=True):
        own_model = np.array([bool(model) for model in trial.models])[trial.labels]
        unplaced = "no clusters" if len(trial.models) == 1 else "unplaced"
        served = np.where(trial.labels < 0, unplaced, np.where(own_model, "", "small cluster"))
        columns = {"observed": problem.observed[mask], **trial.predictions, "why_global": served}
        frames.append(pd.DataFrame(columns, index=np.flatnonzero(mask)))
    frame = pd.concat(frames).sort_index()
    frame.insert(0, "sample", problem.library.labels()[problem.rows[frame.index]])
    frame.insert(0, "split", split)
    return frame


def comparison_rows(
    predictions: pd.DataFrame, units: np.ndarray, seed: int
) -> list[dict[str, Any]]:
    """LM-WEVC's gain over each rival in one split, resampling whole ``units``."""
    observed, own = predictions["observed"].to_numpy(), predictions[WEIGHTED].to_numpy()
    units, rng = units[predictions.index], generator(seed, "bootstrap")
    return [
        {"split": predictions["split"].iloc[0], "rival": rival}
        | rmse_gain(observed, own, predictions[rival].to_numpy(), units, rng)
        for rival in MODELS[1:]
    ]
