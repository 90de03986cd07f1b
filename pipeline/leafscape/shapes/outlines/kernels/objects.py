"""The objects of an image, each traced where its contrast with the background falls to half.

An object is what stands out strongly, with the weaker parts that are joined to it and have an edge
of their own. A *strength* is a byte that is 255 inside an object and crosses 127.5 on its edge.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import scipy

from leafscape.errors import InputError
from leafscape.shapes.outlines.kernels import geometry
from leafscape.shapes.outlines.kernels.background import (
    BORDER_BAND,
    SAME_COLOUR,
    Contrast,
    erase_rulings,
    grown,
    square,
)
from leafscape.stats.compiled import kernel

MOST_OBJECTS = 3000
# Anything under this many pixels has no shape to speak of. Nor has this share of the image, unless
# it is green or nothing is much larger.
SPECK_PIXELS = 30
_SPECK_SHARE = 3e-5
# The least difference of hue, in levels of 255, that tells tissue from shadow.
_CLEAR_HUE = 12.0

Window = tuple[slice, slice]


@kernel
def _trace(mask: np.ndarray, strength: np.ndarray, x: int, y: int) -> tuple[np.ndarray, int]:
    """Walk round a mask from its first pixel: a point at each side, and the pixels inside."""
    height, width = mask.shape
    points, count, inside = np.empty((4096, 2)), 0, 0
    first_x, first_y, out_x, out_y = x, y, 0, -1
    while True:
        beyond_x, beyond_y = x + out_x, y + out_y
        is_seen = 0 <= beyond_x < width and 0 <= beyond_y < height
        inner = max(float(strength[y, x]), 130.0)
        outer = min(float(strength[beyond_y, beyond_x]), 125.0) if is_seen else 0.0
        share = (inner - 127.5) / (inner - outer)
        if count == len(points):
            points = np.concatenate((points, points))
        points[count, 0], points[count, 1] = x + share * out_x, y + share * out_y
        count += 1
        inside += out_x * x + (out_x > 0)
        on_x, on_y = -out_y, out_x
        next_x, next_y = beyond_x + on_x, beyond_y + on_y
        if 0 <= next_x < width and 0 <= next_y < height and mask[next_y, next_x]:
            x, y, out_x, out_y = next_x, next_y, -on_x, -on_y
        elif 0 <= x + on_x < width and 0 <= y + on_y < height and mask[y + on_y, x + on_x]:
            x, y = x + on_x, y + on_y
        else:
            out_x, out_y = on_x, on_y
        if x == first_x and y == first_y and out_y == -1:
            return points[:count], inside


def _stride(mask: np.ndarray, samples: int = 2500) -> int:
    return 1 + int(np.sqrt(np.count_nonzero(mask) / samples))


def _sample(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    stride = _stride(mask)
    picked = values[::stride, ::stride][mask[::stride, ::stride]]
    return picked if len(picked) else values[mask]


def _middle(values: np.ndarray) -> np.ndarray:
    """The median along the first axis, without ``np.median``'s overhead."""
    return np.sort(values, axis=0)[len(values) // 2].astype(float)


def _blur(contrast: Contrast) -> int:
    """The pixels within which an edge that is in focus has ended."""
    return max(3, round(0.002 * max(contrast.distance.shape)))


def _halo(distance: np.ndarray, mask: np.ndarray, blur: int, ignored: np.ndarray) -> float:
    """The contrast just outside a mask, which is high if its edge is soft."""
    ring = distance[grown(mask, blur + 1) & ~grown(mask, blur) & ~ignored]
    return float(_middle(ring)) if len(ring) else 0.0


def _inradius(mask: np.ndarray) -> float:
    stride = _stride(mask, 40_000)
    small = np.pad(mask[::stride, ::stride], 1).view(np.uint8)
    return stride * max(1.0, float(cv2.distanceTransform(small, cv2.DIST_L2, 3).max()))


class Blob:
    """One object, in pixels. Most of what is known of it is worked out only if a rule asks."""

    def __init__(
        self, scene: Contrast, window: Window, mask: np.ndarray, strength: np.ndarray, level: float
    ) -> None:
        self.scene, self.window, self.mask, self.strength = scene, window, mask, strength
        self.contrast = level
        self.corner = np.array([window[1].start, window[0].start])
        y, x = divmod(int(mask.argmax()), mask.shape[1])
        traced, inside = _trace(mask, strength, x, y)
        self.traced = geometry.as_points(geometry.as_complex(traced) + complex(*self.corner))
        self.has_gaps = inside > np.count_nonzero(mask)
        self.enclosed = max(abs(geometry.signed_area(self.traced)), 0.5)
        self.doubts: list[str] = []

    def within(self, mask: np.ndarray, strength: np.ndarray, least: float = 4) -> list["Blob"]:
        """The objects that are left of this one in a mask of its window."""
        return list(_blobs(self.scene, self.window, mask, strength, self.contrast, least))

    @cached_property
    def outline(self) -> np.ndarray:
        """About a point a pixel, smoothed."""
        return geometry.remove_staircase(self.traced)

    @cached_property
    def centre(self) -> np.ndarray:
        """The centroid."""
        return geometry.as_points(np.array(geometry.moments(self.traced)[0]))

    @property
    def middle(self) -> np.ndarray:
        """The mean of its outline's points, which the tables give as its position."""
        return geometry.as_points(geometry.as_complex(self.outline).mean())

    @cached_property
    def _gaps(self) -> np.ndarray:
        if not self.has_gaps:
            return np.zeros_like(self.mask)
        ground = np.pad(self.mask, 1).view(np.uint8)
        cv2.floodFill(ground, None, (0, 0), 1)  # type: ignore[call-overload]
        return ground[1:-1, 1:-1] == 0

    @cached_property
    def holes(self) -> float:
        """The area of the gaps that show the background, as glare and pale spots do not."""
        if not self.has_gaps:
            return 0.0
        x, y, width, height = cv2.boundingRect(self._gaps.view(np.uint8))
        part = np.s_[y : y + height, x : x + width]
        gaps, distance = self._gaps[part], self.scene.distance[self.window][part]
        labels = cv2.connectedComponents(gaps.astype(np.uint8), connectivity=4)[1][gaps]
        sizes = np.bincount(labels)
        shown = np.bincount(labels, distance[gaps] < 0.33 * self.contrast)
        return float(sizes[shown >= 0.4 * sizes].sum())

    @cached_property
    def area(self) -> float:
        """Without its holes."""
        return max(self.enclosed - self.holes, 1.0)

    @cached_property
    def _colours(self) -> np.ndarray:
        # The edge is blended with the background, and is much of a needle.
        core = cv2.erode(self.mask.view(np.uint8), square(1)).view(bool)
        return _sample(self.scene.pixels[self.window], core if core.any() else self.mask)

    @cached_property
    def colour(self) -> np.ndarray:
        """Its median colour."""
        return _middle(self._colours)

    @cached_property
    def tint(self) -> str:
        """The family of its colour."""
        return self.scene.tint(self.colour) if self.scene.pixels.shape[2] == 3 else "neutral"

    @cached_property
    def mottling(self) -> float:
        """The share of it that is not of its main colour."""
        other = np.mean(np.abs(self._colours - self.colour).max(axis=1) > 2 * SAME_COLOUR)
        return float(other) + np.count_nonzero(self._gaps) / self.enclosed

    @cached_property
    def is_soft(self) -> bool:
        """Whether it fades into the background, as a stain, a shadow or glare does."""
        distance = self.scene.distance[self.window]
        others = ~self.mask & (distance > 0.75 * self.contrast)
        return _halo(distance, self.mask, _blur(self.scene), others) > 0.28 * self.contrast

    @cached_property
    def thickness(self) -> float:
        """The radius of the largest disc that fits in it."""
        return _inradius(self.mask if self.holes > 0.05 * self.enclosed else self.mask | self._gaps)

    @cached_property
    def hull(self) -> np.ndarray:
        """Its convex hull."""
        return cv2.convexHull(self.traced[:: 1 + len(self.traced) // 600].astype(np.float32))

    @cached_property
    def solidity(self) -> float:
        """The share of its hull that it fills."""
        return min(1.0, self.enclosed / max(cv2.contourArea(self.hull), 0.5))

    @cached_property
    def sides(self) -> tuple[float, float]:
        """The width and length of the smallest rectangle around it."""
        width, length = sorted(cv2.minAreaRect(self.hull)[1])
        return max(width, 0.5), max(length, 0.5)

    @property
    def elongation(self) -> float:
        """Length over width."""
        return self.sides[1] / self.sides[0]

    @property
    def boxiness(self) -> float:
        """The share of that rectangle that its hull fills."""
        return cv2.contourArea(self.hull) / (self.sides[0] * self.sides[1])

    @cached_property
    def is_rectangle(self) -> bool:
        """Whether it is one, but for notches such as a ruler's ticks, or what touches it."""
        if self.boxiness > (0.93 if self.solidity > 0.92 else 0.97):
            return True
        return self.boxiness > 0.75 and _has_four_straight_sides(self.outline)

    @cached_property
    def roundness(self) -> float:
        """The share of its smallest enclosing circle that it fills."""
        return self.enclosed / (np.pi * cv2.minEnclosingCircle(self.hull)[1] ** 2)

    @cached_property
    def strokeness(self) -> float:
        """Near 1 for a line of even width, and 0.5 or less for a disc or a lobed blade."""
        return self.area / (self.thickness * geometry.side_lengths(self.outline).sum())

    @cached_property
    def _from_edge(self) -> np.ndarray:
        height, width = self.scene.distance.shape
        x, y = self.traced.T
        return np.array([np.minimum(x, width - 1 - x), np.minimum(y, height - 1 - y)]).T

    @cached_property
    def cut(self) -> bool:
        """Whether it reaches the edge of the image, of the sheet or of a border."""
        scene = self.scene
        if scene.outside is not None and (grown(self.mask, 1) & scene.outside[self.window]).any():
            return True
        if self._from_edge.min() > 2:
            return False
        # A blurred edge can fade to less than half just before the image ends.
        near, last = self._from_edge.min(axis=1) <= 2, np.array(scene.distance.shape[::-1]) - 1
        points = self.traced[near].round().astype(int)
        x, y = np.where(self._from_edge[near] > 2, points, np.where(points > 2, last, 0)).T
        return bool(self._from_edge.min() < 0 or scene.distance[y, x].max() > 0.35 * self.contrast)

    @cached_property
    def marginal(self) -> bool:
        """Whether it lies in the band along the edge of the image."""
        band = BORDER_BAND * np.array(self.scene.distance.shape[::-1])
        x, y = (self._from_edge < band).T
        return bool(np.mean(x | y) > 0.9 and self.thickness < band.min())

    def distance_to(self, point: np.ndarray) -> float:
        """How far a point is outside it; negative inside."""
        place = (float(point[0]), float(point[1]))
        return -cv2.pointPolygonTest(self.traced.astype(np.float32), place, True)


def _has_four_straight_sides(outline: np.ndarray) -> bool:
    corners = geometry.as_complex(outline)
    # Sides at right angles have one direction, once their angles are multiplied by four.
    headings = np.square(np.square(corners[4::2] - corners[:-4:2]))
    if abs(headings.sum()) < 0.5 * np.abs(headings).sum():
        return False
    tilt = np.angle(headings.sum()) / 4
    upright = corners * np.exp(-1j * tilt)
    for across, along in ((upright.real, upright.imag), (upright.imag, upright.real)):
        length, narrowest = np.ptp(along), min(np.ptp(along), np.ptp(across))
        # The outline has about a point a pixel, so this many points in is mid-side.
        middle = min(int(length / 2), len(upright) - 1)
        for side in np.sort(across)[[middle, -1 - middle]]:
            on_side = along[np.abs(across - side) < max(1, 0.02 * narrowest)]
            if narrowest < 12 or len(on_side) < 0.6 * length:
                return False
            if len(np.unique(on_side.astype(int))) < 0.7 * length:
                return False
    return True


def components(mask: np.ndarray, least: float, margin: int) -> Iterator[tuple[Window, np.ndarray]]:
    """Each connected part of a mask, from the top down: its window, and its pixels there."""
    chains, tree = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    outer = [chains[place] for place in np.flatnonzero(tree[0, :, 3] < 0)] if chains else []
    boxes = [
        (chain, box) for chain in outer if (box := cv2.boundingRect(chain))[2] * box[3] >= least
    ]
    if len(boxes) > 10 * MOST_OBJECTS:
        raise InputError(f"over {MOST_OBJECTS:,} objects; the background is not plain enough")
    for chain, (x, y, width, height) in sorted(boxes, key=lambda pair: pair[1][1::-1]):
        left, top = max(0, x - margin), max(0, y - margin)
        part = mask[top : y + height + margin, left : x + width + margin].astype(np.uint8)
        seed = (chain[0, 0] - (left, top)).tolist()
        if cv2.floodFill(part, None, seed, 2, flags=8)[0] >= least:  # type: ignore[call-overload]
            yield np.s_[top : top + part.shape[0], left : left + part.shape[1]], part == 2


def _blobs(
    scene: Contrast,
    outer: Window,
    mask: np.ndarray,
    strength: np.ndarray,
    level: float,
    least: float,
) -> Iterator[Blob]:
    for inner, part in components(mask, least, _blur(scene) + 2):
        top, left = outer[0].start + inner[0].start, outer[1].start + inner[1].start
        window = np.s_[top : top + part.shape[0], left : left + part.shape[1]]
        yield Blob(scene, window, part, np.ascontiguousarray(strength[inner]), level)


def _shadows(scene: Contrast, window: Window, body: np.ndarray) -> np.ndarray | None:
    """Where the background is merely darker, beside an object that has a hue of its own."""
    if scene.across is None or scene.light is None:
        return None
    across, light = scene.across[window], scene.light[window]
    hue = _sample(across, body)
    if _middle(hue) <= 0.7 * _CLEAR_HUE:
        return None
    saturation = float(_middle(hue / _sample(light, body)))
    least = np.minimum(cv2.convertScaleAbs(light, alpha=0.5 * saturation), int(_CLEAR_HUE))
    # Black spots have no hue either, and the last pixel of an edge has little.
    shaded = (light < 128) & (light > 0.36 * 128) & ~grown((across >= least) & body, 1)
    # Nor has a black rim, which unlike a deep shadow ends sharply.
    dark = shaded & body & (light < 0.55 * 128)
    if np.count_nonzero(dark) > SPECK_PIXELS:
        distance, blur = scene.distance[window], _blur(scene)
        halo = _halo(distance, dark, blur, grown(body, blur) | (across > _CLEAR_HUE))
        shaded &= ~grown(dark, 2) if halo < 0.28 * _middle(distance[dark]) else True
    return shaded


def _beside(pieces: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest number of the pieces near each pixel."""
    numbers = pieces.astype(np.float32)
    least = cv2.erode(np.where(pieces > 0, numbers, np.float32(1e9)), square(reach))
    return least, cv2.dilate(numbers, square(reach))


def _links(mask: np.ndarray, pieces: np.ndarray, reach: int) -> np.ndarray:
    """The parts of a mask that come near two pieces."""
    count, parts = cv2.connectedComponents(mask.view(np.uint8))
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
    parts = cv2.connectedComponents(mask.view(np.uint8))[1]
    return mask & (np.bincount(parts[mask], rim[mask]) < 0.5 * np.bincount(parts[mask]))[parts]


def _add_weak_parts(
    scene: Contrast, window: Window, mask: np.ndarray, strength: np.ndarray, level: float
) -> None:
    """Give strength to stalks, which are ridges, and to pale parts with a hue and a sharp edge."""
    distance, blur = scene.distance[window], _blur(scene)
    body = (strength > 127) & mask
    floor = max(scene.detection, 0.15 * level)
    faint = (distance > int(floor)) & mask
    if np.count_nonzero(faint & ~grown(body, 1)) < 3:
        return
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
        own_level = float(_middle(_sample(distance[part], region)))
        own = cv2.convertScaleAbs(distance[part], alpha=255 / own_level)
        own *= grown(region, blur + 1) & grown(hued[part], 1)
        halo = _halo(distance[part], own > 127, blur, grown(body[part], blur))
        if own_level > 0.22 * level and halo < 0.28 * own_level:
            np.maximum(strength[part], own, out=strength[part])


def _bridge(scene: Contrast, window: Window, strength: np.ndarray, level: float) -> None:
    """Join pieces where a stalk between them pales for a few pixels."""
    distance, blur = scene.distance[window], _blur(scene)
    pieces = cv2.connectedComponents((strength > 127).view(np.uint8))[1]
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
    stride = _stride(blob.mask, 6000)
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
        side = np.zeros(mask.shape, np.uint8)
        side[mask] = sign * scores > sign * split
        rest = mask & (side == 0)
        side = cv2.morphologyEx(side, cv2.MORPH_OPEN, square(1))
        if side.sum() < 0.05 * len(scores):
            continue
        colour = _middle(colours[side[mask] > 0])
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
            and 0.4 * _inradius(rest) < min(size) < blob.sides[0] / stride / 1.5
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
    values = np.sort(_sample(distance, mask))
    # Shadows and blur only add low values, so the object's own are the upper ones.
    upper = values[values >= 0.5 * values[int(0.95 * len(values))]]
    level = max(float(upper[len(upper) // 2]), 1.0)
    strength = cv2.convertScaleAbs(distance, alpha=255 / level)
    shadows = _shadows(scene, window, mask & (strength > 127))
    if shadows is not None:
        np.putmask(strength, shadows, strength >> 2)
    _add_weak_parts(scene, window, mask, strength, level)
    strength *= grown(mask, 1)
    blobs = list(_blobs(scene, window, strength > 127, strength, level, least))
    if len(blobs) > 1:
        _bridge(scene, window, strength, level)
        blobs = list(_blobs(scene, window, strength > 127, strength, level, least))
    if scene.across is None:
        return blobs
    return [x for blob in blobs for x in (_without_strip(blob) if blob.enclosed > 2000 else [blob])]


def find_objects(scene: Contrast) -> list[Blob]:
    """Every object larger than a speck, from the top of the image down."""

    def patches() -> list[tuple[Window, np.ndarray]]:
        return list(components(scene.distance > int(scene.detection), SPECK_PIXELS, margin))

    margin = _blur(scene) + 2
    is_mask = scene.across is None and not scene.noise
    found = patches() if is_mask else []
    # Lines make a patch that fills little of its window; a clean silhouette needs no search.
    if not is_mask or any(np.count_nonzero(m) < 0.2 * m.size or len(found) > 4 for _, m in found):
        erase_rulings(scene)
        found = patches()
    sizes = [np.count_nonzero(mask) for _, mask in found]
    least = max(SPECK_PIXELS, min(_SPECK_SHARE * scene.distance.size, 0.1 * max(sizes, default=0)))
    blobs = []
    for (window, mask), size in zip(found, sizes, strict=True):
        if size > least or scene.tint(_middle(scene.pixels[window][mask])) == "green":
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
    blobs = _blobs(scene, np.s_[0:, 0:], strength > 127, strength, level, SPECK_PIXELS)
    return next((b for b in blobs if b.distance_to(point) <= 0 and not b.cut), None)


def instances(pixels: np.ndarray, labels: np.ndarray) -> list[Blob]:
    """The objects of a mask that has a number for each, and zero for the background."""
    scene = Contrast(pixels, (labels > 0) * np.uint8(255), np.zeros(pixels.shape[2]))
    blobs = []
    for number, window in enumerate(scipy.ndimage.find_objects(labels), start=1):
        if window:
            mask = labels[window] == number
            blobs += _blobs(scene, window, mask, mask * np.uint8(255), 255, SPECK_PIXELS)
    # A region that another surrounds marks a lesion or a vein.
    holders = [blob for blob in blobs if blob.has_gaps]
    return [
        blob
        for blob in blobs
        if not any(
            o.enclosed > blob.enclosed and o.distance_to(blob.traced[0]) < -1 for o in holders
        )
    ]
