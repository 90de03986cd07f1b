"""The models that the automatic search tries on each pretreatment: tuning, fitting, predicting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from leafscape.spectra.calibration.kernels.loops import Loop, predict_loops
from leafscape.spectra.models.kernels.local_pls import local_pls
from leafscape.spectra.models.predictors import squared_distances
from leafscape.spectra.pls.kernels.fast_pls import held_out_predictions
from leafscape.spectra.pls.kernels.pls import fit_pls
from leafscape.spectra.search.kernels.kernel_ridge import (
    fit_ridge,
    held_out_ridge,
)

PLS, LOCAL_PLS, CLUSTERED = "PLS", "locally weighted PLS", "LM-WEVC"
KERNEL_WIDTHS = {"kernel ridge, narrow": 8.0, "kernel ridge, wide": 32.0}
"""Squared widths, as multiples of the spectra's mean squared distance from their centre."""
RIDGES = 2 * 4.0 ** np.arange(-7, 2)  # divided by the width, so that both span like smoothness
FACTORS, LOCAL_FACTORS, NEIGHBOURS = 30, 18, 120
SMALLEST_CLUSTER = 12
EXTRAPOLATION = 0.5


@dataclass(frozen=True)
class Tuned:
    """One model in one loop: the setting with the least inner error, and its predictions."""

    model: str
    setting: float
    predictions: np.ndarray


