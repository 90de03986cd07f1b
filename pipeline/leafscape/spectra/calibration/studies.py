"""Learning curves, and the reduction of an index to its leading compounds."""

from typing import Any

import numpy as np
import pandas as pd

from leafscape.engine.runner import Runner
from leafscape.spectra.calibration import kernels
from leafscape.spectra.calibration.cross_validation import Target, predict_held_out, treat
from leafscape.spectra.calibration.plain_pls import PlsFit
from leafscape.spectra.models.applying import compounds_of
from leafscape.spectra.pls.kernels.pls import fit_pls
from leafscape.spectra.pretreat.kernels.recipes import learns
from leafscape.spectra.validation.kernels.folds import codes, parsimonious, rows_by_fold
from leafscape.spectra.validation.problems import Problem
from leafscape.stats.scores import rmse
from leafscape.stats.seeds import generator

SET_ASIDE_FOLDS = 3
MOST_DEVELOPMENT_SAMPLES = 1000
_FEWEST_COMPOUNDS = 3


def learning_curves(
    runner: Runner, problems: list[Problem], fits: list[PlsFit], factors: int, step: int | None
) -> pd.DataFrame:
    """RMSEP by size of calibration set and factors, pooled over a few set-aside folds."""
    tasks = []
    for number, problem in enumerate(problems):
        first_rows = np.unique(problem.samples, return_index=True)[1]
        per_fold = np.bincount(problem.folds.outer[first_rows])
        # A fold with most of the samples would leave too few to draw from.
        usable = np.flatnonzero(2 * per_fold <= per_fold.sum())
        folds = usable[np.argsort(-per_fold[usable], kind="stable")][:SET_ASIDE_FOLDS]
        fewest = min(per_fold.sum() - per_fold[folds].max(initial=0), MOST_DEVELOPMENT_SAMPLES)
        if len(sizes := kernels.learning_sizes(int(fewest), step)) > 1:
            tasks += [
                (number, fits[number].predictor.recipe, fold, sizes) for fold in folds.tolist()
            ]
    if not tasks:
        return pd.DataFrame()
    shared = {"problems": problems, "factors": factors, "seed": runner.seed}
    parts = runner.map(_learn, tasks, "learning curves", "set-aside folds", shared)
    keys = ["trait", "selection", "test", "samples", "factors"]
    sums = pd.concat(parts).groupby(keys, sort=False).sum()
    return np.sqrt(sums["squares"] / sums["count"]).rename("rmse").reset_index()


def _learn(
    task: tuple[int, str, int, list[int]], problems: list[Problem], factors: int, seed: int
) -> pd.DataFrame:
    number, recipe, fold, sizes = task
    problem, rng = problems[number], generator(seed, "learning curves", fold)
    aside = problem.folds.outer == fold
    pool = np.sort(rng.permutation(np.unique(problem.samples[~aside]))[:MOST_DEVELOPMENT_SAMPLES])
    development = np.isin(problem.samples, pool)
    raw = problem.read()
    spectra = treat(problem, recipe, training=development, spectra=raw).spectra
    means = pd.DataFrame(spectra[development]).groupby(problem.samples[development]).mean()
    picks = {
        "select": kernels.selected_sets(means.to_numpy(), sizes),
        "random": kernels.random_sets(len(pool), sizes, rng),
    }
    frames = []
    for selection, sets in picks.items():
        for picked in sets:
            training = np.isin(problem.samples, pool[picked])
            if learns(recipe):
                spectra = treat(problem, recipe, training=training, spectra=raw).spectra
            model = fit_pls(spectra[training], problem.observed[training], factors)
            squares = (model.predict(spectra)[:, :, 0] - problem.observed[:, None]) ** 2
            for test, rows in {"split_off": development & ~training, "set_aside": aside}.items():
                names = {"trait": problem.trait, "selection": selection, "test": test}
                sums = {"squares": squares[rows].sum(axis=0), "count": rows.sum()}
                size = {"samples": len(picked), "factors": np.arange(1, factors + 1)}
                frames.append(pd.DataFrame({**names, **size, **sums}))
    return pd.concat(frames)


def reduce_indices(
    runner: Runner, problems: list[Problem], fits: list[PlsFit], factors: int, count: int | None
) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """For each trait that sums several compounds: their loadings, and both indices' errors."""
    tasks = []
    for problem, fit in zip(problems, fits, strict=True):
        names = compounds_of(problem.library, problem.trait)
        cells = np.unique(problem.folds.cell[~_set_aside(problem)])
        if len(names) >= _FEWEST_COMPOUNDS and len(cells) > 1:
            values = np.column_stack([problem.library.numbers(name) for name in names])
            tasks.append((Target(problem, values[problem.rows]), names, fit.predictor.recipe))
    shared = {"factors": factors, "count": count}
    return runner.map(_reduce, tasks, "reducing indices", "indices", shared) if tasks else []


def _set_aside(problem: Problem) -> np.ndarray:
    return problem.folds.outer < max(1, problem.folds.count // 3)


def _reduce(
    task: tuple[Target, list[str], str], factors: int, count: int | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Choose the compounds and factors on about two thirds of the folds, and test on the rest."""
    target, names, recipe = task
    problem, raw = target.problem, target.problem.read()
    aside = _set_aside(problem)
    training = np.flatnonzero(~aside)
    spectra = treat(problem, recipe, training=training, spectra=raw).spectra
    joint = fit_pls(spectra[training], target.traits[training], kernels.LOADING_FACTORS)
    shares, kept = kernels.leading_compounds(joint, count)
    loadings = joint.y_loadings * np.sqrt(joint.score_squares / (len(training) - 1))[:, None]
    compounds = {"trait": problem.trait, "compound": names, "share": shares, "kept": kept}
    by_factor = {f"loading_{number}": row for number, row in enumerate(loadings, 1)}
    development = problem.take(training, raw[training])
    folds = rows_by_fold(codes(development.folds.cell))
    rows: list[dict[str, Any]] = []
    for index, used in {"full": np.ones_like(kept), "reduced": kept}.items():
        values = target.traits[:, used].sum(axis=1)
        own = Target(development, values[training, None])
        predicted = np.concatenate(predict_held_out(own, recipe, folds, factors))[:, :, 0]
        errors = ((predicted - own.traits[np.concatenate(folds)]) ** 2).mean(axis=0)
        chosen = parsimonious(errors)
        model = fit_pls(spectra[training], values[training], chosen)
        rmsep = rmse(values[aside], model.predict(spectra[aside])[:, -1, 0])
        rows.append(
            {
                "trait": problem.trait,
                "index": index,
                "compounds": "+".join(np.array(names)[used]),
                "factors": chosen,
                "rmsecv": np.sqrt(errors[chosen - 1]),
                "rmsep": rmsep,
                "rmsep_over_mean": rmsep / values[aside].mean(),
            }
        )
    return pd.DataFrame(compounds | by_factor), pd.DataFrame(rows)
