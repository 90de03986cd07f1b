"""The posterior mode of the covariance parameters, from a bounded share of the likelihood.

Each trait's SDs are found from that trait alone, and then the correlations from all, given the
SDs and trends. So the cost grows with the number of traits, and not with its square or cube.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import optimize

from leafscape.maps.models.kernels.site_tree import SiteTree
from leafscape.maps.models.pooled.kernels.covariance import COMPONENTS, FIELDS, Structure, Variances
from leafscape.maps.models.pooled.kernels.likelihood import (
    Innovations,
    Terms,
    choose_terms,
    invert,
    solve_weights,
)
from leafscape.maps.models.pooled.kernels.observations import Observations
from leafscape.maps.models.pooled.kernels.units import Diversity

MOST_TERMS = 8192  # of one trait; the correlations get half as many
REGION_TERMS = 2048
_PATCH = 256
_PRIOR_LOG_SD, _PRIOR_WIDTH = 0.5 * np.log(0.03), 0.5
# The largest slope left, in log-posterior per rough posterior SD of a parameter.
TOLERANCE = 0.25
_MOST_ROUNDS = 400

# Gives the sums over all regions of what ``function(region, *arguments)`` returns.
Total = Callable[..., list[Any]]


class Offer(NamedTuple):
    """All that a region needs of the data: its rows, each followed by its candidate neighbours."""

    halo: Observations
    members: np.ndarray
    neighbours: int  # that each row is to keep

    @classmethod
    def of(
        cls, rows: np.ndarray, observations: Observations, tree: SiteTree, neighbours: int
    ) -> "Offer":
        """Gather it for these rows."""
        members = np.column_stack([rows, tree.earlier(rows, 2 * neighbours)])
        return cls(*observations.around(members), neighbours)


class Region:
    """A region's terms of the likelihood, kept by a worker for the length of a search."""

    def __init__(self, offer: Offer, structure: Structure, guess: Variances) -> None:
        given = offer.halo, offer.members[:, 0], offer.members[:, 1:]
        self.terms: Terms = choose_terms(*given, structure, guess, offer.neighbours)[0]
        self._last: tuple[bytes, Innovations, np.ndarray] | None = None

    def whitened(self, variances: Variances) -> tuple[Innovations, np.ndarray]:
        """Whiten the terms. A round asks twice, and may find the region on a new worker."""
        key, last = variances.scales.tobytes() + variances.within.tobytes(), self._last
        if last is None or last[0] != key:
            found = self.terms.innovations(variances)
            self._last = last = key, found, self.terms.whitened(found)
        return last[1:]


def _gram(region: Region, variances: Variances) -> tuple[np.ndarray, float]:
    found, white = region.whitened(variances)
    return white.T @ white, np.log(found.filters[:, 0]).sum()


