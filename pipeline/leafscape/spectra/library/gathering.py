"""Bringing the surveyed spectra to one quantity, one set of wavelengths and one order."""

from collections import Counter
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from leafscape.engine.tasks import load_checkpoint
from leafscape.errors import InputError, RunError
from leafscape.io.packing import unpack
from leafscape.spectra.library.readers.columns import stack
from leafscape.spectra.library.readers.scan import MOST_BANDS
from leafscape.spectra.library.survey import Block, Survey
from leafscape.spectra.pretreat.kernels import pretreatments

Key = TypeVar("Key")


@dataclass(frozen=True)
class Gathered:
    """The spectra that the survey put aside, read like a library's."""

    quantity: str
    wavelengths: np.ndarray
    seams: list[float]
    grids: list[np.ndarray]
    blocks: list[tuple[str, int, float]]
    """Each block's location, the number of its grid, and the divisor of its values."""
    block_of_row: np.ndarray
    row_in_block: np.ndarray

    def read(self, rows: np.ndarray) -> np.ndarray:
        """The spectra of these rows, on the library's wavelengths."""
        spectra = np.empty((len(rows), len(self.wavelengths)))
        blocks = self.block_of_row[rows]
        for block in np.unique(blocks):
            url, grid, divisor = self.blocks[block]
            if (packed := load_checkpoint(url)) is None:
                raise RunError("spectra that were put aside are lost; run again with --redo")
            values = unpack(packed)[self.row_in_block[rows[blocks == block]]] / divisor
            spectra[blocks == block] = regrid(values, self.grids[grid], self.wavelengths)
        return spectra


def regrid(spectra: np.ndarray, wavelengths: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Interpolate onto ``targets``, leaving gaps where nothing was measured."""
    if np.array_equal(wavelengths, targets):
        return spectra
    values = pretreatments.resample(spectra, wavelengths, targets)
    values[:, ~pretreatments.covered(wavelengths, targets)] = np.nan
    return values


def spaced_grid(grids: list[np.ndarray], spacing: float) -> np.ndarray:
    """The multiples of ``spacing`` that any of the grids covers."""
    if max(grid[-1] - grid[0] for grid in grids) / spacing > MOST_BANDS:
        raise InputError(f"`spacing` of {spacing:g} nm gives over {MOST_BANDS:,} bands")
    spaced = np.unique(np.concatenate([pretreatments.even_grid(grid, spacing) for grid in grids]))
    if len(spaced) < 2:
        raise InputError(f"`spacing` of {spacing:g} nm is wider than the spectra")
    return spaced


def gather(survey: Survey, spacing: float | None) -> tuple[Gathered, pd.DataFrame]:
    """Return the spectra and their columns in the order of the files; ``survey`` hears the rest."""
    if not survey.blocks:
        reasons = [f"{name}: {reason}" for name, _, reason in survey.left_out]
        more = f"; and {len(reasons) - 5:,} more" if len(reasons) > 5 else ""
        raise InputError(f"no samples. {'; '.join(reasons[:5])}{more}")
    held = _commonest(survey.blocks, [block.quantity for block in survey.blocks])
    other = f"most spectra here are {held} and this is not; give it as a source of its own"
    blocks = _keep(survey, survey.blocks, [b.quantity == held for b in survey.blocks], other)
    keys = [block.wavelengths.tobytes() for block in blocks]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    grids = [np.frombuffer(key) for key in numbers]
    wavelengths = (
        spaced_grid(grids, spacing) if spacing else np.frombuffer(_commonest(blocks, keys))
    )
    if len(grids) > 1 and not spacing:
        moved = sum(len(b.rows) for b in blocks if not np.array_equal(b.wavelengths, wavelengths))
        survey.warnings.append(
            f"The spectra have {len(grids)} sets of wavelengths. {moved:,} were interpolated onto "
            f"the commonest, {wavelengths[0]:g} to {wavelengths[-1]:g} nm; `spacing` gives an "
            f"even grid over every range instead."
        )
    reaching = [bool(pretreatments.covered(b.wavelengths, wavelengths).any()) for b in blocks]
    blocks = _keep(survey, blocks, reaching, "its wavelengths lie outside those of the library")
    sources = pd.factorize(np.concatenate([block.sources for block in blocks]), sort=True)[0]
    order = np.lexsort((np.concatenate([block.positions for block in blocks]), sources))
    seams = {tuple(block.seams) for block in blocks}
    gathered = Gathered(
        held,
        wavelengths,
        # Seams of different instruments say nothing of each other's spectra.
        list(*seams) if len(seams) == 1 else [],
        grids,
        [
            (b.url, numbers[b.wavelengths.tobytes()], 100.0 if b.values == "percent" else 1.0)
            for b in blocks
        ],
        np.repeat(np.arange(len(blocks)), [len(block.rows) for block in blocks])[order],
        np.concatenate([block.rows for block in blocks])[order],
    )
    columns = stack([block.columns for block in blocks])
    return gathered, columns.iloc[order].reset_index(drop=True)


def _commonest(blocks: list[Block], keys: list[Key]) -> Key:
    rows: Counter[Key] = Counter()
    for block, key in zip(blocks, keys, strict=True):
        rows[key] += len(block.rows)
    return rows.most_common(1)[0][0]


def _keep(survey: Survey, blocks: list[Block], kept: list[bool], reason: str) -> list[Block]:
    for block, keep in zip(blocks, kept, strict=True):
        if not keep:
            survey.left_out += [(name, "file", reason) for name in dict.fromkeys(block.sources)]
    return [block for block, keep in zip(blocks, kept, strict=True) if keep]
