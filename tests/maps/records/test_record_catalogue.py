import json

import numpy as np
import pandas as pd
import pytest
from input_samples import AMAZON, PARIS, SIBERIA, TUNDRA

from leafscape.errors import InputError
from leafscape.io import public
from leafscape.maps.pfts import LifeForm
from leafscape.maps.records import assembly, catalogue, merging, species_tables
from leafscape.maps.records.assembly import trait_records
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.life_forms import split_name
from leafscape.maps.records.record_tables import read_record_table
from leafscape.maps.records.settings import TableSettings
from leafscape.maps.sites import Sites
from leafscape.maps.sites.join import join_sites

COLUMNS = ["species", "lat", "lon", "sla"]


@pytest.fixture(scope="module", autouse=True)
def zones_made_once():
    made, original = {}, assembly.zone_raster
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            assembly, "zone_raster", lambda r: made.get(r) or made.setdefault(r, original(r))
        )
        yield


def frame_of(*rows, columns=COLUMNS):
    return pd.DataFrame(rows, columns=columns)


def left_out(result):
    rows = json.loads(result.attrs["left_out"])
    return [(row["item"], row["reason"]) for row in rows]


def read(frame, **settings):
    ledger, locations = Ledger(), settings.pop("locations", [])
    chosen = TableSettings(**settings).model_copy(update={"locations": locations})
    table = read_record_table(frame, chosen, ledger)
    return table.frame, {line: reason for _, reason, lines in ledger.listed for line in lines}


@pytest.fixture(scope="module")
def default(data):
    return join_sites()


def test_the_default_records_are_many_and_each_has_a_pft_and_a_source(default):
    sites = Sites(default)
    assert list(sites.traits) == ["sla", "leaf_n", "leaf_p"]
    assert 15_400 < default.sizes["record"] < 17_500 and default.attrs["copies"] > 2_000
    assert (default["pft"] >= 0).all() and len(sites.source_names) > 30
    assert not any("unpublished" in name or "Dong Ning" in name for name in sites.source_names)
    for name in catalogue.catalogue_files(TableSettings()):
        assert "Licence: " in (credit := public.registry()[name].credit)
        assert credit in default.attrs["credits"]


def test_patagonian_grasses_are_in_patagonia(default):
    lat, lon = default["lat"].values, default["lon"].values
    assert not ((abs(lat - 45.7) < 1) & (abs(lon - 71) < 1)).any()
    assert ((lat == -45.39) & (lon == -70.27)).sum() >= 6


def test_every_row_of_the_catalogue_is_accounted_for_and_few_values_are_doubted(data):
    ledger = Ledger()
    tables = catalogue.read_catalogue(TableSettings(), ledger)
    used = ledger.account().query("fate == 'used'").set_index("source")["rows"]
    assert used.to_dict() == {table.source: len(table.frame) for table in tables}
    assert min(used) > 20
    doubted = sum(len(lines) for _, reason, lines in ledger.listed if "far from" in reason)
    assert 0 < doubted < 0.002 * used.sum()


def test_pengs_nitrogen_per_area_becomes_per_mass(data):
    raw = pd.read_csv(data / "traits/sources/peng_leaf_traits.csv", encoding="latin1")
    tables = catalogue.read_catalogue(TableSettings(), Ledger())
    [frame] = [table.frame.dropna(subset="leaf_n") for table in tables if "peng" in table.source]
    expected = (1000 * raw["narea"] / raw["lma"]).to_numpy()[frame["line"] - 2]
    assert len(frame) > 6_000
    np.testing.assert_allclose(frame["leaf_n"], expected)


def test_public_records_given_again_count_once(data):
    alone = trait_records("public", traits="sla,leaf_n,leaf_p")
    again = pd.read_csv(data / "cases/maps/r400b.csv")
    assert len(trait_records(["public", again], traits="sla,leaf_n,leaf_p")) == len(alone)


