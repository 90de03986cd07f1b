"""Extremely randomised trees, blended with one trait's Gaussian process as far as they help.

One ensemble predicts each PFT's mean. Another predicts the mean of whatever plants are recorded
in a cell, which the cover only roughly foretells, and shifts all the cell's PFTs alike. Values are
standardised, as in the posterior.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from leafscape.maps.models.kernels.growing import grow_tree
from leafscape.maps.models.kernels.trees import Trees
from leafscape.maps.models.pooled.kernels import likelihood
from leafscape.maps.models.pooled.kernels.covariance import Structure, Variances
from leafscape.maps.models.pooled.kernels.observations import arrange
from leafscape.maps.models.pooled.kernels.posterior import Posterior
from leafscape.maps.models.pooled.kernels.units import Units
from leafscape.stats.folds import deal_groups
from leafscape.stats.labels import Label
from leafscape.stats.seeds import generator

FEWEST_CELLS, MOST_CELLS = 50, 4000
_FOLDS, _BLOCK_DEGREES, _FEWEST_BLOCKS = 4, 10.0, 16
_PFT_TREES, _CELL_TREES = 12, 24  # for each fold
_RULES: dict[str, Any] = {"share": 0.3, "cuts": 1, "smallest_leaf": 5}
_NEIGHBOURS = 12, 24  # of a term and of a cell, in the folds' fits
# One split into blocks judges the weights only roughly, so they are drawn toward those that did
# best over many splits of the public records. Beyond the largest, single records fare worse.
_PFT_WEIGHTS, _CELL_WEIGHTS = np.arange(13) / 20, np.arange(8) / 20
_USUAL_WEIGHTS, _PULL = (0.35, 0.35), 0.5
_MOST_HARM = 1.05  # to the squared error of records, for the sake of the cells' means


class Cells(NamedTuple):
    """Places, with all that the trees see of them."""

    lat: np.ndarray
    lon: np.ndarray
    xyz: np.ndarray
    covariates: np.ndarray
    cover: np.ndarray  # (cell, PFT), or (cell, 0) if it is not known

    def take(self, rows: np.ndarray) -> "Cells":
        """Keep these cells."""
        return Cells(*(each[rows] for each in self))

    def features(self) -> np.ndarray:
        """Give the (cell, feature) values that the trees split on."""
        return np.hstack([self.covariates, self.xyz, self.cover], dtype=np.float32)


def _life_forms(structure: Structure) -> tuple[np.ndarray, np.ndarray]:
    """Give the features of each pair of group and habit, and each PFT's pair."""
    marks = [labels[:, None] == np.unique(labels) for labels in (structure.group, structure.habit)]
    return np.unique(np.hstack(marks, dtype=np.float32), axis=0, return_inverse=True)


@dataclass(frozen=True)
class Blend:
    """One trait's trees. They split on covariates, x, y, z, cover, then groups and habits."""

    uses_cover: bool
    levels: Annotated[np.ndarray, Label("pft", long_name="standardised mean of each PFT")]
    pft_trees: Trees | None  # a PFT's mean, less its level
    cell_trees: Trees | None
    pft_weight: Annotated[float, Label(long_name="weight of the trees for each PFT")] = 1.0
    cell_weight: Annotated[float, Label(long_name="weight of the trees for the whole cell")] = 1.0
    offsets: tuple[float, float] = (0.0, 0.0)  # each ensemble's mean departure at the records

    def departures(self, structure: Structure, cells: Cells, mean: np.ndarray) -> np.ndarray:
        """Give how far each ensemble lies from the process's (cell, PFT) means."""
        found = np.zeros((2, *mean.shape))
        features = (cells if self.uses_cover else cells._replace(cover=mean[:, :0])).features()
        if self.pft_trees:
            forms, form = _life_forms(structure)
            found[0] = self.pft_trees.predict_each(features, forms)[:, form] + self.levels - mean
            found[0] -= self.offsets[0]
        if self.cell_trees:
            gap = self.cell_trees.predict(features)[:, None] - mean - self.offsets[1]
            found[1] = (cells.cover * gap).sum(axis=1, keepdims=True)
        return found

    def shift(self, structure: Structure, cells: Cells, mean: np.ndarray) -> np.ndarray:
        """Give what the trees add to the process's (cell, PFT) means."""
        by_pft, by_cell = self.departures(structure, cells, mean)
        return self.pft_weight * by_pft + self.cell_weight * by_cell


