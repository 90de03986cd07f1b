"""The pooled model solved densely, the slow and obvious way, and data simulated for it."""

from dataclasses import replace

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from leafscape.engine.runner import Runner
from leafscape.geo.sphere import EARTH_RADIUS_KM, unit_vectors
from leafscape.maps.models.interface import FitOptions, Points, TrainingData
from leafscape.maps.models.pooled.fitting import fit_pooled
from leafscape.maps.models.pooled.kernels.covariance import RANGES_KM
from leafscape.maps.models.pooled.kernels.loops import JITTER


def field_covariance(table, xyz, variates, other_xyz, other_variates):
    km = cdist(xyz, other_xyz) * EARTH_RADIUS_KM
    return sum(
        table[:, :, index][np.ix_(variates, other_variates)] * np.exp(-km / reach)
        for index, reach in enumerate(RANGES_KM)
    )


def data_covariance(rows, structure, variances):
    """The covariance of the observations, and their design."""
    table = structure.field_table(variances)
    design = rows.combine(rows.design(structure.basis), np.eye(structure.weights))
    covariance = field_covariance(table, rows.xyz, rows.variate, rows.xyz, rows.variate)
    one, other = np.nonzero(rows.unit[:, None] == rows.unit)
    noise = rows.units.noise(variances.within)
    covariance[one, other] += noise[rows.unit[one], rows.trait[one], rows.trait[other]]
    covariance += design @ structure.weight_prior(variances) @ design.T
    return covariance + JITTER * np.eye(len(rows)), design


def dense_prediction(model, lat, lon, covariates, pft):
    """Mean and variance of each trait's mean for one PFT at each place: two (place, trait)."""
    rows, structure, basis = model.observations, model.structure, model.structure.basis
    covariance, design = data_covariance(rows, structure, model.variances)
    factor = linalg.cholesky(covariance, lower=True)
    values = linalg.solve_triangular(factor, rows.of(rows.units.value), lower=True)
    prior, xyz = structure.weight_prior(model.variances), unit_vectors(lat, lon)
    shared, own = basis.terms(xyz, covariates)
    by_pft = np.eye(basis.pfts)[pft][:, :, None] * own[:, None]
    columns = np.hstack([shared, by_pft.reshape(len(xyz), -1)])
    excess = np.square(basis.excess(covariates)).sum(axis=1)
    means, variances = [], []
    for trait in range(structure.traits):
        own, variates = (
            slice(trait * basis.size, (trait + 1) * basis.size),
            trait * basis.pfts + pft,
        )
        cross = field_covariance(model.table, rows.xyz, rows.variate, xyz, variates)
        cross = linalg.solve_triangular(
            factor, cross + design @ prior[:, own] @ columns.T, lower=True
        )
        total = model.table[variates, variates].sum(axis=1) + (
            columns @ prior[own, own] * columns
        ).sum(1)
        total += excess * model.variances.novelty()[trait, trait]
        means.append(values @ cross)
        variances.append(total - np.square(cross).sum(axis=0))
    return model.centre + model.scale * np.transpose(means), model.scale**2 * np.transpose(
        variances
    )


PFTS = ("evergreen_tree", "deciduous_tree", "grass")
TRAITS = ("sla", "leaf_n", "leaf_p")
DIVERSITY, PLANT_CORRELATION, FIELD_CORRELATION = 0.25, 0.5, 0.85


def equicorrelated(rng, shape, correlation):
    """Standard normals with one correlation along the last axis."""
    common = rng.standard_normal((*shape[:-1], 1))
    return np.sqrt(correlation) * common + np.sqrt(1 - correlation) * rng.standard_normal(shape)


class World:
    """Simulated truth at some cells, from a process that is not quite the model's own."""

    def __init__(self, seed, cells=400):
        self.rng = rng = np.random.default_rng(seed)
        self.lat, self.lon = rng.uniform(-20, 30, cells), rng.uniform(150, 210, cells) % 360
        self.lon = (self.lon + 180) % 360 - 180
        warmth = 28 - 0.5 * np.abs(self.lat) + rng.normal(0, 2, cells)
        self.covariates = np.column_stack([warmth, rng.uniform(4, 8, cells)])
        xyz = unit_vectors(self.lat, self.lon)
        root = np.linalg.cholesky(np.exp(-cdist(xyz, xyz) * EARTH_RADIUS_KM / 500))

        def field(pfts):
            noise = equicorrelated(rng, (cells, pfts, 3), FIELD_CORRELATION)
            return np.einsum("ij,jpt->ipt", root, noise)

        self.means = np.array([2.5, 3.0, 0.2]) + np.array([-0.3, 0.1, 0.2])[:, None]
        self.means = self.means + 0.25 * field(1) + 0.1 * field(len(PFTS))
        self.means += 0.2 * np.sin(warmth / 4)[:, None, None]

    def records(self, cells, each=3):
        """Laboratory records of every trait, for two PFTs in each of these cells."""
        first = self.rng.integers(len(PFTS), size=len(cells))
        pft = (np.column_stack([first, first + 1]) % len(PFTS)).repeat(each)
        cell = np.repeat(cells, 2 * each)
        plants = DIVERSITY * equicorrelated(self.rng, (len(cell), 3), PLANT_CORRELATION)
        unknown, none = np.full(len(cell), -1), np.zeros_like(plants)
        return TrainingData(
            traits=TRAITS,
            log_scale=(True,) * 3,
            values=self.means[cell, pft] + plants,
            lat=self.lat[cell],
            lon=self.lon[cell],
            cell=cell,
            pft=pft,
            species=unknown,
            covariates=self.covariates[cell],
            covariate_names=("myT", "pH"),
            pft_names=PFTS,
            pft_group=np.array([0, 0, 1]),
            group_names=("trees", "grasses"),
            error_sd=none,
            bias_loading=none,
            bias_source=np.full(none.shape, -1),
        )

    def points(self, cells):
        cover = np.tile([0.5, 0.3, 0.2], (len(cells), 1))
        return Points(self.lat[cells], self.lon[cells], self.covariates[cells], cover)


def as_predicted(data, rows, rng, error, bias, bias_sd):
    """Make some records into predictions of one calibration, which is off by `bias`."""
    marked = np.broadcast_to(rows[:, None], data.values.shape)
    return replace(
        data,
        values=data.values + marked * (bias + error * rng.standard_normal(marked.shape)),
        error_sd=marked * error,
        bias_loading=marked * bias_sd,
        bias_source=np.where(marked, 0, -1),
    )


def fit(data, **options):
    return fit_pooled(data, FitOptions(**options), Runner())
