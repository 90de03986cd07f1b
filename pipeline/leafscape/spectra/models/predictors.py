"""The fitted forms of plain PLS and of the automatic search."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from leafscape.spectra.models.kernels.scales import TRAIT_UNITS, Scale, Wavelengths, from_scale
from leafscape.spectra.models.local import Columns, Placement
from leafscape.spectra.pretreat.kernels.recipes import pretreat
from leafscape.stats.labels import Label

Reference = Annotated[
    np.ndarray | None, Label("reference_band", long_name="mean spectrum that msc corrects to")
]
NEIGHBOURS = 120
_QUERIES_AT_ONCE = 1000


@dataclass(frozen=True)
class PlsPredictor:
    """A recipe, and coefficients for the bands that it gives."""

    KIND: ClassVar[str] = "pls"
    placement: ClassVar[Placement] = Placement([])
    scale: ClassVar[Scale] = "linear"
    recipe: str
    factors: int
    wavelengths: Wavelengths
    reference: Reference
    coefficients: Annotated[
        np.ndarray, Label("wavelength", units=TRAIT_UNITS, long_name="PLS coefficient")
    ]
    intercept: Annotated[float, Label(units=TRAIT_UNITS, long_name="PLS intercept")]
    vip: Annotated[np.ndarray, Label("wavelength", long_name="importance in the projection")]

    def predict(
        self, spectra: np.ndarray, wavelengths: np.ndarray, quantity: str, columns: Columns
    ) -> np.ndarray:
        """Pretreat the spectra and apply the coefficients."""
        treated = pretreat(self.recipe, spectra, wavelengths, quantity, self.reference)
        return treated.spectra @ self.coefficients + self.intercept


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
class NeighbourMember:
    """Locally weighted PLS on each spectrum's nearest stored spectra."""

    KIND: ClassVar[str] = "locally_weighted"
    scale: ClassVar[Scale] = "linear"
    weight: float
    factors: int
    observed: Annotated[np.ndarray, Label("row", units=TRAIT_UNITS, long_name="laboratory value")]


Member = LinearMember | KernelMember | NeighbourMember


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
            if isinstance(member, LinearMember):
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


@dataclass(frozen=True)
class Ensemble:
    """A weighted average of members, each held within ``limits`` lest a wild one spoil it."""

    KIND: ClassVar[str] = "auto"
    branches: list[Branch]
    limits: tuple[float, float]
    placement: Placement

    @property
    def scale(self) -> Scale:
        """The scale that has most weight among the members."""
        members = [member for branch in self.branches for member in branch.members]
        scales = [member.scale for member in members]
        return max(scales, key=lambda scale: sum(m.weight for m in members if m.scale == scale))

    def predict(
        self, spectra: np.ndarray, wavelengths: np.ndarray, quantity: str, columns: Columns
    ) -> np.ndarray:
        """Average the members."""
        return self.average(
            spectra, wavelengths, quantity, self.placement.place(columns, len(spectra))
        )

    def average(
        self, spectra: np.ndarray, wavelengths: np.ndarray, quantity: str, clusters: np.ndarray
    ) -> np.ndarray:
        """As :meth:`predict`, for samples whose clusters are known."""
        total = np.zeros(len(spectra))
        for start in range(0, len(spectra), _QUERIES_AT_ONCE):
            rows = slice(start, start + _QUERIES_AT_ONCE)
            for own in self.branches:
                treated = pretreat(own.recipe, spectra[rows], wavelengths, quantity, own.reference)
                predicted = own.predict(treated.spectra, clusters[rows]).clip(*self.limits)
                total[rows] += [member.weight for member in own.members] @ predicted
        return total


def squared_distances(products: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """From the inner products of two sets of points, and each set's squared lengths."""
    distances = products * -2.0
    distances += rows[:, None]
    distances += columns
    return np.maximum(distances, 0, out=distances)
