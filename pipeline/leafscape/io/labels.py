"""Matching the names in a table of labels to files, as people type them."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator

from leafscape.errors import InputError

FILE_COLUMNS = ("file", "filename", "image", "spectrum_file", "path")
"""Headings of a column that names files."""
_ENDING = re.compile(
    r"\s*\.(jpe?g?|png|tiff?|bmp|webp|gif|txt|csv|tsv|xy|dat|tps|chc|nef|mom|json|roi"
    r"|asd|sed|sig|jdx|dx|jcm|jcamp|spc|dpt)$",
    re.IGNORECASE,
)
_WHOLE_NUMBER = re.compile(r"^0*(\d+)(?:[.,]0)?$")


def plain_name(name: str, fold: bool = True) -> str:
    """A name without what differs between a folder and a typed list: case, and kinds of slash."""
    text = unicodedata.normalize("NFC", name).replace("\\", "/").strip()
    return (text.casefold() if fold else text).replace(".zip/", "/").removeprefix("./")


def without_ending(name: str) -> str:
    """A file's name without an ending that leafscape knows."""
    return _ENDING.sub("", name)


def plain_number(text: str) -> str:
    """A whole number in one spelling, since spreadsheets turn 007 into 7 or 7.0."""
    return _WHOLE_NUMBER.sub(r"\1", text)


def _tails(path: str) -> Iterator[str]:
    """a/b/c, then b/c, then c."""
    while path:
        yield path
        path = path.partition("/")[2]


class NameIndex:
    """The names in one column of the table ``source``. Each distinct name is an entry.

    ``rows`` has the table's rows of each entry. Letter case is ignored unless ``fold`` is false.
    """

    def __init__(self, names: Iterable[str], source: str, fold: bool = True) -> None:
        self._source, self._fold = source, fold
        self.rows: dict[str, list[int]] = {}
        for row, name in enumerate(names):
            if name:
                self.rows.setdefault(plain_name(name, fold), []).append(row)
        # Entries by the looser names that they also answer to: less of the path, or no ending.
        self._loose: dict[str, set[str]] = {}
        for entry in self.rows:
            for tail in _tails(without_ending(entry)):
                self._loose.setdefault(tail, set()).add(entry)
        numbered = [entry for entry in self.rows if _WHOLE_NUMBER.match(entry)]
        self._numbered = {plain_number(entry): entry for entry in numbered}
        if len(self._numbered) < len(numbered):  # the table tells 01 from 1, so zeros matter
            self._numbered = {}

    def entry_for(self, path: str) -> str | None:
        """The entry that names this file or sample, by as much of its path as they share."""
        plain = plain_name(path, self._fold)
        if exact := next((tail for tail in _tails(plain) if tail in self.rows), None):
            return exact
        stem = without_ending(plain)
        for tail in _tails(stem):
            entries = self._loose.get(tail, set())
            if tail != stem:  # a shared ending is no match if the folders before it differ
                entries = {entry for entry in entries if without_ending(entry) == tail}
            if len(entries) > 1:
                raise self._ambiguous(path, sorted(entries)[:3])
            if entries:
                return next(iter(entries))
        return self._numbered.get(plain_number(stem.rpartition("/")[2]))

    def entries_for(self, paths: Iterable[str]) -> dict[str, str | None]:
        """The entry of each path. It is an error if one entry fits files in two folders."""
        entries = {path: self.entry_for(path) for path in dict.fromkeys(paths)}
        owners: dict[str, str] = {}
        for path, entry in entries.items():
            if entry and os.path.dirname(owners.setdefault(entry, path)) != os.path.dirname(path):
                raise self._ambiguous(entry, [owners[entry], path])
        return entries

    def _ambiguous(self, name: str, meanings: list[str]) -> InputError:
        return InputError(
            f"{self._source}: {name} could be {' or '.join(meanings)}; name files by their paths "
            f"within the library"
        )
