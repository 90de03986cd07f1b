"""The data frames in R's data files (``.RData``, ``.rda`` and ``.rds``)."""

from typing import Any

import numpy as np
import pandas as pd
from rdata.conversion import DEFAULT_CLASS_MAP, convert
from rdata.parser import DEFAULT_ALTREP_MAP, RObjectType
from rdata.parser._xdr import ParserXDR

_CHAR, _LATIN_1 = RObjectType.CHAR.value, 1 << 14


class _Parser(ParserXDR):
    """Reads a column of text as one array. rdata's object for each cell takes 20 times as long."""

    def parse_R_object(self, *arguments: Any, **keywords: Any) -> Any:
        found = super().parse_R_object(*arguments, **keywords)
        if found.info.type is RObjectType.STR and isinstance(found.value, np.ndarray):
            found.info.type = RObjectType.INT  # the converter passes these arrays on as they are
        return found

    def _parse_vector_value(self, *arguments: Any) -> Any:
        start, read = self.file.tell(), self.file.read
        length = self.parse_int()
        if length < 3 or read(4)[3] != _CHAR:
            self.file.seek(start)
            return super()._parse_vector_value(*arguments)
        self.file.seek(start + 4)
        texts: list[str | None] = []
        sizes: dict[bytes, int] = {}
        seen: dict[bytes, str] = {}
        for _ in range(length):
            if (size := sizes.get(head := read(8))) is None:
                if head[3] != _CHAR:
                    raise ValueError("a column of text is damaged")
                size = sizes[head] = int.from_bytes(head[4:], "big", signed=True)
            if size < 0:
                texts.append(None)
                continue
            if (text := seen.get(written := read(size))) is None:
                text = seen[written] = _decoded(written, int.from_bytes(head[:4], "big"))
            texts.append(text)
        return np.array(texts, dtype=object)


class _Classes(dict[Any, Any]):
    """Builds a tibble as the data frame that it also is, and leaves other classes as they are."""

    def get(self, name: Any, default: Any = None) -> Any:
        return self._build

    @staticmethod
    def _build(value: Any, attributes: Any) -> Any:
        if "factor" in attributes["class"]:
            levels = np.array([*attributes["levels"], None], dtype=object)
            return levels[np.ma.filled(value, 0) - 1]
        if "data.frame" in attributes["class"] and isinstance(value, dict):
            flat = {
                name: _quiet(each) for name, each in value.items() if getattr(each, "ndim", 0) == 1
            }
            return DEFAULT_CLASS_MAP["data.frame"](flat, attributes)
        return value


def _quiet(column: Any) -> Any:
    """R's NA is a signalling NaN, of which NumPy warns in every sum."""
    is_float = isinstance(column, np.ndarray) and column.dtype.kind == "f"
    return np.where(np.isnan(column), np.nan, column) if is_float else column


def _decoded(written: bytes, flags: int) -> str:
    try:
        return written.decode("latin-1" if flags & _LATIN_1 else "utf-8")
    except UnicodeError:  # saved on Windows, with no mark
        return written.decode("cp1252", "replace")


def data_frames(content: bytes) -> dict[str, pd.DataFrame]:
    """The data frames in an unpacked file, by name."""
    body = memoryview(content)[content.index(b"X\n") + 2 :]
    parser = _Parser(body, expand_altrep=True, altrep_constructor_dict=DEFAULT_ALTREP_MAP)
    found = convert(parser.parse_all(), constructor_dict=_Classes(), default_encoding="utf-8")
    named = found if isinstance(found, dict) else {"data": found}
    return {str(name): each for name, each in named.items() if isinstance(each, pd.DataFrame)}
