"""The trait distribution of any pixel or region of a maps store."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from leafscape.errors import InputError
from leafscape.geo.grid import Box, Grid
from leafscape.io.stores import numbered_view, open_store
from leafscape.maps.layout import component_names, mapped_traits
from leafscape.stats import mixture

Maps = xr.Dataset | str | PathLike[str]
_TERMS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class TraitDistribution:
    """A mixture of log-normals (or normals), with one component for each PFT in each pixel.

    Parameters
    ----------
    weights, means, sds : numpy.ndarray
        Each component's share, and the mean and SD of its normal.
    log_scale : bool
        Whether those describe the log of the trait.
    """

    weights: np.ndarray
    means: np.ndarray
    sds: np.ndarray
    log_scale: bool

    @classmethod
    def of(cls, weights: np.ndarray, means: np.ndarray, sds: np.ndarray, log_scale: bool) -> Self:
        """Mix components of any shape, in proportion to their weights."""
        present = weights > 0
        weights, means, sds = (part[present].astype(float) for part in (weights, means, sds))
        return cls(weights / weights.sum(), means, sds, log_scale)

    @property
    def mean(self) -> float:
        """The mean, in the trait's units."""
        return float(mixture.mixture_moments(*self._parameters)[0][0])

    @property
    def sd(self) -> float:
        """The standard deviation, in the trait's units."""
        return float(mixture.mixture_moments(*self._parameters)[1][0])

    def pdf(self, values: ArrayLike) -> np.ndarray:
        """Return the density at these trait values."""
        return self._evaluate(mixture.mixture_pdf, values)

    def cdf(self, values: ArrayLike) -> np.ndarray:
        """Return the probability below these trait values."""
        return self._evaluate(mixture.mixture_cdf, values)

    def quantile(self, levels: ArrayLike) -> np.ndarray:
        """Return the trait values below which these shares of plants lie."""
        shares = np.asarray(levels, dtype=float)
        if not ((shares > 0) & (shares < 1)).all():
            raise InputError("levels: need shares above 0 and below 1")
        return mixture.mixture_quantiles(*self._parameters, shares.ravel()).reshape(shares.shape)

    def sample(self, count: int, seed: int | np.random.Generator | None = None) -> np.ndarray:
        """Draw trait values."""
        rng = np.random.default_rng(seed)
        chosen = rng.choice(len(self.weights), count, p=self.weights)
        draws = rng.normal(self.means[chosen], self.sds[chosen])
        return np.exp(draws) if self.log_scale else draws

    def ks_statistic(self, observed: ArrayLike) -> float:
        """Return the Kolmogorov-Smirnov statistic: the widest gap to the observations' CDF."""
        probability = self.cdf(np.sort(np.asarray(observed, dtype=float)))
        steps = np.linspace(0, 1, len(probability) + 1)
        return float(max((steps[1:] - probability).max(), (probability - steps[:-1]).max()))

    @property
    def _parameters(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
        return self.weights[None], self.means[None], self.sds[None], self.log_scale

    def _evaluate(self, function: Callable[..., np.ndarray], values: ArrayLike) -> np.ndarray:
        points = np.asarray(values, dtype=float)
        pieces = np.array_split(
            points.ravel(), 1 + points.size * len(self.weights) // _TERMS_AT_ONCE
        )
        results = [function(*self._parameters, piece) for piece in pieces]
        return np.concatenate(results).reshape(points.shape)


def _components(maps: Maps, trait: str) -> tuple[xr.Dataset, list[str], bool]:
    dataset = numbered_view(maps) if isinstance(maps, xr.Dataset) else open_store(str(maps), "maps")
    if "traits" not in dataset.attrs or not {"lat", "lon", "pft"} <= set(dataset.dims):
        raise InputError("maps: need trait maps, with all their PFTs, or a window cut from them")
    dataset = dataset.transpose(..., "lat", "lon").sortby(["lat", "lon"])
    known = {each.name: each for each in mapped_traits(dataset)}
    if trait not in known:
        raise InputError(f"The maps have no trait {trait!r}; they have {', '.join(known)}.")
    return dataset, ["pft_fraction", *component_names(known[trait])], known[trait].is_log


def pixel_distribution(maps: Maps, trait: str, lat: float, lon: float) -> TraitDistribution:
    """Return a trait's distribution in the pixel around a point.

    Parameters
    ----------
    maps : xarray.Dataset or path
        Trait maps, or the output folder or store that holds them.
    trait : str
        A mapped trait, such as ``"sla"``.
    lat, lon : float
        The point, in degrees.

    Returns
    -------
    TraitDistribution
        The mixture of the pixel's PFTs.
    """
    dataset, names, log_scale = _components(maps, trait)
    if not abs(lat) <= 90:
        raise InputError(f"lat: need -90 to 90, not {lat}")
    row, column = map(int, Grid.of(dataset).locate(np.array(lat), np.array(lon)))
    if min(row, column) < 0:
        raise InputError(f"Latitude {lat:g}, longitude {lon:g} lies outside these maps.")
    pixel = dataset[names].isel(lat=row, lon=column).compute()
    weights, means, sds = (pixel[name].values for name in names)
    if not (weights > 0).any():
        raise InputError(f"The pixel at latitude {lat:g}, longitude {lon:g} is not vegetated.")
    return TraitDistribution.of(weights, means, sds, log_scale)


def region_distribution(
    maps: Maps, trait: str, south: float, north: float, west: float, east: float
) -> TraitDistribution:
    """Return a trait's distribution over a box.

    Parameters
    ----------
    maps : xarray.Dataset or path
        Trait maps, or the output folder or store that holds them.
    trait : str
        A mapped trait, such as ``"sla"``.
    south, north, west, east : float
        The box, in degrees. With ``west`` above ``east`` it crosses the date line.

    Returns
    -------
    TraitDistribution
        The mixture of the pixels whose centres lie in the box, weighted by vegetated area.
    """
    dataset, names, log_scale = _components(maps, trait)
    lat, lon = dataset["lat"].values, dataset["lon"].values
    rows, columns = map(np.flatnonzero, Box(south, north, west, east).holds(lat, lon))
    parts = []
    for band in np.array_split(rows, 1 + len(rows) * len(columns) // 500_000):
        window = dataset[[*names, "vegetated_fraction"]].isel(lat=band, lon=columns).compute()
        area = np.cos(np.radians(lat[band]))[:, None] * window["vegetated_fraction"].values
        weights, means, sds = (window[name].values for name in names)
        present = weights > 0
        parts.append(np.array([(weights * area)[present], means[present], sds[present]]))
    weights, means, sds = np.hstack(parts)
    if not len(weights):
        raise InputError("No vegetated pixel has its centre in that box.")
    return TraitDistribution.of(weights, means, sds, log_scale)
