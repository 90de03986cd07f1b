"""Telling reflectance, percent and absorbance apart by what the spectra show.

Pigments and water absorb at known wavelengths. Those bands are dips in reflectance and peaks in
absorbance, in fresh leaves, dry powder and soil alike. The level then tells percent from fraction.
"""

import numpy as np

from leafscape.errors import InputError

# An absorbing band and a nearby window that absorbs less, in nm.
FEATURES = (
    ((440, 490), (540, 570)),  # carotenoids, chlorophyll, iron oxides
    ((660, 685), (750, 850)),  # chlorophyll
    ((1430, 1480), (1260, 1320)),  # O-H
    ((1910, 1960), (1640, 1860)),  # water
    ((2440, 2500), (2180, 2250)),  # O-H and C-H combinations
)
FAINTEST_CONTRAST = 0.03
HIGHEST_FRACTION = 1.5
HIGHEST_ABSORBANCE = 4.0
HIGHEST_PERCENT = 150.0
MOST_DISSENT = 0.1
LEVEL, FLOOR, SHAPE = range(3)
WHITE = "a white reference, not a sample: its reflectance is flat and near 1"
ASK = "Set `values` to reflectance (a fraction), percent or absorbance (log 1/R)"


def evidence(spectra: np.ndarray, wavelengths: np.ndarray) -> np.ndarray:
    """For each spectrum: its upper quartile (LEVEL), its lower quartile (FLOOR), and its SHAPE.

    SHAPE is -1 where absorbing bands are dips, +1 where they are peaks, and 0 where they are out
    of range, faint or at odds. Quartiles ignore the noise of the ends and of water vapour.
    """
    ordered = np.sort(spectra, axis=1)
    last = np.maximum(np.isfinite(spectra).sum(axis=1) - 1, 0)
    rows = np.arange(len(spectra))
    contrasts = [np.zeros(len(spectra))]
    with np.errstate(invalid="ignore", divide="ignore"):
        for windows in FEATURES:
            parts = (
                spectra[:, (wavelengths >= low) & (wavelengths <= high)] for low, high in windows
            )
            band, beside = (np.nansum(p, axis=1) / np.isfinite(p).sum(axis=1) for p in parts)
            # A stretch that was blanked with zeros is no evidence.
            contrast = (band - beside) / (band + beside)
            contrasts.append(np.where((band > 0) & (beside > 0), contrast, 0.0))
    total, strength = np.sum(contrasts, axis=0), np.abs(contrasts).sum(axis=0)
    clear = np.abs(total) >= np.maximum(FAINTEST_CONTRAST, strength / 2)
    level, floor = ordered[rows, last - last // 4], ordered[rows, last // 4]
    return np.column_stack([level, floor, np.sign(total) * clear])


def is_white(signs: np.ndarray, values: str) -> np.ndarray:
    """Mark white references: spectra that are flat, at a reflectance near 1."""
    quartiles = signs[:, [LEVEL, FLOOR]]
    if values == "absorbance":
        quartiles = 10.0 ** -np.clip(quartiles, -1, 1)
    fraction = quartiles / (100 if values == "percent" else 1)
    return (np.abs(fraction - 1) < 0.08).all(axis=1) & (np.ptp(fraction, axis=1) < 0.03)


def dissents(signs: np.ndarray, values: str) -> np.ndarray:
    """Mark the spectra whose bands point the other way than ``values`` would have them."""
    return signs[:, SHAPE] == (-1 if values == "absorbance" else 1)


def settle(signs: np.ndarray, given: str | None, heading: str | None = None) -> tuple[str, str]:
    """Decide between reflectance, percent and absorbance; return the choice and its ground.

    ``given`` is the user's choice, and ``heading`` what the column headings claim.
    """
    level = float(np.median(signs[:, LEVEL]))
    typical = f"values are typically up to {level:.3g}"
    if level > HIGHEST_PERCENT:
        raise InputError(
            f"{typical}, too high for reflectance in percent. Radiance and raw counts are not "
            f"samples; divide scaled reflectance by its factor"
        )
    if given:
        possible = {
            "reflectance": level <= HIGHEST_FRACTION,
            "percent": level > 1,
            "absorbance": level <= 2 * HIGHEST_ABSORBANCE,
        }
        if not possible[given]:
            raise InputError(f"`values` is {given}, but {typical}. {ASK}, or leave it unset")
        return given, "the setting `values` says so"
    if heading not in (None, "reflectance", "absorbance"):
        raise InputError(f"its headings say {heading}, not reflectance. If they are wrong: {ASK}")
    if np.median(signs[:, FLOOR]) < -0.05 * level:
        raise InputError(
            f"over a quarter of the values are negative, as after SNV or a derivative. Give the "
            f"spectra as measured. Or: {ASK}"
        )
    shape = _common_shape(signs[:, SHAPE])
    ground = f"the bands of pigments and water are {'peaks' if shape == 1 else 'dips'}"
    if not shape and heading:
        shape, ground = 1 if heading == "absorbance" else -1, "the column headings say so"
    if shape == 1 and level <= HIGHEST_ABSORBANCE:
        return "absorbance", ground
    if shape == -1:
        return "percent" if level > HIGHEST_FRACTION else "reflectance", f"{ground}, and {typical}"
    if not shape and level > HIGHEST_ABSORBANCE:
        return "percent", f"{typical}, too high for anything else"
    raise InputError(
        f"cannot tell whether the values are reflectance or absorbance: {typical}, and the "
        f"bands of pigments and water do not settle it. {ASK}"
    )


def _common_shape(shapes: np.ndarray) -> int:
    peaks, dips = int((shapes > 0).sum()), int((shapes < 0).sum())
    if min(peaks, dips) > max(1, MOST_DISSENT * len(shapes)):
        raise InputError(
            f"{dips} spectra look like reflectance and {peaks} like absorbance. Put each kind in "
            f"a table of its own. If they are of one kind: {ASK}"
        )
    return int(np.sign(peaks - dips)) if 2 * max(peaks, dips) >= len(shapes) else 0


def on_other_scale(signs: np.ndarray, values: str) -> np.ndarray:
    """Mark the rows of a reflectance table that are fractions among percent, or the reverse."""
    level, dips = signs[:, LEVEL], signs[:, SHAPE] < 0
    if values == "percent":
        return dips & (level < 1) & (level < np.median(level) / 20)
    return dips & (level > HIGHEST_ABSORBANCE) & (values == "reflectance")
