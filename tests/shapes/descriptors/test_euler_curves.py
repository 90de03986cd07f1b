import numpy as np
import pandas as pd
import pytest
from drawn_leaves import area, box, disc, leaf
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscape.shapes.descriptors.kernels import fourier
from leafscape.shapes.descriptors.kernels.descriptors import describe
from leafscape.shapes.descriptors.kernels.euler import CurveRecipe, euler_curves, normalise
from leafscape.shapes.descriptors.kernels.margin import NAMES
from leafscape.shapes.outlines.kernels import geometry

PAPER = CurveRecipe()
seeds = st.integers(0, 500)


def slow_curves(points, recipe):
    """Vertices less edges plus triangles, each counted where its lowest vertex is."""
    axis = recipe.axis
    x, y = (np.exp(-0.5 * ((axis[:, None] - p) / recipe.bandwidth) ** 2) for p in points.T)
    density = x @ y.T / (2 * np.pi * recipe.bandwidth**2 * len(points))
    curves = []
    for ring in range(1, recipe.rings + 1):
        f = density * recipe.ring_weight(ring, np.hypot(axis[:, None], axis))
        diagonal = np.minimum(f[:-1, :-1], f[1:, 1:])
        edges = [np.minimum(f[1:], f[:-1]), np.minimum(f[:, 1:], f[:, :-1]), diagonal]
        triangles = [np.minimum(diagonal, f[1:, :-1]), np.minimum(diagonal, f[:-1, 1:])]

        def count(cells):
            values = np.sort(np.concatenate([cell.ravel() for cell in cells]))
            return len(values) - np.searchsorted(values, recipe.levels)

        curves.append(count([f]) - count(edges) + count(triangles))
    return np.array(curves)


def described(points, recipe=PAPER):
    return {name: values[0] for name, values in describe([points], recipe, 20).items()}


def assert_alike(first, second, equal_share, tolerance):
    a, b = described(first), described(second)
    assert np.mean(a["euler_characteristic"] == b["euler_characteristic"]) >= equal_share
    for name in ("circularity", "aspect_ratio", "solidity"):
        assert a[name] == pytest.approx(b[name], rel=tolerance)
    return a, b


def assert_same_others(a, b):
    np.testing.assert_allclose(a["elliptic_fourier"], b["elliptic_fourier"], atol=1e-6)
    np.testing.assert_allclose(a["margin"], b["margin"], atol=0.02)


def test_points_as_given_match_the_reference(data):
    reference = pd.read_csv(data / "ecc_reference/curves.csv")
    names = reference.columns[2:]
    outlines = [np.loadtxt(data / f"ecc_reference/{name}.txt") for name in names]
    curves = describe(outlines, PAPER, 20, as_given=True)["euler_characteristic"]
    assert np.mean(curves.reshape(len(names), -1) == reference[names].to_numpy().T) >= 0.9999
    np.testing.assert_array_equal(np.tile(PAPER.levels, 16), reference["threshold"])


@pytest.mark.parametrize(
    "recipe",
    [PAPER, CurveRecipe(5, 40, 0.03, 0.3), CurveRecipe(3, 1000, 0.4, 0.8), CurveRecipe(2, 2)],
)
def test_the_kernel_matches_counting_every_cell(recipe):
    points = normalise(np.vstack([leaf(3), [[9, 1], [60, 0]]]) if recipe.rings == 3 else leaf(3))
    assert np.mean(euler_curves(points, recipe) == slow_curves(points, recipe)) >= 0.999


@settings(max_examples=6)
@given(seeds, st.integers(1, 300), st.floats(0.02, 0.3), st.floats(0.03, 0.4))
def test_no_critical_vertex_of_scattered_points_is_missed(seed, count, bandwidth, spacing):
    points = np.random.default_rng(seed).normal(size=(count, 2))
    recipe = CurveRecipe(4, 200, bandwidth, spacing)
    assert np.mean(euler_curves(points, recipe) == slow_curves(points, recipe)) >= 0.995


