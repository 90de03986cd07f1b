import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask_ml.model_selection import GridSearchCV
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from leafscape.errors import InputError
from leafscape.simulate.kernels.plantation import simulate_plantation
from leafscape.simulate.kernels.spectra import simulate_library
from leafscape.spectra.calibration.calibrating import calibrate
from leafscape.spectra.calibration.estimator import AutoCalibrator
from leafscape.spectra.library.reading import read_spectra
from leafscape.spectra.models.model import read_models
from leafscape.spectra.search import searching
from leafscape.spectra.search.kernels import candidates
from leafscape.spectra.transformers import SNV

GRID = np.arange(400, 2501, 20.0)
PLANTED = ["parent_material", "slope", "aspect"]
RECIPES = ["reflectance", "absorbance + savgol 80 2 1"]
LOCAL = {"environment": PLANTED, "permutations": 39, "mic_test": "plain"}


def dataset(spectra, columns):
    variables = {name: ("sample", np.asarray(values)) for name, values in columns.items()}
    return xr.Dataset(
        variables | {"reflectance": (("sample", "wavelength"), spectra)}, {"wavelength": GRID}
    )


def leaves(**design):
    _, spectra, columns = simulate_library(0, wavelengths=GRID, **design)
    return dataset(spectra, {name: columns[name] for name in ("site", "leaf_n", "lma")})


def score(model, name="auto", metric="rmse"):
    return model["score"].sel(model=name, split="nested_grouped", metric=metric).item()


def predict(model, spectra):
    [own], scans = read_models(model), spectra["reflectance"]
    return own.predict(own.prepare(scans.to_numpy(), scans["wavelength"].to_numpy(), "reflectance"))


@pytest.mark.parametrize(
    ("sites", "settings", "limits"),
    [
        (2, {"method": "pls"}, {}),
        (5, {"method": "pls", "pretreatment": "msc,snv"}, {}),
        (5, {"method": "pls", "streaming": True}, {}),
        (3, {"pretreatment": [*RECIPES, "msc"]}, {}),
        (5, {"pretreatment": RECIPES, **LOCAL}, {}),
        (4, {"pretreatment": RECIPES, "streaming": True}, {"exact": 10, "searched": 70}),
    ],
)
def test_no_prediction_owes_anything_to_the_rest_of_its_fold(monkeypatch, sites, settings, limits):
    monkeypatch.setattr(candidates, "MOST_EXACT_ROWS", limits.get("exact", 1000))
    monkeypatch.setattr(searching, "MOST_ROWS", limits.get("searched", 1000))
    spectra, columns = simulate_plantation(3, GRID, samples=100, sites=sites)
    known = dataset(spectra, {name: columns[name] for name in ("site", "leaf_p", *PLANTED)})
    kept, *others = tested = np.flatnonzero(known["site"] == known["site"][0])
    changed, rng = known.copy(deep=True), np.random.default_rng(0)
    changed["leaf_p"][tested] *= rng.uniform(0.5, 5, len(tested))
    changed["reflectance"][others] *= rng.uniform(0.3, 1, (len(others), len(GRID)))
    before, after = (
        calibrate(own, "leaf_p", group="site", factors=8, **settings)["predicted"][0].to_numpy()
        for own in (known, changed)
    )
    assert after[kept] == pytest.approx(before[kept], rel=1e-5)
    assert not np.allclose(np.delete(after, tested), np.delete(before, tested), rtol=0.01)


def test_a_library_past_the_limits_is_still_searched_and_wholly_scored(monkeypatch):
    table, settings = leaves(samples=500, sites=8), {"pretreatment": RECIPES, "folds": 3}
    exact = calibrate(table, "leaf_n", group="site", **settings)
    monkeypatch.setattr(candidates, "MOST_EXACT_ROWS", 100)
    monkeypatch.setattr(searching, "MOST_ROWS", 400)
    large = calibrate(table.chunk(sample=200), "leaf_n", group="site", streaming=True, **settings)
    assert large["predicted"].notnull().sum() == 500
    assert score(large) < 1.1 * score(exact)
    assert np.std(predict(large, table) - table["leaf_n"]) < score(large)


def test_auto_uses_the_environment_and_its_model_predicts(run_job, tmp_path):
    spectra, columns = simulate_plantation(3, GRID, samples=600, sites=30, local_relations=1)
    frame = pd.DataFrame(columns).join(pd.DataFrame(spectra, columns=GRID.astype(int)))
    settings = {"trait": "leaf_p", "group": "site", "folds": 4, "pretreatment": RECIPES, **LOCAL}
    job = run_job("calibration", table=frame[::2], learning_curves=False, **settings)
    scores = pd.read_csv(job / "calibration/scores.csv").query("split == 'nested_grouped'")
    errors = scores.query("metric == 'rmse'").set_index("model")["value"]
    tried = pd.read_csv(job / "calibration/search.csv")
    assert errors["auto"] < 0.9 * errors["pls"]
    assert len(tried) == 3 * len(RECIPES) and tried["weight"].sum() == pytest.approx(1)
    assert tried.loc[tried["model"] == "LM-WEVC", "weight"].sum() > 0
    gain = f"{1 - errors['auto'] / errors['pls']:.1%} below that of plain PLS"
    assert gain in (job / "report.html").read_text()
    new = run_job("prediction", table=frame[1::2], model=job)
    found = pd.read_csv(new / "prediction/predictions.csv")
    assert (found["predicted"] - found["observed"]).std() < 1.1 * errors["auto"]


