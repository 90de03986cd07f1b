"""Euler characteristic curves of a leaf, beside GUDHI's cubical complex, on one thread.

leafscape is timed from the outline, so its resampling and density count. GUDHI is handed the 16
finished ring images. It joins pixels by squares where the paper cuts triangles, so the two agree
on nearly all values rather than on all. Times are processor seconds.
"""

import json
import time

import gudhi
import numpy as np
from threadpoolctl import threadpool_limits

from leafscape.shapes.descriptors.kernels import margin
from leafscape.shapes.descriptors.kernels.euler import CurveRecipe, density, euler_curves, normalise
from leafscape.shapes.outlines.kernels import geometry
from leafscape.simulate.kernels.leaves import simulate_leaf, species_traits

LEAVES = 3
REPEATS = 200
LEAST_AGREEMENT = 0.98
RECIPE = CurveRecipe()


def even_points(outline):
    return normalise(geometry.resample(outline, margin.SAMPLES))


def ring_images(outline):
    whole = density(even_points(outline), RECIPE)
    radius = np.hypot(RECIPE.axis[:, None], RECIPE.axis)
    return [whole * RECIPE.ring_weight(ring + 1, radius) for ring in range(RECIPE.rings)]


def gudhi_curve(image):
    """Patches less holes of each superlevel set, from the persistence intervals."""
    cubes = gudhi.CubicalComplex(top_dimensional_cells=-image)
    cubes.compute_persistence()
    curve = np.zeros(RECIPE.thresholds, int)
    for dimension, sign in ((0, 1), (1, -1)):
        intervals = cubes.persistence_intervals_in_dimension(dimension).reshape(-1, 2)
        born, dead = (np.searchsorted(np.sort(end), -RECIPE.levels, "right") for end in intervals.T)
        curve += sign * (born - dead)
    return curve


def timed(work, repeats):
    start = time.process_time()
    for _ in range(repeats):
        result = work()
    return (time.process_time() - start) / repeats, np.asarray(result)


def measure(outline):
    images = ring_images(outline)
    euler_curves(even_points(outline), RECIPE)  # compiles
    seconds, ours = timed(lambda: euler_curves(even_points(outline), RECIPE), REPEATS)
    peer_seconds, theirs = timed(lambda: [gudhi_curve(image) for image in images], 1)
    return seconds, peer_seconds, np.mean(ours == theirs)


def main():
    rng = np.random.default_rng(0)
    with threadpool_limits(1):
        results = [measure(simulate_leaf(species_traits(0, n, 0), rng)) for n in range(LEAVES)]
    seconds, peer_seconds, agreement = np.mean(results, axis=0)
    if agreement < LEAST_AGREEMENT:
        raise SystemExit(f"only {agreement:.1%} of the values agree with GUDHI's")
    result = {
        "speedup": round(peer_seconds / seconds, 1),
        "leafscape_seconds_a_leaf": round(seconds, 6),
        "gudhi_seconds_a_leaf": round(peer_seconds, 3),
        "agreement": round(agreement, 4),
        "threads": 1,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
