"""The prediction step: a stored model applied to a library of any size."""

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, Settings, StepKind
from leafscape.errors import InputError
from leafscape.spectra.library.layout import CHUNK_BYTES
from leafscape.spectra.library.store import describe_library, open_library
from leafscape.spectra.models import applying
from leafscape.spectra.models.applying import leave_out
from leafscape.spectra.models.model import TraitModel, read_models
from leafscape.spectra.prediction.report import MODELS, prediction_sections

SPLIT = "new_samples"
_BYTES_PER_PREDICTION = 200


class PredictionSettings(Settings):
    """The model, and the spectra to apply it to."""

    model: Input = Field(description="A model.zarr, or the folder of its step or job.")
    table: Input = Field(description="The spectral library.")


def check(settings: PredictionSettings, planned: Planned) -> Estimate:
    """Refuse spectra that the model cannot take, if it exists yet."""
    library = describe_library(settings.table, planned)
    traits = 1
    if planned.facts(settings.model) is None:
        traits = len(models := read_models(settings.model))
        for model in models:
            applying.check_applicable(library, model)
            for raster in model.rasters:
                planned.will_read(raster)
    size = 8 * library.rows * len(library.wavelengths)
    return Estimate(
        tasks=1 + size // (8 * CHUNK_BYTES),
        task_memory=8 * min(size, CHUNK_BYTES),
        disk=_BYTES_PER_PREDICTION * library.rows * traits,
    )


def run(settings: PredictionSettings, ctx: Context) -> None:
    """Predict every sample, and score those whose trait is known and new to the model."""
    library, models = open_library(settings.table), read_models(settings.model)
    for model in models:
        applying.check_applicable(library, model)
    frames = applying.apply_models(ctx, library, models)
    if all(frame["predicted"].isna().all() for frame in frames):
        raise InputError(
            f"{library.source}: no spectrum covers the range of the model of {models[0].trait}, "
            f"{models[0].wavelengths[0]:g} to {models[0].wavelengths[-1]:g} nm, without a wide gap"
        )
    scores = []
    for frame, model in zip(frames, models, strict=True):
        applying.set_aside_calibration_samples(frame, model)
        scores += applying.score_new_samples(frame, model, SPLIT)
        reason = f"no prediction of {model.trait}: {applying.NO_PREDICTION}"
        leave_out(ctx, library, np.flatnonzero(frame["predicted"].isna()), reason)
    ctx.write_table("predictions.csv", pd.concat(frames, ignore_index=True))
    if scores:
        ctx.write_table("scores.csv", pd.DataFrame(scores))
    ctx.write_json(MODELS, [_describe(model, library.wavelengths) for model in models])


def _describe(model: TraitModel, wavelengths: np.ndarray) -> dict:
    return {
        "trait": model.trait,
        "model": model.model,
        "wavelengths": model.wavelengths[[0, -1]],
        "interpolated": not np.isin(model.wavelengths, wavelengths).all(),
        "half_width": model.half_width,
        "scores": model.scores,
    }


STEP = StepKind(
    summary="Predict traits from spectra with a stored model, with intervals and outlier flags.",
    settings=PredictionSettings,
    check=check,
    run=run,
    report=prediction_sections,
    prominence=1,
    outputs={
        "predictions.csv": "For each trait and sample: the prediction, its 95% interval, the "
        "outlier flag, T2 and Q as multiples of their limits, and `observed` where it is known and "
        "the sample is not `in_calibration`.",
        "scores.csv": "Where the library has laboratory values: the scores on those samples.",
        MODELS: "Each model's kind, range and cross-validated scores.",
    },
)
