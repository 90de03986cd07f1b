"""Which environmental variables LM-WEVC clusters by, and how much each counts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leafscape.spectra.lm_wevc.kernels.forest import permutation_importance
from leafscape.spectra.lm_wevc.kernels.mic import mic
from leafscape.spectra.lm_wevc.kernels.permutation import Association

SIGNIFICANCE = 0.05
COLLINEAR = 0.64
FEWEST_ROWS = 10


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
