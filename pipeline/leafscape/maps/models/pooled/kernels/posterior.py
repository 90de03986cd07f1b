"""The fitted model, and the joint distribution of every trait and PFT at a place."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leafscape.maps.models.kernels.site_tree import SiteTree
from leafscape.maps.models.pooled.kernels.covariance import Structure, Variances
from leafscape.maps.models.pooled.kernels.observations import Observations, candidates_around

_BATCH_VALUES, _CACHED_VALUES = 1_500_000, 30_000
_CANDIDATES_PER_NEIGHBOUR = 3


class Neighbourhood(NamedTuple):
    """Kriging of the local fields at some places, for some PFTs. Kinds are (trait, those PFTs)."""

    xyz: np.ndarray
    pfts: np.ndarray
    kinds: np.ndarray
    halo: Observations
    design: np.ndarray
    chosen: np.ndarray  # (place, neighbour): rows of `halo`
    weights: np.ndarray  # (place, kind, neighbour)
    covariance: np.ndarray  # (place, kind, kind): what kriging leaves of the local fields

    def add_kriged(self, total: np.ndarray, values: np.ndarray) -> None:
        """Carry (row of the halo, set) values to the places, and add them to (place, kind, set)."""
        # A few places at a time, so that their neighbours' values stay in the cache.
        step = max(_CACHED_VALUES // (self.chosen.shape[1] * values.shape[1]), 1)
        for start in range(0, len(total), step):
            some = slice(start, start + step)
            total[some] += self.weights[some] @ values[self.chosen[some]]


class Joint(NamedTuple):
    """The normal distribution of the means of every kind, on the model's scale."""

    mean: np.ndarray  # (place, kind)
    loadings: np.ndarray  # (place, kind, source): response to independent standard normals
    novelty: np.ndarray  # likewise, from covariates past the training range
    local: np.ndarray  # (place, kind, kind): the rest of the covariance
    remote: np.ndarray  # (place, kind, kind): the covariance were no record near

    def covariance(self, other: "Joint | None" = None) -> np.ndarray:
        """Give the whole covariance, or that with the same places under other covariates."""
        other = other or self
        unseen = _products(self.novelty, other.novelty)
        return self.local + _products(self.loadings, other.loadings) + unseen


def _products(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return one @ other.swapaxes(1, 2)


@dataclass(frozen=True)
class Posterior:
    """All that prediction needs. Inside, each trait is standardised by `centre` and `scale`."""

    structure: Structure
    variances: Variances
    observations: Observations
    tree: SiteTree
    weights: np.ndarray  # (weight, 1 + source): the mean, then a factor of the covariance
    pft_ratio: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    neighbours: int

    @cached_property
    def table(self) -> np.ndarray:
        """The local fields' covariance: (kind, kind, range)."""
        return self.structure.field_table(self.variances)

    def within(self) -> np.ndarray:
        """Give each PFT's covariance among plants: (PFT, trait, trait)."""
        spread = (np.sqrt(self.pft_ratio) * self.scale[:, None]).T
        return spread[:, :, None] * spread[:, None, :] * self.variances.within

    def batch_size(self, sets: int | None = None) -> int:
        """Count the places that some tens of megabytes hold, with all sets of weights or a few."""
        kinds = len(self.table)
        width = max(kinds, self.neighbours) * max(sets or self.weights.shape[1], kinds)
        return max(_BATCH_VALUES // width, 1)

    def neighbourhood(self, xyz: np.ndarray, pfts: np.ndarray) -> Neighbourhood:
        """Choose each place's neighbours for all kinds at once, so cover cannot change them."""
        count = min(self.neighbours, len(self.observations))
        candidates = candidates_around(self.tree, xyz, _CANDIDATES_PER_NEIGHBOUR * count)
        offered, candidates = self.observations.around(candidates)
        noise = offered.units.noise(self.variances.within)
        kriging = offered.krige(self.table, noise, candidates, count, places=xyz)
        halo, chosen = offered.around(kriging.chosen)
        basis = self.structure.basis
        kinds = (np.arange(self.structure.traits)[:, None] * basis.pfts + pfts).ravel()
        explained = kriging.explained[:, :, kinds]
        covariance = self._prior(kinds) - explained.swapaxes(1, 2) @ explained
        weights = np.ascontiguousarray(kriging.weights[:, :, kinds].swapaxes(1, 2))
        return Neighbourhood(
            xyz, pfts, kinds, halo, halo.design(basis), chosen, weights, covariance
        )

    def trend(self, near: Neighbourhood, covariates: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Evaluate (weight, set) weights at the places: (place, kind, set)."""
        basis, traits, sets = self.structure.basis, self.structure.traits, weights.shape[1]
        environment = basis.environment(covariates)
        shared, own = (
            basis.shared_terms(near.xyz, environment),
            basis.pft_terms(near.xyz, environment),
        )
        by_trait = weights[: traits * basis.size].reshape(traits, basis.size, sets)
        by_pft = by_trait[:, shared.shape[1] :].reshape(traits, basis.pfts, -1, sets)[:, near.pfts]
        values = own @ by_pft.transpose(2, 0, 1, 3).reshape(own.shape[1], -1)
        values = values.reshape(len(own), traits, len(near.pfts), sets)
        values += (shared @ by_trait[:, : shared.shape[1]]).swapaxes(0, 1)[:, :, None]
        return values.reshape(len(own), -1, sets)

    def novelty(self, near: Neighbourhood, covariates: np.ndarray) -> np.ndarray:
        """Give loadings on the unknown responses to covariates past the training range."""
        factor = np.linalg.cholesky(self.variances.novelty()).repeat(len(near.pfts), axis=0)
        excess = self.structure.basis.excess(covariates)
        return (factor[:, :, None] * excess[:, None, None, :]).reshape(len(excess), len(factor), -1)

    def joint(self, near: Neighbourhood, covariates: np.ndarray) -> Joint:
        """Predict at the places of a neighbourhood, under these covariates."""
        halo, scale = near.halo, self.scale.repeat(len(near.pfts))
        values = self.trend(near, covariates, self.weights)
        loadings, novelty = values[:, :, 1:], self.novelty(near, covariates)
        remote = _products(loadings, loadings) + _products(novelty, novelty)
        remote += self._prior(near.kinds)
        misfit = halo.combine(near.design, self.weights)
        misfit *= -1
        misfit[:, 0] += halo.of(halo.units.value)
        near.add_kriged(values, misfit)
        values *= scale[:, None]
        mean, squared = self.centre.repeat(len(near.pfts)) + values[:, :, 0], np.outer(scale, scale)
        local, novelty = near.covariance * squared, novelty * scale[:, None]
        return Joint(mean, loadings, novelty, local, remote * squared)

    def _prior(self, kinds: np.ndarray) -> np.ndarray:
        return self.table[np.ix_(kinds, kinds)].sum(axis=2)
