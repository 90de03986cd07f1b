"""Parameter files: whole leaves, the models' constraints, life forms, draws and members."""

import json
import re
import shutil
import tracemalloc

import f90nml
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from land_model_samples import (
    CTSM_PFTS,
    HOST_MAP,
    cover_of,
    ctsm_file,
    expected_mean,
    fates_file,
    jules_files,
    rich_maps,
    save_ensemble,
)
from made_maps import bisect_quantile, made_maps, save_maps

import leafscape
from fuzzing import assert_survives_damage
from leafscape.engine.runner import Runner
from leafscape.errors import InputError
from leafscape.io.stores import open_store
from leafscape.maps.export.model_files import read_jules_file, read_model_file
from leafscape.maps.export.parameter_export import ParameterExport, pft_parameters
from leafscape.maps.export.parameters import PARAMETERS
from leafscape.maps.export.settings import ExportSettings
from leafscape.maps.regridding import Stored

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


OWN = np.eye(14)
CLM_FILES = [
    ("ctsm", "ctsm/clm5_params.c200717.nc"),
    ("ctsm", "ctsm/ctsm51_params.c210217_kwo.c210222.nc"),
    ("elm", "elm/clm_params_c180524.nc"),
]
FATES_FILES = [
    "fates_params_default.json",
    "fates/api25.5.0_080923_fates_params_default.cdl",
    "fates/api40.0.0_060625_params_default.cdl",
]
# The maps' PFTs, from 0, of each of FATES's own life forms.
FATES_MEMBERS = {
    "needleleaf_evergreen_extratrop_tree": [0, 1],
    "broadleaf_colddecid_extratrop_tree": [6, 7],
    "broadleaf_evergreen_extratrop_shrub": [8],
    "broadleaf_hydrodecid_extratrop_shrub": [9],
    "broadleaf_evergreen_arctic_shrub": [8],
    "broadleaf_colddecid_arctic_shrub": [10],
    "c4_grass": [13],
}


@pytest.fixture(scope="module")
def maps():
    return rich_maps()


@pytest.fixture(scope="module")
def url(maps, tmp_path_factory):
    return save_maps(maps, tmp_path_factory.mktemp("maps"), tile=25)


@pytest.fixture(scope="module")
def export(run_step, url):
    return lambda **settings: run_step("land_model_export", **{"maps": url, **settings})


def table(maps, land_model, parameters=None, **settings):
    found = pft_parameters(maps, land_model, parameters, **settings)
    return found.set_index(["parameter", "pft"]).sort_index()


def written(maps, folder, **settings):
    """The paths of the mean's file and then each quantile's and draw's, without the engine."""
    export = ParameterExport(ExportSettings.checked(**settings), maps)
    totals, plants = export.sums(maps, Runner())
    paths = []
    for label, values in [("mean", export.mean(totals)), *export.quantiles_and_draws(plants, 0)]:
        paths.append(folder / export.name_for(label))
        paths[-1].write_bytes(export.patched(values, simulated=False))
    return paths


def leaf(maps, shares, cover=None):
    """LMA (kg/m2), N and P (g/m2) and Vcmax over the cover of some PFTs."""
    products = ({"sla": -1}, {"leaf_n": 1, "sla": -1}, {"leaf_p": 1, "sla": -1}, {"vcmax25": 1})
    return np.array([expected_mean(maps, shares, cover, **powers) for powers in products])


def test_uniform_maps_give_the_worked_values(tmp_path):
    uniform = made_maps(30, uniform=True)
    found = pd.concat(
        [
            pft_parameters(uniform, "ELM", ctsm_file(tmp_path / "elm.nc", {"leafcp": 400})),
            pft_parameters(uniform, "fates", fates_file(tmp_path / "fates.json")),
            pft_parameters(uniform, "jules", pft_order="shrub"),
        ]
    ).query("note == ''")
    assert set(found["parameter"]) == {p.name for group in PARAMETERS.values() for p in group}
    assert found["new"].values == pytest.approx(found["parameter"].map(WORKED).values, rel=1e-5)
    other = table(uniform, "jules", pft_order="shrub", carbon_fraction=0.4)["new"]
    assert other["nl0_io", "shrub"] == pytest.approx(0.05)


