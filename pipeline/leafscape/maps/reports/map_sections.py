"""The maps in a report: the viewer, means and SDs, latitude profiles and every further layer."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.maps.map_layout import flat_layers, mapped_traits
from leafscape.maps.numerics.ragged_mixtures import match_moments, ratio
from leafscape.maps.preview import read_preview
from leafscape.maps.reports.map_drawing import draw_layer, map_figure
from leafscape.maps.reports.map_layers import ShownLayer, shown_layers
from leafscape.maps.reports.map_viewer import viewer
from leafscape.maps.traits import Trait
from leafscape.report.blocks import Block, Note, Picture, Section, Text
from leafscape.report.figures import PALETTE, figure, literal

_BAND_DEGREES = 2.0
_MOST_FURTHER_MAPS = 12


def map_sections(folder: str) -> list[Section]:
    """Return the sections that show the maps in a step's folder."""
    maps, sites = read_preview(folder)
    maps = maps.assign({name: maps[name].load() for name in flat_layers(maps)})
    traits, layers = mapped_traits(maps), shown_layers(maps)
    explore: list[Block] = [viewer(maps, layers, sites)]
    if (resolution := maps.attrs.get("resolution", 180)) * maps.sizes["lat"] < 179.9:
        explore.append(
            Note(
                f"The maps have cells of {resolution:g} degrees. This page shows their mixtures "
                f"over cells of {180 / maps.sizes['lat']:g} degrees."
            )
        )
    sections = [
        Section("Explore the maps", explore),
        Section("Mean and standard deviation", [_mean_and_sd(maps, layers, t) for t in traits]),
        Section("Latitude profiles", [_profiles(maps, traits, sites)]),
        Section("Where the records reduce uncertainty", _learning(maps, layers, traits, sites)),
    ]
    drawn = {f"{t.name}_{ending}" for t in traits for ending in ("mean", "sd", "sd_reduction")}
    if further := [layer for name, layer in layers.items() if name not in drawn]:
        sections.append(Section("Further layers", _further(maps, further)))
    return sections


def _draw(
    maps: xr.Dataset,
    layers: Sequence[ShownLayer],
    columns: int,
    caption: str,
    points: Sequence[tuple[np.ndarray, np.ndarray]] = (),
) -> Picture:
    drawing, axes = map_figure(-(-len(layers) // columns), columns)
    for index, ax in enumerate(axes.flat):
        ax.set_axis_off()
        if index < len(layers):
            layer = layers[index]
            draw_layer(
                ax,
                maps[layer.name].values,
                maps["lat"].values,
                maps["lon"].values,
                title=textwrap.fill(layer.title, 130 // columns, max_lines=2),
                units=layer.units,
                palette=layer.palette,
                limits=layer.limits,
                points=points[index] if points else None,
            )
    return Picture(drawing, caption)


def _mean_and_sd(maps: xr.Dataset, layers: dict[str, ShownLayer], trait: Trait) -> Picture:
    caption = (
        f"The distribution of {trait.long_name} in each cell: a mixture of its PFTs, weighted by "
        "their cover. The SD includes the spread between PFTs. Equal Earth projection."
    )
    return _draw(maps, [layers[f"{trait.name}_mean"], layers[f"{trait.name}_sd"]], 2, caption)


def latitude_profile(maps: xr.Dataset, trait: str) -> pd.DataFrame:
    """Return the mean and SD of the area-weighted mixture of the cells in each latitude band."""
    lat = maps["lat"].values
    mean, sd = (maps[f"{trait}_{name}"].values.astype(float) for name in ("mean", "sd"))
    area = np.cos(np.radians(lat))[:, None] * np.isfinite(mean)
    if "mapped_fraction" in maps:
        area = area * maps["mapped_fraction"].values
    band = np.unique(lat // _BAND_DEGREES, return_inverse=True)[1]
    total = np.bincount(band, area.sum(axis=1))
    first, second = (
        ratio(np.bincount(band, np.nansum(area * moment, axis=1)), total)
        for moment in (mean, mean**2 + sd**2)
    )
    centre = np.bincount(band, lat) / np.bincount(band)
    spread = match_moments(first, second, is_log=False)[1]
    return pd.DataFrame({"lat": centre, "mean": first, "sd": spread})


def _profiles(maps: xr.Dataset, traits: list[Trait], sites: pd.DataFrame) -> Picture:
    columns = min(len(traits), 3)
    drawing, axes = figure(-(-len(traits) // columns), columns, height=3.6, sharey=True)
    for ax in axes.flat[len(traits) :]:
        ax.set_axis_off()
    for ax, trait in zip(axes.flat, traits, strict=False):
        lat, mean, sd = latitude_profile(maps, trait.name).to_numpy().T
        low = np.maximum(mean - sd, 0) if trait.is_log else mean - sd
        ax.fill_betweenx(lat, low, mean + sd, color=PALETTE[2], alpha=0.2, linewidth=0)
        ax.plot(mean, lat, color=PALETTE[2])
        sampled = sites.loc[sites["trait"] == trait.name, "lat"].unique().astype(float)
        edge = ax.get_yaxis_transform()
        ax.plot(np.full(len(sampled), 0.015), sampled, "_", c="k", ms=5, mew=0.5, transform=edge)
        ax.set_xlabel(literal(trait.label))
        ax.grid(axis="y", color="#e6eae7")
    for ax in axes[:, 0]:
        ax.set_ylabel("latitude (degrees north)")
    caption = (
        "Mean, and one SD either side, of the area-weighted mixture of all cells at each "
        "latitude. Ticks mark the latitudes that have records."
    )
    return Picture(drawing, caption)


def _learning(
    maps: xr.Dataset, layers: dict[str, ShownLayer], traits: list[Trait], sites: pd.DataFrame
) -> list[Block]:
    learned = [trait for trait in traits if f"{trait.name}_sd_reduction" in layers]
    if not learned:
        return [Text("This model has no spatial field, so it is no surer near its records.")]
    at = [sites[sites["trait"] == trait.name] for trait in learned]
    caption = (
        "The share by which the predictive SD is lower than it would be with no record nearby, "
        "after figure 6 of Butler et al. (2017). Dots are cells with records. Where the map is "
        "pale, it rests on climate, soil and PFT alone."
    )
    reductions = [layers[f"{trait.name}_sd_reduction"] for trait in learned]
    points = [(some["lat"].to_numpy(float), some["lon"].to_numpy(float)) for some in at]
    return [_draw(maps, reductions, min(len(learned), 2), caption, points)]


def _further(maps: xr.Dataset, layers: list[ShownLayer]) -> list[Block]:
    # Layers of the whole map and of the first traits come first; the viewer has them all.
    layers = sorted(layers, key=lambda layer: layer.rank)
    shown, rest = layers[:_MOST_FURTHER_MAPS], len(layers) - _MOST_FURTHER_MAPS
    caption = f"The variables {', '.join(layer.name for layer in shown)} of maps.zarr."
    more = f" The viewer above has {rest} more." if rest > 0 else ""
    return [_draw(maps, shown, 2, caption + more)]
