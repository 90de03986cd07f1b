"""The prediction step: a model applied to a library of any size."""

from typing import Any

import pandas as pd
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, Settings, StepKind
from leafscape.report.blocks import Section
from leafscape.spectra.library.layout import CHUNK_BYTES
from leafscape.spectra.library.store import LibraryFacts, describe_library, open_library, row_chunks
from leafscape.spectra.prediction.loading import OneModel, Transform, load_models
from leafscape.spectra.prediction.models import Model
from leafscape.spectra.prediction.predicting import predict_library

MODELS = "models.json"
_BYTES_PER_PREDICTION = 200
_ROWS_PER_PART = 50_000


class ModelSettings(Settings):
    """The model, and the spectra to apply it to."""

    model: OneModel = Field(
        description="A model.zarr or the folder of its step or job; `general`, for LMA and N of "
        "fresh leaves; or a table of published PLSR coefficients."
    )
    table: Input = Field(description="The spectral library.")
    trait: list[str] = Field([], description="Which of the model's traits. Default: all.")
    transform: Transform | None = Field(
        None,
        description="The scale on which published coefficients give the trait; `log` is the "
        "natural one. Default: as their heading says, as in sqrt_LMA, or else `none`.",
    )

    def models(self) -> list[Model]:
        """Read the models that the settings name."""
        return load_models(self.model, self.trait, self.transform)


def check_models(
    settings: ModelSettings, planned: Planned
) -> tuple[LibraryFacts, list[Model] | None]:
    """Refuse spectra that the model cannot take, if it exists yet."""
    library = describe_library(settings.table, planned)
    if planned.facts(settings.model) is not None:
        return library, None
    for model in (models := settings.models()):
        model.check(library)
        for raster in model.rasters:
            planned.will_read(raster)
    return library, models


def check(settings: ModelSettings, planned: Planned) -> Estimate:
    """Size the work: a task holds a chunk of spectra, and a treated copy or two."""
    library, models = check_models(settings, planned)
    size = 8 * library.rows * len(library.wavelengths)
    return Estimate(
        tasks=1 + size // (8 * CHUNK_BYTES),
        task_memory=2.5 * min(size, CHUNK_BYTES),
        disk=_BYTES_PER_PREDICTION * library.rows * len(models or [None]),
    )


def run(settings: ModelSettings, ctx: Context) -> None:
    """Predict every sample, and score those whose trait is known and new to the model."""
    library = open_library(settings.table)
    results = predict_library(ctx, library, settings.models())
    pieces = row_chunks(library.rows, _ROWS_PER_PART)
    ctx.write_parts("predictions.csv", _part, (e.frame(rows) for e in results for rows in pieces))
    if scores := [row for each in results for row in each.score_rows()]:
        ctx.write_table("scores.csv", pd.DataFrame(scores))
    described = [_describe(each.model, library) | each.findings for each in results]
    ctx.write_json(MODELS, described)


def _part(frame: pd.DataFrame) -> tuple[pd.DataFrame, None]:
    return frame, None


def _describe(model: Model, library: LibraryFacts) -> dict[str, Any]:
    named = {"trait": model.trait, "units": model.units, "model": model.name, "kind": model.KIND}
    return named | model.describe(library)


def report(folder: str) -> list[Section]:
    """For each trait: whether the batch suits the model, the predictions and any scores."""
    from leafscape.spectra.prediction.report import prediction_sections

    return prediction_sections(folder, MODELS)


STEP = StepKind(
    summary="Predict traits from spectra with a stored, general or published model.",
    settings=ModelSettings,
    check=check,
    run=run,
    report=report,
    prominence=1,
    outputs={
        "predictions.csv": "For each trait and sample: the prediction, its 95% interval, the "
        "outlier flag, T2 and Q as multiples of their limits, `observed` where it is known and "
        "the sample is not `in_calibration`, and the `widening` of the interval.",
        "scores.csv": "Where the library has laboratory values: the scores on those samples.",
        MODELS: "Each model's kind, range and scores, and the batch's `distance` from it.",
    },
)
