"""The one reader of users' tables, and the one writer of ours."""

import csv
import difflib
import errno
import functools
import itertools
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io import cells, files, layout
from leafscape.io.rows import Row, open_content, sheets, text_rows

MAX_COLUMNS = 100_000
_EVIDENCE_CELLS = 2_000
_DAMAGE = (csv.Error, EOFError, UnicodeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


class Table:
    """Rows of a table whose cells are converted on request, with errors that name their place.

    ``lines`` holds each row's line in the file, and ``units`` a row of units under the header.
    A repeated heading gets ``.1``, ``.2`` and so on.
    """

    def __init__(
        self,
        source: str,
        columns: dict[str, np.ndarray],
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

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, *aliases: str) -> str | None:
        """The column that has the first of these names, whatever its case and punctuation."""
        for alias in aliases:
            if alias in self._cells:
                return alias
            found = [name for name in self.columns if cells.key(name) == cells.key(alias)]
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
        try:
            return cells.as_numbers(self._cells[column], lambda: self._decimal_marks)
        except cells.CellError as error:
            place = f"line {self.lines[error.position]}, column {column!r}"
            raise InputError(f"{self.source}, {place}: {error}") from None

    def laboratory_values(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """A column as floats, and the text of its censored cells (``<0.1``, ``n.d.``) or else "".

        A censored cell's number is NaN.
        """
        written = self._cells[column]
        censored = cells.censored(written)
        if (censored == "").all():
            return self.numbers(column), censored
        rest = Table(self.source, {column: np.where(censored == "", written, "")}, self.lines)
        rest._decimal_marks = self._decimal_marks
        return rest.numbers(column), censored

    def matrix(self, columns: Sequence[str]) -> np.ndarray:
        """Several columns as a (row, column) array of floats."""
        values = np.empty((len(self), len(columns)))
        for position, column in enumerate(columns):
            values[:, position] = self.numbers(column)
        return values

    def text(self, column: str) -> np.ndarray:
        """A column as trimmed strings; empty where the cell is empty or says NA."""
        texts = map(cells.as_text, self._cells[column].tolist())
        blank = {"NA", "N/A", "#N/A", "NaN", "NULL"}
        return np.array(["" if text in blank else text for text in texts], dtype=object)

    def values(self, column: str) -> np.ndarray:
        """A column as numbers if every filled cell is one, or else as text."""
        try:
            return self.numbers(column)
        except InputError:
            return self.text(column)

    def take(self, rows: Any) -> "Table":
        """The rows of a slice, index array or mask, read with the whole table's decimal mark."""
        columns = {name: column[rows] for name, column in self._cells.items()}
        part = Table(self.source, columns, self.lines[rows], self._separator, self.units)
        part._decimal_marks = self._decimal_marks
        return part

    @functools.cached_property
    def _decimal_marks(self) -> set[str]:
        rows = max(5, _EVIDENCE_CELLS // len(self.columns))
        sample = (cell for column in self._cells.values() for cell in column[:rows])
        marks = cells.decimal_marks(cell for cell in sample if isinstance(cell, str))
        return marks or ({"."} if self._separator == "," else set())


def read_table(url: Any, expect: Sequence[str] = (), sheet: str | None = None) -> Table:
    """Read a whole CSV, TSV, Parquet or Excel table, packed or not, or a DataFrame.

    ``expect`` names columns that help to tell the header from a title, and the data's sheet from
    the notes'; they need not all be there.
    """
    [table] = iter_tables(url, None, expect, sheet)
    return table


def iter_tables(
    url: Any, rows: int | None, expect: Sequence[str] = (), sheet: str | None = None
) -> Iterator[Table]:
    """Read a table ``rows`` rows at a time. There is always a first part, if only of no rows."""
    if isinstance(url, pd.DataFrame):
        yield from _frame_tables(url, rows)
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
            elif kind == "workbook":
                found = _data_sheet(stream, source, expected, sheet)
                yield from _tables(iter(found), source, rows, expected, "")
            else:
                separator, lines = text_rows(stream, source)
                yield from _tables(lines, source, rows, expected, separator)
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
            cells_of = column.astype(object).where(column.notna(), None)
            columns[name] = np.array([cells.as_text(cell) for cell in cells_of], dtype=object)
    return pd.DataFrame(columns)


def _frame_tables(frame: pd.DataFrame, rows: int | None) -> Iterator[Table]:
    columns = {str(name): column.to_numpy() for name, column in flat_frame(frame).items()}
    if not columns:
        raise InputError("the DataFrame: the table is empty")
    whole = Table("the DataFrame", columns, np.arange(1, len(frame) + 1), ",")
    size = rows or max(1, len(whole))
    for start in range(0, max(1, len(whole)), size):
        yield whole.take(slice(start, start + size))


def _parquet_tables(stream: IO[bytes], source: str, rows: int | None) -> Iterator[Table]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(stream)
        whole = rows is None or not file.metadata.num_rows
        first = 1
        for batch in [file.read()] if whole else file.iter_batches(rows):
            arrays = [column.to_numpy(zero_copy_only=False) for column in batch.columns]
            columns = dict(zip(layout.headings(batch.column_names), arrays, strict=True))
            yield Table(source, columns, np.arange(first, first + len(batch)))
            first += len(batch)
    except pyarrow.ArrowException as error:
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
    lines: Iterator[Row], source: str, rows: int | None, expected: set[str], separator: str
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
    body = layout.data_rows(header, itertools.chain(below, lines), source)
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
    part = list(itertools.islice(body, rows))
    while True:
        grid = np.full((len(header), len(part)), "", dtype=object)
        for index, (line, row) in enumerate(part):
            _check_width(row, len(header), f"{source}, line {line}", separator)
            grid[: len(row), index] = row[: len(header)]
        columns = {name: grid[index] for name, index in named}
        yield Table(source, columns, np.array([line for line, _ in part], int), separator, units)
        if not (part := list(itertools.islice(body, rows))):
            return


def _check_width(row: list[Any], width: int, place: str, separator: str) -> None:
    if len(row) > width and layout.filled(row[width:]):
        raise InputError(
            f"{place}: {len(row)} cells under a header of {width}; a value that holds the "
            f"separator {separator!r} needs quotes"
        )


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """A table as CSV in which no text can act as a spreadsheet formula."""
    safe = frame.rename(columns=lambda name: cells.shield(str(name)))
    for position, dtype in enumerate(safe.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            column = safe.iloc[:, position]
            if column.astype(str).str.match(cells.FORMULA.pattern).any():
                column = column.astype(object)
                safe.isetitem(
                    position, column.map(lambda v: cells.shield(v) if type(v) is str else v)
                )
    return safe.to_csv(index=False, lineterminator="\n").encode()


def read_result(folder: str, name: str, **options: Any) -> pd.DataFrame:
    """A CSV file that a step wrote; ``options`` are those of ``pandas.read_csv``."""
    with files.open_file(files.join(folder, name)) as stream:
        frame = pd.read_csv(stream, **{"keep_default_na": False, "na_values": [""], **options})
    for column in frame.select_dtypes("str"):
        frame[column] = frame[column].str.replace(f"^'({cells.FORMULA.pattern})", r"\1", regex=True)
    return frame
