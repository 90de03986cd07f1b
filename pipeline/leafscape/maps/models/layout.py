"""The variables of ``fit.zarr``."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from leafscape.maps.models.categorical import CategoricalFit
from leafscape.maps.models.forest import ForestFit
from leafscape.maps.models.interface import TrainingData
from leafscape.maps.models.nngp.regression import RegressionFit
from leafscape.maps.models.pooled.fitted import PooledFit
from leafscape.stats.labels import Label


@dataclass(frozen=True)
class Models:
    """What prediction needs: one pooled fit, or a fit for each trait."""

    pooled: PooledFit | None
    fit: dict[str, CategoricalFit | RegressionFit | ForestFit]
    columns: list[list[int]]


@dataclass(frozen=True)
class Contents(Models):
    """The models, and the records that they were fitted to."""

    training: TrainingData | None
    species: Annotated[list[str], Label("distinct_species", long_name="species")]
    variance_among_plants: Annotated[
        np.ndarray,
        Label("trait", "pft", long_name="variance within a PFT and cell, on the model's scale"),
    ]
