"""Scan TRY exports of any size, keeping only the few numbers that records are made from."""

import gzip
import io
import lzma
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io import cells, files
from leafscape.io.rows import MAX_LINE_CHARACTERS, open_content
from leafscape.io.tables import Table, iter_tables
from leafscape.maps.records.record_tables import LIKELY_HEADINGS

LATITUDE, LONGITUDE = 59, 60
CONDITIONS = {413: "maturity", 327: "exposition", 1961: "health", 443: "canopy position"}
PART_BYTES = 128_000_000
_BLOCK_BYTES, _BLOCK_ROWS = 8_000_000, 20_000
_DAMAGE = (
    EOFError,
    UnicodeError,
    NotImplementedError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)
_NEEDED = ("ObservationID", "TraitID", "DataID", "StdValue", "AccSpeciesName")
_NUMBERS = (*_NEEDED[:4], "ObsDataID", "OrigObsDataID", "ErrorRisk")
TEXTS = ("AccSpeciesName", "UnitName", "ValueKindName", "OrigValueStr", "Dataset")
_OF_MEASUREMENTS = ["line", *_NUMBERS, *(name for name in TEXTS if name != "OrigValueStr")]


@dataclass(frozen=True)
class Part:
    """The lines of an export that start within a range of its bytes; all of it if ``stop`` is 0."""

    url: str
    start: int = 0
    stop: int = 0


@dataclass
class Scan:
    """What a part holds. Its lines count from its own start, and its texts are codes."""

    lines: int
    rows: int
    measurements: pd.DataFrame  # rows of the wanted traits
    coordinates: pd.DataFrame  # ObservationID, DataID, StdValue
    conditions: pd.DataFrame  # ObservationID, DataID, OrigValueStr
    other_traits: dict[int, int]  # rows by TraitID
    texts: list[str]


@contextmanager
def _unpacking(url: str) -> Iterator[str]:
    """Give a file's name for messages, and turn a damaged archive into one."""
    source = files.redact(url)
    try:
        yield source
    except _DAMAGE as error:
        raise InputError(f"{source}: cannot be read: {error}") from error


def _header(stream: IO[bytes]) -> list[str] | None:
    """The keys of the headings, if this is an export as TRY writes it: tabs and no quoting."""
    line = stream.readline(MAX_LINE_CHARACTERS).decode("utf-8-sig", "replace").rstrip("\r\n")
    headings = [cells.key(name) for name in line.split("\t")]
    native = '"' not in line and "\0" not in line and "\r" not in line
    return headings if native and {*map(cells.key, _NEEDED)} <= set(headings) else None


def try_parts(url: str, sheet: str | None = None) -> list[Part]:
    """Split an export into parts that can be scanned apart; none if this is no TRY export."""
    with _unpacking(url) as source, ExitStack() as stack:
        stream, kind = open_content(url, source, stack)
        if kind == "text" and _header(stream):
            with files.open_file(url) as raw:
                size = raw.seek(0, io.SEEK_END) if _header(raw) else 0
            starts = range(0, size, PART_BYTES)
            return [Part(url, start, start + PART_BYTES) for start in starts] or [Part(url)]
    expected = [*_NEEDED, *LIKELY_HEADINGS]
    with closing(iter_tables(url, 1, expected, sheet)) as tables:  # type: ignore[type-var]
        first = next(tables)
    if not first.find("ObservationID") or not first.find("TraitID", "DataID"):
        return []
    for name in _NEEDED:
        first.require(name)
    return [Part(url)]


def scan_part(part: Part, trait_ids: Sequence[int], sheet: str | None = None) -> Scan:
    """Read one part, a block at a time."""
    codes: dict[str, int] = {"": 0}
    kept: tuple[list[pd.DataFrame], ...] = ([], [], [])
    others: Counter[int] = Counter()
    lines = rows = 0
    for block, lines in _blocks(part, sheet):  # noqa: B007
        rows += len(block)
        wanted, context = block["TraitID"].isin(trait_ids), block["TraitID"].isna()
        others.update(block["TraitID"][~wanted & ~context].astype(int).value_counts().to_dict())
        located = context & block["DataID"].isin((LATITUDE, LONGITUDE)) & block["StdValue"].notna()
        described = context & block["DataID"].isin(CONDITIONS)
        chosen = (
            block.loc[wanted, _OF_MEASUREMENTS],
            block.loc[located, ["ObservationID", "DataID", "StdValue"]],
            block.loc[described, ["ObservationID", "DataID", "OrigValueStr"]],
        )
        for frames, frame in zip(kept, chosen, strict=True):
            frames.append(_compact(frame, codes))
    measurements, coordinates, conditions = (pd.concat(f, ignore_index=True) for f in kept)
    return Scan(lines, rows, measurements, coordinates, conditions, dict(others), list(codes))


def _compact(frame: pd.DataFrame, codes: dict[str, int]) -> pd.DataFrame:
    for name in frame.columns.intersection(TEXTS):
        positions, distinct = pd.factorize(frame[name])
        texts = _decoded(distinct.tolist())
        frame[name] = np.array([codes.setdefault(t, len(codes)) for t in texts], np.int32)[
            positions
        ]
    for name in frame.columns.intersection(["TraitID", "DataID"]):
        frame[name] = frame[name].fillna(0).clip(0, 2**31 - 1).astype(np.int32)
    return frame.astype({"ErrorRisk": np.float32} if "ErrorRisk" in frame else {})


