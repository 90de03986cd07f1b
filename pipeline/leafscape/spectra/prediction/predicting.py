"""`predict`: models applied to spectra row by row, and then judged on the batch as a whole."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.engine.runner import Runner, current_runner
from leafscape.errors import InputError
from leafscape.spectra.library.reading import as_library
from leafscape.spectra.library.store import Library
from leafscape.spectra.models import applying
from leafscape.spectra.prediction.loading import load_models
from leafscape.spectra.prediction.models import General, LaboratoryColumn, Model, Rows, Scans
from leafscape.stats import scores

SPLIT = "new_samples"
NO_LEAF = "the spectrum lacks the water band of a fresh leaf, as soil, powder and dry leaves do"
_ROW_FIELDS = [field.name for field in fields(Rows)]
_IN_TRAIT_UNITS = ("predicted", "lower", "upper", "observed")
_FLAGS = ("outlier", "in_calibration")
VARIABLES = {
    "predicted": "prediction",
    "lower": "lower end of the 95% interval",
    "upper": "upper end of the 95% interval",
    "outlier": "the spectrum is unlike those that the model knows, or has no prediction",
    "observed": "laboratory value, unless the model was fitted to it",
    "t2_ratio": "T2 over its limit",
    "q_ratio": "Q over its limit",
    "in_calibration": "the model was fitted to this sample",
    "widening": "factor by which the interval grew, because the spectra lie apart",
}


def predict(
    model: Any,
    spectra: Any,
    *,
    trait: str | Sequence[str] | None = None,
    transform: str | None = None,
) -> xr.Dataset:
    """Predict traits from spectra, with 95% intervals and outlier flags.

    The spectra are also judged as a batch: where they lie apart from the calibration's, as those
    of another instrument do, the intervals widen. Give one campaign at a time.

    Parameters
    ----------
    model : "general", path, xarray.Dataset or pandas.DataFrame
        The general model of fresh leaves; a model from `calibrate` or `transfer_model`, or its
        store or folder; or a table of published PLSR coefficients.
    spectra : xarray.Dataset, pandas.DataFrame or path
        What `read_spectra` returns, or anything that it reads.
    trait : str or list of str, optional
        Which of the model's traits to predict. By default all.
    transform : {"none", "sqrt", "log", "log10"}, optional
        The scale on which published coefficients give the trait. By default their heading says.

    Returns
    -------
    xarray.Dataset
        The columns of ``predictions.csv``, by ``trait`` and ``sample``. It is lazy if ``spectra``
        is backed by Dask. Otherwise ``attrs["scores"]`` has the rows of ``scores.csv`` as JSON, and
        ``attrs["left_out"]`` says why any spectrum has no prediction.

    Raises
    ------
    InputError
        If the model cannot be applied to these spectra.
    """
    models = load_models(model, [trait] if isinstance(trait, str) else list(trait or ()), transform)
    library = as_library(spectra, runner := current_runner())
    if library.held is not None and library.held[library.quantity].chunks:
        return runner.annotated(_predict_lazily(runner, library, models))
    results = predict_library(runner, library, models)
    dataset = _as_dataset(np.array([each.values for each in results]), library, models)
    rows = [row for each in results for row in each.score_rows()]
    return runner.annotated(dataset.assign_attrs(scores=json.dumps(rows)))


@dataclass(frozen=True)
class Predictions:
    """One trait's predictions, and what the report says of them."""

    model: Model
    labels: np.ndarray
    values: np.ndarray  # a row for each of VARIABLES
    findings: dict[str, Any]

    def frame(self, rows: slice = slice(None)) -> pd.DataFrame:
        """Rows of predictions.csv."""
        columns = dict(zip(VARIABLES, self.values[:, rows], strict=True))
        frame = pd.DataFrame({"sample": self.labels[rows], "trait": self.model.trait, **columns})
        return frame.astype(dict.fromkeys(_FLAGS, bool))

    def score_rows(self) -> list[dict[str, Any]]:
        """The rows of scores.csv, for the samples that are new and have a laboratory value."""
        columns = dict(zip(VARIABLES, self.values, strict=True))
        known = np.isfinite(columns["observed"] + columns["predicted"])
        if not known.any():
            return []
        predicted, lower, upper, observed = (columns[name][known] for name in _IN_TRAIT_UNITS)
        metrics = applying.metrics_of(observed, predicted)
        if np.isfinite(lower).all():
            metrics["coverage"] = scores.coverage(observed, lower, upper)
        return scores.score_rows(self.model.trait, self.model.name, SPLIT, metrics)


