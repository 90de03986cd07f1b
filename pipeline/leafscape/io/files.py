"""Files and folders at any fsspec location."""

import codecs
import errno
import functools
import os
import posixpath
import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import fsspec
import tenacity
from fsspec.implementations.local import LocalFileSystem

from leafscape.errors import InputError
from leafscape.io import access, omissions

STATE_FOLDER = ".leafscape"
"""Where a job keeps its bookkeeping, inside its output folder."""
REPORT_FILE = "report.html"
REMOVED_FOLDER = "removed_steps"
"""Where the results go of steps that a job no longer has."""

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_TRY_AGAIN = (408, 429)
_REMOVERS = 16
_STORE_LIBRARIES = ("aiohttp", "azure", "botocore", "gcsfs")
_USER_INFO = re.compile(r"(?<=://)[^/\s:@<>\"]*:[^/\s<>\"]*@|(?<=https://)[^/\s@<>\"]+@")
_QUERY = re.compile(r"(://[^\s?'\"<>]*)\?[^\s'\"<>\\]+")
_LOCAL = LocalFileSystem(auto_mkdir=True)
_downloading = threading.Lock()
_copies: list[tempfile.TemporaryDirectory[str]] = []


@dataclass(frozen=True)
class FileEntry:
    """One file of a listing; ``name`` is its path below the folder that was listed."""

    url: str
    name: str
    size: int
    tag: str = ""
    """An object store's own checksum of the file, if it keeps one."""
    modified: int = 0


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
        return _LOCAL, os.path.abspath(url)
    try:
        # A cached listing would hide what other processes have written since.
        filesystem, path = fsspec.url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        hint = "install leafscape with its [s3], [gcs] or [azure] extra"
        raise InputError(redact(f"{url}: {error}; {hint}")) from error
    except ValueError as error:
        raise InputError(redact(f"{url}: cannot open this kind of location: {error}")) from error
    return filesystem, path


def _unchained(url: str) -> tuple[str, str, str]:
    return (url, "", "") if is_local(url) else url.partition("::")


def join(url: str, *names: str) -> str:
    """Append names to a location; in a chained URL, to the innermost path."""
    inner, separator, outer = _unchained(str(url))
    return posixpath.join(inner, *names) + separator + outer


def name_of(url: str) -> str:
    """The last part of a location."""
    return posixpath.basename(_unchained(redact(str(url)))[0].rstrip("/"))


def has_parent(url: str) -> bool:
    """Whether a location lies in a folder, as a web address or a chained URL need not."""
    return is_local(url) or not (url.startswith("http") or "::" in url)


def parent_of(url: str) -> str:
    """The folder that holds a location."""
    return posixpath.dirname(url.rstrip("/"))


