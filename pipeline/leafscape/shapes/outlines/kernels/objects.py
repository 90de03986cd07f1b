"""The objects of an image, each traced where its contrast with the background falls to half.

An object is what stands out strongly, with the weaker parts that are joined to it and have an edge
of their own.
"""

from typing import Any

import cv2
import numpy as np
import scipy

from leafscape.errors import InputError
from leafscape.shapes.outlines.kernels.background import (
    SAME_COLOUR,
    Contrast,
    grown,
    square,
)
from leafscape.shapes.outlines.kernels.blob import (
    Blob,
    blobs_of,
    blur_of,
    halo_of,
    inradius,
    median,
    sample_of,
    stride_of,
)
from leafscape.shapes.outlines.kernels.masks import (
    MOST_OBJECTS,
    Window,
    components,
    confine,
    count_apart,
)
from leafscape.shapes.outlines.kernels.rulings import erase_rulings

# Anything under this many pixels has no shape to speak of. Nor has this share of the image, unless
# it is green or nothing is much larger.
SPECK_PIXELS = 30
_SPECK_SHARE = 3e-5
# The least difference of hue, in levels of 255, that tells tissue from shadow.
_CLEAR_HUE = 12.0


def _numbered(mask: np.ndarray) -> np.ndarray:
    return cv2.connectedComponents(mask.view(np.uint8))[1]


def _shadows(
    scene: Contrast, window: Window, mask: np.ndarray, strength: np.ndarray
) -> np.ndarray | None:
    """Where the background is merely darker, beside an object that has a hue of its own."""
    if scene.across is None or scene.light is None:
        return None
    across, light, body = scene.across[window], scene.light[window], mask & (strength > 127)
    hue = sample_of(across, body)
    if median(hue) <= 0.7 * _CLEAR_HUE:
        return None
    saturation = float(median(hue / sample_of(light, body)))
    least = np.minimum(cv2.convertScaleAbs(light, alpha=0.5 * saturation), int(_CLEAR_HUE))
    # Black spots have no hue either, and the last pixel of an edge has little.
    shaded = (light < 128) & (light > 0.36 * 128) & ~grown((across >= least) & body, 1)
    # Nor has a black rim, which unlike a deep shadow ends sharply.
    dark = shaded & body & (light < 0.55 * 128)
    if np.count_nonzero(dark) > SPECK_PIXELS:
        distance, blur = scene.distance[window], blur_of(scene)
        halo = halo_of(distance, dark, blur, grown(body, blur) | (across > _CLEAR_HUE))
        shaded &= ~grown(dark, 2) if halo < 0.28 * median(distance[dark]) else True
    return shaded


