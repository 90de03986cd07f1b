"""Parameter files: worked conversions, round trips, weights, and ensembles."""

import json
import re
import shutil

import f90nml
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from land_model_samples import CTSM_PFTS, HOST_MAP, ctsm_file, fates_file, jules_files
from made_maps import bisect_quantile, cell_areas, made_maps, save_maps

from fuzzing import assert_survives_damage
from leafscape.errors import InputError
from leafscape.maps.export.model_files import read_jules_file, read_model_file
from leafscape.maps.export.parameters import PARAMETERS

# For SLA 12 m2/kg, N 20 mg/g and P 1.5 mg/g, in leaves that are half carbon.
WORKED = {
    "slatop": 0.024,
    "leafcn": 25,
    "leafcp": 333.333,
    "fates_leaf_slatop": 0.024,
    "fates_stoich_nitr": 0.04,
    "fates_stoich_phos": 0.003,
    "lma_io": 0.0833333,
    "nmass_io": 0.02,
    "sigl_io": 0.0416667,
    "nl0_io": 0.04,
}


@pytest.fixture(scope="module")
def maps():
    return made_maps()


@pytest.fixture(scope="module")
def export(run_step, maps, tmp_path_factory):
    url = save_maps(maps, tmp_path_factory.mktemp("maps"), tile=25)
    return lambda **settings: run_step("land_model_export", **{"maps": url, **settings})


def cover_of(maps):
    return (maps["pft_fraction"] * maps["vegetated_fraction"] * cell_areas(maps)).fillna(0)


def expected_mean(maps, trait, power, shares, cover=None):
    """The mean of trait**power over every cell, with a share for each of the maps' PFTs."""
    weight = (cover_of(maps) if cover is None else cover) * xr.DataArray(shares, dims="pft")
    moment = np.exp(power * maps[f"{trait}_log_mean"] + maps[f"{trait}_log_sd"] ** 2 / 2)
    return float((weight * moment).sum() / weight.sum())


def changes(folder):
    return pd.read_csv(folder / "parameter_changes.csv").set_index(["parameter", "pft"])


def test_conversions_give_the_worked_values():
    traits = {"sla": 12, "leaf_n": 20, "leaf_p": 1.5}
    parameters = {p.name: p for group in PARAMETERS.values() for p in group}
    converted = {n: float(p.convert(np.array(traits[p.trait]), 0.5)) for n, p in parameters.items()}
    assert converted == pytest.approx(WORKED, rel=1e-5)
    assert parameters["leafcn"].convert(np.array(20), 0.45) == pytest.approx(22.5)
    assert parameters["slatop"].convert(np.array(12), 0.4) == pytest.approx(0.03)


def test_the_worked_values_reach_the_file(run_step, tmp_path):
    url = save_maps(made_maps(30, uniform=True), tmp_path)
    given = ctsm_file(tmp_path / "elm.nc", {"leafcp": 400, "leafcn_obs": 30, "lflitcn": 20})
    folder = run_step("land_model_export", maps=url, land_model="ELM", parameters=given)
    with xr.open_dataset(folder / "elm.nc") as written:
        for name in ("slatop", "leafcn", "leafcp"):
            assert written[name].values[1:15] == pytest.approx(WORKED[name], rel=1e-5)
    cautions = " ".join(json.loads((folder / "export.json").read_text())["cautions"])
    assert "leafcn_obs are unchanged" in cautions
    assert "above the unchanged lflitcn" in cautions


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_ctsm_gets_means_of_converted_distributions(export, maps, tmp_path, file_format):
    given = ctsm_file(tmp_path / "clm.nc", file_format=file_format)
    before = given.read_bytes()
    folder = export(land_model="ctsm", parameters=given)
    assert given.read_bytes() == before
    old, new = (xr.load_dataset(p, mask_and_scale=False) for p in (given, folder / "clm.nc"))
    for pft, own in enumerate(np.eye(14), start=1):
        old["slatop"][pft] = slatop = expected_mean(maps, "sla", 1, own) / 500
        old["leafcn"][pft] = leafcn = 500 * expected_mean(maps, "leaf_n", -1, own)
        assert leafcn > 1.1 * 500 / expected_mean(maps, "leaf_n", 1, own)
        assert changes(folder).loc["slatop", CTSM_PFTS[pft]]["new"] == pytest.approx(slatop, 1e-5)
    xr.testing.assert_allclose(new, old, rtol=1e-5)
    others = (each.drop_vars(["slatop", "leafcn"]) for each in (new, old))
    xr.testing.assert_identical(*others)
    assert changes(folder).loc["leafcn", "c3_crop"]["note"].startswith("unchanged")


