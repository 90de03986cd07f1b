"""Closed outlines as polygons: even spacing, smoothing, and the traditional measurements.

An outline is an (n, 2) array of x and y. Its last point joins its first.
"""

import cv2
import numpy as np

from leafscape.stats.compiled import frozen, kernel

# Enough smoothing, in pixels, to remove the staircase that makes perimeters 5% too long.
STAIRCASE_SMOOTHING = 1.0
MEASUREMENTS = ("perimeter", "length", "width", "circularity", "aspect_ratio", "solidity")


def as_complex(points: np.ndarray) -> np.ndarray:
    """Points as x + iy."""
    return np.array(points, float, order="C").view(complex)[..., 0]


def as_points(values: np.ndarray) -> np.ndarray:
    """The inverse of :func:`as_complex`."""
    return np.array(values, complex, order="C")[..., None].view(float)


def _closed(points: np.ndarray) -> np.ndarray:
    corners = as_complex(points)
    return np.append(corners, corners[0])


@kernel
def _area_and_sides(points: np.ndarray) -> tuple[float, np.ndarray]:
    count, area = len(points), 0.0
    sides = np.empty(count)
    for place in range(count):
        following = place + 1 if place + 1 < count else 0
        x, y = points[place, 0], points[place, 1]
        dx, dy = points[following, 0] - x, points[following, 1] - y
        area += (x - points[0, 0]) * dy - (y - points[0, 1]) * dx
        sides[place] = np.sqrt(dx * dx + dy * dy)
    return area / 2, sides


def signed_area(points: np.ndarray) -> float:
    """The enclosed area; positive if the outline runs anticlockwise with y upward."""
    return _area_and_sides(frozen(points))[0]


def side_lengths(points: np.ndarray) -> np.ndarray:
    """The length of each side, the closing one last."""
    return _area_and_sides(frozen(points))[1]


@kernel(error_model="numpy")
def _walk(points: np.ndarray, sides: np.ndarray, spaced: np.ndarray) -> None:
    count, perimeter, x, y = len(points), 0.0, 0.0, 0.0
    for place in range(count):
        weight = sides[place] + sides[place - 1]
        x, y, perimeter = (
            x + weight * points[place, 0],
            y + weight * points[place, 1],
            perimeter + weight,
        )
    x, y, farthest, here = x / perimeter, y / perimeter, -1.0, 0
    for place in range(count):
        radius = (points[place, 0] - x) ** 2 + (points[place, 1] - y) ** 2
        if radius > farthest:
            farthest, here = radius, place
    step, passed = perimeter / 2 / len(spaced), 0.0
    for row in range(len(spaced)):
        while passed + sides[here] < row * step:
            passed, here = passed + sides[here], here + 1 if here + 1 < count else 0
        share = (row * step - passed) / max(sides[here], 1e-300)
        following = here + 1 if here + 1 < count else 0
        for axis in range(2):
            start = points[here, axis]
            spaced[row, axis] = start + share * (points[following, axis] - start)


def resample(points: np.ndarray, count: int) -> np.ndarray:
    """Points evenly spaced by arc length, anticlockwise from the one farthest from the centre.

    The result does not depend on where the outline starts or on which way it runs.
    """
    points = frozen(points if signed_area(points) >= 0 else points[::-1])
    spaced = np.empty((count, 2))
    _walk(points, side_lengths(points), spaced)
    return spaced


def remove_staircase(points: np.ndarray, pixel: float = 1.0) -> np.ndarray:
    """Smooth an outline that was traced on pixels, leaving about one point a pixel."""
    perimeter = side_lengths(points).sum() / pixel
    count = 2 * max(16, round(perimeter))
    sigma = STAIRCASE_SMOOTHING * count / perimeter
    reach = min(int(4 * sigma + 0.5), count)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    even = resample(points, count)
    wrapped = np.concatenate([even[count - reach :], even, even[:reach]])
    return np.column_stack(
        [np.convolve(x, weights / weights.sum(), "valid")[::2] for x in wrapped.T]
    )


def pixel_of_chain(points: np.ndarray) -> float | None:
    """The size of a pixel, if the points step from pixel to pixel, however scaled or turned."""
    steps = np.diff(as_complex(points))
    steps = steps[np.abs(steps) > 1e-6 * np.abs(steps).max()]
    pixel = steps[np.abs(steps).argmin()]
    if len(steps) < 50 or np.abs(steps).max() > 1.5 * abs(pixel):
        return None
    moves = steps / pixel
    # Points spaced evenly along a rectangle lie on a grid too, but make no staircase.
    is_staircase = np.count_nonzero(np.diff(moves.round())) > 12
    return (
        float(abs(pixel)) if is_staircase and np.abs(moves - moves.round()).max() < 0.05 else None
    )


def from_harmonics(harmonics: np.ndarray, count: int) -> np.ndarray:
    """The (count, 2) outline that rows of elliptic Fourier coefficients a, b, c and d describe."""
    phases = np.outer(np.arange(count) * 2 * np.pi / count, np.arange(1, len(harmonics) + 1))
    return np.cos(phases) @ harmonics[:, [0, 2]] + np.sin(phases) @ harmonics[:, [1, 3]]


def is_closed(curve: np.ndarray) -> bool:
    """Whether a curve ends about as near its start as its points are to each other."""
    if len(curve) < 3:
        return False
    sides = side_lengths(curve)
    return bool(sides[-1] <= min(2 * sides[:-1].max(), 0.2 * sides.sum()))


def encloses(outline: np.ndarray, point: np.ndarray) -> bool:
    """Whether a point is inside an outline."""
    return cv2.pointPolygonTest(outline.astype(np.float32), np.ravel(point).tolist(), False) > 0


def moments(points: np.ndarray) -> tuple[complex, float, complex]:
    """The centroid of the enclosed region, its mean of |z|^2 and its mean of z^2 about that."""
    ring = _closed(points)
    origin = ring.mean()
    a, b = ring[:-1] - origin, ring[1:] - origin
    weights = (a.conj() * b).imag
    weights /= weights.sum()
    centre = np.dot(weights, a + b) / 3
    spread = np.dot(weights, (a * a.conj() + a * b.conj() + b * b.conj()).real) / 6
    stretch = np.dot(weights, a * a + a * b + b * b) / 6
    return origin + centre, spread - abs(centre) ** 2, stretch - centre**2


def measure(points: np.ndarray) -> np.ndarray:
    """The ``MEASUREMENTS``, of which the last three are as ImageJ defines them.

    Length and width are the extents along the axes of the fitted ellipse.
    """
    area, perimeter = abs(signed_area(points)), side_lengths(points).sum()
    centre, spread, stretch = moments(points)
    upright = (as_complex(points) - centre) * np.exp(-0.5j * np.angle(stretch))
    extents = np.ptp(upright.real), np.ptp(upright.imag)
    scaled = as_points(upright / extents[0]).astype(np.float32)
    hull_area = cv2.contourArea(cv2.convexHull(scaled)) * extents[0] ** 2
    major, minor = spread + abs(stretch), spread - abs(stretch)
    # An outline that crosses itself can have moments that no ellipse has.
    aspect_ratio = np.sqrt(major / minor) if minor > 0 else max(extents) / min(extents)
    return np.array(
        [
            perimeter,
            max(extents),
            min(extents),
            4 * np.pi * area / perimeter**2,
            aspect_ratio,
            min(1.0, area / hull_area),
        ]
    )
