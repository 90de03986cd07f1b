"""The arithmetic under regridding, against slow and obvious versions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_maps import bisect_quantile

from leafscape.geo.target_grids import RectangularGrid
from leafscape.stats.ragged_mixtures import Components, condense, solve_quantile

sizes = st.integers(2, 12)


def random_components(seed, count, groups=4, spread=3.0):
    rng = np.random.default_rng(seed)
    means, sds = rng.normal(0, spread, count), np.exp(rng.normal(-1, spread / 3, count))
    return Components(rng.integers(groups, size=count), rng.uniform(0.01, 1, count), means, sds)


@given(sizes, sizes, sizes, sizes, st.floats(-360, 360))
def test_overlaps_share_out_every_cell_exactly(rows, columns, new_rows, new_columns, west):
    old, new = (
        RectangularGrid.regular(rows, columns),
        RectangularGrid.regular(new_rows, new_columns, west),
    )
    areas = new.overlaps((slice(None), slice(None)), old).toarray()
    for grid, axis in ((old, 0), (new, 1)):
        band = 2 * np.pi * 6371**2 * np.diff(np.sin(np.radians(grid.lat_bounds)))
        wanted = np.repeat(band / len(grid.lon), len(grid.lon))
        assert areas.sum(axis=axis) == pytest.approx(wanted, rel=1e-5)


@given(st.integers(0, 1000), st.integers(1, 30), st.floats(0.001, 0.999))
def test_quantiles_of_ragged_mixtures_equal_bisection(seed, count, level):
    parts = random_components(seed, count)
    for group, solved in enumerate(solve_quantile(parts, 4, level)):
        own = parts.take(parts.group == group)
        wanted = bisect_quantile(own.weight, own.mean, own.sd, level) if len(own.sd) else np.nan
        assert solved == pytest.approx(wanted, abs=1e-3, nan_ok=True)


def test_condensing_keeps_the_distribution_and_bounds_the_size():
    parts = random_components(0, 200_000, groups=1, spread=0.3)
    halves = [condense([parts.take(half)]) for half in (slice(70_000), slice(70_000, None))]
    small = condense(halves)
    assert len(small.sd) < 2000
    for moment in (lambda each: each.mean, lambda each: each.mean**2 + each.sd**2):
        assert small.average(moment(small), 1) == pytest.approx(parts.average(moment(parts), 1))
    assert solve_quantile(small, 1, 0.025) == pytest.approx(
        solve_quantile(parts, 1, 0.025), abs=1e-4
    )