@settings(max_examples=12)
@given(seeds, st.floats(-1e4, 1e4), st.floats(1e-3, 1e3), st.integers(1, 499), st.booleans())
def test_position_size_start_and_direction_change_nothing(seed, shift, scale, start, reverse):
    moved = np.roll(leaf(seed), start, axis=0)[:: -1 if reverse else 1] * scale + shift
    assert_same_others(*assert_alike(leaf(seed), moved, 0.999, 1e-5))


@settings(max_examples=12)
@given(seeds, st.floats(0, 2 * np.pi), st.booleans())
def test_rotation_and_mirroring_change_few_values(seed, angle, mirror):
    points = geometry.as_complex(leaf(seed))
    turned = geometry.as_points((points.conj() if mirror else points) * np.exp(1j * angle))
    assert_same_others(*assert_alike(leaf(seed), turned, 0.97, 1e-5))


@settings(max_examples=8)
@given(seeds, st.integers(4000, 9000))
def test_resolution_changes_few_values(seed, count):
    assert_alike(leaf(seed), geometry.resample(leaf(seed), count), 0.97, 0.02)


def test_a_leaf_past_the_grid_is_reported_and_more_rings_take_it_in():
    stalked = np.vstack([disc(0, 0, 1)[2:-1], [[4, -0.02], [4, 0.02]]])
    stalked[:-2] *= (1 + 0.2 * np.sin(np.arange(297) * 2.0))[:, None]
    assert described(stalked)["share_past_rings"] > 0
    wider = described(stalked, CurveRecipe(rings=50, thresholds=100))
    assert wider["share_past_rings"] == 0
    assert wider["euler_characteristic"][25, :-1].any()


def test_measurements_of_known_shapes():
    ellipse = described(disc(5, 7, 1) * [3, 1] @ np.array([[0.6, 0.8], [-0.8, 0.6]]))
    expected = {"aspect_ratio": 3, "length": 6, "width": 2, "solidity": 1, "perimeter": 13.365}
    assert {name: ellipse[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert described(box(0, 0, 2, 2))["circularity"] == pytest.approx(np.pi / 4)
    corner = np.array([[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]])
    assert described(corner)["solidity"] == pytest.approx(3 / 3.5)


def test_a_chain_of_pixels_has_the_perimeter_of_its_shape():
    steps = np.round(geometry.resample(disc(0, 0, 100), 800))
    assert described(steps)["perimeter"] == pytest.approx(200 * np.pi, rel=0.01)
    assert_alike(steps, steps @ np.array([[0.006, 0.008], [-0.008, 0.006]]), 0.97, 1e-4)
    assert geometry.pixel_of_chain(geometry.resample(box(0, 0, 20, 10), 60)) is None


def test_fourier_coefficients_redraw_the_outline():
    coefficients = described(leaf(2))["elliptic_fourier"]
    np.testing.assert_allclose(coefficients[0, :3], [1, 0, 0], atol=1e-9)
    redrawn = normalise(geometry.from_harmonics(coefficients, 1024))
    even = normalise(geometry.resample(leaf(2), 1024))
    assert area(redrawn) == pytest.approx(area(even), rel=0.01)
    radii = [np.sort(np.hypot(*points.T)) for points in (redrawn, even)]
    np.testing.assert_allclose(*radii, atol=0.06)


def test_fourier_amplitudes_need_no_choice_of_end_or_side():
    harmonics = described(leaf(2))["elliptic_fourier"]
    other_end = harmonics * (-1.0) ** np.arange(20)[:, None]
    amplitudes = fourier.log_amplitudes(
        np.stack([harmonics, other_end, harmonics * [1, -1, -1, 1]])
    )
    np.testing.assert_allclose(amplitudes[1:], amplitudes[[0, 0]])


def test_margin_descriptors_see_teeth_at_their_own_scale():
    angle = np.linspace(0, 2 * np.pi, 2000, endpoint=False)
    smooth = np.column_stack([2 * np.cos(angle), np.sin(angle)])
    toothed = smooth * (1 + 0.01 * np.sin(80 * angle))[:, None]
    gain = dict(zip(NAMES, described(toothed)["margin"] - described(smooth)["margin"], strict=True))
    assert gain["scale02_relief"] > 1.5
    assert abs(gain["scale32_relief"]) < 0.3
