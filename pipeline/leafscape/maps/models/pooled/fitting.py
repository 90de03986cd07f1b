"""The pooled fit: a search for the covariance, two passes over the data, then trees."""

import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import call
from typing import Any, NamedTuple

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
from leafscape.maps.models.pooled.kernels.units import Units
from leafscape.maps.models.pooled.preparation import Prepared, prepare
from leafscape.stats.seeds import generator

_FEW_ROWS, _SPARSE_ROWS, _SHARD_ROWS = 10_000, 32_768, 16_384
_SECONDS_BETWEEN_LINES = 10


class _Order(NamedTuple):
    """The observations without their units, which the workers have already."""

    tree: SiteTree
    unit: np.ndarray
    trait: np.ndarray
    variate: np.ndarray

    def of(self, units: Units) -> Observations:
        return Observations(units, self.tree.xyz, self.unit, self.trait, self.variate)


def default_neighbours(traits: int) -> int:
    """Neighbours of a pixel, among the unit means of all traits."""
    return min(20 + 12 * traits, 96)


def _of_one_row(neighbours: int, observations: Observations) -> int:
    """One row needs fewer neighbours than a pixel, which wants some for every trait and PFT."""
    return min(-(-neighbours * 2 // 5), len(observations))


def _arrange(
    task: tuple[int | None, int, int], units: Units, pfts: int
) -> tuple[_Order | None, list[tuning.Offer]]:
    """Order the observations of one trait, or of all, and gather the regions of their search."""
    trait, neighbours, most_terms = task
    own = units if trait is None else units.of_trait(trait)[0]
    rows, tree = arrange(own, pfts, generator(0, "pooled ordering"))
    regions, count = tuning.sample_regions(rows, tree, most_terms), _of_one_row(neighbours, rows)
    is_searched = trait is not None or units.value.shape[1] > 1
    offers = [tuning.Offer.of(region, rows, tree, count) for region in regions if is_searched]
    return _Order(tree, rows.unit, rows.trait, rows.variate) if trait is None else None, offers


def load_region(offer: tuning.Offer, **shared: Any) -> tuning.Region:
    """Choose a region's neighbours, on a worker."""
    return tuning.Region(offer, **shared)


def _climb(
    name: str,
    search: tuning.SpreadSearch | tuning.CorrelationSearch,
    offers: list[tuning.Offer],
    runner: Runner,
) -> tuning.Mode:
    """Find a mode, with the terms held by the workers. A resumed search replays its rounds."""
    shared = {"structure": search.structure, "guess": search.guess()}
    shards = runner.shards(load_region, offers, shared=shared)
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

    mode = tuning.find_mode(search, sum(len(offer.members) for offer in offers), evaluate)
    if not mode.slope <= 2 * tuning.TOLERANCE:
        raise RunError(
            f"The pooled model's {name} have not converged after {mode.rounds} rounds (slope "
            f"{mode.slope:.2g}). Look for duplicated traits, or choose another model."
        )
    runner.log(f"{name}: found in {mode.rounds} rounds, on {mode.terms:,} unit means")
    return mode


def _search_trait(
    prepared: Prepared, trait: int, name: str, offers: list[tuning.Offer], runner: Runner
) -> tuple[tuning.Mode, np.ndarray]:
    """Find one trait's SDs. Also says which of the whole model's weights the trait has."""
    whole, diversity = prepared.structure, prepared.diversity
    biases, size = prepared.units.biases_of(trait), whole.basis.size
    search = tuning.SpreadSearch(
        replace(whole, traits=1, biases=len(biases)),
        diversity.variance[trait],
        diversity.freedom[trait, trait],
    )
    mode = _climb(f"variances of {name}", search, offers, runner)
    return mode, np.append(trait * size + np.arange(size), whole.traits * size + biases)


def _search(
    prepared: Prepared, units: Any, names: tuple[str, ...], options: FitOptions, runner: Runner
) -> tuple[_Order, Variances, np.ndarray, list[tuning.Mode]]:
    """Give the order of the rows, the covariance, rough weights, and how each search ended."""
    structure, shared = prepared.structure, {"units": units, "pfts": prepared.structure.basis.pfts}

    def arranged(trait: int | None, most_terms: int) -> Any:
        neighbours = options.neighbours or default_neighbours(len(names) if trait is None else 1)
        task = trait, neighbours, most_terms
        return runner.map(_arrange, [task], "ordering sites", "orders", shared)[0]

    def one(trait: int | None) -> Any:
        if trait is None:
            return arranged(None, tuning.MOST_TERMS // 2)
        offers = arranged(trait, tuning.MOST_TERMS)[1]
        return _search_trait(prepared, trait, names[trait], offers, runner)

    (order, offers), *found = runner.together(one, [None, *range(len(names))])
    modes, owned = zip(*found, strict=True)
    weights = np.zeros(structure.weights)
    weights[np.concatenate(owned)] = np.concatenate([mode.weights for mode in modes])
    variances = Variances(
        np.hstack([mode.variances.scales for mode in modes]),
        np.eye(len(names)),
        np.diag([mode.variances.within.item() for mode in modes]),
    )
    if len(names) > 1:
        search = tuning.CorrelationSearch(structure, prepared.diversity, variances, weights)
        variances = _climb("correlations", search, offers, runner).variances
    return order, variances, weights, list(modes)


def _regions(rows: int, shards: int | None) -> list[slice]:
    """Cut the rows into runs, each a compact region."""
    count = min(shards or max(-(-rows // _SHARD_ROWS), 2), rows)
    edges = np.linspace(0, rows, count + 1).astype(int).tolist()
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def _added(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return one + other


def _outlier_variances(region: slice, units: Units, order: _Order, **rest: Any) -> np.ndarray:
    return likelihood.outlier_variances(region, order.of(units), order.tree, **rest)


def _region_gram(
    region: slice, units: Units, order: _Order, error: np.ndarray, **rest: Any
) -> np.ndarray:
    return likelihood.region_gram(region, order.of(replace(units, error=error)), order.tree, **rest)


def _posterior(
    prepared: Prepared,
    units: Any,
    order: _Order,
    variances: Variances,
    rough: np.ndarray,
    options: FitOptions,
    runner: Runner,
) -> Posterior:
    """Weigh outliers down, and solve for the weights."""
    observations, structure = order.of(prepared.units), prepared.structure
    neighbours = options.neighbours or default_neighbours(structure.traits)
    regions = _regions(len(observations), options.shards)
    shared = {"units": units, "order": runner.share(order), "structure": structure}
    shared |= {"variances": variances, "neighbours": _of_one_row(neighbours, observations)}
    weighing = shared | {"weights": rough}
    extra = runner.map(_outlier_variances, regions, "weighing sites", "shards", weighing)
    shared["error"] = error = observations.units.error.copy()
    error[observations.unit, observations.trait] += np.concatenate(extra)
    if len(observations) <= _SPARSE_ROWS:
        # Sparse sites screen each other poorly, and more neighbours cost them little.
        shared["neighbours"] = min(options.neighbours or min(neighbours, 56), len(observations))
    gram = runner.reduce(_region_gram, regions, _added, "fitting", "shards", shared)
    prior = likelihood.invert(structure.weight_prior(variances))
    weights = likelihood.solve_weights(gram, *prior)
    return Posterior(
        structure=structure,
        variances=variances,
        observations=order.of(replace(prepared.units, error=error)),
        tree=order.tree,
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
    prepared = prepare(data, runner)
    if np.isfinite(prepared.units.value).sum() <= _FEW_ROWS and not options.shards:
        # Such a fit takes seconds. Its many short rounds would wait longer behind other tasks.
        runner, log = Runner(runner.seed), runner.log
        vars(runner)["log"] = log
    units = runner.share(prepared.units)
    searching = partial(_search, prepared, units, data.traits, options, runner)
    (order, variances, rough, modes), areas = runner.together(
        call, [searching, prepared.applicability]
    )
    model = _posterior(prepared, units, order, variances, rough, options, runner)
    samples = runner.together(
        lambda trait: prepared.sample(trait, model, modes[trait].variances), range(len(modes))
    )
    grown = {name: sample for name, sample in zip(data.traits, samples, strict=True) if sample}
    blends = runner.map(blending.fit_blend, grown.values(), "growing trees", "traits")
    return PooledFit(
        model=model,
        trees=dict(zip(grown, blends, strict=True)),
        traits=data.traits,
        log_scale=data.log_scale,
        pft_names=data.pft_names,
        applicability=dict(zip(data.traits, areas, strict=True)),
        records=prepared.records,
        cells=prepared.sampled.sum(axis=1),
        replicates=np.diag(prepared.diversity.freedom),
        rounds=np.array([mode.rounds for mode in modes]),
        tuned_terms=np.array([mode.terms for mode in modes]),
    )