@pytest.mark.parametrize(("model", "name"), CLM_FILES)
def test_real_clm_files_get_the_maps_own_leaves(maps, data, tmp_path, model, name):
    given = data / "land_models" / name
    paths = written(maps, tmp_path, land_model=model, parameters=given, draws=3, quantiles=0.999)
    old, new = (xr.load_dataset(path, decode_cf=False) for path in (given, paths[0]))
    lma, nitrogen, phosphorus, vcmax = np.array([leaf(maps, own) for own in OWN]).T
    own = {key: new[key].values[1:15] for key in new if new[key].dims == ("pft",)}
    assert 1 / own["slatop"] == pytest.approx(500 * lma, rel=2e-5)
    assert 1 / (own["slatop"] * own["leafcn"]) == pytest.approx(nitrogen, rel=2e-5)
    assert nitrogen * own["flnr"] * 7.16 * 60 == pytest.approx(vcmax, rel=2e-5)
    slope, intercept = ("s_vc", "i_vc") if model == "elm" else ("s_vcad", "i_vcad")
    assert own[slope] * nitrogen + own[intercept] == pytest.approx(vcmax, rel=2e-5)
    changed = {"slatop", "leafcn", "lflitcn", "flnr", slope, *["i_vcad"] * (model == "ctsm")}
    if model == "elm":
        assert 1 / (own["slatop"] * own["leafcp"]) == pytest.approx(phosphorus, rel=2e-5)
        assert own["leafcn_obs"].tolist() == own["leafcn"].tolist()
        changed |= {"leafcp", "lflitcp", "leafcn_obs", "leafcp_obs"}
    assert {key for key in new.variables if not new[key].identical(old[key])} == changed
    crops = {"pft": slice(15, None)}
    xr.testing.assert_identical(new[list(changed)].isel(crops), old[list(changed)].isel(crops))
    for path in paths:
        arrays = read_model_file(model, str(path)).container.array
        for live, litter in [("leafcn", "lflitcn"), ("leafcp", "lflitcp")][: 1 + (model == "elm")]:
            assert arrays(litter) / arrays(live) == pytest.approx(old[litter] / old[live], rel=2e-5)
        assert (arrays("flnr") <= 1).all() and (arrays(slope) >= 0).all()


@pytest.mark.parametrize("name", FATES_FILES)
def test_real_fates_files_get_leaves_of_their_own_life_forms(maps, data, tmp_path, name):
    given = data / "land_models" / name
    paths = written(maps, tmp_path, land_model="fates", parameters=given, draws=3)
    old, new = (read_model_file("fates", str(path)) for path in (given, paths[0]))
    slatop, nitr, phos, vcmax = (
        new.current(f"fates_{key}")
        for key in ("leaf_slatop", "stoich_nitr", "stoich_phos", "leaf_vcmax25top")
    )
    found = np.column_stack([1 / (500 * slatop), nitr / slatop, phos / slatop, vcmax])
    for pft in FATES_MEMBERS.keys() & new.pfts:
        wanted = leaf(maps, OWN[FATES_MEMBERS[pft]].sum(axis=0))
        assert found[new.pfts.index(pft)] == pytest.approx(wanted, rel=2e-5)
    assert len(FATES_MEMBERS.keys() & new.pfts) >= 5
    lines = zip(*(path.read_text().splitlines() for path in (given, paths[0])), strict=True)
    assert 5 <= sum(before != after for before, after in lines) <= 10
    others = (each.container.array("fates_stoich_nitr")[1:].tolist() for each in (old, new))
    assert next(others) == next(others)
    ratio = old.current("fates_leaf_slamax") / old.current("fates_leaf_slatop")
    for path in paths:
        file = read_model_file("fates", str(path))
        top, most = file.current("fates_leaf_slatop"), file.current("fates_leaf_slamax")
        assert (most >= top).all() and most / top == pytest.approx(ratio, rel=2e-5)


