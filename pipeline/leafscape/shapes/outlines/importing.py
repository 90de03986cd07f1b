"""Reading files into the outline library on the workers, keeping what an earlier run read."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from leafscape.engine.runner import Runner
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.labels import NameIndex
from leafscape.io.stores import StoreWriter, Variable, open_store
from leafscape.shapes.outlines import library, overlays
from leafscape.shapes.outlines.corrections import Correction
from leafscape.shapes.outlines.kernels import geometry
from leafscape.shapes.outlines.library import CHUNK_POINTS, frame_of
from leafscape.shapes.outlines.readers.leaves import Finding, Found, Reading, read_leaves
from leafscape.shapes.outlines.readers.outline import Omission, Outline
from leafscape.shapes.outlines.readers.sources import Source, read_source

if TYPE_CHECKING:
    from leafscape.engine.context import Context

_BATCH_BYTES = 5_000_000
_POINT_BYTES = 8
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


@dataclass(frozen=True)
class Task:
    """One file to read."""

    source: Source
    corrections: Sequence[Correction] = ()
    checksum: str = ""
    """With this checksum, an earlier run has read it already, and drawn these ``overlays``."""
    overlays: Sequence[str] = ()


@dataclass
class Batch:
    """The rows and the points that some files gave."""

    leaves: list[tuple] = field(default_factory=list)
    checksums: list[tuple] = field(default_factory=list)
    omissions: list[tuple] = field(default_factory=list)
    points: list[np.ndarray] = field(default_factory=list)

    def add(self, file: str, checksum: str, found: Found) -> None:
        """Take what one file gave."""
        self.checksums.append((file, checksum))
        others = (other for other in found if isinstance(other, Omission))
        self.omissions += [(file, x.item, x.reason, x.failure, *x.box) for x in others]
        for number, leaf in enumerate((x for x in found if isinstance(x, Outline)), start=1):
            # About their mean, single precision keeps points wherever they lie.
            centre = geometry.mean_of(leaf.points)
            self.points.append(geometry.moved(leaf.points, -centre).astype("<f4"))
            identity = (file, number, leaf.name, _hash(self.points[-1].tobytes()))
            position = centre if leaf.position is None else leaf.position
            size = (0, len(leaf.points), *position, leaf.area, leaf.holes)
            scale = (leaf.units_per_cm or np.nan, leaf.scale_source)
            self.leaves.append((*identity, *size, *scale, "; ".join(leaf.flags)))

    def contents(self) -> Contents:
        """As tables."""
        leaves = frame_of("leaf", self.leaves)
        leaves["first_point"] = leaves["point_count"].cumsum() - leaves["point_count"]
        return Contents(
            leaves, frame_of("source", self.checksums), frame_of("omission", self.omissions)
        )


def _save_overlay(folder: str, file: str, finding: Finding, first: int) -> None:
    name = overlays.overlay_name(file, finding.number)
    files.write_bytes(files.join(folder, name), overlays.draw(finding, first))


def read_batch(tasks: list[Task], reading: Reading, folder: str = "", earlier: str = "") -> Batch:
    """Read the files that are new or changed. With a ``folder``, draw their overlays in it."""
    batch = Batch()
    for task in tasks:
        source = task.source
        try:
            content = read_source(source)
        except InputError as error:
            batch.add(source.name, "", [Omission("", str(error))])
            continue
        changes = [(change.action, change.points, change.page) for change in task.corrections]
        checksum = _hash(content) + _hash(repr(changes).encode()) * bool(changes)
        found: Found = []
        if checksum != task.checksum:
            show = partial(_save_overlay, folder, source.name) if folder else None
            found = read_leaves(content, source.kind == "image", reading, task.corrections, show)
        else:
            for name in task.overlays:
                picture = files.read_bytes(files.join(earlier, name))
                files.write_bytes(files.join(folder, name), picture)
        batch.add(source.name, checksum, found)
    return batch


def without_annotated_images(contents: Contents) -> Contents:
    """Where LabelMe or COCO outlines name an image, they stand for it, and it gives none."""
    leaves, sources = contents.leaves, contents.sources
    is_drawn = leaves["file"].str.lower().str.endswith(".json")
    if not is_drawn.any():
        return contents
    pairs = leaves[is_drawn][["file", "name"]].drop_duplicates().to_numpy()
    # An image lies beside its annotations, or else anywhere in the library.
    present = set(sources["file"])
    beside = [f"{file.rpartition('/')[0]}/{name}".removeprefix("/") for file, name in pairs]
    rest = [name for (_, name), path in zip(pairs, beside, strict=True) if path not in present]
    index = NameIndex(rest, "the annotations")
    images = [name for name in sources["file"] if not name.lower().endswith(".json")]
    drawn = set(beside) & present | {name for name in images if index.entry_for(name)}
    reason = "its annotations are measured in its place"
    listed = [(name, "", reason, False, *[np.nan] * 4) for name in images if name in drawn]
    others = contents.omissions[~contents.omissions["file"].isin(drawn)]
    return Contents(
        leaves[~leaves["file"].isin(drawn)].reset_index(drop=True),
        # With no checksum, a later run reads it again.
        sources.assign(checksum=sources["checksum"].mask(sources["file"].isin(drawn), "")),
        pd.concat([others, frame_of("omission", listed)], ignore_index=True),
    )


def examples_of(omissions: pd.DataFrame) -> str:
    """The first few failures, or else the first few things set aside, a line each."""
    failed = omissions[omissions["failure"]]
    first = (failed if len(failed) else omissions)[["file", "item", "reason"]][:3]
    return "".join(f"\n  {' '.join(row[:2]).strip()}: {row[2]}" for row in first.to_numpy())


def require_leaves(contents: Contents, source: str) -> None:
    """Refuse a library without leaves."""
    if contents.leaves.empty:
        examples = examples_of(contents.omissions)
        raise InputError(f"{files.redact(source)}: no leaf could be read:{examples}")


def list_omissions(runner: Runner, omissions: pd.DataFrame, other_files: list[str]) -> None:
    """List what gave no leaf, the failures first."""
    omitted = omissions.sort_values("failure", ascending=False, kind="stable")
    runner.leave_out(**omitted[["file", "item", "reason"]].rename(columns={"file": "source"}))
    runner.leave_out(other_files, "", "not an image or an outline file")


def _import_batch(
    task: tuple[str, str, dict[str, list[Correction]]], reading: Reading, folder: str, earlier: str
) -> Contents:
    tasks = [
        Task(Source(*source), task[2].get(source[0], ()), checksum, drawn)
        for source, checksum, drawn in json.loads(task[0])
    ]
    batch = read_batch(tasks, reading, folder, earlier)
    files.write_bytes(task[1], b"".join(points.tobytes() for points in batch.points))
    return batch.contents()


def _scratch(ctx: "Context", batch: int) -> str:
    return ctx.scratch(f"points/{batch}")


def read_files(
    ctx: "Context",
    sources: list[Source],
    reading: Reading,
    corrections: Mapping[str, list[Correction]],
    earlier: str | None,
) -> Contents:
    """The tables of a library of these files. Only new and changed files are processed."""
    tables = ("leaf", "source", "omission")
    store = open_store(earlier, library.KIND) if earlier else None
    old = Contents(*(library.read_frame(store, t) if store else frame_of(t, []) for t in tables))
    drawn: dict[str, list[str]] = {}
    for entry in files.walk(files.join(earlier, overlays.FOLDER)) if earlier else []:
        drawn.setdefault(overlays.file_of(entry.name), []).append(f"{overlays.FOLDER}/{entry.name}")
    known = dict(zip(old.sources["file"], old.sources["checksum"], strict=True))
    for source in sources:
        if source.kind == "image" and source.name not in drawn:
            known.pop(source.name, None)
    tasks = []
    for number, batch in enumerate(batches_of(sources)):
        # As one text, a batch is fingerprinted at once, and not value by value.
        rows = [(s, known.get(s.name, ""), drawn.get(s.name, ())) for s in sources[batch]]
        own = {s.name: corrections[s.name] for s in sources[batch] if s.name in corrections}
        tasks.append((json.dumps(rows), _scratch(ctx, number), own))
    shared = {"reading": reading, "folder": ctx.path(""), "earlier": earlier or ""}
    parts = ctx.map(_import_batch, tasks, "reading leaves", "batches", shared)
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
    whole = Contents(leaves.reset_index(drop=True), read, omissions.reset_index(drop=True))
    return without_annotated_images(whole)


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


def write_library(ctx: "Context", contents: Contents, earlier: str | None) -> None:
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
