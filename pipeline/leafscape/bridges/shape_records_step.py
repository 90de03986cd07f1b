"""The step that turns a descriptor or morphospace score of georeferenced leaves into records."""

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.bridges import sample_records
from leafscape.bridges.sample_records import FATES, PLACE, SampleSettings
from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, StepKind
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.tables import Table, read_table
from leafscape.maps import units
from leafscape.maps.records.merging import NO_COORDINATES
from leafscape.maps.traits import Trait
from leafscape.report.blocks import Section

_SIZES = {"area": "cm2", "hole_area": "cm2", "perimeter": "cm", "length": "cm", "width": "cm"}
_HARMLESS_FLAG = r"(; )?reaches past the rings"  # true of any long, thin leaf


class ShapeRecordsSettings(SampleSettings):
    """Settings of the ``shape_records`` step."""

    leaves: Input = Field(
        description="A leaves.csv, or the folder of the `leaf_classes` or `leaf_projection` step "
        "that wrote it."
    )
    labels: Input | None = Field(
        None, description="That step's table of labels, so that its columns are checked first."
    )
    traits: list[str] = Field(
        min_length=1, description="Columns of leaves.csv, each among `declared_traits`."
    )
    keep_flagged: bool = Field(False, description="Keep leaves that are flagged, as when cut off.")


def _read_leaves(settings: ShapeRecordsSettings) -> Table:
    url = settings.leaves
    table = read_table(files.join(url, "leaves.csv") if files.is_folder(url) else url, ["file"])
    sample_records.require_places(table, settings)
    for name in ("file", "leaf", "unit", "flags", *settings.traits):
        table.require(name)
    return table


def check(settings: ShapeRecordsSettings, planned: Planned) -> Estimate:
    """Find the coordinates and PFTs, and check the traits' declared units."""
    traits = settings.wanted_traits()
    for trait in traits:
        if not units.suits(unit := _SIZES.get(trait.name.lower(), trait.units), trait):
            raise InputError(f"declared_traits: {trait.name} is in {unit}, not {trait.units}")
    if (facts := planned.facts(settings.leaves)) is None:
        count = len(_read_leaves(settings))
    else:
        count = facts.get("leaves", 0)
        if settings.labels is None:
            raise InputError("labels: give a table with the file, lat and lon of the leaves")
        if planned.facts(settings.labels) is None:
            labels = read_table(settings.labels, ["file", *PLACE])
            sample_records.require_places(labels, settings)
            sample_records.require_some_pft(
                sample_records.read_places(labels, settings), labels.source, settings
            )
    return Estimate(disk=100 * count, facts={"traits": [t.name for t in traits], "records": count})


def _values(table: Table, trait: Trait) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A trait's values, and the reasons for which some cannot be used."""
    size = _SIZES.get(trait.name.lower())
    values = units.convert(table.numbers(table.require(trait.name)), size or trait.units, trait)
    return values, {
        "its scale is unknown; set pixels_per_cm, reference_area or marker_spacing": (
            bool(size) & (table.text(table.require("unit")) != "cm")
        ),
        "it has no value": np.isnan(values),
        units.impossible_reason(trait): units.impossible(values, trait),
    }


def run(settings: ShapeRecordsSettings, ctx: Context) -> None:
    """Write a row for each usable leaf, and list the others."""
    table = _read_leaves(settings)
    records, traits = sample_records.read_places(table, settings), settings.wanted_traits()
    flags = pd.Series(table.text(table.require("flags"))).str.replace(
        _HARMLESS_FLAG, "", regex=True
    )
    common = {
        NO_COORDINATES: records["lat"].isna(),
        "it is flagged in leaves.csv": (flags != "") & (not settings.keep_flagged),
    }
    file, leaf = (table.text(table.require(name)) for name in ("file", "leaf"))
    leaves = pd.DataFrame({"library": "leaves", "item": file + ", leaf " + leaf})
    account = []
    for trait in traits:
        values, reasons = _values(table, trait)
        reason = sample_records.first_reason(common | reasons)
        records[trait.name] = np.where(reason == "", values, np.nan)
        account.append(leaves.assign(trait=trait.name, reason=reason, used="in a record"))
        if records[trait.name].isna().all():
            why = sample_records.commonest_reasons(account[-1])
            raise InputError(f"traits: no leaf gives a record of {trait.name} ({why})")
    records = records.dropna(how="all", subset=[trait.name for trait in traits])
    sample_records.require_some_pft(records, table.source, settings)
    ctx.write_table("records.csv", records)
    sample_records.write_account(ctx, pd.concat(account, ignore_index=True))


def report(folder: str) -> list[Section]:
    """Show what became of each leaf."""
    from leafscape.bridges.report import shape_sections

    return shape_sections(folder)


STEP = StepKind(
    summary="Turn a descriptor or morphospace score of georeferenced leaves into trait records.",
    settings=ShapeRecordsSettings,
    check=check,
    run=run,
    report=report,
    public=sample_records.life_form_files,
    outputs={
        "records.csv": "`species, lat, lon, pft` and each trait, a row a leaf",
        FATES: "the leaves, by what became of them",
    },
)
