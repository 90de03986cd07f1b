"""The scales on which a trait can be fitted, and the labels that stored models share."""

from typing import Annotated, Literal

import numpy as np

from leafscape.stats.labels import Label

TRAIT_UNITS = "those of the trait's column"
Wavelengths = Annotated[
    np.ndarray, Label("wavelength", units="nm", long_name="wavelength", coordinate=True)
]
Scale = Literal["linear", "sqrt", "log"]
_LARGEST_LOG = 700.0


def scales_for(observed: np.ndarray) -> tuple[Scale, ...]:
    """The scales that these values allow."""
    least = observed.min()
    if least < 0:
        return ("linear",)
    return ("linear", "sqrt", "log") if least > 0 else ("linear", "sqrt")


def to_scale(values: np.ndarray, scale: Scale) -> np.ndarray:
    """A trait on this scale; the logarithm is the natural one."""
    return values if scale == "linear" else np.sqrt(values) if scale == "sqrt" else np.log(values)


def from_scale(values: np.ndarray, scale: Scale) -> np.ndarray:
    """Back to the trait's own units. A negative root stands for zero."""
    if scale == "sqrt":
        return np.maximum(values, 0) ** 2
    return values if scale == "linear" else np.exp(np.minimum(values, _LARGEST_LOG))