def test_the_real_jules_file_gets_the_same_leaf_either_way(export, maps, data):
    given = data / "land_models" / "pft_params.nml"
    folder = export(land_model="jules", parameters=given)
    lines = zip(*(p.read_text().splitlines() for p in (given, folder / given.name)), strict=True)
    changed = {old.partition("_io=")[0] for old, new in lines if old != new}
    assert changed == {"lma", "nmass", "sigl", "nl0", "vsl", "vint", "neff"}
    new = {k: np.array(v) for k, v in f90nml.read(folder / given.name)["jules_pftparm"].items()}
    members = [range(3, 8), range(3), (11, 12), (13,), range(8, 11)]
    lma, nitrogen, _, vcmax = np.array([leaf(maps, OWN[list(m)].sum(axis=0)) for m in members]).T
    for found, wanted in (
        (new["lma_io"], lma),
        (2 * new["sigl_io"], lma),
        (1e3 * new["lma_io"] * new["nmass_io"], nitrogen),
        (1e3 * new["sigl_io"] * new["nl0_io"], nitrogen),
        (new["vsl_io"] * nitrogen + new["vint_io"], vcmax),
        (1e6 * new["neff_io"] * new["nl0_io"], vcmax),
    ):
        assert found == pytest.approx(wanted, rel=2e-5)
    listed = pd.read_csv(folder / "vcmax.csv").query("pft == 'brd_leaf'")
    assert listed["old"].values == pytest.approx([29.81 * 82.4 * 0.021 + 5.73, 32])
    assert listed["new"].values == pytest.approx(vcmax[0], rel=2e-5)
    assert "jules-pytk" in (folder / "CREDITS.txt").read_text()
    page = (folder.parent / "report.html").read_text()
    assert page.index("moved by more than half") < page.index("Weighted over")
    assert page.index("Vcmax (l_trait_phys false)") < page.index("Weighted over")


def test_without_vcmax25_its_parameters_stay_and_its_change_is_given(data):
    plain, given = made_maps(15), data / "land_models" / CLM_FILES[2][1]
    export = ParameterExport(ExportSettings.checked(land_model="elm", parameters=given), plain)
    totals, _ = export.sums(plain, Runner())
    assert "flnr" not in export.mean(totals)
    row = export.vcmax(totals).iloc[0]
    nitrogen = expected_mean(plain, OWN[0], leaf_n=1, sla=-1)
    assert [row["old"], row["new"]] == pytest.approx(
        np.array([1 / 0.35, nitrogen]) * 0.0509 * 7.16 * 60, rel=2e-5
    )


def test_mapped_n_per_area_is_taken_as_it_is(tmp_path):
    own = made_maps(15, traits=("sla", "leaf_n"))
    own["leaf_n_area_log_mean"] = own["leaf_n_log_mean"] - own["sla_log_mean"]
    own["leaf_n_area_log_sd"] = own["sla_log_sd"] / 2
    own["leaf_n_area_mean"] = own["sla_mean"].assign_attrs(units="g m-2")
    new = table(own, "ctsm", ctsm_file(tmp_path / "clm.nc"))["new"].xs("c4_grass", level="pft")
    wanted = expected_mean(own, OWN[13], leaf_n_area=1)
    assert 1 / (new["slatop"] * new["leafcn"]) == pytest.approx(wanted, rel=2e-5)


def test_a_file_that_breaks_a_constraint_is_mended_and_bounds_follow(maps, tmp_path):
    extra = {"lflitcn": 20, "leafcp": 400, "leafcn_obs": 20}
    given = ctsm_file(tmp_path / "elm.nc", extra, "NETCDF4")
    bounds = xr.load_dataset(given)["leafcn_obs"] * xr.DataArray([0.5, 2], dims="two")
    bounds.T.rename("leafcn_obs_flex").to_netcdf(given, mode="a")
    new = xr.load_dataset(written(maps, tmp_path, land_model="elm", parameters=given)[0])
    live = new["leafcn"].values[1:15]
    assert new["lflitcn"].values[1:15].tolist() == live.tolist()
    assert new["leafcn_obs_flex"].values[:, 1:15] == pytest.approx(np.outer([0.5, 2], live), 2e-5)
    notes = table(maps, "elm", given)["note"].xs("c4_grass", level="pft")
    assert (notes["lflitcn"], notes["flnr"]) == ("keeps its ratio to leafcn", "gives vcmax25")


@pytest.mark.parametrize("suffix", ["json", "cdl", "nc"])
def test_every_fates_format_changes_only_leaves(maps, tmp_path, suffix):
    given = fates_file(tmp_path / f"fates.{suffix}")
    assert read_model_file("fates", str(given)).patched({}) == given.read_bytes()
    path = written(maps, tmp_path, land_model="fates", parameters=given)[0]
    arrays = read_model_file("fates", str(path)).container.array
    lma, nitrogen, _, vcmax = np.array([leaf(maps, shares) for shares in HOST_MAP.T[:2]]).T
    expected = np.array([[1e-8] * 3, [*nitrogen / lma / 500, 0.033]])
    assert arrays("fates_stoich_nitr") == pytest.approx(expected, rel=1e-5)
    by_age = np.outer([1, 0.75], [*vcmax, 60])
    assert arrays("fates_leaf_vcmax25top") == pytest.approx(by_age, rel=1e-5)


