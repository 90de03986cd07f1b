"""One object of an image: its outline, and what the rules ask of its shape and colour.

A *strength* is a byte that is 255 inside an object and crosses 127.5 on its edge.
"""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import cv2
import numpy as np

from leafscape.shapes.outlines.kernels import geometry
from leafscape.shapes.outlines.kernels.background import (
    BORDER_BAND,
    SAME_COLOUR,
    Contrast,
    grown,
    square,
)
from leafscape.shapes.outlines.kernels.masks import Window, components, doubled
from leafscape.stats.compiled import kernel

# The least strength that a mask's pixel counts as, and the most that another does.
_INSIDE, _OUTSIDE = 0.51 * 255, 0.49 * 255

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        """Python 3.11's own has one lock for all objects, at which threads would queue."""

        def __init__(self, compute):
            self.compute = compute

        def __get__(self, instance, owner):
            value = instance.__dict__[self.compute.__name__] = self.compute(instance)
            return value


@kernel
def _trace(mask: np.ndarray, strength: np.ndarray, left: int, top: int, joins: bool) -> tuple:
    """Walk round a mask from its first pixel.

    Gives a point at each side, the number of pixels inside that are not the mask's, and each step
    across a corner: the row and column of the upper pixel that it misses, and its left column.
    Unless it ``joins`` at every corner, it does so where the four pixels are strong on average.
    """
    height, width = mask.shape
    points, count, inside, flat, first = np.empty((4096, 2)), 0, 0, mask.ravel(), 0
    for place in range(len(flat)):
        inside -= flat[place]
    while first < len(flat) - 1 and not flat[first]:
        first += 1
    y, x = divmod(first, width)
    pinches, pinched = np.empty((16, 3), np.int64), 0
    first_x, first_y, out_x, out_y = x, y, 0, -1
    while True:
        beyond_x, beyond_y = x + out_x, y + out_y
        is_seen = 0 <= beyond_x < width and 0 <= beyond_y < height
        inner = max(float(strength[y, x]), _INSIDE)
        outer = min(float(strength[beyond_y, beyond_x]), _OUTSIDE) if is_seen else 0.0
        share = (inner - 127.5) / (inner - outer)
        if count == len(points):
            points = doubled(points)
        points[count, 0], points[count, 1] = x + share * out_x + left, y + share * out_y + top
        count += 1
        inside += out_x * x + (out_x > 0)
        on_x, on_y = -out_y, out_x
        next_x, next_y = beyond_x + on_x, beyond_y + on_y
        turns = 0 <= next_x < width and 0 <= next_y < height and mask[next_y, next_x]
        if turns and not joins and not mask[y + on_y, x + on_x]:
            # In pairs, so that the sum rounds alike from both sides of the corner.
            strong = inner + max(float(strength[next_y, next_x]), _INSIDE)
            turns = strong + (outer + min(float(strength[y + on_y, x + on_x]), _OUTSIDE)) > 510
        if turns:
            if not mask[y + on_y, x + on_x]:
                pinches = doubled(pinches) if pinched == len(pinches) else pinches
                pinch, pinched = pinches[pinched], pinched + 1
                pinch[0], pinch[1] = min(y, next_y), x if next_y < y else next_x
                pinch[2] = min(x, next_x)
            x, y, out_x, out_y = next_x, next_y, -on_x, -on_y
        elif 0 <= x + on_x < width and 0 <= y + on_y < height and mask[y + on_y, x + on_x]:
            x, y = x + on_x, y + on_y
        else:
            out_x, out_y = on_x, on_y
        if x == first_x and y == first_y and out_y == -1:
            return points[:count], inside, pinches[:pinched]


@kernel
def _near_edge(points: np.ndarray, width: int, height: int) -> tuple[float, float]:
    """The least distance of points from an image's edge, and their share in the band along it."""
    least, count = np.inf, 0
    for place in range(len(points)):
        x, y = points[place, 0], points[place, 1]
        x, y = min(x, width - 1 - x), min(y, height - 1 - y)
        least = min(least, x, y)
        count += x < BORDER_BAND * width or y < BORDER_BAND * height
    return least, count / len(points)


def stride_of(mask: np.ndarray, samples: int = 2500) -> int:
    """The step at which about this many pixels of a mask are met."""
    return 1 + int(np.sqrt(np.count_nonzero(mask) / samples))


