import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cross_decomposition import PLSRegression

from leafscape.spectra.pls.kernels import fast_pls
from leafscape.spectra.pls.kernels.fast_pls import held_out_predictions
from leafscape.spectra.pls.kernels.moments import Moments, cross_products
from leafscape.spectra.pls.kernels.pls import fit_pls
from leafscape.spectra.pls.kernels.products import ScatterProduct, centred
from leafscape.spectra.pretreat.kernels.recipes import pretreat
from leafscape.spectra.validation.kernels import folds as nesting


def random_data(seed, rows, bands, traits=1):
    rng = np.random.default_rng(seed)
    x = 5 + rng.standard_normal((rows, bands)).cumsum(axis=1)
    return x, 20 + x @ rng.standard_normal((bands, traits)) + rng.standard_normal((rows, traits))


def refitted(x, y, rows, factors):
    return fit_pls(np.delete(x, rows, 0), np.delete(y, rows, 0), factors).predict(x[rows])


def moments_of(x, y, cells, chunk):
    origin = np.append(x[0], y[0])
    products = np.zeros((cells.max() + 1, len(origin) + 1, len(origin) + 1))
    for start in range(0, len(x), chunk):
        rows = slice(start, start + chunk)
        for cell, part in cross_products(x[rows], y[rows], cells[rows], origin):
            products[cell] += part
    return Moments(origin, products, x.shape[1])


@pytest.mark.parametrize(
    ("dataset", "quantity", "window"), [("accp", "absorbance", 14), ("nasa_fft", "reflectance", 7)]
)
def test_reference_curves_in_memory_and_streamed(data, dataset, quantity, window):
    table = pd.read_csv(data / f"spectra/{dataset}.csv.gz")
    bands = [column for column in table if column.isdigit()]
    recipe = f"absorbance + crop 1102 2498 + savgol {window} 2 1 + snv"
    curves = pd.read_csv(data / "spectra/reference_pls.csv")
    for trait, expected in curves[curves["dataset"] == dataset].groupby("trait"):
        rows = table.dropna(subset=[trait, *bands])
        x = pretreat(recipe, rows[bands].to_numpy(), np.array(bands, float), quantity).spectra
        y, sites = rows[[trait]].to_numpy(), nesting.codes(rows["site_code"].to_numpy(str))
        folds = nesting.rows_by_fold(sites)
        errors = np.concatenate(held_out_predictions(x, y, folds, 30))[..., 0]
        errors -= y[np.concatenate(folds)]
        np.testing.assert_allclose(np.sqrt((errors**2).mean(axis=0)), expected["rmse"], atol=1e-8)
        if dataset != "accp":  # the sums of twice the bands take four times as long
            continue
        moments, splits = moments_of(x, y, sites, 300), [(site,) for site in range(len(folds))]
        squares = sum(map(moments.squared_errors, moments.fit(splits, 30), splits))
        np.testing.assert_allclose(np.sqrt(squares.ravel() / len(y)), expected["rmse"], atol=1e-7)


@pytest.mark.parametrize("traits", [1, 3])
@pytest.mark.parametrize("factors", [1, 4, 12])
def test_pls_equals_scikit_learn(traits, factors):
    x, y = random_data(0, 50, 30, traits)
    expected = PLSRegression(factors, scale=False, tol=1e-24, max_iter=20_000).fit(x, y)
    model = fit_pls(x, y, 12)
    np.testing.assert_allclose(model.coefficients[factors - 1], expected.coef_.T, atol=1e-7)
    linear = x @ model.coefficients[factors - 1] + model.intercepts[factors - 1]
    np.testing.assert_allclose(linear, expected.predict(x), atol=1e-6)
    np.testing.assert_allclose(model.predict(x)[:, factors - 1], linear)


def test_vip_finds_the_band_that_matters():
    x = np.random.default_rng(0).standard_normal((200, 20))
    vip = fit_pls(x, x[:, 7], 5).vip(3)
    assert vip.argmax() == 7
    assert np.mean(vip**2) == pytest.approx(1)


