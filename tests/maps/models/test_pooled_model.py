"""The pooled model on simulated truth, and on awkward data."""

from dataclasses import replace

import numpy as np
import pytest
from pooled_reference import DIVERSITY, PLANT_CORRELATION, World, as_predicted, fit

from gaussian_worlds import Forgetful
from leafscape.errors import InputError, RunError
from leafscape.io.packing import pack, unpack
from leafscape.maps.models.interface import FitOptions, Points
from leafscape.maps.models.pooled.ensemble import draw_members
from leafscape.maps.models.pooled.fitting import fit_pooled
from leafscape.maps.models.pooled.kernels import tuning

SAMPLED, UNSAMPLED = np.arange(150), np.arange(150, 400)


@pytest.fixture(scope="module")
def world():
    return World(0)


@pytest.fixture(scope="module")
def records(world):
    return world.records(SAMPLED)


@pytest.fixture(scope="module")
def fitted(records):
    return unpack(pack(fit(records)))


def errors(world, fitted, trait, cells=UNSAMPLED):
    """Errors of the PFTs' means, and their claimed SDs."""
    found = fitted.predict(world.points(cells)).traits[trait]
    truth = world.means[cells, :, ("sla", "leaf_n", "leaf_p").index(trait)]
    return found.mean - truth, np.sqrt(found.mean_variance)


def rmse(error):
    return np.sqrt(np.mean(np.square(error)))


def test_uncertainty_of_the_mean_and_diversity_are_each_right(world, fitted):
    error, claimed = np.stack([errors(world, fitted, trait) for trait in fitted.traits], axis=1)
    assert 0.93 < np.mean(np.abs(error) < 1.96 * claimed) < 0.98
    spread = np.sqrt(np.einsum("ptt->pt", fitted.model.within()))
    np.testing.assert_allclose(spread, DIVERSITY, rtol=0.1)
    near = errors(world, fitted, "sla", SAMPLED)[1]
    assert near.mean() < 0.7 * claimed.mean()


def test_correlations_are_recovered(world, records, fitted):
    pairs = np.triu_indices(3, 1)
    (_, plants), (_, means) = fitted.correlations().values()
    drawn = np.corrcoef((records.values - world.means[records.cell, records.pft]).T)
    np.testing.assert_allclose(plants[pairs], drawn[pairs], atol=0.05)
    assert (means[pairs] > 0.7).all()


def test_well_sampled_traits_inform_a_rare_one(world, records):
    values = records.values.copy()
    values[records.cell >= 30, 2] = np.nan
    sparse = replace(records, values=values)
    alone, together = fit(sparse.select(["leaf_p"])), fit(sparse)
    lone, joint = (errors(world, each, "leaf_p", SAMPLED[30:])[0] for each in (alone, together))
    assert rmse(joint) < 0.8 * rmse(lone)


def test_derived_traits_are_ratios_with_the_traits_correlation(world, fitted):
    found = fitted.predict(world.points(UNSAMPLED[:20])).traits
    assert list(fitted.derived()) == ["leaf_n_area", "leaf_p_area", "n_to_p"]
    np.testing.assert_allclose(found["leaf_n_area"].mean, found["leaf_n"].mean - found["sla"].mean)
    np.testing.assert_allclose(found["n_to_p"].mean, found["leaf_n"].mean - found["leaf_p"].mean)
    expected = 2 * (1 - PLANT_CORRELATION) * DIVERSITY**2
    np.testing.assert_allclose(found["n_to_p"].within_variance, expected, rtol=0.25)
    assert (found["n_to_p"].mean_variance < found["leaf_n"].mean_variance).all()


def test_a_prediction_depends_on_neither_other_points_nor_the_pfts_wanted(world, fitted):
    points = world.points(UNSAMPLED)
    together = fitted.predict(points).traits["sla"]
    alone = replace(world.points(UNSAMPLED[7:8]), cover=np.array([[0.0, 1, 0]]))
    alone = replace(alone, vegetation=points.cover[:1])
    found = fitted.predict(alone).traits["sla"]
    assert found.mean[0, 1] == pytest.approx(together.mean[7, 1], abs=1e-10)
    assert found.mean_variance[0, 1] == pytest.approx(together.mean_variance[7, 1], abs=1e-10)
    assert np.isnan(found.mean[0, [0, 2]]).all()


def test_nothing_jumps_at_the_date_line(fitted):
    lat, lon = np.repeat([-5.0, 10, 20], 2), np.tile([179.9999, -179.9999], 3)
    points = Points(lat, lon, np.tile([22.0, 6], (6, 1)), np.full((6, 3), 1 / 3))
    means = fitted.predict(points).traits["sla"].mean
    np.testing.assert_allclose(means[::2], means[1::2], atol=1e-3)


