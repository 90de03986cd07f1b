"""Posteriors of a few parameters, from a density that is evaluated a batch at a time.

Each batch is one round trip to the workers. Newton steps find the mode; adaptive importance
sampling then goes on until it has enough effective draws. Every step is a smooth function of the
densities, so rounding in their sums does not grow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import gammaincinv, logsumexp, ndtri

Density = Callable[[np.ndarray], np.ndarray]  # (point, parameter) -> log density, less a constant

_TAIL = 6  # degrees of freedom of the Student proposals
_LARGEST_WEIGHT = 0.1
_PRIMES = (2, 3, 5, 7, 11, 13)


@dataclass(frozen=True)
class Sample:
    """Weighted draws, in the order in which they were evaluated."""

    points: np.ndarray
    weights: np.ndarray  # sum to 1
    converged: bool

    @property
    def effective_draws(self) -> float:
        """How many independent draws these are worth."""
        return float(1 / np.sum(self.weights**2))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the covariance."""
        mean = self.weights @ self.points
        offsets = self.points - mean
        return mean, offsets.T @ (offsets * self.weights[:, None])

    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Condense up to three parameters to a few weighted points of the same two moments."""
        mean, covariance = self.moments()
        arms = _root(3 * covariance)
        points = mean + np.vstack([np.zeros_like(mean), arms, -arms])
        weights = np.array([1 - len(mean) / 3] + [1 / 6] * 2 * len(mean))
        return points[weights > 0], weights[weights > 0]


def _root(matrix: np.ndarray, largest: float = np.inf) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(values.clip(1e-14, largest**2)) @ vectors.T


def _slopes(
    density: Density, centre: np.ndarray, arms: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the value, gradient and Hessian from one batch of central differences."""
    size = len(centre)
    pairs = list(combinations(range(size), 2))
    offsets = np.vstack([arms, *[arms[i] + arms[j] for i, j in pairs]])
    values = density(centre + np.vstack([np.zeros(size), offsets, -offsets]))
    ahead, behind = np.split(values[1:] - values[0], 2)
    bends = ahead + behind
    hessian = np.diag(bends[:size])
    for (i, j), bend in zip(pairs, bends[size:], strict=True):
        hessian[i, j] = hessian[j, i] = (bend - bends[i] - bends[j]) / 2
    inverse = np.linalg.inv(arms)
    return values[0], inverse @ (ahead - behind)[:size] / 2, inverse @ hessian @ inverse


def find_mode(
    density: Density, starts: np.ndarray, rounds: int = 60
) -> tuple[np.ndarray, np.ndarray]:
    """Climb from the best of ``starts``. Returns the mode and the Laplace covariance."""
    point = best = starts[np.argmax(density(starts))]
    covariance = np.eye(len(point)) * 0.01
    height, reach = -np.inf, 2.0
    for _ in range(rounds):
        value, gradient, hessian = _slopes(density, point, _root(covariance / 4, largest=0.2))
        if not value > height:
            reach = float(np.linalg.norm(point - best)) / 3
            point = best + (point - best) / 3
            if reach < 1e-4:
                break
            continue
        bends, axes = np.linalg.eigh(-hessian)
        covariance = axes / np.maximum(np.abs(bends), 0.1) @ axes.T
        step = covariance @ gradient
        if step @ gradient < 0.25:  # within half a standard deviation
            return point + step, covariance
        best, height, reach = point, value, min(2 * reach, 2.0)
        point = point + step * min(1, reach / float(np.linalg.norm(step)))
    return best, covariance


def _student_points(first: int, count: int, shift: np.ndarray) -> np.ndarray:
    """Spread points evenly over a standard Student distribution, by a shifted Halton sequence."""
    uniform = np.tile(shift, (count, 1))
    for column, base in enumerate(_PRIMES[: len(shift)]):
        index, place = np.arange(first, first + count), 1.0
        while index.any():
            index, digit = np.divmod(index, base)
            place /= base
            uniform[:, column] += digit * place
    uniform = (uniform % 1).clip(1e-9, 1 - 1e-9)
    return ndtri(uniform[:, :-1]) / np.sqrt(gammaincinv(_TAIL / 2, uniform[:, -1:]) * 2 / _TAIL)


def _log_student(points: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    squares = np.sum(np.linalg.solve(scale, (points - centre).T) ** 2, axis=0)
    return -np.linalg.slogdet(scale)[1] - (_TAIL + len(centre)) / 2 * np.log1p(squares / _TAIL)


def sample_posterior(
    density: Density,
    centre: np.ndarray,
    covariance: np.ndarray,
    rng: np.random.Generator,
    effective_draws: int,
    rounds: int = 30,
) -> Sample:
    """Draw batches until they are worth ``effective_draws`` and no one draw dominates.

    Each batch's proposal is fitted to the draws so far, and all draws are weighted against the
    mixture of all proposals. After ``rounds`` batches the sample is marked as not converged.
    """
    batch = min(round(0.7 * effective_draws), 256)
    shift = rng.random(len(centre) + 1)
    proposals: list[tuple[np.ndarray, np.ndarray]] = []
    points, heights = np.empty((0, len(centre))), np.empty(0)
    for _ in range(rounds):
        scale = _root(covariance)
        proposals.append((centre, scale))
        fresh = centre + _student_points(len(points), batch, shift) @ scale
        points, heights = np.vstack([points, fresh]), np.append(heights, density(fresh))
        ratios = heights - logsumexp([_log_student(points, *each) for each in proposals], axis=0)
        weights = np.exp(ratios - logsumexp(ratios))
        enough = 1 / np.sum(weights**2) >= effective_draws and weights.max() < _LARGEST_WEIGHT
        sample = Sample(points, weights, bool(enough))
        if enough or not np.isfinite(weights).all():
            break
        # A few draws say little about the spread, so lean on the last proposal at first.
        centre, spread = sample.moments()
        trust = sample.effective_draws / (sample.effective_draws + 10)
        covariance = trust * spread + (1 - trust) * covariance
    return sample
