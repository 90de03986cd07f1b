"""What the automatic search tries, and how it averages the best."""

import numpy as np

from leafscape.spectra.pretreat.kernels.pretreatments import bands_between
from leafscape.spectra.pretreat.kernels.recipes import default_recipes

# Everything but the noisy ends; pigments; the infrared; its dry-matter part; combination bands.
BAND_RANGES = ((400, 2450), (400, 1000), (1100, 2450), (1500, 2400), (2000, 2400))
# Quantity, window in nm, derivative, and whether SNV follows.
TREATMENTS = (
    ("absorbance", 12, 0, True),
    ("absorbance", 20, 1, True),
    ("absorbance", 20, 1, False),
    ("absorbance", 32, 2, True),
    ("absorbance", 32, 2, False),
    ("reflectance", 12, 0, False),
    ("reflectance", 20, 1, False),
)
AVERAGE_SIZES = (25, 5, 1)
CLEAR_GAIN = 0.1
_SHARPNESS = 4
_SPACING = 4.0
_FEWEST_BANDS, _NARROWEST = 20, 200.0


def search_recipes(wavelengths: np.ndarray) -> list[str]:
    """Plain PLS's recipes, and each treatment on each band range that these wavelengths have."""
    spacing = float(np.median(np.diff(wavelengths)))
    ranges = {
        (int(np.floor(bands[0])), int(np.ceil(bands[-1]))): None
        for low, high in BAND_RANGES
        if len(bands := wavelengths[bands_between(wavelengths, low, high)]) >= _FEWEST_BANDS
        and bands[-1] - bands[0] >= _NARROWEST
    }
    crops = [f" + crop {low} {high}" for low, high in ranges]
    if not crops or wavelengths[-1] > 2600:
        crops.append("")
    if len(wavelengths) < _FEWEST_BANDS or spacing > 20 or np.ptp(wavelengths) < _NARROWEST:
        recipes = ["absorbance", "reflectance", "absorbance + snv"]
    else:
        thin = f" + resample {_SPACING:g}" if spacing < _SPACING else ""
        recipes = [
            f"{quantity}{crop} + savgol {window} 2 {derivative}{thin}{' + snv' * snv}"
            for crop in crops
            for quantity, window, derivative, snv in TREATMENTS
        ]
    return list(dict.fromkeys([*default_recipes(wavelengths), *recipes]))


def average_weights(predictions: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Weights of the candidates, from their inner predictions by (candidate, row).

    The best 25 are averaged, each weighted by its inner squared error to the power -4. The inner
    errors of the very best are flattered by luck, so a smaller average has to win clearly.
    """
    errors = np.mean((predictions - target) ** 2, axis=1) + 1e-300
    order = np.argsort(errors, kind="stable")
    chosen, least = np.zeros(len(errors)), np.inf
    for size in AVERAGE_SIZES:
        weights = np.zeros(len(errors))
        weights[order[:size]] = (errors[order[0]] / errors[order[:size]]) ** _SHARPNESS
        weights /= weights.sum()
        error = np.sqrt(np.mean((weights @ predictions - target) ** 2))
        if error < (1 - CLEAR_GAIN) * least:
            chosen, least = weights, error
    return chosen
