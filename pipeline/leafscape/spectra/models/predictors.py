"""The fitted forms of plain PLS and of the automatic search."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from leafscape.spectra.models.kernels.members import Branch, Reference
from leafscape.spectra.models.kernels.scales import TRAIT_UNITS, Scale, Wavelengths
from leafscape.spectra.models.local import Columns, Placement
from leafscape.spectra.pretreat.kernels.recipes import pretreat
from leafscape.stats.labels import Label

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