def _slopes(
    region: Region, variances: Variances, mean: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    found, white = region.whitened(variances)
    return region.terms.slopes(found, region.terms.residuals(mean), white[:, :-1] @ covariance)


def _given_trend(
    region: Region, variances: Variances, weights: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    found, residuals = region.terms.innovations(variances), region.terms.residuals(weights)
    value = np.log(found.filters[:, 0]).sum() - np.square(found.of(residuals)).sum() / 2
    return value, *region.terms.slopes(found, residuals)


def sample_regions(observations: Observations, tree: SiteTree, most: int) -> list[np.ndarray]:
    """Take every row or, of very many, the coarsest ones and evenly spread patches."""
    count = len(observations)
    rows = np.arange(count)
    if count > most:
        starts = np.linspace(0, count - _PATCH, most // 2 // _PATCH).astype(int)
        parts = [(starts[:, None] + np.arange(_PATCH)).ravel(), rows[tree.rank < most // 2]]
        rows = np.unique(np.concatenate(parts))
    return np.array_split(rows, -(-len(rows) // REGION_TERMS))


class Search(Protocol):
    """A log posterior to climb."""

    limits: tuple[float, float]

    def start(self) -> np.ndarray:
        """Give the parameters to begin at."""

    def steps(self, terms: int) -> np.ndarray:
        """Guess each parameter's posterior SD, so that the search sees a round hill."""

    def guess(self) -> Variances:
        """Give the covariance by which the terms pick their neighbours, which then stay fixed."""

    def variances(self, vector: np.ndarray) -> Variances:
        """Give the covariance parameters that a vector stands for."""

    def evaluate(self, vector: np.ndarray, total: Total) -> tuple[float, np.ndarray, np.ndarray]:
        """Give the log posterior, its gradient, and the weights there."""


@dataclass(frozen=True)
class SpreadSearch:
    """One trait's log SDs: of each component, then among plants."""

    structure: Structure
    diversity: float  # the variance that the contrasts within units show
    freedom: float
    limits = (-7.0, 3.0)

    def start(self) -> np.ndarray:
        return np.append(np.full(COMPONENTS, _PRIOR_LOG_SD), np.log(self.diversity) / 2)

    def steps(self, terms: int) -> np.ndarray:
        components = np.where(np.arange(COMPONENTS) < len(FIELDS), 4 + terms / 80, 6)
        components[FIELDS.index(("all", 3))] += terms / 30
        return np.append(components, 2 * self.freedom + terms / 2) ** -0.5

    def guess(self) -> Variances:
        return self.variances(self.start())

    def variances(self, vector: np.ndarray) -> Variances:
        return Variances(np.exp(vector[:-1, None]), np.ones((1, 1)), np.exp(2 * vector[-1:, None]))

    def evaluate(self, vector: np.ndarray, total: Total) -> tuple[float, np.ndarray, np.ndarray]:
        variances, structure = self.variances(vector), self.structure
        gram, volume = total(_gram, variances)
        precision, prior_volume = invert(structure.weight_prior(variances))
        weights = solve_weights(gram, precision, prior_volume)
        by_table, by_within = total(_slopes, variances, weights.mean, weights.covariance)
        pull = precision @ weights.mean
        by_prior = np.outer(pull, pull) + precision @ weights.covariance @ precision - precision
        by_variance = np.append(structure.component_slopes(by_table, by_prior / 2), by_within)

        apart = (vector[:-1] - _PRIOR_LOG_SD) / _PRIOR_WIDTH
        ratio = self.diversity / variances.within.item()
        prior = -0.5 * (apart @ apart + self.freedom * (2 * vector[-1] + ratio))
        slope = np.append(-apart / _PRIOR_WIDTH, self.freedom * (ratio - 1))
        slope += by_variance * 2 * np.exp(2 * vector)
        return weights.log_evidence + volume + prior, slope, weights.mean


@dataclass(frozen=True)
class CorrelationSearch:
    """The traits' correlations, of means and among plants, as the tilts of two Cholesky factors."""

    structure: Structure
    diversity: Diversity
    apart: Variances  # as if the traits were unrelated
    weights: np.ndarray
    limits = (-8.0, 8.0)

    @property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return np.tril_indices(self.structure.traits, -1)

    def start(self) -> np.ndarray:
        variances, axes = np.linalg.eigh(self.diversity.correlation)
        factor = np.linalg.cholesky(axes * variances.clip(0.05) @ axes.T)
        return np.tile((factor / np.diag(factor)[:, None])[self._pairs], 2)

    def steps(self, terms: int) -> np.ndarray:
        each, freedom = terms / self.structure.traits, self.diversity.freedom[self._pairs]
        return np.append(0 * freedom + 2 + each / 12, 2 + 0.7 * freedom + each / 6) ** -0.5

    def guess(self) -> Variances:
        related = (1 + np.eye(self.structure.traits)) / 2
        return self._with(related, related)

    def variances(self, vector: np.ndarray) -> Variances:
        return self._with(*(factor @ factor.T for factor in map(self._factor, np.split(vector, 2))))

    def _with(self, of_means: np.ndarray, of_plants: np.ndarray) -> Variances:
        spread = np.sqrt(np.diag(self.apart.within))
        return replace(
            self.apart, correlation=of_means, within=np.outer(spread, spread) * of_plants
        )

    def _factor(self, tilts: np.ndarray) -> np.ndarray:
        factor = np.eye(self.structure.traits)
        factor[self._pairs] = tilts
        return factor / np.linalg.norm(factor, axis=1, keepdims=True)

    def evaluate(self, vector: np.ndarray, total: Total) -> tuple[float, np.ndarray, np.ndarray]:
        value, by_table, by_within = total(_given_trend, self.variances(vector), self.weights)
        scales, spread = self.apart.scales[: len(FIELDS)], np.sqrt(np.diag(self.apart.within))
        by_means = np.einsum("cts,ct,cs->ts", self.structure.field_slopes(by_table), scales, scales)
        by_plants = by_within * np.outer(spread, spread)

        # The contrasts within units are evidence of the correlations among plants.
        factors, pairs = [self._factor(tilts) for tilts in np.split(vector, 2)], self._pairs
        among, freedom = (factors[1] @ factors[1].T)[pairs], self.diversity.freedom[pairs]
        gap = np.arctanh(among) - np.arctanh(self.diversity.correlation[pairs])
        by_plants[pairs] -= freedom * gap / (1 - among**2)

        slopes = []
        for factor, by_matrix in zip(factors, (by_means, by_plants), strict=True):
            by_factor = (by_matrix + by_matrix.T) @ factor
            by_factor -= factor * (by_factor * factor).sum(axis=1, keepdims=True)
            slopes.append((by_factor * np.diag(factor)[:, None])[pairs])
        prior = -0.5 * (vector @ vector + freedom @ gap**2)
        return value + prior, np.concatenate(slopes) - vector, self.weights


class Mode(NamedTuple):
    """Where a search ended."""

    variances: Variances
    weights: np.ndarray
    terms: int
    rounds: int
    slope: float


def find_mode(
    search: Search, terms: int, evaluate: Callable[[np.ndarray], tuple[Any, ...]]
) -> Mode:
    """Climb with L-BFGS, where ``evaluate`` is the search's. The caller judges the slope left."""
    start, steps, weights = search.start(), search.steps(terms), {}

    def descent(moves: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope, weights[moves.tobytes()] = evaluate(start + steps * moves)
        return -value, -steps * slope

    low, high = ((limit - start) / steps for limit in search.limits)
    result = optimize.minimize(
        descent,
        np.zeros(len(start)),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(low, high),
        options={"gtol": TOLERANCE, "ftol": 0, "maxfun": _MOST_ROUNDS, "maxcor": 30},
    )
    slope = np.abs(np.clip(result.x - result.jac, low, high) - result.x).max()
    variances = search.variances(start + steps * result.x)
    return Mode(variances, weights[result.x.tobytes()], terms, result.nfev, float(slope))
