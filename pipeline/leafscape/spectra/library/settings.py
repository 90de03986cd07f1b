"""Settings of the spectral_library step."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from leafscape.engine.step import Input, Settings

ColumnPair = Annotated[list[str], Field(min_length=2)]


class LibrarySettings(Settings):
    """Where the spectra are, what they hold, and what to join to them."""

    source: Input = Field(
        description="A table of spectra (CSV, Parquet, Excel); an ASD, Spectral Evolution, SVC, "
        "JCAMP-DX, OPUS, SPC, ENVI or two-column file; a folder of either; or a spectra.zarr."
    )
    values: Literal["reflectance", "percent", "absorbance"] | None = Field(
        None,
        description="What the numbers are: reflectance as a fraction, in percent, or log10(1/R). "
        "Needed only where the spectra do not settle it.",
    )
    sheet: str | None = Field(None, description="The sheet of a workbook that holds the spectra.")
    wavelength_prefix: str | None = Field(
        None, description="The letters in the wavelength headings, if a table has two such sets."
    )
    wavelength_unit: Literal["nm", "um", "cm-1"] | None = Field(
        None, description="The unit of a table's wavelength headings, if they leave it open."
    )
    transmittance: bool = Field(
        False,
        description="Store files of transmittance as absorbance, instead of leaving them out.",
    )
    sample_column: list[str] = Field(
        [],
        description="The column, or columns together, naming each row's sample. Rows with one "
        "name are replicates. By default, a column such as sample_id, or the file's name.",
    )
    sample_pattern: str | None = Field(
        None,
        description="A regular expression whose first group is the part of that name which "
        r"replicates share: (.*)_\d+ makes oak_001 and oak_002 scans of oak.",
    )
    metadata: Input | None = Field(None, description="A table of traits and groups to join.")
    join_on: list[str] = Field(
        [], description="The columns to join by. By default, the file's or the sample's name."
    )
    duplicate_analyses: dict[str, ColumnPair] = Field(
        {},
        description="Traits whose repeat analyses stand in several columns, as {N: [N_1, N_2]}. "
        "Each gets a column of means, and its laboratory error.",
    )
    duplicate_limit: float = Field(
        150,
        gt=0,
        description="Samples whose scans differ by this RMS or more, in millionths of log(1/R), "
        "are flagged and kept. The default suits dry powder only.",
    )
    average: bool = Field(False, description="Store the mean of each sample's scans.")
    correct_steps: bool = Field(False, description="Remove the steps between detectors.")
    seams: list[float] = Field(
        [],
        description="The last wavelength of each detector but the final one, in nm. By default, "
        "from the files' headers or from steps in the spectra.",
    )
    spacing: float | None = Field(
        None,
        ge=0.1,
        description="Interpolate onto multiples of this many nm. By default, spectra keep their "
        "wavelengths, and if these differ they take the commonest set.",
    )

    csv: bool | None = Field(
        None,
        description="Also write the library as a wide CSV. By default, only if it is under 32 MB.",
    )

    @field_validator("sample_pattern")
    @classmethod
    def _has_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError("put the sample's part of the name in parentheses")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @property
    def alters_a_store(self) -> bool:
        """Whether a library given as the source has to be written again."""
        naming = self.sample_column or self.sample_pattern or self.metadata
        treating = self.average or self.correct_steps or self.spacing
        return bool(naming or treating or self.duplicate_analyses)
