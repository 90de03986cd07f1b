"""``method=auto``: search pretreatments and models inside the folds, and average the best."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from leafscape.engine.runner import Runner
from leafscape.errors import InputError
from leafscape.spectra.library.store import row_chunks
from leafscape.spectra.lm_wevc.environment import Environment, EnvironmentSettings
from leafscape.spectra.models.applying import batches
from leafscape.spectra.models.kernels.members import Branch, KernelMember, Member
from leafscape.spectra.models.local import Placement
from leafscape.spectra.models.predictors import Ensemble
from leafscape.spectra.pretreat.kernels.recipes import Treated, learns, needed_range, pretreat
from leafscape.spectra.search.kernels import averaging, candidates, ridge
from leafscape.spectra.search.kernels.candidates import Training, Tuned
from leafscape.spectra.validation.kernels.errors import rmse_gain
from leafscape.spectra.validation.kernels.folds import Folds, spread_rows
from leafscape.spectra.validation.problems import Problem
from leafscape.spectra.validation.results import Calibrated
from leafscape.stats.scores import rmse
from leafscape.stats.seeds import generator

MODEL = "auto"
CANDIDATES, STRATEGIES, ENVIRONMENT = "search.csv", "search_scores.csv", "environment.csv"
OUTPUTS = {
    CANDIDATES: "With `auto`: every pretreatment and model tried, its inner RMSE and its weight.",
    STRATEGIES: "With `auto`: the outer RMSE of the average and of simpler choices, and their gain "
    "over plain PLS with its 95% bootstrap interval.",
    ENVIRONMENT: "With `auto` and an environment: each variable's MIC, p-value, fate and weight.",
}
AVERAGE = "the average of the best (auto)"
AVERAGES = {False: "the average, never made tolerant", True: "the average, always made tolerant"}
TOLERANCE_COST = 0.03
MOST_ROWS = 20_000
_MOST_VALUES = 20e6
_FEWEST_ROWS = 5000
_FEWEST_INNER_FOLDS = 3
_ROWS_TREATED_AT_ONCE = 2000

Field = list[tuple[str, Tuned]]
"""Every candidate of one loop: its recipe, and its tuned model."""


@dataclass(frozen=True)
class Search:
    """What the tasks share: the rows that are searched, and how."""

    spectra: np.ndarray
    wavelengths: np.ndarray
    quantity: str
    observed: np.ndarray
    folds: Folds
    clusters: list[np.ndarray]  # each loop's cluster of every sample, if there is an environment
    factors: int
    seed: int

    def treat(self, recipe: str, loop: int, tolerant: bool) -> tuple[Training, Treated]:
        """Pretreat the samples, and perturbed copies of some if the models are to be tolerant.

        Each recipe has its own copies, so that their chance effects cancel in the average. ``msc``
        learns from the loop's training rows.
        """
        given, reference = (self.wavelengths, self.quantity), None
        if learns(recipe):
            rows = np.flatnonzero(self.folds.training(loop))
            some = self.spectra[rows[:: 1 + len(rows) // _ROWS_TREATED_AT_ONCE]]
            reference = pretreat(recipe, some, *given).reference
        rng, count = generator(self.seed, "other instruments", recipe), len(self.spectra)
        copied = averaging.rows_to_copy(count, rng)[: None if tolerant else 0]
        blocks = chain(
            (self.spectra[rows] for rows in row_chunks(count, _ROWS_TREATED_AT_ONCE)),
            (
                averaging.perturb(self.spectra[copied[rows]], *given, rng)
                for rows in row_chunks(len(copied), _ROWS_TREATED_AT_ONCE)
            ),
        )
        parts = [pretreat(recipe, block, *given, reference) for block in blocks]
        treated = np.concatenate([part.spectra for part in parts])
        data = Training(treated, self.observed, self.folds, copied, self.seed)
        return data, parts[0].without_spectra()


@dataclass(frozen=True)
class Choice:
    """One loop's candidates, with their weights, and whether they were made tolerant."""

    field: Field
    weights: np.ndarray
    tolerant: bool
    predictions: np.ndarray
    inner_rmse: float


