"""Plain PLS1 and PLS2, with the recipe and the number of factors chosen inside the folds."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from leafscape.engine.runner import Runner
from leafscape.spectra.calibration.cross_validation import (
    Request,
    Target,
    answer_requests,
    fit_streamed,
    predict_streamed,
    treat,
)
from leafscape.spectra.calibration.kernels import choose
from leafscape.spectra.models.predictors import PlsPredictor
from leafscape.spectra.pls.kernels.pls import PLS, fit_pls
from leafscape.spectra.pretreat.kernels.recipes import Treated, default_recipes, needed_range
from leafscape.spectra.validation.problems import Problem
from leafscape.spectra.validation.results import Calibrated


@dataclass(frozen=True)
class Choices:
    """A recipe's position and a number of factors: by each inner loop, and for the final model.

    ``curves`` is the RMSE over the outer folds, (recipe, factors).
    """

    by_fold: list[tuple[int, int]]
    final: tuple[int, int]
    curves: np.ndarray


@dataclass(frozen=True)
class PlsFit:
    """One trait's result, and the final model with every number of factors behind it."""

    calibrated: Calibrated
    predictor: PlsPredictor
    recipes: list[str]
    choices: Choices
    model: PLS
    column: int  # this trait's among the model's


def make_targets(problems: list[Problem], joint: bool) -> list[Target]:
    """One target for each trait or, for PLS2, one for all."""
    if joint:
        return [Target(problems[0], np.column_stack([problem.observed for problem in problems]))]
    return [Target(problem, problem.observed[:, None]) for problem in problems]


def calibrate_pls(
    runner: Runner, targets: list[Target], given: list[str], factors: int, name: str
) -> list[PlsFit]:
    """Calibrate every trait of every target, choosing among the ``given`` recipes or the usual."""
    in_memory = [target for target in targets if not target.problem.streamed]
    nested = validate_nested(runner, in_memory, given, factors, "cross-validating")
    tasks = [
        (number, position)
        for number, (choices, _) in enumerate(nested)
        for position in sorted({own.final[0] for own in choices})
    ]
    shared = {"targets": in_memory, "given": given, "factors": factors}
    finals = dict(
        zip(tasks, runner.map(_fit_final, tasks, "fitting", "models", shared), strict=True)
    )
    fits, numbers = [], iter(range(len(in_memory)))
    for target in targets:
        problem, recipes = target.problem, recipes_for(target.problem, given)
        if problem.streamed:
            choices, out_of_fold, models = _stream(runner, target, recipes, factors)
        else:
            choices, out_of_fold = nested[number := next(numbers)]
            models = {own.final[0]: finals[number, own.final[0]] for own in choices}
        for column, own in enumerate(choices):
            recipe, count, (treated, model) = (
                recipes[own.final[0]],
                own.final[1],
                models[own.final[0]],
            )
            predictor = PlsPredictor(
                recipe,
                count,
                treated.wavelengths,
                treated.reference if len(treated.reference) else None,
                *_equation(model, count, column),
                model.vip(count, column),
            )
            span = needed_range(recipe, problem.wavelengths)
            calibrated = Calibrated(name, out_of_fold[:, column], predictor, span)
            fits.append(PlsFit(calibrated, predictor, recipes, own, model, column))
    return fits


def recipes_for(problem: Problem, given: list[str]) -> list[str]:
    """The recipes to choose among."""
    return list(dict.fromkeys(given)) or default_recipes(problem.wavelengths)


def validate_nested(
    runner: Runner, targets: list[Target], given: list[str], factors: int, label: str
) -> list[tuple[list[Choices], np.ndarray]]:
    """For each target, its traits' choices and their out-of-fold predictions (samples, traits)."""
    requests = [
        Request(number, recipe, folds.cell, folds.splits, kept=folds.count)
        for number, target in enumerate(targets)
        for folds in [target.problem.folds]
        for recipe in recipes_for(target.problem, given)
    ]
    remaining = iter(answer_requests(runner, targets, requests, factors, label))
    results = []
    for target in targets:
        recipes = recipes_for(target.problem, given)
        answers = list(islice(remaining, len(recipes)))
        choices = _choose(target.problem, recipes, [answer.errors for answer in answers])
        out_of_fold = np.empty(target.traits.shape)
        for column, own in enumerate(choices):
            for fold, (position, count) in enumerate(own.by_fold):
                answer = answers[position]
                out_of_fold[answer.rows[fold], column] = answer.predictions[fold][
                    :, count - 1, column
                ]
        results.append((choices, out_of_fold))
    return results


def _fit_final(
    task: tuple[int, int], targets: list[Target], given: list[str], factors: int
) -> tuple[Treated, PLS]:
    target = targets[task[0]]
    treated = treat(target.problem, recipes_for(target.problem, given)[task[1]])
    return treated.without_spectra(), fit_pls(treated.spectra, target.traits, factors)


def _choose(problem: Problem, recipes: list[str], errors: list[list[np.ndarray]]) -> list[Choices]:
    """Choose for each trait, given each recipe's errors by cell of the nested splits."""
    outer, inner = map(np.array, zip(*map(problem.folds.errors_by_loop, errors), strict=True))
    widths = np.array([np.ptp(needed_range(recipe, problem.wavelengths)) for recipe in recipes])
    choices = []
    for trait in range(outer.shape[-1]):
        *by_fold, final = (choose(loop[..., trait], widths) for loop in inner.swapaxes(0, 1))
        choices.append(Choices(by_fold, final, np.sqrt(outer[..., trait] / len(problem.rows))))
    return choices


def _equation(model: PLS, factors: int, column: int) -> tuple[np.ndarray, float]:
    return model.coefficients[factors - 1, :, column], float(model.intercepts[factors - 1, column])


def _stream(
    runner: Runner, target: Target, recipes: list[str], factors: int
) -> tuple[list[Choices], np.ndarray, dict[int, tuple[Treated, PLS]]]:
    """Each trait's choices, the out-of-fold predictions, and each recipe's final model."""
    fitted = fit_streamed(runner, target, recipes, factors)
    choices = _choose(target.problem, recipes, [own.errors for own in fitted])
    equations = [
        [
            (recipes[position], *_equation(fitted[position].models[fold], count, column))
            for fold, (position, count) in enumerate(own.by_fold)
        ]
        for column, own in enumerate(choices)
    ]
    finals = {position: (own.treated, own.models[-1]) for position, own in enumerate(fitted)}
    return choices, predict_streamed(runner, target.problem, equations), finals
