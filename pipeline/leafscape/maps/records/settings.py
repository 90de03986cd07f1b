"""The settings of every step that reads tables of trait records."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, field_validator

from leafscape.engine.inputs import split_list
from leafscape.engine.runner import Runner
from leafscape.engine.step import Input, Settings
from leafscape.io import files
from leafscape.io.cells import as_text
from leafscape.maps.pfts import Pft, checked_pfts
from leafscape.maps.traits import Trait, resolve_traits

CATALOGUE = "public"
Records = Annotated[Literal["public"] | Input, Field(union_mode="left_to_right")]
"""A table of records, or the word for the public catalogue."""
Value = TypeVar("Value")


def _as_texts(value: Any) -> Any:
    return [as_text(each) for each in (value if isinstance(value, list | tuple) else [value])]


Filter = dict[str, Annotated[list[str], BeforeValidator(_as_texts)]]


class RecordSettings(Settings):
    """Which traits to read, and how tables spell them."""

    traits: list[str] = Field(
        [],
        description="Default: every known trait that the tables hold; in `sites`, not `vcmax25`.",
    )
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
        description="Headings that are not recognised, by what they hold (`species`, `genus`, "
        "`lat`, `lon`, `site`, `study`, `pft`, a field of a life form, or a trait), such as "
        "`{lat: Y}`. Keys may be `FILE:NAME`.",
    )
    sheet: str | None = Field(
        None, description="The sheet of a workbook, or the object of an R file, with the records."
    )

    _checked_pfts = field_validator("pfts")(checked_pfts)

    def wanted_traits(self) -> list[Trait]:
        """The traits to look for."""
        return resolve_traits(self.traits, self.declared_traits)


class TableSettings(RecordSettings):
    """Also which rows of a table are records, where they lie, and how they are checked."""

    keep_rows: Filter = Field(
        {},
        description="Use only rows with one of these values in a column, such as `{treatment: "
        "control}`. `*` stands for any text, and keys may be `FILE:HEADING`.",
    )
    drop_rows: Filter = Field({}, description="Leave out rows with these values, as `keep_rows`.")
    locations: list[Input] = Field(
        [], description="Tables of `site, lat, lon`, for records that name only their site."
    )
    skip_checks: list[Literal["values", "sites"]] = Field(
        [], description="Comparisons with the public records that your records need not pass."
    )

    @classmethod
    def for_call(cls, runner: Runner, values: Mapping[str, Any], **tables: Any) -> Self:
        """The keywords of a call from Python, whose ``tables`` and locations may be DataFrames."""
        tables["locations"] = values.get("locations")
        plain = {k: v for k, v in values.items() if v is not None and k not in tables}
        found = {name: as_sources(given, runner) for name, given in tables.items()}
        stand_ins = {name: ["a table"] for name in found if found[name]}
        return cls.checked(**plain, **stand_ins).model_copy(update=found)

    def for_step(self, provenance: Mapping[str, Any]) -> Self:
        """Simulated plants are not compared with real ones."""
        skipped = {"skip_checks": ["values", "sites"]} if provenance["simulated"] else {}
        return self.model_copy(update=skipped)


def for_file(given: Mapping[str, Value], source: str) -> dict[str, Value]:
    """The entries of a setting such as ``units`` that hold for one file."""
    prefix = f"{files.name_of(source)}:"
    own = {name.removeprefix(prefix): v for name, v in given.items() if name.startswith(prefix)}
    return {**given, **own}


def as_sources(given: Any, runner: Runner) -> list[Any]:
    """A caller's DataFrames, paths and public names, as a list of DataFrames and locations."""
    if isinstance(given, str):
        given = split_list(given, ".")
    listed = [] if given is None else given if isinstance(given, list | tuple) else [given]
    return [each if is_catalogue(each) else runner.locate(each) for each in listed]


def is_catalogue(source: Any) -> bool:
    """Whether a source is the word for the public catalogue."""
    return isinstance(source, str) and source == CATALOGUE
