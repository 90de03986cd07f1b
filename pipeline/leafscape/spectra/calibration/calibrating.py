"""Calibrating traits: the public function, and the work that the step shares with it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import call
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.engine.runner import Runner, current_runner, log
from leafscape.io import stores
from leafscape.spectra.calibration import external, studies
from leafscape.spectra.calibration.cross_validation import treat
from leafscape.spectra.calibration.plain_pls import PlsFit, calibrate_pls, make_targets
from leafscape.spectra.calibration.settings import CalibrationSettings
from leafscape.spectra.library.reading import as_library
from leafscape.spectra.library.store import Library
from leafscape.spectra.lm_wevc.environment import read_environment
from leafscape.spectra.models import published
from leafscape.spectra.models.applying import compounds_of, metrics_of
from leafscape.spectra.models.model import KIND
from leafscape.spectra.models.predictors import PlsPredictor
from leafscape.spectra.search.searching import STRATEGIES, search_models
from leafscape.spectra.validation.problems import Problem, load_problems
from leafscape.spectra.validation.results import SUMMARY, Results, assemble
from leafscape.stats.scores import score_rows

DETAILS = "pls.json"
_SPECTRA_DRAWN = 500


def calibrate(
    spectra: Any,
    trait: str | Sequence[str],
    *,
    group: str | Sequence[str] = (),
    method: str = "auto",
    validation: Any = None,
    seed: int = 0,
    **settings: Any,
) -> xr.Dataset:
    """Calibrate traits on spectra, and test the models on groups that they never saw.

    Nothing is written. The work runs on the caller's Dask client if there is one.

    Parameters
    ----------
    spectra : Dataset, DataFrame, str or path
        Spectra with laboratory values: what :func:`read_spectra` gives, or anything that it reads.
    trait : str or list of str
        The columns to calibrate. ``"a+b"`` is the sum of two.
    group : str or list of str, optional
        Columns whose groups are held out whole, such as sites. Replicates always stay together.
    method : {"auto", "pls", "pls2"}
        An average of the best pretreatments and models, PLS, or one PLS model for all traits.
    validation : like ``spectra``, or a list of such, optional
        Independent samples to test the final models on.
    seed : int
        Decides the folds and every other random choice.
    **settings
        Other settings of the step ``calibration``, such as ``pretreatment`` and ``wavelengths``.

    Returns
    -------
    xarray.Dataset
        The contents of ``model.zarr``: each trait's model; ``observed``, out-of-fold ``predicted``,
        ``lower``, ``upper`` and ``suspect`` by ``trait`` and ``sample``; and ``score`` by
        ``trait``, ``model``, ``split`` and ``metric``. Samples that were not used are listed in
        ``attrs["left_out"]``.

    Raises
    ------
    InputError
        If a column is missing, a setting is wrong, or no trait has six samples.

    Examples
    --------
    >>> model = calibrate("public:spectra/ely2019.csv", "LMA_g_m2", group="Species_Code")
    >>> model["predicted"].shape
    (1, 178)
    """
    runner = current_runner(seed)
    library = as_library(spectra, runner)
    given = (
        [] if validation is None else validation if isinstance(validation, list) else [validation]
    )
    others = [as_library(source, runner) for source in given]
    named = {"table": library.source, "trait": trait, "group": group, "method": method}
    options = CalibrationSettings.checked(**named, **settings)
    options.check_libraries(library, others)
    results = calibrate_library(runner, library, others, options, study=False)
    for summary in results.documents[SUMMARY]:
        for warning in summary["warnings"]:
            log.warning(warning)
    dataset = results.dataset.assign_coords(sample=results.dataset["sample"].values.astype(object))
    return runner.annotated(dataset.assign_attrs(stores.stamp(KIND)))


def calibrate_library(
    runner: Runner,
    library: Library,
    validation: Sequence[Library],
    settings: CalibrationSettings,
    study: bool = True,
) -> Results:
    """Fit and test the models and, with ``study``, find what else plain PLS shows of the traits."""
    joint = settings.method == "pls2"
    problems = load_problems(
        library, settings, runner, settings.span(library, validation), joint, settings.streaming
    )
    if any(problem.streamed for problem in problems):
        settings.refuse_learning_recipes()
    targets, factors = make_targets(problems, joint), settings.factors
    name = "pls2" if joint else "pls"
    work: list[Callable[[], Any]] = [
        partial(calibrate_pls, runner, targets, settings.pretreatment, factors, name)
    ]
    if settings.method == "auto":
        environment = None
        if settings.environment or settings.covariates:
            measured = [column for own in problems for column in compounds_of(library, own.trait)]
            environment = read_environment(settings, library, measured), settings
        how = (settings.pretreatment, factors, settings.tolerant, environment)
        work += [partial(search_models, runner, problem, *how) for problem in problems]
    fits, *searched = runner.together(call, work)

    chosen = [fit.calibrated for fit in fits]
    tables: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for number, own in enumerate(searched):
        problem, baseline = problems[number], chosen[number]
        chosen[number] = own.beside(baseline)
        compared = {STRATEGIES: own.compared(problem, baseline, runner.seed)}
        for file, table in (own.tables | compared).items():
            tables[file].append(table.assign(trait=problem.trait)[["trait", *table]])
    studying = partial(_study, runner, problems, fits, settings) if study else _Findings
    results, found = runner.together(call, [partial(assemble, runner, problems, chosen), studying])
    tables.update(found.tables)
    for summary, own in zip(results.documents[SUMMARY], searched, strict=False):
        summary.update(own.details)
    scores = []
    if validation:
        sets = external.name_sets(validation, settings.validation_group)
        validated = external.validate(runner, sets, results.models)
        tables[external.VALIDATION].append(validated)
        scores = external.validation_scores(validated, results.models)
        if study:
            curves = external.external_curves(runner, problems, fits, sets, validated)
            tables["curves.csv"].append(pd.DataFrame(curves))
    results.tables.update({file: pd.concat(parts) for file, parts in tables.items() if parts})
    results.documents[DETAILS] = found.details
    return results.with_scores(scores + found.scores)


@dataclass(frozen=True)
class _Findings:
    """What the studies of plain PLS add to the tables, to scores.csv and to its details."""

    tables: dict[str, list[pd.DataFrame]] = field(default_factory=dict)
    scores: list[dict[str, Any]] = field(default_factory=list)
    details: list[dict[str, Any]] = field(default_factory=list)


def _study(
    runner: Runner, problems: list[Problem], fits: list[PlsFit], settings: CalibrationSettings
) -> _Findings:
    joint, factors = settings.method == "pls2", settings.factors
    at_hand = [problem.in_memory() for problem in problems]
    learning = at_hand if settings.learning_curves else []
    leaks, compared, learnt, indices, described = runner.together(
        call,
        [
            partial(_measure_leaks, runner, problems, fits, settings),
            partial(studies.compare_schemes, runner, at_hand, fits, joint, factors),
            partial(
                studies.learning_curves, runner, learning, fits, factors, settings.learning_step
            ),
            partial(studies.reduce_indices, runner, at_hand, fits, factors, settings.compounds),
            partial(
                runner.map,
                _coefficients,
                enumerate(fit.predictor for fit in fits),
                "describing",
                "traits",
                {"problems": at_hand},
            ),
        ],
    )
    tables = {
        "curves.csv": [pd.DataFrame(compared + studies.recipe_curves(problems, fits))],
        "coefficients.csv": [bands for bands, _ in described],
        "learning.csv": [learnt] if len(learnt) else [],
        "compounds.csv": [compounds for compounds, _ in indices],
        "indices.csv": [errors for _, errors in indices],
    }
    names = published.file_names([problem.trait for problem in problems])
    tables |= {name: [equation] for name, (_, equation) in zip(names, described, strict=True)}
    scores = [
        row
        for problem, fit, leak in zip(problems, fits, leaks, strict=True)
        if not problem.streamed
        for row in score_rows(
            problem.trait, fit.calibrated.model, studies.LEAKY_SPLIT, leak["random"]
        )
    ]
    return _Findings(tables, scores, list(map(_details, at_hand, fits, leaks)))


def _measure_leaks(
    runner: Runner, problems: list[Problem], fits: list[PlsFit], settings: CalibrationSettings
) -> list[dict[str, dict[str, float]]]:
    """Nested scores of PLS on the same samples, with grouped folds and with random rows."""
    targets = make_targets([problem.in_memory() for problem in problems], settings.method == "pls2")
    arguments = (runner, targets, settings.pretreatment, settings.factors)
    if any(problem.streamed for problem in problems):
        grouped = studies.nested_metrics(*arguments, leaky=False)
    else:
        pairs = zip(problems, fits, strict=True)
        grouped = [metrics_of(own.observed, fit.calibrated.out_of_fold) for own, fit in pairs]
    leaky = studies.nested_metrics(*arguments, leaky=True)
    return [{"grouped": one, "random": other} for one, other in zip(grouped, leaky, strict=True)]


def _coefficients(
    task: tuple[int, PlsPredictor], problems: list[Problem]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A trait's rows of coefficients.csv, and its equation in the published form."""
    problem, predictor = problems[task[0]], task[1]
    some = np.arange(0, len(problem.rows), 1 + len(problem.rows) // _SPECTRA_DRAWN)
    spectra = treat(problem, predictor.recipe, some).spectra
    columns = {"wavelength": predictor.wavelengths, "coefficient": predictor.coefficients}
    levels = {f"spectra_{level}": np.percentile(spectra, level, axis=0) for level in (5, 50, 95)}
    bands = pd.DataFrame({"trait": problem.trait, **columns, "vip": predictor.vip, **levels})
    given = (problem.wavelengths, problem.library.quantity)
    return bands, published.equation_table(problem.trait, predictor, *given)


def _details(problem: Problem, fit: PlsFit, leak: dict[str, dict[str, float]]) -> dict[str, Any]:
    return {
        "trait": problem.trait,
        "pretreatment": fit.predictor.recipe,
        "factors": fit.predictor.factors,
        "intercept": fit.predictor.intercept,
        "choices_by_fold": [[fit.recipes[at], count] for at, count in fit.choices.by_fold],
        "spectra_studied": len(problem.rows),
        "leak": leak,
    }
