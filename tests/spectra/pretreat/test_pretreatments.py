import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import savgol_filter
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from leafscape.errors import InputError
from leafscape.simulate.kernels.spectra import simulate_library
from leafscape.spectra import transformers
from leafscape.spectra.pretreat.kernels import pretreatments, recipes

WAVELENGTHS, SPECTRA, _ = simulate_library(0, samples=23)


@pytest.mark.parametrize(
    ("name", "recipe", "quantity"),
    [
        ("savgol", "savgol 14 2 1", "absorbance"),
        ("snv", "snv", "absorbance"),
        ("msc", "msc", "absorbance"),
        ("continuum_removal_R", "continuum", "reflectance"),
        ("continuum_removal_A", "continuum", "absorbance"),
    ],
)
def test_pretreatments_equal_prospectr(data, name, recipe, quantity):
    soil = pd.read_csv(data / "spectra/nirsoil/nirsoil.csv.gz").iloc[:, 5:]
    expected = pd.read_csv(data / "spectra/nirsoil/preprocessing.csv")
    expected = expected[expected["name"] == name]
    values = expected.iloc[:, 3:].dropna(axis=1)
    treated = recipes.pretreat(recipe, soil.to_numpy(), np.array(soil.columns, float), quantity)
    np.testing.assert_array_equal(treated.wavelengths, np.array(values.columns, float))
    np.testing.assert_allclose(treated.spectra[expected["row"] - 1], values, atol=1e-10)


@given(st.integers(2, 12), st.integers(2, 4), st.integers(0, 2))
def test_savitzky_golay_equals_scipy(reach, order, derivative):
    points = 2 * reach + 1
    values, grid = pretreatments.savitzky_golay(SPECTRA, WAVELENGTHS, 4 * points, order, derivative)
    expected = savgol_filter(SPECTRA, points, order, derivative)[:, reach:-reach]
    np.testing.assert_allclose(values, expected, atol=1e-11)
    np.testing.assert_array_equal(grid, WAVELENGTHS[reach:-reach])


def test_savitzky_golay_is_exact_on_an_uneven_grid_and_stays_off_removed_bands():
    grid = 1000 + np.cumsum(np.linspace(1.5, 3.8, 400))
    grid = grid[(grid < 1350) | (grid > 1450)]
    parabola = ((grid - 1200) ** 2 + 1e4 * (grid > 1400))[None]
    slope, centres = pretreatments.savitzky_golay(parabola, grid, 20, 2, 1)
    np.testing.assert_allclose(slope[0] / np.median(np.diff(grid)), 2 * (centres - 1200), atol=1e-7)
    assert len(centres) > len(grid) - 25


def test_a_gap_spoils_only_its_own_window():
    gapped = SPECTRA.copy()
    gapped[3, 100] = np.nan
    values, _ = pretreatments.savitzky_golay(gapped, WAVELENGTHS, 20)
    assert np.argwhere(np.isnan(values)).tolist() == [[3, band] for band in range(96, 101)]


def test_zeros_take_their_neighbours_absorbance_and_only_narrow_gaps_close():
    grid = np.arange(6.0) * 10
    absorbance = pretreatments.to_absorbance(np.array([[0, 0.1, -0.01, 0.001, 1, 1]]), grid)
    np.testing.assert_allclose(absorbance, [[1, 1, 2, 3, 0, 0]])
    filled = pretreatments.fill_gaps(np.array([[1, np.nan, 3, np.nan, np.nan, 6]]), grid, 20)
    np.testing.assert_array_equal(filled, [[1, 2, 3, np.nan, np.nan, 6]])


@given(st.floats(0.5, 40))
def test_resampling_equals_interp(step):
    grid = pretreatments.even_grid(WAVELENGTHS, step)
    assert WAVELENGTHS[0] - 1e-5 <= grid[0] < WAVELENGTHS[0] + step
    values = pretreatments.resample(SPECTRA[:1], WAVELENGTHS, grid)
    np.testing.assert_allclose(values[0], np.interp(grid, WAVELENGTHS, SPECTRA[0]), atol=1e-6)


