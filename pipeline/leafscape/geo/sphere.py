"""Positions and distances on the sphere."""

import numpy as np
from numpy.typing import ArrayLike

EARTH_RADIUS_KM = 6371.0


def unit_vectors(lat: ArrayLike, lon: ArrayLike) -> np.ndarray:
    """Turn degrees into (point, 3) positions on the unit sphere, which has no date line."""
    phi, lam = np.radians(np.asarray(lat, dtype=float)), np.radians(np.asarray(lon, dtype=float))
    return np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], axis=-1)


def chord_to_km(chord: ArrayLike) -> np.ndarray:
    """Give the great-circle distance for a chord of the unit sphere."""
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(np.asarray(chord) / 2, 1))


def km_to_chord(km: ArrayLike) -> np.ndarray:
    """Give the chord of the unit sphere for a great-circle distance."""
    return 2 * np.sin(np.minimum(np.asarray(km) / EARTH_RADIUS_KM, np.pi) / 2)