def test_real_fates_file_round_trips(export, maps, data):
    given = data / "land_models" / "fates_params_default.json"
    folder = export(land_model="fates", parameters=given)
    texts = given.read_text(), (folder / given.name).read_text()
    lines = zip(*(text.splitlines(keepends=True) for text in texts), strict=True)
    assert sum(old != new for old, new in lines) == 4
    old, new = (json.loads(text) for text in texts)
    host = np.array(old["parameters"]["fates_hlm_pft_map"]["data"])
    slatop, slamax = (new["parameters"][f"fates_leaf_{n}"]["data"] for n in ("slatop", "slamax"))
    leaves = {
        "sla": lambda file: file["parameters"]["fates_leaf_slatop"]["data"],
        "leaf_n": lambda file: file["parameters"]["fates_stoich_nitr"]["data"][0],
        "leaf_p": lambda file: file["parameters"]["fates_stoich_phos"]["data"][0],
    }
    for pft in np.flatnonzero(host.any(axis=0)):
        for trait, row in leaves.items():
            wanted = expected_mean(maps, trait, 1, host[:, pft]) / 500
            assert row(new)[pft] == pytest.approx(wanted, rel=1e-5)
            row(old)[pft] = row(new)[pft]
    capped = old["parameters"]["fates_leaf_slamax"]
    capped["data"] = np.maximum(capped["data"], slatop).tolist()
    assert new == old
    assert slatop[7] == slamax[7] == 0.03  # no host PFT gives this one any area
    assert "evergreen_arctic_shrub takes its traits" in (folder / "export.json").read_text()
    assert "NGEET/fates" in (folder / "CREDITS.txt").read_text()


def test_real_jules_file_round_trips(export, maps, data):
    given = data / "land_models" / "pft_params.nml"
    written = export(land_model="jules", parameters=given) / given.name
    lines = zip(*(path.read_text().splitlines() for path in (given, written)), strict=True)
    changed = {old.partition("=")[0] for old, new in lines if old != new}
    assert changed == {"lma_io", "nmass_io", "sigl_io", "nl0_io"}
    new = f90nml.read(written)["jules_pftparm"]
    members = [range(3, 8), range(3), (11, 12), (13,), range(8, 11)]
    shares = [np.isin(np.arange(14), some) for some in members]
    lma = np.array([expected_mean(maps, "sla", -1, each) for each in shares])
    nitrogen = np.array([expected_mean(maps, "leaf_n", 1, each) for each in shares])
    wanted = {
        "lma_io": lma,
        "sigl_io": lma / 2,
        "nmass_io": nitrogen / 1e3,
        "nl0_io": nitrogen / 500,
    }
    for name, values in wanted.items():
        assert new[name] == pytest.approx(values, rel=1e-5)


@pytest.mark.parametrize("suffix", ["json", "cdl", "nc"])
def test_every_fates_format_changes_only_leaves(export, maps, tmp_path, suffix):
    given = fates_file(tmp_path / f"fates.{suffix}")
    assert read_model_file("fates", str(given)).patched({}) == given.read_bytes()
    written = export(land_model="fates", parameters=given) / given.name
    arrays = read_model_file("fates", str(written)).container
    wanted = [expected_mean(maps, "leaf_n", 1, shares) / 500 for shares in HOST_MAP.T[:2]]
    expected = np.array([[1e-8] * 3, [*wanted, 0.033]])
    assert arrays.array("fates_stoich_nitr") == pytest.approx(expected, rel=1e-5)
    slatop = arrays.array("fates_leaf_slatop")
    assert arrays.array("fates_leaf_slamax").tolist() == [0.09, slatop[1], 0.03]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_namelists_keep_comments_line_ends_and_other_values(tmp_path, encoding):
    given = jules_files(tmp_path)
    text = given.read_text().replace("\n", "\r\n")
    given.write_bytes(text.encode(encoding))
    file = read_jules_file(str(given), str(tmp_path / "jules_surface_types.nml"), [])
    assert file.pfts == ["shrub", "brd_leaf", "c3_crop"]
    new = np.array([0.5, 0.25, np.nan])
    patched = file.patched({"lma_io": new, "nmass_io": new, "nl0_io": new})
    for old, replacement in (
        ("3*0.1,", "0.5,0.25,0.1,"),
        ("=0.011", "=0.5"),
        ("=0.012", "=0.25"),
        ("2*0.03", "0.5,0.25"),
    ):
        text = text.replace(old, replacement)
    assert patched == text.encode(encoding)


