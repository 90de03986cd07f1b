"""The settings of the calibration step, and their checks."""

from typing import Literal

import numpy as np
from pydantic import Field, field_validator

from leafscape.engine.step import Input
from leafscape.errors import InputError
from leafscape.spectra.library.store import LibraryFacts
from leafscape.spectra.pretreat.kernels import recipes
from leafscape.spectra.pretreat.kernels.pretreatments import bands_between
from leafscape.spectra.search.method import AutoOptions
from leafscape.spectra.validation.problems import ProblemSettings


class CalibrationSettings(AutoOptions, ProblemSettings):
    """How traits are calibrated and tested."""

    method: Literal["auto", "pls", "pls2"] = Field(
        "auto",
        description="`auto` searches pretreatments and models; `pls` fits each trait by itself; "
        "`pls2` fits all traits in one model, unscaled.",
    )
    pretreatment: list[str] = Field(
        [],
        max_length=50,
        description="Recipes such as `absorbance + savgol 22 2 1 + snv`, `au` or `none`. "
        "The inner folds choose among them. The default is a set that suits the method and bands.",
    )
    wavelengths: list[float] = Field(
        [], description="The first and last wavelength to use, in nm. The default is all."
    )
    factors: int = Field(30, ge=1, le=100, description="The most PLS factors to try.")
    validation: list[Input] = Field([], description="Libraries of independent samples to test on.")
    validation_group: str | None = Field(
        None, description="A column that splits each validation library into sets."
    )
    learning_curves: bool = Field(True, description="Study how many samples are needed.")
    learning_step: int | None = Field(
        None, ge=5, description="Samples added at each step of the learning curves."
    )
    compounds: int | None = Field(
        None,
        ge=1,
        description="How many compounds the reduced index keeps, where a trait sums three or more. "
        "The default is the fewest that make up 95% of what PLS2 explains.",
    )
    streaming: bool | None = Field(
        None, description="Fit PLS from sums over chunks. The default is to do so when needed."
    )

    @field_validator("pretreatment")
    @classmethod
    def _parse_recipes(cls, given: list[str]) -> list[str]:
        for recipe in given:
            recipes.parse(recipe)
        return given

    @field_validator("wavelengths")
    @classmethod
    def _two_ascending(cls, given: list[float]) -> list[float]:
        if given and (len(given) != 2 or given[0] >= given[1]):
            raise ValueError("need the first and last wavelength in nm, such as 1100,2400")
        return given

    def recipes_on(self, library: LibraryFacts) -> dict[str, int]:
        """The recipes for this library, each with the number of bands that it gives."""
        grid = self._grid(library)
        example = np.linspace(0.2, 0.6, len(grid))[None]
        return {
            recipe: len(recipes.pretreat(recipe, example, grid, library.quantity).wavelengths)
            for recipe in self.pretreatment or recipes.default_recipes(grid)
        }

    def pls_span(self, library: LibraryFacts) -> tuple[float, float]:
        """The first and last wavelength that any recipe reads."""
        grid = self._grid(library)
        ends = [recipes.needed_range(recipe, grid) for recipe in self.recipes_on(library)]
        return float(np.min(ends)), float(np.max(ends))

    def span(self, library: LibraryFacts) -> tuple[float, float]:
        """The first and last wavelength that the method may read."""
        grid = self._grid(library)
        return (grid[0], grid[-1]) if self.method == "auto" else self.pls_span(library)

    def _grid(self, library: LibraryFacts) -> np.ndarray:
        own = library.wavelengths
        grid = own[bands_between(own, *(self.wavelengths or (0, np.inf)))]
        if len(grid) < 2:
            raise InputError(
                f"{library.source}: `wavelengths` leaves fewer than two bands of spectra that run "
                f"from {own[0]:g} to {own[-1]:g} nm"
            )
        return grid
