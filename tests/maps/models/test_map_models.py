from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from gaussian_worlds import at, fit, simulate
from leafscape.io.packing import pack, unpack
from leafscape.maps.models.catalogue import MODEL_NAMES
from leafscape.maps.models.kernels.growing import grow_tree
from leafscape.maps.models.kernels.trees import Trees
from leafscape.stats.scores import rmse

SINGLE_TRAIT = [name for name in MODEL_NAMES if name != "pooled"]


def expected_values(fitted, points):
    found = fitted.predict(points).traits["y"]
    return np.exp(found.mean + (found.mean_variance + found.within_variance) / 2)


@pytest.mark.parametrize("name", SINGLE_TRAIT)
def test_stored_fits_predict_each_point_alone_and_sanely_far_outside_the_data(name):
    data = simulate(0)[0]
    fitted = fit(name, data)
    wild = np.array([[0, 0], [1e6, 1e6], [1e6, -1e6], [-50, 3]])
    points = at([0, 1, 89, -60], [0, 1, 170, 20], wild)
    together = expected_values(fitted, points)
    assert (np.exp(data.values.min()) < together).all()
    assert (together < np.exp(data.values.max())).all()
    alone = expected_values(unpack(pack(fitted)), at([89], [170], wild[2]))
    np.testing.assert_allclose(alone[0], together[2], rtol=1e-12)


@pytest.mark.parametrize("name", SINGLE_TRAIT)
@pytest.mark.parametrize(
    "case", ["one site", "five records", "one PFT", "constant", "no covariate"]
)
def test_scant_data_give_finite_predictions_for_every_pft(name, case):
    data, points = simulate(1, sites=12, per_site=4)[0], at([0, 50], [0, 50], 2.0)
    if case == "one site":
        nowhere = np.zeros(len(data))
        data = replace(
            data, cell=0 * data.cell, lat=nowhere, lon=nowhere, covariates=0 * data.covariates + 0.1
        )
    elif case == "five records":
        data = data.take(np.arange(5) * 5)
    elif case == "one PFT":
        data = replace(data, pft=0 * data.pft)
    elif case == "constant":
        data = replace(data, values=0 * data.values + 1.1)
    else:
        data, points = data.using([]), replace(points, covariates=np.empty((2, 0)))
    logs = np.log(expected_values(fit(name, data, effective_draws=50), points))
    assert (logs > data.values.min() - 0.5).all()
    assert (logs < data.values.max() + 1).all()


def test_a_pft_without_records_is_less_sure_and_reported():
    data = simulate(2)[0]
    fitted = fit("linear_narrow", data.take(data.pft != 3))
    variance = fitted.predict(at([0], [0])).traits["y"].mean_variance[0]
    assert variance[3] > variance[2]
    assert "No records of beech" in fitted.diagnostics()["note"].sum()


def test_a_normal_trait_gives_the_same_answer_in_any_units():
    data, points = replace(simulate(3)[0], log_scale=(False,)), at([0, 1], [1, 2])
    small = fit("spatial_broad", data).predict(points).traits["y"]
    large = fit("spatial_broad", replace(data, values=1000 * data.values - 5e4)).predict(points)
    np.testing.assert_allclose(large.traits["y"].mean, 1000 * small.mean - 5e4)
    np.testing.assert_allclose(large.traits["y"].mean_variance, 1e6 * small.mean_variance)


@pytest.mark.parametrize("name", ["pooled", "spatial_narrow"])
def test_a_narrow_trait_gets_a_narrow_distribution(name):
    data = simulate(0, sites=12)[0]
    data = replace(data, values=6 + data.values / 20)
    found = fit(name, data).predict(at([0, 30], 0)).traits["y"]
    assert np.sqrt(found.mean_variance + found.within_variance).max() < 2 * data.values.std()


def test_categorical_mean_is_the_mean_over_species():
    data = simulate(4)[0]
    by_species = pd.Series(np.exp(data.values[:, 0])).groupby([data.pft, data.species]).mean()
    found = expected_values(fit("categorical_narrow", data), at([0], [0]))[0]
    np.testing.assert_allclose(found, by_species.groupby(level=0).mean())


def test_a_tree_with_many_cuts_is_scikit_learns():
    rng = np.random.default_rng(0)
    features = rng.integers(4, size=(300, 4)).astype(float)
    values, weights = rng.normal(size=300) + features[:, 0] ** 2, rng.uniform(1, 3, 300)
    rules = {"share": 1, "cuts": 32, "smallest_leaf": 8}
    tree = grow_tree(features, values, weights, np.ones(300), rng, **rules)
    expected = DecisionTreeRegressor(min_samples_leaf=8).fit(features, values, weights)
    np.testing.assert_allclose(tree.predict(features), expected.predict(features))


@pytest.mark.parametrize(("cuts", "peer"), [(32, RandomForestRegressor), (1, ExtraTreesRegressor)])
def test_ensembles_of_trees_are_as_good_as_scikit_learns(cuts, peer):
    inputs, outputs = make_friedman1(1200, noise=1, random_state=0)
    (features, fresh), (values, truth) = np.split(inputs, 2), np.split(outputs, 2)
    rng, ones = np.random.default_rng(0), np.ones(600)
    rules = {"share": 0.5, "cuts": cuts, "smallest_leaf": 3}
    bags = rng.poisson(size=(60, 600)) if cuts > 1 else [ones] * 60
    trees = Trees.joined(grow_tree(features, values, bag, ones, rng, **rules) for bag in bags)
    theirs = peer(60, max_features=0.5, min_samples_leaf=3, random_state=0).fit(features, values)
    assert rmse(truth, trees.predict(fresh)) < 1.04 * rmse(truth, theirs.predict(fresh))
