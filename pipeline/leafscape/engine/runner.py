"""Running a plan: reuse the steps that are whole and current, do the others, write the report."""

import hashlib
import logging
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from distributed import Client

from leafscape.engine.claim import claim
from leafscape.engine.cluster import connect
from leafscape.engine.context import LEFT_OUT_FILE, Context
from leafscape.engine.job_report import job_report
from leafscape.engine.jobfile import suggest
from leafscape.engine.journal import REPORT_FILE, Journal
from leafscape.engine.plan import Plan, PlannedStep
from leafscape.engine.provenance import PROVENANCE_FILE, Identity, describe, identify
from leafscape.engine.results import StepFiles, refuse_to_overwrite, set_aside_if_edited
from leafscape.errors import InputError, RunError
from leafscape.io import files
from leafscape.io.checksums import file_checksums
from leafscape.io.documents import write_json
from leafscape.io.stores import LostChunksError
from leafscape.version import __version__

log = logging.getLogger("leafscape")
_FILES_PER_CHECKSUM_TASK = 200


def check_output(plan: Plan) -> None:
    """Refuse an output in which the job would overwrite what it did not write."""
    shown = files.redact(plan.output)
    if files.exists(plan.output) and not files.is_folder(plan.output):
        raise InputError(f"--output {shown}: need a folder, found a file")
    journal = Journal.read(plan.output)
    before = [(step["name"], step["kind"]) for step in journal.steps]
    now = [(step.name, step.kind_name) for step in plan.steps]
    # A job may gain, lose or change steps; one that ends in something else is another job.
    if before and before[-1] not in now and now[-1] not in before:
        raise InputError(f"{shown} holds the results of {journal.job!r}; choose another --output")
    if not journal.reports and files.exists(report := files.join(plan.output, REPORT_FILE)):
        refuse_to_overwrite(report)
    for step in plan.steps:
        names = [*step.kind.outputs, LEFT_OUT_FILE, PROVENANCE_FILE]
        StepFiles(plan.output, step.name).refuse_foreign_files(names)


def run_plan(plan: Plan, cluster: "str | Client", redo: Collection[str] = ()) -> str:
    """Run or resume a plan, and return the report's location."""
    for name in redo:
        if name not in plan.job.steps:
            raise InputError(f"--redo {name}: no such step; {suggest(name, plan.job.steps)}")
    check_output(plan)
    identities = identify(plan)
    with claim(plan.output):
        journal = Journal.read(plan.output)
        journal.begin(plan, {name: known.fingerprint for name, known in identities.items()})
        try:
            failures = _run_steps(plan, identities, cluster, set(redo), journal)
            report = _write_report(plan, journal)
            if failures:
                raise RunError(f"{'; '.join(failures)}. See {files.redact(report)}")
        except BaseException as error:
            with suppress(OSError):
                journal.end(str(error) or type(error).__name__)
            raise
        journal.end(None)
    return report


def _run_steps(
    plan: Plan,
    identities: dict[str, Identity],
    cluster: "str | Client",
    redo: set[str],
    journal: Journal,
) -> list[str]:
    """Bring every step up to date. The cluster starts when a step first needs it."""
    failures = []
    with ExitStack() as stack:
        client = None
        for step in plan.steps:
            places = StepFiles(plan.output, step.name, identities[step.name].fingerprint)
            places.finish_publishing()
            if step.name in redo or any(source.step in redo for source in step.sources):
                redo.add(step.name)
                places.discard_work()
                places.keep_only([])
            whole = None if step.name in redo else _whole_result(places)
            if whole and whole["fingerprint"] == places.fingerprint:
                log.info("%s: unchanged, reused", step.name)
            else:
                journal.enter(step.name)
                client = client or stack.enter_context(connect(cluster))
                _run_step(client, plan, step, places, identities[step.name], whole)
            if failure := (places.record() or {}).get("failure"):
                failures.append(f"{step.name}: {failure}")
    journal.enter(None)
    return failures


def _whole_result(places: StepFiles) -> dict[str, Any] | None:
    """The record of the step's published result, if this version wrote it and it is undamaged."""
    record = places.record()
    if record is None or record["version"] != __version__:
        return None
    if damage := places.damage(record):
        name, state = next(iter(damage.items()))
        log.warning(
            "%s: %d files missing or changed (%s is %s)", places.name, len(damage), name, state
        )
        return None
    return record


def _run_step(
    client: Client,
    plan: Plan,
    step: PlannedStep,
    places: StepFiles,
    identity: Identity,
    previous: dict[str, Any] | None,
) -> None:
    log.info("%s: started", step.name)
    started = time.monotonic()
    context = Context(client, places, describe(plan, step, identity), previous)
    try:
        with client.as_current():
            step.kind.run(step.settings, context)
    except LostChunksError:
        places.discard_work()
        raise
    except InputError as error:
        raise InputError(f"{plan.job.source}: steps.{step.name}: {error}") from error
    context.close()
    written = sorted({entry.name.split("/")[0] for entry in files.walk(places.staging)})
    context.write_json(PROVENANCE_FILE, {**context.provenance, "files": written})

    def checksums_on_workers(urls: Sequence[str]) -> list[str]:
        size = _FILES_PER_CHECKSUM_TASK
        batches = [urls[start : start + size] for start in range(0, len(urls), size)]
        futures = client.map(file_checksums, batches, pure=False, retries=2)
        return [checksum for batch in client.gather(futures) for checksum in batch]

    details = {
        "version": __version__,
        "settings": step.settings.model_dump(mode="json"),
        "failure": context.failure,
        "seconds": round(time.monotonic() - started, 1),
    }
    places.publish(details, checksums_on_workers)
    places.keep_only(context.kept_in_use)
    log.info("%s: done in %.1f s", step.name, time.monotonic() - started)


def _write_report(plan: Plan, journal: Journal) -> str:
    url = files.join(plan.output, REPORT_FILE)
    page, provenance = job_report(plan)
    content = files.redact(page).encode(errors="replace")
    if files.exists(url):
        set_aside_if_edited(url, journal.reports)
    journal.own_report(hashlib.sha256(content).hexdigest())
    files.write_bytes(url, content)
    write_json(files.join(plan.output, files.STATE_FOLDER, PROVENANCE_FILE), provenance)
    return url
