"""Where a public function's work runs: in this process, on a Dask client, or in a job's step."""

import functools
import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd
import scipy.linalg.blas  # noqa: F401  threadpool_limits reaches only a BLAS that is loaded
from threadpoolctl import threadpool_limits

from leafscape.engine.graphs import Node, dask_graph
from leafscape.errors import InputError
from leafscape.io import files, omissions, public
from leafscape.io.journal import require_finished

LEFT_OUT_COLUMNS = ["source", "item", "reason"]
_MERGED = 4  # results in one task of a reduction, all in memory at once
Result = TypeVar("Result")
log = logging.getLogger("leafscape")


class Shards(Protocol):
    """Pieces of data that stay where they were loaded."""

    def apply(self, func: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Give ``func(shard, *arguments)`` for every shard, in order."""


class Call(NamedTuple):
    """One task of a graph: ``func(item, *results of the calls named in after, **shared)``."""

    func: Callable[..., Any]
    item: Any
    after: Sequence[Any] = ()
    takes_shared: bool = True


def last_calls(calls: Mapping[Any, Call]) -> list[Any]:
    """The calls whose results no other takes."""
    taken = {name for call in calls.values() for name in call.after}
    return [name for name in calls if name not in taken]


def _merge(combine: Callable[[Any, Any], Any], _: None, *parts: Any) -> Any:
    return functools.reduce(combine, parts)


class Runner:
    """Runs tasks one after another in this process, and lists what the work left out.

    Its subclasses run the same calls elsewhere, with the same results.
    """

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed
        self.credits: list[str] = []
        self._left_out: list[pd.DataFrame] = []

    def map(
        self,
        func: Callable[..., Any],
        items: Iterable[Any],
        label: str = "working",
        unit: str = "tasks",
        shared: Mapping[str, Any] | None = None,
        keys: Sequence[str] | None = None,
    ) -> list[Any]:
        """Give ``func(item, **shared)`` for every item, in order.

        ``func`` is a module's own function. With ``keys``, one content hash for each item, a step
        reuses results even when its other inputs change.
        """
        return [func(item, **(shared or {})) for item in items]

    def graph(
        self,
        calls: Mapping[Any, Call],
        label: str = "working",
        unit: str = "tasks",
        shared: Mapping[str, Any] | None = None,
    ) -> dict[Any, Any]:
        """Run calls that depend on each other as one Dask graph, with no barrier between stages.

        Returns the results that no other call takes, by the calls' names.
        """
        import dask.base

        nodes, ends = {}, last_calls(calls)
        for name, call in calls.items():
            given = (shared or {}) if call.takes_shared else {}
            nodes[name] = Node(
                call.func, (functools.partial(call.func, **given), call.item), call.after
            )
        get = dask.base.get_scheduler(scheduler=self.scheduler())
        with threadpool_limits(1):
            return dict(zip(ends, get(*dask_graph(nodes, ends)), strict=True))

    def reduce(
        self,
        func: Callable[..., Any],
        items: Iterable[Any],
        combine: Callable[[Any, Any], Any],
        label: str = "working",
        unit: str = "tasks",
        shared: Mapping[str, Any] | None = None,
    ) -> Any:
        """Combine ``func(item, **shared)`` of all items, in a fixed tree where they were made."""
        calls = {(0, n): Call(func, item) for n, item in enumerate(items)}
        level = list(calls)
        merge = functools.update_wrapper(functools.partial(_merge, combine), combine)
        while len(level) > 1:
            groups = [level[at : at + _MERGED] for at in range(0, len(level), _MERGED)]
            merges = {
                (level[0][0] + 1, n): Call(merge, None, g, False) for n, g in enumerate(groups)
            }
            calls, level = calls | merges, list(merges)
        return self.graph(calls, label, unit, shared)[level[0]]

    def shards(
        self,
        load: Callable[..., Any],
        items: Iterable[Any],
        shared: Mapping[str, Any] | None = None,
    ) -> Shards:
        """Keep ``load(item, **shared)`` for many rounds of evaluation."""
        return _HeldShards(self, self.map(load, items, shared=shared))

    def share(self, value: Any) -> Any:
        """Give what stands for a large value in the ``shared`` of many calls, to travel once."""
        return value

    def remember(self, name: str, func: Callable[[], Any], keep: bool = False) -> Any:
        """Give ``func()``, which a step checkpoints under ``name``.

        With ``keep``, ``name`` is a content hash, and the result outlives changes to other inputs.
        """
        return func()

    def together(self, func: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Give ``func(item)`` for a few items, each of which may use the runner."""
        return [func(item) for item in items]

    def scheduler(self) -> Any:
        """What to give Dask as ``scheduler``, for its own collections and for dask-ml."""
        return "synchronous"

    def log(self, text: str) -> None:
        """Tell the user how the work is going, if anyone is listening."""

    def credit(self, text: str) -> None:
        """Credit a source, in the result and in everything made from it."""
        if text not in self.credits:
            self.credits.append(text)

    def leave_out(self, source: Any, item: Any, reason: Any, **more: Any) -> None:
        """List what was not used. Each argument is one value, or one for each item."""
        columns = {"source": source, "item": item, "reason": reason, **more}
        arrays = np.broadcast_arrays(*(np.array(c, object, ndmin=1) for c in columns.values()))
        if arrays[0].size:
            self._left_out.append(pd.DataFrame(dict(zip(columns, arrays, strict=True))))

    @contextmanager
    def listing_omissions(self) -> Iterator[None]:
        """List as left out whatever readers pass over meanwhile."""
        with omissions.collecting() as noted:
            yield
        self.leave_out([s for s, _ in noted], [item for _, item in noted], [*noted.values()])

    def locate(self, source: Any) -> Any:
        """A caller's path or ``public:NAME`` as a place that exists. Objects are given back."""
        if not isinstance(source, str | os.PathLike):
            return source
        if (name := os.fspath(source)).startswith(public.PREFIX):
            for known in public.names_under(name := name.removeprefix(public.PREFIX)):
                self.credit(public.registry()[known].credit)
            return public.fetch(name)
        if not files.exists(url := files.absolute(source)):
            raise InputError(f"{files.redact(url)}: no such file or folder")
        require_finished(url)
        return url

    def left_out(self) -> pd.DataFrame:
        """All that was listed, by ``source``, ``item`` and ``reason``."""
        if not self._left_out:
            return pd.DataFrame(columns=LEFT_OUT_COLUMNS)
        rows = pd.concat(self._left_out, ignore_index=True)
        for column in LEFT_OUT_COLUMNS:
            texts = rows[column].astype(str)
            rows[column] = texts.map({text: files.redact(text) for text in texts.unique()})
        return rows

    def annotated(self, result: Result) -> Result:
        """A public function's Dataset or DataFrame, with ``left_out`` and ``credits`` as attrs."""
        rows, attrs = self.left_out(), result.attrs  # type: ignore[attr-defined]
        attrs["left_out"] = json.dumps(rows[LEFT_OUT_COLUMNS].to_dict("records"))
        attrs["credits"] = "\n".join(self.credits)
        if len(rows):
            commonest = rows["reason"].mode()[0]
            log.warning("left out %d items (%s); see attrs['left_out']", len(rows), commonest)
        return result


@dataclass
class _HeldShards:
    runner: Runner
    pieces: list[Any]

    def apply(self, func: Callable[..., Any], *arguments: Any) -> list[Any]:
        return self.runner.map(lambda piece: func(piece, *arguments), self.pieces)


class ThreadRunner(Runner):
    """Runs tasks on this machine's cores. Kernels release the GIL."""

    def map(
        self,
        func: Callable[..., Any],
        items: Iterable[Any],
        label: str = "working",
        unit: str = "tasks",
        shared: Mapping[str, Any] | None = None,
        keys: Sequence[str] | None = None,
    ) -> list[Any]:
        from dask.system import CPU_COUNT

        with threadpool_limits(1), ThreadPoolExecutor(CPU_COUNT) as pool:
            return list(pool.map(functools.partial(func, **(shared or {})), items))

    def scheduler(self) -> Any:
        return "threads"


class ClientRunner(Runner):
    """Runs tasks on the caller's own Dask client, with no checkpoints."""

    def __init__(self, client: Any, seed: int = 0) -> None:
        super().__init__(seed)
        self.client = client

    def map(
        self,
        func: Callable[..., Any],
        items: Iterable[Any],
        label: str = "working",
        unit: str = "tasks",
        shared: Mapping[str, Any] | None = None,
        keys: Sequence[str] | None = None,
    ) -> list[Any]:
        return self.client.gather(self._submit(func, items, shared))

    def shards(
        self,
        load: Callable[..., Any],
        items: Iterable[Any],
        shared: Mapping[str, Any] | None = None,
    ) -> Shards:
        return _RemoteShards(self.client, self._submit(load, items, shared))

    def scheduler(self) -> Any:
        return self.client

    def _submit(
        self, func: Callable[..., Any], items: Iterable[Any], shared: Mapping[str, Any] | None
    ) -> list[Any]:
        # As partials, the arguments travel whole: Dask looks for tasks inside lists and tuples.
        call = self.client.submit(_same, functools.partial(func, **(shared or {})), pure=False)
        given = [functools.partial(_same, item) for item in items]
        return self.client.map(_call, given, work=call, pure=False, key=func.__name__.strip("_<>"))


def _same(value: Any) -> Any:
    return value


def _call(item: Callable[[], Any], work: Callable[[Any], Any]) -> Any:
    return work(item())


def _apply(shard: Any, call: functools.partial[Any]) -> Any:
    return call.func(shard, *call.args)


@dataclass
class _RemoteShards:
    client: Any
    pieces: list[Any]

    def apply(self, func: Callable[..., Any], *arguments: Any) -> list[Any]:
        call = functools.partial(func, *arguments)
        return self.client.gather(self.client.map(_apply, self.pieces, call=call, pure=False))


class ScopedRunner(Runner):
    """Lends a runner to one fit among several, keeping its checkpoints apart from theirs."""

    def __init__(self, runner: Runner, scope: str) -> None:
        lent = (
            "map",
            "graph",
            "shards",
            "share",
            "together",
            "scheduler",
            "log",
            "credit",
            "leave_out",
            "seed",
        )
        vars(self).update({name: getattr(runner, name) for name in lent})
        self._runner, self._scope = runner, scope

    def remember(self, name: str, func: Callable[[], Any], keep: bool = False) -> Any:
        return self._runner.remember(f"{self._scope}: {name}", func, keep)


def _is_in_a_task() -> bool:
    distributed = sys.modules.get("distributed")
    return bool(distributed and getattr(distributed.worker.thread_state, "key", None))


def callers_client() -> Any:
    """The caller's Dask client, if any. A task gets none: waiting for others could deadlock."""
    if "distributed" in sys.modules and not _is_in_a_task():
        with suppress(ValueError):
            return sys.modules["distributed"].default_client()
    return None


def current_runner(seed: int = 0) -> Runner:
    """The runner for a call from Python: the caller's Dask client if there is one."""
    if client := callers_client():
        return ClientRunner(client, seed)
    return Runner(seed) if _is_in_a_task() else ThreadRunner(seed)
