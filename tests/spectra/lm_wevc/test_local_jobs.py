import numpy as np
import pandas as pd
import pytest
import xarray as xr

from leafscape.engine.runner import Runner
from leafscape.errors import InputError
from leafscape.simulate.kernels.plantation import simulate_plantation
from leafscape.spectra.library.reading import as_library
from leafscape.spectra.lm_wevc import strata
from leafscape.spectra.lm_wevc.environment import read_environment
from leafscape.spectra.lm_wevc.local_models_step import LocalModelsSettings
from leafscape.spectra.validation.problems import load_problems

WAVELENGTHS = np.arange(400, 2501, 20.0)
PLANTED = ["parent_material", "slope", "aspect"]
QUICK = {"trait": "leaf_p", "group": "site", "folds": 3, "permutations": 39, "mic_test": "plain"}
LOCAL = {**QUICK, "restarts": 2, "hidden_units": 4}


def plantation(seed=3, **design):
    spectra, columns = simulate_plantation(seed, WAVELENGTHS, **design)
    return pd.DataFrame(columns).join(pd.DataFrame(spectra, columns=WAVELENGTHS.astype(int)))


def read(folder, name, *index):
    return pd.read_csv(folder / f"{name}.csv", index_col=list(index) or None)


def metric(folder, name):
    scores = read(folder, "scores").query(f"metric == '{name}'")
    return scores.set_index(["split", "model"])["value"]


def report(folder):
    return (folder.parent / "report.html").read_text()


@pytest.fixture(scope="module")
def run_on(run_job, tmp_path_factory):
    def run(job, frame, **parameters):
        table = tmp_path_factory.mktemp("table") / "leaves.csv"
        frame.to_csv(table, index=False)
        return run_job(job, table=table, **parameters) / job

    return run


@pytest.fixture(scope="module")
def planted(run_on):
    frame = plantation().drop(range(160, 180))
    frame.loc[::2, "parent_material"] = frame["parent_material"].str.upper()
    return run_on("local_models", frame, environment=[*PLANTED, "stand_age"], **LOCAL)


def test_weights_clusters_and_scores(planted):
    weights = read(planted, "environment", "variable")["weight"]
    assert weights.index[0] == "parent_material"
    assert set(weights.index[weights > 0.05]) == {"parent_material", "cos(aspect)", "slope"}
    errors = metric(planted, "rmse")
    models = {"lm_wevc", "lm_mevc", "lm_sevc", "lm_sc", "global", "cluster_mean"}
    assert (
        set(errors["kennard_stone"].index)
        == set(errors["nested_grouped"].index) - {"mean"}
        == models
    )
    gains = read(planted, "comparisons", "split", "rival").loc["kennard_stone", "lm_mevc"]
    ratio = errors["kennard_stone", "lm_wevc"] / errors["kennard_stone", "lm_mevc"]
    assert gains["lower"] < gains["gain"] == pytest.approx(1 - ratio)
    assert (read(planted, "model_predictions")["split"] == "kennard_stone").sum() == 36
    assert read(planted, "clusters")["samples"].sum() == 160
    assert set(read(planted, "bands").groupby("cluster").size()) == {10}


def test_prediction_places_new_samples_and_flags_the_unplaced(planted, run_on):
    frame = plantation().drop(columns=["leaf_p", "stand_age"])
    frame.loc[0, "parent_material"], frame.loc[1, "slope"] = "chalk", np.nan
    frame.loc[2:3] = frame.loc[[4, 4]].assign(aspect=[0.0, 360.0], sample_id=["a", "b"]).to_numpy()
    found = read(run_on("prediction", frame, model=planted), "predictions")
    assert found["outlier"][:2].all() and found["predicted"].notna().all()
    assert found["predicted"][2] == pytest.approx(found["predicted"][3])
    errors = (found["predicted"] - plantation()["leaf_p"])[4:]
    assert errors.std() < metric(planted, "rmse")["nested_grouped", "lm_wevc"]
    with pytest.raises(InputError, match="slope"):
        run_on("prediction", frame.drop(columns="slope"), model=planted)


def test_no_gain_is_claimed_where_the_environment_is_irrelevant(run_on):
    frame = plantation(environment_matters=False)
    folder = run_on("local_models", frame, environment=PLANTED, cluster_model="pls", **LOCAL)
    assert "No environmental variable is significantly related" in report(folder)
    assert "Local models help" not in report(folder)
    assert metric(folder, "r2")["nested_grouped", "lm_wevc"] > 0.5
    new = run_on("prediction", frame.drop(columns=PLANTED), model=folder)
    assert read(new, "predictions")["predicted"].notna().all()


