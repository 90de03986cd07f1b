"""Files and folders at any fsspec location."""

import os
import posixpath
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import charset_normalizer
import fsspec
from fsspec.implementations.local import LocalFileSystem

from leafscape.errors import InputError

STATE_FOLDER = ".leafscape"
"""Where a job keeps its bookkeeping, inside its output folder."""

_USER_INFO = re.compile(r"(?<=://)[^/\s:@<>\"]*:[^/\s<>\"]*@|(?<=https://)[^/\s@<>\"]+@")
_QUERY = re.compile(r"(://[^\s?'\"<>]*)\?[^\s'\"<>\\]+")


@dataclass(frozen=True)
class FileEntry:
    """One file of a listing; ``name`` is its path below the folder that was listed."""

    url: str
    name: str
    size: int
    tag: str = ""
    """An object store's own checksum of the file, if it keeps one."""


def redact(text: str) -> str:
    """Remove passwords and signed query strings from every URL in ``text``."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))


def is_local(url: str) -> bool:
    """Whether ``url`` is a plain path."""
    return "://" not in url


def absolute(url: str | os.PathLike[str], base: str = ".") -> str:
    """Make a path absolute, so that it means the same on every worker. URLs stay as they are."""
    text = os.fspath(url).removeprefix("file://")
    if not is_local(text):
        return text if text.endswith("://") else text.rstrip("/")
    if not is_local(base) and not os.path.isabs(text):
        return join(base, text)
    return os.path.abspath(os.path.join(base, os.path.expanduser(text)))


def locate(url: str) -> tuple[Any, str]:
    """Return the file system that holds ``url``, and the path within it."""
    if is_local(url):
        return LocalFileSystem(auto_mkdir=True), os.path.abspath(url)
    try:
        # A cached listing would hide what other processes have written since.
        filesystem, path = fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(redact(f"{url}: cannot open this kind of location: {error}")) from error
    return filesystem, path


def join(url: str, *names: str) -> str:
    """Append names to a location; in a chained URL, to the innermost path."""
    inner, separator, outer = str(url).partition("::")
    return posixpath.join(inner, *names) + separator + outer


def name_of(url: str) -> str:
    """The last part of a location."""
    return posixpath.basename(redact(str(url)).partition("::")[0].rstrip("/"))


def parent_of(url: str) -> str:
    """The folder that holds a location."""
    return posixpath.dirname(url.rstrip("/"))


def exists(url: str) -> bool:
    """Whether a file or folder is there."""
    filesystem, path = locate(str(url))
    return bool(filesystem.exists(path))


def is_folder(url: str) -> bool:
    """Whether ``url`` is a folder, or a prefix with objects under it."""
    filesystem, path = locate(str(url))
    return bool(filesystem.isdir(path))


def open_file(url: str) -> IO[bytes]:
    """Open a file to read bytes."""
    filesystem, path = locate(str(url))
    return filesystem.open(path, "rb")


def read_bytes(url: str) -> bytes:
    """The whole of a file."""
    filesystem, path = locate(str(url))
    return filesystem.cat_file(path)


def encoding_of(content: bytes) -> str:
    """The encoding of text, among those that spreadsheets and instruments write."""
    match = charset_normalizer.from_bytes(
        content,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        threshold=100,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise UnicodeError("it is not text in UTF-8, UTF-16 or Windows-1252")
    return match.encoding


def decode(content: bytes, source: str = "the file") -> str:
    """Text from bytes, with every kind of line end as a newline."""
    try:
        text = content.decode(encoding_of(content))
    except UnicodeError as error:
        raise InputError(f"{redact(source)}: {error}") from error
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(url: str) -> str:
    """The whole of a text file."""
    return decode(read_bytes(url), str(url))


def write_bytes(url: str, content: bytes) -> None:
    """Write a file so that no reader sees part of it."""
    filesystem, path = locate(str(url))
    if not isinstance(filesystem, LocalFileSystem):
        filesystem.pipe_file(path, content)
        return
    unfinished = f"{path}.{uuid.uuid4().hex}.partial"
    try:
        filesystem.pipe_file(unfinished, content)
        os.replace(unfinished, path)
    finally:
        remove(unfinished)


def move(source: str, target: str) -> None:
    """Move one file within a file system, replacing the target."""
    filesystem, path = locate(source)
    target_path = locate(target)[1]
    if isinstance(filesystem, LocalFileSystem):
        os.makedirs(os.path.dirname(target_path), exist_ok=True)
        os.replace(path, target_path)
    else:
        filesystem.cp_file(path, target_path)
        filesystem.rm_file(path)


def remove(url: str) -> None:
    """Delete a file or a folder, if it is there."""
    filesystem, path = locate(url)
    if isinstance(filesystem, LocalFileSystem):
        # fsspec would read brackets and stars in the path as a pattern.
        if os.path.isdir(path):
            shutil.rmtree(path)
        elif os.path.lexists(path):
            os.remove(path)
    elif found := filesystem.find(path):
        filesystem.rm(found)


def walk(url: str) -> list[FileEntry]:
    """Every file at or below ``url``, sorted by name."""
    filesystem, path = locate(url)
    if filesystem.isfile(path):
        return [FileEntry(url, name_of(url), filesystem.size(path) or 0)]
    prefix = path.rstrip("/") + "/" if path.strip("/") else ""
    entries = []
    for found, details in sorted(filesystem.find(path, detail=True).items()):
        name = found.removeprefix(prefix).lstrip("/")
        if name and not name.endswith("/"):
            tag = str(details.get("ETag") or details.get("etag") or "")
            entries.append(FileEntry(join(url, name), name, details.get("size") or 0, tag))
    return entries


def list_files(url: str) -> list[FileEntry]:
    """A user's files at or below ``url``, less hidden files and the outputs of jobs."""
    entries = walk(str(url))
    marker = f"/{STATE_FOLDER}/"
    outputs = tuple({e.name.partition(marker)[0] + "/" for e in entries if marker in e.name})
    return [
        entry
        for entry in entries
        if not entry.name.startswith(outputs)
        and not any(part.startswith((".", "__MACOSX")) for part in entry.name.split("/"))
    ]


@contextmanager
def local_copy(url: str) -> Iterator[str]:
    """A path on this machine for a file, for libraries that cannot read a URL."""
    if is_local(str(url)):
        yield str(url)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = os.path.join(folder, name_of(url))
        filesystem, path = locate(url)
        filesystem.get_file(path, copy)
        yield copy