def test_vcmax_is_read_only_when_named(data):
    assert len(catalogue.catalogue_files(TableSettings(traits="vcmax25"))) == 3
    values = trait_records("public", traits="vcmax25")["vcmax25"]
    assert len(values) > 1_500 and 35 < values.median() < 55


def copies_of(*tables):
    read_tables = [
        read_record_table(frame_of(*rows), TableSettings(), Ledger(), names=(str(n), str(n)))
        for n, rows in enumerate(tables)
    ]
    traits, records = TableSettings(traits="sla").wanted_traits(), merging.merge(read_tables)
    records, copies = merging.merge_copies(records.assign(pft=6), traits, Ledger())
    return merging.average(records, traits)["sla"].tolist(), copies


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (("Fagus_sylvatica L.", 48.6, 2.3, 15), ([15], 1)),
        (("Fagus sylvatica", 49, 2, 15), ([15], 1)),
        (("Fagus sylvatica", 48.6301, 2.3012, 15), ([15, 15], 0)),
        (("Fagus sylvatica", 48.8, 2.3, 15), ([15, 15], 0)),
        (("Fagus orientalis", 48.6123, 2.3345, 15), ([15, 15], 0)),
    ],
)
def test_a_copy_is_the_same_species_at_a_site_that_rounds_alike(second, expected):
    leaves = [("Fagus sylvatica", 48.6123, 2.3345, value) for value in (12, 18)]
    assert copies_of(leaves, [second]) == expected


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("conifers_cm2g", "'sla'.*implausible.*fit cm2/g"),
        ("p_pct_rich", "'leaf_p'.*implausible.*fit percent"),
        ("lma_under_sla", "'sla'.*implausible.*fit g/m2"),
        ("swap_eu", "look swapped. At line 2, Quercus robur"),
    ],
)
def test_wrong_tables_are_refused_with_the_likely_cause(data, run_step, case, message):
    table = str(data / f"cases/maps/{case}.csv")
    with pytest.raises(InputError, match=message):
        trait_records(table)
    with pytest.raises(InputError, match=message):
        run_step("sites", records=["public", table])
    assert len(trait_records(table, skip_checks="values,sites")) >= 8


def test_rows_in_other_units_are_left_out_by_line(data):
    records = trait_records(data / "cases/maps/mixed_units.csv")
    assert records["sla"].max() == 16.8 and records["leaf_n"].min() == 11.8
    assert [(item, reason.split()[-1]) for item, reason in left_out(records)] == [
        (f"line {line}", unit) for unit in ("cm2/g", "percent") for line in (2, 3, 4)
    ]


def test_shade_leaves_are_listed(data):
    records = trait_records(data / "cases/maps/try_shade.txt")
    assert records["sla"].tolist() == [12.5]
    assert [reason for _, reason in left_out(records)] == ["a shade leaf"] * 3


def test_real_extremes_pass_even_under_names_that_are_not_known(data):
    study = data / "traits/sources/austraits/Lamont_2002"
    table = pd.read_csv(f"{study}.csv").drop(columns=["LMA", "Leaf type"])
    for names in (table["Species"], "plant " + table.index.astype(str)):
        settings = {"locations": [f"{study}.yml"], "units": {"SLA": "cm2/g"}}
        frame, reasons = read(table.assign(Species=names, pft=9), **settings)
        assert frame["leaf_p"].count() == 93 and frame["leaf_p"].median() < 0.25 and not reasons


def test_a_declared_range_replaces_the_comparison():
    pines = frame_of(*[("Pinus sylvestris", *SIBERIA, 40 + n) for n in range(3)])
    assert len(read(pines, declared_traits={"sla": {"typical": [1, 100]}})[0]) == 3
    with pytest.raises(InputError, match="lie around 1 to 30"):
        read(pines, declared_traits={"sla": {"typical": [1, 30]}})


def test_one_study_of_a_compilation_in_another_unit_is_named():
    rows = [("Fagus sylvatica", *PARIS, 15 * (10 if n > 7 else 1), "ab"[n > 7]) for n in range(10)]
    with pytest.raises(InputError, match=r"the DataFrame: b, from line 9.*fit cm2/g"):
        read(frame_of(*rows, columns=[*COLUMNS, "paper"]), columns={"study": "paper"})


