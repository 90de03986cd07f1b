"""The report of ``trait_records``, and the blocks that it shares with that of ``sites``."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from leafscape.io import files, public
from leafscape.io.documents import read_json
from leafscape.io.stores import open_store
from leafscape.io.tables import read_result
from leafscape.maps.covariates.public_grids import HALF_DEGREE
from leafscape.maps.drawing import draw_layer, map_figure
from leafscape.maps.pfts import UNKNOWN_LABEL
from leafscape.maps.records.ledger import COPY, USED
from leafscape.maps.records.record_tables import NO_UNIT
from leafscape.maps.traits import Trait
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table, Text
from leafscape.report.figures import figure, literal


def _by_name(frame: pd.DataFrame) -> pd.DataFrame:
    """Show sources by their names alone, where those tell them apart."""
    names = frame["source"].map(files.name_of)
    return frame.assign(source=names) if names.nunique() == frame["source"].nunique() else frame


def account_table(folder: str) -> Table:
    """What became of every row, with the catalogue's sources taken together."""
    account = read_result(folder, "accounting.csv")
    is_public = account["source"].str.startswith(public.PREFIX)
    account.loc[is_public, "source"] = "the catalogue"
    filtered = is_public & account["fate"].str.match(
        r"left out: \w+ is (?!far|outside|per |censored)"
    )
    account.loc[filtered, "fate"] = "left out: another trait, or a treatment, by a row filter"
    account.loc[is_public, "fate"] = account["fate"].str.replace(
        r", and fits .*|(?<=no value of ).*",
        lambda m: "" if m[0][0] == "," else "a trait",
        regex=True,
    )
    account = _by_name(account.groupby(["source", "fate"], sort=False, as_index=False).sum())
    caption = f"What became of each of the {account['rows'].sum():,} rows read (accounting.csv)."
    return Table(account, caption, 200)


def columns_tables(folder: str) -> list[Block]:
    """What each column of users' tables was read as."""
    columns = read_result(folder, "columns.csv")
    own = columns[~columns["source"].str.startswith(public.PREFIX)]
    blocks: list[Block] = [Table(_by_name(own), "How the sources were read.", 200)] * bool(len(own))
    if unread := own["column"][own["read_as"] == NO_UNIT].tolist():
        advice = "Give the unit with `units` to have it turned into a value per mass."
        blocks.insert(0, Note(f"{', '.join(unread)}: {NO_UNIT}. {advice}", "warning"))
    return blocks


def cleaning_blocks(copies: int, censored: int, errata: Sequence[Mapping[str, Any]]) -> list[Block]:
    """What was done about copies, censored cells and known errors."""
    blocks: list[Block] = []
    if copies:
        how = "the same species at the same site as in another study, allowing for rounding"
        blocks.append(Text(f"{copies:,} copies were found ({how}). Each counts once."))
    if censored:
        cells = f"{censored:,} cells give a laboratory's limit, such as <0.1, in place of a value"
        effect = "The low end is censored, so the values that remain may be too high on average."
        blocks.append(Note(f"{cells}, and are left out. {effect}", "warning"))
    if errata:
        caption = "Known errors of the public records, at their published coordinates: corrected."
        blocks.append(Table(pd.DataFrame(errata), caption))
    return blocks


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
    used = int(account["rows"][account["fate"].isin([USED, COPY])].sum())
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
        *cleaning_blocks(summary["copies"], summary["censored"], summary["errata"]),
        *columns_tables(folder),
    ]
    if len(rules := species["rule"].value_counts().reset_index(name="species")):
        caption = "From what each species' life form is known: the least sure of its fields."
        sources.append(Table(rules, caption))
    if summary["conditions"]:
        conditions = pd.DataFrame(summary["conditions"]).astype({"left_out": bool})
        sources.append(Table(conditions, "What TRY says of the plants, and what was made of it."))
    if len(lacking := species[species["unknown_pft"] > 0]):
        sources.append(
            Table(lacking.nlargest(50, "unknown_pft"), "Species with records of no PFT.")
        )
    return [Section("Records", blocks), Section("Account of the sources", sources)]
