"""Text files of one spectrum: Spectral Evolution (.sed), SVC (.sig), and plain two columns."""

import re

import numpy as np

from leafscape.errors import InputError
from leafscape.io import cells, files
from leafscape.spectra.library.readers.headings import axis_in_nanometres, claim_of, stated_unit
from leafscape.spectra.library.readers.scan import Scan, quantity_in

_POSITION = re.compile(r"\s*(\d+\.\d+)([NSEW])")
_NUMBER = r"[+-]?(?:\d+[{0}]?\d*|[{0}]\d+)(?:[eE][+-]?\d+)?"
_PAIRS = [
    re.compile(rf"\s*({_NUMBER.format(marks)})(?:{gap})({_NUMBER.format(marks)})[\s,;]*")
    for marks, gap in ((".", r"\s*[,;]\s*|\s+"), (",", r"\s*;\s*|\s+"))
]
_FEWEST_PAIRS, _MOST_CLOSING_LINES = 10, 3


def read_sed(content: bytes) -> list[Scan]:
    """The printed reflectance, which has corrections that target over reference lacks."""
    header, lines = _split(content, ":")
    headings = [name.strip().lower() for name in re.split(r"\t| {2,}", lines[0][1].strip())]
    table = _numbers(lines[1:], len(headings))
    if (promised := header.get("channels", "")).isdecimal() and int(promised[:9]) != len(table):
        raise InputError(f"{len(table)} bands where the header promises {promised}; cut short?")
    axis = [at for at, name in enumerate(headings) if cells.key(name).startswith(("wvl", "wave"))]
    if not axis:
        raise InputError(f"no column headed Wvl among {', '.join(headings)[:80]}")
    held = [quantity_in(name, table[:, at]) for at, name in enumerate(headings)]
    if "transm" in header.get("measurement", "").lower():
        held = ["transmittance" if name in ("reflectance", "percent") else "" for name in held]
    wanted = ("reflectance", "percent", "absorbance", "transmittance")
    column = next((held.index(name) for name in wanted if name in held), None)
    scan = Scan(
        table[:, axis[0]],
        table[:, -1 if column is None else column],
        "counts or radiance, with no reflectance column" if column is None else held[column],
        instrument=header.get("instrument", ""),
        latitude=_decimal(header.get("latitude", "")),
        longitude=_decimal(header.get("longitude", "")),
    )
    return [scan]


def read_sig(content: bytes) -> list[Scan]:
    """The printed reflectance: the last of wavelength, reference, target and percent."""
    header, lines = _split(content, "=")
    table = _numbers(lines, 4)
    scan = Scan(
        table[:, 0],
        table[:, 3],
        "percent",
        instrument=header.get("instrument", ""),
        latitude=_target_position(header.get("latitude", "")),
        longitude=_target_position(header.get("longitude", "")),
    )
    return [scan]


def read_two_columns(text: list[str], unit: str | None) -> Scan | None:
    """Wavelengths and values with no headings, as ECOSTRESS and many programs export them.

    Lines such as ``X Units: Wavelength (micrometers)`` may come first. None for any other text.
    """
    lines = [line.removeprefix("\ufeff") for line in text if line.strip()]
    pairs = [_PAIRS[0].fullmatch(line[:200]) or _PAIRS[1].fullmatch(line[:200]) for line in lines]
    end = max((at + 1 for at, pair in enumerate(pairs) if pair), default=0)
    start = max((at + 1 for at, pair in enumerate(pairs[:end]) if not pair), default=0)
    if end - start < max(_FEWEST_PAIRS, len(lines) / 2) or len(lines) - end > _MOST_CLOSING_LINES:
        return None
    x, y = np.array([list(map(_decimal, pair.groups())) for pair in pairs[start:end] if pair]).T
    fields = (re.split("[:=]", line, maxsplit=1) for line in lines[:start])
    header = {cells.key(field[0]): field[-1].strip() for field in fields}
    unit = unit or stated_unit(header.get("xunits", ""))
    wavelengths = axis_in_nanometres(x, unit, "the numbers of its first column")
    heading = lines[start - 1] if start and claim_of(lines[start - 1]) else ""
    return Scan(wavelengths, y, quantity_in(header.get("yunits", heading), y))


def _split(content: bytes, mark: str) -> tuple[dict[str, str], list[tuple[int, str]]]:
    """The header's fields, and the numbered lines after the one that announces the data."""
    lines = [line for line in enumerate(files.decode(content).split("\n"), 1) if line[1].strip()]
    header: dict[str, str] = {}
    for position, (_, line) in enumerate(lines[:-1]):
        name, _, value = line.partition(mark)
        if name.strip().lower() == "data":
            return header, lines[position + 1 :]
        header[name.strip().lower()] = value.strip()
    raise InputError(f"no spectrum follows a line 'Data{mark}'")


def _numbers(lines: list[tuple[int, str]], width: int) -> np.ndarray:
    if width < 2:
        raise InputError("the column headings after 'Data:' are not separated by tabs")
    table = np.empty((len(lines), width))
    for row, (number, line) in enumerate(lines):
        # Columns are separated by white space, so a comma is the computer's decimal mark.
        words = line.replace(",", ".").split()
        try:
            table[row] = [float(word) for word, _ in zip(words, range(width), strict=True)]
        except ValueError:
            raise InputError(f"line {number}: need {width} numbers, found {line[:60]!r}") from None
    return table


def _decimal(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return np.nan


def _target_position(text: str) -> float:
    """The second of two positions; the first is the white reference's."""
    match = _POSITION.match(text.rpartition(",")[2])
    if match is None:
        return np.nan
    degrees, minutes = divmod(float(match[1]), 100)  # a GPS receiver's DDDMM.MMMM
    return (degrees + minutes / 60) * (-1 if match[2] in "SW" else 1)
