"""Every descriptor of a batch of outlines."""

from collections.abc import Sequence

import numpy as np

from leafscape.shapes.descriptors.kernels import fourier, margin
from leafscape.shapes.descriptors.kernels.euler import CurveRecipe, euler_curves, normalise
from leafscape.shapes.outlines.kernels import geometry

_MOST_SAMPLES = 32_768
# Leaves whose margins are described at once: few enough to stay in the processor's cache.
_BATCH = 32


def _dense_enough(outline: np.ndarray, even: np.ndarray, recipe: CurveRecipe) -> np.ndarray:
    # Points more than half a bandwidth apart would show in the density as beads.
    needed = int(geometry.side_lengths(even).sum() / (recipe.bandwidth / 2))
    if needed <= len(even):
        return even
    return normalise(geometry.resample(outline, min(needed, _MOST_SAMPLES)))


def curve_points(
    given: np.ndarray, recipe: CurveRecipe, as_given: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An outline without its staircase, as even normalised points, and as the curves take it."""
    pixel = geometry.pixel_of_chain(given)
    outline = geometry.remove_staircase(given, pixel) if pixel else given
    even = normalise(geometry.resample(outline, margin.SAMPLES))
    return outline, even, normalise(given) if as_given else _dense_enough(outline, even, recipe)


def describe(
    outlines: Sequence[np.ndarray], recipe: CurveRecipe, harmonics: int, as_given: bool = False
) -> dict[str, np.ndarray]:
    """Descriptors by name, each with a row an outline. Lengths are in the outlines' own units."""
    count = len(outlines)
    curves = np.empty((count, recipe.rings, recipe.thresholds), np.int16)
    measured = np.empty((count, len(geometry.MEASUREMENTS)))
    reach, unseen = np.empty(count), np.empty(count)
    spaced = np.empty((count, margin.SAMPLES), complex)
    for row, given in enumerate(outlines):
        outline, even, points = curve_points(given, recipe, as_given)
        radius = np.hypot(*points.T)
        curves[row] = euler_curves(points, recipe)
        measured[row] = geometry.measure(outline)
        reach[row], unseen[row] = radius.max(), np.mean(radius > recipe.reach)
        spaced[row] = geometry.as_complex(even)
    batches = np.split(spaced, range(_BATCH, count, _BATCH))
    return {
        "euler_characteristic": curves,
        "elliptic_fourier": fourier.coefficients(spaced, harmonics),
        "margin": np.concatenate([margin.margin_descriptors(batch) for batch in batches]),
        "spaced": geometry.as_points(spaced),
        "reach": reach,
        "share_past_rings": unseen,
        **dict(zip(geometry.MEASUREMENTS, measured.T, strict=True)),
    }
