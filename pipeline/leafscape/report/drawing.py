"""Drawing one part of a page at a time, as matplotlib's style is one for the whole process."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

_lock = threading.Lock()
_part: ContextVar[ExitStack | None] = ContextVar("part", default=None)


@contextmanager
def one_part() -> Iterator[None]:
    """Draw a part. If it has no figure, matplotlib is never loaded."""
    with _lock, ExitStack() as stack:
        stack.callback(_part.reset, _part.set(stack))
        yield


@contextmanager
def until_drawn(style: AbstractContextManager[Any]) -> Iterator[None]:
    """Enter a style and, within `one_part`, keep it to that part's end."""
    with ExitStack() as own:
        (_part.get() or own).enter_context(style)
        yield
