"""The general model's broad bands, and its equations for each range of wavelengths."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np

from leafscape.spectra.pretreat.kernels.pretreatments import bands_between, covered, fill_gaps, snv
from leafscape.stats.labels import Label
from leafscape.stats.pca import Components

SPACING = 10.0  # nm
CENTRES = np.arange(510.0, 2391.0, SPACING)
# Bands this broad look alike through any field spectrometer.
BAND_SD = 16 / 2.355  # nm
WIDEST_GAP = 20.0  # nm
DARKEST = 0.003
# Added before the logarithm, so that stray light in the darkest bands weighs little.
PEDESTAL = 0.02
# Of the water band at 1450 nm, against 1640 nm. Ground leaves and soils stay below it.
LEAST_WATER_DEPTH = 0.2
_WET, _SHOULDER = np.searchsorted(CENTRES, [1450, 1640])
_BANDS_PER_PRODUCT = 16
_ROWS_AT_ONCE = 128  # few enough to stay in the cache
_TRAIT_UNITS = "those of each trait"


def broad_bands(spectra: np.ndarray, wavelengths: np.ndarray) -> np.ndarray:
    """Reflectance through the model's Gaussian bands, with NaN in those that a spectrum lacks."""
    blocks, lacking = _band_weights(np.asarray(wavelengths, dtype=float).tobytes())
    bands = np.empty((len(spectra), len(CENTRES)))
    span = slice(blocks[0][0].start, blocks[-1][0].stop)
    for start in range(0, len(spectra), _ROWS_AT_ONCE):
        some, means = spectra[start : start + _ROWS_AT_ONCE], bands[start : start + _ROWS_AT_ONCE]
        is_whole = some[:, span].min() > 0
        for inputs, outputs, weights in blocks:
            if is_whole or some[:, inputs].min() > 0:
                np.matmul(some[:, inputs], weights, out=means[:, outputs])
            else:
                means[:, outputs] = _means_with_gaps(some[:, inputs], wavelengths[inputs], weights)
    bands[:, lacking] = np.nan
    return np.maximum(bands, DARKEST, out=bands)


def _means_with_gaps(spectra: np.ndarray, grid: np.ndarray, weights: np.ndarray) -> np.ndarray:
    # Laboratories and instruments write zero where they have no reading.
    spectra = fill_gaps(np.where(spectra == 0, np.nan, spectra), grid, WIDEST_GAP)
    missing = ~np.isfinite(spectra)
    known = 1 - missing @ weights
    return np.where(missing, 0, spectra) @ weights / np.where(known > 0.9, known, np.nan)


@lru_cache(maxsize=8)
def _band_weights(grid: bytes) -> tuple[list[tuple[slice, slice, np.ndarray]], np.ndarray]:
    """Each band's integral over the interpolated spectrum, in dense blocks that BLAS is quick on.

    Also lists the bands that the grid does not cover.
    """
    wavelengths = np.frombuffer(grid)
    offsets = np.arange(-2 * SPACING, 2 * SPACING + 0.1, 0.25)
    nodes = CENTRES[:, None] + offsets
    inside = covered(wavelengths, nodes.ravel()).reshape(nodes.shape)
    height = np.exp(-0.5 * (offsets / BAND_SD) ** 2) * inside
    height /= np.maximum(height.sum(axis=1, keepdims=True), 1e-300)
    position = np.interp(nodes, wavelengths, np.arange(len(wavelengths)))
    left = np.minimum(position.astype(int), len(wavelengths) - 2)
    weights, band = np.zeros((len(wavelengths), len(CENTRES))), np.arange(len(CENTRES))[:, None]
    np.add.at(weights, (left, band), height * (left + 1 - position))
    np.add.at(weights, (left + 1, band), height * (position - left))
    blocks = []
    for start in range(0, len(CENTRES), _BANDS_PER_PRODUCT):
        outputs = slice(start, start + _BANDS_PER_PRODUCT)
        inputs = slice(left[outputs].min(), left[outputs].max() + 2)
        blocks.append((inputs, outputs, weights[inputs, outputs].copy()))
    return blocks, np.flatnonzero(~inside[:, np.abs(offsets) <= SPACING / 2].all(axis=1))


def bands_within(low: float, high: float) -> slice:
    """The broad bands that a spectrum from ``low`` to ``high`` nm has."""
    return bands_between(CENTRES, low + SPACING, high - SPACING)


