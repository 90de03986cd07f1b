"""What is known of each leaf: from a table that names its file, or from the folders it lies in."""

import os
import re
import unicodedata
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io.tables import Table, read_table

FOLDER = "folder"
_KEY_NAMES = ("file", "filename", "image", "path")
_LABEL_NAMES = ("label", "class", "species")
_SUFFIX = re.compile(r"\s*\.(jpe?g?|png|tiff?|bmp|webp|gif|txt|csv|tsv|xy|dat|tps|chc|nef|mom)$")
_WHOLE_NUMBER = re.compile(r"^0*(\d+)(?:[.,]0)?$")


def _plain(name: str) -> str:
    text = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").strip()
    return text.replace(".zip/", "/").removeprefix("./")


def _as_number(text: str) -> str:
    """A whole number in one spelling, since spreadsheets turn 007 into 7 or 7.0."""
    return _WHOLE_NUMBER.sub(r"\1", text)


def _tails(path: str) -> Iterator[str]:
    """a/b/c, then b/c, then c."""
    while path:
        yield path
        path = path.partition("/")[2]


class Labels:
    """A table of labels, whose key column names files, or outlines within files."""

    def __init__(self, url: str, key: str | None, wanted: list[str]) -> None:
        self.table: Table = read_table(url, expect=[key or _KEY_NAMES[0], *wanted])
        self.key = self.table.require(key) if key else self.table.require(*_KEY_NAMES)
        self._entries: dict[str, list[int]] = {}
        for row, name in enumerate(self.table.text(self.key)):
            if name:
                self._entries.setdefault(_plain(name), []).append(row)
        # Entries by the looser names that they also answer to: less of the path, or no suffix.
        self._loose: dict[str, set[str]] = {}
        for entry in self._entries:
            for tail in _tails(_SUFFIX.sub("", entry)):
                self._loose.setdefault(tail, set()).add(entry)
        numbered = [entry for entry in self._entries if _WHOLE_NUMBER.match(entry)]
        self._numbered = {_as_number(entry): entry for entry in numbered}
        if len(self._numbered) < len(numbered):  # the table tells 01 from 1, so zeros matter
            self._numbered = {}
        self._has_row_a_leaf = any(len(rows) > 1 for rows in self._entries.values())
        self._texts = [
            self.table.text(column) for column in self.table.columns if column != self.key
        ]
        self._parts = {
            part: [_as_number(text) for text in self.table.text(column)]
            for part in ("leaf", "name")
            if (column := self.table.find(part)) and column != self.key
        }

    def default_label(self) -> str | None:
        """A column named like a label, or else the only column of text."""
        if named := self.table.find(*_LABEL_NAMES):
            return named
        others = (column for column in self.table.columns if column != self.key)
        texts = [column for column in others if self.table.values(column).dtype == object]
        return texts[0] if len(texts) == 1 else None

    def entry_for(self, path: str) -> str | None:
        """The entry that names this file or outline, by as much of its path as they share."""
        plain = _plain(path)
        if exact := next((tail for tail in _tails(plain) if tail in self._entries), None):
            return exact
        stem = _SUFFIX.sub("", plain)
        for tail in _tails(stem):
            entries = self._loose.get(tail, set())
            if tail != stem:  # a shared ending is no match if the folders before it differ
                entries = {entry for entry in entries if _SUFFIX.sub("", entry) == tail}
            if len(entries) > 1:
                raise InputError(
                    f"{self.table.source}: {path} could be any of {sorted(entries)[:3]}; name "
                    f"files by their paths within the library"
                )
            if entries:
                return next(iter(entries))
        return self._numbered.get(_as_number(stem.rpartition("/")[2]))

    def _row_for(self, entry: str, number: int, name: str, is_shared: bool) -> int:
        rows = self._entries[entry]
        if is_shared and self._has_row_a_leaf and len(rows) == 1 and "leaf" in self._parts:
            stated = self._parts["leaf"][rows[0]]
            return -1 if stated.isdigit() and stated != str(number) else rows[0]
        for part, value in (("leaf", str(number)), ("name", _as_number(name))):
            if len(rows) > 1 and value and part in self._parts:
                rows = [row for row in rows if self._parts[part][row] == value]
        if len(rows) > 1 and any(len(set(texts[rows])) > 1 for texts in self._texts):
            raise InputError(
                f"{self.table.source}, lines {self.table.lines[rows[0]]} and "
                f"{self.table.lines[rows[-1]]}: {entry} has rows that differ; keep one, or number "
                f"the leaves of a file in a column named leaf"
            )
        return rows[0] if rows else -1

    def rows_of(self, leaves: pd.DataFrame) -> np.ndarray:
        """The table's row for each leaf, by its name or else its file; -1 if it has none."""
        by_file = {path: self.entry_for(path) for path in leaves["file"].unique()}
        owners: dict[str, str] = {}
        for path, entry in by_file.items():
            first = owners.setdefault(entry or path, path)
            if os.path.dirname(first) != os.path.dirname(path):
                raise InputError(
                    f"{self.table.source}: {entry} could be {first} or {path}; name files by their "
                    f"paths within the library"
                )
        rows = np.full(len(leaves), -1)
        shared = leaves["file"].duplicated(keep=False).to_numpy()
        for leaf, (path, number, name) in enumerate(leaves[["file", "leaf", "name"]].to_numpy()):
            entry = by_file[path]
            if name and not (entry and name.isdigit()):
                # SHAPE appends the object's number to the image's name.
                named = self.entry_for(name) or self.entry_for(re.sub(r"_\d+$", "", name))
                # The row of another file is not that of an outline that happens to share its name.
                entry = entry if not named or (entry and named in owners) else named
            if entry:
                is_shared = shared[leaf] and entry == by_file[path]
                rows[leaf] = self._row_for(entry, number, name, is_shared)
        if (rows < 0).all():
            example = " ".join(leaves[["file", "name"]].iloc[0]).strip()
            raise InputError(
                f"{self.table.source}: no value of {self.key!r}, such as "
                f"{next(iter(self._entries), '')!r}, names a leaf, such as {example!r}"
            )
        return rows

    def columns_for(self, rows: np.ndarray, as_text: list[str]) -> pd.DataFrame:
        """The table's other columns, with a row for each leaf."""
        columns = {}
        for name in self.table.columns:
            if name != self.key or name in as_text:
                values = self.table.text(name) if name in as_text else self.table.values(name)
                columns[name] = np.where(
                    rows >= 0, values[rows], "" if values.dtype == object else np.nan
                )
        return pd.DataFrame(columns, index=range(len(rows)))


def folder_columns(paths: pd.Series) -> pd.DataFrame:
    """Each file's folder below those that all share, and its levels if folders are nested."""
    folders = [path.replace(".zip/", "/").split("/")[:-1] for path in paths]
    shared = 0
    while shared < max(map(len, folders)) - 1 and len({(*f[: shared + 1],) for f in folders}) == 1:
        shared += 1
    levels = list(zip_longest(*(parts[shared:] for parts in folders), fillvalue=""))
    columns = {FOLDER: ["/".join(parts[shared:]) for parts in folders]}
    if len(levels) > 1:
        columns |= {f"{FOLDER}_{depth}": list(level) for depth, level in enumerate(levels, 1)}
    return pd.DataFrame(columns)


def one_spelling(names: pd.Series) -> pd.Series:
    """Names that differ only in letter case or spacing, as their commonest spelling."""
    spellings: dict[str, str] = {}
    counted = names.value_counts().index
    merged = {
        name: spellings.setdefault(" ".join(name.casefold().split()), name) for name in counted
    }
    return names.map(merged)
