"""One pass over a library, to find the bands and rows that a calibration can use."""

from dataclasses import dataclass

import numpy as np

from leafscape.engine.context import Context
from leafscape.spectra.calibration.interface import batches, positions_in, read_on_grid
from leafscape.spectra.library.store import Library

_RAGGED_END = 0.03  # of the range, at each end
_MOST_MISSING = 0.1  # share of spectra that may lack a band before the band is given up


@dataclass(frozen=True)
class Survey:
    """The rows that have gaps, their missing bands as packed bits, and the spectra of some rows."""

    wavelengths: np.ndarray
    gapped: np.ndarray
    missing: np.ndarray
    held: np.ndarray
    spectra: np.ndarray

    def usable(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the bands to use for these rows, and of the rows that have them all.

        A ragged end costs bands, as does a gap that many spectra share. Other gaps cost rows.
        """
        among = np.isin(self.gapped, rows)
        patterns, pattern_of_row, counts = np.unique(
            self.missing[among], axis=0, return_inverse=True, return_counts=True
        )
        missing = np.unpackbits(patterns, axis=1, count=len(self.wavelengths)).astype(bool)
        margin = _RAGGED_END * np.ptp(self.wavelengths)
        low, high = self.wavelengths[0] + margin, self.wavelengths[-1] - margin
        inside = (self.wavelengths > low) & (self.wavelengths < high)
        blank = missing.sum(axis=1) == len(self.wavelengths)
        lacking = np.einsum("p,pb->b", counts * ~blank, missing)
        bands = lacking <= _MOST_MISSING * (len(rows) - counts[blank].sum())
        lost = blank | missing[:, bands & inside].any(axis=1)
        bands &= ~missing[~lost].any(axis=0)
        return bands, ~np.isin(rows, self.gapped[among][lost[pattern_of_row.ravel()]])


def survey_library(
    ctx: Context, library: Library, wavelengths: np.ndarray, rows: np.ndarray, held: np.ndarray
) -> Survey:
    """Look for gaps in ``rows``, and fetch the spectra of those of them that are ``held``."""
    shared = {"library": library, "wavelengths": wavelengths, "rows": rows, "held": held}
    parts = ctx.map(_survey, batches(library, rows), "reading spectra", "batches", shared)
    gapped, missing, spectra = map(np.concatenate, zip(*(c for p in parts for c in p), strict=True))
    return Survey(wavelengths, gapped, missing, held, spectra)


def _survey(
    chunks: list[slice],
    library: Library,
    wavelengths: np.ndarray,
    rows: np.ndarray,
    held: np.ndarray,
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    found = []
    for chunk in chunks:
        spectra = read_on_grid(library, chunk, wavelengths)
        own = rows[positions_in(rows, chunk)] - chunk.start
        gapped = own[np.isnan(spectra.sum(axis=1)[own])]
        missing = np.packbits(np.isnan(spectra[gapped]), axis=1)
        wanted = held[positions_in(held, chunk)] - chunk.start
        found.append((gapped + chunk.start, missing, spectra[wanted]))
    return found
