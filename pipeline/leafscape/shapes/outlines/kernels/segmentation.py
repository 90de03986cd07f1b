"""Which objects of an image are leaves, and which one is the reference for scale.

Most rules compare an object with the others in its image, so that a lone silhouette of any shape
or colour is a leaf, while the same shape beside real leaves may be a ruler or a letter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

import cv2
import numpy as np

from leafscape.errors import InputError
from leafscape.shapes.outlines.kernels import geometry
from leafscape.shapes.outlines.kernels.background import SAME_COLOUR, contrast_of
from leafscape.shapes.outlines.kernels.objects import Blob, find_objects

DUST = "dust or debris"
# An object is debris under this share of the largest leaf; a fifth of it if plainly leaf-coloured.
_DEBRIS_SHARE = 0.01


@dataclass(frozen=True)
class Segmentation:
    """The objects of one image."""

    leaves: list[tuple[Blob, list[str]]]
    """Each with the reasons to doubt it."""
    others: list[tuple[Blob, str]]
    """Each with what it was taken for."""
    reference_area: float | None
    """In square pixels."""


def _is_disc(blob: Blob) -> bool:
    return blob.roundness > 0.94


def _is_regular(blob: Blob) -> bool:
    return blob.is_rectangle or _is_disc(blob)


def _is_stroke(blob: Blob) -> bool:
    """Whether it is a bent or looped line of even width, as a character is."""
    looped = blob.holes > 0.1 * blob.area
    # Deeply lobed leaves reach a strokeness of about 0.65.
    return blob.elongation < 4 and blob.strokeness > 0.67 and (looped or blob.solidity < 0.8)


def _is_coloured(blob: Blob) -> bool:
    return blob.tint in ("green", "warm")


def _resembles(blob: Blob, leaves: list[Blob]) -> bool:
    return any(np.abs(blob.colour - leaf.colour).max() < SAME_COLOUR for leaf in leaves)


def _is_border(blob: Blob, inner: list[Blob]) -> bool:
    """Whether it belongs to the edge of the image, given the objects that lie further in."""
    if _is_coloured(blob):
        return blob.marginal and blob.cut and blob.elongation > 15
    if not blob.marginal or blob.cut:
        return blob.marginal or blob.is_wedge
    # On a full page, whole silhouettes lie near the edge too.
    peers = [o for o in inner if o.area < 4 * blob.area and o.thickness < 2 * blob.thickness]
    return not _resembles(blob, [peer for peer in peers if blob.area < 4 * peer.area])


def _is_in_a_box(blob: Blob, boxes: list[Blob], largest: Blob) -> bool:
    """Whether a label's frame surrounds it. A frame around the largest leaf is no label's."""

    def holds(box: Blob, other: Blob) -> bool:
        return cv2.pointPolygonTest(box.outline.astype(np.float32), other.outline[0], False) > 0

    return any(holds(box, blob) and not holds(box, largest) for box in boxes)


def _is_beside_writing(blob: Blob, strokes: list[Blob]) -> bool:
    """Whether it is of a size with a character close by, as a dash, a dot or a 1 is."""
    for stroke in strokes:
        size = np.ptp(stroke.outline, axis=0).max()
        apart = np.hypot(*(blob.outline.mean(axis=0) - stroke.outline.mean(axis=0)))
        if (
            apart < 2 * size
            and blob.thickness < 2 * stroke.thickness
            and blob.area < 2 * stroke.area
            and _resembles(blob, [stroke])
        ):
            return True
    return False


def _surest_leaves(blobs: list[Blob]) -> list[Blob]:
    """The objects that the others are judged against: those that pass the most tests."""
    largest = max(blob.area for blob in blobs)
    tests: list[Callable[[Blob], bool]] = [
        lambda blob: blob.area > _DEBRIS_SHARE / 5 * largest,
        lambda blob: not blob.is_rectangle or blob.mottling < 0.03,
        lambda blob: blob.tint == "green" or not _is_stroke(blob),
        lambda blob: not blob.is_rectangle,
        lambda blob: blob.tint == "green" or not _is_disc(blob),
        _is_coloured,
        lambda blob: blob.tint != "blue",
    ]
    for position, test in enumerate(tests):
        # Dust must not win merely because every real object fails a test.
        floor = 0.02 * max(blob.area for blob in blobs) if position > 1 else 0
        passing = [blob for blob in blobs if test(blob)]
        if any(blob.area > floor or (blob.tint == "green" and blob.area > 300) for blob in passing):
            blobs = passing
    return blobs


def _rejection(blob: Blob, sure: list[Blob], strokes: list[Blob], boxes: list[Blob]) -> str | None:
    """What an object is, if it is not a leaf."""
    largest = max(sure, key=lambda leaf: leaf.area)
    coloured = _is_coloured(largest)
    share = _DEBRIS_SHARE / (5 if blob.tint == "green" and blob.area > 200 else 1)
    if blob.area < share * largest.area:
        return DUST
    if blob.tint != "green" and blob.contrast < 0.3 * largest.contrast:
        return "stain or shadow"
    if blob.is_rectangle:
        # Drawn test shapes, needles, and pieces cut from strap-like leaves.
        is_plain = blob.mottling < (0.1 if blob.tint == "green" or blob.elongation < 4 else 0.03)
        is_strap = blob.tint == "green" and blob.elongation > 3
        if (is_strap or all(map(_is_regular, sure))) and is_plain and _resembles(blob, sure):
            return None
        is_printed = blob.mottling > 0.03 and blob.tint != "green" and blob.elongation > 2
        return None if blob is largest and not is_printed else "ruler, label or card"
    if blob is largest or blob.tint == "green":
        return None
    foreign = not _resembles(blob, [other for other in sure if other is not blob])
    if _is_disc(blob) and foreign:
        return "coin or marker"
    is_slight = blob.thickness < 0.5 * largest.thickness and blob.area < 0.3 * largest.area
    if (is_slight or foreign) and (_is_stroke(blob) or _is_beside_writing(blob, strokes)):
        return "writing"
    if blob.area < 0.1 * largest.area and _is_in_a_box(blob, boxes, largest):
        return "writing"
    if not coloured:
        return None
    typical = float(np.median([leaf.area for leaf in sure]))
    if _is_coloured(blob):
        return DUST if foreign and blob.area < 0.03 * typical else None
    # A blackened or glaucous leaf passes only if it is much like the others in size and build.
    is_solid = blob.solidity > min(leaf.solidity for leaf in sure) - 0.1 and blob.strokeness < 0.8
    is_blade = is_solid and blob.area > 0.5 * typical and not blob.cut
    return None if blob.tint != "blue" and (is_blade or not foreign) else "not leaf-coloured"


def _doubts(blob: Blob, leaves: list[Blob], noise: float) -> list[str]:
    typical = float(np.median([leaf.area for leaf in leaves]))
    tests = {
        "cut by the edge": blob.cut,
        "regular shape": _is_regular(blob),
        "unusual colour": not _is_coloured(blob) and any(map(_is_coloured, leaves)),
        "low contrast": blob.contrast < max(SAME_COLOUR, 6 * noise),
        "large holes": blob.holes > 0.1 * blob.area,
        "much smaller than its neighbours": blob.area < 0.05 * typical,
        "much larger than its neighbours": len(leaves) > 3 and blob.area > 5 * typical,
        "few pixels": blob.area < 400,
    }
    return [doubt for doubt, applies in tests.items() if applies]


def _pick_reference(blobs: list[Blob]) -> Blob | None:
    """The square, or else the disc, or else the plain rectangle, that gives the scale."""
    smallest = max(100, _DEBRIS_SHARE / 5 * max(blob.area for blob in blobs))
    whole = [b for b in blobs if not b.cut and b.area > smallest and b.solidity > 0.93]
    plain = [blob for blob in whole if blob.mottling < 0.25 and blob.holes < 0.02 * blob.area]
    for fitting in (
        [blob for blob in plain if blob.is_rectangle and blob.elongation < 1.15],
        [blob for blob in whole if _is_disc(blob)],
        [blob for blob in plain if blob.is_rectangle and blob.elongation < 4],
    ):
        fitting = [blob for blob in fitting if blob.tint != "green"] or fitting
        fitting = sorted(fitting, key=lambda blob: -blob.area)
        if fitting and fitting[-1].area < 0.95 * fitting[0].area:
            raise InputError(
                f"any of {len(fitting)} objects of different sizes could be the reference; "
                f"leave one in the image, or give pixels_per_cm"
            )
        if fitting:
            return fitting[len(fitting) // 2]
    return None


def _measure_reference(blob: Blob) -> tuple[float, list[str]]:
    """The area of the reference, and any reason to doubt it."""
    area = blob.area + blob.holes
    _, spread, stretch = geometry.moments(blob.outline)
    sides_ratio = float(np.sqrt((spread + abs(stretch)) / (spread - abs(stretch))))
    if not blob.is_rectangle or sides_ratio > 1.1:
        return area, []
    # A shadow or a thick edge only ever adds to a square, so its shorter side is the truer one.
    return area / sides_ratio, ["reference not quite square"] if sides_ratio > 1.03 else []


def segment(
    pixels: np.ndarray, opacity: np.ndarray | None = None, has_reference: bool = False
) -> Segmentation:
    """Sort the objects of an image of bytes (row, column, channel) into leaves and others."""
    # Intel's kernels round by memory address, so runs would differ. The switch is per thread.
    cv2.ipp.setUseIPP(False)
    contrast = contrast_of(pixels, opacity)
    found = find_objects(pixels, contrast)
    inner = [blob for blob in found if not blob.marginal]
    borders = [_is_border(blob, inner) for blob in found]
    others = [(blob, "scanner border") for blob in compress(found, borders)]
    blobs = [blob for blob, is_border in zip(found, borders, strict=True) if not is_border]
    reference = _pick_reference(blobs) if has_reference and blobs else None
    if reference is not None:
        others.append((reference, "reference for scale"))
        blobs = [blob for blob in blobs if blob is not reference]
    leaves = []
    if blobs:
        sure = _surest_leaves(blobs)
        # A small silhouette is still a leaf in a small image, but a lone speck on a page is not.
        is_blank = all(b.area < 3e-4 * contrast.distance.size and b.tint != "green" for b in sure)
        strokes = [blob for blob in blobs if _is_stroke(blob) and blob.tint != "green"]
        boxes = [blob for blob in blobs if blob.is_rectangle and blob.holes > blob.area]
        for blob in blobs:
            if reason := DUST if is_blank else _rejection(blob, sure, strokes, boxes):
                others.append((blob, reason))
            else:
                leaves.append(blob)
    area, shared_doubts = (None, []) if reference is None else _measure_reference(reference)
    doubted = [(leaf, _doubts(leaf, leaves, contrast.noise) + shared_doubts) for leaf in leaves]
    return Segmentation(doubted, others, area)
