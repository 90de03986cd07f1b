"""New parameter values from the maps, written into copies of the user's file."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.errors import InputError
from leafscape.geo.target_grids import RectangularGrid
from leafscape.io import files
from leafscape.maps.export import places
from leafscape.maps.export.crosswalk import habit_cautions, pft_shares
from leafscape.maps.export.model_files import (
    SLAMAX,
    SLATOP,
    ModelFile,
    read_jules_file,
    read_model_file,
)
from leafscape.maps.export.names import RESERVED, quantile_label
from leafscape.maps.export.parameters import Parameter
from leafscape.maps.export.pft_traits import PftTraits, gather
from leafscape.maps.export.settings import ExportSettings
from leafscape.maps.layout import mapped_traits, pft_names
from leafscape.maps.traits import BUILT_IN_TRAITS
from leafscape.stats.ragged_mixtures import (
    Components,
    match_moments,
    natural_moments,
    solve_quantile,
)

if TYPE_CHECKING:
    from leafscape.engine.context import Context

Values = dict[str, np.ndarray]
_SUMMARY_LEVELS = {"lower": 0.025, "median": 0.5, "upper": 0.975}


def read_parameters(settings: ExportSettings) -> ModelFile:
    """Read the parameter file that the settings name."""
    if settings.model == "jules":
        return read_jules_file(settings.parameters, settings.surface_types, settings.pft_order)
    return read_model_file(str(settings.model), str(settings.parameters))


class ParameterExport:
    """One model's export. Making it checks the file against the maps, and does no heavy work."""

    def __init__(self, settings: ExportSettings, maps: xr.Dataset) -> None:
        self.settings, self.url = settings, maps.encoding["source"]
        self.file = read_parameters(settings)
        self.traits = _usable_traits(maps, self.file)
        self.parameters = [p for p in self.file.parameters if p.trait in self.traits]
        self.shares = pft_shares(
            pft_names(maps),
            self.file.pfts,
            self.file.host_shares,
            settings.pft_map,
            self.file.source,
        )
        self.mapped_pfts = np.array(pft_names(maps))
        if settings.draws and len(self.traits) > 1 and "trait_correlation" not in maps:
            raise InputError(
                f"draws: {files.redact(self.url)} holds no correlation between traits, and "
                "independent draws make impossible leaves. Make the maps with model=pooled."
            )
        self.place: RectangularGrid = (
            places.site_cell(maps, settings.site, settings.max_distance_km)
            if settings.site
            else places.box(settings.region or places.GLOBE)
        )

    @property
    def name(self) -> str:
        """The name of the patched copy."""
        given = self.settings.parameters
        name = files.name_of(self.file.source) if given else "jules_pftparm_entries.nml"
        return f"model_{name}" if name in RESERVED or name.startswith(".") else name

    def write(self, ctx: "Context") -> list[str]:
        """Write the patched copies and their tables, and return any cautions."""
        pfts = gather(ctx, self.url, self.traits, self.place).regrouped(self.shares)
        if not pfts.area.any():
            raise InputError(
                f"{self.file.source}: none of its PFTs has cover in {places.describe(self.place)}"
            )
        logs = {
            p.name: p.convert_logs(pfts.logs[self.traits.index(p.trait)], self.carbon_fraction)
            for p in self.parameters
        }
        summaries = {name: _summarise(parts, len(pfts.area)) for name, parts in logs.items()}
        means = self._settle({name: summary["new"] for name, summary in summaries.items()})
        heading = self._heading(ctx.provenance["simulated"])
        ctx.write_bytes(self.name, heading + self.file.patched(means))
        ctx.write_table("parameter_changes.csv", self._changes(means, summaries, pfts.area))
        stem, suffix = posixpath.splitext(self.name)
        rows = []
        for member, values in self._members(pfts, logs, ctx.seed):
            name, values = f"ensemble/{stem}_{member}{suffix}", self._settle(values)
            ctx.write_bytes(name, heading + self.file.patched(values))
            rows += [
                (member, name, parameter, self.file.pfts[pft], by_pft[pft])
                for parameter, by_pft in values.items()
                for pft in np.flatnonzero(np.isfinite(by_pft))
            ]
        if rows:
            columns = ["member", "file", "parameter", "pft", "value"]
            ctx.write_table("ensemble.csv", pd.DataFrame(rows, columns=columns))
        used = self.shares * (pfts.area > 0)
        habits = habit_cautions(self.mapped_pfts.tolist(), self.file.pfts, used)
        return self.file.cautions(means) + habits

    @property
    def carbon_fraction(self) -> float:
        """Carbon's share of leaf dry mass."""
        return self.settings.carbon_fraction

    def _heading(self, simulated: bool) -> bytes:
        """A comment for JULES's bare entries. A copy of the user's own file gets nothing added."""
        label = "SIMULATED maps" if simulated else "trait maps"
        comment = f"! Written by leafscape from {label}; see CREDITS.txt and provenance.json.\n"
        return b"" if self.settings.parameters else comment.encode()

    def _settle(self, values: Values) -> Values:
        """Round to six figures, which FATES's buffer has room for, and add dependent changes."""
        return self.file.with_dependants(
            {name: np.array([float(f"{v:.6g}") for v in each]) for name, each in values.items()}
        )

    def _members(
        self, pfts: PftTraits, logs: Mapping[str, Components], seed: int
    ) -> Iterator[tuple[str, Values]]:
        for level in self.settings.quantiles:
            solved = {name: solve_quantile(p, len(pfts.area), level) for name, p in logs.items()}
            yield quantile_label(level), {name: np.exp(log) for name, log in solved.items()}
        if self.settings.draws:
            for number, plants in enumerate(pfts.draws(self.settings.draws, seed)):
                by_trait = dict(zip(self.traits, plants.T, strict=True))
                yield (
                    f"draw{number + 1:04d}",
                    {
                        p.name: p.convert(by_trait[p.trait], self.carbon_fraction)
                        for p in self.parameters
                    },
                )

    def _changes(self, new: Values, summaries: dict[str, Values], area: np.ndarray) -> pd.DataFrame:
        """Old against new for every PFT of every trait parameter, and why any is unchanged."""
        sources = ["; ".join(self.mapped_pfts[column > 0]) for column in self.shares.T]
        reasons = np.select(
            [area > 0, self.shares.any(axis=0)],
            ["", "unchanged: no cover here"],
            "unchanged: no PFT of the maps counts toward it",
        )
        parts = []
        for parameter in self.file.parameters:
            part = self._old_and_new(parameter, parameter.name, new)
            if parameter.name in summaries:
                spread = {k: v for k, v in summaries[parameter.name].items() if k != "new"}
                parts.append(
                    part.assign(**spread, area_km2=area, mapped_pfts=sources, note=reasons)
                )
            else:
                parts.append(part.assign(note=f"unchanged: the maps have no {parameter.trait}"))
            if parameter.name == SLATOP and SLAMAX in new:
                raised = self._old_and_new(parameter, SLAMAX, new)[np.isfinite(new[SLAMAX])]
                parts.append(raised.assign(note=f"raised to {SLATOP}, which it would cap"))
        table = pd.concat(parts, ignore_index=True)
        return table[[*table.columns.drop("note"), "note"]]

    def _old_and_new(self, parameter: Parameter, name: str, new: Values) -> pd.DataFrame:
        old = self.file.current(name)
        values = np.where(np.isfinite(new[name]), new[name], old) if name in new else old
        described = {"parameter": name, "pft": self.file.pfts, "units": parameter.units}
        return pd.DataFrame(described | {"old": old, "new": values})


