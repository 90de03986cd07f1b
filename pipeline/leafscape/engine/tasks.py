"""What runs on a worker: a step's function, given its shared values, with its result saved."""

import dataclasses
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from leafscape.errors import RunError
from leafscape.io import access, files
from leafscape.io.packing import checksum, pack, unpack
from leafscape.version import code_digest

_CACHE_BYTES = 200_000_000
_CHECKSUM_BYTES = 32
_cache: OrderedDict[str, tuple[Any, int]] = OrderedDict()
_cache_lock = threading.Lock()


def sealed(*packed: bytes) -> tuple[bytes, ...]:
    """A checkpoint's content: a packed value, whole or in its pieces, after its checksum."""
    return checksum(*packed).encode(), *packed


def save_checkpoint(url: str, packed: bytes) -> None:
    """Write a packed value with its checksum."""
    files.write_bytes(url, *sealed(packed))


def load_checkpoint(url: str) -> bytes | None:
    """A packed value, or None if it is absent or damaged."""
    try:
        content = files.read_bytes(url)
    except FileNotFoundError:
        return None
    stated, packed = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return packed if checksum(packed).encode() == stated else None


@dataclass(frozen=True)
class Shared:
    """A value for many tasks: inline if small, or else a file that each worker reads once.

    A file, unlike scattered data, is still there for the worker that replaces a dead one.
    """

    digest: str
    inline: bytes | None
    url: str
    code: str
    readable: frozenset[str] | None

    def value(self, beside: Collection[str] = ()) -> Any:
        """The value itself, which tasks must not change. Those needed ``beside`` it stay cached."""
        if self.inline is not None:
            return unpack(self.inline)
        with _cache_lock:
            if self.digest not in _cache:
                try:
                    packed = files.read_bytes(self.url)
                except FileNotFoundError:
                    packed = b""
                if checksum(packed) != self.digest:
                    raise OSError(f"{self.url} is missing or damaged")
                _cache[self.digest] = (unpack(packed), len(packed))
            _cache.move_to_end(self.digest)
            excess = sum(size for _, size in _cache.values()) - _CACHE_BYTES
            for name in list(_cache):
                if excess > 0 and name != self.digest and name not in beside:
                    excess -= _cache.pop(name)[1]
            return _cache[self.digest][0]


def _call(
    func: Callable[..., Any], task: Shared, shared: Mapping[str, Shared], *earlier: Any
) -> Any:
    # Workers that join later, from a queue or a newer image, have missed the first check.
    if task.code != code_digest():
        raise RunError("a worker has another leafscape than the client; install the same on both")
    with access.reading_only(task.readable):
        needed = {item.digest for item in shared.values()}
        given = {name: item.value(needed) for name, item in shared.items()}
        return func(task.value(needed), *earlier, **given)


def run_task(
    func: Callable[..., Any],
    task: Shared,
    shared: Mapping[str, Shared],
    checkpoint: str,
    *earlier: bytes,
) -> bytes:
    """Run one task and save its result, unless a worker that has since gone did so."""
    if (packed := load_checkpoint(checkpoint)) is None:
        packed = pack(_call(func, task, shared, *map(unpack, earlier)))
        save_checkpoint(checkpoint, packed)
    return packed


def load_task(checkpoint: str) -> bytes:
    """The saved result of a task. One that is damaged is dropped, so that it is made again."""
    if (packed := load_checkpoint(checkpoint)) is None:
        files.remove(checkpoint)
        raise OSError(f"{checkpoint} is missing or damaged")
    return packed


class Resident:
    """A shard that stays on a worker. Its size tells the scheduler not to move it lightly."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.size = _array_bytes(value)

    def __sizeof__(self) -> int:
        return self.size


def _array_bytes(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(_array_bytes, value)) if isinstance(value, list | tuple) else 64


def load_shard(load: Callable[..., Any], task: Shared, shared: Mapping[str, Shared]) -> Resident:
    """Build one shard."""
    return Resident(_call(load, task, shared))


def apply_to_shards(shards: list[Resident], func: Callable[..., Any], shared: Shared) -> list[Any]:
    """Evaluate a function on each of these shards."""
    with access.reading_only(shared.readable):
        arguments = shared.value()
        return [func(shard.value, *arguments) for shard in shards]