def test_a_site_whose_sign_was_lost_is_left_out_but_a_planted_tree_is_not(data):
    names = ("Acer saccharum", "Fagus grandifolia", "Betula alleghaniensis")
    rows = [(name, 42.5 + n, -72.2 - n, 16) for name in names for n in range(3)]
    rows += [(name, 42.5, 72.2, 16) for name in names] + [("Pinus sylvestris", -43.5, 171.5, 5)]
    records = trait_records(frame_of(*rows))
    assert len(records) == 10
    assert {reason[:26] for _, reason in left_out(records)} == {"the longitude's sign looks"}


def test_rows_are_filtered_and_censored_cells_listed():
    rows = [("Control", "", 1.2), ("NPK", "", 2), ("control", "pot 3", 1), ("Control", "", "<0.1")]
    rows += [("Control", "", "n.d."), ("Control", "[a]", 0.9)]
    table = frame_of(*rows, columns=["trt", "note", "leaf_p"]).assign(lat=5, lon=6)
    frame, reasons = read(table, keep_rows={"trt": "control"}, drop_rows={"note": ["pot*", "[x]"]})
    assert frame["leaf_p"].tolist() == [1.2, 0.9]
    assert reasons == {
        2: "trt is not control",
        3: "note is pot* or [x]",
        4: "leaf_p is censored (<0.1)",
        5: "leaf_p is censored (n.d.)",
    }
    with pytest.raises(InputError, match="no row has contrl in the column 'trt'"):
        read(table, drop_rows={"trt": "contrl"})


def test_a_misspelt_filter_is_refused(data):
    with pytest.raises(InputError, match="keep_rows: 'tr' is none of"):
        trait_records(frame_of(("a", *PARIS, 9)), keep_rows={"tr": "control"})


def test_locations_are_joined_by_site():
    table = pd.DataFrame({"Plot": ["A 1", "b", "c"], "sla": 9})
    sites = pd.DataFrame({"site": ["a-1", "B"], "Latitude": ["5°30'S", "7"], "Longitude": [8, 9]})
    frame, _ = read(table, locations=[sites])
    np.testing.assert_array_equal(frame[["lat", "lon"]], [[-5.5, 8], [7, 9], [np.nan, np.nan]])
    with pytest.raises(InputError, match="'b' has two places"):
        read(table, locations=[sites.assign(site="b")])
    with pytest.raises(InputError, match="none of its sites is in `locations`"):
        read(table, locations=[sites.assign(site=["x", "y"])])


def test_a_value_per_area_needs_its_rows_own_sla():
    table = pd.DataFrame({"lat": 5, "lon": 6, "LMA (g/m2)": [80, None], "P (mmol m-2)": 4})
    frame, reasons = read(table, traits="leaf_p")
    assert frame["leaf_p"].tolist() == pytest.approx([4 * 30.974 / 80])
    assert reasons == {2: "leaf_p is per area, with no SLA"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Quercus robur L.", "quercus robur"),
        ("QUERCUS_ROBUR", "quercus robur"),
        ("Quercus.robur", "quercus robur"),
        ("Quercus cf. robur subsp. pedunculiflora (K.Koch) Menitsky", "quercus robur"),
        ("Populus \N{MULTIPLICATION SIGN}canescens", "populus canescens"),
        ("x Cuprocyparis leylandii", "cuprocyparis leylandii"),
        ("Vaccinium vitis-idaea", "vaccinium vitisidaea"),
        ("Isoëtes lacustris", "isoetes lacustris"),
        ("Acacia sp. 2", "acacia "),
        ("Acacia species", "acacia "),
        ("Acacia Mill.", "acacia "),
        ("", " "),
    ],
)
def test_names_lose_their_authors_varieties_and_marks(name, expected):
    assert " ".join(split_name(name)) == expected


