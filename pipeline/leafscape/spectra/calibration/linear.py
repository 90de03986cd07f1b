"""The stored form of a PLS model: a recipe, coefficients and an intercept."""

import numpy as np

from leafscape.errors import InputError
from leafscape.spectra.models.predictors import PlsPredictor
from leafscape.spectra.pretreat.kernels.recipes import Treated, pretreat
from leafscape.spectra.validation.problems import Problem

KIND = "pls"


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


def linear_predictor(recipe, treated, model, factors, trait=0):
    """Keep what predicting one trait with this many factors needs."""
    reference = treated.reference if len(treated.reference) else None
    equation = model.coefficients[factors - 1, :, trait], model.intercepts[factors - 1, trait]
    return PlsPredictor(
        recipe, factors, treated.wavelengths, reference, *equation, model.vip(factors, trait)
    )
