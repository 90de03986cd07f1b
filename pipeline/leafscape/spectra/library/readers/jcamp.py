"""JCAMP-DX spectra: XYDATA in plain, packed, squeezed and difference forms, and XYPOINTS."""

import re
from collections.abc import Iterator

import numpy as np

from leafscape.errors import InputError
from leafscape.io import cells, files
from leafscape.spectra.library.readers.headings import in_nanometres, stated_unit
from leafscape.spectra.library.readers.scan import MOST_BANDS, Scan, quantity_in

Lines = list[tuple[int, str]]

_MOST_VALUES = 20_000_000
# Each letter stands for a sign and a first digit, and says what its number is.
_LETTERS = {
    letter: (role, f"{sign}{digit}")
    for role, sign, first, letters in (
        ("value", "", 0, "@ABCDEFGHI"),
        ("value", "-", 1, "abcdefghi"),
        ("difference", "", 0, "%JKLMNOPQR"),
        ("difference", "-", 1, "jklmnopqr"),
        ("repeat", "", 1, "STUVWXYZs"),
    )
    for digit, letter in enumerate(letters, first)
}
_PLAIN_TOKEN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[Ee][+-]?\d+)?|[^\s,;]")
_CODED_TOKEN = re.compile(r"[@%A-Za-s+-]?(?:\d+\.?\d*|\.\d+)|[^\s,;]")
_CODED_LETTER = re.compile(r"[@%A-DF-Za-df-s]|(?<![\d.])[Ee]|^\s*[\d.]+[Ee]\d*\s*$")


def read_jcamp(content: bytes) -> list[Scan]:
    """Every spectrum of a file, which may link several blocks."""
    scans, total = [], 0
    for fields, lines in _blocks(files.decode(content)):
        x, y = _pairs(fields, lines) if "xy..xy" in fields["form"] else _series(fields, lines)
        if (total := total + len(y)) > _MOST_VALUES:
            raise InputError(f"over {_MOST_VALUES:,} values in one file; split it")
        y = y * _field(fields, "yfactor", 1.0)
        scans.append(
            Scan(
                _wavelengths(x, fields.get("xunits", "")),
                y,
                quantity_in(fields.get("yunits", ""), y),
                title=fields.get("title", ""),
                instrument=fields.get("spectrometerdatasystem", ""),
            )
        )
    if not scans:
        raise InputError("no ##XYDATA or ##XYPOINTS that ends in ##END; cut short, or no spectrum")
    return scans


def _blocks(text: str) -> Iterator[tuple[dict[str, str], Lines]]:
    fields: dict[str, str] = {}
    lines: Lines = []
    label = ""
    for number, commented in enumerate(text.split("\n"), 1):
        line = commented.partition("$$")[0].strip()
        if line.startswith("##"):
            name, _, value = line[2:].partition("=")
            # Labels that begin with $ are the maker's own, and may echo a standard one.
            label = "" if name.startswith("$") else cells.key(name)
            fields[label] = value.strip()
            if label in ("xydata", "xypoints"):
                fields["form"] = value.lower()
            elif label == "end":
                if lines:
                    yield fields, lines
                fields, lines = {}, []
        elif line and label in ("xydata", "xypoints"):
            lines.append((number, line))
    if lines:
        raise InputError("the last spectrum has no ##END; the file is cut short")


def _field(fields: dict[str, str], label: str, default: float | None = None) -> float:
    try:
        return float(fields.get(label, str(default)).replace(",", "."))
    except ValueError:
        raise InputError(f"##{label.upper()} is absent or not a number") from None


def _pairs(fields: dict[str, str], lines: Lines) -> tuple[np.ndarray, np.ndarray]:
    numbers = np.array([value for line in lines for value in _decode(*line, coded=False)[0]])
    _check_count(len(numbers) / 2, _field(fields, "npoints", len(numbers) // 2))
    return numbers[::2] * _field(fields, "xfactor", 1.0), numbers[1::2]


def _series(fields: dict[str, str], lines: Lines) -> tuple[np.ndarray, np.ndarray]:
    coded = any(_CODED_LETTER.search(line) for _, line in lines)
    values: list[float] = []
    repeats_last = False
    for number, line in lines:
        numbers, ends_in_difference = _decode(number, line, coded)
        ordinates = numbers[1:]
        # After a line that ends in a difference, the next repeats its last value as a check.
        if repeats_last and ordinates and values:
            check = ordinates.pop(0)
            if abs(check - values[-1]) > 1e-6 * max(1, abs(check)) and (check or ordinates):
                raise InputError(f"line {number}: its check value differs from the line before")
        values += ordinates
        repeats_last = ends_in_difference
        if len(values) > MOST_BANDS:
            raise InputError(f"line {number}: over {MOST_BANDS:,} bands")
    _check_count(len(values), _field(fields, "npoints"))
    x = np.linspace(_field(fields, "firstx"), _field(fields, "lastx"), len(values))
    return x, np.array(values)


def _check_count(found: float, promised: float) -> None:
    if found != promised or found % 1:
        raise InputError(f"{found:g} points where ##NPOINTS promises {promised:g}")


def _decode(number: int, line: str, coded: bool) -> tuple[list[float], bool]:
    """The numbers of a line, and whether the last was given as a difference."""
    values: list[float] = []
    difference = None
    for token in (_CODED_TOKEN if coded else _PLAIN_TOKEN).findall(line):
        role, start = _LETTERS.get(token[0], ("value", token[0]))
        try:
            amount = np.nan if token == "?" else float(start + token[1:])
            if role == "repeat" and len(values) + amount <= MOST_BANDS:
                for _ in range(int(amount) - 1):
                    values.append(values[-1] + (difference or 0))
            elif role == "repeat":
                raise InputError(f"over {MOST_BANDS:,} bands")
            else:
                difference = amount if role == "difference" else None
                values.append(amount if difference is None else values[-1] + amount)
        except (ValueError, IndexError):
            raise InputError(f"line {number}: {token[:20]!r} is not JCAMP-DX data") from None
    return values, difference is not None


def _wavelengths(x: np.ndarray, units: str) -> np.ndarray:
    if (unit := stated_unit(units)) is None:
        raise InputError(f"##XUNITS is {units[:40]!r}; need NANOMETERS, MICROMETERS or 1/CM")
    return in_nanometres(x, unit)
