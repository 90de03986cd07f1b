import zipfile
from collections import defaultdict
from statistics import mean

import numpy as np
import pandas as pd
import pytest
from input_samples import AMAZON, PARIS, SIBERIA, TUNDRA, observation, write_csv, write_export

from fuzzing import assert_survives_damage
from leafscape.errors import InputError
from leafscape.maps.pfts import PAPER_SCHEME
from leafscape.maps.records import try_exports
from leafscape.maps.records.assembly import trait_records
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.record_tables import read_record_table
from leafscape.maps.records.settings import RecordSettings, TableSettings
from leafscape.maps.records.species_tables import read_species_table
from leafscape.maps.records.try_records import Exports, TryFilters, try_tables
from leafscape.maps.traits import BUILT_IN_TRAITS
from leafscape.maps.units import convert

FORMS = "species,growth_form,leaf_type,phenology,pathway"


def read(url, **settings):
    return read_record_table(url, TableSettings(**settings), Ledger()).frame


def read_exports(*urls, **filters):
    """The usable measurements, and the reason for leaving out each other line."""
    ledger, settings, traits = Ledger(), TryFilters(**filters), list(BUILT_IN_TRAITS.values())
    parts = [part for url in urls for part in try_exports.try_parts(str(url))]
    if not parts:
        raise InputError("not an export")
    scans = [try_exports.scan_part(part, list(settings.trait_ids(traits))) for part in parts]
    tables = try_tables(Exports.of(parts, scans, ledger), settings, traits, ledger, "error")
    reasons = {line: reason for _, reason, lines in ledger.listed for line in lines}
    return pd.concat([table.frame for table in tables]), reasons


def records_by_hand(path):
    """The default rules, applied one row at a time with the standard library."""
    header, *lines = path.read_bytes().decode("cp1252").split("\r\n")[:-1]
    rows = [dict(zip(header.split("\t"), line.split("\t"), strict=True)) for line in lines]
    told = defaultdict(dict)
    for row in rows:
        told[row["ObservationID"]][row["DataID"]] = row
    present, values = {row["ObsDataID"] for row in rows}, defaultdict(list)
    for row in rows:
        notes = defaultdict(lambda: defaultdict(str), told[row["ObservationID"]])
        place = notes["59"]["StdValue"], notes["60"]["StdValue"]
        if (
            row["TraitID"] in ("3115", "3116", "3117")
            and row["OrigObsDataID"] not in present
            and row["ValueKindName"] not in ("Minimum", "Maximum")
            and float(row["ErrorRisk"] or 0) <= 4
            and notes["413"]["OrigValueStr"] != "juvenile"
            and "chamber" not in notes["327"]["OrigValueStr"]
            and notes["443"]["OrigValueStr"] != "shade"
            and all(place)
        ):
            values[row["AccSpeciesName"], *map(float, place)].append(float(row["StdValue"]))
    return len(rows), {site: mean(measured) for site, measured in values.items()}


def test_the_real_export_equals_an_independent_calculation(data, run_step):
    export = data / "traits/try_export_15160.txt"
    folder = run_step("trait_records", table=str(export), keep_herbs=True)
    rows, expected = records_by_hand(export)
    records = pd.read_csv(folder / "records.csv")
    assert list(records) == ["species", "lat", "lon", "pft", "sla"]
    expected = sorted((*site, sla) for site, sla in expected.items())
    assert records["species"].tolist() == [row[0] for row in expected]
    np.testing.assert_allclose(records[["lat", "lon", "sla"]], [row[1:] for row in expected], 1e-12)
    assert ((records["pft"] == "unknown") == (records["species"] != "Carpinus betulus")).all()
    account = pd.read_csv(folder / "accounting.csv")
    assert account["rows"].sum() == rows
    left_out = account["rows"][account["fate"].str.startswith("left out")].sum()
    assert pd.read_csv(folder / "left_out.csv")["item"].nunique() == left_out


