"""From a fit's predictions to the variables of ``maps.zarr``, one tile at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leafscape.errors import RunError
from leafscape.geo.grid import Grid
from leafscape.io.stores import Variable
from leafscape.maps.covariates.store import Tile
from leafscape.maps.layout import component_names, potential_names
from leafscape.maps.models.fit_store import StoredFit
from leafscape.maps.models.interface import Points, Prediction, TraitPrediction
from leafscape.maps.tiling import Cells, Layout, grid_attrs, pft_coords
from leafscape.maps.traits import Trait
from leafscape.stats.mixture import solve_quantiles, weighted_sum

LEVELS = (0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975)
BATCH = 8192  # cells predicted at once
_WGS84 = {
    "grid_mapping_name": "latitude_longitude",
    "semi_major_axis": 6378137.0,
    "inverse_flattening": 298.257223563,
    "longitude_of_prime_meridian": 0.0,
    "long_name": "WGS 84",
}


def tile_points(tile: Tile, cells: slice | np.ndarray = slice(None)) -> Points:
    """Give some of a tile's cells, with cover renormalised over the PFTs present."""
    fractions = tile.fractions[cells].astype(float)
    cover = fractions / np.maximum(fractions.sum(axis=1, keepdims=True), 1e-300)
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


class _Mixtures:
    """The PFTs that are present at some points. Most are not, so only these are worked on."""

    def __init__(self, cover: np.ndarray) -> None:
        self.cover, self.at = cover, np.flatnonzero(cover)
        self.point, self.pft = np.divmod(self.at, cover.shape[1])
        self.weight, self.counts = cover.take(self.at), np.count_nonzero(cover, axis=1)
        self.bare = np.where(self.counts, 0, np.nan)

    def _sum(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.point, self.weight * values, len(self.cover))

    def moments(self, mean: np.ndarray, sd: np.ndarray, is_log: bool) -> list[np.ndarray]:
        variance = sd**2
        if is_log:
            mean = np.exp(mean + variance / 2)
            variance = mean**2 * np.expm1(variance)
        overall = self._sum(mean)
        return [overall, np.sqrt(self._sum(variance + (mean - overall[self.point]) ** 2))]

    def by_pft(self, values: np.ndarray, absent: np.ndarray | float = np.nan) -> np.ndarray:
        layers = np.full(self.cover.shape[::-1], absent, np.float32)
        layers[self.pft, self.point] = values
        return layers

    def layers(
        self, trait: Trait, found: TraitPrediction, levels: np.ndarray, plant_sd: np.ndarray
    ) -> dict[str, np.ndarray]:
        """One trait's layers, each (point,) or (PFT or quantile, point)."""
        doubt, within = found.mean_variance.take(self.at), found.within_variance.take(self.at)
        means, sds = _as_stored(found.mean.take(self.at)), _as_stored(np.sqrt(doubt + within))
        mean, sd = self.moments(means, sds, trait.is_log)
        if not np.isfinite(mean + sd).all():
            raise RunError(f"The model gave no finite prediction of {trait.name} for some cells.")
        mean, sd = mean + self.bare, sd + self.bare
        error = _error_of_mean(found, self.cover, trait.is_log) + self.bare
        quantiles = solve_quantiles(self.counts, self.weight, means, sds, levels)
        assert found.pft_mean is not None
        potential = trait.to_model(found.pft_mean) - trait.is_log * plant_sd**2 / 2
        name, (mean_name, sd_name) = trait.name, component_names(trait)
        layers = {
            f"{name}_mean": mean,
            f"{name}_sd": sd,
            f"{name}_quantile": trait.from_model(quantiles),
            mean_name: self.by_pft(means),
            sd_name: self.by_pft(sds),
            f"{mean_name}_se": self.by_pft(np.sqrt(doubt)),
            potential_names(trait)[0]: self.by_pft(means, potential.T),
            f"{name}_mean_se": error,
            f"{name}_diversity_sd": np.sqrt(np.maximum(sd**2 - error**2, 0)),
        }
        if found.remote_variance is not None:
            remote = np.sqrt(found.remote_variance.take(self.at) + within)
            unaided = self.moments(means, remote, trait.is_log)[1] + self.bare
            layers[f"{name}_sd_reduction"] = (1 - sd / unaided).clip(0, 1)
        return layers


def _pixel_layers(
    prediction: Prediction, cover: np.ndarray, traits: Sequence[Trait], layout: Layout
) -> dict[str, np.ndarray]:
    """Mix the PFTs' distributions by cover. Bare land has only the potential means."""
    mixtures, levels = _Mixtures(_as_stored(cover)), layout.coords["quantile"][1]
    layers = {"pft_fraction": mixtures.cover.T + mixtures.bare}
    for trait in traits:
        plant_sd = layout.whole[potential_names(trait)[1]]
        layers |= mixtures.layers(trait, prediction.traits[trait.name], levels, plant_sd)
    return layers | {name: values.T + mixtures.bare for name, values in prediction.layers.items()}


