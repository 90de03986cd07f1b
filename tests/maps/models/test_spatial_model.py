from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import cho_factor, cho_solve
from scipy.special import softmax
from scipy.stats import invgamma

from gaussian_worlds import Forgetful, at, correlation, fit, simulate, with_predicted_records
from leafscape.errors import RunError
from leafscape.geo.sphere import EARTH_RADIUS_KM, unit_vectors
from leafscape.maps.models.nngp.kernels.field_posterior import FieldPosterior
from leafscape.maps.validation.evaluation import forecast


def dense_posterior(data, points):
    """The same model by brute force: a dense GP on a grid of decays and both variances."""
    centre, scale = data.covariates.mean(axis=0), data.covariates.std(axis=0)
    x = (np.vstack([data.covariates, points.covariates]) - centre) / scale
    xyz = unit_vectors(np.append(data.lat, points.lat), np.append(data.lon, points.lon))
    y, n = data.values[:, 0] - data.values.mean(), len(data)
    records = np.diag(data.error_sd[:, 0] ** 2) + data.bias_loading @ data.bias_loading.T
    edges = np.geomspace(50, 2000, 21)
    rows = []
    for decay, width in zip(np.sqrt(edges[1:] * edges[:-1]), np.diff(edges), strict=True):
        shape = correlation(xyz, xyz, decay)
        fields, residuals = np.geomspace(0.015, 1.5, 15), np.geomspace(0.02, 0.3, 15)
        priors = np.add.outer(
            invgamma.logpdf(fields, 2, scale=0.2) + np.log(fields * width),
            invgamma.logpdf(residuals, 2, scale=0.1) + np.log(residuals),
        )
        for (i, j), prior in np.ndenumerate(priors):
            signal = fields[i] * shape + (fields[i] + residuals[j]) * (1e4 + x @ x.T)
            factor = cho_factor(signal[:n, :n] + residuals[j] * np.eye(n) + records)
            weights = cho_solve(factor, signal[:n, n:])
            height = prior - np.log(np.diag(factor[0])).sum() - y @ cho_solve(factor, y) / 2
            variance = np.diag(signal)[n:] - np.sum(weights * signal[:n, n:], axis=0)
            rows.append((height, y @ weights, variance, residuals[j], 3 * EARTH_RADIUS_KM / decay))
    heights, means, variances, residuals, ranges = map(np.array, zip(*rows, strict=True))
    weights = softmax(heights)
    mean = weights @ means
    variance = weights @ (variances + (means - mean) ** 2)
    return mean + data.values.mean(), variance, weights @ residuals, weights @ ranges


@pytest.mark.parametrize(("seed", "predicted_share"), [(0, 0), (1, 0), (2, 0.5)])
def test_with_all_neighbours_the_posterior_is_the_dense_one(seed, predicted_share):
    data = with_predicted_records(
        simulate(seed, sites=30, per_site=2, degrees=4)[0], predicted_share, 0.3
    )
    points = at([*data.lat[:2], 0.3, -1, 30], [*data.lon[:2], 0.2, 1, 30], 0.4)
    fitted = fit("spatial_free", data, neighbours=30)
    found = fitted.predict(points).traits["y"]
    mean, variance, residual, reach = dense_posterior(data, points)
    np.testing.assert_allclose(found.mean[:, 0], mean, atol=0.01)
    np.testing.assert_allclose(found.mean_variance[:, 0], variance, rtol=0.06)
    np.testing.assert_allclose(found.within_variance, residual, rtol=0.02)
    assert fitted.posterior().query("units == 'km'")["mean"].item() == pytest.approx(
        reach, rel=0.06
    )