@pytest.fixture
def export(tmp_path):
    return write_export(
        tmp_path / "try.txt",
        observation(1, 10, species="Isoëtes lacustris"),
        observation(2, 11, OrigObsDataID=10),
        observation(3, 12, OrigObsDataID=999, place=()),
        observation(4, 13, OrigObsDataID=999),
        observation(5, 14, ErrorRisk=4.5),
        observation(6, 15, notes=[(413, "Saplings")]),
        observation(7, 16, notes=[(327, "growth chambers")]),
        observation(8, 17, ValueKindName="Maximum"),
        observation(9, 18, TraitID=3116, notes=[(327, "natural environment"), (1961, "healthy")]),
        observation(10, 19, notes=[(1961, "diseased")]),
        observation(11, 2.5, TraitID=14, DataID=15, UnitName="%"),
        observation(12, 0.3, TraitID=47),
        observation(13, "", OrigValueStr="12"),
        observation(14, 20, notes=[(443, "Shade")]),
    )


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, [10, 13, 18]),
        ({"duplicates": "drop"}, [10, 18]),
        ({"duplicates": "keep"}, [10, 11, 12, 13, 18]),
        ({"max_error_risk": 5}, [10, 13, 14, 18]),
        ({"keep_juveniles": True}, [10, 13, 15, 18]),
        ({"keep_experiments": True}, [10, 13, 16, 18]),
        ({"keep_extremes": True}, [10, 13, 17, 18]),
        ({"keep_unhealthy": True}, [10, 13, 18, 19]),
        ({"keep_shade": True}, [10, 13, 18, 20]),
        ({"sla_ids": [3116]}, [18]),
    ],
)
def test_each_try_filter_is_a_setting(export, filters, expected):
    frame, _ = read_exports(export, **filters)
    assert frame["sla"].dropna().tolist() == expected
    assert frame["leaf_n"].dropna().tolist() == [25]


def test_parts_blocks_zips_and_spreadsheets_change_nothing(export, tmp_path, monkeypatch):
    expected, reasons = read_exports(export)
    assert expected["species"].iloc[0] == "Isoëtes lacustris"
    assert reasons[5].startswith("duplicate")
    with zipfile.ZipFile(tmp_path / "try.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(export, "12345.txt")
        archive.writestr("Release_Notes.pdf", "%PDF")
    table = pd.read_csv(export, sep="\t", encoding="cp1252", quoting=3).iloc[:, :-1]
    table.to_csv(tmp_path / "saved.csv", sep=";", decimal=",", index=False)
    content = (tmp_path / "try.txt").read_bytes()
    (tmp_path / "trimmed.txt").write_bytes(content.replace(b"\t\r\n", b"\n", 9) + b"\r\n")
    monkeypatch.setattr(try_exports, "PART_BYTES", 700)
    monkeypatch.setattr(try_exports, "_BLOCK_BYTES", 400)
    for name in ("try.txt", "try.zip", "saved.csv", "trimmed.txt"):
        frame, listed = read_exports(tmp_path / name)
        assert listed == reasons
        same = expected.columns.drop("study")
        assert frame[same].astype(str).equals(expected[same].astype(str))
    assert len(read_exports(export, tmp_path / "try.zip")[0]) == len(expected)


def test_a_cut_export_is_refused_at_its_line(export, tmp_path, monkeypatch):
    content = (tmp_path / "try.txt").read_bytes()
    (tmp_path / "cut.txt").write_bytes(content[:-20])
    monkeypatch.setattr(try_exports, "PART_BYTES", 1500)
    lines = content.count(b"\n")
    with pytest.raises(InputError, match=f"line {lines}: .*cut short"):
        read_exports(tmp_path / "cut.txt")


@pytest.mark.parametrize(
    ("trait", "value", "unit", "expected"),
    [
        ("sla", 120, "cm2/g", 12),
        ("sla", 120, "cm² g⁻¹", 12),
        ("sla", 12, "mm^2 mg^-1", 12),
        ("sla", 0.012, "m2.g-1", 12),
        ("sla", 80, "g/m2", 12.5),
        ("sla", 8, "mg per cm2", 12.5),
        ("leaf_n", 2.1, "% DW", 21),
        ("leaf_n", 21, "g N/kg", 21),
        ("leaf_n", 0.021, "g/g", 21),
        ("leaf_n", 1.5, "mmol/g", 21.0105),
        ("leaf_p", 1500, "ppm", 1.5),
        ("vcmax25", 50, "µmol CO2 m⁻² s⁻¹", 50),
        ("vcmax25", 0.05, "mmol/m2/s", 50),
        ("vcmax25", 50, "umol_m2_s", 50),
        ("leaf_p", 1500, "µg/g", 1.5),
    ],
)
def test_units_convert_to_worked_values(trait, value, unit, expected):
    assert convert(np.array([value]), unit, BUILT_IN_TRAITS[trait]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("Species,Latitude,Longitude,LMA (g/m2),N [%],n\na b,5,350,80,2,3", {}),
        ("species,lat,lon,sla_cm2_g,sla_sd,%N,N (g/m2)\na b,5,-10,125,4,2,1.6", {}),
        ("Genus,species,Y,X,LMA,N\na,b,5,-10,80,2", {
            "columns": {"lat": "Y", "lon": "X"}, "units": {"LMA": "g m-2", "t.csv:N": "percent"}}),
        ("species,lat,lon,SLA,N\n,deg,deg,cm2/g,%\na b,5,-10,125,2", {}),
        ("species,lat,lon,LMA,LMA_unit,leaf_n\na b,5,-10,8,mg/cm2,20", {}),
        ("species,lat,lon,trait,value,unit\na b,5,-10,LMA,80,g/m2\na b,5,-10,leaf N,2,%", {}),
        ("species,lat,lon,LMA_gm2,percent_N\na b,5,-10,80,2", {}),
        ("species,lat,lon,LMA (g/m2),Narea (g m-2)\na b,5,-10,80,1.6", {}),
        ("species,lat,lon,sla,leaf_n,N (mg/cm2)\na b,5,-10,12.5,,0.16\nc d,5,6,9,18,1", {}),
        ("species,lat,lon,sla,unit,N (g/100g)\na b,5,-10,125,cm2/g,2", {}),
        ("species,lat,lon,sla,unit,leaf_N_per_dry_mass (mg/g)\na b,5,-10,12.5,1,20", {}),
    ],
)  # fmt: skip
def test_field_sheets_read_alike(tmp_path, text, settings):
    (tmp_path / "t.csv").write_text(text)
    row = read(str(tmp_path / "t.csv"), **settings).groupby("species").first().loc["a b"]
    assert row[["lat", "lon", "sla", "leaf_n"]].tolist() == pytest.approx([5, -10, 12.5, 20], 1e-12)


