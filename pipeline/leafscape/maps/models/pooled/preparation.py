"""From records to the standardised unit means that the pooled model is fitted to."""

from dataclasses import dataclass, replace
from functools import partial
from operator import call

import numpy as np

from leafscape.engine.runner import Runner
from leafscape.errors import InputError
from leafscape.geo.sphere import unit_vectors
from leafscape.maps.models.interface import TrainingData
from leafscape.maps.models.kernels.applicability import Applicability
from leafscape.maps.models.pooled.kernels.basis import Basis, build_basis
from leafscape.maps.models.pooled.kernels.blending import FEWEST_CELLS, MOST_CELLS, Cells, Sample
from leafscape.maps.models.pooled.kernels.covariance import Structure, Variances
from leafscape.maps.models.pooled.kernels.posterior import Posterior
from leafscape.maps.models.pooled.kernels.units import (
    Diversity,
    Units,
    estimate_diversity,
    record_shares,
    survey_effort,
    unit_sums,
)
from leafscape.stats.folds import number_rows
from leafscape.stats.seeds import generator

MOST_TRAITS, MOST_BIASES = 12, 1000
_BLOCK_DEGREES = 10
_USUAL_LOG_VARIANCE = 0.25
_MOST_TIMES_OWN = 10  # a trait as narrow as leaf carbon is not given the spread of the usual ones


@dataclass(frozen=True)
class Prepared:
    """The data as the model sees them, with each trait less `centre` and over `scale`."""

    units: Units
    structure: Structure
    diversity: Diversity
    centre: np.ndarray
    scale: np.ndarray
    sampled: np.ndarray  # (trait, cell)
    records: np.ndarray  # (trait, PFT)
    places: Cells
    blocks: np.ndarray  # by cell
    cell_of_unit: np.ndarray

    def applicability(self) -> list[Applicability]:
        """Describe the environments in which each trait was measured."""
        covariates, blocks = self.places.covariates, self.blocks
        return [
            Applicability.around(covariates[has], blocks[has], generator(0, "applicability"))
            for has in self.sampled
        ]

    def sample(self, trait: int, model: Posterior, variances: Variances) -> Sample | None:
        """Gather what one trait's trees learn from, if it has cells enough to validate them."""
        stated = self.units
        measured = np.isfinite(stated.value[:, trait])
        cells = np.flatnonzero(self.sampled[trait])
        if len(cells) < FEWEST_CELLS:
            return None
        cells = np.sort(generator(0, "pooled cells").permutation(cells)[:MOST_CELLS])
        kept = np.flatnonzero(measured & np.isin(self.cell_of_unit, cells, kind="table"))
        units, biases = model.observations.units.take(kept).of_trait(trait)
        offsets = np.append(model.weights[len(model.weights) - self.structure.biases + biases], 0)
        values = units.value - units.bias_loading * offsets[units.bias_index]
        noise = (
            stated.overlap[kept, trait, trait] + stated.error[kept, trait] / variances.within.item()
        )
        cell = np.searchsorted(cells, self.cell_of_unit[kept])
        structure = replace(self.structure, traits=1, biases=len(biases))
        return Sample(
            units, values[:, 0], 1 / noise, cell, self.places.take(cells), structure, variances
        )


def prepare(data: TrainingData, runner: Runner) -> Prepared:
    """Reduce the records. Nothing here depends on the job's seed."""
    traits, measured = len(data.traits), np.isfinite(data.values)
    source = np.where(measured & (data.bias_loading != 0), data.bias_source, -1)
    bias_index, biases = _number_biases(source)
    if traits > MOST_TRAITS or biases > MOST_BIASES:
        raise InputError(
            f"The pooled model takes at most {MOST_TRAITS} traits and {MOST_BIASES:,} pairs of "
            f"trait and calibration, not {traits} and {biases:,}. Map fewer traits in one job."
        )
    cell, first_in_cell = number_rows(data.cell)
    members, first = number_rows(cell, data.pft, *source.T)
    (places, blocks, basis, about_places), (centre, scale, diversity, about_values) = (
        runner.together(
            call,
            [
                partial(_places, data, cell, first_in_cell, members, first),
                partial(_means, data, cell[first], members, source >= 0),
            ],
        )
    )
    labels = {"pft": data.pft[first], "bias_index": bias_index.take(first, axis=0)}
    return Prepared(
        Units(number=np.arange(len(first)), **labels, **about_places, **about_values),
        Structure(basis, data.pft_group, _habits(data), traits, biases),
        diversity,
        centre,
        scale,
        (unit_sums(cell, measured) > 0).T,
        unit_sums(data.pft, measured, basis.pfts).T.astype(np.int64),
        places,
        blocks,
        cell[first],
    )


