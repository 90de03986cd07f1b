import json
import struct

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from leaf_files import GRID, jcamp_bytes, leaves, saved, sig_bytes, wide

from fuzzing import assert_survives_damage
from leafscape.errors import InputError
from leafscape.spectra.library.readers.instruments import read_scans
from leafscape.spectra.library.reading import as_library, read_spectra
from leafscape.spectra.library.store import open_library

SPECTRA = leaves(4)
TABLE = wide(SPECTRA, id=list("abcd"), site=list("AABB"), N=["1.5", "<0.1", "n.d.", ""])


@pytest.fixture(scope="module")
def cases(data):
    return data / "cases/spectra"


def at(dataset, nm):
    return [np.interp(nm, dataset["wavelength"], row) for row in dataset["reflectance"].values]


def left_out(dataset):
    return {row["item"]: row["reason"] for row in json.loads(dataset.attrs["left_out"])}


def test_a_frame_a_file_the_store_and_its_csv_give_one_dataset(run_job, tmp_path):
    expected = read_spectra(TABLE)
    assert expected["N_censored"].values.tolist() == ["", "<0.1", "n.d.", ""]
    np.testing.assert_array_equal(expected["N"], [1.5, np.nan, np.nan, np.nan])
    output = run_job("spectral_library", source=saved(TABLE, tmp_path / "a.csv"))
    stored = read_spectra(output)
    assert stored["reflectance"].chunks
    again = read_spectra(output / "library/spectra.csv").drop_vars("sample_id")
    for other in (read_spectra(tmp_path / "a.csv"), stored, again):
        assert set(other.variables) == set(expected.variables)
        np.testing.assert_allclose(other["reflectance"], SPECTRA, atol=1e-10)
        for name in ("sample", "N", "N_censored", "site", "replicate_set"):
            np.testing.assert_equal(other[name].values.tolist(), expected[name].values.tolist())
    assert "2 censored" in (output / "report.html").read_text()


def test_a_library_stands_on_any_dataset_and_leaves_it_alone(run_step):
    dataset = read_spectra(TABLE).assign(mass=("sample", [1, 2, 3, 4]))
    changed = dataset.isel(sample=[1, 3], wavelength=slice(None, None, -1)).transpose()
    bare = changed.drop_vars(["sample_name", "replicate_set"]).drop_attrs(deep=False)
    stepped = [open_library(run_step("spectral_library", source=each)) for each in (changed, bare)]
    for library in (as_library(changed), as_library(changed.chunk(sample=1)), *stepped):
        library.read()[:] = 0
        np.testing.assert_allclose(library.read(np.array([1, 0])), SPECTRA[[3, 1]])
        assert (library.names().tolist(), library.numbers("mass").tolist()) == (["b", "d"], [2, 4])
    assert as_library(changed).censored("n").tolist() == ["<0.1", ""]
    with pytest.raises(InputError, match="in percent"):
        as_library(100 * dataset["reflectance"]).read()


def test_censored_cells_in_a_column_of_text_are_found_as_in_the_first_releases_stores():
    variables = {"reflectance": (("sample", "wavelength"), SPECTRA)}
    variables |= {"N": ("sample", ["2", "<0.1", "", "3"]), "state": ("sample", ["ND", "SD"] * 2)}
    library = as_library(xr.Dataset(variables, {"wavelength": GRID}))
    assert library.numeric == library.censored_columns == ["N"]
    np.testing.assert_array_equal(library.numbers("N"), [2, np.nan, np.nan, 3])
    assert library.censored("N").tolist() == ["", "<0.1", "", ""]


def test_censored_cells_survive_a_join_and_averaging_and_codes_stay_codes():
    traits = pd.DataFrame({"id": list("aabbcc"), "P": ["<0.1", "n.d.", "<0.1", "0.2", "1", "2"]})
    table = wide(SPECTRA, id=list("aabc"), site="BD")
    library = as_library(read_spectra(table, metadata=traits, average=True))
    np.testing.assert_array_equal(library.numbers("P"), [np.nan, 0.2, 1.5])
    assert library.censored("P").tolist() == ["<0.1", "", ""]
    assert library.text("site").tolist() == ["BD"] * 3


