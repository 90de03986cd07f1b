import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.kernel_ridge import KernelRidge

from leafscape.spectra.calibration.kernels.loops import nested_loops, predict_loops
from leafscape.spectra.models.kernels.local_pls import local_pls
from leafscape.spectra.pretreat.kernels.recipes import pretreat
from leafscape.spectra.search.kernels import candidates
from leafscape.spectra.search.kernels.averaging import average_weights, search_recipes
from leafscape.spectra.search.kernels.kernel_ridge import held_out_ridge
from leafscape.spectra.validation.kernels.folds import nested_folds


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def problem(rng):
    x = rng.normal(size=(80, 6)) @ rng.normal(size=(6, 40)) + 0.1 * rng.normal(size=(80, 40))
    return x, 20 + x[:, 0] + np.sin(x[:, 1]) + 0.1 * rng.normal(size=80)


def loops_of(groups, rng, rows=80):
    samples = np.arange(rows) // 2
    return nested_loops(nested_folds(samples % groups, samples, 10, rng), [samples], rng)


def test_held_out_ridge_equals_refitting(problem):
    x, y = problem
    kernel = np.exp(-candidates.Geometry(x).distances / 2000)
    sets, ridges = [np.arange(10), np.arange(5, 80, 3)], np.array([0.01, 1.0])
    for rows, found in zip(sets, held_out_ridge(kernel, y, sets, ridges), strict=True):
        rest = np.setdiff1d(np.arange(80), rows)
        for ridge, values in zip(ridges, found.T, strict=True):
            # A huge constant in the kernel is an intercept without a penalty.
            fit = KernelRidge(ridge, kernel="precomputed").fit(kernel[rest][:, rest] + 1e7, y[rest])
            np.testing.assert_allclose(values, fit.predict(kernel[rows][:, rest] + 1e7), atol=1e-4)


def test_local_pls_equals_weighted_pls_of_the_neighbours(problem):
    x, y = problem
    space = candidates.Geometry(x[3:])
    cross, distances = space.against(x[:3])
    found = local_pls(space.gram, cross, distances, y[3:], 30, 8)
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


def test_local_pls_stops_at_the_rank(problem):
    x, y = problem[0][:, :2], problem[1]
    space = candidates.Geometry(x)
    found = local_pls(space.gram, *space.against(x), y, 200, 10)
    np.testing.assert_allclose(found[:, 9], found[:, 1])


@pytest.mark.parametrize(("groups", "fits"), [(5, 5 + 10), (3, 3 + 15), (2, 2 + 15)])
def test_loops_share_fits_and_keep_samples_whole(rng, groups, fits):
    loops, asked = loops_of(groups, rng), []

    def held_out_sizes(sets):
        asked.extend(sets)
        return [np.full((len(rows), 1), len(rows)) for rows in sets]

    sizes = predict_loops(loops, held_out_sizes)[:, :, 0]
    assert len(asked) == fits
    for loop, size in zip(loops, sizes, strict=True):
        assert np.array_equal(loop.inner[::2], loop.inner[1::2])
        expected = [np.sum((loop.inner == fold) | ~loop.training) for fold in loop.inner]
        assert size.tolist() == expected


@pytest.mark.parametrize("groups", [3, 5])
def test_no_choice_or_prediction_owes_anything_to_the_rest_of_its_fold(problem, rng, groups):
    x, y = problem
    loops = loops_of(groups, rng)
    clusters = [(np.arange(80) > 39).astype(int)] * len(loops)
    kept, *others = tested = np.flatnonzero(~loops[0].training)
    other_x, other_y = x.copy(), y.copy()
    other_x[others] *= 5
    other_y[tested] += 30 * rng.normal(size=len(tested))
    before = candidates.tune_models(x, y, loops, clusters)[0]
    after = candidates.tune_models(other_x, other_y, loops, clusters)[0]
    assert len(before) == 5
    rows = [kept, *np.flatnonzero(loops[0].training)]
    for one, other in zip(before, after, strict=True):
        assert (one.model, one.setting) == (other.model, other.setting)
        np.testing.assert_allclose(one.predictions[rows], other.predictions[rows], atol=1e-5)


def test_fitted_models_predict_as_they_did_in_validation(problem, rng):
    x, y = problem
    loop, labels = loops_of(5, rng)[0], np.repeat([0, 1, 2, -1], [40, 30, 6, 4])
    training, tested = loop.training, ~loop.training
    space = candidates.Geometry(x[training])
    for tuned in candidates.tune_models(x, y, [loop], [labels], factors=6)[0]:
        fit = candidates.fit_model(tuned.model, tuned.setting, space, y[training], labels[training])
        if "coefficients" in fit:
            found = candidates.predict_linear(fit, x[tested], labels[tested])
        else:
            (found,) = candidates.predict_by_likeness([fit], space, y[training], x[tested])
        assert tuned.setting <= 6
        np.testing.assert_allclose(found, tuned.predictions[tested], atol=1e-6)


def test_the_best_are_averaged_unless_one_is_far_ahead(rng):
    errors = rng.normal(size=(40, 300))
    assert np.count_nonzero(average_weights(errors, np.zeros(300))) == 25
    errors += rng.normal(size=300)
    errors[7] = 0.8 * rng.normal(size=300)
    assert average_weights(errors, np.zeros(300))[7] > 0.5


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
