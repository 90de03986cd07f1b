"""The report of local models: whether they gain, and how they were made."""

from typing import Any

import numpy as np
import pandas as pd

from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.io.tables import read_result
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure, literal
from leafscape.spectra.lm_wevc.tables import FEATURES, NEAR, absorbers_near
from leafscape.spectra.validation.report import (
    LEAST_SKILL,
    gain_in_words,
    gain_interval,
    of_trait,
    result_sections,
)
from leafscape.spectra.validation.results import SUMMARY
from leafscape.stats.scores import r2, rmse, rpd

PAPER_SPLIT = "kennard_stone"
_TABLES = ("environment", "elbow", "clusters", "bands", "comparisons", "model_predictions")
_TEXT = {"trait": str, "variable": str}
_ACCEPTABLE_RPD, _GOOD_RPD = 1.4, 2.0
_FEWEST_GROUPS_TO_TEST = 5
NAMES = {
    "lm_wevc": "LM-WEVC",
    "lm_mevc": "LM-MEVC",
    "lm_sevc": "LM-SEVC",
    "lm_sc": "LM-SC",
    "global": "global model",
    "cluster_mean": "cluster mean",
}
_MOST_POINTS = 3000
_MOST_BARS = 12


def local_sections(folder: str) -> list[Section]:
    """For each trait, the models compared and the clusters; then intervals and outliers."""
    tables = {name: read_result(folder, f"{name}.csv", dtype=_TEXT) for name in _TABLES}
    sections = []
    for summary in read_json(files.join(folder, SUMMARY)):
        trait = summary["trait"]
        own = {name: of_trait(rows, summary).drop(columns="trait") for name, rows in tables.items()}
        sections += [
            Section(f"Local models of {trait}", _comparison(summary, own)),
            Section(f"Environment and clusters for {trait}", _construction(own)),
        ]
    return sections + result_sections(folder)


def _comparison(summary: dict[str, Any], tables: dict[str, pd.DataFrame]) -> list[Block]:
    level, predictions = summary["level"], tables["model_predictions"]
    headline = f"{level} held out" if level else "samples held out"
    titles = {summary["split"]: headline, PAPER_SPLIT: "Kennard-Stone split"}
    held_out = predictions[predictions["split"] == summary["split"]]
    pair = held_out["observed"], held_out["lm_wevc"]
    quality = ["unacceptable", "acceptable", "good"][
        int(rpd(*pair) >= _ACCEPTABLE_RPD) + int(rpd(*pair) > _GOOD_RPD)
    ]
    facts = {
        "Samples": summary["samples"],
        "Clusters": len(tables["clusters"]) or "none",
        "Scored with": headline,
        "RMSE": f"{rmse(*pair):.3g}",
        "R\N{SUPERSCRIPT TWO}": f"{r2(*pair):.2f}",
        "RPD": f"{rpd(*pair):.2f} ({quality})",
    }
    blocks: list[Block] = [
        Facts(facts),
        *_verdicts(summary, tables, headline, r2(*pair) >= LEAST_SKILL),
    ]
    blocks += [Note(text) for text in _awkward_cases(summary, tables)]
    for split, title in titles.items():
        tested = predictions[predictions["split"] == split]
        gains = tables["comparisons"][tables["comparisons"]["split"] == split]
        intervals = dict(zip(gains["rival"], gain_interval(gains), strict=True))
        scores = [
            {"model": name}
            | {m.__name__.upper(): m(tested["observed"], tested[model]) for m in (r2, rmse, rpd)}
            | {"LM-WEVC's gain in RMSE (95% interval)": intervals.get(model, "")}
            for model, name in NAMES.items()
        ]
        resampled = f"groups of {level}" if level and split != PAPER_SPLIT else "samples"
        caption = f"With {title}: {len(tested):,} spectra tested. Intervals resample {resampled}."
        blocks.append(Table(pd.DataFrame(scores), caption.replace("With Ken", "On the Ken")))
    blocks.append(
        Text(
            "LM-WEVC clusters by weighted variables, LM-MEVC by the same ones with equal weights, "
            "LM-SEVC by the strongest alone, and LM-SC by the spectra. The cluster mean reads no "
            "spectrum. The Kennard-Stone split is the paper's: it tests on the sites that it "
            "trained on, and on the least unusual spectra. All models here are of one kind: the "
            "`calibration` job, which searches many, often predicts better than any of them."
        )
    )
    return [*blocks, predicted_against_observed(predictions, titles)]


