"""One run at a time on an output. A claim is renewed while its run lives, and lapses with it."""

import contextlib
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

import psutil

from leafscape.errors import InputError
from leafscape.io import files

_RENEWAL_SECONDS = 3.0
_LAPSE_SECONDS = 20.0


def _url(output: str) -> str:
    return files.join(output, files.STATE_FOLDER, "claim.json")


def _read(output: str) -> dict[str, Any] | None:
    try:
        return json.loads(files.read_bytes(_url(output)))
    except FileNotFoundError:
        return None
    except ValueError:
        return {"host": "", "pid": 0, "renewed": 0}


def live_claim(output: str) -> dict[str, Any] | None:
    """The claim of a run that is still going, if there is one."""
    claim = _read(output)
    if claim is None:
        return None
    if claim["host"] == socket.gethostname():
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(claim["pid"])
            same = abs(process.create_time() - claim["started"]) < 2
            return claim if same and process.status() != psutil.STATUS_ZOMBIE else None
        return None
    # Another machine's clock cannot be trusted, so watch for a renewal instead.
    deadline = time.monotonic() + _LAPSE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(1)
        if (latest := _read(output)) != claim:
            return latest
    return None


@contextlib.contextmanager
def claim(output: str) -> Iterator[None]:
    """Hold the output for this run, or refuse if another run holds it."""
    if other := live_claim(output):
        raise InputError(
            f"{files.redact(output)} is in use by another run (process {other['pid']} on "
            f"{other['host']}); wait for it, or choose another --output"
        )
    mine = {
        "run": uuid.uuid4().hex,
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "started": psutil.Process().create_time(),
    }
    ended = threading.Event()

    def renew() -> None:
        files.write_bytes(_url(output), json.dumps({**mine, "renewed": time.time()}).encode())

    def keep_renewing() -> None:
        while not ended.wait(_RENEWAL_SECONDS):
            with contextlib.suppress(OSError):
                renew()

    renew()
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        ended.set()
        renewer.join()
        with contextlib.suppress(OSError):
            files.remove(_url(output))
