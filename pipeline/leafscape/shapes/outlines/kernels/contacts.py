"""Leaves that touch or overlap, told from one leaf with lobes or leaflets.

Where two blades meet, the outline has a sharp notch on each side. An object is several leaves only
if cuts between such notches leave nothing but whole blades, which meet blade to blade and in pairs.
Leaflets meet a stalk, and lobes meet each other all in one place.
"""

import copy
import itertools
import math

import cv2
import numpy as np

from leafscape.shapes.outlines.kernels import geometry
from leafscape.shapes.outlines.kernels.blob import Blob
from leafscape.stats.compiled import kernel

OVERLAP = "overlaps another leaf"
_SAMPLES, _REACH = 512, 4
# Leaves that overlap cross at shallower angles than those that only touch.
_SHARP, _SHALLOW = np.radians(55), np.radians(30)
_MOST_NOTCHES = 24
# The square of a cut's length over the smaller part's area. A quarter is about 0.6 of its width.
_TOUCHING, _OVERLAPPING = 0.22, 1.3
_LEAST_SHARE = 0.1
_RASTER_AREA = 4000

Cut = tuple[complex, complex]


@kernel
def _notches(ring: np.ndarray, angle: float) -> np.ndarray:
    """Which points of an anticlockwise ring of x + iy are the sharpest of a notch."""
    count = len(ring)
    turns, notches = np.zeros(count), np.zeros(count, np.bool_)
    for at in range(count):
        change = (ring[at + _REACH - count] - ring[at]) * (ring[at] - ring[at - _REACH]).conjugate()
        if change.imag < 0:
            turns[at] = math.atan2(change.imag, change.real)
    for at in range(count):
        if turns[at] < -angle:
            notches[at] = True
            for other in range(at - _REACH, at + _REACH + 1):
                notches[at] &= turns[at] <= turns[other % count]
    return notches


