"""The nearest-neighbour likelihood, as sums over terms that any shard can compute."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from leafscape.maps.models.pooled.kernels import loops as kernels
from leafscape.maps.models.pooled.kernels.covariance import Structure, Variances
from leafscape.maps.models.pooled.kernels.observations import Observations, writable


@dataclass(frozen=True)
class Terms:
    """Some observations, each with its neighbours, and nothing else of the data."""

    halo: Observations
    members: np.ndarray  # (term, 1 + neighbour): rows of `halo`, the term's own first
    design: np.ndarray  # the basis at each row of `halo`


class Innovations(NamedTuple):
    """What is new in each term, given its neighbours."""

    members: np.ndarray
    filters: np.ndarray  # applied to the members, gives a standard normal innovation
    factors: np.ndarray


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
    kriging = halo.krige(table, noise, members[:, 1:], neighbours, rows=own, keep_factors=True)
    kind, trait = halo.kind[own], halo.trait[own]
    prior = table[kind, kind].sum(axis=1) + noise[halo.unit[own], trait, trait] + kernels.JITTER
    left = prior - np.square(kriging.explained).sum(axis=(1, 2))
    filters = np.column_stack([np.ones(len(own)), -kriging.weights[:, :, 0]])
    filters /= np.sqrt(left)[:, None]
    return Innovations(np.column_stack([own, kriging.chosen]), filters, kriging.factors)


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
    return Terms(halo, members, halo.design(structure.basis)), found._replace(members=members)


def whitened(terms: Terms, found: Innovations, structure: Structure) -> np.ndarray:
    """Filter the design and, in the last column, the values: (term, weight + 1)."""
    halo, members = terms.halo, found.members
    out = np.zeros((len(members), structure.weights + 1))
    kernels.whiten(members, found.filters, terms.design, halo.trait, out)
    if structure.biases:
        columns, loadings = _bias_columns(halo, members, structure)
        np.add.at(out, (np.arange(len(members))[:, None], columns), found.filters * loadings)
    out[:, -1] = (found.filters * halo.of(halo.units.value)[members]).sum(axis=1)
    return out


def _bias_columns(
    halo: Observations, members: np.ndarray, structure: Structure
) -> tuple[np.ndarray, np.ndarray]:
    index = halo.of(halo.units.bias_index)[members]
    loadings = np.where(index >= 0, halo.of(halo.units.bias_loading)[members], 0)
    return structure.weights - structure.biases + index, loadings


class Weights(NamedTuple):
    """The Gaussian posterior of the weights."""

    mean: np.ndarray
    covariance: np.ndarray
    prior_precision: np.ndarray
    log_evidence: float  # the likelihood with the weights integrated out, less the filters' part


def solve_weights(gram: np.ndarray, prior: np.ndarray) -> Weights:
    """Integrate the weights out, given the cross-product of all whitened terms."""
    precision, prior_volume = _invert(prior)
    covariance, volume = _invert(gram[:-1, :-1] + precision)
    mean = covariance @ gram[:-1, -1]
    evidence = -0.5 * (gram[-1, -1] - gram[:-1, -1] @ mean + volume + prior_volume)
    return Weights(mean, covariance, precision, float(evidence))


def _invert(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    factor = linalg.cholesky(matrix, lower=True, check_finite=False)
    inverse = linalg.lapack.dpotri(factor, lower=True)[0]
    return inverse + np.tril(inverse, -1).T, 2 * float(np.log(np.diag(factor)).sum())


class Likelihood(NamedTuple):
    """The log-likelihood, and its derivatives by the (trait, trait) blocks of covariance."""

    value: float
    by_component: np.ndarray
    by_within: np.ndarray
    weights: np.ndarray


def likelihood(terms: Terms, structure: Structure, variances: Variances) -> Likelihood:
    """Evaluate the marginal likelihood; its slope is the posterior mean of the terms' slopes."""
    halo, neighbours = terms.halo, terms.members.shape[1] - 1
    found = innovations(halo, terms.members, structure, variances, neighbours)
    white = whitened(terms, found, structure)
    weights = solve_weights(white.T @ white, structure.weight_prior(variances))

    residual = halo.of(halo.units.value) - halo.combine(terms.design, weights.mean[:, None])[:, 0]
    moments = (white @ np.append(-weights.mean, 1))[:, None] * residual[found.members]
    spread = white[:, :-1] @ weights.covariance
    if structure.biases:
        columns, loadings = _bias_columns(halo, found.members, structure)
        moments += loadings * np.take_along_axis(spread, columns, axis=1)
    by_table = np.zeros_like(structure.field_table(variances))
    by_within = np.zeros_like(variances.within)
    kernels.differentiate(
        *(writable(a) for a in (halo.xyz, halo.unit, halo.trait, halo.kind, halo.units.overlap)),
        terms.design,
        *found,
        spread,
        moments,
        by_table,
        by_within,
        np.zeros((4, neighbours + 1)),
    )
    precision = weights.prior_precision
    pull = precision @ weights.mean
    by_prior = (np.outer(pull, pull) + precision @ weights.covariance @ precision - precision) / 2
    value = weights.log_evidence + np.log(found.filters[:, 0]).sum()
    return Likelihood(
        value, structure.component_slopes(by_table, by_prior), by_within, weights.mean
    )
