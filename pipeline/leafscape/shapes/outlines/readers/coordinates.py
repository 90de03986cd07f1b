"""Text with an x and a y on each line, as the paper's outlines are."""

import csv
import re
import warnings
from contextlib import suppress

import numpy as np

from leafscape.errors import InputError
from leafscape.io import cells
from leafscape.shapes.outlines.readers.outline import NotLeavesError

Line = tuple[int, list[str]]

_SEPARATORS = (";", "\t", "|", " ", ",")
_SAMPLE_LINES = 40
_AXES = (("x", "col", "column"), ("y", "row"))
_AXIS_NAME = re.compile(r"(?:coord|pos)?([xy])(?:coord\w*|pos\w*|px|pixels?|mm|cm|s)?")
_UNIT = re.compile(r" ?[(\[](px|pixels?|mm|cm)[)\]]", re.IGNORECASE)
# But not #N/A or #DIV/0!, which a spreadsheet writes in place of a number.
_COMMENT = re.compile(r"\s*(%|#(?!N/A|[A-Z/0]+[!?]))")
_NAME_COLUMNS = ("id", "leaf", "leafid", "name", "specimen", "sample", "outline", "shape", "file")


def _split(text: str, separator: str) -> list[str]:
    parts = text.split() if separator == " " else next(csv.reader([text], delimiter=separator))
    return [part.strip(' \t"') for part in parts]


def _count_numbers(row: list[str]) -> int:
    return sum(map(cells.is_number, row[:8]))


def _rows(lines: list[str]) -> list[Line]:
    """The lines that hold anything, split at whichever separator gives the most pairs."""
    kept = [
        (number, _UNIT.sub("", line))
        for number, line in enumerate(lines, start=1)
        if line.strip(' \t,;"\x1a') and not _COMMENT.match(line)
    ]

    def fit(separator: str) -> tuple[int, int]:
        rows = [_split(line, separator) for _, line in kept[:_SAMPLE_LINES]]
        pairs = sum(_count_numbers(row) > 1 for row in rows)
        return pairs, 0 if pairs else sum(len(row) > 1 for row in rows)

    try:
        separator = max(_SEPARATORS, key=fit)
        return [(number, _split(line, separator)) for number, line in kept]
    except csv.Error as error:
        raise InputError(f"not a list of x y coordinates: {error}") from None


def _is_spoilt_point(row: list[str]) -> bool:
    return _count_numbers(row) == 1 and any(x.lower() in cells.MISSING or x[0] == "#" for x in row)


def _named_columns(header: list[str]) -> list[int] | None:
    keys = [cells.key(name) for name in header]
    keys = [found[1] if (found := _AXIS_NAME.fullmatch(key)) else key for key in keys]
    columns = [[place for place, key in enumerate(keys) if key in names] for names in _AXES]
    return [found[0] for found in columns] if all(len(found) == 1 for found in columns) else None


def _numbers(body: list[Line], columns: list[int]) -> np.ndarray:
    for number, row in body:
        if len(row) <= max(columns) or not all(row[column] for column in columns):
            raise InputError(f"line {number}: need an x and a y, found {' '.join(row)[:40]!r}")
    texts = np.array([row[column] for _, row in body for column in columns], dtype=object)
    try:
        return cells.as_numbers(texts, set).reshape(len(body), -1)
    except cells.CellError as error:
        raise InputError(f"line {body[error.position // len(columns)][0]}: {error}") from None


def _unnamed_columns(body: list[Line]) -> np.ndarray:
    """Two columns or two rows, once row numbers and constant columns are set aside."""
    columns = [place for place, cell in enumerate(body[0][1]) if cells.is_number(cell)]
    if len(body) == 2 and len(columns) > 2:
        return _numbers(body, columns).T
    values = _numbers(body, columns[:8])
    if len(columns) > 2:
        steps = np.diff(values, axis=0)
        values = values[:, ~((steps == 0).all(axis=0) | (steps == 1).all(axis=0))]
    if values.shape[1] != 2:
        raise InputError(f"{len(columns)} columns of numbers; keep two, or head them x and y")
    return values


def read_points(lines: list[str]) -> dict[str, np.ndarray]:
    """The points of each outline by name. Only a table with a column of names has several."""
    if lines and len(first := lines[0].replace(",", " ").split()) == 2:
        # Plain files are nearly all of a large library, and NumPy reads them 50 times faster.
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            delimiter = None if lines[0].split() == first else ","
            if (points := np.loadtxt(lines, float, None, delimiter, ndmin=2)).shape[1] == 2:
                return {"": points}
    rows = _rows(lines)
    numeric = [place for place, (_, row) in enumerate(rows) if _count_numbers(row) > 1]
    start = numeric[0] if numeric else min(1, len(rows))
    # A title may hold two numbers too, but is followed by a header.
    head = [(place, _named_columns(row)) for place, (_, row) in enumerate(rows[: start + 10])]
    start, columns = next(((place + 1, found) for place, found in head if found), (start, None))
    header = rows[start - 1][1] if start else []
    if columns and start < len(rows) and not _count_numbers(rows[start][1]):
        start += 1  # a row of units
    elif not columns and len(header) == 2 and _is_spoilt_point(header):
        start, header = start - 1, []
    body = [line for line in rows[start : numeric[-1] + 1 if numeric else 0] if line[1] != header]
    if rest := [line for line in rows[start:][len(body) :] if cells.is_number(line[1][0])]:
        body += [line for line in rest if _count_numbers(line[1]) < 2]  # cut off mid-line
    if columns is None:
        is_table = len(header) > 1 and len(rows) > start and len(rows[start][1]) == len(header)
        has_text = is_table and _count_numbers(rows[start][1]) < min(8, len(header))
        if has_text and (len(header) > 2 or "file" in map(cells.key, header)):
            raise NotLeavesError("a table without columns x and y")
        if not numeric:
            raise InputError("no x y coordinates, TPS records, chain codes or Fourier coefficients")
        return {"": _unnamed_columns(body)}
    if not body:
        raise InputError("a header, but no coordinates")
    if len(body[0][1]) == len(header) + 1 and body[0][1][-1]:  # R writes no heading over row names
        header, columns = ["", *header], [column + 1 for column in columns]
    points = _numbers(body, columns)
    named = [place for place, name in enumerate(header) if cells.key(name) in _NAME_COLUMNS]
    members: dict[str, list[int]] = {}
    for position, (_, row) in enumerate(body):
        members.setdefault(row[named[0]] if named and named[0] < len(row) else "", []).append(
            position
        )
    if len(members) == len(body) and all(map(cells.is_number, members)):  # it numbers the points
        return {"": points}
    if len(members) > 1 and np.median([len(positions) for positions in members.values()]) < 4:
        raise NotLeavesError("a table of positions, with too few for each name to be outlines")
    return {name: points[positions] for name, positions in members.items()}
