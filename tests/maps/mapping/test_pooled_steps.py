"""The pooled model's maps, ensembles, scenarios and sampling sites, on a simulated world."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import leafscape
from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.geo.sphere import unit_vectors
from leafscape.io.stores import numbered_view, open_store
from leafscape.maps.ensembles.members import map_ensemble
from leafscape.maps.mapping.stored_fits import MADE_FROM, pooled_fit_of
from leafscape.maps.scenarios.scenario import map_scenario

JOB = """
description: A small simulated world, mapped.
parameters: {seed: 0, model: pooled}
steps:
  world: {kind: simulate_map_inputs, resolution: 5, sites: 120, traits: [sla, leaf_n]}
  sites: {kind: sites, records: "${steps.world}", covariates: "${steps.world}", cell_size: 5}
  fit: {kind: trait_fit, sites: "${steps.sites}", model: "${model}"}
  maps: {kind: trait_maps, fit: "${steps.fit}", covariates: "${steps.world}"}
  sampling: {kind: sampling_sites, fit: "${steps.fit}", covariates: "${steps.world}", count: 10}
  scores: {kind: map_validation, sites: "${steps.sites}", models: "${model}", folds: 2}
"""
TRAITS = ("sla", "leaf_n", "leaf_n_area")


@pytest.fixture(scope="module")
def job_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("pooled") / "job.yaml"
    path.write_text(JOB)
    return str(path)


@pytest.fixture(scope="module")
def mapped(run_job, job_file):
    return run_job(job_file)


@pytest.fixture(scope="module")
def maps(mapped):
    return open_store(str(mapped), "maps").load()


@pytest.fixture(scope="module")
def ensemble(run_job, mapped):
    folder = run_job("map_ensemble", maps=str(mapped), members=40)
    return xr.open_zarr(folder / "ensemble/ensemble.zarr", chunks=None).load()


def scenario(mapped, **settings):
    return numbered_view(map_scenario(mapped, **settings)).compute()


def test_the_report_opens_with_what_was_made_and_how_good_it_is(mapped, maps):
    page = (mapped / "report.html").read_text()
    first = page[page.index("<h2>") : page.index("<h2>Explore")]
    scores = pd.read_csv(mapped / "scores/scores.csv").set_index(["target", "metric"])["value"]
    assert f"{maps['sla_mean'].count().item():,} vegetated cells" in first
    assert f">{scores['leaf_n', 'rmse']:.3g}<" in first and "held-out blocks" in first
    area = np.cos(np.radians(maps["lat"]))
    assert f">{1 - maps['sla_applicable'].weighted(area).mean().item():.0%}<" in first
    assert "Where not to trust it" in first and "<img" not in first


def test_the_maps_hold_joint_and_applicability_layers(maps):
    assert maps.attrs["derived_traits"] == ["leaf_n_area"]
    assert maps["trait_correlation"].shape == (2, 2)
    difference = maps["leaf_n_log_mean"] - maps["sla_log_mean"]
    np.testing.assert_allclose(maps["leaf_n_area_log_mean"], difference, atol=1e-5)
    parts = np.hypot(maps["sla_diversity_sd"], maps["sla_mean_se"])
    np.testing.assert_allclose(parts, maps["sla_sd"], rtol=1e-5)
    assert maps["sla_applicable"].mean() > 0.5


def test_ensemble_moments_match_the_stored_ones(ensemble, maps):
    for name in (f"{trait}_{layer}" for trait in TRAITS for layer in ("mean", "log_mean")):
        anomaly = (ensemble[name] - maps[name]) / maps[f"{name}_se"]
        np.testing.assert_array_equal(anomaly.isnull().any("member"), maps[name].isnull())
        assert float((anomaly.mean("member") ** 2).mean()) < 1.5 / ensemble.sizes["member"]
        assert float((anomaly**2).mean()) == pytest.approx(1, abs=0.07)


def test_a_lazy_ensemble_is_the_stored_one_and_has_every_pft(ensemble, mapped):
    lazy = map_ensemble(mapped, 12)
    assert lazy["sla_mean"].chunks[0] == (10, 2)
    xr.testing.assert_allclose(numbered_view(lazy).compute(), ensemble.isel(member=slice(12)))
    every, land = ensemble["sla_potential_log_mean"], ensemble["vegetated_fraction"].notnull()
    assert (every.notnull() == land).all()
    np.testing.assert_array_equal(
        every.where(ensemble["pft_fraction"] > 0), ensemble["sla_log_mean"]
    )


def test_pixels_correlate_across_chunk_edges_as_within_chunks(mapped, monkeypatch):
    def members(side, count, seed):
        monkeypatch.setattr(Grid, "tile", side)
        return map_ensemble(mapped, count, by_pft=False, seed=seed)["sla_mean"].values

    tiled = members(12, 20, 0)
    anomaly = (tiled - tiled.mean(axis=0)) / tiled.std(axis=0)
    eastward = (anomaly * np.roll(anomaly, -1, axis=2)).mean(axis=0)
    at_edge = np.arange(eastward.shape[1]) % 12 == 11
    within = np.nanmean(eastward[:, ~at_edge])
    assert within > 0.2
    assert np.nanmean(eastward[:, at_edge]) == pytest.approx(within, abs=0.08)
    np.testing.assert_allclose(members(36, 2, 0), tiled[:2], rtol=1e-5)
    assert np.nanmean(np.abs(members(36, 1, 1) / tiled[:1] - 1)) > 0.02


def test_a_null_scenario_changes_nothing(mapped, maps):
    found = scenario(mapped)
    for name in maps.data_vars:
        np.testing.assert_array_equal(found[name], maps[name])
    for name in (f"{trait}_{layer}" for trait in TRAITS for layer in ("change", "change_se")):
        np.testing.assert_array_equal(found[name], 0 * maps["sla_mean"])


def test_warming_gives_the_change_and_its_doubt_and_shows_extrapolation(
    run_job, mapped, maps, tmp_path
):
    folder = run_job("map_scenario", maps=str(mapped), warming=8)
    warm = open_store(str(folder), "maps").load()
    drivers = pd.read_csv(folder / "scenario/drivers.csv", index_col="covariate")
    assert drivers.loc["MI", "scenario"] < 0.85 * drivers.loc["MI", "baseline"]
    change = warm["sla_mean"] - maps["sla_mean"]
    np.testing.assert_allclose(warm["sla_change"], change, atol=1e-4)
    assert 0 < warm["sla_change_se"].mean() < maps["sla_mean_se"].mean()
    assert warm["covariates_beyond_range"].max() >= 1
    assert warm["sla_dissimilarity"].mean() > maps["sla_dissimilarity"].mean()
    assert "extrapolates" in (folder / "report.html").read_text()

    grid = open_store(str(mapped), "covariates")
    kelvin = (grid["myT"] + 281.15).assign_attrs(units="K").isel(lat=slice(None, None, -1))
    kelvin.drop_encoding().to_netcdf(tmp_path / "t.nc")
    replaced = scenario(mapped, layers={"myT": tmp_path / "t.nc"})
    shifted = scenario(mapped, shift={"myT": 8}, scale={"pH": 1})
    np.testing.assert_allclose(replaced["sla_change"], shifted["sla_change"], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "factor", "offset", "units", "message"),
    [
        ("myT", 1, 273.15, "", "cannot be myT"),
        ("myT", 1, 0, "mm day-1", "is in mm day-1"),
        ("myT", 1, 32, "", "cannot be myT"),
        ("MI", 1, 0, "mm day-1", "is in mm day-1"),
        ("pH", 10, 0, "", "cannot be pH"),
        ("cly", 0.01, 0, "", "cannot be cly"),
        ("MI", -1, 0, "", "cannot be MI"),
    ],
)
def test_impossible_layers_are_refused(
    run_job, mapped, tmp_path, name, factor, offset, units, message
):
    layer = open_store(str(mapped), "covariates")[name] * factor + offset
    layer.assign_attrs(units=units).drop_encoding().to_netcdf(tmp_path / "layer.nc")
    with pytest.raises(InputError, match=message):
        run_job("map_scenario", maps=str(mapped), layers={name: tmp_path / "layer.nc"})


def test_a_layer_is_converted_for_a_covariate_that_stated_no_units(mapped):
    maps = leafscape.open(mapped)
    fit, grid, _ = pooled_fit_of(maps, "scenarios")
    grid["myT"].attrs["units"] = "1"
    maps.encoding[MADE_FROM] = fit, grid
    found = scenario(maps, layers={"myT": (grid["myT"] + 273.15).assign_attrs(units="K")})
    assert abs(found["sla_change"]).max() < 1e-3


def test_a_window_of_the_maps_gives_that_window(mapped, ensemble):
    box = {"lat": slice(0, 30), "lon": slice(-20, 60)}
    window = leafscape.open(mapped).sel(box)
    expected = ensemble["sla_mean"].sel(box)[:2]
    np.testing.assert_allclose(map_ensemble(window, 2)["sla_mean"], expected, rtol=1e-5)
    warm = map_scenario(window, warming=1)
    assert warm["sla_change"].shape == window["sla_mean"].shape
    with pytest.raises(InputError, match="these are a scenario's"):
        map_ensemble(warm)
    with pytest.raises(InputError, match="their own grid"):
        map_ensemble(window.assign_coords(lon=window["lon"] + 1))


def test_new_cover_changes_the_mixture_and_not_the_pfts(run_job, mapped, maps, tmp_path):
    cover = open_store(str(mapped), "covariates")[["pft_fraction"]].drop_attrs().load()
    cover["pft_fraction"][:] = 0
    cover["pft_fraction"][12, 18:] = 0.5
    cover.to_netcdf(tmp_path / "grass.nc")
    folder = run_job("map_scenario", maps=str(mapped), cover=tmp_path / "grass.nc")
    found = open_store(str(folder), "maps").load()
    assert found["sla_mean"][:18].isnull().all()
    assert "no PFT" in (folder / "scenario/left_out.csv").read_text()
    assert np.abs(found["sla_log_mean"][12] - maps["sla_log_mean"][12]).max() < 1e-5
    np.testing.assert_allclose(found["sla_change"], found["sla_mean"] - maps["sla_mean"], atol=1e-4)


def test_wrong_requests_are_refused_before_any_work(run_job, job_file, mapped):
    with pytest.raises(InputError, match="does not use 'snow'"):
        scenario(mapped, shift={"snow": 1})
    with pytest.raises(InputError, match="members: should be greater"):
        map_ensemble(mapped, 0)
    other = run_job(job_file, model="categorical_free")
    assert not (other / "sampling/sampling_sites.csv").exists()
    with pytest.raises(InputError, match="model=pooled"):
        run_job("map_ensemble", maps=str(other))


def test_ranked_cells_are_uncertain_ones_that_lie_apart(mapped, maps):
    ranked = pd.read_csv(mapped / "sampling/sampling_sites.csv")
    assert ranked["rank"].tolist() == list(range(1, 11))
    assert 0 < ranked["reduction"].iloc[-1] < ranked["reduction"].iloc[0] < 1
    where = {axis: xr.DataArray(ranked[axis].to_numpy()) for axis in ("lat", "lon")}
    doubt = maps["sla_mean_se"] / maps["sla_mean"]
    assert doubt.sel(where).mean() > doubt.mean()
    xyz = unit_vectors(ranked["lat"], ranked["lon"])
    assert np.sort(xyz @ xyz.T)[:, -2].max() < np.cos(np.radians(7))
