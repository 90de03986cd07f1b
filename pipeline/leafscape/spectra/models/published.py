"""Plain PLS in the form that PLSR models are published in: an intercept, and a row for each band.

Smoothing and derivatives are linear, and are folded into the coefficients. A recipe that is not
linear is named in the heading, as ``TRAIT ~ RECIPE``. The bands that it reads then have no
coefficient, and those that it gives follow them.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.spectra.models.predictors import PlsPredictor
from leafscape.spectra.pretreat.kernels.pretreatments import bands_between
from leafscape.spectra.pretreat.kernels.recipes import needed_range, parse, pretreat

FILE = "pls_equation.csv"
INTERCEPT = "(Intercept)"
_PREFIXES = {"reflectance": "Wave", "absorbance": "Absorbance"}
_TREATED, _REFERENCE = "Treated", "Reference"
_BANDS_AT_ONCE = 500


def file_names(traits: Sequence[str]) -> list[str]:
    """A file for each trait's equation. The first has a fixed name."""
    safe = (re.sub(r"[^A-Za-z0-9]+", "_", trait).strip("_")[:60] for trait in traits[1:])
    return [FILE, *(f"pls_equation_{number}_{name}.csv" for number, name in enumerate(safe, 2))]


def equation_table(
    trait: str, predictor: PlsPredictor, wavelengths: np.ndarray, quantity: str
) -> pd.DataFrame:
    """The equation of a predictor that is given ``quantity`` at these wavelengths."""
    recipe = predictor.recipe
    wavelengths = wavelengths[bands_between(wavelengths, *needed_range(recipe, wavelengths))]
    steps = [name for name, _ in parse(recipe) if name != "crop"]
    if steps and steps[0] in _PREFIXES:
        quantity = steps.pop(0)
    if set(steps) <= {"savgol", "resample"}:
        count = len(wavelengths)
        unit_spectra = (
            np.eye(min(_BANDS_AT_ONCE, count - at), count, at)
            for at in range(0, count, _BANDS_AT_ONCE)
        )
        treated = (pretreat(recipe, rows, wavelengths, quantity).spectra for rows in unit_spectra)
        heading, parts = trait, {}
        on_bands = np.concatenate([rows @ predictor.coefficients for rows in treated])
    else:
        heading, on_bands = f"{trait} ~ {recipe}", np.full(len(wavelengths), np.nan)
        parts = {_TREATED: (predictor.wavelengths, predictor.coefficients)}
        if predictor.reference is not None:
            parts[_REFERENCE] = (np.arange(len(predictor.reference)) + 1, predictor.reference)
    parts = {_PREFIXES[quantity]: (wavelengths, on_bands), **parts}
    labels = [f"{prefix}_{place:.10g}" for prefix, (places, _) in parts.items() for place in places]
    values = np.concatenate([[predictor.intercept], *(values for _, values in parts.values())])
    return pd.DataFrame({"": [INTERCEPT, *labels], heading: values})


def read_equation(
    labels: Sequence[str], heading: str, values: np.ndarray
) -> tuple[str, np.ndarray, str, PlsPredictor]:
    """The trait, wavelengths, quantity and predictor of a column headed ``TRAIT ~ RECIPE``."""
    trait, _, recipe = (part.strip() for part in heading.rpartition("~"))
    prefixes, _, places = np.array([label.partition("_") for label in labels]).T
    quantity = "absorbance" if _PREFIXES["absorbance"] in prefixes else "reflectance"
    wavelengths = places[prefixes == _PREFIXES[quantity]].astype(float)
    coefficients, reference = (values[prefixes == name] for name in (_TREATED, _REFERENCE))
    intercept, bands = values[prefixes == INTERCEPT], np.empty(0)
    if len(wavelengths) > 1:
        bands = pretreat(
            recipe, np.linspace(0.2, 0.6, len(wavelengths))[None], wavelengths, quantity
        ).wavelengths
    if len(intercept) != 1 or not 0 < len(bands) == np.isfinite(coefficients).sum():
        raise InputError(
            f"column {heading!r}: it needs one {INTERCEPT}, a row for each band that its recipe "
            f"reads, and a {_TREATED}_ coefficient for each that it gives"
        )
    given = (bands, reference if len(reference) else None, coefficients, float(intercept[0]))
    return (
        trait,
        wavelengths,
        quantity,
        PlsPredictor(recipe, 0, *given, np.full(len(bands), np.nan)),
    )
