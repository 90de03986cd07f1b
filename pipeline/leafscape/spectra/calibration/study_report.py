"""The report of learning curves and of index reduction."""

import numpy as np
import pandas as pd

from leafscape.report.blocks import Block, Note, Picture, Table, Text
from leafscape.report.figures import figure, literal

_PLATEAU = 0.05
_TESTS = {"set_aside": "Set-aside groups", "split_off": "Split-off samples (those not picked)"}
_SELECTIONS = {"select": "SELECT", "random": "random"}


def learning_blocks(learning: pd.DataFrame | None, factors: int) -> list[Block]:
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


def index_blocks(compounds: pd.DataFrame | None, indices: pd.DataFrame | None) -> list[Block]:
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
