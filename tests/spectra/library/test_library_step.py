import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from leaf_files import GRID, asd_bytes, jcamp_bytes, leaves, saved, sed_bytes, sig_bytes, wide

import leafscape
from leafscape.errors import InputError
from leafscape.spectra.library import layout as library_writer
from leafscape.spectra.library import survey
from leafscape.spectra.library.readers import tables
from leafscape.spectra.library.reading import as_library, read_spectra
from leafscape.spectra.library.store import open_library


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(library_writer, "CHUNK_BYTES", 8 * len(GRID) * 4)
    monkeypatch.setattr(tables, "PART_ROWS", 5)
    monkeypatch.setattr(survey, "PREVIEW_VALUES", 100)
    monkeypatch.setattr(survey, "FILES_PER_TASK", 2)


def reasons(folder):
    left_out = pd.read_csv(folder / "left_out.csv")
    return {(row.source, row.item): row.reason for row in left_out.itertuples()}


def test_the_job_writes_a_store_that_plain_xarray_opens(run_job, tmp_path):
    spectra = leaves(3)
    columns = {"Sample ID": ["007", "=1+1", "007"], "Mature/Young": list("MYM"), "N": [1, None, 1]}
    table = wide(100 * spectra, heading="Wave_{:g}", plot=["1.1", "1.10", "1.1"], **columns)
    output = run_job("spectral_library", source=saved(table, tmp_path / "a.csv"))
    store = xr.open_zarr(output / "library/spectra.zarr")
    assert store["reflectance"].dims == ("sample", "wavelength")
    assert store["sample"].values.tolist() == ["007#1", "=1+1", "007#2"]
    np.testing.assert_allclose(store["reflectance"], spectra)
    library = open_library(output)
    assert library.text("mature young").tolist() == ["M", "Y", "M"]
    assert library.text("plot").tolist() == ["1.1", "1.10", "1.1"]
    np.testing.assert_array_equal(library.numbers("n"), [1, np.nan, 1])
    assert library.replicates().tolist() == [0, 1, 0]
    assert "in percent" in (output / "report.html").read_text()


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx"])
def test_formats_and_chunks_do_not_change_the_library(run_step, tmp_path, small_chunks, ending):
    spectra = leaves(13)
    table = wide(spectra, code=[*map(str, range(12)), "x"], n=np.arange(13) / 4)
    write = {"csv": table.to_csv, "parquet": table.to_parquet, "xlsx": table.to_excel}[ending]
    write(source := tmp_path / f"leaves.{ending}", index=False)
    library = open_library(folder := run_step("spectral_library", source=source, csv=True))
    assert len(library.chunks()) == 4
    np.testing.assert_allclose(pd.read_csv(folder / "spectra.csv").iloc[:, 3:], spectra, atol=1e-10)
    np.testing.assert_allclose(library.read(), spectra, rtol=1e-14)
    np.testing.assert_allclose(library.read(np.array([12, 0, 5])), spectra[[12, 0, 5]], rtol=1e-14)
    assert library.text("code").tolist() == table["code"].tolist()
    assert library.numeric == ["n"]


def test_gaps_and_zeros_are_kept_and_rows_that_are_no_samples_are_listed(run_step, tmp_path):
    spectra = leaves(8)
    spectra[0, :2], spectra[1, 3], spectra[2] = [np.nan, -9999], 0, spectra[3]
    spectra[4], spectra[5] = np.nan, 0.99
    table = wide(spectra, id=list("abcdefgh"), kind=["reflectance"] * 7 + ["Transmittance"])
    folder = run_step("spectral_library", source=saved(table, tmp_path / "a.csv"))
    library = open_library(folder)
    assert library.labels().tolist() == list("abcdg")
    assert library.replicates().tolist() == [0, 1, 2, 2, 3]
    flaws = pd.read_csv(folder / "flaws.csv").fillna("").to_numpy().tolist()
    assert flaws == [["a", 2, 0, ""], ["b", 0, 1, ""], ["d", 0, 0, "c"]]
    assert [item for _, item in reasons(folder)] == ["line 6", "line 7", "line 9"]


