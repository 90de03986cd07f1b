import numpy as np
import pytest

from leafscape.bridges.kernels import _SHARES, fit_measurement, split_errors


def pairs(rng, groups, size, slope=0.6, own=0.1, shared=0.08):
    group = np.repeat(np.arange(groups), size)
    truth = 3 + 0.2 * rng.normal(size=groups)[group] + 0.3 * rng.normal(size=len(group))
    error = shared * rng.normal(size=groups)[group] + own * rng.normal(size=len(group))
    return truth, 3.1 + slope * (truth - 3) + error, group


def test_variances_equal_those_of_a_dense_restricted_likelihood():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(5), [1, 2, 2, 6, 9])
    residuals = rng.normal(size=5)[group] + rng.normal(size=20)
    density, own, ratios = [], [], _SHARES / (1 - _SHARES)
    for ratio in ratios:
        inverse = np.linalg.inv(np.eye(20) + ratio * (group[:, None] == group))
        centred = residuals - (inverse @ residuals).sum() / inverse.sum()
        squares = centred @ inverse @ centred
        density.append(np.sqrt(np.linalg.det(inverse) / inverse.sum()) * squares**-9 / (1 + ratio))
        own.append(squares / 16)
    expected = [np.average(own * factor, weights=density) for factor in (np.ones(400), ratios)]
    assert split_errors(residuals, group) == pytest.approx(expected)


def test_records_are_the_truth_plus_errors_that_do_not_depend_on_it():
    rng = np.random.default_rng(1)
    fitted = fit_measurement(*pairs(rng, 300, 10))
    assert (fitted.slope, fitted.own_sd, fitted.group_sd) == pytest.approx((0.6, 0.1, 0.08), 0.08)
    truth, predicted, _ = pairs(rng, 2000, 2)
    assert np.corrcoef(predicted - truth, truth)[0, 1] < -0.5
    error = fitted.unshrunk(predicted) - truth
    assert abs(np.corrcoef(error, truth)[0, 1]) < 0.06
    assert error.std() == pytest.approx(
        np.hypot(fitted.own_sd, fitted.group_sd) / fitted.slope, 0.06
    )


@pytest.mark.parametrize("groups", [1, 3, 20])
def test_standard_errors_cover_even_with_few_groups(groups):
    rng = np.random.default_rng(groups)
    fits = [fit_measurement(*pairs(rng, groups, 120 // groups)) for _ in range(400)]
    slope = [abs(fit.slope - 0.6) < 1.96 * fit.slope_se for fit in fits]
    level = [abs(fit.level - 3.1 - 0.6 * (fit.centre - 3)) < 1.96 * fit.level_se for fit in fits]
    assert 0.91 < np.mean(slope) < 0.99
    assert 0.88 < np.mean(level) < 0.995


def test_unrelated_few_or_constant_predictions_have_no_skill():
    rng = np.random.default_rng(2)
    assert sum(fit_measurement(*pairs(rng, 4, 8, slope=0)).has_skill for _ in range(300)) <= 3
    assert not fit_measurement(*pairs(rng, 20, 8, slope=-0.6)).has_skill
    assert fit_measurement(*pairs(rng, 2, 3)) is None
    assert fit_measurement(*pairs(rng, 5, 5, slope=0, own=0, shared=0)) is None


def test_errors_of_one_size_in_the_traits_own_units_stay_so_on_the_log_scale():
    rng = np.random.default_rng(3)
    truth = rng.uniform(np.log(10), np.log(40), 2000)
    logs = np.log(22 + 15 * (truth - 3) + rng.normal(0, 2, 2000))
    fitted = fit_measurement(truth, logs, np.arange(2000) // 10, are_logs=True)
    assert fitted.power == 1
    error = fitted.unshrunk(logs) - truth
    for part in (truth < 2.6, truth > 3.4):
        assert (error[part].mean(), error[part].std()) == pytest.approx((0, 2 / 15), abs=0.02)
    assert np.diff(fitted.unshrunk(np.array([5.0, 6, 7])), 2) == pytest.approx(0)
