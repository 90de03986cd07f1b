"""Score any map against records or a raster that it was not made from."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, StepKind
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.rasters import raster_variables
from leafscape.io.stores import find_store, open_store
from leafscape.maps.covariates.user_grids import LayerFile
from leafscape.maps.layout import mapped_traits
from leafscape.maps.records import merging
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.record_tables import found_traits, read_record_table
from leafscape.maps.records.settings import TableSettings
from leafscape.maps.traits import BUILT_IN_TRAITS, Trait, resolve_traits
from leafscape.maps.validation.independent import open_trait, pair_rasters, pair_records
from leafscape.maps.validation.kernels.agreement import agreement
from leafscape.report.blocks import Section
from leafscape.stats.scores import score_rows
from leafscape.stats.seeds import generator

_MOST_PAIRS_KEPT = 100_000


class IndependentSettings(TableSettings):
    """Settings of the ``independent_validation`` step."""

    maps: LayerFile = Field(
        description="The map to score: a `maps.zarr` or its job's folder, or any netCDF, GeoTIFF "
        "or Zarr map, as a path or `{file, variable, units}`."
    )
    records: Input | None = Field(
        None, description="A table with `lat`, `lon` and traits: single plants, or means of plots."
    )
    raster: LayerFile | None = Field(
        None, description="An independent map, as a path or `{file, variable, units}`."
    )
    max_distance_km: float = Field(
        50, ge=0, le=1000, description="A record off the map takes the nearest cell this far."
    )

    @model_validator(mode="after")
    def _something_to_compare(self) -> Self:
        if not self.records and not self.raster:
            raise ValueError("give `records`, `raster` or both to score the map against")
        return self


def _named_traits(layer: LayerFile, traits: list[Trait], chosen: bool, setting: str) -> list[Trait]:
    """Find which traits a gridded file holds, by its variables' names or else by `traits`."""
    url = find_store(layer.file, "maps") or layer.file
    held = {
        name.lower() for name in ([layer.variable] if layer.variable else raster_variables(url))
    }
    named = [
        t for t in traits if held & {n.lower() for n in (t.name, f"{t.name}_mean", *t.columns)}
    ]
    if len(traits) == 1 or (named and (not chosen or named == traits)):
        return named or traits
    raise InputError(
        f"{setting}: say with `traits` which one trait {files.redact(layer.file)} holds, or name "
        f"its variables after the traits ({', '.join(trait.name for trait in traits)})"
    )


def _with_map_traits(
    settings: IndependentSettings, facts: Mapping[str, Any] | None
) -> IndependentSettings:
    """Declare the map's traits, so that they are read in its units. Returns those to look for."""
    if facts is not None:
        held = [Trait.model_validate(trait) for trait in facts.get("traits", ())]
    elif find_store(settings.maps.file, "maps") and not settings.maps.variable:
        held = mapped_traits(open_store(settings.maps.file, "maps"))
    else:
        held = _named_traits(settings.maps, settings.wanted_traits(), bool(settings.traits), "maps")
    declared = {t.name: t for t in held if t.name not in BUILT_IN_TRAITS} | settings.declared_traits
    names = [trait.name for trait in held]
    asked = (
        [t.name for t in resolve_traits(settings.traits, declared)] if settings.traits else names
    )
    if facts is None and (absent := [name for name in asked if name not in names]):
        raise InputError(f"traits: the map has no {absent[0]}, only {', '.join(names)}")
    return settings.model_copy(update={"declared_traits": declared, "traits": asked})


def _read_records(
    settings: IndependentSettings, chosen: bool, ledger: Ledger
) -> tuple[pd.DataFrame, list[Trait]]:
    table = read_record_table(str(settings.records), settings, ledger)
    wanted = settings if chosen else settings.model_copy(update={"traits": []})
    traits = found_traits([table], wanted)
    records = table.frame.assign(source=table.source)
    return ledger.drop(records, records["lat"].isna().to_numpy(), merging.NO_COORDINATES), traits


def check(settings: IndependentSettings, planned: Planned) -> Estimate:
    """Open the files that exist already, and see that they share a trait."""
    chosen = bool(settings.traits)
    settings = _with_map_traits(settings, planned.facts(settings.maps.file))
    if settings.records and planned.facts(settings.records) is None:
        _read_records(settings, chosen, Ledger())
    for setting, layer in (("maps", settings.maps), ("raster", settings.raster)):
        if layer and planned.facts(layer.file) is None:
            for trait in _named_traits(layer, settings.wanted_traits(), chosen, setting):
                with open_trait(layer, trait) as raster:
                    raster.read(slice(0, 1), slice(0, 1))
    return Estimate(tasks=2 * len(settings.traits), task_memory=4e8)


