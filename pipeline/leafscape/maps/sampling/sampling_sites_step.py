"""Rank the cells where new records would most reduce the maps' uncertainty."""

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.geo.grid import Window
from leafscape.geo.sphere import chord_to_km, unit_vectors
from leafscape.maps.covariates.store import NO_ZONE, open_covariates
from leafscape.maps.mapping.stored_fits import StoredFitSettings, used_predictors
from leafscape.maps.mapping.tiles import tile_points
from leafscape.maps.models.fit_store import StoredFit, read_fit
from leafscape.maps.models.interface import Points
from leafscape.maps.models.pooled.sampling import rank_for_sampling
from leafscape.maps.tiling import preview_grid, stated_grid
from leafscape.report.blocks import Section


class SamplingSettings(StoredFitSettings):
    """Settings of the ``sampling_sites`` step."""

    count: int = Field(50, ge=1, le=1000, description="How many cells to rank.")
    plants: int = Field(20, ge=1, description="Records that a survey of one cell would add.")
    candidates: int = Field(
        2500,
        ge=10,
        le=10_000,
        description="About how many evenly spaced cells to choose among and to judge by.",
    )


def check(settings: SamplingSettings, planned: Planned) -> Estimate:
    """Check that the fit suits the grid."""
    facts, gridded = settings.facts(planned)
    return Estimate(
        tasks=2 * len(stated_grid(gridded).tiles()) + 1,
        task_memory=8 * settings.candidates**2 * (len(facts["traits"]) + 5)
        + 400 * facts["records"],
        lower="candidates",
    )


def _measure(window: Window, covariates: str) -> tuple[float, np.ndarray]:
    """The vegetated area, in cells at the equator, and the preview's cells that have land."""
    source = open_covariates(covariates)
    part, shown = source.dataset.isel(lat=window[0], lon=window[1]), preview_grid(source.grid)
    lat, lon = part["lat"].values, part["lon"].values
    row, column = shown.locate(lat, lon)
    land = np.add.outer(row * shown.shape[1], column)[part["zone"].values != NO_ZONE]
    return float(np.cos(np.radians(lat)) @ part["vegetated"].values.sum(axis=1)), np.unique(land)


def _lattice(
    window: Window, covariates: str, names: list[str], stride: int
) -> tuple[np.ndarray, ...]:
    """Take every few cells, and fewer toward the poles: lat, lon, covariates, cover and area."""
    tile = open_covariates(covariates).tile(*window, names)
    row, column = np.nonzero(tile.mask)
    width = np.cos(np.radians(tile.lat))
    across = np.rint(stride / width) if stride > 1 else np.ones(len(width))
    kept = (row + window[0].start) % stride == stride // 2
    kept &= (column + window[1].start) % across == across // 2
    points, area = tile_points(tile), width * across * tile.fractions.sum(axis=1)
    return tuple(a[kept] for a in (tile.lat, tile.lon, tile.covariates, points.cover, area))


def _rank(
    settings: SamplingSettings, fit: StoredFit, points: Points, area: np.ndarray
) -> pd.DataFrame:
    pooled = fit.fits[0]
    cells, reduction = rank_for_sampling(pooled, points, area, settings.count, settings.plants)
    xyz, tree = unit_vectors(points.lat[cells], points.lon[cells]), pooled.model.tree
    chord = np.linalg.norm(tree.xyz[tree.nearest(xyz, 1)[:, 0]] - xyz, axis=1)
    return pd.DataFrame(
        {
            "rank": np.arange(1, len(cells) + 1),
            "lat": points.lat[cells],
            "lon": points.lon[cells],
            "dominant_pft": np.array(fit.scheme.names)[points.cover[cells].argmax(axis=1)],
            "nearest_record_km": chord_to_km(chord).round(),
            "reduction": reduction.mean(axis=1),
            "cumulative_reduction": reduction.mean(axis=1).cumsum(),
        }
        | {f"{name}_reduction": own for name, own in zip(pooled.traits, reduction.T, strict=True)}
    )


def run(settings: SamplingSettings, ctx: Context) -> None:
    """Write ``sampling_sites.csv``, if the model can say what a new record would teach."""
    fit = read_fit(settings.fit, data=False)
    if fit.model != "pooled":
        ctx.log(f"skipped: cells are ranked by the pooled model, not by {fit.model}")
        return
    grid = open_covariates(settings.covariates, check=True).grid
    tiles, source = grid.tiles(), {"covariates": settings.covariates}
    areas, land = zip(*ctx.map(_measure, tiles, "measuring", "tiles", source), strict=True)
    stride = max(int(np.ceil(np.sqrt(sum(areas) / settings.candidates))), 1)
    shared = source | {"names": used_predictors(fit), "stride": stride}
    parts = ctx.map(_lattice, tiles, label="thinning", unit="tiles", shared=shared)
    lat, lon, covariates, cover, area = map(np.concatenate, zip(*parts, strict=True))
    if not len(lat):
        ctx.log("skipped: there is no vegetated cell to rank")
        return
    cells = {"fit": fit, "points": Points(lat, lon, covariates, cover), "area": area}
    [table] = ctx.map(_rank, [settings], label="ranking", unit="lists", shared=cells)
    ctx.write_table("sampling_sites.csv", table)
    ctx.write_table("candidates.csv", pd.DataFrame({"lat": lat, "lon": lon}))
    shown = preview_grid(grid)
    mask = np.zeros(shown.shape, np.int8)
    mask.put(np.concatenate(land), 1)
    layer = (shown.dims, mask, {"units": "1", "long_name": "land"})
    ctx.write_store("land.zarr", "land", xr.Dataset({"land": layer}, shown.coords()))


def report(folder: str) -> list[Section]:
    """Show the ranked cells."""
    from leafscape.maps.sampling.report import sampling_sections

    return sampling_sections(folder)


STEP = StepKind(
    summary="Rank the cells where new records would most reduce a pooled fit's uncertainty.",
    settings=SamplingSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "sampling_sites.csv": "The cells in order, and the share of the variance of the mapped "
        "means that a survey of each would remove after those before it.",
        "candidates.csv": "The cells that were considered.",
        "land.zarr": "The land, for the report's map.",
    },
)
