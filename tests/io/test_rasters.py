import fsspec
import numpy as np
import pyproj
import pytest
import rasterio
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from input_samples import gridded, pattern, write_geotiff

from fuzzing import assert_survives_damage
from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.geo.raster_grid import Raster
from leafscape.io.rasters import open_raster


def save(array, path):
    if path.suffix == ".tif":
        return write_geotiff(path, array)
    if path.suffix == ".nc":
        array.rename(lat="latitude", lon="longitude").T.expand_dims("time").to_netcdf(path)
    else:
        array.to_zarr(path, consolidated=False)
    return str(path)


def read_all(url):
    with open_raster(url) as raster:
        return raster.regrid(*Grid.at(30).edges())


@pytest.mark.parametrize("suffix", ["nc", "tif", "zarr"])
@pytest.mark.parametrize(("west", "north_first"), [(-180, True), (0, False), (0, True)])
def test_every_orientation_reads_alike(tmp_path, suffix, west, north_first):
    url = save(gridded(west=west, north_first=north_first), tmp_path / f"a.{suffix}")
    with open_raster(url) as raster:
        np.testing.assert_allclose(raster.lon, Grid.at(2).lon)
        np.testing.assert_allclose(raster.read()[0], gridded().values, atol=1e-5)
        sampled = raster.sample(np.array([11.2, -89.9]), np.array([350.5, -179.5]))[:, 0]
    np.testing.assert_allclose(sampled, pattern([11, -89], [-9, -179]).diagonal(), atol=1e-5)


@pytest.mark.parametrize("suffix", ["nc", "tif"])
def test_files_open_from_other_file_systems(tmp_path, suffix):
    url = save(gridded(10), tmp_path / f"a.{suffix}")
    fsspec.filesystem("memory").put_file(url, f"/rasters/a.{suffix}")
    np.testing.assert_array_equal(read_all(f"memory://rasters/a.{suffix}"), read_all(url))


@pytest.mark.parametrize("suffix", ["nc", "tif", "zarr"])
def test_paths_may_look_like_patterns_or_chained_urls(tmp_path, suffix):
    (plain := tmp_path / "plain").mkdir()
    expected = read_all(save(gridded(30), plain / f"a.{suffix}"))
    odd = plain.rename(tmp_path / "run::2 [a,b]!?#")
    np.testing.assert_array_equal(read_all(str(odd / f"a.{suffix}")), expected)


@given(st.floats(-90, 80), st.floats(-180, 180), st.floats(0.1, 350), st.sampled_from([0.3, 2, 15]))
def test_a_regional_grid_is_the_part_of_the_globe_that_covers_its_box(south, west, width, step):
    globe = Grid.at(step)
    grid = Grid.at(step, region=(south, south + 10, west, (west + width + 180) % 360 - 180))
    row, column = globe.locate(grid.lat, grid.lon)
    np.testing.assert_allclose(globe.lat[row], grid.lat)
    np.testing.assert_allclose(np.cos(np.radians(globe.lon[column] - grid.lon)), 1)
    corners = np.array([south, south + 10]), np.array([west, west + width])
    assert (np.array(grid.locate(*corners)) >= 0).all()
    assert grid.is_global or grid.box.width < width + 2 * step + 1e-6 or grid.box.width == 360
    shared = grid.overlaps((slice(None), slice(None)), globe).sum(axis=1)
    np.testing.assert_allclose(shared, grid.cell_areas().ravel(), rtol=1e-6)


@given(st.integers(2, 40), st.integers(1, 40), st.floats(-180, 180))
def test_regridding_conserves_the_area_mean(rows, target_rows, shift):
    source, target = (Grid.regular(n, 2 * n) for n in (rows, target_rows))
    values = np.random.default_rng(rows).random(source.shape)
    result = Raster.of_array(values, source.lat, source.lon + shift).regrid(*target.edges())[0]
    before, after = (
        np.diff(np.sin(np.radians(grid.edges()[0]))) @ layer.mean(axis=1)
        for grid, layer in ((source, values), (target, result))
    )
    assert after == pytest.approx(before, rel=2e-3)


def test_refining_interpolates_linearly():
    coarse, fine = gridded(10), Grid.at(2)
    raster = Raster.of_array(coarse.values, coarse.lat, coarse.lon)
    expected = coarse.interp(lat=fine.lat[20:70], lon=fine.lon[3:-3])
    result = raster.regrid(*fine.edges(), smooth=True)[0, 20:70, 3:-3]
    np.testing.assert_allclose(result, expected, atol=0.03)


