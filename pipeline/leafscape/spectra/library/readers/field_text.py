"""The text files of Spectral Evolution (.sed) and Spectra Vista (.sig) spectrometers."""

import re

import numpy as np

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.spectra.library.readers.scan import Scan, degrees_from_minutes

_POSITION = re.compile(r"\s*(\d+\.\d+)([NSEW])")


def read_sed(content: bytes) -> list[Scan]:
    """The printed reflectance, which has corrections that target over reference lacks."""
    header, lines = _split(content, ":")
    headings = [name.strip().lower() for name in re.split(r"\t| {2,}", lines[0][1].strip())]
    table = _numbers(lines[1:], len(headings))
    if (promised := header.get("channels", "")).isdecimal() and int(promised[:9]) != len(table):
        raise InputError(f"{len(table)} bands where the header promises {promised}; cut short?")
    column = next((at for at, name in enumerate(headings) if "reflect" in name), None)
    if column is None:
        column, quantity = -1, "counts or radiance, with no reflectance column"
    else:
        quantity = "percent" if "%" in headings[column] else "reflectance"
    scan = Scan(
        table[:, 0],
        table[:, column],
        quantity,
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
    return degrees_from_minutes(float(match[1])) * (-1 if match[2] in "SW" else 1)
