"""Tasks that depend on each other, as Dask takes them."""

import functools
import operator
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple


class Node(NamedTuple):
    """One task of a graph: ``call[0](*call[1:], *results of the nodes named in after)``."""

    named_after: Callable[..., Any]
    call: tuple[Any, ...]
    after: Sequence[Any]


def task_key(func: Callable[..., Any]) -> str:
    """A new key, by which Dask's dashboard and messages name a task after this function."""
    return f"{getattr(func, '__name__', 'task').strip('_<>')}-{uuid.uuid4().hex}"


def dask_graph(
    nodes: Mapping[Any, Node], ends: Sequence[Any], caller: Callable[..., Any] = operator.call
) -> tuple[dict[str, Any], list[str]]:
    """A graph in which ``caller`` makes each node's call, and the keys of its ``ends``."""
    from dask.task_spec import Task, TaskRef

    keys, graph = {name: task_key(node.named_after) for name, node in nodes.items()}, {}
    for name, node in nodes.items():
        work = functools.partial(caller, *node.call)  # so that Dask seeks no tasks in arguments
        graph[keys[name]] = Task(keys[name], work, *(TaskRef(keys[n]) for n in node.after))
    return graph, [keys[name] for name in ends]
