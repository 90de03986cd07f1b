"""Files of outlines: x y text, TPS, Momocs, annotations, and SHAPE's two formats.

The format is told from the content, since all of them get saved as ``.txt``.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.shapes.outlines.kernels import geometry
from leafscape.shapes.outlines.readers import annotations
from leafscape.shapes.outlines.readers.coordinates import read_points
from leafscape.shapes.outlines.readers.outline import (
    MOST_OUTLINES,
    NotLeavesError,
    Omission,
    Outline,
    Record,
    checked,
)

SUFFIXES = (".txt", ".csv", ".tsv", ".xy", ".dat", ".tps", ".chc", ".nef", ".mom", ".json", ".roi")
MOST_BYTES = 100_000_000

Line = tuple[int, str]

_TPS = re.compile(r"^[ \t]*LM3?[ \t]*=", re.IGNORECASE | re.MULTILINE)
_FOURIER = re.compile(r"^[ \t]*#[ \t]*(CONST|HARMO)", re.IGNORECASE | re.MULTILINE)
_MOMOCS = re.compile(r"\s*~")
_CHAIN = re.compile(r"\s*[^\n]{1,200}?[ \t]\d+[ \t]+\d+[ \t]+\S+[ \t]+\d+(\s+[0-7](?=\s)){8}")
_CHAIN_HEAD = re.compile(r"\s*(.{1,200}?)[ \t]+(\d+)[ \t]+(\d+)[ \t]+(\d+[.,]\S+|0)[ \t]+(\d+)\s")
_CHAIN_STEPS = np.array([(1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1)])
_MOST_HARMONICS = 1000
_LEAST_LANDMARKS = 40


def _numbers(line: Line, count: int) -> list[float]:
    try:
        if len(values := [float(part) for part in line[1].replace(",", ".").split()]) == count:
            return values
    except ValueError:
        pass
    raise InputError(f"line {line[0]}: need {count} numbers, found {line[1][:40]!r}")


def _table(lines: list[Line], columns: int) -> np.ndarray:
    return np.array([_numbers(line, columns) for line in lines]).reshape(-1, columns)


def _blocks(lines: list[Line], opens: Callable[[str], object]) -> list[list[Line]]:
    """Runs of lines, each from one that opens a block up to the next."""
    starts = [place for place, (_, text) in enumerate(lines) if opens(text)]
    return [lines[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=False)]


def _joined(curves: list[np.ndarray]) -> np.ndarray:
    """Open curves, each put after the one whose end is nearest to either of its own."""
    path, rest = [curves[0]], curves[1:]
    while rest:
        ends = np.array([curve[[0, -1]] for curve in rest])
        gaps = np.linalg.norm(ends - path[-1][-1], axis=2)
        nearest, end = np.unravel_index(gaps.argmin(), gaps.shape)
        longest = max(
            geometry.side_lengths(curve)[:-1].max() for curve in (path[-1], rest[nearest])
        )
        if gaps.min() > 3 * longest:
            raise InputError("its open curves do not meet end to end, so they make no outline")
        path.append(rest.pop(nearest)[:: -1 if end else 1])
    return np.concatenate(path)


def _present(points: np.ndarray) -> np.ndarray:
    """Without the points that tpsDig marks as missing, among others that are never negative."""
    missing = (points == -1).all(axis=1)
    return points[~missing] if (points[~missing] >= 0).all() else points


def _tps_outlines(fields: list[list[Line]], name: str, units_per_cm: float) -> list[Outline]:
    curves, landmarks, scale = [], np.empty((0, 2)), 0.0
    flags: list[str] = []
    for (number, text), *rows in fields:
        key, _, value = (part.strip() for part in text.upper().partition("="))
        if key == "SCALE" and value not in ("", "NA"):
            [scale] = _numbers((number, value), 1)
        elif key == "LM" and len(rows) >= _LEAST_LANDMARKS:
            landmarks = _present(_table(rows, 2))
        elif key == "POINTS":
            if _numbers((number, value), 1) != [len(rows)]:
                raise InputError(f"line {number}: {text[:20]}, but {len(rows)} points follow")
            curves.append(_present(_table(rows, 2)))
            flags = ["missing points"] if len(curves[-1]) < len(rows) else flags
    curves = [curve for curve in curves if len(curve) > 1]
    # geomorph and Momocs write an outline as so many landmarks.
    curves = curves or [landmarks] * geometry.is_closed(landmarks)
    if not 0 < len(curves) <= 200:
        raise InputError("need an outline of 1 to 200 CURVES or OUTLINES; landmarks are not one")
    # Open curves beside a closed one are veins or axes.
    paths = [curve for curve in curves if geometry.is_closed(curve)] or [_joined(curves)]
    outlines = [checked(path, name) for path in paths]
    outlines = [replace(outline, flags=outline.flags + flags) for outline in outlines]
    if not 1e-12 < scale < 1e12:
        return outlines
    return [
        replace(o, units_per_cm=units_per_cm / scale, scale_source="TPS SCALE") for o in outlines
    ]


def _tps_records(lines: list[Line], units_per_cm: float) -> Iterator[Record]:
    for block in _blocks(lines, _TPS.match):
        fields = _blocks(block, lambda text: "=" in text)
        pairs = (field[0][1].partition("=") for field in fields)
        values = {key.strip().upper(): value.strip() for key, _, value in pairs}
        image, identity = values.get("IMAGE", ""), values.get("ID", "")
        # tpsDig numbers specimens by itself, and then the image names them better.
        name = identity if identity and not identity.isdigit() else image or identity
        yield name, partial(_tps_outlines, fields, name, units_per_cm)


def _momocs_outline(block: list[Line], name: str) -> list[Outline]:
    return [checked(_table([line for line in block if not line[1][0].isalpha()], 2), name)]


def _momocs_records(lines: list[Line]) -> Iterator[Record]:
    for head, *block in _blocks(lines, lambda text: text[0] == "~"):
        yield head[1][1:], partial(_momocs_outline, block, head[1][1:])


def _fourier_outline(block: list[Line], name: str, harmonics: int) -> list[Outline]:
    if len(block) != harmonics or not 0 < harmonics <= _MOST_HARMONICS:
        raise InputError(f"{len(block)} harmonics; the file's outlines have {harmonics}")
    points = geometry.from_harmonics(_table(block, 4).clip(-1e15, 1e15), max(512, 16 * harmonics))
    # Normalised coefficients have no size, whatever scale the job is given.
    return [replace(checked(points, name), scale_source="normalised")]


def _fourier_records(lines: list[Line]) -> Iterator[Record]:
    def is_name(text: str) -> bool:
        return len(text.split()) < 2 or text[0] not in "+-.0123456789"

    blocks = _blocks([line for line in lines if line[1][0] != "#"], is_name)
    stated = (re.fullmatch(r"#\s*HARMO\s+(\d{1,9})", text.upper()) for _, text in lines[:10])
    harmonics = next(
        (int(found[1]) for found in stated if found), len(blocks[0]) - 1 if blocks else 0
    )
    for head, *block in blocks:
        yield head[1], partial(_fourier_outline, block, head[1], harmonics)


def _chain_outline(head: re.Match[str] | None, text: str) -> list[Outline]:
    if head is None:
        raise InputError("need a name, x, y, area per pixel and area, and then the directions")
    codes = text[head.end() :].split()
    if not set(codes) <= set("01234567"):
        raise InputError("a direction is not one of 0 to 7")
    start = np.array([float(head[2]), float(head[3])])
    points = start + np.cumsum(_CHAIN_STEPS[np.array([*codes], int)], axis=0)
    if len(points) and np.abs(points[-1] - start).max() > 1:
        raise InputError("an open curve: the chain does not return to its start; is it cut short?")
    outline = checked(points, head[1])
    # The chain runs through the centres of the edge pixels, which count whole (Pick's theorem).
    outline = replace(outline, area=outline.area + len(points) / 2 + 1)
    [square_mm] = _numbers((1, head[4]), 1)
    if not 1e-12 < square_mm < 1e12:
        return [outline]
    return [replace(outline, units_per_cm=10 / np.sqrt(square_mm), scale_source="chain code")]


def _chain_records(text: str) -> Iterator[Record]:
    for record in re.split(r"\s-1(?=\s|$)", text):
        if record.strip(" \t\n\x1a"):
            head = _CHAIN_HEAD.match(record.lstrip())
            yield head[1] if head else "", partial(_chain_outline, head, record.lstrip())


def _plain_outline(points: np.ndarray, name: str) -> list[Outline]:
    return [checked(points, name)]


def _records(text: str, tps_units_per_cm: float) -> Iterator[Record]:
    def lines() -> list[Line]:
        stripped = enumerate(map(str.strip, text.split("\n")), start=1)
        return [line for line in stripped if line[1].strip("\x1a")]

    start = text[:1000]
    if _TPS.search(start):
        return _tps_records(lines(), tps_units_per_cm)
    if _FOURIER.search(start):
        return _fourier_records(lines())
    if _MOMOCS.match(start):
        return _momocs_records(lines())
    if _CHAIN.match(start):
        return _chain_records(text)
    if start.lstrip().startswith(("{", "[")) and ('":' in start or '" :' in start):
        return annotations.json_records(text)
    outlines = read_points(text.split("\n"))
    return ((name, partial(_plain_outline, points, name)) for name, points in outlines)


def read_outlines(content: bytes, tps_units_per_cm: float = 1.0) -> list[Outline | Omission]:
    """Each outline of a file, or what is wrong with it."""
    if content.startswith(annotations.ROI_MAGIC):
        return [annotations.read_roi(content)]
    if content.isascii() and b"\0" not in content:  # which is much quicker to tell
        text = content.decode().replace("\r\n", "\n").replace("\r", "\n")
    else:
        text = files.decode(content)
    found: list[Outline | Omission] = []
    records = list(_records(text, tps_units_per_cm))
    if not 0 < len(records) <= MOST_OUTLINES:
        raise InputError(f"{len(records):,} outlines; a file needs 1 to {MOST_OUTLINES:,}")
    for number, (name, read) in enumerate(records, start=1):
        try:
            found += read()
        except InputError as error:
            item = name or (f"outline {number}" if len(records) > 1 else "")
            found.append(Omission(item, str(error), not isinstance(error, NotLeavesError)))
    return found