def test_a_shuffled_trait_shows_no_skill():
    table = leaves(samples=120)
    table["leaf_n"] = "sample", np.random.default_rng(0).permutation(table["leaf_n"])
    assert score(calibrate(table, "leaf_n", group="site", folds=4), metric="r2") < 0.05


@pytest.mark.parametrize("sizes", [(9, 3), (3, 3), (4, 1, 1, 1)])
def test_tiny_libraries_are_searched(sizes):
    table = leaves(samples=sum(sizes)).assign(
        site=("sample", np.repeat([*"abcd"][: len(sizes)], sizes))
    )
    assert np.isfinite(score(calibrate(table, "leaf_n", group="site", pretreatment=RECIPES)))


@pytest.mark.parametrize("method", ["auto", "pls"])
def test_a_positive_trait_is_never_predicted_negative(method):
    table = leaves(samples=80)
    table["steep"] = (table["lma"] / table["lma"].mean()) ** 4
    model = calibrate(table, "steep", method=method, pretreatment=RECIPES, folds=4)
    [own], unlike = read_models(model), table.assign(reflectance=table["reflectance"] ** 0.5)
    assert model["predicted"].min() > 0 and model["lower"].min() == 0
    assert predict(model, unlike).min() > 0 and own.interval(predict(model, unlike))[0].min() >= 0
    assert method == "pls" or (own.scale != "linear" and score(model) < 0.7 * score(model, "pls"))


def test_a_model_of_lma_bears_a_shift_of_two_nm(data):
    table = read_spectra(data / "spectra/nasa_fft.csv.gz").isel(sample=slice(None, None, 3))
    same, shifted = (
        read_spectra(data / f"cases/spectra/{name}_8.csv") for name in ("same", "shift2")
    )
    moved = {}
    for tolerant in (True, False):
        model = calibrate(table, "lma_g_m2", group="site_code", folds=4, tolerant=tolerant)
        moved[tolerant] = np.abs(predict(model, shifted) - predict(model, same)).mean()
    assert moved[True] < min(4, moved[False] / 2)
    assert read_models(model)[0].wavelengths[[0, -1]].tolist() == [500, 2400]


@pytest.mark.parametrize("helps", [True, False])
def test_tolerance_is_given_up_where_it_costs_too_much(run_job, helps):
    rng, grid = np.random.default_rng(0), np.arange(1000, 1301, 2.0)
    depth, centre = rng.uniform(0.1, 0.2, (200, 1)), rng.uniform(1149, 1151, (200, 1))
    spectra = 0.5 - depth * np.exp(-(((grid - centre) / 30) ** 2)) + rng.normal(0, 1e-4, (200, 151))
    trait = depth + rng.normal(0, 0.02, (200, 1)) if helps else centre
    table = pd.DataFrame(spectra, columns=grid).assign(y=trait)
    job = run_job(
        "calibration",
        table=table,
        trait="y",
        values="reflectance",
        pretreatment="none",
        learning_curves=False,
    )
    [summary] = json.loads((job / "calibration/summary.json").read_text())
    assert summary["tolerant"] == (summary["tolerance_cost"] < 0.03) == helps
    assert ("was not made tolerant" in (job / "report.html").read_text()) != helps


def test_the_estimator_passes_scikit_learns_checks():
    check_estimator(AutoCalibrator(folds=4))


def test_the_estimator_is_the_jobs_search_and_goes_by_labels():
    table = leaves(samples=60)
    scans = table["reflectance"]
    model = AutoCalibrator(folds=4).fit(scans.T, table["lma"], table["site"])
    expected = calibrate(table, "lma", group="site", folds=4)
    assert model.scores_["rmse"] == pytest.approx(score(expected))
    lazy = model.predict(scans.chunk(sample=25))
    assert lazy.chunks and lazy.dims == ("sample",)
    np.testing.assert_allclose(lazy, predict(expected, table))
    percent = AutoCalibrator(GRID, folds=4).fit(100 * scans.values, table["lma"], table["site"])
    np.testing.assert_allclose(percent.predict(100 * scans.values), lazy, rtol=1e-4)
    with pytest.raises(InputError, match="fitted to reflectance"):
        model.predict(scans.rename("absorbance"))


def test_the_estimator_is_tuned_in_a_pipeline_on_unlabelled_arrays():
    table = leaves(samples=90, sites=6)
    chain, grid = make_pipeline(SNV(), AutoCalibrator()), {"autocalibrator__folds": [3, 4]}
    search = GridSearchCV(chain, grid, cv=GroupKFold(2), scheduler="synchronous")
    search.fit(table["reflectance"].values, table["lma"].values, groups=table["site"].values)
    assert search.best_score_ > 0.5
