"""Keeping a running step to the files that are in its fingerprint."""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_places: ContextVar[frozenset[str] | None] = ContextVar("places", default=None)
# The package's own files are in every fingerprint.
_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def readable() -> frozenset[str] | None:
    """The files and folders that may be read just now; None outside a step."""
    return _places.get()


@contextmanager
def reading_only(places: Iterable[str] | None) -> Iterator[None]:
    """Refuse to read anything but these files and folders."""
    # What `readable` gave is taken as it is, since every task comes through here.
    if places is not None and not isinstance(places, frozenset):
        places = frozenset(map(_plain, (*places, _PACKAGE)))
    token = _places.set(places)
    try:
        yield
    finally:
        _places.reset(token)


def _plain(url: str) -> str:
    """One spelling of a location. In a chained URL, the file that is read comes last."""
    if "://" in url:
        url = url.rpartition("::")[2].removeprefix("file://")
    return (url if "://" in url else os.path.normpath(url)).rstrip("/")


def _and_above(url: str) -> Iterator[str]:
    return itertools.accumulate(_plain(url).split("/"), "{}/{}".format)


def lies_in(url: str, place: str) -> bool:
    """Whether a location is this file or folder, or is inside it."""
    return _plain(place) in _and_above(url)


def require_readable(url: str) -> None:
    """Stop a step that would read a file which a later run would not know to look at."""
    places = _places.get()
    if places is not None and places.isdisjoint(_and_above(url)):
        raise RuntimeError(f"the step reads {url}, which is not among its declared inputs")
