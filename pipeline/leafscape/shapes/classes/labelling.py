"""Which class, group and clade each leaf belongs to, from the settings that name their columns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.step import Input, Settings
from leafscape.errors import InputError
from leafscape.shapes.outlines.readers.labels import FOLDER, Labels, folder_columns, one_spelling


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
        None, description="A column, or `file`, whose leaves are also held out together."
    )
    clade: str | None = Field(None, description="A column that gathers classes, to test diversity.")

    @property
    def named_columns(self) -> list[str]:
        """The columns that the settings name."""
        return [name for name in (self.label, self.group, self.clade) if name]

    def read_labels(self) -> Labels | None:
        """The table, checked for those columns."""
        table = Labels(self.labels, self.key, self.named_columns) if self.labels else None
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
        names = (
            labels.table.find(name) for name in (label, settings.group, settings.clade) if name
        )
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
