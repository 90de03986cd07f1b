"""The report's sections on the records that are fitted, and on covariate screening."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from leafscape.io.tables import read_result
from leafscape.maps.covariates.report import ZONE_RULES
from leafscape.maps.pfts import UNKNOWN
from leafscape.maps.records.report import account_table, by_pft, cleaning_blocks, columns_tables
from leafscape.maps.sites import Sites, read_sites
from leafscape.maps.sites.kernels.screening import MAX_CORRELATION, MAX_KEPT
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.report.figures import figure, literal


def _joining(join: Mapping[str, Any] | None) -> str:
    if join is None:
        return "Records keep the covariates and PFT labels of their own table."
    return (
        f"Covariates are read from the grids at each site. {join['moved']:,} rows lay off the land "
        f"and took the nearest land cell, at most {join['farthest_km']:.0f} km away (the limit is "
        f"{join['max_distance_km']:g} km). Climate zones follow {ZONE_RULES[join['zones']]}, which "
        f"gave {join['rezoned']:,} rows another PFT of the same life form."
    )


def _by_source(records: pd.DataFrame, sites: Sites) -> Table:
    groups = records.groupby("source")
    counts = groups[list(sites.traits)].count().assign(cells=groups["cell"].nunique())
    counts = counts.rename(index=dict(enumerate(sites.source_names))).reset_index()
    caption = "Records by source. One that is in several sources stands under the first."
    return Table(counts.sort_values("cells", ascending=False, kind="stable"), caption, 60)


def _correlation_figure(screening: pd.DataFrame, between: pd.DataFrame) -> Figure:
    names = list(between.columns[1:])
    with_traits = screening.pivot(index="covariate", columns="trait", values="correlation")
    parts = [with_traits.loc[names], between[names]]
    widths = [len(part.columns) for part in parts]
    drawing, axes = figure(1, 2, height=1.2 + 0.22 * len(names), width_ratios=widths, sharey=True)
    for ax, part, title in zip(axes[0], parts, ("With traits", "With each other"), strict=True):
        image = ax.imshow(part.to_numpy(float), cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
        ax.set_xticks(range(len(part.columns)), map(literal, part.columns), rotation=45)
        ax.set_yticks(range(len(names)), map(literal, names))
        ax.set_title(title)
    for (trait, name), row in screening.set_index(["trait", "covariate"]).iterrows():
        place = with_traits.columns.get_loc(trait), names.index(name)
        weight = "bold" if row["screening"] == "kept" else "normal"
        axes[0, 0].text(
            *place, f"{row['correlation']:.2f}", ha="center", va="center", size=7, weight=weight
        )
    drawing.colorbar(image, ax=axes[0, 1], label="correlation")
    return drawing


def site_sections(folder: str) -> list[Section]:
    """What was joined and how, what became of each row, and the screening."""
    sites = read_sites(folder)
    records = sites.dataset[["pft", "cell", "source", *sites.traits]].to_dataframe()
    attrs = sites.dataset.attrs
    facts = {
        "Records": len(records),
        "Species": len(sites.species_names),
        "Cells": records["cell"].nunique(),
        "Predicted records": int((sites.dataset["calibration"] >= 0).sum()),
    }
    described: list[Block] = [
        Facts({label: count for label, count in facts.items() if count}),
        Text(_joining(attrs.get("join"))),
        *cleaning_blocks(
            attrs["copies"], attrs["censored"], attrs.get("join", {}).get("errata", [])
        ),
        _by_source(records, sites),
        account_table(folder),
        *columns_tables(folder),
        by_pft(
            records.assign(pft=sites.scheme.labels(records["pft"].to_numpy())), list(sites.traits)
        ),
    ]
    if unknown := int((records["pft"] == UNKNOWN).sum()):
        advice = "Add columns for the life forms that species.csv lacks, or a column pft."
        said = f"{unknown:,} records have no PFT, so only PFT-free models use them. {advice}"
        described.insert(1, Note(said, "warning"))
    screening = read_result(folder, "screening.csv")
    kept = screening[screening["screening"] == "kept"].groupby("trait", sort=False)["covariate"]
    used = "those kept" if sites.screened else ", ".join(sites.predictors)
    screened: list[Block] = [
        Text(
            f"Screening takes up to {MAX_KEPT} covariates in order of their correlation with a "
            f"trait, passing over any that correlates by more than {MAX_CORRELATION} with one "
            f"already taken. The paper's models use {used}; the setting 'predictors' changes that."
        ),
        Table(kept.agg(", ".join).reset_index(name="kept by screening")),
        Picture(
            _correlation_figure(screening, read_result(folder, "correlations.csv")),
            "Correlations over the records, with traits on the model's scale. Bold: kept.",
        ),
    ]
    return [Section("Trait records", described), Section("Covariate screening", screened)]
