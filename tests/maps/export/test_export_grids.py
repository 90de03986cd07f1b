"""Gridded exports: conservation, and what other people's programs make of the files."""

import os
import re
import shutil
import subprocess

import dask
import netCDF4
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from land_model_samples import (
    CTSM_PFTS,
    boxes,
    cover_of,
    ctsm_file,
    cubed_sphere,
    domain_file,
    esmf_file,
    plant_mean,
    rich_maps,
    save_ensemble,
    scrip_file,
    surface_data,
)
from made_maps import bisect_quantile, cell_areas, made_maps, save_maps

from fuzzing import assert_survives_damage
from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.maps.export.gridded_export import regrid
from leafscape.maps.export.model_grids import read_model_grid

TRAITS = ("sla", "signed")
# Like CTSM's finite-volume grids: half cells at the poles, and a centre on the prime meridian.
MODEL_LAT, MODEL_LON = np.linspace(-90, 90, 20), np.arange(0, 360, 15.0)


def spiral(count):
    """Evenly spread centres, in no rows or columns."""
    turn = np.arange(count) + 0.5
    return np.degrees(np.arcsin(1 - 2 * turn / count)), turn * 137.50776 % 360


@pytest.fixture(scope="module")
def maps():
    return made_maps(traits=TRAITS, names=["tree", "shrub", "grass"])


@pytest.fixture(scope="module")
def export(run_step, maps, tmp_path_factory):
    url = save_maps(maps, tmp_path_factory.mktemp("maps"), tile=25)
    usual = {"maps": url, "land_model": "netcdf"}
    return lambda **settings: run_step("land_model_export", **usual | settings)


