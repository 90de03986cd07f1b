"""Fitted models as named, labelled arrays: the one way in which every domain stores them.

A model is a dataclass. Its fields with a ``Label`` become variables, named by the path to them,
and its other plain values go into the attribute ``parameters``. Fields may hold further
dataclasses, data frames, and lists or dicts of any of these. The reader's annotations say which
class to build, so a store names no code; where they allow several, each has a ``KIND`` of its own.
"""

import dataclasses
import json
import re
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pydantic
import xarray as xr

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.stats.labels import Label

Model = TypeVar("Model")
PARAMETERS = "parameters"
_Scope = Mapping[str, str]  # the stored name of each dimension that a coordinate labels


def to_dataset(model: Any, coords: Mapping[str, Any] | None = None) -> xr.Dataset:
    """A model as a dataset; ``coords`` label any dimension of their name and length."""
    writer = _Writer(coords or {})
    writer.write(model, type(model), "", None, {dim: dim for dim in writer.coords})
    return xr.Dataset(writer.variables, writer.coords, {PARAMETERS: json.dumps(writer.parameters)})


def from_dataset(dataset: xr.Dataset, model_class: type[Model]) -> Model:
    """The model that :func:`to_dataset` was given. Other variables of the dataset are not read."""
    try:
        return _Reader(dataset).read(model_class, "", None)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        source = files.redact(dataset.encoding.get("source", "the dataset"))
        raise InputError(f"{source}: the model is damaged ({error}); fit it again") from error


def _path(parent: str, name: Any) -> str:
    return f"{parent}_{name}" if parent else str(name)


def _names(keys: list[Any]) -> list[str]:
    """Users' text cannot always be part of a variable's name; positions then stand in."""
    names = [str(key) for key in keys]
    distinct = len({name.casefold() for name in names}) == len(names)
    usable = distinct and all(re.fullmatch(r"\w{1,40}", name, re.ASCII) for name in names)
    return names if usable else [str(position) for position in range(len(keys))]


def _fields(owner: Any) -> list[tuple[str, Any, Label | None]]:
    plain, annotated = (typing.get_type_hints(owner, include_extras=x) for x in (False, True))
    names = (field.name for field in dataclasses.fields(owner) if field.init)
    return [(name, plain[name], _label(annotated[name])) for name in names]


def _label(hint: Any) -> Label | None:
    if isinstance(hint, Label):
        return hint
    return next(filter(None, map(_label, typing.get_args(hint))), None)


def _choices(hint: Any) -> list[Any]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return [h for h in (typing.get_args(hint) if is_union else [hint]) if h is not types.NoneType]


def _holds_arrays(hint: Any) -> bool:
    if hint in (np.ndarray, pd.DataFrame) or dataclasses.is_dataclass(hint):
        return True
    return any(map(_holds_arrays, typing.get_args(hint)))


def _item_hint(hint: Any, key: Any) -> Any:
    arguments = [argument for argument in typing.get_args(hint) if argument is not ...]
    fixed = typing.get_origin(hint) is tuple and len(arguments) > 1
    return arguments[key if fixed else -1]


