"""The step that invents covariates, cover and trait records, and keeps their truth."""

import io
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, Settings, StepKind
from leafscape.geo.grid import Grid
from leafscape.io.stores import open_store
from leafscape.maps.covariates.kernels.land_cover import cover_by_pft
from leafscape.maps.covariates.public_grids import COVARIATES
from leafscape.maps.covariates.store import NO_ZONE, covariate_layout, describe_covariates
from leafscape.maps.pfts import COVER_FORMS, PAPER_SCHEME
from leafscape.maps.traits import Trait, resolve_traits
from leafscape.report.blocks import Facts, Section, Text
from leafscape.simulate.kernels import world as simulated_world
from leafscape.simulate.kernels.world import COVARIATE_SCALES, WITHIN_SD, TrueTrait
from leafscape.stats.seeds import generator

_MEDIANS = {"sla": 13.0, "leaf_n": 19.0, "leaf_p": 1.2, "vcmax25": 50.0}
_SPECIES_PER_PFT, _SITES_PER_TASK = 200, 50_000


class SimulateMapInputsSettings(Settings):
    """Settings of the ``simulate_map_inputs`` step."""

    resolution: float = Field(4, ge=0.25, description="Width of the cells, in degrees.")
    sites: int = Field(300, ge=1, le=5_000_000, description="Number of sites, at random on land.")
    records_per_site: int = Field(6, ge=1, le=_SPECIES_PER_PFT, description="Species at each site.")
    traits: list[str] = Field([], description="Default: sla, leaf_n, leaf_p and any declared.")
    declared_traits: dict[str, Trait] = Field({}, description="Further traits, as for `sites`.")
    range_km: float = Field(1000, gt=0, description="Range of the traits' spatial fields.")


def _describe(settings: SimulateMapInputsSettings) -> dict[str, Any]:
    grid = Grid.at(settings.resolution)
    return describe_covariates(grid, PAPER_SCHEME, list(COVARIATE_SCALES), [], "simulated")


