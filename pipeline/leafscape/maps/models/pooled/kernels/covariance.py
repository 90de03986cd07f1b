"""The model's variance components, and the covariances that they add up to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from leafscape.maps.models.pooled.kernels.basis import PFT_TERMS, Basis
from leafscape.stats.labels import Label

# Each is the first over a power of two, so that one exponential gives all four.
RANGES_KM = (1200.0, 300.0, 75.0, 9.375)

# Who shares a field, and its place in RANGES_KM.
FIELDS = (
    ("all", 0),
    ("all", 1),
    ("all", 2),
    ("all", 3),
    ("group", 1),
    ("habit", 0),
    ("habit", 1),
    ("pft", 0),
    ("pft", 1),
    ("pft", 3),
)
# Who shares an effect, and its columns in the basis.
EFFECTS = (
    ("all", "continent"),
    ("all", "curve"),
    ("all", "line"),
    ("group", "intercept"),
    ("habit", "intercept"),
    ("pft", "intercept"),
    ("group", "slope"),
    ("habit", "slope"),
    ("pft", "slope"),
    ("pft", "position"),
    ("all", "effort"),
    ("pft", "effort"),
)
COMPONENTS = len(FIELDS) + len(EFFECTS)
_CONSTANT_VARIANCE = 100.0


@dataclass(frozen=True)
class Variances:
    """The covariance parameters, in units of each trait's standard deviation."""

    scales: Annotated[
        np.ndarray, Label("component", "trait", long_name="SD of each component, over the trait's")
    ]
    correlation: Annotated[
        np.ndarray, Label("trait", "other_trait", long_name="correlation within each component")
    ]
    within: Annotated[
        np.ndarray, Label("trait", "other_trait", long_name="standardised covariance among plants")
    ]

    def by_component(self) -> np.ndarray:
        """Give each component's (trait, trait) covariance."""
        return self.scales[:, :, None] * self.scales[:, None, :] * self.correlation

    def novelty(self) -> np.ndarray:
        """Give the (trait, trait) covariance of the response to one SD of unseen environment."""
        chosen = [columns in ("curve", "line", "slope") for _, columns in EFFECTS]
        return self.by_component()[len(FIELDS) :][chosen].sum(axis=0)


@dataclass(frozen=True)
class Structure:
    """Which PFTs share what. Weights are numbered by trait and column, then come the biases."""

    basis: Basis
    group: Annotated[np.ndarray, Label("pft", long_name="broad group")]
    habit: Annotated[np.ndarray, Label("pft", long_name="0 evergreen, 1 deciduous, else 2 + group")]
    traits: int
    biases: int

    @property
    def weights(self) -> int:
        """The number of weights."""
        return self.traits * self.basis.size + self.biases

    def sharing(self, level: str) -> np.ndarray:
        """Mark the pairs of PFTs that share a component at this level."""
        own = np.arange(self.basis.pfts)
        label = {"all": 0 * own, "group": self.group, "habit": self.habit, "pft": own}[level]
        return (label[:, None] == label).astype(float)

    def field_table(self, variances: Variances) -> np.ndarray:
        """Give the local fields' covariance at one place: (variate, variate, range)."""
        traits, pfts = self.traits, self.basis.pfts
        blocks = variances.by_component()[: len(FIELDS)].reshape(len(FIELDS), -1)
        table = (blocks.T @ self._fields).reshape(traits, traits, pfts, pfts, -1)
        return np.ascontiguousarray(table.swapaxes(1, 2)).reshape(traits * pfts, traits * pfts, -1)

    def weight_prior(self, variances: Variances) -> np.ndarray:
        """Give the prior covariance of the weights."""
        size, traits = self.basis.size, self.traits
        effects = np.zeros((traits, size, traits, size))
        effects[:, 0, :, 0] = _CONSTANT_VARIANCE * np.eye(traits)
        blocks = variances.by_component()[len(FIELDS) :]
        for (rows, columns), block in zip(self._effects, blocks, strict=True):
            effects[:, rows, :, columns] += block
        prior = np.eye(self.weights)
        prior[: traits * size, : traits * size] = effects.reshape(traits * size, -1)
        return prior

    def field_slopes(self, by_table: np.ndarray) -> np.ndarray:
        """Turn derivatives by the table into those by each field's (trait, trait) block."""
        traits, pfts = self.traits, self.basis.pfts
        table = by_table.reshape(traits, pfts, traits, pfts, -1).swapaxes(1, 2)
        return (self._fields @ table.reshape(traits**2, -1).T).reshape(-1, traits, traits)

    def component_slopes(self, by_table: np.ndarray, by_prior: np.ndarray) -> np.ndarray:
        """Turn one trait's derivatives by the table and the prior into those by each variance."""
        effects = [by_prior[pairs].sum() for pairs in self._effects]
        return np.append(self.field_slopes(by_table), effects)

    @cached_property
    def _fields(self) -> np.ndarray:
        """Mark each field's entries in one trait's table."""
        ranges = np.eye(len(RANGES_KM))
        return np.array([np.outer(self.sharing(level), ranges[i]).ravel() for level, i in FIELDS])

    @cached_property
    def _effects(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self._pairs(*effect) for effect in EFFECTS]

    def _pairs(self, level: str, family: str) -> tuple[np.ndarray, np.ndarray]:
        """List the pairs of columns whose weights an effect ties together."""
        blocks = self.basis.blocks
        if family in blocks:
            columns = np.arange(blocks[family].start, blocks[family].stop)
            return columns, columns
        own = np.arange(blocks["pft"].start, blocks["pft"].stop).reshape(self.basis.pfts, -1)
        own = own[:, PFT_TERMS[family]]
        one, other = np.nonzero(self.sharing(level))
        return own[one].ravel(), own[other].ravel()
