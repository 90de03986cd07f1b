"""Chains of pretreatments, written as text: ``absorbance + crop 1102 2498 + savgol 14 2 1``."""

from dataclasses import dataclass, replace

import numpy as np

from leafscape.errors import InputError
from leafscape.spectra.pretreat.kernels import pretreatments

NAMED = {"none": "", "au": "absorbance + crop 1102 2498 + savgol 14 2 1 + snv"}
FORMS = {
    "absorbance": "",
    "reflectance": "",
    "crop": "FROM_NM TO_NM",
    "resample": "STEP_NM",
    "savgol": "WINDOW_NM ORDER DERIVATIVE",
    "snv": "",
    "msc": "",
    "continuum": "",
}
_QUANTITIES = ("absorbance", "reflectance")
_CACHED_VALUES = 300_000  # treated at once, so that each step finds them in the cache
_FEWEST_BANDS = 2

Step = tuple[str, tuple[float, ...]]


@dataclass(frozen=True)
class Treated:
    """Spectra after a recipe, with the reference that ``msc`` used (empty without ``msc``)."""

    spectra: np.ndarray
    wavelengths: np.ndarray
    reference: np.ndarray

    def without_spectra(self) -> "Treated":
        """What a fitted model needs to remember."""
        return Treated(np.empty((0, len(self.wavelengths))), self.wavelengths, self.reference)


def parse(recipe: str) -> list[Step]:
    """Split a recipe into checked steps, each a name and its numbers."""
    parts = [part.strip() for part in recipe.lower().split("+")]
    expanded = "+".join(NAMED.get(part, part) for part in parts)
    steps = [_parse_step(recipe, part.split()) for part in expanded.split("+") if part.strip()]
    names = [name for name, _ in steps]
    if names.count("msc") > 1:
        raise InputError(f"pretreatment {recipe!r}: msc may appear only once")
    for position, name in enumerate(names):
        if name in _QUANTITIES and {"snv", "msc"} & set(names[:position]):
            raise InputError(f"pretreatment {recipe!r}: put {name} before snv and msc")
        if name in (*_QUANTITIES, "continuum") and any(
            earlier == "snv" or (earlier == "savgol" and numbers[2])
            for earlier, numbers in steps[:position]
        ):
            raise InputError(f"pretreatment {recipe!r}: put {name} before snv and derivatives")
    return steps


def _parse_step(recipe: str, words: list[str]) -> Step:
    name = words[0]
    if name not in FORMS:
        known = ", ".join(f"{key} {form}".strip() for key, form in FORMS.items())
        raise InputError(
            f"pretreatment {recipe!r}: unknown step {name!r}. Join steps with '+', from: {known}; "
            f"or name a whole recipe: {', '.join(NAMED)}"
        )
    try:
        numbers = tuple(float(word) for word in words[1:])
    except ValueError:
        numbers = (np.nan,)
    valid = len(numbers) == len(FORMS[name].split()) and all(0 <= x < np.inf for x in numbers)
    limits = ""
    if name == "savgol":
        limits = ", with whole numbers DERIVATIVE <= ORDER <= 6"
        valid = valid and numbers[2] <= numbers[1] <= 6 and numbers[1] % 1 == numbers[2] % 1 == 0
    if name == "resample":
        limits = ", with a step of at least 0.1"
        valid = valid and numbers[0] >= 0.1
    if not valid:
        form = f"{name} {FORMS[name]}".strip()
        raise InputError(f"pretreatment {recipe!r}: write the step as '{form}'{limits}")
    return name, numbers


def default_recipes(wavelengths: np.ndarray) -> list[str]:
    """The recipes among which plain PLS chooses, suited to the range and spacing of the bands.

    SNV removes the scatter of ground samples, but from whole leaves it also removes their
    thickness, so one recipe has it and one does not. The last reads visible light too.
    """
    if len(wavelengths) < 30 or np.median(np.diff(wavelengths)) > 20:
        return ["absorbance"]
    thin = " + resample 4" if np.median(np.diff(wavelengths)) < 4 else ""

    def suits(low: float, high: float) -> bool:
        bands = wavelengths[pretreatments.bands_between(wavelengths, low, high)]
        return len(bands) >= 30 and bands[-1] - bands[0] >= 500

    whole = " + crop 450 2400" if suits(450, 2400) and wavelengths[-1] <= 2600 else ""
    if wavelengths[-1] - wavelengths[0] < 100:
        return ["absorbance", "absorbance + snv"]
    if not (whole and suits(1102, 2400)):
        return [
            f"absorbance{whole} + savgol 22 2 1{thin} + snv",
            f"absorbance{whole} + savgol 34 2 1{thin}",
        ]
    recipes = [
        f"absorbance + crop 1102 2498 + savgol 22 2 1{thin} + snv",
        f"absorbance + crop 1102 2400 + savgol 34 2 1{thin}",
    ]
    return recipes + [f"absorbance{whole} + savgol 34 2 1{thin}"] * bool(wavelengths[0] < 1000)


