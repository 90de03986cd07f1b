"""The posterior mode of the covariance parameters, from a bounded share of the likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from leafscape.maps.models.kernels.site_tree import SiteTree
from leafscape.maps.models.pooled.kernels.covariance import COMPONENTS, FIELDS, Structure, Variances
from leafscape.maps.models.pooled.kernels.likelihood import Terms, choose_terms, likelihood
from leafscape.maps.models.pooled.kernels.observations import Observations
from leafscape.maps.models.pooled.kernels.units import Diversity

MOST_TERMS = 8192
_PATCH = 256
_PRIOR_LOG_SD, _PRIOR_WIDTH = 0.5 * np.log(0.03), 0.5
_LOG_SD_LIMITS, _TILT_LIMITS = (-7.0, 3.0), (-8.0, 8.0)
# The largest slope left, in log-posterior per rough posterior SD of a parameter.
TOLERANCE = 0.25
_MOST_ROUNDS = 400


@dataclass(frozen=True)
class Tuning:
    """Where the search for the mode ended."""

    variances: Variances
    weights: np.ndarray
    terms: int
    rounds: int
    slope: float


class Parameters:
    """The unconstrained vector: log SDs of components and diversity, then two sets of tilts."""

    def __init__(self, diversity: Diversity) -> None:
        self.diversity = diversity
        self.traits = len(diversity.variance)
        self.pairs = np.tril_indices(self.traits, -1)
        self.sds = (COMPONENTS + 1) * self.traits

    def start(self) -> np.ndarray:
        """Begin at the prior, with the correlations that the contrasts suggest."""
        tilts = self.diversity.correlation[self.pairs]
        scales = np.full(COMPONENTS * self.traits, _PRIOR_LOG_SD)
        return np.concatenate([scales, np.log(self.diversity.variance) / 2, tilts, tilts])

    def steps(self, terms: int) -> np.ndarray:
        """Guess each parameter's posterior SD, so that the search sees a round hill."""
        each, freedom = terms / self.traits, self.diversity.freedom
        components = np.where(np.arange(COMPONENTS) < len(FIELDS), 4 + each / 80, 6)
        components[FIELDS.index(("all", 3))] += each / 30
        information = [
            np.repeat(components, self.traits),
            2 * np.diag(freedom) + each / 2,
            np.full(len(self.pairs[0]), 2 + each / 12),
            2 + freedom[self.pairs] * 0.7 + each / 6,
        ]
        return np.concatenate(information) ** -0.5

    def variances(self, vector: np.ndarray) -> Variances:
        """Give the parameters that a vector stands for."""
        sds = np.exp(vector[: self.sds]).reshape(-1, self.traits)
        between, within = (self._correlation(t) for t in vector[self.sds :].reshape(2, -1))
        return Variances(sds[:-1], between, np.outer(sds[-1], sds[-1]) * within)

    def log_prior(self, vector: np.ndarray, variances: Variances) -> float:
        """Add to weak priors the evidence of the contrasts within units."""
        known, variance = self.diversity, np.diag(variances.within)
        correlation = (variances.within / np.sqrt(np.outer(variance, variance)))[self.pairs]
        gap = np.arctanh(correlation) - np.arctanh(known.correlation[self.pairs])
        scales = (vector[: self.sds - self.traits] - _PRIOR_LOG_SD) / _PRIOR_WIDTH
        return -0.5 * (
            scales @ scales
            + vector[self.sds :] @ vector[self.sds :]
            + np.diag(known.freedom) @ (np.log(variance) + known.variance / variance)
            + known.freedom[self.pairs] @ gap**2
        )

    def _correlation(self, tilts: np.ndarray) -> np.ndarray:
        factor = np.eye(self.traits)
        factor[self.pairs] = tilts
        factor /= np.sqrt((factor * factor).sum(axis=1, keepdims=True))
        return factor @ factor.T


def sample_terms(
    observations: Observations,
    tree: SiteTree,
    structure: Structure,
    diversity: Diversity,
    neighbours: int,
) -> Terms:
    """Take every term or, of very many, the coarsest ones and evenly spread patches."""
    count, offered = len(observations), 2 * neighbours
    rows = np.arange(count)
    if count > MOST_TERMS:
        starts = np.linspace(0, count - _PATCH, MOST_TERMS // 2 // _PATCH).astype(int)
        patches = (starts[:, None] + np.arange(_PATCH)).ravel()
        coarse = [
            np.flatnonzero(tree.rank < MOST_TERMS // 2),
            # Patches alone could miss a rare trait.
            *(np.flatnonzero(observations.trait == t)[:_PATCH] for t in range(structure.traits)),
        ]
        rows = np.unique(np.concatenate([patches, *coarse]))
    # Neighbours stay fixed during the search, so they are picked as if all traits were related.
    related = (1 + np.eye(structure.traits)) / 2
    spread = np.sqrt(diversity.variance)
    scales = np.full((COMPONENTS, structure.traits), np.exp(_PRIOR_LOG_SD))
    guess = Variances(scales, related, np.outer(spread, spread) * related)
    candidates = tree.earlier(rows, offered)
    return choose_terms(observations, rows, candidates, structure, guess, neighbours)[0]


def find_mode(terms: Terms, structure: Structure, diversity: Diversity) -> Tuning:
    """Climb the posterior with L-BFGS. The caller judges the slope that is left."""
    parameters = Parameters(diversity)
    start, steps = parameters.start(), parameters.steps(len(terms.members))
    weights = {}

    def descent(moves: np.ndarray) -> tuple[float, np.ndarray]:
        vector = start + steps * moves
        variances = parameters.variances(vector)
        found = likelihood(terms, structure, variances)
        weights[moves.tobytes()] = found.weights

        def linearised(nearby: np.ndarray) -> float:
            # The costly part is differentiated exactly; only this cheap map is differenced.
            changed = parameters.variances(nearby)
            total = np.vdot(found.by_component, changed.by_component())
            total += np.vdot(found.by_within, changed.within)
            return total + parameters.log_prior(nearby, changed)

        value = found.value + parameters.log_prior(vector, variances)
        return -value, -steps * optimize.approx_fprime(vector, linearised, 1e-7)

    is_sd = np.arange(len(start))[:, None] < parameters.sds
    low, high = (np.where(is_sd, _LOG_SD_LIMITS, _TILT_LIMITS).T - start) / steps
    result = optimize.minimize(
        descent,
        np.zeros(len(start)),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(low, high),
        options={"gtol": TOLERANCE, "ftol": 0, "maxfun": _MOST_ROUNDS, "maxcor": 30},
    )
    slope = np.abs(np.clip(result.x - result.jac, low, high) - result.x).max()
    variances = parameters.variances(start + steps * result.x)
    return Tuning(variances, weights[result.x.tobytes()], len(terms.members), result.nfev, slope)