@pytest.mark.parametrize(
    ("name", "nm", "expected"),
    [
        ("psr3500.sed", 850.4, [0.43103]),
        ("tgtref.sed", 800, [0.4805]),
        ("svc_percent_table.csv", 800, [0.442]),
        ("rt_codes.csv", 1650, [0.2756, 0.3081, 0.3386]),
        ("long.csv", 400, [0.0379, 0.0363, 0.047]),
        ("ecostress_a.spectrum.txt", 302, [0.09]),
        ("test_spectra.0", 1650, [0.5844]),
        ("nir.spc", 1100, [0.9802]),
        ("usgs_splib06a_aviris95_envi.sli", 1650, [0.0496, 0.56]),
    ],
)
def test_real_files_give_their_reflectance(cases, name, nm, expected):
    found = at(read_spectra(cases / name, average=name == "rt_codes.csv"), nm)
    np.testing.assert_allclose(found[: len(expected)], expected, atol=3e-4)


def test_corrected_svc_scans_end_near_the_makers_and_the_makers_stay(cases):
    matched = read_spectra(cases / "svc_vendor_matched", correct_steps=True)
    xr.testing.assert_equal(matched, read_spectra(cases / "svc_vendor_matched"))
    raw = read_spectra(cases / "svc_raw", correct_steps=True)
    for nm in (550, 800, 1650, 2200):
        np.testing.assert_allclose(at(raw, nm), at(matched, nm), rtol=0.01)
    table = read_spectra(cases / "overlap_table.csv", correct_steps=True)
    np.testing.assert_allclose(table["reflectance"][0], raw["reflectance"][0])
    assert not read_spectra(cases / "eight.csv", correct_steps=True).attrs["corrected_seams"]


def test_a_models_seams_correct_new_scans_once(cases):
    fitted = as_library(read_spectra(cases / "steps_cal.csv.gz", correct_steps=True))
    corrected = as_library(read_spectra(cases / "steps_new.csv.gz", correct_steps=True))
    raw = as_library(cases / "steps_new.csv.gz")
    assert (fitted.corrected_seams, raw.corrected_seams) == ([1800], [])
    assert np.abs(raw.read() - corrected.read()).max() > 0.005
    for new in (raw, corrected):
        np.testing.assert_allclose(new.with_steps_removed([1800]).read(), corrected.read())