@pytest.mark.parametrize(
    ("name", "form", "rule"),
    [
        ("Betula pendula Roth var. x", ("tree", "broadleaf", "deciduous", "c3"), "species"),
        ("Eucalyptus ficta", ("tree", "broadleaf", "evergreen", "c3"), "genus"),
        ("Picea ficta", ("tree", "needleleaf", "evergreen", "c3"), "genus"),
        ("Triodia sp.", ("grass", "", "", "c4"), "family"),
        ("Lauraceae indet.", ("tree", "broadleaf", "evergreen", "c3"), "family"),
        ("Ranunculus repens", ("herb", "", "", ""), "species"),
        ("Panicum fictum", ("grass", "", "", ""), "family"),
        ("Nullus nomen", ("", "", "", ""), ""),
    ],
)
def test_life_forms_come_from_the_species_or_its_relatives(data, name, form, rule):
    found = species_tables.look_up(name, [species_tables.read_public_species()])
    assert (found.form, found.rule) == (LifeForm(*form), rule)


def test_the_listed_grass_genera_agree_with_the_public_tables(data):
    entries = species_tables.public_entries()[0].query("pathway != ''")
    listed = entries[entries["basis"] == ""].set_index("genus")["pathway"]
    told = entries[(entries["basis"] != "") & entries["genus"].isin(listed.index)]
    assert len(told) > 300
    assert (told["pathway"] == told["genus"].map(listed)).mean() > 0.98


def test_a_users_life_forms_come_first_and_tundra_has_no_inferred_trees(data):
    rows = [("Salix ficta", *TUNDRA, 12), ("Inga ficta", *AMAZON, 12), ("Acer fictum", *PARIS, 12)]
    species = pd.DataFrame({"species": ["Acer"], "growth_form": "shrub", "phenology": "evergreen"})
    assert trait_records(frame_of(*rows), species=species)["pft"].tolist() == [
        "broadleaf_evergreen_shrub",
        "broadleaf_evergreen_tropical_tree",
        "broadleaf_deciduous_boreal_shrub",
    ]


def test_nine_in_ten_records_of_field_tables_get_a_pft(data):
    folder = data / "traits/sources"
    peng = trait_records(folder / "peng_leaf_traits.csv", traits="sla", units={"lma": "g/m2"})
    for records in (peng, trait_records(folder / "tundra_trait_team.RData", traits="sla")):
        assert (records["pft"] != "unknown").mean() > 0.9


@pytest.mark.parametrize(
    ("settings", "rows"),
    [({}, 1), ({"keep_herbs": True}, 2), ({"keep_unlocated": True}, 2), ({"zones": "clm"}, 1)],
)
def test_herbs_and_unlocated_records_are_kept_if_asked(data, settings, rows):
    table = [("Fagus sylvatica", *PARIS, 15), ("Ranunculus repens", *PARIS, 25)]
    table += [("Acer campestre", None, None, 15), ("Acer campestre", 95, 200, 15)]
    assert len(trait_records(frame_of(*table), bad_coordinates="leave_out", **settings)) == rows


def test_declared_traits_come_from_the_papers_table_or_from_the_users_alone(data):
    ratio = TableSettings(declared_traits={"np": {"columns": ["lnp"]}, "height": {}})
    assert catalogue.catalogue_traits(ratio) == {"sla", "leaf_n", "leaf_p", "np"}
    own = pd.DataFrame({"species": ["Fagus sylvatica"], "lat": 48.6, "lon": 2.3, "height": 30})
    records = trait_records(["public", own], traits="height", declared_traits={"height": {}})
    assert records["height"].tolist() == [30]


def test_a_scheme_with_herbs_takes_the_catalogues_herbs(data):
    pfts = [{"name": "wood", "growth_form": "tree shrub"}, {"name": "forb", "growth_form": "herb"}]
    counts = trait_records("public", traits="vcmax25", pfts=pfts)["pft"].value_counts()
    assert counts["wood"] > 1_500 and counts["forb"] > 100
