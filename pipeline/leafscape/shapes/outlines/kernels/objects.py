"""The objects of an image, each traced where its contrast with the background falls to half."""

from collections.abc import Iterator
from dataclasses import dataclass

import contourpy
import cv2
import numpy as np

from leafscape.errors import InputError
from leafscape.shapes.outlines.kernels import geometry
from leafscape.shapes.outlines.kernels.background import BORDER_BAND, SAME_COLOUR, Contrast, tint

MOST_OBJECTS = 3000
# Anything under this many pixels, or this share of the image, has no shape to speak of.
_SPECK_PIXELS = 30
_SPECK_SHARE = 3e-5
# The least difference of hue, in levels of 255, that tells tissue from shadow.
_CLEAR_HUE = 12.0

Window = tuple[slice, slice]


@dataclass(frozen=True)
class Blob:
    """One object, in pixels."""

    outline: np.ndarray
    area: float
    """Without its holes."""
    holes: float
    colour: np.ndarray
    mottling: float
    """The share of it that is not of its main colour."""
    contrast: float
    thickness: float
    """The radius of the largest disc that fits in it."""
    solidity: float
    is_rectangle: bool
    roundness: float
    """The share of its smallest enclosing circle that it fills."""
    elongation: float
    strokeness: float
    """Near 1 for a line of even width, and 0.5 or less for a disc or a lobed blade."""
    cut: bool
    marginal: bool
    """Whether it lies in the band along the edge of the image."""
    is_wedge: bool
    """Whether it is a triangle that fills a corner of the image, as turning one leaves behind."""

    @property
    def tint(self) -> str:
        """The family of its colour."""
        return tint(self.colour)


def _components(mask: np.ndarray, smallest: float) -> Iterator[tuple[Window, np.ndarray]]:
    """Each connected part of a mask: its window, with a margin, and its pixels there."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    large = 1 + np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= smallest)
    if len(large) > MOST_OBJECTS:
        raise InputError(f"over {MOST_OBJECTS:,} objects; the background is not plain enough")
    for label in large:
        x, y, width, height = stats[label, :4]
        window = np.s_[max(0, y - 2) : y + height + 2, max(0, x - 2) : x + width + 2]
        yield window, labels[window] == label


def _sample(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    stride = 1 + int(np.sqrt(np.count_nonzero(mask) / 4000))
    picked = values[::stride, ::stride][mask[::stride, ::stride]]
    return picked if len(picked) else values[mask]


def _grown(mask: np.ndarray, by: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * by + 1,) * 2, np.uint8)).view(bool)


def _shadows(
    contrast: Contrast, window: Window, across: np.ndarray, body: np.ndarray
) -> np.ndarray:
    """Where the background is merely darker, beside an object that has a hue of its own."""
    along = contrast.along[window]
    brightness = np.maximum(along + contrast.brightness, 1)
    saturation = across / brightness
    tissue = saturation >= 0.5 * np.median(_sample(saturation, body))
    # Black spots have no hue either, and the last pixel of an edge has little.
    return (along < 0) & (brightness > 0.3 * contrast.brightness) & ~_grown(tissue & body, 1)


def _membership(contrast: Contrast, window: Window, mask: np.ndarray) -> tuple[np.ndarray, float]:
    """A field that is 0.5 on the edge of what ``mask`` surrounds, and that thing's contrast."""
    distance = contrast.distance[window]
    values = _sample(distance, mask)
    # Shadows and blur only add low values, so the object's own are the upper ones.
    level = float(np.median(values[values >= 0.5 * np.quantile(values, 0.95)]))
    field = distance / np.float32(level)
    if contrast.across is not None:
        across, body = contrast.across[window], mask & (field >= 0.5)
        if np.median(_sample(across, body)) > _CLEAR_HUE:
            field[_shadows(contrast, window, across, body)] *= 0.3
        # Pale or thin parts, such as petioles, still differ from the background in hue. JPEG
        # smears hue over a few pixels, so it may add parts but not widen those already found.
        blur = max(3, int(0.01 * np.sqrt(mask.size)))
        nearby = cv2.dilate(across, np.ones((2 * blur + 1,) * 2, np.uint8))
        by_hue = across / np.maximum(nearby, 2 * _CLEAR_HUE)
        by_hue[(across > _CLEAR_HUE) & ~_grown(~mask, blur)] = 1  # where two colours meet
        added = _grown((by_hue >= 0.5) & mask & ~_grown(body, blur), blur)
        field[added] = np.maximum(field[added], by_hue[added])
    field *= _grown(mask, 1) & contrast.usable[window]
    return field, level


def _trace(field: np.ndarray, filled: np.ndarray) -> np.ndarray:
    """The edge of a filled mask, placed between pixels by the field."""
    inside = np.pad(filled, 1)
    # Pixels that meet only at a corner would be traced apart.
    a, b, c, d = inside[:-1, :-1], inside[:-1, 1:], inside[1:, :-1], inside[1:, 1:]
    corner = (a == d) & (b == c) & (a != b)
    a |= corner
    b |= corner
    padded = np.pad(field, 1)
    level = np.where(inside, np.maximum(padded, 0.51), np.minimum(padded, 0.49))
    lines = contourpy.contour_generator(z=level, line_type="Separate").lines(0.5)
    return max(map(np.asarray, lines), key=len)[:-1] - 1


