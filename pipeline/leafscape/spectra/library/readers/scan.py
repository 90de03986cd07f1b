"""One spectrum as an instrument's file holds it."""

import re
from dataclasses import dataclass, field

import numpy as np

from leafscape.io import cells

MOST_BANDS = 100_000


@dataclass(frozen=True)
class Scan:
    """Bands are in the file's order, and values in its own units.

    ``quantity`` is reflectance (a fraction), percent, absorbance, kubelka-munk, transmittance,
    or else the file's own word for something that is no sample.
    """

    wavelengths: np.ndarray
    values: np.ndarray
    quantity: str
    seams: list[float] = field(default_factory=list)
    title: str = ""
    instrument: str = ""
    latitude: float = np.nan
    longitude: float = np.nan


def quantity_in(label: str, values: np.ndarray) -> str:
    """What a file's label for its values, such as ``Reflectance (percent)``, says they are."""
    key = cells.key(label)
    if re.search("absorb|log.*(1r|refl)", key):
        return "absorbance"
    if "kubelka" in key:
        return "kubelka-munk"
    if "transm" in key:
        return "transmittance"
    if re.search("reflect|tgtref", key):
        # Most formats have one word for a fraction and for percent.
        is_percent = "%" in label or "percent" in key or (values > 1.5).mean() > 0.25
        return "percent" if is_percent else "reflectance"
    return f"values in {label[:40].lower() or 'no stated unit'}"
