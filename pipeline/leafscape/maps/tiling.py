"""Gridded results that are made tile by tile: lazily for Python, or into a step's store."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from leafscape.geo.grid import Grid, Window
from leafscape.io.stores import StoreWriter, Variable, labelled_view, stamp
from leafscape.maps.pfts import PftScheme

if TYPE_CHECKING:
    from leafscape.engine.context import Context

_LAND_SHARE = 0.27  # of the globe's cells


Coordinate = tuple[Any, np.ndarray, dict[str, Any]]
"""Dimensions, values and attributes, in a form that can be sent to a step's tasks."""


@dataclass(frozen=True)
class Layout:
    """What a gridded result holds. ``whole`` has the values of the variables that have no tiles."""

    kind: str
    grid: Grid
    coords: dict[str, Coordinate]
    variables: dict[str, Variable]
    attrs: dict[str, Any]
    whole: dict[str, np.ndarray] = field(default_factory=dict)

    def create_store(self, ctx: "Context", name: str = "") -> StoreWriter:
        """Lay out the step's store, and write what is not tiled."""
        coords, name = self.grid.coords() | self.coords, name or f"{self.kind}.zarr"
        store = ctx.create_store(name, self.kind, coords, self.variables, self.attrs)
        for variable, values in self.whole.items():
            store.write(variable, values)
        return store

    def lazy(
        self, make_tile: Callable[..., Mapping[str, np.ndarray]], **batched: Sequence[range]
    ) -> xr.Dataset:
        """Give a Dask-backed Dataset, in which reading a cell calls ``make_tile(window)`` alone.

        With one dimension ``batched``, the call is ``make_tile(batch, window)``.
        """
        import dask
        import dask.array as da

        dataset = xr.Dataset(
            coords=self.grid.coords() | self.coords, attrs=self.attrs | stamp(self.kind)
        )
        chunks = {dim: tuple(map(len, batches)) for dim, batches in batched.items()}
        chunks |= zip(
            self.grid.dims, da.core.normalize_chunks(self.grid.tile, self.grid.shape), strict=True
        )
        calls = list(itertools.product(*batched.values(), self.grid.tiles()))
        numbers = np.arange(len(calls)).reshape(*map(len, chunks.values()))
        # As one task, what the tiles share travels to a cluster once.
        shared = dask.delayed(functools.partial(_numbered, make_tile, calls))
        tiles = da.from_array(numbers, chunks=1).map_blocks(
            _call, shared, meta=np.empty((0,) * numbers.ndim, object)
        )
        for name, declared in self.variables.items():
            values: Any = self.whole.get(name)
            if values is None:
                own = {dim: sizes for dim, sizes in chunks.items() if dim in declared.dims}
                values = da.blockwise(
                    functools.partial(_pick, name=name, dtype=declared.dtype),
                    declared.dims,
                    tiles[tuple(slice(None) if dim in own else 0 for dim in chunks)],
                    tuple(own),
                    new_axes={dim: dataset.sizes[dim] for dim in declared.dims if dim not in own},
                    adjust_chunks=own,
                    meta=np.empty((0,) * len(declared.dims), declared.dtype),
                )
            described = {"units": declared.units, "long_name": declared.long_name}
            dataset[name] = (declared.dims, values, described | dict(declared.attrs))
        return labelled_view(dataset)


def _numbered(make_tile: Callable[..., Any], calls: list[tuple[Any, ...]], number: int) -> Any:
    return make_tile(*calls[number])


def _call(number: np.ndarray, make_tile: Callable[[int], Any]) -> np.ndarray:
    held = np.empty(1, object)
    held[0] = make_tile(number.item())
    return held.reshape(number.shape)


def _pick(tile: np.ndarray, name: str, dtype: Any) -> np.ndarray:
    return np.asarray(tile.item()[name], dtype)


@dataclass(frozen=True)
class Cells(Mapping[str, np.ndarray]):
    """A tile's variables, held as (..., cell) at the masked cells, and given as (..., lat, lon)."""

    mask: np.ndarray
    held: dict[str, np.ndarray]

    def __getitem__(self, name: str) -> np.ndarray:
        values, where = self.held[name], np.flatnonzero(self.mask)
        layers = np.full((math.prod(values.shape[:-1]), self.mask.size), np.nan, np.float32)
        for layer, some in zip(layers, values.reshape(len(layers), len(where)), strict=True):
            layer[where] = some
        return layers.reshape(*values.shape[:-1], *self.mask.shape)

    def __iter__(self) -> Iterator[str]:
        return iter(self.held)

    def __len__(self) -> int:
        return len(self.held)


def write_tile(
    store: StoreWriter, window: Window, tile: Mapping[str, np.ndarray], **region: slice
) -> None:
    """Write one tile of each variable."""
    for name, values in tile.items():
        store.write(name, values, lat=window[0], lon=window[1], **region)


def pft_coords(scheme: PftScheme) -> dict[str, Coordinate]:
    """Number and name the PFTs."""
    numbers = np.arange(1, len(scheme) + 1, dtype=np.int32)
    return {
        "pft": ("pft", numbers, {"long_name": "PFT number"}),
        "pft_name": ("pft", np.array(scheme.names), {"long_name": "PFT"}),
    }


def grid_attrs(grid: Grid) -> dict[str, Any]:
    """The attributes from which ``stated_grid`` finds a grid again."""
    return {"resolution": grid.resolution} | ({} if grid.is_global else {"region": list(grid.box)})


def stated_grid(attrs: Mapping[str, Any]) -> Grid:
    """The grid of a store, or of a step that has not yet run."""
    if (region := attrs.get("region")) and region[3] > 360:
        region = [*region[:3], region[3] - 360]
    return Grid.at(attrs["resolution"], region=region)


def land_cells(grid: Grid) -> tuple[float, float]:
    """About how many cells are land: in all, and in the fullest tile."""
    cells, tile = math.prod(grid.shape), math.prod(min(side, grid.tile) for side in grid.shape)
    if not grid.is_global:
        return cells, tile
    return cells * _LAND_SHARE, tile * float(
        np.interp(grid.tile * grid.resolution, (45, 180), (0.9, 0.4))
    )


def preview_grid(grid: Grid) -> Grid:
    """The grid of a report's maps: this one, or a coarser one of at most 720 by 360 cells."""
    if grid.is_global:
        return Grid.at(max(grid.resolution, 0.5))
    least = max(grid.shape[0] / 300, grid.shape[1] / 400, 1) * grid.resolution
    choices = (grid.resolution, 0.02, 0.05, 0.1, 0.125, 0.25, 0.5, 1, 2)
    resolution = next(each for each in choices if each >= least)
    return stated_grid(grid_attrs(grid) | {"resolution": resolution})
