import numpy as np
import pandas as pd
import pytest
import xarray as xr
from input_samples import AMAZON, gridded, pattern, surface_data, write_csv, write_geotiff

from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.geo.raster_grid import Raster
from leafscape.io.rasters import open_raster
from leafscape.maps.covariates.gridding import covariate_grids
from leafscape.maps.covariates.kernels.climate import reference_evapotranspiration
from leafscape.maps.covariates.kernels.land_cover import class_shares
from leafscape.maps.covariates.layer_units import conversion
from leafscape.maps.covariates.store import open_covariates
from leafscape.maps.covariates.tiles import Sources, make_tile
from leafscape.maps.covariates.user_grids import GridFile, LayerFile, open_cover, settle_cover
from leafscape.maps.pfts import PAPER_SCHEME, PftScheme
from leafscape.maps.sites import read_sites

WOODY_OR_NOT = [
    {"name": "woody", "growth_form": "tree, shrub"},
    {"name": "grass", "growth_form": "grass"},
]


@pytest.fixture(scope="module")
def real(data, run_step):
    return run_step("covariates")


@pytest.fixture
def own(tmp_path):
    """Settings that need no public grid."""
    surface_data().to_netcdf(tmp_path / "surfdata.nc")
    layer = write_geotiff(tmp_path / "height.tif", gridded(1, west=0, north_first=True))
    cover = str(tmp_path / "surfdata.nc")
    return {"public_grids": False, "resolution": 5, "cover": cover, "layers": {"height": layer}}


def cover_at(path, lat, lon, scheme=PAPER_SCHEME):
    with open_cover(settle_cover(GridFile(file=str(path)), scheme), scheme) as raster:
        return raster.sample(np.array([lat]), np.array([lon]))[0]


def test_evapotranspiration_matches_fao_example_18():
    """Brussels on 6 July gives 3.88 mm a day; mid-July has a little less sun."""
    weather = (np.full((12, 1), value) for value in (12.3, 21.5, 1.409, 22.07, 2.078))
    assert reference_evapotranspiration(*weather, np.array([50.8]))[6, 0] == pytest.approx(
        3.88, abs=0.06
    )


def test_the_real_store_covers_the_vegetated_land(real):
    store = xr.open_zarr(real / "covariates.zarr", chunks=None).load()
    vegetated = store["vegetated"].values > 0
    assert vegetated.sum() == store.attrs["cells"] > 50_000
    assert len(store.attrs["covariates"]) == 16
    assert all(
        np.isfinite(store[name].values[vegetated]).all() for name in store.attrs["covariates"]
    )
    total = store["pft_fraction"].values.sum(axis=0)
    assert ((total > 0) == vegetated).all() and total.max() <= 1.0001
    assert store.attrs["agreement"]["pfts"] >= 0.54 and store.attrs["agreement"]["groups"] >= 0.65
    assert store["zone"].sel(lat=75.25, lon=-40.25) == 3  # ice is land
    for (lat, lon), pft in ((AMAZON, 4), ((-25, 130), 9), ((25, 25), 0), ((75, -40), 0)):
        cover = store["pft_fraction"].sel(lat=lat, lon=lon, method="nearest").values
        assert np.append(0, cover).argmax() == pft


@pytest.fixture(scope="module")
def shares(real):
    cover = open_covariates(str(real)).dataset["pft_fraction"].load()
    return cover / cover.sum("pft")


