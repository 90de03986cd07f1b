# ruff: noqa: F401, F811
"""Maps of one of the paper's models, on a simulated world."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from simulated_sites import join, records, sites, world

import leafscape
from leafscape.errors import InputError
from leafscape.maps.covariates.store import open_covariates
from leafscape.maps.distributions import pixel_distribution, region_distribution
from leafscape.maps.mapping.tiles import tile_points
from leafscape.maps.models.fit_store import read_fit


@pytest.fixture(scope="module")
def fitted(run_step, sites):
    return run_step("trait_fit", sites=sites, model="spatial_narrow", range_km=[300, 6000])


@pytest.fixture(scope="module")
def mapped(run_step, fitted, world):
    return run_step("trait_maps", fit=fitted, covariates=world)


@pytest.fixture(scope="module")
def maps(mapped):
    return xr.open_zarr(mapped / "maps.zarr").astype(float).load()


def test_summaries_are_the_mixture_of_the_stored_distributions(maps, world):
    land = open_covariates(str(world)).dataset["vegetated"].values > 0
    weights = np.nan_to_num(maps["pft_fraction"].values[:, land])
    np.testing.assert_allclose(weights.sum(axis=0), 1, atol=1e-6)
    for trait, scale in (("sla", "log"), ("shape", "pft")):
        np.testing.assert_array_equal(maps[f"{trait}_mean"].notnull(), land)
        mean, sd = (maps[f"{trait}_{scale}_{part}"].values[:, land] for part in ("mean", "sd"))
        law = stats.lognorm(sd, scale=np.exp(mean)) if scale == "log" else stats.norm(mean, sd)
        first = np.nansum(weights * law.mean(), axis=0)
        second = np.nansum(weights * (law.var() + law.mean() ** 2), axis=0)
        np.testing.assert_allclose(maps[f"{trait}_mean"].values[land], first, 1e-6, 1e-7)
        np.testing.assert_allclose(maps[f"{trait}_sd"].values[land] ** 2, second - first**2, 1e-5)
        for level in maps["quantile"].values:
            value = maps[f"{trait}_quantile"].sel(quantile=level).values[land]
            np.testing.assert_allclose(
                np.nansum(weights * law.cdf(value), axis=0), level, atol=1e-6
            )
        parts = maps[f"{trait}_diversity_sd"] ** 2 + maps[f"{trait}_mean_se"] ** 2
        np.testing.assert_allclose(parts, maps[f"{trait}_sd"] ** 2, rtol=1e-5)


def test_the_tiles_with_most_land_are_mapped_first(run_step):
    source = open_covariates(str(run_step("simulate_map_inputs", resolution=1, sites=50)))
    windows = source.busiest_first()
    assert sorted(windows) == source.grid.tiles()
    cells = [source.dataset["vegetated"].values[window].sum() for window in windows]
    assert len(cells) == 6 and min(cells[:3]) > max(cells[3:])


def test_tiles_equal_one_prediction_of_the_whole_globe(maps, fitted, world):
    fit = read_fit(str(fitted))
    globe = open_covariates(str(world)).tile(slice(None), slice(None), fit.predictors)
    whole = fit.predict(tile_points(globe)).traits["sla"].mean
    np.testing.assert_allclose(maps["sla_log_mean"].values[:, globe.mask].T, whole, rtol=1e-6)


def test_every_pft_has_a_mean_on_all_land(maps, fitted, world):
    fit = read_fit(str(fitted))
    globe = open_covariates(str(world)).tile(slice(None), slice(None), fit.predictors)
    points = tile_points(globe)
    points.cover[:] = 1 / 14
    found = fit.predict(points).traits["sla"]
    expected = np.exp(found.mean + (found.mean_variance + found.within_variance) / 2)
    potential, present = maps["sla_potential_log_mean"], maps["pft_fraction"] > 0
    np.testing.assert_array_equal(potential.where(present), maps["sla_log_mean"])
    sd = maps["sla_log_sd"].fillna(maps["sla_potential_log_sd"])
    np.testing.assert_allclose(
        np.exp(potential + sd**2 / 2).values[:, globe.mask].T, expected, 1e-5
    )
    assert potential.notnull().sum() == 14 * globe.mask.sum()


def test_the_tables_of_means_are_those_of_the_maps(maps, mapped):
    by_pft, by_biome = (pd.read_csv(mapped / f"means_by_{by}.csv") for by in ("pft", "biome"))
    area = (maps["vegetated_fraction"] * np.cos(np.radians(maps["lat"]))).fillna(0)
    plants = np.exp(maps["sla_log_mean"] + maps["sla_log_sd"] ** 2 / 2)
    expected = plants.weighted(area * maps["pft_fraction"].fillna(0)).mean(["lat", "lon"])
    np.testing.assert_allclose(by_pft["sla_mean"], expected.dropna("pft"), rtol=1e-5)
    overall = np.average(by_biome["shape_mean"], weights=by_biome["million_km2"])
    assert overall == pytest.approx(maps["shape_mean"].weighted(area).mean().item(), abs=1e-5)
    assert by_biome["million_km2"].sum() == pytest.approx(by_pft["million_km2"].sum())
    assert len(by_biome) > 3
    named = leafscape.open(mapped)["sla_log_mean"].sel(pft="c4_grass")
    np.testing.assert_array_equal(named, maps["sla_log_mean"].sel(pft=14))


def test_records_reduce_uncertainty_where_they_are(maps, records):
    at = {axis: xr.DataArray(records[axis].to_numpy()) for axis in ("lat", "lon")}
    reduction = maps["sla_sd_reduction"]
    assert reduction.sel(at, method="nearest").mean() > 1.3 * reduction.mean() > 0


def test_pixel_and_region_distributions_agree_with_the_maps(maps, mapped, records):
    lat, lon = records.loc[0, ["lat", "lon"]]
    pixel, cell = (
        pixel_distribution(mapped, "sla", lat, lon + 360),
        maps.sel(lat=lat, lon=lon, method="nearest"),
    )
    assert (pixel.mean, pixel.sd) == pytest.approx((cell["sla_mean"].item(), cell["sla_sd"].item()))
    np.testing.assert_allclose(pixel.quantile(maps["quantile"]), cell["sla_quantile"], rtol=1e-5)
    pacific = maps.where(abs(maps["lon"]) > 100)
    area = (pacific["vegetated_fraction"] * np.cos(np.radians(maps["lat"]))).fillna(0)
    region = region_distribution(mapped, "sla", south=-90, north=90, west=100, east=-100)
    assert region.mean == pytest.approx(pacific["sla_mean"].weighted(area).mean().item())
    sea = maps["sla_mean"].to_series().pipe(lambda means: means[means.isna()]).index[0]
    with pytest.raises(InputError, match="not vegetated"):
        pixel_distribution(maps, "sla", *sea)


def test_case_studies_score_regions_with_records_and_skip_the_rest(run_step, mapped, sites):
    regions = {"<b>World $x^": {"south": -90, "north": 90, "west": -180, "east": 180}}
    regions["Pole"] = {"south": 89.9, "north": 90, "west": 0, "east": 1}
    folder = run_step("case_studies", maps=mapped, sites=sites, regions=regions)
    table = pd.read_csv(folder / "case_studies.csv")
    assert len(table) == 4
    assert (table["ks"] < 0.1).all()
    page = (folder.parent / "report.html").read_text()
    assert "sla in Pole (0)" in page
    assert "<b>World" not in page


def test_the_summary_warns_of_regional_records_and_of_those_with_no_pft(
    run_step, join, world, records, tmp_path
):
    region = records[:36].assign(lat=records["lat"][0], lon=records["lon"][0])
    region["pft"] = region["pft"].astype(str).where(region.index < 12, "unknown")
    region["species"] = [f"Simulata species{number}" for number in range(36)]
    region.to_parquet(tmp_path / "region.parquet")
    sites = join(tmp_path / "region.parquet", traits=["sla"])
    fit = run_step("trait_fit", sites=sites, model="categorical_broad")
    maps = run_step("trait_maps", fit=fit, covariates=world, quantiles=[0.9, 0.1])
    page = (maps.parent / "report.html").read_text()
    assert "Most of the mapped area lies over 2,000 km" in page
    assert "24 of 36 records have no PFT" in page
    assert "did not score these maps" in page
    assert leafscape.open(maps)["quantile"].values.tolist() == [0.1, 0.9]
