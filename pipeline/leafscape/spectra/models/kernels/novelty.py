"""Flags for spectra that are unlike those of a calibration set."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from leafscape.stats.labels import Label
from leafscape.stats.pca import Components, fit_components

_MOST_BINS = 200
_MOST_COMPONENTS = 15
_SAMPLES_PER_COMPONENT = 10
_VARIANCE_KEPT = 0.9995
_NORMAL_MAD = 0.6745


@dataclass(frozen=True)
class Screen:
    """Principal components of the calibration spectra, and the limits of T2 and Q."""

    components: Components
    limits: Annotated[np.ndarray, Label("distance", long_name="limits of T2 and Q")]

    def distances(self, spectra: np.ndarray) -> np.ndarray:
        """T2 and Q as multiples of their limits, (samples, 2). Above 1 is an outlier."""
        return np.column_stack(self.components.distances(_binned(spectra))) / self.limits


def fit_screen(spectra: np.ndarray, folds: np.ndarray) -> tuple[Screen, np.ndarray]:
    """Fit a screen, and give each spectrum's distances from the folds that it is not in.

    The limits come from those held-out distances. Textbook limits assume independent normal
    spectra, and flag much of any new site.
    """
    binned = _binned(spectra)
    components = fit_components(binned, _VARIANCE_KEPT)
    most = min(_MOST_COMPONENTS, len(binned) // _SAMPLES_PER_COMPONENT, binned.shape[1] - 1)
    count = max(1, min(most, len(components.variances)))
    distances = np.empty((len(binned), 2))
    for fold in np.unique(folds):
        rows = folds == fold
        distances[rows] = np.transpose(fit_components(binned[~rows], count).distances(binned[rows]))
    rounding = 1e-14 * float(components.mean @ components.mean) + 1e-300
    limits = np.array([_fence(np.maximum(column, rounding)) for column in distances.T])
    return Screen(components.leading(count), limits), distances / limits


def _fence(distances: np.ndarray) -> float:
    """Three robust SDs above the median logarithm, kept near the upper end of what was seen."""
    logs = np.log(distances)
    spread = np.median(np.abs(logs - np.median(logs))) / _NORMAL_MAD
    usual, extreme = np.quantile(distances, [0.95, 0.99])
    return float(np.clip(np.exp(np.median(logs) + 3 * spread), 1.01 * usual, 1.5 * extreme))


def _binned(spectra: np.ndarray) -> np.ndarray:
    """Means of neighbouring bands, which keep the shape and lose most of the noise."""
    starts = np.arange(0, spectra.shape[1], -(-spectra.shape[1] // _MOST_BINS))
    return np.add.reduceat(spectra, starts, axis=1) / np.diff(starts, append=spectra.shape[1])