class Geometry:
    """Pretreated spectra, with the inner products that all kernel and local models share."""

    def __init__(self, spectra: np.ndarray) -> None:
        self.spectra = spectra
        self.centre = spectra.mean(axis=0)  # for precision only: no model depends on the origin

    @cached_property
    def gram(self) -> np.ndarray:
        """Inner products of the spectra."""
        centred = self.spectra - self.centre
        return centred @ centred.T

    @cached_property
    def distances(self) -> np.ndarray:
        """Squared distances between the spectra."""
        return squared_distances(self.gram, self.gram.diagonal(), self.gram.diagonal())

    def against(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Inner products with other spectra, and squared distances from them."""
        own, queries = self.spectra - self.centre, queries - self.centre
        cross = queries @ own.T
        return cross, squared_distances(cross, np.vecdot(queries, queries), np.vecdot(own, own))

    def scale(self, rows: np.ndarray | slice = slice(None)) -> float:
        """These rows' total variance, as a power of two, so that most loops agree on it."""
        return float(2 ** np.round(np.log2(self.spectra[rows].var(axis=0).sum() + 1e-30)))


def limits(target: np.ndarray) -> np.ndarray:
    """The range that predictions are held to, lest one wild model spoil an average."""
    reach = EXTRAPOLATION * np.ptp(target)
    return np.array([target.min() - reach, target.max() + reach])


def tune_models(
    spectra: np.ndarray,
    target: np.ndarray,
    loops: Sequence[Loop],
    clusters: Sequence[np.ndarray] = (),
    factors: int = FACTORS,
) -> list[list[Tuned]]:
    """Tune every model in every loop. ``clusters`` is empty, or has each loop's row labels."""
    tuned: list[list[Tuned]] = [[] for _ in loops]
    for position, model, settings, predicted in _trials(Geometry(spectra), target, loops, clusters):
        training = loops[position].training
        allowed = predicted if model in KERNEL_WIDTHS else predicted[:, :factors]
        predicted = np.clip(allowed, *limits(target[training]))
        best = np.argmin(((predicted[training] - target[training, None]) ** 2).sum(axis=0))
        tuned[position].append(Tuned(model, float(settings[best]), predicted[:, best].copy()))
    return tuned


def _trials(
    space: Geometry, target: np.ndarray, loops: Sequence[Loop], clusters: Sequence[np.ndarray]
) -> Iterator[tuple[int, str, np.ndarray, np.ndarray]]:
    """Yield a loop's position, a model, its settings, and predictions by (row, setting)."""
    factors = np.arange(1, FACTORS + 1)
    plain = predict_loops(loops, partial(_pls, space.spectra, target))
    local = predict_loops(loops, partial(_local, space, target))
    for position, loop in enumerate(loops):
        yield position, PLS, factors, plain[position]
        yield position, LOCAL_PLS, factors, local[position]
        if clusters and clusters[position].max() > 0:
            fits = partial(_clustered, space.spectra, target, clusters[position])
            (predicted,) = predict_loops([loop], fits)
            predicted = np.where(np.isnan(predicted), plain[position], predicted)
            yield position, CLUSTERED, factors, predicted
    scales = np.array([space.scale(loop.training) for loop in loops])
    for model, width in KERNEL_WIDTHS.items():
        for scale in np.unique(scales):
            kernel, ridges = np.exp(space.distances / (-width * scale)), RIDGES / width
            positions = np.flatnonzero(scales == scale).tolist()
            fits = partial(held_out_ridge, kernel, target, ridges=ridges)
            by_loop = predict_loops([loops[position] for position in positions], fits)
            for position, predicted in zip(positions, by_loop, strict=True):
                yield position, model, ridges, predicted


def _pls(spectra: np.ndarray, target: np.ndarray, held_out: list[np.ndarray]) -> list[np.ndarray]:
    return [values[:, :, 0] for values in held_out_predictions(spectra, target, held_out, FACTORS)]


def _local(space: Geometry, target: np.ndarray, held_out: list[np.ndarray]) -> list[np.ndarray]:
    predictions = []
    for rows in held_out:
        distances = space.distances[rows]
        distances[:, rows] = np.inf
        predictions.append(
            local_pls(space.gram, space.gram[rows], distances, target, NEIGHBOURS, LOCAL_FACTORS)
        )
    return predictions


def _clustered(
    spectra: np.ndarray, target: np.ndarray, labels: np.ndarray, held_out: list[np.ndarray]
) -> list[np.ndarray]:
    """PLS within each cluster; NaN where a row has no cluster, or too few others are left in it."""
    predictions = [np.full((len(rows), FACTORS), np.nan) for rows in held_out]
    for cluster in range(labels.max() + 1):
        members = np.flatnonzero(labels == cluster)
        inside = {
            fit: np.searchsorted(members, rows[labels[rows] == cluster])
            for fit, rows in enumerate(held_out)
            if 0 < np.sum(labels[rows] == cluster) <= len(members) - SMALLEST_CLUSTER
        }
        if inside:
            fitted = _pls(spectra[members], target[members], list(inside.values()))
            for fit, values in zip(inside, fitted, strict=True):
                predictions[fit][labels[held_out[fit]] == cluster] = values
    return predictions


def fit_model(
    model: str, setting: float, space: Geometry, target: np.ndarray, labels: np.ndarray
) -> dict[str, Any]:
    """Fit a tuned model to all rows. Only LM-WEVC reads their cluster ``labels``."""
    if model == LOCAL_PLS:
        return {"factors": int(setting)}
    if model in KERNEL_WIDTHS:
        width = KERNEL_WIDTHS[model] * space.scale()
        dual, intercept = fit_ridge(np.exp(-space.distances / width), target, setting)
        return {"width": width, "dual": dual, "intercept": intercept}
    everyone = np.ones(len(target), dtype=bool)
    clusters = [labels == k for k in range(labels.max() + 1)] if model == CLUSTERED else []
    subsets = [rows if rows.sum() >= SMALLEST_CLUSTER else everyone for rows in clusters]
    fits = [fit_pls(space.spectra[r], target[r], int(setting)) for r in [*subsets, everyone]]
    return {
        "coefficients": np.array([fit.coefficients[-1, :, 0] for fit in fits]),
        "intercepts": np.array([fit.intercepts[-1, 0] for fit in fits]),
    }


def predict_linear(fit: dict[str, Any], queries: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Apply PLS or LM-WEVC. The last equation is the global one, for rows of no fitted cluster."""
    equation = np.minimum(labels, len(fit["intercepts"]) - 1)
    return np.vecdot(queries, fit["coefficients"][equation]) + fit["intercepts"][equation]


def predict_by_likeness(
    fits: Sequence[dict[str, Any]], space: Geometry, target: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """Apply kernel and local models of one pretreatment: (fits, queries)."""
    cross, distances = space.against(queries)
    return np.array(
        [
            np.exp(-distances / fit["width"]) @ fit["dual"] + fit["intercept"]
            if "dual" in fit
            else local_pls(space.gram, cross, distances, target, NEIGHBOURS, fit["factors"])[:, -1]
            for fit in fits
        ]
    )
