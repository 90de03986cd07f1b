"""``method=auto``: search pretreatments and models inside the folds, and average the best."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from leafscape.engine.context import Context
from leafscape.engine.step import Planned
from leafscape.spectra.calibration.kernels.loops import nested_loops
from leafscape.spectra.library.store import LibraryFacts
from leafscape.spectra.lm_wevc.environment import (
    Environment,
    EnvironmentSettings,
    locate_variables,
    read_environment,
)
from leafscape.spectra.lm_wevc.strata import WEIGHTED, Clustering, stratify
from leafscape.spectra.lm_wevc.tables import variable_table
from leafscape.spectra.models.applying import compounds_of
from leafscape.spectra.models.local import Placement
from leafscape.spectra.models.predictors import Ensemble
from leafscape.spectra.pretreat.kernels.recipes import needed_range
from leafscape.spectra.search.kernels import candidates
from leafscape.spectra.search.kernels.averaging import average_weights, search_recipes
from leafscape.spectra.search.report import AVERAGE, CANDIDATES, ENVIRONMENT, STRATEGIES
from leafscape.spectra.search.report import auto_sections as sections
from leafscape.spectra.search.search import Search, fit_recipe, try_recipe
from leafscape.spectra.validation.kernels.errors import rmse_gain
from leafscape.spectra.validation.problems import Problem
from leafscape.spectra.validation.results import Calibrated
from leafscape.stats.scores import rmse
from leafscape.stats.seeds import generator

__all__ = ["MOST_SAMPLES", "OUTPUTS", "AutoOptions", "calibrate", "check", "sections"]

AutoOptions = EnvironmentSettings
MODEL = "auto"
MOST_SAMPLES = 3000
FEWEST_TRAINING_SAMPLES = 4
OUTPUTS = {
    CANDIDATES: "With `auto`: every pretreatment and model tried, its inner RMSE and its weight.",
    STRATEGIES: "With `auto`: the outer RMSE of the average and of simpler choices, and their gain "
    "over plain PLS with its 95% bootstrap interval.",
    ENVIRONMENT: "With `auto` and an environment: each variable's MIC, p-value, fate and weight.",
}

Candidate = tuple[str, candidates.Tuned]


def check(options: AutoOptions, facts: LibraryFacts, planned: Planned | None = None) -> None:
    """Check that the environmental variables exist."""
    locate_variables(options, facts, (), planned)


def calibrate(
    problems: list[Problem],
    baselines: list[Calibrated],
    options: AutoOptions,
    ctx: Context,
    recipes: Sequence[str] = (),
    factors: int = candidates.FACTORS,
) -> list[Calibrated]:
    """Search for each problem, among ``recipes`` if any are given. ``baselines`` are plain PLS."""
    library, environment = problems[0].library, None
    if options.environment or options.covariates:
        measured = [column for p in problems for column in compounds_of(library, p.trait)]
        environment = read_environment(options, library, measured)
    results, tables = [], defaultdict(list)
    for problem, baseline in zip(problems, baselines, strict=True):
        training = (problem.samples[problem.folds.outer != k] for k in range(problem.folds.count))
        if min(len(np.unique(samples)) for samples in training) < FEWEST_TRAINING_SAMPLES:
            problem.notes.append("A fold has too few samples to search with, so plain PLS is used.")
            results.append(baseline)
            continue
        own = environment.take(problem.rows) if environment else None
        tried = list(recipes) or search_recipes(problem.wavelengths)
        finer = [*sorted(problem.levels.values(), key=np.max), problem.samples]
        loops = nested_loops(problem.folds, finer, generator(ctx.seed, "inner folds"))
        search = Search(problem, loops, [], factors)
        result, frames = _search(search, baseline, tried, own, options, ctx)
        results.append(result)
        for name, frame in frames.items():
            frame.insert(0, "trait", problem.trait)
            tables[name].append(frame)
    for name, parts in tables.items():
        ctx.write_table(name, pd.concat(parts))
    return results


def _search(
    search: Search,
    baseline: Calibrated,
    recipes: list[str],
    environment: Environment | None,
    options: AutoOptions,
    ctx: Context,
) -> tuple[Calibrated, dict[str, pd.DataFrame]]:
    problem, loops, frames = search.problem, search.loops, {}
    placement = Placement([])
    if environment:
        wanted = Clustering((WEIGHTED,), candidates.SMALLEST_CLUSTER)
        strata = stratify(ctx, problem, environment, [o.training for o in loops], options, wanted)
        partitions = [found.partitions.get(WEIGHTED) for found in strata]
        clusters = [
            part.labels(environment.values, loop.training) if part else np.full(len(loop.inner), -1)
            for part, loop in zip(partitions, loops, strict=True)
        ]
        search = replace(search, clusters=clusters)
        placement = environment.placement(partitions[-1])
        frames[ENVIRONMENT] = variable_table(environment, strata[-1], strata[:-1])
    label = f"searching for {problem.trait}"
    tuned = ctx.map(try_recipe, recipes, label, "pretreatments", {"search": search})
    fields = [
        [(recipe, model) for recipe, by in zip(recipes, tuned, strict=True) for model in by[at]]
        for at in range(len(loops))
    ]
    weights, outer = _choose(search, fields)
    frames[CANDIDATES] = _candidate_table(problem, fields, weights)
    rng, groups = generator(ctx.seed, "bootstrap"), problem.folds.group
    frames[STRATEGIES] = pd.DataFrame(
        {"strategy": name}
        | rmse_gain(problem.observed, predicted, baseline.out_of_fold, groups, rng)
        for name, predicted in outer.items()
    ).rename(columns={"rival_rmse": "plain_pls_rmse"})
    predictor = _final_model(ctx, search, fields[-1], weights[-1], placement)
    rivals = {baseline.model: baseline.out_of_fold}
    return Calibrated(MODEL, outer[AVERAGE], *predictor, rivals), frames


def _choose(
    search: Search, fields: list[list[Candidate]]
) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """Each loop's weights, and out-of-fold predictions by the average and by simpler choices."""
    observed, weights = search.problem.observed, []
    outer: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(observed), np.nan))
    for loop, field in zip(search.loops, fields, strict=True):
        predictions = np.array([tuned.predictions for _, tuned in field])
        inner, tested = predictions[:, loop.training], predictions[:, ~loop.training]
        weights.append(average_weights(inner, observed[loop.training]))
        outer[AVERAGE][~loop.training] = weights[-1] @ tested
        order = np.argsort(((inner - observed[loop.training]) ** 2).sum(axis=1), kind="stable")
        outer["the best single candidate"][~loop.training] = tested[order[0]]
        families = np.array([tuned.model.partition(",")[0] for _, tuned in field])[order]
        for family, first in zip(*np.unique(families, return_index=True), strict=True):
            outer[f"the best {family}"][~loop.training] = tested[order[first]]
    # LM-WEVC without clusters is PLS.
    if (clustered := outer.get(f"the best {candidates.CLUSTERED}")) is not None:
        np.copyto(clustered, outer[f"the best {candidates.PLS}"], where=np.isnan(clustered))
    return weights, outer


