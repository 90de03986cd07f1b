"""Numbers and text from the cells of a table, as people and spreadsheets write them."""

import functools
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "none", "nd", "n.d.", "#n/a", "<na>", "-", "--", "."}
    | {"#div/0!", "#value!", "#num!"}  # a spreadsheet's formula on a gap
    | {"\N{EN DASH}", "\N{EM DASH}"}
)
FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SUMMARIES = {"total", "totals", "grandtotal", "sum", "mean", "average", "median", "sd", "stdev"}
_SPACING = re.compile(r"(?<=\d)[ '\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3}(?!\d))")
_POINT = re.compile(r"[+-]?(\d+\.?\d*|\.\d+|[1-9]\d{0,2}(,\d{3})+\.?\d*)([eE][+-]?\d+)?")
_COMMA = re.compile(r"[+-]?(\d+,?\d*|,\d+|[1-9]\d{0,2}(\.\d{3})+,?\d*)([eE][+-]?\d+)?")
_CENSORED = re.compile(
    r"(?:[<>]=?|[≤≥]) ?(?:[\d.,]+(?:e[+-]?\d+)?|[a-z.]{2,6})|n\.?d\.?|b\.?d\.?l?\.?|b?lo[dq]|blq"
    r"|trace|not detected|below (?:the )?(?:detection|lo[dq]).*",
    re.I,
)


class CellError(ValueError):
    """A cell that is not what its column needs."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(cause)
        self.position = position


@functools.lru_cache(1 << 15)
def key(name: str) -> str:
    """A name without its letter case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def shield(text: str) -> str:
    """Mark text that a spreadsheet would run as a formula; :func:`as_text` takes the mark off."""
    return f"'{text}" if FORMULA.match(text) and not _POINT.fullmatch(text) else text


def as_text(cell: Any) -> str:
    """A cell as trimmed text, empty where it is missing."""
    if not isinstance(cell, str):
        if cell is None or cell != cell:
            return ""
        return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
    text = unicodedata.normalize("NFC", cell).replace("\N{NO-BREAK SPACE}", " ").strip()
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def _bare(cell: Any) -> str:
    text = unicodedata.normalize("NFKC", as_text(cell)).replace("\N{MINUS SIGN}", "-")
    return _SPACING.sub("", text.removeprefix("'"))


def is_number(cell: Any) -> bool:
    """Whether a cell reads as a number, with either decimal mark."""
    text = _bare(cell)
    return bool(_POINT.fullmatch(text) or _COMMA.fullmatch(text))


def closing_kind(row: list[Any]) -> str | None:
    """What a row is if no data follows it: a footnote, a total, or None for data."""
    written = (text for text in map(as_text, row) if text)
    first = next(written, "")
    if key(first) in _SUMMARIES and all(map(is_number, written)):
        return "a total or other summary below the table"
    return "a note below the table" if len(row) == 1 and not is_number(first) else None


def censored(cells: np.ndarray) -> np.ndarray:
    """The text of each cell that gives a laboratory's limit in place of a value; else empty."""
    if cells.dtype.kind in "fiub":
        return np.full(len(cells), "", dtype=object)
    texts = (cell.strip() if isinstance(cell, str) else "" for cell in cells.tolist())
    return np.array([text if _CENSORED.fullmatch(text) else "" for text in texts], dtype=object)


def decimal_marks(cells: Any) -> set[str]:
    """The decimal marks that cells show beyond doubt: 1,5 shows one, and 1,500 does not."""
    marks = set()
    for cell in cells:
        if cell.isdecimal() or ("." in marks and "," not in cell and cell.count(".") == 1):
            continue
        text = _bare(cell)
        point, comma = _POINT.fullmatch(text), _COMMA.fullmatch(text)
        if bool(point) != bool(comma):
            marks.add("." if point else ",")
    return marks


def as_numbers(cells: np.ndarray, table_marks: Callable[[], set[str]]) -> np.ndarray:
    """One column as floats, NaN where missing.

    Where the column does not show whether 1,500 is 1.5 or 1500, ``table_marks`` is asked for
    the decimal marks of the rest of the table.
    """
    if cells.dtype.kind in "fiub":
        return _finite(cells.astype(float), cells)
    if table_marks() != {","}:
        try:
            return _finite(_plain_numbers(cells), cells)
        except (ValueError, TypeError):
            pass
    written = [cell for cell in cells if isinstance(cell, str)]
    marks = decimal_marks(written) or table_marks()
    values = np.full(len(cells), np.nan)
    for position, cell in enumerate(cells):
        text = _bare(cell)
        if text.casefold() not in MISSING:
            values[position] = _number(text, marks if isinstance(cell, str) else {"."}, position)
    return _finite(values, cells)


def _plain_numbers(cells: np.ndarray) -> np.ndarray:
    """The quick way, for cells as programs write them. Raises on anything else."""
    try:
        written = "".join(cells.tolist())
    except TypeError:  # a workbook mixes numbers and text
        written = "".join(cell for cell in cells if isinstance(cell, str))
    if "_" in written:  # Python reads 1_000 as a number, and a sample named 3_1 is not 31
        raise ValueError
    try:
        return cells.astype(float)
    except ValueError:
        return np.where((cells == "") | (cells == "NA"), "nan", cells).astype(float)


def _number(text: str, marks: set[str], position: int) -> float:
    point, comma = _POINT.fullmatch(text), _COMMA.fullmatch(text)
    if not point and not comma:
        raise CellError(position, f"{text[:40]!r} is not a number; leave unknown values empty")
    if point and comma and ("," in text or "." in text):
        if len(marks) != 1 and "," in text:
            raise CellError(
                position,
                f"in {text!r} the comma may mark decimals or thousands; save the table with "
                f"decimal points and no thousands separator",
            )
        point = None if marks == {","} else point
    return float(text.replace(",", "") if point else text.replace(".", "").replace(",", "."))


def _finite(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    if (infinite := np.flatnonzero(np.isinf(values))).size:
        raise CellError(int(infinite[0]), f"{cells[infinite[0]]} is not a finite number")
    return values
