"""A fit in a report: its convergence, and the posteriors of its parameters."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from leafscape.io.stores import open_store
from leafscape.io.tables import read_result
from leafscape.maps.models.catalogue import get_model
from leafscape.report.blocks import Block, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure, literal

_KINDS = {"slope": "slopes", "intercept": "intercepts"}
_MOST_COLOURS = 5
_MOST_ROWS = 45  # of one panel


def fit_sections(folder: str) -> list[Section]:
    """Return the sections on the fit in a step's folder."""
    about = open_store(folder, "fit", check=False).attrs
    convergence = read_result(folder, "convergence.csv", dtype={"part": str})
    posterior = read_result(folder, "posterior.csv", dtype={"part": str})
    blocks: list[Block] = [
        Text(f"{about['model']}: {get_model(about['model']).summary.rstrip('.')}.")
    ]
    if not about["model"].startswith("categorical") and about["predictors"]:
        blocks.append(Text(f"Covariates: {', '.join(about['predictors'])}."))
    caption = "The data behind each part of the model."
    if (effective := convergence["effective_draws"].dropna()).size:
        text = (
            f"Every fit converged, with at least {effective.min():.0f} effective posterior draws."
        )
        blocks.append(Note(text, "good"))
        caption = (
            "Convergence. Draws are evaluations of the likelihood; effective draws say how many "
            "independent ones they are worth. A fit goes on until it has enough, or fails."
        )
    blocks.append(Table(convergence.dropna(axis=1, how="all"), caption))
    sections = [Section("The fit", blocks)]
    if len(posterior):
        sections.append(Section("Posteriors", _posteriors(posterior)))
    return sections


def _posteriors(posterior: pd.DataFrame) -> list[Block]:
    kind = posterior["parameter"].str.split(":").str[0].map(_KINDS).fillna("other")
    kind[posterior["units"] == "km"] = "ranges"
    kind[(kind == "other") & posterior["parameter"].str.contains(r"\bSD\b")] = "spreads"
    captions = {
        "ranges": "The range of each spatial field, in km: the distance at which its correlation "
        "has fallen to 5%.",
        "spreads": "Standard deviations of the model's parts.",
        "slopes": "Slopes, for one standard deviation of each covariate.",
        "intercepts": "Intercepts, at the mean of the covariates.",
    }
    # A parameter with a value for each PFT is drawn apart, as colours could not tell so many apart.
    crowded = posterior.groupby("parameter")["part"].transform("nunique") > _MOST_COLOURS
    blocks: list[Block] = [
        _picture(posterior[(kind == name) & ~crowded], caption)
        for name, caption in captions.items()
        if ((kind == name) & ~crowded).any()
    ]
    for parameter, rows in posterior[crowded].groupby("parameter", sort=False):
        blocks.append(
            _picture(rows.assign(parameter=rows["part"], part=""), f"By class: {parameter}.")
        )
    listed = posterior[kind.isin(["ranges", "other"])].dropna(axis=1, how="all")
    if len(listed):
        blocks.append(Table(listed, "posterior.csv has every parameter."))
    return blocks


def _picture(rows: pd.DataFrame, caption: str) -> Picture:
    shown = "Medians and 95% intervals." if rows["lower"].notna().any() else "Point estimates."
    return Picture(_panels(rows), f"{caption} {shown}")


def _panels(rows: pd.DataFrame) -> Figure:
    """Draw a panel for each trait, with a line for each parameter and a colour for each part."""
    traits, parts = rows["trait"].unique()[:6], list(rows["part"].unique())
    names = list(rows["parameter"].unique()[:_MOST_ROWS])
    lines = rows[rows["trait"] == traits[0]].groupby("parameter").size().max() * len(names)
    drawing, axes = figure(
        1, len(traits), height=min(1.3 + 0.11 * (lines + len(names)), 9), sharey=True
    )
    for ax, trait in zip(axes.flat, traits, strict=True):
        _intervals(ax, rows[(rows["trait"] == trait) & rows["parameter"].isin(names)], names, parts)
        ax.set_title(literal(trait))
    axes[0, 0].set_yticks(range(len(names)), [literal(name.split(": ")[-1]) for name in names])
    axes[0, 0].set_ylim(len(names) - 0.5, -0.5)
    if 1 < len(parts) <= len(PALETTE):
        marks = [Line2D([], [], color=colour, marker="o", ms=3) for colour in PALETTE[: len(parts)]]
        drawing.legend(marks, map(literal, parts), loc="outside lower center", ncols=len(parts))
    return drawing


def _intervals(ax: Axes, rows: pd.DataFrame, names: list[str], parts: list[str]) -> None:
    sharing = rows.groupby("parameter")["part"]
    height = rows["parameter"].map(names.index) + 0.7 * (
        (sharing.cumcount() + 0.5) / sharing.transform("size") - 0.5
    )
    colours = np.array(PALETTE)[rows["part"].map(parts.index) % len(PALETTE)].tolist()
    ax.hlines(height, rows["lower"], rows["upper"], colors=colours, linewidth=1.2)
    ax.scatter(rows["median"], height, c=colours, s=10, zorder=3)
    if rows["lower"].min() < 0 < rows["upper"].max():
        ax.axvline(0, color="#b8bfba", linewidth=0.8, zorder=0)
    ax.set_xlabel(literal(", ".join(rows["units"].dropna().astype(str).unique())))
