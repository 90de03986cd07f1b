"""Regions, fine maps and CMIP scenarios on the public grids. The climate model is simulated."""

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import leafscape
from leafscape.engine.runner import Runner
from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.maps.distributions import pixel_distribution
from leafscape.maps.ensembles.members import map_ensemble
from leafscape.maps.mapping import summaries
from leafscape.maps.mapping.trait_maps import trait_maps
from leafscape.maps.scenarios import cmip
from leafscape.maps.scenarios.scenario import map_scenario

JOB = """
description: The steps of global_maps that a region changes.
parameters: {seed: 0, records: null, region: null, resolution: null}
steps:
  covariates: {kind: covariates, resolution: "${resolution}", region: "${region}"}
  sites: {kind: sites, records: "${records}", traits: sla, covariates: "${steps.covariates}"}
  fit: {kind: trait_fit, sites: "${steps.sites}"}
  maps: {kind: trait_maps, fit: "${steps.fit}", covariates: "${steps.covariates}"}
  cases: {kind: case_studies, maps: "${steps.maps}", sites: "${steps.sites}"}
"""
BERING = (60, 68, 170, -160)


@pytest.fixture(scope="module")
def records(data):
    return data / "cases/maps/r400.csv"


@pytest.fixture(scope="module")
def regional(run_job, records, tmp_path_factory):
    (job := tmp_path_factory.mktemp("job") / "job.yaml").write_text(JOB)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summaries, "preview_grid", lambda _: Grid.at(1, region=BERING))
        return run_job(job, records=records, region=BERING, resolution=0.25)


def test_a_region_across_the_date_line_has_the_values_of_the_lazy_globe(regional, records):
    stored = leafscape.open(regional).load()
    assert (stored.sizes["lat"], stored.sizes["lon"]) == (32, 120)
    assert stored["lon"].values[[0, -1]].tolist() == [170.125, 199.875]
    globe = trait_maps(pd.read_csv(records), traits="sla", resolution=0.25)
    assert globe["sla_mean"].chunks and globe.sizes["lon"] == 1440
    assert set(globe.data_vars) == set(stored.data_vars) and "CRU" in globe.attrs["credits"]
    part = globe.sel(lat=stored["lat"], lon=(stored["lon"] + 180) % 360 - 180).compute()
    for name in stored.data_vars:
        np.testing.assert_allclose(stored[name], part[name], rtol=1e-4, atol=1e-5, err_msg=name)
    here, there = (pixel_distribution(each, "sla", 65.1, -163.1) for each in (regional, globe))
    assert here.mean == pytest.approx(there.mean, rel=1e-4)
    with pytest.raises(InputError, match="outside these maps"):
        pixel_distribution(stored, "sla", 0, 0)
    assert "lies outside the maps" in (regional / "cases/left_out.csv").read_text()


def test_fine_maps_are_shown_as_coarser_mixtures(regional):
    fine, shown = leafscape.open(regional), summaries.read_preview(str(regional / "maps"))[0]
    weights = np.cos(np.radians(fine["lat"])) * fine["sla_mean"].notnull()
    total, first, second = (
        (weights * moment).coarsen(lat=4, lon=4).sum().compute()
        for moment in (1, fine["sla_mean"], fine["sla_mean"] ** 2 + fine["sla_sd"] ** 2)
    )
    np.testing.assert_allclose(
        shown["sla_sd"], (second / total - (first / total) ** 2) ** 0.5, 1e-4
    )
    assert "cells of 0.25 degrees" in (regional / "report.html").read_text()


