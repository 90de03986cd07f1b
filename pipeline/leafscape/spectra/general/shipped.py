"""The coefficients that come with leafscape. ``training`` writes them."""

from functools import cache
from pathlib import Path

import xarray as xr

from leafscape.io.models import from_dataset
from leafscape.spectra.general.kernels import GeneralModel

NAME = "general"
FILE = Path(__file__).with_name("coefficients.nc")
CREDIT = (
    "General leaf model: trained on spectra and traits from A. Shiklomanov's compilation (ACCP, "
    "ANGERS, LOPEX, NASA FFT and others), Ely et al. 2019, and the Global Spectra-Trait Initiative "
    "(CC BY 4.0)"
)


@cache
def general_model() -> GeneralModel:
    """The general model of fresh leaves."""
    return from_dataset(xr.load_dataset(FILE, engine="scipy"), GeneralModel)
