"""Schemes of cross-validation side by side, and external validation, by number of factors."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from leafscape.engine.context import Context
from leafscape.spectra.calibration.choices import PlsFit
from leafscape.spectra.calibration.external import ValidationLibrary
from leafscape.spectra.calibration.pls_method import make_targets, validate_nested
from leafscape.spectra.calibration.splits import Request, Target, answer_requests
from leafscape.spectra.library.store import Library
from leafscape.spectra.models.applying import batches, metrics_of, positions_in, read_on_grid
from leafscape.spectra.pls.kernels.pls import PLS
from leafscape.spectra.pretreat.kernels.pretreatments import crop
from leafscape.spectra.pretreat.kernels.recipes import learns, pretreat
from leafscape.spectra.validation.kernels.folds import Folds, random_folds_like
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
        shuffled = random_folds_like(folds, generator(seed, "random folds", count))
        schemes.append(Scheme(f"{count} random folds of rows (leaky)", "leaky", shuffled))
    return [scheme for scheme in schemes if scheme.folds.max() > 0]


def compare_schemes(
    ctx: Context, problems: list[Problem], fits: list[PlsFit], joint: bool, factors: int
) -> list[dict[str, Any]]:
    """The rows of curves.csv: each scheme's RMSE with the final recipe."""
    targets = make_targets(problems, joint)
    requests: dict[tuple[int, str, str], Request] = {}
    wanted = []
    for number, (problem, fit) in enumerate(zip(problems, fits, strict=True)):
        for scheme in schemes_of(problem, ctx.seed):
            count = int(scheme.folds.max()) + 1
            values = count * len(problem.rows) * len(problem.wavelengths)
            if learns(fit.recipe) and values > _MOST_REFITTED_VALUES:
                reason = f"not run for {problem.trait}: msc would be refitted {count} times"
                item = {"source": problem.library.source, "item": scheme.name, "reason": reason}
                ctx.leave_out(**item)
                continue
            key = (0 if joint else number, fit.recipe, scheme.name)
            requests[key] = Request(*key[:2], scheme.folds, [(fold,) for fold in range(count)])
            wanted.append((problem, fit, scheme, key))
    answers = answer_requests(ctx, targets, [*requests.values()], factors, "comparing schemes")
    errors = dict(zip(requests, (answer.errors for answer in answers), strict=True))
    rows = []
    for problem, fit, scheme, key in wanted:
        rmse = np.sqrt(np.sum(errors[key], axis=(0, 1))[:, fit.column] / len(problem.rows))
        rows += _curve(problem.trait, scheme.name, scheme.kind, len(errors[key]), fit.recipe, rmse)
    return rows


def recipe_curves(problems: list[Problem], fits: list[PlsFit]) -> list[dict[str, Any]]:
    """The rows of curves.csv for every recipe, on the headline folds and all samples."""
    return [
        row
        for problem, fit in zip(problems, fits, strict=True)
        for recipe, rmse in zip(fit.recipes, fit.choices.curves, strict=True)
        for row in _curve(problem.trait, HEADLINE, "recipe", problem.folds.count, recipe, rmse)
    ]


def nested_metrics(
    ctx: Context, targets: list[Target], recipes: list[str], factors: int, leaky: bool
) -> list[dict[str, float]]:
    """Each trait's nested scores; with ``leaky``, on random rows in folds of the same sizes."""
    if leaky:
        targets = [_with_random_folds(target, ctx.seed) for target in targets]
    results = validate_nested(ctx, targets, recipes, factors, "measuring the leak")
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


def external_curves(
    ctx: Context,
    problems: list[Problem],
    fits: list[PlsFit],
    validation: list[ValidationLibrary],
    validated: pd.DataFrame,
) -> list[dict[str, Any]]:
    """The rows of curves.csv for each validation set: the RMSEP of the final PLS."""
    rows = []
    for problem, fit in zip(problems, fits, strict=True):
        predictor = fit.calibrated.predictor
        [typical], grid = crop(problem.typical()[None], problem.wavelengths, *fit.calibrated.span)
        model = {"grid": grid, "state": vars(predictor), "model": fit.model, "column": fit.column}
        model["typical"] = typical
        for number, frame in validated[validated["trait"] == problem.trait].groupby(level=0):
            library, at = validation[number].library, frame.index.get_level_values(1).to_numpy()
            shared = {"library": library, "rows": at, "quantity": problem.library.quantity, **model}
            parts = ctx.map(_predict_all, batches(library, at), "validating", "batches", shared)
            errors = np.concatenate(parts) - frame[["observed"]].to_numpy()
            squares = pd.DataFrame(errors**2).groupby(frame["set"].to_numpy()).mean()
            for name, rmse in np.sqrt(squares.dropna()).iterrows():
                scheme = f"external: {name}"
                rows += _curve(problem.trait, scheme, "external", 1, fit.recipe, rmse.to_numpy())
    return rows


def _predict_all(
    chunks: list[slice],
    library: Library,
    rows: np.ndarray,
    quantity: str,
    grid: np.ndarray,
    typical: np.ndarray,
    state: dict[str, Any],
    model: PLS,
    column: int,
) -> np.ndarray:
    parts = []
    for chunk in chunks:
        spectra = read_on_grid(library, rows[positions_in(rows, chunk)], grid, quantity, typical)
        treated = pretreat(state["recipe"], spectra, grid, quantity, state["reference"])
        parts.append(model.predict(treated.spectra)[:, :, column])
    return np.concatenate(parts)


def _curve(
    trait: str, scheme: str, kind: str, folds: int, recipe: str, rmse: np.ndarray
) -> list[dict[str, Any]]:
    names = {"trait": trait, "scheme": scheme, "kind": kind, "folds": folds, "pretreatment": recipe}
    return [{**names, "factors": count, "rmse": value} for count, value in enumerate(rmse, 1)]