@pytest.mark.parametrize(
    ("heading", "row", "message"),
    [
        ("LMA", (5, 6, 80), "'LMA': its unit is not stated"),
        ("sla", (5, 6, 125), "median of sla is then 125"),
        ("leaf_n", (5, 6, 2.1), "implausible"),
        ("P (%)", (5, 6, 1.5), "implausible"),
        ("N (g/m2)", (5, 6, 2), "cannot be converted"),
        ("SLA (furlongs)", (5, 6, 9), "cannot be converted"),
        ("sla", (150, -30, 9), "line 2: latitude 150.*swapped"),
        ("sla", (50, 400, 9), "out of range"),
        ("sla,sla_error", (5, 6, 14, 2.5), "too large for SDs of the natural log"),
        ("height", (5, 6, 9), "no values of sla"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, heading, row, message):
    with pytest.raises(InputError, match=message):
        read(write_csv(tmp_path / "t.csv", [row], f"lat,lon,{heading}"))


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("Latitude (decimal degrees);Longitude (degrees)", "-0.51;-70.25"),
        ("lat;lon", "0°30'36\"S;70° 15' W"),
        ("lat;lon", "-0:30:36;W70,25°"),
        ("lat;lon", "0 30.6 s;-70.25"),
        ("Latitude (°S);Longitude (°W)", "0.51;70.25"),
        ("lat;lon", "deg S;deg W\n0.51;70.25"),
        ("lat;N/S;lon;lon_dir", "0.51;S;70.25;west"),
        ("lat_deg;lat_min;lat_sec;lon_deg;lon_min", "-0;30;36;-70;15"),
        ("lat;lat_min;lon", "-0.51;3;-70.25"),
    ],
)
def test_coordinates_in_minutes_and_hemispheres(tmp_path, headings, cells):
    *units, row = cells.split("\n")
    lines = [f"{headings};sla", *(f"{unit};m2/kg" for unit in units), f"{row};9"]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    place = read(str(tmp_path / "t.csv"))[["lat", "lon"]].values[0]
    assert place == pytest.approx([-0.51, -70.25])


@pytest.mark.parametrize(
    ("headings", "cells", "message"),
    [
        ("lat,lon", ("70°W", "5°N"), "line 2, column 'lat'.*N/S"),
        ("lat,lon", ("5°75'", 7), "minutes and seconds"),
        ("lat,lon", ("-5 N", 7), "disagree"),
        ("lat,Longitude (°W)", (5, -7), "negative number of degrees west"),
    ],
)
def test_doubtful_coordinates_are_refused(tmp_path, headings, cells, message):
    with pytest.raises(InputError, match=message):
        read(write_csv(tmp_path / "t.csv", [(*cells, 9)], f"{headings},sla"))


