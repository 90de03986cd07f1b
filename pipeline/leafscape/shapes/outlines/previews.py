"""Small pictures of what was found in each file, the doubtful ones first."""

import itertools

import cv2
import numpy as np
import pandas as pd
import xarray as xr

from leafscape.engine.context import Context
from leafscape.errors import InputError
from leafscape.io.stores import open_store
from leafscape.shapes.outlines import library
from leafscape.shapes.outlines.readers.images import read_pages
from leafscape.shapes.outlines.readers.sources import Source, read_source

KIND = "previews"
COUNT = 24
# The side of a picture, in pixels. A few pictures have the sheet to themselves, and are larger.
_SIDE, _LARGE_SIDE, FEW = 320, 640, 4
_TRUSTED, _DOUBTED, _SET_ASIDE = (0, 114, 255), (255, 0, 160), (230, 159, 0)


def _blank(outline: np.ndarray, side: int) -> tuple[np.ndarray, float, np.ndarray]:
    scale = 0.9 * side / np.ptp(outline, axis=0).max()
    middle = (outline.min(axis=0) + outline.max(axis=0)) / 2
    return np.full((side, side, 3), 255, np.uint8), scale, side / 2 - scale * middle


def _thumbnail(
    source: Source, page: int, most_pixels: int, side: int
) -> tuple[np.ndarray, float, np.ndarray]:
    """A square picture of a page, and the scale and shift that take the file's pixels to it."""
    picture = np.full((side, side, 3), 255, np.uint8)
    try:
        found = next(itertools.islice(read_pages(read_source(source), most_pixels), page - 1, None))
    except InputError:
        return picture, 1.0, np.zeros(2)
    pixels = found.pixels
    if found.opacity is not None:
        pixels = np.where(found.opacity[..., None] < 128, np.uint8(200), pixels)
    scale = side / max(pixels.shape[:2])
    size = [max(1, round(scale * length)) for length in pixels.shape[1::-1]]
    left, top = (side - size[0]) // 2, (side - size[1]) // 2
    small = np.atleast_3d(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
    picture[top : top + size[1], left : left + size[0]] = small
    return picture, scale / found.shrunk, np.array([left, top])


def _draw(
    task: tuple[Source, pd.DataFrame, np.ndarray], url: str, most_pixels: int, side: int
) -> np.ndarray:
    source, leaves, boxes = task
    centred = library.Spans.of(url, leaves).read()
    outlines = [
        points + centre
        for points, centre in zip(centred, leaves[["x", "y"]].to_numpy(), strict=True)
    ]
    if source.kind == "image":
        page = int(leaves["name"].iloc[0].removeprefix("page ") or 1) if len(leaves) else 1
        picture, scale, shift = _thumbnail(source, page, most_pixels, side)
    else:
        picture, scale, shift = _blank(outlines[0], side)
    for box in boxes:
        low, high = (box.reshape(2, 2) * scale + shift).round().astype(int).tolist()
        cv2.rectangle(picture, low, high, _SET_ASIDE, 1)
    for outline, number, flags in zip(outlines, leaves["number"], leaves["flags"], strict=True):
        placed, colour = outline * scale + shift, _DOUBTED if flags else _TRUSTED
        cv2.polylines(picture, [(16 * placed).astype(np.int32)], True, colour, 2, cv2.LINE_AA, 4)
        if len(outlines) > 1:
            x, y = placed.mean(axis=0).astype(int).tolist()
            if np.ptp(placed, axis=0).min() < 24:  # the number would hide it
                y = int(placed[:, 1].max()) + 8
            half = 4 * len(str(number))
            cv2.rectangle(picture, (x - half, y - 6), (x + half, y + 5), (255, 255, 255), -1)
            font = cv2.FONT_HERSHEY_SIMPLEX
            cv2.putText(
                picture, str(number), (x - half, y + 4), font, 0.4, (0, 0, 0), 1, cv2.LINE_AA
            )
    return picture


def write_previews(ctx: Context, url: str, sources: list[Source], most_pixels: int) -> None:
    """Draw the most doubtful images and outlines, and then an even spread of the rest."""
    store = open_store(url, library.KIND)
    leaves, omissions = (library.read_frame(store, table) for table in ("leaf", "omission"))
    by_name = {source.name: source for source in sources}
    is_image = {name: source.kind == "image" for name, source in by_name.items()}
    # An image's leaves share a picture, while each outline of a file has its own.
    leaves["part"] = leaves["name"].where(
        leaves["file"].map(is_image), leaves["number"].astype(str)
    )
    doubts = (leaves["flags"] != "").groupby([leaves["file"], leaves["part"]], sort=False).sum()
    empty = omissions[omissions["reason"].str.startswith("no leaf") & (omissions["item"] == "")]
    doubted = doubts[doubts > 0].sort_values(ascending=False, kind="stable").index.tolist()
    trusted = doubts.index[doubts == 0]
    chosen = [*((name, "") for name in empty["file"][: COUNT // 3]), *doubted][:COUNT]
    spread = np.linspace(0, len(trusted) - 1, min(len(trusted), COUNT - len(chosen)))
    chosen += trusted[spread.round().astype(int)].tolist()

    tasks, titles, remarks = [], [], []
    for name, part in chosen:
        rows = leaves[(leaves["file"] == name) & (leaves["part"] == part)]
        others = omissions[
            (omissions["file"] == name) & omissions["item"].str.startswith(part or "o")
        ]
        tasks.append(
            (by_name[name], rows, others[["left", "top", "right", "bottom"]].dropna().to_numpy())
        )
        titles.append(" ".join([name, *rows["name"][:1]]).strip())
        flags = {flag for text in rows["flags"] if text for flag in text.split("; ")}
        remarks.append("; ".join(sorted(flags)) if len(rows) else "no leaf found")
    side = _LARGE_SIDE if len(tasks) <= FEW else _SIDE
    shared = {"url": url, "most_pixels": most_pixels, "side": side}
    pictures = ctx.map(_draw, tasks, label="drawing", unit="previews", shared=shared)
    variables = {
        "picture": (("preview", "row", "column", "channel"), np.stack(pictures)),
        "title": ("preview", titles),
        "remark": ("preview", remarks),
    }
    ctx.write_store("previews.zarr", KIND, xr.Dataset(variables))
