"""Covariates and cells for records: from a grid, or from the table's own columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.geo.raster_grid import Raster
from leafscape.geo.sphere import unit_vectors
from leafscape.io.rasters import dataset_raster
from leafscape.maps.covariates import public_grids
from leafscape.maps.covariates.store import NO_ZONE, Covariates
from leafscape.maps.covariates.tiles import Sources, make_tile
from leafscape.maps.pfts import PAPER_SCHEME
from leafscape.maps.records.pft_assignment import Candidates
from leafscape.maps.records.record_tables import RecordTable

PAPER_COLUMNS = (*public_grids.COVARIATES, "blk")


def public_covariates(fill_km: float = 100) -> Covariates:
    """The public covariates and CLM's zones at 0.5 degrees, in memory and with no cover."""
    grid = public_grids.HALF_DEGREE
    fields = [public_grids.read_climate(), public_grids.read_soil()]
    sources = Sources(PAPER_SCHEME, "clm", fill_km, fields, {}, public_grids.read_zone_indicators())
    variables, _ = make_tile(sources, grid, slice(0, grid.shape[0]), slice(0, grid.shape[1]))
    planes = {name: (("lat", "lon"), v) for name, v in variables.items() if v.ndim == 2}
    attrs = {"covariates": list(public_grids.COVARIATES), "zones": "clm"}
    return Covariates(xr.Dataset(planes, grid.coords(), attrs))


def zone_raster(store: Covariates) -> Raster:
    """The zone of each land cell; NaN where the store has no covariates."""
    zones = dataset_raster(store.dataset, "zone")
    return zones.derive(lambda block: np.where(block == NO_ZONE, np.nan, block), ["zone"])


def zoned_pfts(
    store: Covariates, candidates: Candidates, row: np.ndarray, column: np.ndarray
) -> np.ndarray:
    """Each record's PFT by the rule that gave the cover of its cell its PFTs."""
    zone = zone_raster(store).at(row, column)[:, 0].astype(int)
    if store.dataset.attrs["zones"] != "cover":
        return candidates.in_zone(zone)
    return candidates.in_cover(zone, dataset_raster(store.dataset, "pft_fraction").at(row, column))


def own_covariates(tables: Sequence[RecordTable], named: Sequence[str]) -> list[str]:
    """Those of the paper's covariates, and of ``named``, that every table has a column for."""
    return [
        name
        for name in dict.fromkeys((*PAPER_COLUMNS, *named))
        if all(table.table is not None and table.table.find(name) for table in tables)
    ]


def own_values(tables: Sequence[RecordTable], names: Sequence[str]) -> np.ndarray:
    """The tables' own covariates, as (record, covariate)."""
    files = [table.table for table in tables if table.table is not None]
    return np.vstack([file.matrix([file.require(name) for name in names]) for file in files])


def paper_cells(table: RecordTable) -> np.ndarray:
    """A table's own cell numbers, or -1."""
    if table.table is None or not (column := table.table.find("dists")):
        return np.full(len(table.frame), -1)
    numbers = np.nan_to_num(table.table.numbers(column), nan=-1)
    if (wrong := (numbers != numbers.round()) | (np.abs(numbers) > 1e15)).any():
        place = f"{table.source}, line {table.table.lines[wrong.argmax()]}, column {column!r}"
        raise InputError(f"{place}: a cell number must be a whole number")
    return numbers.astype(np.int64)


def with_cells(records: pd.DataFrame, cell_size: float, keep_own: bool) -> pd.DataFrame:
    """Add each record's ``cell``, and the place of that cell's spatial field.

    The table's own cells lie at their first record, as in the paper; others at their records' mean.
    """
    lat, lon = records["lat"].to_numpy(), records["lon"].to_numpy()
    if keep_own:
        cell = records["paper_cell"].to_numpy()
    elif cell_size:
        grid = Grid.at(cell_size, "cell_size")
        cell = np.ravel_multi_index(grid.locate(lat, lon), grid.shape)
    else:
        cell = np.unique(lat + 1j * lon, return_inverse=True)[1]
    _, first, member = np.unique(cell, return_index=True, return_inverse=True)
    centre = np.array([lat[first], lon[first]])
    if cell_size and not keep_own:
        x, y, z = (np.bincount(member, axis) for axis in unit_vectors(lat, lon).T)
        centre = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]).round(9)
    return records.assign(cell=cell, cell_lat=centre[0, member], cell_lon=centre[1, member])