def predict_library(runner: Runner, library: Library, models: list[Model]) -> list[Predictions]:
    """Predict every row by every model, and list the rows that have no prediction or no score."""
    columns = _start(runner, library, models)
    shared = {"library": library, "models": models, "columns": columns}
    parts = runner.map(_apply_chunks, applying.batches(library), "predicting", "batches", shared)
    labels, results = library.labels(), []
    for model, values in zip(models, np.concatenate(parts, axis=2), strict=True):
        rows = Rows(*values)
        observed, findings = laboratory_values(runner, library, model, "not scored")
        missing, no_leaf = ~np.isfinite(rows.predicted), rows.no_leaf > 0
        for unfit, reason in [(no_leaf, NO_LEAF), (missing & ~no_leaf, applying.NO_PREDICTION)]:
            reason = f"no prediction of {model.trait}: {reason}"
            runner.leave_out(library.source, labels[unfit], reason)
        findings |= {"no_leaf": int(no_leaf.sum()), "distance": None}
        if len(distances := rows.distance[~missing & np.isfinite(rows.distance)]):
            findings["distance"] = float(np.median(distances))
        if isinstance(model, General):
            used = rows.equations[~missing].astype(int)
            findings["spectra_by_range"] = np.bincount(used, minlength=len(model.fitted.equations))
        results.append(Predictions(model, labels, _finish(rows, model, observed), findings))
    if not any(np.isfinite(each.values[0]).any() for each in results):
        cause = f"no spectrum covers the range of the model of {models[0].trait} without a wide gap"
        if results[0].findings["no_leaf"]:
            cause = f"the general model is for fresh leaves, but in every row {NO_LEAF}"
        raise InputError(f"{library.source}: {cause}")
    return results


def laboratory_values(
    runner: Runner, library: Library, model: Model, fate: str, column: str | None = None
) -> tuple[np.ndarray, dict[str, Any]]:
    """A library's values of a model's trait, in its units. Censored cells are NaN, and listed."""
    unknown, findings = np.full(library.rows, np.nan), {"unusable": None, "censored": 0}
    found = LaboratoryColumn(column) if column else model.laboratory_column(library)
    if not found:
        try:
            if written := library.find(model.trait):
                library.check_numeric(written)
        except InputError as error:
            return unknown, findings | {"unusable": str(error)}
        return unknown, findings
    heading, factor, (low, high) = found
    observed = applying.trait_values(library, heading) * factor
    if np.isfinite(observed).any() and not low <= np.nanmedian(observed) <= high:
        doubt = (
            f"{library.source}: the column {heading!r} cannot be in the model's units; put its "
            "unit in its heading, as in N_mg_g or LMA_kg_m2"
        )
        return unknown, findings | {"unusable": doubt}
    limits = np.full(library.rows, "", dtype=object)
    for compound in applying.compounds_of(library, heading):
        limits = np.where(limits == "", library.censored(compound), limits)
    if (censored := limits != "").any():
        reasons = f"{fate}: its {heading} is censored (" + limits[censored] + ")"
        runner.leave_out(library.source, library.labels()[censored], reasons)
    return observed, findings | {"column": heading, "censored": int(censored.sum())}


def _start(runner: Runner, library: Library, models: list[Model]) -> dict[str, np.ndarray]:
    """Check the models, and read the columns that they need."""
    for model in models:
        model.check(library)
        model.yardstick()  # fitted once here, and not in every task
        for credit in model.credits:
            runner.credit(credit)
    return {column: library.values(column) for model in models for column in model.columns}


def _apply(scans: Scans, models: list[Model]) -> np.ndarray:
    """The fields of each model's ``Rows``: (models, fields, rows)."""
    values = np.empty((len(models), len(_ROW_FIELDS), len(scans.spectra)))
    for model, own in zip(models, values, strict=True):
        rows = model.apply(scans)
        for name, field in zip(_ROW_FIELDS, own, strict=True):
            field[:] = getattr(rows, name)
    return values


