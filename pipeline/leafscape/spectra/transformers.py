"""Pretreatments as scikit-learn transformers.

They take an array, a DataFrame headed by wavelengths, or a DataArray with a dimension
``wavelength``, and keep its labels. A Dask array is transformed lazily, chunk by chunk. Only a
plain array needs ``wavelengths``, and only for a step with a setting in nm.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from leafscape.errors import InputError
from leafscape.spectra.estimators import spectra_input
from leafscape.spectra.library.store import QUANTITIES
from leafscape.spectra.pretreat.kernels.recipes import parse, pretreat

_CHECKS: dict[str, Any] = {"ensure_all_finite": "allow-nan"}
_DEFAULT_BANDS = 7


class _Transformer(TransformerMixin, BaseEstimator):
    wavelengths: Any = None
    quantity: str | None = None

    def _recipe(self, grid: np.ndarray | None) -> str:
        """The recipe for these wavelengths, which are None if they are not known."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Work out the output's wavelengths, and learn the reference spectrum of MSC.

        Parameters
        ----------
        X : array-like of shape (samples, bands)
        y : ignored

        Returns
        -------
        self
        """
        spectra = spectra_input(self, X, reset=True, ensure_min_features=2, **_CHECKS)
        grid, bands = spectra.wavelengths, self.n_features_in_
        if self.wavelengths is not None:
            given = np.array(self.wavelengths, dtype=float)
            if given.shape != (bands,) or np.any(np.diff(given) <= 0):
                raise InputError(f"wavelengths: need {bands} that ascend, one for each column")
            if grid is not None and not np.allclose(grid, given):
                raise InputError("wavelengths: they differ from the labels of X; leave them unset")
            grid = given
        self.recipe_, self.reference_ = self._recipe(grid), None
        self.quantity_in_ = self.quantity or spectra.quantity or "reflectance"
        if self.quantity_in_ not in QUANTITIES:
            raise InputError(f"quantity: need reflectance or absorbance, found {self.quantity!r}")
        steps = parse(self.recipe_)
        names = [name for name, _ in steps]
        if grid is None and (in_nm := [name for name, numbers in steps if numbers]):
            raise InputError(f"{in_nm[0]} goes by nm: give `wavelengths`, or spectra with labels")
        self.grid_ = np.arange(float(bands)) if grid is None else grid
        if "msc" in names:
            before = steps[: names.index("msc")]
            recipe = "+".join(" ".join([name, *map(str, numbers)]) for name, numbers in before)
            self.reference_ = np.asarray(np.nanmean(self._apply(recipe, spectra.values), axis=0))
        self.wavelengths_ = self._output_grid(self.recipe_)
        self.quantity_ = [self.quantity_in_, *(name for name in names if name in QUANTITIES)][-1]
        return self

    def transform(self, X: Any) -> Any:
        """Pretreat spectra.

        Parameters
        ----------
        X : array-like of shape (samples, bands)

        Returns
        -------
        array of shape (samples, bands left)
            Labelled as ``X`` is, with the samples first. ``wavelengths_`` has the bands.
        """
        check_is_fitted(self)
        spectra = spectra_input(self, X, reset=False, **_CHECKS)
        if spectra.quantity not in (None, self.quantity_in_):
            raise InputError(f"fitted to {self.quantity_in_}, but given {spectra.quantity}")
        values = self._apply(self.recipe_, spectra.values)
        return spectra.as_spectra(values, self.wavelengths_, self.quantity_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The output's wavelengths as text or, where they are unknown, the input's names."""
        check_is_fitted(self)
        names = [f"{nm:.10g}" for nm in self.wavelengths_]
        if self.wavelengths is None:
            names = getattr(self, "feature_names_in_", names)
        return np.array(names, dtype=object)

    def _output_grid(self, recipe: str) -> np.ndarray:
        example = np.ones((1, len(self.grid_)))
        return pretreat(recipe, example, self.grid_, self.quantity_in_, self.reference_).wavelengths

    def _block_function(self, recipe: str) -> Callable[[np.ndarray], np.ndarray]:
        return partial(_treat_block, recipe, self.grid_, self.quantity_in_, self.reference_)

    def _apply(self, recipe: str, X: Any) -> Any:
        treat = self._block_function(recipe)
        if isinstance(X, np.ndarray):
            return treat(X)
        chunks = (X.chunks[0], (len(self._output_grid(recipe)),))
        return X.map_blocks(treat, chunks=chunks, meta=np.empty((0, 0)))


def _treat_block(
    recipe: str, grid: np.ndarray, quantity: str, reference: np.ndarray | None, block: np.ndarray
) -> np.ndarray:
    treated = pretreat(recipe, block, grid, quantity, reference).spectra
    return treated.copy() if np.may_share_memory(treated, block) else treated


