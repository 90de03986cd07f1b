import numpy as np
import pandas as pd
import pytest
from leaf_files import GRID, asd_bytes, jcamp_bytes, leaves, saved, sed_bytes, sig_bytes, wide

from fuzzing import assert_survives_damage
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.spectra.library.readers.headings import find_bands
from leafscape.spectra.library.readers.instruments import as_sample, read_scans
from leafscape.spectra.library.readers.jcamp import read_jcamp
from leafscape.spectra.library.settings import LibrarySettings
from leafscape.spectra.library.survey import survey_files

NO_SAMPLES = {
    "v7sample00000.asd": "radiance",
    "1566060_15025_not_working.sed": "no reflectance column",
    "ACPL_D2_P1_T_1_WR_000.sig": "white reference",
    **dict.fromkeys(["jtpolys.jdx", "dupdec1.jdx", "pacdec1.jdx"], "transmittance"),
}
LEAF = leaves(1)[0]
SAMPLE_FILES = {
    "leaf.asd": asd_bytes(LEAF),
    "leaf.sed": sed_bytes(LEAF),
    "leaf.sig": sig_bytes(LEAF),
    "leaf.jdx": jcamp_bytes("400 " + " ".join(f"{100 * r:.6f}" for r in LEAF), len(LEAF)),
}


def test_every_instrument_file_gives_its_expected_values_or_a_reason(data):
    folder = data / "spectra/instruments"
    expected = pd.read_csv(folder / "expected.csv")
    assert expected["file"].nunique() == 15
    for name, points in expected.groupby("file"):
        [scan] = read_scans(str(folder / name))
        nm = np.where(points["x_unit"] == "nm", points["x"], 1e7 / points["x"])
        scale = 100 if scan.quantity == "percent" else 1
        assert len(scan.values) == points["n_points"].iloc[0]
        np.testing.assert_allclose(scan.wavelengths[points["index"]], nm, rtol=1e-6)
        np.testing.assert_allclose(scan.values[points["index"]] / scale, points["value"], rtol=1e-8)
        if name in NO_SAMPLES:
            with pytest.raises(InputError, match=NO_SAMPLES[name]):
                as_sample(scan)
            continue
        sample = as_sample(scan)
        assert sample.quantity == points["quantity"].iloc[0]
        assert (np.diff(sample.wavelengths) > 0).all()
        kept = np.interp(nm, sample.wavelengths, sample.values)
        np.testing.assert_allclose(kept, points["value"], rtol=1e-8)


@pytest.mark.parametrize("name", SAMPLE_FILES)
def test_each_format_gives_the_same_leaf_and_survives_damage(name, tmp_path):
    def read(url):
        return [as_sample(scan) for scan in read_scans(url)]

    (path := tmp_path / name).write_bytes(SAMPLE_FILES[name])
    [sample] = read(str(path))
    np.testing.assert_allclose(sample.wavelengths, GRID)
    np.testing.assert_allclose(sample.values, LEAF, atol=1e-7)
    assert_survives_damage(read, path, count=150)


def test_wide_tables_and_coded_jcamp_survive_damage(tmp_path):
    def survey(url):
        return survey_files(files.walk(url), LibrarySettings(source=url))

    table = wide(leaves(4)[:, ::4].round(3), GRID[::4], id=list("abcd"), n=[1.5, 2, 3, 4])
    assert_survives_damage(survey, saved(table, tmp_path / "leaves.csv"), count=100)
    turned = table.set_index("id").T.rename_axis("wavelength").reset_index()
    assert_survives_damage(survey, saved(turned, tmp_path / "turned.csv"), count=100)
    (coded := tmp_path / "coded.jdx").write_bytes(jcamp_bytes("400A0JU%Tk\n2000A1B5V", 11))
    assert_survives_damage(read_scans, coded, count=150)


def test_positions_are_decimal_degrees_of_the_target(tmp_path):
    for name, place in [("leaf.sig", (46.75, -92.5)), ("leaf.sed", (33.5, -116.25))]:
        (tmp_path / name).write_bytes(SAMPLE_FILES[name])
        [scan] = read_scans(str(tmp_path / name))
        assert (scan.latitude, scan.longitude) == place