def test_duplicates_are_flagged_and_averaged_but_never_dropped(run_step, tmp_path, small_chunks):
    first = -np.log10(leaves(7))
    offsets = np.array([100e-6] * 6 + [200e-6])[:, None]
    n = np.arange(7.0)
    columns = {"id": list("abcdefg") * 2, "rep": np.repeat([1, 2], 7), "n": [*n, *(n + 0.2)]}
    table = wide(np.vstack([first, first + offsets]), c1=2.0, c2=2.4, **columns)
    settings = {"average": True, "duplicate_limit": 180, "duplicate_analyses": {"c": ["c1", "c2"]}}
    folder = run_step("spectral_library", source=saved(table, tmp_path / "a.csv"), **settings)
    scans = pd.read_csv(folder / "duplicate_scans.csv")
    np.testing.assert_allclose(scans["rms_difference"], 1e6 * offsets[:, 0], rtol=1e-5)
    assert scans["flagged"].tolist() == [False] * 6 + [True]
    library = open_library(folder)
    assert library.quantity == "absorbance"
    np.testing.assert_allclose(library.read(), first + offsets / 2)
    np.testing.assert_allclose(library.numbers("n"), n + 0.1)
    np.testing.assert_allclose(library.numbers("c"), 2.2)
    errors = pd.read_csv(folder / "laboratory_error.csv").set_index("trait")["sel"].to_dict()
    assert errors == pytest.approx({"n": 0.2 / 2**0.5, "c": 0.4 / 2**0.5})


def test_a_mixed_folder_is_joined_to_its_traits(run_step, tmp_path, small_chunks):
    spectra, shorter = leaves(4), np.arange(500, 1001, 10.0)
    contents = {
        "day1/oak_1.asd": asd_bytes(spectra[0]),
        "day1/oak_2.SED": sed_bytes(spectra[1]),
        "day2/ash_1.sig": sig_bytes(np.interp(shorter, GRID, spectra[2]), shorter),
        "day2/elm_1.asd": asd_bytes(spectra[3]),
        "panel.asd": asd_bytes(np.ones(len(GRID))),
        "sky.asd": asd_bytes(spectra[0], mode=2, referenced=False),
        "cut.asd": asd_bytes(spectra[0])[:900],
        "dye.jdx": jcamp_bytes("400 10 80 30", 3, "ABSORBANCE"),
        "traits.csv": b"File;Sample;N\nOAK_1.asd;oak;2,5\noak_2;oak;2,5\nash_1;ash;1,5\ny;y;1",
    }
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    folder = run_step("spectral_library", source=tmp_path, metadata=tmp_path / "traits.csv")
    library = open_library(folder)
    assert library.labels().tolist() == ["oak#1", "oak#2", "ash", "elm_1"]
    np.testing.assert_array_equal(library.numbers("N"), [2.5, 2.5, 1.5, np.nan])
    spectra[2, (GRID < 500) | (GRID > 1000)] = np.nan
    np.testing.assert_allclose(library.read(), spectra, atol=1e-7)
    why = {source.rpartition("/")[2]: reason for (source, _), reason in reasons(folder).items()}
    causes = {"panel.asd": "white", "sky.asd": "radiance", "cut.asd": "cut short"}
    causes |= {"dye.jdx": "are reflectance", "traits.csv": "no spectrum matches"}
    assert why.keys() == causes.keys()
    assert all(causes[name] in why[name] for name in causes)


def test_a_pattern_groups_files_and_repeat_analyses_give_sel(run_step, tmp_path):
    for name, leaf in zip(["oak_001", "oak_002", "ash_001"], leaves(3), strict=True):
        (tmp_path / f"{name}.asd").write_bytes(asd_bytes(leaf))
    (traits := tmp_path / "n.csv").write_text("tree,rep,n\noak,1,2\noak,2,3\nash,1,1\n")
    settings = {"metadata": traits, "sample_pattern": r"(.*)_\d+", "spacing": 40}
    folder = run_step("spectral_library", source=tmp_path, **settings)
    library = open_library(folder)
    assert library.names().tolist() == ["ash", "oak", "oak"]
    assert library.numbers("n").tolist() == [1, 2.5, 2.5]
    assert library.wavelengths.tolist() == GRID[::2].tolist()
    assert pd.read_csv(folder / "laboratory_error.csv")["sel"].tolist() == pytest.approx([0.5**0.5])


def test_a_table_with_a_row_for_each_scan_is_joined_scan_by_scan(tmp_path):
    source = saved(wide(leaves(4), leaf=[7, 7, 8, 8], rep=[1, 2, 1, 2]), tmp_path / "a.csv")
    (traits := tmp_path / "n.csv").write_text("Leaf,Rep,lma\n8,2,40\n8,1,30\n7,2,20\n7,1,10\n")
    library = as_library(read_spectra(source, metadata=traits))
    assert library.numbers("lma").tolist() == [10, 20, 30, 40]
    assert library.replicates().tolist() == [0, 0, 1, 1]