def _apply_chunks(
    chunks: list[slice], library: Library, models: list[Model], columns: dict[str, np.ndarray]
) -> np.ndarray:
    every = (
        Scans(library.read(rows), library, {name: own[rows] for name, own in columns.items()})
        for rows in chunks
    )
    return np.concatenate([_apply(scans, models) for scans in every], axis=2)


def _finish(rows: Rows, model: Model, observed: np.ndarray) -> np.ndarray:
    """Judge the batch, and give ``VARIABLES``."""
    made = np.isfinite(rows.predicted)
    predicted, lower, upper = np.where(made, [rows.predicted, rows.lower, rows.upper], np.nan)
    widening = np.where(np.isfinite(upper), 1.0, np.nan)
    if yardstick := model.yardstick():
        added, reach = (
            yardstick.added_reach(rows.distance, predicted, rows.opinion),
            upper - predicted,
        )
        grown, wider = added > 0, np.hypot(reach, added)
        widening[grown] = wider[grown] / reach[grown].clip(1e-300)
        lower = np.where(grown, predicted - np.hypot(predicted - lower, added), lower)
        lower = lower.clip(0 if model.is_positive else -np.inf)
        upper = np.where(grown, predicted + wider, upper)
    outlier = ~made | (rows.t2_ratio > 1) | (rows.q_ratio > 1) | (rows.flagged > 0)
    seen = np.zeros(len(made), bool)
    if known := model.known_samples():
        seen = known.holds(observed, rows.t2_ratio)
    # Predictions of the model's own samples are not out-of-fold, so scores would flatter it.
    observed = np.where(seen, np.nan, observed)
    columns = predicted, lower, upper, outlier, observed, rows.t2_ratio, rows.q_ratio, seen
    return np.array([*columns, widening])


def _predict_lazily(runner: Runner, library: Library, models: list[Model]) -> xr.Dataset:
    """A task for each chunk of spectra, and one for the batch, which needs a few numbers a row."""
    import dask.array

    columns, described = _start(runner, library, models), replace(library, held=None)
    observed = [laboratory_values(runner, library, model, "not scored")[0] for model in models]
    spectra = library.dataset()[library.quantity].data.rechunk({1: -1})
    shared = dask.delayed((described, models), traverse=False)
    parts, start = [], 0
    for block, size in zip(spectra.to_delayed().ravel(), spectra.chunks[0], strict=True):
        own = {name: values[start : start + size] for name, values in columns.items()}
        parts.append(dask.delayed(_apply_block)(block, own, shared))
        start += size
    finished = dask.delayed(_finish_blocks)(parts, np.array(observed), shared)
    values = dask.array.from_delayed(finished, (len(models), len(VARIABLES), library.rows), float)
    return _as_dataset(values, library, models)


def _apply_block(block: np.ndarray, columns: dict[str, np.ndarray], shared: Any) -> np.ndarray:
    return _apply(Scans(np.array(block, float, order="C"), shared[0], columns), shared[1])


def _finish_blocks(parts: list[np.ndarray], observed: np.ndarray, shared: Any) -> np.ndarray:
    each = zip(np.concatenate(parts, axis=2), shared[1], observed, strict=True)
    return np.array([_finish(Rows(*values), model, known) for values, model, known in each])


def _as_dataset(values: Any, library: Library, models: list[Model]) -> xr.Dataset:
    units = [model.units for model in models]
    coords = {"trait": [model.trait for model in models], "sample": library.labels()}
    dataset = xr.Dataset(coords=coords | {"trait_units": ("trait", units)})
    of_traits = units[0] if len(set(units)) == 1 and units[0] else "those of each trait"
    for position, (name, meaning) in enumerate(VARIABLES.items()):
        attrs = {"long_name": meaning, "units": of_traits if name in _IN_TRAIT_UNITS else "1"}
        own = values[:, position].astype(bool if name in _FLAGS else float)
        dataset[name] = (("trait", "sample"), own, attrs)
    return dataset