def is_transient(error: BaseException) -> bool:
    """Whether an error may not happen again, as with a dropped connection or a busy store."""
    if isinstance(error, _LASTING):
        return False
    if isinstance(error, OSError):
        # gcsfs reports a 403 as a bare OSError.
        return error.errno not in _NO_ROOM and not str(error).startswith("Forbidden")
    if not is_store_error(error):
        return False
    answer = getattr(error, "response", None)
    statuses = [getattr(error, name, None) for name in ("status", "status_code", "code")]
    if isinstance(answer, dict):
        statuses.append(answer.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    status = next((found for found in statuses if isinstance(found, int) and found), 500)
    unauthorised = re.search("Credential|Authentication", type(error).__name__)
    return not unauthorised and (status >= 500 or status in _TRY_AGAIN)


def is_store_error(error: BaseException) -> bool:
    """Whether an error comes from a disk or an object store, and is no fault of leafscape's."""
    return isinstance(error, OSError) or type(error).__module__.split(".")[0] in _STORE_LIBRARIES


_retried = tenacity.retry(
    retry=tenacity.retry_if_exception(is_transient),
    wait=tenacity.wait_random_exponential(0.1, max=5),
    stop=tenacity.stop_after_attempt(6),
    reraise=True,
)


@_retried
def _details(url: str) -> dict[str, Any]:
    """Empty if nothing is there. fsspec's own tests would take any failure for absence."""
    filesystem, path = locate(str(url))
    try:
        if isinstance(filesystem, LocalFileSystem):
            path = os.path.realpath(path)
        return filesystem.info(path)
    except (FileNotFoundError, NotADirectoryError):
        return {}


def exists(url: str) -> bool:
    """Whether a file or folder is there."""
    return bool(_details(url))


def is_folder(url: str) -> bool:
    """Whether ``url`` is a folder, or a prefix with objects under it."""
    return _details(url).get("type") == "directory"


@_retried
def open_file(url: str) -> IO[bytes]:
    """Open a file to read bytes."""
    access.require_readable(str(url))
    filesystem, path = locate(str(url))
    stream = filesystem.open(path, "rb")
    if not hasattr(stream, "fs"):
        stream.fs = filesystem  # an archive is closed once nothing refers to it
    return stream


@_retried
def read_bytes(url: str) -> bytes:
    """The whole of a file."""
    access.require_readable(str(url))
    filesystem, path = locate(str(url))
    return filesystem.cat_file(path)


def encoding_of(content: bytes) -> str:
    """The encoding of text: that of its byte-order mark, or else UTF-8, or else Windows-1252."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8" if content.decode(errors="ignore").encode() == content else "cp1252"


def decode(content: bytes, source: str = "the file") -> str:
    """Text from bytes, with every kind of line end as a newline."""
    try:
        text = content.decode(encoding_of(content))
    except UnicodeError as error:
        raise InputError(f"{redact(source)}: not a text file: {error}") from error
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(url: str) -> str:
    """The whole of a text file."""
    return decode(read_bytes(url), str(url))


@_retried
def write_bytes(url: str, *content: bytes) -> None:
    """Write a file, given in one piece or many, so that no reader sees part of it."""
    filesystem, path = locate(str(url))
    if not isinstance(filesystem, LocalFileSystem):
        filesystem.pipe_file(path, b"".join(content))
        return
    unfinished = f"{path}.{uuid.uuid4().hex}.partial"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(unfinished, "wb") as stream:
            stream.writelines(content)
        os.replace(unfinished, path)
    except BaseException:
        remove(unfinished)
        raise


@_retried
def move(source: str, target: str) -> None:
    """Move one file within a file system, replacing the target."""
    filesystem, path = locate(source)
    target_path = locate(target)[1]
    if isinstance(filesystem, LocalFileSystem):
        os.makedirs(os.path.dirname(target_path), exist_ok=True)
        os.replace(path, target_path)
        return
    if "abfs" in filesystem.protocol:
        # Azure's own copy returns before it is done, and fails if its source then goes.
        with tempfile.TemporaryDirectory() as folder:
            filesystem.get_file(path, copy := os.path.join(folder, "file"))
            filesystem.put_file(copy, target_path, overwrite=True)
    else:
        filesystem.cp_file(path, target_path)
    remove(source)


@_retried
def remove(url: str) -> None:
    """Delete a file or a folder, if it is there."""
    filesystem, path = locate(url)
    # Never fsspec's rm, which reads brackets and stars as a pattern that other files may fit.
    if isinstance(filesystem, LocalFileSystem):
        if os.path.isdir(path):
            shutil.rmtree(path)
        elif os.path.lexists(path):
            os.remove(path)
        return

    def remove_file(found: str) -> None:
        with suppress(FileNotFoundError):
            filesystem.rm_file(found)

    with ThreadPoolExecutor(_REMOVERS) as pool:
        list(pool.map(remove_file, filesystem.find(path) if is_folder(url) else [path]))


@_retried
def walk(url: str) -> list[FileEntry]:
    """Every file at or below ``url``, sorted by name."""
    if (details := _details(url)).get("type") != "directory":
        return [_entry(url, name_of(url), details)] if details else []
    filesystem, path = locate(url)
    if isinstance(filesystem, LocalFileSystem):
        return sorted(_walk_folder(url, "", set()), key=lambda entry: entry.name)
    prefix = path.rstrip("/") + "/" if path.strip("/") else ""
    entries = []
    for found, details in sorted(filesystem.find(path, detail=True).items()):
        name = found.removeprefix(prefix).lstrip("/")
        if name and not name.endswith("/"):
            entries.append(_entry(join(url, name), name, details))
    return entries


def _entry(url: str, name: str, details: dict[str, Any]) -> FileEntry:
    tag = str(details.get("ETag") or details.get("etag") or "")
    modified = int(details["mtime"] * 1e9) if is_local(url) else 0
    return FileEntry(url, name, details.get("size") or 0, tag, modified)


def _walk_folder(folder: str, prefix: str, above: set[str]) -> Iterator[FileEntry]:
    """Unlike fsspec's listing, this follows links and does not pass over what it cannot read."""
    if (real := os.path.realpath(folder)) in above:
        return
    for entry in list(os.scandir(folder)):
        with suppress(FileNotFoundError):  # gone since it was listed
            if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():
                yield from _walk_folder(entry.path, f"{prefix}{entry.name}/", above | {real})
            elif os.path.isfile(entry.path) if entry.is_symlink() else entry.is_file():
                found = entry.stat()
                yield FileEntry(
                    entry.path, prefix + entry.name, found.st_size, "", found.st_mtime_ns
                )
            elif entry.is_symlink() and not is_hidden(prefix + entry.name):
                omissions.note(entry.path, "", "a link to a file that is not there")


def is_hidden(name: str) -> bool:
    """Whether a path within a folder is, or lies in, a hidden file or folder."""
    return any(part.startswith((".", "__MACOSX")) for part in name.split("/"))


@contextmanager
def local_copy(url: str) -> Iterator[str]:
    """A path on this machine for a file, for libraries that cannot read a URL.

    A process downloads each version of a file once, and keeps it until :func:`drop_copies`.
    """
    access.require_readable(url := str(url))
    if is_local(url):
        yield url
        return
    with _downloading:
        folder = _download(_entry(url, name_of(url), _details(url)))
    yield os.path.join(folder.name, name_of(url))


@functools.cache
@_retried
def _download(entry: FileEntry) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="leafscape-")
    filesystem, path = locate(entry.url)
    filesystem.get_file(path, os.path.join(folder.name, entry.name))
    _copies.append(folder)
    return folder


def drop_copies() -> None:
    """Delete what :func:`local_copy` has downloaded."""
    with _downloading:
        _download.cache_clear()
        while _copies:
            _copies.pop().cleanup()
