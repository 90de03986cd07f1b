"""Each PFT's joint distribution of log traits over a region, weighted by area and cover."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr

from leafscape.errors import InputError
from leafscape.geo.target_grids import Block, RectangularGrid, source_tiles
from leafscape.io.stores import open_store
from leafscape.maps.export.places import describe
from leafscape.maps.layout import read_cells, read_cover
from leafscape.stats.ragged_mixtures import Components, condense, solve_quantile
from leafscape.stats.seeds import generator

if TYPE_CHECKING:
    from leafscape.engine.context import Context

_ONE_CELL = (slice(0, 1), slice(0, 1))
# Normal scores at which a quantile function is solved; it is nearly straight between them.
_SCORES = np.linspace(-4.5, 4.5, 25)


@dataclass(frozen=True)
class PftTraits:
    """Sums over cells, each weighted by the km2 that a PFT covers there."""

    traits: list[str]
    area: np.ndarray  # (PFT,)
    logs: list[Components]  # by trait: the distribution of its log, grouped by PFT
    means: np.ndarray  # (PFT, trait)
    products: np.ndarray  # (PFT, trait, trait): second moments, within and between cells

    def regrouped(self, shares: np.ndarray) -> "PftTraits":
        """Return the sums for other PFTs, which take these (old, new) shares of the cover."""
        logs = []
        for parts in self.logs:
            part, pft = np.nonzero(shares[parts.group])
            weight = parts.weight[part] * shares[parts.group[part], pft]
            logs.append(condense([Components(pft, weight, parts.mean[part], parts.sd[part])]))
        sums = (self.area, self.means, self.products)
        area, *others = (np.tensordot(shares, total, (0, 0)) for total in sums)
        return PftTraits(self.traits, area, logs, *others)

    def draws(self, count: int, seed: int) -> np.ndarray:
        """Draw (draw, PFT, trait) plants; NaN for a PFT with no cover.

        Each trait keeps its own mixture. A Gaussian copula joins them, with the correlation
        within cells plus that between the cells' means.
        """
        pfts = len(self.area)
        quantiles = np.array(
            [[solve_quantile(parts, pfts, ndtr(z)) for z in _SCORES] for parts in self.logs]
        )
        drawn = np.full((count, pfts, len(self.traits)), np.nan)
        for pft in np.flatnonzero(self.area):
            centre = self.means[pft] / self.area[pft]
            covariance = self.products[pft] / self.area[pft] - np.outer(centre, centre)
            sd = np.sqrt(np.diag(covariance))
            root = np.linalg.cholesky(covariance / np.outer(sd, sd) + 1e-9 * np.eye(len(sd)))
            normal = generator(seed, "plants", int(pft)).standard_normal((count, len(sd)))
            scores = (normal @ root.T).clip(_SCORES[0], _SCORES[-1])
            for trait, curve in enumerate(quantiles[:, :, pft]):
                drawn[:, pft, trait] = PchipInterpolator(_SCORES, curve)(scores[:, trait])
        return np.exp(drawn)


def gather(ctx: "Context", url: str, traits: Sequence[str], place: RectangularGrid) -> PftTraits:
    """Sum the tiles that a place touches, on the workers."""
    tiles = source_tiles(open_store(url, "maps", check=False))
    touched = [tile for tile in tiles if place.touches(_ONE_CELL, tile[1])]
    shared = {"url": url, "traits": list(traits), "place": place}
    sums = ctx.map(_sum_tile, touched, "weighting PFTs", "tiles", shared=shared)
    if not any(tile.area.any() for tile in sums):
        raise InputError(
            f"region: the maps have no vegetation in {describe(place)}. "
            "Write it as south, north, west, east."
        )
    fields = ("area", "means", "products")
    totals = {name: np.sum([getattr(tile, name) for tile in sums], axis=0) for name in fields}
    logs = [condense(parts) for parts in zip(*(tile.logs for tile in sums), strict=True)]
    return PftTraits(list(traits), logs=logs, **totals)


def _sum_tile(
    tile: tuple[Block, RectangularGrid], url: str, traits: list[str], place: RectangularGrid
) -> PftTraits:
    (rows, columns), cells = tile
    window = open_store(url, "maps", check=False).isel(lat=rows, lon=columns)
    cover = read_cover(window)[1] * place.overlaps(_ONE_CELL, cells).toarray().T
    cell, pft = np.nonzero(cover)
    weight = cover[cell, pft]

    def read(name: str) -> np.ndarray:
        return np.array([read_cells(window, f"{trait}_{name}")[cell, pft] for trait in traits])

    def covariance(name: str, sds: np.ndarray) -> np.ndarray:
        return _correlation(window, name, traits)[..., None] * sds[:, None] * sds

    def by_pft(values: np.ndarray) -> np.ndarray:
        total = np.zeros((cover.shape[1], *values.shape[:-1]))
        np.add.at(total, pft, np.moveaxis(weight * values, -1, 0))
        return total

    means, sds = read("log_mean"), read("log_sd")
    # Part of each SD is the uncertainty of the mean, which has a correlation of its own.
    errors = np.minimum(read("log_mean_se"), sds) if "trait_mean_correlation" in window else 0 * sds
    products = means[:, None] * means + covariance("trait_mean_correlation", errors)
    products += covariance("trait_correlation", np.sqrt(sds**2 - errors**2))
    logs = [condense([Components(pft, weight, *pair)]) for pair in zip(means, sds, strict=True)]
    return PftTraits(traits, cover.sum(axis=0), logs, by_pft(means), by_pft(products))


def _correlation(maps: xr.Dataset, name: str, traits: list[str]) -> np.ndarray:
    """A stored correlation. Maps that have none are refused before draws need it."""
    if name not in maps:
        return np.eye(len(traits))
    order = [maps["trait"].values.tolist().index(trait) for trait in traits]
    return maps[name].values[np.ix_(order, order)].astype(float)
