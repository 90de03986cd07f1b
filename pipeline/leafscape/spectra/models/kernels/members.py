"""The fitted models that the automatic search averages."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from leafscape.spectra.models.kernels.scales import TRAIT_UNITS, Scale, Wavelengths, from_scale
from leafscape.stats.elementary import cos
from leafscape.stats.labels import Label

Reference = Annotated[
    np.ndarray | None, Label("reference_band", long_name="mean spectrum that msc corrects to")
]
NEIGHBOURS = 120


@dataclass(frozen=True)
class LinearMember:
    """An equation for each cluster of LM-WEVC, if any, and last the one for all other samples."""

    KIND: ClassVar[str] = "linear"
    weight: float
    scale: Scale
    coefficients: Annotated[
        np.ndarray, Label("equation", "wavelength", long_name="coefficient, on the member's scale")
    ]
    intercepts: list[float]

    def predict(self, treated: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        """Predictions on the member's scale."""
        equation = np.minimum(clusters, len(self.intercepts) - 1)
        return (treated @ self.coefficients.T + self.intercepts)[np.arange(len(treated)), equation]


@dataclass(frozen=True)
class KernelMember:
    """Kernel ridge regression, with the kernel exp(-squared distance / ``width``)."""

    KIND: ClassVar[str] = "kernel"
    weight: float
    scale: Scale
    width: float
    intercept: float
    dual: Annotated[np.ndarray, Label("row", long_name="weight of each stored spectrum's kernel")]


@dataclass(frozen=True)
class FourierMember:
    """Ridge regression on the bands and on random cosines of them, which stand in for a kernel."""

    KIND: ClassVar[str] = "fourier"
    weight: float
    scale: Scale
    intercept: float
    coefficients: Annotated[
        np.ndarray, Label("wavelength", long_name="coefficient, on the member's scale")
    ]
    frequencies: Annotated[np.ndarray, Label("wavelength", "cosine", long_name="frequency")]
    phases: Annotated[np.ndarray, Label("cosine", units="rad", long_name="phase")]
    amplitudes: Annotated[np.ndarray, Label("cosine", long_name="amplitude, on the member's scale")]

    def predict(self, treated: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        """Predictions on the member's scale."""
        waves = cos(treated @ self.frequencies + self.phases)
        return treated @ self.coefficients + waves @ self.amplitudes + self.intercept


@dataclass(frozen=True)
class NeighbourMember:
    """Locally weighted PLS on each spectrum's nearest stored spectra, as 0.1.0 fitted it."""

    KIND: ClassVar[str] = "locally_weighted"
    scale: ClassVar[Scale] = "linear"
    weight: float
    factors: int
    observed: Annotated[np.ndarray, Label("row", units=TRAIT_UNITS, long_name="laboratory value")]


Member = LinearMember | KernelMember | FourierMember | NeighbourMember


@dataclass(frozen=True)
class Branch:
    """The members of an average that share a recipe, and the spectra that they compare with."""

    recipe: str
    wavelengths: Wavelengths
    reference: Reference
    spectra: Annotated[
        np.ndarray | None, Label("row", "wavelength", long_name="pretreated calibration spectra")
    ]
    members: list[Member]

    def predict(self, treated: np.ndarray, clusters: np.ndarray) -> np.ndarray:
        """Each member's predictions in the trait's units: (members, samples)."""
        if self.spectra is not None:
            centre = self.spectra.mean(axis=0)  # for precision only
            own, queries = self.spectra - centre, treated - centre
            products = queries @ own.T
            distances = squared_distances(
                products, np.vecdot(queries, queries), np.vecdot(own, own)
            )
        predicted = np.empty((len(self.members), len(treated)))
        kernels: dict[float, np.ndarray] = {}
        for values, member in zip(predicted, self.members, strict=True):
            if isinstance(member, LinearMember | FourierMember):
                values[:] = member.predict(treated, clusters)
            elif isinstance(member, KernelMember):
                if member.width not in kernels:
                    kernels[member.width] = np.exp(distances / -member.width)
                values[:] = kernels[member.width] @ member.dual + member.intercept
            else:
                from leafscape.spectra.models.kernels.local_pls import local_pls

                fit = (member.observed, NEIGHBOURS, member.factors)
                values[:] = local_pls(own @ own.T, products, distances, *fit)[:, -1]
            values[:] = from_scale(values, member.scale)
        return predicted


def squared_distances(products: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """From the inner products of two sets of points, and each set's squared lengths."""
    distances = products * -2.0
    distances += rows[:, None]
    distances += columns
    return np.maximum(distances, 0, out=distances)
