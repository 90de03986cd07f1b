"""Scoring each set of descriptors by LDA: leave-one-out, permutations and held-out groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leafscape.engine.context import Context
from leafscape.shapes.classes.features import SETS, Features
from leafscape.shapes.classes.kernels import discriminant
from leafscape.shapes.morphospace import fitting as morphospace
from leafscape.stats.folds import deal_groups
from leafscape.stats.seeds import generator

LEAVE_ONE_OUT = "leave_one_out"
LEAVE_GROUP_OUT = "leave_group_out"
# Leaves times descriptors times permutations in one task: a few seconds' work.
_TASK_CELLS = 1.5e9


@dataclass(frozen=True)
class Assessment:
    """How one set of descriptors does on the labelled leaves."""

    classifier: discriminant.Classifier
    predicted: np.ndarray
    permuted_hits: np.ndarray
    """(permutation, class)"""
    descriptors: int
    has_ridge: bool


def _permute(numbers: range, leaves: tuple[np.ndarray, np.ndarray], seed: int) -> np.ndarray:
    whitened, labels = leaves
    orders = (generator(seed, "permutation", number).permutation(labels) for number in numbers)
    return np.array([discriminant.permuted_hits(whitened, order) for order in orders])


def _fit(features: Features, name: str, labels: np.ndarray) -> tuple[Any, ...]:
    classes, matrix = int(labels.max()) + 1, features.matrix(name)
    ridge = features.ridge(name, matrix, classes)
    whitened = discriminant.whiten(matrix, ridge)
    return discriminant.fit(matrix, labels, classes, ridge), whitened, bool(ridge.any())


def assess(
    ctx: Context, features: Features, name: str, labels: np.ndarray, permutations: int
) -> Assessment:
    """Leave each leaf out in turn, under the true labels and then under permuted ones."""
    classifier, whitened, has_ridge = _fit(features, name, labels)
    size = int(np.clip(_TASK_CELLS / whitened.size, 1, 250))
    tasks = [
        range(first, min(first + size, permutations)) for first in range(0, permutations, size)
    ]
    # One shared value, so that a worker's cache cannot hold the labels in place of the leaves.
    shared = {"leaves": (whitened, labels), "seed": ctx.seed}
    hits = ctx.map(_permute, tasks, f"permuting labels ({name})", "batches", shared)
    return Assessment(
        classifier,
        discriminant.leave_one_out(whitened, labels),
        np.concatenate([np.empty((0, labels.max() + 1), int), *hits]),
        whitened.shape[1],
        has_ridge,
    )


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
    trainings = [fold_of != fold for fold in range(fold_of.max() + 1)]
    spaces = morphospace.fit_morphospaces(ctx, url, [rows[part] for part in trainings], share)
    predicted = {name: np.full(len(rows), -1) for name in SETS}
    seen = np.empty(len(rows), bool)
    for training, space in zip(trainings, spaces, strict=True):
        refitted = features.with_scores(morphospace.project(ctx, url, rows, space)[0])
        known = np.unique(labels[training])
        seen[~training] = np.isin(labels[~training], known)
        for name in SETS:
            matrix = refitted.matrix(name, training)
            ridge = refitted.ridge(name, matrix, len(known))
            classifier = discriminant.fit(matrix, labels[training], labels.max() + 1, ridge)
            scores = classifier.scores(refitted.matrix(name, ~training))
            predicted[name][~training] = scores.argmax(axis=1)
    return pd.DataFrame({**predicted, "seen": seen})
