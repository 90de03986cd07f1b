"""The descriptive columns of a table, as numbers or as text."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from leafscape.io import cells
from leafscape.io.tables import Table
from leafscape.spectra.library.store import as_texts

SAMPLE_COLUMNS = (
    *("sample_id", "sample", "sample_name", "sample_code", "sample_number", "sample_no"),
    *("leaf_id", "specimen_id", "specimen", "id", "uid", "spectrum_id", "spectra_id"),
)
_CODE_HEADING = re.compile("id$|code|plot|site|tree|plant|group|block|batch|sample|file")
_MISSING_CODES = (-999.0, -9999.0, -32768.0)
_PADDED_OR_LONG = re.compile(r"0\d+|\d{16,}")


def descriptive_columns(table: Table, columns: Sequence[str]) -> pd.DataFrame:
    """Columns of numbers become floats, unless that would change a code: 007, or 1.1 and 1.10."""
    return pd.DataFrame({name: _typed(table, name) for name in columns}, index=range(len(table)))


def _typed(table: Table, column: str) -> np.ndarray:
    values = table.values(column)
    if values.dtype.kind != "f":
        return values
    texts = table.text(column)
    written = set(texts[np.isfinite(values)])
    merges = len(written) > len(np.unique(values[np.isfinite(values)]))
    if any(map(_PADDED_OR_LONG.fullmatch, written)) or (
        merges and _CODE_HEADING.search(cells.key(column))
    ):
        return texts
    return without_missing_codes(values)


def without_missing_codes(values: np.ndarray) -> np.ndarray:
    """The values, with NaN for codes such as -9999."""
    return np.where(np.isin(values, _MISSING_CODES), np.nan, values)


def is_numeric(column: pd.Series) -> bool:
    """Whether a descriptive column holds numbers."""
    return column.dtype.kind == "f"


def stack(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Put frames one under another. A column that is text in any of them is text in all."""
    text = {name for frame in frames for name, column in frame.items() if not is_numeric(column)}
    agreed = [
        frame.assign(**{name: as_texts(frame[name]) for name in text if name in frame})
        for frame in frames
    ]
    return pd.concat(agreed, ignore_index=True).fillna(dict.fromkeys(text, ""))


def header_of(frame: pd.DataFrame, source: str) -> Table:
    """A frame's headings, to search as a table's."""
    return Table(source, dict.fromkeys(frame.columns, np.empty(0)), np.empty(0))


def joint_text(frame: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Each row's values in these columns, as one text; empty if all of them are."""
    parts = zip(*(as_texts(frame[column]) for column in columns), strict=True)
    return np.array(["/".join(part) if any(part) else "" for part in parts], dtype=object)


def merge_rows(frame: pd.DataFrame, codes: np.ndarray) -> pd.DataFrame:
    """One row for each code from 0 up: the mean of numbers, and the distinct texts."""
    merged = {}
    for name, column in frame.items():
        if is_numeric(column):
            groups = column.groupby(codes)
            # The mean of equal numbers may differ from them in the last digit.
            merged[name] = groups.mean().where(groups.min() != groups.max(), groups.min())
            continue
        pairs = pd.DataFrame({"code": codes, "text": column.to_numpy()}).drop_duplicates()
        pairs = pairs[pairs["text"] != ""]
        differing = pairs["code"].duplicated(keep=False)
        listed = pairs[differing].groupby("code")["text"].agg("; ".join)
        texts = pd.concat([pairs[~differing].set_index("code")["text"], listed])
        merged[name] = texts.reindex(range(codes.max() + 1), fill_value="")
    return pd.DataFrame(merged, index=range(codes.max() + 1))
