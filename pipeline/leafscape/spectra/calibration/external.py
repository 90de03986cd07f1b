"""External validation: calibrated models on libraries that they never saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leafscape.engine.runner import Runner
from leafscape.io import files
from leafscape.spectra.calibration.plain_pls import PlsFit
from leafscape.spectra.calibration.studies import curve_rows
from leafscape.spectra.library.store import Library
from leafscape.spectra.models import applying
from leafscape.spectra.models.applying import batches, leave_out, positions_in, read_on_grid
from leafscape.spectra.models.model import TraitModel
from leafscape.spectra.models.predictors import PlsPredictor
from leafscape.spectra.pls.kernels.pls import PLS
from leafscape.spectra.pretreat.kernels.pretreatments import crop
from leafscape.spectra.pretreat.kernels.recipes import pretreat
from leafscape.spectra.validation.problems import Problem
from leafscape.stats.scores import coverage, score_rows

VALIDATION = "validation.csv"
SPLIT_PREFIX = "external_"


@dataclass(frozen=True)
class ValidationLibrary:
    """A library, and for each of its rows the name of the validation set that it belongs to."""

    library: Library
    sets: np.ndarray


def name_sets(libraries: Sequence[Library], column: str | None) -> list[ValidationLibrary]:
    """Each library is one set, named after its source, unless ``column`` splits it."""
    names = [files.name_of(library.source).split(".")[0] for library in libraries]
    if len(set(names)) < len(names):
        names = [f"{name}_{number}" for number, name in enumerate(names, 1)]
    opened = []
    for library, name in zip(libraries, names, strict=True):
        sets = library.text(column) if column else np.full(library.rows, "", dtype=object)
        opened.append(ValidationLibrary(library, np.where(sets == "", name, sets)))
    return opened


def validate(
    runner: Runner, validation: Sequence[ValidationLibrary], models: list[TraitModel]
) -> pd.DataFrame:
    """Predict the validation samples, less any that are calibration samples too.

    The table is indexed by the number of the library and the row in it.
    """
    frames = []
    for number, external in enumerate(validation):
        library = external.library
        for model in models:
            applying.check_applicable(library, model)
        names = {"set": external.sets, "sample": library.labels()}
        index = pd.MultiIndex.from_product([[number], range(library.rows)])
        for model, columns in zip(
            models, applying.apply_models(runner, library, models), strict=True
        ):
            seen = model.fingerprints.holds(columns["observed"], columns["t2_ratio"])
            for unfit, reason in [
                (seen, "it is a calibration sample too"),
                (np.isnan(columns["predicted"]), applying.NO_PREDICTION),
                (applying.is_censored(library, model.trait), "its laboratory value is censored"),
            ]:
                reason = f"not used to validate {model.trait}: {reason}"
                leave_out(runner, library, np.flatnonzero(unfit), reason)
            frame = pd.DataFrame({**names, "trait": model.trait, **columns}, index)
            frames.append(frame[~seen].dropna(subset=["observed", "predicted"]))
    return pd.concat(frames)


def validation_scores(validated: pd.DataFrame, models: list[TraitModel]) -> list[dict[str, Any]]:
    """The rows of scores.csv for each model and validation set."""
    rows: list[dict[str, Any]] = []
    for model in models:
        for name, frame in validated[validated["trait"] == model.trait].groupby("set"):
            metrics = applying.metrics_of(
                frame["observed"].to_numpy(), frame["predicted"].to_numpy()
            )
            metrics["coverage"] = coverage(frame["observed"], frame["lower"], frame["upper"])
            rows += score_rows(model.trait, model.model, f"{SPLIT_PREFIX}{name}", metrics)
    return rows


def external_curves(
    runner: Runner,
    problems: list[Problem],
    fits: list[PlsFit],
    validation: list[ValidationLibrary],
    validated: pd.DataFrame,
) -> list[dict[str, Any]]:
    """The rows of curves.csv for each validation set: the RMSEP of the final PLS."""
    rows = []
    for problem, fit in zip(problems, fits, strict=True):
        [typical], grid = crop(problem.typical()[None], problem.wavelengths, *fit.calibrated.span)
        model = {"grid": grid, "predictor": fit.predictor, "model": fit.model, "column": fit.column}
        model["typical"] = typical
        for number, frame in validated[validated["trait"] == problem.trait].groupby(level=0):
            library, at = validation[number].library, frame.index.get_level_values(1).to_numpy()
            library = library.with_steps_removed(problem.library.corrected_seams)
            shared = {"library": library, "rows": at, "quantity": problem.library.quantity, **model}
            parts = runner.map(_predict_all, batches(library, at), "validating", "batches", shared)
            errors = np.concatenate(parts) - frame[["observed"]].to_numpy()
            squares = pd.DataFrame(errors**2).groupby(frame["set"].to_numpy()).mean()
            for name, rmse in np.sqrt(squares.dropna()).iterrows():
                scheme = f"external: {name}"
                rows += curve_rows(
                    problem.trait, scheme, "external", 1, fit.predictor.recipe, rmse.to_numpy()
                )
    return rows


def _predict_all(
    chunks: list[slice],
    library: Library,
    rows: np.ndarray,
    quantity: str,
    grid: np.ndarray,
    typical: np.ndarray,
    predictor: PlsPredictor,
    model: PLS,
    column: int,
) -> np.ndarray:
    parts = []
    for chunk in chunks:
        spectra = read_on_grid(library, rows[positions_in(rows, chunk)], grid, quantity, typical)
        treated = pretreat(predictor.recipe, spectra, grid, quantity, predictor.reference)
        parts.append(model.predict(treated.spectra)[:, :, column])
    return np.concatenate(parts)
