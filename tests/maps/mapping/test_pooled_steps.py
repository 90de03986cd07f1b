"""Ensembles, scenarios, sampling sites and independent validation, on a simulated world."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.geo.sphere import unit_vectors
from leafscape.io.stores import open_store

JOB = """
description: A small simulated world, mapped.
parameters: {seed: 0, model: pooled}
steps:
  world: {kind: simulate_map_inputs, resolution: 5, sites: 120, traits: [sla, leaf_n]}
  sites: {kind: sites, records: "${steps.world}", covariates: "${steps.world}", cell_size: 5}
  fit: {kind: trait_fit, sites: "${steps.sites}", model: "${model}"}
  maps: {kind: trait_maps, fit: "${steps.fit}", covariates: "${steps.world}"}
  sampling: {kind: sampling_sites, fit: "${steps.fit}", covariates: "${steps.world}", count: 10}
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
    folder = run_job("map_ensemble", maps=str(mapped), members=60)
    return xr.open_zarr(folder / "ensemble/ensemble.zarr", chunks=None).load()


def scenario(run_job, mapped, **settings):
    folder = run_job("map_scenario", maps=str(mapped), **settings)
    return open_store(str(folder), "maps").load(), folder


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


def test_pixels_correlate_across_chunk_edges_as_within_chunks(run_step, mapped, monkeypatch):
    def members(side, count, seed):
        monkeypatch.setattr(Grid, "tile", side)
        inputs = {"fit": str(mapped), "covariates": str(mapped), "by_pft": False}
        folder = run_step("map_ensemble", members=count, seed=seed, **inputs)
        return open_store(str(folder), "ensemble")["sla_mean"].values

    tiled = members(12, 20, 0)
    anomaly = (tiled - tiled.mean(axis=0)) / tiled.std(axis=0)
    eastward = (anomaly * np.roll(anomaly, -1, axis=2)).mean(axis=0)
    at_edge = np.arange(eastward.shape[1]) % 12 == 11
    within = np.nanmean(eastward[:, ~at_edge])
    assert within > 0.2
    assert np.nanmean(eastward[:, at_edge]) == pytest.approx(within, abs=0.08)
    np.testing.assert_allclose(members(36, 2, 0), tiled[:2], rtol=1e-5)
    assert np.nanmean(np.abs(members(36, 1, 1) / tiled[:1] - 1)) > 0.02


def test_a_null_scenario_changes_nothing(run_job, mapped, maps):
    found = scenario(run_job, mapped)[0]
    for name in maps.data_vars:
        np.testing.assert_array_equal(found[name], maps[name])
    for name in (f"{trait}_{layer}" for trait in TRAITS for layer in ("change", "change_se")):
        np.testing.assert_array_equal(found[name], 0 * maps["sla_mean"])


def test_warming_gives_the_change_and_its_doubt_and_shows_extrapolation(
    run_job, mapped, maps, tmp_path
):
    warm, folder = scenario(run_job, mapped, warming=8)
    change = warm["sla_mean"] - maps["sla_mean"]
    np.testing.assert_allclose(warm["sla_change"], change, atol=1e-4)
    assert 0 < warm["sla_change_se"].mean() < maps["sla_mean_se"].mean()
    assert warm["covariates_beyond_range"].max() >= 1
    assert warm["sla_dissimilarity"].mean() > maps["sla_dissimilarity"].mean()
    assert "extrapolates" in (folder / "report.html").read_text()

    grid = open_store(str(mapped), "covariates")
    (grid[["myT"]].drop_attrs() + 8).isel(lat=slice(None, None, -1)).to_netcdf(tmp_path / "t.nc")
    replaced = scenario(run_job, mapped, layers={"myT": str(tmp_path / "t.nc")})[0]
    shifted = scenario(run_job, mapped, shift={"myT": 8})[0]
    np.testing.assert_allclose(replaced["sla_change"], shifted["sla_change"], atol=1e-3)


