"""The loops of a nested search, and the fits that they share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from leafscape.spectra.validation.kernels.folds import Folds, codes
from leafscape.stats.folds import deal_groups

FEWEST_INNER_GROUPS = 3
_FINER_FOLDS = 5

HeldOutFits = Callable[[list[np.ndarray]], Sequence[np.ndarray]]
"""Predicts each set of rows without it: (rows, settings) per set."""


@dataclass(frozen=True)
class Loop:
    """One outer fold. ``inner`` is each training row's inner fold, and -1 for the rows tested."""

    inner: np.ndarray

    @property
    def training(self) -> np.ndarray:
        """Marks the rows that choices may be made from."""
        return self.inner >= 0


def nested_loops(folds: Folds, finer: Sequence[np.ndarray], rng: np.random.Generator) -> list[Loop]:
    """A loop for each outer fold, and a last one that tests nothing and tunes the final model.

    Inner folds are the other outer folds. Two groups would train on one each, which favours far
    too stiff a model; then the first of the ``finer`` groupings that has enough units is dealt.
    """
    loops = []
    for fold in range(folds.count + 1):
        training = folds.outer != fold
        inner = np.full(len(training), -1)
        inner[training] = codes(folds.outer[training])
        if inner.max() + 1 < FEWEST_INNER_GROUPS:
            enough = (u for u in finer if len(np.unique(u[training])) >= _FINER_FOLDS)
            inner[training] = deal_groups(next(enough, finer[-1])[training], _FINER_FOLDS, rng)
        loops.append(Loop(inner))
    return loops


def predict_loops(loops: Sequence[Loop], fits: HeldOutFits) -> np.ndarray:
    """Every loop's prediction of every row, (loops, rows, settings), making each fit once.

    A tested row is predicted from the loop's training rows, and a training row from those of the
    loop's other inner folds.
    """
    places: dict[bytes, int] = {}
    held_out: list[np.ndarray] = []
    uses = []
    for position, loop in enumerate(loops):
        for fold in np.unique(loop.inner):
            rows = np.flatnonzero((loop.inner == fold) | (loop.inner < 0))
            if rows.tobytes() not in places:
                places[rows.tobytes()] = len(held_out)
                held_out.append(rows)
            uses.append((position, places[rows.tobytes()], loop.inner[rows] == fold))
    fitted = fits(held_out)
    predictions = np.empty((len(loops), len(loops[0].inner), fitted[0].shape[1]))
    for position, place, wanted in uses:
        predictions[position, held_out[place][wanted]] = fitted[place][wanted]
    return predictions
