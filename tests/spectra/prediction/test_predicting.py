import json

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from real_leaves import as_table, campaign, covered, rmse
from scipy.spatial.distance import mahalanobis
from sklearn.linear_model import Ridge

from fuzzing import assert_survives_damage
from leafscape.engine.runner import Runner
from leafscape.errors import InputError
from leafscape.spectra.calibration.calibrating import calibrate
from leafscape.spectra.library.reading import as_library
from leafscape.spectra.prediction import kernels
from leafscape.spectra.prediction.loading import load_models
from leafscape.spectra.prediction.predicting import predict, predict_library

NEW_SITES = ["BH", "PB", "PM"]
EVERY_OTHER = slice(None, None, 2)


@pytest.fixture(scope="module")
def forests(data):
    return campaign(data, "nasa_fft", "LMA", "N").isel(wavelength=EVERY_OTHER)


@pytest.fixture(scope="module")
def model(forests):
    known = forests.isel(sample=~forests["site"].isin(NEW_SITES))
    return calibrate(known, ["LMA", "N"], group="site", method="pls")


@pytest.fixture(scope="module")
def new_site(forests):
    return forests.isel(sample=forests["site"] == "BH")


@pytest.fixture(scope="module")
def crops(data):
    return campaign(data, "ely", "LMA", "N").isel(wavelength=EVERY_OTHER)


@given(st.integers(0, 99), st.integers(12, 60), st.integers(2, 20))
def test_distances_and_second_opinions_equal_those_of_scipy_and_scikit_learn(seed, rows, bins):
    rng = np.random.default_rng(seed)
    x, new = np.split(rng.normal(size=(rows + 3, bins)) @ rng.normal(size=(bins, bins)), [rows])
    y, covariance = rng.normal(size=rows), np.cov(x.T, ddof=0)
    mean_variance = covariance.trace() / bins
    inverse = np.linalg.inv(covariance + 1e-4 * mean_variance * np.eye(bins))
    slow = np.array([mahalanobis(row, x.mean(axis=0), inverse) ** 2 for row in new])
    found = kernels.fit_yardstick(x, np.arange(rows) % 4, y, 1.0).distances(new)
    assert found / found[0] == pytest.approx(slow / slow[0], rel=1e-6)
    peer = Ridge(0.1 * mean_variance * rows).fit(x, y - y.max())
    assert kernels.fit_ridge(x, y - y.max()).predict(new) == pytest.approx(peer.predict(new))


def test_new_sites_of_the_same_campaign_keep_their_intervals(model, forests):
    results = [predict(model, forests.isel(sample=forests["site"] == site)) for site in NEW_SITES]
    found = xr.concat(results, "sample")
    assert found["outlier"].mean() < 0.1
    assert found["widening"].mean() < 1.2
    assert covered(found, found["observed"]) > 0.9


def test_intervals_widen_to_cover_other_campaigns(data, model):
    coverages, widths = [], []
    for name in ("ely", "lopex", "wu_panama", "burnett_oak", "soybean"):
        for _, found in predict(model, campaign(data, name, "LMA", "N")).groupby("trait"):
            coverages.append(covered(found, found["observed"]))
            error = rmse(found["predicted"], found["observed"])
            widths.append((found["upper"] - found["lower"]).median() / error)
            assert found["widening"].median() > 1.2
            assert found["lower"].min() >= 0
    assert np.mean(coverages) > 0.88
    assert np.median(widths) < 6


def test_a_few_spectra_of_another_campaign_widen_only_their_own_intervals(model, new_site, crops):
    mixed = xr.concat([new_site[["reflectance"]], crops[["reflectance"]].head(sample=6)], "sample")
    widening = predict(model, mixed, trait="N")["widening"][0].values
    assert np.median(widening[:-6]) == 1
    assert widening[-6:].min() > 1.2


def test_the_report_opens_by_pointing_to_transfer(run_job, model, crops):
    output = run_job("prediction", model=model, table=as_table(crops), trait="lma")
    rows = pd.read_csv(output / "prediction/predictions.csv")
    assert set(rows["trait"]) == {"LMA"}
    assert rows["upper"].values == pytest.approx(predict(model, crops)["upper"][0].values, rel=1e-4)
    page = (output / "report.html").read_text()
    assert page.index("lie apart from the calibration") < page.index("calibration_transfer")
    assert page.index("calibration_transfer") < page.index("Outliers")