@dataclass(frozen=True)
class Searched:
    """The result, its tables, and each strategy's outer predictions of the ``rows`` searched."""

    calibrated: Calibrated
    tables: dict[str, pd.DataFrame]
    rows: np.ndarray
    strategies: dict[str, np.ndarray]
    details: dict[str, Any]

    def beside(self, baseline: Calibrated) -> Calibrated:
        """The result, with plain PLS as its rival."""
        return replace(self.calibrated, rivals={baseline.model: baseline.out_of_fold})

    def compared(self, problem: Problem, baseline: Calibrated, seed: int) -> pd.DataFrame:
        """search_scores.csv: each strategy's gain over plain PLS."""
        rng, rows = generator(seed, "bootstrap"), self.rows
        observed, rival, groups = problem.observed, baseline.out_of_fold, problem.folds.group
        gains = [
            {"strategy": name}
            | rmse_gain(observed[rows], predicted, rival[rows], groups[rows], rng)
            for name, predicted in self.strategies.items()
        ]
        return pd.DataFrame(gains).rename(columns={"rival_rmse": "plain_pls_rmse"})


def rows_searched(rows: int, bands: int) -> int:
    """How many of a library's spectra the models are fitted to."""
    return min(rows, MOST_ROWS, max(_FEWEST_ROWS, int(_MOST_VALUES / bands)))


def task_memory(rows: int, wavelengths: np.ndarray, folds: int, treated: int | None) -> float:
    """The peak of one recipe's task in bytes, if it gives ``treated`` bands or the usual number."""
    rows = rows_searched(rows, len(wavelengths))
    total = rows + averaging.copies_of(rows)
    treated = treated or min(len(wavelengths), int(np.ptp(wavelengths) / averaging.SPACING))
    if rows <= candidates.MOST_EXACT_ROWS:
        kernel = 3 * total**2
    else:
        kernel = (2 * total + (folds + 2) * (features := ridge.features_of(treated))) * features
    return 8.0 * (total * (2 * len(wavelengths) + 2 * treated) + kernel)


def search_models(
    runner: Runner,
    problem: Problem,
    recipes: Sequence[str],
    factors: int,
    tolerant: bool | None,
    environment: tuple[Environment, EnvironmentSettings] | None = None,
) -> Searched:
    """Search in every loop, among ``recipes`` if any are given, and fit the final average."""
    rows, tables = _choose_rows(problem, runner.seed), {}
    clusters: list[np.ndarray] = []
    placement = Placement([])
    if environment:
        clusters, placement, tables[ENVIRONMENT] = _cluster(runner, problem, *environment)
    search = _prepare(runner, problem, rows, [labels[rows] for labels in clusters], factors)
    recipes = list(dict.fromkeys(recipes)) or averaging.search_recipes(problem.wavelengths)
    shared = {"search": search, "copies": tolerant is not False}
    tuned = runner.map(try_recipe, recipes, f"searching for {problem.trait}", "recipes", shared)
    if not any(tuned):
        raise InputError(f"{problem.library.source}: no pretreatment gives finite values")
    options = [
        [
            _average(search, loop, recipes, tuned, made)
            for made in (False, True)[: 2 - (tolerant is False)]
        ]
        for loop in range(search.folds.count + 1)
    ]
    choices = [
        own[-1]
        if tolerant or own[-1].inner_rmse < (1 + TOLERANCE_COST) * own[0].inner_rmse
        else own[0]
        for own in options
    ]
    strategies = _strategies(search, choices, options)
    whole = len(rows) == len(problem.rows)
    loops = range(len(choices))[-1 if whole else 0 :]
    *by_fold, final = _fit(runner, search, {loop: choices[loop] for loop in loops})
    out_of_fold = strategies[AVERAGE]
    if not whole:
        shared = {"problem": problem.without_spectra(), "by_fold": by_fold, "clusters": clusters}
        tasks = batches(problem.library, problem.rows)
        out_of_fold = np.concatenate(runner.map(_predict, tasks, "scoring", "batches", shared))
    members = zip(choices[-1].field, choices[-1].weights, strict=True)
    if any(weight and own.model == candidates.CLUSTERED for (_, own), weight in members):
        final = replace(final, placement=placement)
    ends = [needed_range(branch.recipe, problem.wavelengths) for branch in final.branches]
    calibrated = Calibrated(MODEL, out_of_fold, final, (float(np.min(ends)), float(np.max(ends))))
    tables[CANDIDATES] = _candidate_table(search, choices)
    details = {
        "spectra_searched": len(rows),
        "tolerant": choices[-1].tolerant,
        "tolerance_cost": None
        if tolerant is False
        else options[-1][1].inner_rmse / options[-1][0].inner_rmse - 1,
    }
    return Searched(calibrated, tables, rows, strategies, details)


