"""What a calibration method is given, and what it gives back."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leafscape.spectra.library import Library
from leafscape.spectra.numerics.nesting import Folds
from leafscape.spectra.numerics.pretreatments import convert, fill_gaps, resample

WIDEST_GAP = 20.0  # nm: anything wider could hide an absorption feature


@dataclass(frozen=True)
class Problem:
    """One trait to calibrate. Arrays have an entry for each of ``rows``, which ascend."""

    trait: str
    library: Library
    rows: np.ndarray
    observed: np.ndarray
    wavelengths: np.ndarray
    samples: np.ndarray  # replicates share a code
    folds: Folds
    split: str  # the name of the folds in scores.csv
    group_names: np.ndarray
    levels: dict[str, np.ndarray]  # group codes of each grouping column, coarsest first
    notes: list[str]

    def read(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The spectra of these samples on ``wavelengths``, without gaps."""
        return read_on_grid(self.library, self.rows[positions], self.wavelengths)


@dataclass(frozen=True)
class Predictor:
    """A fitted model. ``state`` nests dicts, lists, text, numbers and arrays, and nothing else.

    It reads spectra within ``span`` (nm), and the library's ``columns``.
    """

    kind: str
    state: dict[str, Any]
    span: tuple[float, float]
    columns: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Calibrated:
    """A method's answer to a problem.

    ``out_of_fold`` has each sample's prediction by a model that never saw its outer fold, and
    ``rivals`` the same for other models that scores.csv should list.
    """

    model: str
    out_of_fold: np.ndarray
    predictor: Predictor
    rivals: dict[str, np.ndarray] = field(default_factory=dict)


def read_on_grid(
    library: Library, rows: np.ndarray | slice, wavelengths: np.ndarray, quantity: str | None = None
) -> np.ndarray:
    """Read spectra at these wavelengths, closing narrow gaps. Wider gaps stay NaN."""
    own = library.wavelengths
    spectra = fill_gaps(library.read(rows), own, WIDEST_GAP)
    if not np.array_equal(own, wavelengths):
        spectra = resample(spectra, own, wavelengths)
    return convert(spectra, wavelengths, library.quantity, quantity or library.quantity)