def test_a_shuffled_trait_shows_no_skill(run_on):
    frame = plantation()
    frame["leaf_p"] = np.random.default_rng(0).permutation(frame["leaf_p"])
    folder = run_on("local_models", frame, environment=PLANTED, **LOCAL)
    assert metric(folder, "r2").max() < 0.05
    assert "no better than the mean" in report(folder)
    assert "Local models help" not in report(folder)


def test_rasters_tiny_clusters_and_unseen_categories(run_on, tmp_path):
    frame = plantation()
    site = pd.factorize(frame["site"])[0]
    frame = frame.assign(lat=site + 0.5, lon=np.where(np.arange(180) < 4, 1.5, 0.5))
    codes = np.full((9, 2), 99.0)
    codes[site, 0] = 10 * pd.factorize(frame["parent_material"])[0]
    rocks = xr.DataArray(codes, {"lat": np.arange(9) + 0.5, "lon": [0.5, 1.5]}, name="rock")
    rocks.to_netcdf(raster := tmp_path / "rocks.nc")
    settings = {"covariates": raster, "categorical": "rock", "clusters": 6, "input": "derivative"}
    folder = run_on("local_models", frame, **settings, **LOCAL)
    clusters = read(folder, "clusters", "environment")
    assert clusters.loc["rock 99", ["samples", "model"]].tolist() == [4, "global"]
    predictions = read(folder, "model_predictions").query("split == 'nested_grouped'").head(4)
    assert (predictions["why_global"] == "unplaced").all()
    assert predictions["lm_wevc"].tolist() == predictions["global"].tolist()
    assert "too small for a model" in report(folder) and "unseen" in report(folder)
    found = read(run_on("prediction", frame, model=folder), "predictions")
    assert np.corrcoef(found["predicted"], frame["leaf_p"])[0, 1] > 0.9
    raster.unlink()
    with pytest.raises(InputError, match=r"rocks\.nc.*not found"):
        run_on("prediction", frame, model=folder)


def test_a_large_library_is_clustered_with_dask_ml(monkeypatch):
    monkeypatch.setattr(strata, "MOST_CLUSTERED_IN_A_TASK", 150)
    moved, refine = [], strata._refine

    def recorded(ctx, partition, values):
        refined = refine(ctx, partition, values)
        points, clusters = refined.encoding.points(values), refined.clusters
        means = pd.DataFrame(points).groupby(clusters.members(points)).mean()
        np.testing.assert_allclose(clusters.centres, means, atol=0.02)
        moved.append(np.abs(clusters.centres - partition.clusters.centres).max())
        return refined

    monkeypatch.setattr(strata, "_refine", recorded)
    library, runner = as_library(plantation()), Runner()
    settings = LocalModelsSettings(table="", environment=PLANTED, **QUICK)
    (problem,), environment = (
        load_problems(library, settings, runner),
        read_environment(settings, library, []),
    )
    strata.stratify(
        runner, problem, environment, [problem.rows >= 0], settings, settings.clustering()
    )
    assert moved and max(moved) > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs `environment`"),
        ({"environment": "altitude"}, "altitude"),
        ({"environment": "leaf_p"}, "the trait itself"),
        ({"environment": "slope", "circular": "aspect"}, "must be a variable of `environment`"),
        ({"environment": "slope", "circular": "slope:x"}, "NAME:PERIOD"),
        ({"environment": "slope", "circular": "slope"}, "Give its period"),
        ({"environment": "stand_age"}, "plot_004.*stand_age.*12o"),
        ({"environment": "elevation"}, "elevation has no value"),
    ],
)
def test_bad_environments_are_refused(run_on, settings, message):
    frame = plantation(samples=20).astype({"stand_age": str}).assign(elevation=np.nan)
    frame.loc[3, "stand_age"] = "12o"
    with pytest.raises(InputError, match=message):
        run_on("local_models", frame, trait="leaf_p", **settings)


def test_a_tiny_library(run_on):
    frame = plantation(samples=20).head(12).assign(site=np.repeat(["a", "b"], (9, 3)))
    local = run_on("local_models", frame, environment=PLANTED, bands=3, smallest_cluster=4, **LOCAL)
    assert np.isfinite(metric(local, "rmse")).all()
    assert set(read(local, "bands").groupby("cluster").size()) == {3}
