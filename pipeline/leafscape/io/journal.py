"""The record of the latest run on an output, which tells its results from those of other runs."""

import os
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from leafscape.errors import InputError
from leafscape.io import access, files
from leafscape.io.documents import read_json, write_json

_DEEPEST_RESULT = 4  # as OUTPUT/STEP/FOLDER/FILE
_writing = threading.Lock()


def _url(output: str) -> str:
    return files.join(output, files.STATE_FOLDER, "job.json")


def record_url(output: str, step: str) -> str:
    """Where a step's last publication is recorded."""
    return files.join(output, files.STATE_FOLDER, "steps", f"{step}.json")


@dataclass
class Journal:
    """Empty for an output on which no job has run."""

    output: str
    job: str = ""
    command: str = ""
    steps: list[dict[str, str]] = field(default_factory=list)
    running: list[str] = field(default_factory=list)
    ended: bool = False
    error: str | None = None
    reports: list[str] = field(default_factory=list)
    """Checksums of the last two reports: a crash may leave either in place."""

    @classmethod
    def read(cls, output: str) -> "Journal":
        """The journal of an output."""
        with access.reading_only(None):
            entries = read_json(_url(output)) or {}
        return cls(output, **{f.name: entries[f.name] for f in fields(cls) if f.name in entries})

    @classmethod
    def around(cls, url: str) -> "Journal | None":
        """The journal of the output that is, or holds, this location."""
        for _ in range(_DEEPEST_RESULT if files.has_parent(url) else 0):
            with suppress(PermissionError):  # a bucket may show only some of its folders
                if (journal := cls.read(url)).steps:
                    return journal
            if "/" not in url.partition("://")[2 if "://" in url else 0].strip("/"):
                break
            url = files.parent_of(url)
        return None

    def record(self, step: str) -> dict[str, Any] | None:
        """What a step last published, or is publishing."""
        with access.reading_only(None):
            return read_json(record_url(self.output, step))

    def is_published(self, step: dict[str, str]) -> bool:
        """Whether one of ``steps`` has in its folder the result of this run."""
        record = self.record(step["name"]) or {}
        return record.get("fingerprint") == step["fingerprint"] and "replaces" not in record

    def update(self, **entries: Any) -> None:
        """Change some entries, and save them."""
        with _writing:
            vars(self).update(entries)
            write_json(_url(self.output), {k: v for k, v in asdict(self).items() if k != "output"})

    def note_running(self, step: str, running: bool) -> None:
        """Note that a step starts, or has published its result."""
        (self.running.append if running else self.running.remove)(step)
        self.update()


def require_finished(url: str) -> None:
    """Refuse a job's folder, or part of one, that does not hold the results of its latest run."""
    url = files.absolute(url)
    if files.is_local(url) and (real := os.path.realpath(url)) != url:
        require_finished(real)
    if (journal := Journal.around(url)) is None:
        return
    part = url.removeprefix(journal.output).strip("/").partition("/")[0]
    needed = [step for step in journal.steps if part in ("", step["name"])]
    if behind := [step["name"] for step in needed if not journal.is_published(step)]:
        how = f"`{journal.command}`" if journal.command else "the same command again"
        raise InputError(
            files.redact(
                f"{url}: the latest run of {journal.job} there has not finished {', '.join(behind)}"
                f", so these results are missing or stale. To finish it, run {how}"
            )
        )
    if not needed and journal.record(part):
        raise InputError(
            f"{files.redact(url)} is left from an earlier run: {journal.job} no longer has the "
            f"step {part!r}. Run the job with that step again, or copy the folder elsewhere"
        )