def _is_blade(ring: np.ndarray, cuts: list[Cut], least_solidity: float) -> bool:
    """Whether a part is convex but for a stalk, and the cuts beside it touch that convex body."""
    area = abs(geometry.signed_area(geometry.as_points(ring)))
    scale = np.sqrt(_RASTER_AREA / max(area, 1e-9))
    origin = complex(ring.real.min(), ring.imag.min()) - (2 + 2j) / scale
    points = geometry.as_points((ring - origin) * scale).round().astype(np.int32)
    if points.max() > 1000:
        return False
    drawn = cv2.fillPoly(np.zeros(points.max(axis=0)[::-1] + 3, np.uint8), [points], 1)
    radius = float(cv2.distanceTransform(drawn, cv2.DIST_L2, 3).max())
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * int(0.2 * radius) + 1,) * 2)
    body = cv2.morphologyEx(drawn, cv2.MORPH_OPEN, disc, borderValue=0)
    chains, _ = cv2.findContours(body, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not chains:
        return False
    chain = max(chains, key=cv2.contourArea)
    size = cv2.contourArea(chain)
    if size < 0.88 * _RASTER_AREA or size < least_solidity * cv2.contourArea(cv2.convexHull(chain)):
        return False
    middles = [((a + b) / 2 - origin) * scale for a, b in cuts if a in ring and b in ring]
    return all(
        cv2.pointPolygonTest(chain, (middle.real, middle.imag), True) > -0.5 * radius
        for middle in middles
    ) and all(abs(a - b) > 1.2 * radius for a, b in itertools.combinations(middles, 2))


@kernel
def _shortest_cut(ring: np.ndarray, notches: np.ndarray, longest: float) -> tuple[int, int]:
    """The two notches between which a cut costs least; -1 if none is under ``longest``."""
    swept, count, best = np.zeros(len(ring) + 1), 0, (-1, -1)
    for at in range(len(ring)):
        swept[at + 1] = swept[at] + (ring[at].conjugate() * ring[at + 1 - len(ring)]).imag / 2
        count += notches[at]
    for a in range(len(ring)):
        for b in range(a + 1, len(ring) * notches[a]):
            area = swept[b] - swept[a] + (ring[b].conjugate() * ring[a]).imag / 2
            smaller = min(area, swept[-1] - area)
            if notches[b] and smaller > _LEAST_SHARE * swept[-1] / count * 2:
                cost = abs(ring[b] - ring[a]) ** 2 / max(smaller, 1e-9)
                if cost < longest:
                    longest, best = cost, (a, b)
    return best


def _cuts(ring: np.ndarray, notches: np.ndarray, longest: float, solidity: float) -> list[Cut]:
    """The cuts that leave only blades; none if there are no such cuts."""
    cuts: list[Cut] = []
    waiting = [(ring, notches)]
    while waiting:
        ring, notches = waiting.pop()
        if (found := _shortest_cut(ring, notches, longest))[0] >= 0:
            first, second = found
            cuts.append((ring[first], ring[second]))
            notches = notches & ~np.isin(np.arange(len(ring)), found)
            parts = np.arange(first, second + 1), np.r_[second : len(ring), : first + 1]
            waiting += [(ring[part], notches[part]) for part in sorted(parts, key=len)[::-1]]
        elif not cuts or not _is_blade(ring, cuts, solidity):
            return []
    # Lobes lose their cuts to different parts, but those cuts lie side by side.
    ends = np.array(cuts).mean(axis=1)
    lengths = np.abs(np.diff(cuts, axis=1))
    apart = np.abs(ends - ends[:, None]) + np.diag(np.full(len(cuts), np.inf))
    return cuts if (apart > lengths + lengths.T).all() else []


def cut_along(blob: Blob, cuts: list[Cut]) -> list[Blob]:
    """The parts of an object that straight cuts leave."""
    lines = np.zeros(blob.mask.shape, np.uint8)
    for start, end in cuts:
        extra = 3 * (end - start) / abs(end - start) if end != start else 3
        ends = geometry.as_points(np.array([start - extra, end + extra])) - blob.corner
        cv2.line(lines, *ends.round().astype(int).tolist(), 1, 1, cv2.LINE_4)  # type: ignore[call-overload]
    # Each side keeps half of the line.
    strength = np.where(lines & blob.mask, np.uint8(125), blob.strength)
    return blob.within(blob.mask & (lines == 0), strength, 0.01 * blob.enclosed)


def parted(blob: Blob, has_company: bool) -> list[Blob]:
    """The leaves of an object: its parts if they only touch, or itself, doubted if they overlap."""
    if blob.solidity > 0.97 or blob.enclosed < 400:
        return [blob]
    ring = geometry.as_complex(geometry.resample(blob.outline, _SAMPLES))
    ring -= (middle := ring.mean())
    notches = _notches(ring, _SHARP)
    if 2 <= notches.sum() <= _MOST_NOTCHES and (cuts := _cuts(ring, notches, _TOUCHING, 0.92)):
        parts = cut_along(blob, [(start + middle, end + middle) for start, end in cuts])
        if len(parts) == len(cuts) + 1:
            return parts
    # Bites leave notches too, but little of the hull empty.
    if blob.solidity < 0.94:
        notches = _notches(ring, _SHALLOW)
        if notches.sum() <= (6 if has_company else 3) and _cuts(ring, notches, _OVERLAPPING, 0.96):
            blob.doubts.append(OVERLAP)
    return [blob]


def is_a_heap(blob: Blob, others: list[Blob]) -> bool:
    """Whether it is larger than the plain leaves beside it, and has the notches of a crossing."""
    area, solidity = np.median([(other.enclosed, other.solidity) for other in others], axis=0)
    if blob.enclosed < 1.35 * area or solidity < 0.9 or blob.solidity > solidity - 0.05:
        return False
    ring = geometry.as_complex(geometry.resample(blob.outline, _SAMPLES))
    depths = [
        cv2.pointPolygonTest(blob.hull, (point.real, point.imag), True)
        for point in ring[_notches(ring, _SHALLOW)]
    ]
    return len(depths) <= 8 and sum(depth > 0.15 * blob.thickness for depth in depths) >= 2


def nearest_points(first: Blob, second: Blob) -> tuple[float, int, int]:
    """The gap between two outlines, and the point of each at which it is least."""
    a, b = (geometry.as_complex(blob.outline) for blob in (first, second))
    step_a, step_b = 1 + len(a) // 1500, 1 + len(b) // 500
    gaps = np.abs(a[::step_a, None] - b[::step_b])
    row, column = np.unravel_index(gaps.argmin(), gaps.shape)
    return float(gaps[row, column]), int(row * step_a), int(column * step_b)


def joined(first: Blob, second: Blob) -> Blob:
    """Two objects as one, by a thread with no area where they are nearest."""
    _, here, there = nearest_points(first, second)
    both = copy.copy(first)
    loops = np.roll(first.outline, -here, axis=0), np.roll(second.outline, -there, axis=0)
    both.outline = both.traced = np.concatenate([part for x in loops for part in (x, x[:1])])
    both.area, both.holes = first.area + second.area, first.holes + second.holes
    both.enclosed, both.cut = first.enclosed + second.enclosed, first.cut or second.cut
    both.is_rectangle, both.roundness = False, 0.0
    return both
