"""Keeping a running step to the files that are in its fingerprint."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_places: ContextVar[tuple[str, ...] | None] = ContextVar("places", default=None)
# The package's own files are in every fingerprint.
_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def readable() -> tuple[str, ...] | None:
    """The files and folders that may be read just now; None outside a step."""
    return _places.get()


@contextmanager
def reading_only(places: Iterable[str] | None) -> Iterator[None]:
    """Refuse to read anything but these files and folders."""
    token = _places.set(None if places is None else tuple(places))
    try:
        yield
    finally:
        _places.reset(token)


def lies_in(url: str, place: str) -> bool:
    """Whether a location is this file or folder, or is inside it."""
    if "://" not in url:
        return f"{os.path.normpath(url)}/".startswith(f"{place}/")
    # In a chained URL, such as that of a zip's member, the file that is read comes last.
    inner, outer = url.rpartition("::")[2], place.rpartition("::")[2]
    return f"{inner.removeprefix('file://')}/".startswith(f"{outer.removeprefix('file://')}/")


def require_readable(url: str) -> None:
    """Stop a step that would read a file which a later run would not know to look at."""
    places = _places.get()
    if places is not None and not any(lies_in(url, place) for place in (*places, _PACKAGE)):
        raise RuntimeError(f"the step reads {url}, which is not among its declared inputs")
