"""Ridge regression with a Gaussian kernel and an unpenalised intercept, without any set of cells.

The exact form costs the cube of the number of rows. The other costs in proportion to it.

``source`` is the row that each row is a perturbed copy of, or else itself. A copy is no further
evidence of its sample's value: it says only that the two have the same, as surely as a
laboratory value is known.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.linalg import blas
from scipy.sparse import csr_array

from leafscape.spectra.models.kernels.members import FourierMember, KernelMember, squared_distances
from leafscape.spectra.models.kernels.scales import Scale
from leafscape.spectra.validation.kernels.folds import Split, rows_by_fold
from leafscape.stats.elementary import cos
from leafscape.stats.lapack import lapack

COSINES = 400
_MOST_LINEAR_BANDS = 300
_ROWS_FOR_AN_ORIGIN = 100


class ExactKernel:
    """One inverse serves every split.

    With P the inverse of the penalised kernel, less its part along the constant, the errors of
    rows H under a fit to all other rows are solve(P[H, H], (P y)[H]).
    """

    def __init__(
        self,
        spectra: np.ndarray,
        targets: np.ndarray,
        cell: np.ndarray,
        source: np.ndarray,
        width: float,
    ):
        self._order, self._width = np.argsort(cell, kind="stable"), width
        same_sample = csr_array((np.ones(len(cell)), (np.arange(len(cell)), source[self._order])))
        self._shared_noise = (same_sample @ same_sample.T).nonzero()
        self._own_noise = (source != np.arange(len(cell)))[self._order]
        self._cells = [slice(*ends) for ends in pairwise([0, *np.cumsum(np.bincount(cell))])]
        centred = np.subtract(spectra[self._order], np.median(spectra[::7], axis=0), dtype=float)
        squares = np.vecdot(centred, centred)
        distances = squared_distances(centred @ centred.T, squares, squares)
        distances /= -width
        self._kernel, self._targets = np.exp(distances, out=distances), targets[self._order]

    def held_out(self, splits: Sequence[Split], ridge: float) -> list[np.ndarray]:
        """Predict each split's rows, cell after cell, from all others: (rows, targets) each."""
        # LAPACK fills only the lower triangles, and only those are read.
        inverse = self._penalised(ridge).T
        lapack("dpotrf", len(inverse), inverse, len(inverse))
        lapack("dpotri", len(inverse), inverse, len(inverse))
        along = blas.dsymv(1.0, inverse, np.ones(len(inverse)), lower=1)
        inverse = blas.dsyr(-1 / along.sum(), along, a=inverse, lower=1, overwrite_a=1)
        dual = blas.dsymm(1.0, inverse, self._targets - self._targets.mean(axis=0), lower=1)
        predictions = []
        for split in splits:
            cells = [self._cells[cell] for cell in split]
            rows = np.r_[tuple(cells)]
            ends = [0, *np.cumsum([cell.stop - cell.start for cell in cells])]
            places = list(zip(cells, (slice(*own) for own in pairwise(ends)), strict=True))
            block = np.empty((len(rows), len(rows)), order="F")
            for position, (first, first_place) in enumerate(places):
                for second, second_place in places[position:]:
                    block[second_place, first_place] = inverse[second, first]
            predictions.append(self._targets[rows] - _solve(block, dual[rows]))
        return predictions

    def fit(
        self, split: Split, ridge: float, target: int, scale: Scale, weight: float
    ) -> KernelMember:
        """Fit one target to all rows but the split's, whose kernels get no weight."""
        used = np.ones(len(self._kernel), dtype=bool)
        for cell in split:
            used[self._cells[cell]] = False
        penalised = self._penalised(ridge)[np.ix_(used, used)]
        sides = np.column_stack([self._targets[used, target], np.ones(used.sum())])
        solved, along = _solve(penalised.T, sides).T
        intercept, dual = solved.sum() / along.sum(), np.zeros(len(used))
        dual[self._order[used]] = solved - intercept * along
        return KernelMember(weight, scale, self._width, float(intercept), dual)

    def _penalised(self, ridge: float) -> np.ndarray:
        penalised = self._kernel.copy()
        penalised[self._shared_noise] += ridge
        penalised.flat[:: len(penalised) + 1] += ridge * self._own_noise
        return penalised


