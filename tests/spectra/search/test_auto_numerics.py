import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from leafscape.spectra.models.kernels.local_pls import local_pls
from leafscape.spectra.models.kernels.members import Branch, squared_distances
from leafscape.spectra.pretreat.kernels.recipes import pretreat
from leafscape.spectra.search.kernels import candidates
from leafscape.spectra.search.kernels.averaging import average_weights, search_recipes
from leafscape.spectra.search.kernels.ridge import ExactKernel, FourierKernel
from leafscape.spectra.validation.kernels.folds import held_out_rows, nested_folds

ROWS, SPLITS = np.arange(80), [(0,), (1, 3)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def problem(rng):
    x = rng.normal(size=(80, 6)) @ rng.normal(size=(6, 40)) + 0.1 * rng.normal(size=(80, 40))
    return x, 20 + x[:, 0] + np.sin(x[:, 1]) + 0.1 * rng.normal(size=80)


def test_the_exact_kernel_equals_refitting(problem):
    x, y = problem
    kernel = rbf_kernel(x, gamma=1 / 2000) + 1e7  # the constant is an intercept without a penalty
    found = ExactKernel(x, y[:, None], ROWS % 4, ROWS, 2000).held_out(SPLITS, 0.01)
    for rows, values in zip(held_out_rows(ROWS % 4, SPLITS), found, strict=True):
        rest = np.setdiff1d(ROWS, rows)
        fit = KernelRidge(0.01, kernel="precomputed").fit(kernel[rest][:, rest], y[rest])
        np.testing.assert_allclose(values[:, 0], fit.predict(kernel[rows][:, rest]), atol=1e-4)


def test_random_cosines_follow_a_curve_about_as_well_as_the_exact_kernel(rng):
    x = rng.normal(size=(600, 4)) @ rng.normal(size=(4, 30)) / 5
    y, rows = x[:, :1] * x[:, 1:2] + rng.normal(0, 0.02, (600, 1)), np.arange(600)
    given = (x, y, rows % 4, rows, 8 * x.var(axis=0).sum())
    exact, fourier = (
        np.std(kernel.held_out([(0,)], 1e-3)[0] - y[::4])
        for kernel in (ExactKernel(*given), FourierKernel(*given, rng))
    )
    assert fourier < 1.1 * exact < 0.3 * y.std()


def test_local_pls_of_released_models_equals_weighted_pls_of_the_neighbours(problem):
    x, y = problem
    products, squares = x @ x[3:].T, np.vecdot(x, x)
    distances = squared_distances(products[:3], squares[:3], squares[3:])
    found = local_pls(products[3:], products[:3], distances, y[3:], 30, 8)
    for query, away, values in zip(x, np.sqrt(distances), found, strict=False):
        near = np.argsort(away)[:30]
        weights = np.exp(-2 * (away[near] - away.min()) / np.ptp(away[near]))
        x_mean, y_mean = (np.average(v[3:][near], axis=0, weights=weights) for v in (x, y))
        a, b = (
            np.sqrt(weights)[:, None] * (x[3:][near] - x_mean),
            np.sqrt(weights) * (y[3:][near] - y_mean),
        )
        for factors in (1, 4, 8):
            # With their mirror images the rows have mean zero, so they are not centred again.
            fit = PLSRegression(factors, scale=False).fit(np.r_[a, -a], np.r_[b, -b])
            assert values[factors - 1] == pytest.approx(y_mean + fit.predict([query - x_mean])[0])


@pytest.mark.parametrize("copies", [0, 30])
@pytest.mark.parametrize("exact_rows", [1000, 10])
def test_fitted_models_predict_as_they_did_in_validation(
    problem, rng, monkeypatch, exact_rows, copies
):
    monkeypatch.setattr(candidates, "MOST_EXACT_ROWS", exact_rows)
    (x, y), copied = problem, rng.integers(80, size=copies)
    folds, labels = nested_folds(ROWS % 5, ROWS, 10, rng), np.repeat([0, 1, 2, -1], [40, 30, 6, 4])
    rows = np.r_[x, x[copied] + rng.normal(0, 0.1, (copies, 40))]
    data, tested = (
        candidates.Training(rows, np.exp(x[:, 0] / 2 + 0.1 * np.sin(y)), folds, copied, 0),
        folds.outer == 0,
    )
    tuned = candidates.tune_models(data, [0], 6, [labels])[0]
    wanted = [(0, own.model, own.scale, own.setting, 1.0) for own in tuned]
    branch = Branch("", np.arange(40), None, rows, candidates.fit_members(data, wanted, [labels]))
    found = branch.predict(x[tested], labels[tested]).clip(
        *candidates.limits(data.observed[~tested])
    )
    assert len(tuned) == 3 and tuned[0].scale == "log"
    np.testing.assert_allclose(found, [own.predictions[tested] for own in tuned], rtol=1e-5)


def test_the_best_are_averaged_unless_one_is_far_ahead(rng):
    errors = rng.normal(size=(40, 300))
    assert np.count_nonzero(average_weights(errors, np.zeros(300), np.ones(40))) == 25
    errors += rng.normal(size=300)
    errors[7] = 0.8 * rng.normal(size=300)
    assert average_weights(errors, np.zeros(300), np.ones(40))[7] > 0.5


@pytest.mark.parametrize(
    "wavelengths",
    [
        np.arange(350, 2501.0),
        np.arange(500, 901.0),
        np.arange(950, 1651, 7.0),
        np.r_[400:1340:3.0, 1460:1790:3.0, 1960:2400:3.0],
        np.array([475, 560, 668, 717, 842.0]),
        1e7 / np.arange(4000, 600, -8.0),
    ],
    ids=["field", "visible", "pocket", "water bands removed", "multispectral", "mid-infrared"],
)
def test_every_recipe_suits_the_wavelengths(rng, wavelengths):
    spectra = rng.uniform(0.2, 0.6, (2, len(wavelengths)))
    recipes = search_recipes(wavelengths)
    assert 3 <= len(recipes) == len(set(recipes)) <= 45
    for recipe in recipes:
        assert np.isfinite(pretreat(recipe, spectra, wavelengths, "reflectance").spectra).all()
