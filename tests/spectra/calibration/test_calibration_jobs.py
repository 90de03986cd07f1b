import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from leafscape.errors import InputError
from leafscape.simulate.kernels.spectra import simulate_library
from leafscape.spectra.calibration.calibrating import calibrate
from leafscape.spectra.library import layout as library_writer
from leafscape.spectra.library.reading import read_spectra
from leafscape.spectra.models import published
from leafscape.spectra.models.model import read_models
from leafscape.spectra.pls.kernels.pls import fit_pls
from leafscape.spectra.pretreat.kernels.recipes import pretreat

GRID = np.arange(400, 2501, 15.0)
QUICK = {"method": "pls", "learning_curves": False, "factors": 12}
KEPT = ["sample_id", "site", "plot", "leaf_n", "lignin", "lma", "water"]


def leaves(grid=GRID, **design):
    _, spectra, columns = simulate_library(0, wavelengths=grid, **design)
    bands = pd.DataFrame(spectra, columns=[f"{band:g}" for band in grid])
    return pd.concat([pd.DataFrame(columns)[KEPT], bands], axis=1)


def bands_of(table):
    return [column for column in table if column[0].isdigit()]


def read(job, name, step="calibration"):
    return pd.read_csv(job / step / name)


def score(job, metric, split="nested_grouped", step="calibration", model="pls"):
    scores = read(job, "scores.csv", step).set_index(["model", "split", "metric"]).sort_index()
    return scores.loc[[(model, split, metric)], "value"].to_numpy().squeeze()


def page(job):
    return " ".join((job / "report.html").read_text().split())


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    def write(table, name="leaves.csv"):
        table.to_csv(path := tmp_path_factory.mktemp("table") / name, index=False)
        return path

    return write


@pytest.fixture(scope="module")
def training():
    table = leaves(samples=300, sites=30, replicates=2)
    table.loc[:5, "leaf_n"] = np.nan
    return table


@pytest.fixture(scope="module")
def new_sites():
    return leaves(samples=1500, sites=150, first_site=100)


@pytest.fixture(scope="module")
def calibrated(run_job, save, training, new_sites):
    validation = save(pd.concat([new_sites[:200], training[20:23]]), "next_year.csv")
    settings = {"trait": "LEAF_N", "group": "plot,site", "method": "pls", "factors": 15}
    return run_job("calibration", table=save(training), validation=validation, **settings)


@pytest.fixture(scope="module")
def predict(run_job, save, calibrated):
    def run(table, model=calibrated):
        return run_job("prediction", model=model, table=save(table))

    return run


@pytest.fixture(scope="module")
def predicted(predict, new_sites):
    return predict(new_sites)


def test_every_sample_has_a_row_and_the_scores_come_from_them(calibrated, training):
    predictions = read(calibrated, "predictions.csv")
    np.testing.assert_allclose(predictions["observed"], training["leaf_n"])
    assert predictions[["predicted", "lower", "upper", "outlier"]].notna().all(axis=None)
    errors = predictions["predicted"] - predictions["observed"]
    assert score(calibrated, "rmse") == pytest.approx(np.sqrt((errors**2).mean()))
    assert predictions["fold"].groupby(training["site"]).nunique().max() == 1
    assert not read(calibrated, "scores.csv").duplicated(["model", "split", "metric"]).any()
    assert score(calibrated, "rmse", "random_rows_leaky") < score(calibrated, "rmse")


def test_the_model_opens_with_plain_xarray_and_keeps_its_evidence(calibrated):
    model = xr.open_zarr(calibrated / "calibration/model.zarr").sel(trait="leaf_n")
    known = read(calibrated, "predictions.csv").dropna(subset="observed")
    assert model["sample"].values.tolist() == known["sample"].tolist()
    np.testing.assert_allclose(model["predicted"], known["predicted"])
    assert len(np.unique(model["group"])) == 30
    coefficients = model["models_leaf_n_predictor_coefficients"]
    written = read(calibrated, "coefficients.csv")
    np.testing.assert_allclose(coefficients, written["coefficient"])
    np.testing.assert_allclose(coefficients[coefficients.dims[0]], written["wavelength"])
    assert all("units" in variable.attrs for variable in model.data_vars.values())


