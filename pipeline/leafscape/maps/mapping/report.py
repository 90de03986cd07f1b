"""The maps in a report: the viewer, means and SDs, latitude profiles and every further layer."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from leafscape.geo.sphere import chord_to_km, unit_vectors
from leafscape.maps.drawing import draw_layer, map_figure, typeset
from leafscape.maps.layout import flat_layers, mapped_traits
from leafscape.maps.mapping.layer_styles import ShownLayer, shown_layers
from leafscape.maps.mapping.preview import read_preview
from leafscape.maps.mapping.viewer import viewer
from leafscape.maps.traits import Trait
from leafscape.report.blocks import Block, Note, Picture, Section, Text
from leafscape.report.figures import PALETTE, figure, literal
from leafscape.stats.ragged_mixtures import match_moments, ratio

_BAND_DEGREES = 2.0
_FAR_KM = 2000
_MOST_MAPS = 12  # in one section
_MIXTURE = (
    "A cell's distribution is the mixture of its PFTs, weighted by their cover, so its SD includes "
    "the spread between PFTs. The projection is Equal Earth. Sea and bare land are left blank."
)
_TWO_SPREADS = (
    "The SD has two parts. Diversity is the real spread among a cell's plants, which more records "
    "would not remove. The uncertainty of the cell's mean is what the records leave unknown."
)
_APPLICABILITY = (
    "Outside the area of applicability, the environment is unlike that of any record. There the "
    "maps extrapolate, and the validation scores do not speak for them."
)
_FURTHER = "Layers that belong to no single trait."


def map_sections(folder: str) -> list[Section]:
    """Return the sections that show the maps in a step's folder."""
    maps, sites = read_preview(folder)
    maps = maps.assign({name: maps[name].load() for name in flat_layers(maps)})
    traits, layers = mapped_traits(maps), shown_layers(maps)
    explore: list[Block] = [*_far_from_records(maps, sites), viewer(maps, layers, sites)]
    if (resolution := maps.attrs.get("resolution", 180)) * maps.sizes["lat"] < 179.9:
        explore.append(
            Note(
                f"The maps have cells of {resolution:g} degrees. This page shows their mixtures "
                f"over cells of {180 / maps.sizes['lat']:g} degrees."
            )
        )
    fitted = [t for t in traits if t.name not in maps.attrs.get("derived_traits", ())]

    def of(some: list[Trait], *endings: str) -> list[ShownLayer]:
        names = (f"{trait.name}_{ending}" for trait in some for ending in endings)
        return [layers[name] for name in names if name in layers]

    sections = [
        Section("Explore the maps", explore),
        Section(
            "Mean and standard deviation", [Text(_MIXTURE), *_pairs(maps, of(traits, "mean", "sd"))]
        ),
        Section("Latitude profiles", [_profiles(maps, traits, sites)]),
        Section(
            "Where the records reduce uncertainty",
            _learning(maps, of(fitted, "sd_reduction"), sites),
        ),
    ]
    further = {
        "Diversity and uncertainty": (_TWO_SPREADS, of(fitted, "diversity_sd", "mean_se")),
        "Where the maps apply": (_APPLICABILITY, of(fitted, "applicable", "dissimilarity")),
        "Further layers": (_FURTHER, [layer for layer in layers.values() if not layer.trait]),
    }
    return sections + [
        Section(title, [Text(text), *_pairs(maps, some)])
        for title, (text, some) in further.items()
        if some
    ]


def _far_from_records(maps: xr.Dataset, sites: pd.DataFrame) -> list[Note]:
    """Warn if the records are regional, since the maps look just as complete then."""
    shares = []
    for trait, own in sites.groupby("trait", sort=False):
        row, column = np.nonzero(np.isfinite(maps[f"{trait}_mean"].values))
        lat, lon = maps["lat"].values[row], maps["lon"].values[column]
        tree = KDTree(unit_vectors(own["lat"].to_numpy(float), own["lon"].to_numpy(float)))
        far = chord_to_km(tree.query(unit_vectors(lat, lon))[0]) > _FAR_KM
        area = np.cos(np.radians(lat))
        if area @ far > area.sum() / 2:
            shares.append(f"{area @ far / area.sum():.0%} for {trait}")
    text = (
        f"Most of the mapped area lies over {_FAR_KM:,} km from any record: {', '.join(shares)}. "
        "There the maps extrapolate, and the scores do not speak for them."
    )
    return [Note(text, "warning")] if shares else []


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


def _pairs(maps: xr.Dataset, layers: list[ShownLayer]) -> list[Block]:
    """Pictures of two maps each, captioned with their names in the store."""
    pairs = (layers[start : start + 2] for start in range(0, min(len(layers), _MOST_MAPS), 2))
    pictures: list[Block] = [
        _draw(maps, pair, 2, f"In maps.zarr: {', '.join(layer.name for layer in pair)}.")
        for pair in pairs
    ]
    rest = len(layers) - _MOST_MAPS
    return pictures + ([Text(f"The viewer above has {rest} more.")] if rest > 0 else [])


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
        ax.set_xlabel(literal(f"{trait.long_name} ({typeset(trait.units)})".removesuffix(" ()")))
        ax.grid(axis="y", color="#e6eae7")
        ax.set_axisbelow(True)
    for ax in axes[:, 0]:
        ax.set_ylabel("latitude (degrees north)")
    caption = (
        "Mean, and one SD either side, of the area-weighted mixture of all cells at each "
        "latitude. Ticks mark the latitudes that have records."
    )
    return Picture(drawing, caption)


def _learning(maps: xr.Dataset, reductions: list[ShownLayer], sites: pd.DataFrame) -> list[Block]:
    if not reductions:
        return [Text("This model has no spatial field, so it is no surer near its records.")]
    reductions = reductions[:_MOST_MAPS]
    at = [sites[sites["trait"] == layer.trait] for layer in reductions]
    caption = (
        "The share by which the predictive SD is lower than it would be with no record nearby, "
        "after figure 6 of Butler et al. (2017). Dots are cells with records. Where the map is "
        "pale, it rests on climate, soil and PFT alone."
    )
    points = [(some["lat"].to_numpy(float), some["lon"].to_numpy(float)) for some in at]
    return [_draw(maps, reductions, min(len(reductions), 2), caption, points)]
