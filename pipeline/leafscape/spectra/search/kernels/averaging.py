"""What the automatic search tries, the instruments that it allows for, and how it averages."""

import numpy as np

from leafscape.spectra.pretreat.kernels import pretreatments
from leafscape.spectra.pretreat.kernels.recipes import default_recipes

# Quantity, window in nm, derivative, and whether SNV follows.
_SMOOTH_SNV, _SLOPE = ("absorbance", 16, 0, True), ("absorbance", 34, 1, False)
_CURVATURE_SNV, _REFLECTANCE_SLOPE = ("absorbance", 32, 2, True), ("reflectance", 20, 1, False)
_SLOPE_SNV, _REFLECTANCE = ("absorbance", 20, 1, True), ("reflectance", 16, 0, False)
_USUAL = (_SMOOTH_SNV, _SLOPE, _CURVATURE_SNV, _REFLECTANCE_SLOPE)
TREATMENTS = {
    (400, 2450): (_SMOOTH_SNV, _SLOPE, _REFLECTANCE),  # everything but the noisy ends
    (400, 1000): (_SLOPE,),  # pigments
    (1100, 2450): (*_USUAL, _SLOPE_SNV),  # the infrared
    (1500, 2400): _USUAL,  # its dry-matter features
    (2000, 2400): (_SMOOTH_SNV,),  # combination bands
}
# What nearly every full-range library has, so that a model which keeps to it suits them all.
USUAL_RANGE = (500.0, 2400.0)
_FULL_RANGE_ENDS = (2300.0, 2600.0)
AVERAGE_SIZES = (25, 5, 1)
CLEAR_GAIN = 0.1
SHIFT = 2.0  # nm
GAIN = 0.01
COPIES = 200
_ROWS_PER_COPY = 5
_BLUR_REACH = 4.0  # nm
_SHARPNESS = 4
_LEAST_WEIGHT = 0.005
SPACING = 8.0
_FEWEST_BANDS, _NARROWEST = 20, 200.0


def is_full_range(wavelengths: np.ndarray) -> bool:
    """Whether there are many bands, which end near 2400 nm as a leaf spectrometer's do."""
    many = len(wavelengths) > _FEWEST_BANDS and wavelengths[0] < 2000
    return bool(many and _FULL_RANGE_ENDS[0] <= wavelengths[-1] <= _FULL_RANGE_ENDS[1])


def search_recipes(wavelengths: np.ndarray) -> list[str]:
    """The treatments of each band range that these wavelengths have."""
    spacing = float(np.median(np.diff(wavelengths)))
    if len(wavelengths) < _FEWEST_BANDS or spacing > 20 or np.ptp(wavelengths) < _NARROWEST:
        plain = ["absorbance", "reflectance", "absorbance + snv"]
        return list(dict.fromkeys([*default_recipes(wavelengths), *plain]))
    if is_full_range(wavelengths):
        wavelengths = wavelengths[pretreatments.bands_between(wavelengths, *USUAL_RANGE)]
    crops: dict[str, tuple] = {}
    for (low, high), treatments in TREATMENTS.items():
        bands = wavelengths[pretreatments.bands_between(wavelengths, low, high)]
        if len(bands) >= _FEWEST_BANDS and np.ptp(bands) >= _NARROWEST:
            crop = f" + crop {np.floor(bands[0]):g} {np.ceil(bands[-1]):g}"
            crops[crop] = (*crops.get(crop, ()), *treatments)
    if not crops or wavelengths[-1] > 2600:
        crops[""] = ()
    if len(crops) == 1 or "" in crops:
        crops[[*crops][-1]] = (*_USUAL, _REFLECTANCE, _SLOPE_SNV, ("absorbance", 32, 2, False))
    thin = f" + resample {SPACING:g}" if spacing < SPACING else ""
    return [
        f"{quantity}{crop} + savgol {window} 2 {derivative}{thin}{' + snv' * snv}"
        for crop, treatments in crops.items()
        for quantity, window, derivative, snv in dict.fromkeys(treatments)
    ]


def copies_of(count: int) -> int:
    """How many perturbed copies this many spectra get."""
    return max(min(COPIES, 4 * count), count // _ROWS_PER_COPY)


def rows_to_copy(count: int, rng: np.random.Generator) -> np.ndarray:
    """The rows that get a perturbed copy: each as often as any other, give or take one."""
    return np.resize(rng.permutation(count), copies_of(count))


def perturb(
    spectra: np.ndarray, wavelengths: np.ndarray, quantity: str, rng: np.random.Generator
) -> np.ndarray:
    """Each spectrum as another instrument might give it: shifted, blurred or sharpened, scaled."""
    draws = (len(spectra), 1)

    def moved(distance: float) -> np.ndarray:
        return pretreatments.resample(spectra, wavelengths, wavelengths + distance) - spectra

    shift = rng.normal(0, 1, draws)
    changed = spectra + np.abs(shift) * np.where(shift > 0, moved(SHIFT), moved(-SHIFT))
    changed += rng.uniform(-0.5, 0.5, draws) * (moved(_BLUR_REACH) + moved(-_BLUR_REACH)) / 2
    gain = np.exp(rng.normal(0, GAIN, draws))
    if quantity == "absorbance":
        return changed - np.log10(gain)
    return np.maximum(changed, np.minimum(spectra, spectra / 2)) * gain


def average_weights(predictions: np.ndarray, target: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Weights of the candidates, from their inner predictions by (candidate, row).

    The best 25 are averaged, each weighted by its inner squared error to the power -4, times its
    share. The very best are flattered by luck, so a smaller average has to win clearly.
    """
    errors = np.mean((predictions - target) ** 2, axis=1) + 1e-300
    order = np.argsort(errors, kind="stable")
    chosen, least = np.zeros(len(errors)), np.inf
    for size in AVERAGE_SIZES:
        weights = np.zeros(len(errors))
        weights[order[:size]] = (errors[order[0]] / errors[order[:size]]) ** _SHARPNESS
        weights *= shares
        weights[weights < _LEAST_WEIGHT * weights.sum()] = 0
        weights /= weights.sum()
        error = np.sqrt(np.mean((weights @ predictions - target) ** 2))
        if error < (1 - CLEAR_GAIN) * least:
            chosen, least = weights, error
    return chosen