def test_schemes_and_learning_curves_stand_side_by_side(calibrated):
    folds = read(calibrated, "curves.csv").groupby("scheme")["folds"].first()
    assert folds["leave one site out"] == folds["30 random folds of rows (leaky)"] == 30
    assert folds["leave one sample out"] * 2 == folds["leave one scan out (leaky)"] == 594
    assert {"leave one plot out", "external: next_year"} <= set(folds.index)
    learning = read(calibrated, "learning.csv")
    best = learning.pivot_table("rmse", "samples", ["test", "selection"], aggfunc="min")
    assert best.shape == (10, 4)
    assert (best["split_off"].iloc[0] > best["split_off"].iloc[3:7].mean()).all()


def test_intervals_cover_samples_from_new_groups(calibrated, predicted):
    assert 0.92 <= score(calibrated, "coverage") <= 0.98
    assert "does not carry over" not in page(calibrated) + page(predicted)
    assert 0.92 <= score(predicted, "coverage", "new_samples", "prediction") <= 0.98
    assert read(predicted, "predictions.csv", "prediction")["outlier"].mean() < 0.06


def test_external_validation_equals_prediction_and_omits_calibration_samples(calibrated, predicted):
    validated = read(calibrated, "validation.csv")
    expected = read(predicted, "predictions.csv", "prediction")["predicted"][:200]
    np.testing.assert_allclose(validated["predicted"], expected)
    assert read(calibrated, "left_out.csv")["reason"].str.contains("calibration sample").sum() == 3
    factors = pd.read_json(calibrated / "calibration/pls.json")["factors"][0]
    curve = read(calibrated, "curves.csv").query("kind == 'external'").set_index("factors")
    assert curve["rmse"][factors] == pytest.approx(score(calibrated, "rmse", "external_next_year"))


def test_prediction_converts_the_quantity_and_the_grid(predict, predicted, new_sites):
    table = new_sites[:30].copy()
    finer = np.arange(400, 2501, 7.5)
    spectra = [np.interp(finer, GRID, row) for row in table[bands_of(table)].to_numpy()]
    absorbance = pd.DataFrame(-np.log10(spectra), columns=finer)
    result = read(predict(table[["sample_id"]].join(absorbance)), "predictions.csv", "prediction")
    expected = read(predicted, "predictions.csv", "prediction")[:30]
    np.testing.assert_allclose(result["predicted"], expected["predicted"])


def test_prediction_flags_odd_spectra_and_never_scores_its_own_samples(
    predict, training, new_sites
):
    table = pd.concat([new_sites[:20], training[10:14]], ignore_index=True)
    table.loc[0, bands_of(table)] *= 0.3
    table.loc[1, "1600":"1705"] = np.nan
    table.loc[:19, "leaf_n"] += 10
    job = predict(table)
    result = read(job, "predictions.csv", "prediction")
    assert result["outlier"][:2].all()
    assert result.index[result["predicted"].isna()].tolist() == [1]
    assert read(job, "left_out.csv", "prediction")["item"].tolist() == [table["sample_id"][1]]
    assert result["in_calibration"].tolist() == [False] * 20 + [True] * 4
    assert result["observed"][20:].isna().all()
    assert "does not carry over to the new samples" in page(job)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (GRID[GRID < 1800], "do not cover"),
        (GRID[(GRID < 1500) | (GRID > 1800)], "do not cover"),
        (GRID[::4], "steps of 60 nm"),
    ],
)
def test_spectra_that_do_not_cover_the_model_are_refused(predict, grid, message):
    with pytest.raises(InputError, match=message):
        predict(leaves(grid, samples=5))


def test_a_model_with_a_lost_or_damaged_chunk_is_refused(predict, calibrated, new_sites, tmp_path):
    model = shutil.copytree(calibrated / "calibration/model.zarr", tmp_path / "model.zarr")
    (chunk := model / "models_leaf_n_predictor_coefficients/c/0").write_bytes(
        chunk.read_bytes()[:-50]
    )
    with pytest.raises(InputError, match="damaged"):
        predict(new_sites[:5], model)
    chunk.unlink()
    with pytest.raises(InputError, match="missing"):
        predict(new_sites[:5], model)


