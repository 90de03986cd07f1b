"""From a method's out-of-fold predictions to intervals, outlier flags, scores and the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import call
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.engine.runner import Runner
from leafscape.spectra.library.store import Library, row_chunks
from leafscape.spectra.models import model as stored
from leafscape.spectra.models.applying import NO_PREDICTION, apply_models, leave_out, metrics_of
from leafscape.spectra.models.kernels import intervals
from leafscape.spectra.models.kernels.novelty import fit_screen
from leafscape.spectra.models.kernels.scales import TRAIT_UNITS
from leafscape.spectra.models.model import Fingerprints, Predictor, Samples, TraitModel
from leafscape.spectra.pretreat.kernels.pretreatments import bands_between
from leafscape.spectra.validation.kernels.errors import floor_of, gross_errors
from leafscape.spectra.validation.kernels.folds import spread_rows
from leafscape.spectra.validation.problems import Problem, union_of
from leafscape.stats import scores
from leafscape.stats.seeds import generator

if TYPE_CHECKING:
    from leafscape.engine.context import Context

MEAN_MODEL = "mean"
SUMMARY = "summary.json"
RESULT_OUTPUTS = {
    "scores.csv": "Nested, grouped scores of each trait's model, its rivals and the training mean.",
    "predictions.csv": "For each trait and sample: the prediction (out-of-fold where the trait is "
    "known), its 95% interval, the outlier flag, T2 and Q as multiples of their limits, and "
    "whether the laboratory value is `suspect`.",
    stored.STORE: "The models for `prediction`, and the out-of-fold predictions behind them.",
    SUMMARY: "For each trait: its samples, groups, folds and wavelengths, and notes on them.",
}
MOST_SAMPLES_KEPT = 1000
_ROWS_PER_PART, _MOST_PARTS = 25_000, 64
_SCORE_DIMS = ["model", "split", "metric"]
_EVIDENCE = {
    "observed": ("laboratory value", TRAIT_UNITS, np.nan),
    "predicted": ("out-of-fold prediction", TRAIT_UNITS, np.nan),
    "lower": ("lower end of the 95% interval", TRAIT_UNITS, np.nan),
    "upper": ("upper end of the 95% interval", TRAIT_UNITS, np.nan),
    "suspect": ("1 where the laboratory value disagrees grossly with the spectrum", "1", -1),
    "group": ("group that is held out whole; -1 where the trait is unknown", "1", -1),
    "t2_ratio": ("T2 over its limit in the final model, which identifies a spectrum", "1", np.nan),
    "fold": ("outer fold; -1 where the trait is unknown", "1", -1),
}


@dataclass(frozen=True)
class Calibrated:
    """A method's answer to a problem. Its predictor reads the bands within ``span``, in nm.

    ``out_of_fold`` has each sample's prediction by a model that never saw its outer fold, and
    ``rivals`` the same for other models that scores.csv should list.
    """

    model: str
    out_of_fold: np.ndarray
    predictor: Predictor
    span: tuple[float, float] = (0.0, np.inf)
    rivals: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Results:
    """The models, the contents of model.zarr, and tables and documents by file name."""

    library: Library
    models: list[TraitModel]
    dataset: xr.Dataset
    predictions: list[dict[str, np.ndarray]]  # each model's columns of predictions.csv
    tables: dict[str, pd.DataFrame]
    documents: dict[str, Any]

    def with_scores(self, rows: Sequence[dict[str, Any]]) -> "Results":
        """These results with more rows of scores.csv, which model.zarr has too."""
        table = pd.DataFrame([*self.tables["scores.csv"].to_dict("records"), *rows])
        values = table.rename(columns={"target": "trait"}).set_index(["trait", *_SCORE_DIMS])[
            "value"
        ]
        attrs = {"units": "as the metric implies", "long_name": "score, as in scores.csv"}
        dataset = self.dataset.drop_dims(_SCORE_DIMS, errors="ignore")
        dataset = dataset.assign(score=xr.DataArray.from_series(values).assign_attrs(attrs))
        return replace(self, dataset=dataset, tables=self.tables | {"scores.csv": table})

    def write(self, ctx: "Context") -> None:
        """Write them all as a step's outputs."""
        size = max(_ROWS_PER_PART, -(-self.library.rows // _MOST_PARTS))
        parts = [
            (model.trait, rows, {name: values[rows] for name, values in columns.items()})
            for model, columns in zip(self.models, self.predictions, strict=True)
            for rows in row_chunks(self.library.rows, size)
        ]
        shared = {"library": self.library}
        writes: list[Callable[[], Any]] = [
            partial(ctx.write_parts, "predictions.csv", _prediction_rows, parts, shared=shared),
            partial(ctx.write_store, stored.STORE, stored.KIND, self.dataset),
            *(partial(ctx.write_table, *named) for named in self.tables.items()),
            *(partial(ctx.write_json, *named) for named in self.documents.items()),
        ]
        ctx.together(call, writes)


def assemble(
    runner: Runner,
    problems: list[Problem],
    results: list[Calibrated],
    extra_scores: Sequence[dict[str, Any]] = (),
) -> Results:
    """Finish each trait's model, and predict the samples that have no laboratory value."""
    library, rows = problems[0].library, union_of([problem.rows for problem in problems])
    shared = {"problems": runner.share(problems)}
    tasks, seeded = list(enumerate(results)), shared | {"seed": runner.seed}

    def finish() -> tuple[list[Any], list[dict[str, np.ndarray]]]:
        done = runner.map(_finish, tasks, "setting intervals", "traits", seeded)
        known = [problem.rows for problem in problems]
        return done, apply_models(runner, library, [model for model, _ in done], known)

    scoring = partial(runner.map, _score, tasks, "scoring", "traits", shared)
    labelling = partial(_labelled, library, rows, [problem.trait for problem in problems])
    (finished, predictions), scored, labelled = runner.together(call, [finish, scoring, labelling])
    models, evidence = [], []
    for problem, (model, distances), (_, own), columns in zip(
        problems, finished, scored, predictions, strict=True
    ):
        known = Fingerprints(problem.observed, columns["t2_ratio"][problem.rows])
        models.append(replace(model, fingerprints=known))
        folds = {"group": problem.folds.group, "fold": problem.folds.outer + 1}
        evidence.append(own | vars(known) | folds)
        _put_out_of_fold(columns, problem, own, distances)
        blank = np.flatnonzero(np.isnan(columns["predicted"]) & np.isnan(columns["observed"]))
        leave_out(runner, library, blank, f"no prediction of {problem.trait}: {NO_PREDICTION}")
    tables = {"scores.csv": pd.DataFrame([row for own, _ in scored for row in own])}
    dataset = stored.model_dataset(models, _evidence(labelled, rows, problems, models, evidence))
    summaries = {SUMMARY: list(map(_summary, problems, models))}
    return Results(library, models, dataset, predictions, tables, summaries).with_scores(
        extra_scores
    )


def _finish(
    task: tuple[int, Calibrated], problems: list[Problem], seed: int
) -> tuple[TraitModel, np.ndarray]:
    """A trait's model, and the distances of the samples at hand from the folds they are not in."""
    problem, result = problems[task[0]], task[1]
    observed, folds = problem.observed, problem.folds
    predicted, bands = (
        _floored(problem, result.out_of_fold),
        bands_between(problem.wavelengths, *result.span),
    )
    at_hand = problem.in_memory()
    spectra = at_hand.read()[:, bands]
    screen, distances = fit_screen(spectra, at_hand.folds.outer)
    kept = spread_rows(at_hand.folds.group, MOST_SAMPLES_KEPT, generator(seed, "samples kept"))
    at = problem.held[kept] if problem.streamed else kept
    model = TraitModel(
        trait=problem.trait,
        units=problem.units,
        model=result.model,
        quantity=problem.library.quantity,
        wavelengths=problem.wavelengths[bands],
        seams=problem.library.corrected_seams,
        typical=spectra.mean(axis=0),
        predictor=result.predictor,
        floor=floor_of(observed),
        widths=intervals.fit_widths(predicted, predicted - observed, folds.group),
        screen=screen,
        scores=metrics_of(observed, predicted),
        fingerprints=Fingerprints(np.empty(0), np.empty(0)),
        samples=Samples(spectra[kept].astype("f4"), observed[at], predicted[at], folds.group[at]),
    )
    return model, distances


def _score(
    task: tuple[int, Calibrated], problems: list[Problem]
) -> tuple[list[dict[str, Any]], dict[str, np.ndarray]]:
    """A trait's rows of scores.csv, and its calibration samples' columns of predictions.csv."""
    problem, result = problems[task[0]], task[1]
    observed, folds = problem.observed, problem.folds
    predicted = _floored(problem, result.out_of_fold)
    reach = intervals.half_widths_by_fold(predicted, predicted - observed, folds.group, folds.outer)
    lower, upper = intervals.interval_ends(predicted, reach, floor_of(observed))
    fold = folds.outer
    others = (observed.sum() - np.bincount(fold, observed)) / (len(fold) - np.bincount(fold))
    metrics = metrics_of(observed, predicted) | {
        "coverage": scores.coverage(observed, lower, upper)
    }
    rows = scores.score_rows(problem.trait, result.model, problem.split, metrics)
    for name, rival in (result.rivals | {MEAN_MODEL: others[fold]}).items():
        metrics = metrics_of(observed, _floored(problem, rival))
        rows += scores.score_rows(problem.trait, name, problem.split, metrics)
    suspect = gross_errors(observed, predicted, folds.group)
    return rows, {"predicted": predicted, "lower": lower, "upper": upper, "suspect": suspect}


def _floored(problem: Problem, predicted: np.ndarray) -> np.ndarray:
    """Each fold's predictions, held above the floor that its training samples set."""
    outer = problem.folds.outer
    floors = [floor_of(problem.observed[outer != fold]) for fold in range(problem.folds.count)]
    return np.fmax(predicted, np.array(floors, dtype=float)[outer])


def _put_out_of_fold(
    columns: dict[str, np.ndarray],
    problem: Problem,
    own: dict[str, np.ndarray],
    distances: np.ndarray,
) -> None:
    """Give the calibration samples values that owe nothing to their own folds."""
    own = {"group": problem.group_names, "fold": problem.folds.outer + 1, **own}
    for name, values in own.items():
        columns.setdefault(name, np.zeros(problem.library.rows, values.dtype))[problem.rows] = (
            values
        )
    screened = problem.rows[problem.held] if problem.streamed else problem.rows
    columns["t2_ratio"][screened], columns["q_ratio"][screened] = distances.T
    columns["outlier"][screened] = distances.max(axis=1) > 1


def _prediction_rows(
    part: tuple[str, slice, dict[str, np.ndarray]], library: Library
) -> tuple[pd.DataFrame, None]:
    trait, rows, columns = part
    frame = pd.DataFrame({"sample": library.labels(rows), "trait": trait, **columns})
    return frame.assign(fold=frame["fold"].astype("Int64").where(frame["fold"] > 0)), None


def _labelled(library: Library, rows: np.ndarray, traits: list[str]) -> xr.Dataset:
    """With no index of the samples, which takes seconds for a million and is not stored."""
    labels = np.asarray(library.stored_labels()[rows], np.dtypes.StringDType())
    unindexed = xr.Coordinates({"sample": ("sample", labels)}, indexes={})
    return xr.Dataset(coords=unindexed).assign_coords(trait=traits)


def _evidence(
    dataset: xr.Dataset,
    rows: np.ndarray,
    problems: list[Problem],
    models: list[TraitModel],
    columns: list[dict[str, np.ndarray]],
) -> xr.Dataset:
    places = [rows.searchsorted(problem.rows) for problem in problems]
    for name, (meaning, units, unknown) in _EVIDENCE.items():
        values = np.full((len(problems), len(rows)), unknown)
        for row, place, own in zip(values, places, columns, strict=True):
            row[place] = own[name]
        dataset[name] = (("trait", "sample"), values, {"units": units, "long_name": meaning})
    for name, meaning, numbers in [
        ("half_width", "half the 95% interval, mid-range", [model.half_width for model in models]),
        ("rmse", "nested, grouped RMSE", [model.scores["rmse"] for model in models]),
    ]:
        dataset[name] = ("trait", numbers, {"units": TRAIT_UNITS, "long_name": meaning})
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
        "warnings": problem.warnings,
    }
