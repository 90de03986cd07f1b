"""One Bayesian regression with an optional NNGP field, fitted in shards, a round at a time."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from leafscape.engine.runner import Runner, Shards
from leafscape.errors import RunError
from leafscape.maps.models.interface import FitOptions
from leafscape.maps.models.kernels.site_tree import SiteTree
from leafscape.maps.models.nngp.kernels.field_posterior import (
    MANY_SITES,
    Conditional,
    FieldPosterior,
)
from leafscape.maps.models.nngp.kernels.importance import Sample, find_mode, sample_posterior
from leafscape.maps.models.nngp.kernels.kriging import krige
from leafscape.maps.models.nngp.kernels.likelihood import Records, Shard, regions
from leafscape.stats.labels import Label

_SUMMARY_DRAWS = 4000


@dataclass(frozen=True)
class FieldPrediction:
    """The posterior of ``x'b + field`` at each row."""

    mean: np.ndarray
    variance: np.ndarray
    remote_variance: np.ndarray  # the same with no site nearby
    sum_variance: np.ndarray  # by point, of the weighted sum of its rows


@dataclass(frozen=True)
class FieldFit:
    """The posterior, condensed to a few weighted nodes, and the site means to krige from."""

    weights: Annotated[np.ndarray, Label("node", long_name="posterior weight")]
    decays: Annotated[np.ndarray, Label("node", long_name="the field's decay per Earth radius")]
    ratios: Annotated[np.ndarray, Label("node", long_name="field variance over residual variance")]
    nodes: Conditional
    neighbours: int  # 0 for no field
    tree: SiteTree | None
    # One set for all nodes, or one for each.
    site_means: Annotated[
        np.ndarray, Label("set", "site", "column", long_name="mean of each term, then of the trait")
    ]
    site_noise: Annotated[
        np.ndarray, Label("set", "site", long_name="its variance over the residual variance")
    ]

    @property
    def residual_variance(self) -> float:
        """Posterior mean of the variance among records at one site."""
        return float(self.weights @ self.nodes.residual)

    def _krige(self, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.tree is None:
            shape = (len(self.weights), self.nodes.coefficients.shape[1] + 1, len(xyz))
            return np.zeros(shape), np.zeros(shape[::2])
        found = self.tree.nearest(xyz, self.neighbours)
        groups = np.split(np.arange(len(self.weights)), len(self.site_means))
        parts = [
            krige(self.tree.xyz, noise, means, xyz, found, self.decays[own], 1 / self.ratios[own])
            for own, means, noise in zip(groups, self.site_means, self.site_noise, strict=True)
        ]
        return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])

    def predict(
        self, xyz: np.ndarray, design: np.ndarray, point: np.ndarray, shares: np.ndarray
    ) -> FieldPrediction:
        """Predict each row of ``design``, which lies at ``xyz[point]`` and has a share of it."""
        kriged, left = self._krige(xyz)
        total = np.bincount(point, shares, len(xyz))
        summed = np.array([np.bincount(point, shares * column, len(xyz)) for column in design.T])
        design = np.ascontiguousarray(design.T)
        mean, variance = self._moments(design, kriged[:, :, point], left[:, point])
        _, remote = self._moments(design, np.zeros((*kriged.shape[:2], 1)), np.ones((1, 1)))
        _, sum_variance = self._moments(summed, kriged * total, left * total**2)
        return FieldPrediction(mean, variance, remote, sum_variance)

    def _moments(
        self, design: np.ndarray, kriged: np.ndarray, left: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Universal kriging at each node, then the mean and variance over the nodes."""
        unexplained = design - kriged[:, :-1]
        means = kriged[:, -1] + (self.nodes.coefficients[:, None] @ unexplained)[:, 0]
        trend = np.einsum("dcn,dcn->dn", self.nodes.covariance @ unexplained, unexplained)
        variances = self.nodes.residual[:, None] * (trend + self.ratios[:, None] * left)
        mean = self.weights @ means
        return mean, self.weights @ (variances + (means - mean) ** 2)


@dataclass(frozen=True)
class PosteriorDraws:
    """Equally weighted draws of every parameter, and what it took to get them."""

    coefficients: np.ndarray
    residual_variance: np.ndarray
    field_variance: np.ndarray
    decay: np.ndarray
    rounds: int
    evaluations: int
    effective_draws: float  # NaN where the posterior is exact


class _Rounds:
    """Evaluates batches on the shards. A resumed fit replays its finished rounds."""

    def __init__(
        self, name: str, posterior: FieldPosterior, runner: Runner, shards: Shards
    ) -> None:
        self.name, self.posterior, self.runner, self.shards = name, posterior, runner, shards
        self.history: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def _sum_terms(self, points: np.ndarray) -> list[np.ndarray]:
        terms = self.shards.apply(shard_terms, *self.posterior.unpack(points))
        return [np.sum(column, axis=0) for column in zip(*terms, strict=True)]

    def condition(self, points: np.ndarray) -> Conditional:
        name = f"{self.name} round {len(self.history)}"
        log_determinant, gram = self.runner.remember(name, lambda: self._sum_terms(points))
        self.history.append((points, log_determinant, gram))
        return self.posterior.condition(points, log_determinant, gram)

    def density(self, points: np.ndarray) -> np.ndarray:
        return self.condition(points).log_density

    def since(self, first: int) -> Conditional:
        columns = zip(*self.history[first:], strict=True)
        return self.posterior.condition(*(np.concatenate(column) for column in columns))


def load_shard(region: slice, tree: SiteTree, records: Records, neighbours: int) -> Shard:
    """Find a region's neighbours and gather its halo, on a worker."""
    return Shard(region, tree, records, neighbours)


def shard_terms(shard: Shard, *parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Evaluate a batch of parameter values, on a worker."""
    return shard.terms(*parameters)


def _neighbours_to_predict(tree: SiteTree, neighbours: int, decay: float) -> int:
    """Triple the neighbours where sites are so dense that the nearest all say much the same."""
    probes = tree.xyz[:: 1 + len(tree.xyz) // 500]
    farthest = tree.xyz[tree.nearest(probes, neighbours)[:, -1]]
    crowded = decay * np.median(np.linalg.norm(farthest - probes, axis=1)) < np.log(2)
    return min(3 * neighbours, len(tree.xyz)) if crowded else neighbours


def fit_field(
    name: str,
    tree: SiteTree,
    records: Records,
    posterior: FieldPosterior,
    neighbours: int,
    options: FitOptions,
    runner: Runner,
    rng: np.random.Generator,
) -> tuple[FieldFit, PosteriorDraws]:
    """Sample the posterior until it has converged. Raises RunError if it does not."""
    sites = len(tree.xyz)
    shared = {"tree": tree, "records": records, "neighbours": neighbours}
    shards = runner.shards(load_shard, regions(sites, options.shards), shared=shared)
    rounds = _Rounds(name, posterior, runner, shards)

    starts = posterior.starts(float(records.table[:, -1].var()) + posterior.residual_scale)
    exact = starts.size == 0
    if exact:
        sample = Sample(starts, np.ones(1), converged=True)
        points, weights = sample.points, sample.weights
        drawn = nodes = rounds.condition(points)
    else:
        # With many sites the posterior is narrow and nearly normal, and each draw is dear.
        needed = options.effective_draws or (400 if sites <= MANY_SITES else 50)
        laplace = find_mode(rounds.density, starts)
        first = len(rounds.history)
        sample = sample_posterior(rounds.density, *laplace, rng, needed)
        if not sample.converged:
            raise RunError(
                f"The fit of {name} did not converge: {len(sample.weights)} draws are worth "
                f"{sample.effective_draws:.0f}, and {needed} are needed. Narrow `range_km`, or "
                "choose a model without a spatial field."
            )
        drawn = rounds.since(first)
        points, weights = sample.nodes()
        nodes = rounds.condition(points)

    decays, ratios, residuals = posterior.unpack(points)
    distinct = residuals if posterior.has_errors else residuals[:1]
    if neighbours:
        means, noise = map(np.array, zip(*map(records.site_means, distinct), strict=True))
        count = _neighbours_to_predict(tree, neighbours, weights @ decays)
        fit = FieldFit(weights, decays, ratios, nodes, count, tree, means, noise)
    else:
        fit = FieldFit(
            weights, decays, ratios, nodes, 0, None, np.empty((0, 0, 0)), np.empty((0, 0))
        )

    chosen = rng.choice(len(sample.weights), _SUMMARY_DRAWS, p=sample.weights)
    residual = drawn.residual[chosen]
    if np.isfinite(drawn.shape):
        residual = residual * (drawn.shape - 1) / rng.gamma(drawn.shape, size=len(chosen))
    roots = np.linalg.cholesky(drawn.covariance)[chosen] * np.sqrt(residual)[:, None, None]
    noise = (roots @ rng.standard_normal((*roots.shape[:2], 1)))[:, :, 0]
    decays, ratios, _ = posterior.unpack(sample.points[chosen])
    return fit, PosteriorDraws(
        coefficients=drawn.coefficients[chosen] + noise,
        residual_variance=residual,
        field_variance=residual * ratios,
        decay=decays,
        rounds=len(rounds.history),
        evaluations=sum(len(batch[0]) for batch in rounds.history),
        effective_draws=np.nan if exact else sample.effective_draws,
    )
