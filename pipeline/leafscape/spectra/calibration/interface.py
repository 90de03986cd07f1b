"""What a calibration method is given, and what it gives back."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from leafscape.spectra.calibration.kernels.nesting import Folds, codes
from leafscape.spectra.library.store import Library
from leafscape.spectra.pretreat.kernels.pretreatments import (
    convert,
    fill_gaps,
    lost_detail,
    resample,
)

WIDEST_GAP = 20.0  # nm: anything wider could hide an absorption feature
_CHUNKS_PER_TASK = 8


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
    levels: dict[str, np.ndarray]  # group codes of each grouping column
    notes: list[str]
    streamed: bool  # too large for memory
    held: np.ndarray  # the positions whose spectra are at hand: all, some (if streamed) or none
    held_spectra: np.ndarray

    def read(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The spectra of these samples on ``wavelengths``, without gaps."""
        if len(self.held) == len(self.rows):
            return self.held_spectra[positions]
        return read_on_grid(self.library, self.rows[positions], self.wavelengths)

    def typical(self) -> np.ndarray:
        """The mean spectrum; if streamed, that of the samples at hand."""
        return (self.held_spectra if len(self.held) else self.read()).mean(axis=0)

    def in_memory(self) -> "Problem":
        """This problem or, if it is streamed, the same on the random samples that are at hand."""
        if not self.streamed:
            return self
        subset = self.take(self.held, self.held_spectra)
        if subset.folds.count > 1 and subset.folds.cell.max() > 1:
            return subset
        # The subset has missed the small groups, so its folds fall back on samples, or on rows.
        units = subset.samples if subset.samples.max() > 1 else np.arange(len(subset.rows))
        return replace(subset, folds=Folds(units, units % 3, units % 3))

    def take(self, positions: np.ndarray, spectra: np.ndarray) -> "Problem":
        """The same problem on some of its samples, which have these spectra."""
        parts = (self.folds.group, self.folds.outer, self.folds.cell)
        return replace(
            self,
            rows=self.rows[positions],
            observed=self.observed[positions],
            samples=codes(self.samples[positions]),
            folds=Folds(*(codes(part[positions]) for part in parts)),
            group_names=self.group_names[positions],
            levels={name: codes(level[positions]) for name, level in self.levels.items()},
            streamed=False,
            held=np.arange(len(positions)),
            held_spectra=spectra,
        )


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
    library: Library,
    rows: np.ndarray | slice,
    wavelengths: np.ndarray,
    quantity: str | None = None,
    typical: np.ndarray | None = None,
) -> np.ndarray:
    """Read spectra at these wavelengths, closing narrow gaps. Wider gaps stay NaN.

    Interpolation flattens every spectrum's peaks alike, which biases a model. The detail that it
    would take from the spectrum ``typical`` is therefore put back.
    """
    own, spectra, quantity = library.wavelengths, library.read(rows), quantity or library.quantity
    if not spectra.min(initial=1) > 0:
        if library.quantity == "reflectance":
            # Laboratories and instruments write zero where they have no reading.
            spectra[(spectra == 0) | ~(spectra > 0).any(axis=1, keepdims=True)] = np.nan
        spectra = fill_gaps(spectra, own, WIDEST_GAP)
    if not np.array_equal(own, wavelengths):
        spectra = resample(spectra, own, wavelengths)
        if typical is not None:
            typical = convert(typical[None], wavelengths, quantity, library.quantity)[0]
            spectra += lost_detail(typical, wavelengths, own) if np.isfinite(typical).all() else 0
    return convert(spectra, wavelengths, library.quantity, quantity)


def batches(library: Library, rows: np.ndarray | None = None) -> list[list[slice]]:
    """The chunks that hold these rows, bundled into tasks whatever the number of workers."""
    chunks = library.chunks()
    if rows is not None:
        chunks = [chunks[index] for index in np.unique(rows // library.chunk_rows)]
    size = max(1, min(_CHUNKS_PER_TASK, len(chunks) // 8))
    return [chunks[start : start + size] for start in range(0, len(chunks), size)]


def positions_in(rows: np.ndarray, chunk: slice) -> slice:
    """Where the rows of a chunk are among ascending ``rows``."""
    return slice(*np.searchsorted(rows, [chunk.start, chunk.stop]).tolist())
