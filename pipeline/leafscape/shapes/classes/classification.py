"""Scoring each set of descriptors by LDA and PERMANOVA, with permutations and held-out groups."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafscape.engine.context import Context
from leafscape.engine.runner import Runner
from leafscape.io.stores import open_store
from leafscape.shapes.classes.features import SETS, Features, feature_names
from leafscape.shapes.classes.kernels import discriminant
from leafscape.shapes.classes.kernels.permutation import Design, between_classes
from leafscape.shapes.classes.kernels.procrustes import mean_outline
from leafscape.shapes.classes.model import NamedClassifier
from leafscape.shapes.descriptors import store as shape_store
from leafscape.shapes.morphospace import fitting
from leafscape.shapes.morphospace.kernels import Axes
from leafscape.shapes.outlines.kernels import geometry
from leafscape.stats.folds import deal_groups
from leafscape.stats.seeds import generator

LEAVE_ONE_OUT = "leave_one_out"
LEAVE_GROUP_OUT = "leave_group_out"
PERMANOVA_SETS = ("traditional", "elliptic_fourier", "persistent_homology")
# Leaves times descriptors times permutations in one task: a few seconds' work.
_TASK_CELLS = 3e9
TASK_PERMUTATIONS = 50
_MOST_IN_A_MEAN = 200


@dataclass(frozen=True)
class Assessment:
    """How one set of descriptors does on the labelled leaves.

    In the last three arrays, the first row is for the true labels, and the rest for permuted ones.
    """

    classifier: NamedClassifier
    has_ridge: bool
    predicted: np.ndarray
    shares: np.ndarray
    """(labelling, class): the share of the class that leave-one-out gets right."""
    statistics: np.ndarray
    """(labelling, 2): the leaves that it gets right, and Pillai's trace, which settles ties."""
    explained: np.ndarray
    """(labelling,): the share of the sum of squares between classes, for ``PERMANOVA_SETS``."""


def _fit(name: str, leaves: tuple[Features, np.ndarray]) -> tuple:
    features, labels = leaves
    classes, matrix = int(labels.max()) + 1, features.matrix(name)
    ridge = features.ridge(name, matrix, classes)
    whitened = discriminant.whiten(matrix, ridge)
    fitted = discriminant.fit(matrix, labels, classes, ridge)
    names = feature_names(name, features.scores.shape[1], features.amplitudes.shape[1] // 2)
    spread = discriminant.spread_of(matrix, labels, ridge)
    classifier = NamedClassifier(fitted.weights, fitted.offsets, names, spread)
    centred = None
    if name in PERMANOVA_SETS:
        centred = matrix - matrix.mean(axis=0, dtype=float).astype(np.float32)
        if name == "traditional":  # these alone have no common unit
            centred /= np.maximum(centred.std(axis=0), 1e-12)
        centred /= max(np.sqrt(np.einsum("nd,nd->", centred, centred, dtype=float)), 1e-30)
    predicted = discriminant.leave_one_out(whitened, labels)
    return (classifier, bool(ridge.any()), predicted), (whitened, centred)


def _permute(numbers: range, leaves: tuple[Design, list[tuple]], seed: int) -> list[tuple]:
    """For each set, the last three arrays of an assessment. Number -1 is the true labelling."""
    design, matrices = leaves
    labellings = [
        design.labels if number < 0 else design.permuted(generator(seed, "permutation", number))
        for number in numbers
    ]
    counts, results = np.array([np.bincount(labels) for labels in labellings]), []
    for whitened, centred in matrices:
        single = np.ascontiguousarray(whitened, np.float32)
        found = [discriminant.permuted_hits(whitened, single, labels) for labels in labellings]
        hits, traces = map(np.array, zip(*found, strict=True))
        explained = [np.nan if centred is None else between_classes(centred, x) for x in labellings]
        results.append((hits / counts, np.column_stack([hits.sum(axis=1), traces]), explained))
    return results


def assess(
    runner: Runner, features: Features, design: Design, permutations: int
) -> dict[str, Assessment]:
    """Leave each leaf out in turn, under the true labels and then under permuted ones."""
    # One shared value, so that a worker's cache cannot hold the labels in place of the leaves.
    fits = runner.map(
        _fit, SETS, "fitting classifiers", "sets", {"leaves": (features, design.labels)}
    )
    matrices = [fit[1] for fit in fits]
    size = int(np.clip(_TASK_CELLS / sum(x.size for x, _ in matrices), 1, TASK_PERMUTATIONS))
    starts = [-1, *range(size, permutations, size), permutations]
    tasks = [range(*ends) for ends in itertools.pairwise(starts)]
    shared = {"leaves": (design, matrices), "seed": runner.seed}
    parts = runner.map(_permute, tasks, "permuting labels", "batches", shared)
    return {
        name: Assessment(*fit[0], *map(np.concatenate, zip(*results, strict=True)))
        for name, fit, results in zip(SETS, fits, zip(*parts, strict=True), strict=True)
    }


def _predict_fold(
    task: tuple[int, Axes], url: str, leaves: tuple[np.ndarray, Features, np.ndarray, np.ndarray]
) -> pd.DataFrame:
    (fold, axes), (rows, features, labels, fold_of) = task, leaves
    refitted, training = features.with_scores(fitting.place(rows, url, axes)[0]), fold_of != fold
    known = np.unique(labels[training])
    found = pd.DataFrame({"seen": np.isin(labels[~training], known)}, np.flatnonzero(~training))
    for name in SETS:
        matrix = refitted.matrix(name, training)
        ridge = refitted.ridge(name, matrix, len(known))
        classifier = discriminant.fit(matrix, labels[training], labels.max() + 1, ridge)
        found[name] = classifier.scores(refitted.matrix(name, ~training)).argmax(axis=1)
    return found.reset_index()


def hold_out_groups(
    ctx: Context,
    url: str,
    rows: np.ndarray,
    features: Features,
    labels: np.ndarray,
    groups: np.ndarray,
    folds: int,
    share: float,
) -> pd.DataFrame:
    """Each leaf's class by each set, from a morphospace and an LDA that saw none of its group.

    ``seen`` says whether the leaf's class had any leaf to learn from.
    """
    fold_of = deal_groups(groups, folds, generator(ctx.seed, "groups"))
    trainings = [rows[fold_of != fold] for fold in range(fold_of.max() + 1)]
    tasks = list(enumerate(fitting.fit_morphospaces(ctx, url, trainings, share)))
    shared = {"url": url, "leaves": (rows, features, labels, fold_of)}
    parts = ctx.map(_predict_fold, tasks, "holding out groups", "folds", shared)
    return pd.concat(parts).set_index("index").sort_index()


def _mean_outlines(members: list[np.ndarray], url: str) -> np.ndarray:
    rows = np.sort(np.concatenate(members))
    store = open_store(url, shape_store.KIND, check=False)
    sketches = np.concatenate([*shape_store.row_blocks(store, "sketch", rows)])
    own = (sketches[np.searchsorted(rows, part)].astype(float) for part in members)
    return np.array([geometry.as_points(mean_outline(geometry.as_complex(x))) for x in own])


def mean_outlines(runner: Runner, url: str, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The mean outline (class, point, axis) of an even spread of each class's rows of a store."""
    classes = np.split(rows[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels))[:-1])
    members = [own[:: 1 + (len(own) - 1) // _MOST_IN_A_MEAN] for own in classes]
    tasks = [members[first : first + 50] for first in range(0, len(members), 50)]
    return np.concatenate(runner.map(_mean_outlines, tasks, "averaging", "batches", {"url": url}))
