"""PLS fits without some cells of rows, spread across workers by trait, recipe and split."""

from dataclasses import dataclass

import numpy as np

from leafscape.engine.context import Context
from leafscape.spectra.calibration.kernels.nested_pls import Split, errors_by_cell, held_out_rows
from leafscape.spectra.calibration.linear import treat
from leafscape.spectra.pls.kernels.pls import fit_pls
from leafscape.spectra.pretreat.kernels.recipes import learns
from leafscape.spectra.validation.problems import Problem

_FITS_PER_TASK = 2000
_REFITS_PER_TASK = 30
_HELD_OUT_ROWS_PER_TASK = 250_000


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


def answer_requests(
    ctx: Context, targets: list[Target], requests: list[Request], factors: int, label: str
) -> list[Answer]:
    """Make all the fits."""
    tasks = [
        (number, start, start + size)
        for number, request in enumerate(requests)
        for size in [_fits_per_task(request)]
        for start in range(0, len(request.splits), size)
    ]
    shared = {"targets": targets, "requests": requests, "factors": factors}
    parts = ctx.map(_fit_part, tasks, label, "batches of folds", shared)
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