def test_far_outside_the_records_means_hold_level_and_doubt_grows(world, records, fitted):
    points = world.points(UNSAMPLED[:10])
    edge, wild = (
        fitted.predict(replace(points, covariates=np.tile(values, (10, 1))))
        for values in (records.covariates.max(axis=0), [1e6, 1e6])
    )
    np.testing.assert_allclose(wild.traits["sla"].mean, edge.traits["sla"].mean, atol=1e-6)
    ratio = wild.traits["sla"].mean_variance / edge.traits["sla"].mean_variance
    assert ((ratio > 1.2) & (ratio < 20)).all()
    assert not wild.layers["sla_applicable"].any()
    assert fitted.predict(world.points(SAMPLED)).layers["sla_applicable"].all()


def test_ensemble_moments_match_the_predicted_ones(world, fitted):
    points = world.points(np.arange(135, 165))
    points = replace(points, covariates=points.covariates + np.arange(30)[:, None] % 3 * 4)
    drawn, found = draw_members(fitted, points, 0, range(1200)), fitted.predict(points).traits
    for name, (pixel, by_pft) in drawn.items():
        claimed = np.sqrt(found[name].mean_variance)
        assert np.abs((by_pft.mean(axis=2) - found[name].mean) / claimed).max() < 4.5 / 1200**0.5
        np.testing.assert_allclose(by_pft.std(axis=2), claimed, rtol=0.09)
        assert np.mean(by_pft.std(axis=2) / claimed) == pytest.approx(1, abs=0.02)
        np.testing.assert_allclose(pixel.std(axis=1), found[name].pixel_se, rtol=0.12)


def test_a_scenarios_change_and_its_doubt_match_paired_draws(world, fitted):
    before = world.points(np.arange(140, 160))
    cover = np.tile([0.8, 0.0, 0.2], (20, 1))
    after = replace(before, covariates=before.covariates + np.array([6, 0]), cover=cover)
    after = replace(after, vegetation=before.cover)
    layers = fitted.predict(after, before).layers
    old, new = (draw_members(fitted, each, 1, range(500), False) for each in (before, after))
    for name in old:
        change, claimed = new[name].pixel - old[name].pixel, layers[f"{name}_change_se"]
        assert np.abs((change.mean(axis=1) - layers[f"{name}_change"]) / claimed).max() < 0.2
        np.testing.assert_allclose(change.std(axis=1), claimed, rtol=0.17)
    same = fitted.predict(before, before).layers
    assert not same["sla_change_se"].any()
    np.testing.assert_allclose(same["sla_change"], 0, atol=1e-12)


def test_trees_find_a_step_that_the_process_smooths_over():
    world = World(4, cells=900)
    world.means += 0.8 * (np.sin(5 * world.covariates[:, 1]) > 0)[:, None, None]
    fitted, cells = fit(world.records(np.arange(600)).select(["sla"])), np.arange(600, 900)
    assert fitted.trees["sla"].pft_weight >= 0.4
    with_trees, without = (
        errors(world, f, "sla", cells)[0] for f in (fitted, replace(fitted, trees={}))
    )
    assert rmse(with_trees) < 0.96 * rmse(without)


def test_trees_cost_little_where_they_have_nothing_to_add(world, fitted):
    for trait in fitted.traits:
        with_trees, without = (
            errors(world, f, trait)[0] for f in (fitted, replace(fitted, trees={}))
        )
        assert rmse(with_trees) < 1.04 * rmse(without)


def test_trees_learn_what_the_cover_gets_wrong_and_a_new_cover_only_mixes_anew(world, records):
    # The cover says evergreens, whose SLA is low. In the north, only grasses are recorded.
    data = records.take(np.where(records.lat > 5, records.pft == 2, records.pft == 0))
    data = replace(data, cover=np.tile([1.0, 0, 0], (len(data), 1))).select(["sla"])
    fitted, points = fit(data), world.points(UNSAMPLED)
    points = replace(points, cover=data.cover[: len(UNSAMPLED)])
    found, plain = (f.predict(points).traits["sla"] for f in (fitted, replace(fitted, trees={})))
    shift = found.mean[:, 0] - plain.mean[:, 0]
    assert shift[points.lat > 10].mean() > shift[points.lat < 0].mean() + 0.02
    cleared = fitted.predict(replace(points, cover=points.cover[:, ::-1]), points).traits["sla"]
    # An absent PFT's variance is approximate, most of all for one that has no records.
    np.testing.assert_allclose(cleared.pft_mean, found.pft_mean, rtol=0.05)
    evergreens = fitted.predict(
        replace(points, cover=np.tile([0.1, 0, 0.9], (len(UNSAMPLED), 1))), points
    )
    np.testing.assert_allclose(evergreens.traits["sla"].mean[:, 0], found.mean[:, 0], atol=1e-10)


def test_the_search_reports_progress_and_resumes_from_its_last_round(records):
    data, kept, lines = records.take(records.cell < 40), {}, []
    with pytest.raises(KeyboardInterrupt):
        fit_pooled(data, FitOptions(shards=2), Forgetful(kept, 7))
    earlier, runner = dict(kept), Forgetful(kept, 1000)
    runner.log = lines.append
    resumed = fit_pooled(data, FitOptions(shards=2), runner)
    assert 1000 - runner.rounds == len(kept) - len(earlier)
    assert resumed.posterior().equals(fit(data).posterior())
    assert [line.split(":")[0] for line in lines][-2:] == ["variances of leaf_p", "correlations"]


