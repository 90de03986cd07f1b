"""The pooled model's fast paths against their slow twins."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pooled_reference import World, as_predicted, data_covariance, dense_prediction, fit
from scipy.stats import multivariate_normal

from leafscape.engine.runner import Runner
from leafscape.geo.sphere import unit_vectors
from leafscape.maps.models.interface import Points
from leafscape.maps.models.kernels.applicability import Applicability
from leafscape.maps.models.kernels.site_tree import build_tree
from leafscape.maps.models.pooled.kernels import tuning
from leafscape.maps.models.pooled.kernels.anchors import LATTICE_DEGREES, find_anchors
from leafscape.maps.models.pooled.kernels.covariance import COMPONENTS, Variances
from leafscape.maps.models.pooled.kernels.observations import arrange
from leafscape.maps.models.pooled.kernels.ranking import rank_cells
from leafscape.maps.models.pooled.preparation import prepare
from leafscape.maps.models.pooled.sampling import pixel_covariance
from leafscape.maps.validation.kernels.agreement import agreement, mixture_scores
from leafscape.stats.folds import number_rows
from leafscape.stats.mixture import crps


@pytest.fixture(scope="module")
def small():
    """A few cells with gaps, errors and a bias, so that every term of the model is at work."""
    world = World(1, cells=40)
    data = world.records(np.arange(12))
    data = as_predicted(data, world.rng.random(len(data)) < 0.3, world.rng, 0.2, 0.1, 0.1)
    values = np.where(world.rng.random(data.values.shape) < 0.3, np.nan, data.values)
    return world, replace(data, values=values).select(data.traits)


def searches(data, neighbours):
    """Each sort of search, with its data, a way to sum over regions, and some parameters."""
    rng = np.random.default_rng(0)
    for prepared in prepare(data.select(["sla"]), Runner()), prepare(data, Runner()):
        structure, known = prepared.structure, prepared.diversity
        search = tuning.SpreadSearch(structure, known.variance[0], known.freedom[0, 0])
        if structure.traits > 1:
            scales = rng.uniform(0.1, 0.3, (COMPONENTS, 3))
            apart = Variances(scales, np.eye(3), np.diag(known.variance))
            weights = rng.normal(0, 0.05, structure.weights)
            search = tuning.CorrelationSearch(structure, known, apart, weights)
        rows, tree = arrange(prepared.units, structure.basis.pfts, rng)
        count = neighbours or len(rows)
        regions = [
            tuning.Region(tuning.Offer.of(part, rows, tree, count), structure, search.guess())
            for part in np.array_split(np.arange(len(rows)), 3)
        ]

        def total(function, *arguments, regions=regions):
            return [
                sum(each) for each in zip(*(function(r, *arguments) for r in regions), strict=True)
            ]

        yield search, rows, total, search.start() + rng.normal(0, 0.3, len(search.start()))


def test_with_all_neighbours_the_likelihood_is_the_dense_one(small):
    search, rows, total, vector = next(searches(small[1], None))
    covariance = data_covariance(rows, search.structure, search.variances(vector))[0]
    dense = multivariate_normal(cov=covariance).logpdf(rows.of(rows.units.value))
    found = replace(search, freedom=0).evaluate(vector, total)[0]
    prior = -2 * np.sum((vector[:-1] - search.start()[:-1]) ** 2)
    assert found - prior - len(rows) / 2 * np.log(2 * np.pi) == pytest.approx(dense, abs=1e-7)


def test_the_gradients_match_differences(small):
    for search, _, total, vector in searches(small[1], 8):
        slope = search.evaluate(vector, total)[1]
        for direction in np.random.default_rng(1).normal(0, 1e-5, (4, len(vector))):
            high, low = (search.evaluate(vector + sign * direction, total)[0] for sign in (1, -1))
            assert 2 * slope @ direction == pytest.approx(high - low, rel=1e-4)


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
    assert sampled.tuned_terms[0] < whole.tuned_terms[0] / 2
    one, other = (each.predict(points).traits["sla"] for each in (whole, sampled))
    assert np.abs(one.mean - other.mean).mean() < 0.02
    assert np.sqrt(other.mean_variance / one.mean_variance).mean() == pytest.approx(1, abs=0.12)


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(0, 2**62)), min_size=1, max_size=30))
def test_rows_get_one_number_exactly_when_they_are_equal(rows):
    table = np.array(rows)
    numbers, first = number_rows(*table.T)
    np.testing.assert_array_equal(table[first][numbers], table)
    assert len(first) == len(set(rows))


@given(st.integers(0, 1000), st.floats(-90, 90), st.floats(-180, 180))
def test_anchors_hold_their_nearest_sites_and_share_each_point_without_a_jump(seed, lat, lon):
    rng = np.random.default_rng(seed)
    sites = unit_vectors(*rng.normal([lat, lon], rng.uniform(0.1, 5), (200, 2)).T)
    tree, path = build_tree(sites, np.arange(200))[0], np.linspace(-1, 1, 2000)
    anchors = find_anchors(tree, (lat + path).clip(-90, 90), lon + path, LATTICE_DEGREES, 10)
    inside = np.linalg.norm(anchors.xyz[:, None] - sites, axis=2) < anchors.radius[:, None]
    assert inside.sum(axis=1).max() <= 10
    anchor = np.repeat(np.arange(len(anchors.xyz)), np.diff(anchors.starts))
    on_lattice = np.where(anchors.radius > 0, rng.random(len(anchors.xyz)), 0)[anchor]
    for shares, jump in (anchors.share, 0.03), (anchors.variance_share, 0.3):
        np.testing.assert_allclose(np.bincount(anchors.point, shares), 1)
        assert np.abs(np.diff(np.bincount(anchors.point, shares * on_lattice))).max() < jump


def test_shared_neighbours_predict_as_well_as_each_points_own():
    world = World(3, cells=500)
    world.lat, world.lon = world.lat / 2, (world.lon % 360 - 180) / 2
    fitted = replace(fit(world.records(np.arange(200))), trees={})
    points = world.points(np.arange(150, 500))
    place = points.lat, points.lon, points.covariates, np.zeros(350, int)
    mean, variance = (each[:, 0] for each in dense_prediction(fitted.model, *place))
    gaps = []
    for each in fitted, fitted.unshared():
        found = each.predict(points).traits["sla"]
        gaps.append(np.std((found.mean[:, 0] - mean) / np.sqrt(variance)))
        np.testing.assert_allclose(found.mean_variance[:, 0], variance, rtol=0.2)
    assert gaps[0] < min(0.15, 1.3 * gaps[1])


def test_the_covariance_between_cells_has_the_maps_variances(small):
    fitted, points = fit(small[1], neighbours=200), small[0].points(np.arange(5, 40))
    found = fitted.predict(replace(points, covariates=points.covariates * 1.2)).traits
    covariance = pixel_covariance(
        fitted, Points(points.lat, points.lon, points.covariates * 1.2, points.cover)
    )
    for trait, matrix in zip(fitted.traits, covariance, strict=True):
        np.testing.assert_allclose(np.diag(matrix), found[trait].pixel_variance, rtol=1e-6)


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
