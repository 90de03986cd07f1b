"""The rows of a delimited text file or a workbook, each with its line number."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import pandas as pd

from leafscape.errors import InputError
from leafscape.io import files

Row = tuple[int, list[Any]]

MAX_LINE_CHARACTERS = 4_000_000
MAX_WORKBOOK_BYTES = 2_000_000_000
_SAMPLE_BYTES = 1 << 25
_SAMPLE_LINES = 60
_SEPARATORS = "\t;,|"
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
_NOTES = re.compile(r"read.?me|licen[cs]e|citation|manifest", re.I)
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def open_content(url: str, source: str, stack: ExitStack) -> tuple[IO[bytes], str]:
    """Open a table's bytes, unpacked, and name their format: text, parquet or workbook."""
    stream = stack.enter_context(files.open_file(url))
    for _ in range(2):
        start = stream.read(8)
        stream.seek(0)
        if start.startswith(b"PAR1"):
            return stream, "parquet"
        if start.startswith(_OLD_EXCEL):
            return stream, "workbook"
        if start.startswith(b"PK\x03\x04"):
            archive = stack.enter_context(zipfile.ZipFile(stream))
            if "xl/workbook.xml" in archive.namelist():
                if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                    raise InputError(f"{source}: a workbook of over 2 GB unpacked; save it as CSV")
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
        if name.lower().endswith((".csv", ".tsv", ".txt", ".xlsx", ".xls", ".parquet"))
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


def text_rows(stream: IO[bytes], source: str) -> tuple[str, Iterator[Row]]:
    """The separator of delimited text, and its rows."""
    sample = stream.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES and not sample.startswith((b"\xff\xfe", b"\xfe\xff")):
        sample += stream.readline(MAX_LINE_CHARACTERS)  # so as not to end inside a character
    stream.seek(0)
    text = io.TextIOWrapper(stream, encoding=files.encoding_of(sample))
    lines = _lines(text, source)
    head = list(itertools.islice(lines, _SAMPLE_LINES))
    if head:
        head[0] = head[0].removeprefix("\ufeff")
    if head and head[0].lower().strip('"\n')[:-1] == "sep=":  # Excel's own hint
        separator, head[0] = head[0].strip('"\n')[-1], "\n"
    else:
        separator = max(_SEPARATORS, key=lambda candidate: _regularity(head, candidate))
        if not _regularity(head, separator)[0] and _is_aligned_by_spaces(head):
            separator = " "
    return separator, _split(itertools.chain(head, lines), separator, source)


def _lines(text: IO[str], source: str) -> Iterator[str]:
    while line := text.readline(MAX_LINE_CHARACTERS):
        if len(line) == MAX_LINE_CHARACTERS or "\0" in line:
            raise InputError(f"{source}: not a table: it holds binary data or an endless line")
        yield line.removesuffix("\x1a")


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


def _split(lines: Iterator[str], separator: str, source: str) -> Iterator[Row]:
    latest = ""

    def remembering() -> Iterator[str]:
        nonlocal latest
        for latest in lines:
            yield latest.strip() + "\n" if separator == " " else latest

    reader = csv.reader(remembering(), delimiter=separator, skipinitialspace=True)
    line, width = 1, 0
    for cells in reader:
        # A lone quote swallows the rows after it, silently.
        if reader.line_num > line and any(
            "\n" in cell and cell.count(separator) >= max(2, len(cells) - 1) for cell in cells
        ):
            raise InputError(f'{source}, line {line}: a quote (") opens here and is not closed')
        if not latest.endswith("\n") and 1 < len(cells) < width:
            raise InputError(f"{source}, line {line}: the file ends within a row; is it cut short?")
        yield line, cells
        line, width = reader.line_num + 1, len(cells)
