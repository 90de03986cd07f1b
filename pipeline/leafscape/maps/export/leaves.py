"""From maps to leaves: each PFT's mean leaf in a place, and the distribution of its plants.

Models multiply their parameters, so the mean of each by itself would be no leaf at all. The mean
leaf is a ratio of totals: with E the mean over the PFT's cover, its SLA is 1 / E[LMA], and its N
is E[N per area] / E[LMA]. P is likewise, and any other trait is its own mean.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.special import ndtr

from leafscape.maps.export.parameters import Values
from leafscape.maps.layout import component_names, potential_names
from leafscape.maps.regridding import Sums, reached, read_flat, read_shares
from leafscape.maps.traits import Trait
from leafscape.stats.ragged_mixtures import Components, condense, ratio, solve_quantile
from leafscape.stats.seeds import generator

_PER_MASS = ("leaf_n", "leaf_p")
_MEMBERS_AT_ONCE = 10
# Normal scores at which a quantile function is solved; it is nearly straight between them.
_SCORES = np.linspace(-4.5, 4.5, 25)


def member_groups(maps: xr.Dataset) -> list[slice]:
    """Return the members that are stored, and so read, together."""
    stored = next(v for v in maps.data_vars.variables.values() if "member" in v.dims)
    size = stored.encoding.get("chunks", [_MEMBERS_AT_ONCE])[0]
    return [slice(start, start + size) for start in range(0, maps.sizes["member"], size)]


@dataclass(frozen=True)
class MeanLeaves:
    """The totals from which mean leaves follow, for each PFT of a model and each member."""

    traits: list[Trait]
    shares: np.ndarray  # (PFT of the maps, PFT of the model)
    where_absent: bool = False
    """Also sum what is predicted for each PFT over all land."""

    def _factors(self, maps: xr.Dataset) -> Iterator[list[tuple[Trait, int]]]:
        """For each trait, the mapped traits and their powers whose product is summed."""
        sla = next((trait for trait in self.traits if trait.name == "sla"), None)
        for trait in self.traits:
            per_area = trait.model_copy(update={"name": f"{trait.name}_area"})
            if not sla or trait.name not in _PER_MASS:
                yield [(trait, -1 if trait.name == "sla" else 1)]
            elif component_names(per_area)[0] in maps and (
                maps.variables[f"{per_area.name}_mean"].attrs["units"] == "g m-2"
            ):
                yield [(per_area, 1)]
            else:
                yield [(trait, 1), (sla, -1)]

    def reads(self, maps: xr.Dataset) -> list[str]:
        """Name the variables that it needs, beside the cover."""
        used = [trait for factors in self._factors(maps) for trait, _ in factors]
        names = [name for trait in used for name in component_names(trait)]
        names += [name for trait in used if self.where_absent for name in potential_names(trait)]
        return [
            *names,
            *(f"{t.name}_mean" for t in used if t not in self.traits),
            "trait_correlation",
        ]

    def sums(self, tile: xr.Dataset, areas: sparse.csc_array) -> Sums:
        """Sum one tile, as (cell, PFT) weights and (cell, PFT, trait, member) totals."""
        weights = {"present": read_shares(tile, areas)[1]}
        used = [trait for factors in self._factors(tile) for trait, _ in factors]
        if self.where_absent and all(potential_names(trait)[0] in tile for trait in used):
            first = tile.isel(member=0, missing_dims="ignore")
            land = np.isfinite(read_flat(first, potential_names(used[0])[0]))
            weights["absent"] = 1.0 * (land & (np.diff(areas.indptr) > 0))
        if not len(used_cells := np.flatnonzero(np.any(list(weights.values()), axis=(0, 1)))):
            return Sums()
        cells, areas = reached(areas, used_cells)
        # A window keeps what was read from it, so each is cut only for the time that it is used.
        groups = [{"member": g} for g in member_groups(tile)] if "member" in tile.dims else [{}]
        values = {}
        for where, weight in weights.items():
            pft, cell = np.nonzero(weight * self.shares.sum(axis=1)[:, None])
            summing = self._summing(areas[:, cell], pft, weight[pft, cell])
            totals = [
                np.hstack(
                    [summing @ _means(tile.isel(g), factors, pft, cell, where) for g in groups]
                )
                for factors in self._factors(tile)
            ]
            shape = len(cells), self.shares.shape[1]
            values[f"{where} weight"] = summing.sum(axis=1).reshape(shape)
            values[where] = np.stack(totals, axis=1).reshape(*shape, len(totals), -1)
        return Sums(cells, values)

    def _summing(
        self, areas: sparse.csc_array, pft: np.ndarray, weight: np.ndarray
    ) -> sparse.csr_array:
        """The weight of each value of a tile in each PFT of the model in each new cell."""
        pairs, count = areas.tocoo(), self.shares.shape[1]
        links = sparse.csr_array(self.shares)[pft[pairs.col]].tocoo()
        cell, value = pairs.row[links.row], pairs.col[links.row]
        entries = pairs.data[links.row] * weight[value] * links.data
        shape = areas.shape[0] * count, len(pft)
        return sparse.csr_array((entries, (cell * count + links.col, value)), shape=shape)

    def means(self, sums: Sums) -> tuple[np.ndarray, np.ndarray]:
        """Return the (cell, PFT, trait, member) means, and where each PFT has cover."""
        means = ratio(sums.values["present"], sums.values["present weight"][..., None, None])
        present = sums.values["present weight"] > 0
        if "absent" in sums.values:
            absent = ratio(sums.values["absent"], sums.values["absent weight"][..., None, None])
            means[~present] = absent[~present]
        return means, present

    def leaves(self, means: np.ndarray) -> Values:
        """Return the traits of the leaves that have these (..., PFT, trait) means."""
        leaves = {trait.name: means[..., row] for row, trait in enumerate(self.traits)}
        if "sla" in leaves:
            leaves["sla"] = 1 / leaves["sla"]
            leaves |= {name: leaves[name] * leaves["sla"] for name in _PER_MASS if name in leaves}
        return leaves


def _means(
    tile: xr.Dataset,
    factors: list[tuple[Trait, int]],
    pft: np.ndarray,
    cell: np.ndarray,
    where: str,
) -> np.ndarray:
    """The mean over plants of a product of traits, as (value, member)."""
    means, sds = [], []
    for trait, power in factors:
        mean, sd = component_names(trait)
        if where == "absent":
            mean, own = potential_names(trait)
            sd = own if own in tile else sd
        stored = read_flat(tile, mean)
        places = pft * stored.shape[-1] + cell
        taken = stored.reshape(-1, math.prod(stored.shape[-2:])).take(places, axis=1)
        means.append(np.multiply(taken.T, power, dtype=float, order="C"))
        sds.append(power * read_flat(tile, sd)[pft, cell].astype(float))
    product = functools.reduce(np.add, means)
    if not factors[0][0].is_log:
        return product
    correlation = _correlation(tile, "trait_correlation", [trait for trait, _ in factors])
    product += (correlation @ sds * sds).sum(axis=0)[:, None] / 2
    return np.exp(product, out=product)


def _correlation(maps: xr.Dataset, name: str, traits: list[Trait]) -> np.ndarray:
    """A stored correlation. Models that have none fit each trait as independent of the others."""
    if name not in maps or len(traits) == 1:
        return np.eye(len(traits))
    order = [maps["trait"].values.tolist().index(trait.name) for trait in traits]
    return maps.variables[name].values[np.ix_(order, order)].astype(float)


@dataclass(frozen=True)
class Plants:
    """The joint distribution of traits among each PFT's plants in one place."""

    traits: list[Trait]
    shares: np.ndarray  # (PFT of the maps, PFT of the model)
    joint: bool
    """Also sum the products of traits, which draws need."""

    def reads(self, maps: xr.Dataset) -> list[str]:
        """Name the variables that it needs, beside the cover."""
        names = [name for trait in self.traits for name in component_names(trait)]
        errors = [f"{name}_se" for name in names[::2] if self.joint]
        return [*names, *errors, "trait_correlation", "trait_mean_correlation"]

    def sums(self, tile: xr.Dataset, areas: sparse.csc_array) -> Sums:
        """Sum one tile."""
        cover = read_shares(tile, areas)[1] * areas.toarray()
        pft, cell = np.nonzero(cover)
        if not len(pft):
            return Sums()
        weight = cover[pft, cell]

        def read(part: int, ending: str = "") -> np.ndarray:
            names = (component_names(trait)[part] + ending for trait in self.traits)
            return np.array([read_flat(tile, name)[pft, cell] for name in names], dtype=float)

        def covariance(name: str, sds: np.ndarray) -> np.ndarray:
            return _correlation(tile, name, self.traits)[..., None] * sds[:, None] * sds

        means, sds, weights = read(0), read(1), weight[:, None] * self.shares[pft]
        values = {"area": weights.sum(axis=0), "means": (means @ weights).T}
        if self.joint:
            # Part of each SD is the uncertainty of the mean, which has a correlation of its own.
            errors = (
                np.minimum(read(0, "_se"), sds) if "trait_mean_correlation" in tile else 0 * sds
            )
            products = means[:, None] * means + covariance("trait_mean_correlation", errors)
            products += covariance("trait_correlation", np.sqrt(sds**2 - errors**2))
            values["products"] = (products @ weights).T
        mixtures = {
            trait.name: condense([Components(pft, weight, mean, sd)])
            for trait, mean, sd in zip(self.traits, means, sds, strict=True)
        }
        return Sums(np.zeros(1, int), {name: v[None] for name, v in values.items()}, mixtures)

    def mixtures(self, sums: Sums) -> dict[str, Components]:
        """Return each trait's mixture, grouped by the model's PFT."""
        mixtures = {}
        for name, parts in sums.mixtures.items():
            part, pft = np.nonzero(self.shares[parts.group])
            weight = parts.weight[part] * self.shares[parts.group[part], pft]
            mixtures[name] = condense([Components(pft, weight, parts.mean[part], parts.sd[part])])
        return mixtures

    def draws(self, sums: Sums, count: int, seed: int, numbers: np.ndarray) -> Values:
        """Draw (draw, PFT) plants for the PFTs with these ``numbers``; NaN for one with no cover.

        Each trait keeps its own mixture. A Gaussian copula joins them, with the correlation
        within cells plus that between the cells' means.
        """
        from scipy.interpolate import PchipInterpolator

        area, means, products = (sums.values[name][0] for name in ("area", "means", "products"))
        quantiles = np.array(
            [
                [solve_quantile(parts, len(area), ndtr(z)) for z in _SCORES]
                for parts in self.mixtures(sums).values()
            ]
        )
        drawn = np.full((len(self.traits), count, len(area)), np.nan)
        for pft in np.flatnonzero(area):
            centre = means[pft] / area[pft]
            covariance = products[pft] / area[pft] - np.outer(centre, centre)
            sd = np.sqrt(np.diag(covariance))
            root = np.linalg.cholesky(covariance / np.outer(sd, sd) + 1e-9 * np.eye(len(sd)))
            normal = generator(seed, "plants", int(numbers[pft])).standard_normal((count, len(sd)))
            scores = (normal @ root.T).clip(_SCORES[0], _SCORES[-1])
            for trait, curve in enumerate(quantiles[:, :, pft]):
                drawn[trait, :, pft] = PchipInterpolator(_SCORES, curve)(scores[:, trait])
        return {t.name: t.from_model(each) for t, each in zip(self.traits, drawn, strict=True)}
