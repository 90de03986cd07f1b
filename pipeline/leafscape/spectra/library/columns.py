"""The descriptive columns of a table, as numbers or as text, and the samples that they name.

While a library is read, a numeric column's censored cells travel beside it as a column of text.
"""

import posixpath
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io import cells
from leafscape.io.tables import Table
from leafscape.spectra.library.store import SCAN_COUNTERS, as_texts

SAMPLE_COLUMNS = (
    *("sample_id", "sample", "sample_name", "sample_code", "sample_number", "sample_no"),
    *("leaf_id", "specimen_id", "specimen", "id", "uid", "spectrum_id", "spectra_id"),
)
_CODE_HEADING = re.compile("id$|code|plot|site|tree|plant|group|block|batch|sample|file")
_MISSING_CODES = (-999.0, -9999.0, -32768.0)
_PADDED_OR_LONG = re.compile(r"0\d+|\d{16,}")
_NAMING = re.compile("(sample|specimen|leaf)(id|code|name|label)")
_PLACE_OR_TAXON = re.compile("site|plot|location|species")
CENSORED = "\0censored"
"""Added to a column's name, it names the column of its censored cells."""


def descriptive_columns(table: Table, columns: Sequence[str]) -> pd.DataFrame:
    """Columns of numbers become floats, unless that would change a code: 007, or 1.1 and 1.10."""
    typed = {key: values for name in columns for key, values in _typed(table, name).items()}
    return pd.DataFrame(typed, index=range(len(table)))


def _typed(table: Table, column: str) -> dict[str, np.ndarray]:
    texts = table.text(column)
    try:
        values, censored = table.laboratory_values(column)
    except InputError:
        return {column: texts}
    written = set(texts[np.isfinite(values)])
    merges = len(written) > len(np.unique(values[np.isfinite(values)]))
    if any(map(_PADDED_OR_LONG.fullmatch, written)) or (
        merges and _CODE_HEADING.search(cells.key(column))
    ):
        return {column: texts}
    beside = {column + CENSORED: censored} if censored.any() else {}
    return {column: without_missing_codes(values), **beside}


def described(frame: pd.DataFrame) -> list[str]:
    """The columns that the user gave."""
    return [name for name in frame if not name.endswith(CENSORED)]


def split_censored(frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """The user's columns, and the text of the censored cells of those that are numeric."""
    columns, censored = frame[described(frame)], {}
    for name in [name for name in columns if name + CENSORED in frame]:
        own = as_texts(columns[name])
        # Of repeat analyses, a number counts before any limit, and else the first limit.
        limits = np.array([text.partition("; ")[0] for text in frame[name + CENSORED]], object)
        limits[own != ""] = ""
        # With no number among them, BD or ND are more likely codes than limits.
        is_measured = (own != "").any() or any(text.startswith(("<", ">")) for text in limits)
        if not (is_numeric(columns[name]) and is_measured):
            columns = columns.assign(**{name: own + limits})
        elif limits.any():
            censored[name] = limits
    return columns, censored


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
    return Table(source, dict.fromkeys(described(frame), np.empty(0)), np.empty(0))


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


def sample_columns(frame: pd.DataFrame, source: str) -> list[str]:
    """The columns that name the samples, as far as the table shows; empty if none does."""
    frame, header = frame[described(frame)], header_of(frame, source)
    filled = [name for name in frame if 2 * (as_texts(frame[name]) != "").sum() > len(frame)]
    if named := header_of(frame[filled], source).find(*SAMPLE_COLUMNS):
        return [*_scopes(frame, named), named]
    labels = [name for name in filled if not is_numeric(frame[name]) or _is_whole(frame[name])]
    if named := next((name for name in labels if _NAMING.search(cells.key(name))), None):
        return [*_scopes(frame, named), named]
    if counter := header.find(*SCAN_COUNTERS):
        for name in labels:
            # Twenty replicates of three treatments are sixty plants, not scans of three samples.
            enough = frame[counter].nunique() <= frame[name].nunique() < len(frame)
            if name != counter and enough and not frame.duplicated([name, counter]).any():
                return [name]
    texts = [name for name in labels if not is_numeric(frame[name])]
    return [name for name in texts if len(frame) > 1 and frame[name].is_unique][:1]


def _is_whole(column: pd.Series) -> bool:
    return bool((column.dropna() % 1 == 0).all())


def _scopes(frame: pd.DataFrame, named: str) -> list[str]:
    """Where numbering restarts at each site, the site is part of the name."""
    scopes: list[str] = []
    for column in frame:
        if column != named and _PLACE_OR_TAXON.search(cells.key(column)):
            key = [*scopes, named]
            repeated = frame[frame.duplicated(key, keep=False)]
            if len(repeated) and (repeated.groupby(key)[column].nunique() > 1).mean() > 0.5:
                scopes.append(column)
    return scopes


def file_names(frame: pd.DataFrame) -> np.ndarray:
    """Name scans after their files, with the folder or the ending only where names clash."""
    paths = frame["file"].drop_duplicates()
    # Numbered endings, as in leaf.001, are all that tells such files apart.
    stems = paths.str.replace(r"(\.spectrum)?\.[A-Za-z]+$", "", regex=True)
    names = next(n for n in (stems.map(posixpath.basename), stems, paths) if n.is_unique)
    named = frame["file"].map(dict(zip(paths, names, strict=True)))
    if "title" in frame:
        titles = frame["title"] if len(paths) == 1 else named + "/" + frame["title"]
        named = titles.where(frame["title"] != "", named)
    return named.to_numpy(dtype=object)


def column_names(frame: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """Names from columns. A row with none is named by its number, counted from 1."""
    numbers = np.arange(1, len(frame) + 1).astype(str).astype(object)
    if not columns:
        return numbers
    names = joint_text(frame, columns)
    return np.where(as_texts(frame[columns[-1]]) == "", "row " + numbers, names)


def apply_pattern(names: np.ndarray, pattern: str | None, source: str) -> np.ndarray:
    """Keep the pattern's first group of each name that it matches."""
    if pattern is None:
        return names
    matches = [re.search(pattern, name) for name in names]
    if not any(matches):
        raise InputError(f"{source}: `sample_pattern` matches no name, such as {names[0]!r}")
    parts = zip(matches, names, strict=True)
    return np.array([(match and match[1]) or name for match, name in parts], dtype=object)
