"""A library of outlines to the descriptors of every leaf."""

from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Input, Planned, Settings, StepKind
from leafscape.errors import InputError
from leafscape.io.stores import StoreWriter, open_store
from leafscape.shapes.descriptors import store as shape_store
from leafscape.shapes.descriptors.kernels import margin
from leafscape.shapes.descriptors.kernels.descriptors import describe
from leafscape.shapes.descriptors.kernels.euler import CurveRecipe
from leafscape.shapes.descriptors.report import descriptor_sections, past_rings_warning
from leafscape.shapes.descriptors.store import ARRAYS, CHUNK_LEAVES, COLUMNS, Description
from leafscape.shapes.morphospace.stored_model import open_model
from leafscape.shapes.outlines import library

_TASK_LEAVES = 4 * CHUNK_LEAVES
_FARTHEST_REACH = 8.0
_MOST_VALUES = 64_000
_LENGTHS = ("perimeter", "length", "width")


class DescriptorSettings(Settings):
    outlines: Input = Field(description="A library of outlines, from leaf_outlines.")
    rings: int = Field(16, ge=1, le=128, description="Rings, each with a curve.")
    thresholds: int = Field(500, ge=2, le=10_000, description="Values a curve, from 3 down to 0.")
    bandwidth: float = Field(
        0.085, ge=0.02, le=1, description="Of the density, in root-mean-square radii."
    )
    ring_spacing: float = Field(
        0.1, ge=0.02, le=1, description="Distance between rings, and their width, likewise."
    )
    points: Literal["even", "as_given"] = Field(
        "even", description="Space points evenly along the outline, or take them as the paper does."
    )
    harmonics: int = Field(20, ge=2, le=100, description="Elliptic Fourier harmonics.")
    like: Input | None = Field(
        None, description="A stored shape model, whose descriptor settings replace those here."
    )

    def description(self) -> Description:
        """What decides the descriptors."""
        if self.like:
            return Description.of(open_model(self.like))
        recipe = CurveRecipe(self.rings, self.thresholds, self.bandwidth, self.ring_spacing)
        return Description(recipe, self.harmonics, self.points)


def check(settings: DescriptorSettings, planned: Planned) -> Estimate:
    """Refuse curves too large to hold."""
    facts = planned.facts(settings.outlines)
    if facts is None:
        facts = {"leaves": open_store(settings.outlines, library.KIND).sizes["leaf"]}
    description = (planned.facts(settings.like) or {}).get("description") or settings.description()
    recipe = description.recipe
    values = recipe.rings * recipe.thresholds
    if values > _MOST_VALUES:
        raise InputError(f"rings x thresholds is {values:,}; the limit is {_MOST_VALUES:,}")
    if recipe.reach > _FARTHEST_REACH:
        raise InputError(
            f"the rings reach {recipe.reach:g} radii; lower rings or ring_spacing to keep them "
            f"within {_FARTHEST_REACH:g}"
        )
    return Estimate(
        tasks=-(-facts["leaves"] // _TASK_LEAVES),
        task_memory=5e7 + 6 * values * CHUNK_LEAVES + 10 * recipe.rings * len(recipe.axis) ** 2,
        disk=facts["leaves"] * (2500 + values / 5),
        facts={**facts, "values": values, "description": description},
        lower="rings",
    )


def _describe_chunk(
    outlines: list[np.ndarray], old_rows: np.ndarray, old: xr.Dataset | None, how: Description
) -> dict[str, np.ndarray]:
    """Descriptors of the new ``outlines``, in among those copied from an earlier store."""
    new = old_rows < 0
    values = {}
    if outlines:
        values = describe(outlines, how.recipe, how.harmonics, how.points == "as_given")
        values["sketch"] = values.pop("spaced")[:, :: margin.SAMPLES // shape_store.SKETCH_POINTS]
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


def _create_store(ctx: Context, leaves: pd.DataFrame, how: Description) -> StoreWriter:
    described = library.as_coords("leaf", leaves)
    unknown = np.where(leaves["scale_source"] == "normalised", "normalised", "px")
    unit = np.where(leaves["units_per_cm"].notna(), "cm", unknown)
    kept = ("file", "number", "name", "key", "x", "y", "units_per_cm", "scale_source", "flags")
    coords = {
        **{name: described[name] for name in kept},
        "unit": xr.Variable("leaf", unit, {"long_name": "unit of the lengths"}),
        "ring": np.arange(1, how.recipe.rings + 1),
        "threshold": how.recipe.levels,
        "harmonic": np.arange(1, how.harmonics + 1),
        "coefficient": list("abcd"),
        "margin_descriptor": list(margin.NAMES),
    }
    sizes = {"point": shape_store.SKETCH_POINTS, "axis": 2}
    variables = {**ARRAYS, **COLUMNS}
    return ctx.create_store(
        "shapes.zarr", shape_store.KIND, coords, variables, how.as_attrs(), sizes
    )


def run(settings: DescriptorSettings, ctx: Context) -> None:
    """Describe the leaves that the last run did not, and copy the rest."""
    how = settings.description()
    outlines = open_store(settings.outlines, library.KIND)
    leaves = library.read_frame(outlines, "leaf")
    scale = leaves["units_per_cm"].fillna(1).to_numpy()
    old, known = _earlier_store(ctx, how), {}
    if old is not None:
        known = {key: row for row, key in enumerate(shape_store.texts(old, "key"))}
    old_rows = np.array([known.get(key, -1) for key in leaves["key"]])
    new = old_rows < 0
    ctx.log(f"{new.sum():,} leaves to describe, {(~new).sum():,} described already")

    store = _create_store(ctx, leaves, how)
    # Small libraries get small tasks, so that they too use every worker.
    size = _TASK_LEAVES if len(leaves) > 16 * _TASK_LEAVES else CHUNK_LEAVES
    tasks = []
    for start in range(0, len(leaves), size):
        part = slice(start, start + size)
        spans = library.Spans.of(outlines.encoding["source"], leaves[part][new[part]])
        tasks.append((start, spans, old_rows[part]))
    shared = {"store": store, "earlier": "" if old is None else old.encoding["source"], "how": how}
    measured = pd.concat(ctx.map(_describe_leaves, tasks, "describing", "batches", shared))

    store.write("area", leaves["raw_area"] / scale**2)
    store.write("hole_area", leaves["raw_holes"] / scale**2)
    for name in COLUMNS.keys() - {"area", "hole_area"}:
        values = np.zeros(len(leaves))
        values[new] = measured[name] if new.any() else []
        values /= np.where(new, scale, 1) if name in _LENGTHS else 1
        if old is not None:
            old_scale = np.nan_to_num(old["units_per_cm"].to_numpy(), nan=1)[old_rows[~new]]
            rescale = old_scale / scale[~new] if name in _LENGTHS else 1
            values[~new] = old[name].to_numpy()[old_rows[~new]] * rescale
        store.write(name, values)
    store.finish()
    if warning := past_rings_warning(store.read("reach"), how.recipe):
        ctx.log(warning)


STEP = StepKind(
    summary="Compute Euler characteristic curves and the other descriptors of every outline.",
    settings=DescriptorSettings,
    check=check,
    run=run,
    report=descriptor_sections,
    outputs={
        "shapes.zarr": "`euler_characteristic` (leaf, ring, threshold), `elliptic_fourier`, "
        "`margin`, and each leaf's size and traditional descriptors."
    },
)