@pytest.mark.parametrize(
    ("lat", "lon", "pfts", "least", "most"),
    [
        pytest.param(15, 0, [12, 13], 0, 0.05, id="no C3 grass in the Sahel"),
        pytest.param(-15.9, -47.9, [12, 13], 0, 0.05, id="nor in the Cerrado"),
        pytest.param(-12.5, 131.15, [14], 0.5, 1, id="C4 grass at Howard Springs"),
        pytest.param(52, 5, [14], 0, 0.02, id="but none in Holland"),
        pytest.param(-35.66, 148.15, [5], 0.7, 1, id="eucalypts at Tumbarumba"),
        pytest.param(-42, 146.5, [1, 2, 7, 8], 0, 0.05, id="and in Tasmania"),
        pytest.param(61.8, 24.3, [1, 2], 0.6, 1, id="but pines at Hyytiala"),
        pytest.param(-25, 132, [9, 14], 0.8, 1, id="mulga and spinifex"),
        pytest.param(68.6, -149.6, [9], 0.25, 0.6, id="heath at Toolik"),
        pytest.param(33, 90, [9, 10, 11], 0, 0.3, id="but steppe in Tibet"),
        pytest.param(66, 120, [3], 0.4, 1, id="larch in Yakutia"),
        pytest.param(62, -110, [3], 0, 0.02, id="but not in Canada"),
    ],
)
def test_cover_is_what_grows_there(shares, lat, lon, pfts, least, most):
    assert least <= shares.sel(lat=lat, lon=lon, method="nearest").sel(pft=pfts).sum() <= most


def test_the_c4_share_has_no_seams_at_whole_degrees(shares):
    grass = shares.sel(pft=[12, 13, 14]).sum("pft")
    c4 = (shares.sel(pft=14) / grass).where(grass > 0.2).values
    for steps in (np.abs(np.diff(c4, axis=0)), np.abs(np.diff(c4, axis=1)).T):
        # CRU's own temperatures step by up to 1.13 times as much there.
        assert np.nanmean(steps[1::2]) < 1.15 * np.nanmean(steps[::2])


def test_class_shares_are_the_regridded_masks():
    source, target = Grid.at(2), Grid.at(7.5, region=(-20, 40, 150, -140))
    classes = np.random.default_rng(0).integers(0, 17, source.shape, np.uint8)
    overlaps = (a.shares(e) for a, e in zip((source.y, source.x), target.edges(), strict=True))
    found = class_shares(classes, *((o.indptr, o.indices, o.data) for o in overlaps))
    masks = Raster.of_array(classes == np.arange(1, 17)[:, None, None], source.lat, source.lon)
    np.testing.assert_allclose(found.transpose(2, 0, 1), masks.regrid(*target.edges()), atol=1e-6)


def test_a_region_has_the_globes_values_and_extra_covariates_lose_no_cell(real):
    extra = ["elevation", "p_retention"]
    region = covariate_grids(region="60,72,170,-160", extra=extra).compute()
    assert region["lon"].values[[0, -1]].tolist() == [170.25, 199.75]
    whole = open_covariates(str(real)).dataset.load()
    whole = whole.sel(lat=region["lat"], lon=(region["lon"] + 180) % 360 - 180)
    for name in whole.data_vars:
        np.testing.assert_allclose(region[name], whole[name], rtol=1e-5, atol=1e-5)
    assert 100 < region["elevation"].mean() < 600 and region["p_retention"].max() <= 1
    assert region.attrs["added"] == extra and "WFDEI" in region.attrs["credits"]


@pytest.mark.parametrize(
    ("given", "wanted", "value", "expected"),
    [
        ("K", "degC", 300, 26.85),
        ("degrees_Celsius", "Kelvin", 0, 273.15),
        ("°F", "degC", 212, 100),
        ("kg m-2 s-1", "mm year-1", 1e-5, 315.36),
        ("kg/m2/s", "mm day-1", 1e-5, 0.864),
        ("mm/month", "mm year-1", 50, 600),
        ("m", "mm year-1", 1.2, 1200),
        ("MJ m**-2 day**-1", "W m-2", 8.64, 100),
        ("g/kg", "percent", 250, 25),
        ("furlongs", "percent", 3, 3),
    ],
)
def test_stated_units_are_converted(given, wanted, value, expected):
    factor, offset = conversion(given, wanted)
    assert value * factor + offset == pytest.approx(expected)


