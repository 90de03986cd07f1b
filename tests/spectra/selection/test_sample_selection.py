import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from leaf_files import GRID, leaves, saved, wide
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA

import leafscape
from leafscape.errors import InputError
from leafscape.spectra import read_spectra, select_samples
from leafscape.spectra.library import layout as library_writer
from leafscape.spectra.selection.kernels import kennard_stone, select, select_count
from leafscape.stats.pca import fit_components

PROSPECTR_CALLS = {
    "shenk_west": {"h": 0.3, "components": 0.99, "keep_isolated": False},
    "shenk_west_no_outliers": {"h": 0.3, "components": 0.99, "keep_isolated": False, "max_h": 3},
    "shenk_west_default": {"h": 0.6, "components": 0.95, "keep_isolated": False},
    "kennard_stone_euclid": {"method": "kennard_stone", "count": 50, "distance": "euclidean"},
    "kennard_stone_mahal_pc3": {"method": "kennard_stone", "count": 50, "components": 3},
    "kennard_stone_mahal_pc99": {"method": "kennard_stone", "count": 50, "components": 0.99},
}
clouds = st.builds(
    lambda seed, rows, columns: np.random.default_rng(seed).standard_t(5, (rows, columns)),
    st.integers(0, 1000),
    st.integers(2, 80),
    st.integers(1, 5),
)


@pytest.fixture(scope="module")
def nirsoil(data):
    return read_spectra(data / "spectra/nirsoil/nirsoil.csv.gz")


@pytest.mark.parametrize("name", PROSPECTR_CALLS)
def test_picks_equal_prospectrs(data, nirsoil, name):
    picks = pd.read_csv(data / "spectra/nirsoil/picks.csv", index_col="name").loc[name, "picks"]
    expected = [int(row) for row in picks.split()]
    found = select_samples(nirsoil, pretreatment="none", **PROSPECTR_CALLS[name])["row"].tolist()
    if name.startswith("kennard") and found[0] != expected[0]:
        found[:2] = found[1::-1]  # the farthest pair has no order
    assert found == expected


@given(clouds, st.floats(0.05, 2))
def test_select_equals_the_plain_method_on_a_full_matrix(points, h):
    near = cdist(points, points, "sqeuclidean") / points.shape[1] < h
    left, expected = np.ones(len(points), bool), []
    while left.any():
        expected.append(np.where(left, near[:, left].sum(axis=1), 0).argmax())
        left &= ~near[expected[-1]]
    assert select(points, h).tolist() == expected


@given(clouds, st.floats(0.05, 2))
def test_select_in_pools_still_covers_every_sample_with_picks_h_apart(points, h):
    picked, limit = points[select(points, h, pool=10)], h * points.shape[1]
    assert (cdist(points, picked, "sqeuclidean").min(axis=1) < limit).all()
    assert (pdist(picked, "sqeuclidean") >= limit).all()


@given(clouds, st.integers(1, 90), st.booleans())
def test_a_wanted_count_is_met_exactly_even_among_copies(points, count, keep_isolated):
    points = np.vstack([points, points[:5]])
    picks, _ = select_count(points, count, keep_isolated)
    assert len(picks) == len(set(picks)) == min(count, len(points))


@given(clouds)
def test_kennard_stone_equals_the_plain_method_on_a_full_matrix(points):
    distances, picks = cdist(points, points), kennard_stone(points, 10)
    assert distances[picks[0], picks[1]] == distances.max()
    for taken in range(2, len(picks)):
        assert picks[taken] == distances[picks[:taken]].min(axis=0).argmax()


def test_selection_holds_no_square_matrix():
    points = np.random.default_rng(0).standard_normal((30_000, 3))
    tracemalloc.start()
    select(points, pool=3000), kennard_stone(points, 20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * points.nbytes


@pytest.mark.parametrize("rows", [30, 200])
def test_components_equal_scikit_learns(rows):
    spectra = leaves(rows)
    ours, theirs = fit_components(spectra, 4), PCA(4, whiten=True, svd_solver="full")
    scores = theirs.fit_transform(spectra)
    np.testing.assert_allclose(np.abs(ours.scores(spectra)), np.abs(scores), atol=1e-7)
    t2, q = ours.distances(spectra)
    np.testing.assert_allclose(t2, (scores**2).sum(axis=1))
    np.testing.assert_allclose(q, ((spectra - theirs.inverse_transform(scores)) ** 2).sum(axis=1))


def test_limits_hold_their_level_on_normal_data():
    spectra = np.random.default_rng(0).normal(0, [9, 8, 7, *[1] * 20], (20_000, 23))
    model = fit_components(spectra, 3)
    t2, q = model.distances(spectra)
    t2_limit, q_limit = model.limits(q, 0.99)
    assert 0.007 < (t2 > t2_limit).mean() < 0.013
    assert 0.002 < (q > q_limit).mean() < 0.013


def test_the_job_lists_each_sample_once_whatever_the_chunks(run_job, tmp_path, monkeypatch):
    spectra = leaves(80, replicates=2)
    spectra[:, 72:78] = np.nan  # a water band blanked in every row
    spectra[:2, 50:60] *= 1.25
    spectra[2:4, 40:50] = np.nan
    names = np.repeat([f"s{number}" for number in range(80)], 2)
    table = saved(wide(spectra, id=names, site="A", h=1.5), tmp_path / "a.csv")
    settings = {"table": table, "count": 12, "pretreatment": "absorbance + msc"}
    output = run_job("sample_selection", **settings)
    picked = pd.read_csv(output / "selection/selection.csv")
    samples = pd.read_csv(output / "selection/samples.csv", index_col="sample")
    assert picked["sample"].nunique() == len(picked) == samples["selected"].sum() == 12
    assert set(picked["site"]) == {"A"}
    assert samples["h"].is_monotonic_increasing
    assert samples.loc["s0", "outlier"] and samples["outlier"].sum() <= 3
    assert pd.read_csv(output / "selection/left_out.csv")["item"].tolist() == ["s1#1", "s1#2"]
    monkeypatch.setattr(library_writer, "CHUNK_BYTES", 8 * len(GRID) * 45)
    del settings["table"]
    again = select_samples(table, **settings)
    pd.testing.assert_frame_equal(again, picked, check_dtype=False)
    assert "s1#2" in again.attrs["left_out"]
    assert not select_samples(table, drop_outliers=True, **settings)["outlier"].any()
    wary = select_samples(table, outlier_level=0.6, **settings)
    assert wary["outlier"].sum() > picked["outlier"].sum()


@pytest.mark.parametrize("spectra", [leaves(1), leaves(1).repeat(3, axis=0)])
def test_too_few_samples_are_all_listed_and_are_no_error(run_job, tmp_path, spectra):
    output = run_job("sample_selection", table=saved(wide(spectra), tmp_path / "a.csv"), count=5)
    assert len(pd.read_csv(output / "selection/selection.csv")) == len(spectra)
    assert "5 samples were wanted" in (output / "report.html").read_text()


def test_kennard_stone_needs_a_count(tmp_path):
    table = saved(wide(leaves()), tmp_path / "a.csv")
    with pytest.raises(InputError, match="needs `count`"):
        leafscape.check("sample_selection", table=table, method="kennard_stone")
