"""Nested values to bytes and back without pickle, for checkpoints and shared arrays."""

import dataclasses
import importlib
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pydantic
import xxhash

_ALIGNMENT = 64
_SEQUENCES = {"list": list, "tuple": tuple}


def pack(value: Any) -> bytes:
    """Serialise nested dicts, lists, scalars, arrays, frames and leafscape's own dataclasses."""
    return b"".join(pieces(value))


def pieces(value: Any) -> list[Any]:
    """What :func:`pack` joins. Arrays are not copied."""
    arrays: list[np.ndarray] = []
    header = json.dumps(_describe(value, arrays)).encode()
    parts: list[Any] = [len(header).to_bytes(8, "little"), header, bytes(-(8 + len(header)) % 64)]
    for array in arrays:
        parts += [array.reshape(-1).view(np.uint8).data, bytes(-array.nbytes % _ALIGNMENT)]
    return parts


def unpack(content: bytes, record: Callable[[str, str, dict[str, Any]], Any] | None = None) -> Any:
    """What :func:`pack` was given; ``record(module, name, fields)`` builds its dataclasses."""
    end = 8 + int.from_bytes(content[:8], "little")
    offset = end + -end % _ALIGNMENT

    def next_array(shape: list[int], dtype: str) -> np.ndarray:
        nonlocal offset
        array = np.frombuffer(content, dtype, math.prod(shape), offset)
        offset += array.nbytes + -array.nbytes % _ALIGNMENT
        return array.reshape(shape).copy()

    return _Reader(next_array, record or rebuild_record).rebuild(json.loads(content[8:end]))


def as_if_unpacked(value: Any) -> Any:
    """What ``unpack(pack(value))`` gives, but with no array copied."""
    arrays: list[np.ndarray] = []
    described, waiting = json.loads(json.dumps(_describe(value, arrays))), iter(arrays)
    return _Reader(lambda shape, _: next(waiting).reshape(shape), rebuild_record).rebuild(described)


def digest(value: Any) -> str:
    """A content hash of any value that :func:`pack` takes."""
    return checksum(*pieces(value))


def checksum(*content: Any) -> str:
    """32 hex digits that name some bytes. SHA-256 would take longer than writing them does."""
    found = xxhash.xxh3_128()
    for piece in content:
        found.update(piece)
    return found.hexdigest()


def _describe(value: Any, arrays: list[np.ndarray]) -> Any:
    def each(items: Any) -> list[Any]:
        return [_describe(item, arrays) for item in items]

    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return ["bytes", _describe(np.frombuffer(value, np.uint8), arrays)]
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OT":
            return ["objects", value.shape, each(value.ravel().tolist())]
        arrays.append(np.ascontiguousarray(value))
        return ["array", value.shape, value.dtype.str]
    if isinstance(value, slice | range):
        return [type(value).__name__, *each([value.start, value.stop, value.step])]
    if isinstance(value, dict):
        return ["dict", [each(pair) for pair in value.items()]]
    if isinstance(value, pd.DataFrame):
        columns = {name: column.to_numpy() for name, column in value.items()}
        return ["frame", *each([columns, value.index.to_numpy()])]
    if type(value) in _SEQUENCES.values():
        return [type(value).__name__, each(value)]
    owner = type(value)
    if owner.__module__.startswith("leafscape.") and _is_record(owner):
        names = _field_names(owner)
        fields = {name: getattr(value, name) for name in names}
        return ["record", owner.__module__, owner.__qualname__, _describe(fields, arrays)]
    raise TypeError(f"cannot pack a {owner.__module__}.{owner.__qualname__}")


def _is_record(owner: Any) -> bool:
    return isinstance(owner, type) and (
        dataclasses.is_dataclass(owner)
        or issubclass(owner, pydantic.BaseModel)
        or hasattr(owner, "_fields")
    )


def _field_names(owner: Any) -> list[str]:
    if dataclasses.is_dataclass(owner):
        return [field.name for field in dataclasses.fields(owner) if field.init]
    return list(owner.model_fields if issubclass(owner, pydantic.BaseModel) else owner._fields)


@dataclasses.dataclass
class _Reader:
    """Takes arrays in the order in which they were described."""

    next_array: Callable[[list[int], str], np.ndarray]
    record: Callable[..., Any]

    def rebuild(self, node: Any) -> Any:
        match node:
            case ["array", shape, dtype]:
                return self.next_array(shape, dtype)
            case ["bytes", array]:
                return self.rebuild(array).tobytes()
            case ["objects", shape, items]:
                return np.fromiter(map(self.rebuild, items), object, len(items)).reshape(shape)
            case ["slice", *bounds]:
                return slice(*bounds)
            case ["range", *bounds]:
                return range(*bounds)
            case ["dict", pairs]:
                return dict([self.rebuild(key), self.rebuild(item)] for key, item in pairs)
            case ["frame", columns, index]:
                return pd.DataFrame(self.rebuild(columns), index=self.rebuild(index))
            case ["list" | "tuple" as kind, items]:
                return _SEQUENCES[kind](map(self.rebuild, items))
            case ["record", module, name, fields]:
                return self.record(module, name, self.rebuild(fields))
        return node


def rebuild_record(module: str, name: str, fields: dict[str, Any]) -> Any:
    """One of leafscape's dataclasses, from its fields."""
    # Only leafscape's own plain records are rebuilt, so a checkpoint cannot name other code.
    owner = module.startswith("leafscape.") and getattr(importlib.import_module(module), name)
    if not _is_record(owner) or owner.__module__ != module:
        raise ValueError(f"{module}.{name} is not a leafscape record")
    build: Any = getattr(owner, "model_construct", owner)
    return build(**fields)