def test_any_trait_goes_to_any_parameter(maps, data, tmp_path):
    given = data / "land_models" / CLM_FILES[0][1]
    named = {"leaf_long": {"trait": "signed", "factor": -2}, "frootcn": "vcmax25"}
    found = table(maps, "ctsm", given, trait_parameters=named).xs("c4_grass", level="pft")
    weight = cover_of(maps)[13]
    mean, sd = (maps[f"signed_pft_{part}"][13] for part in ("mean", "sd"))
    assert found["new"]["leaf_long"] == pytest.approx(
        -2 * float((weight * mean).sum() / weight.sum()), 1e-5
    )
    high = bisect_quantile(*(each.values.ravel() for each in (weight, mean, sd)), 0.975)
    assert found["lower"]["leaf_long"] == pytest.approx(-2 * high, rel=1e-3)
    assert found["new"]["frootcn"] == pytest.approx(leaf(maps, OWN[13])[3], rel=1e-5)
    assert found["units"]["leaf_long"] == "years"
    for named, message in (
        ({"leaf_short": "sla"}, "has no parameter 'leaf_short'"),
        ({"leaf_long": "age"}, "have no trait 'age'"),
        ({"fnr": "sla"}, "fnr has 1 values, but there are 79 PFTs"),
        ({"pftnum": "sla"}, "does not hold real numbers"),
    ):
        with pytest.raises(InputError, match=message):
            table(maps, "ctsm", given, trait_parameters=named)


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


def test_jules_asks_for_its_pft_order(maps, tmp_path):
    (tmp_path / "alone").mkdir()
    alone = shutil.copy(jules_files(tmp_path), tmp_path / "alone")
    with pytest.raises(InputError, match="order of the PFTs is not known"):
        table(maps, "jules", alone)
    with pytest.raises(InputError, match="has 3 values, but there are 2 PFTs"):
        table(maps, "jules", alone, pft_order="shrub,brd_leaf")
    path = written(maps, tmp_path, land_model="jules", pft_order="shrub,c3_crop,brd_leaf")[0]
    entries, lma = (
        f90nml.read(path)["jules_pftparm"],
        table(maps, "jules", tmp_path)["new"]["lma_io"],
    )
    assert entries["lma_io"] == [lma["shrub"], None, lma["brd_leaf"]]
    _, nitrogen, _, vcmax = leaf(maps, OWN[8:11].sum(axis=0))
    assert (entries["vsl_io"][0], entries["vint_io"][0]) == pytest.approx(
        (vcmax / nitrogen, 0), 2e-5
    )


def test_a_region_weighs_parts_of_cells_across_the_date_line(maps, url, tmp_path):
    given = ctsm_file(tmp_path / "clm.nc")
    row = table(url, "ctsm", given, region="0,30,171,-168").loc["slatop", CTSM_PFTS[1]]
    east = xr.where(abs(maps["lon"]) > 168, 1.0, 0).where(maps["lon"] != 171, 0.5)
    cover = cover_of(maps) * east * ((maps["lat"] > 0) & (maps["lat"] < 30))
    assert 1 / row["new"] == pytest.approx(500 * leaf(maps, OWN[0], cover)[0], 1e-5)
    assert row["area_km2"] == pytest.approx(float(cover[0].sum()), 1e-5)
    onward = maps.assign_coords(lon=maps["lon"] % 360).sortby("lon")
    regional = onward.sel(lat=slice(0, 30), lon=slice(150, 210))
    for part in (regional, regional.isel(lat=slice(None, None, -1)).transpose("lon", ...)):
        again = table(part, "ctsm", given, region="0,30,171,-168").loc["slatop", CTSM_PFTS[1]]
        assert again["new"] == pytest.approx(row["new"], 1e-5)


