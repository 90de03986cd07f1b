import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from leafscape.simulate.kernels.spectra import simulate_library
from leafscape.spectra.calibration import kernels
from leafscape.spectra.models.kernels import intervals
from leafscape.spectra.models.kernels.novelty import fit_screen
from leafscape.spectra.pls.kernels.pls import fit_pls
from leafscape.spectra.validation.grouping import group_rows
from leafscape.spectra.validation.kernels.errors import gross_errors
from leafscape.spectra.validation.kernels.folds import (
    codes,
    held_out_rows,
    nested_folds,
    parsimonious,
    spread_rows,
)


@given(st.integers(0, 99), st.sampled_from([2, 3, 4, 30]), st.booleans())
def test_each_loop_gets_the_fit_that_lacks_just_its_own_fold_and_the_rows_cell(seed, groups, finer):
    rng, samples = np.random.default_rng(seed), np.arange(90) // 3
    folds = nested_folds(samples % groups, samples, 5, rng)
    folds = folds.subdivided([samples], rng) if finer else folds
    assert (folds.cell.reshape(-1, 3) == folds.cell[::3, None]).all()
    held_out = held_out_rows(folds.cell, folds.splits)
    # Each fit "predicts" which rows it went without, and which row this is.
    fits = [np.c_[np.tile(np.isin(np.arange(90), rows), (len(rows), 1)), rows] for rows in held_out]
    errors = [
        kernels.errors_by_cell(folds.cell[r], 0 * r, f[..., None])
        for r, f in zip(held_out, fits, strict=True)
    ]
    inner = folds.errors_by_loop(errors)[1][..., 0]
    for loop in range(folds.count + 1):
        found, training = (
            folds.predictions_of(loop, dict(zip(folds.splits, fits, strict=True))),
            folds.training(loop),
        )
        expected = (folds.cell[:, None] == folds.cell) | ~training
        np.testing.assert_array_equal(found, np.c_[expected, np.arange(90)])
        np.testing.assert_array_equal(inner[loop], (found[training] ** 2).sum(axis=0))


def test_ten_folds_share_55_fits():
    assert (
        len(nested_folds(np.arange(50), np.arange(50), 10, np.random.default_rng(0)).splits) == 55
    )


def test_rows_are_spread_over_the_groups_in_proportion():
    groups = np.repeat([0, 1, 2], [700, 200, 100])
    assert np.bincount(groups[spread_rows(groups, 100, np.random.default_rng(0))]).tolist() == [
        70,
        20,
        10,
    ]


@pytest.mark.parametrize("offset", [0, -20])
def test_slips_are_gross_errors_but_a_sites_bias_and_usual_errors_are_not(offset):
    rng, groups = np.random.default_rng(0), np.arange(2000) // 20
    predicted = rng.uniform(10, 40, 2000)
    observed = predicted * rng.lognormal(0, 0.08, 2000)
    observed[groups == 7] += 25
    predicted[:2], observed[:2] = 30, [300, 3]
    if not offset:
        predicted[1], observed[1] = 7, 0.7
    assert np.flatnonzero(gross_errors(observed + offset, predicted + offset, groups)).tolist() == [
        0,
        1,
    ]


def test_choices_prefer_fewer_factors_and_narrower_ranges():
    assert parsimonious(np.array([2, 1.03, 1.01, 1.0]) ** 2) == 3
    widths = np.array([1400, 2000])
    assert kernels.choose(np.array([[2, 1.0], [0.95, 2]]) ** 2, widths) == (0, 2)
    assert kernels.choose(np.array([[2, 1.0], [0.85, 2]]) ** 2, widths) == (1, 1)


@pytest.mark.parametrize(("groups", "shared"), [(4, 0.6), (12, 0.3), (12, 0.8), (40, 0)])
def test_intervals_cover_new_groups_however_much_error_a_group_shares(groups, shared):
    rng, members = np.random.default_rng(0), np.repeat(np.arange(groups), 20)
    widths = [
        intervals.half_width(
            rng.normal(0, shared**0.5, groups)[members]
            + rng.normal(0, (1 - shared) ** 0.5, len(members)),
            members,
        )
        for _ in range(300)
    ]
    assert 0.93 < np.mean(2 * special.ndtr(widths) - 1) < 0.97


def test_intervals_widen_where_errors_grow():
    rng = np.random.default_rng(0)
    predicted = rng.uniform(10, 40, 4000)
    errors = rng.normal(0, predicted / 10)
    widths = intervals.half_widths_by_fold(predicted, errors, np.arange(4000), np.arange(4000) % 5)
    for rows in (predicted < 18, predicted > 32):
        assert 0.93 < np.mean(np.abs(errors[rows]) <= widths[rows]) < 0.97


def test_the_screen_passes_new_sites_and_flags_other_things():
    wavelengths, spectra, columns = simulate_library(0, samples=300)
    screen, _ = fit_screen(spectra, codes(columns["site"]))
    new = simulate_library(0, samples=400, sites=40, first_site=100)[1]
    assert (screen.distances(new).max(axis=1) > 1).mean() < 0.06
    band = 0.05 * np.exp(-0.5 * ((wavelengths - 1650) / 15) ** 2)
    for odd in (new - band, 0.3 * new, new[:, ::-1], np.full_like(new, 0.99)):
        assert (screen.distances(odd).max(axis=1) > 1).all()


def test_leading_compounds_are_those_that_vary_with_the_spectra():
    x = np.random.default_rng(0).standard_normal((300, 10))
    model = fit_pls(x, x[:, :5] * [0.1, 5, 0.2, 4, 0.1], 4)
    assert kernels.leading_compounds(model)[1].tolist() == [False, True, False, True, False]
    assert kernels.leading_compounds(model, 1)[1].argmax() == 1


def text(values):
    return np.array(list(values), dtype=object)


def test_the_headline_level_is_the_coarsest_that_nests_the_first():
    rows = np.arange(24)
    columns = {"plot": rows // 2, "species": rows % 3, "site": rows // 6}
    columns = {name: text(map(str, values)) for name, values in columns.items()}
    assert group_rows(rows, columns, rows * 1.0).level == "site"


def test_groups_ignore_spelling_and_blanks_follow_their_replicates():
    sites = text(["HF", "hf ", "", "BHI", "", "BHI"])
    grouping = group_rows(np.array([0, 1, 1, 2, 3, 4]), {"site": sites}, np.arange(6.0))
    assert grouping.names.tolist() == ["HF", "HF", "HF", "BHI", "(blank)", "BHI"]
    assert "1 spectra have no site" in grouping.notes[0]


def test_replicates_join_groups_but_reused_names_do_not():
    names, days = np.tile(np.arange(20), 3), {"day": text(np.repeat(["a", "b", "c"], 20))}
    values = np.random.default_rng(0).standard_normal(60)
    replicated = group_rows(names, days, values[names] + 0.05 * values)
    assert replicated.level is None
    np.testing.assert_array_equal(replicated.groups, names)
    assert group_rows(names, days, values).groups.max() == 2


def test_a_group_that_holds_nearly_every_sample_is_not_held_out():
    sites = np.array(["a"] * 19 + ["b"], dtype=object)
    grouping = group_rows(np.arange(20), {"site": sites}, np.arange(20.0))
    assert grouping.level is None
    assert "Nearly all samples" in grouping.notes[0]
