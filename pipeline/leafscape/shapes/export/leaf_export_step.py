"""Outlines, Fourier coefficients and scores, in the forms that Momocs and geomorph read."""

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, Settings, StepKind
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.models import from_dataset
from leafscape.io.stores import open_store
from leafscape.io.tables import csv_bytes
from leafscape.shapes.descriptors import store as shape_store
from leafscape.shapes.morphospace import model as morphospace

_PART_LEAVES = 2048


class ExportSettings(Settings):
    shapes: Input = Field(description="Descriptors, from leaf_descriptors.")
    morphospace: Input | None = Field(None, description="Their components, from leaf_morphospace.")


def check(settings: ExportSettings, planned: Planned) -> Estimate:
    """Nothing can be wrong but the stores."""
    count = shape_store.facts_of(settings.shapes, planned)["leaves"]
    memory = 15_000 * min(count, _PART_LEAVES)
    return Estimate(4 * -(-count // _PART_LEAVES), memory, 11_000 * count)


def _read(url: str, name: str, leaves: pd.DataFrame) -> np.ndarray:
    store = open_store(url, shape_store.KIND, check=False)
    return np.concatenate([*shape_store.row_blocks(store, name, leaves["id"].to_numpy() - 1)])


def _outlines(leaves: pd.DataFrame, url: str, as_tps: bool) -> tuple[bytes, None]:
    points = _read(url, "sketch", leaves).astype(float)
    x, y = points[..., 0], points[..., 1]
    enclosed = np.abs((x * np.roll(y, -1, axis=1) - y * np.roll(x, -1, axis=1)).sum(axis=1)) / 2
    # In TPS files, a negative coordinate marks a missing point.
    points -= points.min(axis=1, keepdims=True)
    points *= np.sqrt(leaves["size"].to_numpy() / np.maximum(enclosed, 1e-9))[:, None, None]
    count, texts = points.shape[1], [b"id,x,y\n"] * int(not as_tps and leaves.index[0] == 0)
    for number, unit, values in zip(leaves["id"], leaves["unit"], points, strict=True):
        # Ids are numbers, since Momocs takes any line with "LM" in it for a new outline.
        tps = b"LM=%d\n" % count + b"%.5g %.5g\n" * count + b"ID=%d\n" % number
        form = (
            tps + b"SCALE=1\n" * (unit == "cm") if as_tps else b"%d,%%.5g,%%.5g\n" % number * count
        )
        texts.append(form % tuple(values.ravel().tolist()))
    return b"".join(texts), None


def _table(leaves: pd.DataFrame, names: list[str], values: np.ndarray) -> tuple[bytes, None]:
    """Users' text goes through the one CSV writer; the numbers are formatted much faster here."""
    text = leaves[["id", "file", "leaf", "name"]].replace(r"[\r\n]", " ", regex=True)
    head, *starts = csv_bytes(text).split(b"\n")[:-1]
    form = b",%.6g" * len(names) + b"\n"
    rows = [start + form % tuple(row) for start, row in zip(starts, values.tolist(), strict=True)]
    header = b",".join([head, *map(str.encode, names)]) + b"\n"
    return b"".join([header] * int(leaves.index[0] == 0) + rows), None


def _fourier(leaves: pd.DataFrame, url: str) -> tuple[bytes, None]:
    values = _read(url, "elliptic_fourier", leaves).swapaxes(1, 2)
    names = [f"{letter}{order + 1}" for letter in "ABCD" for order in range(values.shape[2])]
    return _table(leaves, names, values.reshape(len(values), -1))


def _scores(task: tuple[pd.DataFrame, np.ndarray]) -> tuple[bytes, None]:
    leaves, values = task
    return _table(leaves, [f"pc{number + 1}" for number in range(values.shape[1])], values)


def _stored_scores(url: str, shapes: xr.Dataset) -> np.ndarray:
    stored = open_store(url, morphospace.KIND)
    if from_dataset(stored, morphospace.Morphospace).library != shape_store.identity(shapes):
        raise InputError(f"{files.redact(url)} was fitted to other leaves")
    return stored["score"].to_numpy()


def run(settings: ExportSettings, ctx: Context) -> None:
    """Have the workers write every leaf that has a shape of its own."""
    shapes = open_store(settings.shapes, shape_store.KIND)
    table, whole = shape_store.leaf_table(shapes), shape_store.is_whole(shapes)
    ctx.leave_out(
        table["file"][~whole],
        "leaf " + table["leaf"][~whole].astype(str),
        "not exported: it overlaps another leaf",
    )
    table = table.assign(id=table.index + 1, size=table["area"] + table["hole_area"])
    leaves = table[whole][["id", "file", "leaf", "name", "unit", "size"]].reset_index(drop=True)
    parts = [leaves[first : first + _PART_LEAVES] for first in range(0, len(leaves), _PART_LEAVES)]
    url = shapes.encoding["source"]
    outputs: list[tuple] = [
        ("outlines.tps", _outlines, parts, {"url": url, "as_tps": True}),
        ("outlines.csv", _outlines, parts, {"url": url, "as_tps": False}),
        ("fourier.csv", _fourier, parts, {"url": url}),
    ]
    if settings.morphospace:
        scores = _stored_scores(settings.morphospace, shapes)
        tasks = [(part, scores[part["id"] - 1]) for part in parts]
        outputs.append(("morphospace_scores.csv", _scores, tasks, {}))

    def write(output: tuple) -> None:
        name, func, items, shared = output
        ctx.write_parts(name, func, items, f"writing {name}", shared=shared)

    ctx.together(write, outputs)


STEP = StepKind(
    summary="Write outlines, Fourier coefficients and scores for Momocs and geomorph.",
    settings=ExportSettings,
    check=check,
    run=run,
    report=lambda folder: [],
    outputs={
        "outlines.csv": "`id, x, y`: 256 evenly spaced points a leaf, in its unit. `id` is the "
        "leaf's row in leaves.csv, from 1.",
        "outlines.tps": "The same points, as landmarks.",
        "fourier.csv": "`id, file, leaf, name`, and the normalised coefficients `A1` to `D20`.",
        "morphospace_scores.csv": "The same four columns, and every score.",
    },
)
