"""What the automatic search found."""

from typing import Any

import numpy as np
import pandas as pd

from leafscape.io import files
from leafscape.report.blocks import Block, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure
from leafscape.spectra.search.kernels.averaging import SHIFT
from leafscape.spectra.search.searching import AVERAGE, CANDIDATES, ENVIRONMENT, STRATEGIES
from leafscape.spectra.validation.problems import SPLIT
from leafscape.spectra.validation.report import (
    LEAST_SKILL,
    gain_in_words,
    gain_interval,
    read_table,
)

_SHOWN_CANDIDATES = 10


def auto_sections(folder: str, summaries: list[dict[str, Any]]) -> list[Section]:
    """For each trait that was searched: what won, and by how much over plain PLS."""
    if not files.exists(files.join(folder, CANDIDATES)):
        return []
    strategies, sections = read_table(folder, STRATEGIES), []
    by_trait = {summary["trait"]: summary for summary in summaries}
    scores = read_table(folder, "scores.csv").query("model == 'auto' and metric == 'r2'")
    scores = scores[scores["split"] == SPLIT]
    for trait, tried in read_table(folder, CANDIDATES).groupby("trait", sort=False):
        own = strategies[strategies["trait"] == trait]
        skilled = bool((scores.loc[scores["target"] == trait, "value"] >= LEAST_SKILL).all())
        blocks: list[Block] = [
            _verdict(own[own["strategy"] == AVERAGE].iloc[0], skilled),
            _tolerance(summary := by_trait[trait]),
            Text(_winners(tried) + _rows_searched(summary)),
            Table(
                own[["strategy", "rmse"]].assign(**{"below plain PLS": gain_interval(own)}),
                "Outer RMSE of each way of choosing, with 95% intervals from resampling groups.",
            ),
            _picture(tried),
            Table(
                tried.drop(columns="trait"),
                "The best candidates. The setting is the number of factors, or the ridge penalty. "
                "Inner errors chose the winners, so they are flattered.",
                _SHOWN_CANDIDATES,
            ),
        ]
        if files.exists(files.join(folder, ENVIRONMENT)):
            variables = read_table(folder, ENVIRONMENT)
            shown = ["variable", "kind", "missing", "mic", "p_value", "outcome", "weight"]
            caption = "The environment. LM-WEVC is a candidate if a variable has weight."
            blocks.append(Table(variables.loc[variables["trait"] == trait, shown], caption))
        sections.append(Section(f"Automatic search: {trait}", blocks))
    return sections


def _verdict(row: Any, skilled: bool) -> Note:
    text = f"The outer RMSE of auto is {gain_in_words(row, 'plain PLS', row['plain_pls_rmse'])}."
    if not skilled:
        return Note(f"{text} It is no better than the mean, so nothing has won.", "warning")
    if row["lower"] > 0:
        return Note(text, "good")
    if row["upper"] < 0:
        return Note(f"{text} Plain PLS did better here: `method=pls` keeps it.", "warning")
    return Note(f"{text} With these groups, the difference could be chance.")


def _tolerance(summary: dict[str, Any]) -> Note:
    changes = f"a shift of {SHIFT:g} nm and of small changes in gain and resolution"
    cost = summary["tolerance_cost"]
    effect = "" if cost is None else f" Tolerance changes its inner RMSE by {cost:+.1%}."
    if summary["tolerant"]:
        return Note(f"The model was made tolerant of {changes}.{effect}")
    return Note(
        f"The model was not made tolerant of {changes}.{effect} It holds for this instrument as it "
        "was; for another, set `tolerant=true` or use `calibration_transfer`.",
        "warning",
    )


def _rows_searched(summary: dict[str, Any]) -> str:
    if summary["spectra_searched"] == summary["spectra"]:
        return ""
    return (
        f" The models were fitted to {summary['spectra_searched']:,} spectra drawn from every "
        "group. The headline scores are of all spectra, and the table below is of those."
    )


def _winners(tried: pd.DataFrame) -> str:
    members, best = tried[tried["weight"] > 0], tried.iloc[0]
    shares = members.groupby(members["model"])["weight"].sum()
    mixture = ", ".join(f"{name} {share:.0%}" for name, share in shares.nlargest(9).items())
    scales = members.groupby("scale")["weight"].sum()
    mixture += "; scales: " + ", ".join(f"{name} {share:.0%}" for name, share in scales.items())
    stored = f"averages the best {len(members)} ({mixture})" if len(members) > 1 else "is that one"
    return (
        f"Of {len(tried)} candidates on {tried['pretreatment'].nunique()} pretreatments, the best "
        f"was {best['model']} on \u201c{best['pretreatment']}\u201d. The stored model {stored}. "
        f"The whole search was repeated inside each outer fold."
    )


def _picture(tried: pd.DataFrame) -> Picture:
    ranges = tried["pretreatment"].str.extract(r"crop (\S+) (\S+)")
    labels = (ranges[0] + " to " + ranges[1] + " nm").fillna("all bands")
    place, names = pd.factorize(labels)
    drawing, [[axes]] = figure(height=1.2 + 0.35 * len(names))
    models = sorted(tried["model"].unique())
    for number, model in enumerate(models):
        rows = (tried["model"] == model).to_numpy()
        height = place[rows] + 0.7 * (number + 0.5) / len(models) - 0.35
        colour = PALETTE[number]
        faces = np.where(tried["weight"][rows] > 0, colour, "none")
        axes.scatter(tried["inner_rmse"][rows], height, 22, facecolors=faces, edgecolors=colour)
        axes.scatter([], [], 22, colour, label=model)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Inner RMSE", ylim=(len(names) - 0.5, -0.5))
    drawing.legend(loc="outside right center", frameon=False)
    return Picture(drawing, "Every candidate by band range. Filled ones are in the stored model.")