def test_covariates_match_those_of_the_papers_table(data, real):
    table = pd.read_csv(data / "traits/agg_try30_pred6.csv")
    exact = ["mxT", "miT", "myT", "mTwq", "rad", "pre", "wet"]
    with open_raster(real, [*exact, "MI", "pH", "cly"]) as raster:
        ours = pd.DataFrame(
            raster.sample(table["LAT_site"], table["LON_site"], 50), columns=raster.layers
        )
    assert ((ours[exact] - table[exact]).abs() < 0.01).mean().min() > 0.8
    assert (ours["MI"] / table["MI"]).median() == pytest.approx(1, abs=0.05)
    assert ours.corrwith(table[list(ours)]).min() > 0.75


def test_records_take_the_zone_of_the_cover_at_their_site(real, run_step):
    folder = run_step("sites", covariates=real, records="public:traits/agg_try30_pred6.csv")
    sites, account = read_sites(folder), pd.read_csv(folder / "accounting.csv")
    assert account["rows"].sum() == 9415
    assert len(pd.read_csv(folder / "left_out.csv")) == 9415 - sites.dataset.sizes["record"] < 50
    records = sites.of("leaf_n")
    with open_raster(real, "pft_fraction") as raster:
        cover = raster.sample(records.lat, records.lon)
    variants = np.array([PAPER_SCHEME.zonal_variants(pft) for pft in range(14)])[records.pft]
    own = np.take_along_axis(cover, records.pft[:, None], axis=1)[:, 0]
    assert (own == np.take_along_axis(cover, variants, axis=1).max(axis=1)).all()


def test_a_declared_scheme_and_a_replaced_layer(data, run_step, tmp_path):
    gridded(name="pH").assign_attrs(units="1").to_netcdf(tmp_path / "ph.nc")
    layers = {"pH": str(tmp_path / "ph.nc")}
    folder = run_step("covariates", resolution=6, pfts=WOODY_OR_NOT, layers=layers)
    tile = open_covariates(folder).tile(slice(None), slice(None), ["pH"])
    assert tile.fractions.shape[1] == 2 and tile.fractions.any(axis=0).all()
    np.testing.assert_allclose(
        tile.covariates[:, 0], pattern(tile.lat, tile.lon).diagonal(), atol=0.15
    )
    table = pd.read_csv(data / "traits/agg_try30_pred6.csv").dropna(subset="sla")
    records = read_sites(
        run_step(
            "sites",
            covariates=folder,
            records="public:traits/agg_try30_pred6.csv",
            max_distance_km=1000,
        )
    ).of("sla")
    assert (records.pft == (table["superPFT"] == "Grasses")).all()


def test_surface_data_is_the_cover_and_sets_the_zones(own, run_step, tmp_path):
    folder = run_step("covariates", **own)
    cover = open_covariates(folder).dataset["pft_fraction"]
    assert cover.sel(lat=2.5, lon=12.5).values[3] == pytest.approx(0.4)
    assert cover.sel(lat=42.5, lon=12.5).values[[1, 12]] == pytest.approx([0.3, 0.1])
    assert not cover.sel(lon=slice(-180, 0)).any()

    rows = [("a", 42, 12, 1, 5), ("b", 42, 12, 4, 9), ("c", 2, 12, 7, 9), ("d", 2, 12, 5, 9)]
    table = write_csv(tmp_path / "r.csv", rows, "species,lat,lon,pft,sla")
    records = read_sites(run_step("sites", covariates=folder, records=table)).of("sla")
    assert (records.pft + 1).tolist() == [2, 5, 6, 4]
    assert records.predictors == ["height"]


