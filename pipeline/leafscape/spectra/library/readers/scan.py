"""One spectrum as an instrument's file holds it."""

from dataclasses import dataclass, field

import numpy as np

MOST_BANDS = 100_000


@dataclass(frozen=True)
class Scan:
    """Bands are in the file's order, and values in its own units.

    ``quantity`` is reflectance (a fraction), percent, absorbance, transmittance, or else the
    file's own word for something that is no sample.
    """

    wavelengths: np.ndarray
    values: np.ndarray
    quantity: str
    seams: list[float] = field(default_factory=list)
    title: str = ""
    instrument: str = ""
    latitude: float = np.nan
    longitude: float = np.nan


def degrees_from_minutes(value: float) -> float:
    """Decimal degrees from a GPS receiver's DDDMM.MMMM."""
    degrees, minutes = divmod(abs(value), 100)
    return float(np.sign(value) * (degrees + minutes / 60))
