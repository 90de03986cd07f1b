"""Gridded results that are made tile by tile: lazily for Python, or into a step's store."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pydantic
import xarray as xr

from leafscape.errors import InputError
from leafscape.geo.grid import Grid, Window
from leafscape.io.stores import StoreWriter, Variable, stamp
from leafscape.maps.pfts import PftScheme

if TYPE_CHECKING:
    from leafscape.engine.context import Context

Chosen = TypeVar("Chosen", bound=pydantic.BaseModel)
VEGETATED_SHARE = 0.25
"""Of the globe's cells."""


@dataclass(frozen=True)
class Layout:
    """What a gridded result holds. ``whole`` has the values of the variables that have no tiles."""

    kind: str
    grid: Grid
    coords: dict[str, Any]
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

    def lazy(self, make_tile: Callable[[Window], Mapping[str, np.ndarray]]) -> xr.Dataset:
        """Give a Dask-backed Dataset, in which reading a cell makes its tile alone."""
        import dask
        import dask.array as da

        dataset = xr.Dataset(
            coords=self.grid.coords() | self.coords, attrs=self.attrs | stamp(self.kind)
        )
        chunks = da.core.normalize_chunks(self.grid.tile, self.grid.shape)
        numbers = np.arange(len(self.grid.tiles())).reshape(len(chunks[0]), -1)
        # As one task, what the tiles share travels to a cluster once.
        shared = dask.delayed(functools.partial(_numbered, make_tile, self.grid.tiles()))
        tiles = da.from_array(numbers, chunks=1).map_blocks(
            _call, shared, meta=np.empty((0, 0), object)
        )
        for name, declared in self.variables.items():
            values: Any = self.whole.get(name)
            if values is None:
                leading = {dim: dataset.sizes[dim] for dim in declared.dims[:-2]}
                values = da.blockwise(
                    functools.partial(_pick, name=name, dtype=declared.dtype),
                    declared.dims,
                    tiles,
                    self.grid.dims,
                    new_axes=leading,
                    adjust_chunks=dict(zip(self.grid.dims, chunks, strict=True)),
                    meta=np.empty((0,) * len(declared.dims), declared.dtype),
                )
            described = {"units": declared.units, "long_name": declared.long_name}
            dataset[name] = (declared.dims, values, described | dict(declared.attrs))
        return dataset


def _numbered(make_tile: Callable[[Window], Any], windows: list[Window], number: int) -> Any:
    return make_tile(windows[number])


def _call(number: np.ndarray, make_tile: Callable[[int], Any]) -> np.ndarray:
    held = np.empty((1, 1), object)
    held[0, 0] = make_tile(number.item())
    return held


def _pick(tile: np.ndarray, name: str, dtype: Any) -> np.ndarray:
    return np.asarray(tile[0, 0][name], dtype)


def write_tile(
    store: StoreWriter, window: Window, tile: Mapping[str, np.ndarray], **region: slice
) -> None:
    """Write one tile of each variable."""
    for name, values in tile.items():
        store.write(name, values, lat=window[0], lon=window[1], **region)


def pft_coords(scheme: PftScheme) -> dict[str, xr.Variable]:
    """Number and name the PFTs."""
    numbers = np.arange(1, len(scheme) + 1, dtype=np.int32)
    return {
        "pft": xr.Variable("pft", numbers, {"long_name": "PFT number"}),
        "pft_name": xr.Variable("pft", scheme.names, {"long_name": "PFT"}),
    }


def grid_attrs(grid: Grid) -> dict[str, Any]:
    """The attributes from which ``stated_grid`` finds a grid again."""
    return {"resolution": grid.resolution} | ({} if grid.is_global else {"region": list(grid.box)})


def stated_grid(attrs: Mapping[str, Any]) -> Grid:
    """The grid of a store, or of a step that has not yet run."""
    if (region := attrs.get("region")) and region[3] > 360:
        region = [*region[:3], region[3] - 360]
    return Grid.at(attrs["resolution"], region=region)


def preview_grid(grid: Grid) -> Grid:
    """The grid of a report's maps: this one, or a coarser one of at most 720 by 360 cells."""
    if grid.is_global:
        return Grid.at(max(grid.resolution, 0.5))
    least = max(grid.shape[0] / 300, grid.shape[1] / 400, 1) * grid.resolution
    choices = (grid.resolution, 0.02, 0.05, 0.1, 0.125, 0.25, 0.5, 1, 2)
    resolution = next(each for each in choices if each >= least)
    return stated_grid(grid_attrs(grid) | {"resolution": resolution})


def checked(settings: type[Chosen], **values: Any) -> Chosen:
    """A step's settings from a public function's keywords."""
    try:
        return settings(**{name: value for name, value in values.items() if value is not None})
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None


def labelled(dataset: xr.Dataset) -> xr.Dataset:
    return dataset
