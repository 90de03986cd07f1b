"""The files of a library, in folders and zips at any location."""

import errno
import functools
import hashlib
import lzma
import math
import re
import zipfile
import zlib
from contextlib import ExitStack, suppress
from typing import NamedTuple

from PIL import Image

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.listing import list_files
from leafscape.shapes.outlines.readers import images, outline_files

MOST_IMAGE_BYTES = 1_000_000_000
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)
_CLUTTER = re.compile(r"(^|/)(\.|__MACOSX|thumbs\.db$|desktop\.ini$)", re.IGNORECASE)
_NOTES = re.compile(r"(^|/)(read_?me|licen[cs]e|notes?|metadata)\b[^/]*$", re.IGNORECASE)


class Source(NamedTuple):
    """One file. ``name`` is its path within the library."""

    name: str
    url: str
    size: int
    member: str = ""
    """Its path in the zip at ``url``, if it is in one."""
    edition: str = ""
    """Changes when that zip does."""
    problem: str = ""

    @property
    def kind(self) -> str | None:
        """``image``, ``outlines``, or None for anything else."""
        name = self.name.lower()
        if name.endswith(images.SUFFIXES):
            return "image"
        is_text = name.endswith(outline_files.SUFFIXES) and not _NOTES.search(name)
        return "outlines" if is_text else None


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts 2.jpg before 10.jpg."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _is_fault_of_storage(url: str, error: BaseException) -> bool:
    """Whether trying again may help. ``zipfile`` reports a failed read as a damaged zip."""
    cause = error if isinstance(error, OSError) else error.__context__
    if not isinstance(cause, OSError) or not files.is_transient(cause):
        return False
    # On a disk, only a damaged zip gives an error with no number, or a seek out of bounds.
    return not files.is_local(url) or cause.errno not in (None, errno.EINVAL)


def _members(entry: files.FileEntry, prefix: str) -> list[Source]:
    try:
        with files.open_file(entry.url) as stream, zipfile.ZipFile(stream) as archive:
            members = archive.infolist()
    except (*_DAMAGE, OSError) as error:
        if _is_fault_of_storage(entry.url, error):
            raise
        return [Source(entry.name, entry.url, 0, problem=f"cannot be opened as a zip: {error}")]
    edition = hashlib.sha256(repr([(m.filename, m.CRC) for m in members]).encode()).hexdigest()
    return [
        Source(prefix + name, entry.url, member.file_size, member.filename, edition[:16])
        for member in members
        if (name := re.sub(r"^(\./|/)+", "", member.filename.replace("\\", "/")))
        and not name.endswith("/")
    ]


def list_sources(url: str) -> list[Source]:
    """Every file at or below ``url`` and in its zips, in a fixed order."""
    entries = list_files(url)
    sources = {}
    for entry in entries:
        if entry.name.lower().endswith(".zip"):
            found = _members(entry, "" if entry.url == url else f"{entry.name}/")
        else:
            found = [Source(entry.name, entry.url, entry.size)]
        sources.update({source.name: source for source in found})
    names = sorted((name for name in sources if not _CLUTTER.search(name)), key=natural_order)
    return [sources[name] for name in names]


def leaf_sources(url: str) -> tuple[list[Source], list[str]]:
    """The files that may hold leaves, and the names of the others."""
    listed = list_sources(url)
    sources = [source for source in listed if source.kind or source.problem]
    if not any(source.kind for source in sources):
        suffixes = ", ".join(images.SUFFIXES + outline_files.SUFFIXES)
        cause = sources[0].problem if sources else f"no file ends in {suffixes}"
        raise InputError(f"{files.redact(url)}: no images or outline files: {cause}")
    return sources, [source.name for source in listed if not (source.kind or source.problem)]


@functools.lru_cache(maxsize=2)
def _archive(url: str, edition: str) -> zipfile.ZipFile:
    """An open zip, kept because reading the index of a large one takes seconds."""
    return zipfile.ZipFile(files.open_file(url))


def pixel_count(source: Source) -> int:
    """The pixels of an image, from its header; none if that cannot be read."""
    with suppress(Exception), ExitStack() as stack:  # reading it in earnest gives the reason
        stream = stack.enter_context(files.open_file(source.url))
        if source.member:
            stream = stack.enter_context(zipfile.ZipFile(stream)).open(source.member)
        return math.prod(Image.open(stream).size)
    return 0


def read_source(source: Source) -> bytes:
    """The content of a file. Faults of the storage itself are raised as they are, to be retried."""
    if source.problem:
        raise InputError(source.problem)
    limit = MOST_IMAGE_BYTES if source.kind == "image" else outline_files.MOST_BYTES
    if source.size > limit:
        raise InputError(f"{source.size:,} bytes is past the limit of {limit:,}")
    try:
        if not source.member:
            return files.read_bytes(source.url)
        with _archive(source.url, source.edition).open(source.member) as member:
            return member.read(source.size + 1)
    except (*_DAMAGE, OSError) as error:
        if _is_fault_of_storage(source.url, error):
            _archive.cache_clear()
            raise
        cause = (error.strerror or type(error).__name__) if isinstance(error, OSError) else error
        raise InputError(f"cannot be read: {cause}") from error
