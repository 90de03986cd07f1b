"""Gridded exports: conservation, and what other people's programs make of the files."""

import os
import re
import shutil
import subprocess

import netCDF4
import numpy as np
import pytest
import rasterio
import xarray as xr
from land_model_samples import surface_data
from made_maps import bisect_quantile, cell_areas, made_maps, save_maps

from fuzzing import assert_survives_damage
from leafscape.errors import InputError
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
        "uneven": {"resolution": "5,10"},
        "model": {"grid": surface_data(folder / "fv.nc", *model)},
        "unstructured": {"grid": surface_data(folder / "se.nc", *spiral(300))},
    }
    return {name: export(**settings) / "traits.nc" for name, settings in grids.items()}


def cdo(*arguments):
    if not shutil.which("cdo"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs cdo")
    command = ["cdo", "-s", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


@pytest.mark.parametrize("grid", ["native", "coarse", "uneven", "model", "unstructured"])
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


@pytest.mark.parametrize("grid", ["coarse", "model", "unstructured"])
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


def test_a_model_grid_keeps_its_own_centres(exported):
    new = xr.load_dataset(exported["model"])
    assert new["lat"].values.tolist() == MODEL_LAT.tolist()
    assert new["lon"].values.tolist() == MODEL_LON.tolist()
    assert "leafscape" in new.attrs["acknowledgement"]
    assert "maps.zarr" in new.attrs["input_checksums"]


@pytest.mark.parametrize(
    ("lat", "lon", "centres"), [([9.0], [357.0], [-3]), ([15.0, 9.0], [351.0, 357, 3], [-9, -3, 3])]
)
def test_a_point_and_a_region_across_the_prime_meridian(export, maps, tmp_path, lat, lon, centres):
    grid = surface_data(tmp_path / "region.nc", *np.meshgrid(lat, lon, indexing="ij"))
    new = xr.load_dataset(export(grid=grid) / "traits.nc")
    np.testing.assert_allclose(new["sla_sd"], maps["sla_sd"].sel(lat=lat, lon=centres), rtol=1e-5)
    assert new.indexes["lon"].is_monotonic_increasing


def test_geotiffs_are_cloud_optimised_and_cropped_to_the_region(export, maps):
    folder = export(land_model="geotiff", region="0,30,168,-168") / "geotiff"
    with rasterio.open(folder / "sla_mean.tif") as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (raster.crs.to_epsg(), raster.units) == (4326, ("m2 kg-1",))
        assert tuple(raster.bounds) == (168, 0, 192, 30)
        assert "leafscape" in raster.tags()["acknowledgement"]
        found = next(raster.sample([(183, 27)]))[0]
    assert found == pytest.approx(float(maps["sla_mean"].sel(lat=27, lon=-177)))
    with rasterio.open(folder / "sla_pft_sd.tif") as raster:
        assert raster.descriptions == ("tree", "shrub", "grass")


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


def test_damaged_surface_data(tmp_path):
    centres = np.meshgrid(MODEL_LAT[:3], MODEL_LON[:4], indexing="ij")
    assert_survives_damage(read_model_grid, surface_data(tmp_path / "fv.nc", *centres))