def map_tile(fit: StoredFit, layout: Layout, tile: Tile, baseline: Tile | None = None) -> Cells:
    """Predict a tile's land. With its ``baseline``, a pooled fit adds the change from that."""
    total, traits = tile.fractions.sum(axis=1), fit.mapped_traits()
    held = {
        name: np.empty((*(len(layout.coords[dim][1]) for dim in each.dims[:-2]), len(total)), "f4")
        for name, each in layout.variables.items()
        if name not in layout.whole
    }
    held["vegetated_fraction"][:] = np.where(total > 0, total.clip(0, 1), np.nan)
    for start in range(0, len(total), BATCH):
        batch = slice(start, start + BATCH)
        points = tile_points(tile, batch)
        if baseline is None:
            found = fit.predict(points, every_pft=True)
        else:
            found = fit.fits[0].predict(points, baseline=tile_points(baseline, batch))
        for name, values in _pixel_layers(found, points.cover, traits, layout).items():
            held[name][..., batch] = values
    return Cells(tile.mask, held)


def map_layout(fit: StoredFit, grid: Grid, levels: Sequence[float] = LEVELS) -> Layout:
    """Declare what this fit's maps hold."""

    def declare(units: str, long_name: str, *leading: str, **attrs: str) -> Variable:
        dims, chunks = (*leading, "lat", "lon"), (*[-1] * len(leading), grid.tile, grid.tile)
        return Variable(dims, "float32", chunks, units, long_name, attrs | {"grid_mapping": "crs"})

    pfts, whole = len(fit.scheme), {}
    anywhere = np.zeros(1), np.zeros(1), np.zeros((1, len(fit.predictors)))
    trial = fit.predict(Points(*anywhere, np.full((1, pfts), 1 / pfts))).traits
    variables = {
        "pft_fraction": declare("1", "share of the vegetation in each PFT", "pft"),
        "vegetated_fraction": declare("1", "share of the cell that the PFTs cover"),
    }
    for trait in fit.mapped_traits():
        name, text, units = trait.name, trait.long_name or trait.name, trait.units
        (mean_name, sd_name), potential = component_names(trait), potential_names(trait)
        scale, inner = (f"natural log of {text} in {units}", "1") if trait.is_log else (text, units)
        about = {"distribution": trait.distribution, "trait_long_name": text}
        among = f"standard deviation of {scale} among a PFT's plants in a cell"
        variables |= {
            f"{name}_mean": declare(units, f"mean of {text}", **about),
            f"{name}_sd": declare(units, f"standard deviation of {text}"),
            f"{name}_quantile": declare(units, f"quantiles of {text}", "quantile"),
            mean_name: declare(inner, f"mean in each PFT of {scale}", "pft"),
            sd_name: declare(inner, f"standard deviation in each PFT of {scale}", "pft"),
            f"{mean_name}_se": declare(inner, f"uncertainty of each PFT's mean of {scale}", "pft"),
            potential[0]: declare(inner, f"mean of {scale}, were each PFT to grow here", "pft"),
            potential[1]: Variable(("pft",), "float32", (-1,), inner, among),
            f"{name}_mean_se": declare(units, f"uncertainty of the cell's mean {text}"),
            f"{name}_diversity_sd": declare(units, f"spread of {text} among the cell's plants"),
        }
        whole[potential[1]] = np.sqrt(trial[name].within_variance[0]).astype(np.float32)
        if trial[name].remote_variance is not None:
            variables[f"{name}_sd_reduction"] = declare("1", f"fall in SD of {text} near records")
    for name, layer in fit.layers().items():
        variables[name] = declare(layer.units, layer.long_name, *["pft"] * layer.by_pft)

    fitted, mapped = ([t.name for t in traits] for traits in (fit.traits, fit.mapped_traits()))
    coords: dict[str, Any] = pft_coords(fit.scheme) | {
        "quantile": ("quantile", np.array(levels), {"long_name": "quantile", "units": "1"}),
        "crs": ((), np.array(0, np.int32), _WGS84),
    }
    pair = ("trait", "other_trait")
    for name, (long_name, whole[name]) in fit.correlations().items():
        variables[name] = Variable(pair, "float64", (-1, -1), "1", long_name)
        coords |= {dim: (dim, np.array(fitted), {"long_name": "trait"}) for dim in pair}
    attrs = {"model": fit.model, **grid_attrs(grid), "traits": mapped}
    if derived := mapped[len(fitted) :]:
        attrs["derived_traits"] = derived
    return Layout("maps", grid, coords, variables, attrs, whole)
