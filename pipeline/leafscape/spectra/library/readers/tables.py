"""Tables of spectra: wide ones are read in parts; transposed, long and two-column ones whole."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io import cells, files, layout
from leafscape.io.rows import open_content
from leafscape.io.tables import Table, iter_tables, read_table
from leafscape.spectra.library.columns import (
    SAMPLE_COLUMNS,
    descriptive_columns,
    without_missing_codes,
)
from leafscape.spectra.library.readers import instruments
from leafscape.spectra.library.readers.headings import (
    FEWEST_BANDS,
    Bands,
    claim_of,
    find_bands,
    stated_unit,
)
from leafscape.spectra.library.readers.text import read_two_columns
from leafscape.spectra.library.store import is_scan_counter
from leafscape.spectra.pretreat.kernels.detectors import ascending_bands

ENDINGS = (
    *(".csv", ".tsv", ".txt", ".dpt", ".prn", ".asc", ".parquet", ".pq", ".xlsx", ".xls"),
    *(".rds", ".rda", ".rdata"),
    *(".gz", ".bz2", ".xz", ".zip"),
)
PART_ROWS = 1000
_LARGEST_TWO_COLUMNS = 4 * 2**20
_AXIS_WORDS = ("wavelength", "wavelengths", "wavenumber", "wave", "wvl", "wl", "lambda", "λ", "")
_AXIS_UNITS = (
    "",
    "nm",
    "um",
    "\N{GREEK SMALL LETTER MU}m",
    "cm1",
    "nanometers",
    "micrometers",
    "microns",
)
_AXIS = re.compile(f"(?=.)({'|'.join(_AXIS_WORDS)})({'|'.join(_AXIS_UNITS)})")
# These tell the header from a title, and the sheet of spectra from a sheet of notes.
_LIKELY_HEADINGS = [
    form.format(nm) for form in ("{}", "X{}", "Wave{}", "{}nm") for nm in (500, 800, 1200, 2000)
] + [word + unit for word in _AXIS_WORDS for unit in _AXIS_UNITS if word + unit]
_SAMPLE_WORDS = re.compile(r"refl(ect(ance)?)?|absorbance")
_STATISTICS = re.compile(r"sd|se|std|stdev|var|variance|err|error|uncertainty|min|max")
_OTHER_WORDS = re.compile(
    r"trans(mittance|mission)?|absorptance|(ir)?rad(iance)?|ref(erence)?|target|tgt|white|dark|dn"
    r"|counts|log"
)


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
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each column that is neither a spectrum nor a description is not read."""
    stated: str | None = None
    """What the file's header says that the values are, scale and all."""


