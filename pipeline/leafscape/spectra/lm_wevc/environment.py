"""Environmental variables of samples, from a library's columns or from rasters."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.step import Input, Planned, Settings
from leafscape.errors import InputError
from leafscape.geo.headings import LATITUDE, LONGITUDE
from leafscape.io import cells, files, rasters
from leafscape.spectra.library.store import Library, LibraryFacts
from leafscape.spectra.models.kernels.clusters import Partition
from leafscape.spectra.models.local import Placement, Variable, category_names

MOST_VARIABLES = 200
MOST_CATEGORIES = 500
_DIRECTIONS = re.compile(r"((slope|terrain|site|plot)?aspect|exposition)(deg|degrees|rad|radians)?")
_NOT_COVARIATES = ("vegetated", "zone")  # codes that a covariate store keeps for its own use


class EnvironmentSettings(Settings):
    """Where the environmental variables are, and how they are tested."""

    environment: list[str] = Field(
        [],
        max_length=MOST_VARIABLES,
        description="Environmental variables: columns of the table, or variables of `covariates`. "
        "If none is named, all of `covariates` are used.",
    )
    covariates: list[Input] = Field(
        [],
        description="Covariate stores or rasters (GeoTIFF, netCDF, ASCII grid) to read at the "
        "samples' latitude and longitude. A raster of one band goes by its file's name.",
    )
    categorical: list[str] = Field(
        [],
        description="Variables whose numbers are codes of categories. Text is always categorical.",
    )
    circular: list[str] = Field(
        [],
        description="Variables that wrap around, as `NAME` (degrees, or radians if none exceeds "
        "2 pi) or `NAME:PERIOD`, such as `month:12`. One named `aspect` is circular anyway.",
    )
    mic_test: Literal["grouped", "plain"] = Field(
        "grouped",
        description="`grouped` permutes a variable that is constant within groups by whole groups. "
        "`plain`, the paper's test, permutes samples, and finds too much where sites differ.",
    )
    permutations: int = Field(199, ge=39, le=99_999, description="Permutations in the test of MIC.")


@dataclass(frozen=True)
class Environment:
    """Variables, and their values by (row of the library, variable)."""

    variables: list[Variable]
    values: np.ndarray

    @property
    def categorical(self) -> np.ndarray:
        """Marks the categorical variables."""
        return np.array([variable.kind == "categorical" for variable in self.variables])

    def take(self, rows: np.ndarray) -> "Environment":
        """The same variables for these rows."""
        return Environment(self.variables, self.values[rows])

    def placement(self, partition: Partition | None) -> Placement:
        """How a stored model places new samples. It keeps only the variables in use."""
        if partition is None:
            return Placement([])
        used, renumbered = np.unique(partition.encoding.variable, return_inverse=True)
        variables = [self.variables[position] for position in used]
        return Placement(
            [replace(variable, raster=files.redact(variable.raster)) for variable in variables],
            replace(partition, encoding=replace(partition.encoding, variable=renumbered)),
        )


def locate_variables(
    settings: EnvironmentSettings,
    library: LibraryFacts,
    traits: Sequence[str],
    planned: Planned | None = None,
) -> list[Variable]:
    """Find each source and its declared kind, without reading any values."""
    layers = layers_of(settings.covariates, planned or Planned())
    found: dict[str, Variable] = {}
    for name in settings.environment or [layer for layer, _ in layers.values()]:
        if cells.key(name) in layers and not (settings.environment and library.find(name)):
            layer, url = layers[cells.key(name)]
            place = [
                library.require(*LATITUDE),
                library.require(*LONGITUDE),
            ]
            variable = Variable(layer, layer, place, url)
        elif layers and not library.find(name):
            offered = ", ".join(layer for layer, _ in layers.values())
            raise InputError(
                f"environment: {name!r} is no column of {library.source}, and `covariates` has "
                f"only {offered}"
            )
        else:
            variable = Variable(column := library.require(name), column, [column])
            if column in traits:
                raise InputError(f"environment: {column} is the trait itself; leave it out")
        found[cells.key(variable.source)] = variable
    if len(found) > MOST_VARIABLES:
        raise InputError(f"covariates: {len(found)} variables; name up to {MOST_VARIABLES} of them")
    declared = [(name, "categorical", 0.0) for name in settings.categorical]
    for name, kind, period in [*declared, *map(_circular, settings.circular)]:
        if (key := cells.key(name)) not in found or found[key].kind != "numeric":
            raise InputError(
                f"{name!r} must be a variable of `environment`, and named only once in "
                f"`categorical` and `circular`"
            )
        found[key] = replace(found[key], kind=kind, period=period)
    return list(found.values())


def read_environment(
    settings: EnvironmentSettings, library: Library, traits: Sequence[str]
) -> Environment:
    """Read the variables of every row, and settle the kinds that were not declared."""
    variables, values = [], []
    for located in locate_variables(settings, library, traits):
        numeric = bool(located.raster)
        read = library.numbers if numeric else library.values
        stored = located.read({name: read(name) for name in located.columns})
        if located.kind == "circular" or (located.kind == "numeric" and _mostly_numbers(stored)):
            stored = stored if numeric else library.numbers(located.source)
            settled = _numeric_or_circular(located, stored)
        else:
            settled = [_categorical(located, stored)]
        variables += settled
        values += [variable.encode(stored) for variable in settled]
        if np.isnan(values[-1]).all():
            place = f"at the coordinates in {library.source}" if numeric else "in any row"
            source = files.redact(located.raster) or library.source
            raise InputError(f"{source}: {located.source} has no value {place}")
    return Environment(variables, np.column_stack(values))


def _circular(declaration: str) -> tuple[str, str, float]:
    name, colon, period = declaration.rpartition(":")
    if not colon:
        return declaration, "circular", 0.0
    if not re.fullmatch(r"\s*\d+(\.\d+)?\s*", period) or float(period) == 0:
        raise InputError(f"circular: write {declaration!r} as NAME or NAME:PERIOD, as in month:12")
    return name, "circular", float(period)


def _mostly_numbers(stored: np.ndarray) -> bool:
    """One mistyped cell must be reported, and not turn a column of numbers into categories."""
    if stored.dtype.kind == "f":
        return True
    distinct = [text for text in pd.unique(stored) if text]
    return 2 * sum(map(cells.is_number, distinct)) > len(distinct)


def _numeric_or_circular(variable: Variable, numbers: np.ndarray) -> list[Variable]:
    direction = _DIRECTIONS.fullmatch(cells.key(variable.source))
    if variable.kind != "circular" and not direction:
        return [variable]
    known = numbers[np.isfinite(numbers)]
    largest = np.abs(known).max(initial=0)
    degrees = largest > 2 * np.pi + 0.01
    if degrees and largest < 90 and not (direction or variable.period):
        raise InputError(
            f"circular: {variable.name} reaches only {largest:g}, which may not be degrees. Give "
            f"its period, as in {variable.name}:12 for months or {variable.name}:360"
        )
    period = variable.period or (360.0 if degrees else 2 * np.pi)
    # GIS programs give flat ground an aspect of -1.
    flat_code = period == 360 and bool(np.all(known[known < 0] == -1))
    circular = replace(variable, period=period, flat_code=flat_code)
    return [
        replace(circular, name=f"{kind[:3]}({variable.name})", kind=kind)
        for kind in ("sine", "cosine")
    ]


def _categorical(variable: Variable, stored: np.ndarray) -> Variable:
    categories = sorted(set(category_names(stored)) - {""})
    if len(categories) > MOST_CATEGORIES:
        raise InputError(
            f"environment: {variable.name} has {len(categories):,} categories, and the limit is "
            f"{MOST_CATEGORIES}. If it names sites or plots, give it as `group` instead"
        )
    return replace(variable, kind="categorical", categories=categories)


def layers_of(urls: Sequence[str], planned: Planned) -> dict[str, tuple[str, str]]:
    """The name and the file of every layer, by its key. Of two with one name, the first counts."""
    layers: dict[str, tuple[str, str]] = {}
    for url in urls:
        facts = planned.facts(url)
        for name in _layer_names(url) if facts is None else facts.get("covariates", []):
            layers.setdefault(cells.key(name), (name, url))
    return layers


def _layer_names(url: str) -> list[str]:
    if rasters.is_image(url):
        with rasters.open_raster(url) as raster:
            return [raster.name] if len(raster.layers) == 1 else list(raster.layers)
    names = []
    for name in rasters.raster_variables(url):
        with rasters.open_raster(url, name) as raster:
            if len(raster.layers) == 1 and not (name in _NOT_COVARIATES and files.is_folder(url)):
                names.append(name)
    if not names:
        raise InputError(f"{files.redact(url)}: no variable has just one value for each cell")
    return names
