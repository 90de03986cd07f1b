"""What every reader gives, and the checks that an outline from a file must pass."""

from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np

from leafscape.errors import InputError
from leafscape.shapes.outlines.kernels import geometry

MOST_POINTS = 1_000_000
MOST_OUTLINES = 50_000
"""In one file."""
# A closing side this many times the longest other one was not drawn as a side.
_UNDRAWN = 2.0
# Past these shares of the drawn length, such a gap is flagged, and then refused.
_DOUBTFUL_GAP, _OPEN_GAP = 0.02, 0.1


class NotLeavesError(InputError):
    """A file that was never meant to hold leaves, such as a table of labels."""


@dataclass(frozen=True)
class Outline:
    """One leaf, in the units of its file."""

    points: np.ndarray
    area: float
    holes: float = 0.0
    name: str = ""
    units_per_cm: float | None = None
    scale_source: str = ""
    flags: list[str] = field(default_factory=list)
    position: np.ndarray | None = None
    """Where it is in its image, if its points have been moved to correct their proportions."""


@dataclass(frozen=True)
class Omission:
    """Something in a file that gave no leaf. It is a failure if it should have given one."""

    item: str
    reason: str
    failure: bool = True
    box: tuple[float, float, float, float] = (np.nan,) * 4
    """Left, top, right and bottom, for an object in an image."""


Record = tuple[str, Callable[[], list[Outline]]]
"""A record's name, and a function that reads it, so that one bad record spoils no other."""


def _crossings(points: np.ndarray) -> int:
    starts = geometry.as_complex(points) / np.ptp(points, axis=0).max()
    sides = np.roll(starts, -1) - starts
    side_of = np.sign((sides.conj()[:, None] * (starts - starts[:, None])).imag.round(9))
    straddles = side_of * np.roll(side_of, -1, axis=1) < 0
    return int((straddles & straddles.T).sum()) // 2


def checked(points: np.ndarray, name: str = "") -> Outline:
    """An outline through these points, if they close around an area."""
    if not 3 <= len(points) <= MOST_POINTS:
        raise InputError(f"{len(points):,} points; an outline needs 3 to {MOST_POINTS:,}")
    if not np.isfinite(points).all():
        raise InputError("a coordinate is missing or is not a finite number")
    extent = float(np.ptp(points, axis=0).max()) if np.abs(points).max() < 1e15 else np.inf
    if not 1e-12 < extent < 1e12:
        raise InputError("the points coincide, or their size is beyond any leaf's")
    sides = geometry.side_lengths(points)
    gap, drawn = sides[-1], sides[:-1].sum()
    has_gap = gap > _UNDRAWN * sides[:-1].max()
    if has_gap and gap > _OPEN_GAP * drawn:
        raise InputError(
            f"an open curve: the gap between its ends is {gap / drawn:.0%} of its length. Shape "
            f"needs a closed outline; repeat the first point to close it with a straight side"
        )
    area = abs(geometry.signed_area(points))
    # Long sides are usual among few points, but many crossings are not.
    if sides.mean() > 0.12 * extent and (len(points) > 60 or _crossings(points) > 2):
        raise InputError("the points jump about; they must be in order along the outline")
    if area < 1e-6 * extent**2:
        raise InputError("the points enclose no area: they lie on a line, or cross over")
    if area > 1.02 * cv2.contourArea(cv2.convexHull((points - points[0]).astype(np.float32))):
        raise InputError("the points go round more than once; name each outline in a column id")
    flags = ["closed across a gap"] if has_gap and gap > _DOUBTFUL_GAP * drawn else []
    return Outline(points, area, name=name, flags=flags)
