"""The SIMD kernels against NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from leafscape.stats import elementary, lanes


@given(st.integers(0, 99), st.integers(1, 20), st.integers(1, 40))
def test_a_panels_product_fills_its_columns_and_no_others(seed, rows, inner):
    rng = np.random.default_rng(seed)
    matrix, panel = rng.normal(size=(rows, inner + 2)), rng.normal(size=(inner, lanes.WIDTH))
    expected = np.full((rows + 1, 3 * lanes.WIDTH), 7.0)
    lanes.multiply(matrix, panel, found := expected.copy(), lanes.WIDTH)
    expected[:rows, lanes.WIDTH : 2 * lanes.WIDTH] = matrix[:, :inner] @ panel
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_logarithms_are_numpys_and_undefined_ones_are_nan():
    rng = np.random.default_rng(0)
    values = np.array([np.exp(rng.uniform(-700, 700, 5001)), 1 + rng.normal(0, 1e-9, 5001)]).T
    np.testing.assert_allclose(elementary.log(values), np.log(values), rtol=1e-15)
    assert elementary.log(np.ones(1)) == 0
    assert np.isnan(elementary.log(np.array([0, -0.0, -2, np.inf, -np.inf, np.nan]))).all()


def test_cosines_are_numpys():
    angles = np.random.default_rng(0).normal(0, 30, (999, 7))
    np.testing.assert_allclose(elementary.cos(angles), np.cos(angles), rtol=0, atol=1e-13)
