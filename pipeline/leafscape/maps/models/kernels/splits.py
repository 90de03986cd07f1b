"""Ways to hold records out. Each gives a fold for every record, and keeps cells whole."""

import numpy as np

from leafscape.stats.folds import deal_groups

NEVER_HELD_OUT = -1
BLOCK_DEGREES = 10.0
_ZONE_EDGES = (23.5, 50.0)  # tropical, temperate and high latitudes, north and south together


def random_cells(
    lat: np.ndarray, cell: np.ndarray, rng: np.random.Generator, share: float = 0.15
) -> np.ndarray:
    """Hold out, as fold 0, a share of the cells in each of three latitude zones."""
    _, first, members = np.unique(cell, return_index=True, return_inverse=True)
    zones = np.digitize(np.abs(lat[first]), _ZONE_EDGES)
    shuffled = rng.permutation(len(first))
    shuffled = shuffled[np.argsort(zones[shuffled], kind="stable")]
    count = max(1, round(share * len(first)))
    folds = np.full(len(first), NEVER_HELD_OUT)
    folds[shuffled[((np.arange(count) + 0.5) * len(first) / count).astype(int)]] = 0
    return folds[members]


def block_folds(
    lat: np.ndarray,
    lon: np.ndarray,
    rng: np.random.Generator,
    degrees: float = BLOCK_DEGREES,
    folds: int = 5,
) -> np.ndarray:
    """Shift a grid of blocks at random, and deal its blocks to folds of about equal size."""
    north, east = rng.uniform(0, degrees, 2)
    rows, columns = (lat + 90 + north) // degrees, (lon + east) % 360 // degrees
    return deal_groups(rows * np.ceil(360 / degrees) + columns, folds, rng)
