"""Workers as Slurm or PBS jobs, through dask-jobqueue."""

import asyncio
import itertools
import logging
import math
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from dask_jobqueue import PBSCluster, SLURMCluster
from distributed import Client, Security, Status
from tornado.ioloop import PeriodicCallback

from leafscape.engine.clusters.local import LOOPBACK_ANY_PORT
from leafscape.engine.clusters.profiles import Batch
from leafscape.engine.clusters.queues import QUEUES
from leafscape.engine.clusters.workers import ENVIRONMENT
from leafscape.errors import InputError

log = logging.getLogger("leafscape")
_CLUSTERS = {"slurm": SLURMCluster, "pbs": PBSCluster}
_JOB_NUMBERS = itertools.count()
_SECONDS_BETWEEN_QUESTIONS = 10
_FAILURES_IN_A_ROW = 5
_LINES_SHOWN = 4
_LEAST_MARGIN, _STAGGERS_IN_MARGIN = 20, 4


def job_options(profile: Batch) -> dict[str, Any]:
    """What dask-jobqueue needs to write one batch job's script."""
    seconds = int(profile.walltime)
    # Workers leave at different times, and all before the batch system would kill them.
    margin = min(600, max(_LEAST_MARGIN, seconds // 10))
    return {
        "job_name": "leafscape",
        "cores": profile.cores,
        "processes": profile.cores,
        "memory": f"{profile.memory}B",
        "walltime": f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}",
        "queue": profile.queue,
        "account": profile.account,
        "interface": profile.interface,
        "job_extra_directives": profile.directives,
        "job_script_prologue": [
            *profile.prologue,
            *(f"export {name}={value}" for name, value in ENVIRONMENT.items()),
        ],
        "worker_extra_args": [
            *(
                "--lifetime",
                f"{seconds - margin}s",
                "--lifetime-stagger",
                f"{margin // _STAGGERS_IN_MARGIN}s",
            ),
            *("--no-dashboard", "--dashboard-address", LOOPBACK_ANY_PORT),
        ],
    }


class _KeptStaffed:
    """Makes a dask-jobqueue cluster forget each batch job that has ended, so that it is replaced.

    Dask's adaptive scaling goes on counting a job of several workers after they have all left
    (dask/distributed#9102), and any job that the queue refused or that died as it started.
    """

    workers: dict[str, Any]
    worker_spec: dict[str, Any]
    scheduler: Any
    new_spec: Any
    queue_says = ""
    """What last went wrong with a job, or why it waits, in the queue's own words."""

    def watch_jobs(self: Any, kind: str, logs: Path) -> None:
        self._queue, self._logs, self._failures = QUEUES[kind], logs, 0
        self._had_workers: set[str] = set()
        self._asked = -math.inf
        self.periodic_callbacks["jobs"] = watcher = PeriodicCallback(self._forget_ended, 1000)
        self.loop.add_callback(watcher.start)

    @property
    def hopeless(self: Any) -> bool:
        """Whether jobs keep failing, and none waits in the queue."""
        enough = _FAILURES_IN_A_ROW if self._had_workers else 1
        return self._failures >= enough and not any(job.waiting for job in self.workers.values())

    def new_worker_spec(self) -> dict[str, Any]:
        # A new job under an old one's name would be taken for it.
        return {f"leafscape-{next(_JOB_NUMBERS)}": self.new_spec}

    async def _forget_ended(self: Any) -> None:
        names = [str(worker.name) for worker in self.scheduler.workers.values()]
        idle = {}
        for name, job in list(self.workers.items()):
            if any(worker == name or worker.startswith(f"{name}-") for worker in names):
                self._had_workers.add(name)
                self._failures, job.waiting = 0, False
            elif name in self._had_workers:
                await self._forget(name)
            else:
                idle[name] = job
        if idle and time.monotonic() - self._asked > _SECONDS_BETWEEN_QUESTIONS:
            self._asked = time.monotonic()
            for name, job in idle.items():
                await self._ask_after(name, job)

    async def _ask_after(self: Any, name: str, job: Any) -> None:
        if job.refusal:
            alive, words = False, f"`{job.submit_command}` refused the worker job: {job.refusal}"
        else:
            state = await asyncio.to_thread(self._queue, job.job_id)
            if state is None:  # the queue is too busy to answer
                return
            alive, words = state.alive, f"job {job.job_id} is {state.words}"
            if not alive and (lines := _last_lines(self._logs, job.job_id)):
                words += f"; its log ends: {lines}"
        if words != self.queue_says:
            log.info("%s", words)
        self.queue_says, job.waiting = words, alive
        if not alive:
            self._failures += 1
            await self._forget(name)

    async def _forget(self, name: str) -> None:
        self.worker_spec.pop(name, None)
        if job := self.workers.pop(name, None):
            await job.close()


class _Refusable:
    """A batch job that keeps the queue's refusal, which Dask would only log."""

    refusal = ""
    waiting = False

    async def start(self: Any) -> None:
        try:
            await super().start()  # type: ignore[misc]
        except RuntimeError as error:
            self.refusal = " ".join(str(error).rpartition("stderr:")[2].split())
            self.status = Status.running  # or closing the cluster fails in its turn


def _last_lines(logs: Path, job_id: str) -> str:
    paths = sorted(path for path in logs.iterdir() if job_id in re.findall(r"\d+", path.name))
    lines = [line for path in paths for line in path.read_text(errors="replace").splitlines()]
    return " / ".join(line.strip() for line in lines[-_LINES_SHOWN:])


def scheduler_options(profile: Batch) -> dict[str, Any]:
    """A login node often lacks the compute nodes' network."""
    shared = profile.interface if profile.interface in psutil.net_if_addrs() else None
    interface = profile.scheduler_interface or shared
    if interface and interface not in psutil.net_if_addrs():
        known = ", ".join(psutil.net_if_addrs())
        raise InputError(f"--cluster: scheduler_interface: this machine has only {known}")
    return {"dashboard_address": LOOPBACK_ANY_PORT, "interface": interface}


@contextmanager
def start_batch(profile: Batch) -> Iterator[Client]:
    """An adaptive cluster under TLS. Leaving it, for whatever reason, cancels its batch jobs."""
    plain: Any = _CLUSTERS[profile.kind]
    submit = plain.job_cls.submit_command
    if not shutil.which(submit):
        raise InputError(f"--cluster: `{submit}` is not on this machine's PATH; use a login node")
    job_class = type(plain.job_cls.__name__, (_Refusable, plain.job_cls), {})
    cluster_class = type(plain.__name__, (_KeptStaffed, plain), {"job_cls": job_class})
    shared = Path(profile.shared_folder).expanduser().absolute()
    (shared / "logs").mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="keys-", dir=shared) as keys,
        cluster_class(
            **job_options(profile),
            security=_throwaway_credentials(Path(keys)),
            log_directory=str(shared / "logs"),
            scheduler_options=scheduler_options(profile),
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        log.info("submitting %s jobs; their logs go to %s", profile.kind, shared / "logs")
        cluster.watch_jobs(profile.kind, shared / "logs")
        # A place in the queue is dear, so idle workers stay for five minutes.
        cluster.adapt(
            minimum_jobs=profile.minimum_jobs,
            maximum_jobs=max(profile.minimum_jobs, profile.maximum_jobs),
            interval="1s",
            wait_count=300,
        )
        yield client


def _throwaway_credentials(folder: Path) -> Security:
    """A new key, in a folder that only this user can enter."""
    made = Security.temporary()
    files = {"cert": folder / "cert.pem", "key": folder / "key.pem"}
    files["cert"].write_text(str(made.tls_ca_file))
    files["key"].write_text(str(made.tls_scheduler_key))
    roles = ("scheduler", "worker", "client")
    paths = {f"tls_{role}_{part}": str(file) for role in roles for part, file in files.items()}
    return Security(require_encryption=True, tls_ca_file=str(files["cert"]), **paths)
