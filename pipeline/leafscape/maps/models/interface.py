"""What every map model takes and gives.

Values, means and variances are on the model's scale: the natural log of a log-normal trait, and
the trait itself for a normal one. PFTs are positions, from 0, in the PFT scheme.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Annotated, Any, Protocol, Self

import numpy as np
import pandas as pd

from leafscape.engine.runner import Runner
from leafscape.stats.labels import Label

LEVELS = ("free", "broad", "narrow")  # the paper's three classifications of PFTs
ALL_PLANTS = "all plants"


@dataclass(frozen=True)
class TrainingData:
    """Trait records, one row for each species at each site."""

    traits: tuple[str, ...]
    log_scale: tuple[bool, ...]  # by trait: whether `values` holds its log
    values: Annotated[np.ndarray, Label("record", "trait", long_name="value on the model's scale")]
    lat: Annotated[np.ndarray, Label("record", long_name="latitude", units="degrees_north")]
    lon: Annotated[np.ndarray, Label("record", long_name="longitude", units="degrees_east")]
    cell: Annotated[np.ndarray, Label("record", long_name="number shared by a cell's records")]
    pft: Annotated[np.ndarray, Label("record", long_name="position among the PFTs, or -1")]
    species: Annotated[np.ndarray, Label("record", long_name="position among the species, or -1")]
    covariates: Annotated[
        np.ndarray, Label("record", "covariate", long_name="covariates, each in its own units")
    ]
    covariate_names: tuple[str, ...]
    pft_names: tuple[str, ...]
    pft_group: Annotated[np.ndarray, Label("pft", long_name="position among the broad groups")]
    group_names: tuple[str, ...]
    # A predicted record is truth + error_sd * e + bias_loading * b[bias_source], where e is its
    # own standard normal, and b one that it shares with the records of the same calibration.
    error_sd: Annotated[np.ndarray, Label("record", "trait", long_name="SD of its own error")]
    bias_loading: Annotated[np.ndarray, Label("record", "trait", long_name="SD of a shared bias")]
    bias_source: Annotated[np.ndarray, Label("record", "trait", long_name="calibration, or -1")]
    # If None, a cell lies at its first record.
    cell_position: Annotated[
        np.ndarray | None,
        Label("record", "lat_lon", long_name="latitude and longitude of its cell", units="degree"),
    ] = None
    site_error_sd: Annotated[
        np.ndarray | None, Label("record", "trait", long_name="SD of an error shared in its cell")
    ] = None
    cover: Annotated[
        np.ndarray | None, Label("record", "pft", long_name="share of its cell's vegetation")
    ] = None

    def __len__(self) -> int:
        return len(self.lat)

    def take(self, rows: np.ndarray) -> Self:
        """Keep these records, given by position or as a mask."""
        if rows.dtype == bool and rows.all():
            return self
        return self._indexed((*_BY_RECORD, *_BY_TRAIT), rows)

    def _indexed(self, names: Sequence[str], index: Any) -> Self:
        arrays = {name: getattr(self, name) for name in names}
        return replace(self, **{name: a[index] for name, a in arrays.items() if a is not None})

    def stated_variance(self) -> np.ndarray:
        """Sum each record's stated errors, as (record, trait); 0 for a laboratory value."""
        parts = (self.error_sd, self.bias_loading, self.site_error_sd)
        return reduce(np.add, (part**2 for part in parts if part is not None))

    def select(self, traits: Sequence[str]) -> Self:
        """Keep these traits, and the records that have at least one of them."""
        columns = [self.traits.index(trait) for trait in traits]
        narrowed = replace(
            self if tuple(traits) == self.traits else self._indexed(_BY_TRAIT, np.s_[:, columns]),
            traits=tuple(traits),
            log_scale=tuple(self.log_scale[column] for column in columns),
        )
        return narrowed.take(np.isfinite(narrowed.values).any(axis=1))

    def using(self, covariates: Sequence[str]) -> Self:
        """Keep these covariates, in this order."""
        if tuple(covariates) == self.covariate_names:
            return self
        columns = [self.covariate_names.index(name) for name in covariates]
        kept = self.covariates[:, columns]
        return replace(self, covariates=kept, covariate_names=tuple(covariates))

    def classes(self, level: str) -> tuple[np.ndarray, tuple[str, ...]]:
        """Give each PFT's class at one of the paper's levels, and the classes' names."""
        if level == "narrow":
            return np.arange(len(self.pft_names)), self.pft_names
        if level == "broad":
            return self.pft_group, self.group_names
        return np.zeros(len(self.pft_names), dtype=int), (ALL_PLANTS,)

    def distinct_points(self, by_pft: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Group records that every model predicts alike: each set's first, and each one's set."""
        columns = [self.lat, self.lon, self.cell, self.pft * by_pft, *self.covariates.T]
        sets = pd.factorize(
            pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), False)
        )[0]
        return np.unique(sets, return_index=True)[1], sets

    def points(self) -> "Points":
        """Give the records' places, each wholly covered by its record's PFT."""
        cover = np.eye(len(self.pft_names))[self.pft]
        return Points(self.lat, self.lon, self.covariates, cover, self.cell_position, self.cover)


_BY_RECORD = ("lat", "lon", "cell", "cell_position", "pft", "species", "covariates", "cover")
_BY_TRAIT = ("values", "error_sd", "site_error_sd", "bias_loading", "bias_source")


@dataclass(frozen=True)
class Points:
    """Places to predict at. A PFT is predicted where its cover is above zero."""

    lat: np.ndarray
    lon: np.ndarray
    covariates: np.ndarray  # (point, covariate), finite, ordered as in the training data
    cover: np.ndarray  # (point, PFT); each row sums to 1, or is all zero
    cell_position: np.ndarray | None = None  # for records, as in the training data
    # For records, whose `cover` only says which PFTs are wanted: the cover of their cell.
    vegetation: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Points":
        """Keep these points."""
        return replace(self, **{name: a[rows] for name, a in vars(self).items() if a is not None})


@dataclass(frozen=True)
class TraitPrediction:
    """One trait's normal predictive distributions: (point, PFT), NaN where cover is zero."""

    mean: np.ndarray
    mean_variance: np.ndarray  # uncertainty of `mean`, from every parameter and field
    within_variance: np.ndarray  # spread among the plants of one PFT in one pixel
    # (point,): variance of sum(cover * mean). If None, the PFTs' errors count as fully correlated.
    pixel_variance: np.ndarray | None = None
    pixel_se: np.ndarray | None = None  # (point,): exact SD of the pixel's mean, natural scale
    # What `mean_variance` would be with no record nearby. None for a model with no field.
    remote_variance: np.ndarray | None = None
    # The mean over plants on the natural scale, even where the PFT has no cover. May be None.
    pft_mean: np.ndarray | None = None
    # For scoring only, where the model has rules of its own: a best guess and a 95% interval on
    # the trait's natural scale. If None, they are the distribution's mean and quantiles.
    best_guess: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None


@dataclass(frozen=True)
class Layer:
    """A further variable of ``maps.zarr``, of dimensions (lat, lon) or (pft, lat, lon)."""

    units: str
    long_name: str
    by_pft: bool = False


@dataclass(frozen=True)
class Prediction:
    """Predictions by trait, and values for the layers that the fit declares."""

    traits: dict[str, TraitPrediction]
    layers: dict[str, np.ndarray] = field(default_factory=dict)  # (point,) or (point, PFT)


@dataclass(frozen=True)
class FitOptions:
    """Settings of a fit. Each model reads those that apply to it."""

    neighbours: int | None = None  # None: the model's own default
    shards: int | None = None  # None: chosen from the number of sites; never changes results
    seed: int = 0
    range_km: tuple[float, float] | None = None  # prior limits of a field's range
    effective_draws: int | None = None  # needed for convergence


class Fitted(Protocol):
    """A fitted model: a dataclass of labelled arrays, which predicts with no other data at hand.

    A joint fit also has ``layers()``, which declares as a dict of ``Layer`` the further layers
    that ``predict`` fills, ``derived()``, the same for the further log-normal traits that it
    predicts, and ``correlations()``, a dict of (long name, matrix).
    """

    @property
    def has_field(self) -> bool:
        """Whether records make the places near them more certain."""

    def predict(self, points: Points) -> Prediction:
        """Predict each point alone, so tiles do not matter, and sanely past the training range."""

    def diversity(self) -> np.ndarray:
        """Give the (trait, PFT) variance among the plants of one cell."""

    def posterior(self) -> pd.DataFrame:
        """Summarise parameters: trait, part, parameter, units, mean, lower, median, upper."""

    def diagnostics(self) -> pd.DataFrame:
        """Show convergence: trait, part, sites, records, rounds, draws, effective_draws, note."""


@dataclass(frozen=True)
class Model:
    """A way to fit. ``fit`` raises RunError rather than return a fit that has not converged."""

    summary: str
    fit: Callable[[TrainingData, FitOptions, Runner], Any]  # gives a Fitted
    joint: bool = False  # True: one fit gets every trait. False: each fit gets a single trait.
    needs_pft: bool = True  # False: it also gets the records of unknown PFT, as -1
    all_covariates: bool = False  # True: it gets them all, unless the job names its predictors
