import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import permutation_importance as held_out_importance

from leafscape.simulate.kernels.plantation import simulate_plantation
from leafscape.spectra.lm_wevc.kernels import cluster_models as network
from leafscape.spectra.lm_wevc.kernels import clustering
from leafscape.spectra.lm_wevc.kernels.cluster_models import (
    fit_band_network,
)
from leafscape.spectra.lm_wevc.kernels.forest import permutation_importance
from leafscape.spectra.lm_wevc.kernels.weighting import (
    Association,
    mic_association,
    weigh_variables,
)
from leafscape.spectra.models.kernels.cluster_models import model_inputs, predict_clusters
from leafscape.spectra.selection.kernels import kennard_stone
from leafscape.spectra.validation.kernels.errors import rmse_gain
from leafscape.spectra.validation.kernels.folds import rows_by_fold
from leafscape.stats.scores import rmse


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_importance_agrees_with_scikit_learn(rng):
    x = rng.normal(size=(1200, 4))
    y = 2 * x[:, 0] + 2 * np.abs(x[:, 1]) + 0.3 * rng.normal(size=1200)
    forest = RandomForestRegressor(40, max_features=2, min_samples_split=4, random_state=0)
    forest.fit(x[:600], y[:600])
    options = {"scoring": "neg_mean_squared_error", "n_repeats": 3, "random_state": 0}
    expected = held_out_importance(forest, x[600:], y[600:], **options).importances_mean
    found = permutation_importance(x[:600], y[:600], rng, trees=200)
    np.testing.assert_allclose(found, expected, rtol=0.2, atol=0.05)


def test_importance_of_a_category_does_not_depend_on_its_codes(rng):
    category, other = rng.integers(40, size=400), rng.normal(size=400)
    y = (category >= 20) + 0.3 * other
    found = [
        permutation_importance(np.column_stack([codes, other]), y, rng, np.array([True, False]))[0]
        for codes in (category, rng.permutation(40)[category])
    ]
    assert found == pytest.approx([0.45, 0.45], abs=0.05)


def test_network_slopes_equal_finite_differences(rng):
    design, weights = rng.normal(size=(7, 4)), rng.normal(size=(1, 3 * 5 + 1))
    units, outputs = network.forward(weights, design)
    nudged = network.forward(weights + 1e-7 * np.eye(16), design)[1]
    slopes = network._jacobian(weights, design, units)[0]
    np.testing.assert_allclose(slopes, (nudged - outputs).T / 1e-7, atol=1e-5)


@pytest.mark.parametrize(("rows", "error"), [(15, 0.5), (150, 0.05)])
def test_networks_learn_a_curve_and_not_noise(rng, rows, error):
    x = rng.uniform(-1, 1, (rows + 200, 3))
    x[:, 2] = 4.0
    y = 10 + x[:, 0] ** 2 + x[:, 1]
    fitted = network.fit_networks(x[:rows], y[:rows], rng)
    assert np.std(fitted.predict(x[rows:]) - y[rows:]) < error * y.std()
    fitted = network.fit_networks(x[:rows], rng.normal(size=rows), rng)
    assert np.std(fitted.predict(x[rows:])) < 0.7


def test_encoding_weighs_variables_and_gives_categories_no_order(rng):
    values = np.column_stack([rng.integers(4, size=200), rng.normal(5, 30, 200), rng.random(200)])
    encoding = clustering.fit_encoding(values, np.array([1, 0, 0], bool), np.array([0.7, 0.3, 0]))
    variance = np.bincount(encoding.variable, encoding.points(values).var(axis=0))
    assert variance == pytest.approx([0.49, 0.09])
    points = encoding.points(
        np.array([[0, 1, 0], [1, 1, 0], [3, 1, np.nan], [9, 1, 0], [0, np.nan, 0]])
    )
    assert np.linalg.norm(points[0] - points[1]) == pytest.approx(
        np.linalg.norm(points[0] - points[2])
    )
    assert np.isnan(points[3:]).all()


