"""The report of the prediction step."""

from typing import Any

import pandas as pd

from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure
from leafscape.spectra.validation import report as calibrated

MODELS = "models.json"
_MANY_OUTLIERS = 0.1


def prediction_sections(folder: str) -> list[Section]:
    """A section for each trait."""
    predictions, sections = calibrated.read_table(folder, "predictions.csv"), []
    for model in read_json(files.join(folder, MODELS)):
        own = calibrated.of_trait(predictions, model)
        blocks = [*_findings(model, own), _picture(own)]
        if len(own.dropna(subset=["observed", "predicted"])):
            scores = calibrated.read_table(folder, "scores.csv")
            wide = calibrated.wide_scores(calibrated.of_trait(scores, model, "target"))
            blocks[1:1] = calibrated.transfer_warnings(wide, model["scores"]["rmse"])
            blocks.append(Table(wide.reset_index(), "Scores on the samples whose trait is known."))
        blocks += calibrated.outlier_blocks(own)
        sections.append(Section(f"Predictions of {model['trait']}", blocks))
    return sections


def _findings(model: dict[str, Any], predictions: pd.DataFrame) -> list[Block]:
    made, scores = predictions.dropna(subset="predicted"), model["scores"]
    facts = {
        "Predicted": len(made),
        "Outliers": int(made["outlier"].sum()),
        "Median": f"{made['predicted'].median():.3g}",
        "95% interval, mid-range": f"± {model['half_width']:.3g}",
    }
    low, high = model["wavelengths"]
    blocks: list[Block] = [
        Facts(facts),
        Text(
            f"The model ({model['model']}) reads {low:g} to {high:g} nm. In its nested "
            f"cross-validation it had RMSE {scores['rmse']:.3g} and R² {scores['r2']:.2f}."
        ),
    ]
    if scores["r2"] < calibrated.LEAST_SKILL:
        blocks.append(Note("This model is no better than the mean. Do not use it.", "warning"))
    if model["interpolated"]:
        text = (
            "These spectra were interpolated to the model's wavelengths. The intervals do not "
            "allow for coarser bands or another instrument; check a few samples in the laboratory."
        )
        blocks.append(Note(text))
    if (share := made["outlier"].mean()) > _MANY_OUTLIERS:
        text = (
            f"{share:.0%} of these samples are unlike the calibration set, and the interval does "
            "not hold for them. Analyse some in the laboratory and calibrate again."
        )
        blocks.append(Note(text, "warning"))
    near = made[["t2_ratio", "q_ratio"]].max(axis=1) <= 1
    counts = {
        "are flagged for an environment that is missing or new to the model": made["outlier"]
        & near,
        "have a gap in the model's range, and no prediction": predictions["predicted"].isna(),
        "were used to fit the model, so they have no observed value and no score": made[
            "in_calibration"
        ],
    }
    return blocks + [Note(f"{m.sum():,} spectra {text}.") for text, m in counts.items() if m.any()]


def _picture(predictions: pd.DataFrame) -> Picture:
    made = predictions.dropna(subset="predicted")
    known = made.dropna(subset="observed")
    drawing, axes = figure(1, 3 if len(known) else 2, height=3.4)
    parts = [made.loc[made["outlier"] == flag, "predicted"] for flag in (False, True)]
    axes[0, 0].hist(
        parts,
        min(40, 5 + len(made) // 6),
        stacked=True,
        color=PALETTE[:2],
        label=["usual", "outliers"],
    )
    axes[0, 0].set(xlabel="Predicted", ylabel="Spectra", title="Predictions")
    axes[0, 0].legend(loc="upper right")
    calibrated.draw_distances(axes[0, 1], made)
    if len(known):
        calibrated.draw_against_observed(axes[0, 2], known)
        axes[0, 2].set_title("Samples with a laboratory value")
    return Picture(drawing, "Spectra beyond either line are flagged as outliers.")