def test_censored_values_are_listed_and_the_others_scored(run_job, model, new_site):
    table = as_table(new_site).astype({"N": object})
    table.loc[[2, 5], "N"] = ["<0.1", "n.d."]
    folder = run_job("prediction", model=model, table=table, trait="N") / "prediction"
    left_out = pd.read_csv(folder / "left_out.csv")
    assert left_out["item"].tolist() == table["sample"][[2, 5]].tolist()
    assert left_out["reason"].str.contains(r"censored \((?:<0.1|n.d.)\)").all()
    rows = pd.read_csv(folder / "predictions.csv")
    assert rows["predicted"].notna().all()
    known = rows.drop([2, 5])
    scores = pd.read_csv(folder / "scores.csv").set_index("metric")["value"]
    assert scores["rmse"] == pytest.approx(rmse(known["predicted"], known["observed"]))
    assert "say nothing of the low end" in (folder.parent / "report.html").read_text()


def test_values_under_another_heading_are_scored_and_text_is_reported(model, new_site):
    library = as_library(
        new_site.drop_vars(["LMA", "N"]).assign(
            LMA_kg_m2=new_site["LMA"] / 1000,
            N=new_site["N"].astype(str).where(new_site["N"] > 2, "lost"),
        )
    )
    mass, nitrogen = predict_library(Runner(), library, load_models(model))
    assert mass.frame()["observed"].values == pytest.approx(new_site["LMA"].values)
    assert "'lost' is not a number" in nitrogen.findings["unusable"]


@pytest.mark.parametrize("name", ["general", "stored"])
def test_dask_input_stays_lazy_and_chunks_change_nothing(model, crops, name):
    chosen = model if name == "stored" else name
    chunked = crops.assign(reflectance=crops["reflectance"].T.chunk(sample=50, wavelength=200))

    def refuse(*_, **__):
        raise AssertionError("computed too early")

    with dask.config.set(scheduler=refuse):
        lazy = predict(chosen, chunked)
    xr.testing.assert_allclose(lazy.compute(scheduler="synchronous"), predict(chosen, crops))


def test_wrong_choices_are_refused(model, crops):
    with pytest.raises(InputError, match="no 'P'; choose from LMA, N"):
        predict(model, crops, trait="P")
    with pytest.raises(InputError, match="transform: it is for a table"):
        predict("general", crops, transform="sqrt")


def test_a_changed_raster_of_a_stored_local_model_is_predicted_anew(run_step, tmp_path):
    rng = np.random.default_rng(0)
    lon, depth = rng.uniform(0.1, 3.9, 80), rng.uniform(0.5, 1.5, 80)
    bands = np.arange(1000, 2001, 50)
    spectra = 0.5 - 0.1 * depth[:, None] * np.exp(-(((bands - 1500) / 150) ** 2))
    table = pd.DataFrame(spectra + rng.normal(0, 1e-4, spectra.shape), columns=bands)
    table = table.assign(lat=rng.uniform(0.1, 3.9, 80), lon=lon, leaf_n=depth + 5 * (lon > 2))
    rain = xr.DataArray([[1.0, 1, 9, 9]] * 4, dict.fromkeys(["lat", "lon"], np.arange(4) + 0.5))
    rain.to_dataset(name="rain").to_netcdf(raster := tmp_path / "rain.nc")
    library = run_step("spectral_library", source=table, values="reflectance")
    quick = {"clusters": 2, "folds": 3, "permutations": 39, "restarts": 1}
    stored = run_step("local_models", table=library, trait="leaf_n", covariates=[raster], **quick)

    def predicted():
        folder = run_step("prediction", tmp_path / "out", model=stored, table=library)
        return pd.read_csv(folder / "predictions.csv")["predicted"]

    assert rmse(before := predicted(), table["leaf_n"]) < 0.5
    (10 - rain).to_dataset(name="rain").to_netcdf(raster)
    assert (predicted() - before).abs().min() > 3