def test_a_repeated_meridian_and_a_region_across_the_date_line():
    lon = np.arange(0, 361, 30.0)
    whole = Raster.of_array(pattern([0, 10], lon), [0, 10], lon)
    assert len(whole.lon) == 12
    assert np.isfinite(whole.sample(np.zeros(3), np.array([179.9, -180, 359.0]))).all()
    lon = np.array([171, 173, 175, 177, 179, 181, 183.0])
    region = Raster.of_array(pattern([0, 2], lon), [0, 2], lon)
    found = region.sample(np.zeros(4), np.array([170.1, -176.1, -175.9, 0]))[:, 0]
    np.testing.assert_allclose(found, [*pattern([0], [171, 183])[0], np.nan, np.nan], rtol=1e-6)


def test_the_nearest_cell_is_found_within_the_distance_and_across_the_date_line():
    grid = Grid.at(1)
    values = np.full(grid.shape, np.nan)
    values[90, 0] = 7  # from the equator and 180 W
    raster = Raster.of_array(values, grid.lat, grid.lon)
    row, column, km = raster.nearest(np.full(3, 0.5), np.array([-179.5, 179.7, 179.4]), 50)
    assert row.tolist() == [90, 90, -1] and column.tolist() == [0, 0, -1]
    assert km[:2] == pytest.approx([0, 0.3 * 111.19], abs=0.05)


def test_gaps_scales_and_projections_of_geotiffs(tmp_path):
    stored = gridded(10).copy(data=np.full((18, 36), 250, np.int16))
    stored[0, :2] = [-1, -9999]
    url = write_geotiff(tmp_path / "a.tif", stored, nodata=-1)
    with rasterio.open(url, "r+") as image:
        image.scales, image.offsets = [0.1], [-5]
    with open_raster(url) as raster:
        np.testing.assert_allclose(raster.read()[0, 0, :3], [np.nan, np.nan, 20])

    x, y = np.arange(4e5, 6e5, 2e3), np.arange(5.4e6, 5.2e6, -2e3)
    lon, lat = pyproj.Proj("EPSG:32632")(*np.meshgrid(x, y), inverse=True)
    utm = xr.DataArray(lat + lon, {"lat": y, "lon": x})
    with open_raster(write_geotiff(tmp_path / "utm.tif", utm, crs="EPSG:32632")) as raster:
        assert raster.sample(np.array([48.0]), np.array([9.2]))[0, 0] == pytest.approx(
            57.2, abs=0.05
        )


def test_values_outside_the_valid_range_and_usual_codes_are_gaps(tmp_path):
    field = gridded()
    known = field < 8
    packed = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -30000}
    grids = xr.Dataset(
        {
            "coded": field.where(known, -999.9),
            "ranged": field.where(known, 255).assign_attrs(valid_max=100.0),
            "packed": field.where(known, 250).assign_attrs(valid_range=np.int16([-2000, 2000])),
        }
    )
    grids.to_netcdf(tmp_path / "grids.nc", encoding={"packed": packed})
    for name in grids:
        with open_raster(str(tmp_path / "grids.nc"), name) as raster:
            np.testing.assert_allclose(raster.read()[0], field.where(known), atol=0.01)


@pytest.mark.parametrize("attrs", [{}, {"units": "km"}])
def test_row_numbers_and_kilometres_do_not_pass_for_degrees(tmp_path, attrs):
    axes = {name: (name, np.arange(40) * (1.5 if attrs else 1), attrs) for name in "yx"}
    xr.Dataset({"height": (("y", "x"), np.ones((40, 40)))}, axes).to_netcdf(tmp_path / "grid.nc")
    with (
        pytest.raises(InputError, match="no latitude in degrees"),
        open_raster(str(tmp_path / "grid.nc")),
    ):
        pass


def test_unclear_files_are_refused(tmp_path):
    xr.merge([gridded(30), gridded(30, "depth")]).to_netcdf(tmp_path / "two.nc")
    with pytest.raises(InputError, match=r"which `variable`.*height, depth"):
        read_all(tmp_path / "two.nc")
    gridded(30).assign_coords(lat=np.arange(6) * 1e5).to_netcdf(tmp_path / "metres.nc")
    with pytest.raises(InputError, match="not in degrees"):
        read_all(tmp_path / "metres.nc")
    gridded(5).to_netcdf(tmp_path / "cut.nc", format="NETCDF3_CLASSIC")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "cut.nc").read_bytes()[:-2000])
    with pytest.raises(InputError, match="cut short"):
        read_all(tmp_path / "cut.nc")


@pytest.mark.parametrize("suffix", ["nc", "tif"])
def test_damaged_rasters(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    if suffix == "nc":
        gridded(30).to_netcdf(path, format="NETCDF3_CLASSIC")
    else:
        write_geotiff(path, gridded(30))
    assert_survives_damage(read_all, path)
