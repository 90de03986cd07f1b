"""The report of the prediction step."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure, literal
from leafscape.spectra.prediction.kernels import NEAR
from leafscape.spectra.validation import report as calibrated

Entry = dict[str, Any]
_MANY_OUTLIERS = 0.1
_FAR_WORSE = 1.5
_TRANSFER = (
    "Choose about 20 of them with sample_selection, analyse those in the laboratory, and adapt the "
    "model with calibration_transfer."
)


def prediction_sections(folder: str, described: str) -> list[Section]:
    """A section for each trait, which opens with any reason not to trust it."""
    predictions, sections = calibrated.read_table(folder, "predictions.csv"), []
    for model in read_json(files.join(folder, described)):
        own = calibrated.of_trait(predictions, model)
        made, wide = own.dropna(subset="predicted"), None
        if made["observed"].notna().any():
            scores = calibrated.read_table(folder, "scores.csv")
            wide = calibrated.wide_scores(calibrated.of_trait(scores, model, "target"))
        blocks: list[Block] = [*_warnings(model, made, wide), _facts(model, made), *_about(model)]
        blocks += _counts(model, own, made)
        if len(made):
            blocks.append(_picture(model, made))
        if wide is not None:
            blocks.append(Table(wide.reset_index(), "Scores on the samples whose trait is known."))
        if made["t2_ratio"].notna().any():
            blocks += calibrated.outlier_blocks(own)
        sections.append(Section(f"Predictions of {model['trait']}", blocks))
    return sections


def _warnings(model: Entry, made: pd.DataFrame, wide: pd.DataFrame | None) -> Iterator[Note]:
    known = {"general": "fresh leaves that it knows", "transferred": "leaves of its transfer"}.get(
        model["kind"], "calibration"
    )
    if (distance := model["distance"] or 0) > NEAR:
        yield Note(
            f"These spectra lie apart from the {known}, as those of another instrument or kind of "
            f"leaf do: their median distance is {distance:.3g} times the usual. The predictions "
            f"may all be off together, so the intervals are {made['widening'].median():.2g} times "
            f"as wide. {_TRANSFER}",
            "warning",
        )
    elif (share := made["outlier"].mean()) > _MANY_OUTLIERS:
        text = f"{share:.0%} of these samples are flagged, and the model may not hold for them."
        yield Note(f"{text} {_TRANSFER}", "warning")
    scores = model.get("scores", {})
    if wide is not None and scores:
        found = wide.iloc[0]
        if found["rmse"] > _FAR_WORSE * scores["rmse"] and found["coverage"] < 1:
            yield Note(
                f"The model does not carry over to the new samples: its RMSE there is "
                f"{found['rmse']:.3g} against {scores['rmse']:.3g} in cross-validation, its bias "
                f"is {found['bias']:.3g}, and its intervals cover {found['coverage']:.0%}. Give "
                "these samples to calibration_transfer.",
                "warning",
            )
    if scores.get("r2", 1) < calibrated.LEAST_SKILL:
        yield Note("This model is no better than the mean. Do not use it.", "warning")
    if model["kind"] == "published":
        yield Note(
            "Published coefficients come with no intervals, and with no spectra to compare yours "
            f"with, so nothing here shows whether they suit these samples. {_TRANSFER}",
            "warning",
        )
        if negative := int((made["predicted"] < 0).sum()):
            yield Note(f"{negative:,} predictions are negative.", "warning")
    elif model["kind"] == "calibrated" and model["distance"] is None:
        yield Note(
            "This model was stored without its spectra, so the batch cannot be judged. The "
            "intervals hold only for its own instrument and campaign; calibrate again to lift this."
        )


def _facts(model: Entry, made: pd.DataFrame) -> Facts:
    facts = {
        "Predicted": len(made),
        "Outliers": int(made["outlier"].sum()),
        "Median": f"{made['predicted'].median():.3g} {model['units']}".strip(),
    }
    if made["upper"].notna().any():
        facts["95% interval, median"] = f"± {(made['upper'] - made['predicted']).median():.3g}"
    return Facts(facts)


def _about(model: Entry) -> Iterator[Block]:
    if model["kind"] == "general":
        used = [
            f"{count:,} spectra from {each['low']:g} to {each['high']:g} nm, where its RMSE on "
            f"campaigns that it never saw is typically {each['rmse']:.3g} {model['units']}"
            for each, count in zip(model["ranges"], model["spectra_by_range"], strict=True)
            if count
        ]
        yield Text(
            f"The general model of fresh leaves read {'; and '.join(used)}. Part of that error is "
            "shared by a whole campaign, and does not average out. calibration_transfer removes it "
            "with a few laboratory values."
        )
        return
    text = f"The model ({model['model']})"
    if "wavelengths" in model:
        text += " reads {:g} to {:g} nm. It".format(*model["wavelengths"])
    if model["kind"] == "published":
        scale = {"none": "the trait itself", "sqrt": "the trait's square root"}
        text += f" takes the coefficients to give {scale.get(model['transform'], 'its logarithm')}"
        text += ", from reflectance as a fraction or from log10(1/R)."
    else:
        where = "its nested cross-validation"
        if model["kind"] == "transferred":
            where = f"cross-validation on the {model['leaves']} spectra of its transfer"
        text += " had RMSE {rmse:.3g} and R² {r2:.2f}".format(**model["scores"]) + f" in {where}."
    yield Text(text)
    if model.get("interpolated"):
        yield Note("These spectra were interpolated to the model's wavelengths.")


def _counts(model: Entry, own: pd.DataFrame, made: pd.DataFrame) -> Iterator[Note]:
    near = made[["t2_ratio", "q_ratio"]].max(axis=1) <= 1
    is_local = model["kind"] in ("calibrated", "transferred")
    counts = {
        "are flagged for an environment that is missing or new to the model": is_local
        * (made["outlier"] & near).sum(),
        "are not of fresh leaves, and have no prediction": model["no_leaf"],
        "have a gap in the model's range, and no prediction": len(own)
        - len(made)
        - model["no_leaf"],
        "were used to fit the model, so they have no observed value and no score": made[
            "in_calibration"
        ].sum(),
        "have a censored laboratory value, such as <0.1 or n.d. They are predicted and listed but "
        "not scored, so the scores say nothing of the low end": model["censored"],
    }
    yield from (Note(f"{count:,} spectra {text}.") for text, count in counts.items() if count)
    if (model["distance"] or 0) <= NEAR and (wider := (made["widening"] > 1).sum()):
        yield Note(f"{wider:,} spectra lie apart from the rest, and have wider intervals.")
    if model["unusable"]:
        yield Note(f"The laboratory values are not scored. {model['unusable']}.", "warning")


def _picture(model: Entry, made: pd.DataFrame) -> Picture:
    known, has_distances = made.dropna(subset="observed"), bool(made["q_ratio"].notna().any())
    drawing, axes = figure(1, max(2, 1 + has_distances + bool(len(known))), height=3.4)
    panels = list(axes[0])
    first = panels.pop(0)
    parts = [made.loc[made["outlier"] == flag, "predicted"] for flag in (False, True)]
    bins = min(40, 5 + len(made) // 6)
    first.hist(parts, bins, stacked=True, color=PALETTE[:2], label=["usual", "outliers"])
    units = f" ({model['units']})" if model["units"] else ""
    first.set(xlabel=literal(f"Predicted{units}"), ylabel="Spectra", title="Predictions")
    first.legend(loc="upper right")
    if has_distances:
        calibrated.draw_distances(panels.pop(0), made)
    if len(known):
        calibrated.draw_against_observed(panels[0], known)
        panels.pop(0).set_title("Samples with a laboratory value")
    for unused in panels:
        unused.set_axis_off()
    return Picture(drawing, "Spectra beyond either line are flagged as outliers." * has_distances)
