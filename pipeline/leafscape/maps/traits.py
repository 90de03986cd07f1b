"""Traits that can be mapped: the paper's three, Vcmax, and any that a job file declares."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from leafscape.errors import InputError

# The optional SDs of a predicted record, by the ending of their columns' names.
ERROR_COLUMNS = {
    "_error": "SD of the record's own error",
    "_site_error": "SD of an error shared within its cell and calibration",
    "_bias": "SD of an offset shared within its calibration",
}
# Columns that records carry beside their traits.
_RESERVED = {
    *("species", "lat", "lon", "pft", "calibration", "source", "line", "label", "rows", "position"),
    *("cell", "cell_lat", "cell_lon", "paper_cell", "record", "covariate", "form", "study"),
}


class Trait(BaseModel):
    """How a trait is named, measured and distributed."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field("", description="Filled in from the key under which it is declared.")
    units: str = Field("1", description="Units of the records and the maps, such as 'mg g-1'.")
    long_name: str = Field("", description="Its name in figures and metadata.")
    distribution: Literal["lognormal", "normal"] = Field(
        "lognormal", description="`normal` for a trait that can be zero or negative."
    )
    columns: list[str] = Field([], description="Other headings for it, in the same units.")
    try_ids: list[int] = Field([], description="Its TraitIDs in TRY exports.")
    limits: tuple[float, float] | None = Field(
        None, description="Lowest and highest possible value; records beyond are left out."
    )
    typical: tuple[float, float] | None = Field(
        None, description="A column whose median lies outside this range is in another unit."
    )

    @model_validator(mode="after")
    def _ordered_ranges(self) -> Self:
        if any(span and span[0] >= span[1] for span in (self.limits, self.typical)):
            raise ValueError("write `limits` and `typical` as [lowest, highest]")
        return self

    @property
    def is_log(self) -> bool:
        """Whether models work on the natural log of the trait."""
        return self.distribution == "lognormal"

    @property
    def label(self) -> str:
        """Name and units, for an axis."""
        name = self.long_name or self.name
        return name if self.units == "1" else f"{name} ({self.units})"

    def to_model(self, values: np.ndarray) -> np.ndarray:
        """Put measured values on the scale on which they are normal."""
        return np.log(values) if self.is_log else np.asarray(values)

    def from_model(self, values: np.ndarray) -> np.ndarray:
        """Undo ``to_model``."""
        return np.exp(values) if self.is_log else np.asarray(values)


BUILT_IN_TRAITS = {
    trait.name: trait
    for trait in (
        Trait(
            name="sla",
            units="m2 kg-1",
            long_name="specific leaf area",
            try_ids=[3115, 3116, 3117, 11],
            limits=(0.5, 200),
            typical=(1.5, 60),
        ),
        Trait(
            name="leaf_n",
            units="mg g-1",
            long_name="leaf nitrogen per dry mass",
            columns=["lnm"],
            try_ids=[14],
            limits=(1, 120),
            typical=(5.5, 60),
        ),
        Trait(
            name="leaf_p",
            units="mg g-1",
            long_name="leaf phosphorus per dry mass",
            columns=["lpm"],
            try_ids=[15],
            limits=(0.03, 20),
            typical=(0.25, 7),
        ),
        Trait(
            name="vcmax25",
            units="umol m-2 s-1",
            long_name="maximum carboxylation rate at 25 C",
            limits=(1, 500),
            typical=(8, 250),
        ),
    )
}


DEFAULT_TRAITS = ("sla", "leaf_n", "leaf_p")


def resolve_traits(
    names: Sequence[str], declared: Mapping[str, Trait], everything: bool = False
) -> list[Trait]:
    """Return the named traits; with no name, the default and declared ones, or ``everything``.

    A declaration under a built-in trait's name changes only the fields that it sets.
    """
    known = dict(BUILT_IN_TRAITS)
    for name, trait in declared.items():
        plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*(?<!_error)(?<!_bias)", name)
        if not plain or name.lower() in _RESERVED:
            raise InputError(
                f"declared_traits: '{name}' cannot name a trait. Use letters, digits and "
                f"underscores, no ending _error or _bias, and none of "
                f"{', '.join(sorted(_RESERVED))}."
            )
        changes = {field: getattr(trait, field) for field in trait.model_fields_set}
        known[name] = known.get(name, trait).model_copy(update=changes | {"name": name})
    spelled = {name.lower(): name for name in known}
    for name in names:
        if name.lower() not in spelled:
            raise InputError(
                f"traits: '{name}' is not known. Choose from {', '.join(known)}, or declare it: "
                f"declared_traits: {{{name}: {{units: ..., distribution: lognormal}}}}"
            )
    names = names or [n for n in known if everything or n in DEFAULT_TRAITS or n in declared]
    return [known[name] for name in dict.fromkeys(spelled[n.lower()] for n in names)]
