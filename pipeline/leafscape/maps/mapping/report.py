"""The maps in a report: a summary to forward, the viewer, and pictures and tables of them."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from leafscape.geo.grid import Grid
from leafscape.geo.sphere import km_to_chord, unit_vectors
from leafscape.io import files
from leafscape.io.documents import read_json
from leafscape.io.journal import Journal
from leafscape.io.stores import store_attrs
from leafscape.io.tables import read_result
from leafscape.maps.drawing import degrees_label, draw_layer, map_figure, typeset
from leafscape.maps.layout import mapped_traits
from leafscape.maps.mapping.summaries import SPARSE, read_preview, read_record_sites
from leafscape.maps.mapping.viewer import ShownLayer, shown_layers, viewer
from leafscape.maps.traits import Trait
from leafscape.report.blocks import Block, Note, Picture, Section, Table, Text
from leafscape.report.figures import PALETTE, figure, literal
from leafscape.stats.ragged_mixtures import match_moments, ratio

_BAND_DEGREES = 2.0
_FAR_KM = 2000
_MOST_MAPS = 12  # in one section
_MANY_UNUSED = 0.25  # of the records
_FEW_RECORDS = 30
_MIXTURE = (
    "A cell's distribution is the mixture of its PFTs, weighted by their cover, so its SD includes "
    "the spread between PFTs. Bare land is grey, sparse cover is faded, and hatching marks where "
    "the map extrapolates."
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


@dataclass(frozen=True)
class View:
    """A step's maps at the report's size, and the masks that go over them."""

    maps: xr.Dataset
    land: np.ndarray
    hatched: dict[str, np.ndarray]  # by trait

    @classmethod
    def of(cls, folder: str, sites: pd.DataFrame | None = None) -> "View":
        """Hatch outside the area of applicability or, for a model with none, far from ``sites``."""
        maps, land = read_preview(folder)
        maps["vegetated_fraction"].load()
        derived, hatched = maps.attrs.get("derived_traits", ()), {}
        for trait in (name for name in maps.attrs["traits"] if name not in derived):
            if f"{trait}_applicable" in maps:
                hatched[trait] = maps[f"{trait}_applicable"].values < 0.5
            elif sites is not None:
                hatched[trait] = _far_from(maps, sites[sites["trait"] == trait])
        anywhere = np.any(list(hatched.values()), axis=0)
        return cls(maps, land, hatched | dict.fromkeys(derived, np.asarray(anywhere)))

    @property
    def faded(self) -> np.ndarray:
        """Where vegetation is sparse."""
        return self.maps["vegetated_fraction"].values < SPARSE

    def share(self, mask: np.ndarray) -> float:
        """The share of the mapped land that a mask marks."""
        mapped = self.maps.get("mapped_fraction", self.maps["vegetated_fraction"] > 0).values
        area = Grid.of(self.maps).cell_areas() * np.nan_to_num(mapped)
        return float(area[mask].sum() / area.sum())

    def picture(
        self,
        layers: Sequence[ShownLayer],
        caption: str = "",
        points: Sequence[tuple[np.ndarray, np.ndarray]] = (),
    ) -> Picture:
        """Draw layers two abreast."""
        drawing, axes = map_figure(-(-len(layers) // 2), 2, Grid.of(self.maps))
        for ax in axes.flat[len(layers) :]:
            ax.set_axis_off()
        for index, (ax, layer) in enumerate(zip(axes.flat, layers, strict=False)):
            doubtful = layer.name.endswith(("_mean", "_sd", "_change"))
            draw_layer(
                ax,
                self.maps[layer.name].values,
                self.maps["lat"].values,
                self.maps["lon"].values,
                title=textwrap.fill(layer.title, 65, max_lines=2),
                units=layer.units,
                palette=layer.palette,
                limits=layer.limits,
                points=points[index] if points else None,
                land=self.land,
                faded=self.faded if doubtful else None,
                hatched=self.hatched.get(layer.trait) if doubtful else None,
            )
        names = ", ".join(layer.name for layer in layers)
        return Picture(drawing, caption or f"In maps.zarr: {names}.")

    def pairs(self, layers: Sequence[ShownLayer]) -> list[Block]:
        """Pictures of two maps each."""
        starts, rest = range(0, min(len(layers), _MOST_MAPS), 2), len(layers) - _MOST_MAPS
        pictures: list[Block] = [self.picture(layers[start : start + 2]) for start in starts]
        return pictures + ([Text(f"maps.zarr has {rest} more.")] if rest > 0 else [])


def _far_from(maps: xr.Dataset, sites: pd.DataFrame) -> np.ndarray:
    far = np.isfinite(maps["vegetated_fraction"].values)
    row, column = np.nonzero(far)
    tree = KDTree(unit_vectors(sites["lat"].to_numpy(float), sites["lon"].to_numpy(float)))
    cells = unit_vectors(maps["lat"].values[row], maps["lon"].values[column])
    far[far] = tree.query(cells)[0] > km_to_chord(_FAR_KM)
    return far


def _opened(folder: str) -> tuple[View, dict[str, Any], list[Trait], pd.DataFrame]:
    """A step's maps, their attributes, the fitted traits and the records' cells."""
    sites = read_record_sites(folder)
    view, attrs = View.of(folder, sites), store_attrs(files.join(folder, "maps.zarr"))
    derived = attrs.get("derived_traits", ())
    return view, attrs, [t for t in mapped_traits(view.maps) if t.name not in derived], sites


def summary_sections(folder: str) -> list[Section]:
    """Return the summary of the maps in a step's folder, with the job's scores for them."""
    return [Section("Summary", _summary(folder, *_opened(folder)))]


def map_sections(folder: str) -> list[Section]:
    """Return the sections that show the maps in a step's folder."""
    view, attrs, fitted, sites = _opened(folder)
    maps, traits, layers = view.maps, mapped_traits(view.maps), shown_layers(view.maps)
    explore: list[Block] = [viewer(maps, layers, sites, view.land, view.faded, view.hatched)]
    if attrs["resolution"] != maps.attrs["resolution"]:
        explore.append(
            Note(
                f"The maps have cells of {attrs['resolution']:g} degrees. This page shows their "
                f"mixtures over cells of {maps.attrs['resolution']:g} degrees."
            )
        )

    def of(some: list[Trait], *endings: str) -> list[ShownLayer]:
        names = (f"{trait.name}_{ending}" for trait in some for ending in endings)
        return [layers[name] for name in names if name in layers]

    means = [*of(fitted, "mean", "sd"), *of(traits[len(fitted) :], "mean")]
    sections = [
        Section("Explore the maps", explore),
        Section("Mean and standard deviation", [Text(_MIXTURE), *view.pairs(means)]),
        Section("Means by PFT and by biome", mean_tables(folder, traits)),
        Section("Latitude profiles", [_profiles(maps, traits, sites)]),
        Section(
            "Where the records reduce uncertainty",
            _learning(view, of(fitted, "sd_reduction"), sites),
        ),
    ]
    further = {
        "Diversity and uncertainty": (_TWO_SPREADS, of(fitted, "diversity_sd", "mean_se")),
        "Where the maps apply": (_APPLICABILITY, of(fitted, "dissimilarity")),
        "Further layers": (_FURTHER, [layer for layer in layers.values() if not layer.trait]),
    }
    return sections + [
        Section(title, [Text(text), *view.pairs(some)])
        for title, (text, some) in further.items()
        if some
    ]


