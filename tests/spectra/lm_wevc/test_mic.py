import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import mutual_info_score

from leafscape.spectra.lm_wevc.kernels.mic import mic
from leafscape.spectra.lm_wevc.kernels.weighting import Shuffler, mic_association

SITE = np.repeat(np.arange(10), [4, 4, 5, 5, 5, 5, 5, 5, 6, 6])


def test_equals_minerva(data):
    folder = data / "spectra" / "mic"
    expected = pd.read_csv(folder / "cases_expected.csv", index_col="case")["mic"]
    cases = pd.read_csv(folder / "cases.csv").groupby("case")
    found = pd.Series({name: mic(c["x"].to_numpy(), c["y"].to_numpy()) for name, c in cases})
    np.testing.assert_allclose(found[expected.index], expected, atol=1e-9)
    genes, expected = (pd.read_csv(folder / f"spellman{end}.csv") for end in ("", "_expected"))
    found = [mic(genes["time"].to_numpy(), genes[gene].to_numpy()) for gene in expected["y"]]
    np.testing.assert_allclose(found, expected["mic_minerva"], atol=1e-9)


@given(st.integers(0, 1000), st.integers(8, 80))
def test_depends_only_on_the_order_of_values(seed, size):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, size)).round(1)
    order = rng.permutation(size)
    assert 0 <= mic(x, y) <= 1
    assert mic(y[order], np.exp(x[order])) == pytest.approx(mic(x, y))


def test_constants_and_functions():
    x = np.linspace(-1, 1, 200)
    assert mic(x, np.ones(200)) == 0
    assert mic(x, np.sin(5 * x)) == pytest.approx(1)


def test_categories_are_the_bins_whatever_their_codes():
    rng = np.random.default_rng(0)
    category = rng.integers(3, size=44)  # 44 ** 0.6 allows 3 by 3 cells
    y = np.array([1.0, -1.0, 0.0])[category] + rng.normal(size=44)
    cuts = (c for count in (1, 2) for c in itertools.combinations(np.sort(y)[1:], count))
    best = max(mutual_info_score(category, np.digitize(y, c)) / np.log(len(c) + 1) for c in cuts)
    assert mic(category, y, x_categorical=True) == pytest.approx(best)
    assert mic(y, (category + 1) % 3, y_categorical=True) == pytest.approx(best)
    both = mutual_info_score(category, y > 0) / np.log(2)
    assert mic(category, y > 0, True, True) == pytest.approx(both)


@pytest.mark.parametrize(
    ("between", "within", "grouped", "limits"),
    [
        (0, 1, False, (0.015, 0.09)),
        (1, 0, True, (0.015, 0.09)),
        (1, 0.5, True, (0.015, 0.09)),
        (1, 0, False, (0.25, 1)),
    ],
    ids=["no sites", "constant in sites", "partly by site", "the plain test finds too much"],
)
def test_share_of_unrelated_pairs_rejected(between, within, grouped, limits):
    rng, rejected = np.random.default_rng(0), []
    for _ in range(40 if limits[1] == 1 else 200):
        x = between * rng.normal(size=10)[SITE] + within * rng.normal(size=len(SITE))
        y = 2 * between * rng.normal(size=10)[SITE] + rng.normal(size=len(SITE))
        test = mic_association(x, y, rng, levels={"site": SITE} if grouped else {}, permutations=40)
        rejected.append(test.p_value < 0.05)
    assert limits[0] <= np.mean(rejected) <= limits[1]


def test_a_variable_moves_by_the_coarsest_group_that_it_is_constant_in():
    rng = np.random.default_rng(0)
    plot = np.arange(60) // 3
    levels = {"plot": plot, "site": plot // 4, "species": np.arange(60) % 2}
    by_site = Shuffler(rng.random(5)[levels["site"]], False, levels)
    by_plot = Shuffler(values := rng.random(20)[plot], False, levels)
    assert by_site.label == "whole groups of site"
    assert by_plot.label == "whole groups of plot within site, and site means"
    drawn = by_plot.draw(rng)
    assert np.ptp(drawn.reshape(20, 3), axis=1).max() == 0
    assert sorted(drawn) == sorted(values) and not np.array_equal(drawn, values)