def _places(
    data: TrainingData,
    cell: np.ndarray,
    first_in_cell: np.ndarray,
    members: np.ndarray,
    first: np.ndarray,
) -> tuple[Cells, np.ndarray, Basis, dict[str, np.ndarray]]:
    """Give the cells, their blocks, the basis, and the units' fields that say where they are."""
    xyz = unit_sums(cell, unit_vectors(data.lat, data.lon))
    xyz /= np.sqrt(np.vecdot(xyz, xyz))[:, None]
    covariates = unit_sums(cell, data.covariates) / np.bincount(cell)[:, None]
    basis = build_basis(covariates, len(data.pft_names), generator(0, "pooled basis"))
    stated = np.isfinite(data.values) & (data.stated_variance() > 0)
    effort = survey_effort(cell, data.pft, ~stated.any(axis=1))
    fields = {
        "xyz": xyz.take(cell[first], axis=0),
        "environment": basis.environment(covariates).astype(np.float32).take(cell[first], axis=0),
        "effort": np.bincount(members, effort) / np.bincount(members),
    }
    row, column = (axis[first_in_cell] // _BLOCK_DEGREES for axis in (data.lat, data.lon % 360))
    cover = covariates[:, :0] if data.cover is None else data.cover.take(first_in_cell, axis=0)
    x, y, z = xyz.T
    lat, lon = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    return Cells(lat, lon, xyz, covariates, cover), row * 360 + column, basis, fields


def _means(
    data: TrainingData, cell_of_unit: np.ndarray, members: np.ndarray, biased: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Diversity, dict[str, np.ndarray]]:
    """Give the traits' centres, scales and diversity, and the units' means with their errors."""
    (centre, scale), measured = _standardisation(data), np.isfinite(data.values)
    values = (data.values - centre) / scale
    errors = np.where(measured, data.error_sd / scale, 0) ** 2
    diversity = estimate_diversity(values, errors, members, data.pft, len(data.pft_names))
    ratio = diversity.pft_ratio.T.take(data.pft, axis=0)
    shares = record_shares(members, measured / (ratio * diversity.variance + errors))
    spread, error = shares * np.sqrt(ratio), unit_sums(members, shares**2 * errors)
    if data.site_error_sd is not None and data.site_error_sd.any():
        common = unit_sums(members, shares * np.where(measured, data.site_error_sd, 0)) / scale
        # Counted once for each unit that shares it, so that a cell's units cannot average it away.
        error += common**2 * unit_sums(cell_of_unit, common != 0)[cell_of_unit]
    value = unit_sums(members, np.where(measured, shares * values, 0))
    value[unit_sums(members, shares) == 0] = np.nan
    products = np.einsum("nt,ns->nts", spread, spread).reshape(len(spread), -1)
    fields = {
        "value": value,
        "overlap": unit_sums(members, products).reshape(*value.shape, -1),
        "error": error,
        "bias_loading": unit_sums(members, np.where(biased, shares * data.bias_loading, 0)) / scale,
    }
    return centre, scale, diversity, fields


def _standardisation(data: TrainingData) -> tuple[np.ndarray, np.ndarray]:
    """Give each trait's mean and SD. One more record's worth of usual spread keeps it above 0."""
    count = np.isfinite(data.values).sum(axis=0)
    if not count.all():
        raise InputError(f"There is no record of {data.traits[int(count.argmin())]} to fit.")
    centre, variance = np.nanmean(data.values, axis=0), np.nanvar(data.values, axis=0)
    varies = variance > 1e-20 * centre**2
    signed = np.where(varies, variance, np.maximum(np.abs(centre), 1) ** 2)
    logged = np.minimum(_USUAL_LOG_VARIANCE, np.where(varies, _MOST_TIMES_OWN * variance, np.inf))
    usual = np.where(data.log_scale, logged, signed)
    return centre, np.sqrt(variance + (usual - variance) / count)


def _number_biases(source: np.ndarray) -> tuple[np.ndarray, int]:
    """Give each pair of trait and calibration its own offset."""
    biased = source >= 0
    pairs = source[biased] * source.shape[1] + np.nonzero(biased)[1]
    distinct, numbers = np.unique(pairs, return_inverse=True)
    index = np.full(source.shape, -1, dtype=np.int32)
    index[biased] = numbers
    return index, len(distinct)


def _habits(data: TrainingData) -> np.ndarray:
    """Class PFTs by their names as evergreen or deciduous; the others keep to their groups."""
    names = [name.lower() for name in data.pft_names]
    evergreen, deciduous = ([word in name for name in names] for word in ("evergreen", "deciduous"))
    return np.select([evergreen, deciduous], [0, 1], 2 + data.pft_group)
