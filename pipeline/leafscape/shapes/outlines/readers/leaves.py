"""The leaves in one file of any kind, with their scale."""

from collections import Counter
from dataclasses import dataclass, replace

import cv2
import numpy as np

from leafscape.errors import InputError
from leafscape.shapes.outlines.kernels.segmentation import DUST, segment
from leafscape.shapes.outlines.readers.images import Page, read_pages
from leafscape.shapes.outlines.readers.outline import NotLeavesError, Omission, Outline
from leafscape.shapes.outlines.readers.outline_files import read_outlines

NO_REFERENCE = "no reference found"
_DUST_SHOWN = 3

# Dask decides how many threads a worker uses.
cv2.setNumThreads(0)


@dataclass(frozen=True)
class Reading:
    """The settings that decide what a file gives."""

    pixels_per_cm: float | None = None
    reference_area: float | None = None
    tps_units_per_cm: float = 1.0
    max_pixels: int = 150_000_000


def _page_leaves(page: Page, name: str, reading: Reading) -> list[Outline | Omission]:
    def unshrunk(points: np.ndarray) -> np.ndarray:
        return (points + 0.5) * page.shrunk - 0.5

    result = segment(page.pixels, page.opacity, reading.reference_area is not None)
    scale, origin = page.pixels_per_cm, "scanner resolution" if page.pixels_per_cm else ""
    flags = []
    if reading.reference_area and result.reference_area:
        scale = page.shrunk * float(np.sqrt(result.reference_area / reading.reference_area))
        origin = "reference_area"
    elif reading.reference_area:
        flags = [NO_REFERENCE]
    found: list[Outline | Omission] = [
        Outline(
            unshrunk(blob.outline),
            blob.area * page.shrunk**2,
            blob.holes * page.shrunk**2,
            name,
            scale,
            origin,
            doubts + flags,
        )
        for blob, doubts in result.leaves
    ]
    seen: Counter[str] = Counter()
    for blob, reason in sorted(result.others, key=lambda other: -other[0].area):
        seen[reason] += 1
        if reason not in (DUST, "scanner border") or seen[reason] <= _DUST_SHOWN:
            low, high = unshrunk(blob.outline.min(axis=0)), unshrunk(blob.outline.max(axis=0))
            x, y = (low + high) / 2
            item = f"{name} object at x {x:.0f}, y {y:.0f}".strip()
            found.append(Omission(item, reason, False, (low[0], low[1], high[0], high[1])))
    for reason in (DUST, "scanner border"):
        if seen[reason] > _DUST_SHOWN:
            item = f"{name} {seen[reason] - _DUST_SHOWN} smaller objects".strip()
            found.append(Omission(item, reason, False))
    if not result.leaves:
        found.append(Omission(name, "no leaf stands out from the background"))
    return found


def _image_leaves(content: bytes, reading: Reading) -> list[Outline | Omission]:
    found = []
    for number, page in enumerate(read_pages(content, reading.max_pixels), start=1):
        found += _page_leaves(page, f"page {number}" if number > 1 else "", reading)
    return found


def _with_given_scale(leaf: Outline, reading: Reading) -> Outline:
    if reading.pixels_per_cm is None or leaf.scale_source in ("reference_area", "normalised"):
        return leaf
    return replace(leaf, units_per_cm=reading.pixels_per_cm, scale_source="pixels_per_cm")


def read_leaves(content: bytes, is_image: bool, reading: Reading) -> list[Outline | Omission]:
    """The leaves in a file's content, and whatever else was there."""
    try:
        if is_image:
            found = _image_leaves(content, reading)
        else:
            found = read_outlines(content, reading.tps_units_per_cm)
    except InputError as error:
        return [Omission("", str(error), failure=not isinstance(error, NotLeavesError))]
    return [_with_given_scale(x, reading) if isinstance(x, Outline) else x for x in found]
