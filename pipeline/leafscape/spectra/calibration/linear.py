"""The stored form of a PLS model: a recipe, coefficients and an intercept."""

from typing import Any

import numpy as np

from leafscape.errors import InputError
from leafscape.spectra.calibration.interface import Predictor, Problem
from leafscape.spectra.pls.kernels.pls import PLS
from leafscape.spectra.pretreat.kernels.recipes import Treated, needed_range, pretreat

KIND = "pls"


def linear_predictor(
    problem: Problem, recipe: str, treated: Treated, model: PLS, factors: int, trait: int = 0
) -> Predictor:
    """Keep what predicting one trait with this many factors needs, and the bands' importance."""
    state = {
        "recipe": recipe,
        "reference": treated.reference,
        "factors": factors,
        "wavelengths": treated.wavelengths,
        "coefficients": model.coefficients[factors - 1, :, trait],
        "intercept": float(model.intercepts[factors - 1, trait]),
        "vip": model.vip(factors, trait),
    }
    return Predictor(KIND, state, needed_range(recipe, problem.wavelengths))


def predict(
    state: dict[str, Any],
    spectra: np.ndarray,
    wavelengths: np.ndarray,
    quantity: str,
    columns: dict[str, np.ndarray],
) -> np.ndarray:
    """Pretreat the spectra and apply the coefficients."""
    treated = pretreat(state["recipe"], spectra, wavelengths, quantity, state["reference"])
    return treated.spectra @ state["coefficients"] + state["intercept"]


def treat(
    problem: Problem,
    recipe: str,
    positions: np.ndarray | slice = slice(None),
    training: np.ndarray | slice = slice(None),
    spectra: np.ndarray | None = None,
) -> Treated:
    """Pretreat some of a problem's samples, whose ``spectra`` the caller may have read already."""
    library = problem.library
    spectra = problem.read(positions) if spectra is None else spectra
    treated = pretreat(recipe, spectra, problem.wavelengths, library.quantity, training=training)
    if (broken := ~np.isfinite(treated.spectra.sum(axis=1))).any():
        label = library.labels()[problem.rows[positions][broken][0]]
        raise InputError(
            f"{library.source}, sample {label!r}: {recipe!r} gives no finite values, as happens "
            "when no reflectance in its range is above zero. Remove the sample or change the range"
        )
    return treated
