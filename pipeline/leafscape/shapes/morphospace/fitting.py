"""Fitting a morphospace to any number of leaves, and placing leaves in it.

A small library is decomposed exactly, in one task. In a large one, a sample gives a first set of
axes with many to spare, passes over all leaves turn them towards the leading ones, and dask-ml
finds the principal components within them. No task holds more than a block of curves.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from leafscape.engine.context import Context
from leafscape.io import files, stores
from leafscape.shapes.descriptors.store import curve_blocks
from leafscape.shapes.morphospace import kernels as components
from leafscape.shapes.morphospace.kernels import Axes
from leafscape.stats.seeds import generator

EXACT_LEAVES = 2048
PART_LEAVES = 4096
_SPARE = 2.5
_PASSES = 2
# Each part of a pass returns a matrix as large as the axes, which the client adds up.
_MOST_PARTS = 32


def memory_needed(facts: Mapping[str, Any]) -> float:
    """The bytes of the largest task, which is the exact decomposition of a sample."""
    sample = min(facts["leaves"], EXACT_LEAVES)
    return 9 * sample * facts["values"] + 16 * sample**2


def disk_needed(leaves: int, values: int) -> float:
    """The bytes that one fit checkpoints, if it keeps 160 components."""
    parts = min(_MOST_PARTS, leaves // PART_LEAVES)
    return 4 * 160 * (_SPARE * (leaves + values * (1 + _PASSES * parts)) + leaves)


def _parts(rows: np.ndarray, size: int = PART_LEAVES) -> list[np.ndarray]:
    return np.split(rows, range(size, len(rows), size))


def _first_axes(task: tuple[np.ndarray, float], url: str, share: float) -> Axes:
    rows, spare = task
    return components.exact_components(np.concatenate([*curve_blocks(url, rows)]), share, spare)


def _scatter(rows: np.ndarray, url: str, space: Axes) -> tuple:
    return components.scatter_times_axes(curve_blocks(url, rows), space)


def place(rows: np.ndarray, url: str, space: Axes) -> tuple[np.ndarray, np.ndarray]:
    """As :func:`project`, within one task."""
    scores, distances = zip(*map(space.project, curve_blocks(url, rows)), strict=True)
    return np.concatenate(scores), np.concatenate(distances)


def _reduce(task: tuple[int, np.ndarray], url: str, space: Axes, store: stores.StoreWriter) -> None:
    start, rows = task
    store.write("score", place(rows, url, space)[0], leaf=slice(start, start + len(rows)))


def _one_pass(ctx: Context, url: str, rows: np.ndarray, space: Axes) -> Axes:
    parts = _parts(rows, max(PART_LEAVES, -(-len(rows) // _MOST_PARTS)))
    sums = ctx.map(_scatter, parts, "refining axes", "batches", {"url": url, "space": space})
    return components.refined(space, sums, len(rows))


def _rotate(ctx: Context, url: str, rows: np.ndarray, space: Axes, scratch: str) -> Axes:
    """The principal components within the span of the space's axes."""
    import dask
    from dask_ml.decomposition import PCA

    layout = stores.Variable(("leaf", "axis"), "float32", (PART_LEAVES, -1), "1", "score")
    sizes = {"leaf": len(rows), "axis": len(space.axes)}
    store = stores.create_store(scratch, "scores", {}, {"score": layout}, {}, sizes)
    tasks = [(PART_LEAVES * number, part) for number, part in enumerate(_parts(rows))]
    ctx.map(
        _reduce, tasks, "reducing curves", "batches", {"url": url, "space": space, "store": store}
    )
    store.finish()
    scores = stores.open_store(scratch, "scores", chunks={})["score"].data.astype(float)
    with dask.config.set(scheduler=ctx.scheduler()):
        fitted = PCA(svd_solver="tsqr").fit(scores)
    axes = fitted.components_ @ space.axes
    return Axes(space.mean, axes, fitted.explained_variance_, space.total_variance)


def fit_morphospaces(
    ctx: Context, url: str, row_sets: list[np.ndarray], share: float
) -> Iterator[Axes]:
    """For each set of rows of a shapes store, the components that hold a share of its variance."""
    tasks = []
    for rows in row_sets:
        sample = generator(ctx.seed, "morphospace").permutation(rows)[:EXACT_LEAVES]
        tasks.append((np.sort(sample), _SPARE if len(rows) > EXACT_LEAVES else 1.0))
    spaces = ctx.map(_first_axes, tasks, "finding axes", "fits", {"url": url, "share": share})
    for number, (rows, space) in enumerate(zip(row_sets, spaces, strict=True)):
        if len(rows) > EXACT_LEAVES and len(space.axes):
            for _ in range(_PASSES):
                space = _one_pass(ctx, url, rows, space)
            scratch = ctx.scratch(f"scores_{number}.zarr")
            space = ctx.remember(f"axes {number}", partial(_rotate, ctx, url, rows, space, scratch))
            files.remove(scratch)
            space = space.holding(share)
        yield space


def project(ctx: Context, url: str, rows: np.ndarray, space: Axes) -> tuple[np.ndarray, np.ndarray]:
    """The scores of rows of a shapes store, and their distances from the mean curve."""
    shared = {"url": url, "space": space}
    parts = ctx.map(place, _parts(rows), "placing leaves", "batches", shared)
    scores, distances = zip(*parts, strict=True)
    return np.concatenate(scores), np.concatenate(distances)
