"""Parameter files as named arrays, rewritten with nothing changed but the numbers asked for."""

import json
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import netCDF4
import numpy as np

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.rasters import NETCDF_LOCK

Edit = tuple[int, int, str]
# FATES reads the whole entry of a parameter into a buffer of this many characters.
_FATES_BUFFER = 4096


class Declared(NamedTuple):
    """What a file says of one of its variables."""

    dims: tuple[str, ...] = ()
    units: str = ""
    real: bool = True


class Container(Protocol):
    """A parameter file in one of the formats that land models read."""

    def __contains__(self, name: str) -> bool: ...

    def array(self, name: str) -> np.ndarray:
        """Return a copy of a variable: numbers as floats, or names as text."""

    def patched(self, arrays: Mapping[str, np.ndarray]) -> bytes:
        """Return the file with these variables' values replaced."""


def spelled(number: float) -> str:
    """Return a number as text that every reader takes for a real."""
    return np.format_float_positional(number, trim="0")


def differs(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return, for each element in storage order, whether it is to be rewritten."""
    return (np.isfinite(new) & (old != new)).ravel()


class TextFile:
    """Text that goes back to the same bytes, line ends and encoding included."""

    def __init__(self, content: bytes, source: str) -> None:
        self.source = source
        self.encoding = files.encoding_of(content)
        self.text = content.decode(self.encoding)

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """Return the file with each (start, stop) span replaced."""
        text = self.text
        for start, stop, replacement in sorted(edits, reverse=True):
            text = text[:start] + replacement + text[stop:]
        return text.encode(self.encoding)


def _number_edits(text: str, span: tuple[int, int], old: np.ndarray, new: np.ndarray) -> list[Edit]:
    """The edits that turn one list of numbers, written out in ``span``, into another."""
    tokens = re.compile(r"[^\s,\[\]]+").finditer(text, *span)
    places = zip(tokens, differs(old, new), new.ravel(), strict=True)
    return [(*token.span(), spelled(value)) for token, changed, value in places if changed]


class JsonFile(TextFile):
    """FATES parameters from API 43 on."""

    def __init__(self, content: bytes, source: str) -> None:
        super().__init__(content, source)
        self.parameters = json.loads(self.text.removeprefix("\ufeff")).get("parameters", {})

    def __contains__(self, name: str) -> bool:
        return name in self.parameters

    def declared(self, name: str) -> Declared:
        """Return a variable's dimensions, units and type."""
        entry = self.parameters[name]
        return Declared(
            tuple(entry["dims"]),
            entry.get("units", ""),
            not entry["dtype"].startswith(("string", "int")),
        )

    def array(self, name: str) -> np.ndarray:
        """Return a copy of a variable."""
        entry = self.parameters[name]
        return np.array(entry["data"], dtype=str if entry["dtype"] == "string" else float)

    def patched(self, arrays: Mapping[str, np.ndarray]) -> bytes:
        """Return the file with these variables' values replaced."""
        edits = []
        for name, new in arrays.items():
            entry = self._value_span(name, 0, len(self.text))
            own = _number_edits(self.text, self._value_span("data", *entry), self.array(name), new)
            growth = sum(len(text) - (stop - start) for start, stop, text in own)
            if growth > 0 and entry[1] - entry[0] + growth >= _FATES_BUFFER:
                raise InputError(
                    f"{self.source}: the entry of {name} would pass the {_FATES_BUFFER} characters "
                    "that FATES reads. Put its numbers on fewer lines, with less indentation."
                )
            edits += own
        return self.edited(edits)

    def _value_span(self, key: str, start: int, stop: int) -> tuple[int, int]:
        found = list(re.compile(rf'"{key}"\s*:\s*').finditer(self.text, start, stop))
        if len(found) != 1:
            raise InputError(f"{self.source}: need the key '{key}' once, found {len(found)} times")
        return found[0].end(), json.JSONDecoder().raw_decode(self.text, found[0].end())[1]


class CdlFile(TextFile):
    """netCDF as text, the form in which FATES kept its parameters up to API 43."""

    def __init__(self, content: bytes, source: str) -> None:
        super().__init__(content, source)
        # Blanking keeps every position, and stops comments and names from passing for syntax.
        self.code = re.sub(r'"(?:[^"\\]|\\.)*"|//.*', lambda m: " " * len(m[0]), self.text)
        header = self.code.partition("data:")[0]
        self.sizes = {name: int(size) for name, size in re.findall(r"\b(\w+) = (\d+) ?;", header)}
        declared = re.findall(r"\b(char|double|float|int)\s+(\w+)\s*\(([\w\s,]+)\)", header)
        self.types = {name: (kind, re.findall(r"\w+", dims)) for kind, name, dims in declared}
        assigned = re.compile(r"\b(\w+)\s*=([^;=]*);").finditer(self.code, len(header))
        self.spans = {found[1]: found.span(2) for found in assigned}

    def __contains__(self, name: str) -> bool:
        return name in self.types and name in self.spans

    def declared(self, name: str) -> Declared:
        """Return a variable's dimensions, units and type."""
        kind, dims = self.types[name]
        units = re.search(rf'\b{name}:units = "([^"]*)"', self.text)
        return Declared(tuple(dims), units[1] if units else "", kind in ("double", "float"))

    def array(self, name: str) -> np.ndarray:
        """Return a copy of a variable."""
        kind, dims = self.types[name]
        span = slice(*self.spans[name])
        if kind == "char":
            return np.array(re.findall(r'"([^"]*)"', self.text[span]), dtype=str)
        numbers = [token.strip().replace("_", "nan") for token in self.code[span].split(",")]
        return np.array(numbers, dtype=float).reshape([self.sizes[dim] for dim in dims])

    def patched(self, arrays: Mapping[str, np.ndarray]) -> bytes:
        """Return the file with these variables' values replaced."""
        return self.edited(
            edit
            for name, new in arrays.items()
            for edit in _number_edits(self.code, self.spans[name], self.array(name), new)
        )


class NetcdfFile:
    """Parameters of CTSM or ELM, or of FATES up to API 43."""

    def __init__(self, content: bytes, source: str) -> None:
        self.content = content
        # From memory, and in full: read from disk, a truncated classic file gives zeros.
        with NETCDF_LOCK, netCDF4.Dataset("parameters.nc", memory=content + bytes(3)) as dataset:
            dataset.set_auto_mask(False)
            dataset.set_auto_chartostring(False)
            if any(variable.size > 10 * len(content) for variable in dataset.variables.values()):
                raise InputError(f"{source}: its variables are far too large for parameters")
            self.arrays = {name: variable[...] for name, variable in dataset.variables.items()}
            self.declarations = {
                name: Declared(
                    variable.dimensions,
                    str(getattr(variable, "units", "")),
                    np.asarray(self.arrays[name]).dtype.kind == "f",
                )
                for name, variable in dataset.variables.items()
            }

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def declared(self, name: str) -> Declared:
        """Return a variable's dimensions, units and type."""
        return self.declarations[name]

    def array(self, name: str) -> np.ndarray:
        """Return a copy of a variable."""
        values = np.asarray(self.arrays[name])
        if values.dtype.kind == "S":
            return np.array([b"".join(row).decode() for row in np.atleast_2d(values)], dtype=str)
        return values.astype(str if values.dtype.kind in "OU" else float)

    def patched(self, arrays: Mapping[str, np.ndarray]) -> bytes:
        """Return the file with these variables' values replaced."""
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "parameters.nc")
            copy.write_bytes(self.content)
            with NETCDF_LOCK, netCDF4.Dataset(copy, "r+") as dataset:
                dataset.set_auto_mask(False)
                for name, new in arrays.items():
                    dataset[name][...] = np.where(np.isfinite(new), new, self.arrays[name])
            return copy.read_bytes()