class Sample(NamedTuple):
    """One trait's units, all of which have it, and the process that is fitted to them."""

    units: Units
    values: np.ndarray  # less the calibrations' biases
    records: np.ndarray  # how many laboratory records each unit is worth
    cell: np.ndarray  # each unit's position in `cells`
    cells: Cells
    structure: Structure
    variances: Variances

    def cell_means(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give each cell's mean and its weight, which is zero without records or cover."""
        count = np.bincount(self.cell, records)
        mean = np.bincount(self.cell, records * self.values) / np.maximum(count, 1e-300)
        return mean, count / (count + 1) * self.cells.cover.any(axis=1)


def _grow(sample: Sample, levels: np.ndarray, kept: np.ndarray, rng: np.random.Generator) -> Blend:
    def trees(count: int, features: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Trees:
        data = features, values, weights, np.ones(len(values))
        return Trees.joined(grow_tree(*data, rng, **_RULES) for _ in range(count))

    features, records, pft = sample.cells.features(), sample.records * kept, sample.units.pft
    forms, form = _life_forms(sample.structure)
    of_units = np.hstack([features[sample.cell], forms[form[pft]]])
    by_pft = trees(_PFT_TREES, of_units, sample.values - levels[pft], records / (records + 1))
    means, weights = sample.cell_means(records)
    by_cell = trees(_CELL_TREES, features, means, weights) if weights.any() else None
    return Blend(sample.cells.cover.size > 0, levels, by_pft, by_cell)


def _process_means(sample: Sample, kept: np.ndarray, cells: Cells) -> np.ndarray:
    """Refit the process to the units kept, and give its (cell, PFT) means."""
    structure, variances, pfts = sample.structure, sample.variances, sample.structure.basis.pfts
    rows, tree = arrange(sample.units.take(kept), pfts, generator(0, "pooled ordering"))
    whole = slice(0, len(rows))
    gram = likelihood.region_gram(whole, rows, tree, structure, variances, _NEIGHBOURS[0])
    weights = likelihood.solve_weights(gram, *likelihood.invert(structure.weight_prior(variances)))
    root, one = np.linalg.cholesky(weights.covariance), np.ones(1)
    plain = np.ones((1, pfts)), 0 * one, one, _NEIGHBOURS[1], ()
    model = Posterior(structure, variances, rows, tree, weights.mean, root, *plain)
    nothing = np.zeros((1, len(cells.lat), pfts), bool)
    return model.joint(cells.lat, cells.lon, [cells.covariates], nothing, np.eye(1)).mean[0, 0]


def _block_folds(cells: Cells, rng: np.random.Generator) -> np.ndarray:
    for degrees in _BLOCK_DEGREES / 2.0 ** np.arange(16):
        blocks = cells.lat // degrees + 1j * (cells.lon % 360 // degrees)
        if len(np.unique(blocks)) >= _FEWEST_BLOCKS:
            return deal_groups(blocks, _FOLDS, rng)
    return np.arange(len(blocks)) % _FOLDS


def _choose_weights(sample: Sample, held_out: np.ndarray) -> np.ndarray:
    """Lower the errors of records and of cells' means together, at little cost to the first.

    ``held_out`` is (3, cell, PFT): the process's means, and the two ensembles' departures.
    """
    means, weights = sample.cell_means(sample.records)
    cell_weights = _CELL_WEIGHTS if weights.any() else [0]
    tried = np.array([[1, one, other] for one in _PFT_WEIGHTS for other in cell_weights])
    errors = tried @ held_out[:, sample.cell, sample.units.pft] - sample.values
    # Records also lie about their unit's mean, which no weight can help.
    scatter = sample.variances.within.item() * np.maximum(sample.records - 1, 0).sum()
    of_records = np.square(errors) @ sample.records + scatter + 1e-12
    loss = of_records / of_records[0]
    loss[loss > _MOST_HARM] = np.inf
    if weights.any():
        errors = tried @ (held_out * sample.cells.cover).sum(axis=2) - means
        errors -= np.average(errors, 1, weights, keepdims=True)
        of_cells = np.square(errors) @ weights + 1e-12
        loss += of_cells / of_cells[0]
    loss += _PULL * np.square(tried[:, 1:] - _USUAL_WEIGHTS).sum(axis=1)
    return tried[np.argmin(loss.round(9)), 1:]


def fit_blend(sample: Sample) -> Blend:
    """Grow trees without each fold of blocks in turn, and weigh them by how they predict it."""
    rng, pft, pfts = generator(0, "pooled trees"), sample.units.pft, sample.structure.basis.pfts
    weights = sample.records / (sample.records + 1)
    usual = np.average(sample.values, weights=weights)
    excess = np.bincount(pft, weights * (sample.values - usual), pfts)
    levels = usual + excess / (np.bincount(pft, weights, pfts) + 1)

    folds, blends = _block_folds(sample.cells, rng), []
    held_out = np.empty((3, len(folds), pfts))
    for fold in range(_FOLDS):
        hidden = folds == fold
        kept, cells = ~hidden[sample.cell], sample.cells.take(hidden)
        blends.append(_grow(sample, levels, kept, rng))
        held_out[0, hidden] = mean = _process_means(sample, kept, cells)
        held_out[1:, hidden] = blends[-1].departures(sample.structure, cells, mean)
    # The trees give pattern and no level: theirs would be that of small surveys and of the PFTs
    # that are most often sampled.
    offsets = np.average(held_out[1:, sample.cell, pft], 1, sample.records)
    held_out[1:] -= offsets[:, None, None]
    of_pfts, of_cells = _choose_weights(sample, held_out).tolist()
    return replace(
        blends[0],
        pft_trees=Trees.joined(b.pft_trees for b in blends if b.pft_trees) if of_pfts else None,
        cell_trees=Trees.joined(b.cell_trees for b in blends if b.cell_trees) if of_cells else None,
        pft_weight=of_pfts,
        cell_weight=of_cells,
        offsets=tuple(offsets.tolist()),
    )
