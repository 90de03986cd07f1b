"""Fitting without some cells, and predicting their records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafscape.engine.runner import Runner
from leafscape.geo.grid import Grid
from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.holdout import Holdout
from leafscape.maps.models.interface import FitOptions, TrainingData
from leafscape.maps.models.kernels.splits import NEVER_HELD_OUT
from leafscape.maps.models.training import FEWEST_RECORDS, data_for
from leafscape.maps.validation.evaluation import held_out_table, pseudo_r2


@dataclass(frozen=True)
class Trial:
    """One fit. The held-out cells are hidden for every trait that it learns from."""

    model: str
    learned: list[str]
    scored: list[str]
    fold: int
    predictors: list[str]


def listed_folds(
    holdout: Holdout, trait: str, data: TrainingData, cell_numbers: np.ndarray
) -> np.ndarray:
    """Put in fold 0 the cells that a file lists. A position stands for its 0.5 degree cell."""
    listed = holdout.cells[trait]
    if holdout.by_number:
        named = np.isin(cell_numbers, listed) & (cell_numbers >= 0)
    else:
        grid = Grid.at(0.5)
        own, wanted = grid.locate(data.lat, data.lon), grid.locate(*listed.T)
        named = np.isin(
            np.ravel_multi_index(own, grid.shape), np.ravel_multi_index(wanted, grid.shape)
        )
    return np.where(np.isin(data.cell, data.cell[named]), 0, NEVER_HELD_OUT)


def scorable(data: TrainingData, trait: str, needs_pft: bool) -> np.ndarray:
    """Mark the records that can stand for the truth: the laboratory's, if the trait has any.

    So that models compare, all are scored on the records of known PFT, unless most have none.
    """
    column = data.traits.index(trait)
    rows = np.isfinite(data.values[:, column])
    known = rows & (data.pft >= 0)
    if needs_pft or 2 * known.sum() >= rows.sum():
        rows = known
    exact = rows & (data.stated_variance()[:, column] == 0)
    return exact if exact.any() else rows


def plan_trials(
    name: str, data: TrainingData, folds: Mapping[str, np.ndarray]
) -> list[tuple[list[str], list[str], int]]:
    """List a model's fits: the traits learned, the traits scored and the fold.

    A fold is passed over if it has nothing to score, or leaves too little to learn from.
    """
    model = get_model(name)
    usable = data.pft >= 0 if model.needs_pft else np.ones(len(data), dtype=bool)
    measured = np.isfinite(data.values) & usable[:, None]
    groups: dict[object, list[str]] = {}
    for trait in data.traits:
        groups.setdefault(folds[trait].tobytes() if model.joint else trait, []).append(trait)
    trials = []
    for traits in groups.values():
        truth = {trait: scorable(data, trait, model.needs_pft) for trait in traits}
        for fold in range(folds[traits[0]].max() + 1):
            hidden = folds[traits[0]] == fold
            counts = zip(data.traits, measured[~hidden].sum(axis=0), strict=True)
            learned = [trait for trait, count in counts if count >= FEWEST_RECORDS]
            if scored := [t for t in traits if t in learned and truth[t][hidden].any()]:
                trials.append((learned if model.joint else scored, scored, fold))
    return trials


def run_trial(
    trial: Trial,
    data: TrainingData,
    folds: Mapping[str, np.ndarray],
    options: FitOptions,
    runner: Runner | None = None,
) -> list[tuple[pd.DataFrame, float]]:
    """Give each scored trait's held-out table, and its pseudo-R2 on the training records."""
    model, hidden = get_model(trial.model), folds[trial.scored[0]] == trial.fold
    training = data_for(model, data.take(~hidden), trial.learned, trial.predictors)
    fitted = model.fit(training, options, runner or Runner())
    results = []
    for trait in trial.scored:
        test = data.take(hidden & scorable(data, trait, model.needs_pft)).using(trial.predictors)
        table = held_out_table(fitted, training, test.select(trial.learned), trait)
        results.append((table, pseudo_r2(fitted, training, trait)))
    return results


def pool_folds(
    trials: Sequence[Trial], results: Sequence[list[tuple[pd.DataFrame, float]]]
) -> dict[tuple[str, str], tuple[pd.DataFrame, float]]:
    """Join each trait's and model's held-out tables, and average its pseudo-R2 over the folds."""
    gathered: dict[tuple[str, str], list[tuple[pd.DataFrame, float]]] = {}
    for trial, result in zip(trials, results, strict=True):
        for trait, (table, fit) in zip(trial.scored, result, strict=True):
            found = table.assign(fold=trial.fold + 1), fit
            gathered.setdefault((trait, trial.model), []).append(found)
    return {
        key: (pd.concat(table for table, _ in parts), float(np.mean([fit for _, fit in parts])))
        for key, parts in gathered.items()
    }
