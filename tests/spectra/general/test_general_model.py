import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from real_leaves import BANDS, as_spectra, as_table, campaign, campaign_table, covered, rmse
from scipy.ndimage import gaussian_filter1d
from sklearn.linear_model import Ridge

from leafscape.errors import InputError
from leafscape.spectra.general import kernels, shipped, training
from leafscape.spectra.prediction.predicting import predict


@pytest.fixture(scope="module")
def leaves(data):
    return training.Leaves.from_table(campaign_table(data))


@pytest.fixture(scope="module")
def crops(data):
    return campaign(data, "ely", "LMA", "N")


@given(st.floats(0.5, 12), st.integers(0, 99))
def test_broad_bands_are_gaussian_means_of_the_interpolated_spectrum(step, seed):
    rng = np.random.default_rng(seed)
    grid = 450 + np.cumsum(rng.uniform(0.8, 1.2, int(2100 / step)) * step)
    spectrum = rng.uniform(0.1, 0.6, len(grid))
    fine = np.arange(-20, 20.01, 0.25)
    height = np.exp(-0.5 * (fine / kernels.BAND_SD) ** 2)
    slow = [
        np.average(np.interp(c + fine, grid, spectrum), weights=height) for c in kernels.CENTRES
    ]
    assert kernels.broad_bands(spectrum[None], grid)[0] == pytest.approx(slow)


def test_the_ridge_equals_scikit_learns_with_each_campaign_left_out(leaves):
    some = leaves.take(np.arange(0, len(leaves.campaigns), 9))
    features = np.log(some.bands[:2, :, ::6])
    _, _, held_out = training._ridge(features, some, "N")
    rows = some.believed("N") & (some.campaigns != "ely")
    weights = np.tile(training._equal_campaigns(some.campaigns[rows]) ** 0.75, 2)
    x = np.concatenate(features[:, rows])
    alpha = 1e-4 * weights.sum() * np.cov(x.T, aweights=weights, ddof=0).trace() / x.shape[1]
    peer = Ridge(alpha).fit(x, np.tile(np.sqrt(some.values["N"][rows]), 2), weights)
    left_out = some.campaigns == "ely"
    assert held_out[left_out] == pytest.approx(peer.predict(features[0, left_out]), rel=1e-6)


def test_the_shipped_coefficients_are_those_that_training_gives(leaves):
    [trained], stored = (
        training.train(leaves, training.RANGES[:1]).equations,
        shipped.general_model(),
    )
    bands = leaves.bands[0, ::50]
    assert stored.equations[0].predict(bands) == pytest.approx(trained.predict(bands), rel=1e-4)
    assert stored.equations[0].widths == pytest.approx(trained.widths, rel=1e-3)
    assert [(each.low, each.high) for each in stored.equations] == training.RANGES
    assert shipped.FILE.stat().st_size < 2e6


def test_it_beats_the_published_model_on_campaigns_left_out(data):
    published = data / "spectra/published/serbin2019_sqrt_lma.csv"
    names = campaign_table(data).dropna(subset="LMA")["campaign"].unique()
    errors = [
        rmse(predict(published, new)["predicted"][0], new["LMA"])
        for new in (campaign(data, name, "LMA") for name in names)
    ]
    lma, nitrogen = shipped.general_model().equations[0].rmse
    assert np.exp(np.log(errors).mean()) == pytest.approx(18.1, abs=0.05)
    assert lma < 0.82 * 18.1
    assert nitrogen < 0.85


def test_intervals_cover_a_campaign_that_the_training_never_saw(leaves):
    left_out = leaves.campaigns == "wu_panama"
    model = training.train(leaves.take(~left_out), training.RANGES[:1])
    found = model.estimate(leaves.bands[0, left_out])
    for column, trait in enumerate(model.traits):
        errors = np.abs(found.predicted[:, column] - leaves.values[trait][left_out])
        known = np.isfinite(errors)
        assert 0.9 < (errors <= found.half_widths[:, column])[known].mean() < 0.995
    assert (found.distances.max(axis=1) > 1).mean() < 0.05


