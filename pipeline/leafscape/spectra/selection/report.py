"""The report of a sample selection."""

from typing import Any

import numpy as np
import pandas as pd

from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.io.tables import read_result
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure
from leafscape.spectra.library.report import AS_TEXT

SUMMARY = "selection.json"
DRAWN_SAMPLES = 20_000
SHOWN_ROWS = 20


def selection_sections(folder: str) -> list[Section]:
    """The picks, where they lie among the samples, and the outliers."""
    summary = read_json(files.join(folder, SUMMARY))
    samples, picked = (
        read_result(folder, name, **AS_TEXT) for name in ("samples.csv", "selection.csv")
    )
    outliers = samples[samples["outlier"]]
    kept = summary["components"]
    facts = {
        "Selected": len(picked),
        "Samples": len(samples),
        "Method": "SELECT" if summary["method"] == "select" else "Kennard-Stone",
        **({"H": f"{summary['h']:.3g}"} if summary["h"] else {}),
        "Components": f"{kept} ({sum(summary['explained'][:kept]):.0%} of variance)",
        "Outliers": len(outliers),
    }
    blocks: list[Block] = [
        Facts(facts),
        Text(
            f"selection.csv lists the samples to analyse. Pretreatment: {summary['pretreatment']}."
        ),
    ]
    if len(picked) < (summary["count"] or 0):
        short = f"{summary['count']:,} samples were wanted, but only {len(picked):,} can be picked."
        blocks.append(Note(short, "warning"))
    if doubtful := int(picked["outlier"].sum()):
        text = (
            f"Outliers among the picks: {doubtful:,}. Selection favours unusual spectra, faulty "
            f"ones too. Look at these before paying for their analysis, or set `drop_outliers`."
        )
        blocks.append(Note(text, "warning"))
    if kept:
        blocks.append(_picture(samples, summary))
    else:
        blocks.append(
            Note("The spectra do not differ, so there is nothing to choose by.", "warning")
        )
    shown = picked[["order", "sample", "h", "t2", "q", "outlier"]]
    blocks.append(Table(shown, "The samples in the order of picking.", SHOWN_ROWS))
    if len(outliers):
        limits = [summary[name] or np.inf for name in ("t2_limit", "q_limit")]
        excess = (outliers[["t2", "q"]] / limits).max(axis=1).sort_values(ascending=False)
        worst = outliers.loc[excess.index, ["sample", "h", "t2", "q", "selected"]]
        blocks.append(Table(worst, "Outliers, the farthest beyond a limit first.", SHOWN_ROWS))
    return [Section("Samples for the laboratory", blocks)]


def _picture(samples: pd.DataFrame, summary: dict[str, Any]) -> Picture:
    thinned = np.arange(len(samples)) % -(-len(samples) // DRAWN_SAMPLES) == 0
    drawing, [[scores, distances]] = figure(columns=2, height=3.8)
    groups = [
        ("not selected", thinned & ~samples["selected"], {"s": 7, "color": "#b3bab5", "lw": 0}),
        ("selected", samples["selected"], {"s": 14, "color": PALETTE[0], "lw": 0}),
        ("outlier", samples["outlier"], {"s": 40, "fc": "none", "ec": PALETTE[1], "lw": 0.6}),
    ]
    for label, members, style in groups:
        if len(drawn := samples[members].tail(DRAWN_SAMPLES)):
            scores.scatter(drawn["pc1"], drawn["pc2"], label=label, **style)
            distances.scatter(drawn["t2"], drawn["q"], **style)
    first, second = [*summary["explained"], 0][:2]
    scores.set(xlabel=f"Component 1 ({first:.0%})", ylabel=f"Component 2 ({second:.0%})")
    scores.legend(frameon=False)
    distances.set(xlabel="Hotelling's T\N{SUPERSCRIPT TWO}", ylabel="Q, the squared residual")
    for draw, limit in ((distances.axvline, "t2_limit"), (distances.axhline, "q_limit")):
        if summary[limit] is not None:
            draw(summary[limit], color=PALETTE[1], lw=0.8, ls="--")
    caption = (
        f"Left: the samples' standardised scores. Right: their distances within the components "
        f"and outside them, with the {100 * summary['outlier_level']:g}% limits."
    )
    return Picture(drawing, caption)
