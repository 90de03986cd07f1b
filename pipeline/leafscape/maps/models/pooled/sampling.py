"""Ranking cells by what a survey of each would tell about the whole map."""

import numpy as np

from leafscape.geo.sphere import unit_vectors
from leafscape.maps.models.interface import Points
from leafscape.maps.models.pooled.fitted import PooledFit, compact_batches
from leafscape.maps.models.pooled.kernels.ranking import Ranking, local_correlation, rank_cells

_POINTS_AT_ONCE = 128


def _errors(fit: PooledFit, points: Points) -> tuple[np.ndarray, np.ndarray]:
    """Split the error of cover-weighted means in two.

    Gives its (point, trait, source) response to independent standard normals, and the
    (point, trait) variance that kriging leaves of the local fields.
    """
    model, traits, cover = fit.model, len(fit.traits), points.cover
    basis, xyz = model.structure.basis, unit_vectors(points.lat, points.lon)
    halo, kriging = model.krige(xyz, np.zeros(len(xyz)))
    shape = *kriging.chosen.shape, traits, -1
    weights, explained = (
        np.einsum("nmtp,np->ntm", each.reshape(shape), cover)
        for each in (kriging.weights(), kriging.explained)
    )
    prior = np.einsum("tptqr->tpq", model.table.reshape(traits, basis.pfts, traits, basis.pfts, -1))
    local = np.einsum("np,tpq,nq->nt", cover, prior, cover) - np.square(explained).sum(axis=2)

    shared, own = basis.terms(xyz, points.covariates)
    design = np.hstack([shared, (cover[:, :, None] * own[:, None]).reshape(len(xyz), -1)])
    root = model.weights_root[: traits * basis.size].reshape(traits, basis.size, -1)
    loadings = (design @ root).swapaxes(0, 1)
    at_halo = halo.combine(halo.design(basis), model.weights_root)
    for point, rows in enumerate(kriging.chosen):
        loadings[point] -= weights[point] @ at_halo[rows]
    unseen = (
        basis.excess(points.covariates)[:, None]
        * np.sqrt(np.diag(model.variances.novelty()))[:, None]
    )
    return np.concatenate([loadings, unseen], axis=2) * model.scale[:, None], local * model.scale**2


def pixel_covariance(fit: PooledFit, points: Points) -> np.ndarray:
    """Give the (trait, point, point) posterior covariance of cover-weighted means.

    The weights' part is exact. What kriging leaves of the local fields has its exact variance,
    and is taken to correlate as those fields do.
    """
    model, traits = fit.model, len(fit.traits)
    count, pfts = points.cover.shape
    responses = np.empty((traits, count, len(model.weights) + points.covariates.shape[1]))
    variances = np.empty((traits, count))
    for rows, some in compact_batches(points, _POINTS_AT_ONCE):
        responses[:, rows], variances[:, rows] = (a.swapaxes(0, 1) for a in _errors(fit, some))

    xyz, covariance = unit_vectors(points.lat, points.lon), np.empty((traits, count, count))
    for trait, (response, variance) in enumerate(zip(responses, variances, strict=True)):
        own, spread = slice(trait * pfts, (trait + 1) * pfts), np.sqrt(np.maximum(variance, 0))
        correlation = local_correlation(model.table[own, own], xyz, points.cover)
        covariance[trait] = response @ response.T + correlation * spread * spread[:, None]
    return covariance


def rank_for_sampling(
    fit: PooledFit, points: Points, area: np.ndarray, count: int, plants: int
) -> Ranking:
    """Rank points for surveys of ``plants`` records each, shared among the PFTs by cover."""
    noise = np.einsum("np,ptt->tn", points.cover, fit.model.within()) / plants
    return rank_cells(pixel_covariance(fit, points), noise, area, count)
