"""A fitted pooled model: its predictions, derived traits and area of applicability."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from leafscape.geo.sphere import unit_vectors
from leafscape.maps.models.interface import Layer, Points, Prediction, TraitPrediction
from leafscape.maps.models.kernels.applicability import Applicability
from leafscape.maps.models.pooled import summaries
from leafscape.maps.models.pooled.kernels.anchors import z_order
from leafscape.maps.models.pooled.kernels.blending import Blend, Cells
from leafscape.maps.models.pooled.kernels.posterior import Joint, Posterior
from leafscape.stats.labels import Label

# Numerator and denominator. mg/g over m2/kg is g/m2.
RATIOS = {
    "leaf_n_area": ("leaf_n", "sla", Layer("g m-2", "leaf nitrogen per area")),
    "leaf_p_area": ("leaf_p", "sla", Layer("g m-2", "leaf phosphorus per area")),
    "n_to_p": ("leaf_n", "leaf_p", Layer("g g-1", "leaf N:P ratio")),
}
_LEAST_SAMPLED_COVER = 0.5
_MOST_POINTS, _VALUES_AT_ONCE = 8192, 700_000  # in one batch, and in its means


class Output(NamedTuple):
    """A fitted or derived trait, as a combination of the fitted ones on the model's scale."""

    powers: np.ndarray
    log_scale: bool
    within: np.ndarray  # by PFT: variance among plants