def _choose_rows(problem: Problem, seed: int) -> np.ndarray:
    """All rows or, of a large library, as many as are searched, with some of every cell."""
    most, cell = rows_searched(len(problem.rows), len(problem.wavelengths)), problem.folds.cell
    rows = spread_rows(problem.folds.group, most, generator(seed, "rows searched"))
    return np.union1d(rows, np.unique(cell, return_index=True)[1])


def _cluster(
    runner: Runner, problem: Problem, environment: Environment, settings: EnvironmentSettings
) -> tuple[list[np.ndarray], Placement, pd.DataFrame]:
    """Each loop's cluster of every row, how the last loop places new rows, and its variables."""
    from leafscape.spectra.lm_wevc.strata import WEIGHTED, Clustering, stratify
    from leafscape.spectra.lm_wevc.tables import variable_table

    environment = environment.take(problem.rows)
    trainings = [problem.folds.training(loop) for loop in range(problem.folds.count + 1)]
    wanted = Clustering((WEIGHTED,), candidates.SMALLEST_CLUSTER)
    strata = stratify(runner, problem, environment, trainings, settings, wanted)
    partitions = [found.partitions.get(WEIGHTED) for found in strata]
    clusters = [
        own.labels(environment.values, training) if own else np.full(len(training), -1)
        for own, training in zip(partitions, trainings, strict=True)
    ]
    variables = variable_table(environment, strata[-1], strata[:-1])
    return clusters, environment.placement(partitions[-1]), variables


def _prepare(
    runner: Runner, problem: Problem, rows: np.ndarray, clusters: list[np.ndarray], factors: int
) -> Search:
    folds = problem.folds.take(rows)
    if folds.count == _FEWEST_INNER_FOLDS:
        # Each inner fit would see one group, which favours far too stiff a model.
        finer = [
            own[rows] for own in (*sorted(problem.levels.values(), key=np.max), problem.samples)
        ]
        folds = folds.subdivided(finer, generator(runner.seed, "inner folds"))
    given = (problem.wavelengths, problem.library.quantity, problem.observed[rows], folds)
    return Search(problem.gather(runner, rows), *given, clusters, factors, runner.seed)


def try_recipe(recipe: str, search: Search, copies: bool) -> dict[tuple[int, bool], list[Tuned]]:
    """The tuned models by loop and tolerance; none if these spectra do not allow the recipe."""
    loops = list(range(search.folds.count + 1))
    tuned: dict[tuple[int, bool], list[Tuned]] = {}
    # A recipe that learns from the spectra is fitted in each loop, and so shares no work.
    for own in [[loop] for loop in loops] if learns(recipe) else [loops]:
        try:
            whole = search.treat(recipe, own[0], copies)[0]
        except InputError:
            return {}
        if not np.isfinite(whole.spectra).all():
            return {}
        found = None
        for tolerant in (False, True)[: 1 + copies]:
            data = whole if tolerant else whole.without_copies()
            found = candidates.tune_models(data, own, search.factors, search.clusters, found)
            tuned |= {(loop, tolerant): models for loop, models in found.items()}
    return tuned


def _average(
    search: Search, loop: int, recipes: Sequence[str], tuned: list[dict], tolerant: bool
) -> Choice:
    field = [
        (recipe, model)
        for recipe, models in zip(recipes, tuned, strict=True)
        for model in models.get((loop, tolerant), [])
    ]
    training = search.folds.training(loop)
    predictions = np.array([model.predictions for _, model in field], dtype=float)
    shares = np.array([candidates.SHARES[model.model] for _, model in field])
    weights = averaging.average_weights(predictions[:, training], search.observed[training], shares)
    average = weights @ predictions
    error = rmse(search.observed[training], average[training])
    return Choice(field, weights, tolerant, average, error + 1e-300)


