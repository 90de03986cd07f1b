"""How much lower one model's RMSE is than another's, with a bootstrap interval."""

import numpy as np
from scipy.special import stdtrit

from leafscape.spectra.calibration.kernels.nesting import codes

_RESAMPLES = 2000
_MOST_UNITS = 2000


def rmse_gain(
    observed: np.ndarray,
    predicted: np.ndarray,
    rival: np.ndarray,
    groups: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, float]:
    """The share by which RMSE is below the rival's, and its 95% interval from whole groups.

    Percentiles are too narrow with few groups, so the interval is Student's t times the bootstrap
    standard error of the log ratio. With one group it has no bounds.
    """
    units = codes(groups) % _MOST_UNITS
    squares = np.array([np.bincount(units, (p - observed) ** 2) for p in (predicted, rival)])
    own, other = np.sqrt(squares.sum(axis=1) / len(observed))
    squares = np.maximum(squares, 1e-300)
    count = squares.shape[1]
    ratio, reach = np.log(squares.sum(axis=1)) @ [0.5, -0.5], np.nan
    if count > 1:
        drawn = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES)
        spread = np.std(np.log(drawn @ squares.T) @ [0.5, -0.5])
        reach = stdtrit(count - 1, 0.975) * spread * np.sqrt(count / (count - 1))
    gain, lower, upper = 1 - np.exp(np.minimum([ratio, ratio + reach, ratio - reach], 50))
    return {"rmse": own, "rival_rmse": other, "gain": gain, "lower": lower, "upper": upper}
