"""The sets of descriptors that classes are predicted from."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from leafscape.shapes.descriptors.kernels import margin
from leafscape.shapes.descriptors.kernels.fourier import log_amplitudes
from leafscape.shapes.descriptors.store import TRADITIONAL

SETS = {
    "traditional": ("traditional",),
    "elliptic_fourier": ("fourier",),
    "persistent_homology": ("scores",),
    "combined": ("scores", "traditional"),
    "all": ("scores", "traditional", "amplitudes", "margin"),
}
LEADING_SCORES = 10
"""How many components ``leaves.csv`` has."""
# Plain LDA needs this many leaves a descriptor, beyond one a class. With fewer, a ridge worth
# this many leaves keeps the scatter from being singular or nearly so.
_LEAVES_A_DESCRIPTOR = 1.5
_RIDGE_LEAVES = 3.0


@dataclass(frozen=True)
class Features:
    """Blocks of descriptors, with a row a leaf."""

    scores: np.ndarray
    traditional: np.ndarray
    fourier: np.ndarray
    amplitudes: np.ndarray
    margin: np.ndarray

    @classmethod
    def read(cls, shapes: xr.Dataset, scores: np.ndarray, rows: np.ndarray) -> "Features":
        """The descriptors of these rows of a shapes store, given the scores of all its rows."""
        traditional = np.column_stack([shapes[name].to_numpy()[rows] for name in TRADITIONAL])
        harmonics = shapes["elliptic_fourier"].to_numpy()[rows]
        # Normalising fixes the first harmonic's a, b and c.
        fourier, amplitudes = harmonics.reshape(len(rows), -1)[:, 3:], log_amplitudes(harmonics)
        margins = shapes["margin"].to_numpy()[rows]
        return cls(scores[rows], traditional.astype(np.float32), fourier, amplitudes, margins)

    def of_rows(self, rows: np.ndarray) -> "Features":
        """Some of the leaves."""
        return Features(*(block[rows] for block in vars(self).values()))

    def with_scores(self, scores: np.ndarray) -> "Features":
        """The same leaves in another morphospace."""
        return replace(self, scores=scores)

    def matrix(self, name: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """One set of descriptors."""
        return np.column_stack([getattr(self, block)[rows] for block in SETS[name]])

    def ridge(self, name: str, matrix: np.ndarray, classes: int) -> np.ndarray:
        """What to add to the diagonal of the within-class scatter of some rows of a set."""
        if len(matrix) - classes >= _LEAVES_A_DESCRIPTOR * matrix.shape[1]:
            return np.zeros(matrix.shape[1])
        variances = matrix.var(axis=0, dtype=float)
        if "scores" in SETS[name]:
            # Scores share a unit, so the minor components are shrunk the most.
            variances[: self.scores.shape[1]] = variances[: self.scores.shape[1]].mean()
        return _RIDGE_LEAVES * variances


def feature_names(name: str, components: int, harmonics: int) -> list[str]:
    """The columns of one set of descriptors."""
    orders = range(1, harmonics + 1)
    blocks = {
        "scores": [f"pc{number}" for number in range(1, components + 1)],
        "traditional": list(TRADITIONAL),
        "fourier": [f"{letter}{order}" for order in orders for letter in "abcd"][3:],
        "amplitudes": [f"{way}{order}" for way in ("forward", "backward") for order in orders],
        "margin": list(margin.NAMES),
    }
    return [column for block in SETS[name] for column in blocks[block]]


def score_columns(scores: np.ndarray) -> dict[str, np.ndarray]:
    """The leading scores as columns of ``leaves.csv``."""
    return {f"pc{number}": column for number, column in enumerate(scores.T[:LEADING_SCORES], 1)}
