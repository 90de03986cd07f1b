"""The measured unit means, in an order from coarse to fine, and kriging from them."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
import pandas as pd

from leafscape.maps.models.kernels.site_tree import SiteTree, build_tree
from leafscape.maps.models.pooled.kernels import loops
from leafscape.maps.models.pooled.kernels.basis import Basis
from leafscape.maps.models.pooled.kernels.covariance import Structure
from leafscape.maps.models.pooled.kernels.units import Units
from leafscape.stats.labels import Label
from leafscape.stats.lanes import aligned, padded

_ORDERING_LEVELS = 9
_COARSEST_LEVEL = 200


class Kriging(NamedTuple):
    """How some variates at each target follow from its neighbours."""

    chosen: np.ndarray  # (target, neighbour): rows of the observations; -1 where none is left
    explained: np.ndarray  # (target, neighbour, variate): kriging removes its cross-product
    factors: np.ndarray  # (target, neighbour, neighbour): lower Cholesky factors

    def weights(self) -> np.ndarray:
        """Give the (target, neighbour, variate) kriging weights."""
        values = self.explained.swapaxes(1, 2).copy()
        loops.solve_back(self.factors, values)
        return values.swapaxes(1, 2)


@dataclass(frozen=True)
class Observations:
    """One row for each trait that each unit has."""

    units: Units
    xyz: Annotated[np.ndarray, Label("row", "axis", long_name="position on the unit sphere")]
    unit: Annotated[np.ndarray, Label("row", long_name="position among the units")]
    trait: Annotated[np.ndarray, Label("row", long_name="position among the traits")]
    variate: Annotated[np.ndarray, Label("row", long_name="trait * PFTs + PFT")]

    def __len__(self) -> int:
        return len(self.unit)

    def take(self, rows: np.ndarray) -> Self:
        """Keep these rows, and only the units that they need."""
        needed, unit = np.unique(self.unit[rows], return_inverse=True)
        labels = unit.astype(np.int32), self.trait[rows], self.variate[rows]
        return type(self)(self.units.take(needed), self.xyz[rows], *labels)

    def around(self, members: np.ndarray) -> tuple[Self, np.ndarray]:
        """Keep the rows that ``members`` names, and renumber it to match. -1 stays -1."""
        named = members >= 0
        rows, positions = np.unique(members[named], return_inverse=True)
        renumbered = np.full(members.shape, -1, dtype=np.int32)
        renumbered[named] = positions
        return self.take(rows), renumbered

    def of(self, by_unit: np.ndarray) -> np.ndarray:
        """Pick each row's entry from a (unit, trait) array."""
        return by_unit[self.unit, self.trait]

    def design(self, basis: Basis) -> np.ndarray:
        """Evaluate the basis at each row."""
        units = self.units
        shared, own = basis.scaled_terms(units.xyz, units.environment.astype(float), units.effort)
        design = np.zeros((len(self), basis.size))
        design[:, : shared.shape[1]] = shared[self.unit]
        columns = shared.shape[1] + own.shape[1] * units.pft[self.unit, None].astype(int)
        np.put_along_axis(design, columns + np.arange(own.shape[1]), own[self.unit], axis=1)
        return design

    def biases(self, structure: Structure) -> tuple[np.ndarray, np.ndarray]:
        """Give the weight that is each row's bias, and the row's loading on it (0 for none)."""
        index = self.of(self.units.bias_index).astype(np.int64)
        loadings = np.where(index >= 0, self.of(self.units.bias_loading), 0.0)
        return structure.weights - structure.biases + index, loadings

    def combine(self, design: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Evaluate (weight, set) weights at each row, calibration biases included."""
        size, traits = design.shape[1], self.units.value.shape[1]
        values = np.empty((len(self), weights.shape[1]))
        for trait in range(traits):
            rows = self.trait == trait
            values[rows] = design[rows] @ weights[trait * size : (trait + 1) * size]
        index = self.of(self.units.bias_index)
        biased = index >= 0
        loading = self.of(self.units.bias_loading)[biased, None]
        values[biased] += loading * weights[traits * size + index[biased]]
        return values

    def krige(
        self,
        table: np.ndarray,
        noise: np.ndarray,
        candidates: np.ndarray,
        neighbours: int,
        *,
        places: np.ndarray | None = None,
        rows: np.ndarray | None = None,
        radius: np.ndarray | None = None,
    ) -> Kriging:
        """Predict the field of every variate at ``places``, or else the observations ``rows``."""
        count, offered = candidates.shape
        if rows is None:
            variates, rows = np.tile(np.arange(len(table)), (count, 1)), np.full(count, -1)
        else:
            variates, places = self.variate[rows, None], self.xyz[rows]
        wanted = variates.shape[1]
        result = Kriging(
            np.full((count, neighbours), -1, dtype=np.int32),
            np.zeros((count, neighbours, wanted)),
            np.zeros((count, neighbours, neighbours)),
        )
        loops.condition(
            *(writable(a) for a in (self.xyz, self.unit, self.trait, self.variate, noise, table)),
            writable(np.asarray(places)),
            np.zeros(count) if radius is None else writable(radius),
            *(writable(labels.astype(np.int32)) for labels in (variates, rows, candidates)),
            *result,
            aligned(12 + wanted + neighbours, padded(offered + 1)),
        )
        return result


def writable(array: np.ndarray) -> np.ndarray:
    """Give one type of array, so that each kernel is compiled once."""
    return np.require(array, requirements=["C", "W"])


def arrange(units: Units, pfts: int, rng: np.random.Generator) -> tuple[Observations, SiteTree]:
    """List the observations in the order of a search tree, which also holds their ranks."""
    unit, trait = np.nonzero(np.isfinite(units.value))
    vagueness = units.overlap[unit, trait, trait] + units.error[unit, trait]
    best_first = np.argsort(vagueness * rng.uniform(1, 1.01, len(unit)))
    unit, trait = unit[best_first].astype(np.int32), trait[best_first].astype(np.int32)
    xyz = units.xyz.take(unit, axis=0)
    tree, order = build_tree(xyz, _ranks(xyz, trait))
    unit, trait = unit[order], trait[order]
    variate = (trait * pfts + units.pft[unit]).astype(np.int32)
    return Observations(units, tree.xyz, unit, trait, variate), tree


def _ranks(xyz: np.ndarray, trait: np.ndarray) -> np.ndarray:
    """Put first the best row of each trait in each box of ever finer grids."""
    level, winners = np.full(len(xyz), _ORDERING_LEVELS, np.int8), np.arange(len(xyz))
    offsets = [axis - axis.min() for axis in xyz.T]
    extent, boxes = max(axis.max() for axis in offsets) * 1.001 + 1e-12, trait.astype(np.int64)
    for axis in offsets:
        boxes = boxes << _ORDERING_LEVELS | (axis / extent * 2**_ORDERING_LEVELS).astype(np.int64)
    for depth in reversed(range(_ORDERING_LEVELS)):
        first = ~pd.Index(boxes).duplicated()
        winners, bit = winners[first], _ORDERING_LEVELS - 1 - depth
        level[winners] = depth
        # The next grid does without the lowest bit that is left of each axis.
        boxes = boxes[first] & ~sum(1 << bit + _ORDERING_LEVELS * axis for axis in range(3))
    ranks = np.empty(len(xyz), dtype=np.int64)
    ranks[np.argsort(level, kind="stable")] = np.arange(len(xyz))
    return ranks


def candidates_around(tree: SiteTree, places: np.ndarray, count: int) -> np.ndarray:
    """Offer the nearest rows, and those of two coarser levels, so one cluster cannot hide all."""
    rows = len(tree.rank)
    if rows <= count:
        return np.tile(np.arange(rows), (len(places), 1))
    coarse = min(_COARSEST_LEVEL, rows)
    levels = {rows: count * 3 // 5, int(np.sqrt(rows * coarse)) - 1: count // 3}
    levels[coarse - 2] = count // 6
    found = np.hstack([tree.nearest(places, max(n, 1), before) for before, n in levels.items()])
    found.sort(axis=1)
    found[:, 1:][found[:, 1:] == found[:, :-1]] = -1
    return found