def forms(bands: np.ndarray) -> list[np.ndarray]:
    """What the equations are linear in: reflectance, its logarithm, and the SNV of its root."""
    return [bands, np.log(bands + PEDESTAL), snv(np.sqrt(bands))]


def water_depth(bands: np.ndarray) -> np.ndarray:
    """The share of light that water takes at 1450 nm."""
    return 1 - bands[:, _WET] / bands[:, _SHOULDER]


@dataclass(frozen=True)
class Equations:
    """The square root of each trait, from the broad bands between ``low`` and ``high`` nm."""

    low: float
    high: float
    centres: Annotated[
        np.ndarray, Label("wavelength", long_name="centre of the band", units="nm", coordinate=True)
    ]
    intercepts: Annotated[np.ndarray, Label("general_trait", long_name="intercept")]
    coefficients: Annotated[
        np.ndarray,
        Label("form", "wavelength", "general_trait", long_name="of R, ln(R + 0.02), SNV(sqrt R)"),
    ]
    widths: Annotated[
        np.ndarray, Label("general_trait", long_name="95% half-width over the prediction's root")
    ]
    rmse: Annotated[
        np.ndarray,
        Label(
            "general_trait", long_name="geometric mean over campaigns left out", units=_TRAIT_UNITS
        ),
    ]
    leaves: Components  # of the root of reflectance
    limits: Annotated[np.ndarray, Label("distance", long_name="limits of T2 and Q")]

    @property
    def bands(self) -> slice:
        """Which of the broad bands these equations read."""
        return bands_within(self.low, self.high)

    def predict(self, bands: np.ndarray) -> np.ndarray:
        """The traits of spectra that have been cut to ``self.bands``: (rows, traits)."""
        roots = sum(map(np.matmul, forms(bands), self.coefficients)) + self.intercepts
        return np.maximum(roots, 0) ** 2


@dataclass(frozen=True)
class Agreement:
    """How the logarithm of a prediction follows that of the truth, in campaigns left out."""

    samples: int
    campaigns: int
    r2: float
    centre: float  # of the truth
    level: float  # of the predictions
    slope: float
    slope_se: float
    own_sd: float
    campaign_sd: float


@dataclass(frozen=True)
class Estimates:
    """For each spectrum: (rows, traits), but ``distances`` is T2 and Q over their limits."""

    predicted: np.ndarray
    half_widths: np.ndarray
    distances: np.ndarray
    equations: np.ndarray  # which ones it was given to; -1 if it covers the range of none
    is_fresh: np.ndarray


@dataclass(frozen=True)
class GeneralModel:
    """Equations for several ranges of wavelengths, the most accurate first."""

    traits: list[str]
    units: list[str]
    equations: list[Equations]
    agreement: list[Agreement]
    covariance: Annotated[
        np.ndarray, Label("band", "other_band", long_name="of ln(R + 0.02) in the training leaves")
    ]

    def estimate(self, bands: np.ndarray) -> Estimates:
        """Give each spectrum to the best equations that it has the bands for, if it is a leaf's."""
        predicted, half_widths = np.full((2, len(bands), len(self.traits)), np.nan)
        distances, chosen = np.full((len(bands), 2), np.nan), np.full(len(bands), -1)
        for start in range(0, len(bands), 2 * _ROWS_AT_ONCE):
            waiting = np.arange(start, min(start + 2 * _ROWS_AT_ONCE, len(bands)))
            for number, equations in enumerate(self.equations):
                own = bands[waiting, equations.bands]
                whole = np.isfinite(own.sum(axis=1))
                rows, waiting, own = waiting[whole], waiting[~whole], own[whole]
                chosen[rows], predicted[rows] = number, equations.predict(own)
                half_widths[rows] = equations.widths * np.sqrt(predicted[rows])
                distances[rows] = np.transpose(equations.leaves.distances(np.sqrt(own)))
                distances[rows] /= equations.limits
                if not len(waiting):
                    break
        # Both distances are squares, and errors grow in step with their roots.
        half_widths *= np.sqrt(distances.max(axis=1, keepdims=True).clip(1))
        is_fresh = water_depth(bands) >= LEAST_WATER_DEPTH
        predicted[~is_fresh] = half_widths[~is_fresh] = np.nan
        return Estimates(predicted, half_widths, distances, chosen, is_fresh)
