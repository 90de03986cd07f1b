"""Posterior draws that any chunk can evaluate alone, and that still fit together.

A member is a draw from the prior, as a sum of seeded waves, corrected by kriging its misfit to the
data with the very weights that made the maps. So it has the maps' mean and variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from leafscape.geo.sphere import EARTH_RADIUS_KM, unit_vectors
from leafscape.maps.models.pooled.kernels.covariance import RANGES_KM
from leafscape.maps.models.pooled.kernels.loops import JITTER
from leafscape.maps.models.pooled.kernels.posterior import Posterior
from leafscape.stats.seeds import generator

_WAVES_PER_RANGE = 192
_PLACES_AT_ONCE = 64  # their waves fit in the cache


@dataclass(frozen=True)
class Member:
    """The random numbers of one draw."""

    weights: np.ndarray
    novelty: np.ndarray
    frequencies: np.ndarray  # (3, wave), in turns per Earth radius
    phases: np.ndarray
    amplitudes: np.ndarray  # (wave, variate)
    noise_key: int

    def waves(self, xyz: np.ndarray) -> np.ndarray:
        """Evaluate the prior's local fields: (place, variate)."""
        if len(xyz) > _PLACES_AT_ONCE:
            parts = np.array_split(xyz, -(-len(xyz) // _PLACES_AT_ONCE))
            return np.concatenate([self.waves(part) for part in parts])
        turns = xyz @ self.frequencies
        turns += self.phases
        turns -= np.rint(turns)
        # Single precision is many times faster, and loses nothing once whole turns are gone.
        return np.cos(turns.astype(np.float32) * np.float32(2 * np.pi)) @ self.amplitudes

    def noise(self, counters: np.ndarray) -> np.ndarray:
        """Give each counter a standard normal, the same wherever it is asked for (SplitMix64)."""
        bits = counters.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(
            self.noise_key
        )
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
        return ndtri((((bits ^ (bits >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2**52)


def seed_members(model: Posterior, seed: int, numbers: Sequence[int]) -> list[Member]:
    """Draw these members. Each depends on the seed and its own number alone."""
    variates, count = len(model.table), _WAVES_PER_RANGE
    roots = np.linalg.cholesky(model.table.transpose(2, 0, 1) + 1e-12 * np.eye(variates))
    reach = np.repeat(RANGES_KM, count) / EARTH_RADIUS_KM
    members = []
    for number in numbers:
        rng = generator(seed, "ensemble", number)
        sources = rng.standard_normal(len(model.weights))
        novelty = rng.standard_normal(model.structure.traits * len(model.structure.basis.scale))
        # An exponential correlation's spectrum is the multivariate Cauchy distribution.
        frequencies = rng.standard_normal((3, len(reach))) / np.abs(rng.standard_normal(len(reach)))
        amplitudes = rng.standard_normal((len(roots), count, variates)) @ roots.swapaxes(1, 2)
        member = Member(
            weights=model.weights + model.weights_root @ sources,
            novelty=novelty,
            frequencies=frequencies / (2 * np.pi * reach),
            phases=rng.random(len(reach)),
            amplitudes=amplitudes.reshape(-1, variates) * np.sqrt(2 / count),
            noise_key=int(rng.integers(2**63)),
        )
        members.append(member)
    return members


def draw(
    model: Posterior,
    members: Sequence[Member],
    lat: np.ndarray,
    lon: np.ndarray,
    covariates: np.ndarray,
) -> np.ndarray:
    """Draw every mean at these points, on the model's scale: (point, member, trait, PFT)."""
    basis, traits, xyz = model.structure.basis, model.structure.traits, unit_vectors(lat, lon)
    weights = np.column_stack([member.weights for member in members])
    values = model.trend(*basis.terms(xyz, covariates), weights)
    for index, member in enumerate(members):
        values[:, index] += member.waves(xyz)
    for near in model.neighbourhoods(lat, lon):
        halo = near.halo
        misfit = halo.of(halo.units.value)[:, None] - halo.combine(near.design, weights)
        noise = halo.units.noise(model.variances.within) + JITTER * np.eye(traits)
        roots = np.linalg.cholesky(noise)[halo.unit, halo.trait]
        counters = halo.units.number[halo.unit, None] * traits + np.arange(traits)
        sites, site = np.unique(halo.xyz, axis=0, return_inverse=True)
        for index, member in enumerate(members):
            misfit[:, index] -= member.waves(sites)[site, halo.variate]
            misfit[:, index] -= (roots * member.noise(counters)).sum(axis=1)
        model.add_kriged(near, misfit, xyz, values)

    values = values.reshape(len(xyz), len(members), traits, basis.pfts)
    unknown = np.array([member.novelty for member in members]).reshape(len(members), traits, -1)
    slopes = np.linalg.cholesky(model.variances.novelty()) @ unknown
    values += np.tensordot(basis.excess(covariates), slopes, (1, 2))[..., None]
    return model.centre[:, None] + model.scale[:, None] * values