def _strategies(
    search: Search, choices: list[Choice], options: list[list[Choice]]
) -> dict[str, np.ndarray]:
    """Out-of-fold predictions by the average, and by simpler choices."""
    observed = search.observed
    outer: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(observed), np.nan))
    for loop, choice in enumerate(choices[:-1]):
        training = search.folds.training(loop)
        found = {AVERAGE: choice.predictions}
        found |= {AVERAGES[option.tolerant]: option.predictions for option in options[loop]}
        models = [model for _, model in choice.field]
        for model in sorted(
            models, key=lambda m: rmse(observed[training], m.predictions[training])
        ):
            found.setdefault("the best single candidate", model.predictions)
            found.setdefault(f"the best {model.model}", model.predictions)
        for name, predicted in found.items():
            outer[name][~training] = predicted[~training]
    # LM-WEVC without clusters is PLS.
    if (clustered := outer.get(f"the best {candidates.CLUSTERED}")) is not None:
        np.copyto(clustered, outer[f"the best {candidates.PLS}"], where=np.isnan(clustered))
    return dict(outer)


def _candidate_table(search: Search, choices: list[Choice]) -> pd.DataFrame:
    in_folds: dict[tuple[str, str], float] = defaultdict(float)
    for choice in choices[:-1]:
        for (recipe, tuned), share in zip(choice.field, choice.weights, strict=True):
            in_folds[recipe, tuned.model] += share / search.folds.count
    return pd.DataFrame(
        {
            "pretreatment": recipe,
            "model": tuned.model,
            "scale": tuned.scale,
            "setting": tuned.setting,
            "inner_rmse": rmse(search.observed, tuned.predictions),
            "weight": weight,
            "weight_in_folds": in_folds[recipe, tuned.model],
        }
        for (recipe, tuned), weight in zip(choices[-1].field, choices[-1].weights, strict=True)
    ).sort_values("inner_rmse", kind="stable")


def _fit(runner: Runner, search: Search, choices: dict[int, Choice]) -> list[Ensemble]:
    """Each of these loops' average, fitted to its training rows."""
    wanted: dict[tuple[str, bool], list[tuple]] = defaultdict(list)
    for loop, choice in choices.items():
        for (recipe, own), weight in zip(choice.field, choice.weights.tolist(), strict=True):
            if weight > 0:
                member = (loop, own.model, own.scale, own.setting, weight)
                wanted[recipe, choice.tolerant].append(member)
    fitted = runner.map(fit_recipe, wanted.items(), "fitting", "recipes", {"search": search})
    return [
        Ensemble(
            [branches[loop] for branches in fitted if loop in branches],
            candidates.limits(search.observed[search.folds.training(loop)]),
            Placement([]),
        )
        for loop in choices
    ]


def fit_recipe(task: tuple[tuple[str, bool], list[tuple]], search: Search) -> dict[int, Branch]:
    """Fit one recipe's members of the averages of some loops."""
    (recipe, tolerant), wanted = task
    loops, branches = sorted({member[0] for member in wanted}), {}
    for own in [[loop] for loop in loops] if learns(recipe) else [loops]:
        data, treated = search.treat(recipe, own[0], tolerant)
        some = [m for m in wanted if m[0] in own]
        fitted: dict[int, list[Member]] = defaultdict(list)
        for (loop, *_), member in zip(
            some, candidates.fit_members(data, some, search.clusters), strict=True
        ):
            fitted[loop].append(member)
        reference = treated.reference if len(treated.reference) else None
        for loop, members in fitted.items():
            compares = any(isinstance(member, KernelMember) for member in members)
            spectra = data.spectra if compares else None
            branches[loop] = Branch(recipe, treated.wavelengths, reference, spectra, members)
    return branches


def _predict(
    chunks: list[slice], problem: Problem, by_fold: list[Ensemble], clusters: list[np.ndarray]
) -> np.ndarray:
    """Predict each row with the average that was fitted without its fold."""
    parts = []
    for positions, spectra in problem.read_chunks(chunks):
        predicted, outer = np.empty(len(spectra)), problem.folds.outer[positions]
        for fold in np.unique(outer):
            rows = outer == fold
            labels = clusters[fold][positions][rows] if clusters else np.full(rows.sum(), -1)
            given = (problem.wavelengths, problem.library.quantity, labels)
            predicted[rows] = by_fold[fold].average(spectra[rows], *given)
        parts.append(predicted)
    return np.concatenate(parts)
