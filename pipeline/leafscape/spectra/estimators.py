"""What the scikit-learn estimators of spectra share, and plain PLS as one of them."""

import sys
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from leafscape.errors import InputError
from leafscape.spectra.library.readers.headings import find_bands
from leafscape.spectra.library.store import QUANTITIES
from leafscape.spectra.pls.kernels.moments import Moments, cross_products
from leafscape.spectra.pls.kernels.pls import PLS, fit_pls
from leafscape.spectra.validation.kernels.folds import parsimonious, rows_by_fold
from leafscape.stats.folds import deal_groups

_BAND_DIMENSIONS = ("wavelength", "wavelengths", "wl", "wvl", "band", "bands")
_FOLDS, _MOST_COMPONENTS = 10, 30


@dataclass(frozen=True)
class Spectra:
    """An estimator's input, with what its labels say. ``values`` has a row for each spectrum.

    It is a Dask array if the input was. ``wavelengths`` ascend, and like ``quantity`` are None
    where the input has no such label.
    """

    values: Any
    wavelengths: np.ndarray | None
    quantity: str | None
    labels: xr.DataArray | pd.DataFrame | None

    def as_spectra(self, values: Any, wavelengths: np.ndarray, quantity: str | None) -> Any:
        """Other spectra of the same samples, labelled as the input was."""
        if isinstance(self.labels, pd.DataFrame):
            return pd.DataFrame(values, self.labels.index, [f"{nm:.10g}" for nm in wavelengths])
        if self.labels is None:
            return values
        band = self.labels.dims[-1]
        labelled = self.per_sample(values, band, quantity if self.quantity else self.labels.name)
        if self.wavelengths is None:
            return labelled
        return labelled.assign_coords({band: (band, wavelengths, self.labels[band].attrs)})

    def per_sample(self, values: Any, across: Any = "trait", name: Any = None) -> Any:
        """One value or one row for each sample, as a DataArray if the input was one."""
        if not isinstance(self.labels, xr.DataArray):
            return values
        samples = self.labels.isel({self.labels.dims[-1]: 0}, drop=True)
        dims = (*samples.dims, *[across] * (values.ndim - 1))
        shaped = values.reshape((*samples.shape, *values.shape[1:]))
        return xr.DataArray(shaped, samples.coords, dims, name)

    def targets(self, y: Any, estimator: BaseEstimator) -> np.ndarray:
        """``y`` as finite floats, one value or one row for each spectrum."""
        if y is None:
            name = type(estimator).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None")
        if isinstance(y, xr.DataArray) and isinstance(self.labels, xr.DataArray):
            try:
                y = xr.align(y, self.labels, join="exact", exclude=self.labels.dims[-1:])[0]
            except ValueError:
                raise InputError("X and y are of different samples, or in another order") from None
            y = y.transpose(*(dim for dim in self.labels.dims if dim in y.dims), ...)
        try:
            y = check_array(y, dtype=float, ensure_2d=False, input_name="y")
        except ValueError as error:
            raise InputError(f"{error} Fit to the samples that have a laboratory value.") from None
        if len(y) != len(self.values):
            raise InputError(f"{len(self.values)} spectra, but {len(y)} values of y")
        return y


def spectra_input(estimator: Any, X: Any, reset: bool, **checks: Any) -> Spectra:
    """Check an array, DataFrame, DataArray or Dataset of spectra, going by its labels.

    With ``reset``, as in ``fit``, the estimator notes ``n_features_in_`` and ``wavelengths_in_``;
    without, those wavelengths are taken from the input. ``checks`` are for ``check_array``.
    """
    if isinstance(X, xr.Dataset):
        if not (held := [name for name in QUANTITIES if name in X]):
            raise InputError("the Dataset: it needs a variable named reflectance or absorbance")
        X = X[held[0]]
    wanted = None if reset else estimator.wavelengths_in_
    labels, wavelengths, quantity = None, None, None
    if isinstance(X, xr.DataArray):
        labels, wavelengths = _by_dimension(X, wanted)
        quantity = str(X.name) if X.name in QUANTITIES else None
        X = labels.data.reshape((-1, labels.shape[-1]))
    elif isinstance(X, pd.DataFrame) and (found := _by_heading(X, wanted)):
        labels, wavelengths = found
        X = labels.to_numpy()
    is_lazy = "dask.array" in sys.modules and isinstance(X, sys.modules["dask.array"].Array)
    try:
        if is_lazy and X.ndim != 2:
            raise ValueError(f"need spectra of shape (samples, bands), found {X.shape}")
        if is_lazy:
            X = validate_data(estimator, X, reset=reset, skip_check_array=True).rechunk({1: -1})
        else:
            X = validate_data(estimator, X, reset=reset, dtype=float, **checks)
    except ValueError as error:
        raise InputError(str(error)) from None
    if reset:
        estimator.wavelengths_in_ = wavelengths
    return Spectra(X, wavelengths, quantity, labels)