def _decoded(values: list[bytes] | list[str]) -> list[str]:
    if values and isinstance(values[0], bytes):
        # The plain first line keeps a few short names from passing for UTF-16.
        joined = b"\n".join([" ".join(_NUMBERS).encode(), *values])
        values = files.decode(joined).split("\n")[1:]
    return [cells.as_text(value) for value in values]


def _blocks(part: Part, sheet: str | None) -> Iterator[tuple[pd.DataFrame, int]]:
    """Frames of the columns that matter, each with the number of lines read so far."""
    with _unpacking(part.url) as source, ExitStack() as stack:
        stream, kind = open_content(part.url, source, stack)
        if kind == "text" and (headings := _header(stream)):
            yield from _native_blocks(stream, headings, part, source)
            return
    for table in iter_tables(part.url, _BLOCK_ROWS, _NEEDED, sheet):
        yield _frame_of(table), 0


def _frame_of(table: Table) -> pd.DataFrame:
    columns: Mapping[str, str | None] = {name: table.find(name) for name in (*_NUMBERS, *TEXTS)}
    frame = pd.DataFrame({"line": table.lines})
    for name, column in columns.items():
        read, blank = (table.text, "") if name in TEXTS else (table.numbers, np.nan)
        frame[name] = read(column) if column else blank
    return frame


def _native_blocks(
    stream: IO[bytes], headings: list[str], part: Part, source: str
) -> Iterator[tuple[pd.DataFrame, int]]:
    lines = 0 if part.start else 1
    if part.start:
        stream.seek(part.start - 1)
        stream.readline(MAX_LINE_CHARACTERS)
    while True:
        start = stream.tell()
        block = stream.read(
            max(0, min(_BLOCK_BYTES, part.stop - start)) if part.stop else _BLOCK_BYTES
        )
        if block and not block.endswith(b"\n"):
            block += stream.readline(MAX_LINE_CHARACTERS)
        try:
            frame, count = _parse(block, headings)
        except cells.CellError as error:
            line = _lines_before(stream, start) + error.position + 1
            raise InputError(f"{source}, line {line}: {error}") from None
        frame["line"] += lines + 1
        lines += count
        yield frame, lines
        if not block:
            return


def _lines_before(stream: IO[bytes], offset: int) -> int:
    stream.seek(0)
    sizes = (min(_BLOCK_BYTES, offset - start) for start in range(0, offset, _BLOCK_BYTES))
    return sum(stream.read(size).count(b"\n") for size in sizes)


def _parse(block: bytes, headings: list[str]) -> tuple[pd.DataFrame, int]:
    """The rows of a block of whole lines, numbered from 0, and how many lines it has."""
    import pyarrow as pa
    from pyarrow import csv

    names = {cells.key(name): name for name in (*_NUMBERS, *TEXTS)}
    repeated = pa.dictionary(pa.int32(), pa.binary())
    types = {name: repeated if name in TEXTS else pa.float64() for name in names.values()}
    try:
        frame = csv.read_csv(
            pa.py_buffer(block),
            csv.ReadOptions(
                column_names=[names.get(name, "other") for name in headings],
                use_threads=False,
                block_size=len(block) + 1,
            ),
            csv.ParseOptions(delimiter="\t", quote_char=False, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=types, include_columns=list(types), include_missing_columns=True
            ),
        ).to_pandas(use_threads=False)
    except pa.ArrowInvalid:
        return _parse_slowly(block, headings)
    frame[[name for name in TEXTS if cells.key(name) not in headings]] = b""
    frame["line"] = np.arange(len(frame))
    return frame[frame[list(_NUMBERS)].notna().any(axis=1)], len(frame)


def _parse_slowly(block: bytes, headings: list[str]) -> tuple[pd.DataFrame, int]:
    """For blocks that a spreadsheet or editor has touched, and to say what is wrong with others."""
    lines = block.splitlines()
    rows, numbers = [], []
    for number, line in enumerate(lines):
        row = line.split(b"\t")
        if not line.strip() or cells.key(row[0].decode("latin-1")) == headings[0]:
            continue  # an empty line, or the header of an export that was appended
        if len(row) < len(headings) - headings.count("") or any(row[len(headings) :]):
            raise cells.CellError(
                number,
                f"{len(row)} cells under a header of {len(headings)}; the export is cut short or "
                f"was edited. Download it again, or mend this line",
            )
        rows.append(row)
        numbers.append(number)
    frame = pd.DataFrame({"line": np.array(numbers, int)})
    for name in (*_NUMBERS, *TEXTS):
        position = headings.index(cells.key(name)) if cells.key(name) in headings else None
        column = [b"" if position is None else row[position] for row in rows]
        if name in TEXTS:
            frame[name] = np.array(column, object)
            continue
        try:
            written = np.array(_decoded(column), object)
            frame[name] = cells.as_numbers(written, set)
        except cells.CellError as error:
            raise cells.CellError(numbers[error.position], f"column {name}: {error}") from None
    return frame, len(lines)
