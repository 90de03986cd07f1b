"""Conservative regridding: area-weighted sums over the tiles of maps, for each cell of a grid.

A new cell holds the mixture of the cells that it overlaps, so its SD includes the spread between
them. Layers of all plants are weighted by area, and those of one PFT by area times its cover.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import xarray as xr
from scipy import sparse

from leafscape.engine.runner import Runner
from leafscape.geo.grid import Grid
from leafscape.geo.target_grids import WHOLE, Block, Mesh, TargetGrid
from leafscape.io.packing import digest
from leafscape.io.stores import Variable, open_store
from leafscape.maps.layout import AREA_LAYERS, component_names, flat_layers, mapped_traits
from leafscape.maps.traits import Trait
from leafscape.stats.mixture import solve_quantiles
from leafscape.stats.ragged_mixtures import (
    Components,
    condense,
    match_moments,
    natural_moments,
    ratio,
)

KIND = "regridded"
_BLOCK_DEGREES, _USUAL_SIDE, _MESH_BLOCK = 40, 240, 16384
# With more source cells than this in a new one, their components are merged to save memory.
_MOST_UNMERGED = 16
_LONGEST_UNMERGED = 360


@dataclass(frozen=True)
class Stored:
    """Maps or an ensemble that each worker opens for itself."""

    url: str
    kind: str
    edition: str
    """Tells it from an earlier store at the same place, which a worker may have open."""
    cover: "Stored | None" = None
    """Maps that lend their ``vegetated_fraction`` to an ensemble which has none."""

    @classmethod
    def of(cls, dataset: xr.Dataset, cover: "Stored | None" = None) -> "Stored":
        """Refer to a store that is open."""
        edition = digest([dataset.attrs, dataset["lat"].values, dataset["lon"].values])
        return cls(dataset.encoding["source"], dataset.attrs["leafscape_store"], edition, cover)

    def open(self) -> xr.Dataset:
        """Return the store, lazily. It is shared, so read windows of it and do not change it."""
        return _opened(self)


# Opening a store costs more than summing a tile of it.
@functools.lru_cache(maxsize=4)
def _opened(stored: Stored) -> xr.Dataset:
    dataset = open_store(stored.url, stored.kind, check=False)
    if stored.cover and "vegetated_fraction" not in dataset:
        dataset["vegetated_fraction"] = stored.cover.open().variables["vegetated_fraction"]
    return dataset


@dataclass(frozen=True)
class Sums:
    """Area-weighted sums, as (cell, ...) arrays, for those cells of a grid that have any."""

    cells: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    values: dict[str, np.ndarray] = field(default_factory=dict)
    mixtures: dict[str, Components] = field(default_factory=dict)


class Summer(Protocol):
    """What to sum. It is a dataclass, so that it can be sent to workers."""

    def reads(self, maps: xr.Dataset) -> list[str]:
        """Name the variables that it needs, beside the cover."""

    def sums(self, tile: xr.Dataset, areas: sparse.csc_array) -> Sums:
        """Sum one tile, given the (new cell, tile cell) km2 that they share."""


class Tiling:
    """The tiles in which maps are stored or computed."""

    def __init__(self, grid: Grid, starts: Sequence[np.ndarray] | None = None) -> None:
        starts = starts or [np.arange(0, size, grid.tile) for size in grid.shape]
        self.grid, self.boxes = grid, merged(grid, *starts)
        ends = ([*map(int, own), size] for own, size in zip(starts, grid.shape, strict=True))
        along = ([slice(*pair) for pair in itertools.pairwise(own)] for own in ends)
        self.blocks: list[Block] = list(itertools.product(*along))

    @classmethod
    def of(cls, maps: xr.Dataset) -> "Tiling":
        """Return the chunks of Dask or of the store, or else the grid's usual tiles."""
        grid, cover = Grid.of(maps), maps.variables["pft_fraction"]
        if cover.chunks:
            return cls(grid, [np.cumsum([0, *sizes[:-1]]) for sizes in cover.chunks[-2:]])
        sides = cover.encoding.get("chunks", [grid.tile] * 2)[-2:]
        return cls(grid, [np.arange(0, *pair) for pair in zip(grid.shape, sides, strict=True)])

    def under(self, grid: TargetGrid) -> list[tuple[Block, Grid]]:
        """Return the tiles that a grid overlaps, and the cells of each."""
        touched = np.unique(grid.overlaps(WHOLE, self.boxes).nonzero()[1])
        return [(self.blocks[tile], self.grid.part(*self.blocks[tile])) for tile in touched]

    def block_shape(self, grid: TargetGrid, longest: int = 360) -> tuple[int, ...]:
        """Return the cells of one task: whole tiles if it can, so that few tasks read any one."""
        if isinstance(grid, Mesh):
            return max(1, _MESH_BLOCK // math.prod(grid.shape[1:])), *grid.shape[1:]
        degrees = max(self.boxes.y.step, self.boxes.x.step)
        cells = round(degrees / self.grid.y.step)
        own, theirs = (each.x.lower.round(6) % 360 for each in (self.boxes, grid))
        tiles = max(_BLOCK_DEGREES // degrees, 2 if np.isin(own, theirs).all() else 3)
        # Only merged components take less memory than the tiles that they came from.
        if grid.y.step * grid.x.step < 2 * _MOST_UNMERGED * self.grid.y.step**2:
            tiles = min(tiles, max(1, _LONGEST_UNMERGED // cells))
        longest = min(longest, max(cells, _USUAL_SIDE))
        sides = (np.clip(round(tiles * degrees / a.step), 1, longest) for a in (grid.y, grid.x))
        # A last row or two would read their tiles all over again.
        pairs = zip(sides, grid.shape, strict=True)
        return tuple(size if size < 1.05 * side else int(side) for side, size in pairs)


def merged(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> Grid:
    """Return the larger cells that start at these rows and columns of an ascending grid."""
    lat, lon = (
        np.column_stack([bounds[starts, 0], np.append(bounds[starts[1:], 0], bounds[-1, 1])])
        for bounds, starts in ((grid.lat_bounds, rows), (grid.lon_bounds, columns))
    )
    return Grid(lat.mean(axis=1), lon.mean(axis=1), lat, lon)


def sum_here(summers: Sequence[Summer], maps: xr.Dataset, grid: TargetGrid) -> list[Sums]:
    """Sum maps over a grid in this process, one tile at a time."""
    tiles = ((maps.isel(lat=r, lon=c), cells) for (r, c), cells in Tiling.of(maps).under(grid))
    return _add_up(summers, [_sum_tile(*tile, summers, grid) for tile in tiles])


def sum_lazily(summers: Sequence[Summer], maps: xr.Dataset, grid: TargetGrid) -> Any:
    """Return the result of ``sum_here`` as a Dask Delayed, with a task for each tile."""
    from dask import delayed

    names = {"pft_fraction", "vegetated_fraction"}.union(*(each.reads(maps) for each in summers))
    needed = maps[sorted(name for name in names if name in maps)]
    # Dask would otherwise search these for collections, field by field.
    whole, target = (delayed(each, traverse=False) for each in (summers, grid))
    parts = [
        delayed(_sum_tile)(needed.isel(lat=r, lon=c), delayed(own, traverse=False), whole, target)
        for (r, c), own in Tiling.of(maps).under(grid)
    ]
    return delayed(_add_up)(whole, parts)


def sum_tiles(
    summers: Sequence[Summer],
    maps: xr.Dataset | Stored,
    grid: TargetGrid,
    runner: Runner,
    label: str,
) -> list[Sums]:
    """Sum maps over a small grid, with a task for each tile."""
    if isinstance(maps, xr.Dataset):
        return sum_lazily(summers, maps, grid).compute(scheduler=runner.scheduler())
    shared = {"stored": maps, "summers": list(summers), "grid": grid}
    tiles = Tiling.of(maps.open()).under(grid)
    return _add_up(summers, runner.map(_sum_stored, tiles, label, "tiles", shared=shared))


def _sum_stored(
    tile: tuple[Block, Grid], stored: Stored, summers: Sequence[Summer], grid: TargetGrid
) -> list[Sums]:
    (rows, columns), cells = tile
    return _sum_tile(stored.open().isel(lat=rows, lon=columns), cells, summers, grid)


def _sum_tile(
    tile: xr.Dataset, cells: Grid, summers: Sequence[Summer], grid: TargetGrid
) -> list[Sums]:
    areas = sparse.csc_array(grid.overlaps(WHOLE, cells))
    return [summer.sums(tile, areas) for summer in summers]


def _add_up(summers: Sequence[Summer], tiles: Sequence[Sequence[Sums]]) -> list[Sums]:
    return [_total([tile[which] for tile in tiles]) for which in range(len(summers))]


def _total(parts: Iterable[Sums]) -> Sums:
    parts = [part for part in parts if len(part.cells)]
    if len(parts) < 2:
        return parts[0] if parts else Sums()
    cells = np.unique(np.concatenate([part.cells for part in parts]))
    values = {name: np.zeros((len(cells), *own.shape[1:])) for name, own in parts[0].values.items()}
    for part in parts:
        for name, total in values.items():
            total[np.searchsorted(cells, part.cells)] += part.values[name]
    mixtures = {}
    for name in parts[0].mixtures:
        arrays = zip(*(vars(part.mixtures[name]).values() for part in parts), strict=True)
        mixtures[name] = Components(*map(np.concatenate, arrays))
    return Sums(cells, values, mixtures)


def read_flat(tile: xr.Dataset, name: str) -> np.ndarray:
    """Read a variable as (..., cell), with cells row by row; repeated if it has no place."""
    variable, cells = tile.variables[name], tile.sizes["lat"] * tile.sizes["lon"]
    if "lat" in variable.dims:
        return variable.values.reshape(*variable.shape[:-2], cells)
    return np.broadcast_to(variable.values[..., None], (*variable.shape, cells))


def read_shares(tile: xr.Dataset, areas: sparse.csc_array) -> tuple[np.ndarray, np.ndarray]:
    """Return each PFT's share of the vegetation and of the cell; zero outside ``areas``."""
    shares = read_flat(tile, "pft_fraction")
    shares = np.where((shares > 0) & (np.diff(areas.indptr) > 0), shares, np.float64(0))
    if "vegetated_fraction" not in tile:
        return shares, shares
    return shares, shares * np.nan_to_num(read_flat(tile, "vegetated_fraction"))


def reached(areas: sparse.csc_array, used: np.ndarray) -> tuple[np.ndarray, sparse.csc_array]:
    """Return the new cells that overlap these cells of a tile, and those rows of ``areas``."""
    cells = np.unique(areas[:, used].indices)
    return cells, areas[cells]


@dataclass(frozen=True)
class MapLayers:
    """The layers of a maps store, on another grid."""

    traits: list[Trait]
    flat: list[str]
    levels: np.ndarray
    pfts: int

    @classmethod
    def of(cls, maps: xr.Dataset) -> "MapLayers":
        """Take every layer that can be regridded."""
        # The mean of class numbers is no class.
        flat = [name for name in flat_layers(maps) if "flag_meanings" not in maps[name].attrs]
        return cls(mapped_traits(maps), flat, maps["quantile"].values, maps.sizes["pft"])

    def reads(self, maps: xr.Dataset) -> list[str]:
        """Name the variables that it needs, beside the cover."""
        by_trait = ((*component_names(t), f"{t.name}_quantile") for t in self.traits)
        return [*self.flat, *itertools.chain(*by_trait)]

    def variables(
        self, maps: xr.Dataset, grid: TargetGrid, chunks: tuple[int, ...]
    ) -> dict[str, Variable]:
        """Declare the layers."""
        declared = {
            name: Variable(grid.dims, "float32", chunks, *described)
            for name, described in AREA_LAYERS.items()
        }
        for name in ("pft_fraction", *self.reads(maps)):
            leading, attrs = tuple(map(str, maps[name].dims[:-2])), maps[name].attrs
            declared[name] = Variable(
                (*leading, *grid.dims),
                "float32",
                (*[-1] * len(leading), *chunks),
                attrs.get("units", "1"),
                attrs.get("long_name", name),
                {key: attrs[key] for key in ("distribution", "trait_long_name") if key in attrs},
            )
        return declared

    @property
    def _sds(self) -> list[tuple[int, int]]:
        """The rows of each SD and of the mean that it is mixed with. Other layers are averaged."""
        pairs = ((row, f"{name[:-3]}_mean") for row, name in enumerate(self.flat))
        return [
            (row, self.flat.index(mean))
            for row, mean in pairs
            if self.flat[row].endswith("_sd") and mean in self.flat
        ]

    def sums(self, tile: xr.Dataset, areas: sparse.csc_array) -> Sums:
        """Sum one tile."""
        shares, cover = read_shares(tile, areas)
        used = np.flatnonzero(shares.any(axis=0))
        if not len(used):
            return Sums()
        cells, areas = reached(areas, used)
        areas, shares, cover = areas[:, used], shares[:, used], cover[:, used]

        def read(name: str) -> np.ndarray:
            return read_flat(tile, name)[..., used].astype(float)

        flat = np.column_stack([read(name) for name in self.flat])
        for spread, centre in self._sds:
            flat[:, spread] = flat[:, spread] ** 2 + flat[:, centre] ** 2
        known = np.isfinite(flat)
        values = {
            "sources": np.bincount(areas.indices, minlength=len(cells)),
            "mapped": areas.sum(axis=1),
            "cover": areas @ cover.T,
            "flat": areas @ np.where(known, flat, 0),
            "known": areas @ known.astype(float),
        }
        present, pairs, mixtures = np.nonzero(shares), areas.tocoo(), {}
        pair, pft = np.nonzero(shares.T[pairs.col])
        group, source = cells[pairs.row[pair]].astype("i4"), (pft, pairs.col[pair])
        weight = (pairs.data[pair] * shares[source]).astype("f4")
        crowded = areas.nnz > _MOST_UNMERGED * len(cells)
        for trait in self.traits:
            mean, sd = map(read, component_names(trait))
            moments = np.zeros((len(used), 2, self.pfts))
            own = natural_moments(mean[present], sd[present], trait.is_log)
            moments[present[1], :, present[0]] = (cover[present] * np.array(own)).T
            values[f"{trait.name} moments"] = areas @ moments.reshape(len(used), -1)
            values[f"{trait.name} quantiles"] = (
                areas @ trait.to_model(read(f"{trait.name}_quantile")).T
            )
            parts = Components(group, weight, mean[source].astype("f4"), sd[source].astype("f4"))
            mixtures[trait.name] = condense([parts]) if crowded else parts
        return Sums(cells, values, mixtures)

    def layers(self, sums: Sums, grid: TargetGrid) -> dict[str, np.ndarray]:
        """Return every layer, as (..., *grid.shape)."""
        area = grid.cell_areas().ravel()
        depths: dict[str, tuple[int, ...]] = dict.fromkeys([*self.flat, *AREA_LAYERS], ())
        depths["pft_fraction"] = (self.pfts,)
        for trait in self.traits:
            depths |= dict.fromkeys(component_names(trait), (self.pfts,))
            depths[f"{trait.name}_quantile"] = self.levels.shape
        layers = {n: np.full((*depth, len(area)), np.nan, "f4") for n, depth in depths.items()}
        layers["cell_area"][:] = area
        layers["mapped_fraction"][:] = layers["vegetated_fraction"][:] = 0
        if len(sums.cells):
            for name, values in self._means(sums, area[sums.cells]).items():
                layers[name][..., sums.cells] = values.T
        return {name: each.reshape(*depths[name], *grid.shape) for name, each in layers.items()}

    def _means(self, sums: Sums, area: np.ndarray) -> dict[str, np.ndarray]:
        flat, cover = ratio(sums.values["flat"], sums.values["known"]), sums.values["cover"]
        for sd, mean in self._sds:
            flat[:, sd] = match_moments(flat[:, mean], flat[:, sd], is_log=False)[1]
        layers = dict(zip(self.flat, flat.T, strict=True))
        layers["mapped_fraction"] = ratio(sums.values["mapped"], area)
        layers["vegetated_fraction"] = ratio(cover.sum(axis=1), area)
        layers["pft_fraction"] = ratio(cover, cover.sum(axis=1, keepdims=True))
        present = cover > 0
        for trait in self.traits:
            moments = np.split(sums.values[f"{trait.name} moments"], 2, axis=1)
            first, second = (each[present] / cover[present] for each in moments)
            matched = match_moments(first, second, trait.is_log)
            for name, values in zip(component_names(trait), matched, strict=True):
                layers[name] = np.full(cover.shape, np.nan, "f4")
                layers[name][present] = values
            layers[f"{trait.name}_quantile"] = trait.from_model(self._quantiles(sums, trait.name))
        return layers

    def _quantiles(self, sums: Sums, trait: str) -> np.ndarray:
        """A cell with one source keeps its quantiles; those of a mixture are solved."""
        quantiles = sums.values[f"{trait} quantiles"] / sums.values["mapped"][:, None]
        mixed = sums.values["sources"] > 1
        if mixed.any():
            parts = sums.mixtures[trait]
            row = np.searchsorted(sums.cells, parts.group)
            order = np.flatnonzero(mixed[row])
            parts = parts.take(order[np.argsort(row[order], kind="stable")])
            counts, sd = np.bincount(row, minlength=len(mixed))[mixed], parts.sd.clip(1e-9)
            quantiles[mixed] = solve_quantiles(counts, parts.weight, parts.mean, sd, self.levels).T
        return quantiles
