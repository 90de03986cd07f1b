"""The calibration_transfer step, and its report."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.spectra.library.store import open_library
from leafscape.spectra.models.model import KIND, STORE
from leafscape.spectra.prediction.prediction_step import ModelSettings, check_models
from leafscape.spectra.transfer import kernels
from leafscape.spectra.transfer.transferring import (
    MOST_SPECTRA,
    ORIGINAL,
    Transfer,
    adapt,
    adaptable,
    model_dataset,
)

SUMMARY, LEAVES = "summary.json", "predictions.csv"
_ENOUGH_SAMPLES = 15
_GROSS_ERROR = 8  # times the median one, which is over five SDs
_OTHER_UNITS = 5  # times too high or low
_METHODS = {
    kernels.OFFSET: "an offset",
    kernels.SLOPE: "a slope and offset",
    kernels.REFIT: "refitting with the new leaves weighted",
}


class TransferSettings(ModelSettings):
    """The model, and new spectra of which 5 to 50 have a laboratory value."""

    trait: list[str] = Field(
        [], description="Which of the model's traits. Default: each that the library has values of."
    )
    column: str | None = Field(
        None, description="The column of laboratory values, if it is not headed as the trait is."
    )


def check(settings: TransferSettings, planned: Planned) -> Estimate:
    """Refuse spectra that the model cannot take, or that have no column of its trait."""
    library, models = check_models(settings, planned)
    facts: dict[str, Any] = {"traits": settings.trait}
    if models is not None:
        bases = adaptable(models, library, settings.trait, settings.column)
        facts = {"traits": [m.trait for m in bases], "units": {m.trait: m.units for m in bases}}
    size = 8 * min(library.rows, MOST_SPECTRA) * len(library.wavelengths)
    return Estimate(task_memory=4 * size, disk=1e7, facts=facts)


def run(settings: TransferSettings, ctx: Context) -> None:
    """Adapt each trait's model, and write it with the evidence for its new intervals."""
    library = open_library(settings.table)
    models = adaptable(settings.models(), library, settings.trait, settings.column)
    results = [adapt(ctx, library, model, settings.column) for model in models]
    ctx.write_store(STORE, KIND, model_dataset(results))
    ctx.write_table("scores.csv", pd.DataFrame([row for each in results for row in each.scores]))
    frames = [each.leaves.assign(trait=each.model.trait) for each in results]
    shown = ["sample", "trait", "observed", ORIGINAL, "predicted", "lower", "upper"]
    ctx.write_table(LEAVES, pd.concat(frames)[shown])
    ctx.write_json(SUMMARY, [_summary(each) for each in results])


def _summary(result: Transfer) -> dict[str, Any]:
    model = result.model
    return {
        "trait": model.trait,
        "units": model.units,
        "level": None,
        "original": model.opinions.base.name,
        "method": model.method,
        "samples": int(result.leaves["group"].nunique()),
        "censored": result.censored,
        "with_general": bool(model.opinions.general),
    }


def report(folder: str) -> list[Section]:
    """For each trait: the errors before and after, and the method that was chosen."""
    from leafscape.report.figures import figure
    from leafscape.spectra.validation import report as calibrated

    leaves, scores = (calibrated.read_table(folder, name) for name in (LEAVES, "scores.csv"))
    sections = []
    for summary in read_json(files.join(folder, SUMMARY)):
        own = calibrated.of_trait(leaves, summary).assign(outlier=False)
        wide = calibrated.wide_scores(calibrated.of_trait(scores, summary, "target"))
        wide = wide.droplevel("split").drop(columns="coverage")
        drawing, axes = figure(1, 2, height=4)
        calibrated.draw_against_observed(axes[0, 0], own.assign(predicted=own[ORIGINAL]))
        calibrated.draw_against_observed(axes[0, 1], own)
        axes[0, 0].set_title("Before the transfer")
        axes[0, 1].set_title("After it, each sample held out")
        has_skill = wide.loc["transferred", "r2"] >= calibrated.LEAST_SKILL
        blocks = [
            *_findings(summary, wide, own, has_skill),
            Picture(drawing),
            Table(wide.reset_index(), "Scores on the new samples, each held out from its fit."),
        ]
        sections.append(Section(f"Transfer of {summary['trait']}", blocks))
    return sections


def _findings(
    summary: dict[str, Any], wide: pd.DataFrame, leaves: pd.DataFrame, has_skill: bool
) -> Iterator[Block]:
    before, after = wide.loc[ORIGINAL], wide.loc["transferred"]
    yield Facts(
        {
            "New samples": summary["samples"],
            "RMSE before": f"{before['rmse']:.3g} {summary['units']}".strip(),
            "RMSE after": f"{after['rmse']:.3g} {summary['units']}".strip(),
            "R² after": f"{after['r2']:.2f}",
            "95% interval, median": f"± {(leaves['upper'] - leaves['predicted']).median():.3g}",
        }
    )
    if not has_skill:
        text = "Even after the transfer, the model is no better than the new samples' mean."
        yield Note(f"{text} Check their laboratory values, or analyse more.", "warning")
    errors = (leaves["predicted"] - leaves["observed"]).abs()
    for row in leaves[errors > _GROSS_ERROR * errors.median()].head(5).to_dict("records"):
        yield Note(
            f"The laboratory value of {row['sample']}, {row['observed']:.4g}, disagrees grossly "
            f"with its spectrum, which gives {row['predicted']:.3g}. It was used. If it is wrong, "
            "correct or remove it: one such value spoils a transfer.",
            "warning",
        )
    low, high = sorted(leaves[["observed", ORIGINAL]].median())
    if 0 < _OTHER_UNITS * low < high:
        text = f"Laboratory values and the first predictions differ {high / low:.2g}-fold."
        yield Note(f"{text} Check that they are in the model's units.", "warning")
    if summary["samples"] < _ENOUGH_SAMPLES:
        text = f"With only {summary['samples']} samples the error is poorly known"
        yield Note(f"{text}, so the intervals are wide. About 20 are better.", "warning")
    yield Text(
        f"Cross-validation chose {_METHODS[summary['method']]}. "
        + "The general model of fresh leaves has a share in it. " * summary["with_general"]
        + "The scores repeat that choice without each sample. They and the intervals hold for more "
        "leaves like these, on the same instrument; give this folder to prediction as its model."
    )
    if summary["censored"]:
        yield Note(
            f"{summary['censored']:,} spectra have a censored laboratory value, such as <0.1 or "
            "n.d. They are listed and not used, so the low end is not tested."
        )


STEP = StepKind(
    summary="Adapt a model to another instrument or campaign with a few laboratory values.",
    settings=TransferSettings,
    check=check,
    run=run,
    report=report,
    prominence=1,
    outputs={
        STORE: "The adapted models for `prediction`, with their new intervals.",
        "scores.csv": "Cross-validated scores on the new samples: of the `transferred` model, of "
        "each method, and of the `original`.",
        LEAVES: "For each trait and new sample: its laboratory value, the `original` prediction, "
        "and the cross-validated one with its 95% interval.",
        SUMMARY: "For each trait: the method that was chosen, and the number of samples.",
    },
)
