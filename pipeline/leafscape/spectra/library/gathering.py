"""Bringing the surveyed spectra to one quantity, one set of wavelengths and one order."""

from collections import Counter
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from leafscape.engine.tasks import load_checkpoint
from leafscape.errors import InputError, RunError
from leafscape.io.packing import unpack
from leafscape.spectra.library.columns import stack
from leafscape.spectra.library.readers.scan import MOST_BANDS
from leafscape.spectra.library.settings import LibrarySettings
from leafscape.spectra.library.store import Library
from leafscape.spectra.library.survey import Block, Survey
from leafscape.spectra.pretreat.kernels import detectors, pretreatments

Key = TypeVar("Key")
SEAM_SPECTRA = 300


@dataclass(frozen=True)
class Scans:
    """The single scans of the survey's blocks, read as the library is to hold them."""

    quantity: str
    wavelengths: np.ndarray
    grids: list[tuple[np.ndarray, list[float]]]
    """Each instrument's wavelengths, and the seams whose steps are to be removed."""
    blocks: list[tuple[np.ndarray | Library | str, int, float]]
    """Each block's spectra, the number of its grid, and the divisor of its values."""
    block_of_row: np.ndarray
    row_in_block: np.ndarray
    seams: list[float]
    """Where the detectors of the commonest instrument meet."""

    def read(self, rows: np.ndarray) -> np.ndarray:
        """The spectra of these rows, on the library's wavelengths."""
        spectra = np.empty((len(rows), len(self.wavelengths)))
        blocks = self.block_of_row[rows]
        for block in np.unique(blocks):
            held, grid, divisor = self.blocks[block]
            wavelengths, seams = self.grids[grid]
            values = _load(held, self.row_in_block[rows[blocks == block]]) / divisor
            if seams:  # before interpolation, which would spread a step over several bands
                values = detectors.remove_steps(values, wavelengths, seams, self.quantity)
            spectra[blocks == block] = regrid(values, wavelengths, self.wavelengths)
        return spectra


def _load(held: np.ndarray | Library | str, rows: np.ndarray) -> np.ndarray:
    if isinstance(held, Library):
        return held.read(rows)
    if not isinstance(held, str):
        return held[rows]
    if (packed := load_checkpoint(held)) is None:
        raise RunError("spectra that were put aside are lost; run again with --redo")
    return unpack(packed)[rows]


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


def gather(survey: Survey, settings: LibrarySettings) -> tuple[Scans, pd.DataFrame]:
    """Return the spectra and their columns in the order of the files; ``survey`` hears the rest."""
    if not survey.blocks:
        reasons = [f"{name}: {reason}" for name, _, reason in survey.left_out]
        more = f"; and {len(reasons) - 5:,} more" if len(reasons) > 5 else ""
        raise InputError(f"no samples. {'; '.join(reasons[:5])}{more}")
    held = _commonest(survey.blocks, [block.quantity for block in survey.blocks])
    other = f"most spectra here are {held} and this is not; give it as a source of its own"
    blocks = _keep(survey, survey.blocks, [b.quantity == held for b in survey.blocks], other)
    keys = [block.wavelengths.tobytes() for block in blocks]
    grids, spacing = [np.frombuffer(key) for key in dict.fromkeys(keys)], settings.spacing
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
    if outside := [seam for seam in settings.seams if not detectors.is_inside(wavelengths, seam)]:
        raise InputError(f"`seams`: {outside[0]:g} nm is not well inside the spectra's range")
    # Seams of different instruments say nothing of each other's spectra.
    kinds = [(block.wavelengths.tobytes(), *block.seams) for block in blocks]
    instruments: dict[tuple, list[Block]] = {_commonest(blocks, kinds): []}
    for block, kind in zip(blocks, kinds, strict=True):
        instruments.setdefault(kind, []).append(block)
    seams = [
        _seams(own, settings, survey) if settings.correct_steps or not number else []
        for number, own in enumerate(instruments.values())
    ]
    if settings.correct_steps and not any(seams):
        survey.warnings.append("No step was found to correct; `seams` names them.")
    numbers = {kind: number for number, kind in enumerate(instruments)}
    scans = Scans(
        held,
        wavelengths,
        [
            (own[0].wavelengths, found if settings.correct_steps else [])
            for own, found in zip(instruments.values(), seams, strict=True)
        ],
        [(b.spectra, numbers[kind], b.divisor) for b, kind in zip(blocks, kinds, strict=True)],
        np.repeat(np.arange(len(blocks)), [len(block.rows) for block in blocks])[order],
        np.concatenate([block.rows for block in blocks])[order],
        next(filter(None, seams), []),
    )
    columns = stack([block.columns for block in blocks])
    return scans, columns.iloc[order].reset_index(drop=True)


def _seams(blocks: list[Block], settings: LibrarySettings, survey: Survey) -> list[float]:
    """The measurable seams of one instrument's blocks. The survey is told what is done there."""
    wavelengths = blocks[0].wavelengths
    first: list[np.ndarray] = []
    for block in blocks:
        if (room := SEAM_SPECTRA - sum(map(len, first))) > 0:
            first.append(_load(block.spectra, block.rows[:room]) / block.divisor)
    seen = detectors.find_seams(np.concatenate(first), wavelengths)
    known = settings.seams or blocks[0].seams or seen
    trusted = settings.seams or list(filter(detectors.is_usual, known))
    seams = detectors.merge_seams(wavelengths, trusted, [])
    if settings.correct_steps and seams:
        survey.notes.append(f"Steps were removed after {_listed(seams)} nm.")
    elif seen and not settings.correct_steps:
        survey.notes.append(
            f"The spectra step after {_listed(seen)} nm, where detectors change. The values are "
            f"kept as measured; `correct_steps` removes the steps."
        )
    steep = [seam for seam in known if detectors.is_inside(wavelengths, seam) and seam not in seams]
    if settings.correct_steps and steep:
        survey.notes.append(
            f"The seam at {_listed(steep)} nm is left as measured: where spectra are steep or "
            f"dark, a step does not tell the detectors' gains."
        )
    return seams


def _listed(seams: list[float]) -> str:
    return " and ".join(f"{seam:g}" for seam in seams)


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
