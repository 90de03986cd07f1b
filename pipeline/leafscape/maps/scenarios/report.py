"""The report of a scenario: the change, its uncertainty, and where it extrapolates."""

from dataclasses import replace

import pandas as pd

from leafscape.io.tables import read_result
from leafscape.maps.drawing import colour_limits, typeset
from leafscape.maps.layout import mapped_traits
from leafscape.maps.mapping.report import View, mean_tables
from leafscape.maps.mapping.viewer import shown_layers
from leafscape.maps.scenarios.cmip import OBSERVED_YEARS
from leafscape.maps.scenarios.scenario import BEYOND, TEMPERATURES
from leafscape.report.blocks import Block, Note, Section, Table, Text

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
    view = View.of(folder)
    changes = read_result(folder, "changes.csv", dtype={"trait": str, "units": str})
    drivers = read_result(folder, "drivers.csv", dtype={"covariate": str})
    changed = drivers[
        (drivers["scenario"] - drivers["baseline"]).abs() > 1e-5 * drivers["baseline"].abs()
    ]
    blocks: list[Block] = [*_warnings(changes, drivers, changed), Text(_READING)]
    if origin := view.maps.attrs.get("climate"):
        observed = "{}-{}".format(*OBSERVED_YEARS)
        blocks.insert(0, Text(f"The climate is that observed in {observed}, with {origin}."))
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
    layers = shown_layers(view.maps)
    for trait in changes["trait"][:_MOST_TRAITS]:
        limits = colour_limits(view.maps[f"{trait}_change"].values, "diverging")
        change = replace(layers[f"{trait}_change"], palette="diverging", limits=limits)
        blocks.append(view.picture([change, layers[f"{trait}_change_se"]]))
    shown = [layers[f"{changes['trait'].iloc[0]}_applicable"], layers[BEYOND]]
    blocks.append(
        view.picture(shown, "Where the scenario extrapolates: hatched in the maps above.")
    )
    means = Section("Means under the scenario", mean_tables(folder, mapped_traits(view.maps)))
    return [Section("Scenario", blocks), means]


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
    if "pre" in set(changed["covariate"]) and "MI" in set(drivers["covariate"]) - set(
        changed["covariate"]
    ):
        texts.append(
            "The rain changes while the moisture index does not, which understates its effect; "
            "`rainfall` and `climate` move them together."
        )
    return [Note(text, "warning") for text in texts]