def test_elbow_finds_the_clusters_and_new_points_follow_the_discriminant(rng):
    corners = 6 * np.eye(4)
    points = np.repeat(corners, 50, axis=0) + rng.normal(size=(200, 4)) * [0.5, 1, 1, 1.2]
    clusters = clustering.find_clusters(points, rng)
    assert len(clusters.centres) == 4
    reference = LinearDiscriminantAnalysis(priors=[0.25] * 4).fit(points, clusters.members(points))
    new = rng.uniform(0, 6, (500, 4))
    assert np.mean(clusters.assign(new) == reference.predict(new)) > 0.97
    assert clusters.assign(np.full((1, 4), np.nan)) == [-1]
    assert len(clustering.find_clusters(points, rng, count=7).centres) == 7
    assert len(clustering.find_clusters(np.ones((30, 2)), rng).centres) == 1


def test_collinear_and_useless_variables_get_no_weight(rng):
    angle, strong = rng.uniform(0, 2 * np.pi, 200), rng.normal(size=200)
    columns = [strong + 0.1 * rng.normal(size=200), strong, np.sin(angle), np.cos(angle), strong**0]
    trait = 2 * strong + 2 * np.sin(angle + 1)
    tests = [Association(score, 0.2, 0.005, "rows") for score in (0.6, 0.7, 0.4, 0.5, 0.3)]
    sources = ["a", "b", "angle", "angle", "c"]
    found = weigh_variables(np.column_stack(columns), trait, np.zeros(5, bool), sources, tests, rng)
    assert found.selected.tolist() == [1, 3, 2, 4]
    assert found.collinear_with.tolist() == [1, -1, -1, -1, -1]
    assert (found.weights > 0).tolist() == [False, True, True, True, False]
    assert found.weights.sum() == pytest.approx(1)


def test_planted_weights_are_recovered_and_beat_equal_ones(rng):
    weights, errors, kinds = [], [], np.arange(4) == 0
    for seed in range(6):
        spectra, columns = simulate_plantation(seed, np.arange(400, 2501, 40.0))
        material = np.unique(columns["parent_material"], return_inverse=True)[1]
        cosine, trait = np.cos(np.radians(columns["aspect"])), columns["leaf_p"]
        values = np.column_stack([material, cosine, columns["slope"], columns["stand_age"]])
        old = kennard_stone(spectra, 140)
        new = np.setdiff1d(np.arange(180), old)
        tests = [mic_association(values[old, j], trait[old], rng, kinds[j]) for j in range(4)]
        weights.append(weigh_variables(values[old], trait[old], kinds, "abcd", tests, rng).weights)
        for shares in (weights[-1], 1.0 * (weights[-1] > 0)):
            points = clustering.fit_encoding(values[old], kinds, shares).points(values)
            clusters = clustering.find_clusters(points[old], rng)
            members = [old[rows] for rows in rows_by_fold(clusters.members(points[old]))]
            models = [fit_band_network(spectra[m], trait[m], m, rng, 10, 5, 2) for m in members]
            predicted = predict_clusters(models, spectra[new], clusters.assign(points[new]))
            errors.append(rmse(trait[new], predicted))
    assert (np.argmax(weights, axis=1) == 0).all()
    assert np.mean(weights, axis=0) == pytest.approx([0.52, 0.25, 0.22, 0], abs=0.1)
    assert np.mean(errors[::2]) < 0.91 * np.mean(errors[1::2])


def test_inputs_are_those_of_the_paper():
    wavelengths, reflectance = np.array([500.0, 502, 504]), np.array([[0.4, 0.25, 0.6]])
    expected = {
        "reflectance": [0.4, 0.25, 0.6],
        "continuum_removed": [1, 0.5, 1],
        "derivative": [-0.25, 0.25],
    }
    for kind, values in expected.items():
        found, at = model_inputs(kind, -np.log10(reflectance), wavelengths, "absorbance")
        assert found[0] == pytest.approx(values) and len(at) == len(values)


@pytest.mark.parametrize("groups", [3, 9, 40])
def test_gain_intervals_cover_when_two_models_are_equally_good(rng, groups):
    group, covered = np.repeat(np.arange(groups), 10), []
    for _ in range(100):
        one, other = rng.normal(size=(2, groups))[:, group] + rng.normal(size=(2, len(group)))
        gain = rmse_gain(np.zeros(len(group)), one, other, group, rng)
        covered.append(gain["lower"] <= 0 <= gain["upper"])
    assert 0.88 <= np.mean(covered) <= 1
    assert rmse_gain(0 * one, 0.8 * one, one, group, rng)["lower"] == pytest.approx(0.2)
