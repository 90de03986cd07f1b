"""The local_models step: LM-WEVC beside its rivals, and a stored model."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.errors import InputError
from leafscape.spectra.library.store import open_library
from leafscape.spectra.lm_wevc import fitting, tables
from leafscape.spectra.lm_wevc.environment import (
    Environment,
    EnvironmentSettings,
    locate_variables,
    read_environment,
)
from leafscape.spectra.lm_wevc.report import PAPER_SPLIT, local_sections
from leafscape.spectra.lm_wevc.strata import WEIGHTED, stratify
from leafscape.spectra.models.applying import compounds_of, metrics_of
from leafscape.spectra.models.local import LocalPredictor
from leafscape.spectra.pretreat.kernels.pretreatments import bands_between
from leafscape.spectra.validation.problems import (
    Problem,
    ProblemSettings,
    check_problem,
    load_problems,
)
from leafscape.spectra.validation.results import RESULT_OUTPUTS, Calibrated, assemble
from leafscape.stats.scores import score_rows

TABLES = {
    "environment.csv": "Each variable's MIC, p-value, fate, importance and weight.",
    "elbow.csv": "The squared error of k-means for each number of clusters, and the one chosen.",
    "clusters.csv": "Each cluster's size, mean trait and environment.",
    "bands.csv": "Each cluster's most important bands, and the compounds that absorb near them.",
    "comparisons.csv": "The share by which LM-WEVC's RMSE is below each rival's, with its 95% "
    "bootstrap interval.",
    "model_predictions.csv": "Every model's prediction of each tested sample in each split, and "
    "why LM-WEVC used the global model where it did.",
}


class LocalModelsSettings(fitting.ModelSettings, EnvironmentSettings, ProblemSettings):
    """Settings of LM-WEVC."""

    wavelengths: tuple[float, float] | None = Field(
        None, description="The first and last wavelength to use, in nm. By default, all."
    )


def check(settings: LocalModelsSettings, planned: Planned) -> Estimate:
    """Find the traits and the environment, and size the work."""
    library = check_problem(settings, planned)
    if not settings.environment and not settings.covariates:
        raise InputError(
            f"local_models needs `environment` (columns of the table) or `covariates` (rasters). "
            f"{library.source} has the columns {', '.join(library.columns[:40])}"
        )
    span = settings.wavelengths or (0, np.inf)
    if len(library.wavelengths[bands_between(library.wavelengths, *span)]) < 3:
        first, last = library.wavelengths[[0, -1]]
        raise InputError(
            f"{library.source}: local models need three bands within `wavelengths`; the spectra "
            f"run from {first:g} to {last:g} nm"
        )
    measured = [column for trait in settings.trait for column in compounds_of(library, trait)]
    variables = len(locate_variables(settings, library, measured, planned))
    fitted = min(library.rows * len(library.wavelengths), fitting.MOST_VALUES_FITTED)
    in_a_model = min(library.rows, fitting.MOST_ROWS_IN_A_MODEL) * len(library.wavelengths)
    return Estimate(
        tasks=len(settings.trait) * (settings.folds + 2) * (3 + variables // 4),
        task_memory=16 * fitted + 64 * in_a_model + 40 * library.rows * (variables + 10),
        disk=400 * library.rows * len(settings.trait),
        facts={"traits": settings.trait},
    )


def run(settings: LocalModelsSettings, ctx: Context) -> None:
    """Fit and compare the models of each trait, then store LM-WEVC."""
    library = open_library(settings.table)
    measured = [column for trait in settings.trait for column in compounds_of(library, trait)]
    environment = read_environment(settings, library, measured)
    problems = load_problems(library, settings, ctx, span=settings.wavelengths or (0, np.inf))
    results, scores, frames = [], [], defaultdict(list)
    for problem in problems:
        result, own_scores, own = _calibrate(problem, environment.take(problem.rows), settings, ctx)
        results.append(result)
        scores += own_scores
        for name, frame in zip(TABLES, own, strict=True):
            frame.insert(0, "trait", problem.trait)
            frames[name].append(frame)
    for name, parts in frames.items():
        ctx.write_table(name, pd.concat(parts))
    assemble(ctx, problems, results, scores).write(ctx)


def _calibrate(
    problem: Problem, environment: Environment, settings: LocalModelsSettings, ctx: Context
) -> tuple[Calibrated, list[dict[str, Any]], list[pd.DataFrame]]:
    """One trait's model, its scores on the paper's split, and its part of each of `TABLES`."""
    outer, count = problem.folds.outer, problem.folds.count
    shared = {"settings": settings, "seed": ctx.seed}
    (paper_split,) = ctx.map(fitting.kennard_stone_split, [problem], "splitting", "traits", shared)
    splits = [(outer != fold, outer == fold) for fold in range(count)]
    splits += [paper_split, (outer >= 0, outer < 0)]
    trainings, tested = zip(*splits, strict=True)
    strata = stratify(ctx, problem, environment, trainings, settings, settings.clustering())
    shared |= {"problem": problem, "values": environment.values, "splits": splits}
    trials = ctx.map(
        fitting.fit_and_predict, enumerate(strata), "fitting clusters", "folds", shared
    )

    held_out = tables.prediction_table(problem, problem.split, tested[:count], trials[:count])
    paper = tables.prediction_table(problem, PAPER_SPLIT, tested[count:-1], trials[count:-1])
    comparisons = tables.comparison_rows(held_out, problem.folds.group, ctx.seed)
    comparisons += tables.comparison_rows(paper, problem.samples, ctx.seed)
    scores = []
    for model in fitting.MODELS:
        metrics = metrics_of(paper["observed"].to_numpy(), paper[model].to_numpy())
        scores += score_rows(problem.trait, model, PAPER_SPLIT, metrics)

    final, trial = strata[-1], trials[-1]
    placement = environment.placement(final.partitions.get(WEIGHTED))
    stored = LocalPredictor(settings.input, trial.wavelengths, trial.models, placement)
    rivals = {model: held_out[model].to_numpy() for model in fitting.MODELS[1:]}
    described = [
        tables.variable_table(environment, final, strata[:count]),
        tables.elbow_table(final),
        tables.cluster_table(problem, environment, final, trial),
        tables.band_table(trial),
        pd.DataFrame(comparisons),
        pd.concat([held_out, paper]),
    ]
    return (
        Calibrated(WEIGHTED, held_out[WEIGHTED].to_numpy(), stored, rivals=rivals),
        scores,
        described,
    )


STEP = StepKind(
    summary="Fit local models in clusters of weighted environmental variables (LM-WEVC), and "
    "compare them with their rivals.",
    settings=LocalModelsSettings,
    check=check,
    run=run,
    report=local_sections,
    outputs=RESULT_OUTPUTS | TABLES,
    prominence=1,
)
