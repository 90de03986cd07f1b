"""PLS fits without some cells of rows: in memory, or from sums over a library that is streamed.

Streaming takes two passes. The first sums cross-products for each cell, from which every inner and
outer fit and its error follow. The second predicts each row with its own fold's model.
"""

from dataclasses import dataclass, replace

import numpy as np

from leafscape.engine.runner import Runner
from leafscape.errors import InputError
from leafscape.spectra.calibration.kernels import errors_by_cell
from leafscape.spectra.models.applying import batches
from leafscape.spectra.pls.kernels.moments import Moments, cross_products
from leafscape.spectra.pls.kernels.pls import PLS, fit_pls
from leafscape.spectra.pretreat.kernels.recipes import Treated, learns, pretreat
from leafscape.spectra.validation.kernels.folds import Split, held_out_rows
from leafscape.spectra.validation.problems import Problem

_FITS_PER_TASK = 2000
_REFITS_PER_TASK = 30
_HELD_OUT_ROWS_PER_TASK = 250_000
_FITS_AT_ONCE = 64

Sums = dict[int, np.ndarray]
"""Cross-products by cell."""


@dataclass(frozen=True)
class Target:
    """What one PLS model is fitted to: a problem, and one trait or (for PLS2) several."""

    problem: Problem
    traits: np.ndarray  # (samples, traits)


@dataclass(frozen=True)
class Request:
    """Fits of a target, one without each split. Predictions are kept of the first ``kept``."""

    target: int
    recipe: str
    cell: np.ndarray
    splits: list[Split]
    kept: int = 0


@dataclass(frozen=True)
class Answer:
    """For each split, its squared errors (cell, factors, traits); then the kept predictions."""

    errors: list[np.ndarray]
    rows: list[np.ndarray]
    predictions: list[np.ndarray]


def treat(
    problem: Problem,
    recipe: str,
    positions: np.ndarray | slice = slice(None),
    training: np.ndarray | slice = slice(None),
    spectra: np.ndarray | None = None,
) -> Treated:
    """Pretreat some of a problem's samples, whose ``spectra`` the caller may have read already."""
    library = problem.library
    spectra = problem.read(positions) if spectra is None else spectra
    treated = pretreat(recipe, spectra, problem.wavelengths, library.quantity, training=training)
    if (broken := ~np.isfinite(treated.spectra.sum(axis=1))).any():
        label = library.labels()[problem.rows[positions][broken][0]]
        raise InputError(
            f"{library.source}, sample {label!r}: {recipe!r} gives no finite values, as happens "
            "when no reflectance in its range is above zero. Remove the sample or change the range"
        )
    return treated


def answer_requests(
    runner: Runner, targets: list[Target], requests: list[Request], factors: int, label: str
) -> list[Answer]:
    """Make all the fits."""
    tasks = [
        (number, start, start + size)
        for number, request in enumerate(requests)
        for size in [_fits_per_task(request)]
        for start in range(0, len(request.splits), size)
    ]
    shared = {"targets": targets, "requests": requests, "factors": factors}
    parts = runner.map(_fit_part, tasks, label, "batches of folds", shared)
    answers = [Answer([], [], []) for _ in requests]
    for (number, _, _), part in zip(tasks, parts, strict=True):
        answers[number].errors.extend(part.errors)
        answers[number].rows.extend(part.rows)
        answers[number].predictions.extend(part.predictions)
    return answers


def predict_held_out(
    target: Target, recipe: str, held_out: list[np.ndarray], factors: int
) -> list[np.ndarray]:
    """Predict each set of rows from the others, refitting a recipe that learns for each."""
    from leafscape.spectra.pls.kernels.fast_pls import held_out_predictions

    problem, traits = target.problem, target.traits
    spectra = problem.read()
    if not learns(recipe):
        treated = treat(problem, recipe, spectra=spectra).spectra
        return held_out_predictions(treated, traits, held_out, factors)
    predictions = []
    for rows in held_out:
        training = np.delete(np.arange(len(spectra)), rows)
        treated = treat(problem, recipe, training=training, spectra=spectra).spectra
        model = fit_pls(treated[training], traits[training], factors)
        predictions.append(model.predict(treated[rows]))
    return predictions


def _fits_per_task(request: Request) -> int:
    if learns(request.recipe):
        return _REFITS_PER_TASK
    rows = len(request.cell) / (request.cell.max() + 1) * len(request.splits[-1])
    return int(np.clip(_HELD_OUT_ROWS_PER_TASK / rows, 1, _FITS_PER_TASK))


