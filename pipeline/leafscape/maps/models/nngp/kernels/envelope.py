"""Keeping a regression from extrapolating."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from leafscape.stats.labels import Label


@dataclass(frozen=True)
class Envelope:
    """The covariates' training range: a box, cut by the ellipsoid that holds every record."""

    low: Annotated[np.ndarray, Label("covariate", long_name="least standardised value")]
    high: Annotated[np.ndarray, Label("covariate", long_name="largest standardised value")]
    centre: Annotated[np.ndarray, Label("covariate", long_name="mean standardised value")]
    whitening: Annotated[np.ndarray, Label("covariate", "main_axis", long_name="axes of the range")]
    radius: float

    @classmethod
    def around(cls, covariates: np.ndarray) -> Self:
        """Enclose standardised covariates, (record, covariate)."""
        centre = covariates.mean(axis=0)
        offsets = covariates - centre
        variances, axes = np.linalg.eigh(offsets.T @ offsets / len(offsets))
        whitening = axes / np.sqrt(variances.clip(0) + 1e-3)
        whitened = offsets @ whitening
        radius = float(np.sqrt(np.einsum("ij,ij->i", whitened, whitened).max()))
        return cls(covariates.min(axis=0), covariates.max(axis=0), centre, whitening, radius)

    def hold(self, covariates: np.ndarray) -> np.ndarray:
        """Move the points that lie outside to the edge, continuously."""
        offsets = covariates.clip(self.low, self.high) - self.centre
        distance = np.linalg.norm(offsets @ self.whitening, axis=1, keepdims=True)
        return self.centre + offsets * np.minimum(1, self.radius / np.maximum(distance, 1e-12))
