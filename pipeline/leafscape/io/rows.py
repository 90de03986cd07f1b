"""The rows of a delimited text file or a workbook, each with its line number."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from leafscape.errors import InputError
from leafscape.io import cells, files

Row = tuple[int, list[Any]]

MAX_LINE_CHARACTERS = 4_000_000
# The limits of a table that is read whole.
MAX_ROWS, MAX_CELLS, MAX_BYTES = 5_000_000, 100_000_000, 1_000_000_000
_SAMPLE_BYTES, _BLOCK_CHARACTERS = 1 << 25, 1 << 24
_SAMPLE_LINES = 60
_SEPARATORS = "\t;,|"
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
_NOTES = re.compile(r"read.?me|licen[cs]e|citation|manifest", re.I)
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_R_NAMES = (".rdata", ".rda", ".rds")
_R_DATA = (b"RDX2\nX\n", b"RDX3\nX\n", b"X\n\0\0\0\2", b"X\n\0\0\0\3")


def require_size(source: str, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    """Refuse a table that is too large to be read whole."""
    limits = (rows, MAX_ROWS, "rows"), (rows * columns, MAX_CELLS, "cells")
    for found, limit, unit in (*limits, (size, MAX_BYTES, "bytes, unpacked")):
        if found > limit:
            raise InputError(
                f"{source}: more than {limit:,} {unit}, which is the limit for this table. "
                f"Remove the rows and columns that are not needed, or average replicates."
            )


def open_content(url: str, source: str, stack: ExitStack) -> tuple[IO[bytes], str]:
    """Open a table's bytes, unpacked, and name their format: text, parquet, workbook or R."""
    stream = stack.enter_context(files.open_file(url))
    for _ in range(2):
        start = stream.read(8)
        stream.seek(0)
        if start.startswith(b"PAR1"):
            return stream, "parquet"
        if start.startswith(_OLD_EXCEL):
            return stream, "workbook"
        if start.startswith(_R_DATA):
            return stream, "R"
        if start.startswith(b"PK\x03\x04"):
            archive = stack.enter_context(zipfile.ZipFile(stream))
            if "xl/workbook.xml" in archive.namelist():
                require_size(source, size=sum(member.file_size for member in archive.infolist()))
                return stream, "workbook"
            stream = stack.enter_context(archive.open(_only_table(archive, source)))
        elif unpack := next((v for k, v in _UNPACKERS.items() if start.startswith(k)), None):
            stream = stack.enter_context(unpack(stream))
        else:
            break
    return stream, "text"


def _only_table(archive: zipfile.ZipFile, source: str) -> str:
    names = [
        name
        for name in archive.namelist()
        if name.lower().endswith((".csv", ".tsv", ".txt", ".xlsx", ".xls", ".parquet", *_R_NAMES))
        and not name.startswith("__MACOSX")
    ]
    names = [name for name in names if not _NOTES.match(files.name_of(name))] or names
    if len(names) != 1:
        raise InputError(f"{source}: need one table in the zip, found {len(names)}; unpack it")
    return names[0]


def sheets(stream: IO[bytes]) -> dict[str, list[Row]]:
    """The rows of each sheet of a workbook."""
    frames = pd.read_excel(stream, sheet_name=None, header=None, dtype=object, na_filter=False)
    return {
        str(name): list(enumerate(frame.to_numpy().tolist(), start=1))
        for name, frame in frames.items()
    }


