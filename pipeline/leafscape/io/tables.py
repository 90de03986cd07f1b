"""The one reader of users' tables, and the one writer of ours."""

import copy
import csv
import difflib
import errno
import functools
import itertools
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leafscape.errors import InputError
from leafscape.io import cells, files, layout
from leafscape.io.rows import MAX_BYTES, DelimitedText, Row, open_content, require_size, sheets

MAX_COLUMNS = 100_000
_EVIDENCE_CELLS, _SLOW_CELLS, _WRITTEN_CELLS = 2_000, 1_000_000, 4_000_000
_NEEDS_QUOTES = re.compile('[",\r\n]')
_BLANKS = frozenset({"NA", "N/A", "#N/A", "NaN", "NULL"})
_DAMAGE = (csv.Error, EOFError, UnicodeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


class Table:
    """Rows of a table whose cells are converted on request, with errors that name their place.

    ``lines`` holds each row's line in the file, and ``units`` a row of units under the header.
    A repeated heading gets ``.1``, ``.2`` and so on. A column is a NumPy array, or Arrow's text.
    """

    def __init__(
        self,
        source: str,
        columns: Mapping[str, Any],
        lines: np.ndarray,
        separator: str = "",
        units: dict[str, str] | None = None,
    ) -> None:
        self.source = source
        self.columns = list(columns)
        self.lines = lines
        self.units = units or {}
        self._cells = columns
        self._separator = separator
        self._rows: np.ndarray | None = None
        self._whole: Table | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def _column(self, name: str) -> Any:
        column = self._cells[name]
        return column if self._rows is None else column.take(self._rows)

    @functools.cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.columns:
            found.setdefault(cells.key(name), []).append(name)
        return found

    def find(self, *aliases: str) -> str | None:
        """The column that has the first of these names, whatever its case and punctuation."""
        for alias in aliases:
            if alias in self._cells:
                return alias
            found = self._by_key.get(cells.key(alias), [])
            found = [name for name in found if name.casefold() == alias.casefold()] or found
            if len(found) > 1:
                raise InputError(f"{self.source}: {alias!r} could be any of the columns {found}")
            if found:
                return found[0]
        return None

    def require(self, *aliases: str) -> str:
        """As :meth:`find`, but it is an error if there is no such column."""
        if (found := self.find(*aliases)) is not None:
            return found
        close = difflib.get_close_matches(aliases[0], self.columns, 1, 0.7)
        shown = ", ".join(name[:40] for name in self.columns[:20])
        raise InputError(
            f"{self.source}: no column {' or '.join(map(repr, aliases[:4]))}"
            + (f"; did you mean {close[0]!r}?" if close else ".")
            + f" Its columns are {shown}{', ...' if len(self.columns) > 20 else ''}"
        )

    def numbers(self, column: str) -> np.ndarray:
        """A column as floats, NaN where it is missing."""
        written = self._column(column)
        if (values := self._plain_numbers(written)) is not None:
            return values
        try:
            return cells.as_numbers(_objects(written), lambda: self._decimal_marks)
        except cells.CellError as error:
            place = f"line {self.lines[error.position]}, column {column!r}"
            raise InputError(f"{self.source}, {place}: {error}") from None

    def _plain_numbers(self, written: Any) -> np.ndarray | None:
        """The quick way, for text as programs write numbers."""
        if not isinstance(written, np.ndarray) and self._decimal_marks != {","}:
            with suppress(pa.ArrowInvalid):
                values = np.array(pc.cast(written, pa.float64()).to_numpy(zero_copy_only=False))
                return None if np.isinf(values).any() else values
        return None

    def laboratory_values(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """A column as floats, and the text of its censored cells (``<0.1``, ``n.d.``) or else "".

        A censored cell's number is NaN.
        """
        written = self._column(column)
        if (values := self._plain_numbers(written)) is not None:
            return values, np.full(len(self), "", dtype=object)
        censored, values = cells.censored(_objects(written)), np.full(len(self), np.nan)
        values[censored == ""] = self.take(censored == "").numbers(column)
        return values, censored

    def matrix(self, columns: Sequence[str]) -> np.ndarray:
        """Several columns as a (row, column) array of floats."""
        values = np.empty((len(self), len(columns)))
        for start in range(0, len(columns), 64):  # a few at a time, for the processor's cache
            some = columns[start : start + 64]
            written = [self._column(name) for name in some]
            block = None
            if all(isinstance(column, pa.ChunkedArray) for column in written):
                chunks = [chunk for column in written for chunk in column.chunks]
                block = self._plain_numbers(pa.chunked_array(chunks, pa.string()))
            if block is None:
                block = np.array([self.numbers(name) for name in some])
            values[:, start : start + 64] = block.reshape(len(some), len(self)).T
        return values

    def text(self, column: str) -> np.ndarray:
        """A column as trimmed strings; empty where the cell is empty or says NA."""
        written, positions = self._column(column), slice(None)
        if not isinstance(written, np.ndarray):
            distinct = pc.unique(written)
            written, positions = distinct, pc.index_in(written, distinct).to_numpy()
        texts = map(cells.as_text, _objects(written).tolist())
        return np.array(["" if t in _BLANKS else t for t in texts], dtype=object)[positions]

    def values(self, column: str) -> np.ndarray:
        """A column as numbers if every filled cell is one, or else as text."""
        try:
            return self.numbers(column)
        except InputError:
            return self.text(column)

    def take(self, rows: Any) -> "Table":
        """The rows of a slice, index array or mask, read with the whole table's decimal mark."""
        part = copy.copy(self)
        part._rows = (np.arange(len(self)) if self._rows is None else self._rows)[rows]
        part.lines, part._whole = self.lines[rows], self
        return part

    @functools.cached_property
    def _decimal_marks(self) -> set[str]:
        if self._whole is not None:
            return self._whole._decimal_marks
        rows = max(5, _EVIDENCE_CELLS // len(self.columns))
        starts = (column[:rows] for column in self._cells.values())
        sample = (c for s in starts for c in (s if isinstance(s, np.ndarray) else s.to_pylist()))
        marks = cells.decimal_marks(cell for cell in sample if isinstance(cell, str))
        return marks or ({"."} if self._separator == "," else set())


def _objects(column: Any) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column
    return column.fill_null("").to_numpy(zero_copy_only=False)


def read_table(url: Any, expect: Sequence[str] = (), sheet: str | None = None) -> Table:
    """Read a whole CSV, TSV, Parquet, Excel or R table, packed or not, or a DataFrame.

    ``expect`` names columns that help to tell the header from a title, and the data's sheet from
    the notes'; they need not all be there. A table past the limits in ``io.rows`` is refused.
    """
    [table] = iter_tables(url, None, expect, sheet)
    return table


def iter_tables(
    url: Any, rows: int | None, expect: Sequence[str] = (), sheet: str | None = None
) -> Iterator[Table]:
    """Read a table ``rows`` rows at a time. There is always a first part, if only of no rows."""
    if isinstance(url, pd.DataFrame):
        yield from _frame_tables(url, "the DataFrame", rows)
        return
    source = files.redact(str(url))
    if files.is_folder(url):
        raise InputError(f"{source}: need a table, found a folder")
    expected = {cells.key(name) for name in expect}
    try:
        with ExitStack() as stack:
            stream, kind = open_content(str(url), source, stack)
            if kind == "parquet":
                yield from _parquet_tables(stream, source, rows)
            elif kind == "R":
                yield from _frame_tables(_r_frame(stream, source, expected, sheet), source, rows)
            elif kind == "workbook":
                found = _data_sheet(stream, source, expected, sheet)
                yield from _tables(iter(found), source, rows, expected, None)
            else:
                text = DelimitedText(stream, source, whole=rows is None)
                yield from _tables(text.rows(), source, rows, expected, text)
    except FileNotFoundError:
        raise InputError(f"{source}: no such file") from None
    except (*_DAMAGE, PermissionError, NotImplementedError) as error:
        raise InputError(f"{source}: cannot be read as a table: {error}") from error
    except OSError as error:
        if error.errno in (None, errno.EINVAL) and not isinstance(
            error, ConnectionError | TimeoutError
        ):
            raise InputError(f"{source}: cannot be read as a table: {error}") from error
        raise


def flat_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """A caller's DataFrame as a file would give it: text headings, and a named index as columns."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    flat = frame.reset_index(named) if named else frame
    columns = {}
    for name, (_, column) in zip(layout.headings(flat.columns), flat.items(), strict=True):
        if column.dtype.kind in "iuf":
            columns[name] = column.to_numpy(float, na_value=np.nan)
        else:
            columns[name] = _texts(column)
    return pd.DataFrame(columns)


def _texts(column: pd.Series) -> np.ndarray:
    if column.dtype == object:  # it may hold lists, which have no hash
        return np.array([*map(cells.as_text, column.where(column.notna(), None))], dtype=object)
    positions, distinct = pd.factorize(column)
    return np.array([*map(cells.as_text, distinct.tolist()), ""], dtype=object)[positions]


def _frame_tables(frame: pd.DataFrame, source: str, rows: int | None) -> Iterator[Table]:
    columns = {
        str(name): column.to_numpy()
        if column.dtype.kind == "f"
        else pa.chunked_array(pa.table({"text": column})["text"].chunks or [[]]).cast(pa.string())
        for name, column in flat_frame(frame).items()
    }
    if not columns:
        raise InputError(f"{source}: the table is empty")
    whole = Table(source, columns, np.arange(1, len(frame) + 1), ",")
    if rows is None or not len(whole):
        yield whole
    else:
        yield from (whole.take(slice(start, start + rows)) for start in range(0, len(whole), rows))


def _r_frame(stream: IO[bytes], source: str, expected: set[str], name: str | None) -> pd.DataFrame:
    from leafscape.io.r_data import data_frames

    content = stream.read(MAX_BYTES + 1)
    require_size(source, size=len(content))
    try:
        found = data_frames(content)
    except Exception as error:  # rdata raises whatever its parser raises
        raise InputError(f"{source}: cannot be read as R data: {error!r:.200}") from error
    naming = [each for each, frame in found.items() if layout.matches(list(frame), expected)]
    fitting = [each for each in found if each == name] if name else naming or list(found)
    if len(fitting) != 1:
        raise InputError(
            f"{source}: need one data frame, or its name as `sheet` if the step has that; "
            f"found {', '.join(found) or 'none'}"
        )
    require_size(source, *found[fitting[0]].shape)
    return found[fitting[0]]


def _parquet_tables(stream: IO[bytes], source: str, rows: int | None) -> Iterator[Table]:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(stream)
        whole = rows is None or not file.metadata.num_rows
        if whole:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = sum(group.total_byte_size for group in groups)
            require_size(source, file.metadata.num_rows, file.metadata.num_columns, size)
        first = 1
        for batch in [file.read()] if whole else file.iter_batches(rows):
            arrays = [column.to_numpy(zero_copy_only=False) for column in batch.columns]
            columns = dict(zip(layout.headings(batch.column_names), arrays, strict=True))
            yield Table(source, columns, np.arange(first, first + len(batch)))
            first += len(batch)
    except pa.ArrowException as error:
        raise InputError(f"{source}: cannot be read as Parquet: {error}") from error


def _data_sheet(stream: IO[bytes], source: str, expected: set[str], name: str | None) -> list[Row]:
    try:
        found = sheets(stream)
    except Exception as error:  # the workbook libraries raise whatever their parsers raise
        raise InputError(f"{source}: cannot be read as a workbook: {error}") from error
    if name is not None:
        if name not in found:
            raise InputError(f"{source}: no sheet {name!r}; it has {', '.join(found)}")
        return found[name]
    tabular = {
        title: rows
        for title, rows in found.items()
        if sum(layout.filled(row) > 1 for _, row in rows) > 1 or len(found) == 1
    }
    heads = {title: rows[: layout.TITLE_ROWS] for title, rows in tabular.items()}
    naming = [t for t, head in heads.items() if any(layout.matches(r, expected) for _, r in head)]
    # A sheet that explains the columns names them too, but not in its own header.
    headed = [
        title
        for title in naming
        if layout.matches(heads[title][layout.header_position(heads[title], set())][1], expected)
    ]
    fitting = headed or naming or list(tabular)
    if len(fitting) != 1:
        raise InputError(
            f"{source}: cannot tell which of the sheets {', '.join(fitting or found)} holds the "
            f"data; save that sheet as a file of its own, or set `sheet` if the step has it"
        )
    return found[fitting[0]]


def _tables(
    lines: Iterator[Row],
    source: str,
    rows: int | None,
    expected: set[str],
    text: DelimitedText | None,
) -> Iterator[Table]:
    lines = (line for line in lines if any(str(cell).strip() for cell in line[1]))
    head = list(itertools.islice(lines, layout.TITLE_ROWS))
    if not head:
        raise InputError(f"{source}: the table is empty")
    position = layout.header_position(head, expected)
    header = head[position][1]
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{source}: {len(header):,} columns; the limit is {MAX_COLUMNS:,}")
    below = head[position + 1 :]
    unit_cells = layout.take_units(below, source)
    # Spreadsheets save empty columns beside a table.
    kept = [
        index
        for index, name in enumerate(header)
        if cells.as_text(name)
        or any(index < len(row) and cells.as_text(row[index]) for _, row in head[position:])
    ]
    headings = layout.headings(header[index] for index in kept)
    named = list(zip(headings, kept, strict=True))
    units = {name: unit for name, index in named if (unit := "".join(unit_cells[index:][:1]))}
    separator = text.separator if text else ""
    blocks = _blocks(header, below, lines, source, text)
    marks: dict[str, set[str]] = {}
    for part in _regrouped(blocks, rows):
        if text:
            table = pa.concat_tables([block for block, _ in part])
            columns = {name: table.column(index) for name, index in named}
        else:
            grid = np.concatenate([block for block, _ in part])
            columns = {name: grid[:, index] for name, index in named}
        made = Table(source, columns, np.concatenate([own for _, own in part]), separator, units)
        vars(made).update(marks)
        yield made
        if vars(made).get("_decimal_marks"):  # what one part shows holds for the rest
            marks = {"_decimal_marks": made._decimal_marks}


Block = tuple[Any, np.ndarray]
"""Cells by row and column (Arrow's table for text, an array for a workbook), and their lines."""


def _blocks(
    header: list[Any],
    below: list[Row],
    rest: Iterator[Row],
    source: str,
    text: DelimitedText | None,
) -> Iterator[Block]:
    """The data below the header, of which some rows have been read. The first may be empty."""

    def row_by_row(rows: Iterable[Row]) -> Iterator[Block]:
        body = layout.data_rows(header, rows, source)
        while True:
            part = list(itertools.islice(body, 1 + _SLOW_CELLS // len(header)))
            yield _block_of(part, len(header), source, text)
            if not part:
                return

    if text and below and not cells.closing_kind(below[-1][1]):
        yield from row_by_row(below)
        yield from text.blocks(header)
        below = []
    yield from row_by_row(itertools.chain(below, rest))


def _block_of(rows: list[Row], width: int, source: str, text: DelimitedText | None) -> Block:
    grid = np.full((len(rows), width), "", dtype=object)
    for index, (line, row) in enumerate(rows):
        if len(row) > width and layout.filled(row[width:]):
            raise InputError(
                f"{source}, line {line}: {len(row)} cells under a header of {width}; a value that "
                f"holds the separator {text.separator if text else ''!r} needs quotes"
            )
        grid[index, : len(row)] = row[:width]
    lines = np.array([line for line, _ in rows], int)
    if not text:
        return grid, lines
    flat = grid.T.ravel()
    written = pa.array(flat, pa.string(), mask=(flat == "") | (flat == "NA"))
    columns = [written.slice(position * len(rows), len(rows)) for position in range(width)]
    return pa.table(columns, names=[str(position) for position in range(width)]), lines


def _regrouped(blocks: Iterator[Block], rows: int | None) -> Iterator[list[Block]]:
    """Runs of blocks with ``rows`` rows in all, but for the last run. There is always one."""
    run: list[Block] = []
    count, is_first = 0, True
    for block, lines in blocks:
        while rows and count + len(lines) >= rows:
            cut = rows - count
            yield [*run, (block[:cut], lines[:cut])]
            block, lines, run, count, is_first = block[cut:], lines[cut:], [], 0, False
        if len(lines) or (is_first and not run):
            run.append((block, lines))
            count += len(lines)
    if run:
        yield run


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """A table as pandas writes CSV, but with no text that can act as a spreadsheet formula."""
    header = [_csv_cell(str(name)) for name in frame.columns]
    pieces = [",".join(header).encode(), b"\n"]
    size = 1 + _WRITTEN_CELLS // max(1, len(header))
    for start in range(0, len(frame) if len(header) else 0, size):
        columns = [_csv_column(column) for _, column in frame.iloc[start : start + size].items()]
        lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
        lines = pc.if_else(pc.equal(lines, ""), '""', lines)
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        pieces += [whole[0].as_buffer(), b"\n"]
    return b"".join(pieces)


def _csv_cell(cell: Any) -> str:
    text = cells.shield(cell) if isinstance(cell, str) else str(cell)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _csv_column(column: pd.Series) -> pa.Array:
    if not isinstance(column.dtype, np.dtype) or column.dtype.kind not in "iuf":
        if column.dtype == object:  # in which 1, 1.0 and True would be one value
            texts = [*map(_csv_cell, column.tolist())]
            return pa.array(texts, pa.string(), mask=column.isna().to_numpy())
        positions, distinct = pd.factorize(column)
        written = distinct.astype(str) if distinct.dtype.kind in "Mm" else distinct
        texts = pa.array([*map(_csv_cell, written.tolist())], pa.string())
        return texts.take(pa.array(positions, mask=positions < 0))
    values = column.to_numpy()
    texts = pc.cast(pa.array(values, from_pandas=True), pa.string())
    if values.dtype.kind == "f":
        # Arrow drops the point of whole numbers, and has its own way with exponents.
        if (whole := values == np.rint(values)).any():
            texts = pc.if_else(whole, pc.binary_join_element_wise(texts, ".0", ""), texts)
        size = np.abs(values)
        if (extreme := (size >= 1e6) | ((size <= 1e-4) & (size > 0))).any():
            texts = pc.replace_with_mask(texts, extreme, pa.array(values[extreme].astype(str)))
    return texts


def read_result(folder: str, name: str, **options: Any) -> pd.DataFrame:
    """A CSV file that a step wrote; ``options`` are those of ``pandas.read_csv``."""
    with files.open_file(files.join(folder, name)) as stream:
        frame = pd.read_csv(stream, **{"keep_default_na": False, "na_values": [""], **options})
    for column in frame.select_dtypes("str"):
        frame[column] = frame[column].str.replace(f"^'({cells.FORMULA.pattern})", r"\1", regex=True)
    return frame
