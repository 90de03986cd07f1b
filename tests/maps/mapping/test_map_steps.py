import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client
from scipy import stats

import leafscape
from fuzzing import assert_survives_damage, damaged
from leafscape.errors import InputError
from leafscape.maps.covariates.store import open_covariates
from leafscape.maps.distributions import pixel_distribution, region_distribution
from leafscape.maps.mapping.tiles import tile_points
from leafscape.maps.models.fit_store import read_fit
from leafscape.maps.models.holdout import read_holdout
from leafscape.maps.models.nngp import regression
from leafscape.maps.traits import BUILT_IN_TRAITS

TRAITS = {
    "traits": ["sla", "shape"],
    "declared_traits": {"shape": {"units": "1", "distribution": "normal"}},
}


@pytest.fixture(scope="module")
def world(run_step):
    return run_step("simulate_map_inputs", resolution=6, sites=200, **TRAITS)


@pytest.fixture(scope="module")
def join(run_step, world):
    def sites_of(records, **settings):
        return run_step(
            "sites", records=records, covariates=world, **{"cell_size": 6} | TRAITS | settings
        )

    return sites_of


@pytest.fixture(scope="module")
def sites(join, world):
    return join(world)


@pytest.fixture(scope="module")
def fitted(run_step, sites):
    return run_step("trait_fit", sites=sites, model="spatial_narrow", range_km=[300, 6000])


@pytest.fixture(scope="module")
def mapped(run_step, fitted, world):
    return run_step("trait_maps", fit=fitted, covariates=world)


@pytest.fixture(scope="module")
def maps(mapped):
    return xr.open_zarr(mapped / "maps.zarr").astype(float).load()


@pytest.fixture(scope="module")
def records(world):
    return pd.read_parquet(world / "records.parquet")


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


def test_tiles_equal_one_prediction_of_the_whole_globe(maps, fitted, world):
    fit = read_fit(str(fitted))
    globe = open_covariates(str(world)).tile(slice(None), slice(None), fit.predictors)
    whole = fit.predict(tile_points(globe)).traits["sla"].mean
    np.testing.assert_allclose(maps["sla_log_mean"].values[:, globe.mask].T, whole, rtol=1e-6)


def test_a_damaged_fit_gets_a_clear_error(fitted, tmp_path):
    copy = shutil.copytree(fitted / "fit.zarr", tmp_path / "fit.zarr")
    chunk = copy / "models" / "c" / "0"
    for content in damaged(chunk.read_bytes(), count=5):
        chunk.write_bytes(content)
        with pytest.raises(InputError, match=r"damaged|missing"):
            read_fit(str(copy))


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


def test_shards_and_workers_do_not_change_the_fit(run_step, sites, world, tmp_path):
    def predictions(folder):
        fit = read_fit(str(folder))
        tile = open_covariates(str(world)).tile(slice(None), slice(None), fit.predictors)
        found = fit.predict(tile_points(tile)).traits["sla"]
        summary = pd.read_csv(folder / "posterior.csv").select_dtypes("number")
        return np.append([found.mean, found.mean_variance, found.within_variance], summary)

    settings = {"sites": sites, "model": "spatial_free", "range_km": [300, 6000]}
    results, local = [], {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(n_workers=1, processes=True, set_as_default=False, **local) as client:
        for workers in (1, 2):
            client.cluster.scale(workers)
            client.wait_for_workers(workers)
            for shards in (1, 4, 16):
                output = tmp_path / f"{workers}-{shards}"
                folder = leafscape.run_step("trait_fit", output, client, shards=shards, **settings)
                results.append(predictions(folder))
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], rtol=1e-8, atol=1e-8)


def test_a_fit_is_reused_when_only_other_traits_change(
    run_step, join, records, sites, tmp_path, monkeypatch
):
    output = tmp_path / "out"
    run_step("trait_fit", output, sites=sites, model="linear_free")
    records.assign(shape=records["shape"] + 1).to_parquet(tmp_path / "changed.parquet")
    changed, refitted, real = join(tmp_path / "changed.parquet"), [], regression.fit_field
    monkeypatch.setattr(
        regression, "fit_field", lambda *given: refitted.append(given[0]) or real(*given)
    )
    run_step("trait_fit", output, sites=changed, model="linear_free")
    assert refitted == ["shape, all plants"]


def test_records_of_unknown_pft_and_scarce_traits_are_listed(run_step, join, records, tmp_path):
    sparse = records.astype({"pft": str}).assign(shape=records["shape"].where(records.index < 3))
    sparse.loc[10:16, "pft"] = "unknown"
    sparse.to_csv(tmp_path / "sparse.csv", index=False)
    sites = join(tmp_path / "sparse.csv")
    narrow, free = (
        run_step("trait_fit", sites=sites, model=f"linear_{k}") for k in ("narrow", "free")
    )
    reasons = pd.read_csv(narrow / "left_out.csv")["reason"]
    assert reasons.str.contains("needs a PFT").sum() == 7
    assert reasons.str.contains("not mapped: 3 records").sum() == 1
    assert len(read_fit(str(free)).data) == len(read_fit(str(narrow)).data) + 7


