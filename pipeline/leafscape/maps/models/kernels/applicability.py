"""The area of applicability of Meyer and Pebesma (2021): environments like the sampled ones."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from scipy.spatial.distance import cdist

from leafscape.stats.labels import Label

_MOST_SITES = 2000
_BATCH = 48  # its distances fit in the cache


@dataclass(frozen=True)
class Applicability:
    """Sampled environments, scaled so that their mean distance from each other is one."""

    centre: Annotated[np.ndarray, Label("covariate", long_name="mean, in its own units")]
    scale: Annotated[np.ndarray, Label("covariate", long_name="scale, in its own units")]
    sites: Annotated[np.ndarray, Label("site", "covariate", long_name="scaled covariates")]
    threshold: float

    @classmethod
    def around(cls, covariates: np.ndarray, blocks: np.ndarray, rng: np.random.Generator) -> Self:
        """Describe these sites. The threshold is how unlike the other blocks a site can be."""
        kept = rng.permutation(len(covariates))[:_MOST_SITES]
        covariates, blocks = covariates[kept], blocks[kept]
        centre, spread = covariates.mean(axis=0), covariates.std(axis=0)
        spread = np.where(np.ptp(covariates, axis=0) > 0, spread, 1.0)
        distances = cdist(covariates / spread, covariates / spread)
        if not distances.any():
            return cls(centre, spread, (covariates - centre) / spread, 0.0)
        usual = distances.sum() / (len(kept) * (len(kept) - 1))
        if np.ptp(blocks) == 0:
            blocks = np.arange(len(kept))
        held_out = np.where(blocks[:, None] == blocks, np.inf, distances).min(axis=1) / usual
        lower, upper = np.quantile(held_out, [0.25, 0.75])
        threshold = min(upper + 1.5 * (upper - lower), held_out.max())
        scale = spread * usual
        return cls(centre, scale, (covariates - centre) / scale, float(threshold))

    def dissimilarity(self, covariates: np.ndarray) -> np.ndarray:
        """Give each point's distance to the nearest sampled environment."""
        points = (covariates - self.centre) / self.scale
        nearest = np.empty(len(points), dtype=np.int64)
        # Single precision is enough to find the nearest, and twice as fast.
        halved = np.square(self.sites).sum(axis=1) / 2
        sites = np.vstack([self.sites.T, -halved]).astype(np.float32)
        rough = np.column_stack([points, np.ones(len(points))]).astype(np.float32)
        for start in range(0, len(points), _BATCH):
            batch = slice(start, start + _BATCH)
            nearest[batch] = np.argmax(rough[batch] @ sites, axis=1)
        return np.linalg.norm(points - self.sites[nearest], axis=1)
