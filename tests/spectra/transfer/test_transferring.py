import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from real_leaves import as_table, campaign, covered, rmse
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import leafscape
from leafscape.errors import InputError
from leafscape.spectra.calibration.calibrating import calibrate
from leafscape.spectra.prediction.predicting import predict
from leafscape.spectra.transfer import kernels
from leafscape.spectra.transfer.transferring import transfer_model

EVERY_OTHER = {"wavelength": slice(None, None, 2)}


@pytest.fixture(scope="module")
def model(data):
    return calibrate(campaign(data, "wu_panama", "LMA", "N").isel(EVERY_OTHER), "LMA", method="pls")


@pytest.fixture(scope="module")
def crops(data):
    return campaign(data, "ely", "LMA", "N").isel(EVERY_OTHER)


def split(leaves, count=20, seed=0):
    chosen = np.random.default_rng(seed).permutation(leaves.sizes["sample"])
    return leaves.isel(sample=chosen[:count]), leaves.isel(sample=chosen[count:])


def simulated(seed, count, truth, noise=0.05):
    rng = np.random.default_rng(seed)
    given, bins = rng.normal(size=(count, 1)), rng.normal(size=(count, 4))
    return kernels.Leaves(given, bins, truth(given[:, 0], bins) + rng.normal(0, noise, count) - 9)


@given(st.integers(0, 99), st.integers(5, 30))
def test_errors_left_out_equal_those_of_fitting_without_each_leaf(seed, count):
    leaves = simulated(seed, count, lambda given, bins: given + bins[:, 0])
    slow = cross_val_predict(LinearRegression(), leaves.opinions, leaves.observed, cv=LeaveOneOut())
    assert kernels._line(leaves, True)[1] == pytest.approx(slow - leaves.observed)

    _, terms, prior, root = kernels.refit_design(leaves, np.eye(4))
    design = np.column_stack([terms @ root, np.ones(count)])
    residual = leaves.observed - terms @ prior

    def fitted(rows, noise):
        penalty = np.diag([noise * leaves.observed.var()] * 5 + [0])
        solved = np.linalg.solve(
            design[rows].T @ design[rows] + penalty, residual[rows] @ design[rows]
        )
        return design @ solved - residual

    every = np.arange(count)
    errors = np.array([[fitted(every != k, noise)[k] for k in every] for noise in kernels._NOISES])
    shares = (errors**2).mean(axis=1) ** -5.0
    shares /= shares.sum()
    correction, found = kernels._refit(leaves, np.eye(4))
    assert found == pytest.approx(shares @ errors, abs=1e-8)
    whole = shares @ [fitted(every, noise) for noise in kernels._NOISES] + leaves.observed
    assert correction.predict(leaves.opinions, leaves.bins) == pytest.approx(whole)


@pytest.mark.parametrize(
    ("truth", "methods"),
    [
        (lambda given, bins: given + 3, {"offset", "slope_and_offset"}),
        (lambda given, bins: 4 * given - 1, {"slope_and_offset"}),
        (lambda given, bins: given + bins[:, 2], {"refit"}),
    ],
)
def test_cross_validation_finds_what_changed(truth, methods):
    leaves, more = simulated(0, 20, truth, 0.01), simulated(1, 200, truth, 0.01)
    corrections, chosen = kernels.fit_methods(leaves, np.eye(4))
    assert chosen in methods
    assert rmse(corrections[chosen].predict(more.opinions, more.bins), more.observed) < 0.05


