"""Many normal mixtures of any size at once: those of regions, and of coarse grid cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leafscape.stats.mixture import solve_quantiles

# Components merge when their means and SDs differ by under this share of an SD.
_ALIKE = 0.05
_LEAST_SD = 1e-9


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


def solve_quantile(parts: Components, groups: int, level: float) -> np.ndarray:
    """Return one quantile of every mixture; NaN for an empty one."""
    parts = parts.take(np.argsort(parts.group, kind="stable"))
    counts, sd = np.bincount(parts.group, minlength=groups), np.maximum(parts.sd, _LEAST_SD)
    return solve_quantiles(counts, parts.weight, parts.mean, sd, [level])[0]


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
