"""Finding the wavelength columns of a wide table: 350, X350, Wave_350, 350 nm, 0.35 um."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from leafscape.errors import InputError
from leafscape.io import cells
from leafscape.spectra.pretreat.kernels.detectors import ascending_bands

FEWEST_BANDS = 3
_SHORTEST_NM, _LONGEST_UNLABELLED_NM = 180, 3000
_HEADING = re.compile(r"(\D*)(\d{1,6}(?:[.,_]\d+)?)((?:\.\d+)?)(\D*|\W*(?:1/cm|cm\D*1)\W*)")
_EXPONENT = re.compile(r"\d(\.\d+)?[eE][+-]?\d\d?")
_THOUSANDS = re.compile(r"(?<![\d.,])([1-9])[.,'\s](\d{3})(?!\d)")
_HUNDREDS = re.compile(r"(?<![\d.,'])(?<!\d\s)[2-9]\d\d(?!\d)")
_LABELLED = re.compile(r"(\D*)(\d+)([^\d.,']\D*)(\d+(?:[.,]\d+)?)(\D*)")
_MOST_STRAYS, _LARGEST_STRAY = 5, 100
_CLAIMS = {
    "logr": "absorbance",
    "refl": "reflectance",
    "absorpt": "absorptance",
    "abs": "absorbance",
    "trans": "transmittance",
    "rad": "radiance",
}
_UNITS = {
    **dict.fromkeys(("nm", "nanometer", "nanometers", "nanometre", "nanometres"), "nm"),
    **dict.fromkeys(("um", "\N{GREEK SMALL LETTER MU}m", "micron", "microns"), "um"),
    **dict.fromkeys(("micrometer", "micrometers", "micrometre", "micrometres"), "um"),
    **dict.fromkeys(("cm1", "1cm", "wavenumber", "wavenumbers"), "cm-1"),
}


@dataclass(frozen=True)
class Bands:
    """The wavelength columns of a table, ascending, and what their headings say."""

    columns: list[str]
    wavelengths: np.ndarray
    skipped: list[str]
    """Repeated wavelengths, and the far halves of detector overlaps."""
    seams: list[float]
    claim: str | None
    """What the headings say that the values are, if anything."""


def find_bands(columns: list[str], prefix: str | None = None, unit: str | None = None) -> Bands:
    """Take the largest family of headings that differ only in a number."""
    families: dict[str, list[re.Match[str]]] = defaultdict(list)
    column_of = _respelled(columns)
    for match in filter(None, map(_HEADING.fullmatch, column_of)):
        after = cells.key(match[4])
        families[cells.key(match[1]) + ("" if after in _UNITS else after)].append(match)
    word = _choose_family(families, columns, prefix)
    matches = _without_strays(_without_years(families[word]))
    numbers = np.array([_number(match) for match in matches])
    repeated = _repeats(matches, numbers)
    if 3 * repeated.sum() > len(matches):
        raise InputError("the wavelengths head two sets of columns; keep one set in a table")
    named = {_UNITS.get(cells.key(part)) for match in matches for part in (match[1], match[4])}
    stated = [name for name in named if name]
    if len(stated) > 1 and not unit:
        raise InputError(f"the wavelength headings mix the units {' and '.join(sorted(stated))}")
    # A repeat may be the one to keep, if the first lies in the far half of a detector overlap.
    is_renamed = repeated & np.array([not match[3] for match in matches])
    numbers = np.where(is_renamed, np.floor(numbers), numbers)
    names = [column_of[match[0]] for match in matches]
    span = f"the numbered columns, {names[0]!r} to {names[-1]!r},"
    wavelengths = axis_in_nanometres(numbers, unit or next(iter(stated), None), span)
    bands, seams = ascending_bands(wavelengths)
    kept = [names[band] for band in bands]
    skipped = sorted({column_of[match[0]] for match in matches} - set(kept))
    return Bands(kept, wavelengths[bands], skipped, seams, claim_of(word))


def claim_of(heading: str) -> str | None:
    """What a heading says that the values are, if anything."""
    return next((name for part, name in _CLAIMS.items() if part in cells.key(heading)), None)


def stated_unit(heading: str) -> str | None:
    """The unit at the end of a heading such as Wavelength (nm)."""
    words = re.split(r"[\W_]+|(?<=length)", heading.casefold())
    endings = {cells.key("".join(words[start:])) for start in range(len(words))}
    return next((unit for end, unit in _UNITS.items() if end in endings), None)


def in_nanometres(numbers: np.ndarray, unit: str | None) -> np.ndarray:
    """Wavelengths or wavenumbers in nm."""
    return 1e7 / numbers if unit == "cm-1" else (numbers * (1e3 if unit == "um" else 1)).round(6)


def _respelled(columns: list[str]) -> dict[str, str]:
    """The columns by their headings, with 1,300 and 1.3e+03 written as 1300."""
    # Only beside headings such as 950 is 1.300 sure not to be in micrometres.
    in_thousands = sum(bool(_HUNDREDS.search(name)) for name in columns) >= FEWEST_BANDS
    unlabelled = _without_labels(columns)
    column_of: dict[str, str] = {}
    for name in columns:
        plain = unlabelled.get(name, name)
        if in_thousands or not re.search("[.,]", name):
            plain = _THOUSANDS.sub(r"\1\2", plain)
        if _EXPONENT.fullmatch(bare := name.removeprefix("# ")):
            plain = f"{float(bare):.10g}"
        column_of[name if plain in column_of else plain] = name
    return column_of


def _without_labels(columns: list[str]) -> dict[str, str]:
    """Headings whose first number is no part of the wavelength: B7 (460 nm), log(1/R) 460."""
    forms: dict[tuple[str, ...], list[re.Match[str]]] = defaultdict(list)
    for match in filter(None, map(_LABELLED.fullmatch, columns)):
        forms[match.group(1, 3, 5)].append(match)
    plain: dict[str, str] = {}
    for (before, between, after), matches in forms.items():
        labels = {int(match[2]) for match in matches}
        wholes = [re.split("[.,]", match[4])[0] for match in matches]
        if len(matches) < FEWEST_BANDS or not min(labels) < _SHORTEST_NM <= min(map(int, wholes)):
            continue
        # 1_300 and 1 300 may be one number, unless the 1 counts bands or also stands before 2500.
        counts, lengths = len(labels) == len(matches), set(map(len, wholes))
        if between not in ("_", " ") or counts or len(lengths) > 1:
            plain |= {match[0]: f"{before}{between}{match[4]}{after}" for match in matches}
    return plain


def _choose_family(
    families: dict[str, list[re.Match[str]]], columns: list[str], prefix: str | None
) -> str:
    if prefix is not None:
        if len(families.get(cells.key(prefix), [])) < FEWEST_BANDS:
            raise InputError(f"no wavelength columns have the `wavelength_prefix` {prefix!r}")
        return cells.key(prefix)

    def long_enough(word: str) -> int:
        return sum(_number(match) >= _SHORTEST_NM for match in families[word])

    words = [word for word, found in families.items() if len(found) >= FEWEST_BANDS]
    words.sort(key=lambda word: len(families[word]) + 10 * long_enough(word), reverse=True)
    if not words:
        raise InputError(
            f"no wavelength columns, such as 350, X350, Wave_350 or 350 nm, among "
            f"{', '.join(name[:30] for name in columns[:12])}{', ...' * (len(columns) > 12)}"
        )
    if len(words) > 1 and long_enough(words[1]) >= max(10, len(families[words[0]]) // 10):
        first, second = (families[word][0][0] for word in words[:2])
        raise InputError(
            f"two sets of wavelength columns, one from {first!r} and one from {second!r}; choose "
            f"with `wavelength_prefix`, the letters beside the number"
        )
    return words[0]


def _without_years(matches: list[re.Match[str]]) -> list[re.Match[str]]:
    """Drop a heading such as 2019 that lies far beyond all the wavelengths."""
    others = [match for match in matches if not re.fullmatch(r"(19|20)\d\d", match[2])]
    is_short_range = len(others) >= FEWEST_BANDS and max(map(_number, others)) < 1200
    return others if is_short_range else matches


def _without_strays(matches: list[re.Match[str]]) -> list[re.Match[str]]:
    """Drop a few small numbers among wavelengths: R heads its row names X.1 or ...1."""
    others = [match for match in matches if _number(match) > _LARGEST_STRAY]
    are_few = len(matches) - len(others) <= _MOST_STRAYS < len(others)
    return others if are_few else matches


def _number(match: re.Match[str]) -> float:
    return float(re.sub("[,_]", ".", match[2]))


def _repeats(matches: list[re.Match[str]], numbers: np.ndarray) -> np.ndarray:
    """Mark second uses of a heading, which table readers rename from 350 to 350.1."""
    names = {match[0] for match in matches}
    tenths = any(name.endswith(".2") and name[:-2] in names for name in names) and any(
        name.endswith(".9") for name in names
    )
    renamed = [
        bool(match[3]) or (not tenths and match[0].endswith(".1") and match[0][:-2] in names)
        for match in matches
    ]
    # In micrometres, 1 and 1.1 are both honest headings.
    return np.array(renamed) & (numbers >= _SHORTEST_NM)


def axis_in_nanometres(numbers: np.ndarray, unit: str | None, span: str) -> np.ndarray:
    """As ``in_nanometres``, for an axis that may not state its unit. ``span`` describes it."""
    low, high = numbers.min(), numbers.max()
    if unit is None and low > 0.18 and high < 30 and (numbers % 1).any():
        unit = "um"
    if low <= 0 or (unit is None and low < _SHORTEST_NM):
        raise InputError(f"{span} look like band numbers; give each band's wavelength in nm")
    if unit is None and high > _LONGEST_UNLABELLED_NM:
        raise InputError(f"{span} may be wavenumbers; set `wavelength_unit` to nm or cm-1")
    return in_nanometres(numbers, unit)
