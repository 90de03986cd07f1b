"""The report of ``trait_records``, and the blocks that it shares with that of ``sites``."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.io.stores import open_store
from leafscape.io.tables import read_result
from leafscape.maps.covariates.public_grids import HALF_DEGREE
from leafscape.maps.drawing import draw_layer, map_figure
from leafscape.maps.pfts import UNKNOWN_LABEL
from leafscape.maps.records.ledger import USED
from leafscape.maps.traits import Trait
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.report.figures import figure, literal


def _by_name(frame: pd.DataFrame) -> pd.DataFrame:
    """Show sources by their names alone, where those tell them apart."""
    names = frame["source"].map(files.name_of)
    return frame.assign(source=names) if names.nunique() == frame["source"].nunique() else frame


def account_table(folder: str) -> Table:
    """What became of every row."""
    account = _by_name(read_result(folder, "accounting.csv"))
    return Table(account, f"What became of each of the {account['rows'].sum():,} rows read.", 200)


def columns_table(folder: str) -> Table:
    """What each column was read as."""
    return Table(_by_name(read_result(folder, "columns.csv")), "How the sources were read.", 200)


def by_pft(records: pd.DataFrame, traits: Sequence[str]) -> Table:
    """How many records each PFT has of each trait, and their medians."""
    groups = records.groupby("pft", observed=True)[list(traits)]
    parts = [groups.count().add_suffix(" records"), groups.median().add_suffix(" median")]
    return Table(pd.concat(parts, axis=1).reset_index(), "Records by PFT.", 101)


def _histograms(records: pd.DataFrame, traits: Sequence[Trait]) -> Figure:
    columns = min(len(traits), 3)
    drawing, axes = figure(-(-len(traits) // columns), columns, height=2.4)
    for ax, trait in zip(axes.flat, traits, strict=False):
        values = records[trait.name].dropna().to_numpy()
        ax.hist(values, trait.from_model(np.histogram_bin_edges(trait.to_model(values), 30)))
        ax.set(xlabel=literal(trait.label), ylabel="records")
        if trait.is_log:
            ax.set_xscale("log")
            ax.xaxis.set(
                major_locator=LogLocator(subs=(1, 2, 5)),
                major_formatter=StrMethodFormatter("{x:g}"),
                minor_formatter=NullFormatter(),
            )
    for ax in axes.flat[len(traits) :]:
        ax.set_axis_off()
    return drawing


def _site_map(records: pd.DataFrame, land: np.ndarray) -> Figure:
    drawing, axes = map_figure()
    sites = records[["lat", "lon"]].dropna().drop_duplicates().to_numpy().T
    draw_layer(axes[0, 0], None, HALF_DEGREE.lat, HALF_DEGREE.lon, points=tuple(sites), land=land)
    return drawing


def record_sections(folder: str) -> list[Section]:
    """The records, and the account of the rows, columns and species behind them."""
    texts = dict.fromkeys(("species", "pft", "calibration"), str)
    records, species = (
        read_result(folder, f"{name}.csv", dtype=texts) for name in ("records", "species")
    )
    summary = read_json(files.join(folder, "summary.json"))
    traits = [Trait(**trait) for trait in summary["traits"]]
    account = read_result(folder, "accounting.csv")
    used = int(account["rows"][account["fate"] == USED].sum())
    facts = {
        "Rows used": used,
        "Records": len(records),
        "Species": records["species"].nunique(),
        "Sites": len(records[["lat", "lon"]].dropna().drop_duplicates()),
    }
    blocks: list[Block] = [Facts(facts), Text("A record is the mean of one species at one site.")]
    if unknown := int((records["pft"] == UNKNOWN_LABEL).sum()):
        advice = (
            "species.csv lists what is missing; fill it in and give it as the parameter species."
        )
        blocks.append(
            Note(
                f"{unknown:,} records have no PFT, so only PFT-free models use them. {advice}",
                "warning",
            )
        )
    if summary["at_sea"]:
        where = f"{summary['at_sea']:,} rows lie far from any land in the climate grid"
        blocks += [
            Note(f"{where}. Check their signs and digits: maps may leave them out.", "warning"),
            Table(_by_name(pd.DataFrame(summary["sites_at_sea"])), "The first row of such sites."),
        ]
    measured = [trait for trait in traits if records[trait.name].notna().any()]
    blocks += [
        Picture(_site_map(records, open_store(folder, "land")["land"].values > 0), "Sites."),
        Picture(_histograms(records, measured), "Values of the records."),
        by_pft(records, [trait.name for trait in measured]),
    ]
    sources: list[Block] = [
        account_table(folder),
        columns_table(folder),
    ]
    if summary["conditions"]:
        conditions = pd.DataFrame(summary["conditions"]).astype({"left_out": bool})
        sources.append(Table(conditions, "What TRY says of the plants, and what was made of it."))
    if len(lacking := species[species["unknown_pft"] > 0]):
        sources.append(
            Table(lacking.nlargest(50, "unknown_pft"), "Species with records of no PFT.")
        )
    return [Section("Records", blocks), Section("Account of the sources", sources)]
