"""Pairing a map, leafscape's or any other, with independent records or an independent raster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.geo.raster_grid import Axis, Raster
from leafscape.io import files
from leafscape.io.rasters import dataset_raster, raster_variables
from leafscape.io.stores import find_store, open_store
from leafscape.io.tables import read_result
from leafscape.maps import units
from leafscape.maps.covariates.user_grids import LayerFile, open_layer
from leafscape.maps.layout import component_names
from leafscape.maps.traits import Trait
from leafscape.maps.validation.kernels.agreement import mixture_scores

_MOST_CELLS = 1_100_000  # the globe at a quarter of a degree
_BATCH = 20_000
_RECORD_SITES = "record_sites.csv"


@contextmanager
def open_trait(layer: LayerFile, trait: Trait) -> Iterator[Raster]:
    """Open a map of a trait's mean, in the trait's units."""
    if find_store(layer.file, "maps") and not layer.variable:
        maps = open_store(layer.file, "maps", check=False)
        yield dataset_raster(maps, f"{trait.name}_mean", files.redact(layer.file))
        return
    names = (f"{trait.name}_mean", trait.name, *trait.columns)
    held = {name.lower(): name for name in raster_variables(layer.file)}
    named = next((held[name.lower()] for name in names if name.lower() in held), None)
    with open_layer(
        trait.name, layer.model_copy(update={"variable": layer.variable or named})
    ) as raster:
        given = raster.units or trait.units
        if not units.suits(given, trait):
            raise InputError(
                f"{raster.source}: its units, {given!r}, are not those of {trait.name} "
                f"({trait.units}). Choose another `variable`, or correct them with `units`."
            )

        def converted(block: np.ndarray) -> np.ndarray:
            values = units.convert(block, given, trait)
            return np.where(np.isinf(values) | (trait.is_log & (values <= 0)), np.nan, values)

        yield replace(raster.derive(converted, [trait.name]), units=trait.units)


def _require_plausible(values: np.ndarray, trait: Trait, source: str) -> None:
    try:
        units.require_plausible(values, trait)
    except units.UnitError as error:
        raise InputError(f"{source}: {error}. Otherwise give the file's `units`.") from error


def pair_records(
    records: pd.DataFrame, layer: LayerFile, trait: Trait, within_km: float
) -> pd.DataFrame:
    """Add ``cell`` (-1 off the map), ``mapped`` and, for leafscape's maps, distribution scores."""
    lat, lon, observed = (records[name].to_numpy(float) for name in ("lat", "lon", "observed"))
    with open_trait(layer, trait) as raster:
        row, column, _ = raster.nearest(lat, lon, within_km)
        mapped = raster.at(row, column)[:, 0].astype(float)
        _require_plausible(mapped, trait, raster.source)
        cell = np.where(row >= 0, row * len(raster.lon) + column, -1)
    paired = records.assign(cell=cell, mapped=mapped)
    if layer.variable or not (store := find_store(layer.file, "maps")):
        return paired
    maps, scores = open_store(store, "maps", check=False), np.full((2, len(cell)), np.nan)
    parts = [dataset_raster(maps, name) for name in ("pft_fraction", *component_names(trait))]
    found = np.flatnonzero(cell >= 0)
    found = found[np.argsort(cell[found], kind="stable")]
    for start in range(0, len(found), _BATCH):
        rows = found[start : start + _BATCH]
        cover, means, sds = (part.at(row[rows], column[rows]).astype(float) for part in parts)
        scores[:, rows] = mixture_scores(observed[rows], cover, means, sds, trait.is_log)
    return paired.assign(
        probability=scores[0], crps=scores[1], fitted_cell=_fitted(store, lat, lon)
    )


def _fitted(store: str, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Mark the places whose half-degree cell has a record that the map was fitted to."""
    folder, grid = store.rstrip("/").rpartition("/")[0], Grid.at(0.5)
    if not files.exists(files.join(folder, _RECORD_SITES)):
        return np.zeros(len(lat), bool)
    sites = read_result(folder, _RECORD_SITES, usecols=["lat", "lon"])
    used = np.zeros(grid.shape, bool)
    used[grid.locate(sites["lat"].to_numpy(), sites["lon"].to_numpy())] = True
    return used[grid.locate(lat, lon)]


def _shared_edges(one: Axis, other: Axis) -> np.ndarray:
    """Give the edges of the coarser axis's cells, over the span that both have."""
    coarse = max(one, other, key=lambda axis: axis.step)
    low, high = max(one.lower[0], other.lower[0]), min(one.upper[-1], other.upper[-1])
    first = np.floor((low - coarse.lower[0]) / coarse.step + 1e-3)
    last = np.ceil((high - coarse.lower[0]) / coarse.step - 1e-3)
    return coarse.lower[0] + coarse.step * np.arange(first, last + 1)


def pair_rasters(layer: LayerFile, reference: LayerFile, trait: Trait) -> pd.DataFrame:
    """Average both maps over the coarser one's cells, or over blocks of them if they are many."""
    with open_trait(layer, trait) as mapped, open_trait(reference, trait) as observed:
        lat = _shared_edges(mapped.rows, observed.rows)
        lon = _shared_edges(mapped.columns, observed.columns)
        apart = InputError(f"{observed.source}: it has no value where the map has {trait.name}")
        if min(len(lat), len(lon)) < 2:
            raise apart
        block = int(np.ceil(np.sqrt((len(lat) - 1) * (len(lon) - 1) / _MOST_CELLS)))
        lat, lon = (np.append(edges[:-1:block], edges[-1]) for edges in (lat.clip(-90, 90), lon))
        values = [raster.regrid(lat, lon)[0].astype(float) for raster in (observed, mapped)]
        for raster, each in zip((observed, mapped), values, strict=True):
            _require_plausible(each, trait, raster.source)
    row, column = np.nonzero(np.isfinite(values[0] + values[1]))
    if not len(row):
        raise apart
    return pd.DataFrame(
        {
            "lat": (lat[row] + lat[row + 1]) / 2,
            "lon": (lon[column] + lon[column + 1]) / 2,
            "observed": values[0][row, column],
            "mapped": values[1][row, column],
            "weight": np.diff(np.sin(np.radians(lat)))[row] * np.diff(lon)[column],
        }
    )
