"""The automatic search as a scikit-learn regressor."""

from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from leafscape.engine.runner import current_runner
from leafscape.errors import InputError
from leafscape.spectra.calibration.settings import CalibrationSettings
from leafscape.spectra.estimators import spectra_input
from leafscape.spectra.library.kernels.quantity import HIGHEST_FRACTION
from leafscape.spectra.library.reading import as_library
from leafscape.spectra.library.store import QUANTITIES
from leafscape.spectra.models.model import TraitModel
from leafscape.spectra.search.searching import CANDIDATES, search_models
from leafscape.spectra.validation.problems import FEWEST_SAMPLES, load_problems
from leafscape.spectra.validation.results import assemble

_ROWS_INSPECTED = 100
_FEWEST_BANDS = 30
# Unnamed bands are laid out evenly where no band range of the search applies.
_FIRST_UNNAMED, _UNNAMED_RANGE, _WIDEST_UNNAMED = 3000.0, 2000.0, 4.0


class AutoCalibrator(RegressorMixin, BaseEstimator):
    """An average of the best pretreatments and models, chosen by grouped cross-validation.

    This is ``method=auto`` of the ``calibration`` job. ``X`` may be an array, a DataFrame headed by
    wavelengths, or a DataArray with a dimension ``wavelength``. Give it spectra as measured, with
    their wavelengths: without those, no band ranges are tried and no shift is allowed for.

    Parameters
    ----------
    wavelengths : array-like, optional
        The wavelength of each column in nm, ascending, if ``X`` does not give them.
    quantity : {"reflectance", "absorbance"}, optional
        By default, the name of a DataArray, or else reflectance if the values are positive. Other
        values are taken to be pretreated already.
    pretreatment : str or list of str, optional
        Recipes to search among, in place of the usual ones.
    folds : int, default 10
        The most folds. Up to this many groups get one each.
    tolerant : bool, optional
        Whether to allow for a shift of 2 nm and small changes in gain and resolution. The default
        is to do so where that adds under 3% to the RMSE.
    random_state : int, default 0
        Seeds the folds and every other random choice.

    Attributes
    ----------
    scores_ : dict
        RMSE, R2, bias and RPD from nested cross-validation, which owes nothing to the choices.
    candidates_ : DataFrame
        Every pretreatment and model that was tried, with its inner RMSE and its weight.
    model_ : TraitModel
        The fitted model, with its intervals and outlier limits.

    Examples
    --------
    >>> leaves = read_spectra("public:spectra/ely2019.csv")
    >>> model = AutoCalibrator().fit(leaves, leaves["LMA_g_m2"], leaves["Species_Code"])
    """

    def __init__(
        self,
        wavelengths: Any = None,
        quantity: str | None = None,
        pretreatment: str | list[str] | None = None,
        folds: int = 10,
        tolerant: bool | None = None,
        random_state: int = 0,
    ) -> None:
        self.wavelengths = wavelengths
        self.quantity = quantity
        self.pretreatment = pretreatment
        self.folds = folds
        self.tolerant = tolerant
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Search, score the search on held-out groups, and fit the average to all samples.

        Parameters
        ----------
        X : array-like of shape (samples, bands)
            Gaps of up to 20 nm are interpolated.
        y : array-like of shape (samples,)
        groups : array-like of shape (samples,), optional
            What the model must carry over to, such as sites. Each stays whole in every fold.

        Returns
        -------
        self
        """
        checks = {"ensure_min_samples": FEWEST_SAMPLES, "ensure_min_features": 2}
        spectra = spectra_input(self, X, reset=True, ensure_all_finite="allow-nan", **checks)
        columns = {"y": column_or_1d(spectra.targets(y, self), warn=True)}
        if groups is not None:
            columns["groups"] = np.asarray(groups)
            if len(columns["groups"]) != len(columns["y"]):
                raise InputError(f"groups: need one for each of the {len(columns['y'])} spectra")
        named = self.wavelengths if spectra.wavelengths is None else spectra.wavelengths
        self._bands = _bands(named, spectra.values.shape[1])
        self.quantity_ = self.quantity or spectra.quantity
        if self.quantity_ not in (None, *QUANTITIES):
            raise InputError(f"quantity: need reflectance or absorbance, found {self.quantity!r}")
        some = np.asarray(spectra.values[:_ROWS_INSPECTED])
        # Absorbance may pass for reflectance: both are searched with and without a logarithm.
        is_measured = self.quantity_ or (
            np.mean(some < 0) < 0.02 and (named is not None or some.shape[1] >= _FEWEST_BANDS)
        )
        self._quantity = self.quantity_ or ("reflectance" if is_measured else "absorbance")
        self._unit = 1.0
        if self._quantity == "reflectance" and np.mean(some > HIGHEST_FRACTION) > 0.25:
            self._unit = max(100.0, float(np.nanmax(some)))
        settings = CalibrationSettings.checked(
            table="X",
            trait="y",
            group=[*columns][1:],
            folds=self.folds,
            pretreatment=self.pretreatment or ([] if is_measured else ["none"]),
            tolerant=self.tolerant if is_measured and named is not None else False,
        )
        variables: dict[str, Any] = {name: ("sample", values) for name, values in columns.items()}
        variables[self._quantity] = (("sample", "wavelength"), spectra.values / self._unit)
        library = as_library(xr.Dataset(variables, {"wavelength": self._bands}, {"source": "X"}))
        runner = current_runner(self.random_state)
        [problem] = load_problems(library, settings, runner, settings.span(library))
        how = (settings.pretreatment, settings.factors, settings.tolerant)
        searched = search_models(runner, problem, *how)
        [self.model_] = assemble(runner, [problem], [searched.calibrated]).models
        self.scores_ = self.model_.scores
        self.candidates_ = runner.annotated(searched.tables[CANDIDATES])
        return self

    def predict(self, X: Any) -> Any:
        """Predict the trait of each spectrum; NaN where it has a gap wider than 20 nm.

        Parameters
        ----------
        X : array-like of shape (samples, bands)

        Returns
        -------
        array of shape (samples,)
            A DataArray with the samples' labels if ``X`` is one, and lazy if ``X`` is.
        """
        check_is_fitted(self)
        spectra = spectra_input(self, X, reset=False, ensure_all_finite="allow-nan")
        if len({spectra.quantity, self.quantity_} - {None}) > 1:
            raise InputError(f"fitted to {self.quantity_}, but given {spectra.quantity}")
        values, given = spectra.values / self._unit, (self.model_, self._bands, self._quantity)
        if isinstance(values, np.ndarray):
            return spectra.per_sample(_predict(values, *given))
        return spectra.per_sample(
            values.map_blocks(_predict, *given, drop_axis=1, meta=np.empty(0))
        )


def _bands(named: Any, count: int) -> np.ndarray:
    if named is None:
        return _FIRST_UNNAMED + min(_UNNAMED_RANGE / count, _WIDEST_UNNAMED) * np.arange(count)
    wavelengths = np.asarray(named, dtype=float)
    if wavelengths.shape != (count,) or not (np.diff(wavelengths) > 0).all():
        raise InputError(f"wavelengths: need {count} in ascending order, one for each column")
    return wavelengths


def _predict(values: np.ndarray, model: TraitModel, bands: np.ndarray, quantity: str) -> np.ndarray:
    prepared, predicted = model.prepare(values, bands, quantity), np.full(len(values), np.nan)
    whole = np.isfinite(prepared).all(axis=1)
    predicted[whole] = model.predict(prepared[whole])
    return predicted
