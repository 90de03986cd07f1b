"""New parameter values from the maps, and copies of the user's file that hold them."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.engine.runner import Runner, current_runner, log
from leafscape.errors import InputError
from leafscape.geo.grid import Box, Grid
from leafscape.io import files
from leafscape.io.stores import open_store
from leafscape.maps.export.crosswalk import pft_shares
from leafscape.maps.export.leaves import MeanLeaves, Plants
from leafscape.maps.export.model_files import ModelFile, read_jules_file, read_model_file
from leafscape.maps.export.model_grids import describe, one_cell, site_cell
from leafscape.maps.export.parameters import UNITS, VCMAX, VCMAX_UNITS, Parameter, Values
from leafscape.maps.export.settings import JULES_ENTRIES, OUTPUTS, ExportSettings, quantile_label
from leafscape.maps.layout import component_names, mapped_traits, pft_names
from leafscape.maps.regridding import Stored, Summer, Sums, sum_tiles
from leafscape.maps.traits import BUILT_IN_TRAITS, Trait
from leafscape.stats.ragged_mixtures import (
    Components,
    match_moments,
    natural_moments,
    solve_quantile,
)

Maps = xr.Dataset | str | PathLike[str]
_SUMMARY_LEVELS = {"lower": 0.025, "median": 0.5, "upper": 0.975}
_COLUMNS = ["parameter", "pft", "units", "old", "new", "sd", *_SUMMARY_LEVELS, "area_km2"]
_RESERVED = {*OUTPUTS, "provenance.json", "left_out.csv"} - {JULES_ENTRIES}


def pft_parameters(
    maps: Maps,
    land_model: str,
    parameters: str | PathLike[str] | None = None,
    *,
    region: Sequence[float] | None = None,
    site: Sequence[float] | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Compute a land model's leaf parameters for each of its PFTs.

    Parameters
    ----------
    maps : xarray.Dataset, str or path
        Trait maps, the folder that holds them, or the Dataset of an ensemble. Only the place
        asked for is read.
    land_model : {"ctsm", "elm", "fates", "jules"}
        The model.
    parameters : str or path
        Its parameter file, which gives the PFTs and the old values, and is not changed. JULES
        may have ``pft_order`` instead.
    region : (south, north, west, east), optional
        The box to weight over. By default, all of the maps.
    site : (latitude, longitude), optional
        Take this point's cell instead.
    **settings
        ``pft_map``, ``trait_parameters``, ``carbon_fraction``, ``max_distance_km``,
        ``surface_types`` or ``pft_order``, as for the step ``land_model_export``.

    Returns
    -------
    pandas.DataFrame
        A row for each ``parameter`` and ``pft``, with its ``units``, its ``old`` and ``new`` value,
        and its spread among plants: the table of ``parameter_changes.csv``. An ensemble gives
        a row for each ``member`` too, with its ``value``.

    Raises
    ------
    InputError
        If a setting or the file is wrong, or does not suit the maps.
    """
    runner = current_runner()
    checked = ExportSettings.given(
        runner, land_model=land_model, parameters=parameters, region=region, site=site, **settings
    )
    if not checked.model:
        raise InputError("land_model: need ctsm, elm, fates or jules")
    dataset = as_maps(maps, runner)
    export = ParameterExport(checked, dataset)
    for caution in export.cautions:
        log.warning("%s", caution)
    if "member" not in dataset.dims:
        return runner.annotated(export.changes(*export.sums(dataset, runner)))
    members = zip(
        dataset["member"].values, export.members(export.member_sums(dataset, runner)), strict=True
    )
    rows = [(number, *row) for number, values in members for row in export.rows(values)]
    return runner.annotated(pd.DataFrame(rows, columns=["member", "parameter", "pft", "value"]))


def as_maps(maps: Maps, runner: Runner) -> xr.Dataset:
    """Return a public function's maps, laid out as stores are."""
    if not isinstance(maps, xr.Dataset):
        maps = open_store(runner.locate(maps), "maps", chunks={})
    whole = {"pft", "lat", "lon"} <= set(maps.dims) and {"quantile", "member"} & set(maps.dims)
    if not (whole and "pft_fraction" in maps and "traits" in maps.attrs):
        raise InputError("maps: need the Dataset of trait maps, or a window cut from it by slices")
    backward = {
        dim: slice(None, None, -1) for dim in ("lat", "lon") if maps[dim][0] > maps[dim][-1]
    }
    traits = [
        name for name in np.atleast_1d(maps.attrs["traits"]).tolist() if f"{name}_mean" in maps
    ]
    for credit in maps.attrs.get("credits", "").splitlines():
        runner.credit(credit)
    return maps.isel(backward).transpose(..., "lat", "lon").assign_attrs(traits=traits)