def _verdicts(
    summary: dict[str, Any], tables: dict[str, pd.DataFrame], headline: str, skilled: bool
) -> list[Note]:
    gains = tables["comparisons"].set_index(["split", "rival"])
    over_global, notes = gains.loc[summary["split"], "global"], []
    result = f"With {headline}, LM-WEVC's RMSE is "
    result += gain_in_words(over_global, "one global model", over_global["rival_rmse"]) + "."
    if not skilled:
        notes.append(Note(f"With {headline}, LM-WEVC is no better than the mean.", "warning"))
    if tables["clusters"].empty:
        return [*notes, Note(f"No gain is established. {_why_no_clusters(tables)}", "warning")]
    if over_global["lower"] > 0 and skilled:
        notes.append(Note(f"Local models help. {result}", "good"))
    else:
        notes.append(Note(f"No gain is established. {result}", "warning"))
        if summary["level"] and gains.loc[PAPER_SPLIT, "global"]["lower"] > 0:
            text = "The lower error on the Kennard-Stone split is not confirmed on new groups."
            notes.append(Note(text, "warning"))
    if skilled and not gains.loc[summary["split"], "cluster_mean"]["lower"] > 0:
        text = "LM-WEVC is not clearly better than its clusters' means, which need no spectra."
        notes.append(Note(text, "warning"))
    if not summary["level"]:
        text = (
            "No `group` was held out, so these scores are for new samples from the same sites, "
            "and clusters may only be recognising sites. Set `group` to test on new sites."
        )
        notes.append(Note(text))
    return notes


def _why_no_clusters(tables: dict[str, pd.DataFrame]) -> str:
    cause = "No environmental variable is significantly related to the trait"
    if (tables["environment"]["outcome"] != "not significant").any():
        cause = "No significant variable has a positive importance"
    return (
        f"{cause}, so there are no clusters and the stored model is the global one. A fold that "
        f"did find a variable is scored with its clusters."
    )


def _awkward_cases(summary: dict[str, Any], tables: dict[str, pd.DataFrame]) -> list[str]:
    variables, clusters, notes = tables["environment"], tables["clusters"], []
    if len(dropped := variables["variable"][variables["outcome"] == "importance not positive"]):
        notes.append(f"No weight, as their importance is zero or negative: {', '.join(dropped)}.")
    if small := int((clusters["model"] == "global").sum()):
        notes.append(f"Clusters too small for a model, which use the global one: {small}.")
    predictions = tables["model_predictions"]
    served = predictions["why_global"][predictions["split"] == summary["split"]]
    reasons = {
        "unplaced": "lacked a variable or were of a category unseen in their training folds",
        "small cluster": "fell in a cluster too small for a model",
    }
    notes += [
        f"The global model predicted the held-out spectra that {text}: {count:,}."
        for reason, text in reasons.items()
        if (count := int((served == reason).sum()))
    ]
    by_groups = variables["permuted"] == f"whole groups of {summary['level']}"
    if by_groups.any() and summary["groups"] < _FEWEST_GROUPS_TO_TEST:
        notes.append(
            f"With {summary['groups']} groups, a variable that is constant within them can hardly "
            f"be significant: {', '.join(variables['variable'][by_groups])}."
        )
    return notes


def _construction(tables: dict[str, pd.DataFrame]) -> list[Block]:
    variables, bands = tables["environment"], tables["bands"]
    caption = (
        "Every variable, tested on all samples. The last column is the share of outer folds in "
        "which it had weight."
    )
    blocks: list[Block] = [Table(variables.rename(columns=lambda c: c.replace("_", " ")), caption)]
    if len(tables["clusters"]):
        blocks.append(weights_and_elbow(variables, tables["elbow"]))
        blocks.append(Table(tables["clusters"], "The clusters of the stored model."))
    named = (" (" + bands["absorbers"].astype("str") + ")").fillna("")
    listed = bands["wavelength"].map("{:.0f}".format) + named
    listing = listed.groupby(bands["cluster"], sort=False).agg(", ".join).rename("bands (nm)")
    caption = "Bands in order of importance, with the compounds that absorb within 10 nm."
    return [*blocks, bands_and_features(bands), Table(listing.reset_index(), caption)]