def sample_of(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A few thousand of the values in a mask."""
    stride = stride_of(mask)
    picked = values[::stride, ::stride][mask[::stride, ::stride]]
    return picked if len(picked) else values[mask]


def median(values: np.ndarray) -> np.ndarray:
    """The median along the first axis, without ``np.median``'s overhead."""
    return np.sort(values, axis=0)[len(values) // 2].astype(float)


def blur_of(contrast: Contrast) -> int:
    """The pixels within which an edge that is in focus has ended."""
    return max(3, round(0.002 * max(contrast.distance.shape)))


def halo_of(distance: np.ndarray, mask: np.ndarray, blur: int, ignored: np.ndarray) -> float:
    """The contrast just outside a mask, which is high if its edge is soft."""
    ring = distance[grown(mask, blur + 1) & ~grown(mask, blur) & ~ignored]
    return float(median(ring)) if len(ring) else 0.0


def inradius(mask: np.ndarray) -> float:
    """The radius of the largest disc that fits in a mask."""
    stride = stride_of(mask, 40_000)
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
        left, top = window[1].start, window[0].start
        self.traced, self.gap_count, pinches = _trace(mask, strength, left, top, True)
        self.has_gaps = self.gap_count > 0
        # A corner that is passed on both sides is a neck, which in a stalk should keep some width.
        passes = Counter(map(tuple, pinches.tolist() if scene.is_clean else ()))
        if necks := [pinch[:2] for pinch, count in passes.items() if count > 1]:
            joined = mask | self._gaps
            joined[tuple(zip(*necks, strict=True))] = True
            self.traced = _trace(joined, strength, left, top, False)[0]
        self.enclosed = max(abs(geometry.signed_area(self.traced)), 0.5)
        self.doubts: list[str] = []

    def within(self, mask: np.ndarray, strength: np.ndarray, least: float = 4) -> list["Blob"]:
        """The objects that are left of this one in a mask of its window."""
        return list(blobs_of(self.scene, self.window, mask, strength, self.contrast, least))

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
        return geometry.mean_of(self.outline)

    @cached_property
    def _gaps(self) -> np.ndarray:
        if not self.has_gaps:
            return np.zeros_like(self.mask)
        ground = np.pad(self.mask, 1).view(np.uint8)
        cv2.floodFill(ground, None, (0, 0), 1)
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
        return sample_of(self.scene.pixels[self.window], core if core.any() else self.mask)

    @cached_property
    def colour(self) -> np.ndarray:
        """Its median colour."""
        return median(self._colours)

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
        return halo_of(distance, self.mask, blur_of(self.scene), others) > 0.28 * self.contrast

    @cached_property
    def thickness(self) -> float:
        """The radius of the largest disc that fits in it."""
        return inradius(self.mask if self.holes > 0.05 * self.enclosed else self.mask | self._gaps)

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

    @cached_property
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
    def _near_edge(self) -> tuple[float, float]:
        return _near_edge(self.traced, *self.scene.distance.shape[::-1])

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
        if self._near_edge[0] > 2:
            return False
        # A blurred edge can fade to less than half just before the image ends.
        near, last = self._from_edge.min(axis=1) <= 2, np.array(scene.distance.shape[::-1]) - 1
        points = self.traced[near].round().astype(int)
        x, y = np.where(self._from_edge[near] > 2, points, np.where(points > 2, last, 0)).T
        return bool(self._from_edge.min() < 0 or scene.distance[y, x].max() > 0.35 * self.contrast)

    @cached_property
    def marginal(self) -> bool:
        """Whether it lies in the band along the edge of the image."""
        band = BORDER_BAND * min(self.scene.distance.shape)
        return self._near_edge[1] > 0.9 and self.thickness < band

    def distance_to(self, point: np.ndarray) -> float:
        """How far a point is outside it; negative inside."""
        place = (float(point[0]), float(point[1]))
        return -cv2.pointPolygonTest(self.traced.astype(np.float32), place, True)


@kernel
def _headings(outline: np.ndarray) -> tuple[complex, float]:
    """The sum of an outline's steps to the fourth power, and the sum of their sizes."""
    total, size = 0j, 0.0
    for place in range(4, len(outline), 2):
        x, y = outline[place, 0] - outline[place - 4, 0], outline[place, 1] - outline[place - 4, 1]
        twice = complex(x * x - y * y, 2 * x * y)
        total, size = total + twice * twice, size + (x * x + y * y) ** 2
    return total, size


def _has_four_straight_sides(outline: np.ndarray) -> bool:
    # Sides at right angles have one direction, once their angles are multiplied by four.
    heading, size = _headings(outline)
    if abs(heading) < 0.5 * size:
        return False
    upright = geometry.as_complex(outline) * np.exp(-0.25j * np.angle(heading))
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


def blobs_of(
    scene: Contrast,
    outer: Window,
    mask: np.ndarray,
    strength: np.ndarray,
    level: float,
    least: float,
) -> Iterator[Blob]:
    """The objects in a mask of a window of the image."""
    for inner, part in components(mask, least, blur_of(scene) + 2):
        top, left = outer[0].start + inner[0].start, outer[1].start + inner[1].start
        window = np.s_[top : top + part.shape[0], left : left + part.shape[1]]
        yield Blob(scene, window, part, np.ascontiguousarray(strength[inner]), level)