def read_parameters(settings: ExportSettings) -> ModelFile:
    """Read the parameter file that the settings name."""
    if settings.model == "jules":
        return read_jules_file(settings.parameters, settings.surface_types, settings.pft_order)
    return read_model_file(str(settings.model), str(settings.parameters))


def named_parameters(
    settings: ExportSettings, file: ModelFile, traits: Sequence[str]
) -> dict[str, Parameter]:
    """Return the parameters of ``trait_parameters``, given the names of the mapped traits."""
    named = {}
    for given, chosen in settings.trait_parameters.items():
        name = given.lower() if file.model == "jules" else given
        if not re.fullmatch(r"[A-Za-z]\w*", name) or name not in file.container:
            raise InputError(f"trait_parameters: {file.source} has no parameter '{given}'")
        if chosen.trait not in traits:
            raise InputError(
                f"trait_parameters: the maps have no trait '{chosen.trait}', only "
                f"{', '.join(traits)}"
            )
        named[name] = Parameter(name, chosen.trait, 1, chosen.factor)
    return named


class ParameterExport:
    """One model's export. Making it checks the file against the maps, and does no heavy work.

    Within it, values are for the ``paired`` PFTs alone: those that take traits from the maps.
    """

    def __init__(self, settings: ExportSettings, maps: xr.Dataset) -> None:
        self.settings, self.file = settings, read_parameters(settings)
        self.cautions: list[str] = []
        if "member" in maps.dims:
            _require_exportable(maps)
        mapped = {trait.name: trait for trait in mapped_traits(maps)}
        source = files.redact(maps.encoding.get("source", "maps"))
        own = {each.name: each for each in self.file.parameters if each.trait in mapped}
        parameters = own | named_parameters(settings, self.file, list(mapped))
        self.conversion = self.file.conversion([*parameters.values()], settings.carbon_fraction)
        vcmax = self._vcmax(mapped.get(VCMAX))
        self.conversion = replace(self.conversion, sets_vcmax=bool(vcmax))
        names = [each.trait for each in parameters.values()] + vcmax
        if not names:
            wanted = dict.fromkeys(each.trait for each in self.file.parameters)
            raise InputError(
                f"{source}: {self.file.model.upper()} needs a map of {' or '.join(wanted)}"
            )
        self.traits = [_in_usual_units(mapped[name], source) for name in dict.fromkeys(names)]
        if settings.draws:
            _require_correlations(maps, self.traits, source)
        self.mapped_pfts = np.array(pft_names(maps))
        shares = pft_shares(
            pft_names(maps),
            self.file.pfts,
            self.file.life_forms(),
            self.file.host_shares,
            settings.pft_map,
            self.file.source,
        )
        self.paired = np.flatnonzero(shares.any(axis=0))
        self.leaves = MeanLeaves(self.traits, shares[:, self.paired])
        self.plants = Plants(self.traits, self.leaves.shares, joint=settings.draws > 0)
        self.place = self._place(maps)
        self._paired_conversion = self.conversion.among(self.paired)

    def _vcmax(self, trait: Trait | None) -> list[str]:
        """The trait that sets Vcmax, if there is one and it can."""
        if trait is None:
            return []
        if not (trait.is_log and re.fullmatch(r"(u|µ|μ|micro)mol.*m\W*2.*s\W*1?", trait.units)):
            self.cautions.append(
                f"{VCMAX} does not set the model's Vcmax, as it is {trait.distribution} in "
                f"'{trait.units}' and not lognormal in '{VCMAX_UNITS}'."
            )
        elif not self.conversion.formulas:
            self.cautions.append(f"{VCMAX} is not used: the file has no parameter behind Vcmax.")
        else:
            if self.file.model == "ctsm":
                self.cautions.append(
                    f"CTSM takes the mapped {VCMAX} for C3 plants only with use_luna = .false.; "
                    "LUNA predicts its own from leaf N."
                )
            return [VCMAX]
        return []

    def _place(self, maps: xr.Dataset) -> Grid:
        if self.settings.site:
            return site_cell(maps, self.settings.site, self.settings.max_distance_km)
        mapped = one_cell(Grid.of(maps).box)
        if not self.settings.region:
            return mapped
        place = one_cell(Box.of(self.settings.region))
        share = place.overlaps((slice(None),) * 2, mapped).sum() / place.cell_areas().sum()
        if not mapped.is_global and share < 0.999:
            self.cautions.append(f"The maps cover {share:.0%} of the region: {describe(mapped)}.")
        return place

    def require_by_pft(self, ensemble: xr.Dataset) -> None:
        """Refuse an ensemble that lacks any of these traits for each PFT."""
        if absent := [t.name for t in self.traits if component_names(t)[0] not in ensemble]:
            raise InputError(
                f"ensemble: it has no {', '.join(absent)} for each PFT. Draw it from the same "
                "maps, with by_pft=true."
            )

    @property
    def name(self) -> str:
        """The name of the patched copy."""
        name = files.name_of(self.file.source) if self.settings.parameters else JULES_ENTRIES
        return f"model_{name}" if name in _RESERVED or name.startswith(".") else name

    def name_for(self, label: str) -> str:
        """Return the name of a further copy."""
        return f"_{label}".join(posixpath.splitext(self.name))

    def units(self, name: str) -> tuple[str, str]:
        """Return a parameter's units as the model writes them, and as CF does."""
        variable = name.partition("[")[0]
        if variable in UNITS:
            return UNITS[variable]
        parameter = next(each for each in self.conversion.parameters if each.name == variable)
        units = self._trait(parameter.trait).units
        if parameter.factor not in (0, 1):
            units = f"{1 / parameter.factor:.9g} {units}".removesuffix(" 1")
        return self.file.declared(variable).units or units, units

    def sums(self, maps: xr.Dataset | Stored, runner: Runner) -> tuple[Sums, Sums]:
        """Return the totals of the mean leaves, and those of the plants."""
        summers: list[Summer] = [self.leaves, self.plants]
        totals, plants = sum_tiles(summers, maps, self.place, runner, "weighting PFTs")
        return self._covered(totals), plants

    def member_sums(self, ensemble: xr.Dataset | Stored, runner: Runner) -> Sums:
        """Return the totals of each member's mean leaves."""
        totals = sum_tiles([self.leaves], ensemble, self.place, runner, "weighting members")
        return self._covered(totals[0])

    def _covered(self, totals: Sums) -> Sums:
        if not len(totals.cells):
            raise InputError(
                f"region: the maps have no vegetation in {describe(self.place)}. "
                "Write it as south, north, west, east."
            )
        if not totals.values["present weight"].any():
            raise InputError(
                f"{self.file.source}: none of its PFTs has cover in {describe(self.place)}"
            )
        return totals

    def mean(self, totals: Sums) -> Values:
        """Return the file's values for the mean leaves, which of an ensemble span its members."""
        return self._of_leaves(self.leaves.leaves(self.leaves.means(totals)[0][0].mean(axis=-1)))

    def members(self, totals: Sums) -> Iterator[Values]:
        """Yield the file's values for each member."""
        for means in np.moveaxis(self.leaves.means(totals)[0][0], -1, 0):
            yield self._of_leaves(self.leaves.leaves(means))

    def rows(self, values: Values) -> Iterator[tuple[str, str, float]]:
        """Yield the parameter, the PFT and the value of each change."""
        for name, by_pft in values.items():
            for pft in np.flatnonzero(np.isfinite(by_pft)):
                yield name, self.file.pfts[pft], by_pft[pft]

    def quantiles_and_draws(self, plants: Sums, seed: int) -> Iterator[tuple[str, Values]]:
        """Yield the label and the file's values for each quantile, then each draw."""
        mixtures, conversion = self.plants.mixtures(plants), self._paired_conversion
        for level in self.settings.quantiles:
            direct = {p.name: self._quantile(p, mixtures, level) for p in conversion.parameters}
            vcmax = None
            if conversion.sets_vcmax:
                vcmax = self._quantile(Parameter(VCMAX, VCMAX, 1, 1), mixtures, level)
            yield quantile_label(level), self._for_file(conversion.completed(direct, vcmax))
        if self.settings.draws:
            drawn = self.plants.draws(plants, self.settings.draws, seed, self.paired)
            for number in range(self.settings.draws):
                leaves = {name: each[number] for name, each in drawn.items()}
                yield f"draw{number + 1:04d}", self._of_leaves(leaves)

    def _of_leaves(self, leaves: Values) -> Values:
        return self._for_file(self._paired_conversion.of_leaves(leaves))

    def _for_file(self, values: Values) -> Values:
        """For all of the file's PFTs, to six figures, which FATES's buffer has room for."""
        return {n: self._spread([float(f"{v:.6g}") for v in each]) for n, each in values.items()}

    def _spread(self, paired: Any, elsewhere: Any = np.nan) -> np.ndarray:
        values = np.full(len(self.file.pfts), elsewhere, object if elsewhere == "" else float)
        values[self.paired] = paired
        return values

    def _trait(self, name: str) -> Trait:
        return next(trait for trait in self.traits if trait.name == name)

    def _quantile(self, of: Parameter, mixtures: dict[str, Components], level: float) -> np.ndarray:
        level = level if of.power * of.factor > 0 else 1 - level
        solved = solve_quantile(mixtures[of.trait], len(self.paired), level)
        return of.convert(self._trait(of.trait).from_model(solved), self.settings.carbon_fraction)

    def _spread_among_plants(self, of: Parameter, mixtures: dict[str, Components]) -> Values:
        parts = mixtures[of.trait]
        moments = natural_moments(of.power * parts.mean, parts.sd, self._trait(of.trait).is_log)
        first, second = (parts.average(each, len(self.paired)) for each in moments)
        scale = np.abs(of.convert(np.ones(1), self.settings.carbon_fraction))
        spread = {name: self._quantile(of, mixtures, q) for name, q in _SUMMARY_LEVELS.items()}
        spread["sd"] = scale * match_moments(first, second, is_log=False)[1]
        return {name: self._spread(each) for name, each in spread.items()}

    def changes(self, totals: Sums, plants: Sums | None) -> pd.DataFrame:
        """Return old against new for every PFT of every leaf parameter, with the reasons."""
        values, area = self.mean(totals), self._spread(totals.values["present weight"][0], 0)
        mixtures = self.plants.mixtures(plants) if plants else None
        sources = ["; ".join(self.mapped_pfts[column > 0]) for column in self.leaves.shares.T]
        about = {"area_km2": area, "mapped_pfts": self._spread(sources, "")}
        reasons = np.select(
            [area > 0, about["mapped_pfts"] != ""],
            ["", "unchanged: no cover here"],
            "unchanged: no PFT of the maps counts toward it",
        )
        direct = {each.name: each for each in self.conversion.parameters}
        follows = {each.name: each.follows for each in self.conversion.dependants}
        parts = []
        for name, parameter in (
            {each.name: each for each in self.file.parameters} | direct
        ).items():
            part = self._old_and_new(name, values)
            if name in direct:
                spread = self._spread_among_plants(parameter, mixtures) if mixtures else {}
                parts.append(part.assign(**spread, **about, note=reasons))
            else:
                parts.append(part.assign(note=f"unchanged: the maps have no {parameter.trait}"))
        for name in (name for name in values if name not in direct):
            note = f"keeps its ratio to {follows[name]}" if name in follows else f"gives {VCMAX}"
            part = self._old_and_new(name, values).assign(**about, note=note)
            parts.append(part[np.isfinite(values[name])])
        return pd.concat(parts, ignore_index=True).reindex(
            columns=[*_COLUMNS, "mapped_pfts", "note"]
        )

    def _old_and_new(self, name: str, values: Values) -> pd.DataFrame:
        old, new = self.conversion.old[name], self.conversion.in_effect(values)[name]
        described = {"parameter": name, "pft": self.file.pfts, "units": self.units(name)[0]}
        return pd.DataFrame(described | {"old": old, "new": new})

    def vcmax(self, totals: Sums) -> pd.DataFrame:
        """Return the Vcmax that the model gets from each file, under each of its options."""
        new = self.conversion.in_effect(self.mean(totals))
        rows = [
            (formula.when, formula.slope, self.file.pfts[pft], "umol/m2/s", before[pft], after[pft])
            for formula in self.conversion.formulas
            for before, after in [(formula.of(self.conversion.old), formula.of(new))]
            for pft in self.paired
        ]
        return pd.DataFrame(rows, columns=["when", "through", "pft", "units", "old", "new"])

    def patched(self, values: Mapping[str, np.ndarray], simulated: bool) -> bytes:
        """Return a copy of the file. Only JULES's bare entries get a comment."""
        label = "SIMULATED maps" if simulated else "trait maps"
        comment = f"! Written by leafscape from {label}; see CREDITS.txt and provenance.json.\n"
        return (b"" if self.settings.parameters else comment.encode()) + self.file.patched(values)


