"""The report's sections on records made from spectra and from leaf shapes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from leafscape.bridges.kernels import (
    FEWEST_PAIRS,
    LEAST_R2,
    LEAST_SLOPE_SES,
    Measurement,
)
from leafscape.bridges.predicted_records import FEWEST_SURVEY_PAIRS, SURVEY, UNGROUPED
from leafscape.bridges.sample_records import FATES
from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.io.tables import read_result
from leafscape.maps.traits import Trait
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure, literal

Entry = Mapping[str, Any]
_MOST_PANELS = 12


def _warnings(entry: Entry, fates: pd.DataFrame) -> Iterator[Note]:
    name, fitted = f"{entry['trait']['name']} in {entry['source']}", entry["measurement"]
    if not entry["has_skill"]:
        found = f"under {FEWEST_PAIRS} usable samples, or no variation among them"
        if fitted:
            found = f"R2 {fitted['r2']:.2f}, slope {fitted['slope']:.2f} ± {fitted['slope_se']:.2f}"
        yield Note(
            f"The calibration has no skill for {name} ({found}), so its predictions add nothing to "
            f"the maps. It needs an R2 of {LEAST_R2} and a slope {LEAST_SLOPE_SES:g} standard "
            f"errors above zero. Laboratory values are still used.",
            "warning",
        )
    elif entry["records"] and entry["basis"] == UNGROUPED:
        yield Note(
            f"Sites were not held out whole, so the error that a site shares is unknown for "
            f"{name}, and is taken to equal a sample's own. Set 'group' to the sites.",
            "warning",
        )
    if entry["records"] and entry["is_survey"] and entry["basis"] != SURVEY:
        yield Note(
            f"Predictions of {name} may be offset, but are taken to respond to the trait as "
            f"strongly as the calibration's do. If the instrument or protocol differs, add "
            f"laboratory values for {FEWEST_SURVEY_PAIRS} of its samples, which measure that too."
        )
    own = fates[(fates["library"] == entry["source"]) & (fates["trait"] == entry["trait"]["name"])]
    outside = own["rows"][own["fate"].str.endswith("outside the calibration")].sum()
    if outside > 0.25 * own["rows"].sum():
        yield Note(
            f"{outside:,} of {own['rows'].sum():,} spectra lie outside the calibration of {name}. "
            f"Those left may not represent their sites; add such samples to the calibration.",
            "warning",
        )


def _row(entry: Entry) -> dict[str, Any]:
    fitted = entry["measurement"] or {}
    return {
        "spectra": entry["source"],
        "trait": entry["trait"]["name"],
        "column": f"{entry['column']} ({entry['unit']})",
        "errors from": entry["basis"],
        "samples": fitted.get("samples"),
        "power": fitted.get("power"),
        "slope": fitted.get("slope"),
        "its SE": fitted.get("slope_se"),
        "records": entry["records"],
        "own error": entry["errors"].get("error"),
        "site error": entry["errors"].get("site_error"),
        "bias": entry["errors"].get("bias"),
    }


def _pairs_figure(entries: Sequence[Entry]) -> Figure:
    columns = min(max(len(entries), 2), 3)
    drawing, axes = figure(-(-len(entries) // columns), columns)
    for ax, entry in zip(axes.flat, entries, strict=False):
        trait, fitted = Trait(**entry["trait"]), Measurement(**entry["measurement"])
        observed, predicted = (np.array(entry["pairs"][name]) for name in ("observed", "predicted"))
        ax.plot(trait.from_model(observed), trait.from_model(predicted), ".", alpha=0.4)
        line = np.linspace(predicted.min(), predicted.max(), 200)
        truth = fitted.unshrunk(line)
        shown = (observed.min() <= truth) & (truth <= observed.max())
        along, line = trait.from_model(truth[shown]), line[shown]
        ax.plot(along, along, ":", color=PALETTE[6], label="equality")
        ax.plot(along, trait.from_model(line), color=PALETTE[1], label="fitted, and undone")
        ax.set(xlabel=literal(f"measured {trait.label}"), ylabel="predicted", title=entry["basis"])
        ax.legend()
    for ax in axes.flat[len(entries) :]:
        ax.set_axis_off()
    return drawing


def spectral_sections(folder: str) -> list[Section]:
    """How many records the spectra gave, with what errors, and what became of each scan."""
    entries = read_json(files.join(folder, "measurement.json"))
    fates = read_result(folder, FATES, dtype={"library": str})
    calibration = read_result(folder, "records.csv", usecols=["calibration", "lat"])["calibration"]
    counts = {
        "Predicted records": int(calibration.notna().sum()),
        "Laboratory records among the spectra": int(calibration.isna().sum()),
    }
    blocks: list[Block] = [Facts(counts)]
    blocks += [note for entry in entries for note in _warnings(entry, fates)]
    blocks += [
        Text(
            "A calibration pulls its predictions toward the mean. That is undone here, so a record "
            "is the truth plus three errors: its own, one that its site shares, and a bias of the "
            "whole library, which the fit learns from laboratory records."
        ),
        Table(
            pd.DataFrame(map(_row, entries)),
            "Errors are median SDs, of the log for a log-normal trait: 0.1 is about 10%.",
        ),
    ]
    distinct = {
        (e["trait"]["name"], e["basis"]): e
        for e in entries
        if e["measurement"] and e["pairs"]["observed"]
    }
    if distinct:
        drawing = _pairs_figure(list(distinct.values())[:_MOST_PANELS])
        blocks.append(Picture(drawing, "Predictions for samples that the model never saw."))
    blocks.append(Table(fates, "What became of each scan.", 200))
    return [Section("Records from spectra", blocks)]


def shape_sections(folder: str) -> list[Section]:
    """What became of each leaf."""
    fates = read_result(folder, FATES).drop(columns="library")
    return [Section("Records from leaf shapes", [Table(fates, "What became of each leaf.", 200)])]
