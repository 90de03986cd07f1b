"""Fitting without some cells, and predicting their records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from leafscape.engine.runner import Runner, ScopedRunner
from leafscape.io.packing import digest
from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.interface import FitOptions, TrainingData
from leafscape.maps.models.training import FEWEST_RECORDS, data_for, predictors_for, training_data
from leafscape.maps.sites import Sites
from leafscape.maps.validation.evaluation import fitted_values, held_out_table, pseudo_r2

MOST_RECORDS_IN_ONE_TASK = 60_000  # above this, each fit is sharded over the cluster instead


@dataclass(frozen=True)
class Trial:
    """One fit. The held-out cells are hidden for every trait that it learns from."""

    model: str
    learned: list[str]
    scored: list[str]
    fold: int
    predictors: list[str]
    traits: list[str]  # those that share its folds
    fitted_folds: list[int]  # whose records it predicts for the pseudo-R2


def _scorable(data: TrainingData, trait: str, needs_pft: bool) -> np.ndarray:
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


def _plan_trials(
    name: str, sites: Sites, data: TrainingData, folds: Mapping[str, np.ndarray]
) -> list[Trial]:
    """List a model's fits, less folds that have nothing to score or leave too little to learn."""
    model = get_model(name)
    usable = data.pft >= 0 if model.needs_pft else np.ones(len(data), dtype=bool)
    measured = np.isfinite(data.values) & usable[:, None]
    groups: dict[object, list[str]] = {}
    for trait in data.traits:
        groups.setdefault(folds[trait].tobytes() if model.joint else trait, []).append(trait)
    trials = []
    for traits in groups.values():
        truth = {trait: _scorable(data, trait, model.needs_pft) for trait in traits}
        own = []
        for fold in range(folds[traits[0]].max() + 1):
            hidden = folds[traits[0]] == fold
            counts = zip(data.traits, measured[~hidden].sum(axis=0), strict=True)
            learned = [trait for trait, count in counts if count >= FEWEST_RECORDS]
            if scored := [t for t in traits if t in learned and truth[t][hidden].any()]:
                learned = learned if model.joint else scored
                predictors = predictors_for(sites, model, learned, ~hidden)
                own.append(Trial(name, learned, scored, fold, predictors, traits, []))
        fitted = _fitted_folds([trial.fold for trial in own], np.unique(folds[traits[0]]).tolist())
        trials += [replace(trial, fitted_folds=fitted[trial.fold]) for trial in own]
    return trials


def _fitted_folds(tried: list[int], folds: list[int]) -> dict[int, list[int]]:
    """Give each fold to one fit that saw it: the last that was tried before it."""
    fitted: dict[int, list[int]] = {fold: [] for fold in tried}
    for fold in folds if tried else ():
        seer = max((other for other in tried if other < fold), default=tried[-1])
        if seer != fold:
            fitted[seer].append(fold)
    return fitted


def run_trial(
    trial: Trial,
    data: TrainingData,
    folds: Mapping[str, np.ndarray],
    options: FitOptions,
    runner: Runner | None = None,
) -> tuple[dict[str, pd.DataFrame], dict[str, np.ndarray]]:
    """Give each scored trait's held-out table, and fitted values for the pseudo-R2."""
    model, fold_of = get_model(trial.model), folds[trial.scored[0]]
    hidden = fold_of == trial.fold
    training = data_for(model, data.take(~hidden), trial.learned, trial.predictors)
    fitted = model.fit(training, options, runner or Runner())
    wanted = {trait: hidden & _scorable(data, trait, model.needs_pft) for trait in trial.scored}
    tables = held_out_table(fitted, training, data.using(trial.predictors), wanted)
    seen = data.take(np.isin(fold_of, trial.fitted_folds))
    pairs = fitted_values(fitted, data_for(model, seen, trial.learned, trial.predictors))
    tables = {trait: table.assign(fold=trial.fold + 1) for trait, table in tables.items()}
    return tables, {trait: pairs[trait] for trait in trial.traits if trait in pairs}


def _unscored(name: str, trait: str, data: TrainingData, folds: np.ndarray, scored: int) -> str:
    """Say why a model has no score for some or all of a trait's held-out records; else nothing."""
    usable = _scorable(data, trait, get_model(name).needs_pft)
    if not usable.any():
        return "the model needs PFTs, and no record of the trait has one"
    if not (held_out := int((usable & (folds >= 0)).sum())):
        return "no usable record of the trait is held out"
    if scored < held_out:
        return (
            f"{held_out - scored:,} of {held_out:,} held-out records are not scored: without "
            f"their fold, under {FEWEST_RECORDS} are left to learn from"
        )
    return ""


def predict_held_out(
    sites: Sites,
    models: Sequence[str],
    folds: Mapping[str, np.ndarray],
    options: FitOptions,
    runner: Runner,
) -> pd.DataFrame:
    """Fit every model without each fold of each trait, and give a row for each prediction."""
    data = training_data(sites, [get_model(name) for name in models])
    # The joint fits are the slowest, and should start first.
    ordered = sorted(models, key=lambda name: not get_model(name).joint)
    trials = [trial for name in ordered for trial in _plan_trials(name, sites, data, folds)]
    if len(data) <= MOST_RECORDS_IN_ONE_TASK:
        shared = {"data": data, "folds": folds, "options": options}
        results = runner.map(run_trial, trials, label="validating", unit="fits", shared=shared)
    else:
        results = []
        for number, trial in enumerate(trials, 1):
            runner.log(f"validating: fit {number} of {len(trials)}")
            scoped = ScopedRunner(runner, key := digest(trial))
            results.append(
                runner.remember(key, partial(run_trial, trial, data, folds, options, scoped))
            )

    tables = []
    for trait in data.traits:
        for name in models:
            found = [each for t, each in zip(trials, results, strict=True) if t.model == name]
            own = [held_out[trait] for held_out, _ in found if trait in held_out]
            fit = pseudo_r2([pairs[trait] for _, pairs in found if trait in pairs])
            if reason := _unscored(name, trait, data, folds[trait], sum(map(len, own))):
                runner.leave_out("validation", f"scores of {name} for {trait}", reason)
            tables += [table.assign(pseudo_r2=fit, target=trait, model=name) for table in own]
    if not tables:
        return pd.DataFrame(columns=["target", "model"])
    table = pd.concat(tables, ignore_index=True)
    record = table.pop("record").to_numpy()
    table["pft_name"] = np.asarray(sites.scheme.labels(data.pft[record]))
    table["source"] = "records"
    if "source" in sites.dataset:
        table["source"] = (
            sites.dataset["source_name"]
            .values[sites.dataset["source"].values[record]]
            .astype(object)
        )
    return table[list(dict.fromkeys(["target", "model", *table]))]
