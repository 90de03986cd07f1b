"""A step's files: staged, published whole, and checked against the record of what was written.

The record lists every file with its checksum. It is how leafscape knows which files are its own to
replace, and which have gone missing or bad since.
"""

import contextlib
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.checksums import file_checksum, file_checksums
from leafscape.io.documents import read_json, write_json
from leafscape.io.journal import record_url
from leafscape.io.stores import ROOT_METADATA, is_scaffolding

log = logging.getLogger("leafscape")
_THREADS = 16


@dataclass(frozen=True)
class StepFiles:
    """The places of one step, at one fingerprint, within a job's output."""

    output: str
    name: str
    fingerprint: str = ""

    def _state(self, *names: str) -> str:
        return files.join(self.output, files.STATE_FOLDER, *names)

    @property
    def folder(self) -> str:
        """Where the published files are."""
        return files.join(self.output, self.name)

    @property
    def work(self) -> str:
        """Checkpoints and staged files."""
        return self._state("work", self.name, self.fingerprint)

    @property
    def staging(self) -> str:
        """Files that are not published yet."""
        return files.join(self.work, "files")

    @property
    def kept(self) -> str:
        """Checkpoints that outlive a change of fingerprint."""
        return self._state("kept", self.name)

    @property
    def _spent(self) -> str:
        return self._state("work", f".{self.name}")

    def record(self) -> dict[str, Any] | None:
        """What was last published, or is being published."""
        return read_json(record_url(self.output, self.name))

    def damage(self, record: Mapping[str, Any]) -> dict[str, str]:
        """Each published file that is now ``missing`` or ``changed``."""
        present = self._present()
        names = [name for name in record["files"] if name in present]
        checksums = file_checksums([files.join(self.folder, name) for name in names])
        found = dict(zip(names, checksums, strict=True))
        return {
            name: "changed" if name in found else "missing"
            for name, checksum in record["files"].items()
            if found.get(name) != checksum
        }

    def refuse_foreign_files(self, names: Iterable[str]) -> None:
        """Stop if any of these files or stores is there, and was not written by this step."""
        record = self.record() or {"files": {}}
        own = {*record["files"], *record.get("replaces", ())}
        own_tops = {name.split("/")[0] for name in own}
        if files.exists(self.folder) and not files.is_folder(self.folder):
            refuse_to_overwrite(self.folder)
        present = self._present()
        taken = (present - own) | ({name.split("/")[0] for name in present} - own_tops)
        for name in names:
            if name in taken:
                refuse_to_overwrite(files.join(self.folder, name))

    def staged(self) -> list[files.FileEntry]:
        """The files that are waiting to be published."""
        return [entry for entry in files.walk(self.staging) if not is_scaffolding(entry.name)]

    def publish(self, details: Mapping[str, Any], checksums: Mapping[str, str]) -> None:
        """Replace the step's published files by the staged ones, which have these checksums."""
        self.refuse_foreign_files(checksums)
        old = (self.record() or {}).get("files", {})
        present = self._present()
        for name, written in old.items():
            if name in present and ".zarr/" not in name:
                set_aside_if_edited(files.join(self.folder, name), [written])
        record = {**details, "fingerprint": self.fingerprint, "files": checksums}
        # From here on a crash leaves enough behind for the next run to finish the swap.
        self._write_record({**record, "replaces": list(old)})
        self.finish_publishing()

    def finish_publishing(self) -> None:
        """Carry out a recorded swap. No store opens while it mixes old and new chunks."""
        record = self.record()
        if record is None or "replaces" not in record:
            return
        staging = StepFiles(self.output, self.name, record["fingerprint"]).staging
        waiting = [entry.name for entry in files.walk(staging) if entry.name in record["files"]]
        stale = [name for name in record.pop("replaces") if name not in record["files"]]

        def remove(name: str) -> None:
            files.remove(files.join(self.folder, name))

        def move(name: str) -> None:
            files.move(files.join(staging, name), files.join(self.folder, name))

        with ThreadPoolExecutor(_THREADS) as pool:
            each: Any = map if files.is_local(self.output) else pool.map
            list(each(remove, filter(_is_root, [*waiting, *stale])))
            list(each(remove, stale))
            self._prune_emptied_folders(stale)  # a new file may take a folder's name
            list(each(move, [name for name in waiting if not _is_root(name)]))
            list(each(move, filter(_is_root, waiting)))
        self._write_record(record)
        work = self._state("work", self.name)
        if files.is_local(work) and files.exists(work):  # deleting it would hold up later steps
            files.remove(self._spent)
            files.move(work, self._spent)
        else:
            self.discard_work()

    def withdraw(self) -> str:
        """Move the files of a step that its job no longer has, and say where they are now."""
        self.finish_publishing()
        record = self.record() or {"files": {}, "fingerprint": ""}
        name = f"{self.name}-{record['fingerprint'][:8]}"
        target = files.join(self.output, files.REMOVED_FOLDER, name)
        names = sorted(self._present() & {*record["files"]}, key=_is_root)
        for name in names:
            files.move(files.join(self.folder, name), files.join(target, name))
        self._prune_emptied_folders(names)
        self.discard_work()
        for url in (self.kept, record_url(self.output, self.name)):
            files.remove(url)
        return target

    def discard_work(self) -> None:
        """Drop the checkpoints and staged files of every fingerprint."""
        files.remove(self._state("work", self.name))
        files.remove(self._spent)

    def keep_only(self, names: Iterable[str]) -> None:
        """Drop the kept checkpoints that the last run had no use for."""
        used = set(names)
        for entry in files.walk(self.kept):
            if entry.name not in used:
                files.remove(entry.url)

    def _write_record(self, record: Mapping[str, Any]) -> None:
        write_json(record_url(self.output, self.name), record)

    def _present(self) -> set[str]:
        return {entry.name for entry in files.walk(self.folder)}

    def _prune_emptied_folders(self, removed: Iterable[str]) -> None:
        if files.is_local(self.output):
            for folder in {os.path.dirname(files.join(self.folder, name)) for name in removed}:
                with contextlib.suppress(OSError):
                    os.removedirs(folder)


def _is_root(name: str) -> bool:
    return name.endswith(f".zarr/{ROOT_METADATA}")


def refuse_to_overwrite(url: str) -> None:
    """Raise the error for a file that is in the job's way."""
    raise InputError(
        f"{files.redact(url)} exists and was not written by this job, so it is not overwritten; "
        f"move it or choose another --output"
    )


def set_aside_if_edited(url: str, written: Sequence[str]) -> None:
    """Keep a user's changes to one of the job's files, under another name."""
    if (checksum := file_checksum(url)) not in written:
        kept = f"{url}.edited-{checksum[:8]}"
        files.move(url, kept)
        log.warning("%s was changed after it was written; kept as %s", url, files.name_of(kept))