def write_cmip(folder, name, years, values, calendar="360_day", experiment="ssp585", **attrs):
    """A file of the Amon table, in which each month has ``values(year, month)`` everywhere."""
    months = [(year, month) for year in range(years[0], years[1] + 1) for month in range(1, 13)]
    starts = [cftime.datetime(*each, 1, calendar=calendar) for each in [*months, (years[1] + 1, 1)]]
    edges = cftime.date2num(starts, since := "days since 1850-01-01", calendar)
    lat, lon = np.linspace(-90, 90, 10), np.arange(0, 360, 30.0)
    field = np.float32([values(*each) for each in months])[:, None, None] + np.zeros((10, 12), "f4")
    about = {"units": attrs.pop("units", cmip.VARIABLES[name][0]), "cell_methods": "time: mean"}
    time = {"units": since, "calendar": calendar, "bounds": "time_bnds", "axis": "T"}
    dataset = xr.Dataset(
        {
            name: (("time", "lat", "lon"), field, about),
            "time_bnds": (("time", "bnds"), np.column_stack([edges[:-1], edges[1:]])),
            "lat_bnds": (("lat", "bnds"), np.column_stack([lat - 10, lat + 10]).clip(-90, 90)),
        },
        {
            "time": ("time", edges[1:], time),  # stamped at the month's end
            "lat": ("lat", lat, {"units": "degrees_north", "bounds": "lat_bnds"}),
            "lon": ("lon", lon, {"units": "degrees_east"}),
            "height": 2.0,
        },
        {"source_id": "SIMULATED-1", "experiment_id": experiment, "variable_id": name} | attrs,
    )
    folder.mkdir(exist_ok=True)
    path = folder / f"{name}_Amon_{experiment}_{years[0]}01-{years[1]}12.nc"
    dataset.to_netcdf(path, encoding={name: {"_FillValue": 1e20}})
    return str(path)


def drivers(folder):
    return pd.read_csv(folder / "scenario/drivers.csv", index_col="covariate")


def test_a_models_own_change_moves_every_climate_covariate(run_job, regional, tmp_path):
    past, future = tmp_path / "past", tmp_path / "future"
    before = {"calendar": "noleap", "experiment": "historical"}
    write_cmip(
        past, "tas", (1950, 2014), lambda y, m: 270 + m + 9 * (not 1960 < y < 1991), **before
    )
    write_cmip(past, "pr", (1961, 1990), lambda y, m: 1e-5 * m, **before)
    for years in ((2015, 2080), (2081, 2100)):
        write_cmip(future, "tas", years, lambda y, m: 270 + m + 3 * (y > 2070))
    write_cmip(future, "pr", (2071, 2100), lambda y, m: 0.8 * 0.864 * m, units="mm/day")
    (future / "wget.sh").write_text("")
    folder = run_job(
        "map_scenario", maps=regional, climate=future, historical=past, years="2071,2100"
    )
    found = drivers(folder)
    assert "wget.sh" in (folder / "scenario/left_out.csv").read_text()
    assert "from 1961-1990 to 2071-2100" in (folder / "report.html").read_text()
    change, ratio = found["scenario"] - found["baseline"], found["scenario"] / found["baseline"]
    np.testing.assert_allclose(change[["myT", "mxT", "miT", "mTwq"]], 3, atol=1e-3)
    np.testing.assert_allclose(ratio[["pre", "rad", "pH"]], [0.8, 1, 1], rtol=1e-4)
    assert 0.6 < ratio["MI"] < 0.77 and 0.8 < ratio["wet"] < 1 and 10 < change["dg0"] < 50

    plain = map_scenario(regional, warming=3, rainfall=0.8)
    np.testing.assert_allclose(plain["sla_change"], leafscape.open(folder)["sla_change"], atol=2e-3)


def test_monthly_layers_in_cmips_units_are_converted(run_job, regional, data):
    files = {"myT": "tas", "pre": "pr"}
    layers = {
        name: {"file": data / f"cases/maps/{variable}_ssp585.nc", "combine": combine}
        for (name, variable), combine in zip(files.items(), ("mean", "sum"), strict=True)
    }
    found = drivers(folder := run_job("map_scenario", maps=regional, layers=layers))["scenario"]
    assert "the moisture index does not" in (folder / "report.html").read_text()
    assert -20 < found["myT"] < 10 and 100 < found["pre"] < 1500


@pytest.mark.parametrize(
    ("past", "years", "message"),
    [
        ({"name": "pr"}, None, "the same model's past of tas"),
        ({"source_id": "OTHER"}, None, "need one model"),
        ({}, [2071, 2100], "the files have 2 years, from 2099 to 2100"),
        ({"units": "W m-2"}, None, "tas cannot be in W m-2"),
        ({"units": "degC"}, None, "Check its units"),
    ],
)
def test_files_that_do_not_fit_together_are_refused(tmp_path, past, years, message):
    future = write_cmip(tmp_path, "tas", (2099, 2100), lambda *_: 280)
    settings = {"name": "tas", "experiment": "historical"} | past
    historical = write_cmip(tmp_path, years=(1989, 1990), values=lambda *_: 280, **settings)
    with pytest.raises(InputError, match=message):
        cmip.monthly_means(cmip.plan_series([future], [historical], years, Runner())[1], Runner())