def test_a_row_of_units_is_no_spectrum_and_reaches_the_store(run_step, tmp_path):
    header, *rows = wide(100 * leaves(), id=list("abcdef"), n=2.5).to_csv(index=False).split()
    units = ",".join(["", "mg/g", *"%" * len(GRID)])
    (source := tmp_path / "a.csv").write_text("\n".join([header, units, *rows]))
    library = open_library(folder := run_step("spectral_library", source=source))
    assert (library.rows, library.units["n"]) == (6, "mg/g")
    assert list(reasons(folder)) == [("a.csv", "line 2")]


def test_names_that_differ_only_in_case_are_joined_apart(tmp_path):
    source = saved(wide(leaves(2), id=["a1", "A1"]), tmp_path / "a.csv")
    (traits := tmp_path / "n.csv").write_text("id,n\nA1,2\na1,1\n")
    library = as_library(read_spectra(source, metadata=traits))
    assert library.numbers("n").tolist() == [1, 2]


def test_numbers_that_restart_at_each_site_are_not_replicates():
    table = wide(leaves(4), site=list("AABB"), id=[1, 2, 1, 2])
    library = as_library(table)
    assert library.labels().tolist() == ["A/1", "A/2", "B/1", "B/2"]


def test_replicates_with_names_of_their_own_are_linked_by_their_analysis():
    table = wide(leaves(6), id=["a1", "a2", "b1", "b2", "c1", "c2"], n=np.repeat([2.1, 1.7, 3], 2))
    library = as_library(table)
    assert library.replicates(["n"]).tolist() == [0, 0, 1, 1, 2, 2]


def test_equal_values_link_nothing_across_groups_or_in_a_sorted_table():
    table = wide(leaves(6), site=[1, 1, 1, 2, 2, 2], n=[2, 3, 1, 1, 4, 4], c=[1, 1, 2, 2, 3, 3])
    library = as_library(table)
    assert library.replicates(["n"], ["site"]).tolist() == [0, 1, 2, 3, 4, 4]
    assert library.replicates(["c"]).tolist() == list(range(6))


def test_replicates_of_a_treatment_are_samples_and_a_missing_code_is_no_value():
    table = wide(leaves(6), treatment=list("aaabbb"), rep=[1, 2, 3] * 2, n=[-9999, 1, 2, 3, 4, 5])
    library = as_library(table)
    assert library.replicates().tolist() == list(range(6))
    np.testing.assert_array_equal(library.numbers("n"), [np.nan, 1, 2, 3, 4, 5])


@pytest.mark.parametrize(("heading", "scale"), [("Wavelength", 1), ("wl (\N{MICRO SIGN}m)", 1000)])
def test_a_transposed_table_is_read_with_its_rows_of_traits(tmp_path, heading, scale):
    spectra = leaves(3)[:, 5:]
    table = wide(spectra, GRID[5:] / scale, n=[1, 1, 2.5], site=list("AAB"))
    turned = table.set_axis(["1001", "1001", "1002"]).T.rename_axis(heading).reset_index()
    library = as_library(saved(turned, tmp_path / "a.csv"))
    assert library.labels().tolist() == ["1001#1", "1001#2", "1002"]
    assert library.wavelengths.tolist() == GRID[5:].tolist()
    assert library.numbers("n").tolist() == [1, 1, 2.5]
    np.testing.assert_allclose(library.read(), spectra)


def test_files_of_one_spectrum_are_named_after_the_file(tmp_path):
    for name, leaf in zip(["ash", "oak"], leaves(2), strict=True):
        saved(pd.DataFrame({"nm": GRID, "Reflectance": leaf}), tmp_path / f"{name}.csv")
    library = as_library(tmp_path)
    assert library.labels().tolist() == ["ash", "oak"]


def test_unheaded_wavelengths_are_refused_with_the_remedy(tmp_path):
    table = wide(leaves(2), id=["ash", "oak"])
    unheaded = saved(table.set_index("id").T.reset_index(), tmp_path / "turned.csv")
    with pytest.raises(InputError, match="head that column"):
        leafscape.check("spectral_library", source=unheaded)


