"""From records to the standardised unit means that the pooled model is fitted to."""

from dataclasses import dataclass, replace

import numpy as np

from leafscape.errors import InputError
from leafscape.geo.sphere import unit_vectors
from leafscape.maps.models.interface import TrainingData
from leafscape.maps.models.kernels.applicability import Applicability
from leafscape.maps.models.kernels.site_tree import SiteTree
from leafscape.maps.models.pooled.kernels.basis import build_basis
from leafscape.maps.models.pooled.kernels.blending import FEWEST_CELLS, MOST_CELLS, Cells, Sample
from leafscape.maps.models.pooled.kernels.covariance import Structure, Variances
from leafscape.maps.models.pooled.kernels.observations import Observations, arrange
from leafscape.maps.models.pooled.kernels.posterior import Posterior
from leafscape.maps.models.pooled.kernels.units import (
    Diversity,
    Units,
    estimate_diversity,
    number_rows,
    record_shares,
    survey_effort,
    unit_sums,
)
from leafscape.stats.seeds import generator

MOST_TRAITS, MOST_BIASES = 12, 1000
_BLOCK_DEGREES = 10
_USUAL_LOG_VARIANCE = 0.25
_MOST_TIMES_OWN = 10  # a trait as narrow as leaf carbon is not given the spread of the usual ones


@dataclass(frozen=True)
class Prepared:
    """The data as the model sees them, with each trait less `centre` and over `scale`."""

    observations: Observations
    tree: SiteTree
    structure: Structure
    diversity: Diversity
    centre: np.ndarray
    scale: np.ndarray
    applicability: list[Applicability]
    records: np.ndarray  # (trait, PFT)
    cells: np.ndarray  # (trait,)
    places: Cells
    cell_of_unit: np.ndarray

    def sample(self, trait: int, model: Posterior, variances: Variances) -> Sample | None:
        """Gather what one trait's trees learn from, if it has cells enough to validate them."""
        stated = self.observations.units
        measured = np.isfinite(stated.value[:, trait])
        cells = np.unique(self.cell_of_unit[measured])
        if len(cells) < FEWEST_CELLS:
            return None
        cells = np.sort(generator(0, "pooled cells").permutation(cells)[:MOST_CELLS])
        kept = np.flatnonzero(measured & np.isin(self.cell_of_unit, cells))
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


def prepare(data: TrainingData) -> Prepared:
    """Reduce the records. Nothing here depends on the job's seed."""
    traits, pfts = len(data.traits), len(data.pft_names)
    measured = np.isfinite(data.values)
    source = np.where(measured & (data.bias_loading != 0), data.bias_source, -1)
    bias_index, biases = _number_biases(source)
    if traits > MOST_TRAITS or biases > MOST_BIASES:
        raise InputError(
            f"The pooled model takes at most {MOST_TRAITS} traits and {MOST_BIASES:,} pairs of "
            f"trait and calibration, not {traits} and {biases:,}. Map fewer traits in one job."
        )
    centre, scale = _standardisation(data)
    values = (data.values - centre) / scale
    errors = np.where(measured, data.error_sd / scale, 0) ** 2

    cell, first_in_cell = number_rows(data.cell)
    places = unit_sums(cell, unit_vectors(data.lat, data.lon))
    places /= np.linalg.norm(places, axis=1, keepdims=True)
    covariates = unit_sums(cell, data.covariates) / np.bincount(cell)[:, None]
    basis = build_basis(covariates, pfts, generator(0, "pooled basis"))

    members, first = number_rows(cell, data.pft, *source.T)
    diversity = estimate_diversity(values, errors, members, data.pft, pfts)
    ratio = diversity.pft_ratio.T[data.pft]
    shares = record_shares(members, measured / (ratio * diversity.variance + errors))
    spread = shares * np.sqrt(ratio)
    effort = survey_effort(cell, data.pft, ~(measured & (data.stated_variance() > 0)).any(axis=1))
    error = unit_sums(members, shares**2 * errors)
    if data.site_error_sd is not None:
        common = unit_sums(members, shares * np.where(measured, data.site_error_sd, 0)) / scale
        # Counted once for each unit that shares it, so that a cell's units cannot average it away.
        error += common**2 * unit_sums(cell[first], common != 0)[cell[first]]
    units = Units(
        number=np.arange(len(first)),
        xyz=places[cell[first]],
        pft=data.pft[first],
        environment=basis.environment(covariates).astype(np.float32)[cell[first]],
        effort=np.bincount(members, effort) / np.bincount(members),
        value=unit_sums(members, shares * np.nan_to_num(values)),
        overlap=np.stack([unit_sums(members, spread * own[:, None]) for own in spread.T], axis=1),
        error=error,
        bias_loading=unit_sums(members, shares * np.where(source >= 0, data.bias_loading, 0))
        / scale,
        bias_index=bias_index[first],
    )
    units.value[unit_sums(members, shares) == 0] = np.nan

    sampled = (unit_sums(cell, measured) > 0).T
    row, column = (axis[first_in_cell] // _BLOCK_DEGREES for axis in (data.lat, data.lon % 360))
    blocks = row * 360 + column
    cover = covariates[:, :0] if data.cover is None else data.cover[first_in_cell]
    x, y, z = places.T
    lat, lon = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    return Prepared(
        *arrange(units, pfts, generator(0, "pooled ordering")),
        Structure(basis, data.pft_group, _habits(data), traits, biases),
        diversity,
        centre,
        scale,
        [
            Applicability.around(covariates[has], blocks[has], generator(0, "applicability"))
            for has in sampled
        ],
        np.array([np.bincount(data.pft[has], minlength=pfts) for has in measured.T]),
        sampled.sum(axis=1),
        Cells(lat, lon, places, covariates, cover),
        cell[first],
    )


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
    pairs = (source * source.shape[1] + np.arange(source.shape[1]))[biased]
    distinct, numbers = np.unique(pairs, return_inverse=True)
    index = np.full(source.shape, -1, dtype=np.int32)
    index[biased] = numbers
    return index, len(distinct)


def _habits(data: TrainingData) -> np.ndarray:
    """Class PFTs by their names as evergreen or deciduous; the others keep to their groups."""
    names = [name.lower() for name in data.pft_names]
    evergreen, deciduous = ([word in name for name in names] for word in ("evergreen", "deciduous"))
    return np.select([evergreen, deciduous], [0, 1], 2 + data.pft_group)
