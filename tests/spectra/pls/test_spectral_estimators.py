import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask_ml.model_selection import GridSearchCV
from leaf_files import GRID, wide
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from leafscape.errors import InputError
from leafscape.simulate.kernels.spectra import simulate_library
from leafscape.spectra import transformers as steps
from leafscape.spectra.estimators import PLSRegressor
from leafscape.spectra.library.reading import read_spectra
from leafscape.spectra.pretreat.kernels.recipes import pretreat

_, X, COLUMNS = simulate_library(0, 60, sites=6, wavelengths=GRID)
Y, SITES = COLUMNS["lma"], COLUMNS["site"]
LEAVES = read_spectra(wide(X, sample_id=COLUMNS["sample_id"], lma=Y, site=SITES))
TRANSFORMERS = (
    *(steps.Absorbance, steps.SNV, steps.MSC, steps.SavitzkyGolay),
    *(steps.Crop, steps.Resample, steps.ContinuumRemoval, steps.Pretreatment),
)


def chain(*last):
    filtered = steps.SavitzkyGolay(window=100, derivative=1)
    return make_pipeline(steps.Absorbance(), steps.Crop(low=1100), filtered, steps.SNV(), *last)


@pytest.mark.parametrize(
    "estimator", [PLSRegressor(), PLSRegressor(3), *(t() for t in TRANSFORMERS)]
)
def test_scikit_learns_checks_pass(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("y", [Y, np.column_stack([Y, COLUMNS["water"]])])
def test_pls_equals_scikit_learns_in_memory_and_in_chunks(y):
    expected = PLSRegression(5, scale=False, tol=1e-20, max_iter=9999).fit(X, y).predict(X)
    np.testing.assert_allclose(PLSRegressor(5).fit(X, y).predict(X), expected, rtol=1e-7)
    lazy = da.from_array(X, (17, 40))
    predicted = PLSRegressor(5).fit(lazy, y).predict(lazy)
    assert isinstance(predicted, da.Array)
    np.testing.assert_allclose(predicted.compute(), expected, rtol=1e-7)
    chosen = [PLSRegressor().fit(x, y, SITES).n_components_ for x in (X, lazy)]
    assert chosen[0] == chosen[1] > 1


def test_groups_keep_copies_from_earning_components():
    rng = np.random.default_rng(0)
    samples = np.repeat(np.arange(30), 4)
    x, y = rng.normal(size=(30, 80))[samples], rng.normal(size=30)[samples]
    assert (
        PLSRegressor().fit(x, y, samples).n_components_ < 3 < PLSRegressor().fit(x, y).n_components_
    )


@pytest.mark.parametrize(
    "spectra",
    [
        LEAVES,
        LEAVES["reflectance"].T,
        LEAVES["reflectance"].chunk(sample=7),
        LEAVES["reflectance"].isel(wavelength=slice(None, None, -1)),
    ],
)
def test_labels_are_kept_and_decide_which_axis_is_which(spectra):
    expected = pretreat(
        "absorbance + crop 1100 2500 + savgol 100 2 1 + snv", X, GRID, "reflectance"
    )
    treated = chain().fit_transform(spectra)
    assert (treated.dims, treated.name) == (("sample", "wavelength"), "absorbance")
    assert (treated.chunks is None) == (not spectra.chunks)
    assert treated["sample"].equals(LEAVES["sample"])
    np.testing.assert_array_equal(treated["wavelength"], expected.wavelengths)
    np.testing.assert_allclose(treated, expected.spectra, atol=1e-12)


def test_a_square_array_a_frame_and_an_image_are_read_by_their_labels():
    square = LEAVES["reflectance"][:, 40:100]
    model = PLSRegressor(4).fit(square.T, LEAVES["lma"])
    expected = PLSRegressor(4).fit(square.values, Y).predict(square.values)
    np.testing.assert_allclose(model.predict(LEAVES), expected)
    np.testing.assert_allclose(model.predict(wide(X, heading="Wave_{:g}").iloc[:, ::-1]), expected)
    image = xr.DataArray(X.T.reshape(-1, 6, 10), {"wavelength": GRID}, ("wavelength", "y", "x"))
    assert model.predict(image).dims == ("y", "x")
    np.testing.assert_allclose(model.predict(image), expected.reshape(6, 10))
    treated = chain().fit_transform(wide(X))
    assert isinstance(treated, pd.DataFrame)
    np.testing.assert_allclose(treated, chain().fit_transform(LEAVES))


def test_absorbance_is_not_taken_twice_by_name():
    once = steps.Absorbance().fit_transform(LEAVES)
    xr.testing.assert_identical(steps.Absorbance().fit_transform(once), once)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: steps.SavitzkyGolay(window=30).fit(X), "goes by nm"),
        (lambda: steps.SNV().fit(xr.DataArray(X)), "name one dimension"),
        (lambda: steps.SNV().fit(wide(X, lma=Y)), "lma are not wavelengths"),
        (lambda: steps.Crop(GRID + 1, 500).fit(LEAVES), "differ from the labels"),
        (lambda: PLSRegressor(0).fit(X, Y), "n_components"),
        (lambda: PLSRegressor().fit(X, Y, np.ones(60)), "two or more"),
        (lambda: PLSRegressor(2).fit(LEAVES, LEAVES["lma"][::-1]), "another order"),
        (lambda: PLSRegressor(2).fit(X, Y * np.nan), "have a laboratory value"),
        (lambda: PLSRegressor(2).fit(LEAVES, Y).predict(wide(X, GRID + 1)), "400 nm, which"),
    ],
)
def test_doubtful_input_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_a_pipeline_is_tuned_by_dask_ml_on_held_out_sites():
    pipeline, data = chain(PLSRegressor()), (LEAVES["reflectance"], LEAVES["lma"])
    grid = {"plsregressor__n_components": [1, 5]}
    search = GridSearchCV(pipeline, grid, cv=GroupKFold(3), scheduler="synchronous", iid=False)
    search.fit(*data, groups=LEAVES["site"])
    best = pipeline.set_params(**search.best_params_)
    expected = cross_val_score(best, *data, groups=SITES, cv=GroupKFold(3)).mean()
    assert search.best_score_ == pytest.approx(expected)
    assert search.predict(LEAVES["reflectance"]).dims == ("sample",)
