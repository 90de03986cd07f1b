"""A random forest on covariates, position and PFT: the baseline that a map model has to beat."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafscape.engine.runner import Runner
from leafscape.geo.sphere import unit_vectors
from leafscape.maps.models.interface import (
    FitOptions,
    Layer,
    Model,
    Points,
    Prediction,
    TrainingData,
    TraitPrediction,
)
from leafscape.stats.compiled import frozen, kernel
from leafscape.stats.seeds import generator

_BATCHES, _TREES_IN_BATCH = 4, 50
_MOST_RECORDS = 50_000  # in one tree, which bounds the forest's size
_FEATURE, _THRESHOLD, _LEFT, _RIGHT, _VALUE = range(5)  # the columns of a tree's nodes


@kernel
def _add_tree(nodes: np.ndarray, features: np.ndarray, total: np.ndarray) -> None:
    for row in range(len(features)):
        node = 0
        while nodes[node, _LEFT] >= 0:
            below = features[row, int(nodes[node, _FEATURE])] <= nodes[node, _THRESHOLD]
            node = int(nodes[node, _LEFT if below else _RIGHT])
        total[row] += nodes[node, _VALUE]


def _features(points: Points, pft_group: np.ndarray) -> np.ndarray:
    """Give one row for each PFT present at each point."""
    point, pft = np.nonzero(points.cover > 0)
    place = np.hstack([points.covariates, unit_vectors(points.lat, points.lon)])
    plant = np.hstack([np.eye(len(pft_group)), np.eye(pft_group.max() + 1)[pft_group]])
    return frozen(np.hstack([place[point], plant[pft]]), np.float32)


@dataclass(frozen=True)
class ForestFit:
    """The trees as plain arrays, and the variances that held-out cells showed."""

    trait: str
    pft_group: np.ndarray
    trees: list[np.ndarray]
    mean_variance: float
    within_variance: float
    sites: int
    records: int

    def predict(self, points: Points) -> Prediction:
        """Average the trees."""
        features = _features(points, self.pft_group)
        total = np.zeros(len(features))
        for nodes in self.trees:
            _add_tree(frozen(nodes), features, total)
        mean = np.where(points.cover > 0, 1.0, np.nan)
        variances = mean * self.mean_variance, mean * self.within_variance
        mean[points.cover > 0] = total / len(self.trees)
        return Prediction({self.trait: TraitPrediction(mean, *variances)})

    def layers(self) -> dict[str, Layer]:
        """There are no further layers."""
        return {}

    def posterior(self) -> pd.DataFrame:
        """A forest has no posterior."""
        return pd.DataFrame()

    def diagnostics(self) -> pd.DataFrame:
        """Count the records; nothing is sampled."""
        counts = {"sites": self.sites, "records": self.records, "note": f"{len(self.trees)} trees."}
        return pd.DataFrame([{"trait": self.trait, "part": "all plants"} | counts])


def grow_trees(
    batch: int, features: np.ndarray, values: np.ndarray, site: np.ndarray, seed: int
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Grow trees on resampled cells. Also sums and counts predictions for the cells left out."""
    from sklearn.tree import DecisionTreeRegressor

    rng = generator(seed, "forest", batch)
    sites = site.max() + 1
    drawn = max(1, round(sites * min(1, _MOST_RECORDS / len(site))))
    trees, total, votes = [], np.zeros(len(site)), np.zeros(len(site))
    for _ in range(_TREES_IN_BATCH):
        weights = np.bincount(rng.integers(sites, size=drawn), minlength=sites)[site]
        bag = weights > 0
        learner = DecisionTreeRegressor(
            min_samples_leaf=5, max_features=1 / 3, random_state=rng.integers(2**31)
        )
        tree = learner.fit(features[bag], values[bag], sample_weight=weights[bag]).tree_
        columns = tree.feature, tree.threshold, tree.children_left, tree.children_right
        trees.append(np.column_stack([*columns, tree.value.ravel()]))
        predicted = np.zeros(len(site))
        _add_tree(frozen(trees[-1]), frozen(features, np.float32), predicted)
        total += predicted * ~bag
        votes += ~bag
    return trees, total, votes


def fit_forest(data: TrainingData, options: FitOptions, runner: Runner) -> ForestFit:
    """Grow the forest. Its predictive variance is the out-of-bag error on whole cells."""
    values, site = data.values[:, 0], np.unique(data.cell, return_inverse=True)[1]
    features = _features(data.points(), data.pft_group)
    shared = {"features": features, "values": values, "site": site, "seed": options.seed}
    grown = runner.map(grow_trees, range(_BATCHES), label="growing", unit="batches", shared=shared)
    trees, totals, votes = zip(*grown, strict=True)
    total, count = np.sum(totals, axis=0), np.sum(votes, axis=0)
    predicted = np.divide(total, count, out=np.full(len(data), values.mean()), where=count > 0)
    variance = max(float(np.mean((predicted - values) ** 2)), 1e-12)

    stands = pd.Series(values).groupby([site, data.pft])
    squares, freedom = ((values - stands.transform("mean")) ** 2).sum(), len(data) - stands.ngroups
    within = min(float(squares / freedom), variance) if freedom and squares else variance
    return ForestFit(
        trait=data.traits[0],
        pft_group=data.pft_group,
        trees=[tree for batch in trees for tree in batch],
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
