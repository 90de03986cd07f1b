"""What a reader passed over, for whoever is listing what was left out."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_noted: ContextVar[dict[tuple[str, str], str] | None] = ContextVar("omissions", default=None)


@contextmanager
def collecting() -> Iterator[dict[tuple[str, str], str]]:
    """Collect the reason for each omission, by its source and item."""
    noted: dict[tuple[str, str], str] = {}
    token = _noted.set(noted)
    try:
        yield noted
    finally:
        _noted.reset(token)


def note(source: str, item: str, reason: str) -> None:
    """Say that a row or a file was not taken."""
    if (noted := _noted.get()) is not None:
        noted[source, item] = reason
