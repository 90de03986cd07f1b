"""The settings of an export, the combinations of them that make sense, and its files' names."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from leafscape.engine.runner import Runner
from leafscape.engine.step import Input, Settings
from leafscape.errors import InputError
from leafscape.geo.grid import Box
from leafscape.io import files
from leafscape.io.cells import key
from leafscape.maps.export.parameters import PARAMETERS

NETCDF, GRID_STORE, SUMMARY = "traits.nc", "regridded.zarr", "export.json"
CHANGES, VCMAX_TABLE, MEMBERS = "parameter_changes.csv", "vcmax.csv", "members.csv"
JULES_ENTRIES = "jules_pftparm_entries.nml"
OUTPUTS = {
    "(the name of `parameters`)": "A copy of the parameter file, with each PFT's mean leaf.",
    JULES_ENTRIES: "JULES's new namelist entries, if no file was given to patch.",
    CHANGES: "Old against new for each parameter and PFT, with its distribution.",
    VCMAX_TABLE: "The Vcmax at 25 C that the model gets from the old file and from the new.",
    "ensemble": "A copy of the parameter file for each quantile and each joint draw.",
    "ensemble.csv": "The values in every file of `ensemble`.",
    "members": "A parameter file, a netCDF on the chosen grid, or both, for each member.",
    MEMBERS: "The values of every member.",
    NETCDF: "CF netCDF on the chosen grid, with the model's parameters if one is named.",
    "gridding_machine": "One netCDF for each trait, in the GriddingMachine layout.",
    "geotiff": "One cloud-optimised GeoTIFF for each layer.",
    GRID_STORE: "The maps on the chosen grid, from which the gridded files are written.",
    SUMMARY: "What was exported and for where, any cautions, and how the maps were made.",
    "CREDITS.txt": "The credits that the inputs ask for. Keep it with the files.",
}
_OTHER_NAMES = {"clm": "ctsm", "cf": "netcdf", "cfnetcdf": "netcdf", "cog": "geotiff"}


def _usual_name(name: Any) -> Any:
    return _OTHER_NAMES.get(key(name), key(name)) if isinstance(name, str) else name


Target = Annotated[
    Literal["ctsm", "elm", "fates", "jules", "netcdf", "griddingmachine", "geotiff"],
    BeforeValidator(_usual_name),
]
Names = Annotated[list[str], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]


def quantile_label(level: float) -> str:
    """Return a quantile as part of a name: ``q025`` for 0.025, and ``q500`` for the median."""
    return "q" + f"{level:.6f}"[2:].rstrip("0").ljust(3, "0")


class TraitParameter(Settings):
    """A parameter that is a multiple of a mapped trait."""

    trait: str = Field(description="The trait of the maps.")
    factor: float = Field(1, description="The parameter is the trait times this.")

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"trait": value} if isinstance(value, str) else value


class ExportSettings(Settings):
    """What to export, for where, and on which grid."""

    maps: Input | None = Field(
        None, description="A maps.zarr, or the output folder that holds one."
    )
    ensemble: Input | None = Field(
        None, description="The output of `map_ensemble`, for a file for each of its members."
    )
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
    trait_parameters: dict[str, TraitParameter] = Field(
        {},
        description="Further parameters to set, each to a mapped trait times a factor, such as "
        "{leaf_long: {trait: lifespan, factor: 0.0833}}.",
    )
    carbon_fraction: float = Field(
        0.5, ge=0.2, le=0.7, description="Carbon's share of leaf dry mass."
    )
    region: tuple[float, float, float, float] | None = Field(
        None, description="South, north, west and east, in degrees. Default: all of the maps."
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
        description="A SCRIP, ESMF mesh or domain file, a surface data set, or any netCDF with "
        "latitudes and longitudes, whose grid the netCDF export takes.",
    )
    reference: dict[Literal["authors", "year", "title", "journal", "doi"], str] = Field(
        {}, description="How to cite your maps, for the GriddingMachine attributes."
    )

    @classmethod
    def given(cls, runner: Runner, **values: Any) -> Self:
        """Check the arguments of a public function, and find its files."""
        if others := values.keys() & {"ensemble", "quantiles", "draws", "reference"}:
            raise InputError(f"{min(others)}: it shapes files, so only land_model_export takes it")
        values |= {n: runner.locate(values.get(n)) for n in ("parameters", "surface_types", "grid")}
        return cls.checked(**{name: value for name, value in values.items() if value is not None})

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
        if self.region:
            Box.of(self.region)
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
        plants = self.quantiles or self.draws
        pairings = self.pft_map or self.trait_parameters
        misplaced = {
            "parameters, site, quantiles, draws, pft_map and trait_parameters need land_model to "
            "name ctsm, elm, fates or jules": not self.model
            and (self.parameters or self.site or plants or pairings),
            "ensemble: members are parameter files or netCDF, so add a model or netcdf to "
            "land_model": self.ensemble and not (self.model or "netcdf" in self.gridded),
            "quantiles, draws, geotiff and griddingmachine need `maps` as well as "
            "`ensemble`": self.ensemble
            and not self.maps
            and (plants or set(self.gridded) - {"netcdf"}),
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
