"""The public climate, soil and land cover grids. Their checksums vouch for their layout."""

import functools
import zipfile
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafscape.geo.grid import Grid
from leafscape.geo.raster_grid import Raster
from leafscape.io.public import fetch
from leafscape.io.rasters import open_raster
from leafscape.maps.covariates.kernels.climate import climate_covariates, zone_indicators

HALF_DEGREE = Grid(360)
# Units and long names, under the headings of the paper's table.
COVARIATES = {
    "mxT": ("degC", "mean daily maximum temperature of the warmest month"),
    "miT": ("degC", "mean daily minimum temperature of the coldest month"),
    "myT": ("degC", "mean annual temperature"),
    "mTwq": ("degC", "mean temperature of the warmest quarter"),
    "rad": ("W m-2", "sum of the twelve monthly means of radiation"),
    "dg0": ("count", "days a year with a mean temperature above 0 C"),
    "pre": ("mm year-1", "annual precipitation"),
    "wet": ("count", "wet days a year"),
    "MI": ("1", "moisture index: precipitation over reference evapotranspiration"),
    "pH": ("1", "soil pH"),
    "totn": ("percent", "soil nitrogen"),
    "orgC": ("percent", "soil organic carbon"),
    "cnr": ("1", "soil carbon to nitrogen ratio"),
    "slt": ("percent", "silt"),
    "snd": ("percent", "sand"),
    "cly": ("percent", "clay"),
}
PAPER_PREDICTORS = ("myT", "rad", "MI", "pH", "cly")
_CRU_DIVISORS = dict.fromkeys(("tmp", "tmn", "tmx", "pre", "vap", "wnd", "wet"), 10) | {
    "rad": 1,
    "cld": 1,
}
_CRU = "grids/cru/c{}6190.zip"
_SOIL, _C4 = "grids/soil_lpjguess.dat", "grids/c4_percent_1d.asc"
_LAND_COVER, _DOMINANT = "grids/modis_igbp_2019.tif", "grids/dominant_pft.csv"
ZONE_FILES = [_CRU.format("tmp"), _CRU.format("pre")]
COVARIATE_FILES = [*map(_CRU.format, _CRU_DIVISORS), _SOIL]
COVER_FILES = [_LAND_COVER, _C4, _DOMINANT]


@dataclass(frozen=True)
class Fields:
    """Named layers on the half-degree grid, NaN at sea."""

    names: list[str]
    values: np.ndarray

    @classmethod
    def of(cls, columns: dict[str, np.ndarray], cells: np.ndarray) -> "Fields":
        """Lay out values that are given for some cells, numbered row by row."""
        values = np.full((len(columns), np.prod(HALF_DEGREE.shape)), np.nan, np.float32)
        values[:, cells] = list(columns.values())
        # CRU lacks a month's rain in one cell, which is then filled as a whole from a neighbour.
        values[:, np.isnan(values).any(axis=0)] = np.nan
        return cls(list(columns), values.reshape(-1, *HALF_DEGREE.shape))

    def raster(self) -> Raster:
        """View the layers as a raster."""
        return Raster.of_array(self.values, HALF_DEGREE.lat, HALF_DEGREE.lon)


@functools.lru_cache(maxsize=2)
def _cru_file(path: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the land cells, and their stored integers as (month, cell)."""
    with zipfile.ZipFile(path) as archive:
        body = archive.read(archive.namelist()[0]).split(b"\n", 2)[2]
    stored = np.frombuffer(body.translate(None, b"\r\n\x1a"), "S5").reshape(12, *HALF_DEGREE.shape)
    text = np.roll(stored[:, ::-1], 360, axis=2).reshape(12, -1)
    cells = np.flatnonzero(text[0] != b"-9999")
    characters = np.ascontiguousarray(text[:, cells]).view(np.uint8).reshape(12, -1, 5)
    digits = np.where(characters >= ord("0"), characters - ord("0"), 0)
    sign = np.where((characters == ord("-")).any(axis=2), -1, 1)
    return cells, (sign * (digits @ 10 ** np.arange(4, -1, -1))).astype(np.int16)


def _cru(*variables: str) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Monthly values at the land cells of the first variable; those cells; their latitudes."""
    land = _cru_file(fetch(_CRU.format(variables[0])))[0]
    monthly = {}
    for variable in variables:
        cells, stored = _cru_file(fetch(_CRU.format(variable)))
        values = np.full((12, np.prod(HALF_DEGREE.shape)), np.nan, np.float32)
        values[:, cells] = np.where(stored == -9999, np.nan, stored / _CRU_DIVISORS[variable])
        monthly[variable] = values[:, land]
    return monthly, land, HALF_DEGREE.lat[land // HALF_DEGREE.shape[1]]


def read_zone_indicators() -> Fields:
    """The summaries of climate that decide zones."""
    monthly, land, lat = _cru("tmp", "pre")
    return Fields.of(zone_indicators(monthly["tmp"], monthly["pre"], lat), land)


def read_climate() -> Fields:
    """The paper's climate covariates."""
    monthly, land, lat = _cru(*_CRU_DIVISORS)
    return Fields.of(climate_covariates(monthly, lat), land)


def read_soil() -> Fields:
    """The paper's soil covariates, but for bulk density, which the table lacks."""
    table = pd.read_csv(fetch(_SOIL), sep=r"\s+")
    row, column = HALF_DEGREE.locate(table["Lat"].to_numpy(), table["Lon"].to_numpy())
    columns = {
        "pH": table["pH"],
        "totn": 100 * table["orgC"] / table["CN"],
        "orgC": 100 * table["orgC"],
        "cnr": table["CN"],
        "slt": 100 * table["silt"],
        "snd": 100 * table["sand"],
        "cly": 100 * table["clay"],
    }
    return Fields.of(columns, row * HALF_DEGREE.shape[1] + column)


def read_c4_share() -> Fields:
    """The share of vegetation that is C4; islands that the map misses take the nearest value."""
    from scipy.ndimage import distance_transform_edt

    with open_raster(fetch(_C4)) as raster:
        percent = raster.read()[0]
    nearest = distance_transform_edt(np.isnan(percent), return_distances=False, return_indices=True)
    return Fields(["c4"], percent[tuple(nearest)].repeat(2, axis=0).repeat(2, axis=1)[None] / 100)


def read_land_cover() -> np.ndarray:
    """IGBP classes at 0.05 degrees, south to north."""
    import rasterio

    with rasterio.open(fetch(_LAND_COVER)) as image:
        return image.read(1)[::-1]


def read_dominant_pft() -> np.ndarray:
    """Butler's dominant CLM PFT of each half-degree cell: 1 to 14, 0 for none and 15 for crops."""
    return pd.read_csv(fetch(_DOMINANT)).to_numpy().T - 1
