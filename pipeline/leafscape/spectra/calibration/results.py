"""From a method's out-of-fold predictions to intervals, outlier flags, scores and the model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.engine.context import Context
from leafscape.spectra.calibration import external, model_store
from leafscape.spectra.calibration.interface import Calibrated, Problem
from leafscape.spectra.calibration.kernels.intervals import fit_widths, half_widths_by_fold
from leafscape.spectra.calibration.model_store import Roster, TraitModel
from leafscape.spectra.calibration.problems import leave_out
from leafscape.spectra.library.kernels.novelty import Screen, fit_screen
from leafscape.spectra.prediction.applying import NO_PREDICTION, apply_models, metrics_of
from leafscape.spectra.pretreat.kernels.pretreatments import bands_between
from leafscape.stats import scores

MEAN_MODEL = "mean"
SUMMARY = "summary.json"
RESULT_OUTPUTS = {
    "scores.csv": "Nested, grouped scores of each trait's model, its rivals and the training mean.",
    "predictions.csv": "For each trait and sample: the prediction (out-of-fold where the trait is "
    "known), its 95% interval, the outlier flag, and T2 and Q as multiples of their limits.",
    model_store.STORE: "The models for `prediction`, and the out-of-fold predictions behind them.",
    SUMMARY: "For each trait: its samples, groups, folds and wavelengths, and notes on them.",
}
_EVIDENCE = {
    "observed": "laboratory value",
    "predicted": "out-of-fold prediction",
    "lower": "lower end of the 95% interval",
    "upper": "upper end of the 95% interval",
    "group": "group that is held out whole; -1 where the trait is unknown",
    "t2_ratio": "T2 over its limit in the final model, by which a spectrum is known again",
    "fold": "outer fold; -1 where the trait is unknown",
}
_TRAIT_UNITS = "those of the trait's column"


def publish(
    ctx: Context,
    problems: list[Problem],
    results: list[Calibrated],
    extra_scores: Sequence[dict[str, Any]] = (),
    validation: Sequence[external.ValidationLibrary] = (),
) -> pd.DataFrame | None:
    """Write scores.csv, predictions.csv, model.zarr and the summary.

    With ``validation``, also write and return its predictions.
    """
    models, held_out_distances = _fit_models(ctx, problems, results)
    library = problems[0].library
    frames = apply_models(ctx, library, models, [problem.rows for problem in problems])
    rows: list[dict[str, Any]] = []
    rosters = []
    for problem, result, frame, distances in zip(
        problems, results, frames, held_out_distances, strict=True
    ):
        rosters.append(Roster(problem.observed, frame["t2_ratio"].to_numpy()[problem.rows]))
        _put_out_of_fold(frame, problem, result, distances)
        rows += _score_rows(problem, result, frame.iloc[problem.rows])
        blank = np.flatnonzero(frame["predicted"].isna() & frame["observed"].isna())
        leave_out(ctx, library, blank, f"no prediction of {problem.trait}: {NO_PREDICTION}")
    validated = None
    if validation:
        validated = external.validate(ctx, validation, models, rosters)
        rows += external.validation_scores(validated, models)
        ctx.write_table(external.VALIDATION, validated)
    ctx.write_table("scores.csv", pd.DataFrame([*rows, *extra_scores]))
    ctx.write_table("predictions.csv", pd.concat(frames, ignore_index=True))
    dataset = model_store.model_dataset(models, _evidence(problems, models, frames, rosters))
    ctx.write_store(model_store.STORE, model_store.KIND, dataset)
    ctx.write_json(SUMMARY, [_summary(*pair) for pair in zip(problems, models, strict=True)])
    return validated


def _fit_models(
    ctx: Context, problems: list[Problem], results: list[Calibrated]
) -> tuple[list[TraitModel], list[np.ndarray]]:
    bands = [
        bands_between(problem.wavelengths, *result.predictor.span)
        for problem, result in zip(problems, results, strict=True)
    ]
    shared = {"problems": [problem.in_memory() for problem in problems]}
    screens = ctx.map(_screen, enumerate(bands), "setting outlier limits", "traits", shared)
    models = [
        TraitModel(
            trait=problem.trait,
            model=result.model,
            quantity=problem.library.quantity,
            wavelengths=problem.wavelengths[used],
            predictor=result.predictor,
            screen=screen,
            widths=fit_widths(
                result.out_of_fold, result.out_of_fold - problem.observed, problem.folds.group
            ),
            scores=metrics_of(problem.observed, result.out_of_fold),
            typical=problem.typical()[used],
        )
        for problem, result, used, (screen, _) in zip(
            problems, results, bands, screens, strict=True
        )
    ]
    return models, [distances for _, distances in screens]


def _screen(task: tuple[int, slice], problems: list[Problem]) -> tuple[Screen, np.ndarray]:
    problem = problems[task[0]]
    return fit_screen(problem.read()[:, task[1]], problem.folds.outer)


def _put_out_of_fold(
    frame: pd.DataFrame, problem: Problem, result: Calibrated, distances: np.ndarray
) -> None:
    """Give the calibration samples values that owe nothing to their own folds."""
    rows, folds, predicted = problem.rows, problem.folds, result.out_of_fold
    half_widths = half_widths_by_fold(
        predicted, predicted - problem.observed, folds.group, folds.outer
    )
    values = np.column_stack([predicted, predicted - half_widths, predicted + half_widths])
    frame.loc[rows, ["predicted", "lower", "upper"]] = values
    screened = rows[problem.held] if problem.streamed else rows
    frame.loc[screened, ["t2_ratio", "q_ratio"]] = distances
    frame.loc[screened, "outlier"] = distances.max(axis=1) > 1
    frame["group"] = pd.Series(problem.group_names, index=rows)
    frame["fold"] = pd.Series(folds.outer + 1, index=rows, dtype="Int64")


def _score_rows(problem: Problem, result: Calibrated, frame: pd.DataFrame) -> list[dict[str, Any]]:
    observed, fold = problem.observed, problem.folds.outer
    others = (observed.sum() - np.bincount(fold, observed)) / (len(fold) - np.bincount(fold))
    predictions = {result.model: result.out_of_fold, **result.rivals, MEAN_MODEL: others[fold]}
    rows: list[dict[str, Any]] = []
    for model, predicted in predictions.items():
        metrics = metrics_of(observed, predicted)
        if model == result.model:
            metrics["coverage"] = scores.coverage(observed, frame["lower"], frame["upper"])
        rows += scores.score_rows(problem.trait, model, problem.split, metrics)
    return rows


def _evidence(
    problems: list[Problem],
    models: list[TraitModel],
    frames: list[pd.DataFrame],
    rosters: list[Roster],
) -> xr.Dataset:
    rows = np.unique(np.concatenate([problem.rows for problem in problems]))
    labels = frames[0]["sample"].to_numpy(dtype=object)[rows]
    dataset = xr.Dataset(coords={"trait": [model.trait for model in models], "sample": labels})
    for name, meaning in _EVIDENCE.items():
        coded = name in ("group", "fold")
        values = np.full((len(problems), len(rows)), -1 if coded else np.nan)
        for own, problem, frame, roster in zip(values, problems, frames, rosters, strict=True):
            known = {
                "group": problem.folds.group,
                "fold": problem.folds.outer + 1,
                "t2_ratio": roster.t2_ratio,
            }
            at = rows.searchsorted(problem.rows)
            own[at] = known[name] if name in known else frame[name].to_numpy()[problem.rows]
        attrs = {"units": "1" if name in known else _TRAIT_UNITS, "long_name": meaning}
        dataset[name] = (("trait", "sample"), values, attrs)
    for name, meaning, numbers in [
        ("half_width", "half the 95% interval, mid-range", [model.half_width for model in models]),
        ("rmse", "nested, grouped RMSE", [model.scores["rmse"] for model in models]),
    ]:
        dataset[name] = ("trait", numbers, {"units": _TRAIT_UNITS, "long_name": meaning})
    return dataset


def _summary(problem: Problem, model: TraitModel) -> dict[str, Any]:
    return {
        "trait": problem.trait,
        "model": model.model,
        "split": problem.split,
        "spectra": len(problem.rows),
        "samples": int(problem.samples.max()) + 1,
        "level": next(iter(problem.levels), None),
        "groups": int(problem.folds.group.max()) + 1,
        "folds": problem.folds.count,
        "wavelengths": [float(model.wavelengths[0]), float(model.wavelengths[-1])],
        "half_width": model.half_width,
        "streamed": problem.streamed,
        "notes": problem.notes,
    }
