"""External validation: calibrated models on libraries that they never saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leafscape.engine.context import Context
from leafscape.io import files
from leafscape.spectra.library.store import Library, open_library
from leafscape.spectra.models import applying
from leafscape.spectra.models.applying import leave_out
from leafscape.spectra.models.model import TraitModel

VALIDATION = "validation.csv"
SPLIT_PREFIX = "external_"


@dataclass(frozen=True)
class ValidationLibrary:
    """A library, and for each of its rows the name of the validation set that it belongs to."""

    library: Library
    sets: np.ndarray


def open_validation(urls: Sequence[str], column: str | None) -> list[ValidationLibrary]:
    """Open libraries. Each is one set, named after its source, unless ``column`` splits it."""
    libraries = [open_library(url) for url in urls]
    names = [files.name_of(library.source).split(".")[0] for library in libraries]
    if len(set(names)) < len(names):
        names = [f"{name}_{number}" for number, name in enumerate(names, 1)]
    opened = []
    for library, name in zip(libraries, names, strict=True):
        sets = library.text(column) if column else np.full(library.rows, "", dtype=object)
        opened.append(ValidationLibrary(library, np.where(sets == "", name, sets)))
    return opened


def validate(
    ctx: Context,
    validation: Sequence[ValidationLibrary],
    models: list[TraitModel],
) -> pd.DataFrame:
    """Predict the validation samples, less any that are calibration samples too.

    The table is indexed by the number of the library and the row in it.
    """
    frames = []
    for number, external in enumerate(validation):
        library = external.library
        for model in models:
            applying.check_applicable(library, model)
        predictions = applying.apply_models(ctx, library, models)
        for frame, model in zip(predictions, models, strict=True):
            applying.set_aside_calibration_samples(frame, model)
            for unfit, reason in [
                (frame.pop("in_calibration"), "it is a calibration sample too"),
                (frame["predicted"].isna(), applying.NO_PREDICTION),
            ]:
                reason = f"not used to validate {model.trait}: {reason}"
                leave_out(ctx, library, np.flatnonzero(unfit), reason)
            frame.insert(0, "set", external.sets)
            frame.index = pd.MultiIndex.from_product([[number], frame.index])
            frames.append(frame.dropna(subset=["observed", "predicted"]))
    return pd.concat(frames)


def validation_scores(validated: pd.DataFrame, models: list[TraitModel]) -> list[dict[str, Any]]:
    """The rows of scores.csv for each model and validation set."""
    return [
        row
        for model in models
        for name, frame in validated[validated["trait"] == model.trait].groupby("set")
        for row in applying.score_new_samples(frame, model, f"{SPLIT_PREFIX}{name}")
    ]