def _validation(folder: str, model: str) -> tuple[pd.Series, str] | None:
    """The scores of the job's one validation of this model, and what they were scored on."""
    output, found = files.parent_of(folder), []
    for step in Journal.read(output).steps:
        beside = files.join(output, step["name"])
        if split := read_json(files.join(beside, "split.json")):
            scores = read_result(beside, "scores.csv", dtype={"target": str})
            if model in set(scores["model"]):
                found.append((scores.set_index(["model", "target", "metric"])["value"], split))
    if len(found) != 1:
        return None
    scores, split = found[0]
    if degrees := split["block_degrees"]:
        return scores, f"records in held-out blocks of {degrees:g}°"
    return scores, "held-out cells, which lie near the others and so flatter the maps"


def _quality(folder: str, view: View, model: str, fitted: list[Trait]) -> Block:
    if (validation := _validation(folder, model)) is None:
        return Text("How good it is: this job did not score these maps on held-out records.")
    scores, scored_on = validation
    others = [name for name in scores.index.unique("model") if name != model]

    def score(trait: Trait, metric: str, form: str, of: str = model) -> str:
        value = scores.get((of, trait.name, metric))
        return "" if value is None else format(value, form)

    rows = [
        {
            "trait": f"{trait.long_name or trait.name} ({typeset(trait.units)})".removesuffix(
                " ()"
            ),
            "R² of cell means": score(trait, "cell_r2", ".2f"),
            "R² of plants": score(trait, "r2", ".2f"),
            "RMSE": score(trait, "rmse", ".3g"),
            **{f"RMSE of {name}": score(trait, "rmse", ".3g", name) for name in others[:1]},
            "in 95% interval": score(trait, "coverage", ".1%"),
            "land extrapolated": f"{view.share(view.hatched[trait.name]):.0%}",
        }
        for trait in fitted
    ]
    table = pd.DataFrame(rows)
    scored_on += "" if Grid.of(view.maps).is_global else ", anywhere on the globe"
    return Table(table.loc[:, (table != "").any()], f"How good it is, on {scored_on}:")


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def _summary(
    folder: str, view: View, attrs: dict[str, Any], fitted: list[Trait], sites: pd.DataFrame
) -> list[Block]:
    """What was made, how good it is and where not to trust it, in half a screen."""
    where, used = "the globe", attrs["records"]
    if "region" in attrs:
        edges = map(degrees_label, attrs["region"], ("NS", "NS", "EW", "EW"))
        where = "{} to {} and {} to {}".format(*edges)
    made = (
        f"What was made: the distribution of {', '.join(f'`{name}`' for name in attrs['traits'])} "
        f"in {attrs['vegetated_cells']:,} vegetated cells of {attrs['resolution']:g}° "
        f"over {where}, by the `{attrs['model']}` model from {used:,} records."
    )
    outside = np.any([view.hatched[trait.name] for trait in fitted], axis=0)
    pfts = read_result(folder, "means_by_pft.csv", dtype={"pft": str})
    biomes = read_result(folder, "means_by_biome.csv")
    judged, worst = biomes["extrapolated"].notna().any(), biomes.nlargest(1, "extrapolated")
    doubts = []
    if outside.any():
        why = "unlike any sampled environment" if judged else f"{_FAR_KM:,} km from any record"
        most = f", above all in {worst['biome'].iloc[0]}" if judged else ""
        doubts.append(f"the hatched land ({_percent(view.share(outside))}), which is {why}{most}")
    if view.faded.any():
        share = _percent(view.share(view.faded))
        doubts.append(f"the faded land ({share}), which has under {SPARSE:.0%} cover")
    if len(few := pfts[pfts["records"] < _FEW_RECORDS]) and not attrs["model"].endswith("_free"):
        names = ", ".join(few["pft"][:3]) + (f" and {len(few) - 3} more" if len(few) > 3 else "")
        doubts.append(f"{names}, with under {_FEW_RECORDS} records")
    doubts.append("crops, which are not mapped")
    blocks: list[Block] = [
        Text(made),
        _quality(folder, view, attrs["model"], fitted),
        Note(f"Where not to trust it: {'; '.join(doubts)}."),
    ]
    far = {
        t.name: view.share(_far_from(view.maps, sites[sites["trait"] == t.name])) for t in fitted
    }
    if shares := [f"{share:.0%} for {name}" for name, share in far.items() if share > 0.5]:
        text = (
            f"Most of the mapped area lies over {_FAR_KM:,} km from any record: "
            f"{', '.join(shares)}. There the maps extrapolate, and the scores do not speak for "
            "them."
        )
        blocks.append(Note(text, "warning"))
    if (unused := attrs["records_without_pft"]) > _MANY_UNUSED * (unused + used):
        text = (
            f"{unused:,} of {unused + used:,} records have no PFT, so these maps do "
            "not use them. Give each a pft or a life form, or choose the model spatial_free."
        )
        blocks.append(Note(text, "warning"))
    return blocks