def _hole_area(gaps: np.ndarray, distance: np.ndarray) -> float:
    """The area of the gaps that show the background, as glare and pale spots do not."""
    if not gaps.any():
        return 0.0
    _, labels = cv2.connectedComponents(gaps.view(np.uint8), connectivity=4)
    sizes = np.bincount(labels[gaps])
    return float(sizes[np.bincount(labels[gaps], distance[gaps]) < 0.33 * sizes].sum())


def _has_four_straight_sides(outline: np.ndarray) -> bool:
    """Whether it is a rectangle but for what touches it, such as a speck or a piece of tape."""
    corners = geometry.as_complex(outline)
    tilt = np.angle(np.sum((corners - np.roll(corners, 4)) ** 4)) / 4
    upright = geometry.as_points(corners * np.exp(-1j * tilt))
    size = np.ptp(upright, axis=0)
    for across, along in ((0, 1), (1, 0)):
        # The outline has about a point a pixel, so this many points in is mid-side.
        middle = min(int(size[along] / 2), len(upright) - 1)
        for side in np.sort(upright[:, across])[[middle, -1 - middle]]:
            on_side = np.abs(upright[:, across] - side) < max(1, 0.02 * size.min())
            reached = np.unique(upright[on_side, along].astype(int))
            if size.min() < 12 or len(reached) < 0.7 * size[along]:
                return False
    return True


def _blob(
    pixels: np.ndarray,
    contrast: Contrast,
    window: Window,
    mask: np.ndarray,
    field: np.ndarray,
    level: float,
) -> Blob:
    chains, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    filled = cv2.drawContours(np.zeros(mask.shape, np.uint8), chains, -1, 1, cv2.FILLED) > 0
    corner = np.array([window[1].start, window[0].start])
    traced = _trace(field, filled) + corner
    enclosed = abs(geometry.signed_area(traced))
    holes = _hole_area(filled & ~mask, contrast.distance[window] / level)
    outline = geometry.remove_staircase(traced)

    hull = cv2.convexHull(traced.astype(np.float32))
    hull_area, sides = cv2.contourArea(hull), cv2.minAreaRect(hull)[1]
    body = mask if holes > 0.05 * enclosed else filled
    thickness = float(cv2.distanceTransform(np.pad(body, 1).view(np.uint8), cv2.DIST_L2, 3).max())
    # The edge is blended with the background, and is much of a needle.
    core = mask & ~_grown(~mask, 1)
    colours = _sample(pixels[window], core if core.any() else mask).astype(np.float32)
    colour = np.median(colours, axis=0)
    size = np.array(contrast.usable.shape[::-1])
    chain = chains[0][:, 0] + corner
    gap = np.minimum(chain, size - 1 - chain)
    beside = _grown(mask, 1) > contrast.usable[window]
    # A blurred edge can fade to less than half just before the image ends.
    last = np.where(gap > 2, chain, np.where(chain > 2, size - 1, 0))
    fading = contrast.distance[last[:, 1], last[:, 0]][gap.min(axis=1) <= 2] > 0.35 * level
    area = max(enclosed - holes, 1.0)
    # The hull ignores notches, such as a ruler's ticks, but then must fit more closely.
    fills_its_box = hull_area > (0.93 if enclosed > 0.9 * hull_area else 0.96) * sides[0] * sides[1]
    return Blob(
        outline=outline,
        area=area,
        holes=holes,
        colour=colour,
        mottling=float(np.mean(np.abs(colours - colour).max(axis=1) > 2 * SAME_COLOUR))
        + 1
        - np.count_nonzero(mask) / np.count_nonzero(filled),
        contrast=level,
        thickness=thickness,
        solidity=enclosed / hull_area,
        is_rectangle=fills_its_box or _has_four_straight_sides(outline),
        roundness=enclosed / (np.pi * cv2.minEnclosingCircle(hull)[1] ** 2),
        elongation=max(sides) / min(sides),
        strokeness=area / (thickness * geometry.side_lengths(outline).sum()),
        cut=bool(gap.min() == 0 or fading.any() or beside.any()),
        marginal=bool(np.mean((gap < BORDER_BAND * size).any(axis=1)) > 0.9)
        and thickness < BORDER_BAND * size.min(),
        is_wedge=bool(gap.max(axis=1).min() == 0)
        and enclosed > 0.93 * cv2.minEnclosingTriangle(hull)[0],
    )


def find_objects(pixels: np.ndarray, contrast: Contrast) -> list[Blob]:
    """Every object larger than a speck, from the top of the image down."""
    smallest = max(_SPECK_PIXELS, _SPECK_SHARE * contrast.distance.size)
    blobs = []
    for outer, detected in _components(contrast.distance > contrast.detection, smallest):
        field, level = _membership(contrast, outer, detected)
        for inner, mask in _components(field >= 0.5, smallest):
            top, left = outer[0].start + inner[0].start, outer[1].start + inner[1].start
            window = np.s_[top : top + mask.shape[0], left : left + mask.shape[1]]
            blobs.append(_blob(pixels, contrast, window, mask, field[inner], level))
    return blobs
