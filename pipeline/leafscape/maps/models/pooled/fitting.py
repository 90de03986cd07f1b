"""The pooled fit: covariance parameters from a bounded sample, then two sharded passes over all."""

from dataclasses import replace
from functools import reduce
from itertools import pairwise

import numpy as np

from leafscape.engine.runner import Runner
from leafscape.errors import RunError
from leafscape.maps.models.interface import FitOptions, TrainingData
from leafscape.maps.models.kernels.site_tree import SiteTree
from leafscape.maps.models.pooled.fitted import PooledFit
from leafscape.maps.models.pooled.kernels.covariance import Structure
from leafscape.maps.models.pooled.kernels.likelihood import solve_weights
from leafscape.maps.models.pooled.kernels.observations import Observations
from leafscape.maps.models.pooled.kernels.passes import outlier_variances, shard_gram
from leafscape.maps.models.pooled.kernels.posterior import Posterior
from leafscape.maps.models.pooled.kernels.tuning import TOLERANCE, Tuning, find_mode, sample_terms
from leafscape.maps.models.pooled.kernels.units import Diversity
from leafscape.maps.models.pooled.preparation import prepare

_SHARD_ROWS = 32_768
_MOST_GRAM_BYTES = 400e6


def default_neighbours(traits: int) -> int:
    """Neighbours of a pixel, among the unit means of all traits."""
    return min(20 + 12 * traits, 96)


def _tune(
    neighbours: int,
    observations: Observations,
    tree: SiteTree,
    structure: Structure,
    diversity: Diversity,
) -> Tuning:
    terms = sample_terms(observations, tree, structure, diversity, neighbours)
    return find_mode(terms, structure, diversity)


def _regions(rows: int, structure: Structure, shards: int | None) -> list[slice]:
    """Cut the rows into runs, each a compact region, but not into more than can be gathered."""
    most = max(int(_MOST_GRAM_BYTES / 8 / (structure.weights + 1) ** 2), 2)
    count = min(shards or max(-(-rows // _SHARD_ROWS), 2), most, rows)
    edges = np.linspace(0, rows, count + 1).astype(int).tolist()
    return [slice(start, stop) for start, stop in pairwise(edges)]


def fit_pooled(data: TrainingData, options: FitOptions, runner: Runner) -> PooledFit:
    """Fit every trait of ``data`` together."""
    prepared = prepare(data)
    observations, structure = prepared.observations, prepared.structure
    neighbours = options.neighbours or default_neighbours(structure.traits)
    # One row needs fewer neighbours than a pixel, which wants some for every trait and PFT.
    fewer = min(-(-neighbours * 2 // 5), len(observations))
    shared = {"observations": observations, "tree": prepared.tree, "structure": structure}

    [tuning] = runner.map(
        _tune,
        [fewer],
        label="tuning the pooled model",
        unit="searches",
        shared=shared | {"diversity": prepared.diversity},
    )
    if not tuning.slope <= 2 * TOLERANCE:
        raise RunError(
            f"The pooled model has not converged after {tuning.rounds} rounds (slope "
            f"{tuning.slope:.2g}). Look for duplicated traits, or choose another model."
        )

    regions = _regions(len(observations), structure, options.shards)
    shared |= {"tuning": tuning, "neighbours": fewer}
    extra = runner.map(
        outlier_variances, regions, label="weighing sites", unit="shards", shared=shared
    )
    error = observations.units.error.copy()
    error[observations.unit, observations.trait] += np.concatenate(extra)
    shared["observations"] = observations = replace(
        observations, units=replace(observations.units, error=error)
    )
    if len(observations) <= _SHARD_ROWS:
        # Sparse sites screen each other poorly, and more neighbours cost them little.
        shared["neighbours"] = min(neighbours, len(observations))
    grams = runner.map(shard_gram, regions, label="fitting", unit="shards", shared=shared)
    weights = solve_weights(reduce(np.add, grams), structure.weight_prior(tuning.variances))

    posterior = Posterior(
        structure,
        tuning.variances,
        observations,
        prepared.tree,
        np.column_stack([weights.mean, np.linalg.cholesky(weights.covariance)]),
        prepared.diversity.pft_ratio,
        prepared.centre,
        prepared.scale,
        neighbours,
    )
    return PooledFit(
        model=posterior,
        traits=data.traits,
        log_scale=data.log_scale,
        pft_names=data.pft_names,
        applicability=prepared.applicability,
        records=prepared.records,
        cells=prepared.cells,
        replicates=np.diag(prepared.diversity.freedom),
        rounds=tuning.rounds,
        tuned_terms=tuning.terms,
    )
