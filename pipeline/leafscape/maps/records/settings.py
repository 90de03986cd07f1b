"""The settings of every step that reads tables of trait records."""

from pydantic import Field, field_validator

from leafscape.engine.step import Settings
from leafscape.maps.pfts import Pft, checked_pfts
from leafscape.maps.traits import Trait, resolve_traits


class RecordSettings(Settings):
    """Which traits to read, and how tables spell them."""

    traits: list[str] = Field([], description="Default: every known trait that the tables hold.")
    declared_traits: dict[str, Trait] = Field(
        {},
        description="Further traits, by name: `{units, distribution, long_name, columns, try_ids, "
        "limits, typical}`.",
    )
    pfts: list[Pft] = Field([], description="Your own PFT scheme. Default: the paper's 14.")
    units: dict[str, str] = Field(
        {},
        description="Units by column heading or trait, such as `{LMA: g/m2}`. A key `FILE:HEADING` "
        "holds for that file alone.",
    )
    columns: dict[str, str] = Field(
        {},
        description="Headings that are not recognised, by what they hold (`species`, `lat`, `lon`, "
        "`pft` or a trait), such as `{lat: Y}`. Keys may be `FILE:NAME`.",
    )
    sheet: str | None = Field(None, description="The sheet of a workbook that holds the records.")

    _checked_pfts = field_validator("pfts")(checked_pfts)

    def wanted_traits(self) -> list[Trait]:
        """The traits to look for."""
        return resolve_traits(self.traits, self.declared_traits)