class FourierKernel:
    """The kernel's linear part as it is, and random cosines for the rest (Rahimi and Recht 2007).

    The cosines owe nothing to the data. Every fit follows from sums of products by cell.
    """

    def __init__(
        self,
        spectra: np.ndarray,
        targets: np.ndarray,
        cell: np.ndarray,
        source: np.ndarray,
        width: float,
        rng: np.random.Generator,
    ):
        bands = spectra.shape[1]
        self._linear = bands if bands <= _MOST_LINEAR_BANDS else 0
        count = features_of(bands) - self._linear
        # Cosines of half the width and height add to the linear part mostly curvature.
        self._frequencies = rng.normal(0, np.sqrt(4 / width), (bands, count)).astype("f4")
        self._phases = rng.uniform(0, 2 * np.pi, count)
        self._heights = np.repeat([np.sqrt(2 / width), np.sqrt(1 / count)], [self._linear, count])
        self._origin = self._features(spectra[:_ROWS_FOR_AN_ORIGIN]).mean(axis=0)  # for precision
        self._level = targets.mean(axis=0)
        self._designs, self._products, self._sides = [], [], []
        for rows in rows_by_fold(cell):
            design = np.ones((len(rows), len(self._origin) + 1))
            np.subtract(self._features(spectra[rows]), self._origin, out=design[:, :-1])
            copies = source[rows] != rows
            design[copies] -= design[rows.searchsorted(source[rows[copies]])]
            self._designs.append(design)
            self._products.append(design.T @ design)
            self._sides.append(design.T @ ((targets[rows] - self._level) * ~copies[:, None]))
        self._total, self._total_sides = sum(self._products), sum(self._sides)

    def held_out(self, splits: Sequence[Split], ridge: float) -> list[np.ndarray]:
        """Predict each split's rows, cell after cell, from all others: (rows, targets) each."""
        solved = [self._solved(split, ridge) for split in splits]
        found: dict[tuple[int, int], np.ndarray] = {}
        for cell, design in enumerate(self._designs):  # each is read once, as it outgrows the cache
            if fits := [fit for fit, split in enumerate(splits) if cell in split]:
                parts = np.hsplit(design @ np.hstack([solved[fit] for fit in fits]), len(fits))
                found |= {(fit, cell): part for fit, part in zip(fits, parts, strict=True)}
        return [
            self._level + np.concatenate([found[fit, cell] for cell in split])
            for fit, split in enumerate(splits)
        ]

    def fit(
        self, split: Split, ridge: float, target: int, scale: Scale, weight: float
    ) -> FourierMember:
        """Fit one target to all rows but the split's."""
        solved = self._solved(split, ridge)[:, target]
        intercept = float(self._level[target] + solved[-1] - self._origin @ solved[:-1])
        slopes, coefficients = solved[:-1] * self._heights, np.zeros(len(self._frequencies))
        coefficients[: self._linear] = slopes[: self._linear]
        waves = self._frequencies, self._phases, slopes[self._linear :]
        return FourierMember(weight, scale, intercept, coefficients, *waves)

    def _features(self, spectra: np.ndarray) -> np.ndarray:
        waves = cos(spectra @ self._frequencies + self._phases)
        return np.hstack([spectra[:, : self._linear], waves]) * self._heights

    def _solved(self, split: Split, ridge: float) -> np.ndarray:
        products, sides = np.array(self._total), np.array(self._total_sides)
        for cell in split:
            products -= self._products[cell]
            sides -= self._sides[cell]
        products.flat[: -1 : len(products) + 1] += ridge
        return _solve(products.T, sides)


def features_of(bands: int) -> int:
    """How many bands and cosines `FourierKernel` regresses on."""
    return COSINES + min(bands, _MOST_LINEAR_BANDS)


def _solve(lower: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Solve a positive definite system from its lower triangle, which is used up."""
    solved, size = np.array(sides, dtype=float, order="F"), len(lower)
    lapack("dposv", size, solved.shape[1], np.asfortranarray(lower, float), size, solved, size)
    return solved