def _by_dimension(X: xr.DataArray, wanted: Any) -> tuple[xr.DataArray, np.ndarray | None]:
    bands = [dim for dim in X.dims if str(dim).lower() in _BAND_DIMENSIONS]
    bands = bands or [dim for dim in X.dims if dim != "sample" and "sample" in X.dims]
    if len(bands) != 1:
        raise InputError(f"name one dimension of the spectra wavelength; they have {X.dims}")
    X, [band] = X.transpose(..., *bands), bands
    if band not in X.coords or str(band).lower().startswith("band") or X[band].dtype.kind in "OUT":
        return X, None
    wavelengths = X[band].to_numpy().astype(float)
    order = _positions(wavelengths, wanted)
    return (X if order is None else X.isel({band: order})), wavelengths[order].ravel()


def _by_heading(X: pd.DataFrame, wanted: Any) -> tuple[pd.DataFrame, np.ndarray] | None:
    headings = pd.Index(map(str, X.columns))
    try:
        bands = find_bands(headings.tolist())
    except InputError:
        return None
    if others := headings.difference([*bands.columns, *bands.skipped], sort=False).tolist():
        raise InputError(
            f"the columns {', '.join(others[:5])} are not wavelengths; give the spectra alone, as "
            f"read_spectra(table)['reflectance'] does"
        )
    order = _positions(bands.wavelengths, wanted)
    columns = headings.get_indexer(pd.Index(bands.columns))[order].ravel()
    return X.iloc[:, columns], bands.wavelengths[order].ravel()


def _positions(wavelengths: np.ndarray, wanted: np.ndarray | None) -> np.ndarray | None:
    """Where the wanted wavelengths are, or all of them in ascending order; None if they are so."""
    given = pd.Index(wavelengths.round(4))
    if not given.is_unique:
        raise InputError(f"the wavelength {given[given.duplicated()][0]:g} is given twice")
    order = given.get_indexer(pd.Index(np.sort(given) if wanted is None else wanted.round(4)))
    if wanted is not None and (order < 0).any():
        raise InputError(
            f"fitted to spectra with a band at {wanted[order < 0][0]:g} nm, which these lack; "
            f"bring them to the same wavelengths first"
        )
    return None if np.array_equal(order, np.arange(len(given))) else order


class PLSRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Partial least squares regression on centred, unscaled spectra.

    ``X`` may be an array, a DataFrame headed by wavelengths, or a DataArray with a dimension
    ``wavelength``. A Dask array is fitted from sums over its chunks, and predicted lazily.

    Parameters
    ----------
    n_components : int, optional
        The number of components, or as many as the data allow. By default, ten-fold
        cross-validation takes the fewest, up to 30, whose RMSE is within 2% of the best.
    random_state : int, default 0
        Seeds the folds of that cross-validation.

    Attributes
    ----------
    coef_ : ndarray of shape (bands,) or (traits, bands)
    intercept_ : float or ndarray of shape (traits,)
    n_components_ : int
    vip_ : ndarray of shape (bands,)
        Each band's importance in the projection, for the first trait.
    wavelengths_in_ : ndarray or None
        The wavelength of each coefficient in nm, if ``X`` gave them.

    Examples
    --------
    >>> leaves = read_spectra("public:spectra/ely2019.csv")
    >>> model = PLSRegressor(10).fit(leaves["reflectance"], leaves["LMA_g_m2"])
    """

    def __init__(self, n_components: int | None = None, random_state: int = 0) -> None:
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit to spectra and their laboratory values.

        Parameters
        ----------
        X : array-like of shape (samples, bands)
        y : array-like of shape (samples,) or (samples, traits)
        groups : array-like of shape (samples,), optional
            Sites or replicated samples, which stay whole when the components are chosen.

        Returns
        -------
        self
        """
        count = self.n_components
        if count is not None and not (isinstance(count, Integral) and count >= 1):
            raise InputError(f"n_components: need a whole number from 1, or None, found {count!r}")
        spectra = spectra_input(self, X, reset=True, ensure_min_samples=2)
        x, y = spectra.values, spectra.targets(y, self)
        traits = y.reshape(len(y), -1)
        most = min(count or _MOST_COMPONENTS, x.shape[1], len(y) - 1)
        folds = np.zeros(len(y), dtype=int) if count else self._folds(groups, len(y))
        fit = _fit_in_memory if isinstance(x, np.ndarray) else _fit_by_chunks
        model, errors = fit(x, traits, folds, most)
        if errors is not None:
            most = parsimonious((errors / (traits.var(axis=0) + 1e-300)).sum(axis=1))
        coefficients, intercepts = model.coefficients[most - 1].T, model.intercepts[most - 1]
        self.coef_ = coefficients if y.ndim > 1 else coefficients[0]
        self.intercept_ = intercepts if y.ndim > 1 else float(intercepts[0])
        self.n_components_, self.vip_, self.quantity_ = most, model.vip(most), spectra.quantity
        return self

    def _folds(self, groups: Any, rows: int) -> np.ndarray:
        members = np.arange(rows)
        if groups is not None:
            members = pd.factorize(np.asarray(groups, dtype=object), use_na_sentinel=False)[0]
        if len(members) != rows or not members.any():
            raise InputError(f"groups: need one for each of the {rows} spectra, and two or more")
        return deal_groups(members, _FOLDS, np.random.default_rng(self.random_state))

    def predict(self, X: Any) -> Any:
        """Predict the trait of each spectrum.

        Parameters
        ----------
        X : array-like of shape (samples, bands)

        Returns
        -------
        array of shape (samples,) or (samples, traits)
            A DataArray with the samples' labels, if ``X`` is one.
        """
        check_is_fitted(self)
        spectra = spectra_input(self, X, reset=False)
        if len({spectra.quantity, self.quantity_} - {None}) > 1:
            raise InputError(f"fitted to {self.quantity_}, but given {spectra.quantity}")
        return spectra.per_sample(spectra.values @ self.coef_.T + self.intercept_)


def _fit_in_memory(
    x: np.ndarray, y: np.ndarray, folds: np.ndarray, most: int
) -> tuple[PLS, np.ndarray | None]:
    """The fit to all rows and, if there are folds, the squared errors (components, traits)."""
    if not folds.any():
        return fit_pls(x, y, most), None
    from leafscape.spectra.pls.kernels.fast_pls import held_out_predictions

    held_out = rows_by_fold(folds)
    predicted = np.concatenate(held_out_predictions(x, y, held_out, most))
    return fit_pls(x, y, most), ((predicted - y[np.concatenate(held_out), None]) ** 2).sum(axis=0)


def _fit_by_chunks(
    x: Any, y: np.ndarray, folds: np.ndarray, most: int
) -> tuple[PLS, np.ndarray | None]:
    import dask
    import dask.array as da

    origin, count = np.append(x[:1].compute(), y[0]), int(folds.max()) + 1
    shape, ends = (count, len(origin) + 1, len(origin) + 1), np.cumsum(x.chunks[0])[:-1]
    chunks = zip(x.to_delayed().ravel(), np.split(y, ends), np.split(folds, ends), strict=True)
    parts = [dask.delayed(_sum_products)(*chunk, origin, shape) for chunk in chunks]
    products = da.stack([da.from_delayed(part, shape, float) for part in parts]).sum(axis=0)
    moments = Moments(origin, products.compute(), x.shape[1])
    if not np.isfinite(moments.products).all():
        raise InputError("Input X contains NaN or infinity.")
    splits = [(fold,) for fold in range(count) if count > 1]
    model, *fits = moments.fit([(), *splits], most)
    return model, np.sum(list(map(moments.squared_errors, fits, splits)), (0, 1)) if fits else None


def _sum_products(
    x: np.ndarray, y: np.ndarray, folds: np.ndarray, origin: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    products = np.zeros(shape)
    for fold, part in cross_products(x, y, folds, origin):
        products[fold] = part
    return products
