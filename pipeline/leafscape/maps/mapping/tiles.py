"""From a fit's predictions to the variables of ``maps.zarr``, one tile at a time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from leafscape.errors import RunError
from leafscape.geo.grid import Grid
from leafscape.io.stores import StoreWriter, Variable
from leafscape.maps.covariates.store import Tile, open_covariates
from leafscape.maps.layout import component_names
from leafscape.maps.models.fit_store import StoredFit
from leafscape.maps.models.interface import Points, Prediction, TraitPrediction
from leafscape.maps.pfts import PftScheme
from leafscape.maps.traits import Trait
from leafscape.stats.mixture import mixture_moments, mixture_quantiles, weighted_sum

if TYPE_CHECKING:
    from leafscape.engine.context import Context

LEVELS = (0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975)
BATCH = 4096  # pixels predicted at once
VEGETATED_SHARE = 0.25  # of the globe's cells
_WGS84 = {
    "grid_mapping_name": "latitude_longitude",
    "semi_major_axis": 6378137.0,
    "inverse_flattening": 298.257223563,
    "longitude_of_prime_meridian": 0.0,
    "long_name": "WGS 84",
}


def tile_points(tile: Tile, cells: slice = slice(None)) -> Points:
    """Give some of a tile's vegetated cells, with cover renormalised over the PFTs present."""
    fractions = tile.fractions[cells].astype(float)
    cover = fractions / fractions.sum(axis=1, keepdims=True)
    return Points(tile.lat[cells], tile.lon[cells], tile.covariates[cells], cover)


def _as_stored(values: np.ndarray) -> np.ndarray:
    """Round as the store will, so that the summaries describe the stored parameters exactly."""
    return values.astype(np.float32).astype(float)


def _error_of_mean(found: TraitPrediction, cover: np.ndarray, log_scale: bool) -> np.ndarray:
    """Return the SD of the pixel's mean, with one correlation between its PFTs' errors."""
    if found.pixel_se is not None:
        return found.pixel_se
    error = np.sqrt(found.mean_variance)
    correlation = np.ones(len(cover))
    if found.pixel_variance is not None:
        apart, together = weighted_sum(cover**2, error**2), weighted_sum(cover, error) ** 2
        gap = together - apart
        np.divide(found.pixel_variance - apart, gap, out=correlation, where=gap > 1e-14)
        correlation = correlation.clip(0, 1)
    if log_scale:
        expected = np.exp(found.mean + (found.mean_variance + found.within_variance) / 2)
        error = expected * np.sqrt(np.expm1(found.mean_variance))
    apart, together = weighted_sum(cover**2, error**2), weighted_sum(cover, error) ** 2
    return np.sqrt(apart + correlation * (together - apart))


def _trait_layers(
    trait: Trait, found: TraitPrediction, cover: np.ndarray, levels: Sequence[float]
) -> dict[str, np.ndarray]:
    means = _as_stored(found.mean)
    sds = _as_stored(np.sqrt(found.mean_variance + found.within_variance))
    mean, sd = mixture_moments(cover, means, sds, trait.is_log)
    if not np.isfinite(mean + sd).all():
        raise RunError(f"The model gave no finite prediction of {trait.name} for some cells.")
    error = _error_of_mean(found, cover, trait.is_log)
    mean_name, sd_name = component_names(trait)
    layers = {
        f"{trait.name}_mean": mean,
        f"{trait.name}_sd": sd,
        f"{trait.name}_quantile": mixture_quantiles(cover, means, sds, trait.is_log, levels).T,
        mean_name: means,
        sd_name: sds,
        f"{mean_name}_se": np.sqrt(found.mean_variance),
        f"{trait.name}_mean_se": error,
        f"{trait.name}_diversity_sd": np.sqrt(np.maximum(sd**2 - error**2, 0)),
    }
    if found.remote_variance is not None:
        remote = np.sqrt(found.remote_variance + found.within_variance)
        unaided = mixture_moments(cover, means, remote, trait.is_log)[1]
        layers[f"{trait.name}_sd_reduction"] = (1 - sd / unaided).clip(0, 1)
    return layers


def pixel_layers(
    prediction: Prediction,
    cover: np.ndarray,
    traits: Sequence[Trait],
    levels: Sequence[float] = LEVELS,
) -> dict[str, np.ndarray]:
    """Mix the PFTs' distributions by cover. Each layer is (point,) or (point, PFT or quantile)."""
    cover = _as_stored(cover)
    layers = {"pft_fraction": cover}
    for trait in traits:
        layers |= _trait_layers(trait, prediction.traits[trait.name], cover, levels)
    return layers | prediction.layers