def test_columns_of_numbers_that_are_not_read_are_listed(tmp_path):
    url = write_csv(tmp_path / "t.csv", [(5, 6, 9, 0.9, 2, "x")], "lat,lon,sla,SLA error,TN,plot")
    table = read_record_table(url, RecordSettings(), Ledger())
    assert "sla_error" not in table.frame
    assert table.columns[-1]["column"] == "SLA error, TN"


def test_denied_treatments_leave_no_plant_out(tmp_path):
    notes = ["unfertilized meadow", "field, no warming", "forest fertilization", "open top"]
    rows = [observation(n + 1, 10 + n, notes=[(327, text)]) for n, text in enumerate(notes)]
    rows += [observation(5, 14, notes=[(1961, "disease-free")])]
    rows += [observation(6, 15, notes=[(1961, "not healthy")])]
    assert read_exports(write_export(tmp_path / "t.txt", *rows))[0]["sla"].tolist() == [10, 11, 14]


def test_old_sla_ids_slopes_and_sun_leaves_are_used(tmp_path):
    notes = [(327, "north face"), (443, "sun"), (443, "upper canopy, not shaded")]
    notes += [(327, "FACE"), (327, "Duke face ring 3"), (443, "lower canopy")]
    notes += [(443, "understorey"), (327, "NORTH-EAST FACE")]
    rows = [observation(n + 1, 10 + n, notes=[note], TraitID=11) for n, note in enumerate(notes)]
    assert read_exports(write_export(tmp_path / "t.txt", *rows))[0]["sla"].tolist() == [
        10,
        11,
        12,
        17,
    ]


def test_a_field_workbook_with_notes_epithets_and_pfts_in_words(data, run_step, tmp_path):
    rows = [
        ("Alpha", "alba L.", "", "", *PARIS, 9),
        ("Beta", "alba L.", "grass", "", *PARIS, 9),
        ("Gamma", "alba", "", "Deciduous broadleaf tree", *SIBERIA, 9),
        ("Delta", "alba", "", "", *PARIS, 9),
    ]
    sheet = pd.DataFrame(rows, columns=["Genus", "Species", "habit", "PFT", "lat", "lon", "sla"])
    with pd.ExcelWriter(tmp_path / "field.xlsx") as writer:
        notes = pd.DataFrame({"column": sheet.columns, "meaning": "as named"})
        notes.to_excel(writer, sheet_name="notes", index=False)
        sheet.assign(pathway="C4").to_excel(writer, sheet_name="data", index=False)
    forms = [("Alpha", "alba", "shrub", "evergreen"), ("Delta", "alba Mill.", "shrub", "evergreen")]
    species = write_csv(tmp_path / "s.csv", forms, "genus,species,growth_form,phenology")
    folder = run_step("trait_records", table=str(tmp_path / "field.xlsx"), species=species)
    assert pd.read_csv(folder / "records.csv")["pft"].map(PAPER_SCHEME.find).tolist() == [
        8,
        13,
        8,
        7,
    ]


def test_coordinates_that_fit_the_land_only_when_swapped_are_refused(data, run_step, tmp_path):
    rows = [("a", lon, lat, 9) for lat, lon in (AMAZON, PARIS, (52.1, 5.2))]
    table = write_csv(tmp_path / "t.csv", rows, "species,lat,lon,sla")
    with pytest.raises(InputError, match="look swapped"):
        run_step("trait_records", table=table)
    kept = run_step("trait_records", table=table, skip_checks="sites")
    assert len(pd.read_csv(kept / "records.csv")) == 3


def test_the_report_names_sites_at_sea_copies_and_censored_cells(data, run_job, tmp_path):
    rows = [("Fagus sylvatica", *at, 9, 1, 2) for at in (PARIS, AMAZON, (-40.25, -120))]
    rows += [("Acer campestre", *PARIS, 9, "<0.1", 2)]
    columns = "species,lat,lon,sla,leaf_p,Narea"
    tables = [write_csv(tmp_path / f"{n}.csv", rows[:n], columns) for n in (4, 1)]
    page = (run_job("trait_records", table=tables) / "report.html").read_text()
    for text in ("-40.25", "1 copies were found", "low end is censored", "Narea: not read"):
        assert text in page