class TestPublishedCoefficients:
    @pytest.fixture
    def serbin(self, data):
        return data / "spectra/published/serbin2019_sqrt_lma.csv"

    def test_they_give_what_their_authors_formula_does(self, run_job, data, serbin):
        table = pd.read_csv(data / "spectra/ely2019.csv").head(20)
        coefficients = pd.read_csv(serbin, index_col=0).iloc[:, 0]
        root = coefficients.iloc[0] + table[coefficients.index[1:]] / 100 @ coefficients[1:]
        given = {"model": serbin, "table": table, "transform": "sqrt", "trait": "LMA_g_m2"}
        output = run_job("prediction", **given)
        rows = pd.read_csv(output / "prediction/predictions.csv")
        assert rows["predicted"].values == pytest.approx(root.values**2, rel=1e-5)
        assert rows["observed"].values == pytest.approx(table["LMA_g_m2"].values)
        assert rows["lower"].isna().all()
        assert not rows["outlier"].any()
        assert "come with no intervals" in (output / "report.html").read_text()

    @pytest.mark.parametrize(
        ("heading", "transform", "undo"),
        [
            ("LMA.9 comps", None, lambda x: x),
            ("LMA", "log", np.exp),
            ("log(LMA)", None, np.exp),
            ("log10_LMA", None, lambda x: 10**x),
            ("sqrt_LMA.10.comps", None, np.square),
        ],
    )
    def test_the_scale_is_given_or_in_the_heading(self, crops, heading, transform, undo):
        table = pd.DataFrame({"": ["X508", "(Intercept)", "X500", "X504"], heading: [3, 1, 2, 0]})
        found = predict(table, crops, transform=transform).sel(trait="LMA")
        expected = undo(1 + crops["reflectance"].sel(wavelength=[500, 508]).values @ [2, 3])
        assert found["predicted"].values == pytest.approx(expected)

    def test_an_ensemble_in_rows_is_averaged(self, crops):
        table = pd.DataFrame({"Iteration": [1, 2], "Intercept": [1, 3], "Wave_500": [0, 2]})
        found = predict(table.assign(Wave_504=0), crops, trait="LMA")
        assert found["predicted"][0].values == pytest.approx(2 + crops["reflectance"][:, 0].values)
        assert json.loads(found.attrs["scores"])[0]["model"] == "published"

    @pytest.mark.parametrize("recipe", ["absorbance + savgol 22 2 1", "absorbance + snv"])
    def test_a_plain_calibration_is_read_back_from_its_table(self, run_step, crops, recipe):
        library = run_step("spectral_library", source=as_table(crops))
        quick = {"method": "pls", "pretreatment": recipe, "factors": 5, "learning_curves": False}
        folder = run_step("calibration", table=library, trait="N", **quick)
        from_table = predict(folder / "pls_equation.csv", crops)
        stored = predict(folder, crops)["predicted"]
        # A stored model of a positive trait has a floor; the table's negative values are flagged.
        xr.testing.assert_allclose(from_table["predicted"].clip(stored.min()), stored, rtol=1e-6)
        assert (from_table["outlier"] == (from_table["predicted"] < 0)).all()

    @pytest.mark.parametrize(
        ("labels", "values", "message"),
        [
            (["Wave_500", "Wave_504", "Wave_508"], [1, 2, 3], r"names \(Intercept\)"),
            (["(Intercept)", "Wave_500", "height"], [1, 2, 3], "'height' names no further band"),
            (["(Intercept)", "Wave_500", "Wave_500"], [1, 2, 3], "names no further band"),
            (["(Intercept)", "Wave_500", "Wave_504"], [1, None, 3], "has no coefficient"),
            (["(Intercept)", "Wave_400", "Wave_404"], [1, 2, 3], "needs 400 to 404 nm"),
        ],
    )
    def test_wrong_tables_are_refused(self, crops, labels, values, message):
        with pytest.raises(InputError, match=message):
            predict(pd.DataFrame({"band": labels, "N": values}), crops)

    def test_a_transform_against_the_heading_is_refused(self, serbin, crops):
        with pytest.raises(InputError, match="transform is log, but the heading"):
            predict(serbin, crops, transform="log")

    def test_a_damaged_table_is_read_or_refused(self, serbin, tmp_path):
        short = tmp_path / "short.csv"
        short.write_text("".join(serbin.read_text().splitlines(keepends=True)[:30]))
        assert_survives_damage(load_models, short)
