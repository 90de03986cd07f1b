"""Which sample each row is a scan of."""

import posixpath
import re

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io import cells
from leafscape.spectra.library.readers.columns import (
    SAMPLE_COLUMNS,
    header_of,
    is_numeric,
    joint_text,
)
from leafscape.spectra.library.store import SCAN_COUNTERS, as_texts

_NAMING = re.compile("(sample|specimen|leaf)(id|code|name|label)")
_PLACE_OR_TAXON = re.compile("site|plot|location|species")


def sample_columns(frame: pd.DataFrame, source: str) -> list[str]:
    """The columns that name the samples, as far as the table shows; empty if none does."""
    header = header_of(frame, source)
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
    stems = paths.str.replace(r"\.[A-Za-z]+$", "", regex=True)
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
