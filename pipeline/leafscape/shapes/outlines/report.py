"""The report on what was read: counts, scale, doubts and the contact sheet."""

import io
import textwrap

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from leafscape.io import files
from leafscape.io.stores import open_store
from leafscape.report.blocks import Block, Facts, Note, Picture, Section
from leafscape.report.figures import literal
from leafscape.shapes.figures import fixed_figure
from leafscape.shapes.outlines import library
from leafscape.shapes.outlines.overlays import overlay_name
from leafscape.shapes.outlines.readers import images
from leafscape.shapes.outlines.readers.leaves import NO_LEAF, NO_REFERENCE

_SHOWN = 24
_SHEET_WIDTH = 1300


def _chosen(leaves: pd.DataFrame, omissions: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Images with no leaf, the most doubtful images and outlines, and a spread of the rest."""
    is_image = leaves["file"].str.lower().str.endswith(images.SUFFIXES)
    # An image's leaves share a picture, while each outline of a file has its own.
    part = leaves["name"].where(is_image, leaves["number"].astype(str))
    picture = leaves.groupby(["file", part], sort=False).ngroup().to_numpy()
    doubts = np.bincount(picture, leaves["flags"] != "")
    empty = omissions["file"][(omissions["reason"] == NO_LEAF) & (omissions["item"] == "")]
    chosen = [(name, leaves[:0]) for name in empty[: _SHOWN // 3]]
    doubted = np.argsort(-doubts, kind="stable")[: np.count_nonzero(doubts)][: _SHOWN - len(chosen)]
    trusted = np.flatnonzero(doubts == 0)
    room = min(len(trusted), _SHOWN - len(chosen) - len(doubted))
    spread = trusted[np.linspace(0, len(trusted) - 1, room).round().astype(int)]
    own = (leaves[picture == number] for number in [*doubted, *spread])
    return chosen + [(rows["file"].iloc[0], rows) for rows in own]


def _thumbnail(folder: str, url: str, file: str, rows: pd.DataFrame, side: int) -> np.ndarray:
    if file.lower().endswith(images.SUFFIXES):
        page = int(rows["name"].iloc[0].removeprefix("page ") or 1) if len(rows) else 1
        overlay = Image.open(
            io.BytesIO(files.read_bytes(files.join(folder, overlay_name(file, page))))
        )
        overlay.thumbnail((side, side))
        return np.asarray(overlay)
    [points] = library.Spans.of(url, rows).read()
    placed = side * (0.05 + 0.9 * (points - points.min(axis=0)) / np.ptp(points, axis=0).max())
    colour = (255, 0, 160) if rows["flags"].iloc[0] else (0, 114, 255)
    blank = np.full((side, side, 3), 255, np.uint8)
    return cv2.polylines(blank, [(16 * placed).astype(np.int32)], True, colour, 2, cv2.LINE_AA, 4)


def _contact_sheet(folder: str, url: str, leaves: pd.DataFrame, omissions: pd.DataFrame) -> Picture:
    chosen = _chosen(leaves, omissions)
    columns = 2 if len(chosen) <= 4 else 4 if len(chosen) <= 12 else 6
    cell, heading = _SHEET_WIDTH // columns, 48
    rows_of_sheet = -(-len(chosen) // columns)
    sheet = np.full((rows_of_sheet * (cell + heading), _SHEET_WIDTH, 3), 255, np.uint8)
    # One image on one pair of axes, since laying out many takes seconds.
    drawing, [ax] = fixed_figure(1, 10 * len(sheet) / _SHEET_WIDTH, (0, 0, 0, 0))
    for place, (file, rows) in enumerate(chosen):
        top, left = place // columns * (cell + heading) + heading, place % columns * cell
        picture = _thumbnail(folder, url, file, rows, cell - 8)
        sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
        flags = {flag for text in rows["flags"] if text for flag in text.split("; ")}
        remark = "; ".join(sorted(flags)) if len(rows) else "no leaf found"
        title, width = " ".join([file, *rows["name"][:1]]).strip(), 160 // columns
        lines = [title if len(title) <= width else f"...{title[3 - width :]}"]
        lines += textwrap.wrap(remark, width, max_lines=2, placeholder="...")
        style = {"fontsize": 7, "color": "#c00078" if remark else "black"}
        ax.text(left, top - 3, literal("\n".join(lines)), va="bottom", **style)
    ax.imshow(cv2.cvtColor(sheet, cv2.COLOR_RGB2RGBA), interpolation="nearest")
    ax.set_axis_off()
    return Picture(
        drawing,
        "Doubtful leaves come first, outlined in magenta; then a spread of the rest, in blue. "
        "Orange boxes were set aside. The folder overlays has every image, larger.",
    )


def _scale_notes(leaves: pd.DataFrame) -> list[Block]:
    unscaled = int(leaves["units_per_cm"].isna().sum())
    notes: list[Block] = []
    if unscaled == len(leaves):
        notes.append(Note("The scale is unknown, so sizes are in pixels. Shape does not need it."))
    elif unscaled:
        text = f"{unscaled:,} leaves have no scale, so their sizes are in pixels, not cm."
        notes.append(Note(f"{text} The unit column of leaves.csv tells them apart.", "warning"))
    if lacking := leaves["file"][leaves["flags"].str.contains(NO_REFERENCE)].nunique():
        notes.append(Note(f"{lacking:,} images lack the reference or the markers.", "warning"))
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
    origins = leaves["scale_source"][leaves["units_per_cm"].notna()].unique()
    facts = {
        "Files": store.sizes["source"],
        "Leaves": len(leaves),
        "Unreadable": int(omissions["failure"].sum()),
        "Scale from": ", ".join(origins) or "nothing",
    }
    blocks: list[Block] = [Facts(facts), *_scale_notes(leaves)]
    if copies := int(leaves["key"].duplicated().sum()):
        text = f"{copies:,} outlines are copies of others, which flatters leave-one-out accuracy."
        blocks.append(Note(text, "warning"))
    sheet = _contact_sheet(folder, store.encoding["source"], leaves, omissions)
    return [Section("Leaves found", [*blocks, sheet])]
