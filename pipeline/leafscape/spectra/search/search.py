"""The workers' part of the automatic search: trying one pretreatment, and fitting the winners."""

from dataclasses import dataclass

import numpy as np

from leafscape.errors import InputError
from leafscape.spectra.calibration.kernels.loops import Loop
from leafscape.spectra.models import predictors
from leafscape.spectra.pretreat.kernels.recipes import learns, pretreat
from leafscape.spectra.search.kernels import candidates
from leafscape.spectra.validation.problems import Problem


@dataclass(frozen=True)
class Search:
    """A problem, its loops, each loop's cluster of every row (if any), and the most factors."""

    problem: Problem
    loops: list[Loop]
    clusters: list[np.ndarray]
    factors: int


def try_recipe(recipe: str, search: Search) -> list[list[candidates.Tuned]]:
    """Each loop's tuned models on one pretreatment; none if these spectra do not allow it."""
    problem, loops, clusters = search.problem, search.loops, search.clusters
    raw = problem.read(), problem.wavelengths, problem.library.quantity
    # A recipe that learns from the spectra is fitted in each loop, and so shares no work.
    parts = [slice(at, at + 1) for at in range(len(loops))] if learns(recipe) else [slice(None)]
    tuned = []
    for part in parts:
        try:
            spectra = pretreat(recipe, *raw, training=loops[part][0].training).spectra
        except InputError:
            return [[] for _ in loops]
        if not np.isfinite(spectra).all():
            return [[] for _ in loops]
        within = loops[part], clusters[part], search.factors
        tuned += candidates.tune_models(spectra, problem.observed, *within)
    return tuned


def fit_recipe(
    task: tuple[str, list[tuple[str, float, float]]], search: Search
) -> predictors.Branch:
    """Fit one pretreatment's members of the average, each a model, a setting and a weight."""
    (recipe, members), problem = task, search.problem
    treated = pretreat(recipe, problem.read(), problem.wavelengths, problem.library.quantity)
    space = candidates.Geometry(treated.spectra)
    labels = search.clusters[-1] if search.clusters else np.full(len(problem.rows), -1)
    fitted = []
    for model, setting, weight in members:
        fit = candidates.fit_model(model, setting, space, problem.observed, labels)
        if "dual" in fit:
            fitted.append(predictors.KernelMember(weight, "linear", **fit))
        elif "factors" in fit:
            fitted.append(predictors.NeighbourMember(weight, fit["factors"], problem.observed))
        else:
            equations = fit["coefficients"], fit["intercepts"].tolist()
            fitted.append(predictors.LinearMember(weight, "linear", *equations))
    linear = all(isinstance(member, predictors.LinearMember) for member in fitted)
    reference = treated.reference if len(treated.reference) else None
    return predictors.Branch(
        recipe, treated.wavelengths, reference, None if linear else treated.spectra, fitted
    )
