"""A cluster for one run: started when first needed, watched while in use, and shut down."""

import importlib
import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
from distributed import Client, Future

from leafscape.engine.clusters.profiles import Profile, load_profile
from leafscape.engine.clusters.workers import ALLOCATOR
from leafscape.errors import InputError, RunError

log = logging.getLogger("leafscape")
_STARTERS = {
    "local": "local.start_local",
    "threads": "local.start_threads",
    "scheduler": "local.join_scheduler",
    "slurm": "batch.start_batch",
    "pbs": "batch.start_batch",
    "mpi": "mpi.start_mpi",
    "gateway": "gateway.start_gateway",
    "kubernetes": "kubernetes.start_kubernetes",
}
_DASK_SETTINGS = {
    # Workers die at wall-time limits and on spot machines through no fault of their tasks.
    "distributed.scheduler.allowed-failures": 10,
    # The sampling profiler costs a tenth of a busy worker's time.
    "distributed.worker.profile.enabled": False,
    # By default every scheduler, nanny and worker wakes 50 times a second, on the workers' cores.
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.worker.memory.monitor-interval": "250ms",
    **{f"distributed.nanny.pre-spawn-environ.{name}": size for name, size in ALLOCATOR.items()},
}
_WATCH_SECONDS = 2.0


class Cluster:
    """Whatever ``--cluster`` names, or a client that the caller keeps. Use it in ``with``."""

    def __init__(self, cluster: Any) -> None:
        given = isinstance(cluster, Client)
        self.profile = Profile(kind="scheduler") if given else load_profile(str(cluster))
        self.trouble: str | None = None
        """Why the cluster can do no more work, once that is so."""
        self._given: Client | None = cluster if given else None
        self._started: Client | None = None
        self._watching = False
        self._stack = ExitStack()

    def __enter__(self) -> "Cluster":
        if self.profile.kind == "mpi":
            self._start()  # every rank runs the command, and only one may go further
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def client(self) -> Client:
        """A client with at least one worker."""
        client = self._given or self._started or self._start()
        if not self._watching:
            if self.profile.kind != "threads" and not self._given:
                log.info("dashboard: %s", client.dashboard_link)
            if not client.nthreads():
                log.info("waiting up to %.0f s for a worker", self.profile.wait)
            try:
                client.wait_for_workers(1, timeout=self.profile.wait)
            except TimeoutError:
                raise RunError(self._no_workers()) from None
            self._stack.enter_context(self._watched(client))
            self._watching = True
        return client

    def _start(self) -> Client:
        module, function = _STARTERS[self.profile.kind].split(".")
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            start = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        except ModuleNotFoundError as error:
            raise InputError(
                f"--cluster: {error.name} is not installed; install leafscape with its "
                f"[{self.profile.kind}] extra"
            ) from error
        # Importing dask-jobqueue makes Ctrl-C exit with status 0, as if the job were done.
        if signal.getsignal(signal.SIGINT) is not on_interrupt:
            signal.signal(signal.SIGINT, on_interrupt)
        self._stack.enter_context(dask.config.set(_DASK_SETTINGS))
        self._started = self._stack.enter_context(start(self.profile))
        return self._started

    def _no_workers(self) -> str:
        return (
            f"the {self.profile.kind} cluster had no worker for {self.profile.wait:.0f} s. Look at "
            f"its queue and its workers' logs, or raise `wait` in the cluster profile"
        )

    @contextmanager
    def _watched(self, client: Client) -> Iterator[None]:
        """Cancel the work if the workers go and none come back, since Dask would wait for ever."""
        ended = threading.Event()

        def watch() -> None:
            last_seen = time.monotonic()
            while not ended.wait(_WATCH_SECONDS):
                with suppress(Exception):  # losing the scheduler cancels the work by itself
                    if client.nthreads():
                        last_seen = time.monotonic()
                    elif time.monotonic() - last_seen > self.profile.wait:
                        self.trouble = self._no_workers()
                        if keys := list(client.futures):
                            client.cancel([Future(key, client) for key in keys])

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
