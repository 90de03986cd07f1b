"""Simulated spectra of leaves whose traits are given."""

import numpy as np

from leafscape.simulate.kernels.spectra import ABSORPTION, layer_reflectance

TYPICAL_NITROGEN = 21.0  # mg/g
_SITE_SD, _LEAF_SD = 0.06, 0.1  # of the log of absorption by compounds that nobody measured


def leaves_with_nitrogen(
    nitrogen: np.ndarray, site: np.ndarray, wavelengths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Reflectance of leaves with this nitrogen in mg/g. ``site`` has codes from 0.

    Their other traits vary at random, and each site disturbs the spectra in its own way.
    """

    def varying(site_sd: float, leaf_sd: float, count: int) -> np.ndarray:
        shared = rng.standard_normal((site.max() + 1, count))[site]
        return np.exp(site_sd * shared + leaf_sd * rng.standard_normal((len(site), count)))

    mass, water, lignin, pigment, structure = varying(0.1, 0.15, 5).T
    protein = nitrogen / TYPICAL_NITROGEN * mass
    amounts = {
        "chlorophyll": pigment * protein**0.7,
        "water": water * mass**0.6,
        "protein": protein,
        "lignin": lignin * mass,
        "cellulose": mass,
    }
    absorption = np.column_stack([amounts[name] for name in ABSORPTION])
    hidden = varying(_SITE_SD, _LEAF_SD, len(ABSORPTION))
    return layer_reflectance(absorption * hidden, 0.8 * structure**0.6, wavelengths)
