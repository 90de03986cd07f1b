"""The fitted form of LM-WEVC: placing new samples in clusters, and predicting them there."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io import cells, files
from leafscape.spectra.library.store import as_texts
from leafscape.spectra.models.kernels.cluster_models import (
    ClusterModel,
    model_inputs,
    predict_clusters,
)
from leafscape.spectra.models.kernels.clusters import Partition
from leafscape.spectra.models.kernels.scales import Scale, Wavelengths

Columns = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Variable:
    """How to get one number for each sample. A circular ``source`` gives a sine and a cosine.

    The source is a column, or a layer of ``raster``; ``columns`` are what the library must have.
    """

    name: str
    source: str
    columns: list[str]
    raster: str = ""
    kind: str = "numeric"
    period: float = 0.0
    flat_code: bool = False
    categories: list[str] = field(default_factory=list)

    def read(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """The source as it is stored."""
        if not self.raster:
            return columns[self.source]
        lat, lon = (_numbers(name, columns[name]) for name in self.columns)
        return _sample(self.raster, self.source, lat, lon)

    def encode(self, stored: np.ndarray) -> np.ndarray:
        """Floats, NaN where missing or of an unknown category."""
        if self.kind == "categorical":
            position = pd.Index(self.categories, dtype=object).get_indexer(category_names(stored))
            return np.where(position < 0, np.nan, position)
        numbers = _numbers(self.source, stored)
        if self.kind == "numeric":
            return numbers
        wave = np.sin if self.kind == "sine" else np.cos
        # Rounding keeps ties: the cosines of 10 and 350 degrees are one value.
        values = wave(2 * np.pi * numbers / self.period).round(12)
        return np.where(self.flat_code & (numbers == -1), 0.0, values)


@dataclass(frozen=True)
class Placement:
    """The variables that place a sample in a cluster. With none, there are no clusters."""

    variables: list[Variable]
    partition: Partition | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that a library needs for its samples to be placed."""
        return sorted({column for variable in self.variables for column in variable.columns})

    def place(self, columns: Columns, count: int) -> np.ndarray:
        """The cluster of each of ``count`` samples, or -1 where the global model has to serve."""
        if self.partition is None:
            return np.full(count, -1)
        values = np.column_stack([own.encode(own.read(columns)) for own in self.variables])
        return self.partition.labels(values, training=False)

    def check(self) -> None:
        """Refuse to predict if a raster that the model reads has gone."""
        for variable in self.variables:
            if variable.raster and not files.exists(variable.raster):
                raise InputError(
                    f"{variable.raster}: the model reads {variable.source} here, but it is not "
                    f"found. Put it back, or calibrate again with `covariates` set to its new place"
                )


@dataclass(frozen=True)
class LocalPredictor:
    """A model for each cluster (None if it was too small), and last the global one."""

    KIND: ClassVar[str] = "lm_wevc"
    scale: ClassVar[Scale] = "linear"
    input: str
    wavelengths: Wavelengths
    models: list[ClusterModel | None]
    placement: Placement

    def predict(
        self, spectra: np.ndarray, wavelengths: np.ndarray, quantity: str, columns: Columns
    ) -> np.ndarray:
        """Predict each sample with its cluster's model."""
        inputs = model_inputs(self.input, spectra, wavelengths, quantity)[0]
        return predict_clusters(self.models, inputs, self.placement.place(columns, len(spectra)))


def category_names(stored: np.ndarray) -> np.ndarray:
    """Case and spacing do not make a new category."""
    spelling_of_row, spellings = pd.factorize(as_texts(stored))
    names = [" ".join(spelling.casefold().split()) for spelling in spellings]
    return np.array(names, dtype=object)[spelling_of_row]


def _numbers(column: str, stored: np.ndarray) -> np.ndarray:
    try:
        return cells.as_numbers(stored, set)
    except cells.CellError as error:
        raise InputError(f"column {column!r}: {error}") from None


def _sample(url: str, layer: str, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """The layer's values at these points; NaN in gaps, off the grid, or without coordinates."""
    from leafscape.io import rasters

    if np.any(np.abs(lat) > 90) or np.any(np.abs(lon) > 360):
        raise InputError(
            f"{files.redact(url)} cannot be read at the samples: their latitudes and longitudes "
            f"must be in degrees, within 90 and 360. Are the two columns swapped?"
        )
    placed, values = np.isfinite(lat + lon), np.full(len(lat), np.nan)
    one_band = rasters.is_image(url) and len(rasters.raster_variables(url)) == 1
    with rasters.open_raster(url, None if one_band else layer) as raster:
        values[placed] = raster.sample(lat[placed], lon[placed])[:, 0]
    return values
