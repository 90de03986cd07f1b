"""Reading files into the outline library on the workers, keeping what an earlier run read."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafscape.engine.context import Context
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.stores import StoreWriter, Variable, open_store
from leafscape.shapes.outlines import library
from leafscape.shapes.outlines.library import CHUNK_POINTS, frame_of
from leafscape.shapes.outlines.readers.leaves import Reading, read_leaves
from leafscape.shapes.outlines.readers.outline import Omission, Outline
from leafscape.shapes.outlines.readers.sources import Source, read_source

_BATCH_BYTES = 3_000_000
_POINT_BYTES = 8
_SCRATCH = "scratch"
# Stands for the earlier library in the column that says which batch holds a leaf's points.
_EARLIER = -1


@dataclass(frozen=True)
class Contents:
    """The tables of a library, or of one batch of files."""

    leaves: pd.DataFrame
    sources: pd.DataFrame
    omissions: pd.DataFrame


def batches_of(sources: list[Source]) -> list[slice]:
    """Runs of files that each take a few seconds to read."""
    costs = [s.size + 30_000 if s.kind == "image" else s.size // 4 + 1_000 for s in sources]
    numbers = (np.cumsum(costs) - costs) // _BATCH_BYTES
    starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
    return [slice(*ends) for ends in zip(starts, [*starts[1:], len(sources)], strict=False)]


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def _read_batch(task: tuple[list[Source], list[str], str], reading: Reading) -> Contents:
    """Read the files whose checksums are not the known ones, and save their points."""
    sources, known, scratch = task
    leaves, checksums, omissions, blocks = [], [], [], []
    position = 0
    for source, known_checksum in zip(sources, known, strict=True):
        try:
            content = read_source(source)
        except InputError as error:
            found: list[Outline | Omission] = [Omission("", str(error))]
            checksums.append((source.name, ""))
        else:
            checksums.append((source.name, checksum := _hash(content)))
            is_new = checksum != known_checksum
            found = read_leaves(content, source.kind == "image", reading) if is_new else []
        omissions += [
            (source.name, other.item, other.reason, other.failure, *other.box)
            for other in found
            if isinstance(other, Omission)
        ]
        for number, leaf in enumerate((x for x in found if isinstance(x, Outline)), start=1):
            # About their mean, single precision keeps points wherever they lie.
            centre = leaf.points.mean(axis=0)
            blocks.append((leaf.points - centre).astype("<f4").tobytes())
            identity = (source.name, number, leaf.name, _hash(blocks[-1]))
            size = (position, len(leaf.points), *centre, leaf.area, leaf.holes)
            scale = (leaf.units_per_cm or np.nan, leaf.scale_source)
            leaves.append((*identity, *size, *scale, "; ".join(leaf.flags)))
            position += len(leaf.points)
    files.write_bytes(scratch, b"".join(blocks))
    return Contents(
        frame_of("leaf", leaves), frame_of("source", checksums), frame_of("omission", omissions)
    )


def _scratch(ctx: Context, batch: int) -> str:
    return ctx.path(f"{_SCRATCH}/{batch}")


def read_files(
    ctx: Context, sources: list[Source], reading: Reading, earlier: str | None
) -> Contents:
    """The tables of a library of these files. Only new and changed files are processed."""
    tables = ("leaf", "source", "omission")
    store = open_store(earlier, library.KIND) if earlier else None
    old = Contents(*(library.read_frame(store, t) if store else frame_of(t, []) for t in tables))
    known = dict(zip(old.sources["file"], old.sources["checksum"], strict=True))
    tasks = [
        (sources[batch], [known.get(s.name, "") for s in sources[batch]], _scratch(ctx, number))
        for number, batch in enumerate(batches_of(sources))
    ]
    parts = ctx.map(
        _read_batch, tasks, label="reading leaves", unit="batches", shared={"reading": reading}
    )
    read = pd.concat([part.sources for part in parts], ignore_index=True)
    kept = read["file"][(read["checksum"] == read["file"].map(known)) & (read["checksum"] != "")]
    ctx.log(f"{len(read) - len(kept):,} files processed, {len(kept):,} already in the library")
    order = dict(zip(read["file"], read.index, strict=True))

    def merged(earlier_rows: pd.DataFrame, new_rows: list[pd.DataFrame]) -> pd.DataFrame:
        frames = [earlier_rows[earlier_rows["file"].isin(kept)], *new_rows]
        joined = pd.concat([frame for frame in frames if len(frame)] or frames[:1])
        return joined.sort_values("file", key=lambda names: names.map(order), kind="stable")

    leaves = merged(
        old.leaves.assign(batch=_EARLIER),
        [part.leaves.assign(batch=number) for number, part in enumerate(parts)],
    )
    omissions = merged(old.omissions, [part.omissions for part in parts])
    return Contents(leaves.reset_index(drop=True), read, omissions.reset_index(drop=True))


def _write_chunk(
    task: tuple[int, list[tuple[str, int, int]]], store: StoreWriter, earlier: str
) -> None:
    start, pieces = task
    old = open_store(earlier, library.KIND, check=False)["points"].variable if earlier else None
    blocks, held_from, held = [], 0, np.empty((0, 2), np.float32)
    for url, first, count in pieces:
        if url:
            with files.open_file(url) as stream:
                stream.seek(first * _POINT_BYTES)
                blocks.append(
                    np.frombuffer(stream.read(count * _POINT_BYTES), "<f4").reshape(-1, 2)
                )
        elif old is not None:
            if first + count > held_from + len(held):
                held_from, held = first, old[first : first + CHUNK_POINTS].to_numpy()
            blocks.append(held[first - held_from :][:count])
    points = np.concatenate(blocks)
    store.write("points", points, point=slice(start, start + len(points)))


def write_library(ctx: Context, contents: Contents, earlier: str | None) -> str:
    """Gather the points of all batches, and those kept from before, into whole chunks."""
    leaves = contents.leaves
    batch, origin, count = (leaves[c].to_numpy() for c in ("batch", "first_point", "point_count"))
    first, total = np.cumsum(count) - count, int(count.sum())
    store = ctx.create_store(
        "outlines.zarr",
        library.KIND,
        coords={
            **library.as_coords("leaf", leaves.assign(first_point=first)),
            **library.as_coords("source", contents.sources),
            **library.as_coords("omission", contents.omissions),
        },
        variables={
            "points": Variable(
                ("point", "axis"), "float32", (CHUNK_POINTS, 2), "1", "x and y about their mean"
            )
        },
        sizes={"point": total, "axis": 2},
    )
    # A piece is a stretch of points that is unbroken both where it was and in its new chunk.
    moved = np.append(True, (np.diff(batch) != 0) | (np.diff(origin - first) != 0))
    starts = np.union1d(first[moved], np.arange(0, total, CHUNK_POINTS))
    chunks: dict[int, list[tuple[str, int, int]]] = {}
    for start, size in zip(starts.tolist(), np.diff(starts, append=total).tolist(), strict=True):
        row = np.searchsorted(first, start, side="right") - 1
        url = "" if batch[row] == _EARLIER else _scratch(ctx, batch[row])
        piece = (url, int(origin[row] + start - first[row]), size)
        chunks.setdefault(start - start % CHUNK_POINTS, []).append(piece)
    shared = {"store": store, "earlier": earlier or ""}
    ctx.map(_write_chunk, list(chunks.items()), label="storing", unit="chunks", shared=shared)
    store.finish()
    files.remove(ctx.path(_SCRATCH))
    return store.url