def test_jules_asks_for_its_pft_order(export, tmp_path):
    alone = shutil.copy(jules_files(tmp_path), tmp_path.parent / "alone.nml")
    with pytest.raises(InputError, match="order of the PFTs is not known"):
        export(land_model="jules", parameters=alone)
    with pytest.raises(InputError, match="has 3 values, but there are 2 PFTs"):
        export(land_model="jules", parameters=alone, pft_order="shrub,brd_leaf")
    folder = export(land_model="jules", pft_order="shrub,c3_crop,brd_leaf")
    entries = f90nml.read(folder / "jules_pftparm_entries.nml")["jules_pftparm"]
    table = changes(export(land_model="jules", parameters=tmp_path))["new"]["lma_io"]
    assert entries["lma_io"] == [table["shrub"], None, table["brd_leaf"]]


def test_a_region_weighs_parts_of_cells_across_the_date_line(export, maps, tmp_path):
    given = ctsm_file(tmp_path / "clm.nc")
    folder = export(land_model="ctsm", parameters=given, region="0,30,171,-168")
    east = xr.where(abs(maps["lon"]) > 168, 1.0, 0).where(maps["lon"] != 171, 0.5)
    cover = cover_of(maps) * east * ((maps["lat"] > 0) & (maps["lat"] < 30))
    row = changes(folder).loc["slatop", CTSM_PFTS[1]]
    assert row["new"] == pytest.approx(
        expected_mean(maps, "sla", 1, np.eye(14)[0], cover) / 500, 1e-5
    )
    assert row["area_km2"] == pytest.approx(float(cover[0].sum()), 1e-5)


@pytest.mark.parametrize(("site", "centre"), [("10,358", (9, -3)), ("9,54.3", (9, 51))])
def test_a_site_takes_its_own_or_the_nearest_cell(export, maps, tmp_path, site, centre):
    given = ctsm_file(tmp_path / "clm.nc")
    table = changes(export(land_model="ctsm", parameters=given, site=site, max_distance_km=400))
    cell = maps.sel(lat=centre[0], lon=centre[1])
    wanted = np.exp(cell["sla_log_mean"] + cell["sla_log_sd"] ** 2 / 2).values / 500
    slatop = table.loc["slatop"][1:15]
    assert slatop["new"].values == pytest.approx(np.where(wanted > 0, wanted, slatop["old"]), 1e-5)
    assert set(slatop["note"][np.isnan(wanted)]) == {"unchanged: no cover here"}


def test_quantiles_are_those_of_each_parameter(export, maps, tmp_path):
    folder = export(land_model="ctsm", parameters=ctsm_file(tmp_path / "clm.nc"), quantiles="0.05")
    written = xr.load_dataset(folder / "ensemble" / "clm_q050.nc")
    weight = cover_of(maps)[3].values.ravel()
    sla, nitrogen = (
        [maps[f"{trait}_log_{part}"][3].values.ravel() for part in ("mean", "sd")]
        for trait in ("sla", "leaf_n")
    )
    low_sla, high_n = bisect_quantile(weight, *sla, 0.05), bisect_quantile(weight, *nitrogen, 0.95)
    assert written["slatop"].values[4] == pytest.approx(np.exp(low_sla) / 500, rel=2e-5)
    assert written["leafcn"].values[4] == pytest.approx(500 / np.exp(high_n), rel=2e-5)


