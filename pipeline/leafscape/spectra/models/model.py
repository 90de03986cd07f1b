"""A trait's model with its whole recipe, and model.zarr, which holds one for each trait."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import xarray as xr

from leafscape.io import stores
from leafscape.io.models import from_dataset, to_dataset
from leafscape.spectra.models.kernels.intervals import half_widths, interval_ends
from leafscape.spectra.models.kernels.novelty import Screen
from leafscape.spectra.models.kernels.scales import TRAIT_UNITS, Scale, Wavelengths
from leafscape.spectra.models.local import Columns, LocalPredictor
from leafscape.spectra.models.predictors import Ensemble, PlsPredictor
from leafscape.spectra.pretreat.kernels import detectors, pretreatments
from leafscape.stats.labels import Label

KIND = "model"
STORE = "model.zarr"
WIDEST_GAP = 20.0  # nm: anything wider could hide an absorption feature
_SAME_SPECTRUM = 1e-6

Predictor = PlsPredictor | Ensemble | LocalPredictor


@dataclass(frozen=True)
class Fingerprints:
    """The trait and T2 of each sample that a model was fitted to, whatever its label."""

    observed: Annotated[np.ndarray, Label("row", units=TRAIT_UNITS, long_name="laboratory value")]
    t2_ratio: Annotated[np.ndarray, Label("row", long_name="T2 over its limit")]

    def holds(self, observed: np.ndarray, t2_ratio: np.ndarray) -> np.ndarray:
        """Mark the samples that have the trait and spectrum of a calibration sample."""
        known = np.sort(self.observed + 1j * self.t2_ratio)
        wanted = observed + 1j * t2_ratio * (1 - _SAME_SPECTRUM)
        nearest = known[np.searchsorted(known, wanted).clip(max=len(known) - 1)]
        close = np.abs(nearest.imag - t2_ratio) <= _SAME_SPECTRUM * t2_ratio
        return close & (nearest.real == observed)


@dataclass(frozen=True)
class Samples:
    """Calibration samples, spread over the groups, to judge new spectra by and to refit with."""

    spectra: Annotated[np.ndarray, Label("row", "wavelength", long_name="calibration spectra")]
    observed: Annotated[np.ndarray, Label("row", units=TRAIT_UNITS, long_name="laboratory value")]
    predicted: Annotated[
        np.ndarray, Label("row", units=TRAIT_UNITS, long_name="out-of-fold prediction")
    ]
    group: Annotated[np.ndarray, Label("row", long_name="group that was held out whole")]


@dataclass(frozen=True)
class TraitModel:
    """All that predicting one trait needs. It reads ``quantity`` at ``wavelengths``."""

    trait: str
    units: str
    model: str  # its name in scores.csv
    quantity: str
    wavelengths: Wavelengths
    seams: list[float]  # where the steps between detectors were removed, in nm
    typical: Annotated[np.ndarray, Label("wavelength", long_name="mean calibration spectrum")]
    predictor: Predictor
    floor: float | None  # the least prediction of a trait that is never negative
    widths: Annotated[
        np.ndarray,
        Label("pair", "knot", units=TRAIT_UNITS, long_name="predictions, and their half-intervals"),
    ]
    screen: Screen
    scores: dict[str, float]
    fingerprints: Fingerprints
    samples: Samples | None

    @property
    def scale(self) -> Scale:
        """The scale on which the trait was fitted."""
        return self.predictor.scale

    @property
    def columns(self) -> list[str]:
        """The columns that a library needs beside its spectra."""
        return self.predictor.placement.columns

    @property
    def rasters(self) -> list[str]:
        """The rasters that predicting reads."""
        return [own.raster for own in self.predictor.placement.variables if own.raster]

    @property
    def half_width(self) -> float:
        """Half the width of the interval in the middle of the calibration's range."""
        return float(np.median(self.widths[1]))

    def prepare(self, spectra: np.ndarray, wavelengths: np.ndarray, quantity: str) -> np.ndarray:
        """Scans as the model reads them: see :func:`prepare`."""
        if seams := [seam for seam in self.seams if detectors.is_inside(wavelengths, seam)]:
            spectra = detectors.remove_steps(spectra, wavelengths, seams, quantity)
        wanted = (self.wavelengths, self.quantity, self.typical)
        return prepare(spectra, wavelengths, quantity, *wanted)

    def predict(self, prepared: np.ndarray, columns: Columns | None = None) -> np.ndarray:
        """Predict from prepared spectra that have no gaps."""
        predicted = self.predictor.predict(prepared, self.wavelengths, self.quantity, columns or {})
        return predicted if self.floor is None else np.maximum(predicted, self.floor)

    def unfamiliar(self, columns: Columns) -> np.ndarray | bool:
        """Mark the samples that lack a variable, or are of a category unseen in training."""
        if not self.columns:
            return False
        return self.predictor.placement.place(columns, len(columns[self.columns[0]])) < 0

    def interval(self, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the 95% interval for a sample from a new group."""
        return interval_ends(predicted, half_widths(self.widths, predicted), self.floor)


def prepare(
    spectra: np.ndarray,
    given: np.ndarray,
    given_quantity: str,
    wavelengths: np.ndarray,
    quantity: str,
    typical: np.ndarray | None = None,
) -> np.ndarray:
    """Bring spectra to these wavelengths and this quantity. Gaps wider than 20 nm stay NaN.

    Interpolation flattens every spectrum's peaks alike, which biases a model. The detail that it
    would take from the spectrum ``typical`` is therefore put back.
    """
    if not spectra.min(initial=1) > 0:
        if given_quantity == "reflectance":
            # Laboratories and instruments write zero where they have no reading.
            blank = (spectra == 0) | ~(spectra > 0).any(axis=1, keepdims=True)
            spectra = np.where(blank, np.nan, spectra)
        spectra = pretreatments.fill_gaps(spectra, given, WIDEST_GAP)
    bands = pretreatments.bands_between(given, wavelengths[0], wavelengths[-1])
    if np.array_equal(given[bands], wavelengths):
        spectra = spectra[:, bands]
    else:
        spectra = pretreatments.resample(spectra, given, wavelengths)
        if typical is not None:
            typical = pretreatments.convert(typical[None], wavelengths, quantity, given_quantity)[0]
            if np.isfinite(typical).all():
                spectra += pretreatments.lost_detail(typical, wavelengths, given)
    return pretreatments.convert(spectra, wavelengths, given_quantity, quantity)


@dataclass(frozen=True)
class _Stored:
    models: dict[str, TraitModel]


def model_dataset(models: Sequence[TraitModel], evidence: xr.Dataset) -> xr.Dataset:
    """The contents of model.zarr: the models, beside the out-of-fold predictions behind them."""
    first = models[0].wavelengths
    wavelength = xr.Variable("wavelength", first, {"units": "nm", "long_name": "wavelength"})
    stored = to_dataset(_Stored({m.trait: m for m in models}), {"wavelength": wavelength})
    dataset = evidence.merge(stored, combine_attrs="no_conflicts")
    if len(units := {model.units for model in models}) == 1 and (unit := units.pop()):
        for variable in dataset.variables.values():
            if variable.attrs.get("units") == TRAIT_UNITS:
                variable.attrs["units"] = unit
    return dataset


def read_models(source: str | xr.Dataset) -> list[TraitModel]:
    """The models of a dataset, of a store, or of the folder of its step or job."""
    dataset = source if isinstance(source, xr.Dataset) else stores.open_store(source, KIND)
    return list(from_dataset(dataset, _Stored).models.values())