def compact_batches(points: Points, size: int) -> Iterator[tuple[np.ndarray, Points]]:
    """Go through points in batches that lie close together, and so share anchors."""
    order = z_order(points.lat, points.lon)
    for rows in (
        np.array_split(order, -(-len(order) // min(size, _MOST_POINTS))) if len(order) else ()
    ):
        yield rows, points.take(rows)


def _summarise(joint: Joint, index: int, output: Output, covers: np.ndarray) -> list[np.ndarray]:
    """Give one output's ``TraitPrediction`` fields in state 0, then its change from state 1."""
    point, state, pft = joint.slots
    covariance, variance = joint.covariance[index], joint.variance(index)
    mean, remote, now = joint.mean[index, 0], joint.remote_variance[index, 0], state == 0
    share, expected = covers[state, point, pft], joint.mean[index, state, point, pft]
    weights, natural = share, covariance
    if output.log_scale:
        expected = np.exp(expected + (variance + output.within[pft]) / 2)
        weights, natural = share * expected, np.expm1(covariance)
    error = joint.sum_variance(natural, weights * now)

    # Nearby records are taken to remove as much from an absent PFT's variance as from the others'.
    every = remote * (1 - joint.removed(index, share * now)[:, None])
    every[point[now], pft[now]] = variance[now]
    plants = np.exp(mean + (every + output.within) / 2) if output.log_scale else mean
    pixel = joint.sum_variance(covariance, share * now)
    found = [mean, every, remote, plants, pixel, np.sqrt(error)]
    if len(covers) > 1:
        sign = 1 - 2 * state
        doubt = joint.sum_variance(natural, weights * sign)
        change = np.bincount(point, sign * share * expected, len(mean))
        # Below these, what is left of a subtraction is rounding.
        change[np.square(change) < 1e-22 * error] = doubt[doubt < 1e-11 * error] = 0
        found += [change, np.sqrt(doubt)]
    return found


@dataclass(frozen=True)
class PooledFit:
    """The posterior, with the names and counts that explain it."""

    has_field: ClassVar[bool] = True

    model: Posterior
    trees: dict[str, Blend]
    traits: tuple[str, ...]
    log_scale: tuple[bool, ...]
    pft_names: tuple[str, ...]
    applicability: dict[str, Applicability]
    records: Annotated[np.ndarray, Label("trait", "pft", long_name="number of records")]
    cells: Annotated[np.ndarray, Label("trait", long_name="number of cells with records")]
    replicates: Annotated[np.ndarray, Label("trait", long_name="degrees of freedom within units")]
    rounds: Annotated[np.ndarray, Label("trait", long_name="rounds of the search for its SDs")]
    tuned_terms: Annotated[np.ndarray, Label("trait", long_name="unit means used in that search")]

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

    def unshared(self) -> "PooledFit":
        """Let each point pick its own neighbours, which is quicker for a few scattered points."""
        return replace(self, model=replace(self.model, lattices=()))

    def joint(self, states: list[Points], powers: np.ndarray) -> tuple[Joint, np.ndarray]:
        """Give the process at the same places in each state, and the trees' shift of each trait.

        The trees see the last state's vegetation in all, so a scenario's new cover changes only
        how the PFTs mix. The first rows of ``powers`` are the fitted traits.
        """
        model, last = self.model, states[-1]
        vegetation = last.cover if last.vegetation is None else last.vegetation
        wanted = np.array([each.cover + vegetation > 0 for each in states])
        covariates = [each.covariates for each in states]
        joint = model.joint(last.lat, last.lon, covariates, wanted, powers)

        shifts = np.zeros((len(self.traits), *wanted.shape))
        point, state, pft = joint.slots
        for index, each in enumerate(covariates):
            cells = Cells(last.lat, last.lon, unit_vectors(last.lat, last.lon), each, vegetation)
            shares = vegetation[point, pft] * (state == index)
            for name, blend in self.trees.items():
                trait = self.traits.index(name)
                # The weights were chosen far from records. Where these say much, the trees fade.
                strength = model.scale[trait] * np.clip(2 - 2 * joint.removed(trait, shares), 0, 1)
                mean = (joint.mean[trait, index] - model.centre[trait]) / model.scale[trait]
                shifts[trait, index] = strength[:, None] * blend.shift(model.structure, cells, mean)
        return joint, shifts

    def predict(self, points: Points, baseline: Points | None = None) -> Prediction:
        """Predict every fitted and derived trait.

        Given the same places under ``baseline`` conditions, add layers of the change from those.
        Errors common to both cancel.
        """
        outputs, (count, pfts) = self.outputs(), points.cover.shape
        powers = np.array([output.powers for output in outputs.values()])
        results = {name: [*np.empty((4, count, pfts)), *np.empty((4, count))] for name in outputs}
        size = _VALUES_AT_ONCE // (len(outputs) * pfts * (1 if baseline is None else 4))
        for rows, some in compact_batches(points, size):
            states = [some] if baseline is None else [some, baseline.take(rows)]
            covers = np.array([each.cover for each in states])
            joint, shifts = self.joint(states, powers)
            joint = joint._replace(mean=joint.mean + np.tensordot(powers, shifts, 1))
            for index, (name, output) in enumerate(outputs.items()):
                found = _summarise(joint, index, output, covers)
                for whole, part in zip(results[name], found, strict=False):
                    whole[rows] = part

        present = np.where(points.cover > 0, 1, np.nan)
        traits, layers = {}, self._applicability_layers(points.covariates, points.cover)
        for name, (mean, variance, remote, plants, pixel, error, *change) in results.items():
            for layer in (mean, variance, remote):
                layer *= present
            within = outputs[name].within * present
            traits[name] = TraitPrediction(mean, variance, within, pixel, error, remote, plants)
            if baseline is not None:
                layers[f"{name}_change"], layers[f"{name}_change_se"] = change
        return Prediction(traits, layers)

    def _applicability_layers(
        self, covariates: np.ndarray, cover: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Say where the environment, and most of the cover, are like those of the records."""
        layers = {}
        for (trait, area), records in zip(self.applicability.items(), self.records, strict=True):
            dissimilarity = area.dissimilarity(covariates)
            sampled = cover @ (records > 0) >= _LEAST_SAMPLED_COVER
            layers[f"{trait}_dissimilarity"] = dissimilarity
            layers[f"{trait}_applicable"] = ((dissimilarity <= area.threshold) & sampled) * 1.0
        return layers

    def layers(self) -> dict[str, Layer]:
        """Declare the area of applicability and the index behind it."""
        layers = {}
        for trait, area in self.applicability.items():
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

    def diversity(self) -> np.ndarray:
        """Give the (trait, PFT) variance among the plants of one cell."""
        return np.einsum("ptt->tp", self.model.within())

    def posterior(self) -> pd.DataFrame:
        """Summarise the parameters."""
        return summaries.parameters(self)

    def diagnostics(self) -> pd.DataFrame:
        """Show how the search for the covariance parameters ended."""
        return summaries.diagnostics(self)