@pytest.fixture(scope="module")
def exported(export, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grids")
    model = np.meshgrid(MODEL_LAT, MODEL_LON, indexing="ij")
    grids = {
        "native": {},
        "coarse": {"resolution": 18, "first_longitude": 0},
        "model": {"grid": surface_data(folder / "fv.nc", *model)},
        "unstructured": {"grid": surface_data(folder / "se.nc", *spiral(300))},
        "mesh": {
            "grid": esmf_file(folder / "mesh.nc", *cubed_sphere(6)),
            "land_model": "jules,netcdf",
            "pft_order": "shrub,c3_crop",
            "creator": "A group",
        },
    }
    return {name: export(**settings) / "traits.nc" for name, settings in grids.items()}


def cdo(*arguments):
    if not shutil.which("cdo"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs cdo")
    command = ["cdo", "-s", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


@pytest.mark.parametrize("grid", ["native", "coarse", "model", "unstructured", "mesh"])
def test_regridding_conserves_the_mean_and_second_moment(exported, maps, grid):
    new = xr.load_dataset(exported[grid])
    assert float(new["cell_area"].sum()) == pytest.approx(4 * np.pi * 6371**2, rel=1e-6)
    area, new_area = cell_areas(maps), new["cell_area"].astype(float)
    for trait in TRAITS:
        totals = [
            [
                float((weight * moment).sum())
                for moment in (mean, mean**2 + each[f"{trait}_sd"] ** 2)
            ]
            for each, weight in ((maps, area), (new, new_area * new["mapped_fraction"]))
            for mean in [each[f"{trait}_mean"]]
        ]
        assert totals[1] == pytest.approx(totals[0], rel=1e-6)
    cover = area * maps["vegetated_fraction"] * maps["pft_fraction"]
    new_cover = new_area * new["vegetated_fraction"] * new["pft_fraction"]
    second = cover * np.exp(2 * maps["sla_log_mean"] + 2 * maps["sla_log_sd"] ** 2)
    new_second = new_cover * (new["sla_pft_mean"] ** 2 + new["sla_pft_sd"] ** 2)
    assert new_second.sum(new_area.dims).values == pytest.approx(second.sum(area.dims).values, 1e-6)


def test_the_maps_own_grid_changes_nothing(exported, maps):
    new = xr.load_dataset(exported["native"])
    for name in ("sla_mean", "sla_sd", "signed_pft_sd", "pft_fraction", "sla_sd_reduction"):
        np.testing.assert_allclose(new[name], maps[name], rtol=1e-5)
    np.testing.assert_allclose(new["sla_q950"], maps["sla_quantile"][2], rtol=1e-5)
    assert new["pft_name"].values.astype(str).tolist() == ["tree", "shrub", "grass"]


def test_quantiles_are_those_of_the_mixture(exported, maps):
    new = xr.load_dataset(exported["coarse"]).sel(lat=27, lon=351)
    cells = maps.sel(lat=slice(18, 36), lon=slice(-18, 0))
    weights = (cells["pft_fraction"] * cell_areas(cells)).values.ravel()
    for trait, scale, natural in (("sla", "log", np.exp), ("signed", "pft", float)):
        parts = (cells[f"{trait}_{scale}_{name}"].values.ravel() for name in ("mean", "sd"))
        wanted = natural(bisect_quantile(weights, *parts, 0.05))
        assert float(new[f"{trait}_q050"]) == pytest.approx(wanted, rel=2e-4)


@pytest.mark.parametrize("grid", ["model", "mesh"])
def test_the_compliance_checker_passes_it(exported, grid, tmp_path):
    from compliance_checker.runner import CheckSuite, ComplianceChecker

    CheckSuite.load_all_available_checkers()
    verdict = tmp_path / "verdict.txt"
    passed, crashed = ComplianceChecker.run_checker(
        str(exported[grid]), ["cf:1.8"], 0, "strict", output_filename=str(verdict)
    )
    assert passed and not crashed, verdict.read_text()


@pytest.mark.parametrize(
    ("grid", "wanted"),
    [
        ("coarse", {"gridtype": "lonlat", "xsize": "20", "ysize": "10", "xfirst": "9"}),
        ("model", {"gridtype": "lonlat", "xsize": "24", "ysize": "20", "yfirst": "-90"}),
        ("unstructured", {"gridtype": "unstructured", "gridsize": "300"}),
    ],
)
def test_cdo_reads_the_grid_and_every_layer(exported, grid, wanted):
    described = re.findall(r"^(\w+) += (\S+)", cdo("griddes", exported[grid]), re.MULTILINE)
    assert {key: value for key, value in described if key in wanted} == wanted
    assert [key for key, _ in described].count("gridtype") == 1
    with xr.open_dataset(exported[grid]) as file:
        layers = {name for name, layer in file.data_vars.items() if layer.dtype == "float32"}
    assert set(cdo("showname", exported[grid]).split()) == layers


def test_means_equal_those_of_cdo_remapcon(exported, tmp_path):
    remapped = tmp_path / "remapped.nc"
    cdo(f"remapcon,{exported['model']}", "-selname,sla_mean", exported["native"], remapped)
    ours, theirs = (xr.load_dataset(path)["sla_mean"] for path in (exported["model"], remapped))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_means_on_a_mesh_equal_those_of_cdo_remapcon(exported, tmp_path):
    remapped, grid = tmp_path / "remapped.nc", scrip_file(tmp_path / "scrip.nc", *cubed_sphere(6))
    cdo(f"remapcon,{grid}", "-selname,sla_mean", exported["native"], remapped)
    ours, theirs = (xr.load_dataset(path)["sla_mean"] for path in (exported["mesh"], remapped))
    np.testing.assert_allclose(ours, theirs, rtol=2e-4)


def test_gridded_files_carry_what_an_archive_asks_for(exported):
    attrs = xr.load_dataset(exported["mesh"]).attrs
    wanted = {"title", "summary", "keywords", "license", "date_created", "geospatial_lon_units"}
    assert wanted <= attrs.keys()
    assert (attrs["Conventions"], attrs["creator_name"]) == ("CF-1.8, ACDD-1.3", "A group")
    assert -90 < attrs["geospatial_lat_min"] < -70


def test_a_model_grid_keeps_its_own_centres(exported):
    new = xr.load_dataset(exported["model"])
    assert new["lat"].values.tolist() == MODEL_LAT.tolist()
    assert new["lon"].values.tolist() == MODEL_LON.tolist()
    assert "leafscape" in new.attrs["acknowledgement"]
    assert "maps.zarr" in new.attrs["input_checksums"]


@pytest.mark.parametrize(
    ("lat", "lon", "centres"), [([9.0], [357.0], [-3]), ([15.0, 9.0], [351.0, 357, 3], [-9, -3, 3])]
)
def test_a_point_and_a_region_across_the_prime_meridian(maps, tmp_path, lat, lon, centres):
    grid = surface_data(tmp_path / "region.nc", *np.meshgrid(lat, lon, indexing="ij"))
    new = regrid(maps, grid)
    np.testing.assert_allclose(new["sla_sd"], maps["sla_sd"].sel(lat=lat, lon=centres), rtol=1e-5)
    assert new.indexes["lon"].is_monotonic_increasing


def test_the_function_is_lazy_and_gives_the_files_values(exported, maps):
    def refuse(*_, **__):
        raise AssertionError("computed too soon")

    chunked = maps.chunk(lat=20, lon=35).assign_coords(pft_name=maps["pft_name"])
    with dask.config.set(scheduler=refuse):
        new = regrid(chunked, resolution=18, first_longitude=0)
    file, new = xr.load_dataset(exported["coarse"]), new.compute()
    assert set(new) == set(file) - {"lat_bounds", "lon_bounds", "pft_name"}
    for name in new:
        np.testing.assert_allclose(new[name], file[name], rtol=1e-4, atol=1e-5)
    assert new["sla_pft_mean"].sel(pft="shrub").dims == ("lat", "lon")


@pytest.mark.parametrize(
    "write",
    [
        scrip_file,
        lambda *given: scrip_file(*given, units="radians"),
        lambda *given: esmf_file(*given, start_index=0, flat=True),
        lambda *given: esmf_file(*given, centres=False),
        lambda *given: domain_file(*given, shape=(1, 54)),
        lambda *given: domain_file(*given, shape=(18, 3)),
    ],
)
def test_each_format_gives_the_same_cells(write, tmp_path):
    found, wanted = (
        read_model_grid(str(each(tmp_path / name, *cubed_sphere(3)))).cells
        for each, name in ((write, "own.nc"), (esmf_file, "usual.nc"))
    )
    assert found.lat.ravel() == pytest.approx(wanted.lat)
    assert found.cell_areas().ravel() == pytest.approx(wanted.cell_areas())
    assert wanted.cell_areas().sum() == pytest.approx(4 * np.pi * 6371**2)


def test_rectangular_cells_take_their_own_corners(tmp_path):
    lat, lon = [0, 1, 11, 12], [355, 359, 361, 380]
    north, east = boxes(lat, lon)
    for path in (
        scrip_file(tmp_path / "scrip.nc", north, east % 360, shape=(3, 3)),
        domain_file(tmp_path / "domain.nc", north, east % 360, shape=(3, 3)),
    ):
        areas = read_model_grid(str(path)).cells.cell_areas()
        wanted = np.outer(np.diff(np.sin(np.radians(lat))), np.radians(np.diff(lon))) * 6371**2
        assert areas == pytest.approx(wanted)
    file = xr.Dataset(
        coords={"lat": ("lat", [5], {"bounds": "y"}), "lon": ("lon", [9], {"bounds": "x"})}
    )
    file.assign(y=(("lat", "two"), [[4, 7]]), x=(("lon", "two"), [[8, 13]])).to_netcdf(
        tmp_path / "cf.nc"
    )
    assert read_model_grid(str(tmp_path / "cf.nc")).cells.box == (4, 7, 8, 13)


@pytest.mark.parametrize(
    ("name", "shape", "side"),
    [
        ("surfdata_1x1_brazil*", (1, 1), 2),
        ("domain.lnd.1x1pt-brazil*", (1, 1), 2),
        ("topounit*", (1,), 0.5),
        ("domain_82x1.nc", (82,), 1),  # its corners are written in another order than it declares
        ("surfdata_82x1.nc", (82,), 2.18),
    ],
)
def test_real_grids_have_their_files_sizes_and_a_value_in_every_cell(data, rich, name, shape, side):
    path = next(data.glob(f"land_models/surface/{name}"))
    cells = read_model_grid(str(path)).cells
    assert cells.shape == shape
    for bounds in (cells.lat_bounds, cells.lon_bounds):
        assert np.median(np.ptp(bounds, axis=-1)) == pytest.approx(side, rel=5e-3)
    given = data / "land_models" / "elm" / "clm_params_c180524.nc"
    field = regrid(rich, path, land_model="elm", parameters=given)["leafcp"].compute()
    assert field.shape == (25, *[12] * name.startswith("topo"), *shape)
    assert (field > 0).all()


@pytest.fixture(scope="module")
def rich():
    return rich_maps()


def test_fields_hold_each_pfts_leaf_where_it_is_and_where_it_is_not(rich, tmp_path):
    given = ctsm_file(tmp_path / "clm.nc")
    new = regrid(rich, land_model="ctsm", parameters=given).compute()
    assert new["model_pft"].values.tolist() == CTSM_PFTS
    own, present = new.isel(model_pft=slice(1, 15)), (rich["pft_fraction"] > 0).values
    land = rich["sla_potential_log_mean"].notnull().values
    assert (own["filled"].values == np.select([present, land], [0, 1], 2)).all()
    found = 1 / (500 * own["slatop"]), 1 / (own["slatop"] * own["leafcn"])
    found += (found[1] * own["flnr"] * 7.16 * 60,)
    for field, powers in zip(
        found, ({"sla": -1}, {"leaf_n": 1, "sla": -1}, {"vcmax25": 1}), strict=True
    ):
        wanted = np.where(present, plant_mean(rich, **powers), plant_mean(rich, True, **powers))
        np.testing.assert_allclose(field.values[land], wanted[land], rtol=1e-5)
    np.testing.assert_allclose(own["lflitcn"] / own["leafcn"], 70 / 30, rtol=1e-5)
    assert (
        own["slatop"].sel(lat=9, lon=57).values.tolist()
        == own["slatop"].sel(lat=9, lon=51).values.tolist()
    )
    crop = new.sel(model_pft="c3_crop")
    np.testing.assert_allclose(crop["leafcn"], xr.load_dataset(given)["leafcn"].values[15])
    assert (crop["filled"] == 3).all()
    assert (new["slatop"].attrs["units"], new["slatop"].attrs["model_units"]) == ("m2 g-1", "m2/gC")


def test_a_coarse_cell_holds_the_mean_leaf_and_older_maps_borrow_the_nearest(rich, tmp_path):
    older = rich.drop_vars([name for name in rich if "potential" in name])
    settings = {"land_model": "ctsm", "parameters": ctsm_file(tmp_path / "clm.nc")}
    coarse = regrid(older, resolution=18, **settings).sel(lat=27, lon=-9).isel(model_pft=1)
    cells = {"pft": 1, "lat": slice(18, 36), "lon": slice(-18, 0)}
    cover, nitrogen = cover_of(rich).sel(cells), plant_mean(rich, leaf_n=1, sla=-1).sel(cells)
    wanted = float((cover * nitrogen).sum() / cover.sum())
    assert float(1 / (coarse["slatop"] * coarse["leafcn"])) == pytest.approx(wanted, rel=1e-5)
    new = regrid(older, **settings)[["slatop", "filled"]].sel(model_pft="c4_grass").compute()
    present = (rich["pft_fraction"][13] > 0).values
    assert (new["filled"].values == np.where(present, 0, 2)).all()
    assert np.isin(new["slatop"].values[~present], new["slatop"].values[present]).all()


def test_regional_maps_across_the_date_line(rich, tmp_path):
    onward = rich.assign_coords(lon=rich["lon"] % 360).sortby("lon")
    regional = onward.sel(lat=slice(0, 30), lon=slice(168, 204))
    np.testing.assert_allclose(regrid(regional)["sla_sd"], regional["sla_sd"], rtol=1e-5)
    edge = regrid(regional, resolution="10,8").sel(lat=5, lon=168)
    assert float(edge["mapped_fraction"]) == pytest.approx(0.5)
    given = ctsm_file(tmp_path / "clm.nc")
    mesh = esmf_file(tmp_path / "mesh.nc", *boxes(*Grid.at(6).edges()))
    new, whole = (
        regrid(each, mesh, land_model="ctsm", parameters=given)[["slatop", "filled"]].compute()
        for each in (regional, rich)
    )
    inside = (new["filled"][1] < 3).values
    assert inside.sum() == 30
    np.testing.assert_allclose(new["slatop"][:, inside], whole["slatop"][:, inside], rtol=1e-6)
    np.testing.assert_allclose(new["slatop"][1, ~inside], 0.01)
    with pytest.raises(InputError, match="none of its cells lies within the maps"):
        regrid(regional, region=(0, 10, 0, 10))


def test_each_member_gets_a_gridded_file(run_step, rich, tmp_path):
    settings = {"ensemble": save_ensemble(rich, tmp_path), "region": "0,30,-30,30"}
    folder = run_step("land_model_export", **settings, land_model="netcdf")
    table = pd.read_csv(folder / "members.csv").query("parameter == 'sla_mean'")
    wanted = rich["sla_mean"].sel(lat=slice(0, 30), lon=slice(-30, 30))
    for row in table.itertuples():
        new = xr.load_dataset(folder / row.file)["sla_mean"]
        np.testing.assert_allclose(new, wanted * np.exp(row.member / 10), rtol=1e-5)
        assert row.value == pytest.approx(float(new.weighted(cell_areas(rich)).mean()), rel=1e-5)
    assert len(table) == 3

    given, grid = ctsm_file(tmp_path / "clm.nc"), esmf_file(tmp_path / "m.nc", *cubed_sphere(4))
    folder = run_step(
        "land_model_export", **settings, land_model="ctsm,netcdf", parameters=given, grid=grid
    )
    first, _, last = map(xr.load_dataset, sorted(folder.glob("members/gridded/*.nc")))
    assert set(np.unique(last["filled"])) == {0, 1, 2, 3}
    np.testing.assert_allclose((last["slatop"] / first["slatop"])[1:15], np.exp(0.2), rtol=1e-5)
    np.testing.assert_allclose(last["leafcn"], first["leafcn"], rtol=1e-5)
    lma = [1 / xr.load_dataset(path)["slatop"].values[1] for path in folder.glob("members/*.nc")]
    assert 1 / xr.load_dataset(folder / "clm.nc")["slatop"].values[1] == pytest.approx(
        np.mean(lma), 1e-5
    )


def test_geotiffs_are_cloud_optimised_and_cropped_to_the_region(export, maps):
    folder = export(land_model="geotiff,jules", pft_order="c3_crop,shrub", region="0,30,168,-168")
    folder /= "geotiff"
    with rasterio.open(folder / "sla_mean.tif") as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (raster.crs.to_epsg(), raster.units) == (4326, ("m2 kg-1",))
        assert tuple(raster.bounds) == (168, 0, 192, 30)
        assert "leafscape" in raster.tags()["acknowledgement"]
        found = next(raster.sample([(183, 27)]))[0]
    assert found == pytest.approx(float(maps["sla_mean"].sel(lat=27, lon=-177)))
    with rasterio.open(folder / "sla_pft_sd.tif") as raster:
        assert raster.descriptions == ("tree", "shrub", "grass")
    with rasterio.open(folder / "lma_io.tif") as raster:
        assert (raster.descriptions, raster.units[1]) == (("c3_crop", "shrub"), "kg/m2")
        assert (raster.read(2) > 0).all()


def test_gridding_machine_layout(run_step, tmp_path):
    maps = made_maps(30, traits=("leaf_n",), names=["tree"])
    settings = {"maps": save_maps(maps, tmp_path), "land_model": "GriddingMachine"}
    with pytest.raises(InputError, match="1/n degree"):
        run_step("land_model_export", **settings)
    folder = run_step("land_model_export", **settings, resolution=1, reference={"year": 2030})
    with netCDF4.Dataset(folder / "gridding_machine" / "LNC_LEAFSCAPE_1X_1Y_V1.nc") as file:
        file.set_auto_mask(False)
        assert set(file.variables) == {"lon", "lat", "data", "std"}
        assert (file["lon"][0], file["lat"][0], file["lat"][-1]) == (-179.5, -89.5, 89.5)
        for name, layer in (("data", "leaf_n_mean"), ("std", "leaf_n_sd")):
            np.testing.assert_allclose(file[name][::30, ::30], maps[layer], rtol=1e-5)
            wanted = {"longname", "about", "authors", "title", "journal", "doi", "change1"}
            assert wanted <= set(file[name].ncattrs())
            assert (file[name].unit, file[name].year) == ("mg g-1", "2030")


def test_grids_that_cannot_be_used_are_explained(export, tmp_path):
    with pytest.raises(InputError, match="do not fill 180 evenly"):
        export(resolution="1.9,2.5")
    swapped = surface_data(tmp_path / "swapped.nc", *spiral(10)[::-1])
    with pytest.raises(InputError, match="out of range"):
        export(grid=swapped)


def test_corners_that_belong_to_other_cells_are_refused(tmp_path):
    path = scrip_file(tmp_path / "scrip.nc", *cubed_sphere(4))
    with netCDF4.Dataset(path, "a") as file:
        file["grid_corner_lon"][:] += 90
    with pytest.raises(InputError, match="do not surround their centres"):
        read_model_grid(str(path))


def test_damaged_grid_files(tmp_path):
    for write in (scrip_file, esmf_file):
        assert_survives_damage(read_model_grid, write(tmp_path / "mesh.nc", *cubed_sphere(2)), 40)
    centres = np.meshgrid(MODEL_LAT[:3], MODEL_LON[:4], indexing="ij")
    assert_survives_damage(read_model_grid, surface_data(tmp_path / "fv.nc", *centres))
