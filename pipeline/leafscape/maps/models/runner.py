"""Where a fit's work runs: on a step's cluster, or in this process."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol


class Shards(Protocol):
    """Pieces of data that stay where they were loaded."""

    def apply(self, func: Callable[..., Any], *args: Any) -> list[Any]:
        """Give ``func(shard, *args)`` for every shard, in order."""


class Runner(Protocol):
    """The part of a step's context that a fit may use."""

    def map(
        self,
        func: Callable[..., Any],
        tasks: Sequence[Any],
        *,
        label: str,
        unit: str,
        shared: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """Give ``func(task, **shared)`` for every task, in order."""

    def shards(
        self,
        load: Callable[..., Any],
        tasks: Sequence[Any],
        *,
        shared: Mapping[str, Any] | None = None,
    ) -> Shards:
        """Load one shard for each task."""

    def remember(self, name: str, func: Callable[[], Any]) -> Any:
        """Give ``func()``, or what it gave before an interruption. Names are unique in a fit."""

    def together(self, func: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Give ``func(item)`` for every item, in order; each may use the runner."""

    def log(self, text: str) -> None:
        """Tell the user how the fit is going."""


@dataclass
class _LocalShards:
    pieces: list[Any]

    def apply(self, func: Callable[..., Any], *args: Any) -> list[Any]:
        return [func(piece, *args) for piece in self.pieces]


class LocalRunner:
    """Runs a fit in this process: for notebooks, and for small fits that are one task each."""

    def map(
        self,
        func: Callable[..., Any],
        tasks: Sequence[Any],
        *,
        label: str = "",
        unit: str = "",
        shared: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """Run the tasks one after another."""
        return [func(task, **(shared or {})) for task in tasks]

    def shards(
        self,
        load: Callable[..., Any],
        tasks: Sequence[Any],
        *,
        shared: Mapping[str, Any] | None = None,
    ) -> Shards:
        """Keep every shard in memory."""
        return _LocalShards(self.map(load, tasks, shared=shared))

    def remember(self, name: str, func: Callable[[], Any]) -> Any:
        """Call ``func``; nothing is kept."""
        return func()

    def together(self, func: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Call ``func`` on one item after another."""
        return [func(item) for item in items]

    def log(self, text: str) -> None:
        """Say nothing."""


class ScopedRunner:
    """Lends a runner to one fit among several, keeping its checkpoints apart from theirs."""

    def __init__(self, runner: Any, scope: str) -> None:
        self.map, self.shards, self.log = runner.map, runner.shards, runner.log
        self.together, self._runner, self._scope = runner.together, runner, scope

    def remember(self, name: str, func: Callable[[], Any]) -> Any:
        """Checkpoint under this fit's name."""
        return self._runner.remember(f"{self._scope}: {name}", func)
