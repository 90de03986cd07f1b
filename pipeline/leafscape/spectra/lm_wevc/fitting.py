"""Fitting LM-WEVC and its rivals to one training set, and predicting the samples tested."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from leafscape.engine.step import Settings
from leafscape.io.packing import digest
from leafscape.spectra.lm_wevc.kernels import cluster_models
from leafscape.spectra.lm_wevc.strata import EQUAL, SINGLE, WEIGHTED, Clustering, Strata
from leafscape.spectra.models.kernels.cluster_models import (
    ClusterModel,
    model_inputs,
    predict_clusters,
)
from leafscape.spectra.selection.kernels import kennard_stone
from leafscape.spectra.validation.problems import Problem
from leafscape.stats.pca import fit_components
from leafscape.stats.seeds import generator

SPECTRAL, GLOBAL, CLUSTER_MEAN = "lm_sc", "global", "cluster_mean"
MODELS = (WEIGHTED, EQUAL, SINGLE, SPECTRAL, GLOBAL, CLUSTER_MEAN)
TRAINING_SHARE = 140 / 180
MOST_VALUES_FITTED = 10_000_000
MOST_ROWS_IN_A_MODEL = 2000
_MOST_ROWS_FITTED = 10_000
_MOST_ROWS_FOR_AXES, _AXES = 500, 50
_FEWEST_GROUPS = 3


class ModelSettings(Settings):
    """The clusters, and the model inside each."""

    input: Literal["reflectance", "continuum_removed", "derivative"] = Field(
        "reflectance",
        description="What the models read. `derivative` is that of continuum-removed reflectance.",
    )
    cluster_model: Literal["network", "pls"] = Field(
        "network", description="Networks on the most important bands, or PLS on all bands."
    )
    bands: int = Field(10, ge=1, le=50, description="Bands that a network reads.")
    hidden_units: int = Field(5, ge=1, le=20, description="Units in a network's hidden layer.")
    restarts: int = Field(5, ge=1, le=50, description="Networks averaged in each cluster.")
    clusters: int | None = Field(
        None, ge=1, le=50, description="How many clusters. By default, the elbow decides."
    )
    smallest_cluster: int = Field(
        12, ge=4, description="A cluster with fewer training samples uses the global model."
    )

    def clustering(self) -> Clustering:
        """How to cluster, for the three models that read the environment."""
        return Clustering((WEIGHTED, EQUAL, SINGLE), self.smallest_cluster, self.clusters)


@dataclass(frozen=True)
class Trial:
    """Each model's predictions of the tested rows, and LM-WEVC's clusters of them.

    ``models`` has LM-WEVC's model of each cluster (None if it is too small), then the global one.
    """

    predictions: dict[str, np.ndarray]
    labels: np.ndarray
    models: list[ClusterModel | None]
    wavelengths: np.ndarray


def kennard_stone_split(
    problem: Problem, settings: ModelSettings, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the training and the tested rows, in the paper's proportions, by whole samples."""
    rows = _some_rows(problem, np.ones(len(problem.rows), dtype=bool), seed)
    names = np.unique(problem.samples[rows])
    means = cluster_models.sample_means(_inputs(problem, settings, rows)[0], problem.samples[rows])
    if len(means) > _MOST_ROWS_FOR_AXES:  # the picking is quadratic, so it gets few columns
        means = means @ fit_components(means[:: len(means) // _MOST_ROWS_FOR_AXES], _AXES).axes
    picked = names[kennard_stone(means, min(round(TRAINING_SHARE * len(names)), len(names) - 2))]
    training = np.isin(problem.samples, picked)
    return training, np.isin(problem.samples, names) & ~training


def fit_and_predict(
    task: tuple[int, Strata],
    problem: Problem,
    values: np.ndarray,
    splits: list[tuple[np.ndarray, np.ndarray]],
    settings: ModelSettings,
    seed: int,
) -> Trial:
    """Fit to one of ``splits``. If it tests no rows, only LM-WEVC is fitted."""
    (training, testing), strata = splits[task[0]], task[1]
    fitter = _Fitter(problem, _some_rows(problem, training, seed), settings, seed)
    labels = {name: part.labels(values, training) for name, part in strata.partitions.items()}
    sizes = {name: len(part.clusters.centres) for name, part in strata.partitions.items()}
    for name in (WEIGHTED, EQUAL, SINGLE, GLOBAL):
        labels.setdefault(name, np.full(len(values), -1))
    models = {
        name: fitter.models(labels[name][fitter.rows], sizes.get(name, 0))
        for name in (labels if testing.any() else [WEIGHTED])
    }
    tested = np.flatnonzero(testing)
    predictions = {name: np.empty(len(tested)) for name in MODELS}
    if len(tested):
        axes = fit_components(fitter.inputs[:_MOST_ROWS_FOR_AXES])
        scores = (fitter.inputs - axes.mean) @ axes.axes
        scores = scores if scores.size else np.zeros((len(scores), 1))
        spectral = settings.clustering().find(scores, generator(seed, "k-means"))
        models[SPECTRAL] = fitter.models(spectral.members(scores), len(spectral.centres))
        chunk_of_row = problem.rows[tested] // problem.library.chunk_rows
        for part in np.split(np.arange(len(tested)), 1 + np.flatnonzero(np.diff(chunk_of_row))):
            inputs = _inputs(problem, settings, tested[part])[0]
            own = {name: label[tested[part]] for name, label in labels.items()}
            own[SPECTRAL] = own[GLOBAL]
            if len(spectral.centres) > 1:
                own[SPECTRAL] = spectral.assign((inputs - axes.mean) @ axes.axes)
            for name, fitted in models.items():
                predictions[name][part] = predict_clusters(fitted, inputs, own[name])
        means = _cluster_means(problem.observed[training], labels[WEIGHTED][training], models)
        predictions[CLUSTER_MEAN] = means[labels[WEIGHTED][tested]]
    return Trial(predictions, labels[WEIGHTED][tested], models[WEIGHTED], fitter.wavelengths)


class _Fitter:
    """Fits models to subsets of the training rows; a subset that recurs is fitted once."""

    def __init__(self, problem: Problem, rows: np.ndarray, settings: ModelSettings, seed: int):
        self.problem, self.rows, self.settings, self.seed = problem, rows, settings, seed
        self.inputs, self.wavelengths = _inputs(problem, settings, rows)
        self._fitted: dict[str, ClusterModel] = {}

    def models(self, labels: np.ndarray, clusters: int) -> list[ClusterModel | None]:
        """The model of each cluster, None where it is too small, and then the global model."""
        samples, smallest = self.problem.samples[self.rows], self.settings.smallest_cluster
        members = [np.flatnonzero(labels == cluster) for cluster in range(clusters)]
        local = [self._fit(m) if len(np.unique(samples[m])) >= smallest else None for m in members]
        return [*local, self._fit(np.arange(len(labels)))]

    def _fit(self, members: np.ndarray) -> ClusterModel:
        members, settings = members[:MOST_ROWS_IN_A_MODEL], self.settings
        rows = self.rows[members]
        if (key := digest(rows)) not in self._fitted:
            inputs, trait = self.inputs[members], self.problem.observed[rows]
            rng = generator(self.seed, "cluster model", key)
            model: ClusterModel
            if settings.cluster_model == "pls":
                groups = self.problem.folds.group[rows]
                if len(np.unique(groups)) < _FEWEST_GROUPS:
                    groups = self.problem.samples[rows]
                model = cluster_models.fit_cluster_pls(inputs, trait, groups, rng, settings.bands)
            else:
                shape = settings.bands, settings.hidden_units, settings.restarts
                samples = self.problem.samples[rows]
                model = cluster_models.fit_band_network(inputs, trait, samples, rng, *shape)
            self._fitted[key] = model
        return self._fitted[key]


def _cluster_means(trait: np.ndarray, labels: np.ndarray, models: dict[str, list]) -> np.ndarray:
    """The mean of each cluster that has a model of its own; for the rest, the overall mean."""
    own = models[WEIGHTED][:-1]
    means = [trait[labels == k].mean() if model else trait.mean() for k, model in enumerate(own)]
    return np.array([*means, trait.mean()])


def _some_rows(problem: Problem, mask: np.ndarray, seed: int) -> np.ndarray:
    """The marked rows that a task may hold, as whole samples in random order."""
    rank = generator(seed, "fitted rows").permutation(problem.samples.max() + 1)[problem.samples]
    rows = np.flatnonzero(mask)
    most = min(_MOST_ROWS_FITTED, MOST_VALUES_FITTED // len(problem.wavelengths))
    return rows[np.argsort(rank[rows], kind="stable")[:most]]


def _inputs(
    problem: Problem, settings: ModelSettings, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    spectra, quantity = problem.read(rows), problem.library.quantity
    return model_inputs(settings.input, spectra, problem.wavelengths, quantity)
