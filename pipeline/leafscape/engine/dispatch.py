"""Handing a step's work to Dask so that nothing finished is done twice."""

import itertools
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from distributed import Client, Future, as_completed

from leafscape.engine import tasks
from leafscape.engine.progress import log, progress
from leafscape.engine.runner import Runner
from leafscape.io import access, files
from leafscape.io.packing import digest, pack, unpack
from leafscape.version import code_digest

_INLINE_BYTES = 100_000
_MIN_IN_FLIGHT = 256
_MOST_SHARDS_A_TASK = 8
_MOST_TOGETHER = 8


class Dispatcher(Runner):
    """Runs functions on the workers, with checkpoints in ``work`` and in ``kept``.

    Checkpoints in ``work`` serve one fingerprint of the step. Those in ``kept`` are named by the
    step itself, and serve it whatever else has changed.
    """

    def __init__(self, client: Client, seed: int, work: str, kept: str) -> None:
        self.client = client
        super().__init__(seed)
        self.kept_in_use: set[str] = set()
        self._work = work
        self._kept = kept
        self._written: set[str] = set()
        self._dealt = itertools.count()
        self._stopping = threading.Event()

    @property
    def threads(self) -> int:
        """How many tasks can run at once just now. Results must never depend on it."""
        return max(1, sum(self.client.nthreads().values()))

    def scheduler(self) -> Any:
        """The workers, for Dask's own collections."""
        return self.client

    def log(self, text: str) -> None:
        """Tell the user something about the step's progress."""
        log.info("  %s", text)

    def map(
        self,
        func: Callable[..., Any],
        items: Iterable[Any],
        label: str = "working",
        unit: str = "tasks",
        shared: Mapping[str, Any] | None = None,
        keys: Sequence[str] | None = None,
    ) -> list[Any]:
        """Run ``func(item, **shared)`` on the workers for each item, and return results in order.

        ``func`` is a module's own function. With ``keys``, one content hash for each item, results
        are reused even when the step's other inputs change.
        """
        name = f"{func.__module__}.{func.__qualname__}"
        if "<" in name and keys is None:
            name += uuid.uuid4().hex  # a closure's name says nothing of what it computes
        common = self._share_all(shared)
        packed = [self._share(item) for item in items]
        if keys is None:
            call = digest([name, {key: value.digest for key, value in common.items()}])[:24]
            folder = files.join(self._work, "tasks", call)
            urls = [files.join(folder, item.digest) for item in packed]
        else:
            folder = self._kept
            urls = [self._kept_url([name, key]) for key, _ in zip(keys, packed, strict=True)]
        present = {entry.url for entry in files.walk(folder)}
        results: dict[int, Any] = {}
        for index, url in enumerate(urls):
            if url in present and (found := tasks.load_checkpoint(url)) is not None:
                results[index] = unpack(found)
        waiting = (index for index in range(len(urls)) if index not in results)
        running: dict[Future, int] = {}
        finished = as_completed(loop=self.client.loop)
        # A window of tasks, not all of them, keeps the scheduler's graph small.
        window = max(_MIN_IN_FLIGHT, 4 * self.threads)
        with progress(label, unit, len(urls), len(results)) as advance:
            try:
                while len(results) < len(urls):
                    for index in itertools.islice(waiting, window - len(running)):
                        arguments = (func, packed[index], common, urls[index])
                        future = self._submit(func, tasks.run_task, *arguments)
                        running[future] = index
                        finished.add(future)
                    future = next(finished)
                    results[running.pop(future)] = unpack(future.result())
                    future.release()
                    advance()
            finally:
                for future in running:
                    future.release()
        return [results[index] for index in range(len(urls))]

    def remember(self, name: str, func: Callable[[], Any], keep: bool = False) -> Any:
        """The result of ``func()``, computed here and checkpointed under ``name``.

        With ``keep``, ``name`` is a content hash, and the result outlives changes to other inputs.
        """
        url = self._kept_url(name) if keep else files.join(self._work, "stages", digest(name)[:32])
        if (packed := tasks.load_checkpoint(url)) is None:
            packed = pack(func())
            tasks.save_checkpoint(url, packed)
        return unpack(packed)

    def shards(
        self,
        load: Callable[..., Any],
        items: Iterable[Any],
        shared: Mapping[str, Any] | None = None,
    ) -> "Shards":
        """Keep ``load(item, **shared)`` on the workers, for many rounds of evaluation."""
        return Shards(self, load, list(items), shared)

    def together(self, func: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """``func(item)`` for a few items, here and side by side, so that their rounds overlap."""
        with ThreadPoolExecutor(_MOST_TOGETHER) as pool:
            try:
                calls = [pool.submit(copy_context().run, func, item) for item in items]
                return [call.result() for call in calls]
            except BaseException:
                self._stopping.set()
                raise

    def _submit(self, named_after: Callable[..., Any], *call: Any, **options: Any) -> Future:
        if self._stopping.is_set():
            raise CancelledError
        key = f"{named_after.__name__.strip('_<>')}-{uuid.uuid4().hex}"
        return self.client.submit(*call, key=key, **options)

    def _kept_url(self, key: Any) -> str:
        name = digest([code_digest(), self.seed, key])[:32]
        self.kept_in_use.add(name)
        return files.join(self._kept, name)

    def _share_all(self, values: Mapping[str, Any] | None) -> dict[str, tasks.Shared]:
        return {name: self._share(value) for name, value in (values or {}).items()}

    def _share(self, value: Any) -> tasks.Shared:
        packed = pack(value)
        name = tasks.content_name(packed)
        if len(packed) <= _INLINE_BYTES:
            return tasks.Shared(name, packed, "", code_digest(), access.readable())
        url = files.join(self._work, "shared", name)
        if name not in self._written:
            files.write_bytes(url, packed)
            self._written.add(name)
        return tasks.Shared(name, None, url, code_digest(), access.readable())


class Shards:
    """Values that live on the workers. They are built on first use, and again if a worker dies."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        load: Callable[..., Any],
        items: list[Any],
        shared: Mapping[str, Any] | None,
    ) -> None:
        self._dispatcher = dispatcher
        self._recipe = (load, items, shared)
        self._resident: list[Future] = []

    def __len__(self) -> int:
        return len(self._recipe[1])

    def apply(self, func: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Evaluate ``func(shard, *arguments)`` on every shard, and return the results in order."""
        dispatcher = self._dispatcher
        self._resident = self._resident or self._load()
        shared_arguments = dispatcher._share(arguments)
        groups = self._groups()
        futures = [
            dispatcher._submit(
                func,
                tasks.apply_to_shards,
                [self._resident[i] for i in group],
                func,
                shared_arguments,
            )
            for group in groups
        ]
        results: dict[int, Any] = {}
        for group, found in zip(groups, dispatcher.client.gather(futures), strict=True):
            results.update(zip(group, found, strict=True))
        return [results[index] for index in range(len(self))]

    def _load(self) -> list[Future]:
        """Deal the shards evenly: every round waits for the worker that holds most."""
        dispatcher, (load, items, shared) = self._dispatcher, self._recipe
        common, workers = dispatcher._share_all(shared), sorted(dispatcher.client.nthreads())
        first, futures = next(dispatcher._dealt) * len(items), []
        for index, item in enumerate(items):
            turn = (first + index) % max(1, len(workers))
            place = {"workers": workers[turn], "allow_other_workers": True} if workers else {}
            call = (tasks.load_shard, load, dispatcher._share(item), common)
            futures.append(dispatcher._submit(load, *call, **place))
        list(as_completed(futures, loop=dispatcher.client.loop))  # groups need their places
        return futures

    def _groups(self) -> list[list[int]]:
        """Shards that lie on one worker, a few to a task: each task costs the scheduler time."""
        holders = self._dispatcher.client.who_has(self._resident)
        by_worker = defaultdict(list)
        for index, shard in enumerate(self._resident):
            by_worker[min(holders.get(shard.key, ()), default=None)].append(index)
        size = min(-(-len(self) // self._dispatcher.threads), _MOST_SHARDS_A_TASK)
        return [
            own[at : at + size] for own in by_worker.values() for at in range(0, len(own), size)
        ]
