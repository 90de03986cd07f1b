"""The calibration step: models of traits from spectra, tested on groups that they never saw."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.errors import InputError
from leafscape.spectra.calibration import pls_method, schemes, studies
from leafscape.spectra.calibration.choices import PlsFit
from leafscape.spectra.calibration.external import (
    VALIDATION,
    open_validation,
    validate,
    validation_scores,
)
from leafscape.spectra.calibration.linear import treat
from leafscape.spectra.calibration.report import DETAILS, calibration_sections
from leafscape.spectra.calibration.settings import CalibrationSettings
from leafscape.spectra.library.layout import CHUNK_BYTES
from leafscape.spectra.library.store import LibraryFacts, describe_library, open_library
from leafscape.spectra.models.applying import check_coverage, compounds_of, has_trait, metrics_of
from leafscape.spectra.pretreat.kernels.pretreatments import bands_between
from leafscape.spectra.pretreat.kernels.recipes import learns
from leafscape.spectra.search import method as automatic
from leafscape.spectra.validation.problems import (
    SUBSET_ROWS,
    Problem,
    check_problem,
    fits_in_memory,
    load_problems,
)
from leafscape.spectra.validation.results import RESULT_OUTPUTS, Calibrated, assemble
from leafscape.stats.scores import score_rows

_COPIES_IN_MEMORY = 6
_COPIES_OF_SUMS = 4
_BYTES_PER_PAIR = 64  # of spectra, in the kernel models of the automatic search
_SPECTRA_DRAWN = 500
_BYTES_PER_PREDICTION = 300


def check(settings: CalibrationSettings, planned: Planned) -> Estimate:
    """Check the columns, the recipes and the validation libraries, and size the work."""
    library = check_problem(settings, planned)
    recipes = settings.recipes_on(library)
    if settings.method == "auto":
        automatic.check(settings, library, planned)
    for url in settings.validation:
        _check_validation(settings, library, describe_library(url, planned))
    if settings.streaming:
        _refuse_learning_recipes(settings)
    bands = len(library.wavelengths)
    size = 8 * library.rows * bands
    memory, tasks = _COPIES_IN_MEMORY * size, len(settings.trait) * (2 * len(recipes) + 10)
    if settings.streaming or not fits_in_memory(library.rows, bands):
        sums = 8 * settings.folds * sum((count + 2) ** 2 for count in recipes.values())
        memory = _COPIES_IN_MEMORY * CHUNK_BYTES + _COPIES_OF_SUMS * sums
        tasks += len(settings.trait) * size // (2 * CHUNK_BYTES)
    if settings.method == "auto":
        memory = max(memory, _BYTES_PER_PAIR * min(library.rows, automatic.MOST_SAMPLES) ** 2)
    return Estimate(
        tasks=tasks,
        task_memory=memory,
        disk=_BYTES_PER_PREDICTION * library.rows * len(settings.trait),
        facts={"traits": settings.trait},
        lower="folds, or the number of bands with `resample` in the pretreatment",
    )


def _check_validation(
    settings: CalibrationSettings, library: LibraryFacts, external: LibraryFacts
) -> None:
    traits = [trait for trait in settings.trait if has_trait(external, trait)]
    if not traits:
        compounds_of(external, settings.trait[0])
        raise InputError(f"{external.source}: no numbers of {settings.trait[0]} to validate with")
    if settings.validation_group:
        external.require(settings.validation_group)
    needed = library.wavelengths[bands_between(library.wavelengths, *settings.span(library))]
    check_coverage(external, needed, traits[0])


def _refuse_learning_recipes(settings: CalibrationSettings) -> None:
    if any(map(learns, settings.pretreatment)):
        raise InputError(
            "pretreatment: msc would need a pass over the library for every fold, so it cannot be "
            "used when streaming; use snv, which corrects the same scatter"
        )


def run(settings: CalibrationSettings, ctx: Context) -> None:
    """Calibrate, publish the model, and study it."""
    joint = settings.method == "pls2"
    span = settings.span(open_library(settings.table))
    problems = load_problems(
        open_library(settings.table), settings, ctx, span, joint, settings.streaming
    )
    if any(problem.streamed for problem in problems):
        _refuse_learning_recipes(settings)
    recipes, factors = settings.pretreatment, settings.factors
    name = "pls2" if joint else "pls"
    targets = pls_method.make_targets(problems, joint)
    fits = pls_method.calibrate(ctx, targets, recipes, factors, name)
    problems, results = _improve(settings, ctx, problems, fits)

    at_hand = [problem.in_memory() for problem in problems]
    leaks = _measure_leaks(settings, ctx, problems, fits)
    leaky_scores = [
        row
        for problem, leak in zip(problems, leaks, strict=True)
        if not problem.streamed
        for row in score_rows(problem.trait, name, schemes.LEAKY_SPLIT, leak["random"])
    ]
    validation = open_validation(settings.validation, settings.validation_group)
    assembled, validated = assemble(ctx, problems, results, leaky_scores), None
    if validation:
        assembled.tables[VALIDATION] = validated = validate(ctx, validation, assembled.models)
        external = pd.DataFrame(validation_scores(validated, assembled.models))
        assembled.tables["scores.csv"] = pd.concat([assembled.tables["scores.csv"], external])
    assembled.write(ctx)
    curves = schemes.compare_schemes(ctx, at_hand, fits, joint, factors)
    if validated is not None:
        curves += schemes.external_curves(ctx, problems, fits, validation, validated)
    ctx.write_table("curves.csv", pd.DataFrame(curves + schemes.recipe_curves(problems, fits)))
    ctx.write_table("coefficients.csv", pd.concat(map(_coefficients, at_hand, fits)))
    ctx.write_json(DETAILS, list(map(_details, at_hand, fits, leaks)))
    _study(settings, ctx, at_hand, fits)


def _improve(
    settings: CalibrationSettings, ctx: Context, problems: list[Problem], fits: list[PlsFit]
) -> tuple[list[Problem], list[Calibrated]]:
    """Let ``auto`` replace plain PLS, for the traits whose size allows its search."""
    problems, results = list(problems), [fit.calibrated for fit in fits]
    if settings.method != "auto":
        return problems, results
    searched = []
    for number, problem in enumerate(problems):
        if problem.streamed or len(problem.rows) > automatic.MOST_SAMPLES:
            note = (
                f"Plain PLS was used: the automatic search takes at most "
                f"{automatic.MOST_SAMPLES:,} spectra, and holds them in memory."
            )
            problems[number] = replace(problem, notes=[*problem.notes, note])
        else:
            searched.append(number)
    if searched:
        some, baselines = [problems[n] for n in searched], [results[n] for n in searched]
        given = (settings.pretreatment, settings.factors)
        improved = automatic.calibrate(some, baselines, settings, ctx, *given)
        for number, result in zip(searched, improved, strict=True):
            results[number] = result
    return problems, results


def _measure_leaks(
    settings: CalibrationSettings, ctx: Context, problems: list[Problem], fits: list[PlsFit]
) -> list[dict[str, dict[str, float]]]:
    """Nested scores of PLS on the same samples, with grouped folds and with random rows."""
    at_hand = [problem.in_memory() for problem in problems]
    targets = pls_method.make_targets(at_hand, settings.method == "pls2")
    arguments = (ctx, targets, settings.pretreatment, settings.factors)
    if any(problem.streamed for problem in problems):
        grouped = schemes.nested_metrics(*arguments, leaky=False)
    else:
        pairs = zip(problems, fits, strict=True)
        grouped = [metrics_of(own.observed, fit.calibrated.out_of_fold) for own, fit in pairs]
    leaky = schemes.nested_metrics(*arguments, leaky=True)
    return [{"grouped": one, "random": other} for one, other in zip(grouped, leaky, strict=True)]


def _coefficients(problem: Problem, fit: PlsFit) -> pd.DataFrame:
    state = vars(fit.calibrated.predictor)
    some = np.arange(0, len(problem.rows), 1 + len(problem.rows) // _SPECTRA_DRAWN)
    spectra = treat(problem, fit.recipe, some).spectra
    columns = {"wavelength": "wavelengths", "coefficient": "coefficients", "vip": "vip"}
    return pd.DataFrame(
        {"trait": problem.trait}
        | {name: state[key] for name, key in columns.items()}
        | {f"spectra_{level}": np.percentile(spectra, level, axis=0) for level in (5, 50, 95)}
    )


def _details(problem: Problem, fit: PlsFit, leak: dict[str, dict[str, float]]) -> dict[str, Any]:
    return {
        "trait": problem.trait,
        "pretreatment": fit.recipe,
        "factors": fit.choices.final[1],
        "intercept": vars(fit.calibrated.predictor)["intercept"],
        "choices_by_fold": [[fit.recipes[at], count] for at, count in fit.choices.by_fold],
        "spectra_studied": len(problem.rows),
        "leak": leak,
    }


def _study(
    settings: CalibrationSettings, ctx: Context, problems: list[Problem], fits: list[PlsFit]
) -> None:
    if settings.learning_curves:
        step = settings.learning_step
        if len(curves := studies.learning_curves(ctx, problems, fits, settings.factors, step)):
            ctx.write_table("learning.csv", curves)
    if indices := studies.reduce_indices(ctx, problems, fits, settings.factors, settings.compounds):
        compounds, errors = zip(*indices, strict=True)
        ctx.write_table("compounds.csv", pd.concat(compounds))
        ctx.write_table("indices.csv", pd.concat(errors))


STEP = StepKind(
    summary="Calibrate traits on spectra, and test the models by nested, grouped cross-validation.",
    settings=CalibrationSettings,
    check=check,
    run=run,
    report=calibration_sections,
    prominence=1,
    outputs={
        **RESULT_OUTPUTS,
        "curves.csv": "RMSE of PLS by number of factors, for each scheme, recipe and validation "
        f"set. When streaming, schemes are compared on {SUBSET_ROWS:,} random spectra.",
        "coefficients.csv": "The coefficients and VIP of plain PLS, and percentiles of the "
        "pretreated spectra that they apply to.",
        DETAILS: "Plain PLS's recipe, factors and intercept, and its scores on random rows.",
        "learning.csv": "RMSEP by number of calibration samples, selection, test set and factors.",
        VALIDATION: "With `validation`: the predictions for its samples.",
        "compounds.csv": "For a sum of compounds: their PLS2 loadings, and which are kept.",
        "indices.csv": "For a sum of compounds: the errors of the full and the reduced index.",
        **automatic.OUTPUTS,
    },
)
