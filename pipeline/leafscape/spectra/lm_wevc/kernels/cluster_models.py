"""The model inside one cluster: ten bands and a small network, or PLS on every band."""

import numpy as np

from leafscape.spectra.lm_wevc.kernels.forest import permutation_importance
from leafscape.spectra.models.kernels.cluster_models import (
    ClusterNetworks,
    ClusterPls,
    Networks,
    design_of,
    forward,
    layers,
)
from leafscape.spectra.pls.kernels.fast_pls import held_out_predictions
from leafscape.spectra.pls.kernels.pls import fit_pls
from leafscape.spectra.validation.kernels.folds import parsimonious, rows_by_fold
from leafscape.stats.folds import deal_groups

_TREES = 200
_MOST_FACTORS = 20
_PLS_FOLDS = 5
ITERATIONS = 24
_REWEIGH_EVERY = 4
_PENALTY_LIMITS = (1e-3, 1e3)


def sample_means(values: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Average the rows of each sample, in the order of the samples' codes."""
    order = np.argsort(samples, kind="stable")
    _, starts, counts = np.unique(samples[order], return_index=True, return_counts=True)
    return (np.add.reduceat(values[order], starts).T / counts).T


def fit_band_network(
    inputs: np.ndarray,
    trait: np.ndarray,
    samples: np.ndarray,
    rng: np.random.Generator,
    bands: int,
    hidden: int,
    restarts: int,
) -> ClusterNetworks:
    """Train networks on the bands that a random forest finds most important.

    Replicates of ``samples`` are averaged first: they would be in a tree's bag and out of it, and
    would pass for independent evidence.
    """
    inputs, trait = sample_means(inputs, samples), sample_means(trait, samples)
    importance = permutation_importance(inputs, trait, rng, trees=_TREES)
    best = np.argsort(-importance, kind="stable")[:bands]
    return ClusterNetworks(best, fit_networks(inputs[:, best], trait, rng, hidden, restarts))


def fit_cluster_pls(
    inputs: np.ndarray, trait: np.ndarray, groups: np.ndarray, rng: np.random.Generator, bands: int
) -> ClusterPls:
    """Fit PLS with factors chosen on held-out ``groups``; ``bands`` of highest VIP are noted."""
    held_out = rows_by_fold(deal_groups(groups, _PLS_FOLDS, rng))
    most = min(_MOST_FACTORS, inputs.shape[1])
    predicted = np.concatenate(held_out_predictions(inputs, trait, held_out, most))[:, :, 0]
    factors = parsimonious((predicted - trait[np.concatenate(held_out), None]) ** 2)
    fit = fit_pls(inputs, trait, factors)
    best = np.argsort(-fit.vip(factors), kind="stable")[:bands]
    return ClusterPls(best, fit.coefficients[-1, :, 0], float(fit.intercepts[-1, 0]))


def fit_networks(
    inputs: np.ndarray,
    target: np.ndarray,
    rng: np.random.Generator,
    hidden: int = 5,
    restarts: int = 5,
) -> Networks:
    """Train ``restarts`` networks of tanh units from random starts, all at once.

    A cluster has about half as many samples as its network has weights, so the weights are
    penalised, by as much as the evidence asks for (MacKay 1992). Steps are Levenberg-Marquardt's.
    """
    centre, spread = inputs.mean(axis=0), inputs.std(axis=0)
    spread[spread < 1e-12] = np.inf
    level, scale = target.mean(), target.std()
    design = design_of(inputs, centre, spread)
    wanted = (target - level) / (scale or 1.0)
    weights = rng.normal(0, 0.3, (restarts, hidden * (design.shape[1] + 1) + 1))
    penalty, damping = np.full(restarts, 0.1), np.ones(restarts)

    def cost(weights: np.ndarray, errors: np.ndarray) -> np.ndarray:
        return (errors**2).sum(axis=1) + penalty * (weights**2).sum(axis=1)

    for iteration in range(1, ITERATIONS + 1):
        units, outputs = forward(weights, design)
        errors, slopes = outputs - wanted, _jacobian(weights, design, units)
        if iteration % _REWEIGH_EVERY == 0 and iteration < ITERATIONS:
            penalty = _evidence_penalty(slopes, errors, weights, penalty)
        gradient = np.einsum("rnw,rn->rw", slopes, errors) + penalty[:, None] * weights
        trial = weights - _solve(slopes, penalty + damping, gradient)
        better = cost(trial, forward(trial, design)[1] - wanted) < cost(weights, errors)
        weights[better] = trial[better]
        damping *= np.where(better, 0.4, 6.0)
    return Networks(weights, centre, spread, level, scale)


def _jacobian(weights: np.ndarray, design: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The slope of each output by each weight: (restart, row, weight)."""
    through = (1 - units**2) * layers(weights, design.shape[1])[1][:, None, :]
    first = np.einsum("ni,rnh->rnih", design, through).reshape(*units.shape[:2], -1)
    return np.concatenate([first, units, np.ones((*units.shape[:2], 1))], axis=2)


def _smaller_product(slopes: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """J'J or JJ', whichever is smaller, with ``ridge`` on its diagonal."""
    rows, weights = slopes.shape[1:]
    product = slopes @ slopes.mT if rows < weights else slopes.mT @ slopes
    return product + ridge[:, None, None] * np.eye(min(rows, weights))


def _solve(slopes: np.ndarray, ridge: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Solve (J'J + ridge) step = gradient."""
    matrix, column = _smaller_product(slopes, ridge), gradient[:, :, None]
    if matrix.shape[1] == gradient.shape[1]:
        return np.linalg.solve(matrix, column)[:, :, 0]
    return (column - slopes.mT @ np.linalg.solve(matrix, slopes @ column))[:, :, 0] / ridge[:, None]


def _evidence_penalty(
    slopes: np.ndarray, errors: np.ndarray, weights: np.ndarray, penalty: np.ndarray
) -> np.ndarray:
    """The noise variance over the weights' variance, given how many weights the data determine."""
    inverse = np.linalg.inv(_smaller_product(slopes, penalty))
    determined = inverse.shape[1] - penalty * np.trace(inverse, axis1=1, axis2=2)
    noise = (errors**2).sum(axis=1) / np.maximum(errors.shape[1] - determined, 1.0)
    return np.clip(noise * determined / ((weights**2).sum(axis=1) + 1e-12), *_PENALTY_LIMITS)
