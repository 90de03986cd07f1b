"""Tables of x and y: a point a line, as the paper's outlines are, or an outline a line.

Several outlines in one table are told apart by its other columns, by its blank lines, and failing
those by the jumps between them.
"""

import csv
import re
from contextlib import suppress

import numpy as np

from leafscape.errors import InputError
from leafscape.io import cells
from leafscape.shapes.outlines.kernels import geometry
from leafscape.shapes.outlines.readers.outline import NotLeavesError

Line = tuple[int, list[str]]
Named = list[tuple[str, np.ndarray]]

_SEPARATORS = (";", "\t", "|", " ", ",")
_SAMPLE_LINES = 40
_AXES = (("x", "col", "column"), ("y", "row"))
_AXIS_NAME = re.compile(r"(?:coord|pos)?([xy])(?:coord\w*|pos\w*|px|pixels?|mm|cm|s)?")
_UNIT = re.compile(r" ?[(\[](px|pixels?|mm|cm)[)\]]", re.IGNORECASE)
# But not #N/A or #DIV/0!, which a spreadsheet writes in place of a number.
_COMMENT = re.compile(r"\s*(%|#(?!N/A|[A-Z/0]+[!?]))")
_NAME_COLUMNS = ("id", "leaf", "leafid", "name", "specimen", "sample", "outline", "shape", "file")
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LIST = re.compile(r"[\[(][-+\d\s.,;eE\[\]()]{40,}")
_NUMBERED_AXIS = re.compile(r"([xy])(\d+)|(?:p|pt|point|lm)?(\d+)([xy])")
# A step this many times the usual longest may be the jump from one outline to the next.
_JUMP = 2.5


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


def _unnamed_columns(body: list[Line]) -> tuple[np.ndarray, list[int]]:
    """Two columns or two rows, once row numbers and names are set aside, and which columns."""
    columns = [place for place, cell in enumerate(body[0][1]) if cells.is_number(cell)]
    if len(body) == 2 and len(columns) > 2:
        return _numbers(body, columns).T, []
    values, kept = _numbers(body, columns[:8]), np.ones(len(columns[:8]), bool)
    if len(columns) > 2 and len(body) > 1:
        steps = np.diff(values, axis=0)
        kept = np.maximum(np.mean(steps == 0, axis=0), np.mean(steps == 1, axis=0)) < 0.85
    if kept.sum() != 2:
        raise InputError(f"{len(columns)} columns of numbers; keep two, or head them x and y")
    return values[:, kept], np.array(columns[:8])[kept].tolist()


def _are_outlines(pieces: list[np.ndarray]) -> bool:
    closed = sum(len(piece) > 3 and geometry.is_closed(piece) for piece in pieces)
    return len(pieces) > 1 and closed > len(pieces) / 2


def _at_jumps(points: np.ndarray) -> list[np.ndarray]:
    """The points, split wherever they come back to their start and then leap elsewhere."""
    if len(points) < 16 or not np.isfinite(points).all():
        return [points]
    places = geometry.as_complex(points)
    steps = np.abs(np.diff(places))
    usual = np.partition(steps, rank := int(0.9 * len(steps)))[rank]
    breaks = [0]
    for last in np.flatnonzero(steps > 1.5 * usual).tolist():
        gap = abs(places[last] - places[breaks[-1]])
        is_leap = steps[last] > _JUMP * max(gap, usual) or (gap == 0 and steps[last] > usual)
        has_room = breaks[-1] + 6 < last < len(points) - 6
        if is_leap and has_room and geometry.is_closed(points[breaks[-1] : last + 1]):
            breaks.append(last + 1)
    pieces = np.split(points, breaks[1:])
    return pieces if _are_outlines(pieces) else [points]


def _separate(name: str, points: np.ndarray, lines: np.ndarray | None = None) -> Named:
    pieces = [] if lines is None else np.split(points, 1 + np.flatnonzero(np.diff(lines) > 1))
    pieces = pieces if _are_outlines(pieces) else [points]
    return [(name, outline) for piece in pieces for outline in _at_jumps(piece)]


def _by_other_columns(
    body: list[Line], points: np.ndarray, header: list[str], axes: list[int]
) -> Named:
    """The points by name, and by every other column that parts them into whole outlines."""

    def grouped(columns: list[int]) -> dict[str, list[int]]:
        members: dict[str, list[int]] = {}
        for position, (_, row) in enumerate(body):
            name = "_".join(row[column] for column in columns if column < len(row))
            members.setdefault(name, []).append(position)
        return members

    keys = [place for place, name in enumerate(header) if cells.key(name) in _NAME_COLUMNS][:1]
    members = grouped(keys)
    if len(members) == len(body) and all(map(cells.is_number, members)):  # it numbers the points
        keys, members = [], grouped([])
    if len(members) > 1 and np.median([len(positions) for positions in members.values()]) < 4:
        raise NotLeavesError("a table of positions, with too few for each name to be outlines")
    for column in sorted(set(range(min(len(body[0][1]), 20))) - {*axes, *keys}):
        finer = grouped(sorted([*keys, column]))
        if len(members) < len(finer) <= len(body) / 4:
            pieces = [points[positions] for positions in finer.values()]
            # A column that numbers the points gathers one of each outline, which is no outline.
            is_in_runs = np.mean(np.diff(next(iter(finer.values()))) == 1) > 0.5
            if _are_outlines(pieces) and (is_in_runs or len(pieces) < len(pieces[0])):
                keys, members = sorted([*keys, column]), finer
    lines = np.array([number for number, _ in body])
    return [x for name, at in members.items() for x in _separate(name, points[at], lines[at])]