def predicted_against_observed(predictions: pd.DataFrame, titles: dict[str, str]) -> Picture:
    """A row of panels for each split, and a panel for each model."""
    drawing, grid = figure(len(titles), len(NAMES), height=2.1, sharex=True, sharey=True)
    for row, colour, (split, title) in zip(grid, PALETTE, titles.items(), strict=False):
        tested = predictions[predictions["split"] == split]
        tested = tested.iloc[:: -(-len(tested) // _MOST_POINTS)]
        middle = tested["observed"].median()
        for axes, model in zip(row, NAMES, strict=True):
            axes.axline((middle, middle), slope=1, color="#999999", lw=0.8)
            axes.scatter(tested["observed"], tested[model], 7, colour, lw=0, alpha=0.7)
        row[0].set_ylabel(f"Predicted,\n{literal(title)}")
    for top, bottom, name in zip(grid[0], grid[-1], NAMES.values(), strict=True):
        top.set_title(name, fontsize=10)
        bottom.set_xlabel("Observed")
    return Picture(drawing, "Predicted against observed, for samples that the model never saw.")


def weights_and_elbow(variables: pd.DataFrame, elbows: pd.DataFrame) -> Picture:
    """The weights of the selected variables, and the squared error against k."""
    drawing, [[weights, elbow]] = figure(columns=2, height=2.8)
    used = variables[variables["weight"] > 0].head(_MOST_BARS)[::-1]
    bars = weights.barh(range(len(used)), used["weight"], 0.6, color=PALETTE[0])
    weights.bar_label(bars, fmt="%.2f", padding=3)
    weights.set_yticks(range(len(used)), [literal(name) for name in used["variable"]])
    weights.set(xlabel="Weight", xlim=(0, 1.1))
    for colour, (model, curve) in zip(PALETTE, elbows.groupby("model", sort=False), strict=False):
        share = curve["squared_error"] / (curve["squared_error"].iloc[0] or 1)
        elbow.plot(curve["clusters"], share, ".-", color=colour, label=NAMES[str(model)])
        chosen = curve["chosen"]
        elbow.scatter(curve["clusters"][chosen], share[chosen], 90, fc="none", ec=colour)
    elbow.set(xlabel="Clusters", ylabel="Share of squared error left")
    elbow.legend(frameon=False)
    return Picture(drawing, "Left: LM-WEVC's weights. Right: the elbows; circles mark the choice.")


def bands_and_features(bands: pd.DataFrame) -> Picture:
    """Each cluster's bands, over the known absorption features."""
    place, clusters = pd.factorize(bands["cluster"].astype(str))
    labels = [name if name == "global" else f"cluster {name}" for name in clusters]
    drawing, [[axes]] = figure(height=1.0 + 0.22 * (len(clusters) + len(FEATURES)))
    for row, centres in enumerate(FEATURES.values(), start=len(clusters)):
        axes.scatter(centres, [row] * len(centres), 40, PALETTE[2], marker="|")
    for centre in {centre for centres in FEATURES.values() for centre in centres}:
        axes.axvspan(centre - NEAR, centre + NEAR, color="#e6efe9", lw=0, zorder=0)
    near = bands["absorbers"].notna().to_numpy()
    faces = np.where(near, PALETTE[0], "none")
    axes.scatter(bands["wavelength"], place, 26, facecolors=faces, edgecolors=PALETTE[0])
    axes.set_yticks(range(len(labels) + len(FEATURES)), [*labels, *FEATURES])
    axes.set(xlabel="Wavelength (nm)", ylim=(len(labels) + len(FEATURES) - 0.4, -0.6))
    by_chance = np.mean([bool(absorbers_near(at)) for at in range(400, 2501)])
    caption = (
        f"The most important bands. Filled ones, {near.mean():.0%} of them, lie within 10 nm of a "
        f"known absorption feature; so do {by_chance:.0%} of all bands from 400 to 2500 nm."
    )
    return Picture(drawing, caption)
