"""Small maps stores with known contents, for testing what reads them."""

import numpy as np
import xarray as xr
from scipy.special import ndtr

from leafscape.geo.grid import Grid
from leafscape.io.stores import Variable, create_store
from leafscape.maps.pfts import PAPER_SCHEME
from leafscape.maps.traits import BUILT_IN_TRAITS

LEVELS = [0.05, 0.5, 0.95]
TYPICAL = {"sla": 12.0, "leaf_n": 20.0, "leaf_p": 1.5}
CORRELATION = np.array([[1, 0.6, 0.4], [0.6, 1, 0.5], [0.4, 0.5, 1]])


def bisect_quantile(weights, means, sds, level):
    """The slow, obvious quantile of normal mixtures along the first axis."""
    weights, means, sds = np.nan_to_num(weights), np.nan_to_num(means), np.nan_to_num(sds, nan=1)
    low, high = np.full(means.shape[1:], -50.0), np.full(means.shape[1:], 50.0)
    for _ in range(36):
        middle = (low + high) / 2
        below = (weights * ndtr((middle - means) / sds)).sum(axis=0) < level * weights.sum(axis=0)
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low


def made_maps(resolution=6, traits=tuple(TYPICAL), names=PAPER_SCHEME.names, uniform=False):
    """Random maps. With `uniform`, every plant has the typical values. Other traits are signed."""
    grid, rng = Grid.at(resolution), np.random.default_rng(1)
    lat, lon = np.meshgrid(grid.lat, grid.lon, indexing="ij")
    land = (np.abs(lat - 10) < 66) & (np.cos(np.radians(2 * lon)) > -0.3)
    shape = (len(names), *grid.shape)
    shares = rng.random(shape) * (rng.random(shape) < 0.3)
    shares[0] += 0.1
    shares = np.where(land, shares / shares.sum(axis=0), np.nan)
    flat, by_pft = ("lat", "lon"), ("pft", "lat", "lon")
    layers = {
        "pft_fraction": (by_pft, shares),
        "vegetated_fraction": (flat, np.where(land, rng.uniform(0.1, 1, grid.shape), np.nan)),
    }
    for trait in traits:
        is_log, step = trait in TYPICAL, np.linspace(-0.5, 0.5, len(names))[:, None, None]
        mean = np.log(TYPICAL.get(trait, 1)) + (not uniform) * (
            step + lat / 200 + rng.normal(0, 0.1, shape)
        )
        sd = np.full(shape, 1e-5) if uniform else rng.uniform(0.2, 0.5, shape)
        mean, sd = (np.where(shares > 0, each, np.nan) for each in (mean, sd))
        first = np.exp(mean + sd**2 / 2) if is_log else mean
        second = np.exp(2 * mean + 2 * sd**2) if is_log else mean**2 + sd**2
        first, second = (np.nansum(shares * each, axis=0) for each in (first, second))
        quantiles = np.array([bisect_quantile(shares, mean, sd, level) for level in LEVELS])
        quantiles = np.where(land, np.exp(quantiles) if is_log else quantiles, np.nan)
        scale = "log" if is_log else "pft"
        layers |= {
            f"{trait}_{scale}_mean": (by_pft, mean),
            f"{trait}_{scale}_sd": (by_pft, sd),
            f"{trait}_mean": (flat, np.where(land, first, np.nan)),
            f"{trait}_sd": (flat, np.where(land, np.sqrt(second - first**2), np.nan)),
            f"{trait}_quantile": (("quantile", *flat), quantiles),
            f"{trait}_sd_reduction": (flat, np.where(land, np.abs(lon) / 400, np.nan)),
        }
    coords = {"pft": np.arange(1, len(names) + 1), "pft_name": ("pft", list(names))}
    attrs = {"traits": list(traits), "model": "pooled", "resolution": resolution}
    maps = xr.Dataset(layers, grid.coords() | coords | {"quantile": LEVELS}, attrs)
    for name in layers:
        trait = next((BUILT_IN_TRAITS[t] for t in TYPICAL if name.startswith(t)), None)
        has_units = trait and name.removeprefix(trait.name) in ("_mean", "_sd", "_quantile")
        maps[name].attrs = {"units": trait.units if has_units else "1", "long_name": name}
    if tuple(traits) == tuple(TYPICAL):
        maps = maps.assign_coords(trait=list(traits), other_trait=list(traits))
        described = {"units": "1", "long_name": "correlation"}
        maps["trait_correlation"] = (("trait", "other_trait"), CORRELATION, described)
    return maps


def save_maps(maps, folder, tile=20):
    """Write `maps.zarr` in tiles, as the maps step does, and return its path."""
    variables = {
        name: Variable(
            layer.dims,
            "float32",
            tuple(tile if dim in ("lat", "lon") else -1 for dim in layer.dims),
            layer.attrs["units"],
            layer.attrs["long_name"],
            layer.attrs,
        )
        for name, layer in maps.data_vars.items()
    }
    coords = {name: coordinate.variable for name, coordinate in maps.coords.items()}
    store = create_store(str(folder / "maps.zarr"), "maps", coords, variables, maps.attrs)
    for name, layer in maps.data_vars.items():
        store.write(name, layer.values)
    store.finish()
    return store.url


def cell_areas(maps):
    """Each cell's km2, as a DataArray."""
    half = np.radians(maps.attrs["resolution"]) / 2
    area = 6371.0**2 * 4 * half * np.sin(half) * np.cos(np.radians(maps["lat"]))
    return area * xr.ones_like(maps["lon"])
