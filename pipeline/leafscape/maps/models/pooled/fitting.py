"""The pooled fit: a search for the covariance, two passes over the data, then trees."""

import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from leafscape.engine.runner import Runner
from leafscape.errors import RunError
from leafscape.maps.models.interface import FitOptions, TrainingData
from leafscape.maps.models.kernels.site_tree import SiteTree
from leafscape.maps.models.pooled.fitted import PooledFit
from leafscape.maps.models.pooled.kernels import blending, likelihood, tuning
from leafscape.maps.models.pooled.kernels.anchors import LATTICE_DEGREES
from leafscape.maps.models.pooled.kernels.covariance import Variances
from leafscape.maps.models.pooled.kernels.observations import Observations, arrange
from leafscape.maps.models.pooled.kernels.posterior import Posterior
from leafscape.maps.models.pooled.preparation import Prepared, prepare
from leafscape.stats.seeds import generator

_FEW_ROWS, _SHARD_ROWS = 10_000, 32_768
_SECONDS_BETWEEN_LINES = 10


def default_neighbours(traits: int) -> int:
    """Neighbours of a pixel, among the unit means of all traits."""
    return min(20 + 12 * traits, 96)


def _of_one_row(neighbours: int, observations: Observations) -> int:
    """One row needs fewer neighbours than a pixel, which wants some for every trait and PFT."""
    return min(-(-neighbours * 2 // 5), len(observations))


def load_region(rows: np.ndarray, **shared: Any) -> tuning.Region:
    """Choose a region's neighbours and gather its halo, on a worker."""
    return tuning.Region(rows, **shared)


def _climb(
    name: str,
    search: tuning.SpreadSearch | tuning.CorrelationSearch,
    observations: Observations,
    tree: SiteTree,
    neighbours: int,
    most_terms: int,
    runner: Runner,
) -> tuning.Mode:
    """Find a mode, with the terms held by the workers. A resumed search replays its rounds."""
    regions = tuning.sample_regions(observations, tree, most_terms)
    shared = {"observations": observations, "tree": tree, "structure": search.structure}
    shared |= {"guess": search.guess(), "neighbours": _of_one_row(neighbours, observations)}
    shards = runner.shards(load_region, regions, shared=shared)
    rounds, last_line = itertools.count(1), time.monotonic()

    def total(function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [
            reduce(np.add, each) for each in zip(*shards.apply(function, *arguments), strict=True)
        ]

    def evaluate(vector: np.ndarray) -> tuple[Any, ...]:
        nonlocal last_line
        label = f"{name}: round {next(rounds)}"
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            runner.log(label)
            last_line = time.monotonic()
        return runner.remember(label, partial(search.evaluate, vector, total))

    mode = tuning.find_mode(search, sum(map(len, regions)), evaluate)
    if not mode.slope <= 2 * tuning.TOLERANCE:
        raise RunError(
            f"The pooled model's {name} have not converged after {mode.rounds} rounds (slope "
            f"{mode.slope:.2g}). Look for duplicated traits, or choose another model."
        )
    runner.log(f"{name}: found in {mode.rounds} rounds, on {mode.terms:,} unit means")
    return mode


def _search_trait(
    prepared: Prepared, names: tuple[str, ...], options: FitOptions, runner: Runner, trait: int
) -> tuple[tuning.Mode, np.ndarray]:
    """Find one trait's SDs. Also says which of the whole model's weights the trait has."""
    whole, diversity = prepared.structure, prepared.diversity
    units, biases = prepared.observations.units.of_trait(trait)
    structure = replace(whole, traits=1, biases=len(biases))
    search = tuning.SpreadSearch(
        structure, diversity.variance[trait], diversity.freedom[trait, trait]
    )
    observations, tree = arrange(units, whole.basis.pfts, generator(0, "pooled ordering"))
    neighbours, name = options.neighbours or default_neighbours(1), f"variances of {names[trait]}"
    mode = _climb(name, search, observations, tree, neighbours, tuning.MOST_TERMS, runner)
    size = whole.basis.size
    return mode, np.append(trait * size + np.arange(size), whole.traits * size + biases)


def _search(
    prepared: Prepared, names: tuple[str, ...], options: FitOptions, runner: Runner
) -> tuple[Variances, np.ndarray, list[tuning.Mode]]:
    """Give the covariance parameters, rough weights, and how each trait's search ended."""
    structure = prepared.structure
    one = partial(_search_trait, prepared, names, options, runner)
    modes, owned = zip(*runner.together(one, range(len(names))), strict=True)
    weights = np.zeros(structure.weights)
    weights[np.concatenate(owned)] = np.concatenate([mode.weights for mode in modes])
    variances = Variances(
        np.hstack([mode.variances.scales for mode in modes]),
        np.eye(len(names)),
        np.diag([mode.variances.within.item() for mode in modes]),
    )
    if len(names) > 1:
        search = tuning.CorrelationSearch(structure, prepared.diversity, variances, weights)
        neighbours = options.neighbours or default_neighbours(len(names))
        data = prepared.observations, prepared.tree, neighbours, tuning.MOST_TERMS // 2
        variances = _climb("correlations", search, *data, runner).variances
    return variances, weights, list(modes)


def _regions(rows: int, shards: int | None) -> list[slice]:
    """Cut the rows into runs, each a compact region."""
    count = min(shards or max(-(-rows // _SHARD_ROWS), 2), rows)
    edges = np.linspace(0, rows, count + 1).astype(int).tolist()
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def _added(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return one + other


def _posterior(
    prepared: Prepared, variances: Variances, rough: np.ndarray, options: FitOptions, runner: Runner
) -> Posterior:
    """Weigh outliers down, and solve for the weights."""
    observations, structure = prepared.observations, prepared.structure
    neighbours = options.neighbours or default_neighbours(structure.traits)
    regions = _regions(len(observations), options.shards)
    shared = {"observations": observations, "tree": prepared.tree, "structure": structure}
    shared |= {"variances": variances, "neighbours": _of_one_row(neighbours, observations)}
    extra = runner.map(
        likelihood.outlier_variances,
        regions,
        label="weighing sites",
        unit="shards",
        shared=shared | {"weights": rough},
    )
    error = observations.units.error.copy()
    error[observations.unit, observations.trait] += np.concatenate(extra)
    observations = replace(observations, units=replace(observations.units, error=error))
    shared["observations"] = observations
    if len(observations) <= _SHARD_ROWS:
        # Sparse sites screen each other poorly, and more neighbours cost them little.
        shared["neighbours"] = min(options.neighbours or min(neighbours, 56), len(observations))
    gram = runner.reduce(
        likelihood.region_gram, regions, _added, "fitting", "shards", shared=shared
    )
    prior = likelihood.invert(structure.weight_prior(variances))
    weights = likelihood.solve_weights(gram, *prior)
    return Posterior(
        structure=structure,
        variances=variances,
        observations=observations,
        tree=prepared.tree,
        weights=weights.mean,
        weights_root=np.linalg.cholesky(weights.covariance),
        pft_ratio=prepared.diversity.pft_ratio,
        centre=prepared.centre,
        scale=prepared.scale,
        neighbours=neighbours,
        lattices=LATTICE_DEGREES,
    )


def fit_pooled(data: TrainingData, options: FitOptions, runner: Runner) -> PooledFit:
    """Fit every trait of ``data`` together."""
    prepared = prepare(data)
    if len(prepared.observations) <= _FEW_ROWS and not options.shards:
        # Such a fit takes seconds. Its many short rounds would wait longer behind other tasks.
        runner, log = Runner(runner.seed), runner.log
        vars(runner)["log"] = log
    variances, rough, modes = _search(prepared, data.traits, options, runner)
    model = _posterior(prepared, variances, rough, options, runner)
    samples = {
        name: sample
        for trait, (name, mode) in enumerate(zip(data.traits, modes, strict=True))
        if (sample := prepared.sample(trait, model, mode.variances))
    }
    blends = runner.map(blending.fit_blend, samples.values(), "growing trees", "traits")
    return PooledFit(
        model=model,
        trees=dict(zip(samples, blends, strict=True)),
        traits=data.traits,
        log_scale=data.log_scale,
        pft_names=data.pft_names,
        applicability=dict(zip(data.traits, prepared.applicability, strict=True)),
        records=prepared.records,
        cells=prepared.cells,
        replicates=np.diag(prepared.diversity.freedom),
        rounds=np.array([mode.rounds for mode in modes]),
        tuned_terms=np.array([mode.terms for mode in modes]),
    )