@pytest.mark.parametrize("count", [5, 10, 20, 50])
def test_intervals_cover_however_few_the_leaves(count):
    def truth(given, bins):
        return 0.7 * given + 0.3 * bins[:, 0]

    inside, more = [], simulated(99, 300, truth, 0.4)
    for seed in range(1200 // count // 4):
        leaves, each = simulated(seed, count, truth, 0.4), np.arange(count)
        corrections, chosen = kernels.fit_methods(leaves, np.eye(4))
        held_out = kernels.cross_validate(leaves, each, each, np.eye(4))[0]
        predicted = corrections[chosen].predict(more.opinions, more.bins)
        reach = np.interp(predicted, *kernels.fit_widths(held_out, leaves.observed, count))
        inside.append(np.abs(predicted - more.observed) <= reach)
    assert 0.91 < np.mean(inside) < 0.99


@pytest.mark.parametrize("kind", ["stored", "general", "published"])
def test_twenty_leaves_adapt_a_model_of_any_kind(data, model, crops, kind):
    source = {"stored": model, "published": data / "spectra/published/serbin2019_sqrt_lma.csv"}
    source, errors, coverages, flagged = source.get(kind, kind), [], [], []
    for seed in range(4):
        known, rest = split(crops, seed=seed)
        found = predict(transfer_model(source, known, trait="LMA"), rest).sel(trait="LMA")
        errors.append(rmse(found["predicted"], rest["LMA"]))
        coverages.append(covered(found, rest["LMA"]))
        flagged.append(found["outlier"].mean())
        assert found["widening"].mean() < 1.3
    assert np.mean(errors) < rmse(predict(source, crops, trait="LMA")["predicted"][0], crops["LMA"])
    assert np.mean(errors) < 0.5 * crops["LMA"].std()
    assert np.mean(coverages) > 0.88
    assert np.mean(flagged) < 0.1


def test_a_transferred_model_knows_a_third_campaign_for_another(data, model, crops):
    found = predict(transfer_model(model, split(crops)[0]), campaign(data, "angers", "LMA"))
    assert found["widening"].median() > 1.5
    assert found["outlier"].mean() > 0.5


def test_replicates_are_held_out_together_and_count_once(model, crops):
    known = split(crops, 8)[0]
    thrice = xr.concat([known] * 3, "sample")
    once, repeated = transfer_model(model, known), transfer_model(model, thrice)
    assert repeated["predicted"][0, :8].values == pytest.approx(once["predicted"][0].values)
    with pytest.raises(InputError, match=r"needs 5 samples .* there are 4"):
        transfer_model(model, thrice.isel(sample=np.arange(24) % 8 < 4))


def test_a_second_transfer_replaces_the_first(model, crops):
    first, second = split(crops)[0], split(crops, seed=1)[0]
    again = transfer_model(transfer_model(model, first), second)
    xr.testing.assert_allclose(again["predicted"], transfer_model(model, second)["predicted"])


def test_the_job_writes_a_model_that_prediction_takes(run_job, model, crops):
    table = as_table(crops[["reflectance"]])
    table.insert(1, "mass", np.where(table.index % 8, None, crops["LMA"]))
    table.loc[1, "mass"] = "<10"
    output = run_job("calibration_transfer", model=model, table=table, column="mass")
    scores = pd.read_csv(output / "transfer/scores.csv").query("metric == 'rmse'")
    scores = scores.set_index("model")["value"]
    assert set(scores.index) == {"transferred", "original", *kernels.METHODS}
    assert scores["transferred"] < 0.7 * scores["original"]
    assert "censored (<10)" in pd.read_csv(output / "transfer/left_out.csv")["reason"].item()
    assert "low end is not tested" in (output / "report.html").read_text()
    assert leafscape.open(output).sizes["sample"] == 23

    table = table.assign(LMA=crops["LMA"].values)
    rows = pd.read_csv(
        run_job("prediction", model=output, table=table) / "prediction/predictions.csv"
    )
    assert rows["in_calibration"].tolist() == (table.index % 8 == 0).tolist()
    in_python = predict(transfer_model(model, table, column="mass"), table)
    assert rows["upper"].values == pytest.approx(in_python["upper"][0].values, rel=1e-4)
    assert json.loads(in_python.attrs["scores"])[0]["model"] == "transferred"


def test_a_slipped_decimal_point_among_the_new_leaves_is_named(run_job, crops):
    table = as_table(split(crops)[0])
    table.loc[3, "LMA"] *= 10
    page = (
        run_job("calibration_transfer", model="general", table=table, trait="LMA") / "report.html"
    )
    assert page.read_text().count("disagrees grossly") == 1
    assert f"The laboratory value of {table['sample'][3]}," in page.read_text()


def test_by_default_each_trait_with_laboratory_values_is_adapted(crops):
    known = split(crops)[0]
    assert transfer_model("general", known)["trait"].values.tolist() == ["LMA", "N"]
    in_mg = known.drop_vars(["LMA", "N"]).assign(N_mg_g=10 * known["N"])
    found = transfer_model("general", in_mg, trait="N_mg_g").sel(trait="N")
    assert found["observed"].values == pytest.approx(known["N"].values)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda leaves: leaves.drop_vars("N"), {"trait": "N"}, "no column of laboratory values"),
        (lambda leaves: leaves, {"column": "N"}, "say with `trait`"),
        (lambda leaves: leaves.assign(N=0 * leaves["N"] + 2), {}, "is the same"),
        (lambda leaves: leaves.assign(N=10 * leaves["N"]), {}, "cannot be in the model's units"),
    ],
)
def test_unfit_laboratory_values_are_refused(crops, change, settings, message):
    with pytest.raises(InputError, match=message):
        transfer_model("general", change(split(crops)[0]), **settings)
