"""The model inside one cluster: ten bands and a small network, or PLS on every band."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leafscape.spectra.calibration.kernels.nested_pls import parsimonious
from leafscape.spectra.calibration.kernels.nesting import rows_by_fold
from leafscape.spectra.lm_wevc.kernels.forest import permutation_importance
from leafscape.spectra.lm_wevc.kernels.network import fit_networks, predict_networks
from leafscape.spectra.pls.kernels.fast_pls import held_out_predictions
from leafscape.spectra.pls.kernels.pls import fit_pls
from leafscape.spectra.pretreat.kernels.pretreatments import convert, remove_continuum
from leafscape.stats.folds import deal_groups

_TREES = 200
_MOST_FACTORS = 20
_PLS_FOLDS = 5


def model_inputs(
    kind: str, spectra: np.ndarray, wavelengths: np.ndarray, quantity: str
) -> tuple[np.ndarray, np.ndarray]:
    """``reflectance``, ``continuum_removed`` or its first difference, with their wavelengths."""
    values = convert(spectra, wavelengths, quantity, "reflectance")
    if kind != "reflectance":
        values = remove_continuum(values, wavelengths)
    if kind == "derivative":
        return np.diff(values, axis=1) / np.diff(wavelengths), wavelengths[:-1]
    return values, wavelengths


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
) -> dict[str, Any]:
    """Train networks on the bands that a random forest finds most important.

    Replicates of ``samples`` are averaged first: they would be in a tree's bag and out of it, and
    would pass for independent evidence.
    """
    inputs, trait = sample_means(inputs, samples), sample_means(trait, samples)
    importance = permutation_importance(inputs, trait, rng, trees=_TREES)
    best = np.argsort(-importance, kind="stable")[:bands]
    return {"bands": best, "networks": fit_networks(inputs[:, best], trait, rng, hidden, restarts)}


def fit_cluster_pls(
    inputs: np.ndarray, trait: np.ndarray, groups: np.ndarray, rng: np.random.Generator, bands: int
) -> dict[str, Any]:
    """Fit PLS with factors chosen on held-out ``groups``; ``bands`` of highest VIP are noted."""
    held_out = rows_by_fold(deal_groups(groups, _PLS_FOLDS, rng))
    most = min(_MOST_FACTORS, inputs.shape[1])
    predicted = np.concatenate(held_out_predictions(inputs, trait, held_out, most))[:, :, 0]
    factors = parsimonious((predicted - trait[np.concatenate(held_out), None]) ** 2)
    fit = fit_pls(inputs, trait, factors)
    return {
        "bands": np.argsort(-fit.vip(factors), kind="stable")[:bands],
        "coefficients": fit.coefficients[-1, :, 0],
        "intercept": float(fit.intercepts[-1, 0]),
    }


def predict_clusters(
    models: Sequence[dict[str, Any] | None], inputs: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Apply each cluster's model. The last is the global one, for label -1 and for any None."""
    predicted = np.empty(len(inputs))
    for label in np.unique(labels):
        model, rows = models[label] or models[-1] or {}, labels == label
        if "networks" in model:
            predicted[rows] = predict_networks(model["networks"], inputs[:, model["bands"]][rows])
        else:
            predicted[rows] = inputs[rows] @ model["coefficients"] + model["intercept"]
    return predicted