def _summarise(logs: Components, pfts: int) -> Values:
    """The mean, SD and central range of a parameter for each PFT, from those of its log."""
    first, second = natural_moments(logs.mean, logs.sd, is_log=True)
    mean, sd = match_moments(logs.average(first, pfts), logs.average(second, pfts), is_log=False)
    levels = {name: np.exp(solve_quantile(logs, pfts, q)) for name, q in _SUMMARY_LEVELS.items()}
    return {"new": mean, "sd": sd, **levels}


def _usable_traits(maps: xr.Dataset, file: ModelFile) -> list[str]:
    wanted = list(dict.fromkeys(parameter.trait for parameter in file.parameters))
    found = [trait for trait in mapped_traits(maps) if trait.name in wanted]
    source = files.redact(maps.encoding["source"])
    if not found:
        raise InputError(f"{source}: {file.model.upper()} needs a map of {' or '.join(wanted)}")
    for trait in found:
        units = BUILT_IN_TRAITS[trait.name].units
        if trait.units != units or not trait.is_log:
            raise InputError(
                f"{source}: {trait.name} is {trait.distribution} in '{trait.units}', but "
                f"parameters need it lognormal in '{units}'. Map it without redeclaring it."
            )
    return [name for name in wanted if name in {trait.name for trait in found}]