def mean_tables(folder: str, traits: Sequence[Trait]) -> list[Block]:
    """Show each trait's mean and SD by PFT and by biome."""
    captions = {
        "pft": "Mean ± SD among the plants of each PFT, weighted by its area.",
        "biome": "The same by biome, which is taken from the climate zone and the share of trees.",
    }
    blocks: list[Block] = []
    for by, caption in captions.items():
        means = read_result(folder, f"means_by_{by}.csv", dtype={by: str})
        table = means.filter([by, "records"])
        table["million km² of cover"] = means["million_km2"].map("{:.3g}".format)
        for trait in traits:
            pairs = zip(means[f"{trait.name}_mean"], means[f"{trait.name}_sd"], strict=True)
            heading = f"{trait.name} ({typeset(trait.units)})".removesuffix(" ()")
            table[heading] = [f"{mean:.3g} ± {sd:.2g}" for mean, sd in pairs]
        if "extrapolated" in means and means["extrapolated"].notna().any():
            table["extrapolated"] = means["extrapolated"].map("{:.0%}".format)
        blocks.append(Table(table, f"{caption} From `means_by_{by}.csv`.", 100))
    return blocks


def latitude_profile(maps: xr.Dataset, trait: str) -> pd.DataFrame:
    """Return the mean and SD of the area-weighted mixture of the cells in each latitude band."""
    lat = maps["lat"].values
    mean, sd = (maps[f"{trait}_{name}"].values.astype(float) for name in ("mean", "sd"))
    area = np.cos(np.radians(lat))[:, None] * np.isfinite(mean)
    if "mapped_fraction" in maps:
        area = area * np.nan_to_num(maps["mapped_fraction"].values)
    band = np.unique(lat // min(_BAND_DEGREES, (np.ptp(lat) or 1) / 40), return_inverse=True)[1]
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
        sampled = sampled[(sampled >= lat[0]) & (sampled <= lat[-1])]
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


def _learning(view: View, reductions: list[ShownLayer], sites: pd.DataFrame) -> list[Block]:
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
    return [view.picture(reductions, caption, points)]