@pytest.mark.parametrize(("site", "centre"), [("10,358", (9, -3)), ("9,54.3", (9, 51))])
def test_a_site_takes_its_own_or_the_nearest_cell(maps, tmp_path, site, centre):
    found = pft_parameters(
        maps, "ctsm", ctsm_file(tmp_path / "clm.nc"), site=site, max_distance_km=400
    )
    cell = maps.sel(lat=centre[0], lon=centre[1])
    wanted = np.exp(cell["sla_log_mean"] - cell["sla_log_sd"] ** 2 / 2).values / 500
    slatop = found.query("parameter == 'slatop'")[1:15]
    assert slatop["new"].values == pytest.approx(np.where(wanted > 0, wanted, slatop["old"]), 1e-5)
    assert set(slatop["note"][np.isnan(wanted)]) == {"unchanged: no cover here"}


def test_quantiles_are_those_of_each_parameter(maps, tmp_path):
    given = ctsm_file(tmp_path / "clm.nc")
    path = written(maps, tmp_path, land_model="ctsm", parameters=given, quantiles="0.05")[1]
    new, weight = xr.load_dataset(path).isel(pft=4), cover_of(maps)[3].values.ravel()

    def quantile(trait, level):
        parts = (maps[f"{trait}_log_{part}"][3].values.ravel() for part in ("mean", "sd"))
        return np.exp(bisect_quantile(weight, *parts, level))

    assert path.name == "clm_q050.nc"
    assert new["slatop"] == pytest.approx(quantile("sla", 0.05) / 500, rel=3e-5)
    assert new["leafcn"] == pytest.approx(500 / quantile("leaf_n", 0.95), rel=3e-5)
    vcmax = new["flnr"] * 7.16 * 60 / (new["slatop"] * new["leafcn"])
    assert vcmax == pytest.approx(quantile("vcmax25", 0.05), rel=5e-5)


def test_draws_are_whole_leaves_of_the_maps_plants(maps, tmp_path):
    settings = {"land_model": "fates", "parameters": fates_file(tmp_path / "fates.json")}

    def drawn(source, count):
        export = ParameterExport(ExportSettings.checked(**settings, draws=count), source)
        draws = export.quantiles_and_draws(export.sums(source, Runner())[1], 0)
        names = ("fates_leaf_slatop", "fates_stoich_nitr")
        return np.array([[values[name][1] for name in names] for _, values in draws])

    values, rng = drawn(maps, 3000), np.random.default_rng(0)
    weight = (cover_of(maps).values * HOST_MAP[:, 1, None, None]).ravel()
    plants = rng.choice(len(weight), 100_000, p=weight / weight.sum())
    scores = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], len(plants)).T
    sampled = [
        maps[f"{t}_log_mean"].values.ravel()[plants]
        + z * maps[f"{t}_log_sd"].values.ravel()[plants]
        for t, z in zip(("sla", "leaf_n"), scores, strict=True)
    ]
    logs = np.log(values * 500)
    assert logs.mean(axis=0) == pytest.approx(np.mean(sampled, axis=1), abs=0.03)
    assert logs.std(axis=0) == pytest.approx(np.std(sampled, axis=1), rel=0.04)
    assert np.corrcoef(logs.T)[0, 1] == pytest.approx(np.corrcoef(sampled)[0, 1], abs=0.03)
    nitrogen = leaf(maps, HOST_MAP[:, 1])[1]
    assert (values[:, 1] / values[:, 0]).mean() == pytest.approx(nitrogen, rel=0.02)
    assert drawn(maps.chunk(lat=17, lon=40), 1)[0] == pytest.approx(values[0], rel=2e-5)