@pytest.mark.parametrize(("method", "sites"), [("pls", 6), ("pls2", 2)])
def test_streaming_over_many_chunks_equals_memory(run_step, save, monkeypatch, method, sites):
    table = leaves(samples=120, sites=sites)
    table.loc[7, "lignin"] = np.nan
    monkeypatch.setattr(library_writer, "CHUNK_BYTES", 8 * len(GRID) * 25)
    library = run_step("spectral_library", source=save(table))
    assert xr.open_zarr(library / "spectra.zarr")["reflectance"].data.numblocks[0] > 3
    settings = {**QUICK, "method": method, "trait": "leaf_n,lignin", "group": "site"}
    steps = [run_step("calibration", table=library, streaming=s, **settings) for s in (False, True)]
    for name in ("predictions.csv", "curves.csv", "coefficients.csv"):
        pd.testing.assert_frame_equal(*(pd.read_csv(step / name) for step in steps), atol=1e-6)


def test_msc_is_fitted_inside_each_fold(run_job, save):
    table = leaves(samples=40, sites=4)
    settings = {**QUICK, "factors": 1, "trait": "lma", "group": "site", "pretreatment": "msc"}
    job = run_job("calibration", table=save(table), **settings)
    training = (table["site"] != table["site"][0]).to_numpy()
    x = pretreat("msc", table[bands_of(table)].to_numpy(), GRID, "reflectance", None, training)
    model = fit_pls(x.spectra[training], table["lma"].to_numpy()[training], 1)
    expected = model.predict(x.spectra[~training]).ravel()
    np.testing.assert_allclose(read(job, "predictions.csv")["predicted"][~training], expected)


@pytest.mark.parametrize("named", [True, False])
def test_replicates_stay_together_and_a_random_trait_shows_no_skill(run_job, save, named):
    table = leaves(samples=40, replicates=4)
    samples = table["sample_id"]
    table["noise"] = np.repeat(np.random.default_rng(0).normal(10, 1, 40), 4)
    table[bands_of(table)] *= np.repeat(np.random.default_rng(1).normal(1, 0.01, (40, 141)), 4, 0)
    table = table.drop(columns=[] if named else KEPT).sample(frac=1, random_state=0)
    job = run_job("calibration", table=save(table), trait="noise", **QUICK)
    assert read(job, "predictions.csv").groupby(samples[table.index].array)["fold"].std().max() == 0
    assert score(job, "r2") < 0.05 < 0.3 < score(job, "r2", "random_rows_leaky")
    assert "no better than the mean" in page(job)
    assert "Random folds flatter the model" in page(job)


def test_an_index_is_reduced_to_the_compounds_that_the_spectra_see(run_job, save):
    table = leaves(samples=150)
    table[["trace", "other"]] = np.random.default_rng(0).uniform(0, 1, (150, 2))
    job = run_job("calibration", table=save(table), trait="trace+lma+other+water", **QUICK)
    assert read(job, "compounds.csv").query("kept")["compound"].tolist() == ["lma", "water"]
    assert read(job, "indices.csv")["compounds"][1] == "lma+water"
    total = table[["trace", "other", "lma", "water"]].sum(axis=1)
    np.testing.assert_allclose(read(job, "predictions.csv")["observed"], total)


def test_awkward_tables_are_calibrated_and_every_omission_is_listed(run_job, save):
    table = leaves(samples=12, sites=1).assign(flat=1.0)
    table.loc[0, "site"] = "<b>$x^$</b>"
    table.loc[:, "1360":"1450"] = np.nan
    table.loc[3, "1600":"2500"] = np.nan
    job = run_job("calibration", table=save(table), trait="leaf_n,flat", group="site", method="pls")
    reasons = " ".join(read(job, "left_out.csv")["reason"])
    assert "gap wider than 20 nm" in reasons
    assert "same value in every sample" in reasons
    assert read(job, "predictions.csv")["predicted"].isna().tolist() == [n == 3 for n in range(12)]
    assert "<b>$x" not in page(job)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"trait": "nitrogen"}, "nitrogen"),
        ({"trait": "site"}, "steps.calibration: .* column 'site': .*site_000"),
        ({"trait": "lma", "group": "country"}, "country"),
        ({"trait": "lma", "pretreatment": "crop 3000 4000"}, "too few bands"),
        ({"trait": "lma", "pretreatment": "msc", "streaming": True}, "use snv"),
        ({"trait": "lma", "wavelengths": "1,2"}, "fewer than two bands"),
        ({"trait": "lma", "tolerant": True}, "only `method=auto`"),
        ({"trait": "lma"}, "at least 6 are needed"),
    ],
)
def test_wrong_input_gets_a_clear_error(run_job, save, settings, message):
    with pytest.raises(InputError, match=message):
        run_job("calibration", table=save(leaves(samples=5)), **QUICK, **settings)


