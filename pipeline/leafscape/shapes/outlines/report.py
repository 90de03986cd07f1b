"""The report on what was read: counts, scale, doubts and the contact sheet."""

import textwrap
from collections import Counter

import pandas as pd

from leafscape.io.stores import open_store
from leafscape.report.blocks import Block, Facts, Note, Picture, Section, Table
from leafscape.report.figures import figure, literal
from leafscape.shapes.outlines import library, previews


def _contact_sheet(folder: str) -> Picture:
    sheet = open_store(folder, previews.KIND).load()
    count = sheet.sizes["preview"]
    columns = 2 if count <= previews.FEW else 4 if count <= 12 else 6
    drawing, axes = figure(-(-count // columns), columns, height=10 / columns + 0.35)
    for ax in axes.flat:
        ax.set_axis_off()
    titles, remarks = (sheet[name].to_numpy().tolist() for name in ("title", "remark"))
    for ax, picture, title, remark in zip(
        axes.flat, sheet["picture"].to_numpy(), titles, remarks, strict=False
    ):
        ax.imshow(picture)
        width = 160 // columns
        lines = [title if len(title) <= width else f"...{title[3 - width :]}"]
        lines += textwrap.wrap(remark, width, max_lines=2, placeholder="...")
        ax.set_title(
            literal("\n".join(lines)),
            fontsize=7,
            color="#c00078" if remark else "black",
            loc="left",
        )
    return Picture(
        drawing,
        "Doubtful leaves come first, outlined in magenta; then a spread of the rest, in blue. "
        "Orange boxes were set aside. Numbers are those of the leaf column.",
    )


def _scale_notes(leaves: pd.DataFrame) -> list[Block]:
    unscaled = int(leaves["units_per_cm"].isna().sum())
    notes: list[Block] = []
    if unscaled == len(leaves):
        notes.append(Note("The scale is unknown, so sizes are in pixels. Shape does not need it."))
    elif unscaled:
        text = f"{unscaled:,} leaves have no scale, so their sizes are in pixels, not cm."
        notes.append(Note(f"{text} The unit column of leaves.csv tells them apart.", "warning"))
    if (leaves["scale_source"] == "TPS SCALE").any():
        notes.append(
            Note(
                "TPS files do not name the unit of SCALE. It is cm unless tps_unit is set.",
                "warning",
            )
        )
    return notes


def outline_sections(folder: str) -> list[Section]:
    """What the files gave."""
    store = open_store(folder, library.KIND)
    leaves, omissions = (library.read_frame(store, table) for table in ("leaf", "omission"))
    flags = Counter(flag for text in leaves["flags"] if text for flag in text.split("; "))
    origins = leaves["scale_source"][leaves["units_per_cm"].notna()].unique()
    facts = {
        "Files": store.sizes["source"],
        "Leaves": len(leaves),
        "Flagged": int((leaves["flags"] != "").sum()),
        "Unreadable": int(omissions["failure"].sum()),
        "Scale from": ", ".join(origins) or "nothing",
    }
    blocks: list[Block] = [Facts(facts), *_scale_notes(leaves)]
    if copies := int(leaves["key"].duplicated().sum()):
        text = f"{copies:,} outlines are copies of others, which flatters leave-one-out accuracy."
        blocks.append(Note(text, "warning"))
    if flags:
        table = pd.DataFrame(flags.most_common(), columns=["flag", "leaves"])
        blocks.append(Table(table, "Reasons for doubt. Flagged leaves are measured like the rest."))
    return [Section("Leaves found", [*blocks, _contact_sheet(folder)])]
