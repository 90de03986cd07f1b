"""A library of outlines to the descriptors of every leaf."""

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, StepKind
from leafscape.io.stores import StoreWriter, open_store
from leafscape.report.blocks import Section
from leafscape.shapes.descriptors import store as shape_store
from leafscape.shapes.descriptors.store import ARRAYS, CHUNK_LEAVES, COLUMNS, Description
from leafscape.shapes.outlines import library

_TASK_LEAVES = 4 * CHUNK_LEAVES


class DescriptorSettings(shape_store.CurveSettings):
    outlines: Input = Field(description="A library of outlines, from leaf_outlines.")
    like: Input | None = Field(
        None, description="A stored shape model, whose descriptor settings replace those here."
    )

    def description(self) -> Description:
        """What decides the descriptors."""
        if self.like:
            return Description.of(shape_store.open_model(self.like))
        return super().description()


def check(settings: DescriptorSettings, planned: Planned) -> Estimate:
    """Refuse curves too large to hold."""
    facts = planned.facts(settings.outlines)
    if facts is None:
        facts = {"leaves": open_store(settings.outlines, library.KIND).sizes["leaf"]}
    description = (planned.facts(settings.like) or {}).get("description") or settings.description()
    recipe = description.recipe
    values = recipe.rings * recipe.thresholds
    return Estimate(
        tasks=-(-facts["leaves"] // _TASK_LEAVES),
        task_memory=3e7 + 4 * values * CHUNK_LEAVES + 100 * len(recipe.axis) ** 2,
        disk=facts["leaves"] * (2500 + values / 5),
        facts={**facts, "values": values, "description": description},
        lower="rings",
    )


def _describe_chunk(
    outlines: list[np.ndarray], old_rows: np.ndarray, old: xr.Dataset | None, how: Description
) -> dict[str, np.ndarray]:
    """Descriptors of the new ``outlines``, in among those copied from an earlier store."""
    new = old_rows < 0
    values = how.describe(outlines) if outlines else {}
    if old is not None and not new.all():
        rows, positions = np.unique(old_rows[~new], return_inverse=True)
        for name in ARRAYS:
            merged = np.empty((len(new), *old[name].shape[1:]), old[name].dtype)
            merged[~new] = np.concatenate([*shape_store.row_blocks(old, name, rows)])[positions]
            merged[new] = values.get(name, 0)
            values[name] = merged
    return values


def _describe_leaves(
    task: tuple[int, library.Spans, np.ndarray], store: StoreWriter, earlier: str, how: Description
) -> pd.DataFrame:
    """Write the arrays of a run of leaves, and return the measurements of the new ones."""
    start, spans, old_rows = task
    outlines = iter(spans.read())
    old = open_store(earlier, shape_store.KIND, check=False) if earlier else None
    measured = []
    for offset in range(0, len(old_rows), CHUNK_LEAVES):
        rows = old_rows[offset : offset + CHUNK_LEAVES]
        values = _describe_chunk([next(outlines) for row in rows if row < 0], rows, old, how)
        for name in ARRAYS:
            store.write(
                name, values.pop(name), leaf=slice(start + offset, start + offset + len(rows))
            )
        measured.append(pd.DataFrame(values))
    return pd.concat(measured)


def _earlier_store(ctx: Context, how: Description) -> xr.Dataset | None:
    if not ctx.previous or not library.is_sound(ctx.previous, shape_store.KIND):
        return None
    store = open_store(ctx.previous, shape_store.KIND)
    return store if Description.of(store) == how else None


def run(settings: DescriptorSettings, ctx: Context) -> None:
    """Describe the leaves that the last run did not, and copy the rest."""
    how = settings.description()
    outlines = open_store(settings.outlines, library.KIND)
    leaves = library.read_frame(outlines, "leaf")
    old, known = _earlier_store(ctx, how), {}
    if old is not None:
        known = {key: row for row, key in enumerate(shape_store.texts(old, "key"))}
    old_rows = np.array([known.get(key, -1) for key in leaves["key"]])
    new = old_rows < 0
    ctx.log(f"{new.sum():,} leaves to describe, {(~new).sum():,} described already")

    coords = shape_store.leaf_coords(leaves) | how.coords()
    sizes = {"point": shape_store.SKETCH_POINTS, "axis": 2}
    store = ctx.create_store(
        "shapes.zarr", shape_store.KIND, coords, ARRAYS | COLUMNS, how.as_attrs(), sizes
    )
    # Small libraries get small tasks, so that they too use every worker.
    size = _TASK_LEAVES if len(leaves) > 16 * _TASK_LEAVES else CHUNK_LEAVES
    tasks = []
    for start in range(0, len(leaves), size):
        part = slice(start, start + size)
        spans = library.Spans.of(outlines.encoding["source"], leaves[part][new[part]])
        tasks.append((start, spans, old_rows[part]))
    shared = {"store": store, "earlier": "" if old is None else old.encoding["source"], "how": how}
    measured = pd.concat(ctx.map(_describe_leaves, tasks, "describing", "batches", shared))

    raw = {name: np.zeros(len(leaves)) for name in COLUMNS}
    for name in measured if new.any() else []:
        raw[name][new] = measured[name]
    columns = shape_store.scaled_columns(leaves, raw)
    if old is not None:
        old_scale = np.nan_to_num(old["units_per_cm"].to_numpy(), nan=1)[old_rows[~new]]
        rescale = old_scale / leaves["units_per_cm"].fillna(1).to_numpy()[~new]
        for name in COLUMNS.keys() - {"area", "hole_area"}:
            kept = old[name].to_numpy()[old_rows[~new]]
            columns[name][~new] = kept * (rescale if name in shape_store.LENGTHS else 1)
    for name, values in columns.items():
        store.write(name, values)
    store.finish()
    if warning := shape_store.past_rings_warning(columns["reach"], how.recipe):
        ctx.log(warning)


def report(folder: str) -> list[Section]:
    """Only the process that draws it needs matplotlib."""
    from leafscape.shapes.descriptors.report import descriptor_sections

    return descriptor_sections(folder)


STEP = StepKind(
    summary="Compute Euler characteristic curves and the other descriptors of every outline.",
    settings=DescriptorSettings,
    check=check,
    run=run,
    report=report,
    outputs={
        "shapes.zarr": "`euler_characteristic` (leaf, ring, threshold), `elliptic_fourier`, "
        "`margin`, and each leaf's size and traditional descriptors."
    },
)
