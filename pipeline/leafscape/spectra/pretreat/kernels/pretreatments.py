"""Pretreatments of spectra. Rows are spectra, wavelengths ascend and are in nm."""

from functools import lru_cache

import numpy as np

_TOLERANCE = 1e-6  # nm
_BANDS_PER_PRODUCT = 64


def crop(
    spectra: np.ndarray, wavelengths: np.ndarray, low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the bands from ``low`` to ``high``, both included."""
    bands = bands_between(wavelengths, low, high)
    return spectra[:, bands], wavelengths[bands]


def bands_between(wavelengths: np.ndarray, low: float, high: float) -> slice:
    """The positions of the bands from ``low`` to ``high``, both included."""
    start, stop = np.searchsorted(wavelengths, [low - _TOLERANCE, high + _TOLERANCE])
    return slice(int(start), int(stop))


def breaks(wavelengths: np.ndarray) -> np.ndarray:
    """Mark each step between bands that jumps a removed stretch, such as a water band."""
    steps = np.diff(wavelengths)
    return steps > max(20.0, 5 * float(np.median(steps))) if len(steps) else steps > 0


def covered(wavelengths: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Mark the targets that can be interpolated: inside the range, and in no removed stretch."""
    left = np.searchsorted(wavelengths, targets + _TOLERANCE) - 1
    on_a_band = np.abs(wavelengths[left] - targets) <= _TOLERANCE
    return on_a_band | ~np.append(breaks(wavelengths), True)[left]


def even_grid(wavelengths: np.ndarray, step: float) -> np.ndarray:
    """The multiples of ``step`` that the wavelengths cover."""
    multiples = np.arange(np.floor(wavelengths[0] / step), np.ceil(wavelengths[-1] / step) + 1)
    return multiples[covered(wavelengths, multiples * step)] * step


def resample(spectra: np.ndarray, wavelengths: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Interpolate linearly. Targets beyond either end take the value at that end."""
    position = np.interp(targets, wavelengths, np.arange(len(wavelengths)))
    left = np.floor(position + _TOLERANCE).astype(np.int64)
    share = position - left
    between = share > _TOLERANCE
    values = np.take(spectra, left, axis=1).astype(float, copy=False)
    if between.any():
        values += (np.take(spectra, left + between, axis=1) - values) * share
    return values


def lost_detail(typical: np.ndarray, targets: np.ndarray, wavelengths: np.ndarray) -> np.ndarray:
    """What a spectrum on ``targets`` loses if it is read at ``wavelengths`` and resampled."""
    from scipy.interpolate import CubicSpline

    read = CubicSpline(targets, typical)(wavelengths)
    read[~covered(targets, wavelengths)] = np.nan
    lost = np.nan_to_num(typical - resample(read[None], wavelengths, targets)[0])
    return np.where(np.isin(targets, wavelengths), 0.0, lost)


def fill_gaps(spectra: np.ndarray, wavelengths: np.ndarray, widest: float = np.inf) -> np.ndarray:
    """Interpolate across missing values, where the gap is no wider than ``widest`` nm."""
    missing = ~np.isfinite(spectra)
    rows = np.flatnonzero(missing.any(axis=1) & ~missing.all(axis=1))
    filled = spectra.copy() if len(rows) else spectra
    for row in rows:
        known, gaps = wavelengths[~missing[row]], wavelengths[missing[row]]
        edges = np.concatenate([wavelengths[:1], known, wavelengths[-1:]])
        width = np.diff(edges)[np.searchsorted(known, gaps)]
        values = np.interp(gaps, known, spectra[row, ~missing[row]])
        filled[row, missing[row]] = np.where(width <= widest, values, np.nan)
    return filled


def to_absorbance(reflectance: np.ndarray, wavelengths: np.ndarray) -> np.ndarray:
    """log10(1/R). A reading of zero or less has no logarithm, and takes its neighbours' value."""
    from leafscape.stats.elementary import log

    absorbance = log(reflectance)
    absorbance *= -1 / np.log(10)
    if (dark := reflectance <= 0).any():
        absorbance = np.where(dark, fill_gaps(absorbance, wavelengths), absorbance)
    return absorbance


def to_reflectance(absorbance: np.ndarray) -> np.ndarray:
    """Undo log10(1/R)."""
    return 10.0**-absorbance


def convert(spectra: np.ndarray, wavelengths: np.ndarray, given: str, wanted: str) -> np.ndarray:
    """Turn ``"reflectance"`` into ``"absorbance"`` or back; equal quantities are left alone."""
    if given == wanted:
        return spectra
    if wanted == "absorbance":
        return to_absorbance(spectra, wavelengths)
    return to_reflectance(spectra)


def savitzky_golay(
    spectra: np.ndarray,
    wavelengths: np.ndarray,
    window: float,
    order: int = 2,
    derivative: int = 0,
    step: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Smooth or differentiate by local polynomials over ``window`` nm, on any grid.

    Bands whose window passes an end or a removed stretch are dropped. As in SciPy and prospectr,
    derivatives are per band (the median step), not per nm. With ``step`` the result is resampled
    to its multiples, and only the bands which that needs are filtered.
    """
    grid = np.asarray(wavelengths, dtype=float)
    centres, targets, blocks = _filter_blocks(
        grid.tobytes(), float(window), order, derivative, step
    )
    missing = np.isnan(spectra)
    has_gaps = missing.any()
    values = np.where(missing, 0.0, spectra) if has_gaps else spectra
    filtered = np.empty((len(spectra), len(centres)))
    for inputs, outputs, weights in blocks:
        np.matmul(values[:, inputs], weights, out=filtered[:, outputs])
        if has_gaps:
            filtered[:, outputs][missing[:, inputs] @ np.abs(weights) > 0] = np.nan
    if not np.array_equal(targets, grid[centres]):
        filtered = resample(filtered, grid[centres], targets)
    return filtered, targets.copy()


@lru_cache(maxsize=64)
def _filter_blocks(
    grid: bytes, window: float, order: int, derivative: int, spacing: float | None
) -> tuple[np.ndarray, np.ndarray, list[tuple[slice, slice, np.ndarray]]]:
    """Cut the filter's banded matrix into small dense blocks, which BLAS applies quickly."""
    wavelengths = np.frombuffer(grid)
    if len(wavelengths) < 3:
        return np.empty(0, dtype=np.int64), np.empty(0), []
    bands = np.arange(len(wavelengths))
    reach = np.floor(window / 2 / np.gradient(wavelengths) + _TOLERANCE).astype(np.int64)
    reach = np.maximum(reach, max(1, (order + 1) // 2))
    stretch = np.concatenate([[0], np.cumsum(breaks(wavelengths))])
    first, last = np.searchsorted(stretch, stretch), np.searchsorted(stretch, stretch, "right") - 1
    centres = bands[(bands - reach >= first) & (bands + reach <= last)]
    targets, size = wavelengths[centres], _BANDS_PER_PRODUCT
    if spacing and len(centres) > 1:
        targets = even_grid(targets, spacing)
        places = np.interp(targets, wavelengths[centres], np.arange(len(centres)))
        needed = np.union1d(np.floor(places + _TOLERANCE), np.ceil(places - _TOLERANCE)).astype(int)
        centres, size = centres[needed], max(16, size * len(needed) // len(centres))
    step = np.median(np.diff(wavelengths))
    factorial = np.prod(np.arange(1, derivative + 1))
    blocks, known = [], {}
    for start in range(0, len(centres), size):
        outputs = slice(start, start + size)
        middle, side = centres[outputs], reach[centres[outputs]]
        inputs = slice(int((middle - side).min()), int((middle + side).max()) + 1)
        inside = np.abs(bands[inputs] - middle[:, None]) <= side[:, None]
        offsets = (wavelengths[inputs] - wavelengths[middle, None]) / (step * side[:, None])
        # On an even grid nearly all blocks are the same.
        if (key := (offsets.tobytes(), side.tobytes())) not in known:
            powers = offsets[:, :, None] ** np.arange(order + 1) * inside[:, :, None]
            weights = np.linalg.pinv(powers)[:, derivative] * inside
            known[key] = (weights * factorial / side[:, None] ** derivative).T
        blocks.append((inputs, outputs, known[key]))
    return centres, targets, blocks


def snv(spectra: np.ndarray) -> np.ndarray:
    """Standard normal variate: centre each spectrum and divide by its sample standard deviation."""
    centred = spectra - spectra.mean(axis=1, keepdims=True)
    spread = np.sqrt(np.einsum("ij,ij->i", centred, centred) / (spectra.shape[1] - 1))
    # A flat spectrum stays flat: its rounding errors are not blown up into a signal.
    centred /= np.where(spread < 1e-13, 1.0, spread)[:, None]
    return centred


def msc(spectra: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Multiplicative scatter correction: undo each spectrum's offset and slope on ``reference``."""
    shape = reference - reference.mean()
    centred = spectra - spectra.mean(axis=1, keepdims=True)
    slope = centred @ shape / (shape @ shape)
    return centred / np.where(np.abs(slope) < 1e-13, 1.0, slope)[:, None] + reference.mean()


def remove_continuum(
    spectra: np.ndarray, wavelengths: np.ndarray, quantity: str = "reflectance"
) -> np.ndarray:
    """Divide by the upper convex hull; absorbance A gives hull(1/A) * A - 1, as in prospectr."""
    from leafscape.spectra.pretreat.kernels.hull import upper_hulls

    values = np.maximum(spectra, 1e-6, dtype=float)
    if quantity == "absorbance":
        values = 1 / values
    ratio = values / upper_hulls(np.ascontiguousarray(values), np.array(wavelengths, dtype=float))
    return 1 / ratio - 1 if quantity == "absorbance" else ratio
