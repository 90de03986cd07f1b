"""What is known of each leaf: from a table that names its file, or from the folders it lies in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.step import Input, Settings
from leafscape.errors import InputError
from leafscape.io.labels import FILE_COLUMNS, NameIndex, plain_number
from leafscape.io.tables import Table, read_table

FOLDER = "folder"
SAMPLE = "sample"
_LABEL_NAMES = ("label", "class", "species")


class Labels:
    """A table whose key column names files, or outlines within files."""

    def __init__(self, table: Table, key: str | None = None) -> None:
        self.table = table
        self.key = table.require(key) if key else table.require(*FILE_COLUMNS)
        self._index = NameIndex(table.text(self.key), table.source)
        self._entries = self._index.rows
        self._has_row_a_leaf = any(len(rows) > 1 for rows in self._entries.values())
        others = [column for column in table.columns if column != self.key]
        self._texts = [table.text(column) for column in others if self._has_row_a_leaf]
        self._parts = {
            part: [plain_number(text) for text in table.text(column)]
            for part in ("leaf", "name")
            if (column := table.find(part)) and column != self.key
        }

    def files_named(self, paths: Sequence[str]) -> list[str]:
        """For each row, the one of these files that it names, or else an empty name."""
        named = [""] * len(self.table)
        for path, entry in self._index.entries_for(paths).items():
            for row in self._entries.get(entry or "", []):
                if named[row]:
                    raise InputError(
                        f"{self.table.source}, line {self.table.lines[row]}: {entry} could be "
                        f"{named[row]} or {path}; give the file's whole name"
                    )
                named[row] = path
        return named

    def default_label(self) -> str | None:
        """A column named like a label, or else the only column of text."""
        if named := self.table.find(*_LABEL_NAMES):
            return named
        unfit = (self.key, self.table.find(SAMPLE))
        others = (column for column in self.table.columns if column not in unfit)
        texts = [column for column in others if self.table.values(column).dtype == object]
        return texts[0] if len(texts) == 1 else None

    def _row_for(self, entry: str, number: int, name: str, is_shared: bool) -> int:
        rows = self._entries[entry]
        if is_shared and self._has_row_a_leaf and len(rows) == 1 and "leaf" in self._parts:
            stated = self._parts["leaf"][rows[0]]
            return -1 if stated.isdigit() and stated != str(number) else rows[0]
        for part, value in (("leaf", str(number)), ("name", plain_number(name))):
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
        by_file = self._index.entries_for(leaves["file"].unique())
        owners, entry_for = set(by_file.values()), self._index.entry_for
        rows = np.full(len(leaves), -1)
        shared = leaves["file"].duplicated(keep=False).to_numpy()
        for leaf, (path, number, name) in enumerate(leaves[["file", "leaf", "name"]].to_numpy()):
            entry = by_file[path]
            if name and not (entry and name.isdigit()):
                # SHAPE appends the object's number to the image's name.
                named = entry_for(name) or entry_for(re.sub(r"_\d+$", "", name))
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


class LabelSettings(Settings):
    labels: Input | None = Field(
        None, description="A table with a column of file names. Without it, folder names label."
    )
    key: str | None = Field(
        None, description="Its column of file names or outline names, if that is not `file`."
    )
    label: str | None = Field(
        None,
        description="The column of classes. By default `label`, `class`, `species` or the only "
        "column of text. For nested folders, `folder_1` is the outermost.",
    )
    group: str | None = Field(
        None, description="A column, or `file`, whose leaves are held out and permuted together."
    )
    clade: str | None = Field(None, description="A column that gathers classes, to test diversity.")

    @property
    def named_columns(self) -> list[str]:
        """The columns that the settings name."""
        return [name for name in (self.label, self.group, self.clade) if name]

    def read_labels(self) -> Labels | None:
        """The table, checked for those columns."""
        expected = [self.key or FILE_COLUMNS[0], *self.named_columns]
        table = Labels(read_table(self.labels, expected), self.key) if self.labels else None
        for setting in ("label", "group", "clade"):
            name = getattr(self, setting)
            if not name or name == "file" or name.partition("_")[0] == FOLDER:
                continue
            if table:
                table.table.require(name)
            elif setting != "label":
                raise InputError(
                    f"{setting} is {name!r}, but there is no table of labels; give labels, or use "
                    f"file, folder or a level of folders such as folder_1"
                )
        return table


@dataclass(frozen=True)
class Labelling:
    """By leaf. Names are empty where they are unknown."""

    target: str
    columns: pd.DataFrame
    classes: np.ndarray
    groups: np.ndarray | None
    clades: np.ndarray | None
    unused_lines: np.ndarray
    """Lines of the table that name no leaf."""


def label_leaves(settings: LabelSettings, leaves: pd.DataFrame) -> Labelling:
    """Join the labels to a table of leaves."""
    labels, folders = settings.read_labels(), folder_columns(leaves["file"])
    label, unused = settings.label, np.empty(0, int)
    if labels:
        label = label or labels.default_label()
        rows = labels.rows_of(leaves)
        wanted = (label, settings.group, settings.clade, SAMPLE)
        names = (labels.table.find(name) for name in wanted if name)
        columns = labels.columns_for(rows, [name for name in names if name])
        unused = np.delete(labels.table.lines, rows[rows >= 0])
    else:
        label = label or FOLDER
        # A label that names no level of folders says what the folders are.
        is_level = label == "file" or label.partition("_")[0] == FOLDER
        columns = folders if is_level else folders.rename(columns={FOLDER: label})

    def column(name: str) -> np.ndarray:
        if name == "file":
            return leaves["file"].to_numpy(object)
        found = (labels.table.find(name) if labels else None) or name
        if found in columns:
            return one_spelling(columns[found]).to_numpy(object)
        if name not in folders and name != f"{FOLDER}_1":
            raise InputError(f"no {name!r}: the folders have the levels {', '.join(folders)}")
        return folders.get(name, folders[FOLDER]).to_numpy(object)

    return Labelling(
        label or "",
        columns if labels or (folders[FOLDER] != "").any() else columns[[]],
        column(label) if label else np.full(len(leaves), "", object),
        column(settings.group) if settings.group else None,
        column(settings.clade) if settings.clade else None,
        unused,
    )


def joined(leaves: pd.DataFrame, columns: pd.DataFrame) -> pd.DataFrame:
    """The leaves with the labels' columns, prefixed where the leaves have one of that name."""
    taken = {name: f"labels_{name}" for name in columns if name in leaves}
    return pd.concat([leaves, columns.rename(columns=taken)], axis=1)
