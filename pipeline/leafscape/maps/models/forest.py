"""A random forest on covariates, position and PFT: the baseline that a map model has to beat."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd

from leafscape.engine.runner import Runner
from leafscape.geo.sphere import unit_vectors
from leafscape.maps.models.interface import (
    FitOptions,
    Model,
    Points,
    Prediction,
    TrainingData,
    TraitPrediction,
)
from leafscape.maps.models.kernels.growing import grow_tree
from leafscape.maps.models.kernels.trees import Trees
from leafscape.stats.labels import Label
from leafscape.stats.seeds import generator

_BATCHES, _TREES_IN_BATCH = 4, 50
_MOST_ROWS = 25_000  # in one tree, which bounds the forest's size


def _features(points: Points, pft_group: np.ndarray) -> np.ndarray:
    """Give one row for each PFT present at each point."""
    point, pft = np.nonzero(points.cover > 0)
    place = np.hstack([points.covariates, unit_vectors(points.lat, points.lon)])
    plant = np.hstack([np.eye(len(pft_group)), np.eye(pft_group.max() + 1)[pft_group]])
    return np.hstack([place[point], plant[pft]], dtype=np.float32)


@dataclass(frozen=True)
class ForestFit:
    """The trees as plain arrays, and the variances that held-out cells showed."""

    KIND: ClassVar[str] = "forest"
    has_field: ClassVar[bool] = False

    trait: str
    pft_group: Annotated[np.ndarray, Label("pft", long_name="position among the broad groups")]
    trees: Trees  # on the covariates, x, y and z, then a 0 or 1 for each PFT and for each group
    mean_variance: Annotated[float, Label(long_name="variance of a mean, on the model's scale")]
    within_variance: Annotated[float, Label(long_name="variance among plants, likewise")]
    sites: int
    records: int

    def predict(self, points: Points) -> Prediction:
        """Average the trees."""
        mean = np.where(points.cover > 0, 1.0, np.nan)
        variances = mean * self.mean_variance, mean * self.within_variance
        mean[points.cover > 0] = self.trees.predict(_features(points, self.pft_group))
        return Prediction({self.trait: TraitPrediction(mean, *variances)})

    def diversity(self) -> np.ndarray:
        """Give the (trait, PFT) variance among the plants of one cell."""
        return np.full((1, len(self.pft_group)), self.within_variance)

    def posterior(self) -> pd.DataFrame:
        """A forest has no posterior."""
        return pd.DataFrame()

    def diagnostics(self) -> pd.DataFrame:
        """Count the records; nothing is sampled."""
        counts = {
            "sites": self.sites,
            "records": self.records,
            "note": f"{len(self.trees.roots)} trees.",
        }
        return pd.DataFrame([{"trait": self.trait, "part": "all plants"} | counts])


def grow_trees(
    batch: int,
    features: np.ndarray,
    means: np.ndarray,
    counts: np.ndarray,
    site: np.ndarray,
    seed: int,
) -> tuple[Trees, np.ndarray, np.ndarray]:
    """Grow trees on resampled cells. Also sums and counts predictions for the cells left out."""
    rng, sites = generator(seed, "forest", batch), site.max() + 1
    drawn = max(1, round(sites * min(1, _MOST_ROWS / len(site))))
    trees, total, votes = [], np.zeros(len(site)), np.zeros(len(site))
    for _ in range(_TREES_IN_BATCH):
        weights = np.bincount(rng.integers(sites, size=drawn), minlength=sites)[site] * counts
        trees.append(
            grow_tree(features, means, weights, counts, rng, share=1 / 3, cuts=32, smallest_leaf=5)
        )
        unseen = weights == 0
        total[unseen] += trees[-1].predict(features[unseen])
        votes += unseen
    return Trees.joined(trees), total, votes


def fit_forest(data: TrainingData, options: FitOptions, runner: Runner) -> ForestFit:
    """Grow the forest. Its predictive variance is the out-of-bag error on whole cells."""
    values, site = data.values[:, 0], np.unique(data.cell, return_inverse=True)[1]
    # No split parts the records of one PFT at one place, so they stand as one weighted row.
    first, row = data.distinct_points()
    counts = np.bincount(row).astype(float)
    shared = {"features": _features(data.take(first).points(), data.pft_group), "site": site[first]}
    shared |= {"means": np.bincount(row, values) / counts, "counts": counts, "seed": options.seed}
    grown = runner.map(grow_trees, range(_BATCHES), label="growing", unit="batches", shared=shared)
    trees, totals, votes = zip(*grown, strict=True)
    total, count = np.sum(totals, axis=0)[row], np.sum(votes, axis=0)[row]
    predicted = np.divide(total, count, out=np.full(len(data), values.mean()), where=count > 0)
    variance = max(float(np.mean((predicted - values) ** 2)), 1e-12)

    stands = pd.Series(values).groupby([site, data.pft])
    squares, freedom = ((values - stands.transform("mean")) ** 2).sum(), len(data) - stands.ngroups
    within = min(float(squares / freedom), variance) if freedom and squares else variance
    return ForestFit(
        trait=data.traits[0],
        pft_group=data.pft_group,
        trees=Trees.joined(trees),
        mean_variance=variance - within,
        within_variance=within,
        sites=int(site.max()) + 1,
        records=len(data),
    )


MODELS = {
    "random_forest": Model(
        "A random forest on covariates, position and PFT", fit_forest, all_covariates=True
    )
}
