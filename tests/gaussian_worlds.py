"""Simulated records with a known field, and the dense Gaussian process that they come from."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from leafscape.engine.runner import Runner
from leafscape.geo.sphere import unit_vectors
from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.interface import FitOptions, Points, TrainingData

DECAY, FIELD, RESIDUAL = 90.0, 0.15, 0.08


def correlation(here, there, decay):
    return np.exp(-decay * cdist(here, there))


def simulate(seed, sites=60, per_site=3, degrees=8.0, lon=0.0):
    """Return records of four PFTs in two groups, and the true mean of each record."""
    rng = np.random.default_rng(seed)
    lat, east = rng.uniform(-degrees / 2, degrees / 2, (2, sites))
    xyz = unit_vectors(lat, east)
    field = np.linalg.cholesky(FIELD * correlation(xyz, xyz, DECAY)) @ rng.normal(size=sites)
    covariates = rng.normal(size=(sites, 2))
    cell = np.repeat(np.arange(sites), rng.integers(1, 2 * per_site, sites))
    truth = (2 + field + covariates @ [0.2, -0.1])[cell]
    count = len(cell)
    data = TrainingData(
        traits=("y",),
        log_scale=(True,),
        values=(truth + rng.normal(0, RESIDUAL**0.5, count))[:, None],
        lat=lat[cell],
        lon=(east[cell] + lon + 180) % 360 - 180,
        cell=cell,
        pft=rng.integers(4, size=count),
        species=rng.integers(80, size=count),
        covariates=covariates[cell],
        covariate_names=("warmth", "rain"),
        pft_names=("fir", "pine", "oak", "beech"),
        pft_group=np.array([0, 0, 1, 1]),
        group_names=("needles", "leaves"),
        error_sd=np.zeros((count, 1)),
        bias_loading=np.zeros((count, 1)),
        bias_source=np.full((count, 1), -1),
    )
    return data, truth


def with_predicted_records(data, share, offset, seed=0):
    """Make some records noisy, and shift them all by one calibration's ``offset``."""
    rng = np.random.default_rng(seed)
    predicted = rng.random((len(data), 1)) < share
    error = predicted * rng.uniform(0.1, 0.4, predicted.shape)
    return replace(
        data,
        values=data.values + error * rng.normal(size=error.shape) + predicted * offset,
        error_sd=error,
        bias_loading=predicted * 0.3,
        bias_source=np.where(predicted, 0, -1),
    )


class Forgetful(Runner):
    """Keeps checkpoints, and fails after a number of new rounds."""

    def __init__(self, kept, rounds):
        self.kept, self.rounds = kept, rounds

    def remember(self, name, func):
        if name not in self.kept:
            if not self.rounds:
                raise KeyboardInterrupt
            self.rounds -= 1
            self.kept[name] = func()
        return self.kept[name]


def fit(name, data, runner=None, **options):
    return get_model(name).fit(data, FitOptions(**options), runner or Runner())


def at(lat, lon, covariates=0.0):
    """Points evenly covered by the four PFTs."""
    lat, lon = np.broadcast_arrays(np.asarray(lat, float), np.asarray(lon, float))
    return Points(lat, lon, np.zeros((len(lat), 2)) + covariates, np.full((len(lat), 4), 0.25))
