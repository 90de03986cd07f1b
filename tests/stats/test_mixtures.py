import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from leafscape.maps.distributions import TraitDistribution
from leafscape.stats.mixture import crps, mixture_cdf, mixture_quantiles
from leafscape.stats.ragged_mixtures import Components, solve_quantile

LEVELS = [0.001, 0.025, 0.3, 0.5, 0.975, 0.999]


@pytest.mark.parametrize("log_scale", [True, False])
def test_moments_quantiles_and_density_match_sampling(log_scale):
    weights, means, sds = np.array([[5, 0, 3, 2], [1, np.nan, 2.5, 3], [0.2, np.nan, 0.5, 0.1]])
    mixture = TraitDistribution.of(weights, means, sds, log_scale)
    rng = np.random.default_rng(0)
    draws = np.concatenate(
        [rng.normal(means[k], sds[k], int(weights[k]) * 10**5) for k in (0, 2, 3)]
    )
    draws = np.exp(draws) if log_scale else draws
    assert mixture.mean == pytest.approx(draws.mean(), rel=0.003)
    assert mixture.sd == pytest.approx(draws.std(), rel=0.005)
    np.testing.assert_allclose(mixture.quantile(LEVELS), np.quantile(draws, LEVELS), rtol=0.02)
    low, high = np.quantile(draws, [0.2, 0.9])
    assert integrate.quad(mixture.pdf, low, high)[0] == pytest.approx(0.7, abs=0.002)
    own = mixture.sample(5000, seed=1)
    assert stats.ks_2samp(own, draws).pvalue > 0.01
    assert mixture.ks_statistic(own) == pytest.approx(stats.kstest(own, mixture.cdf).statistic)


@given(st.integers(0, 2**31), st.integers(1, 14), st.floats(0.01, 100))
def test_quantiles_invert_the_cdf_however_far_apart_the_components_are(seed, components, apart):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.full(components, 0.3), 50)
    means, sds = rng.normal(0, apart, weights.shape), 10 ** rng.uniform(-2, 1, weights.shape)
    for level, found in zip(
        LEVELS, mixture_quantiles(weights, means, sds, False, LEVELS), strict=True
    ):
        np.testing.assert_allclose(mixture_cdf(weights, means, sds, False, found), level, atol=1e-8)


def test_mixtures_of_any_size_and_order_have_the_same_quantiles():
    rng = np.random.default_rng(0)
    weights, means, sds = rng.uniform(0.1, 2, (3, 4, 6))
    weights[1], weights[2, 1:] = 0, 0
    group, member = rng.permutation(np.argwhere(weights)).T
    parts = Components(group, *(each[group, member] for each in (weights, means, sds)))
    found = solve_quantile(parts, 4, 0.3)
    assert np.isnan(found[1])
    below = (weights * stats.norm.cdf(found[:, None], means, sds)).sum(axis=1)
    np.testing.assert_allclose(below[[0, 2, 3]], 0.3 * weights.sum(axis=1)[[0, 2, 3]], atol=1e-8)


@pytest.mark.parametrize("log_scale", [True, False])
def test_crps_equals_its_definition(log_scale):
    law = stats.lognorm(0.6, scale=np.e) if log_scale else stats.norm(1, 0.6)
    below = integrate.quad(lambda x: law.cdf(x) ** 2, law.ppf(1e-12), 2.2)[0]
    above = integrate.quad(lambda x: law.sf(x) ** 2, 2.2, np.inf)[0]
    assert crps(*np.array([2.2, 1, 0.6]), log_scale) == pytest.approx(below + above)
