"""The leaves in one file of any kind, with their scale, and the picture of what was found."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from leafscape.engine.step import Settings
from leafscape.errors import InputError
from leafscape.shapes.outlines import corrections as correcting
from leafscape.shapes.outlines.corrections import Correction, MisplacedError
from leafscape.shapes.outlines.kernels import geometry, segmentation
from leafscape.shapes.outlines.kernels.segmentation import BORDER, DUST
from leafscape.shapes.outlines.readers.images import Page, read_pages
from leafscape.shapes.outlines.readers.outline import NotLeavesError, Omission, Outline
from leafscape.shapes.outlines.readers.outline_files import read_outlines

NO_REFERENCE = "no reference found"
NO_LEAF = "no leaf stands out from the background"
_DUST_SHOWN = 3
_UNITS_PER_CM = {"cm": 1.0, "mm": 10.0, "um": 1e4, "m": 0.01, "inch": 1 / 2.54}

Found = list[Outline | Omission]

# Dask decides how many threads a worker uses.
cv2.setNumThreads(0)


@dataclass(frozen=True)
class Reading:
    """The settings that decide what a file gives."""

    pixels_per_cm: float | None = None
    reference_area: float | None = None
    tps_units_per_cm: float = 1.0
    max_pixels: int = 150_000_000
    marker_spacing: float | None = None


class ScaleSettings(Settings):
    pixels_per_cm: float | None = Field(
        None, gt=0, description="The scale. It overrides any that the files state."
    )
    reference_area: float | None = Field(
        None, gt=0, description="The area in cm2 of a square, disc or rectangle in each image."
    )
    marker_spacing: float | None = Field(
        None,
        gt=0,
        description="The cm between the centres of four dots on a square in each image, which "
        "correct its perspective and give its scale.",
    )
    tps_unit: Literal["cm", "mm", "um", "m", "inch"] = Field(
        "cm", description="The unit of SCALE in TPS files, which do not state it."
    )
    max_pixels: int = Field(
        Reading.max_pixels, gt=0, description="Larger images are refused before they are decoded."
    )

    @property
    def reading(self) -> Reading:
        """What decides the leaves that a file gives."""
        tps = _UNITS_PER_CM[self.tps_unit]
        return Reading(
            self.pixels_per_cm, self.reference_area, tps, self.max_pixels, self.marker_spacing
        )


@dataclass(frozen=True)
class Finding:
    """What one page gave, for drawing it. Points are in the pixels of the page."""

    page: Page
    number: int
    leaves: list[tuple[np.ndarray, bool]]
    """Each outline, and whether it is doubted."""
    others: list[np.ndarray]
    """The corners of the box around each object that was set aside."""


def _rectifier(markers: np.ndarray, spacing: float) -> tuple[np.ndarray, float]:
    """The projection that makes four dots a square about where they are, and its pixels a cm."""
    corners = geometry.as_complex(markers)
    harmonics = np.fft.fft(corners) * [1, 1, 0, 0]
    square = geometry.as_points(np.fft.ifft(harmonics))
    matrix = cv2.getPerspectiveTransform(markers.astype(np.float32), square.astype(np.float32))
    return matrix, float(np.hypot(*(square[1] - square[0])) / spacing)


def _scale(
    page: Page, found: segmentation.Segmentation, reading: Reading
) -> tuple[np.ndarray | None, float | None, str, list[str]]:
    """Any projection of the page, the file's pixels a cm, their source, and doubts about them."""
    if reading.marker_spacing and found.markers is not None:
        matrix, scale = _rectifier(found.markers, reading.marker_spacing)
        return matrix, scale * page.step[0], "marker_spacing", []
    if reading.reference_area and found.reference is not None:
        area, doubts = segmentation.measure_reference(found.reference)
        return None, page.step[0] * (area / reading.reference_area) ** 0.5, "reference_area", doubts
    doubts = [NO_REFERENCE] * bool(reading.marker_spacing or reading.reference_area)
    return None, page.pixels_per_cm, "scanner resolution" * bool(page.pixels_per_cm), doubts


def _segmented(
    page: Page, reading: Reading, corrections: Sequence[Correction]
) -> tuple[segmentation.Segmentation, np.ndarray]:
    """The objects of a page, as corrected, and the corner of the part in which they were sought."""

    def placed(correction: Correction) -> np.ndarray:
        return (np.reshape(correction.points, (-1, 2)) + 0.5) / page.step - 0.5

    size = np.array(page.pixels.shape[1::-1])
    low, high = np.zeros(2, int), size
    for crop in (correction for correction in corrections if correction.action == "crop"):
        corners = np.sort(placed(crop), axis=0).round().astype(int)
        low, high = np.maximum(low, corners[0]), np.minimum(high, corners[1] + 1)
        if (high - low < 8).any():
            raise crop.missed("it leaves nothing of the image")
    pixels, opacity, labels = (
        None if layer is None else np.ascontiguousarray(layer[low[1] : high[1], low[0] : high[0]])
        for layer in (page.pixels, page.opacity, page.labels)
    )
    assert pixels is not None
    sought = bool(reading.reference_area), bool(reading.marker_spacing)
    if labels is not None and not any(sought):
        found = segmentation.segment_instances(pixels, labels)
    else:
        found = segmentation.segment(pixels, opacity, *sought)
    for correction in corrections:
        if correction.action != "crop":
            correcting.correct(found, correction, placed(correction) - low, int(size.max()))
    if len(found.leaves) > 1:
        found.leaves.sort(key=lambda leaf: [math.floor(line.min()) for line in leaf.traced.T[::-1]])
    return found, low


