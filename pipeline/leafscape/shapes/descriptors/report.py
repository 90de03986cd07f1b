"""The report on descriptors: one leaf's rings and curves, and the spread of the measurements."""

import numpy as np
import xarray as xr
from matplotlib import colormaps

from leafscape.io.stores import open_store
from leafscape.report.blocks import Block, Note, Picture, Section, Table
from leafscape.shapes.descriptors import store as shape_store
from leafscape.shapes.descriptors.kernels import euler
from leafscape.shapes.descriptors.kernels.euler import CurveRecipe
from leafscape.shapes.figures import fixed_figure
from leafscape.shapes.outlines.kernels import geometry


def _example(store: xr.Dataset, recipe: CurveRecipe) -> Picture:
    # A leaf with some lobes or teeth shows the method better than the plainest does.
    solidity = store["solidity"].to_numpy()
    leaf = store.isel(leaf=int(np.argsort(solidity)[len(solidity) // 4]))
    points = euler.normalise(geometry.resample(leaf["sketch"].to_numpy().astype(float), 1024))
    axis, curves = recipe.axis, leaf["euler_characteristic"].to_numpy()
    density = euler.density(points, recipe).T
    busiest = int(np.abs(curves).sum(axis=1).argmax())
    weighted = density * recipe.ring_weight(busiest + 1, np.hypot(axis[:, None], axis))
    colours = colormaps["viridis"](np.linspace(0, 0.9, recipe.rings))

    grid = {"width_ratios": [1, 1, 1, 0.2, 1.5], "wspace": 0.05}
    drawing, [rings, whole, part, gap, lines] = fixed_figure(
        5, 2.9, (0.05, 0.45, 0.15, 0.25), gridspec_kw=grid
    )
    gap.remove()
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 100)) * recipe.ring_spacing
    shown = recipe.levels < max(0.1, 1.1 * recipe.levels[curves.any(axis=0)].max())
    for ring, colour in enumerate(colours):
        rings.plot((ring + 1) * circle.real, (ring + 1) * circle.imag, color=colour, linewidth=0.6)
        lines.plot(
            recipe.levels[shown],
            curves[ring, shown],
            color=colour,
            linewidth=0.8,
            drawstyle="steps-mid",
        )
    rings.fill(*points.T, facecolor="#00000018", edgecolor="black", linewidth=0.9)
    for ax, values in ((whole, density), (part, weighted)):
        ax.imshow(values, extent=[axis[0], axis[-1]] * 2, origin="lower", cmap="Greens")
    titles = ("Outline and rings", "Density of its points", f"Density in ring {busiest + 1}")
    for ax, title in zip((rings, whole, part), titles, strict=True):
        ax.set(xlim=axis[[0, -1]], ylim=axis[[-1, 0]], aspect="equal", title=title)
        ax.set_axis_off()
    lines.invert_xaxis()
    lines.set(title="A curve for each ring", xlabel="Threshold", ylabel="Euler characteristic")
    name = f"{leaf['file'].to_numpy()[()]}, leaf {int(leaf['number'])}"
    return Picture(drawing, f"{name}. Each curve counts patches less holes as the threshold falls.")


def descriptor_sections(folder: str) -> list[Section]:
    """The descriptors."""
    store = open_store(folder, shape_store.KIND)
    recipe = shape_store.Description.of(store).recipe
    blocks: list[Block] = [_example(store, recipe)]
    if warning := shape_store.past_rings_warning(store["reach"].to_numpy(), recipe):
        blocks.append(Note(warning, "warning"))
    leaves = shape_store.leaf_table(store)
    measures = ["area", "perimeter", "length", "width", *shape_store.TRADITIONAL]
    spread = leaves.groupby("unit")[measures].quantile(np.array([0, 0.5, 1])).reset_index()
    spread["level_1"] = spread["level_1"].map({0: "least", 0.5: "median", 1: "greatest"})
    blocks.append(
        Table(
            spread.rename(columns={"level_1": "value"}),
            "The range of the measurements. Area includes whatever stalk was imaged.",
        )
    )
    return [Section("Descriptors", blocks)]
