"""What each command does and prints."""

import textwrap
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from dask.utils import format_bytes

from leafscape.api import planned
from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.clusters.preflight import check_memory
from leafscape.engine.clusters.profiles import load_profile
from leafscape.engine.execution import run_plan
from leafscape.engine.jobfile import load_job, parse_assignments, suggest
from leafscape.engine.output import check_output
from leafscape.engine.plan import Plan
from leafscape.engine.status import job_status
from leafscape.errors import InputError
from leafscape.folders import shipped
from leafscape.io import files, public
from leafscape.registry import Kinds

_FETCHED_BY_DEFAULT = ("traits", "grids", "spectra/ely2019.csv", "land_models")


def _planned(options: Namespace) -> AbstractContextManager[Plan]:
    return planned(options.job, options.output, parse_assignments(options.set))


def _run(options: Namespace) -> int:
    with Cluster(options.cluster) as cluster, _planned(options) as plan:
        report = run_plan(plan, cluster, options.redo)
    print(f"Report: {files.redact(report)}")
    return 0


def _check(options: Namespace) -> int:
    with _planned(options) as plan:
        check_memory(plan, load_profile(options.cluster).worker_memory)
    if options.output:
        check_output(plan)
    rows = [["step", "kind", "tasks", "memory per task", "disk"]]
    for step in plan.steps:
        needs = step.estimate
        sizes = [format_bytes(int(size)) for size in (needs.peak_memory, needs.disk)]
        rows.append([step.name, step.kind_name, f"{needs.tasks:,}", *sizes])
    estimates = [step.estimate for step in plan.steps]
    memory = format_bytes(int(max(needs.peak_memory for needs in estimates)))
    disk = format_bytes(int(sum(needs.disk for needs in estimates)))
    _print_rows([*rows, ["all", "", f"{sum(needs.tasks for needs in estimates):,}", memory, disk]])
    print(f"{plan.job.source}: the job and its inputs are in order.")
    return 0


def _status(options: Namespace) -> int:
    found = job_status(files.absolute(options.url))
    _print_rows([[part.name, part.state, files.redact(part.detail)] for part in found])
    states = {part.state for part in found}
    if states == {"done"} or "running" in states:
        return 0
    print("Run the job again to complete it.")
    return 1


def _init(options: Namespace) -> int:
    is_job = options.job in shipped("jobs")
    templates = shipped("jobs") | shipped("deploy")
    if options.job not in templates:
        raise InputError(f"no built-in job {options.job!r}; {suggest(options.job, templates)}")
    target = Path(options.output or f"{options.job}.yaml")
    if target.exists():
        raise InputError(f"{target} exists already; move it, or name another file with --output")
    text = templates[options.job].read_text(encoding="utf-8")
    files.write_bytes(
        str(target), (text + _other_settings(options.job) if is_job else text).encode()
    )
    print(
        f"Wrote {target}. Edit it, then: leafscape run {'' if is_job else 'JOB --cluster '}{target}"
    )
    return 0


def _other_settings(name: str) -> str:
    """Comments that describe the settings which a job leaves at their defaults."""
    lines = []
    for step, written in load_job(name).steps.items():
        fields = Kinds()[written["kind"]].settings.model_fields
        if others := [setting for setting in fields if setting not in written]:
            lines += ["", f"# The step `{step}` also takes:"]
        for setting in others:
            text = f"{setting}: {fields[setting].description or ''}"
            lines += textwrap.wrap(text, 100, initial_indent="#   ", subsequent_indent="#       ")
    return "".join(f"{line}\n" for line in lines)


def _fetch(options: Namespace) -> int:
    if options.list:
        print("\n".join(public.registry()))
        return 0
    asked = [name.removeprefix(public.PREFIX) for name in options.names or _FETCHED_BY_DEFAULT]
    names = [name for each in asked for name in public.names_under(each)]
    public.fetch_all(names)
    print(f"{len(names)} public files are in {public.data_folder()}")
    return 0


def _print_rows(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


COMMANDS: dict[str, Callable[[Namespace], int]] = {
    "run": _run,
    "demo": _run,
    "check": _check,
    "status": _status,
    "init": _init,
    "fetch": _fetch,
}
