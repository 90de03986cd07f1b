"""Checksums of files and folders."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from leafscape.io import files
from leafscape.io.listing import list_files

_THREADS = 8
_SMALL_BYTES = 100_000


def file_checksum(url: str) -> str:
    """The SHA-256 of a file, read as a stream."""
    checksum = hashlib.sha256()
    with files.open_file(url) as stream:
        while block := stream.read(1 << 18):
            checksum.update(block)
    return checksum.hexdigest()


def file_checksums(urls: Sequence[str]) -> list[str]:
    """The SHA-256 of each file."""
    if _are_small_and_local(urls[:: 1 + len(urls) // 20]):
        return list(map(file_checksum, urls))  # threads would only wait for each other's GIL
    size = max(1, -(-len(urls) // _THREADS))
    batches = [urls[start : start + size] for start in range(0, len(urls), size)]
    with ThreadPoolExecutor(_THREADS) as pool:
        found = pool.map(lambda batch: [file_checksum(url) for url in batch], batches)
        return [checksum for batch in found for checksum in batch]


def _are_small_and_local(urls: Sequence[str]) -> bool:
    is_local = all(map(files.is_local, urls))
    return is_local and sum(map(os.path.getsize, urls)) < _SMALL_BYTES * len(urls)


def input_checksum(url: str, results: bool = True) -> str:
    """The SHA-256 of a file, or of a folder's names and checksums.

    The files of a folder in an object store are not downloaded: their ETags stand in.
    ``results`` is that of ``list_files``.
    """
    if not files.is_folder(url):
        return file_checksum(url)
    entries = list_files(url, results)
    untagged = [entry.url for entry in entries if not entry.tag]
    computed = dict(zip(untagged, file_checksums(untagged), strict=True))
    listing = "".join(f"{entry.tag or computed[entry.url]} {entry.name}\n" for entry in entries)
    return hashlib.sha256(listing.encode(errors="surrogateescape")).hexdigest()
