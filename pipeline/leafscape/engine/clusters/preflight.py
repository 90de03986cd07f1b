"""Before any work: do the workers have this leafscape, the inputs, the output and the memory?"""

import uuid
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dask.utils import format_bytes

from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.plan import Plan, PlannedStep
from leafscape.errors import InputError, RunError
from leafscape.io import files, public
from leafscape.version import code_digest

if TYPE_CHECKING:
    from distributed import Client

# A plan with a step past either of these starts its local workers at once.
_MOST_BYTES_HERE, _MOST_TASKS_HERE = 1_000_000_000, 500
_MOST_DISK_HERE = 300_000_000  # past this they will be needed, and start beside the first steps


def check_memory(plan: Plan, available: float | None) -> None:
    """Refuse a plan with a task that does not fit in this many bytes."""
    for step in plan.steps:
        if available and step.estimate.peak_memory > available:
            other = f", or lower {step.name}.{step.estimate.lower}" if step.estimate.lower else ""
            needed = format_bytes(int(step.estimate.peak_memory))
            raise InputError(
                f"steps.{step.name}: a task needs about {needed} but a worker has "
                f"{format_bytes(int(available))}; give workers more{other}"
            )


def prepare_workers(cluster: Cluster, plan: Plan, to_run: Collection[str]) -> Plan:
    """Check and set up the workers. The plan returned reads public inputs where workers can."""
    if cluster.profile.kind == "local":
        needs = [step.estimate for step in plan.steps if step.name in to_run]
        if any(
            each.task_memory > _MOST_BYTES_HERE or each.tasks > _MOST_TASKS_HERE for each in needs
        ):
            _check_worker_memory(cluster.client(), plan)
        elif sum(each.disk for each in needs) > _MOST_DISK_HERE:
            cluster.start_ahead({type(step.settings).__module__ for step in plan.steps})
        return plan
    from leafscape.engine.clusters.workers import WorkerSetup

    client = cluster.client()
    _check_versions(client)
    client.register_plugin(WorkerSetup(own_cluster=cluster.profile.kind != "scheduler"))
    _check_worker_memory(client, plan)
    _check_output(client, plan.output)
    return replace(plan, steps=tuple(_reachable(client, plan, step) for step in plan.steps))


def _check_worker_memory(client: "Client", plan: Plan) -> None:
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    limits = [(worker["memory_limit"] or 0) / worker["nthreads"] for worker in workers]
    check_memory(plan, min(limits, default=None))


def _check_versions(client: "Client") -> None:
    """Ask first by Dask's own request: a pickled function crashes another version of Python."""
    versions: Any = client.get_versions(packages=["leafscape"])

    def software(found: dict[str, Any]) -> str:
        python = ".".join(found["host"]["python"].split(".")[:2])
        version = found["packages"].get("leafscape")
        return f"Python {python} and {f'leafscape {version}' if version else 'no leafscape'}"

    own = software(versions["client"])
    found = {worker: software(theirs) for worker, theirs in versions["workers"].items()}
    if set(found.values()) <= {own}:
        digests = _ask(client, code_digest).items()
        found = {
            worker: f"{own}, with other code" for worker, code in digests if code != code_digest()
        }
    for worker, theirs in found.items():
        if theirs != own:
            raise RunError(
                f"the worker at {worker} has {theirs}, but this is {own}; install the same "
                f"everywhere"
            )


def _ask(client: "Client", question: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Each worker's answer. One that dies meanwhile has no say."""
    return client.run(question, *arguments, on_error="ignore")


def _check_output(client: "Client", output: str) -> None:
    folder = files.join(output, files.STATE_FOLDER, "probes")
    probe = files.join(folder, uuid.uuid4().hex)
    files.write_bytes(probe, b"")
    try:
        for worker, cause in _ask(client, _cannot_answer, probe).items():
            if cause:
                raise RunError(
                    f"the worker at {worker} cannot write to {output} ({cause}); the output must "
                    f"be on a shared file system, or in a bucket that workers have credentials for"
                )
    finally:
        files.remove(folder)


def _cannot_answer(probe: str) -> str:
    """Why this worker cannot write beside the client's file; empty if it can."""
    try:
        if not files.exists(probe):
            return "it does not see the client's files there"
        files.write_bytes(f"{probe}.{uuid.uuid4().hex}", b"")
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


def _cannot_read(url: str) -> str:
    """Why this worker cannot read an input; empty if it can."""
    try:
        if not files.is_folder(url):
            files.open_file(url).close()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


def _reachable(client: "Client", plan: Plan, step: PlannedStep) -> PlannedStep:
    """The step, with any public input that workers cannot see copied to the output."""
    copies = {}
    for source in step.sources:
        causes = {} if source.step else _ask(client, _cannot_read, source.url)
        if not (blind := [worker for worker, cause in causes.items() if cause]):
            continue
        if not source.public_names:
            raise RunError(
                f"the worker at {blind[0]} cannot read {source.url} ({causes[blind[0]]}); put the "
                f"input on a shared file system, or in a bucket that workers have credentials for"
            )
        folder = files.join(plan.output, files.STATE_FOLDER, "public")
        for name in source.public_names:
            files.write_bytes(files.join(folder, name), files.read_bytes(public.fetch(name)))
        copies[source.url] = files.join(folder, source.given.removeprefix(public.PREFIX))
    return step.reading_from(copies) if copies else step
