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


@kernel
def _mean(points: np.ndarray) -> tuple[float, float]:
    x = y = 0.0
    for place in range(len(points)):
        x, y = x + points[place, 0], y + points[place, 1]
    return x / len(points), y / len(points)


def mean_of(points: np.ndarray) -> np.ndarray:
    """The mean point, without NumPy's slow sum along a long first axis."""
    return np.array(_mean(frozen(points)))


def moved(points: np.ndarray, by: np.ndarray) -> np.ndarray:
    """``points + by``, which NumPy adds slowly along so short an axis."""
    return (frozen(points).view(complex) + complex(by[0], by[1])).view(float)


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
    area, sides = _area_and_sides(points := frozen(points))
    if area < 0:
        sides = side_lengths(points := frozen(points[::-1]))
    spaced = np.empty((count, 2))
    _walk(points, sides, spaced)
    return spaced


@kernel(fastmath=True)
def _smooth_and_halve(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    count, smooth = len(points), np.empty((len(points) // 2, 2))
    for row in range(len(smooth)):
        x = y = 0.0
        for tap in range(len(weights)):
            place = 2 * row + tap - len(weights) // 2
            place -= count * (place >= count)  # a negative place counts from the end by itself
            x, y = x + weights[tap] * points[place, 0], y + weights[tap] * points[place, 1]
        smooth[row, 0], smooth[row, 1] = x, y
    return smooth


def remove_staircase(points: np.ndarray, pixel: float = 1.0) -> np.ndarray:
    """Smooth an outline that was traced on pixels, leaving about one point a pixel."""
    perimeter = side_lengths(points).sum() / pixel
    count = 2 * max(16, round(perimeter))
    sigma = STAIRCASE_SMOOTHING * count / perimeter
    reach = min(int(4 * sigma + 0.5), count)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return _smooth_and_halve(resample(points, count), weights / weights.sum())


def pixel_of_chain(points: np.ndarray) -> float | None:
    """The size of a pixel, if the points step from pixel to pixel, however scaled or turned."""
    steps = np.diff(as_complex(points))
    lengths = side_lengths(points)[:-1]
    is_step = lengths > 1e-6 * lengths.max()
    steps, lengths = steps[is_step], lengths[is_step]
    pixel = steps[lengths.argmin()]
    if len(steps) < 50 or lengths.max() > 1.5 * abs(pixel):
        return None
    moves = steps * (1 / pixel)
    misses = (moves - (whole := moves.view(float).round().view(complex))).view(float)
    # Points spaced evenly along a rectangle lie on a grid too, but make no staircase.
    is_chain = np.abs(misses).max() < 0.05 and np.count_nonzero(np.diff(whole)) > 12
    return float(abs(pixel)) if is_chain else None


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


@kernel(error_model="numpy")
def _moments(corners: np.ndarray) -> tuple[complex, float, complex]:
    origin = corners.mean()
    area, centre, spread, stretch = 0.0, 0j, 0.0, 0j
    for place in range(len(corners)):
        a, b = corners[place - 1] - origin, corners[place] - origin
        weight = (a.conjugate() * b).imag
        area += weight
        centre += weight * (a + b) / 3
        spread += weight * (a * (a + b).conjugate() + b * b.conjugate()).real / 6
        stretch += weight * (a * a + a * b + b * b) / 6
    centre, stretch = centre * (1 / area), stretch * (1 / area)
    return origin + centre, spread / area - abs(centre) ** 2, stretch - centre * centre


def moments(points: np.ndarray) -> tuple[complex, float, complex]:
    """The centroid of the enclosed region, its mean of |z|^2 and its mean of z^2 about that."""
    return _moments(as_complex(points))


@kernel
def _outer_points(corners: np.ndarray) -> np.ndarray:
    """Points x + iy about an origin in their hull, less many that cannot be corners of that hull.

    A point in the triangle of the origin and two others is one such. Sorting them all is slow.
    """
    kept, count = np.empty(len(corners), np.complex64), 0
    for c in corners:
        while count > 1:
            a, b = kept[count - 2], kept[count - 1]
            first, second = (a.conjugate() * b).imag, (b.conjugate() * c).imag
            if first * second <= 0 or first * ((b - a).conjugate() * (c - b)).imag > 0:
                break
            count -= 1
        kept[count], count = c, count + 1
    return kept[:count]


def measure(points: np.ndarray) -> np.ndarray:
    """The ``MEASUREMENTS``, of which the last three are as ImageJ defines them.

    Length and width are the extents along the axes of the fitted ellipse.
    """
    area, sides = _area_and_sides(frozen(points))
    area, perimeter = abs(area), sides.sum()
    centre, spread, stretch = moments(points)
    upright = (as_complex(points) - centre) * np.exp(-0.5j * np.angle(stretch))
    extents = np.ptp(upright.real), np.ptp(upright.imag)
    scaled = _outer_points((upright - upright.mean()) * (1 / extents[0]))[:, None].view(np.float32)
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