def test_each_member_and_draw_gets_a_file_and_rows_in_a_table(export, maps, tmp_path):
    given, ensemble = ctsm_file(tmp_path / "clm.nc"), save_ensemble(maps, tmp_path, older=True)
    before, own = given.read_bytes(), maps.drop_vars([n for n in maps if "vcmax" in n])
    own.attrs["traits"] = ["sla", "leaf_n", "leaf_p"]
    settings = {"land_model": "ctsm", "parameters": given, "ensemble": ensemble}
    with pytest.raises(InputError, match="it has no vcmax25 for each PFT"):
        export(**settings)
    with pytest.raises(InputError, match="give `maps` as well"):
        export(**settings, maps=None)
    with pytest.raises(InputError, match="cells or PFTs are not those of `maps`"):
        export(**settings, maps=save_maps(made_maps(30), tmp_path / "coarse"))
    folder = export(**settings, maps=save_maps(own, tmp_path), draws=2, region="0,60,-180,180")
    assert given.read_bytes() == before
    cover = cover_of(maps)[3].sel(lat=slice(0, 60))
    lma, nitrogen = (
        float((cover * np.exp(logs[3] - maps["sla_log_mean"][3])).sum() / cover.sum())
        for logs in (0 * maps["sla_log_mean"], maps["leaf_n_log_mean"])
    )
    members = pd.read_csv(folder / "members.csv")
    assert sorted(f"members/{p.name}" for p in folder.glob("members/*")) == [
        *members["file"].unique()
    ]
    for number in range(3):
        new = xr.load_dataset(folder / "members" / f"clm_member{number:04d}.nc").isel(pft=4)
        assert new["slatop"] == pytest.approx(np.exp(number / 10) / lma / 500, rel=1e-5)
        assert new["leafcn"] == pytest.approx(500 * lma / nitrogen, rel=1e-5)
    for rows in (members, pd.read_csv(folder / "ensemble.csv")):
        last = rows.iloc[-1]
        assert (last["parameter"], last["pft"]) == ("lflitcn", "c4_grass")
        assert xr.load_dataset(folder / last["file"])["lflitcn"][14] == last["value"]
    assert "latitude 0 to 60" in json.loads((folder / "export.json").read_text())["place"]


def test_the_function_takes_an_ensemble(maps, tmp_path):
    ensemble = leafscape.open(save_ensemble(maps, tmp_path)).isel(member=slice(1, None))
    found = pft_parameters(ensemble, "jules", pft_order="c4_grass").query("parameter == 'lma_io'")
    cover = cover_of(maps)[13]
    lma = float((cover * np.exp(-maps["sla_log_mean"][13])).sum() / cover.sum())
    assert found["member"].tolist() == [1, 2]
    assert found["value"].values == pytest.approx(lma * np.exp([-0.1, -0.2]), rel=1e-5)


def test_memory_does_not_grow_with_the_members(maps, tmp_path):
    settings, peaks = ExportSettings.checked(land_model="jules", pft_order="shrub"), []
    for members in (4, 4, 24):  # the first run also imports
        url = save_ensemble(
            maps.isel(lat=slice(25), lon=slice(25)), tmp_path / str(len(peaks)), members
        )
        ensemble = open_store(url, "ensemble")
        export, stored = ParameterExport(settings, ensemble), Stored.of(ensemble)
        stored.open()
        tracemalloc.start()
        export.member_sums(stored, Runner())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_own_pfts_are_paired_by_name_by_life_form_or_by_the_user(tmp_path):
    own = made_maps(15, traits=("sla", "leaf_n"), names=["Woody", "herbs"])
    given = fates_file(tmp_path / "fates.json")
    with pytest.raises(InputError, match="none of its PFTs matches"):
        table(own, "fates", given)
    with pytest.raises(InputError, match="impossible leaves"):
        written(own, tmp_path, land_model="fates", parameters=given, draws=2)
    with pytest.raises(InputError, match="only land_model_export takes it"):
        table(own, "fates", given, draws=2)
    found = table(own, "fates", given, pft_map={"others": "woody"})
    wanted = 1 / expected_mean(own, [1, 0], sla=-1) / 500
    assert found["new"]["fates_leaf_slatop"].values == pytest.approx([0.005, wanted, 0.03], 1e-5)
    assert set(found["note"]["fates_stoich_phos"]) == {"unchanged: the maps have no leaf_p"}
    own = own.assign_coords(pft_name=("pft", ["evergreen shrubs", "trees"]))
    paired = table(own, "ctsm", ctsm_file(tmp_path / "clm.nc"))["mapped_pfts"]["slatop"]
    assert paired[paired != ""].to_dict() == {"broadleaf_evergreen_shrub": "evergreen shrubs"}


def test_maps_in_other_units_are_refused(maps):
    own = maps.assign(vcmax25_mean=maps["vcmax25_mean"].assign_attrs(units="nmol g-1 s-1"))
    export = ParameterExport(ExportSettings.checked(land_model="jules", pft_order="shrub"), own)
    assert "does not set the model's Vcmax" in export.cautions[0]
    own["sla_mean"] = own["sla_mean"].assign_attrs(units="cm2 g-1")
    with pytest.raises(InputError, match="need it lognormal in 'm2 kg-1'"):
        table(own, "jules", pft_order="shrub")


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
        ({"region": "30,10,0,10"}, "south below north"),
        ({"maps": None}, "maps: is required"),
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