def map_variables(fit: StoredFit, tile: int) -> dict[str, Variable]:
    """Declare the variables that this fit's maps have."""

    def declare(units: str, long_name: str, *leading: str, **attrs: str) -> Variable:
        dims, chunks = (*leading, "lat", "lon"), (*[-1] * len(leading), tile, tile)
        return Variable(dims, np.float32, chunks, units, long_name, attrs | {"grid_mapping": "crs"})

    pfts = len(fit.scheme)
    anywhere = np.zeros(1), np.zeros(1), np.zeros((1, len(fit.predictors)))
    trial = fit.predict(Points(*anywhere, np.full((1, pfts), 1 / pfts)))
    variables = {
        "pft_fraction": declare("1", "share of the vegetation in each PFT", "pft"),
        "vegetated_fraction": declare("1", "share of the cell that the PFTs cover"),
    }
    for trait in fit.mapped_traits():
        name, text, units = trait.name, trait.long_name or trait.name, trait.units
        mean_name, sd_name = component_names(trait)
        scale, inner = (f"natural log of {text} in {units}", "1") if trait.is_log else (text, units)
        about = {"distribution": trait.distribution, "trait_long_name": text}
        variables |= {
            f"{name}_mean": declare(units, f"mean of {text}", **about),
            f"{name}_sd": declare(units, f"standard deviation of {text}"),
            f"{name}_quantile": declare(units, f"quantiles of {text}", "quantile"),
            mean_name: declare(inner, f"mean in each PFT of {scale}", "pft"),
            sd_name: declare(inner, f"standard deviation in each PFT of {scale}", "pft"),
            f"{mean_name}_se": declare(inner, f"uncertainty of each PFT's mean of {scale}", "pft"),
            f"{name}_mean_se": declare(units, f"uncertainty of the cell's mean {text}"),
            f"{name}_diversity_sd": declare(units, f"spread of {text} among the cell's plants"),
        }
        if trial.traits[name].remote_variance is not None:
            variables[f"{name}_sd_reduction"] = declare("1", f"fall in SD of {text} near records")
    for name, layer in fit.layers().items():
        variables[name] = declare(layer.units, layer.long_name, *["pft"] * layer.by_pft)
    return variables


def pft_coords(scheme: PftScheme) -> dict[str, xr.Variable]:
    """Number and name the PFTs."""
    numbers = np.arange(1, len(scheme) + 1, dtype=np.int32)
    return {
        "pft": xr.Variable("pft", numbers, {"long_name": "PFT number"}),
        "pft_name": xr.Variable("pft", scheme.names, {"long_name": "PFT"}),
    }


def create_map_store(
    ctx: "Context", fit: StoredFit, grid: Grid, variables: dict[str, Variable], levels: list[float]
) -> StoreWriter:
    """Lay out ``maps.zarr`` with these variables, and fill in the fit's correlations."""
    fitted = [trait.name for trait in fit.traits]
    mapped = [trait.name for trait in fit.mapped_traits()]
    coords = grid.coords() | {
        **pft_coords(fit.scheme),
        "quantile": xr.Variable("quantile", levels, {"long_name": "quantile", "units": "1"}),
        "crs": xr.Variable((), np.int32(0), _WGS84),
    }
    pair, correlations = ("trait", "other_trait"), fit.correlations()
    if correlations:
        coords |= {dim: xr.Variable(dim, fitted, {"long_name": "trait"}) for dim in pair}
    matrices = {
        name: Variable(pair, np.float64, (-1, -1), "1", long_name)
        for name, (long_name, _) in correlations.items()
    }
    attrs = {"model": fit.model, "resolution": grid.resolution, "traits": mapped}
    if derived := mapped[len(fitted) :]:
        attrs["derived_traits"] = derived
    store = ctx.create_store("maps.zarr", "maps", coords, variables | matrices, attrs)
    for name, (_, matrix) in correlations.items():
        store.write(name, matrix)
    return store


def cell_depths(
    variables: dict[str, Variable], pfts: int, levels: int
) -> dict[str, tuple[int, ...]]:
    """Give the shape of each variable's values in one cell."""
    sizes = {"pft": pfts, "quantile": levels}
    return {name: tuple(sizes[dim] for dim in each.dims[:-2]) for name, each in variables.items()}


def write_cells(
    store: StoreWriter,
    window: tuple[slice, slice],
    mask: np.ndarray,
    cells: dict[str, np.ndarray],
    **region: slice,
) -> None:
    """Write a tile of each variable from its values, (cell, ...), at the masked cells."""
    for name, values in cells.items():
        chunk = np.full((*values.T.shape[:-1], *mask.shape), np.nan, np.float32)
        chunk[..., mask] = values.T
        store.write(name, chunk, lat=window[0], lon=window[1], **region)


def write_tile(
    window: tuple[slice, slice],
    fit: StoredFit,
    covariates: str,
    store: StoreWriter,
    depths: dict[str, tuple[int, ...]],
    levels: Sequence[float],
) -> int:
    """Predict one tile and write its chunk of every variable. Returns its vegetated cells."""
    tile = open_covariates(covariates).tile(*window, fit.predictors)
    count = len(tile.lat)
    cells = {name: np.empty((count, *depth), np.float32) for name, depth in depths.items()}
    cells["vegetated_fraction"] = tile.fractions.sum(axis=1).clip(0, 1)
    for start in range(0, count, BATCH):
        batch = slice(start, start + BATCH)
        points = tile_points(tile, batch)
        found = pixel_layers(fit.predict(points), points.cover, fit.mapped_traits(), levels)
        for name, values in found.items():
            cells[name][batch] = values
    write_cells(store, window, tile.mask, cells)
    return count
