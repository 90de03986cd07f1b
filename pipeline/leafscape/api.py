"""Jobs and single steps from Python."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.execution import run_plan
from leafscape.engine.jobfile import Job, load_job
from leafscape.engine.plan import Plan, make_plan
from leafscape.io import files
from leafscape.registry import Kinds

Location = str | os.PathLike[str]


def _plain(value: Any) -> Any:
    """A Python argument as a job file would give it."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def plan_job(job: Job | Location, output: Location | None, overrides: Mapping[str, Any]) -> Plan:
    """Check a job, given as a file or by name, with ``overrides`` as ``--set`` would give them."""
    loaded = job if isinstance(job, Job) else load_job(os.fspath(job))
    folder = files.absolute(output or os.path.join("results", loaded.name))
    return make_plan(loaded, _plain(overrides), folder, Kinds())


def check(job: Location, /, output: Location | None = None, **parameters: Any) -> Plan:
    """Check a job and its inputs without running it. Raises ``InputError`` if either is wrong."""
    return plan_job(job, output, parameters)


def run(
    job: Job | Location,
    /,
    output: Location | None = None,
    cluster: Any = "local",
    redo: Collection[str] = (),
    **parameters: Any,
) -> Path | str:
    """Run or resume a job, and return its output folder (a ``Path``, or a URL if remote).

    ``cluster`` is whatever ``--cluster`` takes, or a ``distributed.Client``.
    """
    with Cluster(cluster) as workers:
        plan = plan_job(job, output, parameters)
        run_plan(plan, workers, redo)
    return Path(plan.output) if files.is_local(plan.output) else plan.output


def run_step(
    kind: str,
    /,
    output: Location | None = None,
    cluster: Any = "local",
    seed: int = 0,
    **settings: Any,
) -> Path | str:
    """Run one step with these settings, and return the folder of its files."""
    kinds = Kinds()
    summary = kinds[kind].summary if kind in kinds else ""
    title = kind.replace("_", " ").capitalize()
    steps = {kind: {"kind": kind, **_plain(settings)}}
    job = Job(kind, kind, files.absolute("."), title, summary, {"seed": seed}, steps)
    folder = run(job, output, cluster)
    return folder / kind if isinstance(folder, Path) else files.join(folder, kind)
