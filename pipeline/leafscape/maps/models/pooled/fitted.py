"""A fitted pooled model: its predictions, derived traits and area of applicability."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from leafscape.geo.sphere import unit_vectors
from leafscape.maps.models.interface import Layer, Points, Prediction, TraitPrediction
from leafscape.maps.models.kernels.applicability import Applicability
from leafscape.maps.models.pooled import summaries
from leafscape.maps.models.pooled.kernels.moments import (
    change_moments,
    mix_covariance,
    mix_traits,
    quadratic,
    weighted_moments,
)
from leafscape.maps.models.pooled.kernels.posterior import Joint, Neighbourhood, Posterior

# Numerator and denominator. mg/g over m2/kg is g/m2.
RATIOS = {
    "leaf_n_area": ("leaf_n", "sla", Layer("g m-2", "leaf nitrogen per area")),
    "leaf_p_area": ("leaf_p", "sla", Layer("g m-2", "leaf phosphorus per area")),
    "n_to_p": ("leaf_n", "leaf_p", Layer("g g-1", "leaf N:P ratio")),
}
_LEAST_SAMPLED_COVER = 0.5


class Output(NamedTuple):
    """A fitted or derived trait, as a combination of the fitted ones on the model's scale."""

    powers: np.ndarray
    log_scale: bool
    within: np.ndarray  # by PFT: variance among plants

    def plant_mean(self, mean: np.ndarray, pfts: np.ndarray) -> np.ndarray:
        """Shift (place, PFT) means so that their exponentials are means over plants."""
        return mean + self.within[pfts] / 2 if self.log_scale else mean


def _changes(
    outputs: dict[str, Output],
    pfts: np.ndarray,
    before: Joint,
    after: Joint,
    old_cover: np.ndarray,
    new_cover: np.ndarray,
) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray]]]:
    """Give the mean and SD of the change in each pixel's mean. Errors common to both cancel."""
    blocks = [[one.covariance(other) for other in (before, after)] for one in (before, after)]
    for name, output in outputs.items():
        old, new = (
            output.plant_mean(mix_traits(output.powers, j.mean), pfts) for j in (before, after)
        )
        mixed = [[mix_covariance(output.powers, block) for block in row] for row in blocks]
        yield name, change_moments((old_cover, new_cover), (old, new), mixed, output.log_scale)


