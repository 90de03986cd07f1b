"""Case studies in a report: observed against predicted distributions."""

from typing import Any

import pandas as pd

from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.report.blocks import Block, Note, Picture, Section, Table, Text
from leafscape.report.figures import figure, literal


def case_sections(folder: str) -> list[Section]:
    """Return the section on the case studies in a step's folder."""
    found = read_json(files.join(folder, "case_studies.json"))
    blocks: list[Block] = []
    if found["curves"]:
        blocks += [
            Text(
                "Each region's records against the mixture of the cells that they lie in, weighted "
                "by their numbers. Records that the model was fitted to show how well it takes the "
                "shape of a distribution, and say nothing of its skill elsewhere."
            ),
            _distributions(found["curves"]),
            Table(
                pd.DataFrame(found["scores"]).rename(columns=lambda name: name.replace("_", " ")),
                "ks is the Kolmogorov-Smirnov statistic: 0 for a perfect match, and 1 at worst.",
            ),
        ]
    if skipped := [f"{s['trait']} in {s['region']} ({s['records']})" for s in found["skipped"]]:
        blocks.append(Note(f"Skipped for too few records: {', '.join(skipped)}."))
    return [Section("Case studies", blocks)] if blocks else []


def _distributions(curves: list[dict[str, Any]]) -> Picture:
    columns = min(max(len({curve["trait"] for curve in curves}), 2), 3)
    drawing, axes = figure(-(-len(curves) // columns), columns, height=2.6)
    for ax in axes.flat[len(curves) :]:
        ax.set_axis_off()
    for ax, curve in zip(axes.flat, curves, strict=False):
        ax.stairs(curve["observed"], curve["edges"], fill=True, color="#d5dad6", label="observed")
        for model, density in curve["densities"].items():
            ax.plot(curve["values"], density, label=model)
        ax.set(title=literal(curve["region"]), xlabel=literal(curve["label"]), yticks=[])
    axes[0, 0].legend()
    return Picture(drawing, "Probability densities, after figure 5 of Butler et al. (2017).")
