"""JULES's Fortran namelists."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import f90nml
import numpy as np

from leafscape.errors import InputError
from leafscape.maps.export.containers import Edit, TextFile, differs, spelled

PARAMETER_GROUP, TYPES_GROUP = "jules_pftparm", "jules_surface_types"
_HUGE_ARRAY = re.compile(r"\d{5,}\s*\*|\([^()=\n]*\d{5,}")
_ASSIGNMENT = re.compile(r"\b([a-z]\w*)\s*(?:\(\s*(\d*)[^()]*\))?\s*=", re.IGNORECASE)


class Namelists(TextFile):
    """A file of namelists, whose arrays are those of ``jules_pftparm``."""

    def __init__(self, content: bytes, source: str) -> None:
        super().__init__(content, source)
        # Blanking keeps every position, and stops comments and strings from passing for syntax.
        blanked = r"""'[^'\n]*'|"[^"\n]*"|![^\r\n]*"""
        self.code = re.sub(blanked, lambda found: " " * len(found[0]), self.text)
        if _HUGE_ARRAY.search(self.code):
            raise InputError(f"{source}: an array has 10,000 or more values")
        # f90nml prints its parser's state, and warns of values that it drops, on some bad input.
        warnings.filterwarnings("error", module="f90nml")
        with contextlib.redirect_stdout(io.StringIO()):
            self.groups = f90nml.reads(_plain_lines(self.text))

    def group(self, name: str) -> Mapping[str, Any]:
        """Return the members of a namelist that the file must have once."""
        found = self.groups.get(name)
        if not isinstance(found, f90nml.Namelist):
            raise InputError(f"{self.source}: need one namelist that opens with &{name}")
        return found

    def __contains__(self, name: str) -> bool:
        return name in self.group(PARAMETER_GROUP)

    def array(self, name: str) -> np.ndarray:
        """Return a copy of a member of ``jules_pftparm``."""
        values = np.atleast_1d(np.array(self.group(PARAMETER_GROUP)[name], dtype=float))
        first = self.groups[PARAMETER_GROUP].start_index.get(name, [1])[0] or 1
        if first != 1 or np.isnan(values).any():
            raise InputError(f"{self.source}: {name} lacks a value for some PFT")
        return values

    def patched(self, arrays: Mapping[str, np.ndarray]) -> bytes:
        """Return the file with these members' values replaced."""
        content = self.edited(self._edits(arrays))
        expected = {**self.group(PARAMETER_GROUP)}
        written = Namelists(content, self.source)
        for name, new in arrays.items():
            wanted = np.where(np.isfinite(new), new, self.array(name)).tolist()
            expected[name] = wanted if isinstance(expected[name], list) else wanted[0]
        if {**written.group(PARAMETER_GROUP)} != expected:
            raise InputError(
                f"{self.source}: cannot rewrite {', '.join(arrays)} safely. "
                "Give each as one plain list of numbers."
            )
        return content

    def _edits(self, arrays: Mapping[str, np.ndarray]) -> Iterator[Edit]:
        body = re.search(rf"[&$]{PARAMETER_GROUP}\b([^/&$]*)", self.code, re.IGNORECASE)
        start, stop = body.span(1) if body else (0, 0)
        assignments = list(_ASSIGNMENT.finditer(self.code, start, stop))
        ends = [*(found.start() for found in assignments[1:]), stop]
        for found, end in zip(assignments, ends, strict=False):
            if (name := found[1].lower()) not in arrays:
                continue
            old, index = self.array(name), int(found[2] or 1) - 1
            changed = differs(old, arrays[name])
            new = np.where(changed, arrays[name], old)
            for token in re.compile(r"(?:(\d+)\*)?[^\s,]+").finditer(self.code, found.end(), end):
                covered = slice(index, index := index + int(token[1] or 1))
                if changed[covered].any():
                    yield (*token.span(), ",".join(map(spelled, new[covered])))


def _plain_lines(text: str) -> str:
    """Text as f90nml needs it: no byte-order mark, and every line ended by a newline."""
    return "\n".join([*text.removeprefix("\ufeff").splitlines(), ""])


class BlankNamelist:
    """Stands in when the user gives no file, so that only the new entries are written."""

    def __init__(self, pfts: int) -> None:
        self.pfts = pfts

    def __contains__(self, name: str) -> bool:
        return True

    def array(self, name: str) -> np.ndarray:
        """Return a value for each PFT, all unknown."""
        return np.full(self.pfts, np.nan)

    def patched(self, arrays: Mapping[str, np.ndarray]) -> bytes:
        """Return the entries; by index where some PFTs keep the user's own values."""
        lines = [f"&{PARAMETER_GROUP}"]
        for name, values in arrays.items():
            known = np.flatnonzero(np.isfinite(values))
            if len(known) == self.pfts:
                lines.append(f"{name}={','.join(map(spelled, values))},")
            else:
                lines += [f"{name}({index + 1})={spelled(values[index])}," for index in known]
        return "\n".join([*lines, "/", ""]).encode()


def pft_order(namelists: Namelists) -> list[str]:
    """Return the PFTs that ``jules_surface_types`` names, in order; ``pft_N`` for unnamed ones."""
    members = dict(namelists.group(TYPES_GROUP))
    count = members.pop("npft", None)
    if not isinstance(count, int) or not 0 < count < 1000:
        raise InputError(f"{namelists.source}: {TYPES_GROUP} needs npft, the number of PFTs")
    named: dict[int, str] = {}
    for name, index in members.items():
        if name not in ("nnvg", "ncpft") and type(index) is int and 1 <= index <= count:
            if index in named:
                raise InputError(f"{namelists.source}: {named[index]} and {name} are both {index}")
            named[index] = name
    if not named:
        raise InputError(
            f"{namelists.source} names none of its {count} PFTs. Give their order, as in "
            "--set pft_order=brd_leaf,ndl_leaf,c3_grass,c4_grass,shrub"
        )
    return [named.get(index, f"pft_{index}") for index in range(1, count + 1)]
