"""Which variables LM-WEVC clusters by (a permutation test of MIC), and how much each counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from leafscape.spectra.lm_wevc.kernels.forest import permutation_importance
from leafscape.spectra.lm_wevc.kernels.mic import mic
from leafscape.stats.folds import codes

SIGNIFICANCE = 0.05
COLLINEAR = 0.64
FEWEST_ROWS = 10
ENOUGH_EXCEEDANCES = 20


@dataclass(frozen=True)
class Association:
    """A variable's MIC with the trait, the mean MIC of its permuted copies, and their verdict."""

    mic: float
    chance: float
    p_value: float
    permuted: str

    @property
    def strength(self) -> float:
        """MIC rescaled so that chance is 0, which a variable of many values reaches more easily."""
        return (self.mic - self.chance) / max(1 - self.chance, 1e-9)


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
        ordered = sorted(((codes(level), name) for name, level in levels.items()), key=_group_count)
        for level, name in ordered:
            if _constant_within(level, values):
                self.unit, self.label = level, f"whole groups of {name}"
                break
        first = _first_rows(self.unit)
        self.values = values[first]
        self.group = np.zeros(len(first), dtype=np.int64)
        for level, name in ordered:
            if 0 < level.max() < self.unit.max() and _constant_within(self.unit, level):
                self.group = level[first]
                self.label += f" within {name}" + ("" if categorical else f", and {name} means")
                break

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


def _group_count(named_level: tuple[np.ndarray, str]) -> int:
    return int(named_level[0].max())


def _constant_within(level: np.ndarray, values: np.ndarray) -> bool:
    return np.array_equal(values[_first_rows(level)][level], values)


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
    """Test a variable against a trait. ``levels`` has the group codes of each grouping.

    Without ``levels`` rows are permuted freely, which is the paper's test. The test stops early
    once the p-value is plainly large, by the exact rule of Besag and Clifford (1991).
    """
    observed = mic(variable, trait, categorical)
    shuffler = Shuffler(variable, categorical, levels or {})
    enough = max(ENOUGH_EXCEEDANCES, (permutations + 1) // 10)
    exceeded, total = 0, 0.0
    for drawn in range(1, permutations + 1):
        chance = mic(shuffler.draw(rng), trait, categorical)
        exceeded, total = exceeded + (chance >= observed - 1e-12), total + chance
        if exceeded == enough:
            return Association(observed, total / drawn, exceeded / drawn, shuffler.label)
    p_value = (exceeded + 1) / (permutations + 1)
    return Association(observed, total / permutations, p_value, shuffler.label)


@dataclass(frozen=True)
class Weighting:
    """``selected`` lists variables, strongest first. The other fields have an entry a variable.

    ``collinear_with`` is the stronger variable that displaced this one, or -1.
    """

    selected: np.ndarray
    collinear_with: np.ndarray
    importance: np.ndarray
    weights: np.ndarray


def weigh_variables(
    values: np.ndarray,
    trait: np.ndarray,
    categorical: np.ndarray,
    sources: Sequence[str],
    associations: Sequence[Association],
    rng: np.random.Generator,
) -> Weighting:
    """Select by MIC, then share out the weight by permutation importance.

    Variables of one source, the sine and cosine of a direction, never displace each other.
    Importance of zero or less gives a weight of zero.
    """
    count = len(associations)
    waiting = [j for j in range(count) if associations[j].p_value < SIGNIFICANCE]
    waiting.sort(key=lambda j: -associations[j].strength)
    selected: list[int] = []
    collinear_with = np.full(count, -1)
    known, complete = np.isfinite(values), np.ones(len(values), dtype=bool)
    for j in waiting:
        if collinear_with[j] >= 0 or np.sum(complete & known[:, j]) < FEWEST_ROWS:
            continue
        selected.append(j)
        complete &= known[:, j]
        for other in waiting[waiting.index(j) + 1 :]:
            both = known[:, j] & known[:, other]
            if collinear_with[other] < 0 and sources[other] != sources[j]:
                pair = values[both, j], values[both, other], categorical[j], categorical[other]
                collinear_with[other] = j if mic(*pair) >= COLLINEAR else -1
    importance, weights = np.full(count, np.nan), np.zeros(count)
    if selected:
        importance[selected] = permutation_importance(
            values[complete][:, selected], trait[complete], rng, categorical[selected]
        )
        weights[selected] = np.maximum(importance[selected], 0)
        weights /= weights.sum() or 1.0
    return Weighting(np.array(selected, dtype=np.int64), collinear_with, importance, weights)
