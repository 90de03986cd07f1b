"""A tile's covariates and cover under a scenario."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field

from leafscape.engine.step import Settings
from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.maps.covariates.store import Tile
from leafscape.maps.covariates.user_grids import GridFile, LayerFile, open_cover, open_layer
from leafscape.maps.pfts import PftScheme

TEMPERATURES = ("mxT", "miT", "myT", "mTwq")
MOISTURES = ("pre", "MI")
_FILL_KM = 100


class Scenario(Settings):
    """What changes. Layers are replaced first, then scaled, then shifted."""

    warming: float = Field(
        0, ge=-30, le=30, description=f"Degrees C added to {', '.join(TEMPERATURES)}."
    )
    rainfall: float = Field(
        1, ge=0, le=10, description=f"Factor on {' and '.join(MOISTURES)}: 0.9 is a tenth drier."
    )
    shift: dict[str, float] = Field({}, description="Amounts added to covariates, by name.")
    scale: dict[str, float] = Field({}, description="Factors on covariates, by name.")
    layers: dict[str, LayerFile] = Field(
        {},
        description="Covariates to replace, by name and in their units: a netCDF, GeoTIFF or Zarr "
        "path, or `{file, variable, combine}`.",
    )
    cover: GridFile | None = Field(
        None, description="PFT cover to replace the grid's, in any form that `covariates` takes."
    )

    def require_known(self, names: Sequence[str]) -> None:
        """Refuse a change that the model would not notice."""
        changed = {"shift": [*self.shift], "scale": [*self.scale], "layers": [*self.layers]}
        for setting, chosen in changed.items():
            if unknown := [name for name in chosen if name not in names]:
                raise InputError(
                    f"{setting}: the fit does not use {unknown[0]!r}. It uses {', '.join(names)}."
                )
        for setting, wanted, targets in (
            ("warming", self.warming != 0, TEMPERATURES),
            ("rainfall", self.rainfall != 1, MOISTURES),
        ):
            if wanted and not set(targets) & set(names):
                raise InputError(
                    f"{setting}: the fit uses none of {', '.join(targets)}. Change one of "
                    f"{', '.join(names)} with `shift` or `scale`."
                )

    def apply(
        self,
        tile: Tile,
        names: Sequence[str],
        scheme: PftScheme,
        grid: Grid,
        window: tuple[slice, slice],
    ) -> Tile:
        """Give the same cells under the scenario; NaN where a replaced layer has no value."""
        if not len(tile.lat):
            return tile
        covariates, fractions = tile.covariates.copy(), tile.fractions
        edges = [
            np.arange(part.start, part.stop + 1) * grid.resolution - origin
            for part, origin in zip(window, (90, 180), strict=True)
        ]
        for name, values in zip(names, covariates.T, strict=True):
            if name in self.layers:
                with open_layer(name, self.layers[name]) as raster:
                    values[:] = raster.regrid(edges[0], edges[1], smooth=True)[0][tile.mask]
                    gaps = np.isnan(values)
                    values[gaps] = raster.sample(tile.lat[gaps], tile.lon[gaps], _FILL_KM)[:, 0]
            values *= self.scale.get(name, 1) * (self.rainfall if name in MOISTURES else 1)
            values += self.shift.get(name, 0) + (self.warming if name in TEMPERATURES else 0)
        if self.cover is not None:
            with open_cover(self.cover, scheme) as raster:
                shares = raster.regrid(edges[0], edges[1], gaps_are_zero=True)
            fractions = shares[:, tile.mask].T.astype(float)
        return replace(tile, covariates=covariates, fractions=fractions)


def keep_cells(tile: Tile, kept: np.ndarray) -> Tile:
    """Drop some of a tile's cells."""
    mask = tile.mask.copy()
    mask[tile.mask] = kept
    return Tile(mask, tile.lat[kept], tile.lon[kept], tile.covariates[kept], tile.fractions[kept])
