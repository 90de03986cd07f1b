"""The seams between an instrument's detectors: overlapping ranges, and steps in level."""

from collections.abc import Sequence

import numpy as np

WIDEST_OVERLAP = 100.0  # nm
MOST_SEAMS = 3
# Where instruments pass from silicon to InGaAs or lead sulphide, and from one InGaAs to the next.
SEAM_RANGES = ((950.0, 1120.0), (1750.0, 1850.0))
WATER_BAND = (1850.0, 2000.0)
"""Here spectra are dark and steep, so a jump shows the detectors' resolutions, not their gains."""
STABLE = 1500.0
SMALLEST_STEP = 0.001
STEP_OVER_NOISE = 6.0
EDGE_BANDS, EDGE_WIDTH = 4, 10.0  # a level is fitted to at least so many bands, and so many nm
_NOISE_BANDS = 6
_SHARPNESS = 0.75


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
    """The last wavelength before each step that most spectra show where detectors change.

    A step stands out from the bands on both sides of it, which noise and curvature do not.
    """
    seams, reach = [], _NOISE_BANDS + 1
    for low, high in SEAM_RANGES:
        first, last = np.searchsorted(wavelengths, [low, high + 1e-6])
        bands = slice(max(first - reach - 1, 0), last + reach + 2)
        window, grid = spectra[:, bands], wavelengths[bands]
        window, widths = window[np.isfinite(window).all(axis=1)], np.diff(grid)
        if not len(window) or len(grid) < 2 * reach + 4:
            continue
        slopes = np.diff(window, axis=1) / widths
        jumps, wider = (
            np.median(
                np.abs(slopes[:, k:-k] - (slopes[:, : -2 * k] + slopes[:, 2 * k :]) / 2), axis=0
            )
            * widths[k:-k]
            for k in (1, 2)
        )
        # A step also disturbs the jump on each side of it, so those two are passed over.
        around = np.lib.stride_tricks.sliding_window_view(jumps, 2 * reach + 1)
        sides = around[:, :_NOISE_BANDS], around[:, -_NOISE_BANDS:]
        noise = np.maximum(*(np.median(side, axis=1) for side in sides))
        steps = around[:, reach]
        steps = steps * (steps > np.maximum(SMALLEST_STEP, STEP_OVER_NOISE * noise))
        # A steep flank stands out more from farther bands, and a step just as much.
        steps *= steps > _SHARPNESS * wider[reach - 1 : 1 - reach]
        if steps.any():
            seams.append(float(grid[steps.argmax() + reach + 1]))
    return [seam for seam in seams if is_measurable(wavelengths, seam)]


def is_inside(wavelengths: np.ndarray, seam: float) -> bool:
    """Whether there are enough bands on both sides of a seam to measure its step."""
    edge = np.searchsorted(wavelengths, seam, side="right")
    return bool(EDGE_BANDS <= edge <= len(wavelengths) - EDGE_BANDS)


def is_measurable(wavelengths: np.ndarray, seam: float) -> bool:
    """Whether the step at a seam tells the ratio of the two detectors' gains."""
    return is_inside(wavelengths, seam) and not WATER_BAND[0] < seam < WATER_BAND[1]


def is_usual(seam: float) -> bool:
    """Whether a seam lies where leaves are smooth and instruments change detector."""
    return any(low <= seam <= high for low, high in SEAM_RANGES)


def merge_seams(
    wavelengths: np.ndarray, own: Sequence[float], others: Sequence[float]
) -> list[float]:
    """Measurable seams: the scans' own, and of the others those that are far from all of them."""
    added = [seam for seam in others if all(abs(seam - known) > 200 for known in own)]
    return sorted(float(seam) for seam in (*own, *added) if is_measurable(wavelengths, seam))


def remove_steps(
    spectra: np.ndarray, wavelengths: np.ndarray, seams: Sequence[float], quantity: str
) -> np.ndarray:
    """Match the other detectors to the one that reads 1,500 nm, which is the most stable.

    A step is a difference in gain: a factor in reflectance, and an offset in absorbance. Doing
    this twice changes nothing more, and seams that are not measurable are left alone.
    """
    matched = np.array(spectra, dtype=float)
    # From the stable detector outwards, so that each is matched to one that is right already.
    for seam in sorted(seams, key=lambda seam: abs(seam - STABLE)):
        if not is_measurable(wavelengths, seam):
            continue
        near, contrast, shape = _step_at(wavelengths, seam, moves_below=seam < STABLE)
        levels = matched[:, near]
        if quantity != "absorbance":
            levels = np.log(np.where(levels > 0, levels, np.nan))
        change = np.outer(np.nan_to_num(levels @ contrast / -(shape[near] @ contrast)), shape)
        matched = matched + change if quantity == "absorbance" else matched * np.exp(change)
    return matched


def _step_at(
    wavelengths: np.ndarray, seam: float, moves_below: bool
) -> tuple[slice, np.ndarray, np.ndarray]:
    """The bands near a seam, their weights in its step, and each band's share of the correction.

    The step is the difference between two lines, fitted below and above, where they meet.
    """
    edge = int(np.searchsorted(wavelengths, seam, side="right"))
    middle = wavelengths[edge - 1 : edge + 1].mean()
    first, last = np.searchsorted(wavelengths, [middle - EDGE_WIDTH, middle + EDGE_WIDTH])
    first, last = min(first, edge - EDGE_BANDS), max(last, edge + EDGE_BANDS)
    sides = wavelengths[first:edge], wavelengths[edge:last]
    below, above = (np.linalg.pinv(np.vander(side - middle, 2))[1] for side in sides)
    shape = ((np.arange(len(wavelengths)) < edge) == moves_below).astype(float)
    if moves_below and np.diff(sides[1]).mean() > 2 * np.diff(sides[0]).mean():
        # On its own unequal bands, a silicon array errs most at its end. SVC's software too lets
        # the correction fade to nothing at the shortest wavelength.
        shape *= (wavelengths - wavelengths[0]) / (middle - wavelengths[0])
    return slice(first, last), np.concatenate([-below, above]), shape