def test_absorbance_is_not_taken_twice():
    from_reflectance = recipes.pretreat("au", SPECTRA, WAVELENGTHS, "reflectance")
    from_absorbance = recipes.pretreat("au", -np.log10(SPECTRA), WAVELENGTHS, "absorbance")
    np.testing.assert_allclose(from_absorbance.spectra, from_reflectance.spectra, atol=1e-10)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("smooth", "unknown step 'smooth'"),
        ("savgol 14", "savgol WINDOW_NM ORDER DERIVATIVE"),
        ("savgol 14 1 2", "DERIVATIVE <= ORDER"),
        ("resample 0", "at least 0.1"),
        ("snv + absorbance", "put absorbance before"),
        ("savgol 14 2 1 + continuum", "put continuum before"),
        ("crop 1.1 2.5", "400 to 2500 nm"),
    ],
)
def test_wrong_recipes_are_explained(recipe, message):
    with pytest.raises(InputError, match=message):
        recipes.pretreat(recipe, SPECTRA, WAVELENGTHS, "reflectance")


@given(st.floats(200, 3000), st.floats(0.3, 60), st.integers(2, 900))
def test_default_recipes_suit_any_grid(first, step, bands):
    grid = first + step * np.arange(bands)
    for recipe in recipes.default_recipes(grid):
        treated = recipes.pretreat(recipe, np.linspace(0.1, 0.5, bands)[None], grid, "reflectance")
        assert np.isfinite(treated.spectra).all()


@pytest.mark.parametrize(
    ("transformer", "recipe"),
    [
        (transformers.Crop(WAVELENGTHS, 1100, 2000), "crop 1100 2000"),
        (transformers.Resample(WAVELENGTHS, 10), "resample 10"),
        (transformers.Absorbance(), "absorbance"),
        (transformers.SavitzkyGolay(WAVELENGTHS, 30, 2, 1), "savgol 30 2 1"),
        (transformers.SNV(), "snv"),
        (transformers.MSC(), "msc"),
        (transformers.ContinuumRemoval(WAVELENGTHS), "continuum"),
        (transformers.Pretreatment(WAVELENGTHS, "absorbance + msc"), "absorbance + msc"),
    ],
)
def test_transformers_give_the_same_in_memory_and_in_chunks(transformer, recipe):
    expected = recipes.pretreat(recipe, SPECTRA, WAVELENGTHS, "reflectance").spectra
    np.testing.assert_allclose(clone(transformer).fit_transform(SPECTRA), expected, atol=1e-12)
    lazy = make_pipeline(clone(transformer)).fit_transform(da.from_array(SPECTRA, (5, 200)))
    assert isinstance(lazy, da.Array)
    assert lazy.shape == expected.shape
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-12)


def test_msc_keeps_the_reference_that_it_was_fitted_to():
    fitted = transformers.MSC().fit(SPECTRA[:10])
    reference = SPECTRA[:10].mean(axis=0)
    np.testing.assert_allclose(fitted.transform([3 * reference + 1])[0], reference)


@given(st.floats(0.7, 30), st.booleans())
def test_filtering_only_the_resampled_bands_changes_nothing(step, uneven):
    grid = WAVELENGTHS + uneven * np.sin(WAVELENGTHS)
    filtered, centres = pretreatments.savitzky_golay(SPECTRA, grid, 30, 2, 1)
    targets = pretreatments.even_grid(centres, step)
    treated = recipes.pretreat(f"savgol 30 2 1 + resample {step}", SPECTRA, grid, "reflectance")
    np.testing.assert_array_equal(treated.wavelengths, targets)
    expected = pretreatments.resample(filtered, centres, targets)
    np.testing.assert_allclose(treated.spectra, expected, atol=1e-8)