def _require_exportable(ensemble: xr.Dataset) -> None:
    if not any(each.dims[:2] == ("member", "pft") for each in ensemble.variables.values()):
        raise InputError("ensemble: land models need its values by PFT; draw it with by_pft=true")
    if "vegetated_fraction" not in ensemble:
        raise InputError("ensemble: it does not hold the vegetated area, so give `maps` as well")


def _in_usual_units(trait: Trait, source: str) -> Trait:
    usual = BUILT_IN_TRAITS[trait.name] if trait.name in ("sla", "leaf_n", "leaf_p") else trait
    if (trait.units, trait.is_log) != (usual.units, usual.is_log):
        raise InputError(
            f"{source}: {trait.name} is {trait.distribution} in '{trait.units}', but "
            f"parameters need it lognormal in '{usual.units}'. Map it without redeclaring it."
        )
    return trait


def _require_correlations(maps: xr.Dataset, traits: list[Trait], source: str) -> None:
    if len(traits) > 1 and "trait_correlation" not in maps:
        raise InputError(
            f"draws: {source} holds no correlation between traits, and independent draws make "
            "impossible leaves. Make the maps with model=pooled."
        )
    if derived := [t.name for t in traits if t.name in maps.attrs.get("derived_traits", ())]:
        raise InputError(
            f"draws: {', '.join(derived)} is derived, and only fitted traits are drawn"
        )