@contextmanager
def in_file(source: str) -> Iterator[None]:
    """Put the file's name before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{files.redact(source)}: {error}") from None


def iter_parts(
    source: Any, sheet: str | None = None, prefix: str | None = None, unit: str | None = None
) -> Iterator[Part]:
    """Read a file or a DataFrame of any size; see ``find_bands`` for ``prefix`` and ``unit``."""
    if not isinstance(source, pd.DataFrame) and (lone := _two_columns(source, unit)):
        yield lone
        return
    bands = None
    with closing(iter_tables(source, PART_ROWS, _LIKELY_HEADINGS, sheet)) as tables:  # type: ignore[type-var]
        for table in tables:
            if bands is None and (axis := _wavelength_column(table)):
                whole = read_table(source, _LIKELY_HEADINGS, sheet)
                unit = unit or stated_unit(axis) or stated_unit(table.units.get(axis, ""))
                if _is_long(whole, axis):
                    yield from _long(whole, axis, unit)
                else:
                    yield _transposed(whole, axis, prefix, unit)
                return
            with in_file(table.source):
                bands = bands or _bands_of(table, prefix, unit)
            spectral = {*bands.columns, *bands.skipped}
            values = without_missing_codes(table.matrix(bands.columns))
            others = [name for name in table.columns if name not in spectral]
            yield Part(bands, values, descriptive_columns(table, others), table.lines, table.units)


def _two_columns(url: str, unit: str | None) -> Part | None:
    """The spectrum of a text file that is no table, for want of headings."""
    content = b""
    # The table reader has the messages for a damaged archive.
    with ExitStack() as stack, suppress(Exception):
        stream, kind = open_content(url, url, stack)
        content = stream.read(_LARGEST_TWO_COLUMNS) if kind == "text" else b""
    with in_file(url):
        if instruments.is_binary(content):
            raise InputError(instruments.UNKNOWN_BINARY)
        if len(content) == _LARGEST_TWO_COLUMNS:
            return None
        lines = content.decode(files.encoding_of(content), errors="replace").splitlines()
        if any(map(_heads_wavelengths, lines[: layout.TITLE_ROWS])):
            return None
        if (scan := read_two_columns(lines, unit)) is None:
            return None
    kept, seams = ascending_bands(scan.wavelengths)
    stated = scan.quantity if scan.quantity in ("reflectance", "percent", "absorbance") else None
    claim = None if stated or "no stated" in scan.quantity else scan.quantity
    bands = Bands([], scan.wavelengths[kept], [], seams, claim)
    columns = pd.DataFrame({"sample_id": [_stem(url)]})
    values = without_missing_codes(np.where(np.abs(scan.values) < 1e30, scan.values, np.nan))
    return Part(bands, values[None, kept], columns, np.array([2]), {}, "column", stated=stated)


def _heads_wavelengths(line: str) -> bool:
    """Whether a line is the header of a table with a column of wavelengths."""
    headings = re.split("[,;\t]", line[:200])
    headings = headings if len(headings) > 1 else line[:200].split()
    return len(headings) == 2 and any(_AXIS.fullmatch(cells.key(name)) for name in headings)


def _stem(url: str) -> str:
    name = files.name_of(url)
    return (name.rpartition(".")[0] or name).removesuffix(".spectrum")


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
    """The column down which the wavelengths run, in a transposed or a long table."""
    # Further along a wide table, WL or NM is more likely a trait.
    is_narrow = sum(bool(re.search(r"\d{3}", name)) for name in table.columns) < 3
    for name in table.columns if is_narrow else table.columns[:3]:
        if not _AXIS.fullmatch(cells.key(name)):
            continue
        is_plain = cells.key(name).startswith(("wavel", "waven"))
        if is_plain and (is_narrow or len(set(table.text(name))) > 1):
            return name
        if (is_narrow or name == table.columns[0]) and _holds_wavelengths(table, name):
            return name
    return None


def _is_long(table: Table, axis: str) -> bool:
    """Whether the wavelengths repeat, or one column has the values and another tells whose."""
    if 3 * len(set(table.text(axis))) < 2 * len(table):
        return True
    if len(_value_columns(table.columns)) != 1:
        return False
    others = (name for name in table.columns if name not in _not_spectra(table.columns))
    return bool(table.find(*SAMPLE_COLUMNS)) or any(len(set(table.text(n))) == 1 for n in others)


def _words(heading: str) -> list[str]:
    return re.findall("[a-z]+", heading.lower())


def _not_spectra(headings: list[str]) -> dict[str, str]:
    """Where some headings say reflectance, why each of those that say something else is unread."""

    def has(heading: str, words: re.Pattern[str]) -> bool:
        return any(map(words.fullmatch, _words(heading)))

    # Beside leaf_R, leaf_T is its transmittance.
    paired = {name[:-1] + "T" for name in headings if re.search(r"(^|[\W_])R$", name)}
    others = [name for name in headings if name in paired]
    for word in ("refl", "absorbance"):
        named = [n for n in headings if has(n, _SAMPLE_WORDS) and word in n.lower()]
        if plain := [n for n in named if not has(n, _STATISTICS) and not has(n, _OTHER_WORDS)]:
            kinds = (_SAMPLE_WORDS, _STATISTICS, _OTHER_WORDS)
            rest = set(headings).difference(plain)
            others += [n for n in headings if n in rest and any(has(n, kind) for kind in kinds)]
            break
    return dict.fromkeys(others, "its heading says that it is not the sample's spectrum")


def _transposed(table: Table, axis: str, prefix: str | None, unit: str | None) -> Part:
    """Each column after ``axis`` is a spectrum. Rows with a word for a wavelength describe them."""
    written, position = table.text(axis), table.columns.index(axis)
    before, after = table.columns[:position], table.columns[position + 1 :]
    spectra = [name for name in before if claim_of(name) or not after] + after
    skipped = _not_spectra(spectra)
    skipped |= {name: "it stands before the wavelengths" for name in before if name not in spectra}
    skipped |= {
        n: "it holds no numbers" for n in spectra if not any(map(cells.is_number, table.text(n)))
    }
    spectra, labels = [name for name in spectra if name not in skipped], layout.headings(written)
    with in_file(table.source):
        if not spectra:
            raise InputError(f"no spectra stand beside the column {axis!r}")
        bands = find_bands(labels, prefix, unit)
    values = table.take(pd.Index(labels).get_indexer(bands.columns)).matrix(spectra).T
    names = [_unnumbered(name, spectra) for name in spectra]
    if len(spectra) == 1:  # the heading is then the quantity, and the file has the name
        names, bands = [_stem(table.source)], replace(bands, claim=claim_of(spectra[0]))
    is_other = ~np.isin(labels, [*bands.columns, *bands.skipped])
    others = table.take(is_other)
    rows = [np.array(names, dtype=object), *np.array([others.text(name) for name in spectra]).T]
    headings = layout.headings(["sample_id", *written[is_other]])
    places = 1 + pd.Index(table.columns).get_indexer(spectra)
    described = Table(table.source, dict(zip(headings, rows, strict=True)), places)
    columns = descriptive_columns(described, headings)
    return Part(bands, without_missing_codes(values), columns, places, {}, "column", skipped)


def _long(table: Table, axis: str, unit: str | None) -> Iterator[Part]:
    """A row for each spectrum and wavelength. Spectra with the same wavelengths make a part."""
    codes = {name: pd.factorize(table.text(name))[0] for name in table.columns}
    band, labels = codes.pop(axis), pd.unique(table.text(axis))
    with in_file(table.source):
        if len(found := _value_columns(list(codes))) != 1:
            raise InputError(
                "its wavelengths repeat, as in a table with a row for each sample and wavelength; "
                "head the one column of values reflectance, absorbance or value"
            )
        del codes[measured := found[0]]
        spectrum = _number_spectra(codes, band)
    first = np.unique(spectrum, return_index=True)[1]
    constant = [name for name, own in codes.items() if (own == own[first][spectrum]).all()]
    skipped = {name: "it varies within a spectrum" for name in codes if name not in constant}
    values = without_missing_codes(table.numbers(measured))
    order = np.argsort(spectrum, kind="stable")
    alike: dict[bytes, list[np.ndarray]] = {}
    for rows in np.split(order, np.cumsum(np.bincount(spectrum))[:-1]):
        alike.setdefault(band[rows].tobytes(), []).append(rows)
    for members in alike.values():
        headings = layout.headings(labels[band[members[0]]])
        with in_file(f"{table.source}, line {table.lines[members[0][0]]}"):
            if len(headings) < FEWEST_BANDS:
                raise InputError("few other rows describe the same spectrum; is a name mistyped?")
            bands = replace(find_bands(headings, None, unit), claim=claim_of(measured))
        rows = np.array(members)
        heads, kept = table.take(rows[:, 0]), pd.Index(headings).get_indexer(bands.columns)
        columns = descriptive_columns(heads, constant)
        yield Part(bands, values[rows[:, kept]], columns, heads.lines, table.units, "line", skipped)


def _value_columns(headings: list[str]) -> list[str]:
    others = _not_spectra(headings)
    left = [name for name in headings if name not in others]
    named = [name for name in left if any(map(_SAMPLE_WORDS.fullmatch, _words(name)))]
    return named or [name for name in left if cells.key(name) in ("value", "values", "r", "y")]


def _number_spectra(codes: dict[str, np.ndarray], band: np.ndarray) -> np.ndarray:
    """The spectrum of each row of a long table, from as many columns as it takes to tell."""

    def distinct(spectrum: np.ndarray) -> int:
        return len(pd.unique(spectrum * len(band) + band))

    naming = {cells.key(name) for name in SAMPLE_COLUMNS}
    names = [name for name in codes if cells.key(name) in naming or is_scan_counter(name)]
    spectrum = np.zeros(len(band), dtype=np.int64)
    for name in [*names, *codes]:
        split = pd.factorize(spectrum * len(band) + codes[name])[0]
        before, after = (distinct(each) / (each.max() + 1) for each in (spectrum, split))
        # A column that varies along a spectrum, such as its SD, would cut it to pieces.
        if after >= 3 and (name in names or after > 0.6 * before):
            spectrum = split
    # Scans with one name follow each other, each with every wavelength.
    rows = pd.DataFrame({"spectrum": spectrum, "band": band})
    by_band = rows.groupby(["spectrum", "band"])
    scans = by_band["band"].transform("size").groupby(spectrum).transform("min")
    scan = np.where(scans > 1, by_band.cumcount(), 0)
    spectrum = pd.factorize(spectrum * len(band) + scan)[0]
    if distinct(spectrum) < 0.9 * len(band):
        raise InputError("cannot tell which rows are one spectrum; name each in a column sample_id")
    return spectrum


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
