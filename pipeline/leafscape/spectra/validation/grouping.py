"""Deciding which rows stay together in cross-validation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leafscape.spectra.validation.kernels.folds import join_groups
from leafscape.stats.folds import codes

_FEWEST_GROUPS_OF_A_COARSER_LEVEL = 3
_FEWEST_TO_FIT = 3  # samples
_BLANK = "(blank)"


@dataclass(frozen=True)
class Grouping:
    """Codes of samples and groups for each row. ``level`` is None if samples are the groups."""

    samples: np.ndarray
    levels: dict[str, np.ndarray]
    level: str | None
    names: np.ndarray
    notes: list[str]

    @property
    def groups(self) -> np.ndarray:
        """What the headline folds keep whole."""
        return self.samples if self.level is None else self.levels[self.level]


def group_rows(
    replicates: np.ndarray, columns: Mapping[str, Any], observed: np.ndarray
) -> Grouping:
    """Combine sets of replicates with the text of the grouping columns.

    The headline level is the first column, or a later one in which it is nested.
    """
    samples = codes(replicates)
    notes: list[str] = []
    named = {name: _name_groups(name, text, samples, notes) for name, text in columns.items()}
    for name, (groups, _) in named.items():
        if _names_are_reused(samples, groups, observed):
            samples = _crossed(samples, groups)
            notes.append(
                f"Sample names recur in several groups of {name} with unrelated values, so they "
                "are taken to name different samples in each."
            )
    levels = {}
    for name, (groups, _) in named.items():
        joined = join_groups(groups, samples)
        if joined.max() < groups.max():
            notes.append(
                f"Replicates of a sample lie in different groups of {name}, so those groups were "
                f"joined: {groups.max() + 1} became {joined.max() + 1}."
            )
        if joined.max() == 0:
            notes.append(f"There is only one group of {name}, so it cannot be held out.")
        elif _leaves_too_few(joined, samples):
            notes.append(f"Nearly all samples are in one group of {name}, so it is not held out.")
        else:
            levels[name] = joined
    level = _headline(levels)
    if level is None:
        return Grouping(samples, levels, None, np.full(len(samples), ""), notes)
    groups, names = named[level]
    return Grouping(samples, levels, level, names[groups], notes)


def _name_groups(
    column: str, text: Any, samples: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Codes and names of groups. Case and spacing do not matter; blanks follow their replicates."""
    spelling_of_row, spellings = pd.factorize(text)
    keys = np.array([" ".join(name.casefold().split()) for name in spellings], dtype=str)
    keys, first, key_of_spelling = np.unique(keys, return_index=True, return_inverse=True)
    groups, names = key_of_spelling[spelling_of_row], np.array(spellings[first], dtype=object)
    if keys[0] == "":
        names[0] = _BLANK
        of_sample = np.zeros(samples.max() + 1, dtype=np.int64)
        np.maximum.at(of_sample, samples, groups)
        groups = np.where(groups == 0, of_sample[samples], groups)
        if blank := int((groups == 0).sum()):
            notes.append(f"{blank} spectra have no {column}, and are held out as one group.")
    return codes(groups), names[np.flatnonzero(np.bincount(groups))].astype(str)


def _leaves_too_few(groups: np.ndarray, samples: np.ndarray) -> bool:
    """Whether holding out the largest group would leave nothing to fit a model to."""
    sizes = np.bincount(groups[np.unique(samples, return_index=True)[1]])
    return bool(sizes.sum() - sizes.max() < _FEWEST_TO_FIT)


def _crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return codes(first * (second.max() + 1) + second)


def _names_are_reused(samples: np.ndarray, groups: np.ndarray, observed: np.ndarray) -> bool:
    """Whether names such as 1, 2, 3 start again in each group, and do not mark replicates."""
    parts = _crossed(samples, groups)
    if parts.max() == samples.max() or 2 * join_groups(groups, samples).max() > groups.max():
        return False
    first = np.unique(parts, return_index=True)[1]
    names, values = samples[first], observed[first]
    counts = np.bincount(names)
    deviations = values - (np.bincount(names, values) / counts)[names]
    return bool(deviations @ deviations / (counts - 1).sum() > 0.5 * observed.var())


def _headline(levels: dict[str, np.ndarray]) -> str | None:
    chosen = next(iter(levels), None)
    for name, groups in levels.items():
        finer = levels[chosen or name]
        coarser = _FEWEST_GROUPS_OF_A_COARSER_LEVEL <= groups.max() + 1 <= finer.max()
        if coarser and _crossed(finer, groups).max() == finer.max():
            chosen = name
    return chosen
