import numpy as np
import pandas as pd
import pytest
import xarray as xr
from input_samples import write_csv

from leafscape.errors import InputError
from leafscape.maps.covariates.store import open_covariates
from leafscape.maps.sites import Sites, read_sites
from leafscape.maps.sites.join import join_sites
from leafscape.maps.sites.kernels.screening import screen

SIGNED = {"score": {"distribution": "normal"}}


@pytest.fixture(scope="module")
def world(run_step):
    return run_step(
        "simulate_map_inputs", resolution=2, sites=500, range_km=5000, declared_traits=SIGNED
    )


@pytest.fixture(scope="module")
def coast(world):
    """A land cell near the equator with sea to its east: its latitude and its eastern edge."""
    land = open_covariates(world).dataset["vegetated"].sel(lat=slice(-20, 20)) > 0
    open_sea = ~land.rolling(lat=3, lon=2, center=True).max().fillna(1).astype(bool)
    row, column = np.argwhere((land & open_sea.shift(lon=-2, fill_value=False)).values)[0]
    return float(land.lat[row]), float(land.lon[column]) + 1


def test_the_papers_table_keeps_its_covariates_labels_and_cells(data, run_step):
    table = pd.read_csv(data / "traits/agg_try30_pred6.csv").dropna(subset="lpm")
    sites = read_sites(run_step("sites", split="paper"))
    records = sites.of("leaf_p")
    assert sites.from_table and len(sites.covariate_names) == 17
    np.testing.assert_allclose(records.y, np.log(table["lpm"]), atol=1e-12)
    np.testing.assert_allclose(records.covariates, table[["myT", "rad", "MI", "pH", "cly"]])
    np.testing.assert_array_equal(records.cell, table["dists"])
    assert sites.dataset.sizes["record"] == 9391 and (sites.dataset["lon"] == 70.27).sum() == 6
    np.testing.assert_array_equal(records.pft + 1, table["PFTs"].str[3:].astype(int))


def test_a_table_with_no_covariates_or_pfts_is_joined_to_the_public_grids(data, run_step, tmp_path):
    rows = [
        ("Pinus sylvestris", 48.6, 2.3, 5),
        ("Pinus_sylvestris", 62.1, 129.7, 4),
        ("x", 48.6, 2.3, 9),
    ]
    table = write_csv(tmp_path / "r.csv", rows, "species,lat,lon,sla")
    records = read_sites(folder := run_step("sites", records=table)).of("sla")
    species = pd.read_csv(folder / "species.csv", keep_default_na=False)
    assert species[["leaf_type", "rule"]].values.tolist() == [["needleleaf", "species"], ["", ""]]
    assert records.pft.tolist() == [0, 1, -1] and records.species.tolist() == [0, 0, 1]
    assert records.covariates[:2, 0] == pytest.approx([10.7, -10], abs=1)


def test_simulated_records_scatter_about_their_stored_truth(world, run_step):
    sites = read_sites(run_step("sites", records=world, covariates=world, declared_traits=SIGNED))
    truth = xr.open_zarr(world / "truth.zarr", chunks=None).load()
    for trait, prefix in (("sla", "sla_log"), ("score", "score_pft")):
        records = sites.of(trait)
        at = {"lat": records.lat, "lon": records.lon, "pft": records.pft + 1}
        mean = truth[f"{prefix}_mean"].sel(
            {k: xr.DataArray(v) for k, v in at.items()}, method="nearest"
        )
        assert len(records) == 3000
        assert np.std(records.y - mean.values) == pytest.approx(
            truth[f"{prefix}_sd"].values[0], rel=0.05
        )
    assert (sites.of("score").value < 0).any()


def test_coastal_sites_snap_and_every_other_row_is_listed(world, coast, run_step, tmp_path):
    lat, edge = coast
    rows = [
        ("ashore", lat, edge - 0.5, 14, 10, 20),
        ("offshore", lat, edge + 0.3, 14, 10, 20),
        ("at sea", lat, edge + 0.6, 14, 10, 20),
        ("nowhere", None, None, 14, 10, 20),
        ("empty", lat, edge - 0.5, 14, None, None),
        ("half", lat, edge - 0.5, "unknown", 0, 20),
    ]
    table = write_csv(tmp_path / "r.csv", rows, "species,lat,lon,pft,sla,leaf_n")
    folder = run_step("sites", records=table, covariates=world)
    records = read_sites(folder).of("leaf_n")
    assert records.pft.tolist() == [13, 13, -1]
    np.testing.assert_array_equal(records.covariates[0], records.covariates[1])
    assert pd.read_csv(folder / "left_out.csv").set_index("item")["reason"].to_dict() == {
        "line 4": "no land cell with covariates within 50 km",
        "line 5": "no coordinates",
        "line 6": "no value of sla or leaf_n",
        "line 7": "one value: sla is outside 0.5 to 200 m2 kg-1",
    }
    assert pd.read_csv(folder / "accounting.csv")["rows"].tolist() == [3, 1, 1, 1]