def test_draws_keep_each_distribution_and_the_correlation(export, maps, tmp_path):
    given = fates_file(tmp_path / "fates.json")
    folder = export(land_model="fates", parameters=given, draws=600)
    table = pd.read_csv(folder / "ensemble.csv").query("pft == 'broad_tree'")
    drawn = table.pivot(index="file", columns="parameter", values="value")
    logs = np.log(drawn[["fates_leaf_slatop", "fates_stoich_nitr"]].values * 500)

    rng = np.random.default_rng(0)
    weight = (cover_of(maps).values * HOST_MAP[:, 1, None, None]).ravel()
    plants = rng.choice(len(weight), 100_000, p=weight / weight.sum())
    scores = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], len(plants)).T
    sampled = [
        maps[f"{t}_log_mean"].values.ravel()[plants]
        + z * maps[f"{t}_log_sd"].values.ravel()[plants]
        for t, z in zip(("sla", "leaf_n"), scores, strict=True)
    ]
    assert logs.mean(axis=0) == pytest.approx(np.mean(sampled, axis=1), abs=0.06)
    assert logs.std(axis=0) == pytest.approx(np.std(sampled, axis=1), rel=0.09)
    assert np.corrcoef(logs.T)[0, 1] == pytest.approx(np.corrcoef(sampled)[0, 1], abs=0.05)

    first = json.loads((folder / drawn.index[0]).read_text())["parameters"]
    assert first["fates_stoich_nitr"]["data"][1][1] == drawn["fates_stoich_nitr"].iloc[0]
    retiled = save_maps(maps, tmp_path, tile=60)
    again = export(maps=retiled, land_model="fates", parameters=given, draws=1)
    assert (again / drawn.index[0]).read_text() == (folder / drawn.index[0]).read_text()


def test_own_pfts_are_paired_by_name_or_by_the_user(run_step, tmp_path):
    own = made_maps(15, traits=("sla", "leaf_n"), names=["Woody", "herbs"])
    settings = {"maps": save_maps(own, tmp_path), "land_model": "fates"}
    settings["parameters"] = fates_file(tmp_path / "fates.json")
    with pytest.raises(InputError, match="none of its PFTs matches"):
        run_step("land_model_export", **settings)
    settings["pft_map"] = {"broad_tree": "woody"}
    with pytest.raises(InputError, match="impossible leaves"):
        run_step("land_model_export", **settings, draws=2)
    table = changes(run_step("land_model_export", **settings))
    wanted = expected_mean(own, "sla", 1, [1, 0]) / 500
    assert table["new"]["fates_leaf_slatop"].values == pytest.approx([0.005, wanted, 0.03], 1e-5)
    assert set(table["note"]["fates_stoich_phos"]) == {"unchanged: the maps have no leaf_p"}


def test_maps_in_other_units_are_refused(export, tmp_path):
    own = made_maps(30, traits=("sla",))
    own["sla_mean"].attrs["units"] = "cm2 g-1"
    with pytest.raises(InputError, match="need it lognormal in 'm2 kg-1'"):
        export(maps=save_maps(own, tmp_path), land_model="jules", pft_order="shrub")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"land_model": "fates"}, "has no fates_pftname"),
        ({"land_model": "elm"}, "has no leafcp"),
        ({"land_model": "ctsm,elm"}, "one model's file"),
        ({"land_model": "netcdf"}, "need land_model to name"),
        ({"parameters": None}, "needs your parameter file"),
        ({"site": "-80,10"}, "no mapped vegetation lies within 75 km"),
        ({"site": "120,10"}, "latitude, then longitude"),
        ({"region": "-89,-80,0,10"}, "no vegetation in latitude -89 to -80"),
        ({"region": "30,10,0,10"}, "south, north, west, east"),
        ({"resolution": 2}, "are for gridded files"),
        ({"pft_map": {"oak": ["c4_grass"]}}, "has no PFT 'oak'"),
    ],
)
def test_wrong_settings_are_explained(export, tmp_path, settings, message):
    usual = {"land_model": "ctsm", "parameters": ctsm_file(tmp_path / "clm.nc")}
    with pytest.raises(InputError, match=re.escape(message)):
        export(**usual | settings)


def test_a_truncated_netcdf_is_not_read_as_zeros(tmp_path):
    given = ctsm_file(tmp_path / "clm.nc")
    given.write_bytes(given.read_bytes()[:-8])
    with pytest.raises(InputError, match="cannot read it"):
        read_model_file("ctsm", str(given))


@pytest.mark.parametrize("suffix", ["json", "cdl", "nc"])
def test_damaged_parameter_files(tmp_path, suffix):
    sample = fates_file(tmp_path / f"fates.{suffix}")
    assert_survives_damage(lambda path: read_model_file("fates", path), sample)


def test_damaged_namelists(tmp_path):
    sample, types = jules_files(tmp_path), tmp_path / "jules_surface_types.nml"
    assert_survives_damage(lambda path: read_jules_file(path, str(types), []), sample)
    assert_survives_damage(lambda path: read_jules_file(str(sample), path, []), types)
