"""Tables with a row for each spectrum, read in parts; or with a column for each, read whole."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io import cells, files, layout
from leafscape.io.rows import open_content
from leafscape.io.tables import Table, iter_tables, read_table
from leafscape.spectra.library.readers.columns import descriptive_columns, without_missing_codes
from leafscape.spectra.library.readers.headings import Bands, claim_of, find_bands, stated_unit

ENDINGS = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".xlsx", ".xls", ".gz", ".bz2", ".xz", ".zip")
PART_ROWS = 1000
_AXIS_WORDS = ("wavelength", "wavelengths", "wavenumber", "wave", "wvl", "wl", "lambda", "λ", "")
_AXIS_UNITS = ("", "nm", "um", "\N{GREEK SMALL LETTER MU}m", "cm1")
_AXIS = re.compile(f"(?=.)({'|'.join(_AXIS_WORDS)})({'|'.join(_AXIS_UNITS)})")
# These tell the header from a title, and the sheet of spectra from a sheet of notes.
_LIKELY_HEADINGS = [
    form.format(nm) for form in ("{}", "X{}", "Wave{}", "{}nm") for nm in (500, 800, 1200, 2000)
] + [word + unit for word in _AXIS_WORDS for unit in _AXIS_UNITS if word + unit]


@dataclass(frozen=True)
class Part:
    """Some rows of a wide table. Values are as written, with NaN in gaps."""

    bands: Bands
    values: np.ndarray
    columns: pd.DataFrame
    lines: np.ndarray
    units: dict[str, str]
    place: str = "line"
    """What ``lines`` count: columns, if the table is transposed."""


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
            if bands is None and (axis := _wavelength_column(table)):
                yield _transposed(read_table(url, _LIKELY_HEADINGS, sheet), axis, prefix, unit)
                return
            with naming(url):
                bands = bands or _bands_of(table, prefix, unit)
            spectral = {*bands.columns, *bands.skipped}
            values = without_missing_codes(table.matrix(bands.columns))
            others = [name for name in table.columns if name not in spectral]
            yield Part(bands, values, descriptive_columns(table, others), table.lines, table.units)


def _bands_of(table: Table, prefix: str | None, unit: str | None) -> Bands:
    try:
        return find_bands(table.columns, prefix, unit)
    except InputError as error:
        # Numbers down the first column may as well name samples, so the user has to say.
        if _holds_wavelengths(table, table.columns[0]):
            hint = "If wavelengths run down its first column, head that column `wavelength`"
            raise InputError(f"{error}. {hint}") from None
        raise


def _holds_wavelengths(table: Table, column: str) -> bool:
    try:
        return bool(find_bands(list(dict.fromkeys(table.text(column))), None, None))
    except InputError:
        return False


def _wavelength_column(table: Table) -> str | None:
    """The column down which the wavelengths run, in a transposed table."""
    for name in filter(lambda name: _AXIS.fullmatch(cells.key(name)), table.columns[:3]):
        # Further along a wide table, WL or NM is more likely a trait.
        if cells.key(name).startswith(("wavel", "waven")) and len(set(table.text(name))) > 1:
            return name
        if name == table.columns[0] and _holds_wavelengths(table, name):
            return name
    return None


def _transposed(table: Table, axis: str, prefix: str | None, unit: str | None) -> Part:
    """Each column after ``axis`` is a spectrum. Rows with a word for a wavelength describe them."""
    written, position = table.text(axis), table.columns.index(axis) + 1
    spectra, labels = table.columns[position:], layout.headings(written)
    with naming(table.source):
        if not spectra or 3 * len(set(written)) < 2 * len(written):
            raise InputError(
                f"the values of {axis!r} repeat, or no spectra follow that column; give each "
                f"spectrum one row, with a column for each wavelength"
            )
        unit = unit or stated_unit(axis) or stated_unit(table.units.get(axis, ""))
        bands = find_bands(labels, prefix, unit)
    values = table.take(pd.Index(labels).get_indexer(bands.columns)).matrix(spectra).T
    names = [_unnumbered(name, spectra) for name in spectra]
    if len(spectra) == 1:  # the heading is then the quantity, and the file has the name
        names = [files.name_of(table.source).rpartition(".")[0]]
        bands = replace(bands, claim=claim_of(spectra[0]))
    is_other = ~np.isin(labels, [*bands.columns, *bands.skipped])
    others = table.take(is_other)
    rows = [np.array(names, dtype=object), *np.array([others.text(name) for name in spectra]).T]
    headings = layout.headings(["sample_id", *written[is_other]])
    places = position + 1 + np.arange(len(spectra))
    described = Table(table.source, dict(zip(headings, rows, strict=True)), places)
    columns = descriptive_columns(described, headings)
    return Part(bands, without_missing_codes(values), columns, places, {}, "column")


def _unnumbered(heading: str, headings: list[str]) -> str:
    """The heading as it was written; the table reader numbers its repeats, which are replicates."""
    first, _, number = heading.rpartition(".")
    return first if number.isdecimal() and first in headings else heading


def count_rows(url: str) -> int:
    """About how many rows a table has, without parsing it; 0 for a workbook."""
    with ExitStack() as stack:
        stream, kind = open_content(url, files.redact(url), stack)
        if kind == "parquet":
            import pyarrow.parquet

            return pyarrow.parquet.ParquetFile(stream).metadata.num_rows
        blocks = iter(lambda: stream.read(2**22), b"") if kind == "text" else iter(())
        return max(sum(block.count(b"\n") for block in blocks) - 1, 0)