@pytest.mark.parametrize(
    "lines",
    [
        "400 10 11 12 13 13 13 11\n2000 -25 -25 -25",
        "400 1E1 1.1e+1 12,13,13 13 11\n2000-2.5E+01-25-25",
        "400+10+11+12+13+13+13+11\n2000-25-25-25",
        "400A0A1A2A3UA1\n2000b5U",
        "400A0JU%Tk\n2000A1l6%T\n2500b5",
    ],
)
def test_jcamp_forms_decode_alike(lines):
    [scan] = read_jcamp(jcamp_bytes(lines, 10, factor=1))
    assert scan.values.tolist() == [10, 11, 12, 13, 13, 13, 11, -25, -25, -25]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("400A0JU%Tk\n2000A2l6%T", "check value"),
        ("400 1 2 3", "NPOINTS"),
        ("400As99999999", "line"),
    ],
)
def test_jcamp_checks_catch_corruption(lines, cause):
    with pytest.raises(InputError, match=cause):
        read_jcamp(jcamp_bytes(lines, 10))


def test_transmittance_is_stored_only_on_request():
    [scan] = read_jcamp(jcamp_bytes("400 10 100 1", 3, "TRANSMITTANCE", factor=1))
    sample = as_sample(scan, take_transmittance=True)
    assert sample.quantity == "absorbance"
    np.testing.assert_allclose(sample.values, [1, 0, 2])


@pytest.mark.parametrize(
    "form", ["{}", "X{}", "Wave_{}", "{} nm", "{}nm", "wl.{}.0", "R{} (nm)", "nm_{}", "{},0"]
)
def test_wavelength_headings_as_labs_write_them(form):
    others = ["d13C", "N15", "H20_g_m2", "bio1", "bio2", "bio3", "bio4", "bio5", "LMA_2019"]
    bands = find_bands([*others, *(form.format(nm) for nm in (353, 352, 351, 350))])
    assert bands.wavelengths.tolist() == [350, 351, 352, 353]
    assert bands.columns[0] == form.format(350)


@pytest.mark.parametrize("last", ["1,300", "1.300,0", "1 300 nm", "1.300000e+03"])
def test_thousands_and_exponents_in_headings(last):
    bands = find_bands(["700", "800", "900", last])
    assert (bands.wavelengths[-1], bands.columns[-1]) == (1300, last)
    assert find_bands(["0,900", "1,000", "1,300"]).wavelengths.tolist() == [900, 1000, 1300]


@pytest.mark.parametrize("form", ["Band_{0} {1}nm", "b{0}_{1}", "Scan1_{1}", "log(1/R) {1}"])
def test_a_number_before_the_wavelength_is_no_part_of_it(form):
    headings = [form.format(number, int(nm)) for number, nm in enumerate(GRID, 1)]
    assert find_bands(headings).wavelengths.tolist() == GRID.tolist()


def test_row_names_from_r_and_underscores_for_decimal_points():
    assert len(find_bands(["X.1", *(f"X{nm:g}" for nm in GRID)]).columns) == len(GRID)
    headings = [f"x{nm / 1000:.3f}".replace(".", "_") for nm in GRID]
    assert find_bands(headings).wavelengths.tolist() == GRID.tolist()


def test_other_units_orders_and_repeats():
    assert find_bands(["0.9", "1", "1.1"]).wavelengths.tolist() == [900, 1000, 1100]
    assert find_bands(["4000 cm-1", "5000 cm-1", "8000 cm-1"]).wavelengths[-1] == 2500
    assert find_bands(sorted(f"{nm:g}" for nm in GRID)).wavelengths.tolist() == GRID.tolist()
    assert find_bands(["999", "1000", "1000.1", "1001"]).skipped == ["1000.1"]
    assert not find_bands([f"{400 + tenth / 10:g}" for tenth in range(30)]).skipped
    assert find_bands(["id", "400", "410", "420", "430", "2019"]).wavelengths[-1] == 430


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (["V1", "V2", "V3"], "band numbers"),
        (["4000", "5000", "6000"], "wavelength_unit"),
        ([f"{letter}{nm:g}" for letter in "RT" for nm in GRID], "wavelength_prefix"),
        ([f"{nm:g}{again}" for again in ("", ".1") for nm in GRID], "two sets"),
    ],
)
def test_headings_that_settle_nothing_are_refused(columns, cause):
    with pytest.raises(InputError, match=cause):
        find_bands(columns)
