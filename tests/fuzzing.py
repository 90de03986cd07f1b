"""Truncated and altered copies of a sample file, for testing readers."""

import contextlib
import resource
import signal
import tempfile
from pathlib import Path

import numpy as np
import psutil

from leafscape.errors import InputError

CPU_SECONDS = 10
EXTRA_BYTES = 2_000_000_000
INSERTS = [b"\0", b'"', b"\n", b"-", b"9" * 12, b"1e999", b"nan", b"\xff\xff\xff\x7f", b",", b" "]


def damaged(content, count=60, seed=0):
    """Yield copies that are cut short, overwritten, added to, or short of a span."""
    rng = np.random.default_rng(seed)
    yield b""
    for turn in range(count):
        # Half of the damage goes near the start, where headers are.
        at = int(rng.integers(min(len(content), 600) if turn % 2 else len(content)))
        span = int(rng.integers(1, 9))
        insert = INSERTS[rng.integers(len(INSERTS))]
        yield [
            content[:at],
            content[:at] + rng.bytes(span) + content[at + span :],
            content[:at] + insert + content[at:],
            content[:at] + insert + content[at + len(insert) :],
            content[:at] + content[at + span * span :],
        ][turn % 5]


class TooSlow(BaseException):
    pass


@contextlib.contextmanager
def capped():
    """Raise TooSlow or MemoryError, in place of hanging or exhausting the machine."""

    def stop(*_):
        raise TooSlow

    limits = resource.getrlimit(resource.RLIMIT_AS)
    handler = signal.signal(signal.SIGVTALRM, stop)
    resource.setrlimit(
        resource.RLIMIT_AS, (psutil.Process().memory_info().vms + EXTRA_BYTES, limits[1])
    )
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        signal.signal(signal.SIGVTALRM, handler)


def assert_survives_damage(reader, sample_path, count=60, seed=0):
    """``reader(path)`` gives a result or an InputError with a message, within the caps."""
    sample = Path(sample_path)
    reader(str(sample))
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / sample.name
        for turn, content in enumerate(damaged(sample.read_bytes(), count, seed)):
            copy.write_bytes(content)
            try:
                with capped():
                    reader(str(copy))
            except InputError as error:
                assert str(error)
            except (Exception, TooSlow) as error:
                raise AssertionError(f"damaged copy {turn} of {sample.name}: {error!r}") from error
