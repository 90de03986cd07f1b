"""The map models as a scikit-learn estimator, for notebooks."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from leafscape.engine.runner import Runner
from leafscape.errors import InputError
from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.interface import FitOptions, TrainingData
from leafscape.maps.models.training import FEWEST_RECORDS, cell_centres
from leafscape.maps.pfts import PAPER_SCHEME, UNKNOWN, PftScheme
from leafscape.maps.validation.evaluation import Forecast, forecast

_NOT_COVARIATES = ("lat", "lon", "pft", "species")


class TraitRegressor(RegressorMixin, BaseEstimator):
    """Fit any map model to one trait, in this process.

    ``X`` is a DataFrame with ``lat`` and ``lon`` in degrees and, unless the model is PFT-free,
    ``pft`` (names, or numbers from 1). ``species`` is optional, and every other column is a
    covariate. An array is read as latitude, longitude and covariates.

    Records within one cell of ``cell_size`` degrees share a value of the field; with 0, only
    those at one place do. ``distribution`` is "lognormal" or "normal". ``scheme`` replaces the
    paper's 14 PFTs. The other parameters are those of the ``trait_fit`` step.

    After ``fit``, ``posterior_`` and ``convergence_`` are tables, and ``fitted_`` is the model.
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

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the trait values ``y``, given on their natural scale."""
        if self.distribution not in ("lognormal", "normal"):
            raise InputError(f"distribution: need lognormal or normal, not {self.distribution!r}")
        frame, values = _as_frame(X), np.asarray(y, dtype=float)
        if values.shape != (len(frame),) or len(frame) < FEWEST_RECORDS:
            raise InputError(f"y: need one value for each row of X, and {FEWEST_RECORDS} or more")
        if not np.isfinite(values).all():
            raise InputError("y: need finite values; drop the rows that have none")
        if self.distribution == "lognormal":
            if values.min() <= 0:
                raise InputError('y: values of zero or less need distribution="normal"')
            values = np.log(values)
        self.covariate_names_ = [name for name in frame if name not in _NOT_COVARIATES]
        options = FitOptions(
            neighbours=self.neighbours,
            shards=self.shards,
            seed=self.seed,
            range_km=self.range_km,
            effective_draws=self.effective_draws,
        )
        self.fitted_ = get_model(self.model).fit(self._data(frame, values), options, Runner())
        self.posterior_, self.convergence_ = self.fitted_.posterior(), self.fitted_.diagnostics()
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the expected value of a new record at each row."""
        return self.predict_distribution(X).best_guess

    def predict_distribution(self, X: Any) -> Forecast:
        """Return each row's ``best_guess``, 95% ``lower`` and ``upper``, and ``mean`` and ``sd``.

        The last two are of the log, for a log-normal trait.
        """
        check_is_fitted(self)
        frame = _as_frame(X)
        return forecast(self.fitted_, self._data(frame, np.zeros(len(frame))), "y")

    def _data(self, frame: pd.DataFrame, values: np.ndarray) -> TrainingData:
        scheme, needs_pft = self.scheme or PAPER_SCHEME, get_model(self.model).needs_pft
        columns = ["lat", "lon", *self.covariate_names_]
        if absent := [name for name in columns + ["pft"] * needs_pft if name not in frame]:
            raise InputError(f"X: {self.model} needs the columns {absent}")
        numbers = frame[columns].to_numpy(dtype=float)
        if not np.isfinite(numbers).all() or (np.abs(numbers[:, 0]) > 90).any():
            raise InputError("X: need finite numbers, and latitudes between -90 and 90")
        pft = np.full(len(frame), UNKNOWN)
        if needs_pft or ("pft" in frame and not self.model.endswith("_free")):
            codes, labels = pd.factorize(frame["pft"], use_na_sentinel=False)
            found = [scheme.find(str(label)) for label in labels]
            if None in found:
                raise InputError(f"X: {labels[found.index(None)]!r} is not a PFT of the scheme")
            pft = np.array(found)[codes]
        species = pd.factorize(frame.get("species", np.full(len(frame), np.nan)))[0]
        position = cell_centres(numbers[:, 0], numbers[:, 1], self.cell_size)
        return TrainingData(
            traits=("y",),
            log_scale=(self.distribution == "lognormal",),
            values=values[:, None],
            lat=numbers[:, 0],
            lon=numbers[:, 1],
            cell=np.unique(position[:, 0] + 1j * position[:, 1], return_inverse=True)[1],
            pft=pft,
            species=species,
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


def _as_frame(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    return pd.DataFrame(np.asarray(X)).rename(columns={0: "lat", 1: "lon"})
