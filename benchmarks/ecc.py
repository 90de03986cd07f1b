"""Euler characteristic curves of a leaf, beside a plain NumPy count, on one thread.

The baseline gives each vertex, edge and triangle the level at which it joins the set, and counts
them with ``bincount``. It is handed the 16 finished ring images. leafscape is timed from the
outline, so its resampling and density count. Times are processor seconds, the best of five rounds.
"""

import json
import time

import numpy as np
from threadpoolctl import threadpool_limits

from leafscape.shapes.descriptors.kernels import margin
from leafscape.shapes.descriptors.kernels.euler import CurveRecipe, density, euler_curves, normalise
from leafscape.shapes.outlines.kernels import geometry
from leafscape.simulate.kernels.leaves import simulate_leaf, species_traits

LEAVES = 6
LEAST_AGREEMENT = 0.999
RECIPE = CurveRecipe()


def even_points(outline):
    return normalise(geometry.resample(outline, margin.SAMPLES))


def ring_images(outline):
    whole = density(even_points(outline), RECIPE)
    radius = np.hypot(RECIPE.axis[:, None], RECIPE.axis)
    return [whole * RECIPE.ring_weight(ring + 1, radius) for ring in range(RECIPE.rings)]


def numpy_curve(image):
    """Vertices less edges plus triangles."""
    count = RECIPE.thresholds
    level = np.minimum(image * (count / RECIPE.ceiling), count - 1).astype(np.int16)
    diagonal = np.minimum(level[:-1, :-1], level[1:, 1:])
    edges = np.minimum(level[1:], level[:-1]), np.minimum(level[:, 1:], level[:, :-1]), diagonal
    triangles = np.minimum(diagonal, level[1:, :-1]), np.minimum(diagonal, level[:-1, 1:])

    def counted(*cells):
        return sum(np.bincount(cell.ravel(), minlength=count) for cell in cells)

    return np.cumsum((counted(level, *triangles) - counted(*edges))[::-1])


def timed(work, repeats):
    rounds = []
    for _ in range(5):
        start = time.process_time()
        for _ in range(repeats):
            result = work()
        rounds.append((time.process_time() - start) / repeats)
    return min(rounds), np.asarray(result)


def measure(outline):
    images = ring_images(outline)
    seconds, ours = timed(lambda: euler_curves(even_points(outline), RECIPE), 40)
    peer_seconds, theirs = timed(lambda: [numpy_curve(image) for image in images], 2)
    return seconds, peer_seconds, np.mean(ours == theirs)


def main():
    rng = np.random.default_rng(0)
    with threadpool_limits(1):
        results = [measure(simulate_leaf(species_traits(0, n, 0), rng)) for n in range(LEAVES)]
    seconds, peer_seconds, agreement = np.transpose(results)
    if agreement.min() < LEAST_AGREEMENT:
        raise SystemExit(f"only {agreement.min():.2%} of the values agree with NumPy's")
    result = {
        "speedup": round((peer_seconds / seconds).min(), 1),
        "leafscape_seconds_a_leaf": round(seconds.mean(), 6),
        "numpy_seconds_a_leaf": round(peer_seconds.mean(), 4),
        "agreement": round(agreement.mean(), 5),
        "threads": 1,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
