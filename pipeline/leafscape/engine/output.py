"""Taking over an output folder: what must not be replaced, and what is set aside first."""

import contextlib
import itertools
import logging
import os
import shutil
import time
from collections.abc import Mapping

from leafscape.engine.context import LEFT_OUT_FILE
from leafscape.engine.plan import Plan
from leafscape.engine.provenance import PROVENANCE_FILE
from leafscape.engine.results import StepFiles, refuse_to_overwrite
from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.journal import Journal

log = logging.getLogger("leafscape")


def check_output(plan: Plan) -> None:
    """Refuse an output in which the job would overwrite what it did not write."""
    shown = files.redact(plan.output)
    if files.exists(plan.output) and not files.is_folder(plan.output):
        raise InputError(f"--output {shown}: need a folder, found a file")
    journal = Journal.read(plan.output)
    if journal.steps and not _is_same_job(journal, plan):
        raise InputError(f"{shown} holds the results of {journal.job!r}; choose another --output")
    if not journal.reports and files.exists(report := files.join(plan.output, files.REPORT_FILE)):
        refuse_to_overwrite(report)
    for step in plan.steps:
        names = [*step.kind.outputs, LEFT_OUT_FILE, PROVENANCE_FILE]
        StepFiles(plan.output, step.name).refuse_foreign_files(names)


def _is_same_job(journal: Journal, plan: Plan) -> bool:
    """Under its own name a job may gain or lose steps; under another it must have the same."""
    before = [(step["name"], step["kind"]) for step in journal.steps]
    now = [(step.name, step.kind_name) for step in plan.steps]
    if journal.job != plan.job.name:
        return before == now
    return not set(before).isdisjoint(now)


def set_aside(journal: Journal, fingerprints: Mapping[str, str]) -> None:
    """Copy a local output, if this run would replace a result of the last one."""
    changed = (s for s in journal.steps if fingerprints.get(s["name"]) != s["fingerprint"])
    if not any(map(journal.is_published, changed)):
        return
    target = stem = f"{journal.output}.{time.strftime('%Y%m%d-%H%M%S')}"
    for number in itertools.count(2):
        if not os.path.lexists(target):
            break
        target = f"{stem}-{number}"

    def unfinished_work(folder: str, _: list[str]) -> list[str]:
        return ["work", "kept", "locks"] if folder.endswith(files.STATE_FOLDER) else []

    files.remove(partial := f"{journal.output}.partial-copy")
    shutil.copytree(journal.output, partial, True, unfinished_work, _link_or_copy)
    os.rename(partial, target)
    log.warning("the earlier results in %s are kept in %s", journal.output, target)


def _link_or_copy(source: str, target: str) -> None:
    """Stores are large, and their files are replaced but never changed, so they can be shared."""
    with contextlib.suppress(OSError):
        if ".zarr" + os.sep in source:
            return os.link(source, target)
    shutil.copy2(source, target)
    return None


def withdraw_removed_steps(plan: Plan) -> None:
    """Move the results of steps that the job no longer has out of the way of its readers."""
    for entry in files.walk(files.join(plan.output, files.STATE_FOLDER, "steps")):
        name = entry.name.removesuffix(".json")
        if name != entry.name and name not in plan.job.steps:
            target = StepFiles(plan.output, name).withdraw()
            log.warning("the job no longer has the step %s; its results are in %s", name, target)