@pytest.mark.parametrize(
    ("dataset", "of_aus_recipe"), [("accp", [0.176, 2.03]), ("nasa_fft", [0.304, 7.29])]
)
def test_the_default_pretreatment_keeps_up_with_aus_recipe(run_job, data, dataset, of_aus_recipe):
    settings = {"trait": "leaf_N_pct_mass,leaf_lignin_pct_mass", "group": "site_code"}
    table = data / f"spectra/{dataset}.csv.gz"
    job = run_job("calibration", table=table, method="pls", learning_curves=False, **settings)
    assert (score(job, "rmse") <= 1.2 * np.array(of_aus_recipe)).all()


def test_lopex_shows_the_gap_between_random_rows_and_whole_samples(run_job, data):
    job = run_job(
        "calibration", table=data / "spectra/lopex.csv.gz", trait="leaf_N_pct_mass", **QUICK
    )
    assert score(job, "r2", "random_rows_leaky") > score(job, "r2") + 0.05
    assert "Random folds flatter the model" in page(job)
    predictions = read(job, "predictions.csv")
    assert predictions.loc[predictions["sample"].str.startswith("lopex_66"), "outlier"].all()


def test_unnamed_replicates_in_any_order_stay_in_one_fold(run_job, save):
    table = leaves(samples=40, sites=4, replicates=3).sample(frac=1, random_state=0)
    unnamed = table[["leaf_n", *bands_of(table)]].round({"leaf_n": 1})
    job = run_job("calibration", table=save(unnamed), trait="leaf_n", **QUICK)
    folds = read(job, "predictions.csv")["fold"].groupby(table["sample_id"].to_numpy())
    assert (folds.nunique() == 1).all()
    assert "120 names count as" in page(job)


def test_coarser_spectra_are_predicted_without_bias(run_job, save, predict):
    table = leaves(np.arange(1100, 2401, 3.0), samples=60)
    bands = bands_of(table)
    table[bands] += 0.01 * np.sin(np.arange(len(bands)))  # detail that every spectrum has
    model = run_job("calibration", table=save(table[:40]), trait="leaf_n", **QUICK)
    dropped = [band for number, band in enumerate(bands[:-1]) if number % 3]
    fine, coarse = (
        read(predict(new, model), "predictions.csv", "prediction")["predicted"]
        for new in (table[40:], table[40:].drop(columns=dropped))
    )
    assert abs((coarse - fine).mean()) < 0.2 * score(model, "rmse")


def test_the_function_gives_what_the_job_stores(calibrated, training, new_sites):
    settings = {"group": ["plot", "site"], "method": "pls", "factors": 15}
    found = calibrate(training, "leaf_n", validation=new_sites[:200], **settings)
    stored = xr.open_zarr(calibrated / "calibration/model.zarr")
    np.testing.assert_allclose(found["predicted"], stored["predicted"])
    errors = found["score"].sel(model="pls", metric="rmse").squeeze()
    assert errors[0] == pytest.approx(score(calibrated, "rmse", "external_next_year"))
    with pytest.raises(InputError, match="nitrogen"):
        calibrate(training, "nitrogen")