def test_new_cover_changes_the_mixture_and_not_the_pfts(run_job, mapped, maps, tmp_path):
    cover = open_store(str(mapped), "covariates")[["pft_fraction"]].drop_attrs().load()
    cover["pft_fraction"][:] = 0
    cover["pft_fraction"][12, 18:] = 0.5
    cover.to_netcdf(tmp_path / "grass.nc")
    found, folder = scenario(run_job, mapped, cover=str(tmp_path / "grass.nc"))
    assert found["sla_mean"][:18].isnull().all()
    assert "no PFT" in (folder / "scenario/left_out.csv").read_text()
    assert np.abs(found["sla_log_mean"][12] - maps["sla_log_mean"][12]).max() < 1e-5
    np.testing.assert_allclose(found["sla_change"], found["sla_mean"] - maps["sla_mean"], atol=1e-4)


def test_wrong_requests_are_refused_before_any_work(run_job, job_file, mapped):
    with pytest.raises(InputError, match="does not use 'snow'"):
        scenario(run_job, mapped, shift={"snow": 1})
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


def scores_of(folder):
    scores = pd.read_csv(folder / "validation/scores.csv")
    return scores.set_index(["target", "split", "metric"])["value"].sort_index()


def test_records_drawn_from_the_map_are_covered_by_it(run_job, mapped, maps, tmp_path):
    rng = np.random.default_rng(0)
    row, column = rng.choice(np.argwhere(maps["sla_mean"].notnull().values), 2000).T
    cover = maps["pft_fraction"].values[:, row, column]
    pft = (cover.cumsum(axis=0) > rng.random(2000) * cover.sum(axis=0)).argmax(axis=0)
    logs = rng.normal(
        *(maps[f"sla_log_{part}"].values[pft, row, column] for part in ("mean", "sd"))
    )
    table = {"Latitude": maps["lat"].values[row], "Longitude": maps["lon"].values[column] % 360}
    table = pd.DataFrame(table | {"SLA (cm2/g)": 10 * np.exp(logs)})
    table.loc[2000] = -89, 10, 100
    table.to_csv(tmp_path / "plots.csv", index=False, sep=";")
    folder = run_job(
        "independent_validation", maps=str(mapped), records=str(tmp_path / "plots.csv")
    )
    scores = scores_of(folder)["sla"]
    error = maps["sla_mean"].values[row, column] - np.exp(logs)
    assert scores["records", "rmse"] == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-4)
    assert scores["records", "coverage"] == pytest.approx(0.95, abs=0.015)
    assert scores["cells", "correlation"] > scores["records", "correlation"]
    assert scores["new_cells", "count"] <= scores["cells", "count"]
    assert "line 2002" in (folder / "validation/left_out.csv").read_text()


def test_the_fits_own_records_are_not_passed_off_as_independent(run_job, mapped):
    folder = run_job("independent_validation", maps=str(mapped), records=str(mapped / "world"))
    assert scores_of(folder)["sla", "new_cells", "count"] == 0
    assert "no independent test" in (folder / "report.html").read_text()


def test_any_map_is_scored_against_a_raster_on_another_grid(run_job, mapped, maps, tmp_path):
    fine = xr.DataArray(
        (maps["sla_mean"].values + 1).repeat(2, axis=0).repeat(2, axis=1)[::-1] * 10,
        {"lat": Grid.at(2.5).lat[::-1], "lon": Grid.at(2.5).lon % 360},
        name="value",
        attrs={"units": "cm2 g-1"},
    )
    fine.to_netcdf(other := str(tmp_path / "other.nc"))
    for one, two, bias in ((str(mapped), other, -1), (other, str(mapped), 1)):
        folder = run_job("independent_validation", maps=one, raster=two, traits="sla")
        scores = scores_of(folder)["sla", "raster"]
        assert scores[["bias", "rmse", "correlation"]].tolist() == pytest.approx([bias, 1, 1], 1e-4)
        assert scores["count"] == maps["sla_mean"].count()
    with pytest.raises(InputError, match="which one trait"):
        run_job("independent_validation", maps=str(mapped), raster=other)
    with pytest.raises(InputError, match="units"):
        run_job("independent_validation", maps=str(mapped), raster=other, traits="leaf_n")