def test_by_default_every_year_is_used_and_swapped_runs_are_refused(tmp_path):
    future = [
        write_cmip(tmp_path, "tasmax", (y, y), lambda y, m: y - 1770 + m) for y in (2050, 2060)
    ]
    past = [write_cmip(tmp_path, "tasmax", (2000, 2000), lambda *_: 280, "julian", "historical")]
    means = cmip.monthly_means(cmip.plan_series(future, past, None, Runner())[0], Runner())
    np.testing.assert_allclose(means["tasmax"][:, 100, 7], 11.85 + np.arange(1, 13), atol=1e-3)
    with pytest.raises(InputError, match="swapped"):
        cmip.plan_series(past, future, None, Runner())


def test_two_experiments_are_not_averaged(tmp_path):
    paths = [
        write_cmip(tmp_path, "tas", (2099, 2100), lambda *_: 280, experiment=name)
        for name in ("ssp126", "ssp585")
    ]
    with pytest.raises(InputError, match="give one experiment"):
        cmip.plan_series(paths, paths[:1], None, Runner())


def test_two_variables_must_be_of_one_scenario(tmp_path):
    future, past = (
        [
            write_cmip(tmp_path, name, (2000, 2000), lambda *_: 280, experiment=experiment)
            for name, experiment in zip(("tasmin", "tasmax"), experiments, strict=True)
        ]
        for experiments in (("ssp126", "ssp585"), ("historical", "historical"))
    )
    with pytest.raises(InputError, match="are of ssp126 and ssp585"):
        cmip.plan_series(future, past, None, Runner())


def test_one_folder_may_hold_both_runs(tmp_path):
    write_cmip(tmp_path, "tas", (2099, 2100), lambda *_: 283)
    write_cmip(tmp_path, "tas", (2013, 2014), lambda *_: 280, experiment="historical")
    runs = cmip.plan_series([str(tmp_path)], [str(tmp_path)], None, runner := Runner())
    assert [cmip.years_of(run).tolist() for run in runs] == [[2099, 2100], [2013, 2014]]
    assert len(runner.left_out()) == 2


@pytest.mark.parametrize("calendar", ["noleap", "standard"])
def test_daily_values_may_come_as_a_decoded_dataset(calendar):
    days = xr.date_range("2099-01-01T12", periods=365, calendar=calendar)
    coords = {"time": days, "lat": [-45.0, 45.0], "lon": [60.0, 180.0, 300.0]}
    tas = xr.DataArray(273.15 + np.add.outer(np.array(days.month), np.zeros((2, 3))), coords)
    given = [tas.to_dataset(name="tas").chunk(time=100)]
    means = cmip.monthly_means(cmip.plan_series(given, given, None, Runner())[0], Runner())
    np.testing.assert_allclose(means["tas"][:, 100, 7], np.arange(1, 13), atol=1e-3)


def test_decoded_datasets_give_the_change_of_their_files(regional, tmp_path):
    paths = {
        "climate": write_cmip(tmp_path, "tas", (2100, 2100), lambda y, m: 280 + m),
        "historical": write_cmip(
            tmp_path, "tas", (1990, 1990), lambda *_: 280, "noleap", "historical"
        ),
    }
    opened = {name: xr.load_dataset(path) for name, path in paths.items()}
    one, other = (map_scenario(regional, **given)["sla_change"] for given in (paths, opened))
    assert abs(one).max() > 0.01
    np.testing.assert_array_equal(one, other)


def test_saved_maps_of_one_trait_give_distributions_but_no_ensemble(regional, tmp_path):
    leafscape.open(regional).drop_encoding().to_netcdf(tmp_path / "maps.nc")
    saved = xr.load_dataset(tmp_path / "maps.nc")
    here, there = (pixel_distribution(each, "sla", 65.1, -163.1) for each in (regional, saved))
    assert here.mean == there.mean
    with pytest.raises(InputError, match="does not hold their fit"):
        map_ensemble(saved)


def test_a_region_at_sea_is_refused_however_fine(records):
    with pytest.raises(InputError, match=r"no cover\. Check `region`"):
        trait_maps(records, resolution=0.01, region=(-40, -34, -140, -134))
