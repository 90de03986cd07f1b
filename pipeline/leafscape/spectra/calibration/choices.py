"""Choosing the recipe and the number of factors from cross-validated errors."""

from dataclasses import dataclass

import numpy as np

from leafscape.spectra.calibration.kernels.nested_pls import arrange_errors, choose
from leafscape.spectra.pls.kernels.pls import PLS
from leafscape.spectra.pretreat.kernels.recipes import needed_range
from leafscape.spectra.validation.problems import Problem
from leafscape.spectra.validation.results import Calibrated


@dataclass(frozen=True)
class Choices:
    """A recipe's position and a number of factors: by each inner loop, and for the final model.

    ``curves`` is the RMSE over the outer folds, (recipe, factors).
    """

    by_fold: list[tuple[int, int]]
    final: tuple[int, int]
    curves: np.ndarray


@dataclass(frozen=True)
class PlsFit:
    """One trait's result, and the final model with every number of factors behind it."""

    calibrated: Calibrated
    recipes: list[str]
    choices: Choices
    model: PLS
    column: int  # this trait's among the model's

    @property
    def recipe(self) -> str:
        """The final model's recipe."""
        return self.recipes[self.choices.final[0]]


def make_choices(
    problem: Problem, recipes: list[str], errors: list[list[np.ndarray]]
) -> list[Choices]:
    """Choose for each trait, given each recipe's errors by cell of the nested splits."""
    outer, inner = zip(*(arrange_errors(problem.folds, own) for own in errors), strict=True)
    outer_totals, inner_totals = np.sum(outer, axis=1), np.sum(inner, axis=2)
    widths = np.array([np.ptp(needed_range(recipe, problem.wavelengths)) for recipe in recipes])
    return [
        Choices(
            [choose(fold[..., trait], widths) for fold in inner_totals.swapaxes(0, 1)],
            choose(outer_totals[..., trait], widths),
            np.sqrt(outer_totals[..., trait] / len(problem.rows)),
        )
        for trait in range(outer_totals.shape[-1])
    ]
