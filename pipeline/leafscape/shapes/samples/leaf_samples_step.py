"""The area of each sample's leaves, and with their dry mass, its specific leaf area."""

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.runner import Runner
from leafscape.engine.step import Estimate, Input, Planned, Settings, StepKind
from leafscape.errors import InputError
from leafscape.io import cells
from leafscape.io.labels import FILE_COLUMNS, NameIndex
from leafscape.io.stores import open_store
from leafscape.io.tables import read_result
from leafscape.report.blocks import Block, Facts, Note, Section, Table
from leafscape.shapes.labels import SAMPLE, LabelSettings, joined, label_leaves
from leafscape.shapes.outlines import library
from leafscape.shapes.outlines.kernels.contacts import OVERLAP
from leafscape.shapes.outlines.kernels.segmentation import CUT
from leafscape.shapes.samples.masses import Masses, read_masses

# m2/kg. Real leaves lie well inside this, and a mass in the wrong unit lies outside.
_POSSIBLE_SLA = (0.3, 400.0)
_UNREAD = "a file of it gave no leaf"
_UNSCALED = "its scale is unknown"


class SampleSettings(Settings):
    outlines: Input = Field(description="A library of outlines, from leaf_outlines.")
    labels: Input | None = Field(
        None, description="A table of files. A column `sample` gathers them; the rest are copied."
    )
    key: str | None = Field(
        None, description="Its column of file names or outline names, if that is not `file`."
    )
    label: str | None = Field(None, description="Without labels, what the folders' names are.")
    masses: Input | None = Field(
        None, description="A table of `file` or `sample`, and `dry_mass` with its unit."
    )


def check(settings: SampleSettings, planned: Planned) -> Estimate:
    """The masses need a unit."""
    if settings.masses and planned.facts(settings.masses) is None:
        read_masses(settings.masses)
    facts = planned.facts(settings.outlines)
    count = facts["leaves"] if facts else open_store(settings.outlines, library.KIND).sizes["leaf"]
    return Estimate(disk=100 * count)


def _shared(columns: pd.DataFrame, samples: np.ndarray) -> pd.DataFrame:
    """For each sample, the values that all its rows have, or else nothing."""
    groups = columns.replace("", np.nan).groupby(samples, sort=False)
    return groups.first().where(groups.nunique() == 1).dropna(axis="columns", how="all")


def _weighed(
    masses: Masses, parts: pd.DataFrame, runner: Runner
) -> tuple[pd.Series, pd.DataFrame, set[str]]:
    """Each sample's mass and other columns, and the samples that lack the mass of some file."""
    table, unit = masses.labels.table, SAMPLE if masses.by_sample else "file"
    pairs = parts[list(dict.fromkeys([unit, SAMPLE]))].drop_duplicates()
    if pairs[unit].duplicated().any():
        raise InputError(
            f"{table.source}: {pairs[unit][pairs[unit].duplicated()].iloc[0]} holds several "
            f"samples; give the masses by sample"
        )
    index = NameIndex(table.text(masses.labels.key), table.source)
    entries = index.entries_for(pairs[unit])
    rows = np.full(len(pairs), -1)
    taken: dict[str, str] = {}
    for place, name in enumerate(pairs[unit]):
        if entry := entries[name]:
            if taken.setdefault(entry, name) != name:
                raise InputError(f"{table.source}: {entry} could be {taken[entry]} or {name}")
            own = sorted(index.rows[entry], key=lambda row: np.isnan(masses.grams[row]))
            if pd.Series(masses.grams[own]).nunique() > 1:
                lines = " and ".join(map(str, table.lines[own[:2]]))
                raise InputError(f"{table.source}, lines {lines}: {name} has masses that differ")
            rows[place] = own[0]
    if (rows < 0).all():
        raise InputError(
            f"{table.source}: no value of {masses.labels.key!r} names a {unit}, such as "
            f"{pairs[unit].iloc[0]!r}"
        )
    used = [row for entry in taken for row in index.rows[entry]]
    unused = [f"line {line}" for line in np.delete(table.lines, used)]
    runner.leave_out(table.source, unused, "a mass with no leaves")
    samples = pairs[SAMPLE].to_numpy()
    grams = pd.Series(np.where(rows >= 0, masses.grams[rows], np.nan)).groupby(samples)
    partial = (grams.count() > 0) & (grams.count() < grams.size())
    others = masses.labels.columns_for(rows, [])[masses.others]
    total = grams.sum(min_count=1).mask(partial)
    return total, _shared(others, samples), set(partial.index[partial])


