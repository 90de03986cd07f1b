"""Outlines that were drawn on images: ImageJ's ROIs, and the JSON of LabelMe and COCO."""

import json
import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from leafscape.errors import InputError
from leafscape.shapes.outlines.kernels import geometry
from leafscape.shapes.outlines.kernels.objects import instances
from leafscape.shapes.outlines.readers.images import WORKING_PIXELS
from leafscape.shapes.outlines.readers.outline import NotLeavesError, Outline, Record, checked

ROI_MAGIC = b"Iout"
_LEAF = re.compile(r"lea(f|ves)|blade|lamina|frond|needle", re.IGNORECASE)
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError)

# It logs what it finds odd in a file, which is listed here with its own reason.
logging.getLogger("roifile").addHandler(logging.NullHandler())


def _polygon(points: Any, name: str) -> Outline:
    """The format says that it is closed, however long its last side."""
    corners = np.array(points, float).reshape(-1, 2)
    return checked(np.concatenate([corners, corners[:1]]), name)


def _of_pieces(pieces: list[Outline]) -> Outline:
    """One leaf, with the outline of its largest piece, and the area of them all less its holes."""
    largest, *rest = sorted(pieces, key=lambda piece: -piece.area)
    holes = sum(x.area for x in rest if geometry.encloses(largest.points, x.points[0]))
    beside = sum(piece.area for piece in rest) - holes
    flags = ["in several pieces"] * bool(beside > 0.01 * largest.area)
    area, holes = largest.area - holes + beside, largest.holes + holes
    return replace(largest, area=area, holes=holes, flags=flags)


def read_roi(content: bytes) -> Outline:
    """The area that an ImageJ ROI selects."""
    from roifile import ROI_TYPE, ImagejRoi

    try:
        roi = ImagejRoi.frombytes(content)
        paths = roi.coordinates(multi=True)
    except Exception as error:  # its parser raises whatever it meets
        raise InputError(f"the ROI is damaged: {error}") from error
    areas = (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED, ROI_TYPE.OVAL, ROI_TYPE.RECT)
    if roi.roitype not in areas or not len(paths):
        raise NotLeavesError("a ROI that is a line or a point, not an area")
    outline = _of_pieces([_polygon(path, "") for path in paths])
    if roi.roitype == ROI_TYPE.TRACED:  # the wand follows the sides of pixels
        outline = replace(outline, points=geometry.remove_staircase(outline.points))
    return outline


def _run_lengths(counts: str | list[int]) -> list[int]:
    """COCO's runs: five bits a character, and after the third, less the run before last."""
    if not isinstance(counts, str):
        return counts
    runs: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in counts):
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            value -= (code & 16 > 0) << shift
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def _from_runs(segmentation: dict[str, Any], name: str) -> list[Outline]:
    (height, width), runs = segmentation["size"], _run_lengths(segmentation["counts"])
    if not 0 < height * width <= 4 * WORKING_PIXELS or sum(runs) != height * width or min(runs) < 0:
        raise InputError("its mask is too large, or its runs do not add up to its size")
    mask = np.repeat(np.arange(len(runs)).astype(np.uint8) % 2, runs).reshape(width, height).T
    blobs = instances(mask[..., None], np.ascontiguousarray(mask))
    return [Outline(blob.outline, blob.area, blob.holes, name) for blob in blobs]


def _annotated(shape: Any, label: str, is_leaf: bool, name: str) -> list[Outline]:
    if not is_leaf:
        raise NotLeavesError(f"labelled {label[:40]!r}, where others are labelled as leaves")
    if not shape:
        raise NotLeavesError("an annotation that is not a polygon or a mask")
    try:
        if isinstance(shape, dict):
            return [_of_pieces(_from_runs(shape, name))]
        return [_of_pieces([_polygon(points, name) for points in shape])]
    except InputError:
        raise
    except _MALFORMED as error:
        raise InputError(f"a damaged annotation: {error}") from None


def _shapes(document: Any) -> list[tuple[str, str, Any]]:
    """The image, the label and the polygons or mask of each annotation."""
    if isinstance(document, dict) and "shapes" in document:
        return [
            (
                document.get("imagePath") or "",
                str(shape.get("label", "")),
                [shape["points"]] * ((shape.get("shape_type") or "polygon") == "polygon"),
            )
            for shape in document["shapes"]
        ]
    if isinstance(document, dict) and "annotations" in document:
        images = {image["id"]: image["file_name"] for image in document.get("images", [])}
        kinds = {kind["id"]: kind["name"] for kind in document.get("categories", [])}
        return [
            (
                images.get(note.get("image_id"), ""),
                str(kinds.get(note.get("category_id"), "")),
                None if note.get("iscrowd") else note.get("segmentation"),
            )
            for note in document["annotations"]
        ]
    raise NotLeavesError("JSON, but not LabelMe's or COCO's")


def json_records(text: str) -> Iterator[Record]:
    """The annotations of a LabelMe or COCO file, named by their images."""
    try:
        shapes = _shapes(json.loads(text))
    except InputError:
        raise
    except (*_MALFORMED, RecursionError) as error:
        raise InputError(f"damaged JSON: {error}") from None
    says_leaf = any(_LEAF.search(label) for _, label, _ in shapes)
    for image, label, shape in shapes:
        name = str(image).replace("\\", "/").removeprefix("../")
        is_leaf = not says_leaf or bool(_LEAF.search(label))
        yield name, partial(_annotated, shape, label, is_leaf, name)