def test_predicted_records_keep_their_errors_and_stay_apart(world, coast, run_step, tmp_path):
    place = ("Zea mays", coast[0], coast[1] - 1, 14)
    lab = write_csv(tmp_path / "lab.csv", [(*place, 10), (*place, 14)], "species,lat,lon,pft,sla")
    rows = [(*place, 20, 0.3, 0.1, "a"), (*place, 30, 0.4, 0.1, "a"), (*place, 40, 0.2, 0.2, "b")]
    columns = "species,lat,lon,pft,sla,sla_error,sla_bias,calibration,sla_site_error"
    rows = [(*row, 0.05) for row in rows]
    predicted = write_csv(tmp_path / "predicted.csv", rows, columns)
    sites = read_sites(run_step("sites", records=[lab, predicted], covariates=world))
    records = sites.of("sla")
    assert records.value.tolist() == [12, 25, 40]
    assert records.error == pytest.approx([0, 0.25, 0.2])
    assert sites.dataset["sla_site_error"].values == pytest.approx([0, 0.05, 0.05])
    assert records.bias == pytest.approx([0, 0.1, 0.2])
    assert records.calibration.tolist() == [-1, 0, 1] and sites.calibration_names == ["a", "b"]


def test_screening_passes_over_repeats_and_constants():
    first, second, noise = np.random.default_rng(0).normal(size=(3, 500))
    covariates = np.column_stack([second, first + 0.3 * noise, first, np.full(500, 0.1)])
    kept, matrix = screen(covariates, 2 * first + second)
    assert kept == [2, 0]
    np.testing.assert_allclose(matrix[:3, :3], np.corrcoef(covariates[:, :3].T))


def test_screened_predictors_are_chosen_on_the_training_rows_alone(world, run_step):
    sites = read_sites(run_step("sites", records=world, covariates=world, predictors="screened"))
    training = np.arange(3000) < 120
    before = sites.of("sla", training=training).predictors
    sites.dataset["sla"][120:] = np.exp(sites.dataset["covariate_value"][120:, 4] / 10)
    assert sites.of("sla", training=training).predictors == before
    assert sites.of("sla").predictors[0] == "cly" != before[0]


@pytest.mark.parametrize(
    ("settings", "pft", "message"),
    [
        ({}, "liana", "line 2: 'liana' is not a PFT"),
        ({"traits": "leaf_p"}, 1, "no values of leaf_p"),
        ({"traits": "height"}, 1, "'height' is not known.*declared_traits"),
        ({"predictors": "myT,depth"}, 1, "grids have no depth"),
        ({"units": {"sal": "cm2/g"}}, 1, "'sal' is none of"),
        ({"pfts": ["wood"]}, 1, "another scheme"),
    ],
)
def test_bad_records_are_refused(world, run_step, tmp_path, settings, pft, message):
    table = write_csv(tmp_path / "r.csv", [("a", 1, 2, pft, 9)], "species,lat,lon,pft,sla")
    with pytest.raises(InputError, match=message):
        run_step("sites", records=table, covariates=world, **settings)


def test_the_function_gives_the_steps_records_from_a_dataframe(world, run_step):
    frame = pd.read_parquet(world / "records.parquet")
    settings = {"declared_traits": SIGNED, "cell_size": 2, "skip_checks": "values"}
    stored = read_sites(run_step("sites", records=world, covariates=world, **settings)).dataset
    made = join_sites(frame, open_covariates(world).dataset, **settings)
    xr.testing.assert_equal(made.drop_vars("source_name"), stored.drop_vars("source_name"))
    assert Sites(made).source_names == ["the DataFrame"] and made.attrs["left_out"] == "[]"
    cover = open_covariates(world).dataset["pft_fraction"]
    at_sites = cover.sel(lat=made["lat"], lon=made["lon"], method="nearest")
    np.testing.assert_array_equal(made["pft_fraction"], at_sites.T)


@pytest.mark.parametrize(
    ("settings", "values"),
    [({}, [11, 14]), ({"average": False}, [10, 12, 14]), ({"max_distance_km": 5}, [11])],
)
def test_averaging_and_the_reach_of_the_coast_are_settings(world, coast, settings, values):
    frame = pd.DataFrame({"lon": coast[1] + np.array([-1, -1, 0.3]), "sla": [10, 12, 14]})
    frame = frame.assign(species="a", lat=coast[0], pft=14)
    assert join_sites(frame, world, **settings)["sla"].values.tolist() == values


def test_a_label_keeps_its_zone_only_if_asked(world, coast):
    frame = pd.DataFrame({"lat": [coast[0]], "lon": coast[1] - 1, "sla": 12, "pft": 8})
    assert join_sites(frame, world, rezone=False)["pft"].item() == 7
    assert join_sites(frame, world)["pft"].item() in (5, 6)


def test_the_function_refuses_in_the_commands_words():
    with pytest.raises(InputError, match="cell_sise: unknown setting; did you mean 'cell_size'"):
        join_sites(cell_sise=1)
    with pytest.raises(InputError, match="the DataFrame: no column 'lat'"):
        join_sites(pd.DataFrame({"sla": [9.0]}))
