"""The stored result of the automatic search: a weighted average of fitted models."""

from typing import Any

import numpy as np

from leafscape.spectra.lm_wevc import predictor as local
from leafscape.spectra.lm_wevc.predictor import check, unfamiliar
from leafscape.spectra.pretreat.kernels.recipes import pretreat
from leafscape.spectra.search.kernels.candidates import (
    Geometry,
    predict_by_likeness,
    predict_linear,
)

__all__ = ["check", "predict", "unfamiliar"]

_QUERIES_AT_ONCE = 1000


def predict(
    state: dict[str, Any],
    spectra: np.ndarray,
    wavelengths: np.ndarray,
    quantity: str,
    columns: dict[str, np.ndarray],
) -> np.ndarray:
    """Average the members. Kernel and local ones compare with the stored calibration spectra."""
    labels = local.place(state, columns, len(spectra))
    total = np.zeros(len(spectra))

    def add(member: dict[str, Any], rows: slice, predicted: np.ndarray) -> None:
        total[rows] += member["weight"] * np.clip(predicted, *state["limits"])

    for entry in state["recipes"]:
        treatment = wavelengths, quantity, entry["reference"]
        queries = pretreat(entry["recipe"], spectra, *treatment).spectra
        for member in entry["linear"]:
            add(member, slice(None), predict_linear(member, queries, labels))
        if members := entry["by_likeness"]:
            space = Geometry(pretreat(entry["recipe"], state["spectra"], *treatment).spectra)
            for start in range(0, len(spectra), _QUERIES_AT_ONCE):
                rows = slice(start, start + _QUERIES_AT_ONCE)
                predicted = predict_by_likeness(members, space, state["target"], queries[rows])
                for member, values in zip(members, predicted, strict=True):
                    add(member, rows, values)
    return total