@settings(max_examples=8)
@given(st.integers(0, 99), st.permutations(["id", "wavelength", "Reflectance", "sd", "n", "band"]))
def test_a_long_table_in_any_order_equals_the_wide_one(seed, columns):
    long = wide(SPECTRA, id=list("abcd"), n=[1, 1, 2, 3]).melt(["id", "n"], var_name="wavelength")
    long = long.assign(Reflectance=long["value"], sd=long["value"].round(1), band=long.index // 4)
    found = read_spectra(long.sample(frac=1, random_state=seed)[columns]).sortby("sample")
    np.testing.assert_allclose(found["reflectance"], SPECTRA)
    assert found["n"].values.tolist() == [1, 1, 2, 3]
    assert set(left_out(found)) == {"column sd", "column band"}


def test_a_long_table_of_one_leaf_and_a_column_of_remarks():
    one = pd.DataFrame({"Wavelength": GRID, "Reflectance": SPECTRA[0]})
    assert read_spectra(one.assign(n=2.5))["n"].values.tolist() == [2.5]
    assert list(left_out(read_spectra(one.assign(remarks=list("ab") * 53)))) == ["column remarks"]


def test_scans_that_follow_each_other_under_one_name_are_replicates():
    long = {"leaf": np.repeat(list("aabb"), len(GRID)), "nm": np.tile(GRID, 4)}
    found = read_spectra(pd.DataFrame({**long, "value": SPECTRA.ravel()}), sample_column="leaf")
    assert found["sample"].values.tolist() == ["a#1", "a#2", "b#1", "b#2"]
    np.testing.assert_allclose(found["reflectance"], SPECTRA)


@pytest.mark.parametrize(
    ("heading", "names", "kept"),
    [("spectra_type", "abcd", 2), ("side", "aabb", 2), ("treatment", "abcd", 4)],
)
def test_r_and_t_mean_transmittance_only_where_the_table_shows_it(heading, names, kept):
    table = wide(SPECTRA, id=list(names), **{heading: list("RTRT")})
    assert read_spectra(table).sizes["sample"] == kept


@pytest.mark.parametrize(
    "headings",
    [
        ["Reference", "Target", "Reflectance", "Reflectance SD"],
        ["leaf_T", "leaf_R"],
        ["Transmittance", "Absorbance", "Reflectance"],
    ],
)
def test_columns_beside_the_wavelengths_are_chosen_by_their_headings(headings):
    chosen = next(name for name in headings if name in ("Reflectance", "leaf_R"))
    columns = {name: SPECTRA[0 if name == chosen else 1] for name in headings}
    found = read_spectra(pd.DataFrame({"Wavelength": GRID, **columns}))
    np.testing.assert_allclose(found["reflectance"], SPECTRA[:1])
    assert len(left_out(found)) == len(headings) - 1


@pytest.mark.parametrize(
    ("head", "form"),
    [
        ("", "{},{:.6f}"),
        ("Spectrometer: 1\nPixels: 106\n>>>Begin<<<\n", "{}\t{:.6f}"),
        ("Wavelength Range: All\nY Units: Reflectance\n\n", " {} {:.6e}"),
    ],
)
def test_two_columns_with_no_headings_are_one_spectrum(tmp_path, head, form):
    text = head + "\n".join(map(form.format, GRID, SPECTRA[0]))
    for content in (text, text.replace(",", ";").replace(".", ",")):
        (path := tmp_path / "oak.txt").write_text(content)
        found = read_spectra(path)
        np.testing.assert_allclose(found["reflectance"].sel(sample="oak"), SPECTRA[0], atol=1e-6)
    assert_survives_damage(read_spectra, path, count=20)


def test_sed_columns_and_jcamp_units_are_read_by_name(tmp_path):
    rows = (
        f"{n}\t{r:.6f}\t{nm}\t0.5" for n, (nm, r) in enumerate(zip(GRID, SPECTRA[0], strict=True))
    )
    header = "Data:\nChan.#\tReflect. [1.0]\tWvl\t-log Reflect.\n"
    (tmp_path / "a.sed").write_text(header + "\n".join(rows))
    jcamp = jcamp_bytes("400 " + " ".join(f"{100 * r:.6f}" for r in SPECTRA[1]), len(GRID))
    (tmp_path / "b.jdx").write_bytes(jcamp.replace(b"NANOMETERS", b"Wavelength (nm)"))
    np.testing.assert_allclose(read_spectra(tmp_path)["reflectance"], SPECTRA[:2], atol=1e-6)


def test_a_lone_spc_subfile_is_scaled_by_the_files_exponent(tmp_path):
    header = struct.pack("<BBBbIddIBB", 0, 0x4B, 0, 1, len(GRID), 400, 2500, 1, 3, 129)
    values = (SPECTRA[0] * 2**31).astype("<i4").tobytes()
    (path := tmp_path / "a.spc").write_bytes(header.ljust(512 + 32, b"\0") + values)
    np.testing.assert_allclose(read_spectra(path)["reflectance"], SPECTRA[:1], atol=1e-8)
    assert_survives_damage(read_scans, path, count=40)


def test_an_envi_header_is_part_of_what_a_step_reads(run_job, tmp_path):
    (tmp_path / "a.sli").write_bytes(b"skip" + (SPECTRA * 1e4).astype(">i2").tobytes())
    header = (
        f"ENVI\nsamples = {len(GRID)}\nlines = 4\nbands = 1\nheader offset = 4\ndata type = 2\n"
        f"byte order = 1\nreflectance scale factor = 10000\nspectra names = {{a, b, c, d}}\n"
        f"wavelength = {{{', '.join(map(str, GRID))}}}\n"
    )
    for names in ("a, b", "e, f"):
        (tmp_path / "a.hdr").write_text(header.replace("a, b", names))
        output = run_job("spectral_library", tmp_path / "out", source=tmp_path / "a.sli")
        assert open_library(output).names()[0] == names[0]
    np.testing.assert_allclose(open_library(output).read(), SPECTRA, atol=1e-4)


@pytest.mark.parametrize("name", ["scan.bin", "scan.0", "scan.csv"])
def test_a_binary_file_of_an_unknown_kind_is_called_that(tmp_path, name):
    (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(2000))
    with pytest.raises(InputError, match="a binary file of a kind"):
        read_spectra(tmp_path / name)


def test_files_are_joined_by_as_much_of_their_path_as_the_table_gives(tmp_path):
    for folder, name, leaf in zip("aab", ["007", "8", "8"], SPECTRA, strict=False):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / f"{name}.sig").write_bytes(sig_bytes(leaf))
    (tmp_path / "gone.sig").symlink_to(tmp_path / "nowhere")
    traits = pd.DataFrame({"file": ["7", "C:\\scans\\a\\8.SIG", "b/8"], "n": [1, 2, 3]})
    found = read_spectra(tmp_path, metadata=traits)
    assert found["n"].values.tolist() == [1, 2, 3]
    assert "gone.sig" in found.attrs["left_out"]
    with pytest.raises(InputError, match="8 could be a/8 or b/8"):
        read_spectra(tmp_path, metadata=traits.assign(file=["x", "y", "8"]))


def test_bad_arguments_get_the_command_lines_messages(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_spectra(tmp_path / "none.csv")
    with pytest.raises(InputError, match="unknown setting"):
        read_spectra(TABLE, avrage=True)