def test_blocks_score_every_record_once_and_never_see_it(run_step, join, records, sites, tmp_path):
    models = ["linear_narrow", "random_forest"]
    first = run_step("map_validation", sites=sites, models=models, folds=2)
    scores, held_out = (
        pd.read_csv(first / "scores.csv"),
        pd.read_parquet(first / "held_out.parquet"),
    )
    assert len(scores) == 2 * 2 * 6
    assert set(scores["split"]) == {"blocks"}
    assert scores.query("metric == 'coverage'")["value"].between(0.9, 0.99).all()
    assert set(held_out.groupby(["target", "model"]).size()) == {len(records)}

    hidden = records["lat"].isin(held_out.query("fold == 1")["lat"])
    records.assign(sla=records["sla"] * np.where(hidden, 2, 1)).to_parquet(tmp_path / "r.parquet")
    doubled = join(tmp_path / "r.parquet", traits=["sla"])
    second = run_step("map_validation", sites=doubled, models=models, folds=2)
    chosen = "fold == 1 and target == 'sla'"
    again = pd.read_parquet(second / "held_out.parquet").query(chosen)
    np.testing.assert_allclose(again["predicted"], held_out.query(chosen)["predicted"])


def test_a_holdout_file_names_the_cells_for_each_trait(run_step, sites, records, tmp_path):
    places = records.drop_duplicates("lat")[["lat", "lon"]][:12]
    places.assign(trait="SLA").to_csv(tmp_path / "cells.csv", index=False, sep=";")
    folder = run_step(
        "map_validation", sites=sites, models="linear_free", holdout=tmp_path / "cells.csv"
    )
    held_out = pd.read_parquet(folder / "held_out.parquet")
    assert set(places["lat"]) <= set(held_out["lat"])
    assert len(held_out) < len(records) / 5
    assert list(pd.read_csv(folder / "left_out.csv")["item"]) == ["scores of linear_free for shape"]


def test_regional_records_get_smaller_blocks_and_a_warning(
    run_step, join, world, records, tmp_path
):
    steps = np.arange(36)
    region = records[:36].assign(
        lat=records["lat"][0] + steps % 6 / 2 - 1, lon=records["lon"][0] + steps // 6 / 2 - 1
    )
    region.to_parquet(tmp_path / "region.parquet")
    sites = join(tmp_path / "region.parquet", cell_size=0.5, traits=["sla"], max_distance_km=300)
    folder = run_step("map_validation", sites=sites, models="linear_free")
    held_out = pd.read_parquet(folder / "held_out.parquet")
    assert (len(held_out), held_out["fold"].nunique()) == (36, 5)
    assert "rest on under 50 records" in (folder.parent / "report.html").read_text()
    fit = run_step("trait_fit", sites=sites, model="categorical_free")
    maps = run_step("trait_maps", fit=fit, covariates=world)
    assert "km from any record" in (maps.parent / "report.html").read_text()


def test_a_few_known_pfts_do_not_stand_for_all_records(run_step, join, world, records, tmp_path):
    few = records.assign(pft=records["pft"].astype(str).where(records.index % 50 == 0, "unknown"))
    few.assign(shape=few["shape"].where(few["pft"] == "unknown")).to_parquet(tmp_path / "f.parquet")
    sites = join(tmp_path / "f.parquet")
    folder = run_step("map_validation", sites=sites, models="linear_free,linear_broad", folds=2)
    counts = pd.read_parquet(folder / "held_out.parquet").groupby(["target", "model"]).size()
    assert counts["sla", "linear_free"] == len(records)
    assert "needs PFTs" in (folder / "left_out.csv").read_text()
    assert "scored on different records" in (folder.parent / "report.html").read_text()
    fit = run_step("trait_fit", sites=sites, model="categorical_broad")
    maps = run_step("trait_maps", fit=fit, covariates=world)
    assert "records have no PFT" in (maps.parent / "report.html").read_text()


def test_a_holdout_file_takes_the_coordinates_that_records_do(tmp_path):
    (tmp_path / "cells.csv").write_text("cell,decimalLatitude,Longitude (W)\n7,45°30'S,70.25\n")
    found = read_holdout(str(tmp_path / "cells.csv"), [BUILT_IN_TRAITS["sla"]])
    assert not found.by_number
    assert found.cells["sla"].tolist() == [[-45.5, -70.25]]


def test_one_cell_is_fitted_and_its_validation_skipped(run_step, join, records, tmp_path):
    records[:6].to_parquet(tmp_path / "one.parquet")
    folder = run_step("map_validation", sites=join(tmp_path / "one.parquet"), split="random")
    assert pd.read_csv(folder / "scores.csv").empty
    assert "too few cells" in (folder.parent / "report.html").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": "paper"}, "no `dists` column"),
        ({"models": "spatial"}, "no model 'spatial'"),
        ({"range_km": "500,20"}, "shortest,longest"),
    ],
)
def test_wrong_settings_are_refused(run_step, sites, settings, message):
    with pytest.raises(InputError, match=message):
        run_step("map_validation", sites=sites, **settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trait,dists\nsla,3\nslaa,4\n", "line 3: 'slaa' is not one of"),
        ("dists\n3\n4.5\n", "line 3: need a whole cell number"),
        ("lat,lon\n120,10\n", "line 2: need a latitude"),
        ("a,b\n1,2\n", "need a column `dists`"),
        ("trait,dists\nlnm,3\n", "lists no cell for sla"),
    ],
)
def test_a_wrong_holdout_file_gets_a_clear_error(tmp_path, text, message):
    (tmp_path / "cells.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_holdout(str(tmp_path / "cells.csv"), [BUILT_IN_TRAITS["sla"]])


def test_the_holdout_reader_survives_damage(tmp_path):
    (tmp_path / "cells.csv").write_text("trait,dists\n" + "sla,282\nlnm,304\n" * 20)
    traits = list(BUILT_IN_TRAITS.values())
    assert_survives_damage(lambda path: read_holdout(path, traits), tmp_path / "cells.csv")