@dataclass(frozen=True)
class PooledFit:
    """The posterior, with the names and counts that explain it."""

    model: Posterior
    traits: tuple[str, ...]
    log_scale: tuple[bool, ...]
    pft_names: tuple[str, ...]
    applicability: list[Applicability]  # by trait
    records: np.ndarray  # (trait, PFT)
    cells: np.ndarray  # by trait
    replicates: np.ndarray  # by trait: degrees of freedom within units
    rounds: int
    tuned_terms: int

    def derived(self) -> dict[str, Layer]:
        """Declare the log-normal traits that follow from the fitted ones."""
        logged = {name for name, log in zip(self.traits, self.log_scale, strict=True) if log}
        return {
            name: layer
            for name, (above, below, layer) in RATIOS.items()
            if {above, below} <= logged and name not in self.traits
        }

    def outputs(self) -> dict[str, Output]:
        """Describe every fitted and derived trait."""
        powers = dict(zip(self.traits, np.eye(len(self.traits)), strict=True))
        powers |= {n: powers[RATIOS[n][0]] - powers[RATIOS[n][1]] for n in self.derived()}
        logged, within = dict(zip(self.traits, self.log_scale, strict=True)), self.model.within()
        return {
            name: Output(mix, logged.get(name, True), within @ mix @ mix)
            for name, mix in powers.items()
        }

    def neighbourhoods(
        self, points: Points, also: Points | None = None, sets: int | None = None
    ) -> Iterator[tuple[np.ndarray, Neighbourhood]]:
        """Go through places in batches, each with the PFTs that have cover there (or in `also`)."""
        xyz, size = unit_vectors(points.lat, points.lon), self.model.batch_size(sets)
        present = (points.cover > 0) | ((also or points).cover > 0)
        # Places close together share neighbours and PFTs, which makes a batch cheaper.
        order = np.lexsort((points.lon, np.floor(points.lat / 3)))
        for start in range(0, len(xyz), size):
            rows = order[start : start + size]
            pfts = np.flatnonzero(present[rows].any(axis=0))
            yield rows, self.model.neighbourhood(xyz[rows], pfts)

    def predict(self, points: Points, baseline: Points | None = None) -> Prediction:
        """Predict every fitted and derived trait.

        Given the same places under ``baseline`` conditions, add layers of the change from those.
        """
        outputs, shape = self.outputs(), points.cover.shape
        by_pft = {name: np.zeros((3, *shape)) for name in outputs}
        by_pixel = {name: np.empty((4, shape[0])) for name in outputs}
        for rows, near in self.neighbourhoods(points, baseline):
            joint = self.model.joint(near, points.covariates[rows])
            whole, present = joint.covariance(), np.ix_(rows, near.pfts)
            cover = points.cover[present]
            for name, output in outputs.items():
                mean = mix_traits(output.powers, joint.mean)
                covariance = mix_covariance(output.powers, whole)
                remote = mix_covariance(output.powers, joint.remote)
                variances = np.einsum("knpp->knp", [covariance, remote])
                by_pft[name][:, rows[:, None], near.pfts] = mean, *variances
                centred = output.plant_mean(mean, near.pfts)
                error = weighted_moments(cover, centred, covariance, output.log_scale)[1]
                by_pixel[name][:2, rows] = quadratic(cover, covariance), error
            if baseline is not None:
                before = self.model.joint(near, baseline.covariates[rows])
                covers = baseline.cover[present], cover
                for name, moments in _changes(outputs, near.pfts, before, joint, *covers):
                    by_pixel[name][2:, rows] = moments

        present_only = np.where(points.cover > 0, 1, np.nan)
        traits = {
            name: TraitPrediction(
                mean=by_pft[name][0] * present_only,
                mean_variance=by_pft[name][1] * present_only,
                within_variance=output.within * present_only,
                pixel_variance=by_pixel[name][0],
                pixel_se=by_pixel[name][1],
                remote_variance=by_pft[name][2] * present_only,
            )
            for name, output in outputs.items()
        }
        layers = self._applicability_layers(points.covariates, points.cover)
        for name in outputs if baseline is not None else ():
            layers[f"{name}_change"], layers[f"{name}_change_se"] = by_pixel[name][2:]
        return Prediction(traits, layers)

    def _applicability_layers(
        self, covariates: np.ndarray, cover: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Say where the environment, and most of the cover, are like those of the records."""
        layers = {}
        for trait, area, records in zip(self.traits, self.applicability, self.records, strict=True):
            dissimilarity = area.dissimilarity(covariates)
            sampled = cover @ (records > 0) >= _LEAST_SAMPLED_COVER
            layers[f"{trait}_dissimilarity"] = dissimilarity
            layers[f"{trait}_applicable"] = ((dissimilarity <= area.threshold) & sampled) * 1.0
        return layers

    def layers(self) -> dict[str, Layer]:
        """Declare the area of applicability and the index behind it."""
        layers = {}
        for trait, area in zip(self.traits, self.applicability, strict=True):
            layers[f"{trait}_applicable"] = Layer("1", f"area of applicability of {trait} (1: in)")
            layers[f"{trait}_dissimilarity"] = Layer(
                "1",
                f"distance from the environments of {trait} records (limit {area.threshold:.2f})",
            )
        return layers

    def correlations(self) -> dict[str, tuple[str, np.ndarray]]:
        """Give the (trait, trait) correlations, on the model's scale, with their long names."""
        variances = self.model.variances
        spread = np.sqrt(np.diag(variances.within))
        return {
            "trait_correlation": (
                "correlation of traits among the plants of one PFT in one cell",
                variances.within / np.outer(spread, spread),
            ),
            "trait_mean_correlation": (
                "correlation of the traits' means across places and PFTs",
                variances.correlation,
            ),
        }

    def posterior(self) -> pd.DataFrame:
        """Summarise the parameters."""
        return summaries.parameters(self)

    def diagnostics(self) -> pd.DataFrame:
        """Show how the search for the covariance parameters ended."""
        return summaries.diagnostics(self)
