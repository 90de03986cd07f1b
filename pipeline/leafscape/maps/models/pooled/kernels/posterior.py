"""The fitted model, and the joint distribution of every trait and PFT at a place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from leafscape.geo.sphere import unit_vectors
from leafscape.maps.models.kernels.site_tree import SiteTree
from leafscape.maps.models.pooled.kernels import prediction_loops as loops
from leafscape.maps.models.pooled.kernels.anchors import Anchors, find_anchors
from leafscape.maps.models.pooled.kernels.covariance import Structure, Variances
from leafscape.maps.models.pooled.kernels.observations import (
    Kriging,
    Observations,
    candidates_around,
    writable,
)
from leafscape.stats.labels import Label

_CANDIDATES_PER_NEIGHBOUR = 3
_VALUES_AT_ONCE = 600_000  # in the covariances of the anchors that are handled together


class Neighbourhood(NamedTuple):
    """Some anchors, with the observations that they krige from."""

    anchors: Anchors
    halo: Observations
    design: np.ndarray  # the basis at each row of `halo`
    neighbours: loops.Neighbours
    inverses: np.ndarray  # (anchor, neighbour, neighbour): of their covariance


class Joint(NamedTuple):
    """The normal distribution of some outputs' means, under one or more sets of covariates."""

    mean: np.ndarray  # (output, state, point, PFT)
    remote_variance: np.ndarray  # (output, state, point, PFT): were no record near
    slots: tuple[np.ndarray, ...]  # the point, state and PFT of each mean whose variance is wanted
    left: np.ndarray  # the two slots of each entry of `covariance`: every pair within a point
    right: np.ndarray
    covariance: np.ndarray  # (output, entry)

    def variance(self, output: int) -> np.ndarray:
        """Give each slot's variance."""
        return self.covariance[output, self.left == self.right]

    def removed(self, output: int, shares: np.ndarray) -> np.ndarray:
        """Give the part of each point's variance that records near it remove, over these slots."""
        point, state, pft = self.slots
        left = self.variance(output) / self.remote_variance[output, state, point, pft]
        return np.bincount(point, shares * (1 - left), self.mean.shape[2])

    def sum_variance(self, covariance: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Give the variance of each point's sum of its slots, which have these weights."""
        terms = weights[self.left] * weights[self.right] * covariance
        return np.bincount(self.slots[0][self.left], terms, self.mean.shape[2]).clip(0)


@dataclass(frozen=True)
class Posterior:
    """All that prediction needs. Inside, each trait is standardised by `centre` and `scale`."""

    structure: Structure
    variances: Variances
    observations: Observations
    tree: SiteTree
    weights: Annotated[np.ndarray, Label("weight", long_name="posterior mean of the weights")]
    weights_root: Annotated[
        np.ndarray,
        Label("weight", "other_weight", long_name="Cholesky factor of the weights' covariance"),
    ]
    pft_ratio: Annotated[
        np.ndarray, Label("trait", "pft", long_name="variance among plants, over the common one")
    ]
    centre: Annotated[np.ndarray, Label("trait", long_name="mean of the records, model's scale")]
    scale: Annotated[np.ndarray, Label("trait", long_name="SD of the records, model's scale")]
    neighbours: int
    lattices: tuple[float, ...]  # of anchors, in degrees; with none, each point is its own anchor

    @cached_property
    def table(self) -> np.ndarray:
        """The local fields' covariance: (variate, variate, range)."""
        return self.structure.field_table(self.variances)

    @cached_property
    def weight_covariance(self) -> np.ndarray:
        """The posterior covariance of the weights."""
        return self.weights_root @ self.weights_root.T

    def within(self) -> np.ndarray:
        """Give each PFT's covariance among plants: (PFT, trait, trait)."""
        spread = (np.sqrt(self.pft_ratio) * self.scale[:, None]).T
        return spread[:, :, None] * spread[:, None, :] * self.variances.within

    def krige(self, xyz: np.ndarray, radius: np.ndarray) -> tuple[Observations, Kriging]:
        """Choose each place's neighbours for all variates at once, so cover cannot change them."""
        count = min(self.neighbours, len(self.observations))
        candidates = candidates_around(self.tree, xyz, _CANDIDATES_PER_NEIGHBOUR * count)
        offered, candidates = self.observations.around(candidates)
        noise = offered.units.noise(self.variances.within)
        kriging = offered.krige(self.table, noise, candidates, count, places=xyz, radius=radius)
        halo, chosen = offered.around(kriging.chosen)
        return halo, kriging._replace(chosen=chosen)

    def neighbourhoods(self, lat: np.ndarray, lon: np.ndarray) -> Iterator[Neighbourhood]:
        """Go through the anchors of these points, as many at a time as suit the memory."""
        anchors = find_anchors(self.tree, lat, lon, self.lattices, self.neighbours // 2)
        step = max(_VALUES_AT_ONCE // self.neighbours**2, 1)
        for first in range(0, len(anchors.xyz), step):
            some = anchors.run(first, step)
            halo, kriging = self.krige(some.xyz, some.radius)
            near = loops.Neighbours(kriging.chosen, halo.xyz, halo.variate)
            inverses = np.empty_like(kriging.factors)
            loops.invert(kriging.factors, inverses)
            yield Neighbourhood(some, halo, halo.design(self.structure.basis), near, inverses)

    def add_kriged(
        self, near: Neighbourhood, misfit: np.ndarray, xyz: np.ndarray, total: np.ndarray
    ) -> None:
        """Carry (row of the halo, set) values to the points, adding to (point, set, variate)."""
        solved = near.inverses @ misfit[near.neighbours.chosen]
        flat = total.reshape(len(total), -1)
        loops.add_kriged(near.anchors, near.neighbours, self.table, solved, xyz, flat)

    def trend(self, shared: np.ndarray, own: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Evaluate (weight, set) weights, given the basis at points: (point, set, variate)."""
        basis, traits, sets = self.structure.basis, self.structure.traits, weights.shape[1]
        by_set = weights[: traits * basis.size].T.reshape(sets * traits, basis.size)
        values = own @ by_set[:, shared.shape[1] :].reshape(-1, own.shape[1]).T
        values = values.reshape(len(own), sets * traits, basis.pfts)
        values += (shared @ by_set[:, : shared.shape[1]].T)[:, :, None]
        return values.reshape(len(own), sets, traits * basis.pfts)

    def joint(
        self,
        lat: np.ndarray,
        lon: np.ndarray,
        covariates: Sequence[np.ndarray],
        wanted: np.ndarray,
        powers: np.ndarray,
    ) -> Joint:
        """Predict the (output, trait) combinations ``powers`` under each set of covariates.

        Every PFT gets a mean, and those marked in ``wanted`` (state, point, PFT) a covariance.
        """
        xyz, mixes = unit_vectors(lat, lon), powers * self.scale
        terms = [self.structure.basis.terms(xyz, each) for each in covariates]
        shared, own = (np.stack(part) for part in zip(*terms, strict=True))
        point, state, pft = (writable(index) for index in np.nonzero(wanted.swapaxes(0, 1)))
        counts = np.bincount(point, minlength=len(xyz))
        starts, entries = (np.append(0, np.cumsum(each)) for each in (counts, counts**2))
        targets = loops.Targets(xyz, shared, own, starts, pft, state, entries)
        covariance, remote = self._remote(targets, covariates, mixes)

        fields = np.zeros((len(xyz), 1, len(self.table)))
        for near in self.neighbourhoods(lat, lon):
            halo = near.halo
            misfit = halo.of(halo.units.value)[:, None]
            self.add_kriged(
                near, misfit - halo.combine(near.design, self.weights[:, None]), xyz, fields
            )
            if len(point):
                spread = halo.combine(near.design, self.weight_covariance)
                trend = loops.Trend(near.design, *halo.biases(self.structure), spread)
                known = near.anchors, near.neighbours, near.inverses, self.table, trend
                loops.add_kriging_covariance(*known, targets, mixes, covariance)

        means = np.stack([fields + self.trend(*each, self.weights[:, None]) for each in terms])
        means = means.reshape(len(terms), len(xyz), len(self.scale), -1)
        means = np.tensordot(mixes, means, (1, 2)) + (powers @ self.centre)[:, None, None, None]
        left = np.repeat(np.arange(len(point)), counts[point])
        right = (
            starts[point[left]]
            + (np.arange(len(left)) - entries[point[left]]) % counts[point[left]]
        )
        return Joint(means, remote, (point, state, pft), left, right, covariance)

    def _remote(
        self, targets: loops.Targets, covariates: Sequence[np.ndarray], mixes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the entries of the covariance, and every PFT's variance, were no record near."""
        basis, traits = self.structure.basis, self.structure.traits
        size, pfts, common = basis.size, basis.pfts, targets.shared.shape[2]
        excess = np.stack([basis.excess(each) for each in covariates], axis=1)
        unseen = np.einsum("nac,nbc->nab", excess, excess)
        covariance = np.empty((len(mixes), targets.entries[-1]))
        variance = np.empty((len(mixes), len(covariates), len(targets.xyz), pfts))
        at_one_place = self.table.sum(axis=2)
        for output, mix in enumerate(mixes):
            weights = mixed(self.weight_covariance[: traits * size, : traits * size], mix)
            own = weights[common:, common:].reshape(pfts, (size - common) // pfts, pfts, -1)
            loops.remote_covariance(
                targets,
                writable(weights[:, :common]),
                writable(own),
                mixed(at_one_place, mix),
                writable(unseen * (mix @ self.variances.novelty() @ mix)),
                covariance[output],
                variance[output],
            )
        return covariance, variance


def mixed(covariance: np.ndarray, mix: np.ndarray) -> np.ndarray:
    """Give the covariance of a combination of traits, from one with a block for each pair."""
    size, used = len(covariance) // len(mix), np.flatnonzero(mix)
    total = np.zeros((size, size))
    for one in used:
        for other in used:
            block = covariance[one * size : (one + 1) * size, other * size : (other + 1) * size]
            total += mix[one] * mix[other] * block
    return total
