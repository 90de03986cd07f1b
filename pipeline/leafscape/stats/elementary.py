"""Logarithms and cosines of whole arrays, to rounding error.

In double precision NumPy calls libm for each value, unless the CPU has AVX-512. These vectorise.
"""

import math

import numpy as np

from leafscape.stats.compiled import kernel

_ATANH = tuple(2 / power for power in range(21, 0, -2))
_COSINE = tuple((-1) ** n * math.pi ** (2 * n) / math.factorial(2 * n) for n in range(14, -1, -1))
_HALF_ROOT = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LARGE = float(2**52)
_LARGE_BITS = int(np.float64(_LARGE).view(np.int64))
_LEAST_NORMAL = float(np.finfo(float).smallest_normal)


def log(values: np.ndarray) -> np.ndarray:
    """Natural logarithms; NaN where a value is not a finite number above zero."""
    found = np.array(values, float, order="C")
    _log(found.reshape(-1))
    return found


def cos(angles: np.ndarray) -> np.ndarray:
    """Cosines, as exact as the angles are."""
    found = np.array(angles, float, order="C")
    _cos(found.reshape(-1))
    return found


@kernel(fastmath={"contract"}, error_model="numpy")
def _log(values: np.ndarray) -> None:
    for i in range(len(values)):
        value = values[i]
        # value = 2 ** exponent * rest, with rest between the roots of a half and of two
        bits = np.uint64(np.float64(value).view(np.int64) + (1023 << 52) - _HALF_ROOT)
        biased = np.int64(bits >> np.uint64(52))
        rest = np.int64(np.float64(value).view(np.int64) - ((biased - 1023) << 52)).view(np.float64)
        exponent = np.int64(biased | _LARGE_BITS).view(np.float64) - (_LARGE + 1023)
        ratio, series = (rest - 1) / (rest + 1), 0.0
        for power in range(len(_ATANH)):
            series = series * (ratio * ratio) + _ATANH[power]
        result = exponent * math.log(2) + ratio * series
        values[i] = result if (value >= _LEAST_NORMAL) & (value < np.inf) else np.nan


@kernel(fastmath={"contract"}, error_model="numpy")
def _cos(values: np.ndarray) -> None:
    for i in range(len(values)):
        turns = values[i] * (0.5 / math.pi)
        rest, series = 2 * (turns - np.rint(turns)), 0.0
        for power in range(len(_COSINE)):
            series = series * (rest * rest) + _COSINE[power]
        values[i] = series
