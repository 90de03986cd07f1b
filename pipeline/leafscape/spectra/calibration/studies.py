"""What plain PLS shows of a trait: how schemes of cross-validation differ, how many samples are
needed, and which compounds of an index.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from leafscape.engine.runner import Runner
from leafscape.spectra.calibration import kernels
from leafscape.spectra.calibration.cross_validation import (
    Request,
    Target,
    answer_requests,
    predict_held_out,
    treat,
)
from leafscape.spectra.calibration.plain_pls import PlsFit, make_targets, validate_nested
from leafscape.spectra.models.applying import compounds_of, metrics_of
from leafscape.spectra.pls.kernels.pls import fit_pls
from leafscape.spectra.pretreat.kernels.recipes import learns
from leafscape.spectra.validation.kernels.folds import Folds, parsimonious, rows_by_fold
from leafscape.spectra.validation.problems import Problem
from leafscape.stats.folds import codes
from leafscape.stats.scores import rmse
from leafscape.stats.seeds import generator

LEAKY_SPLIT = "random_rows_leaky"
HEADLINE = "headline folds"
_MOST_REFITTED_VALUES = 3e9  # folds times spectra times bands, where a recipe learns
SET_ASIDE_FOLDS = 3
MOST_DEVELOPMENT_SAMPLES = 1000
_FEWEST_COMPOUNDS = 3


@dataclass(frozen=True)
class Scheme:
    """A way to make folds. Its kind is ``grouped``, ``single`` or ``leaky``."""

    name: str
    kind: str
    folds: np.ndarray


def schemes_of(problem: Problem, seed: int) -> list[Scheme]:
    """The headline folds, each level's groups, single samples, and random folds of like sizes."""
    levels = {name: level for name, level in problem.levels.items() if level.max() > 0}
    schemes = [Scheme(f"leave one {name} out", "grouped", level) for name, level in levels.items()]
    if not schemes or not np.array_equal(schemes[0].folds, problem.folds.outer):
        schemes.insert(0, Scheme(HEADLINE, "grouped", problem.folds.outer))
    sizes = {int(scheme.folds.max()) + 1: scheme.folds for scheme in schemes}
    schemes.append(Scheme("leave one sample out", "single", problem.samples))
    if problem.samples.max() + 1 < len(problem.rows):
        schemes.append(Scheme("leave one scan out (leaky)", "leaky", np.arange(len(problem.rows))))
    for count, folds in sizes.items():
        shuffled = generator(seed, "random folds", count).permutation(folds)
        schemes.append(Scheme(f"{count} random folds of rows (leaky)", "leaky", shuffled))
    return [scheme for scheme in schemes if scheme.folds.max() > 0]


def compare_schemes(
    runner: Runner, problems: list[Problem], fits: list[PlsFit], joint: bool, factors: int
) -> list[dict[str, Any]]:
    """The rows of curves.csv: each scheme's RMSE with the final recipe."""
    targets = make_targets(problems, joint)
    requests: dict[tuple[int, str, str], Request] = {}
    wanted = []
    for number, (problem, fit) in enumerate(zip(problems, fits, strict=True)):
        for scheme in schemes_of(problem, runner.seed):
            count = int(scheme.folds.max()) + 1
            values = count * len(problem.rows) * len(problem.wavelengths)
            if learns(fit.predictor.recipe) and values > _MOST_REFITTED_VALUES:
                reason = f"not run for {problem.trait}: msc would be refitted {count} times"
                runner.leave_out(problem.library.source, scheme.name, reason)
                continue
            key = (0 if joint else number, fit.predictor.recipe, scheme.name)
            requests[key] = Request(*key[:2], scheme.folds, [(fold,) for fold in range(count)])
            wanted.append((problem, fit, scheme, key))
    answers = answer_requests(runner, targets, [*requests.values()], factors, "comparing schemes")
    errors = dict(zip(requests, (answer.errors for answer in answers), strict=True))
    rows = []
    for problem, fit, scheme, key in wanted:
        rmse = np.sqrt(np.sum(errors[key], axis=(0, 1))[:, fit.column] / len(problem.rows))
        rows += curve_rows(
            problem.trait, scheme.name, scheme.kind, len(errors[key]), fit.predictor.recipe, rmse
        )
    return rows


def recipe_curves(problems: list[Problem], fits: list[PlsFit]) -> list[dict[str, Any]]:
    """The rows of curves.csv for every recipe, on the headline folds and all samples."""
    return [
        row
        for problem, fit in zip(problems, fits, strict=True)
        for recipe, rmse in zip(fit.recipes, fit.choices.curves, strict=True)
        for row in curve_rows(problem.trait, HEADLINE, "recipe", problem.folds.count, recipe, rmse)
    ]


def nested_metrics(
    runner: Runner, targets: list[Target], recipes: list[str], factors: int, leaky: bool
) -> list[dict[str, float]]:
    """Each trait's nested scores; with ``leaky``, on random rows in folds of the same sizes."""
    if leaky:
        targets = [_with_random_folds(target, runner.seed) for target in targets]
    results = validate_nested(runner, targets, recipes, factors, "measuring the leak")
    return [
        metrics_of(observed, predicted)
        for target, (_, out_of_fold) in zip(targets, results, strict=True)
        for observed, predicted in zip(target.traits.T, out_of_fold.T, strict=True)
    ]


def _with_random_folds(target: Target, seed: int) -> Target:
    folds = target.problem.folds
    order = generator(seed, "random rows").permutation(len(folds.outer))
    shuffled = Folds(np.arange(len(order)), folds.outer[order], folds.cell[order])
    return replace(target, problem=replace(target.problem, folds=shuffled))


def curve_rows(
    trait: str, scheme: str, kind: str, folds: int, recipe: str, rmse: np.ndarray
) -> list[dict[str, Any]]:
    """The rows of curves.csv for one curve."""
    names = {"trait": trait, "scheme": scheme, "kind": kind, "folds": folds, "pretreatment": recipe}
    return [{**names, "factors": count, "rmse": value} for count, value in enumerate(rmse, 1)]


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
