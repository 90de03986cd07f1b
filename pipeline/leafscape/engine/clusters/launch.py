"""A cluster for one run: started when first needed, watched while in use, and shut down."""

import importlib
import itertools
import logging
import operator
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.system import CPU_COUNT

from leafscape.engine.clusters.profiles import Profile, load_profile
from leafscape.engine.graphs import Node, dask_graph, task_key
from leafscape.errors import InputError, RunError

if TYPE_CHECKING:
    from distributed import Client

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
_RESUME = "Finished work is kept; run the same command to resume"
_WATCH_SECONDS = 1.0
_MIN_IN_FLIGHT = 256
_MOST_THREADS_HERE = 4
# Local worker processes start once they would have saved their own start, or the job is long.
_START_SECONDS, _MOST_SECONDS_HERE = 7.0, 120.0
_ASSUMED_SECONDS = 0.25
_GENERATIONS_WITHOUT_PROGRESS = 3


class Cluster:
    """Whatever ``--cluster`` names, or a client that the caller keeps. Use it in ``with``.

    Until a local cluster is worth starting, its tasks run in threads of this process.
    """

    def __init__(self, cluster: Any) -> None:
        given = "distributed" in sys.modules and isinstance(
            cluster, sys.modules["distributed"].Client
        )
        self.profile = Profile(kind="scheduler") if given else load_profile(str(cluster))
        self.trouble: str | None = None
        """Why the cluster can do no more work, once that is so."""
        self._given = given
        self._client: Client | None = cluster if given else None
        self._ready = False
        self._ahead: threading.Thread | None = None
        self._starting = threading.Lock()
        self._stopping = threading.Event()
        self._stack = ExitStack()
        self._cores = getattr(self.profile, "workers", None) or CPU_COUNT
        self._threads_here = min(self._cores, _MOST_THREADS_HERE)
        self._threads_there = 0
        self._here = ThreadPoolExecutor(self._threads_here)
        # Once glibc has freed a block this large it reuses smaller ones, with no page faults.
        np.empty(30_000_000, np.uint8)
        self._recent_seconds: list[float] = []
        self._seconds_here = self._cpu_seconds_here = 0.0
        self._last_progress: dict[object, float] = {}

    def __enter__(self) -> "Cluster":
        if self.profile.kind == "mpi":
            self._start()  # every rank runs the command, and only one may go further
        return self

    def __exit__(self, *_: object) -> None:
        if self._ahead:
            self._ahead.join()
        self._stack.close()
        self._here.shutdown(cancel_futures=True)

    def client(self) -> "Client":
        """A client with at least one worker."""
        with self._starting:
            client = self._client or self._start()
            if not self._ready:
                self._await_a_worker(client)
                self._ready = True
        return client

    def start_ahead(self, modules: Collection[str]) -> None:
        """Start the local workers, and have them import these modules, without waiting for it."""
        importlib.import_module(f"{__package__}.local")

        def start() -> None:
            with suppress(Exception):  # whoever needs the workers will hear of it
                self.client().run(_import_all, modules)

        self._ahead = threading.Thread(target=start)
        self._ahead.start()

    def client_if_worthwhile(self, tasks_ahead: int = 0, at_once: bool = False) -> "Client | None":
        """The client, unless the work so far and ahead is too little for local processes.

        Tasks that are handed over ``at_once`` cannot move to workers once they prove slow.
        """
        if self.profile.kind == "local" and not self._client:
            recent = sorted(self._recent_seconds[-9:]) or [0]
            typical = max(recent[len(recent) // 2], _ASSUMED_SECONDS * at_once)
            spent = self._seconds_here
            expected = spent + tasks_ahead * typical
            # Processes win back what threads lose to the GIL, and use any further cores.
            working = self._cpu_seconds_here / spent if spent else 1
            saved = expected * (1 - working * self._threads_here / self._cores) / self._threads_here
            if tasks_ahead < 2 or (saved < _START_SECONDS and expected < _MOST_SECONDS_HERE):
                return None
        return self.client()

    def threads(self) -> int:
        """How many tasks could run at once at the last look. Results must never depend on it."""
        return max(1, self._threads_there) if self._client else self._threads_here

    def as_completed(
        self,
        named_after: Callable[..., Any],
        calls: Iterable[tuple[Any, ...]],
        count: int,
        stopping: threading.Event | None = None,
        here: bool = False,
    ) -> Iterator[tuple[int, Any]]:
        """Run ``count`` calls, each ``(function, *arguments)``, and yield positions and results."""
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        running: dict[Any, int] = {}
        future: Any
        submitted, client, window, waiting = 0, None, self._threads_here, iter(calls)
        try:
            while running or submitted < count:
                self._stop_if_asked(stopping)
                ahead = count - submitted
                if not (client or here) and ahead and (client := self.client_if_worthwhile(ahead)):
                    # A window of tasks, not all of them, keeps the scheduler's graph small.
                    window = max(_MIN_IN_FLIGHT, 4 * self.threads())
                for call in itertools.islice(waiting, window - len(running)):
                    if client:
                        future = client.submit(*call, key=task_key(named_after))
                    else:
                        future = self._here.submit(self._timed, *call)
                    running[future], submitted = submitted, submitted + 1
                    future.add_done_callback(lambda _, done=future: finished.put(done))
                self._last_progress[finished] = time.monotonic()
                future = self._next(finished, stopping)
                yield running.pop(future), future.result()
                _drop(future)
        finally:
            self._last_progress.pop(finished, None)
            for future in running:
                _drop(future)

    def compute(
        self, nodes: Mapping[Any, Node], ends: Sequence[Any], advance: Callable[[], None]
    ) -> list[Any]:
        """Hand Dask a graph, and return the results of its ``ends``."""
        import dask.threaded
        from dask.task_spec import Task, TaskRef

        client = self.client_if_worthwhile(len(nodes), at_once=True)

        def here(*call: Any) -> Any:
            self._stop_if_asked(None)
            result = self._timed(*call)
            advance()
            return result

        graph, wanted = dask_graph(nodes, ends, operator.call if client else here)
        if not client:
            return list(dask.threaded.get(graph, wanted, pool=self._here))
        # A tick tells of a task's end without keeping its result in memory.
        ticks = {f"tick-{key}": Task(f"tick-{key}", _tick, TaskRef(key)) for key in graph}
        futures = client.get(graph | ticks, [*wanted, *ticks], sync=False)
        try:
            self.wait(futures[len(wanted) :], advance)
            return [future.result() for future in futures[: len(wanted)]]
        finally:
            for future in futures:
                future.release()

    def wait(self, futures: Sequence[Any], advance: Callable[[], None] = lambda: None) -> None:
        """Wait until these futures of the client have ended, and leave their results there."""
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for future in futures:
            future.add_done_callback(finished.put)
        try:
            for _ in futures:
                self._last_progress[finished] = time.monotonic()
                if (future := self._next(finished, None)).status in ("error", "cancelled"):
                    future.result()
                advance()
        finally:
            self._last_progress.pop(finished, None)

    def call_nearby(self, func: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function on this machine: on a worker if they are running, or else here."""
        if self.profile.kind != "local" or not self._client:
            return func(*arguments)
        [(_, result)] = self.as_completed(func, [(func, *arguments)], 1)
        return result

    def stop_work(self) -> None:
        """Have everything that waits for tasks give up."""
        self._stopping.set()

    def raise_if_failed(self, error: Exception) -> None:
        """Say what happened to the cluster, if that is the cause of a step's error."""
        if self._stopping.is_set():
            raise error
        if self.trouble:
            raise RunError(f"{self.trouble}. {_RESUME}") from error
        if self._client is None:
            return
        from distributed import KilledWorker
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError

        if isinstance(error, KilledWorker):
            raise RunError(
                f"every worker that ran the task {str(error.task).partition('-')[0]} died, most "
                f"likely for want of memory or time. {_RESUME}, with larger workers"
            ) from error
        lost = isinstance(error, CancelledError | CommClosedError | ClosedClientError)
        if lost or self._client.status != "running":
            raise RunError(f"the connection to the scheduler was lost. {_RESUME}") from error

    def _timed(self, func: Callable[..., Any], *arguments: Any) -> Any:
        started, used, used_by_all = time.monotonic(), time.thread_time(), time.process_time()
        try:
            return func(*arguments)
        finally:
            # A task that waits for a core while other threads use them all has lost nothing.
            share = (time.process_time() - used_by_all) / self._threads_here
            self._cpu_seconds_here += max(time.thread_time() - used, share)
            self._recent_seconds.append(seconds := time.monotonic() - started)
            self._seconds_here += seconds

    def _stop_if_asked(self, stopping: threading.Event | None) -> None:
        if self.trouble or self._stopping.is_set() or (stopping and stopping.is_set()):
            raise CancelledError

    def _next(self, finished: "queue.SimpleQueue[Any]", stopping: threading.Event | None) -> Any:
        while True:
            with suppress(queue.Empty):
                return finished.get(timeout=_WATCH_SECONDS / 4)
            self._stop_if_asked(stopping)
            if self._client and self._client.status in ("closing", "closed"):
                raise CancelledError

    def _start(self) -> "Client":
        import dask

        from leafscape.engine.clusters.workers import DASK_SETTINGS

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
        self._stack.enter_context(dask.config.set(DASK_SETTINGS))
        self._client = client = self._stack.enter_context(start(self.profile))
        return client

    def _await_a_worker(self, client: "Client") -> None:
        from leafscape.engine.clusters.workers import WorkerSetup

        if self.profile.kind != "threads" and not self._given:
            log.info("dashboard: %s", client.dashboard_link)
        if not self._is_staffed(client):
            log.info("waiting up to %.0f s for a worker", self.profile.wait)
        ended = threading.Event()
        self._stack.callback(ended.set)
        threading.Thread(target=self._watch, args=(client, ended), daemon=True).start()
        while not self._is_staffed(client):
            if self.trouble:
                raise RunError(self.trouble)
            self._stop_if_asked(None)
            time.sleep(_WATCH_SECONDS / 4)
        if self.profile.kind == "local":  # other workers are checked first
            client.register_plugin(WorkerSetup(own_cluster=True))

    def _is_staffed(self, client: "Client") -> bool:
        self._threads_there = sum(client.nthreads().values())
        return self._threads_there > 0

    def _watch(self, client: "Client", ended: threading.Event) -> None:
        """Cancel the work once it cannot end, since Dask would wait for ever."""
        from distributed import Future

        last_seen = last_look = time.monotonic()
        worked = 0.0  # seconds with workers, since a task last ended
        while not ended.wait(_WATCH_SECONDS):
            with suppress(Exception):  # losing the scheduler cancels the work by itself
                now, staffed = time.monotonic(), self._is_staffed(client)
                progress = max(self._last_progress.values(), default=now)
                worked = 0 if progress > last_look else worked + staffed * (now - last_look)
                last_look = now
                last_seen = now if staffed else last_seen
                self.trouble = self.trouble or self._diagnosis(client, now - last_seen, worked)
                # Dask's own collections know of no other way to stop. A caller's futures stay.
                stopping = self._stopping.is_set() and not self._given
                if (self.trouble or stopping) and (keys := list(client.futures)):
                    client.cancel([Future(key, client) for key in keys])

    def _diagnosis(self, client: "Client", without_workers: float, worked: float) -> str | None:
        kind, queue_says = self.profile.kind, getattr(client.cluster, "queue_says", "")
        if without_workers and getattr(client.cluster, "hopeless", False):
            return f"the {kind} cluster can get no worker: {queue_says}"
        if without_workers > self.profile.wait:
            advice = queue_says or "Look at its queue and its workers' logs"
            return (
                f"the {kind} cluster had no worker for {self.profile.wait:.0f} s. {advice}. Raise "
                f"`wait` in the cluster profile to wait longer"
            )
        if worked > _GENERATIONS_WITHOUT_PROGRESS * getattr(self.profile, "walltime", float("inf")):
            return (
                "a task takes longer than a worker's job may run; raise `walltime` in the profile"
            )
        return None


def _import_all(modules: Collection[str]) -> None:
    for module in sorted(modules):
        importlib.import_module(module)


def _tick(_: Any) -> None:
    return None


def _drop(future: Any) -> None:
    """Let go of a future: Dask's is released, and a thread's is cancelled if it has not begun."""
    (future.release if hasattr(future, "release") else future.cancel)()
