"""What out-of-fold errors show: one model's gain over another, and gross laboratory errors."""

import numpy as np
from scipy.special import stdtrit

from leafscape.stats.folds import codes

_RESAMPLES = 2000
_MOST_UNITS = 2000
_FLOOR_SHARE = 0.1
_GROSS_SDS = 8.0
_GROSS_FACTOR = 2.5
_FEWEST_FOR_A_BIAS = 5
_NORMAL_MAD = 0.6745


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


def floor_of(observed: np.ndarray) -> float | None:
    """The least prediction of a trait that has no negative value: a tenth of its least one."""
    return float(_FLOOR_SHARE * observed.min()) if observed.min() >= 0 else None


def gross_errors(observed: np.ndarray, predicted: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Mark the laboratory values that lie far further from their predictions than errors go.

    Errors of a positive trait grow with it, so there the ratio has to be unusual too. A value ten
    times too small has a modest difference, and is found by its ratio.
    """
    far = _robust_sds(observed - predicted, groups)
    if min(observed.min(), predicted.min()) <= 0:
        return far > _GROSS_SDS
    logs = np.log(observed / predicted)
    far_in_ratio = _robust_sds(logs, groups)
    both = np.minimum(far, far_in_ratio)
    gross = (both > _GROSS_SDS) | ((both > _GROSS_SDS / 2) & (np.abs(logs) > np.log(_GROSS_FACTOR)))
    # Not the reverse: a prediction near zero has a large ratio through no fault of the laboratory.
    too_small = (logs < -np.log(2 * _GROSS_FACTOR)) & (far > _GROSS_SDS / 4)
    return gross | (too_small & (far_in_ratio > _GROSS_SDS))


def _robust_sds(errors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each error in robust SDs; less if its whole group shares a bias, which is no slip."""
    sizes = np.bincount(groups)
    ordered, starts = errors[np.lexsort((errors, groups))], np.cumsum(sizes) - sizes
    bias = np.where(sizes >= _FEWEST_FOR_A_BIAS, ordered[starts + (sizes - 1) // 2], 0)[groups]
    spread = np.median(np.abs(errors)) / _NORMAL_MAD or np.inf
    return np.minimum(np.abs(errors), np.abs(errors - bias)) / spread
