"""Pictures of the morphospace."""

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.transforms import Affine2D

from leafscape.io import files
from leafscape.io.stores import open_store
from leafscape.io.tables import read_result
from leafscape.report.blocks import Facts, Note, Picture, Section
from leafscape.report.figures import PALETTE, literal
from leafscape.shapes.descriptors import store as shape_store
from leafscape.shapes.figures import fixed_figure
from leafscape.shapes.morphospace import gallery
from leafscape.shapes.outlines.kernels import geometry

_OTHERS = "#b8bdb9"
_SKETCH_INCHES = 0.26


def _upright(sketch: np.ndarray) -> np.ndarray:
    """An outline turned so that it is tallest, within a circle of radius 1."""
    centre, _, stretch = geometry.moments(sketch)
    turned = (geometry.as_complex(sketch) - centre) * np.exp(0.5j * (np.pi - np.angle(stretch)))
    return geometry.as_points(turned / np.abs(turned).max())


def morphospace_pictures(folder: str) -> list[Picture]:
    """Real outlines at their places in the first two components, and what those components mean."""
    leaves = open_store(folder, gallery.KIND).load()
    names, position = shape_store.texts(leaves, "class_name"), leaves["position"].to_numpy()
    largest = pd.Series(names[names != ""]).value_counts().index[: len(PALETTE)]
    colours = dict(zip(sorted(largest), PALETTE, strict=False))
    rest = _OTHERS if colours else PALETTE[2]
    size = float(np.clip(4000 / len(names), 2, 10))

    drawing, [ax] = fixed_figure(1, 5.6, (0.75, 0.9 if colours else 0.5, 0.1, 0.1))
    caption = "Each outline is one of the leaves, at its place."
    if "backdrop" in leaves:
        ax.scatter(*leaves["backdrop"].to_numpy().T, 6, _OTHERS, marker="+", linewidths=0.5)
        caption += " Pale grey points are the model's leaves, and colours are predicted classes."
    elif colours:
        caption += " The largest classes are coloured."
    ax.scatter(
        *position.T, size, [colours.get(name, rest) for name in names], alpha=0.45, linewidths=0
    )
    outlines = PolyCollection(
        [_upright(sketch.astype(float)) for sketch in leaves["sketch"].to_numpy()],
        offsets=leaves["drawn_position"].to_numpy(),
        offset_transform=ax.transData,
        facecolors=[
            colours.get(name, rest) for name in shape_store.texts(leaves, "drawn_class_name")
        ],
        edgecolors="#222222",
        linewidths=0.5,
        alpha=0.9,
    )
    outlines.set_transform(Affine2D().scale(_SKETCH_INCHES) + drawing.dpi_scale_trans)
    ax.add_collection(outlines, autolim=False)
    ax.margins(0.07)
    ax.set(xlabel="Component 1", ylabel="Component 2")
    for name, colour in colours.items():
        ax.scatter([], [], 30, colour, label=literal(name[:24]))
    if colours:
        drawing.legend(loc="lower center", ncols=4, frameon=False, fontsize=8)

    meanings, axes = fixed_figure(
        3, 2.7, (0.75, 0.45, 0.25, 0.25), sharey=True, gridspec_kw={"wspace": 0.1}
    )
    for panel, name in zip(axes, shape_store.TRADITIONAL, strict=True):
        values = leaves[name].to_numpy()
        low, high = np.quantile(values, [0.02, 0.98])
        meanings.colorbar(
            panel.scatter(*position.T, size, values, vmin=low, vmax=high, linewidths=0)
        )
        panel.set(title=name.replace("_", " ").capitalize(), xlabel="Component 1")
    axes[0].set_ylabel("Component 2")
    return [
        Picture(drawing, caption),
        Picture(meanings, "The same plane, coloured by the traditional descriptors."),
    ]


def component_sections(folder: str) -> list[Section]:
    """How much each component holds, and how it relates to the traditional descriptors."""
    if not files.exists(files.join(folder, "components.csv")):
        return [Section("Components", [Note("Skipped: it takes two leaves that differ.")])]
    table = read_result(folder, "components.csv")
    number, share = table["component"].to_numpy(), table["cumulative_share"].to_numpy()
    drawing, [held, related] = fixed_figure(
        2, 2.8, (0.4, 0.45, 0.1, 0.25), gridspec_kw={"wspace": 0.15}
    )
    held.plot(number, share, marker="." if len(number) < 30 else "")
    held.set(title="Variance held", xlabel="Components", ylim=(0, 1))
    for name in shape_store.TRADITIONAL:
        related.plot(
            number[:30],
            table[f"rho_{name}"][:30],
            ".-",
            linewidth=0.8,
            label=name.replace("_", " "),
        )
    related.axhline(0, color=_OTHERS, linewidth=0.8, zorder=0)
    related.set(title="Spearman correlation", xlabel="Component", ylim=(-1, 1))
    for panel in (held, related):
        panel.locator_params(axis="x", integer=True)
    related.legend(frameon=False, fontsize=8)
    facts = Facts({"Components kept": len(number), "Variance they hold": f"{share[-1]:.1%}"})
    return [Section("Components", [facts, Picture(drawing, "Principal components of the curves.")])]
