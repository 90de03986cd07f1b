"""Which rows of a sheet are its header and its data, and which are titles, units or totals."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from leafscape.io import cells, omissions
from leafscape.io.rows import Row

TITLE_ROWS = 50
_DECIMAL = re.compile(r"([+-]?\d*)[.,](\d+)")


def filled(row: list[Any]) -> int:
    """How many cells are not empty."""
    return sum(bool(c.strip() if type(c) is str else cells.as_text(c)) for c in row)


def matches(row: list[Any], expected: set[str]) -> int:
    """How many of the expected headings a row holds."""
    return len(expected & {_heading_key(cells.as_text(cell)) for cell in row}) if expected else 0


def _heading_key(text: str) -> str:
    """A number keeps its value, so that the cell 8.00 is not taken for the heading 800."""
    if number := _DECIMAL.fullmatch(text):
        return text if number[2].strip("0") else number[1]
    return cells.key(text)


def header_position(head: list[Row], expected: set[str]) -> int:
    """The first row that is about as wide as the table; titles and notes above it are narrower."""
    widths = [0 if str(row[0]).startswith("# ") else filled(row) for _, row in head]
    if head[0][1][0] == "" and widths[0] == len(head[0][1]) - 1:
        widths[0] += 1  # R and pandas give the column of row names no heading
    usual = sorted(widths)[len(widths) * 3 // 4] if len(widths) > 8 else max(widths)
    wide = [index for index, width in enumerate(widths) if width > 0.6 * usual] or [0]
    return max(wide[:5], key=lambda index: matches(head[index][1], expected))


def headings(row: Iterable[Any]) -> list[str]:
    """Names for the columns; a repeated one gets ``.1``, ``.2`` and so on."""
    seen: Counter[str] = Counter()
    names = []
    for position, cell in enumerate(row, start=1):
        written = " ".join(cells.as_text(cell).split()) or f"column {position}"
        name = written
        while name in seen:
            name = f"{written}.{seen[written]}"
            seen[written] += 1
        seen[name] += 1
        names.append(name)
    return names


def take_units(below: list[Row], source: str) -> list[str]:
    """Remove and return the row under the header, if it has words only above numbers."""
    if len(below) < 2:
        return []
    texts = [cells.as_text(cell) for cell in below[0][1]]
    units = ["" if text.casefold() in cells.MISSING else text for text in texts]
    for index, unit in enumerate(units):
        column = (row[index] for _, row in below[1:] if index < len(row))
        if unit and (cells.is_number(unit) or not any(map(cells.is_number, column))):
            return []
    omissions.note(source, f"line {below.pop(0)[0]}", "a row of units, not data")
    return units


def data_rows(header: list[Any], rows: Iterable[Row], source: str) -> Iterator[Row]:
    """The rows, less repeats of the header (joined exports) and the totals and notes at the end."""
    if len(header) == 1:
        yield from rows
        return
    held: list[tuple[Row, str]] = []
    for line, row in rows:
        if row == header:
            omissions.note(source, f"line {line}", "the header again")
        elif len(held) < TITLE_ROWS and (kind := cells.closing_kind(row)):
            held.append(((line, row), kind))
        else:
            yield from itertools.chain((each for each, _ in held), [(line, row)])
            held = []
    for (line, _), kind in held:
        omissions.note(source, f"line {line}", kind)
