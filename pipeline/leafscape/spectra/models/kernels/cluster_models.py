"""The fitted model inside one cluster of LM-WEVC: small networks, or PLS."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from leafscape.spectra.models.kernels.scales import TRAIT_UNITS
from leafscape.spectra.pretreat.kernels.pretreatments import convert, remove_continuum
from leafscape.stats.labels import Label

Bands = Annotated[np.ndarray, Label("input", long_name="positions of the most important bands")]


@dataclass(frozen=True)
class Networks:
    """Restarts of one network, on standardised inputs and output."""

    weights: Annotated[np.ndarray, Label("restart", "weight", long_name="network weights")]
    centre: Annotated[np.ndarray, Label("input", long_name="training mean of each input")]
    spread: Annotated[np.ndarray, Label("input", long_name="training SD of each input")]
    level: float
    scale: float

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """The mean prediction of the restarts."""
        outputs = forward(self.weights, design_of(inputs, self.centre, self.spread))[1]
        return self.level + self.scale * outputs.mean(axis=0)


def design_of(inputs: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Standardised inputs, and a constant."""
    return np.column_stack([(inputs - centre) / spread, np.ones(len(inputs))])


def layers(weights: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The weights into and out of the hidden units. The last weight is the output's offset."""
    hidden = (weights.shape[1] - 1) // (width + 1)
    return weights[:, : width * hidden].reshape(-1, width, hidden), weights[:, width * hidden : -1]


def forward(weights: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each restart's hidden units and outputs."""
    into, out_of = layers(weights, design.shape[1])
    units = np.tanh(design @ into)
    return units, (units @ out_of[:, :, None])[:, :, 0] + weights[:, -1:]


@dataclass(frozen=True)
class ClusterNetworks:
    """Networks on a few bands."""

    KIND: ClassVar[str] = "networks"
    bands: Bands
    networks: Networks

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Predict from all bands of the model's input."""
        return self.networks.predict(inputs[:, self.bands])


@dataclass(frozen=True)
class ClusterPls:
    """PLS on every band."""

    KIND: ClassVar[str] = "pls"
    bands: Bands
    coefficients: Annotated[
        np.ndarray, Label("wavelength", units=TRAIT_UNITS, long_name="PLS coefficient")
    ]
    intercept: float

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Predict from all bands of the model's input."""
        return inputs @ self.coefficients + self.intercept


ClusterModel = ClusterNetworks | ClusterPls


def model_inputs(
    kind: str, spectra: np.ndarray, wavelengths: np.ndarray, quantity: str
) -> tuple[np.ndarray, np.ndarray]:
    """``reflectance``, ``continuum_removed`` or its first difference, with their wavelengths."""
    values = convert(spectra, wavelengths, quantity, "reflectance")
    if kind != "reflectance":
        values = remove_continuum(values, wavelengths)
    if kind == "derivative":
        return np.diff(values, axis=1) / np.diff(wavelengths), wavelengths[:-1]
    return values, wavelengths


def predict_clusters(
    models: Sequence[ClusterModel | None], inputs: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Apply each cluster's model. The last is the global one, for label -1 and for any None."""
    predicted = np.empty(len(inputs))
    for label in np.unique(labels):
        if model := models[label] or models[-1]:
            predicted[labels == label] = model.predict(inputs[labels == label])
    return predicted
