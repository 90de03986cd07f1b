"""Handing a step's work to Dask so that nothing finished is done twice."""

import functools
import itertools
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from leafscape.engine import tasks
from leafscape.engine.clusters.launch import Cluster
from leafscape.engine.graphs import Node, task_key
from leafscape.engine.progress import log, progress
from leafscape.engine.runner import Call, Runner, last_calls
from leafscape.io import access, files
from leafscape.io.packing import as_if_unpacked, checksum, digest, pieces, unpack
from leafscape.version import code_digest

_INLINE_BYTES, _ALL_COPIES_BYTES = 100_000, 2_000_000
_SAVED_MEANWHILE_BYTES = 50_000_000
_MOST_SHARDS_A_TASK = 8
_MOST_TOGETHER = 8


def _name_of(func: Callable[..., Any]) -> str:
    name = f"{func.__module__}.{getattr(func, '__qualname__', func.__name__)}"
    # A closure's name says nothing of what it computes, so its results are never reused.
    return name + uuid.uuid4().hex if "<" in name else name


class Dispatcher(Runner):
    """Runs functions on the workers, with checkpoints in ``work`` and in ``kept``.

    Checkpoints in ``work`` serve one fingerprint of the step. Those in ``kept`` are named by the
    step itself, and serve it whatever else has changed.
    """

    def __init__(self, cluster: Cluster, seed: int, work: str, kept: str, name: str = "") -> None:
        super().__init__(seed)
        self.kept_in_use: set[str] = set()
        self._cluster = cluster
        self._name = name
        self._work = work
        self._kept = kept
        self._written: set[str] = set()
        self._saving: list[Future[None]] = []
        self._dealt = itertools.count()
        self._stopping = threading.Event()
        self._beside = threading.local()

    def scheduler(self) -> Any:
        """The workers, for Dask's own collections."""
        return self._cluster.client_if_worthwhile() or "synchronous"

    def log(self, text: str) -> None:
        """Tell the user something about the step's progress."""
        log.info("  %s: %s", self._name, text)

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
        name = _name_of(func)
        given = list(items)
        common = self._share_all(shared, len(given))
        if keys is None:
            call = digest([name, {key: value.digest for key, value in common.items()}])[:24]
            folder = files.join(self._work, "tasks", call)
        elif len(keys) != len(given):
            raise ValueError(f"{len(keys)} keys for {len(given)} items")
        else:
            folder = self._kept

        @functools.cache  # lazily, so that early tasks run while later items are written
        def task(index: int) -> tuple[Any, ...]:
            item = self.share(given[index])
            url = self._kept_url([name, keys[index]]) if keys else files.join(folder, item.digest)
            return tasks.run_task, func, item, common, url

        present = {entry.url for entry in files.walk(folder)}
        results: dict[int, Any] = {}
        for index in range(len(given) if present else 0):
            if (url := task(index)[-1]) in present and (found := tasks.load_checkpoint(url)):
                results[index] = unpack(found)
        waiting = [index for index in range(len(given)) if index not in results]
        ending = self._cluster.as_completed(func, map(task, waiting), len(waiting), self._stopping)
        with progress(f"{self._name}: {label}", unit, len(given), len(results)) as advance:
            for position, result in ending:
                results[waiting[position]] = unpack(result)
                advance()
        return [results[index] for index in range(len(given))]

    def graph(
        self,
        calls: Mapping[Any, Call],
        label: str = "working",
        unit: str = "tasks",
        shared: Mapping[str, Any] | None = None,
    ) -> dict[Any, Any]:
        """Run calls, each given after those that it takes, as one graph with checkpoints."""
        common = self._share_all(shared, len(calls))
        digests = {key: value.digest for key, value in common.items()}
        folder = files.join(self._work, "tasks", "graphs")
        items: dict[Any, tasks.Shared] = {}
        urls: dict[Any, str] = {}
        for name, call in calls.items():
            items[name] = self.share(call.item)
            earlier = [files.name_of(urls[each]) for each in call.after]
            made_of = [_name_of(call.func), items[name].digest, digests, earlier]
            urls[name] = files.join(folder, digest(made_of)[:32])
        present = {entry.url for entry in files.walk(folder)}
        ends, work = last_calls(calls), {}
        needed = set(ends)
        for name, call in reversed(list(calls.items())):
            if name in needed and urls[name] in present:
                work[name] = Node(call.func, (tasks.load_task, urls[name]), ())
            elif name in needed:
                given = common if call.takes_shared else {}
                arguments = (tasks.run_task, call.func, items[name], given, urls[name])
                work[name] = Node(call.func, arguments, call.after)
                needed.update(call.after)
        with progress(
            f"{self._name}: {label}", unit, len(calls), len(calls) - len(work)
        ) as advance:
            found = self._cluster.compute(dict(reversed(work.items())), ends, advance)
        return {name: unpack(packed) for name, packed in zip(ends, found, strict=True)}

    def gather(self, func: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """``func(item)`` on the workers, with no checkpoints."""
        found = dict(self._cluster.as_completed(func, ((func, item) for item in items), len(items)))
        return [found[index] for index in range(len(items))]

    def remember(self, name: str, func: Callable[[], Any], keep: bool = False) -> Any:
        """The result of ``func()``, computed here and checkpointed under ``name``.

        With ``keep``, ``name`` is a content hash, and the result outlives changes to other inputs.
        """
        url = self._kept_url(name) if keep else files.join(self._work, "stages", digest(name)[:32])
        if (packed := tasks.load_checkpoint(url)) is not None:
            return unpack(packed)
        content = tasks.sealed(*pieces(value := func()))
        if sum(map(len, content)) < _SAVED_MEANWHILE_BYTES:
            files.write_bytes(url, *content)
        else:  # if the caller changes it meanwhile, the checksum shows the checkpoint as damaged
            writer = ThreadPoolExecutor(1)
            self._saving.append(writer.submit(files.write_bytes, url, *content))
            writer.shutdown(wait=False)
        return as_if_unpacked(value)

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

        def one(item: Any) -> tuple[Any, list[Callable[[], None]]]:
            self._beside.listings = []
            return func(item), self._beside.listings

        with ThreadPoolExecutor(_MOST_TOGETHER) as pool:
            try:
                calls = [pool.submit(copy_context().run, one, item) for item in items]
                done = [call.result() for call in calls]
            except BaseException as error:
                self._stopping.set()
                if isinstance(error, CancelledError):  # perhaps by a failure within a later item
                    for cause in filter(None, (call.exception() for call in calls)):
                        if not isinstance(cause, CancelledError):
                            raise cause from None
                raise
        for _, listings in done:
            for listing in listings:
                listing()
        return [result for result, _ in done]

    def leave_out(self, source: Any, item: Any, reason: Any, **more: Any) -> None:
        """List what was not used; within `together`, in the order of its items and not of time."""
        if hasattr(self._beside, "listings"):
            self._beside.listings.append(lambda: self.leave_out(source, item, reason, **more))
        else:
            super().leave_out(source, item, reason, **more)

    def _kept_url(self, key: Any) -> str:
        name = digest([code_digest(), self.seed, key])[:32]
        self.kept_in_use.add(name)
        return files.join(self._kept, name)

    def _share_all(self, values: Mapping[str, Any] | None, takers: int) -> dict[str, tasks.Shared]:
        return {name: self.share(value, takers) for name, value in (values or {}).items()}

    def share(self, value: Any, takers: int = 1) -> tasks.Shared:
        """Write a large value where the workers can read it; a small one goes with each task."""
        if isinstance(value, tasks.Shared):
            return value
        content = pieces(value)
        name = checksum(*content)
        if (size := sum(map(len, content))) <= _INLINE_BYTES and size * takers <= _ALL_COPIES_BYTES:
            return tasks.Shared(name, b"".join(content), "", code_digest(), access.readable())
        url = files.join(self._work, "shared", name)
        if name not in self._written:
            files.write_bytes(url, *content)
            self._written.add(name)
        return tasks.Shared(name, None, url, code_digest(), access.readable())


class Shards:
    """Values that live where tasks run. They are built on first use, and again if a worker dies."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        load: Callable[..., Any],
        items: list[Any],
        shared: Mapping[str, Any] | None,
    ) -> None:
        self._dispatcher = dispatcher
        self._recipe = (load, items, shared)
        self._client: Any = None
        self._resident: list[Any] = []

    def __len__(self) -> int:
        return len(self._recipe[1])

    def apply(self, func: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Evaluate ``func(shard, *arguments)`` on every shard, and return the results in order."""
        dispatcher = self._dispatcher
        client = dispatcher._cluster.client_if_worthwhile(len(self))
        if not self._resident or client is not self._client:
            self._client = client
            self._resident = self._deal() if client else self._load_here()
        shared, groups = dispatcher.share(arguments), self._groups()
        calls = [
            (tasks.apply_to_shards, [self._resident[i] for i in group], func, shared)
            for group in groups
        ]
        results: dict[int, Any] = {}
        for position, found in self._run(func, calls):
            results.update(zip(groups[position], found, strict=True))
        return [results[index] for index in range(len(self))]

    def _run(self, func: Callable[..., Any], calls: list[Any]) -> Iterator[tuple[int, Any]]:
        dispatcher = self._dispatcher
        return dispatcher._cluster.as_completed(
            func, calls, len(calls), dispatcher._stopping, not self._client
        )

    def _loads(self) -> list[tuple[Any, ...]]:
        dispatcher, (load, items, shared) = self._dispatcher, self._recipe
        common = dispatcher._share_all(shared, len(items))
        return [(tasks.load_shard, load, dispatcher.share(item), common) for item in items]

    def _load_here(self) -> list[Any]:
        found = dict(self._run(self._recipe[0], self._loads()))
        return [found[index] for index in range(len(self))]

    def _deal(self) -> list[Any]:
        """Deal the shards evenly: every round waits for the worker that holds most."""
        cluster, workers = self._dispatcher._cluster, sorted(self._client.nthreads())
        first, futures = next(self._dispatcher._dealt) * len(self), []
        for index, call in enumerate(self._loads()):
            turn = (first + index) % max(1, len(workers))
            place = {"workers": workers[turn], "allow_other_workers": True} if workers else {}
            futures.append(self._client.submit(*call, key=task_key(self._recipe[0]), **place))
        cluster.wait(futures)  # groups need their places
        return futures

    def _groups(self) -> list[list[int]]:
        """Shards that lie on one worker, a few to a task: each task costs the scheduler time."""
        by_worker = defaultdict(list)
        holders = self._client.who_has(self._resident) if self._client else {}
        for index, shard in enumerate(self._resident):
            by_worker[min(holders.get(shard.key, ()), default=None) if holders else None].append(
                index
            )
        size = min(-(-len(self) // self._dispatcher._cluster.threads()), _MOST_SHARDS_A_TASK)
        return [
            own[at : at + size] for own in by_worker.values() for at in range(0, len(own), size)
        ]