def test_censored_values_are_listed_and_the_others_scored(run_job, save):
    table = leaves(samples=40).astype({"leaf_n": object})
    table.loc[:2, "leaf_n"] = ["<0.1", "n.d.", ">60"]
    job = run_job("calibration", table=save(table), trait="leaf_n", **QUICK)
    listed = read(job, "left_out.csv").set_index("item")["reason"]
    assert sorted(listed.index) == sorted(table["sample_id"][:3])
    assert "censored (<0.1)" in listed[table["sample_id"][0]]
    predictions = read(job, "predictions.csv")
    assert predictions["predicted"].notna().all() and predictions["fold"].count() == 37
    assert "low end of leaf_n is censored: 2 " in page(job) and "high end" in page(job)


def test_a_slipped_decimal_point_is_named(run_job, data):
    job = run_job(
        "calibration",
        table=data / "cases/spectra/slip.csv",
        trait="N,LMA",
        group="site_code",
        **QUICK,
    )
    assert read(job, "predictions.csv").query("suspect")["sample"].tolist() == ["PB13_PIBA_MN_2008"]
    assert "disagree grossly with their spectra: PB13_PIBA_MN_2008" in page(job)


def test_a_model_corrects_the_steps_of_new_scans_as_it_did_its_own(run_job, data):
    known, new = (data / f"cases/spectra/steps_{name}.csv.gz" for name in ("cal", "new"))
    job = run_job(
        "calibration", table=known, trait="LMA", correct_steps=True, validation=new, **QUICK
    )
    [model], corrected = read_models(str(job)), read_spectra(new, correct_steps=True)
    raw, grid = read_spectra(new)["reflectance"].values, corrected["wavelength"].values
    expected = model.predict(corrected["reflectance"].sel(wavelength=model.wavelengths).values)
    assert model.seams and np.abs(raw - corrected["reflectance"]).max() > 0.01
    np.testing.assert_allclose(read(job, "validation.csv")["predicted"], expected, rtol=1e-6)
    np.testing.assert_allclose(model.predict(model.prepare(raw, grid, "reflectance")), expected)


@pytest.mark.parametrize(
    "recipe", ["none", "absorbance + crop 900 2000 + savgol 60 2 1 + resample 20", "au", "msc"]
)
def test_the_published_form_gives_the_models_predictions(recipe):
    table = leaves(samples=30)
    spectra = table[bands_of(table)].to_numpy()
    [model] = read_models(calibrate(table, "lma", method="pls", pretreatment=recipe, factors=5))
    prepared = model.prepare(spectra, GRID, "reflectance")
    equation = published.equation_table("lma", model.predictor, GRID, "reflectance")
    labels, heading, values = equation[""], equation.columns[1], equation.iloc[:, 1].to_numpy()
    inputs = -np.log10(prepared) if labels[1].startswith("Absorbance_") else prepared
    if recipe in ("au", "msc"):
        trait, bands, quantity, predictor = published.read_equation(labels, heading, values)
        found = predictor.predict(inputs, bands, quantity, {})
    else:
        trait, found = heading, values[0] + inputs @ values[1:]
    assert (trait, labels[0]) == ("lma", "(Intercept)")
    np.testing.assert_allclose(found, model.predict(prepared))


def test_settings_of_the_range_the_studies_and_the_validation_sets(run_job):
    table, new = leaves(samples=60, sites=6), leaves(samples=20, sites=2, first_site=100)
    settings = {"wavelengths": "1100,1700", "learning_step": 15, "compounds": 1, "folds": 3}
    settings |= {"validation": new, "validation_group": "site", "method": "pls", "factors": 5}
    job = run_job("calibration", table=table, trait="lma+water+lignin", group="site", **settings)
    assert read(job, "coefficients.csv")["wavelength"].between(1100, 1700).all()
    assert set(read(job, "learning.csv")["samples"]) == {15, 30}
    assert read(job, "compounds.csv")["kept"].sum() == 1
    assert read(job, "predictions.csv")["fold"].max() == 3
    assert set(read(job, "validation.csv")["set"]) == set(new["site"])


def test_a_library_that_ends_at_2400_nm_needs_no_setting():
    table, new = (
        leaves(samples=40),
        leaves(GRID[(GRID >= 490) & (GRID < 2410)], samples=10, first_site=50),
    )
    model = calibrate(table, "leaf_n", method="pls", factors=5, validation=new)
    assert model["score"].sel(model="pls", metric="rmse").notnull().sum() == 2
