"""Schemes of cross-validation side by side, by number of factors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leafscape.engine.runner import Runner
from leafscape.spectra.calibration.cross_validation import Request, Target, answer_requests
from leafscape.spectra.calibration.plain_pls import PlsFit, make_targets, validate_nested
from leafscape.spectra.models.applying import metrics_of
from leafscape.spectra.pretreat.kernels.recipes import learns
from leafscape.spectra.validation.kernels.folds import Folds
from leafscape.spectra.validation.problems import Problem
from leafscape.stats.seeds import generator

LEAKY_SPLIT = "random_rows_leaky"
HEADLINE = "headline folds"
_MOST_REFITTED_VALUES = 3e9  # folds times spectra times bands, where a recipe learns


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