def _in_cells(lines: list[str]) -> Named:
    """An outline a line, as one list of pairs or as a list of x and a list of y."""
    found = []
    for number, line in enumerate(lines, start=1):
        if not (spans := list(_LIST.finditer(line))):
            continue
        lists = [np.array(re.findall(_NUMBER, span[0]), float) for span in spans]
        if len(lists) == 2 and len(lists[0]) == len(lists[1]):
            lists = [np.column_stack(lists).ravel()]
        # Cells that follow an unquoted list are not part of it.
        elif len(lists) == 1 and (end := max(map(spans[0][0].rfind, "])"))) > 0:
            lists = [np.array(re.findall(_NUMBER, spans[0][0][:end]), float)]
        if len(lists) > 1 or len(lists[0]) % 2:
            raise InputError(f"line {number}: need one list of x y pairs, or one of x and one of y")
        name = re.split(r"[,;\t]", line[: spans[0].start()])
        found += _separate(name[0].strip(' "') * (len(name) > 1), lists[0].reshape(-1, 2))
    return found


def _wide(header: list[str], body: list[Line]) -> Named:
    """Columns x1, y1, x2, y2 and so on, whose outlines may run along the rows or down them."""
    axes: dict[str, dict[int, int]] = {"x": {}, "y": {}}
    for place, name in enumerate(header):
        if found := _NUMBERED_AXIS.fullmatch(cells.key(name)):
            axes[found[1] or found[4]][int(found[2] or found[3])] = place
    numbers = sorted(axes["x"].keys() & axes["y"].keys())
    if len(numbers) < 2 or not body:
        return []
    columns = [axes[axis][number] for number in numbers for axis in "xy"]
    shift = len(body[0][1]) == len(header) + 1  # R writes no heading over row names
    rows = [row[shift:] + [""] * len(header) for _, row in body]
    texts = np.array([row[column] for row in rows for column in columns], dtype=object)
    try:
        grid = cells.as_numbers(texts, set).reshape(len(rows), -1, 2)
    except cells.CellError as error:
        raise InputError(f"line {body[error.position // len(columns)][0]}: {error}") from None
    has_name = shift or 0 not in columns
    names = [row[0] if has_name else "" for _, row in body]
    along, down = ([p[~np.isnan(p).any(axis=1)] for p in g] for g in (grid, grid.swapaxes(0, 1)))

    def roughness(outlines: list[np.ndarray]) -> float:
        long = [points for points in outlines if len(points) > 7]
        bends = [np.abs(np.diff(p, 2, axis=0)).mean() / (p.std(axis=0).max() or 1) for p in long]
        return float(np.median(bends)) if bends else np.inf

    if roughness(down) < roughness(along):
        return list(zip(map(str, numbers), down, strict=True))
    if len(numbers) < 8:
        raise NotLeavesError("a table with too few points in a row to be outlines")
    return list(zip(names, along, strict=True))


def read_points(lines: list[str]) -> Named:
    """The name and the points of each outline."""
    is_unbroken = "" not in lines[:-1] and " " not in lines
    if lines and is_unbroken and len(first := lines[0].replace(",", " ").split()) == 2:
        # Plain files are nearly all of a large library, and NumPy reads them 50 times faster.
        with suppress(ValueError):
            delimiter = None if lines[0].split() == first else ","
            if (points := np.loadtxt(lines, float, None, delimiter, ndmin=2)).shape[1] == 2:
                return _separate("", points)
    if any(len(re.findall(_NUMBER, span)) > 11 for x in lines[:8] for span in _LIST.findall(x)):
        return _in_cells(lines)
    rows = _rows(lines)
    for place, (_, row) in enumerate(rows[:5]):
        if found := _wide(row, rows[place + 1 :]):
            return found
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
        names_files = {"file", "sample"} & set(map(cells.key, header))
        if (has_text and len(header) > 2) or (is_table and names_files):
            raise NotLeavesError("a table without columns x and y")
        if not numeric:
            raise InputError("no x y coordinates, TPS records, chain codes or Fourier coefficients")
        points, columns = _unnamed_columns(body)
        return _by_other_columns(body, points, [], columns) if columns else _separate("", points)
    if "action" in map(cells.key, header):
        raise NotLeavesError("a table of corrections")
    if not body:
        raise InputError("a header, but no coordinates")
    if len(body[0][1]) == len(header) + 1 and body[0][1][-1]:  # R writes no heading over row names
        header, columns = ["", *header], [column + 1 for column in columns]
    return _by_other_columns(body, _numbers(body, columns), header, columns)
