"""The seams between an instrument's detectors: overlapping ranges, and steps in level."""

import numpy as np

WIDEST_OVERLAP = 100.0  # nm
MOST_SEAMS = 3
# Where instruments pass from silicon to InGaAs or lead sulphide, and from one InGaAs to the next.
SEAM_RANGES = ((950.0, 1120.0), (1750.0, 1920.0))
SMALLEST_STEP = 0.001
STEP_OVER_NOISE = 8.0
EDGE_BANDS = 4


def ascending_bands(wavelengths: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """Positions of the bands to keep, in ascending order, and the seams where overlaps were cut.

    Where two detectors overlap, each keeps the half nearer its own middle. Sorting instead
    would interleave two levels into a sawtooth.
    """
    positions = np.arange(len(wavelengths))
    if wavelengths[0] > wavelengths[-1]:
        positions = positions[::-1]
    values = wavelengths[positions]
    restarts = np.flatnonzero(np.diff(values) <= 0) + 1
    if (
        len(restarts) > MOST_SEAMS
        or (values[restarts - 1] - values[restarts] > WIDEST_OVERLAP).any()
    ):
        return np.unique(wavelengths, return_index=True)[1], []
    kept = np.ones(len(values), dtype=bool)
    seams = (values[restarts - 1] + values[restarts]) / 2
    for restart, seam in zip(restarts, seams, strict=True):
        kept[:restart] &= values[:restart] <= seam
        kept[restart:] &= values[restart:] > seam
    return positions[kept], seams.tolist()


def find_seams(spectra: np.ndarray, wavelengths: np.ndarray) -> list[float]:
    """The last wavelength before each step that most spectra show where detectors change."""
    seams = []
    for low, high in SEAM_RANGES:
        bands = (wavelengths >= low) & (wavelengths <= high)
        window = spectra[:, bands]
        rises = np.diff(window[np.isfinite(window).all(axis=1)], axis=1)
        if not len(rises) or rises.shape[1] < 10:
            continue
        jumps = np.median(np.abs(rises[:, 1:-1] - (rises[:, :-2] + rises[:, 2:]) / 2), axis=0)
        if jumps.max() > max(SMALLEST_STEP, STEP_OVER_NOISE * np.median(jumps)):
            seams.append(float(wavelengths[bands][jumps.argmax() + 1]))
    return seams


def seam_levels(
    spectra: np.ndarray, wavelengths: np.ndarray, seam: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each spectrum's level at a seam, extrapolated by a line from below it and from above."""
    edge = int(np.searchsorted(wavelengths, seam, side="right"))
    middle = wavelengths[edge - 1 : edge + 1].mean()
    below, above = (
        spectra[:, side] @ np.linalg.pinv(np.vander(wavelengths[side] - middle, 2))[1]
        for side in (slice(edge - EDGE_BANDS, edge), slice(edge, edge + EDGE_BANDS))
    )
    return below, above


def is_inside(wavelengths: np.ndarray, seam: float) -> bool:
    """Whether there are enough bands on both sides of a seam to measure its step."""
    edge = np.searchsorted(wavelengths, seam, side="right")
    return bool(EDGE_BANDS <= edge <= len(wavelengths) - EDGE_BANDS)


def remove_steps(
    spectra: np.ndarray, wavelengths: np.ndarray, seams: list[float], quantity: str
) -> np.ndarray:
    """Match the other detectors to the second, which is the most stable.

    A step is a difference in gain: a factor in reflectance, and an offset in absorbance.
    """
    matched = spectra.copy()
    for number, seam in enumerate(sorted(seams)):
        below, above = seam_levels(matched, wavelengths, seam)
        moved = wavelengths > seam if number else wavelengths <= seam
        level, target = (above, below) if number else (below, above)
        if quantity == "absorbance":
            matched[:, moved] += np.nan_to_num(target - level)[:, None]
        else:
            lit = (level > 0) & (target > 0)
            matched[:, moved] *= np.divide(target, level, np.ones(len(lit)), where=lit)[:, None]
    return matched
