"""Closed outlines as polygons: even spacing, smoothing, and the traditional measurements.

An outline is an (n, 2) array of x and y. Its last point joins its first.
"""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

# Enough smoothing, in pixels, to remove the staircase that makes perimeters 5% too long.
STAIRCASE_SMOOTHING = 1.0
MEASUREMENTS = ("perimeter", "length", "width", "circularity", "aspect_ratio", "solidity")


def as_complex(points: np.ndarray) -> np.ndarray:
    """Points as x + iy."""
    return points[..., 0] + 1j * points[..., 1]


def as_points(values: np.ndarray) -> np.ndarray:
    """The inverse of :func:`as_complex`."""
    return np.stack([values.real, values.imag], axis=-1)


def _closed(points: np.ndarray) -> np.ndarray:
    corners = as_complex(points.astype(float))
    return np.append(corners, corners[0])


def signed_area(points: np.ndarray) -> float:
    """The enclosed area; positive if the outline runs anticlockwise with y upward."""
    ring = _closed(points)
    ring -= ring[0]
    return float(np.vdot(ring[:-1], ring[1:]).imag / 2)


def side_lengths(points: np.ndarray) -> np.ndarray:
    """The length of each side, the closing one last."""
    return np.abs(np.diff(_closed(points)))


def resample(points: np.ndarray, count: int) -> np.ndarray:
    """Points evenly spaced by arc length, anticlockwise from the one farthest from the centre.

    The result does not depend on where the outline starts or on which way it runs.
    """
    ring = _closed(points if signed_area(points) >= 0 else points[::-1])
    sides = np.abs(np.diff(ring))
    arc = np.append(0, np.cumsum(sides))
    centre = np.dot(ring[:-1] + ring[1:], sides) / (2 * arc[-1])
    start = arc[np.argmax(np.abs(ring - centre))]
    return as_points(np.interp((start + np.arange(count) * arc[-1] / count) % arc[-1], arc, ring))


def remove_staircase(points: np.ndarray, pixel: float = 1.0) -> np.ndarray:
    """Smooth an outline that was traced on pixels, leaving about one point a pixel."""
    perimeter = side_lengths(points).sum() / pixel
    count = 2 * max(16, round(perimeter))
    sigma = STAIRCASE_SMOOTHING * count / perimeter
    return gaussian_filter1d(resample(points, count), sigma, axis=0, mode="wrap")[::2]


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
