"""The nearest-neighbour likelihood, as sums over terms that any region can compute."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from leafscape.maps.models.kernels.site_tree import SiteTree
from leafscape.maps.models.pooled.kernels import loops
from leafscape.maps.models.pooled.kernels.covariance import Structure, Variances
from leafscape.maps.models.pooled.kernels.observations import Observations, writable
from leafscape.stats.lanes import aligned, padded

_BATCH_VALUES = 1_500_000  # in the largest array of one batch of terms
_TAIL_FREEDOM = 3.0


class Innovations(NamedTuple):
    """What is new in each term, given its neighbours."""

    members: np.ndarray  # (term, 1 + neighbour): rows of the halo, the term's own first
    filters: np.ndarray  # applied to the members, gives a standard normal innovation
    factors: np.ndarray

    def of(self, values: np.ndarray) -> np.ndarray:
        """Filter the values of the halo's rows."""
        return (self.filters * values[self.members]).sum(axis=1)


def innovations(
    halo: Observations,
    members: np.ndarray,
    structure: Structure,
    variances: Variances,
    neighbours: int,
) -> Innovations:
    """Condition each term on the best ``neighbours`` of its other members."""
    table, noise = structure.field_table(variances), halo.units.noise(variances.within)
    own = members[:, 0]
    kriging = halo.krige(table, noise, members[:, 1:], neighbours, rows=own)
    variate, trait = halo.variate[own], halo.trait[own]
    prior = table[variate, variate].sum(axis=1) + noise[halo.unit[own], trait, trait] + loops.JITTER
    left = prior - np.square(kriging.explained).sum(axis=(1, 2))
    filters = np.column_stack([np.ones(len(own)), -kriging.weights()[:, :, 0]])
    filters /= np.sqrt(left)[:, None]
    return Innovations(np.column_stack([own, kriging.chosen]), filters, kriging.factors)


class Weights(NamedTuple):
    """The Gaussian posterior of the weights."""

    mean: np.ndarray
    covariance: np.ndarray
    log_evidence: float  # the likelihood with the weights integrated out, less the filters' part


def solve_weights(gram: np.ndarray, precision: np.ndarray, prior_volume: float) -> Weights:
    """Integrate the weights out, given the cross-product of all whitened terms and their prior."""
    covariance, volume = invert(gram[:-1, :-1] + precision)
    mean = covariance @ gram[:-1, -1]
    evidence = -0.5 * (gram[-1, -1] - gram[:-1, -1] @ mean + volume + prior_volume)
    return Weights(mean, covariance, float(evidence))


def invert(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """Give a covariance's inverse and log-determinant."""
    factor = linalg.cholesky(matrix, lower=True, check_finite=False)
    inverse = linalg.lapack.dpotri(factor, lower=True)[0]
    return inverse + np.tril(inverse, -1).T, 2 * float(np.log(np.diag(factor)).sum())


@dataclass(frozen=True)
class Terms:
    """Some observations, each with its neighbours, and nothing else of the data."""

    structure: Structure
    halo: Observations
    members: np.ndarray
    design: np.ndarray  # the basis at each row of `halo`

    def innovations(self, variances: Variances) -> Innovations:
        """Condition each term on all its neighbours."""
        neighbours = self.members.shape[1] - 1
        return innovations(self.halo, self.members, self.structure, variances, neighbours)

    def residuals(self, weights: np.ndarray) -> np.ndarray:
        """Take the trend off each row of the halo."""
        halo = self.halo
        return halo.of(halo.units.value) - halo.combine(self.design, weights[:, None])[:, 0]

    def whitened(self, found: Innovations) -> np.ndarray:
        """Filter the design and, in the last column, the values: (term, weight + 1)."""
        halo, members, basis = self.halo, found.members, self.structure.basis
        out = np.zeros((len(members), self.structure.weights + 1))
        loops.whiten(members, found.filters, self.design, halo.variate, *basis.layout, out)
        if self.structure.biases:
            columns, loadings = (each[members] for each in halo.biases(self.structure))
            np.add.at(out, (np.arange(len(members))[:, None], columns), found.filters * loadings)
        out[:, -1] = found.of(halo.of(halo.units.value))
        return out

    def slopes(
        self, found: Innovations, residuals: np.ndarray, spread: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Differentiate the log-likelihood by the fields' table and the covariance among plants.

        With the weights integrated out, that is the posterior mean of the terms' slopes, and
        ``spread`` is the whitened design times the weights' covariance.
        """
        halo, structure = self.halo, self.structure
        moments = found.of(residuals)[:, None] * residuals[found.members]
        if spread is not None:
            loops.add_spread(
                found.members, spread, self.design, halo.variate, *structure.basis.layout, moments
            )
            if structure.biases:
                columns, loadings = (each[found.members] for each in halo.biases(structure))
                moments += loadings * np.take_along_axis(spread, columns, axis=1)
        variates = structure.traits * structure.basis.pfts
        by_table, by_within = np.zeros((variates, variates, 4)), np.zeros((structure.traits,) * 2)
        labels = halo.xyz, halo.unit, halo.trait, halo.variate, halo.units.overlap
        work = aligned(7, padded(found.members.shape[1]))
        loops.differentiate(*map(writable, labels), *found, moments, by_table, by_within, work)
        return by_table, by_within


def choose_terms(
    observations: Observations,
    rows: np.ndarray,
    candidates: np.ndarray,
    structure: Structure,
    variances: Variances,
    neighbours: int,
) -> tuple[Terms, Innovations]:
    """Pick each row's neighbours from its candidates, and gather what those terms need."""
    offered, members = observations.around(np.column_stack([rows, candidates]))
    found = innovations(offered, members, structure, variances, neighbours)
    halo, members = offered.around(found.members)
    terms = Terms(structure, halo, members, halo.design(structure.basis))
    return terms, found._replace(members=members)


def _batches(region: slice, width: int) -> Iterator[np.ndarray]:
    size = max(_BATCH_VALUES // width, 256)
    for start in range(region.start, region.stop, size):
        yield np.arange(start, min(start + size, region.stop))


def outlier_variances(
    region: slice,
    observations: Observations,
    tree: SiteTree,
    structure: Structure,
    variances: Variances,
    weights: np.ndarray,
    neighbours: int,
) -> np.ndarray:
    """Give more noise to rows that their neighbours find surprising, as Student's t would."""
    extra = []
    for rows in _batches(region, neighbours**2):
        candidates = tree.nearest(observations.xyz[rows], 2 * neighbours)
        candidates[candidates == rows[:, None]] = -1
        terms, found = choose_terms(
            observations, rows, candidates, structure, variances, neighbours
        )
        surprise, variance = found.of(terms.residuals(weights)) ** 2, found.filters[:, 0] ** -2
        extra.append(variance * np.maximum(surprise - 1, 0) / _TAIL_FREEDOM)
    return np.concatenate(extra)


def region_gram(
    region: slice,
    observations: Observations,
    tree: SiteTree,
    structure: Structure,
    variances: Variances,
    neighbours: int,
) -> np.ndarray:
    """Sum a region's share of ``[X y]' inverse(C) [X y]``."""
    gram = np.zeros((structure.weights + 1, structure.weights + 1), order="F")
    for rows in _batches(region, max(neighbours**2, structure.weights)):
        candidates = tree.earlier(rows, 2 * neighbours)
        terms, found = choose_terms(
            observations, rows, candidates, structure, variances, neighbours
        )
        gram = linalg.blas.dsyrk(1.0, terms.whitened(found).T, 1.0, gram, overwrite_c=True)
    return gram + np.triu(gram, 1).T
