"""What is done, running, failed or missing in an output."""

from dataclasses import dataclass

from leafscape.engine.lock import is_locked
from leafscape.engine.results import StepFiles
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.journal import Journal

_DAMAGE_SHOWN = 10


@dataclass(frozen=True)
class Status:
    """The state of one step, or of the report."""

    name: str
    state: str
    """``done``, ``running``, ``failed``, ``interrupted``, ``missing`` or ``damaged``."""
    detail: str = ""


def job_status(url: str) -> list[Status]:
    """Check every file of the job at ``url``, which may also be one of its folders or stores."""
    journal = Journal.around(url)
    if journal is None or not files.exists(url):
        raise InputError(f"{files.redact(url)}: no leafscape job has run here")
    running = is_locked(journal.output)
    steps = [_step_status(journal, step, running) for step in journal.steps]
    if journal.error and not journal.running:
        return [*steps, Status(files.REPORT_FILE, "failed", journal.error)]
    written = files.exists(files.join(journal.output, files.REPORT_FILE))
    done = journal.ended and not journal.error and written
    to_come = "running" if running and not journal.running else "missing"
    return [*steps, Status(files.REPORT_FILE, "done" if done else to_come)]


def _step_status(journal: Journal, step: dict[str, str], running: bool) -> Status:
    name = step["name"]
    places = StepFiles(journal.output, name, step["fingerprint"])
    record = places.record()
    published = record is not None and "replaces" not in record
    if name in journal.running:
        saved = sum(
            not entry.name.startswith(("files/", "shared/")) for entry in files.walk(places.work)
        )
        progress = f"{saved} finished tasks saved"
        if running:
            return Status(name, "running", progress)
        if journal.error:
            return Status(name, "failed", f"{journal.error} ({progress})")
        if not journal.is_published(step):
            return Status(name, "interrupted", progress)
    if record is None or not published:
        return Status(name, "missing", "not run yet")
    if record["fingerprint"] != places.fingerprint:
        return Status(name, "missing", "its folder still holds the result of earlier settings")
    if damage := places.damage(record):
        shown = [f"{file} is {state}" for file, state in damage.items()][:_DAMAGE_SHOWN]
        return Status(name, "damaged", f"{len(damage)} files: {', '.join(shown)}")
    if record["failure"]:
        return Status(name, "failed", record["failure"])
    return Status(name, "done", f"{len(record['files'])} files verified")
