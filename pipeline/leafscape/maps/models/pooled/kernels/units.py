"""Records reduced to unit means, and what their spread within units says about diversity.

A unit is one PFT in one cell, measured one way: in the laboratory or by one calibration.
"""

from dataclasses import dataclass, fields, replace
from itertools import combinations
from typing import Annotated, Self

import numpy as np

from leafscape.stats.compiled import frozen
from leafscape.stats.labels import Label
from leafscape.stats.sums import class_sums

# Both in units of the trait's variance and of records: they matter only when records are few.
_PRIOR_DIVERSITY, _PRIOR_RECORDS = 0.4, 2.0
_PFT_SHRINKAGE = 20.0
_LEAST_DIVERSITY = 1e-6


@dataclass(frozen=True)
class Diversity:
    """Spread among the plants of one unit, less their measurement error."""

    variance: np.ndarray  # (trait,)
    pft_ratio: np.ndarray  # (trait, PFT): each PFT's variance over the common one
    correlation: np.ndarray  # (trait, trait), pair by pair
    freedom: np.ndarray  # (trait, trait): degrees of freedom behind each figure


@dataclass(frozen=True)
class Units:
    """One row for each unit."""

    number: Annotated[np.ndarray, Label("unit", long_name="number, which seeds its draws")]
    xyz: Annotated[np.ndarray, Label("unit", "axis", long_name="position on the unit sphere")]
    pft: Annotated[np.ndarray, Label("unit", long_name="position among the PFTs")]
    environment: Annotated[np.ndarray, Label("unit", "covariate", long_name="scaled covariates")]
    effort: Annotated[np.ndarray, Label("unit", long_name="survey size, against its PFT's usual")]
    value: Annotated[np.ndarray, Label("unit", "trait", long_name="standardised mean")]
    overlap: Annotated[
        np.ndarray,
        Label("unit", "trait", "other_trait", long_name="covariance of means, over that of plants"),
    ]
    error: Annotated[
        np.ndarray, Label("unit", "trait", long_name="variance from measurement, or as an outlier")
    ]
    bias_loading: Annotated[np.ndarray, Label("unit", "trait", long_name="SD of a shared bias")]
    bias_index: Annotated[np.ndarray, Label("unit", "trait", long_name="which bias; -1 for none")]

    def biases_of(self, trait: int) -> np.ndarray:
        """List the numbers of one trait's biases."""
        index = self.bias_index[:, trait]
        return np.unique(index[index >= 0])

    def of_trait(self, trait: int) -> tuple[Self, np.ndarray]:
        """Keep one trait, with its biases numbered anew. Also gives their old numbers."""
        own = slice(trait, trait + 1)
        index, biases = self.bias_index[:, own], self.biases_of(trait)
        alone = replace(
            self,
            value=self.value[:, own],
            overlap=self.overlap[:, own, own],
            error=self.error[:, own],
            bias_loading=self.bias_loading[:, own],
            bias_index=np.where(index >= 0, np.searchsorted(biases, index), -1).astype(np.int32),
        )
        return alone, biases

    def take(self, rows: np.ndarray) -> Self:
        """Keep these units."""
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def noise(self, within: np.ndarray) -> np.ndarray:
        """Give each unit's (trait, trait) noise covariance, for this covariance among plants."""
        return self.overlap * within + self.error[:, :, None] * np.eye(len(within))


def unit_sums(members: np.ndarray, columns: np.ndarray, least: int = 0) -> np.ndarray:
    """Sum the columns of a (record, column) array by unit, of at ``least`` so many."""
    return class_sums(frozen(columns), frozen(members, np.int64), max(members.max() + 1, least))


def record_shares(members: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Give each record's weight in its unit's mean, from (record, trait) precisions."""
    return precision / np.maximum(unit_sums(members, precision), 1e-300).take(members, axis=0)


def survey_effort(cell: np.ndarray, pft: np.ndarray, laboratory: np.ndarray) -> np.ndarray:
    """Give the log count of laboratory records in each record's cell, less its PFT's average.

    A few chosen species tend to differ from a whole community. Predicted records get zero.
    """
    size = np.log(np.maximum(np.bincount(cell, laboratory), 1))[cell] / 2
    usual = np.bincount(pft, size * laboratory) / np.maximum(np.bincount(pft, laboratory), 1)
    return (size - usual[pft]) * laboratory


def estimate_diversity(
    values: np.ndarray, errors: np.ndarray, members: np.ndarray, pft: np.ndarray, pfts: int
) -> Diversity:
    """Estimate diversity from (record, trait) values and error variances, by contrasts alone."""
    traits = values.shape[1]
    variance, ratio = np.empty(traits), np.empty((traits, pfts))
    correlation, freedom = np.eye(traits), np.zeros((traits, traits))
    for trait in range(traits):
        rows = _replicated(np.isfinite(values[:, trait]), members)
        variance[trait], ratio[trait], freedom[trait, trait] = _variances(
            values[rows, trait], errors[rows, trait], members[rows], pft[rows], pfts
        )
    spread = (variance[:, None] * ratio).T[pft]
    for one, other in combinations(range(traits), 2):
        rows = _replicated(np.isfinite(values[:, one] + values[:, other]), members)
        pair = np.ix_(rows, np.array([one, other]))
        correlation[one, other], freedom[one, other] = _correlation(
            values[pair] / np.sqrt(spread[pair]), errors[pair] / spread[pair], members[rows]
        )
        correlation[other, one], freedom[other, one] = correlation[one, other], freedom[one, other]
    return Diversity(variance, ratio, correlation, freedom)


def _replicated(measured: np.ndarray, members: np.ndarray) -> np.ndarray:
    return np.flatnonzero(measured & (np.bincount(members, measured)[members] > 1))


def _contrasts(values: np.ndarray, share: np.ndarray, members: np.ndarray) -> np.ndarray:
    return values - np.bincount(members, share * values)[members]


def _variances(
    values: np.ndarray, errors: np.ndarray, members: np.ndarray, pft: np.ndarray, pfts: int
) -> tuple[float, np.ndarray, float]:
    """Restricted maximum likelihood by scoring, which is exact in one step without errors."""
    common = _PRIOR_DIVERSITY
    for _ in range(12 if errors.any() else 1):
        reliability = common / (common + errors)
        share = reliability / np.bincount(members, reliability)[members]
        excess = _contrasts(values, share, members) ** 2 - errors * (1 - share)
        squares = np.bincount(pft, reliability**2 * excess, pfts)
        freedom = np.bincount(pft, reliability**2 * (1 - share), pfts)
        total = freedom.sum() + _PRIOR_RECORDS
        pooled = max(squares.sum(), 0) + _PRIOR_RECORDS * _PRIOR_DIVERSITY
        common = max(pooled / total, _LEAST_DIVERSITY)
    ratio = (np.maximum(squares, 0) / common + _PFT_SHRINKAGE) / (freedom + _PFT_SHRINKAGE)
    return common, ratio, total


def _correlation(
    values: np.ndarray, errors: np.ndarray, members: np.ndarray
) -> tuple[float, float]:
    weight = 1 / (1 + errors).prod(axis=1)
    share = weight / np.bincount(members, weight)[members]
    contrasts = np.column_stack([_contrasts(column, share, members) for column in values.T])
    freedom = float(weight @ (1 - share))
    scatter = contrasts.T @ (weight[:, None] * contrasts) - np.diag(weight * (1 - share) @ errors)
    spread = np.maximum(np.diag(scatter), 0) + _PRIOR_RECORDS
    return float(np.clip(scatter[0, 1] / np.sqrt(spread.prod()), -0.98, 0.98)), freedom