class Pretreatment(_Transformer):
    """A whole recipe, written as the ``pretreatment`` setting of a job is.

    Parameters
    ----------
    wavelengths : array-like, optional
        In nm, for spectra without labels.
    recipe : str, default "absorbance + snv"
        Such as ``"absorbance + crop 1102 2498 + savgol 22 2 1 + snv"``.
    quantity : {"reflectance", "absorbance"}, optional
        What the spectra are. By default a DataArray's name says, and else they are reflectance.
    """

    def __init__(
        self, wavelengths: Any = None, recipe: str = "absorbance + snv", quantity: str | None = None
    ) -> None:
        self.wavelengths, self.recipe, self.quantity = wavelengths, recipe, quantity

    def _recipe(self, grid: np.ndarray | None) -> str:
        return self.recipe


class Crop(_Transformer):
    """Keep a range of wavelengths.

    Parameters
    ----------
    wavelengths : array-like, optional
        In nm, for spectra without labels.
    low, high : float, optional
        The first and last wavelength to keep, in nm. By default, the ends of the spectra.
    """

    def __init__(
        self, wavelengths: Any = None, low: float | None = None, high: float | None = None
    ) -> None:
        self.wavelengths, self.low, self.high = wavelengths, low, high

    def _recipe(self, grid: np.ndarray | None) -> str:
        return f"crop {self.low or 0} {self.high or 1e9:f}" if self.low or self.high else "none"


class Resample(_Transformer):
    """Interpolate linearly onto evenly spaced wavelengths.

    Parameters
    ----------
    wavelengths : array-like, optional
        In nm, for spectra without labels.
    step : float, optional
        The new bands are its multiples, in nm. By default, the median step between the old ones.
    """

    def __init__(self, wavelengths: Any = None, step: float | None = None) -> None:
        self.wavelengths, self.step = wavelengths, step

    def _recipe(self, grid: np.ndarray | None) -> str:
        if self.step is not None:
            return f"resample {self.step}"
        return "none" if grid is None else f"resample {np.median(np.diff(grid)):.6f}"


class Absorbance(_Transformer):
    """log10(1/R) of reflectance given as a fraction. A DataArray of absorbance is left as it is."""

    def _recipe(self, grid: np.ndarray | None) -> str:
        return "absorbance"


class SavitzkyGolay(_Transformer):
    """Smooth or differentiate by local polynomials, on any grid.

    Bands whose window passes an end are dropped. Without wavelengths nothing could say which
    bands remain, so all do, as with SciPy's ``mode="nearest"``.

    Parameters
    ----------
    wavelengths : array-like, optional
        In nm, for spectra without labels.
    window : float, optional
        In nm. By default, seven bands.
    order : int, default 2
        The degree of the polynomials.
    derivative : int, default 0
        Derivatives are per band, not per nm.
    """

    def __init__(
        self,
        wavelengths: Any = None,
        window: float | None = None,
        order: int = 2,
        derivative: int = 0,
    ) -> None:
        self.wavelengths, self.window = wavelengths, window
        self.order, self.derivative = order, derivative

    def _recipe(self, grid: np.ndarray | None) -> str:
        step = 1 if grid is None else np.median(np.diff(grid))
        recipe = f"savgol {self.window or _DEFAULT_BANDS * step} {self.order} {self.derivative}"
        return "none" if parse(recipe) and grid is None and not self.window else recipe

    def _block_function(self, recipe: str) -> Callable[[np.ndarray], np.ndarray]:
        if recipe != "none":
            return super()._block_function(recipe)
        from scipy.signal import savgol_filter

        shape = {"window_length": _DEFAULT_BANDS, "polyorder": self.order, "deriv": self.derivative}
        return partial(savgol_filter, mode="nearest", **shape)


class SNV(_Transformer):
    """Standard normal variate: centre each spectrum, and divide it by its standard deviation."""

    def _recipe(self, grid: np.ndarray | None) -> str:
        return "snv"


class MSC(_Transformer):
    """Multiplicative scatter correction against the mean of the spectra given to ``fit``."""

    def _recipe(self, grid: np.ndarray | None) -> str:
        return "msc"


class ContinuumRemoval(_Transformer):
    """Divide by the upper convex hull.

    Parameters
    ----------
    wavelengths : array-like, optional
        In nm, for unevenly spaced spectra without labels.
    quantity : {"reflectance", "absorbance"}, optional
        What the spectra are. By default a DataArray's name says, and else they are reflectance.
    """

    def __init__(self, wavelengths: Any = None, quantity: str | None = None) -> None:
        self.wavelengths, self.quantity = wavelengths, quantity

    def _recipe(self, grid: np.ndarray | None) -> str:
        return "continuum"
