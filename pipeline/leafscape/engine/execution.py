"""Running a plan: reuse the steps that are whole and current, do the others, write the report."""

import hashlib
import logging
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from threadpoolctl import threadpool_limits

from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.clusters.preflight import check_memory, prepare_workers
from leafscape.engine.context import LEFT_OUT_FILE
from leafscape.engine.job_report import job_report
from leafscape.engine.jobfile import suggest
from leafscape.engine.journal import REPORT_FILE, Journal
from leafscape.engine.lock import Claim
from leafscape.engine.plan import Plan
from leafscape.engine.provenance import PROVENANCE_FILE, Identity, describe, identify
from leafscape.engine.results import StepFiles, refuse_to_overwrite, set_aside_if_edited
from leafscape.engine.stepping import run_step
from leafscape.errors import InputError, RunError
from leafscape.io import access, files
from leafscape.io.documents import write_json
from leafscape.version import code_digest

log = logging.getLogger("leafscape")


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


def run_plan(plan: Plan, cluster: Cluster, redo: Collection[str] = ()) -> str:
    """Run or resume a plan, and return the report's location."""
    for name in redo:
        if name not in plan.job.steps:
            raise InputError(f"--redo {name}: no such step; {suggest(name, plan.job.steps)}")
    check_memory(plan, cluster.profile.worker_memory)
    check_output(plan)
    # With one thread the client's sums, like the workers', are the same on any number of cores.
    with Claim(plan.output) as claim, threadpool_limits(1):
        identities = identify(plan)
        journal = Journal.read(plan.output)
        journal.begin(plan, {name: known.fingerprint for name, known in identities.items()})
        try:
            failures = _run_steps(plan, identities, cluster, set(redo), journal, claim)
            report = _write_report(plan, journal)
            if failures:
                raise RunError(f"{'; '.join(failures)}. See {files.redact(report)}")
        except BaseException as error:
            with suppress(OSError, RunError):
                claim.confirm()
                journal.end(str(error) or type(error).__name__)
            raise
        journal.end(None)
    return report


def _run_steps(
    plan: Plan,
    identities: dict[str, Identity],
    cluster: Cluster,
    redo: set[str],
    journal: Journal,
    claim: Claim,
) -> list[str]:
    """Bring every step up to date, and return the failures that they published."""
    failures = []
    prepared = None
    for position, step in enumerate(plan.steps):
        identity = identities[step.name]
        places = StepFiles(plan.output, step.name, identity.fingerprint)
        places.finish_publishing()
        if step.name in redo or any(source.step in redo for source in step.sources):
            redo.add(step.name)
            places.discard_work()
            places.keep_only([])
        whole = None if step.name in redo else _whole_result(places)
        if whole and whole["fingerprint"] == identity.fingerprint:
            log.info("%s: unchanged, reused", step.name)
            places.discard_work()
        else:
            journal.enter(step.name)
            prepared = prepared or prepare_workers(cluster.client(), plan, cluster.profile)
            provenance = describe(plan, step, identity)
            try:
                with access.reading_only(prepared.readable(prepared.steps[position])):
                    run_step(prepared.steps[position], places, provenance, whole, cluster, claim)
            except InputError as error:
                raise InputError(f"{plan.job.source}: steps.{step.name}: {error}") from error
        if failure := (places.record() or {}).get("failure"):
            failures.append(f"{step.name}: {failure}")
    journal.enter(None)
    return failures


def _whole_result(places: StepFiles) -> dict[str, Any] | None:
    """The record of the step's published result, if this code wrote it and it is undamaged."""
    record = places.record()
    if record is None or record.get("code") != code_digest():
        return None
    if damage := places.damage(record):
        name, state = next(iter(damage.items()))
        log.warning(
            "%s: %d files missing or changed (%s is %s)", places.name, len(damage), name, state
        )
        return None
    return record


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