def check(settings: SimulateMapInputsSettings, planned: Planned) -> Estimate:
    """Say what the step will hold."""
    traits = resolve_traits(settings.traits, settings.declared_traits)
    records, cells = (
        settings.sites * settings.records_per_site,
        Grid.at(settings.resolution).rows ** 2,
    )
    facts = {"cells": int(0.76 * cells), "records": records, "traits": [t.name for t in traits]}
    return Estimate(
        tasks=-(-settings.sites // _SITES_PER_TASK),
        task_memory=100e6 + 300 * min(settings.sites, _SITES_PER_TASK) * settings.records_per_site,
        disk=60 * records + 200 * cells,
        facts=_describe(settings) | facts,
        lower="records_per_site",
    )


def _draw_records(
    batch: tuple[int, int],
    grid: Grid,
    cover: np.ndarray,
    covariates: np.ndarray,
    truths: list[TrueTrait],
    per_site: int,
) -> dict[str, np.ndarray]:
    """Scatter sites over the land, and draw species at each in proportion to their PFTs' cover."""
    rng, sites = generator(truths[0].seed, "records", batch[0]), batch[1]
    row, column = np.nonzero(cover.any(axis=0))
    area = np.cos(np.radians(grid.lat[row]))
    chosen = rng.choice(len(row), sites, p=area / area.sum())
    row, column = row[chosen], column[chosen]
    shift = rng.uniform(-0.499, 0.499, (2, sites)) * grid.resolution
    lat, lon = (grid.lat[row] + shift[0]).round(6), (grid.lon[column] + shift[1]).round(6)
    shares = cover[:, row, column].cumsum(axis=0)
    pft = (rng.random((sites, per_site)) * shares[-1, :, None] > shares[..., None]).sum(axis=0)
    species = (
        rng.integers(_SPECIES_PER_PFT, size=(sites, 1)) + np.arange(per_site)
    ) % _SPECIES_PER_PFT
    records = {"species": pft * _SPECIES_PER_PFT + species, "lat": lat, "lon": lon, "pft": pft}
    for truth in truths:
        local = truth.local_part(lat, lon, covariates[row, column])[:, None]
        records[truth.name] = (
            truth.pft_levels()[pft] + local + WITHIN_SD * rng.normal(size=pft.shape)
        )
    return {name: v.ravel() if v.ndim > 1 else v.repeat(per_site) for name, v in records.items()}


def _write_records(ctx: Context, parts: list[dict[str, np.ndarray]], traits: list[Trait]) -> None:
    records = pd.concat(map(pd.DataFrame, parts), ignore_index=True)
    count = len(PAPER_SCHEME) * _SPECIES_PER_PFT
    names = [f"Simulata{number // 5} species{number}" for number in range(count)]
    records["species"] = pd.Categorical.from_codes(records["species"], names)
    records["pft"] = pd.Categorical.from_codes(records["pft"], PAPER_SCHEME.names)
    for trait in traits:
        records[trait.name] = trait.from_model(records[trait.name].to_numpy())
    content = io.BytesIO()
    records.to_parquet(content, index=False)
    ctx.write_bytes("records.parquet", content.getvalue())


def run(settings: SimulateMapInputsSettings, ctx: Context) -> None:
    """Write the covariate store, the records and the truth."""
    grid, pfts = Grid.at(settings.resolution), len(PAPER_SCHEME)
    lat, lon = np.meshgrid(grid.lat, grid.lon, indexing="ij")
    land, covariates, zone, forms = simulated_world.environment(ctx.seed, lat, lon)
    pft_of = np.array([PAPER_SCHEME.classify(form) for form in COVER_FORMS])
    cover = cover_by_pft(forms, zone, pft_of, pfts)
    layers = {name: np.where(land, v, np.nan).astype(np.float32) for name, v in covariates.items()}
    labels = {name: (COVARIATES[name][0], f"simulated {COVARIATES[name][1]}") for name in layers}
    store = covariate_layout(_describe(settings), labels).create_store(ctx)
    rest = {"pft_fraction": cover, "vegetated": land, "zone": np.where(land, zone, NO_ZONE)}
    for name, values in (layers | rest).items():
        store.write(name, values)
    store.finish(cells=int(land.sum()))

    traits = resolve_traits(settings.traits, settings.declared_traits)
    stacked = np.stack(list(layers.values()), axis=-1)
    truths, truth = [], xr.Dataset(coords=grid.coords() | {"pft": np.arange(1, pfts + 1)})
    for trait in traits:
        median = _MEDIANS.get(trait.name, np.mean(trait.typical or float(trait.is_log)))
        level = float(trait.to_model(np.array(median)))
        truths.append(TrueTrait(ctx.seed, trait.name, level, pfts, settings.range_km))
        mean = np.full(cover.shape, np.nan, np.float32)
        local = truths[-1].local_part(lat[land], lon[land], stacked[land])
        mean[:, land] = truths[-1].pft_levels()[:, None] + local
        prefix, units = (
            (f"{trait.name}_log", "1") if trait.is_log else (f"{trait.name}_pft", trait.units)
        )
        attrs = {"units": units, "long_name": "true mean at the cell's centre"}
        truth[f"{prefix}_mean"] = (("pft", "lat", "lon"), mean, attrs)
        attrs = {"units": units, "long_name": "true SD among the species of a site"}
        truth[f"{prefix}_sd"] = ("pft", np.full(pfts, WITHIN_SD), attrs)
    size = {"sites": settings.sites, "records": settings.sites * settings.records_per_site}
    ctx.write_store("truth.zarr", "truth", truth.assign_attrs(size, range_km=settings.range_km))

    starts = range(0, settings.sites, _SITES_PER_TASK)
    batches = [(start, min(_SITES_PER_TASK, settings.sites - start)) for start in starts]
    shared = {"grid": grid, "cover": cover, "covariates": stacked, "truths": truths}
    shared["per_site"] = settings.records_per_site
    parts = ctx.map(_draw_records, batches, label="simulating", unit="batches", shared=shared)
    _write_records(ctx, parts, traits)


def report(folder: str) -> list[Section]:
    """Say how the data were made."""
    truth = open_store(folder, "truth").attrs
    how = (
        "Continents, climate, soil, cover and species are invented. A trait is its level for the "
        "PFT, plus slopes on five covariates, a spatial field with a range of "
        f"{truth['range_km']:g} km, and scatter among the species of a site."
    )
    facts = Facts({"Simulated sites": truth["sites"], "Simulated records": truth["records"]})
    return [Section("Simulated map inputs", [Text(how), facts])]


STEP = StepKind(
    summary="Simulate covariates, PFT cover and trait records whose truth is known.",
    settings=SimulateMapInputsSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "covariates.zarr": "as the `covariates` step writes it",
        "records.parquet": "`species, lat, lon, pft` and a column for each trait",
        "truth.zarr": "the true `TRAIT_log_mean` (pft, lat, lon) and `TRAIT_log_sd` (pft)",
    },
    simulates=True,
)