def test_sources_merge_and_pfts_follow_life_form_and_zone(data, run_step, tmp_path):
    forms = [
        ("Alpha tree", "Tree", "broadleaved", "deciduous", ""),
        ("Beta grass", "graminoid", "", "", "C3"),
        ("Gamma herb", "herb", "", "", "C3"),
        ("Delta either", "shrub/tree", "broadleaved", "evergreen", ""),
    ]
    places = [("Alpha tree", at) for at in (AMAZON, PARIS, SIBERIA)]
    places += [("Beta grass", PARIS), ("Beta grass", TUNDRA), ("Gamma herb", PARIS)]
    places += [("Delta either", PARIS), ("Pinus sylvestris L.", SIBERIA), ("Alpha tree", (0, 0))]
    sheet = pd.DataFrame(
        [(n, *at, 100) for n, at in places], columns=["Species", "Lat", "Long", "LMA (g/m2)"]
    )
    sheet.to_excel(tmp_path / "field.xlsx", index=False)
    export = write_export(tmp_path / "try.txt", observation(1, 20, species="alpha_tree"))
    species = write_csv(tmp_path / "species.csv", forms, FORMS)
    folder = run_step(
        "trait_records", table=[str(tmp_path / "field.xlsx"), export], species=species
    )
    records = pd.read_csv(folder / "records.csv")
    numbers = [PAPER_SCHEME.find(name) for name in records["pft"]]
    assert numbers == [5, 6, 7, 12, 11, None, 1]
    assert records["sla"].tolist() == [10, 15, 10, 10, 10, 10, 10]
    left_out = pd.read_csv(folder / "left_out.csv")
    assert left_out["item"].tolist() == ["line 10", "line 7"]


def test_assigned_pfts_match_the_papers_own(data, tmp_path):
    table = pd.read_csv(data / "traits/agg_try30_pred6.csv").dropna(subset="lpm")
    table[["species", "LAT_site", "LON_site", "lpm"]].to_csv(tmp_path / "t.csv", index=False)
    records = trait_records(tmp_path / "t.csv")
    papers = table.sort_values(["species", "LAT_site", "LON_site"])["PFTs"].map(PAPER_SCHEME.find)
    assert (records["pft"].map(PAPER_SCHEME.find) == papers.to_numpy()).mean() > 0.93


def test_a_declared_trait_and_scheme_need_no_code(data, run_step, tmp_path):
    rows = [("a", *PARIS, "herb", -28), ("a", *PARIS, "herb", -30), ("b", *PARIS, "tree", -27)]
    folder = run_step(
        "trait_records",
        table=write_csv(tmp_path / "t.csv", rows, "species,lat,lon,growth form,d13C"),
        declared_traits={"d13c": {"units": "1e-3", "distribution": "normal"}},
        pfts=[{"name": "forb", "growth_form": "herb"}, {"name": "wood", "growth_form": "tree"}],
    )
    records = pd.read_csv(folder / "records.csv")
    assert records[["pft", "d13c"]].values.tolist() == [["forb", -29], ["wood", -27]]


def test_a_declared_trait_keeps_its_column_and_gap_codes_are_no_values(tmp_path):
    table = write_csv(tmp_path / "t.csv", [(5, 6, 80, -9999), (5, 7, 90, -3)], "lat,lon,LMA,score")
    frame = read(
        table, declared_traits={"lma": {"units": "g m-2"}, "score": {"distribution": "normal"}}
    )
    assert "sla" not in frame and frame["lma"].tolist() == [80, 90]
    assert frame["score"].dropna().tolist() == [-3]


def test_damaged_records_species_and_exports(export, tmp_path):
    rows = [(f"Genus s{i}", 40 + i / 7, i - 4.5, i + 1, 9 + i / 3, 2.1) for i in range(12)]
    assert_survives_damage(
        read, write_csv(tmp_path / "t.csv", rows, "species,lat,lon,pft,sla,N (%)"), 40
    )
    forms = [(f"Genus s{i}", "tree", "broadleaved", "evergreen", "C3") for i in range(8)]
    assert_survives_damage(read_species_table, write_csv(tmp_path / "s.csv", forms, FORMS), 30)
    assert_survives_damage(read_exports, export, 30)
