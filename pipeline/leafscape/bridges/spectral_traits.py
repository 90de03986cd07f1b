"""Which mapped trait a calibrated column holds, and in which unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafscape.bridges.sample_records import PLACE
from leafscape.errors import InputError
from leafscape.io.cells import key
from leafscape.io.tables import Table
from leafscape.maps import units
from leafscape.maps.records.settings import RecordSettings
from leafscape.maps.records.trait_columns import for_file, read_trait
from leafscape.maps.traits import Trait


@dataclass(frozen=True)
class Column:
    """A calibrated column of a library."""

    source: str
    heading: str
    unit: str
    trait: Trait

    def converted(self, values: pd.Series) -> pd.Series:
        """Values in the trait's units, with NaN for those that it cannot take."""
        converted = units.convert(values.to_numpy(float), self.unit, self.trait)
        wrong = units.impossible(converted, self.trait) | values.isin(units.GAP_CODES).to_numpy()
        return pd.Series(np.where(wrong, np.nan, converted), values.index)

    def is_in(self, unit: str) -> bool:
        """Whether this is another spelling of the column's unit."""
        if not units.suits(unit, self.trait):
            return False
        one, other = (units.convert(np.arange(1.0, 3), u, self.trait) for u in (unit, self.unit))
        return np.allclose(one, other)

    def require_plausible(self, values: pd.Series) -> None:
        """Refuse laboratory values that must be in another unit."""
        measured = values[~values.isin(units.GAP_CODES)].to_numpy(float)
        try:
            units.require_plausible(units.convert(measured, self.unit, self.trait), self.trait)
        except units.UnitError as error:
            raise InputError(
                f"{self.source}, column {self.heading!r}, read as {self.unit}: {error}. Give its "
                f"unit with `units: {{{self.heading}: UNIT}}`."
            ) from None


def match_columns(
    source: str, headings: Sequence[str], stated: Mapping[str, str], settings: RecordSettings
) -> list[Column]:
    """Find each calibrated column's trait and unit by the rules for tables of records."""
    traits = settings.wanted_traits()
    for setting, allowed in (
        ("units", [*headings, *(trait.name for trait in traits)]),
        ("columns", [*PLACE, *(trait.name for trait in traits)]),
    ):
        for name in getattr(settings, setting):
            if key(name.rpartition(":")[2]) not in map(key, allowed):
                raise InputError(f"{setting}: {name!r} is none of {', '.join(allowed)}")
    chosen = for_file(settings.columns, source)
    matched: dict[str, Column] = {}
    for heading in headings:
        probe = Table(source, {heading: np.ones(1)}, np.ones(1, int), "", dict(stated))
        named = [trait for trait in traits if key(chosen.get(trait.name, "")) == key(heading)]
        for trait in named or traits:
            if used := read_trait(probe, trait.model_copy(update={"typical": None}), settings)[1]:
                break
        else:
            raise InputError(
                f"{source}: the calibrated column {heading!r} is none of the traits "
                f"{', '.join(trait.name for trait in traits)}. Say which it is with `columns: "
                f"{{TRAIT: {heading}}}`, and add a new trait to `declared_traits`."
            )
        if trait.name in matched:
            raise InputError(
                f"{source}: {matched[trait.name].heading!r} and {heading!r} both hold "
                f"{trait.name}; calibrate only one"
            )
        matched[trait.name] = Column(source, heading, used[0]["units"], trait)
    return list(matched.values())