def learns(recipe: str) -> bool:
    """Whether the recipe learns from the spectra, and so has to be fitted inside each fold."""
    return any(name == "msc" for name, _ in parse(recipe))


def needed_range(recipe: str, wavelengths: np.ndarray) -> tuple[float, float]:
    """The first and last of these wavelengths that the recipe reads."""
    for name, numbers in parse(recipe):
        if name == "crop":
            wavelengths = wavelengths[pretreatments.bands_between(wavelengths, *numbers)]
        elif name not in _QUANTITIES:
            break
    return float(wavelengths[0]), float(wavelengths[-1])


def pretreat(
    recipe: str,
    spectra: np.ndarray,
    wavelengths: np.ndarray,
    quantity: str,
    reference: np.ndarray | None = None,
    training: np.ndarray | slice = slice(None),
) -> Treated:
    """Apply a recipe to spectra of this quantity, ``"reflectance"`` or ``"absorbance"``.

    ``msc`` uses ``reference`` if given, and otherwise the mean of the ``training`` rows.
    """
    step = max(1, _CACHED_VALUES // len(wavelengths))
    if len(spectra) > 2 * step and (reference is not None or not learns(recipe)):
        parts = [
            pretreat(recipe, spectra[start : start + step], wavelengths, quantity, reference)
            for start in range(0, len(spectra), step)
        ]
        return replace(parts[0], spectra=np.concatenate([part.spectra for part in parts]))
    span = f"{wavelengths[0]:g} to {wavelengths[-1]:g} nm"
    spectra = np.asarray(spectra, dtype=float)
    for name, numbers in _fused(_crop_first(parse(recipe))):
        if name in _QUANTITIES:
            spectra, quantity = pretreatments.convert(spectra, wavelengths, quantity, name), name
        elif name == "crop":
            spectra, wavelengths = pretreatments.crop(spectra, wavelengths, *numbers)
        elif name == "resample":
            grid = pretreatments.even_grid(wavelengths, numbers[0])
            spectra, wavelengths = pretreatments.resample(spectra, wavelengths, grid), grid
        elif name == "savgol":
            spectra, wavelengths = pretreatments.savitzky_golay(
                spectra, wavelengths, numbers[0], int(numbers[1]), int(numbers[2]), *numbers[3:]
            )
        elif name == "snv":
            spectra = pretreatments.snv(spectra)
        elif name == "msc":
            reference = np.nanmean(spectra[training], axis=0) if reference is None else reference
            spectra = pretreatments.msc(spectra, reference)
        else:
            spectra = pretreatments.remove_continuum(spectra, wavelengths, quantity)
        if len(wavelengths) < _FEWEST_BANDS:
            raise InputError(
                f"pretreatment {recipe!r}: {name} leaves too few bands of spectra that run from "
                f"{span}. Change its numbers, which are in nm"
            )
    return Treated(spectra, wavelengths, np.empty(0) if reference is None else reference)


def _crop_first(steps: list[Step]) -> list[Step]:
    """Crop before converting, so that bands outside the range cost and change nothing."""
    leading = 0
    while leading < len(steps) and steps[leading][0] in (*_QUANTITIES, "crop"):
        leading += 1
    return sorted(steps[:leading], key=lambda step: step[0] != "crop") + steps[leading:]


def _fused(steps: list[Step]) -> list[Step]:
    """Give a filter the step of the resampling after it, so that it skips unwanted bands."""
    fused: list[Step] = []
    for name, numbers in steps:
        if name == "resample" and fused and fused[-1][0] == "savgol" and len(fused[-1][1]) == 3:
            name, numbers = "savgol", (*fused.pop()[1], *numbers)
        fused.append((name, numbers))
    return fused
