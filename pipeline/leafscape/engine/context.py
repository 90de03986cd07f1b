"""What a running step is given: the workers, and a place to stage its files."""

import functools
import json
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.dispatch import Dispatcher
from leafscape.engine.results import StepFiles
from leafscape.io import documents, files, stores
from leafscape.io.tables import csv_bytes

LEFT_OUT_FILE = "left_out.csv"


def _write_part(func: Callable[..., Any], part: tuple[Any, str, bool], /, **shared: Any) -> Any:
    item, url, first = part
    content, summary = func(item, **shared)
    if isinstance(content, pd.DataFrame):
        content = csv_bytes(content)[0 if first else len(csv_bytes(content[:0])) :]
    files.write_bytes(url, content)
    return summary


def _write_piece(piece: stores.Piece, store: stores.StoreWriter) -> None:
    store.write(piece.name, piece.values, **piece.region)


class Context(Dispatcher):
    """One step's run. Nothing that it writes is seen until the whole step is published."""

    def __init__(
        self,
        cluster: Cluster,
        step: StepFiles,
        provenance: dict[str, Any],
        previous: Mapping[str, Any] | None,
    ) -> None:
        super().__init__(cluster, provenance["seed"], step.work, step.kept, step.name)
        self.provenance = provenance
        self.previous = step.folder if previous else None
        """The folder of this step's last whole result by this same code, if any."""
        self.previous_settings: dict[str, Any] | None = previous["settings"] if previous else None
        self.failure: str | None = None
        self._staging = step.staging
        self.credits = provenance["credits"]
        self._stores: list[str] = []

    def path(self, name: str) -> str:
        """Where the step's file of this name is staged."""
        return files.join(self._staging, name)

    def scratch(self, name: str) -> str:
        """A place for working files, which a resumed run finds again and which is not published."""
        return files.join(self._work, "scratch", name)

    def create_store(
        self,
        name: str,
        kind: str,
        coords: Mapping[str, Any],
        variables: Mapping[str, stores.Variable],
        attrs: Mapping[str, Any] | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> stores.StoreWriter:
        """Lay out a store for the workers to fill."""
        self._stores.append(self.path(name))
        described = {**(attrs or {}), **stores.provenance_attrs(self.provenance)}
        return stores.create_store(self.path(name), kind, coords, variables, described, sizes)

    def write_store(self, name: str, kind: str, dataset: xr.Dataset) -> None:
        """Write a dataset that is in memory. The workers compress and write its large arrays."""
        self._stores.append(url := self.path(name))
        dataset = dataset.compute().assign_attrs(stores.provenance_attrs(self.provenance))
        if pieces := stores.write_all_but_large(url, kind, dataset):
            store = stores.StoreWriter(url)
            self.map(_write_piece, pieces, f"writing {name}", "chunks", {"store": store})
            store.finish()

    def write_table(self, name: str, frame: pd.DataFrame) -> None:
        """Write a CSV file that is safe to open in a spreadsheet."""
        self.write_bytes(name, csv_bytes(frame))

    def write_parts(
        self,
        name: str,
        func: Callable[..., tuple[pd.DataFrame | bytes, Any]],
        items: Iterable[Any],
        label: str = "writing",
        unit: str = "parts",
        shared: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """Have the workers write a large file, which is never whole in memory.

        ``func(item, **shared)`` gives one part, as bytes or as rows of a CSV file, and a small
        summary of it. The summaries are returned.
        """
        parts = [(item, self.scratch(f"{name}/{n}"), n == 0) for n, item in enumerate(items)]
        write = functools.update_wrapper(functools.partial(_write_part, func), func)
        summaries = self.map(write, parts, label, unit, shared)
        with tempfile.TemporaryDirectory() as folder:
            local = files.is_local(self._staging)
            whole = Path(self.path(name) if local else f"{folder}/whole")
            whole.parent.mkdir(parents=True, exist_ok=True)
            with whole.open("wb") as stream:
                stream.writelines(files.read_bytes(url) for _, url, _ in parts)
            if not local:
                self.put_file(name, whole)
        return summaries

    def write_json(self, name: str, value: Any) -> None:
        """Write a JSON file."""
        documents.write_json(self.path(name), value)

    def write_bytes(self, name: str, content: bytes) -> None:
        """Write any file."""
        files.write_bytes(self.path(name), content)

    def put_file(self, name: str, local_path: Any) -> None:
        """Copy in a file that a library wrote on this machine."""
        filesystem, path = files.locate(self.path(name))
        filesystem.put_file(str(local_path), path)

    def fail_after_publishing(self, message: str) -> None:
        """Publish the results and the report, but end the job as failed."""
        self.failure = message

    def close(self) -> None:
        """Write what the step has listed, and refuse to end with a store unfinished."""
        for saving in self._saving:
            saving.result()
        if self._left_out:
            self.write_table(LEFT_OUT_FILE, self.left_out())
        for url in self._stores:
            root_url = files.join(url, stores.ROOT_METADATA)
            if (root := documents.read_json(root_url)) is None:
                raise RuntimeError(f"the step did not finish {files.name_of(url)}")
            root["attributes"]["credits"] = "\n".join(self.provenance["credits"])
            files.write_bytes(root_url, files.redact(json.dumps(root)).encode())