def page_leaves(
    page: Page, number: int, reading: Reading, corrections: Sequence[Correction] = ()
) -> tuple[Found, Finding]:
    """The leaves of one image, from the top down, and whatever else was there."""
    name = f"page {number}" if number > 1 else ""
    result, corner = _segmented(page, reading, corrections)
    matrix, scale, origin, shared_doubts = _scale(page, result, reading)

    def in_file(points: np.ndarray) -> np.ndarray:
        return (points + corner + 0.5) * page.step - 0.5

    found: Found = []
    finding = Finding(page, number, [], [])
    for blob, doubts in zip(result.leaves, segmentation.doubts(result.leaves), strict=True):
        points, gain = blob.outline, page.step[0] ** 2
        if matrix is not None:
            points = cv2.perspectiveTransform(points[None], matrix)[0]
            gain *= abs(geometry.signed_area(points) / geometry.signed_area(blob.outline))
        if page.step[0] != 1 or corner.any():
            points = (points + corner + 0.5) * page.step[0] - 0.5
        flags = doubts + shared_doubts
        sizes = blob.area * gain, blob.holes * gain
        found.append(Outline(points, *sizes, name, scale, origin, flags, in_file(blob.middle)))
        finding.leaves.append((geometry.moved(blob.outline, corner), bool(flags)))
    seen: Counter[str] = Counter()
    for blob, reason in sorted(result.others, key=lambda other: -other[0].enclosed):
        seen[reason] += 1
        if reason not in (DUST, BORDER) or seen[reason] <= _DUST_SHOWN:
            box = np.array([blob.traced.min(axis=0), blob.traced.max(axis=0)])
            x, y = in_file(blob.middle)
            item = f"{name} object at x {x:.0f}, y {y:.0f}".strip()
            found.append(Omission(item, reason, False, tuple(in_file(box).ravel())))
            finding.others.append(box + corner)
    for reason in (DUST, BORDER):
        if (more := seen[reason] - _DUST_SHOWN) > 0:
            item = f"{name} {more} smaller object{'s' * (more > 1)}".strip()
            found.append(Omission(item, reason, False))
    if not result.leaves and not seen[correcting.DROPPED]:
        found.append(Omission(name, NO_LEAF))
    return found, finding


def _without_dropped(found: Found, corrections: Sequence[Correction]) -> Found:
    for correction in corrections:
        if correction.action != "drop":
            raise correction.missed("the outlines of a file can only be dropped")
        point = np.array(correction.points)
        around = [
            (np.hypot(*(leaf.points.mean(axis=0) - point)), place)
            for place, leaf in enumerate(found)
            if isinstance(leaf, Outline)
            and geometry.encloses(cv2.convexHull(leaf.points.astype(np.float32)), point)
        ]
        if not around:
            raise correction.missed("there is no outline there")
        item = f"outline at x {point[0]:g}, y {point[1]:g}"
        found[min(around)[1]] = Omission(item, correcting.DROPPED, False)
    return found


def with_given_scale(found: Found, reading: Reading) -> Found:
    """``pixels_per_cm`` overrides a file's own scale, but not one that was measured in it."""
    kept = ("marker_spacing", "reference_area", "normalised")
    return [
        replace(leaf, units_per_cm=reading.pixels_per_cm, scale_source="pixels_per_cm")
        if reading.pixels_per_cm and isinstance(leaf, Outline) and leaf.scale_source not in kept
        else leaf
        for leaf in found
    ]


def read_leaves(
    content: bytes,
    is_image: bool,
    reading: Reading,
    corrections: Sequence[Correction] = (),
    show: Callable[[Finding, int], None] | None = None,
) -> Found:
    """The leaves in a file's content, and whatever else was there.

    ``show`` is given each page's finding, and the number of its first leaf.
    """
    found: Found = []
    try:
        if not is_image:
            found = _without_dropped(read_outlines(content, reading.tps_units_per_cm), corrections)
        pages = read_pages(content, reading.max_pixels) if is_image else ()
        first, waiting = 1, list(corrections) * is_image
        for number, page in enumerate(pages, start=1):
            own = [correction for correction in waiting if correction.page == number]
            waiting = [correction for correction in waiting if correction.page != number]
            more, finding = page_leaves(page, number, reading, own)
            if show:
                show(finding, first)
            found, first = found + more, first + len(finding.leaves)
        if waiting:
            raise waiting[0].missed(f"the file has no page {waiting[0].page}")
    except MisplacedError:
        raise
    except InputError as error:
        return [Omission("", str(error), failure=not isinstance(error, NotLeavesError))]
    return with_given_scale(found, reading)