def _parts(settings: SampleSettings) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each leaf and for each failure to read one, with its sample; and their labels."""
    store = open_store(settings.outlines, library.KIND)
    leaves, omissions = (library.read_frame(store, table) for table in ("leaf", "omission"))
    failed = omissions[omissions["failure"]]
    unread = pd.DataFrame({"file": failed["file"], "number": 0, "name": failed["item"]})
    parts = pd.concat([leaves, unread], ignore_index=True).rename(columns={"number": "leaf"})
    naming = LabelSettings.model_construct(
        **settings.model_dump(include={"labels", "key", "label"})
    )
    columns = label_leaves(naming, parts).columns
    # Annotations stand for the image that they name.
    is_drawn = parts["file"].str.lower().str.endswith(".json") & (parts["name"] != "")
    parts["file"] = parts["name"].where(is_drawn & (parts["leaf"] > 0), parts["file"])
    parts[SAMPLE] = parts["file"]
    if named := next((name for name in columns if cells.key(name) == SAMPLE), None):
        given = columns.pop(named).astype(str)
        parts[SAMPLE] = given.where(given != "", parts["file"])
    return parts, columns


def run(settings: SampleSettings, ctx: Context) -> None:
    """Sum the leaves of each sample, and divide by its mass."""
    parts, columns = _parts(settings)
    is_leaf, flags = parts["leaf"] > 0, parts["flags"].fillna("")
    doubts = {
        _UNREAD: ~is_leaf,
        _UNSCALED: is_leaf & parts["units_per_cm"].isna(),
        f"a leaf is {CUT}": flags.str.contains(CUT),
        f"a leaf {OVERLAP}": flags.str.contains(OVERLAP),
    }
    sizes = parts[["raw_area", "raw_holes"]].div(parts["units_per_cm"] ** 2, axis="index")
    sizes.columns = ["area", "hole_area"]
    sums = sizes.assign(leaves=is_leaf, **doubts).groupby(parts[SAMPLE], sort=False).sum()
    has = sums[list(doubts)] > 0
    table = sums[["leaves"]].assign(area=sums["area"].mask(has[_UNSCALED]))
    table["dry_mass"] = table["sla"] = np.nan
    table["hole_area"] = sums["hole_area"].mask(has[_UNSCALED])
    shared = _shared(columns, parts[SAMPLE].to_numpy())
    if settings.masses:
        if parts["units_per_cm"].isna().all():
            raise InputError(
                "masses: SLA needs the scale; give pixels_per_cm, reference_area or marker_spacing"
            )
        grams, others, partial = _weighed(read_masses(settings.masses), parts, ctx)
        table["dry_mass"] = grams
        sla = table["area"] / table["dry_mass"] / 10  # from cm2/g
        reasons = {
            _UNREAD: has[_UNREAD],
            _UNSCALED: has[_UNSCALED],
            "only some of its files have a mass": table.index.isin(partial),
            "it has no mass": table["dry_mass"].isna(),
            "no leaf has such an SLA; check the mass's unit and the scale": ~sla.between(
                *_POSSIBLE_SLA
            ),
        }
        reason = np.select([np.asarray(x) for x in reasons.values()], list(reasons), "")
        table["sla"] = sla.where(reason == "")
        ctx.leave_out(table.index[reason != ""], "no SLA", reason[reason != ""])
        if table["sla"].isna().all():
            commonest = pd.Series(reason).mode()[0]
            raise InputError(f"masses: no sample has an SLA; for most, {commonest}")
        known = {*map(cells.key, shared), SAMPLE, *FILE_COLUMNS}
        shared = shared.join(others[[name for name in others if cells.key(name) not in known]])
    table["flags"] = has.dot(pd.Index([f"; {name}" for name in has], dtype=object)).str[2:]
    whole = joined(table, shared)[table["leaves"] > 0]
    ctx.write_table("samples.csv", whole.rename_axis(SAMPLE).reset_index())


def report(folder: str) -> list[Section]:
    """The samples, if their sizes are known."""
    table = read_result(folder, "samples.csv", dtype={SAMPLE: str})
    if table["area"].isna().all():
        return []
    sla, facts = table["sla"].dropna(), {"Samples": len(table)}
    if len(sla):
        facts |= {"With an SLA": len(sla), "Median SLA (m2/kg)": round(sla.median(), 2)}
    text = "Area is in cm2. It includes whatever stalk was imaged, and leaves out holes."
    blocks: list[Block] = [Facts(facts), Note(text + " Weigh the same parts." * bool(len(sla)))]
    if doubted := int((table["flags"].notna() & table["area"].notna()).sum()):
        text = f"The area of {doubted:,} samples may be too small; see flags in samples.csv."
        blocks.append(Note(text, "warning"))
    if 0 < len(sla) < len(table):
        blocks.append(Note(f"{len(table) - len(sla):,} samples have no SLA.", "warning"))
    shown = table.iloc[:, :7].dropna(axis="columns", how="all").astype({"leaves": int})
    return [Section("Samples", [*blocks, Table(shown, "The first samples.", limit=12)])]


STEP = StepKind(
    summary="Sum the leaf area of each sample, and with its dry mass, give its SLA.",
    settings=SampleSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "samples.csv": "`sample, leaves, area` (cm2), `dry_mass` (g), `sla` (m2/kg), `hole_area`, "
        "`flags`, and the labels that the sample's files share."
    },
)