@pytest.mark.parametrize(
    ("traits", "cause"),
    [("id,n\nx,1\n", "matches a spectrum"), ("id,site\na,A\na,B\n", "line 3.*'B' here and 'A'")],
)
def test_check_refuses_a_join_that_cannot_be_right(tmp_path, traits, cause):
    source = saved(wide(leaves(2), id=["a", "b"]), tmp_path / "a.csv")
    (tmp_path / "n.csv").write_text(traits)
    with pytest.raises(InputError, match=cause):
        leafscape.check("spectral_library", source=source, metadata=tmp_path / "n.csv")


def test_check_names_the_line_of_a_bad_cell_and_of_a_row_in_percent(tmp_path):
    table = wide(leaves() * np.array([1, 1, 1, 100, 1, 1])[:, None])
    with pytest.raises(InputError, match=r"a\.csv: it mixes percent.*line 5"):
        leafscape.check("spectral_library", source=saved(table, tmp_path / "a.csv"))
    table["440"] = [0.1, "oops", 0.1, 0.1, 0.1, 0.1]
    with pytest.raises(InputError, match="line 3, column '440'"):
        leafscape.check("spectral_library", source=saved(table, tmp_path / "a.csv"))


def test_a_large_store_is_pointed_to_unless_it_has_to_change(run_step, run_job, small_chunks):
    simulated = run_step("simulate_spectra", samples=7, replicates=2, spacing=20)
    original = open_library(simulated)
    assert original.replicates().tolist() == np.repeat(np.arange(7), 2).tolist()
    output = run_job("spectral_library", source=simulated / "spectra.zarr")
    assert not (output / "library/spectra.zarr").exists()
    assert open_library(output).url == original.url
    folder = run_step("spectral_library", source=output, average=True)
    means = original.read().reshape(7, 2, -1).mean(axis=1)
    np.testing.assert_allclose(open_library(folder).read(), means)
    assert json.loads((folder / "provenance.json").read_text())["simulated"]


def test_a_library_is_written_to_and_read_from_an_object_store(run_job, tmp_path):
    source = saved(wide(spectra := leaves()), tmp_path / "a.csv")
    output = run_job("spectral_library", f"memory://{tmp_path.name}", source=source)
    np.testing.assert_allclose(open_library(output).read(), spectra)


def test_the_step_of_real_powder_is_found_and_removed_on_request(data):
    library = as_library(read_spectra(data / "spectra/accp.csv.gz", correct_steps=True))
    edge = np.searchsorted(library.wavelengths, 1100)
    assert library.corrected_seams == [1098]
    assert np.abs(np.diff(library.read()[:, edge - 1 : edge + 1])).max() < 0.002


def test_given_seams_are_corrected_but_never_in_the_water_band(run_step):
    nm = np.arange(400.0, 2501, 2)
    smooth = leaves(3, wavelengths=nm)
    table = wide(smooth * np.select([nm <= 900, nm > 1900], [1.05, 1.1], 1), nm)
    settings = {"correct_steps": True, "seams": [900, 1900], "spacing": 10, "csv": False}
    folder = run_step("spectral_library", source=table, **settings)
    expected = smooth * np.where(nm > 1900, 1.1, 1)
    np.testing.assert_allclose(open_library(folder).read(), expected[:, ::5], atol=0.002)
    assert open_library(folder).corrected_seams == [900]
    assert "1900 nm is left as measured" in (folder / "findings.json").read_text()
    assert not (folder / "spectra.csv").exists()


def test_settings_settle_what_a_workbook_leaves_open(tmp_path):
    headings = 1e7 / GRID
    both = pd.concat(
        [wide(leaves(2, seed=n), headings, f"{p}{{:.3f}}") for n, p in enumerate("ab")], axis=1
    )
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        wide(leaves(5)).to_excel(book, sheet_name="old", index=False)
        both.to_excel(book, sheet_name="new", index=False)
    found = read_spectra(path, sheet="new", wavelength_prefix="b", wavelength_unit="cm-1")
    np.testing.assert_allclose(found["wavelength"], GRID, rtol=1e-6)
    np.testing.assert_allclose(found["reflectance"], leaves(2, seed=1))


def test_join_on_names_the_shared_columns():
    table = wide(leaves(2), id=["x", "y"], plot=["p", "q"], tree=1)
    traits = pd.DataFrame({"plot": ["q", "p", "p"], "tree": [1, 1, 2], "n": [1, 2, 3]})
    assert read_spectra(table, metadata=traits, join_on="plot,tree")["n"].values.tolist() == [2, 1]
