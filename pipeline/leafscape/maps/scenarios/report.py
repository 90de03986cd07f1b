"""The report of a scenario: the change, its uncertainty, and where it extrapolates."""

import pandas as pd
import xarray as xr

from leafscape.io.tables import read_result
from leafscape.maps.drawing import draw_layer, map_figure, typeset
from leafscape.maps.mapping.preview import read_preview
from leafscape.maps.scenarios.layers import TEMPERATURES
from leafscape.report.blocks import Block, Note, Picture, Section, Table, Text

_MUCH = 0.25  # of the vegetated area
_MOST_TRAITS = 6
_READING = (
    "The fit relates traits to the environment across places, and a scenario reads that relation "
    "as a response over time. It says where the vegetation would settle, not how soon. Cover "
    "changes only if the scenario replaces it. Past the range of the records a covariate's effect "
    "is held level, and the uncertainty grows."
)


def scenario_sections(folder: str) -> list[Section]:
    """Show what the scenario changes, and what follows for each trait."""
    maps = read_preview(folder)[0]
    changes = read_result(folder, "changes.csv", dtype={"trait": str, "units": str})
    drivers = read_result(folder, "drivers.csv", dtype={"covariate": str})
    changed = drivers[
        (drivers["scenario"] - drivers["baseline"]).abs() > 1e-6 * drivers["baseline"].abs()
    ]
    blocks: list[Block] = [*_warnings(changes, drivers, changed), Text(_READING)]
    caption = (
        "Means over the vegetated area. Typical SE is that of one cell's change. The last columns "
        "are shares of the area: where the change is clear of zero at 95%, and where the scenario "
        "lies outside the area of applicability."
    )
    table = changes.assign(units=changes["units"].map(typeset))
    blocks.append(Table(_readable(table, "clear_change", "not_applicable"), caption))
    if len(changed):
        caption = "The covariates that change, and the share of the area past the records' range."
        blocks.append(Table(_readable(changed, "beyond_range"), caption))
    blocks += [_change_maps(maps, trait) for trait in changes["trait"][:_MOST_TRAITS]]
    first = changes["trait"].iloc[0]
    layers = {f"{first}_applicable": "outside_inside", "covariates_beyond_range": "magma_r"}
    blocks.append(_pair(maps, layers, "Where the scenario extrapolates."))
    return [Section("Scenario", blocks)]


def _readable(table: pd.DataFrame, *shares: str) -> pd.DataFrame:
    shown = {name: table[name].map("{:.0%}".format, na_action="ignore") for name in shares}
    return table.assign(**shown).rename(
        columns=lambda name: name.replace("_se", " SE").replace("_", " ")
    )


def _warnings(changes: pd.DataFrame, drivers: pd.DataFrame, changed: pd.DataFrame) -> list[Note]:
    texts = []
    if (outside := changes["not_applicable"].max()) > _MUCH:
        texts.append(f"Up to {outside:.0%} of the area lies outside the area of applicability.")
    for name, share in changed.loc[
        changed["beyond_range"] > _MUCH, ["covariate", "beyond_range"]
    ].values:
        doubt = "Check its units." if share > 0.9 else "There the change is understated."
        texts.append(f"{name} lies past the records' range on {share:.0%} of the area. {doubt}")
    used = [name for name in TEMPERATURES if name in set(drivers["covariate"])]
    still = [name for name in used if name not in set(changed["covariate"])]
    if 0 < len(still) < len(used):
        texts.append(
            f"Some temperatures change while {', '.join(still)} do not. The fit shares the effect "
            "of temperature among them all, so this understates it; `warming` moves them together."
        )
    return [Note(text, "warning") for text in texts]


def _change_maps(maps: xr.Dataset, trait: str) -> Picture:
    layers = {f"{trait}_change": "diverging", f"{trait}_change_se": "magma_r"}
    return _pair(maps, layers, f"In maps.zarr: {', '.join(layers)}.")


def _pair(maps: xr.Dataset, palettes: dict[str, str], caption: str) -> Picture:
    drawing, axes = map_figure(1, 2)
    for ax, (name, palette) in zip(axes.flat, palettes.items(), strict=True):
        title, units = maps[name].attrs["long_name"], typeset(maps[name].attrs["units"])
        limits = (0.0, 1.0) if palette == "outside_inside" else None
        grid = maps["lat"].values, maps["lon"].values
        draw_layer(
            ax, maps[name].values, *grid, title[0].upper() + title[1:], units, palette, limits
        )
    return Picture(drawing, caption)
