"""The report of the calibration step."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.report.blocks import Block, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure, literal
from leafscape.spectra.calibration.calibrating import DETAILS
from leafscape.spectra.calibration.external import VALIDATION
from leafscape.spectra.search.report import auto_sections
from leafscape.spectra.validation.kernels.folds import parsimonious
from leafscape.spectra.validation.report import (
    draw_against_observed,
    of_trait,
    read_table,
    result_sections,
)
from leafscape.spectra.validation.results import SUMMARY

_PLATEAU = 0.05
_TESTS = {"set_aside": "Set-aside groups", "split_off": "Split-off samples (those not picked)"}
_SELECTIONS = {"select": "SELECT", "random": "random"}
_FLATTERING = 0.05  # how much lower an RMSE has to be to count
_LINES = {"grouped": "-", "single": "-.", "leaky": ":", "external": "--"}
_MOST_CURVES = 16
_TABLES = ["curves.csv", "coefficients.csv", "learning.csv", "compounds.csv", "indices.csv"]


def calibration_sections(folder: str) -> list[Section]:
    """For each trait its result, and then what plain PLS shows about it."""
    tables = {
        name: read_table(folder, name)
        for name in [*_TABLES, VALIDATION]
        if files.exists(files.join(folder, name))
    }
    summaries, details = (read_json(files.join(folder, name)) for name in (SUMMARY, DETAILS))
    results, studies = [], []
    for result, summary, detail in zip(result_sections(folder), summaries, details, strict=True):
        own = {name: of_trait(table, detail) for name, table in tables.items()}
        facts, verdict, *rest = result.blocks
        blocks = [facts, verdict, _leak_note(detail, summary), *rest]
        results.append(Section(result.title, blocks + _validation_blocks(own.get(VALIDATION))))
        blocks = [
            _introduction(detail, summary),
            *_curve_blocks(own["curves.csv"], detail),
            _coefficient_picture(own["coefficients.csv"]),
            *_learning_blocks(own.get("learning.csv"), detail["factors"]),
            *_index_blocks(own.get("compounds.csv"), own.get("indices.csv")),
        ]
        studies.append(Section(f"PLS of {detail['trait']}", blocks))
    return [*results, *auto_sections(folder, summaries), *studies]


def _leak_note(detail: dict[str, Any], summary: dict[str, Any]) -> Note:
    grouped, random = detail["leak"]["grouped"], detail["leak"]["random"]
    held_out = f"groups of {summary['level']}" if summary["level"] else "samples"
    among = f" of {detail['spectra_studied']:,} random spectra" if summary["streamed"] else ""
    comparison = (
        f"PLS{among} has R² {random['r2']:.2f} and RMSE {random['rmse']:.3g} on random rows, "
        f"against R² {grouped['r2']:.2f} and RMSE {grouped['rmse']:.3g} with whole {held_out} "
        "held out."
    )
    if random["rmse"] >= (1 - _FLATTERING) * grouped["rmse"]:
        return Note(f"Random rows and grouped folds agree here: {comparison}")
    return Note(
        f"Random folds flatter the model: {comparison} Random rows are leaky, as related spectra "
        "lie on both sides of the split. Report the grouped figures.",
        "warning",
    )


def _validation_blocks(validated: pd.DataFrame | None) -> list[Block]:
    if validated is None:
        return []
    if validated.empty:
        return [Note("No validation sample has this trait and is new to the model.", "warning")]
    drawing, axes = figure(height=3.6)
    draw_against_observed(axes[0, 0], validated, "set")
    axes[0, 0].set_box_aspect(0.8)
    caption = f"External validation on {len(validated):,} spectra; the scores are in the table."
    return [Picture(drawing, caption)]


def _introduction(detail: dict[str, Any], summary: dict[str, Any]) -> Text:
    counts = [count for _, count in detail["choices_by_fold"]]
    text = (
        f"Pretreatment: {detail['pretreatment']}. Factors: {detail['factors']}, the fewest within "
        f"2% of the least RMSE; the inner loops chose from {min(counts)} to {max(counts)}."
    )
    if summary["streamed"]:
        text += (
            " The model and its scores come from all spectra, streamed in chunks. The schemes and "
            f"learning curves below use {detail['spectra_studied']:,} random spectra."
        )
    return Text(text)


def _curve_blocks(curves: pd.DataFrame, detail: dict[str, Any]) -> list[Block]:
    schemes, recipes = curves[curves["kind"] != "recipe"], curves[curves["kind"] == "recipe"]
    drawing, axes = figure(1, 2, height=4.2, sharey=True)
    rows: list[tuple] = []
    for colour, (name, curve) in zip(cycle(PALETTE), schemes.groupby("scheme", sort=False)):
        kind, rmse = curve["kind"].iloc[0], curve["rmse"].to_numpy()
        count = parsimonious(rmse**2)
        if len(rows) < _MOST_CURVES:
            line = {"color": colour, "linestyle": _LINES[kind], "label": literal(name)[:50]}
            axes[0, 0].plot(curve["factors"], rmse, marker="o", markevery=[count - 1], ms=4, **line)
        rows.append(
            (name, curve["folds"].iloc[0], count, rmse[count - 1], rmse[: detail["factors"]][-1])
        )
    for name, curve in list(recipes.groupby("pretreatment", sort=False))[:_MOST_CURVES]:
        axes[0, 1].plot(curve["factors"], curve["rmse"], label=literal(name)[:70])
    # The schemes differ where their curves are low, so the steep parts may run off the top.
    least = curves["rmse"].min()
    lows = curves.groupby(["scheme", "pretreatment"])["rmse"].min()
    used = schemes.loc[schemes["factors"] == detail["factors"], "rmse"]
    top = min(curves["rmse"].max(), max(1.6 * lows.max(), 1.1 * used.max()))
    for own, title in zip(
        axes[0], ["Schemes", "Pretreatments, on the headline folds"], strict=True
    ):
        own.axvline(detail["factors"], color="#bbbbbb", linewidth=0.8, zorder=0)
        own.set(xlabel="PLS factors", title=title, ylim=(0.9 * least, 1.03 * top or 1))
        own.legend(loc="upper left", bbox_to_anchor=(0, -0.16), fontsize=7.5)
    axes[0, 0].set_ylabel("RMSE")
    columns = [
        "scheme",
        "folds",
        "factors it would choose",
        "RMSE with those",
        "RMSE with the model's",
    ]
    return [
        Picture(drawing, "RMSE by number of factors. The upright line is the final model's."),
        Table(
            pd.DataFrame(rows, columns=columns),
            "These choose their factors on the folds that score them, so they are a little low.",
        ),
    ]


def _coefficient_picture(bands: pd.DataFrame) -> Picture:
    drawing, axes = figure(3, 1, height=1.6, sharex=True)
    spectra, coefficients, importance = axes[:, 0]
    wavelengths = bands["wavelength"]
    spectra.fill_between(wavelengths, bands["spectra_5"], bands["spectra_95"], alpha=0.3, lw=0)
    for own, column, title in [
        (spectra, "spectra_50", "Pretreated spectra: median, and 5th to 95th percentile"),
        (coefficients, "coefficient", "Coefficients"),
        (importance, "vip", "VIP"),
    ]:
        own.plot(wavelengths, bands[column], linewidth=0.9)
        own.set_title(title)
    importance.axhline(1, color="#555555", linewidth=0.8)
    importance.set_xlabel("Wavelength (nm)")
    return Picture(drawing, "Bands with a VIP above 1 matter more than the average band.")


def _learning_blocks(learning: pd.DataFrame | None, factors: int) -> list[Block]:
    """How the error falls with the number of calibration samples."""
    if learning is None or learning.empty:
        return [Text("There are no learning curves: too few samples, or they were turned off.")]
    # Few samples support fewer factors than the final model has.
    curves = learning[learning["factors"] <= factors].pivot_table(
        "rmse", "samples", ["test", "selection"], aggfunc="min"
    )
    drawing, axes = figure(1, 3)
    for own, (test, title) in zip(axes[0], _TESTS.items(), strict=False):
        for selection, label in _SELECTIONS.items():
            own.plot(curves.index, curves[test, selection], marker="o", markersize=3, label=label)
        own.set(title=title, xlabel="Calibration samples", ylabel="RMSEP")
        own.legend(loc="upper right")
    surface = learning.query("test == 'set_aside' and selection == 'select'")
    grid = surface.pivot_table("rmse", "factors", "samples")
    top = np.quantile(grid, 0.9)
    mesh = axes[0, 2].pcolormesh(grid.columns, grid.index, grid, vmax=top, cmap="viridis_r")
    axes[0, 2].set(title="Set-aside, SELECT", xlabel="Calibration samples", ylabel="PLS factors")
    drawing.colorbar(mesh, label="RMSEP", extend="max")
    caption = f"Learning curves, each point with its best number of factors up to {factors}."
    return [Picture(drawing, caption), _samples_needed(curves["set_aside"])]


def _samples_needed(curves: pd.DataFrame) -> Note:
    level = (1 + _PLATEAU) * curves.iloc[-1].mean()
    settled = (curves <= level)[::-1].cummin()[::-1]
    largest = curves.index[-1]
    enough = {
        label: settled[selection].idxmax()
        for selection, label in _SELECTIONS.items()
        if settled[selection].iloc[:-1].any()
    }
    if not enough:
        return Note(f"The error has not settled at {largest} samples, so more may lower it.")
    counts = " or ".join(f"{count} {label}" for label, count in enough.items())
    return Note(
        f"From {counts} samples on, the error on set-aside groups is within {_PLATEAU:.0%} of "
        f"that with {largest}."
    )


def _index_blocks(compounds: pd.DataFrame | None, indices: pd.DataFrame | None) -> list[Block]:
    """The compounds' loadings, and the errors of the full and the reduced index."""
    if compounds is None or indices is None or compounds.empty:
        return []
    loadings = compounds.filter(like="loading_")
    drawing, axes = figure(height=3.4)
    places, width = np.arange(len(compounds)), 0.8 / loadings.shape[1]
    for number, column in enumerate(loadings):
        offset = width * (number + 0.5) - 0.4
        axes[0, 0].bar(places + offset, loadings[column], width, label=f"Factor {number + 1}")
    names = zip(compounds["compound"], compounds["kept"], strict=True)
    labels = [literal(name)[:30] + " *" * bool(kept) for name, kept in names]
    axes[0, 0].set_xticks(places, labels, rotation=30, horizontalalignment="right")
    axes[0, 0].set_ylabel("Y loading")
    axes[0, 0].legend(loc="upper left", bbox_to_anchor=(1, 1))
    kept = compounds[compounds["kept"]]
    return [
        Picture(drawing, "PLS2 loadings of the compounds. Those marked * make the reduced index."),
        Note(
            f"{len(kept)} of {len(compounds)} compounds make up {kept['share'].sum():.0%} of what "
            f"the first factors explain. To calibrate their sum, set the trait to "
            f"{indices['compounds'].iloc[-1]}."
        ),
        Table(indices.drop(columns="trait"), "RMSEP is on folds that had no part in the choice."),
    ]