@given(
    st.integers(0, 99),
    st.sampled_from([(24, 200), (60, 40), (200, 12), (30, 30)]),
    st.sampled_from([2, 5, 1000]),
    st.integers(1, 2),
    st.integers(1, 8),
)
def test_batched_folds_equal_refitting(seed, shape, count, traits, factors):
    x, y = random_data(seed, *shape, traits)
    folds = nesting.rows_by_fold(np.random.default_rng(seed).permutation(len(x)) % count)
    for rows, predicted in zip(folds, held_out_predictions(x, y, folds, factors), strict=True):
        np.testing.assert_allclose(predicted, refitted(x, y, rows, factors), atol=1e-7)


@given(st.integers(0, 99), st.integers(1, 70), st.integers(1, 2))
def test_sums_over_any_chunks_equal_refitting(seed, chunk, traits):
    x, y = random_data(seed, 60, 15, traits)
    cells = np.arange(60) % 4
    moments, rows = moments_of(x, y, cells, chunk), np.flatnonzero(cells % 2)
    (model,), expected = moments.fit([(1, 3)], 6), refitted(x, y, rows, 6)
    np.testing.assert_allclose(model.predict(x[rows]), expected, atol=1e-7)
    squares = ((expected - y[rows, None]) ** 2).sum(axis=0)
    np.testing.assert_allclose(moments.squared_errors(model, (1, 3)).sum(axis=0), squares)


@pytest.mark.parametrize("traits", [1, 2])
@pytest.mark.parametrize(("rows", "bands", "rank"), [(40, 3, 3), (7, 50, 5)])
def test_factors_past_the_rank_change_nothing(rows, bands, rank, traits):
    x, y = random_data(1, rows, bands, traits)
    (predicted,) = held_out_predictions(x, y, [np.array([0])], 30)
    np.testing.assert_allclose(predicted[0, -1], refitted(x, y, [0], rank)[0, -1], atol=1e-7)


def test_constant_spectra_or_traits_give_the_training_mean():
    x, y = random_data(2, 12, 6)
    for spectra, trait in [(np.ones_like(x), y), (x, np.full_like(y, 3))]:
        (predicted,) = held_out_predictions(spectra, trait, [np.arange(3)], 4)
        np.testing.assert_allclose(predicted, trait[3:].mean())


@given(st.integers(0, 99), st.integers(1, 40), st.integers(1, 14))
def test_packed_products_equal_plain_ones(seed, bands, count):
    x, vectors = np.split(centred(np.random.default_rng(seed).normal(size=(9 + count, bands))), [9])
    np.testing.assert_allclose(ScatterProduct(x)(vectors), vectors @ x.T @ x, atol=1e-11)


@pytest.mark.parametrize("form", ["direct", "narrowed", "squared", "rotated"])
def test_every_form_of_the_product_equals_refitting_even_with_copied_rows(form):
    shapes = {"direct": (80, 2), "narrowed": (600, 25), "squared": (30, 8), "rotated": (600, 60)}
    bands, count = shapes[form]
    x, y = random_data(4, 60, bands)
    x[1] = x[0]
    folds = [np.arange(first, 60, count) for first in range(count)]
    for rows, predicted in zip(folds, held_out_predictions(x, y, folds, 6), strict=True):
        np.testing.assert_allclose(predicted, refitted(x, y, rows, 6), atol=1e-7)


@pytest.mark.parametrize("traits", [1, 2])
def test_large_overlapping_sets_are_fitted_from_their_sums(traits):
    x, y = random_data(5, 900, 12, traits)
    cell = np.random.default_rng(5).integers(5, size=900)
    folds = nesting.held_out_rows(cell, [(0,), (3, 1), (1, 2), (0, 3)])
    assert fast_pls._large_cells(900, 12, folds).max() == 4
    for rows, predicted in zip(folds, held_out_predictions(x, y, folds, 14), strict=True):
        np.testing.assert_allclose(predicted, refitted(x, y, rows, 14), atol=1e-7)


def test_tall_spectra_give_scikit_learns_fit():
    x, y = random_data(6, 30_000, 40)
    expected = PLSRegression(8, scale=False).fit(x, y).predict(x[:50])
    np.testing.assert_allclose(fit_pls(x, y, 8).predict(x[:50])[:, -1], expected, atol=1e-8)
