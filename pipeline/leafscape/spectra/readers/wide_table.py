"""Tables with a row for each spectrum and a column for each wavelength, read in parts."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.rows import open_content
from leafscape.io.tables import iter_tables
from leafscape.spectra.readers.columns import descriptive_columns
from leafscape.spectra.readers.headings import Bands, find_bands

ENDINGS = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".xlsx", ".xls", ".gz", ".bz2", ".xz", ".zip")
PART_ROWS = 1000
_MISSING_CODES = (-999.0, -9999.0, -32768.0)
# These tell the header from a title, and the sheet of spectra from a sheet of notes.
_LIKELY_HEADINGS = [
    form.format(nm) for form in ("{}", "X{}", "Wave{}", "{}nm") for nm in (500, 800, 1200, 2000)
]


@dataclass(frozen=True)
class Part:
    """Some rows of a wide table. Values are as written, with NaN in gaps."""

    bands: Bands
    values: np.ndarray
    columns: pd.DataFrame
    lines: np.ndarray
    units: dict[str, str]


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Put the file's name before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{files.redact(source)}: {error}") from None


def iter_parts(
    url: str, sheet: str | None = None, prefix: str | None = None, unit: str | None = None
) -> Iterator[Part]:
    """Read a wide table of any size; see ``find_bands`` for ``prefix`` and ``unit``."""
    bands = None
    with closing(iter_tables(url, PART_ROWS, _LIKELY_HEADINGS, sheet)) as tables:  # type: ignore[type-var]
        for table in tables:
            with naming(url):
                bands = bands or find_bands(table.columns, prefix, unit)
            spectral = {*bands.columns, *bands.skipped}
            values = table.matrix(bands.columns)
            values[np.isin(values, _MISSING_CODES)] = np.nan
            others = [name for name in table.columns if name not in spectral]
            yield Part(bands, values, descriptive_columns(table, others), table.lines, table.units)


def count_rows(url: str) -> int:
    """About how many rows a table has, without parsing it; 0 for a workbook."""
    with ExitStack() as stack:
        stream, kind = open_content(url, files.redact(url), stack)
        if kind == "parquet":
            import pyarrow.parquet

            return pyarrow.parquet.ParquetFile(stream).metadata.num_rows
        blocks = iter(lambda: stream.read(2**22), b"") if kind == "text" else iter(())
        return max(sum(block.count(b"\n") for block in blocks) - 1, 0)