def _adapter(hint: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(tuple[hint], config={"ser_json_inf_nan": "strings"})


class _Writer:
    def __init__(self, coords: Mapping[str, Any]) -> None:
        self.coords: dict[str, xr.Variable] = dict(xr.Dataset(coords=coords).variables)  # type: ignore[arg-type]
        self.variables: dict[str, xr.Variable] = {}
        self.parameters: dict[str, Any] = {}
        self._sizes = {dim: coordinate.size for dim, coordinate in self.coords.items()}

    def write(
        self, value: Any, hint: Any, path: str, label: Label | None, scope: _Scope, owner: str = ""
    ) -> None:
        choices = _choices(hint)
        if value is None:
            self.parameters[path] = None
        elif label is None and not _holds_arrays(hint):
            text = _adapter(hint).dump_json(
                (value,), fallback=lambda item: item.tolist(), warnings=False
            )
            self.parameters[path] = json.loads(text)[0]
        elif dataclasses.is_dataclass(value):
            if len(choices) > 1:
                self.parameters[path] = value.KIND  # type: ignore[union-attr]
            self._record(value, path, dict(scope))
        elif isinstance(value, pd.DataFrame):
            self._frame(value, path, label)
        elif typing.get_origin(choices[0]) in (list, tuple, dict) and _holds_arrays(hint):
            items = value if isinstance(value, dict) else dict(enumerate(value))
            self.parameters[path] = keys = list(items)
            for key, name in zip(keys, _names(keys), strict=True):
                item_hint = _item_hint(choices[0], key)
                self.write(items[key], item_hint, _path(path, name), label, scope, owner)
        elif label is None:
            raise TypeError(f"the array {path} must be declared with a Label")
        else:
            values = np.asarray(value)
            dims = [
                self._dim(dim, size, scope, owner, path)
                for dim, size in zip(label.dims, values.shape, strict=True)
            ]
            self._add(path, xr.Variable(dims, values, _attrs(label)))

    def _record(self, record: Any, path: str, scope: dict[str, str]) -> None:
        fields = _fields(type(record))
        for name, _, label in fields:
            if label and label.coordinate:
                values, [dim] = np.asarray(getattr(record, name)), label.dims
                if dim not in scope or not np.array_equal(self.coords[scope[dim]], values):
                    scope[dim] = stored = _path(path, dim)
                    self.coords[stored] = xr.Variable(stored, values, _attrs(label))
                    self._sizes[stored] = len(values)
                self.parameters[_path(path, name)] = scope[dim]
        for name, hint, label in fields:
            if not (label and label.coordinate):
                self.write(getattr(record, name), hint, _path(path, name), label, scope, path)

    def _frame(self, frame: pd.DataFrame, path: str, label: Label | None) -> None:
        self.parameters[path] = columns = list(frame.columns)
        for column, name in zip(columns, _names(columns), strict=True):
            described = f"{label.long_name}: {column}" if label else str(column)
            attrs = {"units": "1", "long_name": described}
            self._add(
                _path(path, name), xr.Variable(f"{path}_row", frame[column].to_numpy(), attrs)
            )

    def _dim(self, dim: str, size: int, scope: _Scope, owner: str, path: str) -> str:
        """The most widely shared name that is free, or has this length already."""
        names = (scope.get(dim), _path(owner, dim), _path(path, dim))
        return next(name for name in names if name and self._sizes.setdefault(name, size) == size)

    def _add(self, name: str, variable: xr.Variable) -> None:
        if name in self.variables or name in self.coords or len({*variable.dims}) < variable.ndim:
            raise TypeError(f"{name}: two arrays, or two of its dimensions, have one name")
        self.variables[name] = variable


def _attrs(label: Label) -> dict[str, str]:
    return {"units": label.units, "long_name": label.long_name}


class _Reader:
    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset
        self._parameters = json.loads(dataset.attrs[PARAMETERS])

    def read(self, hint: Any, path: str, label: Label | None) -> Any:
        stored, choices = self._parameters.get(path, ...), _choices(hint)
        if stored is None:
            return None
        if label is None and not _holds_arrays(hint):
            return _adapter(hint).validate_python((self._parameters[path],))[0]
        if len(choices) > 1:
            choices = [each for each in choices if getattr(each, "KIND", ...) == stored]
            if not choices:
                raise ValueError(f"{path} is of the unknown kind {stored!r}")
        hint, container = choices[0], typing.get_origin(choices[0])
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            fields = _fields(hint)
            return hint(**{n: self.read(h, _path(path, n), own) for n, h, own in fields})
        if hint is pd.DataFrame:
            columns = (self._values(_path(path, name)) for name in _names(stored))
            return pd.DataFrame(dict(zip(stored, columns, strict=True)))
        if container in (list, tuple, dict) and _holds_arrays(hint):
            items = {
                key: self.read(_item_hint(hint, key), _path(path, name), label)
                for key, name in zip(stored, _names(stored), strict=True)
            }
            return items if container is dict else container(items.values())
        values = self._values(stored if label and label.coordinate else path)
        return values if hint is np.ndarray else (container or hint)(values.tolist())

    def _values(self, name: str) -> np.ndarray:
        values = self._dataset[name].to_numpy()
        return values.astype(object).astype(str) if values.dtype.kind in "OT" else values
