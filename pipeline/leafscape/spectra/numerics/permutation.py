"""A permutation test of MIC that respects the grouping of samples."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from leafscape.spectra.numerics.mic import mic
from leafscape.spectra.numerics.nesting import codes

ENOUGH_EXCEEDANCES = 20


@dataclass(frozen=True)
class Association:
    """A variable's MIC with the trait, its p-value, and what was permuted to get it."""

    mic: float
    p_value: float
    permuted: str


class Shuffler:
    """Draws copies of a variable that are unrelated to anything, but as clustered as it is.

    The unit that moves is the coarsest group within which the variable is constant, or else the
    row. If coarser groups exist, units move only within them, and a numeric variable's group
    means are permuted as well.
    """

    def __init__(
        self, values: np.ndarray, categorical: bool, levels: Mapping[str, np.ndarray]
    ) -> None:
        self.categorical = categorical
        self.unit, self.label = np.arange(len(values)), "rows"
        coarser = []
        for name, level in levels.items():
            level = codes(level)
            if np.array_equal(values[_first_rows(level)][level], values):
                self.unit, self.label = level, f"whole {name}"
                break
            if level.max() > 0:
                coarser.append((name, level))
        first = _first_rows(self.unit)
        self.values = values[first]
        self.group = np.zeros(len(first), dtype=np.int64)
        if coarser:
            name, level = coarser[0]
            self.group = codes(level[first])
            self.label += f" within {name}" + ("" if categorical else ", and its means")

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One permuted copy of the variable."""
        values = np.empty_like(self.values)
        noise = rng.random(len(values))
        values[np.argsort(self.group, kind="stable")] = self.values[np.lexsort((noise, self.group))]
        if self.group.any() and not self.categorical:
            means = np.bincount(self.group, values) / np.bincount(self.group)
            moved = values + (rng.permutation(means) - means)[self.group]
            # MIC depends on ties, so the copy takes the original values in the new order.
            values[np.argsort(moved, kind="stable")] = np.sort(self.values)
        return values[self.unit]


def _first_rows(level: np.ndarray) -> np.ndarray:
    return np.unique(level, return_index=True)[1]


def mic_association(
    variable: np.ndarray,
    trait: np.ndarray,
    rng: np.random.Generator,
    categorical: bool = False,
    levels: Mapping[str, np.ndarray] | None = None,
    permutations: int = 199,
) -> Association:
    """Test a variable against a trait. ``levels`` are group codes, coarsest first.

    Without ``levels`` rows are permuted freely, which is the paper's test. The test stops early
    once the p-value is plainly large, by the exact rule of Besag and Clifford (1991).
    """
    observed = mic(variable, trait, categorical)
    shuffler = Shuffler(variable, categorical, levels or {})
    enough = max(ENOUGH_EXCEEDANCES, (permutations + 1) // 10)
    exceeded = 0
    for drawn in range(1, permutations + 1):
        exceeded += mic(shuffler.draw(rng), trait, categorical) >= observed - 1e-12
        if exceeded == enough:
            return Association(observed, exceeded / drawn, shuffler.label)
    return Association(observed, (exceeded + 1) / (permutations + 1), shuffler.label)
