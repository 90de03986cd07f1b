# ruff: noqa: F401, F811
import numpy as np
import pandas as pd
import pytest
from simulated_sites import join, records, sites, world
from sklearn.metrics import r2_score

from fuzzing import assert_survives_damage
from leafscape.engine.runner import Runner
from leafscape.errors import InputError
from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.interface import FitOptions
from leafscape.maps.models.training import data_for, training_data
from leafscape.maps.sites import Sites, read_sites
from leafscape.maps.traits import BUILT_IN_TRAITS
from leafscape.maps.validation import cross_validation
from leafscape.maps.validation.evaluation import forecast
from leafscape.maps.validation.splits import block_folds, random_cells, read_holdout, split_sites


@pytest.fixture(scope="module")
def validated(run_step, sites):
    return run_step("map_validation", sites=sites, models="pooled,random_forest", folds=2)


def test_blocks_score_every_record_once(validated, records):
    scores = pd.read_csv(validated / "scores.csv")
    held_out = pd.read_parquet(validated / "held_out.parquet")
    assert len(scores) == 2 * 2 * 7
    assert set(scores["split"]) == {"blocks"}
    assert scores.query("metric == 'coverage'")["value"].between(0.9, 0.99).all()
    assert set(held_out.groupby(["target", "model"]).size()) == {len(records)}


def test_cell_means_and_errors_by_class_follow_from_the_predictions(validated):
    chosen = "target == 'sla' and model == 'pooled'"
    rows = pd.read_parquet(validated / "held_out.parquet").query(chosen)
    scores = pd.read_csv(validated / "scores.csv").query(chosen).set_index("metric")["value"]
    cells = rows.groupby("cell")[["observed", "predicted"]].mean()
    assert scores["cell_r2"] == pytest.approx(r2_score(cells["observed"], cells["predicted"]))
    for stem, column in ("pft", "pft_name"), ("source", "source"):
        table = pd.read_csv(validated / f"error_by_{stem}.csv").query(chosen).set_index(column)
        bias = (rows["predicted"] - rows["observed"]).groupby(rows[column]).mean()
        np.testing.assert_allclose(table["bias"], bias[table.index])
        assert table["records"].sum() == len(rows)
    assert "Errors by PFT and by source" in (validated.parent / "report.html").read_text()


@pytest.mark.parametrize("model", ["pooled", "random_forest", "spatial_broad", "categorical_broad"])
@pytest.mark.parametrize("screened", [False, True])
def test_no_held_out_value_reaches_its_own_prediction(sites, model, screened, monkeypatch):
    # The screened case also takes the path of large data, where each fit is sharded.
    monkeypatch.setattr(cross_validation, "MOST_RECORDS_IN_ONE_TASK", 10**9 * (not screened))
    clean = read_sites(str(sites)).dataset.assign_attrs(screened=screened)
    hidden = split_sites(Sites(clean), "blocks", 0, 3)[0]["sla"] == 0
    folds = dict.fromkeys(["sla", "shape"], np.where(hidden, 0, -1))
    noise = np.exp(
        3 * hidden * clean["covariate_value"][:, -1] / clean["covariate_value"][:, -1].max()
    )
    spoiled = clean.assign(sla=clean["sla"] * noise.values, shape=clean["shape"] - noise.values + 1)
    options = FitOptions(effective_draws=20)
    one, other = (
        cross_validation.predict_held_out(Sites(each), [model], folds, options, Runner())
        for each in (clean, spoiled)
    )
    assert (one["observed"] != other["observed"]).all()
    columns = ["predicted", "lower", "upper", "pseudo_r2"]
    pd.testing.assert_frame_equal(one[columns], other[columns], rtol=1e-12)


def test_splits_keep_cells_and_blocks_whole_and_follow_the_seed():
    rng = np.random.default_rng(0)
    cell = rng.integers(1000, size=4000)
    lat, lon = rng.uniform(-60, 80, 1000)[cell], rng.uniform(-180, 180, 1000)[cell]
    hidden = pd.Series(random_cells(lat, cell, rng) == 0).groupby(cell).mean()
    assert set(hidden) == {0, 1}
    assert hidden.mean() == pytest.approx(0.15, abs=0.002)
    first, second = (block_folds(lat, lon, np.random.default_rng(seed)) for seed in (1, 2))
    assert np.ptp(np.bincount(first)) < 100
    assert (first != second).mean() > 0.5
    np.testing.assert_array_equal(first, block_folds(lat, lon % 360, np.random.default_rng(1)))


def test_the_side_of_the_blocks_can_be_set(run_step, sites):
    settings = {"sites": sites, "models": "categorical_free", "block_degrees": 180, "folds": 6}
    held_out = pd.read_parquet(run_step("map_validation", **settings) / "held_out.parquet")
    assert held_out["fold"].nunique() <= 4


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


def test_regional_records_get_smaller_blocks_and_a_warning(run_step, join, records, tmp_path):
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


def test_a_few_known_pfts_do_not_stand_for_all_records(run_step, join, records, tmp_path):
    few = records.assign(pft=records["pft"].astype(str).where(records.index % 50 == 0, "unknown"))
    few.assign(shape=few["shape"].where(few["pft"] == "unknown")).to_parquet(tmp_path / "f.parquet")
    sites = join(tmp_path / "f.parquet")
    folder = run_step("map_validation", sites=sites, models="linear_free,linear_broad", folds=2)
    counts = pd.read_parquet(folder / "held_out.parquet").groupby(["target", "model"]).size()
    assert counts["sla", "linear_free"] == len(records)
    assert "needs PFTs" in (folder / "left_out.csv").read_text()
    assert "scored on different records" in (folder.parent / "report.html").read_text()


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


@pytest.mark.parametrize("spacing", [1, 2])  # with 2, every other fold is empty
def test_pseudo_r2_takes_each_record_once_from_a_fit_that_saw_it(sites, spacing):
    joined, model = read_sites(str(sites)), get_model("categorical_narrow")
    folds, data = split_sites(joined, "blocks", 0, 3)[0], training_data(joined, [model])
    fitted = np.empty(len(data))
    for fold in range(3):
        training = data_for(model, data.take(folds["sla"] != fold), ["sla"], data.covariate_names)
        seen = folds["sla"] == (fold + 1) % 3
        fit = model.fit(training, FitOptions(), Runner())
        fitted[seen] = forecast(fit, data.take(seen), "sla").mean
    folds = {trait: spacing * own for trait, own in folds.items()}
    table = cross_validation.predict_held_out(
        joined, ["categorical_narrow"], folds, FitOptions(), Runner()
    )
    expected = np.corrcoef(fitted, data.values[:, data.traits.index("sla")])[0, 1] ** 2
    np.testing.assert_allclose(table.query("target == 'sla'")["pseudo_r2"], expected)
