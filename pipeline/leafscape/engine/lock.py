"""One run at a time on an output. A lock is renewed while its run lives, and lapses with it.

Each run writes a lock file of its own and then looks for others, which works on network file
systems and object stores alike.
"""

import contextlib
import errno
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

import psutil

from leafscape.errors import InputError, RunError
from leafscape.io import files

RENEWAL_SECONDS = 3.0
LAPSE_SECONDS = 20.0
_SURELY_LAPSED_SECONDS = 900.0
_RACE_SECONDS = 10.0


def _folder(output: str) -> str:
    return files.join(output, files.STATE_FOLDER, "locks")


def _machine() -> str:
    """Processes with the same answer can see each other; containers can share a host name."""
    namespace = "/proc/self/ns/pid"
    return (
        f"{socket.gethostname()} {os.stat(namespace).st_ino if os.path.exists(namespace) else ''}"
    )


def _read(url: str) -> dict[str, Any] | None:
    try:
        return json.loads(files.read_bytes(url))
    except (FileNotFoundError, ValueError):
        return None


def _is_alive(url: str, held: dict[str, Any]) -> bool:
    if held["machine"] == _machine():
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(held["pid"])
            same = abs(process.create_time() - held["process_started"]) < 2
            return same and process.status() != psutil.STATUS_ZOMBIE
        return False
    if time.time() - held["renewed"] > _SURELY_LAPSED_SECONDS:
        return False
    # Another machine's clock is too rough a guide, so watch for a renewal.
    deadline = time.monotonic() + LAPSE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(RENEWAL_SECONDS / 4)
        if (latest := _read(url)) != held:
            return latest is not None
    return False


def _locks(output: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for entry in files.walk(_folder(output)):
        if entry.name.endswith(".json") and (held := _read(entry.url)):
            yield entry.url, held


def is_locked(output: str) -> bool:
    """Whether a run is going on."""
    return any(_is_alive(url, held) for url, held in _locks(output))


class Lock:
    """Holds an output for this run, or refuses if another run holds it. Use it in ``with``."""

    def __init__(self, output: str) -> None:
        self._output = output
        self._url = files.join(_folder(output), f"{uuid.uuid4().hex}.json")
        self._details = {
            "machine": _machine(),
            "pid": os.getpid(),
            "process_started": psutil.Process().create_time(),
            "made": time.time(),
        }
        self._lost = False
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> "Lock":
        try:
            self._renew()
        except OSError as error:
            if files.is_transient(error) or error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise InputError(
                f"cannot write to {files.redact(self._output)} ({error.strerror or error}); "
                f"choose another --output"
            ) from error
        self._renewer.start()
        try:
            self._contest()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._renewer.join()
        with contextlib.suppress(Exception):
            files.remove(self._url)

    def confirm(self) -> None:
        """Stop if another run took this one for dead, as after a long suspension."""
        if self._lost or not files.exists(self._url):
            raise RunError(f"another run has taken over {files.redact(self._output)}")

    def _contest(self) -> None:
        """Of runs that start together, the earliest waits for all the others to give way."""
        deadline = None
        while rival := self._earliest_rival():
            url, other = rival
            deadline = deadline or time.monotonic() + _RACE_SECONDS
            earlier = (other["made"], url) < (self._details["made"], self._url)
            if earlier or time.monotonic() > deadline:
                raise InputError(
                    f"{files.redact(self._output)} is in use by another run "
                    f"(process {other['pid']} on {other['machine'].split()[0]}); "
                    f"wait for it, or choose another --output"
                )
            time.sleep(0.1)

    def _earliest_rival(self) -> tuple[str, dict[str, Any]] | None:
        for url, other in sorted(_locks(self._output), key=lambda each: (each[1]["made"], each[0])):
            if url != self._url:
                if _is_alive(url, other):
                    return url, other
                files.remove(url)
        return None

    def _renew(self) -> None:
        files.write_bytes(self._url, json.dumps({**self._details, "renewed": time.time()}).encode())

    def _keep_renewing(self) -> None:
        while not self._lost and not self._ended.wait(RENEWAL_SECONDS):
            with contextlib.suppress(Exception):  # each store's library has errors of its own
                self._lost = not files.exists(self._url)
                if not self._lost:
                    self._renew()
