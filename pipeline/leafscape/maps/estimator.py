"""The map models as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from leafscape.engine.runner import current_runner
from leafscape.errors import InputError
from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.interface import TrainingData
from leafscape.maps.models.training import FEWEST_RECORDS, ModelSettings, cell_centres
from leafscape.maps.pfts import PAPER_SCHEME, UNKNOWN, PftScheme
from leafscape.maps.validation.evaluation import Forecast, forecast

_NOT_COVARIATES = ("lat", "lon", "pft", "species")


class TraitRegressor(RegressorMixin, BaseEstimator):
    """Fit any map model to one trait.

    ``X`` is a DataFrame with ``lat`` and ``lon`` in degrees and, unless the model is PFT-free,
    ``pft`` (names, or numbers from 1). ``species`` is optional, and every other column is a
    covariate. An array is read as latitude, longitude and covariates. The fit runs on the
    caller's Dask client if there is one.

    Parameters
    ----------
    model : str
        ``pooled``, ``random_forest``, or ``categorical_``, ``linear_`` or ``spatial_`` followed
        by ``free``, ``broad`` or ``narrow``.
    distribution : {"lognormal", "normal"}
        The trait's distribution among plants.
    cell_size : float
        Records within one cell of this many degrees share a value of the field; with 0, only
        those at one place do.
    neighbours : int, optional
        Neighbours of each site in the Gaussian process. Default: the model's own.
    range_km : (float, float), optional
        Shortest and longest range of a spatial model's field. Default: the paper's prior.
    effective_draws : int, optional
        Effective posterior draws at which a spatial model has converged.
    shards : int, optional
        Regions that the fit is cut into. Results do not depend on it.
    scheme : PftScheme, optional
        PFTs in place of the paper's 14.
    seed : int
        Seed of every random choice.

    Attributes
    ----------
    posterior_ : pandas.DataFrame
        Each parameter's posterior mean, median and 95% interval.
    convergence_ : pandas.DataFrame
        The sites, records and rounds of each part of the fit.
    fitted_ : object
        The fitted model.
    covariate_names_ : list
        The columns of ``X`` that served as covariates.

    Examples
    --------
    >>> X = records[["lat", "lon", "pft", "temperature"]]
    >>> model = TraitRegressor("pooled", cell_size=0.5).fit(X, records["sla"])
    >>> model.predict_distribution(X).lower
    """

    def __init__(
        self,
        model: str = "spatial_free",
        distribution: str = "lognormal",
        cell_size: float = 0.0,
        neighbours: int | None = None,
        range_km: tuple[float, float] | None = None,
        effective_draws: int | None = None,
        shards: int | None = None,
        scheme: PftScheme | None = None,
        seed: int = 0,
    ) -> None:
        self.model = model
        self.distribution = distribution
        self.cell_size = cell_size
        self.neighbours = neighbours
        self.range_km = range_km
        self.effective_draws = effective_draws
        self.shards = shards
        self.scheme = scheme
        self.seed = seed

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.distribution == "lognormal"
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : DataFrame or array of shape (records, 2 + covariates)
            Where each record lies, its PFT and its covariates.
        y : array of shape (records,)
            The trait, on its natural scale.

        Returns
        -------
        TraitRegressor
            This estimator.
        """
        settings = {name: getattr(self, name) for name in ModelSettings.model_fields}
        model, options = get_model(self.model), ModelSettings.checked(**settings).options(self.seed)
        if self.distribution not in ("lognormal", "normal"):
            raise InputError(f"distribution: need lognormal or normal, not {self.distribution!r}")
        if not 0 <= self.cell_size <= 180:
            raise InputError(f"cell_size: need 0 to 180 degrees, not {self.cell_size!r}")
        frame = _as_frame(X)
        if y is None:
            raise InputError("y: TraitRegressor requires y to be passed, but the target y is None")
        values = _numbers("y", column_or_1d(np.asarray(y), warn=True)[:, None])[:, 0]
        if len(values) != len(frame) or len(frame) < FEWEST_RECORDS:
            raise InputError(
                f"y: need one value for each row of X, and {FEWEST_RECORDS} or more; found "
                f"{len(values)} for n_samples={len(frame)}"
            )
        if self.distribution == "lognormal":
            if values.min() <= 0:
                raise InputError('y: values of zero or less need distribution="normal"')
            values = np.log(values)
        self.n_features_in_ = frame.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if _is_named(X):
            self.feature_names_in_ = np.array(frame.columns, object)
        self.covariate_names_ = [name for name in frame if name not in _NOT_COVARIATES]
        self.fitted_ = model.fit(self._data(frame, values), options, current_runner(self.seed))
        self.posterior_, self.convergence_ = self.fitted_.posterior(), self.fitted_.diagnostics()
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Give the expected value of a new record at each row.

        Parameters
        ----------
        X : DataFrame or array
            As for :meth:`fit`. A DataFrame's columns are found by name, in any order.

        Returns
        -------
        numpy.ndarray
            The values, on the trait's natural scale.
        """
        return self.predict_distribution(X).best_guess

    def predict_distribution(self, X: Any) -> Forecast:
        """Give the distribution of a new record at each row.

        Parameters
        ----------
        X : DataFrame or array
            As for :meth:`predict`.

        Returns
        -------
        Forecast
            ``best_guess``, the 95% interval ``lower`` and ``upper``, and ``mean`` and ``sd``.
            The last two are of the log, for a log-normal trait.
        """
        check_is_fitted(self)
        frame = _as_frame(X)
        if not _is_named(X):
            if frame.shape[1] != self.n_features_in_:
                raise InputError(
                    f"X has {frame.shape[1]} features, but TraitRegressor is expecting "
                    f"{self.n_features_in_} features as input"
                )
            frame.columns = getattr(self, "feature_names_in_", frame.columns)
        return forecast(self.fitted_, self._data(frame, np.zeros(len(frame))), "y")

    def _data(self, frame: pd.DataFrame, values: np.ndarray) -> TrainingData:
        scheme, needs_pft = self.scheme or PAPER_SCHEME, get_model(self.model).needs_pft
        columns = ["lat", "lon", *self.covariate_names_]
        if absent := [name for name in columns + ["pft"] * needs_pft if name not in frame]:
            raise InputError(
                f"X: {self.model} needs the columns {absent}; it has {frame.shape[1]} feature(s)"
            )
        numbers = _numbers("X", frame[columns])
        if (np.abs(numbers[:, 0]) > 90).any():
            raise InputError("X: need latitudes between -90 and 90")
        pft = np.full(len(frame), UNKNOWN)
        if needs_pft:
            codes, labels = pd.factorize(frame["pft"], use_na_sentinel=False)
            found = [scheme.find(str(label)) for label in labels]
            if None in found:
                raise InputError(f"X: {labels[found.index(None)]!r} is not a PFT of the scheme")
            pft = np.array(found)[codes]
        position = cell_centres(numbers[:, 0], numbers[:, 1], self.cell_size)
        return TrainingData(
            traits=("y",),
            log_scale=(self.distribution == "lognormal",),
            values=values[:, None],
            lat=numbers[:, 0],
            lon=numbers[:, 1],
            cell=np.unique(position[:, 0] + 1j * position[:, 1], return_inverse=True)[1],
            pft=pft,
            species=pd.factorize(frame.get("species", np.full(len(frame), np.nan)))[0],
            covariates=numbers[:, 2:],
            covariate_names=tuple(map(str, self.covariate_names_)),
            pft_names=tuple(scheme.names),
            pft_group=scheme.group_index,
            group_names=tuple(scheme.groups),
            error_sd=np.zeros((len(frame), 1)),
            bias_loading=np.zeros((len(frame), 1)),
            bias_source=np.full((len(frame), 1), -1),
            cell_position=position,
        )


def _is_named(X: Any) -> bool:
    return hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns)


def _numbers(name: str, values: Any) -> np.ndarray:
    try:
        return check_array(values, dtype=float, input_name=name)
    except ValueError as error:
        raise InputError(f"{name}: need finite numbers. {error}".partition("\nTrait")[0]) from error


def _as_frame(X: Any) -> pd.DataFrame:
    X = X.compute() if hasattr(X, "compute") else X
    if _is_named(X):
        return X
    return pd.DataFrame(_numbers("X", X)).rename(columns={0: "lat", 1: "lon"})
