"""Pretreatments as scikit-learn transformers, for NumPy arrays and chunked Dask arrays.

Each takes the ``wavelengths`` of its input, and after ``fit`` has those of its output in
``wavelengths_``. A Dask array is transformed lazily, chunk by chunk.
"""

from typing import Any, Self

import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from leafscape.spectra.pretreat.kernels.recipes import parse, pretreat


class _Transformer(TransformerMixin, BaseEstimator):
    wavelengths: Any = None
    quantity = "reflectance"

    def _recipe(self) -> str:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        """Work out the output's wavelengths, and learn the reference spectrum of MSC."""
        X = _as_matrix(X)
        self.n_features_in_ = X.shape[1]
        given = range(X.shape[1]) if self.wavelengths is None else self.wavelengths
        self.grid_ = np.array(given, dtype=float)
        if self.grid_.shape != (X.shape[1],) or np.any(np.diff(self.grid_) <= 0):
            raise ValueError(f"need {X.shape[1]} ascending wavelengths, one for each column")
        steps = parse(self._recipe())
        names = [name for name, _ in steps]
        self.reference_ = None
        if "msc" in names:
            before = steps[: names.index("msc")]
            recipe = "+".join(" ".join([name, *map(str, numbers)]) for name, numbers in before)
            self.reference_ = np.asarray(np.nanmean(self._apply(recipe, X), axis=0))
        self.wavelengths_ = self._output_grid(self._recipe())
        return self

    def transform(self, X: Any) -> Any:
        """Pretreat spectra, one a row."""
        check_is_fitted(self)
        X = _as_matrix(X)
        if X.shape[1] != self.n_features_in_:
            raise ValueError(f"fitted to {self.n_features_in_} bands, but given {X.shape[1]}")
        return self._apply(self._recipe(), X)

    def _output_grid(self, recipe: str) -> np.ndarray:
        example = np.ones((1, len(self.grid_)))
        return pretreat(recipe, example, self.grid_, self.quantity, self.reference_).wavelengths

    def _apply(self, recipe: str, X: Any) -> Any:
        arguments = (recipe, self.grid_, self.quantity, self.reference_)
        if not isinstance(X, da.Array):
            return _treat_block(X, *arguments)
        X = X.rechunk({1: -1})
        chunks = (X.chunks[0], (len(self._output_grid(recipe)),))
        return X.map_blocks(_treat_block, *arguments, chunks=chunks, meta=np.empty((0, 0)))


def _as_matrix(X: Any) -> Any:
    lazy = getattr(X, "data", None) if hasattr(X, "dims") else X
    matrix = lazy if isinstance(lazy, da.Array) else np.asarray(X, dtype=float)
    if matrix.ndim != 2:
        raise ValueError(f"need spectra of shape (samples, bands), found {matrix.shape}")
    return matrix


def _treat_block(
    block: np.ndarray, recipe: str, grid: np.ndarray, quantity: str, reference: np.ndarray | None
) -> np.ndarray:
    return pretreat(recipe, block, grid, quantity, reference).spectra


class Pretreatment(_Transformer):
    """A whole recipe, written as the ``pretreatment`` setting is."""

    def __init__(self, wavelengths: Any, recipe: str, quantity: str = "reflectance") -> None:
        self.wavelengths, self.recipe, self.quantity = wavelengths, recipe, quantity

    def _recipe(self) -> str:
        return self.recipe


class Crop(_Transformer):
    """Keep the bands from ``low`` to ``high`` nm."""

    def __init__(self, wavelengths: Any, low: float, high: float) -> None:
        self.wavelengths, self.low, self.high = wavelengths, low, high

    def _recipe(self) -> str:
        return f"crop {self.low} {self.high}"


class Resample(_Transformer):
    """Interpolate to the multiples of ``step`` nm."""

    def __init__(self, wavelengths: Any, step: float) -> None:
        self.wavelengths, self.step = wavelengths, step

    def _recipe(self) -> str:
        return f"resample {self.step}"


class Absorbance(_Transformer):
    """log10(1/R) of reflectance given as a fraction."""

    def _recipe(self) -> str:
        return "absorbance"


class SavitzkyGolay(_Transformer):
    """Smooth or differentiate over a ``window`` in nm."""

    def __init__(
        self, wavelengths: Any, window: float, order: int = 2, derivative: int = 0
    ) -> None:
        self.wavelengths, self.window = wavelengths, window
        self.order, self.derivative = order, derivative

    def _recipe(self) -> str:
        return f"savgol {self.window} {self.order} {self.derivative}"


class SNV(_Transformer):
    """Standard normal variate."""

    def _recipe(self) -> str:
        return "snv"


class MSC(_Transformer):
    """Multiplicative scatter correction against the mean of the spectra given to ``fit``."""

    def _recipe(self) -> str:
        return "msc"


class ContinuumRemoval(_Transformer):
    """Divide by the upper convex hull."""

    def __init__(self, wavelengths: Any, quantity: str = "reflectance") -> None:
        self.wavelengths, self.quantity = wavelengths, quantity

    def _recipe(self) -> str:
        return "continuum"
