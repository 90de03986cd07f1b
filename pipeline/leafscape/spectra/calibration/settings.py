"""The settings of the calibration step, and their checks."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field, field_validator

from leafscape.engine.step import Input, Planned
from leafscape.errors import InputError
from leafscape.spectra.library.store import LibraryFacts
from leafscape.spectra.lm_wevc.environment import EnvironmentSettings, locate_variables
from leafscape.spectra.models.applying import check_coverage, compounds_of, has_trait
from leafscape.spectra.pretreat.kernels import recipes
from leafscape.spectra.pretreat.kernels.pretreatments import bands_between
from leafscape.spectra.search.kernels.averaging import USUAL_RANGE, is_full_range
from leafscape.spectra.validation.problems import ProblemSettings

_FIRST_QUIET = 450.0  # nm


class CalibrationSettings(EnvironmentSettings, ProblemSettings):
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
        [],
        description="The first and last wavelength to use, in nm. By default, each recipe reads "
        "what the spectra have of its own range; full-range reflectance is used up to 2400 nm.",
    )
    factors: int = Field(30, ge=1, le=100, description="The most PLS factors to try.")
    tolerant: bool | None = Field(
        None,
        description="Make `auto` tolerant of a shift of 2 nm and of small changes in gain and "
        "resolution. The default is to do so where that adds under 3% to its RMSE.",
    )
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

    def check_libraries(
        self, library: LibraryFacts, others: Sequence[LibraryFacts], planned: Planned | None = None
    ) -> None:
        """Check the columns, the recipes and the ``others``, which are to validate the model."""
        self.check_columns(library)
        self.recipes_on(library)
        if self.method == "auto":
            locate_variables(self, library, (), planned)
        elif self.tolerant:
            raise InputError("tolerant: only `method=auto` can be made tolerant")
        if self.streaming:
            self.refuse_learning_recipes()
        needed = library.wavelengths[
            bands_between(library.wavelengths, *self.span(library, others))
        ]
        for other in others:
            if not (traits := [trait for trait in self.trait if has_trait(other, trait)]):
                compounds_of(other, self.trait[0])
                raise InputError(f"{other.source}: no numbers of {self.trait[0]} to validate with")
            if self.validation_group:
                other.require(self.validation_group)
            check_coverage(other, needed, traits[0])

    def refuse_learning_recipes(self) -> None:
        """Refuse what cannot be streamed."""
        if any(map(recipes.learns, self.pretreatment)):
            raise InputError(
                "pretreatment: msc would need a pass over the library for every fold, so it cannot "
                "be used when streaming; use snv, which corrects the same scatter"
            )

    def recipes_on(self, library: LibraryFacts) -> dict[str, int]:
        """The recipes for this library, each with the number of bands that it gives."""
        grid = self._grid(library)
        example = np.linspace(0.2, 0.6, len(grid))[None]
        return {
            recipe: len(recipes.pretreat(recipe, example, grid, library.quantity).wavelengths)
            for recipe in self.pretreatment or recipes.default_recipes(grid)
        }

    def span(
        self, library: LibraryFacts, others: Sequence[LibraryFacts] = ()
    ) -> tuple[float, float]:
        """The first and last wavelength that the method may read."""
        grid = self._grid(library, others)
        if self.method == "auto":
            return float(grid[0]), float(grid[-1])
        given = self.pretreatment or recipes.default_recipes(grid)
        ends = [recipes.needed_range(recipe, grid) for recipe in given]
        return float(np.min(ends)), float(np.max(ends))

    def _grid(self, library: LibraryFacts, others: Sequence[LibraryFacts] = ()) -> np.ndarray:
        own = library.wavelengths
        low, high = self.wavelengths or (0.0, np.inf)
        if is_full_range(own) and not (self.wavelengths or self.pretreatment):
            # Field instruments are noisy past the usual range; those for powders are not.
            ends = [USUAL_RANGE[1] if library.quantity == "reflectance" else np.inf]
            high = max(min(ends + [other.wavelengths[-1] for other in others]), USUAL_RANGE[1])
            low = min(
                max([_FIRST_QUIET, *(other.wavelengths[0] for other in others)]), USUAL_RANGE[0]
            )
        if len(grid := own[bands_between(own, low, high)]) < 2:
            raise InputError(
                f"{library.source}: `wavelengths` leaves fewer than two bands of spectra that run "
                f"from {own[0]:g} to {own[-1]:g} nm"
            )
        return grid
