"""Running a plan: reuse the steps that are whole and current, do the others, write the report."""

import functools
import hashlib
import logging
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dask.threaded
from threadpoolctl import threadpool_limits

from leafscape.engine import output
from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.clusters.preflight import check_memory, prepare_workers
from leafscape.engine.job_report import Report
from leafscape.engine.jobfile import suggest
from leafscape.engine.lock import Lock
from leafscape.engine.plan import Plan, PlannedStep
from leafscape.engine.provenance import PROVENANCE_FILE, Identity, describe, identify
from leafscape.engine.results import StepFiles, set_aside_if_edited
from leafscape.engine.stepping import run_step
from leafscape.errors import InputError, RunError
from leafscape.io import access, files
from leafscape.io.documents import write_json
from leafscape.io.journal import Journal
from leafscape.version import code_digest

log = logging.getLogger("leafscape")
_STEPS_AT_ONCE = 4


def run_plan(plan: Plan, cluster: Cluster, redo: Collection[str] = ()) -> str:
    """Run or resume a plan, and return the report's location."""
    for name in redo:
        if name not in plan.job.steps:
            raise InputError(f"--redo {name}: no such step; {suggest(name, plan.job.steps)}")
    check_memory(plan, cluster.profile.worker_memory)
    output.check_output(plan)
    # With one thread the client's sums, like the workers', are the same on any number of cores.
    with Lock(plan.output) as lock, threadpool_limits(1):
        identities = identify(plan)
        fingerprints = {name: known.fingerprint for name, known in identities.items()}
        journal = Journal.read(plan.output)
        if plan.keeps_earlier:
            output.set_aside(journal, fingerprints)
        steps = [
            {"name": step.name, "kind": step.kind_name, "fingerprint": fingerprints[step.name]}
            for step in plan.steps
        ]
        journal.update(
            job=plan.job.name,
            command=plan.command,
            steps=steps,
            running=[],
            ended=False,
            error=None,
        )
        try:
            output.withdraw_removed_steps(plan)
            with Report(plan, cluster) as page:
                _Run(plan, identities, cluster, journal, lock, page).bring_up_to_date(set(redo))
                report = _write_report(plan, journal, page)
            failures = {s.name: (journal.record(s.name) or {}).get("failure") for s in plan.steps}
            if found := "; ".join(f"{name}: {text}" for name, text in failures.items() if text):
                raise RunError(f"{found}. See {files.redact(report)}")
        except BaseException as error:
            with suppress(Exception):
                lock.confirm()
                journal.update(ended=True, error=str(error) or type(error).__name__)
            raise
        finally:
            files.drop_copies()
        journal.update(ended=True)
    return report


@dataclass
class _Run:
    plan: Plan
    identities: dict[str, Identity]
    cluster: Cluster
    journal: Journal
    lock: Lock
    page: Report

    def bring_up_to_date(self, redo: set[str]) -> None:
        """Run the steps as a Dask graph, so that those which do not read each other overlap."""
        previous = {}
        for step in self.plan.steps:
            places = self._places(step)
            places.finish_publishing()
            if step.name in redo or any(source.step in redo for source in step.sources):
                redo.add(step.name)
                places.discard_work()
                places.keep_only([])
            whole = None if step.name in redo else _whole_result(places)
            if whole and whole["fingerprint"] == places.fingerprint:
                log.info("%s: unchanged, reused", step.name)
                places.discard_work()
            else:
                previous[step.name] = whole
        if not previous:
            return
        prepared = prepare_workers(self.cluster, self.plan, previous)
        graph = {}
        for step in prepared.steps:
            if step.name in previous:
                work = functools.partial(self._run, prepared, step, previous[step.name])
                earlier = {source.step for source in step.sources}
                graph[step.name] = (work, *(name for name in previous if name in earlier))
                graph[f"{step.name} tidied"] = (functools.partial(self._tidy, step), step.name)
        # Steps that set Dask's scheduler side by side would put back each other's, not the user's.
        scheduler = dask.config.get("scheduler", None)
        with dask.config.set(scheduler=scheduler), ThreadPoolExecutor(_STEPS_AT_ONCE) as pool:
            try:
                dask.threaded.get(graph, list(graph), pool=pool)
            except BaseException:
                self.cluster.stop_work()
                raise

    def _places(self, step: PlannedStep) -> StepFiles:
        return StepFiles(self.plan.output, step.name, self.identities[step.name].fingerprint)

    def _tidy(self, step: PlannedStep, _: None) -> None:
        self._places(step).discard_work()

    def _run(self, prepared: Plan, step: PlannedStep, previous: Any, *_: None) -> None:
        identity = self.identities[step.name]
        [planned] = (each for each in self.plan.steps if each.name == step.name)
        self.journal.note_running(step.name, True)
        provenance = describe(self.plan, planned, identity)

        def confirm() -> None:
            self.lock.confirm()
            if changed := identity.changed_inputs():
                self._places(step).discard_work()
                raise RunError(f"{changed[0]} changed while it was being read; run the job again")

        try:
            with access.reading_only(prepared.readable(step)):
                run_step(step, self._places(step), provenance, previous, self.cluster, confirm)
        except InputError as error:
            raise InputError(f"{self.plan.job.source}: steps.{step.name}: {error}") from error
        self.journal.note_running(step.name, False)
        self.page.begin(step)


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


def _write_report(plan: Plan, journal: Journal, report: Report) -> str:
    url = files.join(plan.output, files.REPORT_FILE)
    page, provenance = report.finish()
    content = files.redact(page).encode(errors="replace")
    if files.exists(url):
        set_aside_if_edited(url, journal.reports)
    journal.update(reports=[*journal.reports[-1:], hashlib.sha256(content).hexdigest()])
    files.write_bytes(url, content)
    write_json(files.join(plan.output, files.STATE_FOLDER, PROVENANCE_FILE), provenance)
    return url
