"""Ranking cells by what a survey of each would tell about the whole map."""

import numpy as np

from leafscape.geo.sphere import unit_vectors
from leafscape.maps.models.interface import Points
from leafscape.maps.models.pooled.fitted import PooledFit
from leafscape.maps.models.pooled.kernels.design import Ranking, local_correlation, rank_cells


def pixel_covariance(fit: PooledFit, points: Points) -> np.ndarray:
    """Give the (trait, point, point) posterior covariance of cover-weighted means.

    The weights' part is exact. What kriging leaves of the local fields has its exact variance,
    and is taken to correlate as those fields do.
    """
    model, traits = fit.model, len(fit.traits)
    count, pfts = points.cover.shape
    order, loadings, local = [], [], []
    for rows, near in fit.neighbourhoods(points):
        joint = model.joint(near, points.covariates[rows])
        cover = points.cover[np.ix_(rows, near.pfts)]
        shape = len(rows), traits, len(near.pfts)
        sources = np.concatenate([joint.loadings, joint.novelty], axis=2).reshape(*shape, -1)
        loadings.append(np.einsum("np,ntpr->tnr", cover, sources))
        blocks = joint.local.reshape(*shape, *shape[1:])
        local.append(np.einsum("np,ntptq,nq->tn", cover, blocks, cover))
        order.append(rows)
    back = np.argsort(np.concatenate(order))
    responses, variances = (np.concatenate(parts, axis=1)[:, back] for parts in (loadings, local))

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