def test_with_all_neighbours_each_draw_predicts_as_a_dense_gp():
    data, points = simulate(3, sites=25)[0], at([0.3, -1, 2], [0.2, 1, 3], 0.4)
    field = fit("spatial_free", data, neighbours=25).parts[0].field
    x = (
        np.vstack([data.covariates, points.covariates]) - data.covariates.mean(0)
    ) / data.covariates.std(0)
    xyz = unit_vectors(np.append(data.lat, points.lat), np.append(data.lon, points.lon))
    n, design = len(data), np.column_stack([np.ones(len(x)), x])
    for node, (decay, ratio) in enumerate(zip(field.decays, field.ratios, strict=True)):
        alone = replace(field, weights=np.eye(len(field.weights))[node])
        found = alone.predict(xyz[n:], design[n:], np.arange(3), np.ones(3))
        signal = ratio * correlation(xyz, xyz, decay) + (1 + ratio) * (1e4 + x @ x.T)
        weights = np.linalg.solve(signal[:n, :n] + np.eye(n), signal[:n, n:])
        variance = np.diag(signal)[n:] - np.sum(weights * signal[:n, n:], axis=0)
        np.testing.assert_allclose(
            found.mean, (data.values - data.values.mean())[:, 0] @ weights, atol=1e-8
        )
        np.testing.assert_allclose(found.variance, field.nodes.residual[node] * variance, atol=1e-8)


def test_nothing_jumps_at_the_date_line_or_at_shard_edges():
    """A world on the date line, cut into 16 shards, predicts as it does whole at Greenwich."""
    transect = np.linspace(-3, 3, 1201)
    whole = fit("spatial_narrow", simulate(4, sites=300)[0], shards=1)
    cut = fit("spatial_narrow", simulate(4, sites=300, lon=180)[0], shards=16)
    expected = whole.predict(at(0.1, transect)).traits["y"]
    found = cut.predict(at(0.1, (transect + 360) % 360 - 180)).traits["y"]
    np.testing.assert_allclose(found.mean, expected.mean, atol=1e-8)
    np.testing.assert_allclose(found.mean_variance, expected.mean_variance, atol=1e-8)
    assert np.abs(np.diff(found.mean, axis=0)).max() < 0.05 * np.ptp(found.mean)


@pytest.mark.parametrize("name", ["linear_free", "spatial_free"])
def test_intervals_cover_at_their_nominal_rate(name):
    errors, misses = [], []
    for seed in range(10):
        data, truth = simulate(seed, sites=400, degrees=14)
        hidden = data.cell % 2 == 0
        fitted, test = fit(name, data.take(~hidden), effective_draws=100), data.take(hidden)
        found, of_mean = forecast(fitted, test, "y"), fitted.predict(test.points()).traits["y"]
        errors += list((test.values[:, 0] - found.mean) / found.sd)
        misses += list(
            (truth[hidden] - found.mean) / np.nanmax(of_mean.mean_variance, axis=1) ** 0.5
        )
    for z in [errors, misses] if name == "spatial_free" else [errors]:
        assert np.mean(np.abs(z) < 1.96) == pytest.approx(0.95, abs=0.015)
        assert np.mean(np.abs(z) < 0.6745) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("name", ["linear_free", "spatial_free"])
def test_a_shared_bias_is_learned_and_does_not_average_away(name):
    data, truth = simulate(5, sites=200)
    mixed = forecast(fit(name, with_predicted_records(data, 0.8, 0.4)), data, "y")
    assert abs(np.mean(mixed.mean - truth)) < 0.08
    only = fit(name, with_predicted_records(data, 1.0, 0.4)).predict(data.points()).traits["y"]
    assert np.nanmin(only.mean_variance) > 0.95 * 0.3**2


def test_an_interrupted_fit_resumes_from_its_last_round():
    data, kept = simulate(6)[0], {}
    whole = fit("spatial_broad", data)
    with pytest.raises(KeyboardInterrupt):
        fit("spatial_broad", data, Forgetful(kept, 9))
    resumed = fit("spatial_broad", data, Forgetful(kept, whole.diagnostics()["rounds"].sum() - 9))
    assert resumed.posterior().equals(whole.posterior())


def test_a_fit_goes_on_until_it_converges():
    data = simulate(7)[0]
    short, long = (fit("spatial_free", data, effective_draws=n).diagnostics() for n in (100, 2000))
    assert long["effective_draws"][0] >= 2000 > short["effective_draws"][0] >= 100


def test_a_fit_that_cannot_converge_fails(monkeypatch):
    smooth, rng = FieldPosterior.condition, np.random.default_rng(0)

    def jagged(self, points, *terms):
        found = smooth(self, points, *terms)
        return replace(found, log_density=found.log_density + rng.normal(0, 30, len(points)))

    monkeypatch.setattr(FieldPosterior, "condition", jagged)
    with pytest.raises(RunError, match="y, all plants did not converge"):
        fit("spatial_free", simulate(7, sites=20)[0])
