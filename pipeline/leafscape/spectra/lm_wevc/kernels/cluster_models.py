"""The model inside one cluster: ten bands and a small network, or PLS on every band."""

import numpy as np

from leafscape.spectra.lm_wevc.kernels.forest import permutation_importance
from leafscape.spectra.lm_wevc.kernels.network import fit_networks
from leafscape.spectra.models.kernels.cluster_models import ClusterNetworks, ClusterPls
from leafscape.spectra.pls.kernels.fast_pls import held_out_predictions
from leafscape.spectra.pls.kernels.pls import fit_pls
from leafscape.spectra.validation.kernels.folds import parsimonious, rows_by_fold
from leafscape.stats.folds import deal_groups

_TREES = 200
_MOST_FACTORS = 20
_PLS_FOLDS = 5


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
