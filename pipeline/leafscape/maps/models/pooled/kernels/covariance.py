"""The model's variance components, and the covariances that they add up to."""

from dataclasses import dataclass

import numpy as np

from leafscape.maps.models.pooled.kernels.basis import PFT_TERMS, Basis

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

    scales: np.ndarray  # (component, trait): SDs of FIELDS, then of EFFECTS
    correlation: np.ndarray  # (trait, trait), shared by the components
    within: np.ndarray  # (trait, trait): covariance among plants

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
    group: np.ndarray  # by PFT
    habit: np.ndarray  # by PFT: evergreen, deciduous or other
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
        """Give the local fields' covariance at one place: (kind, kind, range)."""
        kinds = self.traits * self.basis.pfts
        table = np.zeros((kinds, kinds, len(RANGES_KM)))
        for (level, reach), block in zip(FIELDS, variances.by_component(), strict=False):
            table[:, :, reach] += np.kron(block, self.sharing(level))
        return table

    def weight_prior(self, variances: Variances) -> np.ndarray:
        """Give the prior covariance of the weights."""
        size, traits = self.basis.size, self.traits
        effects = np.zeros((traits, size, traits, size))
        effects[:, 0, :, 0] = _CONSTANT_VARIANCE * np.eye(traits)
        for effect, block in zip(EFFECTS, variances.by_component()[len(FIELDS) :], strict=True):
            rows, columns = self._pairs(*effect)
            effects[:, rows, :, columns] += block
        prior = np.eye(self.weights)
        prior[: traits * size, : traits * size] = effects.reshape(traits * size, -1)
        return prior

    def component_slopes(self, by_table: np.ndarray, by_prior: np.ndarray) -> np.ndarray:
        """Turn derivatives by the table and the prior into those by each component's block."""
        traits, pfts, size = self.traits, self.basis.pfts, self.basis.size
        table = by_table.reshape(traits, pfts, traits, pfts, -1)
        prior = by_prior[: traits * size, : traits * size].reshape(traits, size, traits, size)
        slopes = [
            np.einsum("tpsq,pq->ts", table[..., reach], self.sharing(level))
            for level, reach in FIELDS
        ]
        for effect in EFFECTS:
            rows, columns = self._pairs(*effect)
            slopes.append(prior[:, rows, :, columns].sum(axis=0))
        return np.array(slopes)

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
