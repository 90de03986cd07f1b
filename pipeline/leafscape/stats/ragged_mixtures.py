"""Many normal mixtures of any size at once: those of regions, and of coarse grid cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

# Components merge when their means and SDs differ by under this share of an SD.
_ALIKE = 0.05
_LEAST_SD = 1e-9
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Components:
    """Weighted normal components, each belonging to the mixture numbered ``group``."""

    group: np.ndarray
    weight: np.ndarray
    mean: np.ndarray
    sd: np.ndarray

    def take(self, rows: np.ndarray) -> "Components":
        """Keep these components."""
        return Components(self.group[rows], self.weight[rows], self.mean[rows], self.sd[rows])

    def average(self, values: np.ndarray, groups: int) -> np.ndarray:
        """Return each mixture's weighted mean of a value per component; NaN for an empty one."""
        total = np.bincount(self.group, self.weight * values, groups)
        return ratio(total, np.bincount(self.group, self.weight, groups))


def ratio(total: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Divide, with NaN where there is no weight."""
    return total / np.where(weight > 0, weight, np.nan)


def condense(parts: Sequence[Components]) -> Components:
    """Join sets of components, and merge near-equal ones, keeping their mean and variance.

    The size of the result depends on the range of the components and not on their number, so a
    mixture over millions of cells stays small.
    """
    group, weight, mean, sd = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("group", "weight", "mean", "sd")
    )
    if not len(group):
        return Components(group, weight, mean, sd)
    width = np.round(np.log(np.maximum(sd, _LEAST_SD)) / _ALIKE)
    keys = np.stack([np.round(mean / (_ALIKE * np.exp(width * _ALIKE))), width, group])
    order = np.lexsort(keys)
    opens = np.r_[True, (np.diff(keys[:, order]) != 0).any(axis=0)]
    merged = Components(np.cumsum(opens) - 1, weight[order], mean[order], sd[order])
    count = int(opens.sum())
    centre = merged.average(merged.mean, count)
    variance = merged.average(merged.sd**2 + (merged.mean - centre[merged.group]) ** 2, count)
    total = np.bincount(merged.group, merged.weight)
    return Components(group[order][opens], total, centre, np.sqrt(variance))


def solve_quantile(
    parts: Components, groups: int, level: float, guess: np.ndarray | None = None
) -> np.ndarray:
    """Return one quantile of every mixture, by Newton steps on its CDF inside a bracket."""
    share = parts.weight / np.bincount(parts.group, parts.weight, groups)[parts.group]
    active = Components(parts.group, share, parts.mean, np.maximum(parts.sd, _LEAST_SD))
    own = active.mean + active.sd * ndtri(level)
    low, high = np.full(groups, np.nan), np.full(groups, np.nan)
    np.fmin.at(low, active.group, own)
    np.fmax.at(high, active.group, own)
    value = active.average(own, groups) if guess is None else np.fmax(low, np.fmin(guess, high))
    value[np.isnan(low)] = np.nan
    unsolved = high > low
    for _ in range(100):
        if not unsolved.any():
            break
        active = active.take(unsolved[active.group])
        z = (value[active.group] - active.mean) / active.sd
        excess = np.bincount(active.group, active.weight * ndtr(z), groups) - level
        density = active.weight * np.exp(-z * z / 2) / (active.sd * np.sqrt(2 * np.pi))
        slope = np.maximum(np.bincount(active.group, density, groups), 1e-300)
        unsolved &= np.abs(excess) > _TOLERANCE * min(level, 1 - level)
        low, high = np.where(excess < 0, value, low), np.where(excess > 0, value, high)
        step = value - excess / slope
        step = np.where((low < step) & (step < high), step, (low + high) / 2)
        value = np.where(unsolved, step, value)
    return value


def natural_moments(
    mean: np.ndarray, sd: np.ndarray, is_log: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first two raw moments of log-normal, or else normal, distributions."""
    if not is_log:
        return mean, mean**2 + sd**2
    return np.exp(mean + sd**2 / 2), np.exp(2 * (mean + sd**2))


def match_moments(
    first: np.ndarray, second: np.ndarray, is_log: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Undo ``natural_moments``."""
    if not is_log:
        return first, np.sqrt(np.maximum(second - first**2, 0))
    variance = np.maximum(np.log(second / first**2), 0)
    return np.log(first) - variance / 2, np.sqrt(variance)