def _score_records(
    trait: Trait, records: pd.DataFrame, settings: IndependentSettings
) -> tuple[dict[str, dict[str, float]], pd.DataFrame, np.ndarray]:
    """Give scores by split, the cells' means, and the lines that lie off the map."""
    own = records.loc[records[trait.name].notna(), ["line", "lat", "lon", trait.name]]
    own = own.rename(columns={trait.name: "observed"})
    paired = pair_records(own, settings.maps, trait, settings.max_distance_km)
    off, paired = paired["line"][paired["cell"] < 0].to_numpy(), paired[paired["cell"] >= 0]
    rules = {"lat": "first", "lon": "first", "observed": "mean", "mapped": "first"}
    cells = paired.groupby("cell").agg(rules)
    splits = {"records": paired, "cells": cells}
    if "fitted_cell" in paired and paired["fitted_cell"].any():
        splits["new_cells"] = paired[~paired["fitted_cell"]].groupby("cell").agg(rules)
    if paired.empty:
        return {}, cells, off
    return {split: _scores(rows) for split, rows in splits.items()}, cells, off


def _score_raster(
    trait: Trait, settings: IndependentSettings, seed: int
) -> tuple[dict[str, dict[str, float]], pd.DataFrame]:
    assert settings.raster is not None
    cells = pair_rasters(settings.maps, settings.raster, trait)
    kept = np.sort(generator(seed, "pairs").permutation(len(cells))[:_MOST_PAIRS_KEPT])
    return {"raster": _scores(cells)}, cells.drop(columns="weight").iloc[kept]


def _scores(rows: pd.DataFrame) -> dict[str, float]:
    if rows.empty:
        return {"count": 0}
    weights = rows["weight"].to_numpy() if "weight" in rows else np.ones(len(rows))
    scores = agreement(rows["observed"].to_numpy(), rows["mapped"].to_numpy(), weights)
    if "crps" in rows:
        scores["coverage"] = float(rows["probability"].between(0.025, 0.975).mean())
        scores["crps"] = float(rows["crps"].mean())
    return scores | {"count": len(rows)}


def run(settings: IndependentSettings, ctx: Context) -> None:
    """Pair the map with the evidence, and score it."""
    chosen, results = bool(settings.traits), []
    settings = _with_map_traits(settings.for_step(ctx.provenance), None)
    shared: dict[str, Any] = {"settings": settings}
    if settings.records:
        ledger = Ledger()
        records, traits = _read_records(settings, chosen, ledger)
        found = ctx.map(
            _score_records,
            traits,
            label="scoring",
            unit="traits",
            shared=shared | {"records": records},
        )
        for trait, (scores, cells, off) in zip(traits, found, strict=True):
            reason = f"no mapped {trait.name} within {settings.max_distance_km:g} km"
            ledger.leave_out(files.redact(settings.records), off, reason, whole=False)
            results += [(trait, "cells", scores, cells)] if scores else []
        if not results:
            raise InputError(
                f"{files.redact(settings.records)}: no record lies within "
                f"{settings.max_distance_km:g} km of the map. Are lat and lon swapped?"
            )
        ledger.write(ctx)
    if settings.raster:
        traits = _named_traits(settings.raster, settings.wanted_traits(), chosen, "raster")
        shared |= {"seed": ctx.seed}
        found = ctx.map(_score_raster, traits, label="comparing", unit="traits", shared=shared)
        for trait, (scores, cells) in zip(traits, found, strict=True):
            results.append((trait, "raster", scores, cells))

    store = find_store(settings.maps.file, "maps")
    model = open_store(store, "maps").attrs["model"] if store else files.name_of(settings.maps.file)
    rows = [
        row
        for trait, _, scores, _ in results
        for split, metrics in scores.items()
        for row in score_rows(trait.name, files.redact(model), split, metrics)
    ]
    ctx.write_table("scores.csv", pd.DataFrame(rows).dropna())
    pairs = pd.concat(
        cells.assign(target=trait.name, units=trait.units, split=split)
        for trait, split, _, cells in results
    )
    ctx.write_table(
        "pairs.csv", pairs[["target", "units", "split", "lat", "lon", "observed", "mapped"]]
    )


def report(folder: str) -> list[Section]:
    """Show the scores, and where the map is off."""
    from leafscape.maps.validation.independent_report import independent_sections

    return independent_sections(folder)


STEP = StepKind(
    summary="Score any trait map against independent records or an independent raster.",
    settings=IndependentSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "scores.csv": "RMSE, bias, R2, correlations and counts, for `records`, their means in "
        "`cells`, the `new_cells` that the fit had no record in, and the `raster`. For records "
        "and leafscape's own maps, also coverage and CRPS.",
        "pairs.csv": "The observed and mapped mean of each cell; of a raster, up to 100,000 cells.",
        "accounting.csv": "The rows of the records, by what became of them.",
    },
)
