"""The pooled model's fast paths against their slow twins."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pooled_reference import World, as_predicted, data_covariance, dense_prediction, fit
from scipy.stats import multivariate_normal

from leafscape.maps.models.kernels.applicability import Applicability
from leafscape.maps.models.pooled.kernels import tuning
from leafscape.maps.models.pooled.kernels.design import rank_cells
from leafscape.maps.models.pooled.kernels.likelihood import likelihood
from leafscape.maps.models.pooled.kernels.moments import change_moments, weighted_moments
from leafscape.maps.models.pooled.kernels.units import number_rows
from leafscape.maps.models.pooled.preparation import prepare
from leafscape.maps.validation.kernels.agreement import agreement, mixture_scores
from leafscape.stats.mixture import crps


@pytest.fixture(scope="module")
def small():
    """A few cells with gaps, errors and a bias, so that every term of the model is at work."""
    world = World(1, cells=40)
    data = world.records(np.arange(12))
    data = as_predicted(data, world.rng.random(len(data)) < 0.3, world.rng, 0.2, 0.1, 0.1)
    values = np.where(world.rng.random(data.values.shape) < 0.3, np.nan, data.values)
    return world, replace(data, values=values).select(data.traits)


def evaluate(prepared, neighbours):
    parts = prepared.observations, prepared.tree, prepared.structure, prepared.diversity
    terms, parameters = tuning.sample_terms(*parts, neighbours), tuning.Parameters(parts[-1])
    vector = parameters.start() + np.random.default_rng(0).normal(0, 0.3, len(parameters.start()))
    return terms, parameters, vector


def test_with_all_neighbours_the_likelihood_is_the_dense_one(small):
    prepared = prepare(small[1])
    rows = prepared.observations
    terms, parameters, vector = evaluate(prepared, len(rows))
    variances = parameters.variances(vector)
    covariance = data_covariance(rows, prepared.structure, variances)[0]
    dense = multivariate_normal(cov=covariance).logpdf(rows.of(rows.units.value))
    found = likelihood(terms, prepared.structure, variances).value
    assert found - len(rows) / 2 * np.log(2 * np.pi) == pytest.approx(dense, abs=1e-7)


def test_the_gradient_matches_differences(small):
    prepared = prepare(small[1])
    terms, parameters, vector = evaluate(prepared, 8)
    found = likelihood(terms, prepared.structure, parameters.variances(vector))
    for direction in np.random.default_rng(1).normal(0, 1e-5, (6, len(vector))):
        up, down = (parameters.variances(vector + sign * direction) for sign in (1, -1))
        exact = np.vdot(found.by_component, up.by_component() - down.by_component())
        exact += np.vdot(found.by_within, up.within - down.within)
        high, low = (likelihood(terms, prepared.structure, each).value for each in (up, down))
        assert exact == pytest.approx(high - low, rel=1e-4)


def test_with_all_neighbours_predictions_are_the_dense_ones(small):
    world, data = small
    fitted, points = fit(data, neighbours=200), world.points(np.arange(5, 40))
    found = fitted.predict(points).traits
    for pft in range(3):
        place = points.lat, points.lon, points.covariates, np.full(len(points.lat), pft)
        means, variances = dense_prediction(fitted.model, *place)
        for column, trait in enumerate(data.traits):
            np.testing.assert_allclose(found[trait].mean[:, pft], means[:, column], atol=1e-8)
            np.testing.assert_allclose(
                found[trait].mean_variance[:, pft], variances[:, column], 1e-6
            )


def test_shards_do_not_change_the_fit(small):
    one, *others = (fit(small[1], shards=count).model.weights for count in (1, 4, 16))
    for other in others:
        np.testing.assert_allclose(other, one, atol=1e-8)


def test_a_sample_of_the_terms_tunes_nearly_as_all_do(monkeypatch):
    world = World(2, cells=900)
    data, points = world.records(np.arange(800)).select(["sla"]), world.points(np.arange(800, 900))
    whole = fit(data)
    monkeypatch.setattr(tuning, "MOST_TERMS", 512)
    sampled = fit(data)
    assert sampled.tuned_terms < whole.tuned_terms / 2
    one, other = (each.predict(points).traits["sla"] for each in (whole, sampled))
    assert np.abs(one.mean - other.mean).mean() < 0.02
    assert np.sqrt(other.mean_variance / one.mean_variance).mean() == pytest.approx(1, abs=0.12)


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 2**62)), min_size=1, max_size=30))
def test_rows_get_one_number_exactly_when_they_are_equal(rows):
    table = np.array(rows)
    numbers, first = number_rows(*table.T)
    np.testing.assert_array_equal(table[first][numbers], table)
    assert len(first) == len(set(rows))


@pytest.mark.parametrize("log_scale", [True, False])
def test_moments_of_sums_and_changes_match_sampling(log_scale):
    rng = np.random.default_rng(3)
    root, mean = rng.normal(0, 0.15, (6, 6)), rng.normal(1, 0.3, 6)
    covariance, weights = (root @ root.T)[None], rng.dirichlet(np.ones(3), (2, 1))
    draws = mean + rng.standard_normal((200_000, 6)) @ root.T
    draws = np.exp(draws) if log_scale else draws
    old, new = draws[:, :3] @ weights[0, 0], draws[:, 3:] @ weights[1, 0]
    halves = slice(0, 3), slice(3, 6)
    blocks = [[covariance[:, one, other] for other in halves] for one in halves]
    means = [mean[None, half] for half in halves]
    for found, sampled in (
        (weighted_moments(weights[0], means[0], blocks[0][0], log_scale), old),
        (change_moments(weights, means, blocks, log_scale), new - old),
    ):
        np.testing.assert_allclose(np.ravel(found), [sampled.mean(), sampled.std()], 0.01, 0.005)


@given(st.integers(0, 1000))
def test_ranking_matches_trying_every_cell(seed):
    rng = np.random.default_rng(seed)
    root = rng.standard_normal((2, 12, 15))
    covariance, noise, area = root @ root.swapaxes(1, 2), rng.random((2, 12)), rng.random(12)
    total, ranking = np.einsum("tii,i->t", covariance, area), rank_cells(covariance, noise, area, 5)
    for step, pick in enumerate(ranking.cells):
        column = covariance / np.sqrt(np.einsum("tii->ti", covariance) + noise)[:, :, None]
        gains = column**2 @ area / total[:, None]
        gains[:, ranking.cells[:step]] = 0
        assert pick == gains.sum(axis=0).argmax()
        np.testing.assert_allclose(ranking.reduction[step], gains[:, pick])
        covariance = covariance - column[:, pick, :, None] * column[:, pick, None, :]


def test_applicability_sees_a_gap_inside_the_covariates_ranges():
    rng = np.random.default_rng(4)
    along = rng.uniform(-1, 1, 300)
    sites = np.column_stack([along, 100 * (along + rng.normal(0, 0.05, 300))])
    area = Applicability.around(sites, rng.integers(20, size=300), rng)
    sampled, between, gap = area.dissimilarity(np.array([sites[0], [0.1, 10], [0.8, -80]]))
    assert sampled == pytest.approx(0, abs=1e-12)
    assert between < area.threshold < gap


def test_mixture_scores_match_the_closed_form_and_agreement_ignores_offsets():
    observed = np.array([3.0, 7.0, 12.0, 20.0])
    cover, means, sds = (np.full((4, 2), value) for value in (0.5, 2.0, 0.4))
    found = mixture_scores(observed, cover, means, sds, True)[1]
    np.testing.assert_allclose(found, crps(observed, means[:, 0], sds[:, 0], True), rtol=0.01)
    scores = agreement(observed, observed + 2, np.arange(1.0, 5))
    assert [scores[name] for name in ("rmse", "bias", "correlation")] == pytest.approx([2, 2, 1])
