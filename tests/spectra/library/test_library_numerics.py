import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from leaf_files import GRID, leaves
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from leafscape.errors import InputError
from leafscape.simulate.kernels.spectra import simulate_library
from leafscape.spectra.library.kernels import quantity, replicates
from leafscape.spectra.library.kernels.replicates import unnamed_scans
from leafscape.spectra.library.readers.tables import iter_parts
from leafscape.spectra.pretreat.kernels import detectors

REAL_TABLES = {
    "accp.csv.gz": "absorbance",
    "nirsoil/nirsoil.csv.gz": "absorbance",
    "ely2019.csv": "percent",
    "nasa_fft.csv.gz": "reflectance",
    "lopex.csv.gz": "reflectance",
    "guiana_np.csv.gz": "reflectance",
    "instruments/spec_matrix_meta.csv": "reflectance",
    "instruments/wu2019_panama_head.csv": "reflectance",
}
RANGES = [(0, 3000), (400, 1000), (400, 700), (950, 1650), (1100, 2500), (1600, 2400), (800, 1100)]


def settle(spectra, wavelengths=GRID, given=None, heading=None):
    return quantity.settle(quantity.evidence(spectra, wavelengths), given, heading)[0]


@pytest.mark.parametrize(("name", "held"), REAL_TABLES.items())
def test_real_spectra_in_any_form_and_range_are_settled_rightly_or_not_at_all(data, name, held):
    part = next(iter_parts(str(data / "spectra" / name)))
    values, nm = part.values[:: len(part.values) // 60 + 1], part.bands.wavelengths
    fraction = {"absorbance": 10.0**-values, "percent": values / 100}.get(held, values)
    absorbance = -np.log10(np.where(fraction > 0, fraction, np.nan))
    forms = {"reflectance": fraction, "percent": 100 * fraction, "absorbance": absorbance}
    for form, spectra in forms.items():
        assert settle(spectra, nm) == form
        for low, high in RANGES:
            if (bands := (nm >= low) & (nm <= high)).any():
                try:
                    assert settle(spectra[:, bands], nm[bands]) == form
                except InputError as error:
                    assert "Set `values`" in str(error)


def test_a_range_with_no_telling_band_needs_the_setting_or_a_heading():
    bands = (GRID > 780) & (GRID < 1100)
    spectra, nm = leaves()[:, bands], GRID[bands]
    with pytest.raises(InputError, match="cannot tell"):
        settle(spectra, nm)
    assert settle(spectra, nm, given="absorbance") == "absorbance"
    assert settle(spectra, nm, heading="reflectance") == "reflectance"
    assert settle(100 * spectra, nm) == "percent"


@pytest.mark.parametrize(
    ("spectra", "options", "cause"),
    [
        (100 * leaves(), {"given": "reflectance"}, "but values"),
        (leaves(), {"given": "percent"}, "but values"),
        (10_000 * leaves(), {}, "too high"),
        (leaves() - 0.3, {}, "negative"),
        (leaves(), {"heading": "transmittance"}, "transmittance"),
        (np.vstack([leaves(), -np.log10(leaves())]), {}, "6 like absorbance"),
    ],
)
def test_impossible_values_are_refused(spectra, options, cause):
    with pytest.raises(InputError, match=cause):
        settle(spectra, **options)


def test_overlaps_are_cut_at_their_middle():
    wavelengths = np.array([960.0, 970, 980, 990, 1000, 975, 985, 995, 1005])
    bands, seams = detectors.ascending_bands(wavelengths)
    assert wavelengths[bands].tolist() == [960, 970, 980, 995, 1005]
    assert seams == [987.5]


@pytest.mark.parametrize("held", ["reflectance", "absorbance"])
def test_steps_are_found_and_removed(held):
    nm = np.arange(400.0, 2501)
    smooth = leaves(20, wavelengths=nm)
    stepped = smooth * np.select([nm <= 1000, nm > 1830], [1.05, 0.93], 1)
    if held == "absorbance":
        smooth, stepped = -np.log10(smooth), -np.log10(stepped)
    assert detectors.find_seams(smooth, nm) == []
    assert detectors.find_seams(stepped, nm) == [1000, 1830]
    corrected = detectors.remove_steps(stepped, nm, [1000, 1830], held)
    np.testing.assert_allclose(corrected, smooth, atol=0.002)
    np.testing.assert_allclose(detectors.remove_steps(corrected, nm, [1000, 1830], held), corrected)


@given(st.integers(0, 99), st.integers(1, 60))
def test_linked_rows_equal_scipys_connected_components(seed, rows):
    codings = np.random.default_rng(seed).integers(rows, size=(2, rows))
    same = (codings[:, :, None] == codings[:, None]).any(axis=0)
    np.testing.assert_array_equal(replicates.link(*codings), connected_components(same)[1])


def test_scan_difference_is_the_rms_over_pairs():
    scans = np.random.default_rng(0).normal(0.5, 1e-4, (5, 40))
    scans[0, :5] = np.nan
    found = replicates.scan_difference(
        replicates.group_moments(scans, np.array([0, 0, 1, 1, 1]), 2)
    )
    two = np.nanmean((scans[0] - scans[1]) ** 2)
    three = np.mean([(scans[a] - scans[b]) ** 2 for a, b in [(2, 3), (2, 4), (3, 4)]])
    np.testing.assert_allclose(found, 1e6 * np.sqrt([two, three]), rtol=1e-6)


def test_laboratory_error_is_the_papers_formula_for_duplicates():
    first, second = np.random.default_rng(0).normal(2, 0.1, (2, 30))
    values = np.concatenate([first, second, [5.0, np.nan]])
    codes = np.concatenate([np.tile(np.arange(30), 2), [30, 30]])
    error, samples = replicates.laboratory_error(values, codes)
    assert samples == 30
    assert error == pytest.approx(np.sqrt(((first - second) ** 2).sum() / 60))


def test_copied_analyses_link_rows_but_coarse_ties_do_not():
    rng = np.random.default_rng(0)
    samples = rng.permutation(np.repeat(np.arange(50), 3))
    values = rng.normal(2, 0.5, 50)[samples, None]
    linked = replicates.shared_analyses(values, [np.arange(150)])
    np.testing.assert_array_equal(replicates.link(linked), replicates.link(samples))
    coarse = rng.normal(2, 0.5, (150, 1)).round(1)
    assert len(np.unique(replicates.shared_analyses(coarse, []))) > 130


def test_simulated_sites_keep_their_place_in_every_part_and_seeds_matter():
    whole = simulate_library(1, 40, sites=4)
    part = simulate_library(1, 40, sites=4, part=slice(15, 30))[2]
    for column in ("sample_id", "site", "lat", "temperature"):
        np.testing.assert_array_equal(part[column], whole[2][column][15:30])
    assert not np.allclose(whole[1], simulate_library(2, 40, sites=4)[1])
    assert not set(whole[2]["site"]) & set(simulate_library(1, 40, first_site=100)[2]["site"])


def test_scans_are_linked_by_clumps_or_by_copied_values_and_never_by_chance():
    rng = np.random.default_rng(0)
    samples, one_group = np.repeat(np.arange(40), 3), np.zeros(120)
    spectra, values = rng.normal(size=(2, 120, 60))
    clumped, loose = spectra[samples] + 0.05 * values, spectra[samples] + 0.6 * values
    np.testing.assert_array_equal(unnamed_scans(clumped, values[:, 0], one_group), samples)
    np.testing.assert_array_equal(unnamed_scans(loose, values[samples, 0], one_group), samples)
    assert unnamed_scans(clumped, values[:, 0], np.arange(120) % 3).max() == 119
    assert unnamed_scans(spectra, spectra[:, 0].round(1), one_group).max() == 119


def test_nearest_spectra_equal_scikit_learns(monkeypatch):
    monkeypatch.setattr(replicates, "_BLOCK_VALUES", 500)
    points = np.random.default_rng(0).normal(size=(70, 5))
    expected = NearestNeighbors(n_neighbors=6).fit(points).kneighbors()
    np.testing.assert_allclose(replicates._nearest(points, 6), expected)
