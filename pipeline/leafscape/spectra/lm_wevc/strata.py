"""The first three steps of LM-WEVC for each training set: select, weigh and cluster."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leafscape.engine.runner import Runner
from leafscape.io.packing import digest
from leafscape.spectra.lm_wevc.environment import Environment, EnvironmentSettings
from leafscape.spectra.lm_wevc.kernels import clustering
from leafscape.spectra.lm_wevc.kernels.weighting import (
    FEWEST_ROWS,
    Association,
    Weighting,
    mic_association,
    weigh_variables,
)
from leafscape.spectra.models.kernels.clusters import Partition
from leafscape.spectra.validation.problems import Problem
from leafscape.stats.seeds import generator

WEIGHTED, EQUAL, SINGLE = "lm_wevc", "lm_mevc", "lm_sevc"
MOST_TESTED = 1000
MOST_CLUSTERED_IN_A_TASK = 20_000
_VARIABLES_PER_TASK = 4
_CHUNK_ROWS = 100_000


@dataclass(frozen=True)
class Strata:
    """What one training set gives. A model with no variable to cluster by has no partition."""

    associations: list[Association]
    weighting: Weighting
    partitions: dict[str, Partition]


@dataclass(frozen=True)
class Clustering:
    """Which models to cluster for, the fewest samples in a cluster, and a fixed k if wanted."""

    models: tuple[str, ...]
    smallest: int
    count: int | None = None

    def find(self, points: np.ndarray, rng: np.random.Generator) -> clustering.Clusters:
        """Cluster, trying no more clusters than the samples could fill."""
        most = int(np.clip(len(points) // self.smallest, 1, clustering.MOST_CLUSTERS))
        return clustering.find_clusters(points, rng, most, self.count)


@dataclass(frozen=True)
class _Training:
    """A training set's samples, one row each and in random order, with the trait averaged."""

    values: np.ndarray
    trait: np.ndarray
    levels: dict[str, np.ndarray]


def stratify(
    runner: Runner,
    problem: Problem,
    environment: Environment,
    trainings: Sequence[np.ndarray],
    settings: EnvironmentSettings,
    wanted: Clustering,
) -> list[Strata]:
    """Strata of each training set, which is a mask of the problem's rows, as ``environment`` is."""
    count = len(environment.variables)
    blocks = [
        range(count)[at : at + _VARIABLES_PER_TASK] for at in range(0, count, _VARIABLES_PER_TASK)
    ]
    shared = {
        "sets": [
            _training(runner.seed, problem, environment, rows, settings) for rows in trainings
        ],
        "categorical": environment.categorical,
        "seed": runner.seed,
    }
    tasks = [(position, block) for position in range(len(trainings)) for block in blocks]
    shared_by_tests = {**shared, "permutations": settings.permutations}
    tested = iter(runner.map(_test, tasks, "testing the environment", "tests", shared_by_tests))
    tests = [[test for _ in blocks for test in next(tested)] for _ in trainings]
    sources = [variable.source for variable in environment.variables]
    shared_by_clustering = {**shared, "sources": sources, "wanted": wanted}
    found = runner.map(_cluster, enumerate(tests), "clustering", "folds", shared_by_clustering)
    for strata, rows in zip(found, trainings, strict=True):
        for model, partition in strata.partitions.items():
            if rows.sum() > MOST_CLUSTERED_IN_A_TASK and len(partition.clusters.centres) > 1:
                refine = partial(_refine, runner, partition, environment.values[rows])
                strata.partitions[model] = runner.remember(digest([partition, rows]), refine)
    return found


def _training(
    seed: int,
    problem: Problem,
    environment: Environment,
    training: np.ndarray,
    settings: EnvironmentSettings,
) -> _Training:
    rows = np.flatnonzero(training)
    _, first, sample = np.unique(problem.samples[rows], return_index=True, return_inverse=True)
    means = np.bincount(sample, problem.observed[rows]) / np.bincount(sample)
    order = generator(seed, "environment order").permutation(len(first))[:MOST_CLUSTERED_IN_A_TASK]
    rows = rows[first[order]]
    levels = problem.levels if settings.mic_test == "grouped" else {}
    groups = {name: level[rows] for name, level in levels.items()}
    return _Training(environment.values[rows], means[order], groups)


def _test(
    task: tuple[int, range],
    sets: list[_Training],
    categorical: np.ndarray,
    seed: int,
    permutations: int,
) -> list[Association]:
    position, variables = task
    training, tests = sets[position], []
    for variable in variables:
        rows = np.flatnonzero(np.isfinite(training.values[:, variable]))[:MOST_TESTED]
        if len(rows) < FEWEST_ROWS:
            tests.append(Association(np.nan, np.nan, 1.0, "nothing: too few samples have it"))
            continue
        pair = training.values[rows, variable], training.trait[rows]
        levels = {name: level[rows] for name, level in training.levels.items()}
        rng = generator(seed, "test of MIC", variable)
        tests.append(mic_association(*pair, rng, categorical[variable], levels, permutations))
    return tests


def _cluster(
    task: tuple[int, list[Association]],
    sets: list[_Training],
    categorical: np.ndarray,
    seed: int,
    sources: list[str],
    wanted: Clustering,
) -> Strata:
    training, tests = sets[task[0]], task[1]
    values, trait = training.values[:MOST_TESTED], training.trait[:MOST_TESTED]
    weighting = weigh_variables(
        values, trait, categorical, sources, tests, generator(seed, "weights")
    )
    places, selected = np.arange(len(tests)), weighting.selected
    weights = {
        WEIGHTED: weighting.weights,
        EQUAL: np.isin(places, selected) / max(len(selected), 1),
        SINGLE: np.isin(places, selected[:1]) * 1.0,
    }
    partitions = {}
    for model in wanted.models:
        if weights[model].any():
            encoding = clustering.fit_encoding(training.values, categorical, weights[model])
            points = _placed(encoding, training.values)
            partitions[model] = Partition(encoding, wanted.find(points, generator(seed, "k-means")))
    return Strata(tests, weighting, partitions)


def _placed(encoding: clustering.Encoding, values: np.ndarray) -> np.ndarray:
    points = encoding.points(values)
    return points[np.isfinite(points).all(axis=1)]


def _refine(runner: Runner, partition: Partition, values: np.ndarray) -> Partition:
    """Go on from the centres that a sample of a large library gave, with all its rows."""
    import dask
    import dask.array as da
    from dask_ml.cluster import KMeans

    points, start = _placed(partition.encoding, values), partition.clusters
    with dask.config.set(scheduler=runner.scheduler()):
        k_means = KMeans(len(start.centres), init=start.centres, max_iter=20, tol=1e-6)
        centres = np.asarray(k_means.fit(da.from_array(points, (_CHUNK_ROWS, -1))).cluster_centers_)
    return replace(partition, clusters=clustering.with_discriminant(points, centres, start.errors))
