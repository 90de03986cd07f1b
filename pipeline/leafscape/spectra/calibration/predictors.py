"""Applying a stored predictor of any kind."""

from importlib import import_module
from types import ModuleType

import numpy as np

from leafscape.errors import InputError
from leafscape.spectra.calibration.interface import Predictor
from leafscape.spectra.pretreat.kernels.pretreatments import crop

# Each module has ``predict``, and may have ``check`` and ``unfamiliar``.
PREDICTORS = {
    "pls": "leafscape.spectra.calibration.linear",
    "auto": "leafscape.spectra.search.ensemble",
    "lm_wevc": "leafscape.spectra.lm_wevc.predictor",
}


def predict(
    predictor: Predictor,
    spectra: np.ndarray,
    wavelengths: np.ndarray,
    quantity: str,
    columns: dict[str, np.ndarray],
) -> np.ndarray:
    """Predict from spectra without gaps, on the calibration's grid and in its quantity."""
    spectra, wavelengths = crop(spectra, wavelengths, *predictor.span)
    return _module(predictor).predict(predictor.state, spectra, wavelengths, quantity, columns)


def check(predictor: Predictor) -> None:
    """Raise an InputError if the predictor cannot be used here."""
    if hasattr(module := _module(predictor), "check"):
        module.check(predictor.state)


def unfamiliar(predictor: Predictor, columns: dict[str, np.ndarray]) -> np.ndarray | bool:
    """Mark the samples whose columns are unlike any that the predictor was trained on."""
    module = _module(predictor)
    return module.unfamiliar(predictor.state, columns) if hasattr(module, "unfamiliar") else False


def _module(predictor: Predictor) -> ModuleType:
    if predictor.kind not in PREDICTORS:
        raise InputError(f"this leafscape has no model of kind {predictor.kind!r}; upgrade it")
    return import_module(PREDICTORS[predictor.kind])