class DelimitedText:
    """Delimited text, read a row at a time or, where nothing is odd about it, in blocks.

    If it is to be read ``whole``, its lines are counted first, and too many are refused.
    """

    def __init__(self, stream: IO[bytes], source: str, whole: bool) -> None:
        sample = stream.read(_SAMPLE_BYTES)
        if len(sample) < _SAMPLE_BYTES:
            stream = io.BytesIO(sample)  # which saves unpacking it again
        elif not sample.startswith((b"\xff\xfe", b"\xfe\xff")):
            sample += stream.readline(MAX_LINE_CHARACTERS)  # so as not to end inside a character
        stream.seek(0)
        self.source = source
        encoding = "utf-8" if sample.isascii() else files.encoding_of(sample)
        self._text = io.TextIOWrapper(stream, encoding)
        lines = size = 0
        while whole and (block := self._text.read(1 << 22)):
            lines, size = lines + block.count("\n"), size + len(block)
            require_size(source, lines - _SAMPLE_LINES, size=size)
        self._text.seek(0)
        self._unread: deque[str] = deque()
        self._line = 0
        head = [line for _ in range(_SAMPLE_LINES) if (line := self._next_line())]
        if head:
            head[0] = head[0].removeprefix("\ufeff")
        if head and head[0].lower().strip('"\n')[:-1] == "sep=":  # Excel's own hint
            self.separator, head[0] = head[0].strip('"\n')[-1], "\n"
        else:
            self.separator = max(_SEPARATORS, key=lambda candidate: _regularity(head, candidate))
            if not _regularity(head, self.separator)[0] and _is_aligned_by_spaces(head):
                self.separator = " "
        width = min((line.count(self.separator) + 1 for line in head[-5:]), default=0)
        require_size(source, lines - _SAMPLE_LINES, width)
        self._unread.extend(head)

    def _next_line(self) -> str:
        line = self._unread.popleft() if self._unread else self._text.readline(MAX_LINE_CHARACTERS)
        if len(line) >= MAX_LINE_CHARACTERS or "\0" in line:
            raise InputError(f"{self.source}: not a table: it holds binary data or an endless line")
        return line.removesuffix("\x1a")

    def rows(self) -> Iterator[Row]:
        """The rows from here on. :meth:`blocks` may take some in between."""
        latest, start, separator = "", 0, self.separator

        def lines() -> Iterator[str]:
            nonlocal latest, start
            while line := self._next_line():
                self._line += 1
                latest, start = line, start or self._line
                yield line.strip() + "\n" if separator == " " else line

        width = 0
        for row in csv.reader(lines(), delimiter=separator, skipinitialspace=True):
            # A lone quote swallows the rows after it, silently.
            if self._line > start and any(
                "\n" in cell and cell.count(separator) >= max(2, len(row) - 1) for cell in row
            ):
                cause = 'a quote (") opens here and is not closed'
                raise InputError(f"{self.source}, line {start}: {cause}")
            if not latest.endswith("\n") and 1 < len(row) < width:
                cause = "the file ends within a row; is it cut short?"
                raise InputError(f"{self.source}, line {start}: {cause}")
            yield start, row
            start, width = 0, len(row)

    def blocks(self, header: list[str]) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """Cells as text, and their lines, up to the first block that needs reading row by row."""
        while self.separator != " ":
            block = "".join(self._unread) + self._text.read(_BLOCK_CHARACTERS)
            block += (end := self._text.readline(MAX_LINE_CHARACTERS))
            self._unread.clear()
            table = self._parse(block, header) if len(end) < MAX_LINE_CHARACTERS else None
            if table is None:
                self._unread.extend(io.StringIO(block))
                return
            yield table, self._line + 1 + np.arange(len(table))
            self._line += block.count("\n")

    def _parse(self, block: str, header: list[str]) -> pa.Table | None:
        """None unless each line is one row of data, which :meth:`rows` would split alike."""
        separator = self.separator
        last = len(block.rstrip(f"{separator} \n"))  # spreadsheets save empty rows at the end
        content = block[: block.find("\n", last) + 1 or None] if last else ""
        spaced_quote = ' "' in content and re.search(f'(^|[{re.escape(separator)}\n]) +"', content)
        if not content or spaced_quote or "\0" in content or "\x1a" in content:
            return None
        names, written = [str(position) for position in range(len(header))], content.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(written),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(written) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=["", "NA"],
                    strings_can_be_null=True,
                ),
            )
        except ValueError:
            return None
        lines = written.count(b"\n") + (not written.endswith(b"\n"))
        final = next(csv.reader([content[content.rfind("\n", 0, -1) + 1 :]], delimiter=separator))
        odd = len(table) != lines or written.count(b'"') % 2 or cells.closing_kind(final)
        return None if odd or _holds(table, header) or _holds(table, [""] * len(header)) else table


def _holds(table: pa.Table, row: list[str]) -> bool:
    """Whether any row of a table has these cells, but for spaces."""
    alike = np.arange(len(table))
    for position, cell in enumerate(row):
        column = pc.utf8_trim_whitespace(table.column(position).take(alike)).fill_null("")
        wanted = "" if cell.strip() == "NA" else cell.strip()
        if not len(alike := alike[pc.equal(column, wanted).to_numpy()]):
            return False
    return True


def _widths(head: list[str], separator: str) -> list[int]:
    lines = [line.strip(" \n") + "\n" for line in head if line.strip() and line[0] != "#"]
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [len(row) for row in rows]


def _regularity(head: list[str], separator: str) -> tuple[bool, int]:
    """Whether most lines split at this separator, and how many split into the commonest width."""
    try:
        widths = _widths(head, separator)
    except csv.Error:
        return False, 0
    split = [width for width in widths if width > 1]
    if not split or 2 * len(split) < len(widths):
        return False, 0
    return True, max(Counter(split).values())


def _is_aligned_by_spaces(head: list[str]) -> bool:
    widths = set(_widths(head, " "))
    return len(widths) == 1 and min(widths) > 1
