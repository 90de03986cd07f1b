"""The settings of an export, and the combinations of them that make sense."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from leafscape.engine.step import Input, Settings
from leafscape.io import files
from leafscape.io.cells import key
from leafscape.maps.export.parameters import PARAMETERS

_OTHER_NAMES = {"clm": "ctsm", "cf": "netcdf", "cfnetcdf": "netcdf", "cog": "geotiff"}


def _usual_name(name: Any) -> Any:
    return _OTHER_NAMES.get(key(name), key(name)) if isinstance(name, str) else name


Target = Annotated[
    Literal["ctsm", "elm", "fates", "jules", "netcdf", "griddingmachine", "geotiff"],
    BeforeValidator(_usual_name),
]
Names = Annotated[list[str], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]


class ExportSettings(Settings):
    """What to export, for where, and on which grid."""

    maps: Input = Field(description="A maps.zarr, or the output folder that holds one.")
    land_model: list[Target] = Field(
        min_length=1,
        description="At most one of ctsm, elm, fates and jules, for its parameters; and any of "
        "netcdf, griddingmachine and geotiff, for gridded files.",
    )
    parameters: Input | None = Field(
        None,
        description="Your parameter file, which is copied and never changed. For JULES, "
        "pft_params.nml or its folder; without it, only the new entries are written.",
    )
    surface_types: Input | None = Field(
        None, description="JULES's jules_surface_types.nml. Default: the one beside `parameters`."
    )
    pft_order: list[str] = Field(
        [], description="JULES's PFTs in order, such as brd_leaf, in place of `surface_types`."
    )
    pft_map: dict[str, Names] = Field(
        {},
        description="For any PFT of the model, the PFTs of the maps that make it up. An empty "
        "list leaves it unchanged.",
    )
    carbon_fraction: float = Field(
        0.5, ge=0.2, le=0.7, description="Carbon's share of leaf dry mass."
    )
    region: tuple[float, float, float, float] | None = Field(
        None, description="South, north, west and east, in degrees. Default: the globe."
    )
    site: tuple[float, float] | None = Field(
        None, description="Latitude and longitude of a site, whose cell gives the parameters."
    )
    max_distance_km: float = Field(
        75, ge=0, le=1000, description="How far a site off the maps may be from a mapped cell."
    )
    quantiles: list[Annotated[float, Field(ge=0.001, le=0.999)]] = Field(
        [], description="Write a further parameter file at each of these quantiles."
    )
    draws: int = Field(
        0, ge=0, le=5000, description="Write this many files of jointly drawn traits."
    )
    resolution: list[Annotated[float, Field(ge=0.01, le=90)]] = Field(
        [],
        max_length=2,
        description="Degrees of a regular grid: one number, or latitude's and longitude's. "
        "Default: those of the maps.",
    )
    first_longitude: int = Field(-180, description="A regular grid's western edge: -180 or 0.")
    grid: Input | None = Field(
        None,
        description="A CTSM or ELM surface data set, or any netCDF with latitudes and longitudes, "
        "whose grid the netCDF export takes.",
    )
    reference: dict[Literal["authors", "year", "title", "journal", "doi"], str] = Field(
        {}, description="How to cite your maps, for the GriddingMachine attributes."
    )

    @property
    def model(self) -> str | None:
        """The land model whose parameters are exported, if any."""
        return next((name for name in self.land_model if name in PARAMETERS), None)

    @property
    def gridded(self) -> list[str]:
        """The gridded formats that are exported."""
        return sorted(set(self.land_model) - set(PARAMETERS))

    @field_validator("surface_types", mode="before")
    @classmethod
    def _beside_parameters(cls, given: Any, info: ValidationInfo) -> Any:
        """Find the file here, so that it is an input with a checksum like any other."""
        parameters = info.data.get("parameters")
        if given or not parameters or "jules" not in info.data.get("land_model", ()):
            return given
        folder = parameters if files.is_folder(parameters) else files.parent_of(parameters)
        beside = files.join(folder, "jules_surface_types.nml")
        return beside if files.exists(beside) else None

    @model_validator(mode="after")
    def _possible_places(self) -> Self:
        south, north, west, east = self.region or (0, 1, 0, 1)
        longitudes = min(west, east) >= -180 and max(west, east) <= 360 and abs(east - west) <= 360
        if not (south >= -90 and south + 1e-3 < north <= 90 and longitudes):
            raise ValueError("region: need south, north, west, east, in degrees")
        if (east - west) % 360 < 1e-3 and east - west != 360:
            raise ValueError("region: west and east are the same meridian")
        if self.site and not (abs(self.site[0]) <= 90 and -180 <= self.site[1] <= 360):
            raise ValueError("site: need latitude, then longitude, in degrees")
        if self.site and self.region:
            raise ValueError("set `site` or `region`, not both")
        if self.first_longitude not in (-180, 0):
            raise ValueError("first_longitude: need -180 or 0")
        return self

    @model_validator(mode="after")
    def _every_setting_applies(self) -> Self:
        if len(set(self.land_model) & set(PARAMETERS)) > 1:
            raise ValueError("land_model: a step patches one model's file; add a step for each")
        if self.model not in (None, "jules") and not self.parameters:
            sample = ", such as public:land_models/fates_params_default.json"
            raise ValueError(
                f"parameters: land_model={self.model} needs your parameter file"
                + (sample if self.model == "fates" else "")
            )
        regular = bool(self.resolution or self.first_longitude == 0)
        for_models = self.parameters or self.site or self.quantiles or self.draws or self.pft_map
        misplaced = {
            "parameters, site, quantiles, draws and pft_map need land_model to name ctsm, elm, "
            "fates or jules": for_models and not self.model,
            "surface_types and pft_order are for land_model=jules": self.model != "jules"
            and (self.surface_types or self.pft_order),
            "resolution, first_longitude and grid are for gridded files: add netcdf to "
            "land_model": (regular or self.grid) and not self.gridded,
            "`grid` gives the whole grid, so leave out resolution and first_longitude": self.grid
            and regular,
            "only netcdf can take the grid of a file; for geotiff and griddingmachine, set "
            "resolution": self.grid and self.gridded != ["netcdf"],
            "`grid` gives the extent of the netCDF, so leave out region": self.grid
            and self.region
            and not self.model,
            "GriddingMachine files are global and start at -180, so leave out region and "
            "first_longitude": "griddingmachine" in self.gridded
            and (self.region or self.first_longitude == 0),
        }
        for message, wrong in misplaced.items():
            if wrong:
                raise ValueError(message)
        return self