@pytest.mark.parametrize("bias", [0.0, 0.3])
def test_predicted_records_lower_the_error_and_intervals_still_cover(bias):
    gains, covered, ignored, spreads = [], [], [], []
    for seed in range(4):
        world = World(10 + seed)
        data = world.records(np.arange(300)).select(["sla"])
        predicted = data.cell >= 40
        mixed = as_predicted(data, predicted, world.rng, 0.3, bias, 0.25)
        naive = replace(mixed, bias_loading=0 * mixed.bias_loading)
        fits = [fit(each) for each in (data.take(~predicted), mixed, naive)]
        laboratory, both, unaware = (errors(world, f, "sla", np.arange(40, 400)) for f in fits)
        gains.append(rmse(both[0]) / rmse(laboratory[0]))
        covered.append(np.mean(np.abs(both[0]) < 1.96 * both[1]))
        ignored.append(np.mean(np.abs(unaware[0]) < 1.96 * unaware[1]))
        spreads.append(np.sqrt(fits[1].model.within().mean()))
    assert np.mean(gains) < 0.8
    assert 0.93 < np.mean(covered) < 0.98
    assert np.mean(spreads) == pytest.approx(DIVERSITY, rel=0.06)
    assert bias == 0 or np.mean(ignored) < 0.8


def test_a_shared_bias_does_not_average_away(world, records):
    data = records.select(["sla"])
    everything = as_predicted(data, np.ones(len(data), bool), world.rng, 0.1, 0.0, 0.3)
    assert errors(world, fit(everything), "sla", SAMPLED)[1].min() > 0.29


def test_an_error_shared_within_a_cell_stays_in_its_mean_and_out_of_diversity(world, records):
    data = records.select(["sla"])
    offsets = np.random.default_rng(5).normal(0, 0.3, (len(SAMPLED), 1))[data.cell]
    shifted = replace(data, values=data.values + offsets, site_error_sd=np.full_like(offsets, 0.3))
    fitted = fit(shifted)
    error, claimed = errors(world, fitted, "sla", SAMPLED)
    assert rmse(error) == pytest.approx(rmse(claimed), rel=0.2)
    assert np.sqrt(fitted.model.within().mean()) == pytest.approx(DIVERSITY, rel=0.06)


def test_a_signed_trait_is_fitted_alike_in_any_unit(world, records):
    data = replace(records.select(["sla"]), traits=("score",), log_scale=(False,))
    points = world.points(UNSAMPLED[:20])
    plain, rescaled = (
        fit(replace(data, values=data.values * factor - shift)).predict(points).traits["score"]
        for factor, shift in ((1, 0), (1e4, 3e4))
    )
    np.testing.assert_allclose((rescaled.mean + 3e4) / 1e4, plain.mean, atol=1e-4)
    np.testing.assert_allclose(rescaled.pixel_se / 1e4, plain.pixel_se, rtol=1e-3)


def one_pft(data):
    scheme = {"pft_names": ("all",), "pft_group": np.zeros(1, int), "group_names": ("all",)}
    return replace(data, pft=0 * data.pft, **scheme)


AWKWARD = {
    "one record": lambda data: data.take(np.arange(1)),
    "one cell": lambda data: data.take(data.cell == 0),
    "no replicates": lambda data: data.take(np.arange(0, len(data), 6)),
    "one PFT": one_pft,
    "an unsampled PFT": lambda data: data.take(data.pft > 0),
    "constant values": lambda data: replace(data, values=np.ones_like(data.values)),
    "constant covariates": lambda data: replace(data, covariates=np.ones_like(data.covariates)),
    "no covariates": lambda data: data.using([]),
    "a duplicated trait": lambda data: replace(data, values=data.values[:, [0, 0, 2]]),
    "cells at one place": lambda data: replace(data, lat=0 * data.lat, lon=0 * data.lon),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_records_give_sane_maps(world, records, case):
    data, points = AWKWARD[case](records.take(records.cell < 25)), world.points(UNSAMPLED[:30])
    pfts, fitted = len(data.pft_names), fit(data)
    covariates = points.covariates[:, : len(data.covariate_names)]
    points = replace(points, covariates=covariates, cover=np.full((30, pfts), 1 / pfts))
    found = fitted.predict(points).traits["sla"]
    assert np.abs(found.mean - data.values[:, 0].mean()).max() < 1.5
    assert ((found.mean_variance > 0) & (found.mean_variance < 2)).all()
    assert np.isfinite(draw_members(fitted, points, 0, [0])["sla"].pixel).all()
    assert np.isfinite(fitted.posterior()["mean"]).all()


def test_a_search_that_has_not_converged_fails(records, monkeypatch):
    monkeypatch.setattr(tuning, "_MOST_ROUNDS", 1)
    with pytest.raises(RunError, match="not converged"):
        fit(records)


def test_too_many_calibrations_are_refused(records):
    sources = np.tile(np.arange(len(records))[:, None], 3)
    with pytest.raises(InputError, match="calibration"):
        fit(replace(records, bias_loading=records.bias_loading + 0.1, bias_source=sources))
