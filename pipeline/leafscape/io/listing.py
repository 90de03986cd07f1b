"""A user's own files in a folder, which may also hold the results of jobs."""

import re

from leafscape.io import files, omissions
from leafscape.io.journal import Journal

_EDITED = re.compile(r"\.edited-[0-9a-f]{8}$")


def list_files(url: str, results: bool = False) -> list[files.FileEntry]:
    """A user's files at or below ``url``, less hidden files and what jobs have written there.

    With ``results``, those of a job whose output is ``url`` itself count too.
    """
    entries = files.walk(str(url))
    written: dict[str, set[str]] = {}
    for entry in entries:
        output, marked, state = f"/{entry.name}".partition(f"/{files.STATE_FOLDER}/")
        if marked and (output or not results):
            written.setdefault(output, set()).update(
                _written_by_job(files.join(url, output[1:]), state)
            )
    kept = []
    for entry in entries:
        name = _EDITED.sub("", f"/{entry.name}")
        owners = (
            o
            for o, own in written.items()
            if name.startswith(f"{o}/") and _fits(name[len(o) + 1 :], own)
        )
        if (owner := next(owners, None)) is not None:
            omissions.note(
                files.join(url, owner[1:]).rstrip("/"), "", "the results of a leafscape job"
            )
        elif not files.is_hidden(entry.name):
            kept.append(entry)
    return kept


def _written_by_job(output: str, state: str) -> list[str]:
    """The files of an output that one file of its bookkeeping vouches for."""
    names = [files.REPORT_FILE]
    if step := re.fullmatch(r"steps/(.*)\.json", state):
        record = Journal(output).record(step[1]) or {"files": {}}
        names += [f"{step[1]}/{name}" for name in (*record["files"], *record.get("replaces", ()))]
    return names


def _fits(name: str, written: set[str]) -> bool:
    return name in written or name.startswith(f"{files.REMOVED_FOLDER}/")
