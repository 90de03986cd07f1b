"""The arithmetic under regridding, against slow and obvious versions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from land_model_samples import boxes, centres_of, cubed_sphere
from made_maps import bisect_quantile

from leafscape.geo.grid import Grid
from leafscape.geo.sphere import unit_vectors
from leafscape.geo.target_grids import WHOLE, Mesh
from leafscape.stats.ragged_mixtures import Components, condense, solve_quantile

sizes = st.integers(2, 12)


def random_components(seed, count, groups=4, spread=3.0):
    rng = np.random.default_rng(seed)
    means, sds = rng.normal(0, spread, count), np.exp(rng.normal(-1, spread / 3, count))
    return Components(rng.integers(groups, size=count), rng.uniform(0.01, 1, count), means, sds)


@given(sizes, sizes, sizes, sizes, st.floats(-360, 360))
def test_overlaps_share_out_every_cell_exactly(rows, columns, new_rows, new_columns, west):
    old, new = (
        Grid.regular(rows, columns),
        Grid.regular(new_rows, new_columns, west),
    )
    areas = new.overlaps((slice(None), slice(None)), old).toarray()
    for grid, axis in ((old, 0), (new, 1)):
        band = 2 * np.pi * 6371**2 * np.diff(np.sin(np.radians(grid.lat_bounds)))
        wanted = np.repeat(band / len(grid.lon), len(grid.lon))
        assert areas.sum(axis=axis) == pytest.approx(wanted, rel=1e-5)


def mesh_of(lat, lon):
    return Mesh.of(*centres_of(lat, lon), np.array([lat, lon]), ("gridcell",))


@given(sizes, sizes, st.integers(3, 12), st.floats(-360, 360))
def test_boxes_overlap_as_a_mesh_just_as_they_do_as_a_grid(rows, new_rows, new_columns, west):
    old, new = Grid.regular(rows, 2 * rows), Grid.regular(new_rows, new_columns, west)
    part = old.part(slice(1, None), slice(1, None))
    clockwise = (each[:, ::-1] for each in boxes(*new.edges()))
    found = mesh_of(*clockwise).overlaps(WHOLE, part).toarray()
    assert found == pytest.approx(new.overlaps(WHOLE, part).toarray(), abs=100)


@pytest.mark.parametrize("side", [4, 5])  # a pole is a corner, or lies inside a cell
def test_a_cubed_sphere_shares_out_every_cell(side):
    mesh, source = mesh_of(*cubed_sphere(side)), Grid.regular(18, 36)
    areas = mesh.overlaps(WHOLE, source).toarray()
    assert areas.sum(axis=0) == pytest.approx(source.cell_areas().ravel(), rel=1e-9)
    assert areas.sum(axis=1) == pytest.approx(mesh.cell_areas(), rel=1e-9)


def test_polygons_have_the_areas_of_spherical_triangles():
    lat, lon = cubed_sphere(4)
    lat, lon = lat[:, :3], lon[:, :3]
    a, b, c = np.moveaxis(unit_vectors(lat, lon), 1, 0)
    volume = (a * np.cross(b, c)).sum(axis=1)
    wanted = 2 * np.arctan2(volume, 1 + (a * b + b * c + c * a).sum(axis=1)) * 6371**2
    # An edge along a parallel is no great circle.
    sloping = ((np.abs(lat - np.roll(lat, 1, axis=1)) > 1e-6) | (np.abs(lat) < 1e-9)).all(axis=1)
    assert sloping.sum() > 60
    assert mesh_of(lat, lon).cell_areas()[sloping] == pytest.approx(wanted[sloping], rel=1e-4)


def test_centres_alone_take_the_ground_that_is_nearest():
    rng, turn = np.random.default_rng(0), np.arange(150) + 0.5
    lat, lon = np.degrees(np.arcsin(1 - turn / 75)), turn * 137.5 % 360 + rng.normal(0, 2, 150)
    fine = Grid.regular(180, 360)
    areas = Mesh.around(lat, lon, ("gridcell",)).overlaps(WHOLE, fine)
    assert areas.sum(axis=0) == pytest.approx(fine.cell_areas().ravel(), rel=1e-5)
    points = unit_vectors(*np.meshgrid(fine.lat, fine.lon, indexing="ij")).reshape(-1, 3)
    nearest = (points @ unit_vectors(lat, lon).T).argmax(axis=1)
    assert (areas.argmax(axis=0) == nearest).mean() > 0.995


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