def _beside(pieces: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest number of the pieces near each pixel."""
    numbers = pieces.astype(np.float32)
    least = cv2.erode(np.where(pieces > 0, numbers, np.float32(1e9)), square(reach))
    return least, cv2.dilate(numbers, square(reach))


def _links(mask: np.ndarray, pieces: np.ndarray, reach: int) -> np.ndarray:
    """The parts of a mask that come near two pieces."""
    parts = _numbered(mask)
    count = parts.max() + 1
    least, greatest = np.full(count, np.inf), np.zeros(count)
    lows, highs = _beside(pieces, reach)
    np.minimum.at(least, parts[mask], lows[mask])
    np.maximum.at(greatest, parts[mask], highs[mask])
    return (least < greatest)[parts]


def _off_the_rim(scene: Contrast, window: Window, mask: np.ndarray, reach: int) -> np.ndarray:
    """The parts of a mask that do not run along the edge of the image or a border, as tape does."""
    rows, columns = (
        np.arange(size)[part] for size, part in zip(scene.distance.shape, window, strict=True)
    )
    height, width = scene.distance.shape
    rim = (np.minimum(rows, height - rows)[:, None] < reach) | (
        np.minimum(columns, width - columns) < reach
    )
    if scene.outside is not None:
        rim |= grown(scene.outside[window], reach)
    if not (rim & mask).any():
        return mask
    parts = _numbered(mask)
    return mask & (np.bincount(parts[mask], rim[mask]) < 0.5 * np.bincount(parts[mask]))[parts]


def _add_weak_parts(
    scene: Contrast, window: Window, mask: np.ndarray, strength: np.ndarray, level: float
) -> None:
    """Give strength to stalks, which are ridges, and to pale parts with a hue and a sharp edge."""
    floor = max(scene.detection, 0.15 * level)
    top, left = window[0].start, window[1].start
    if count_apart(scene.distance, top, left, int(floor), mask, strength) < 3:
        return
    distance, blur = scene.distance[window], blur_of(scene)
    body, faint = (strength > 127) & mask, (distance > int(floor)) & mask
    # The strong specks of a weak stalk are part of it.
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(body.view(np.uint8))
    for number in np.flatnonzero(stats[:, cv2.CC_STAT_AREA] < SPECK_PIXELS):
        x, y, width, height = stats[number, :4]
        part = np.s_[y : y + height, x : x + width]
        body[part] &= pieces[part] != number
    if not (weak := faint & ~grown(body, 2)).any():
        return
    hued = None if scene.across is None else scene.across[window] > 0.7 * _CLEAR_HUE
    radius = max(3, round(0.012 * max(mask.shape)))
    weak = _off_the_rim(scene, window, weak, 2 * radius)
    smooth = cv2.blur(distance, (3, 3)) if blur > 4 else distance  # a scanner's stripes are ridges
    ridges = cv2.morphologyEx(smooth, cv2.MORPH_TOPHAT, square(radius))
    crest = weak & (ridges > int(floor)) & (ridges > distance // 2)
    if crest.any():
        # Without a hue it may be a scratch or a stalk's shadow, and so must be plainer.
        clear = crest & ((distance > int(0.3 * level)) | (False if hued is None else hued))
        # The soft flank of a strong stalk is a ridge too, but leads nowhere.
        far = max(radius + 2, 3 * blur)
        leading = clear & grown(clear & ~grown(body, far), far - 1)
        nearby = cv2.dilate(ridges * leading, square(blur))
        own = cv2.divide(ridges, nearby, scale=255, dtype=cv2.CV_8U)
        np.maximum(strength, own, out=strength)
        if np.count_nonzero(stats[1:, cv2.CC_STAT_AREA] >= SPECK_PIXELS) > 1:
            links = grown(_links(crest, pieces * body, 3), 2) & (distance > int(floor))
            links &= ridges > 0.6 * cv2.dilate(ridges * ~body, square(1))
            np.maximum(strength, links * np.uint8(150), out=strength)
    if hued is None:
        return
    broad = cv2.morphologyEx(
        (weak & hued).view(np.uint8), cv2.MORPH_OPEN, square(max(2, radius // 2))
    )
    for part, region in components(broad.view(bool), radius**2, 3 * blur + 2):
        own_level = float(median(sample_of(distance[part], region)))
        own = cv2.convertScaleAbs(distance[part], alpha=255 / own_level)
        own *= grown(region, blur + 1) & grown(hued[part], 1)
        halo = halo_of(distance[part], own > 127, blur, grown(body[part], blur))
        if own_level > 0.22 * level and halo < 0.28 * own_level:
            np.maximum(strength[part], own, out=strength[part])


def _bridge(scene: Contrast, window: Window, strength: np.ndarray, level: float) -> None:
    """Join pieces where a stalk between them pales for a few pixels."""
    distance, blur = scene.distance[window], blur_of(scene)
    pieces = _numbered(strength > 127)
    faint = distance <= max(scene.detection, 0.18 * level)
    between = np.less(*_beside(pieces, blur)) & (pieces == 0) & ~faint
    for part, gap in components(between, 1, blur + 1):
        # Two blades side by side have a long gap, with little background near it.
        if np.count_nonzero(gap) < 8 * blur**2 and faint[part].mean() > 0.1:
            strength[part][gap] = np.maximum(strength[part][gap], 150)


def _drawn(rectangle: Any, extra: float, scale: int, shape: tuple) -> np.ndarray:
    middle, size, angle = rectangle
    corners = scale * cv2.boxPoints((middle, (size[0] + extra, size[1] + extra), angle))
    return cv2.fillConvexPoly(np.zeros(shape, np.uint8), corners.round().astype(np.int32), 1) > 0


def _without_strip(blob: Blob) -> list[Blob]:
    """The leaves that are left when tape or a ruler, a straight strip of another colour, goes."""
    stride = stride_of(blob.mask, 6000)
    mask = blob.mask[::stride, ::stride]
    pixels = blob.scene.pixels[blob.window]
    colours = pixels[::stride, ::stride][mask].astype(np.float32)
    axis = np.linalg.eigh(np.cov(colours.T))[1][:, -1].astype(np.float32)
    scores = colours @ axis
    split = scores.mean()
    if scores.std() < SAME_COLOUR:
        return [blob]
    for _ in range(4):
        split = (scores[scores > split].mean() + scores[scores <= split].mean()) / 2
    for sign in (1, -1):
        side: np.ndarray = np.zeros(mask.shape, np.uint8)
        side[mask] = sign * scores > sign * split
        rest = mask & (side == 0)
        side = cv2.morphologyEx(side, cv2.MORPH_OPEN, square(1))
        if side.sum() < 0.05 * len(scores):
            continue
        colour = median(colours[side[mask] > 0])
        if blob.scene.tint(colour) == "green" and colour.min() < 170:
            continue
        rectangle = cv2.minAreaRect(cv2.findNonZero(side))
        size, inside = rectangle[1], _drawn(rectangle, 0, 1, mask.shape)
        flanks = _drawn(rectangle, 8, 1, mask.shape) & ~_drawn(rectangle, 4, 1, mask.shape)
        if (
            max(size) > 2.5 * min(size)
            and mask[inside].mean() > 0.92
            and side[inside].mean() > 0.35
            and mask[flanks].sum() < 0.7 * flanks.sum()
            and 0.4 * inradius(rest) < min(size) < blob.sides[0] / stride / 1.5
        ):
            strip = _drawn(rectangle, 4, stride, blob.mask.shape)
            left = blob.mask & ~(strip & (sign * (pixels @ axis) > sign * split))
            tidy = cv2.morphologyEx(left.view(np.uint8), cv2.MORPH_OPEN, square(2)).view(bool)
            left = np.where(strip, tidy, left)
            return blob.within(left, blob.strength * (left | ~blob.mask), SPECK_PIXELS) or [blob]
    return [blob]


def objects_in(scene: Contrast, window: Window, mask: np.ndarray, least: float) -> list[Blob]:
    """The objects of one connected patch of whatever differs from the background."""
    distance = scene.distance[window]
    values = np.sort(sample_of(distance, mask))
    # Shadows and blur only add low values, so the object's own are the upper ones.
    upper = values[values >= 0.5 * values[int(0.95 * len(values))]]
    level = max(float(upper[len(upper) // 2]), 1.0)
    strength: np.ndarray = cv2.convertScaleAbs(distance, alpha=255 / level)
    shadows = _shadows(scene, window, mask, strength)
    if shadows is not None:
        np.putmask(strength, shadows, strength >> 2)
    _add_weak_parts(scene, window, mask, strength, level)
    body = confine(strength, mask)
    if not body.any():
        return []
    # Mostly it is one piece, which shows in its outline's enclosing as many pixels as there are.
    blobs = [Blob(scene, window, body, strength, level)]
    if blobs[0].gap_count or blobs[0].enclosed < least:
        blobs = list(blobs_of(scene, window, body, strength, level, least))
    if len(blobs) > 1:
        _bridge(scene, window, strength, level)
        blobs = list(blobs_of(scene, window, strength > 127, strength, level, least))
    if scene.across is None:
        return blobs
    return [x for blob in blobs for x in (_without_strip(blob) if blob.enclosed > 2000 else [blob])]


def find_objects(scene: Contrast) -> list[Blob]:
    """Every object larger than a speck, from the top of the image down."""

    def patches() -> list[tuple[Window, np.ndarray]]:
        return list(components(scene.distance > int(scene.detection), SPECK_PIXELS, margin))

    margin = blur_of(scene) + 2
    found = patches() if scene.is_clean else []
    # Lines make a patch that fills little of its window; a clean silhouette needs no search.
    if not scene.is_clean or any(
        np.count_nonzero(m) < 0.2 * m.size or len(found) > 4 for _, m in found
    ):
        erase_rulings(scene)
        found = patches()
    sizes = [np.count_nonzero(mask) for _, mask in found]
    least = max(SPECK_PIXELS, min(_SPECK_SHARE * scene.distance.size, 0.1 * max(sizes, default=0)))
    blobs: list[Blob] = []
    for (window, mask), size in zip(found, sizes, strict=True):
        if size > least or scene.tint(median(scene.pixels[window][mask])) == "green":
            blobs += objects_in(scene, window, mask, SPECK_PIXELS)
        if len(blobs) > MOST_OBJECTS:
            raise InputError(f"over {MOST_OBJECTS:,} objects; the background is not plain enough")
    return blobs


def object_at(scene: Contrast, point: np.ndarray, taken: list[Blob]) -> Blob | None:
    """What has the colour of a point that a person chose, however faint, besides these objects."""
    x, y = point.round().astype(int).tolist()
    if not (0 <= y < scene.distance.shape[0] and 0 <= x < scene.distance.shape[1]):
        return None
    smooth = np.atleast_3d(cv2.blur(scene.pixels, (3, 3)))
    change = smooth[max(0, y - 2) : y + 3, max(0, x - 2) : x + 3].mean(axis=(0, 1)) - scene.colour
    if (level := float(np.sqrt(np.mean(change**2)))) < max(6, scene.noise):
        return None
    weights = 255 * change / (change @ change)
    strength = cv2.transform(smooth, np.append(weights, -weights @ scene.colour)[None])
    for blob in taken:
        strength[blob.window][grown(blob.mask, 2)] = 0
    blobs = blobs_of(scene, np.s_[0:, 0:], strength > 127, strength, level, SPECK_PIXELS)
    return next((b for b in blobs if b.distance_to(point) <= 0 and not b.cut), None)


def instances(pixels: np.ndarray, labels: np.ndarray) -> list[Blob]:
    """The objects of a mask that has a number for each, and zero for the background."""
    scene = Contrast(pixels, (labels > 0) * np.uint8(255), np.zeros(pixels.shape[2]))
    blobs: list[Blob] = []
    for number, window in enumerate(scipy.ndimage.find_objects(labels), start=1):
        if window:
            mask = labels[window] == number
            blobs += blobs_of(scene, window, mask, mask * np.uint8(255), 255, SPECK_PIXELS)
    # A region that another surrounds marks a lesion or a vein.
    holders = [blob for blob in blobs if blob.has_gaps]
    return [
        blob
        for blob in blobs
        if not any(
            o.enclosed > blob.enclosed and o.distance_to(blob.traced[0]) < -1 for o in holders
        )
    ]