def _candidate_table(
    problem: Problem, fields: list[list[Candidate]], weights: list[np.ndarray]
) -> pd.DataFrame:
    in_folds: dict[tuple[str, str], float] = defaultdict(float)
    for field, shares in zip(fields[:-1], weights[:-1], strict=True):
        for (recipe, tuned), share in zip(field, shares, strict=True):
            in_folds[recipe, tuned.model] += share / problem.folds.count
    return pd.DataFrame(
        {
            "pretreatment": recipe,
            "model": tuned.model,
            "setting": tuned.setting,
            "inner_rmse": rmse(problem.observed, tuned.predictions),
            "weight": weight,
            "weight_in_folds": in_folds[recipe, tuned.model],
        }
        for (recipe, tuned), weight in zip(fields[-1], weights[-1], strict=True)
    ).sort_values("inner_rmse", kind="stable")


def _final_model(
    ctx: Context,
    search: Search,
    field: list[Candidate],
    weights: np.ndarray,
    placement: Placement,
) -> tuple[Ensemble, tuple[float, float]]:
    problem, members = search.problem, defaultdict(list)
    for (recipe, tuned), weight in zip(field, weights, strict=True):
        if weight > 0:
            members[recipe].append((tuned.model, tuned.setting, weight))
    fitted = ctx.map(fit_recipe, members.items(), "fitting", "pretreatments", {"search": search})
    ends = [needed_range(recipe, problem.wavelengths) for recipe in members]
    span = float(np.min(ends)), float(np.max(ends))
    clustered = any(model == candidates.CLUSTERED for own in members.values() for model, *_ in own)
    limits = tuple(candidates.limits(problem.observed))
    return Ensemble(fitted, limits, placement if clustered else Placement([])), span
