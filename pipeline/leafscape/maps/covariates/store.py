"""The layout of ``covariates.zarr``, and reading it tile by tile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from leafscape.errors import InputError
from leafscape.geo.grid import Grid, Window
from leafscape.io import files
from leafscape.io.stores import Variable, find_store, numbered_view, open_store, store_kind
from leafscape.maps.pfts import ZONES, PftScheme
from leafscape.maps.tiling import Layout, grid_attrs, pft_coords, stated_grid

NO_ZONE = -1
SITE_STORE = "site_covariates.zarr"
OWN_VARIABLES = ("lat", "lon", "pft", "pft_name", "pft_fraction", "vegetated", "zone")


@dataclass(frozen=True)
class Tile:
    """Some cells of a window, row by row."""

    mask: np.ndarray  # (row, column)
    lat: np.ndarray
    lon: np.ndarray
    covariates: np.ndarray  # (cell, covariate), in their own units
    fractions: np.ndarray  # (cell, PFT), shares of the cell's area
    zone: np.ndarray

    def take(self, kept: np.ndarray) -> "Tile":
        """Keep the cells that are marked."""
        mask = self.mask.copy()
        mask[self.mask] = kept
        parts = self.lat, self.lon, self.covariates, self.fractions, self.zone
        return Tile(mask, *(part[kept] for part in parts))


@dataclass(frozen=True)
class Covariates:
    """An open covariate store."""

    dataset: xr.Dataset

    @property
    def grid(self) -> Grid:
        """Its grid."""
        return Grid.of(self.dataset)

    @property
    def scheme(self) -> PftScheme:
        """The PFTs of its cover."""
        return PftScheme.model_validate(self.dataset.attrs["scheme"])

    @property
    def names(self) -> list[str]:
        """Its covariates."""
        return list(self.dataset.attrs["covariates"])

    def busiest_first(self) -> list[Window]:
        """Order the tiles by the stored size of their cover, so that no long one comes last."""
        chunks = files.walk(files.join(self.dataset.encoding["source"], "pft_fraction"))
        sizes, grid = {chunk.name: chunk.size for chunk in chunks}, self.grid

        def size(window: Window) -> int:
            return sizes.get("c/0/{}/{}".format(*(part.start // grid.tile for part in window)), 0)

        return sorted(grid.tiles(), key=size, reverse=True)

    def tile(
        self, rows: slice, columns: slice, names: Sequence[str] | None = None, bare: bool = False
    ) -> Tile:
        """Read these covariates, or all, and the cover of a window's vegetated cells.

        With ``bare``, also of the land that has no cover.
        """
        names = self.names if names is None else names
        if absent := [name for name in names if name not in self.names]:
            raise InputError(
                f"the covariate store has no {absent[0]}, only {', '.join(self.names)}"
            )
        window = self.dataset.isel(lat=rows, lon=columns)
        if window["zone"].chunks:  # a lazy tile is made whole, whichever variable is read
            window = window.compute(scheduler="synchronous")
        zone = window["zone"].values
        mask = zone != NO_ZONE if bare else window["vegetated"].values > 0
        row, column = np.nonzero(mask)
        covariates = np.empty((len(row), len(names)))
        fractions = np.empty((len(row), window.sizes["pft"]))
        if len(row):
            for position, name in enumerate(names):
                covariates[:, position] = window[name].values[mask]
            fractions[:] = window["pft_fraction"].values[:, mask].T
        lat, lon = window["lat"].values[row], window["lon"].values[column]
        return Tile(mask, lat, lon, covariates, fractions, zone[mask])


def open_covariates(source: str | xr.Dataset, check: bool = False) -> Covariates:
    """Open a covariate store. ``check`` counts its chunks: do that once, not in every task."""
    if not isinstance(source, xr.Dataset):
        return Covariates(open_store(source, "covariates", check=check))
    if not {"covariates", "scheme"} <= set(source.attrs):
        raise InputError("covariates: need the Dataset of `covariate_grids`, or a step's folder")
    return Covariates(numbered_view(source).transpose(..., "lat", "lon"))


def open_site_covariates(url: str) -> Covariates:
    """Open the grid that records are read from, which is global even if the map's is not."""
    found = find_store(url, "covariates")
    beside = files.join(files.parent_of(found), SITE_STORE) if found not in (None, url) else ""
    return open_covariates(beside if beside and store_kind(beside) else url, check=True)


def describe_covariates(
    grid: Grid, scheme: PftScheme, names: Sequence[str], added: Sequence[str], zones: str
) -> dict[str, Any]:
    """A store's attributes, which are also the facts that later steps' checks rely on."""
    return {
        **grid_attrs(grid),
        "covariates": list(names),
        "added": list(added),
        "scheme": scheme.model_dump(),
        "zones": zones,
    }


def covariate_layout(described: Mapping[str, Any], labels: Mapping[str, tuple[str, str]]) -> Layout:
    """Lay out the store that ``described`` describes; ``labels`` gives units and long names."""
    grid, scheme = stated_grid(described), PftScheme.model_validate(described["scheme"])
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
    return Layout("covariates", grid, pft_coords(scheme), variables, dict(described))
