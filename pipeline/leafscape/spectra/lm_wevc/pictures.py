"""Pictures for the report of local models."""

import numpy as np
import pandas as pd

from leafscape.report.blocks import Picture
from leafscape.report.figures import PALETTE, figure, literal
from leafscape.spectra.lm_wevc.kernels.absorption import FEATURES, NEAR, absorbers_near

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
