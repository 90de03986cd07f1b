import numpy as np
import pandas as pd
import pytest
import xarray as xr

from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.io.stores import open_store

JOB = """
description: A small simulated world, mapped.
steps:
  world: {kind: simulate_map_inputs, resolution: 5, sites: 120, traits: [sla, leaf_n]}
  sites: {kind: sites, records: "${steps.world}", covariates: "${steps.world}", cell_size: 5}
  fit: {kind: trait_fit, sites: "${steps.sites}", model: linear_narrow}
  maps: {kind: trait_maps, fit: "${steps.fit}", covariates: "${steps.world}"}
"""


@pytest.fixture(scope="module")
def mapped(run_job, tmp_path_factory):
    path = tmp_path_factory.mktemp("independent") / "job.yaml"
    path.write_text(JOB)
    return run_job(str(path))


@pytest.fixture(scope="module")
def maps(mapped):
    return open_store(str(mapped), "maps").load()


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