def test_cover_in_other_layouts_reads_alike(tmp_path):
    expected = np.eye(14)[3] * 0.4
    surface = surface_data(natpft=17)
    surface.stack(gridcell=["lsmlat", "lsmlon"], create_index=False).to_netcdf(tmp_path / "mesh.nc")
    shares = gridded(10).copy(data=np.ones((18, 36))) * xr.DataArray(expected, dims="pft")
    shares = shares.transpose("pft", ...).drop_attrs()
    write_geotiff(tmp_path / "percent.tif", shares * 100)
    named = shares.assign_coords(pft=PAPER_SCHEME.names).isel(pft=slice(None, None, -1))
    named.to_dataset(name="cover").to_netcdf(tmp_path / "named.nc")
    named.to_dataset("pft").to_netcdf(tmp_path / "variables.nc")
    for name in ("mesh.nc", "percent.tif", "named.nc", "variables.nc"):
        np.testing.assert_allclose(cover_at(tmp_path / name, 3, 14), expected, atol=1e-6)
    write_geotiff(tmp_path / "classes.tif", gridded(10).copy(data=np.full((18, 36), 4, np.uint8)))
    np.testing.assert_allclose(cover_at(tmp_path / "classes.tif", 3, 14), np.eye(14)[3])
    merged = cover_at(tmp_path / "mesh.nc", 43, 14, PftScheme(pfts=WOODY_OR_NOT))
    np.testing.assert_allclose(merged, [0.3, 0.1], atol=1e-6)


def test_topographic_units_are_weighted_by_their_area(tmp_path):
    surface = surface_data()
    units = xr.DataArray([1.0, 0], dims="topounit")
    surface = surface.assign(
        PCT_NATVEG=surface["PCT_NATVEG"] * units, TopounitFracArea=0.75 - units / 2
    )
    surface.to_netcdf(tmp_path / "topounits.nc")
    np.testing.assert_allclose(cover_at(tmp_path / "topounits.nc", 3, 14)[3], 0.1, atol=1e-6)


def test_layers_and_cover_may_be_in_memory(own):
    given = {"cover": surface_data(), "layers": {"height": gridded(1).chunk()}}
    xr.testing.assert_allclose(covariate_grids(**own | given), covariate_grids(**own), atol=1e-5)


def test_tiles_leave_no_trace_in_filled_gaps(own, tmp_path):
    holed = gridded(1)
    holed.where(np.random.default_rng(0).random(holed.shape) < 0.05).to_netcdf(
        tmp_path / "holed.nc"
    )
    layers = {"height": LayerFile(file=str(tmp_path / "holed.nc"))}
    cover = settle_cover(GridFile(file=own["cover"]), PAPER_SCHEME)
    sources, grid = Sources(PAPER_SCHEME, "clm", 300, [], layers, None, cover), Grid.at(2)
    whole, counts = make_tile(sources, grid, slice(0, 90), slice(0, 180))
    assert counts["filled"]["height"] > 1000 and counts["lacking"]["height"] > 0
    for window in ((slice(10, 50), slice(100, 130)), (slice(50, 80), slice(150, 180))):
        part, _ = make_tile(sources, grid, *window)
        np.testing.assert_array_equal(part["height"], whole["height"][window])


def test_bad_settings_and_files_are_refused(own, run_step, tmp_path):
    monthly = gridded(30).expand_dims(month=12)
    monthly.to_netcdf(tmp_path / "monthly.nc")
    (monthly[:5] * 0 + 0.1).to_netcdf(tmp_path / "five.nc")
    (gridded(30).expand_dims(pft=14) * 0 + 0.5).to_netcdf(tmp_path / "too_much.nc")
    for change, message in [
        ({"region": "50,40,0,10"}, "south below north"),
        ({"region": [1, 2, 3]}, "need south,north,west,east"),
        ({"region": "0,30,-100,-50"}, "there is no cover. Check `region`"),
        ({"public_grids": True, "extra": "height"}, "Choose from elevation"),
        (
            {"layers": {"myT": {"file": own["layers"]["height"], "units": "m"}}},
            "is in m, and myT in degC",
        ),
        ({"resolution": 0.7}, "do not fill 180 degrees"),
        ({"layers": {"rain": str(tmp_path / "monthly.nc")}}, "12 layers.*`combine`"),
        ({"layers": {"zone": own["layers"]["height"]}}, "cannot name a covariate"),
        ({"cover": str(tmp_path / "five.nc")}, "each of the 14 PFTs.*found 5"),
        ({"cover": str(tmp_path / "too_much.nc")}, "adds up to 700%"),
    ]:
        with pytest.raises(InputError, match=message):
            run_step("covariates", **own | change)
