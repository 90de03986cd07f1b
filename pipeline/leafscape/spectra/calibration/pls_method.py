"""Plain PLS1 and PLS2, with the recipe and the number of factors chosen inside the folds."""

from itertools import islice

import numpy as np

from leafscape.engine.context import Context
from leafscape.spectra.calibration.choices import Choices, PlsFit, make_choices
from leafscape.spectra.calibration.kernels.nested_pls import nested_splits
from leafscape.spectra.calibration.linear import linear_predictor, treat
from leafscape.spectra.calibration.splits import Request, Target, answer_requests
from leafscape.spectra.calibration.streaming import fit_streamed
from leafscape.spectra.pls.kernels.pls import PLS, fit_pls
from leafscape.spectra.pretreat.kernels.recipes import Treated, default_recipes, needed_range
from leafscape.spectra.validation.problems import Problem
from leafscape.spectra.validation.results import Calibrated


def make_targets(problems: list[Problem], joint: bool) -> list[Target]:
    """One target for each trait or, for PLS2, one for all."""
    if joint:
        return [Target(problems[0], np.column_stack([problem.observed for problem in problems]))]
    return [Target(problem, problem.observed[:, None]) for problem in problems]


def calibrate(
    ctx: Context, targets: list[Target], given: list[str], factors: int, name: str
) -> list[PlsFit]:
    """Calibrate every trait of every target, choosing among the ``given`` recipes or the usual."""
    in_memory = [target for target in targets if not target.problem.streamed]
    nested = validate_nested(ctx, in_memory, given, factors, "cross-validating")
    tasks = [
        (number, position)
        for number, (choices, _) in enumerate(nested)
        for position in sorted({own.final[0] for own in choices})
    ]
    shared = {"targets": in_memory, "given": given, "factors": factors}
    finals = dict(zip(tasks, ctx.map(_fit_final, tasks, "fitting", "models", shared), strict=True))
    fits, numbers = [], iter(range(len(in_memory)))
    for target in targets:
        problem, recipes = target.problem, recipes_for(target.problem, given)
        if problem.streamed:
            choices, out_of_fold, models = fit_streamed(ctx, target, recipes, factors)
        else:
            choices, out_of_fold = nested[number := next(numbers)]
            models = {own.final[0]: finals[number, own.final[0]] for own in choices}
        for column, own in enumerate(choices):
            position, count = own.final
            treated, model = models[position]
            predictor = linear_predictor(recipes[position], treated, model, count, column)
            span = needed_range(recipes[position], problem.wavelengths)
            calibrated = Calibrated(name, out_of_fold[:, column], predictor, span)
            fits.append(PlsFit(calibrated, recipes, own, model, column))
    return fits


def recipes_for(problem: Problem, given: list[str]) -> list[str]:
    """The recipes to choose among."""
    return list(dict.fromkeys(given)) or default_recipes(problem.wavelengths)


def validate_nested(
    ctx: Context, targets: list[Target], given: list[str], factors: int, label: str
) -> list[tuple[list[Choices], np.ndarray]]:
    """For each target, its traits' choices and their out-of-fold predictions (samples, traits)."""
    requests = [
        Request(number, recipe, folds.cell, nested_splits(folds), kept=folds.count)
        for number, target in enumerate(targets)
        for folds in [target.problem.folds]
        for recipe in recipes_for(target.problem, given)
    ]
    remaining = iter(answer_requests(ctx, targets, requests, factors, label))
    results = []
    for target in targets:
        recipes = recipes_for(target.problem, given)
        answers = list(islice(remaining, len(recipes)))
        choices = make_choices(target.problem, recipes, [answer.errors for answer in answers])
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
