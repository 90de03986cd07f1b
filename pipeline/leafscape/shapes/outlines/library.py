"""The outline library: every leaf's points end to end in one array, with tables beside it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.errors import InputError
from leafscape.io.stores import open_store

KIND = "outlines"
CHUNK_POINTS = 1 << 19
# Name, type and description of each column of the three tables.
LEAF_COLUMNS = {
    "file": (str, "path of the file within the library"),
    "number": (int, "number of the leaf within its file, from 1"),
    "name": (str, "name of the outline within its file"),
    "key": (str, "hash of the outline's points"),
    "first_point": (int, "position of the outline in the array of points"),
    "point_count": (int, "number of points"),
    "x": (float, "mean x of the points, in the units of the file"),
    "y": (float, "mean y of the points, in the units of the file"),
    "raw_area": (float, "area without holes, in the units of the file"),
    "raw_holes": (float, "area of holes, in the units of the file"),
    "units_per_cm": (float, "scale, where it is known"),
    "scale_source": (str, "where the scale comes from"),
    "flags": (str, "reasons to doubt the leaf"),
}
SOURCE_COLUMNS = {
    "file": (str, "path of a file that was read"),
    "checksum": (str, "hash of its content"),
}
OMISSION_COLUMNS = {
    "file": (str, "file of something that gave no leaf"),
    "item": (str, "which part of the file"),
    "reason": (str, "why it gave no leaf"),
    "failure": (bool, "whether it should have given one"),
    **dict.fromkeys(("left", "top", "right", "bottom"), (float, "bounds in the image, in pixels")),
}
_COLUMNS: dict[str, Mapping[str, tuple[type, str]]] = {
    "leaf": LEAF_COLUMNS,
    "source": SOURCE_COLUMNS,
    "omission": OMISSION_COLUMNS,
}


def _variable(table: str, column: str) -> str:
    return column if table == "leaf" else f"{table}_{column}"


def frame_of(table: str, rows: Iterable[tuple]) -> pd.DataFrame:
    """One of the library's tables, from its rows."""
    columns = _COLUMNS[table]
    frame = pd.DataFrame(list(rows), columns=list(columns))
    return frame.astype({name: kind for name, (kind, _) in columns.items()})


def as_coords(table: str, frame: pd.DataFrame) -> dict[str, xr.Variable]:
    """One of the library's tables, as variables of a store."""
    return {
        _variable(table, name): xr.Variable(table, frame[name].to_numpy(kind), {"long_name": text})
        for name, (kind, text) in _COLUMNS[table].items()
    }


def read_frame(store: xr.Dataset, table: str) -> pd.DataFrame:
    """One of the library's tables, from a store."""
    return pd.DataFrame(
        {
            name: store[_variable(table, name)].to_numpy().astype(object if kind is str else kind)
            for name, (kind, _) in _COLUMNS[table].items()
        }
    )


@dataclass(frozen=True)
class Spans:
    """Where some outlines lie in a library."""

    library: str
    first: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, library: str, leaves: pd.DataFrame) -> "Spans":
        """The places of these rows of the leaf table."""
        return cls(library, leaves["first_point"].to_numpy(), leaves["point_count"].to_numpy())

    def read(self) -> list[np.ndarray]:
        """The outlines, each about its own mean, reading each chunk once if they are in order."""
        points = open_store(self.library, KIND, check=False)["points"].variable
        outlines, start, held = [], 0, np.empty((0, 2), np.float32)
        for first, stop in zip(self.first, self.first + self.count, strict=True):
            if first < start or stop > start + len(held):
                start = first - first % CHUNK_POINTS
                held = points[start : stop + -stop % CHUNK_POINTS].to_numpy()
            outlines.append(held[first - start : stop - start].astype(float))
        return outlines


def is_sound(url: str, kind: str) -> bool:
    """Whether an earlier run's store is whole, so that a new run can build on it."""
    try:
        open_store(url, kind)
    except InputError:
        return False
    return True
