"""What the automatic search found."""

from typing import Any

import numpy as np
import pandas as pd

from leafscape.io import files
from leafscape.io.tables import read_result
from leafscape.report.blocks import Block, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure
from leafscape.spectra.validation.problems import SPLIT
from leafscape.spectra.validation.report import LEAST_SKILL, gain_in_words, gain_interval

CANDIDATES, STRATEGIES, ENVIRONMENT = "search.csv", "search_scores.csv", "environment.csv"
AVERAGE = "the average of the best (auto)"
_SHOWN_CANDIDATES = 10


def auto_sections(folder: str) -> list[Section]:
    """For each trait that was searched: what won, and by how much over plain PLS."""
    if not files.exists(files.join(folder, CANDIDATES)):
        return []
    strategies, sections = read_result(folder, STRATEGIES), []
    scores = read_result(folder, "scores.csv").query("model == 'auto' and metric == 'r2'")
    scores = scores[scores["split"] == SPLIT]
    for trait, tried in read_result(folder, CANDIDATES).groupby("trait", sort=False):
        own = strategies[strategies["trait"] == trait]
        skilled = bool((scores.loc[scores["target"] == trait, "value"] >= LEAST_SKILL).all())
        blocks: list[Block] = [
            _verdict(own[own["strategy"] == AVERAGE].iloc[0], skilled),
            Text(_winners(tried)),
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
            variables = read_result(folder, ENVIRONMENT)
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


def _winners(tried: pd.DataFrame) -> str:
    members, best = tried[tried["weight"] > 0], tried.iloc[0]
    shares = members.groupby(members["model"].str.partition(",")[0])["weight"].sum()
    mixture = ", ".join(f"{name} {share:.0%}" for name, share in shares.nlargest(9).items())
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
