"""Simulated leaves: families of species that differ in proportions, lobes and teeth."""

import cv2
import numpy as np

from leafscape.stats.seeds import generator

POINTS = 500
# Of the nine continuous traits, each of which is standard normal among families.
_SPECIES_SPREAD = 0.35
_LEAF_SPREAD = 0.25
_TRAITS = 9


def species_traits(seed: int, family: int, species: int) -> np.ndarray:
    """The traits about which the leaves of one species vary."""
    shared = generator(seed, "family", family).normal(size=_TRAITS)
    return shared + _SPECIES_SPREAD * generator(seed, "species", family, species).normal(
        size=_TRAITS
    )


def simulate_leaf(traits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One outline, about 2 long, turned at random."""
    own = traits + _LEAF_SPREAD * rng.normal(size=_TRAITS)
    slender, ovate, lobed, lobes, toothed, teeth, tip, heart, stalk = own
    angle = np.linspace(-np.pi, np.pi, POINTS, endpoint=False)
    # The angle from the apex, the same on both sides but for a slight unevenness.
    side = np.abs(angle) * (1 + 0.02 * rng.normal() * np.sin(angle))
    from_base = np.pi - np.abs(angle)
    radius = (
        1
        + 0.35 * np.tanh(max(lobed, 0)) * np.cos(6 * np.exp(0.25 * lobes) * side)
        + 0.05 * np.tanh(max(toothed + 0.5, 0)) * np.abs(np.sin(18 * np.exp(0.3 * teeth) * side))
        + 0.2 * (1 + np.tanh(tip)) * np.exp(-side / 0.25)
        - 0.3 * np.tanh(max(heart, 0)) * np.exp(-from_base / 0.3)
        + 0.3 * (1 + np.tanh(stalk)) * np.exp(-((from_base / 0.05) ** 2))
        + 0.015
        * rng.normal(size=4)
        @ np.sin(np.outer([2, 3, 5, 7], angle) + rng.normal(size=(4, 1)))
    )
    x, y = radius * np.cos(angle), radius * np.sin(angle)
    y = (
        y * np.exp(0.3 * np.tanh(ovate) * -x - 0.55 - 0.5 * np.tanh(slender))
        + 0.04 * rng.normal() * x**2
    )
    turned = (x + 1j * y) * np.exp(2j * np.pi * rng.random())
    return np.column_stack([turned.real, turned.imag])


def simulate_scan(
    outlines: list[np.ndarray], rng: np.random.Generator, cell: int = 200
) -> np.ndarray:
    """An RGB scan of leaves in rows of three, with a ruler, dust and a dark border."""
    rows = -(-len(outlines) // 3)
    scan = np.full((rows * cell + 60, 3 * cell, 3), 238, np.uint8)
    for place, outline in enumerate(outlines):
        middle = (outline.max(axis=0) + outline.min(axis=0)) / 2
        scaled = (outline - middle) * rng.uniform(0.7, 0.86) * cell / np.ptp(outline, axis=0).max()
        centre = (np.array([place % 3, place // 3]) + 0.5) * cell
        green = (np.array([60, 110, 45]) + rng.integers(-15, 15, 3)).tolist()
        cv2.fillPoly(scan, [(16 * (scaled + centre)).astype(np.int32)], green, cv2.LINE_AA, 4)
    top = rows * cell + 10
    scan[top : top + 26, 100:500] = (200, 170, 90)
    scan[top : top + 10, 110:490:10] = 30
    for x, y in rng.uniform((0, 0), scan.shape[1::-1], (12, 2)).astype(int).tolist():
        cv2.circle(scan, (x, y), 1, (120, 115, 110), -1)
    scan[:, :4] = 40
    return scan
