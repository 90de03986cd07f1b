"""The step that puts climate, soil and PFT cover on the map's grid."""

import re
from typing import Any, Literal

from pydantic import Field, field_validator

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, Settings, StepKind
from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.io.stores import StoreWriter
from leafscape.maps.covariates import public_grids
from leafscape.maps.covariates import store as covariate_store
from leafscape.maps.covariates import summary as covariate_summary
from leafscape.maps.covariates.tiles import Sources, make_tile
from leafscape.maps.covariates.user_grids import GridFile, LayerFile, open_layer, settle_cover
from leafscape.maps.pfts import COVER_FORMS, PAPER_SCHEME, Pft, PftScheme, checked_pfts
from leafscape.report.blocks import Section

_VEGETATED_SHARE = 0.24


class CovariatesSettings(Settings):
    """Settings of the ``covariates`` step."""

    resolution: float = Field(0.5, description="Width of the map's cells, in degrees.")
    layers: dict[str, LayerFile] = Field(
        {},
        description="Covariates to add or replace, by name: a netCDF, GeoTIFF or Zarr path, or "
        "`{file, variable, units, combine}`.",
    )
    cover: GridFile | None = Field(
        None,
        description="Your own PFT cover, such as a CTSM or ELM surface data set: a path, or "
        "`{file, variable, units}`. Default: derived from MODIS land cover.",
    )
    pfts: list[Pft] = Field([], description="Your own PFT scheme. Default: the paper's 14.")
    zones: Literal["clm", "koppen"] = Field(
        "clm", description="The rule for climate zones, of cover and records alike."
    )
    fill_km: float = Field(
        100,
        ge=0,
        le=1000,
        description="Land that lacks a covariate takes the nearest value this far.",
    )
    public_grids: bool = Field(
        True, description="False: use only `layers` and `cover`, and download nothing."
    )

    _checked_pfts = field_validator("pfts")(checked_pfts)


def _public(settings: CovariatesSettings) -> list[str]:
    if not settings.public_grids:
        return []
    return public_grids.COVARIATE_FILES + ([] if settings.cover else public_grids.COVER_FILES)


def _describe(settings: CovariatesSettings) -> dict[str, Any]:
    built_in = list(public_grids.COVARIATES) if settings.public_grids else []
    added = [name for name in settings.layers if name not in built_in]
    zones = "cover" if settings.cover else settings.zones
    grid, scheme = Grid.at(settings.resolution), PftScheme.declared(settings.pfts)
    return covariate_store.describe_covariates(grid, scheme, built_in + added, added, zones)


def check(settings: CovariatesSettings, planned: Planned) -> Estimate:
    """Open every file of the user's, and see that each PFT will have cover."""
    described, grid = _describe(settings), Grid.at(settings.resolution)
    scheme = PftScheme.declared(settings.pfts)
    if not settings.public_grids and not (settings.cover and settings.layers):
        raise InputError("public_grids: without them, both `cover` and `layers` are needed")
    taken = {name.lower(): name for name in described["covariates"][::-1]}
    for name, layer in settings.layers.items():
        if not re.fullmatch(r"[A-Za-z]\w*", name) or name in covariate_store.OWN_VARIABLES:
            raise InputError(f"layers: {name!r} cannot name a covariate; choose another plain word")
        if taken[name.lower()] != name:
            raise InputError(f"layers: to replace {taken[name.lower()]}, spell it so, not {name}")
        if planned.facts(layer.file) is None:
            with open_layer(name, layer) as raster:
                raster.read(slice(0, 1), slice(0, 1))
    if settings.cover is None:
        if all(pft < 0 for form in COVER_FORMS for pft in scheme.classify(form)):
            raise InputError(
                "pfts: land cover cannot be split among these PFTs. Give them rules (growth_form, "
                "leaf_type, phenology, pathway, zone), or give their `cover`."
            )
    elif planned.facts(settings.cover.file) is None:
        settle_cover(settings.cover, scheme)
    cells, layers = 2 * grid.rows**2, len(described["covariates"]) + len(scheme)
    return Estimate(
        tasks=len(grid.tiles()),
        task_memory=150e6 + 60 * layers * grid.tile**2,
        disk=4 * layers * cells * _VEGETATED_SHARE,
        facts=described | {"cells": int(cells * _VEGETATED_SHARE)},
    )


def _sources(settings: CovariatesSettings) -> Sources:
    scheme = PftScheme.declared(settings.pfts)
    public, derived = settings.public_grids, settings.cover is None
    return Sources(
        scheme=scheme,
        zones=settings.zones,
        fill_km=settings.fill_km,
        indicators=public_grids.read_zone_indicators() if public else None,
        public=[public_grids.read_climate(), public_grids.read_soil()] if public else [],
        layers=settings.layers,
        cover=settle_cover(settings.cover, scheme) if settings.cover else None,
        land_cover=public_grids.read_land_cover() if derived else None,
        c4_share=public_grids.read_c4_share() if derived else None,
    )


def _write_tile(
    window: tuple[slice, slice], sources: Sources, grid: Grid, store: StoreWriter
) -> dict[str, Any]:
    variables, counts = make_tile(sources, grid, *window)
    for name, values in variables.items():
        store.write(name, values, lat=window[0], lon=window[1])
    return covariate_summary.summarise_tile(variables, counts, grid, *window)


def run(settings: CovariatesSettings, ctx: Context) -> None:
    """Write the store tile by tile, then sum up what the tiles hold."""
    described, grid, sources = _describe(settings), Grid.at(settings.resolution), _sources(settings)
    labels = dict(public_grids.COVARIATES)
    for name, layer in settings.layers.items():
        with open_layer(name, layer) as raster:
            labels[name] = (raster.units or "1", f"{name}, from {raster.source.rpartition('/')[2]}")
    store = covariate_store.create_covariate_store(ctx, described, labels)
    shared = {"sources": sources, "grid": grid, "store": store}
    tiles = ctx.map(_write_tile, grid.tiles(), label="gridding", unit="tiles", shared=shared)
    summary = covariate_summary.write_summary(ctx, tiles, grid, sources.scheme, labels)
    if sources.cover is None and sources.scheme == PAPER_SCHEME:
        dominant = covariate_summary.overview(tiles, grid)[0]
        summary["agreement"] = covariate_summary.agreement(
            dominant, public_grids.read_dominant_pft()
        )
    store.finish(**summary)


def report(folder: str) -> list[Section]:
    """Show the cover and list the covariates."""
    from leafscape.maps.covariates.report import covariate_sections

    return covariate_sections(folder)


STEP = StepKind(
    summary="Put climate, soil and the cover of each PFT on one global grid.",
    settings=CovariatesSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "covariates.zarr": "each covariate, `zone` and `vegetated` (lat, lon); `pft_fraction` "
        "(pft, lat, lon), as shares of the cell's area",
        "covariates.csv": "each covariate's units and range, and the cells lost for lack of it",
        "cover.csv": "the area under each PFT",
        "overview.zarr": "the dominant PFT and the zone at 0.5 degrees, for the report",
    },
    public=_public,
)