def test_other_instruments_give_nearly_the_same_values(crops):
    values, same = crops["reflectance"].values, predict("general", crops)["predicted"].values
    coarse = np.arange(500, 2401, 10)
    others = {
        "shifted": as_spectra(values, BANDS + 2),
        "blurred": as_spectra(gaussian_filter1d(values, 2, axis=1)),
        "coarse": crops.sel(wavelength=coarse),
        "brighter": as_spectra(1.05 * values),
        "stepped": as_spectra(values * np.where(BANDS > 1000, 1.03, 1)),
        "absorbance": as_spectra(-np.log10(values), quantity="absorbance"),
    }
    for name, other in others.items():
        found = predict("general", other)
        assert np.abs(found["predicted"].values / same - 1).mean(axis=1).max() < 0.06, name
        assert found["outlier"].mean() < 0.05, name


@pytest.mark.parametrize(
    "span", [(500, 2350), (1000, 2400), (1350, 2400), (500, 1700), (900, 1700)]
)
def test_a_narrower_instrument_gets_equations_of_its_own(crops, span):
    found = predict("general", crops.sel(wavelength=slice(*span)), trait="LMA").isel(trait=0)
    assert rmse(found["predicted"], crops["LMA"]) < 10
    assert covered(found, crops["LMA"]) > 0.9


def test_each_row_takes_the_widest_range_that_it_has(crops):
    ragged = crops.isel(sample=slice(4)).copy(deep=True)
    ragged["reflectance"][1, BANDS > 2340] = 0
    ragged["reflectance"][2, (BANDS > 1400) & (BANDS < 1480)] = np.nan
    ragged["reflectance"][3, 300:304] = np.nan
    found, whole = predict("general", ragged), predict("general", crops)["predicted"][:, :4]
    short = predict("general", crops.sel(wavelength=slice(2340)))["predicted"][:, 1]
    assert found["predicted"][:, 1].values == pytest.approx(short.values, rel=1e-9)
    assert found["predicted"][:, [0, 3]].values == pytest.approx(whole[:, [0, 3]].values, rel=1e-3)
    assert found["predicted"][:, 2].isnull().all()
    assert {row["item"] for row in json.loads(found.attrs["left_out"])} == {"s2"}


@pytest.mark.parametrize("name", ["accp.csv.gz", "nirsoil/nirsoil.csv.gz"])
def test_powder_and_soil_are_refused(data, name):
    table = pd.read_csv(data / "spectra" / name, engine="pyarrow").filter(regex=r"^\d+$")
    dry = as_spectra(table.to_numpy(), table.columns.astype(float), "absorbance")
    with pytest.raises(InputError, match="for fresh leaves"):
        predict("general", dry)


def test_what_is_no_leaf_among_leaves_is_listed_or_flagged(crops, run_job):
    mixed = crops.isel(sample=slice(20)).copy(deep=True)
    mixed["reflectance"][0] = 0.3 + BANDS / 20_000  # dry soil
    mixed["reflectance"][1] += 0.3
    mixed["reflectance"][2] = 0.3 - 0.15 * np.exp(-(((BANDS - 1450) / 70) ** 2))  # wet soil
    output = run_job("prediction", model="general", table=as_table(mixed))
    rows = pd.read_csv(output / "prediction/predictions.csv").query("trait == 'LMA'")
    assert rows["outlier"].tolist() == [True] * 3 + [False] * 17
    assert np.isnan(rows["predicted"][0])
    assert "water band" in pd.read_csv(output / "prediction/left_out.csv")["reason"][0]
    assert "are not of fresh leaves" in (output / "report.html").read_text()


@pytest.mark.parametrize(
    ("bands", "message"),
    [(slice(1000), "1400 to 2300 or 950 to 1650 nm"), (slice(None, None, 10), "steps of 20 nm")],
)
def test_too_short_or_coarse_spectra_are_refused(crops, bands, message):
    with pytest.raises(InputError, match=message):
        predict("general", crops.sel(wavelength=bands))


@pytest.mark.parametrize(
    ("heading", "trait", "factor", "is_scored"),
    [
        ("lma_g_m2", "LMA", 1, True),
        ("LMA (kg/m2)", "LMA", 1e-3, True),
        ("leaf_N_pct_mass", "N", 1, True),
        ("N (mg/g)", "N", 10, True),
        ("N", "N", 10, False),
        ("N_g_m2", "N", 1, False),
    ],
)
def test_laboratory_values_are_scored_in_the_models_units(crops, heading, trait, factor, is_scored):
    headed = crops[["reflectance"]].assign({heading: crops[trait] * factor})
    observed = predict("general", headed, trait=trait)["observed"][0].values
    assert observed == pytest.approx(crops[trait].values * (is_scored or np.nan), nan_ok=True)
