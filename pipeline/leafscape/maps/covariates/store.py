"""The layout of ``covariates.zarr``, and reading it tile by tile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.io.stores import StoreWriter, Variable, open_store
from leafscape.maps.pfts import ZONES, PftScheme

if TYPE_CHECKING:
    from leafscape.engine.context import Context

NO_ZONE = -1
OWN_VARIABLES = ("lat", "lon", "pft", "pft_name", "pft_fraction", "vegetated", "zone")


@dataclass(frozen=True)
class Tile:
    """The vegetated cells of a window, row by row."""

    mask: np.ndarray  # (row, column)
    lat: np.ndarray
    lon: np.ndarray
    covariates: np.ndarray  # (cell, covariate), in their own units
    fractions: np.ndarray  # (cell, PFT), shares of the cell's area


@dataclass(frozen=True)
class Covariates:
    """An open covariate store."""

    dataset: xr.Dataset

    @property
    def grid(self) -> Grid:
        """Its grid."""
        return Grid(self.dataset.sizes["lat"])

    @property
    def scheme(self) -> PftScheme:
        """The PFTs of its cover."""
        return PftScheme.model_validate(self.dataset.attrs["scheme"])

    @property
    def names(self) -> list[str]:
        """Its covariates."""
        return list(self.dataset.attrs["covariates"])

    def tile(self, rows: slice, columns: slice, names: Sequence[str] | None = None) -> Tile:
        """Read these covariates, or all, and the cover of a window's vegetated cells."""
        names = self.names if names is None else names
        if absent := [name for name in names if name not in self.names]:
            raise InputError(
                f"the covariate store has no {absent[0]}, only {', '.join(self.names)}"
            )
        window = self.dataset.isel(lat=rows, lon=columns)
        mask = window["vegetated"].values > 0
        row, column = np.nonzero(mask)
        covariates = np.empty((len(row), len(names)))
        fractions = np.empty((len(row), window.sizes["pft"]))
        if len(row):
            for position, name in enumerate(names):
                covariates[:, position] = window[name].values[mask]
            fractions[:] = window["pft_fraction"].values[:, mask].T
        lat, lon = window["lat"].values[row], window["lon"].values[column]
        return Tile(mask, lat, lon, covariates, fractions)


def open_covariates(url: str, check: bool = False) -> Covariates:
    """Open a covariate store. ``check`` counts its chunks: do that once, not in every task."""
    return Covariates(open_store(url, "covariates", check=check))


def describe_covariates(
    grid: Grid, scheme: PftScheme, names: Sequence[str], added: Sequence[str], zones: str
) -> dict[str, Any]:
    """A store's attributes, which are also the facts that later steps' checks rely on."""
    return {
        "resolution": grid.resolution,
        "covariates": list(names),
        "added": list(added),
        "scheme": scheme.model_dump(),
        "zones": zones,
    }


def create_covariate_store(
    ctx: "Context", described: Mapping[str, Any], labels: Mapping[str, tuple[str, str]]
) -> StoreWriter:
    """Lay out the store that ``described`` describes; ``labels`` gives units and long names."""
    grid, scheme = Grid.at(described["resolution"]), PftScheme.model_validate(described["scheme"])
    plane, chunks = ("lat", "lon"), (grid.tile, grid.tile)
    variables = {
        name: Variable(plane, "float32", chunks, *labels[name]) for name in described["covariates"]
    }
    flags = {
        "flag_values": [NO_ZONE, *range(len(ZONES))],
        "flag_meanings": " ".join(("none", *ZONES)),
    }
    variables |= {
        "pft_fraction": Variable(
            ("pft", *plane), "float32", (-1, *chunks), "1", "share of the cell"
        ),
        "vegetated": Variable(plane, "int8", chunks, "1", "has PFT cover and every covariate"),
        "zone": Variable(plane, "int8", chunks, "1", "climate zone", flags),
    }
    coords = grid.coords() | {
        "pft": xr.Variable("pft", np.arange(1, len(scheme) + 1), {"long_name": "PFT number"}),
        "pft_name": xr.Variable("pft", scheme.names, {"long_name": "PFT"}),
    }
    return ctx.create_store(
        "covariates.zarr", "covariates", coords=coords, variables=variables, attrs=dict(described)
    )
