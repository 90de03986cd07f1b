import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import digamma, polygamma

from gaussian_worlds import correlation
from leafscape.geo.sphere import unit_vectors
from leafscape.maps.models.kernels.site_tree import build_tree
from leafscape.maps.models.nngp.kernels.importance import find_mode, sample_posterior
from leafscape.maps.models.nngp.kernels.kriging import krige
from leafscape.maps.models.nngp.kernels.likelihood import Records, Shard, arrange, regions

seeds = st.integers(0, 2**31)


@given(seeds, st.integers(1, 40), st.integers(1, 20), st.floats(0.01, 5000))
def test_kriging_equals_one_solve_at_a_time(seed, targets, m, decay):
    rng = np.random.default_rng(seed)
    xyz, goals = (unit_vectors(*rng.uniform(-3, 3, (2, n))) for n in (30, targets))
    noise, values = rng.uniform(0.1, 1, 30), rng.normal(size=(30, 3))
    neighbours = np.array([rng.permutation(30)[:m] for _ in goals])
    neighbours[np.arange(m) >= rng.integers(0, m + 1, (targets, 1))] = -1
    decays, nuggets = np.array([decay, 50.0]), np.array([0.5, 0.01])
    estimates, left = krige(xyz, noise, values, goals, neighbours, decays, nuggets)
    for draw, target in np.ndindex(2, targets):
        used = neighbours[target][neighbours[target] >= 0]
        among = correlation(xyz[used], xyz[used], decays[draw])
        towards = correlation(xyz[used], goals[[target]], decays[draw])[:, 0]
        weights = np.linalg.solve(among + np.diag(nuggets[draw] * noise[used]), towards)
        np.testing.assert_allclose(estimates[draw, :, target], weights @ values[used], atol=1e-8)
        assert left[draw, target] == pytest.approx(1 - weights @ towards, abs=1e-10)


@given(seeds, st.integers(1, 400), st.integers(1, 20))
def test_neighbours_equal_brute_force_with_ties_to_the_earlier_site(seed, sites, m):
    rng = np.random.default_rng(seed)
    xyz = rng.integers(0, 6, (sites, 3)).astype(float)  # a lattice, full of ties and repeats
    tree, order = build_tree(xyz, rng.permutation(sites))
    assert sorted(order) == list(range(sites))
    distances = cdist(tree.xyz, tree.xyz, "sqeuclidean")
    earlier, nearest = tree.earlier(slice(None), m), tree.nearest(tree.xyz, m)
    for site in range(sites):
        ranked = np.lexsort((tree.rank, distances[site]))
        wanted = ranked[tree.rank[ranked] < tree.rank[site]][:m]
        assert list(earlier[site]) == [*wanted, *[-1] * (m - len(wanted))]
        assert list(nearest[site, :sites]) == list(ranked[:m])


@pytest.mark.parametrize("error", [0.0, 0.3])
@pytest.mark.parametrize("shards", [1, 4, 16])
def test_likelihood_with_all_neighbours_equals_the_dense_one(error, shards):
    rng = np.random.default_rng(1)
    xyz = unit_vectors(rng.uniform(-2, 2, 40), rng.uniform(178, 182, 40))
    site = np.append(np.arange(40), rng.integers(40, size=60))
    table, errors = rng.normal(size=(100, 3)), error * rng.random((100, 2))
    tree, order, starts = arrange(xyz, site, rng)
    records = Records(table[order], starts, errors[order] if error else None)
    parameters = np.array([[30, 400], [2.0, 0.3], [0.2, 1.5]])
    terms = [Shard(part, tree, records, 39).terms(*parameters) for part in regions(40, shards)]
    for draw, (decay, ratio, residual) in enumerate(parameters.T):
        stated = np.diag(errors[:, 0] ** 2) + np.outer(*errors.T[[1, 1]]) * (site[:, None] == site)
        own = np.eye(100) + stated / residual
        dense = ratio * correlation(xyz[site], xyz[site], decay) + own
        log_determinant, gram = (sum(term[part][draw] for term in terms) for part in (0, 1))
        assert log_determinant == pytest.approx(np.linalg.slogdet(dense)[1], abs=1e-9)
        np.testing.assert_allclose(gram, table.T @ np.linalg.solve(dense, table), atol=1e-9)


@pytest.mark.parametrize("shape", [2.0, 1e5])
def test_sampler_recovers_a_skewed_and_correlated_density(shape):
    def density(points):  # the log of a gamma variable, and a normal about it
        x, y = points.T
        return shape * x - np.exp(x) - shape * (y - x) ** 2 / 2

    laplace = find_mode(density, np.array([[0.0, 0.0], [5.0, 3.0]]))
    sample = sample_posterior(density, *laplace, np.random.default_rng(0), 1000)
    mean, covariance = sample.moments()
    variance = polygamma(1, shape)
    assert sample.converged
    np.testing.assert_allclose(mean, digamma(shape), atol=0.05 * variance**0.5)
    np.testing.assert_allclose(covariance, variance + np.diag([0, 1 / shape]), rtol=0.08)
    nodes, weights = sample.nodes()
    np.testing.assert_allclose(np.cov(nodes.T, aweights=weights, ddof=0), covariance, rtol=1e-6)
