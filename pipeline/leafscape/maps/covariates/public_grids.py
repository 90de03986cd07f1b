"""The public climate, soil and land cover grids. Their checksums vouch for their layout."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafscape.geo.grid import Grid
from leafscape.geo.raster_grid import Raster
from leafscape.io.public import fetch
from leafscape.io.rasters import open_raster
from leafscape.maps.covariates.kernels import land_cover
from leafscape.maps.covariates.kernels.climate import climate_covariates, zone_indicators

HALF_DEGREE = Grid.at(0.5)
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
# Further covariates, on request: units, long name, and the files in grids/more with their weights.
_MONTHS = [f"modis_npp_{month:02}.tif" for month in range(1, 13)]
_RETENTION = {"Lo": 0, "Mo": 1 / 3, "Hi": 2 / 3, "VH": 1}
EXTRA_COVARIATES: dict[str, tuple[str, str, dict[str, float]]] = {
    "elevation": ("m", "elevation", {"elevation_wfdei.nc": 1}),
    "blk": ("g cm-3", "bulk density of the topsoil (GSDE)", {"gsde_bulk.tif": 0.01}),
    "gsde_ph": ("1", "pH of the topsoil in CaCl2 (GSDE)", {"gsde_ph.tif": 0.1}),
    "gsde_clay": ("percent", "clay in the topsoil (GSDE)", {"gsde_clay.tif": 1}),
    "gsde_carbon": ("percent", "organic carbon in the topsoil (GSDE)", {"gsde_orgc.tif": 0.01}),
    "wise_cn": ("1", "soil carbon to nitrogen ratio (WISE30sec)", {"soil_cn_wise30sec.nc": 1}),
    "p_retention": (
        "1",
        "soil's retention of phosphorus, from 0 (low) to 1 (very high)",
        {f"p_retention_{name}.tif": weight for name, weight in _RETENTION.items()},
    ),
    **{
        f"myco_{kind.lower()}": ("percent", f"biomass of {name} plants", {f"myco_{kind}.tif": 1})
        for kind, name in (
            ("AM", "arbuscular mycorrhizal"),
            ("EM", "ectomycorrhizal"),
            ("ER", "ericoid mycorrhizal"),
            ("NM", "non-mycorrhizal"),
        )
    },
    "fapar": ("1", "mean share of light that is absorbed (fAPAR)", {"fapar_mean_peng.nc": 1}),
    "npp": ("g m-2 day-1", "net primary productivity, as carbon", dict.fromkeys(_MONTHS, 1 / 12)),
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
_MORE = "grids/more/{}"
_LEAF_TYPES, _ERICOID = _MORE.format("esa_cci_class_10min.tif"), _MORE.format("myco_ER.tif")
CLIMATE_FILES = [*map(_CRU.format, _CRU_DIVISORS)]
COVER_FILES = [_LAND_COVER, _C4, _LEAF_TYPES, _ERICOID, _DOMINANT]
_ICE_SUMMER = 2  # C
LAND_COVER_GRID = Grid.at(0.05)


@dataclass(frozen=True)
class Fields:
    """Named layers on the half-degree grid, NaN at sea."""

    names: list[str]
    values: np.ndarray

    @classmethod
    def of(cls, columns: Mapping[str, np.ndarray], cells: np.ndarray) -> "Fields":
        """Lay out values that are given for some cells, numbered row by row."""
        values = np.full((len(columns), np.prod(HALF_DEGREE.shape)), np.nan, np.float32)
        values[:, cells] = list(columns.values())
        # CRU lacks a month's rain in one cell, which is then filled as a whole from a neighbour.
        values[:, np.isnan(values).any(axis=0)] = np.nan
        return cls(list(columns), values.reshape(-1, *HALF_DEGREE.shape))

    def raster(self) -> Raster:
        """View the layers as a raster."""
        return Raster.of_array(self.values, HALF_DEGREE.lat, HALF_DEGREE.lon)

    def everywhere(self) -> "Fields":
        """Give each cell that has no values those of the nearest that has."""
        from scipy.ndimage import distance_transform_edt

        gaps = np.isnan(self.values[0])
        row, column = distance_transform_edt(gaps, return_distances=False, return_indices=True)
        return Fields(self.names, self.values[:, row, column])


@dataclass(frozen=True)
class MonthlyClimate:
    """CRU's variables at its land cells, each (month, cell)."""

    monthly: dict[str, np.ndarray]
    cells: np.ndarray  # of the half-degree grid, row by row

    @property
    def lat(self) -> np.ndarray:
        """The cells' latitudes."""
        return HALF_DEGREE.lat[self.cells // HALF_DEGREE.shape[1]]

    @property
    def lon(self) -> np.ndarray:
        """The cells' longitudes."""
        return HALF_DEGREE.lon[self.cells % HALF_DEGREE.shape[1]]

    def covariates(self) -> Fields:
        """The paper's climate covariates."""
        return Fields.of(climate_covariates(self.monthly, self.lat), self.cells)

    def zone_indicators(self) -> Fields:
        """The summaries of climate that decide zones."""
        found = zone_indicators(self.monthly["tmp"], self.monthly["pre"], self.lat)
        return Fields.of(found, self.cells)


def _cru_text(variable: str) -> np.ndarray:
    """A file's five-character fields, as (month, cell) in the file's order."""
    with zipfile.ZipFile(fetch(_CRU.format(variable))) as archive:
        body = archive.read(archive.namelist()[0]).split(b"\n", 2)[2]
    return np.frombuffer(body.translate(None, b"\r\n\x1a"), "S5").reshape(12, -1)


def read_monthly_climate(variables: Sequence[str] = tuple(_CRU_DIVISORS)) -> MonthlyClimate:
    """Read some of CRU's variables, or all, at the land cells of the first."""
    # The files run southward, and eastward from Greenwich.
    numbers = np.arange(np.prod(HALF_DEGREE.shape)).reshape(HALF_DEGREE.shape)
    stored = np.roll(numbers[::-1], 360, axis=1).ravel()
    monthly: dict[str, np.ndarray] = {}
    for variable in variables:
        text = _cru_text(variable)
        if not monthly:
            land = np.flatnonzero(text[0, stored] != b"-9999")
        number, sign = np.zeros((12, len(land)), np.int16), np.ones((12, len(land)), np.int16)
        for characters in text.take(stored[land], axis=1).view(np.uint8).reshape(-1, 5).T:
            place = characters.reshape(12, -1)
            number = 10 * number + np.maximum(place, ord("0")) - ord("0")
            sign[place == ord("-")] = -1
        values = np.where(sign * number == -9999, np.nan, sign * number / _CRU_DIVISORS[variable])
        monthly[variable] = values.astype(np.float32)
    return MonthlyClimate(monthly, land)


def read_zone_indicators() -> Fields:
    """The summaries of climate that decide zones."""
    return read_monthly_climate(("tmp", "pre")).zone_indicators()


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


def under_ice(soil: Fields, climate: Fields) -> Fields:
    """Give ice sheets, which the soil table omits, the nearest soil, so that they count as land."""
    frozen = climate.values[climate.names.index("mTwq")] < _ICE_SUMMER
    return Fields(soil.names, np.where(frozen, soil.everywhere().values, soil.values))


def extra_files(names: Sequence[str]) -> list[str]:
    """The public files behind some of ``EXTRA_COVARIATES``."""
    return [_MORE.format(file) for name in names for file in EXTRA_COVARIATES[name][2]]


def _at_half_degree(name: str) -> np.ndarray:
    with open_raster(fetch(name)) as raster:
        return raster.regrid(*HALF_DEGREE.edges(), smooth=True)[0]


def read_extra(names: Sequence[str]) -> Fields:
    """Some of ``EXTRA_COVARIATES``, with every gap filled, so that asking for one loses no cell."""
    layers = []
    for name in names:
        weights = EXTRA_COVARIATES[name][2]
        parts = np.array([_at_half_degree(_MORE.format(file)) for file in weights])
        values = np.tensordot(np.array(list(weights.values()), np.float32), parts, axes=1)
        if name == "p_retention":  # its classes are shares of the cell, and all zero at sea
            values /= np.where(parts.any(axis=0), parts.sum(axis=0), np.nan)
        layers.append(Fields([name], values[None]).everywhere().values[0])
    return Fields(list(names), np.array(layers))


def _blurred(values: np.ndarray, degrees: float) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    cells = degrees / HALF_DEGREE.resolution
    return gaussian_filter(values, cells, mode=("nearest", "wrap"), truncate=3, axes=(-2, -1))


def _blurred_on_land(values: np.ndarray, degrees: float) -> np.ndarray:
    known = np.isfinite(values).astype(np.float32)
    return _blurred(np.nan_to_num(values), degrees) / (_blurred(known, degrees) + 1e-6)


def read_life_form_shares(climate: MonthlyClimate) -> Fields:
    """What kind each place's trees, shrubs and grass are. Blurring removes the sources' edges."""
    with open_raster(fetch(_LEAF_TYPES)) as raster:
        marked = raster.derive(lambda block: land_cover.cci_layers(block[0].astype(int)), "123456")
        classes = marked.regrid(*HALF_DEGREE.edges(), gaps_are_zero=True)
    # Where no forest is near, as in farmland, that of the wider region has a say.
    around = _blurred(classes, 0.5) + 0.1 * _blurred(classes, 2.5)
    *forests, crops = around[:-1] / (around[-1] + 1e-6)
    nearby = {
        "forests": np.array(forests),
        "crops": crops,
        "ericoid": _blurred_on_land(_at_half_degree(_ERICOID) / 100, 1),
        "c4": _blurred_on_land(_at_half_degree(_C4) / 100, 1.25),
    }
    on_land = {k: v.reshape(*v.shape[:-2], -1)[..., climate.cells] for k, v in nearby.items()}
    weather = climate.monthly["tmp"], climate.monthly["pre"]
    shares = land_cover.life_form_shares(*weather, climate.lat, climate.lon, on_land)
    return Fields.of(shares, climate.cells).everywhere()


def read_land_cover() -> np.ndarray:
    """IGBP classes at 0.05 degrees, south to north."""
    import rasterio

    with rasterio.open(fetch(_LAND_COVER)) as image:
        return np.ascontiguousarray(image.read(1)[::-1])


def read_dominant_pft() -> np.ndarray:
    """Butler's dominant CLM PFT of each half-degree cell: 1 to 14, 0 for none and 15 for crops."""
    return pd.read_csv(fetch(_DOMINANT)).to_numpy().T - 1