def _fit_part(
    task: tuple[int, int, int], targets: list[Target], requests: list[Request], factors: int
) -> Answer:
    number, start, stop = task
    request = requests[number]
    target = targets[request.target]
    held_out = held_out_rows(request.cell, request.splits[start:stop])
    predictions = predict_held_out(target, request.recipe, held_out, factors)
    errors = [
        errors_by_cell(request.cell[rows], target.traits[rows], predicted)
        for rows, predicted in zip(held_out, predictions, strict=True)
    ]
    kept = max(0, request.kept - start)
    return Answer(errors, held_out[:kept], predictions[:kept])


@dataclass(frozen=True)
class Streamed:
    """One recipe's errors by split, its models of the outer folds and then of all rows."""

    errors: list[np.ndarray]
    models: list[PLS]
    treated: Treated


def fit_streamed(
    runner: Runner, target: Target, recipes: list[str], factors: int
) -> list[Streamed]:
    """Make every fit of every recipe, in one pass over the library."""
    problem, folds = target.problem, target.problem.folds
    first = np.arange(min(len(problem.held), _FITS_AT_ONCE))
    typical = [treat(problem.in_memory(), recipe, first) for recipe in recipes]
    means = target.traits.mean(axis=0)
    origins = [np.concatenate([own.spectra.mean(axis=0), means]) for own in typical]
    light = replace(target, problem=problem.without_spectra())
    shared = {"target": light, "recipes": recipes, "origins": origins}
    tasks = batches(problem.library, problem.rows)
    sums = runner.reduce(_sum_chunks, tasks, _add_sums, "summing products", "batches", shared)
    moments = [
        Moments(origin, np.stack([own[cell] for cell in sorted(own)]), len(origin) - len(means))
        for origin, own in zip(origins, sums, strict=True)
    ]
    fitting = {"splits": folds.splits, "kept": folds.count, "factors": factors}
    fitted = runner.map(_fit_moments, moments, "fitting", "recipes", fitting)
    return [
        Streamed(errors, models, own.without_spectra())
        for (errors, models), own in zip(fitted, typical, strict=True)
    ]


def _sum_chunks(
    chunks: list[slice], target: Target, recipes: list[str], origins: list[np.ndarray]
) -> list[Sums]:
    problem, sums = target.problem, [Sums() for _ in recipes]
    for positions, spectra in problem.read_chunks(chunks):
        cells, traits = problem.folds.cell[positions], target.traits[positions]
        parts = (
            dict(cross_products(treated.spectra, traits, cells, origin))
            for recipe, origin in zip(recipes, origins, strict=True)
            for treated in [treat(problem, recipe, positions, spectra=spectra)]
        )
        sums = _add_sums(sums, list(parts))
    return sums


def _add_sums(first: list[Sums], second: list[Sums]) -> list[Sums]:
    return [
        one | {cell: one.get(cell, 0) + products for cell, products in other.items()}
        for one, other in zip(first, second, strict=True)
    ]


def _fit_moments(
    moments: Moments, splits: list[Split], kept: int, factors: int
) -> tuple[list[np.ndarray], list[PLS]]:
    errors: list[np.ndarray] = []
    models: list[PLS] = []
    for start in range(0, len(splits), _FITS_AT_ONCE):
        some = splits[start : start + _FITS_AT_ONCE]
        fitted = moments.fit(some, factors)
        errors += map(moments.squared_errors, fitted, some)
        models += fitted[: max(0, kept - start)]
    return errors, models + moments.fit([()], factors)


def predict_streamed(
    runner: Runner, problem: Problem, equations: list[list[tuple[str, np.ndarray, float]]]
) -> np.ndarray:
    """Out-of-fold predictions, from each trait's recipe, coefficients and intercept by fold."""
    shared = {"problem": problem.without_spectra(), "equations": equations}
    tasks = batches(problem.library, problem.rows)
    return np.concatenate(runner.map(_predict, tasks, "cross-validating", "batches", shared))


def _predict(
    chunks: list[slice], problem: Problem, equations: list[list[tuple[str, np.ndarray, float]]]
) -> np.ndarray:
    parts = []
    for positions, spectra in problem.read_chunks(chunks):
        predicted, treated = np.empty((len(spectra), len(equations))), {}
        for fold in np.unique(outer := problem.folds.outer[positions]):
            for column, by_fold in enumerate(equations):
                recipe, coefficients, intercept = by_fold[fold]
                if recipe not in treated:
                    treated[recipe] = treat(problem, recipe, positions, spectra=spectra).spectra
                predicted[outer == fold, column] = (
                    treated[recipe][outer == fold] @ coefficients + intercept
                )
        parts.append(predicted)
    return np.concatenate(parts)
