"""The posterior of a regression with an optional spatial field, given the shards' sums.

The coefficients are integrated out. So is the residual variance, unless records carry errors of
their own. What is left to sample is unbounded: the field's decay and its variance over the
residual's, then the log residual variance.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import expit, log_expit

from leafscape.stats.labels import Label

MANY_SITES = 10_000
_SHAPE = 2.0  # of both inverse-gamma priors


@dataclass(frozen=True)
class Conditional:
    """For each draw, the log posterior and the distribution of what was integrated out."""

    log_density: Annotated[np.ndarray, Label("node", long_name="log posterior")]
    coefficients: Annotated[np.ndarray, Label("node", "term", long_name="mean of the coefficients")]
    covariance: Annotated[
        np.ndarray,
        Label(
            "node", "term", "other_term", long_name="their covariance over the residual variance"
        ),
    ]
    residual: Annotated[np.ndarray, Label("node", long_name="mean of the residual variance")]
    shape: float  # of its inverse-gamma distribution; infinite where it is a sampled parameter


@dataclass(frozen=True)
class FieldPosterior:
    """The priors, and the parameters' transformation."""

    records: int
    sites: int
    decay_limits: tuple[float, float] | None  # of its uniform prior; None for no field
    residual_scale: float
    field_scale: float
    precision: np.ndarray  # of each coefficient's prior, over that of field plus residual
    is_bias: np.ndarray  # coefficients whose prior is a standard normal instead
    has_errors: bool

    def starts(self, variance: float) -> np.ndarray:
        """Return places to search from, for data of this variance."""
        field = [[u, v] for u in (-1.5, 1.0) for v in (-1.5, 1.0, 4.0)]
        points = np.array(field if self.decay_limits else [[]])
        if not self.has_errors:
            return points
        ratios = self.unpack(np.column_stack([points, np.zeros(len(points))]))[1]
        return np.column_stack([points, np.log(variance / (1 + ratios))])

    def unpack(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return decays, variance ratios and residual variances (1 where integrated out)."""
        points = points.clip(-25, 25)
        residuals = np.exp(points[:, -1]) if self.has_errors else np.ones(len(points))
        if self.decay_limits is None:
            return np.zeros(len(points)), np.zeros(len(points)), residuals
        low, high = self.decay_limits
        decays = low * (high / low) ** expit(points[:, 0])
        # Dense sites pin down the variance times the decay, and sparse ones the variance alone.
        # Sampling whichever is pinned down keeps the posterior close to normal.
        tilt = np.sqrt(low * high) / decays if self.sites > MANY_SITES else 1.0
        return decays, np.exp(points[:, 1]) * tilt, residuals

    def condition(
        self, points: np.ndarray, log_determinant: np.ndarray, gram: np.ndarray
    ) -> Conditional:
        """Combine the priors with the summed terms of the likelihood at these points."""
        decays, ratios, residuals = self.unpack(points)
        precision = np.where(
            self.is_bias, residuals[:, None], self.precision / (1 + ratios[:, None])
        )
        information = gram[:, :-1, :-1] + precision[:, None] * np.eye(len(self.precision))
        covariance = np.linalg.inv(information)
        coefficients = np.linalg.solve(information, gram[:, :-1, -1:])[:, :, 0]
        squares = gram[:, -1, -1] - np.sum(coefficients * gram[:, :-1, -1], axis=1)
        volume = log_determinant + np.linalg.slogdet(information)[1] - np.log(precision).sum(axis=1)

        log_density = -volume / 2
        shape, rate = self.records / 2 + _SHAPE, np.maximum(squares, 0) / 2 + self.residual_scale
        if self.decay_limits is not None:
            shape, rate = shape + _SHAPE, rate + self.field_scale / ratios
            jacobian = np.log(decays) + log_expit(points[:, 0]) + log_expit(-points[:, 0])
            log_density += jacobian - _SHAPE * np.log(ratios)
        if self.has_errors:
            log_density -= shape * np.log(residuals) + rate / residuals
            return Conditional(log_density, coefficients, covariance, residuals, np.inf)
        log_density -= shape * np.log(rate)
        return Conditional(log_density, coefficients, covariance, rate / (shape - 1), shape)
