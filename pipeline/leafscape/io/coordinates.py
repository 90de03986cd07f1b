"""Latitudes and longitudes as field sheets give them: decimal, or in minutes and hemispheres."""

import re

import numpy as np

from leafscape.errors import InputError
from leafscape.geo.headings import STEMS
from leafscape.io import cells
from leafscape.io.tables import Table

_HEMISPHERES = {"lat": ("north", "south"), "lon": ("east", "west")}
_NUMBER = r"\d+(?:[.,]\d+)?"
_MARKS = "°º˚'\"\N{PRIME}\N{DOUBLE PRIME}\N{RIGHT SINGLE QUOTATION MARK}\N{ACUTE ACCENT}”:\\s"
_ANGLE = re.compile(
    rf"([NSEW]?)\s*([+-]?)({_NUMBER})(?:[{_MARKS}d]+({_NUMBER}))?(?:[{_MARKS}]+({_NUMBER}))?"
    rf"[{_MARKS}]*([NSEW]?)",
    re.I,
)


def reversed_column(table: Table, axis: str) -> str | None:
    """A column such as ``Longitude (°W)``, whose numbers count south or west."""
    fitting = (name for name in table.columns if name.lower().startswith(STEMS[axis]))
    return next((name for name in fitting if _counts_backwards(name, axis)), None)


def read_degrees(table: Table, column: str, axis: str) -> tuple[np.ndarray, list[str]]:
    """Degrees north (``axis`` is ``lat``) or east (``lon``), and the columns that gave them.

    Minutes, seconds and the hemisphere may be in the cells, or in columns of their own.
    """
    try:
        degrees, side = table.numbers(column), np.zeros(len(table))
    except InputError:
        degrees, side = _written_angles(table, column, axis)
    used = [column]
    # Beside a decimal or a lat_max, a lat_min is a minimum.
    if not np.nan_to_num(degrees % 1).any() and not _beside(table, axis, "max"):
        for parts, endings in ((60, ("min", "minutes")), (3600, ("sec", "seconds"))):
            if name := _beside(table, axis, *endings):
                values = np.nan_to_num(table.numbers(name))
                _refuse(table, name, (values < 0) | (values > 60), "need a number from 0 to 60")
                degrees = degrees + np.copysign(values / parts, degrees)
                used.append(name)
    if name := _hemisphere_column(table, axis):
        side = np.where(side, side, [_side(text, axis) for text in table.text(name)])
        used.append(name)
    _refuse(table, column, (side > 0) & (degrees < 0), "its sign and its hemisphere disagree")
    if _counts_backwards(f"{column} {table.units.get(column, '')}", axis):
        cause = f"a negative number of degrees {_HEMISPHERES[axis][1]}; if the sign already says "
        _refuse(table, column, (side == 0) & (degrees < 0), f"{cause}so, name the column {axis}")
        side = np.where(side, side, -1)
    return np.where(side < 0, -np.abs(degrees), degrees), used


def _counts_backwards(heading: str, axis: str) -> bool:
    word = _HEMISPHERES[axis][1]
    words = " ".join(re.findall("[a-z]+", heading.lower()))
    return bool(re.fullmatch(rf"\w+ ((decimal|degrees?|deg|dd) )*({word}|{word[0]})", words))


def _beside(table: Table, axis: str, *endings: str) -> str | None:
    return table.find(*(f"{stem} {ending}" for stem in STEMS[axis] for ending in endings))


def _side(text: str, axis: str) -> int:
    """1 for north or east, -1 for south or west, and 0 for any other text."""
    first, second = (text.lower() in (word, word[0]) for word in _HEMISPHERES[axis])
    return first - second


def _hemisphere_column(table: Table, axis: str) -> str | None:
    first, second = _HEMISPHERES[axis]
    pairs = (first[0] + second[0], second[0] + first[0], first + second)
    own = _beside(table, axis, "hemisphere", "hem", "direction", "dir", "ref", *pairs)
    for name in filter(None, (own, table.find(*pairs), table.find("hemisphere"))):
        texts = table.text(name)
        known = np.array([_side(text, axis) != 0 for text in texts], bool)
        if known.any():
            _refuse(table, name, ~known & (texts != ""), f"need {first} or {second}")
            return name
    return None


def _written_angles(table: Table, column: str, axis: str) -> tuple[np.ndarray, np.ndarray]:
    """Signed degrees from such text as 45°30'15"N, and the side that a letter gives."""
    texts = table.text(column)
    plain = np.array([cells.is_number(t) or t.casefold() in cells.MISSING for t in texts], bool)
    degrees, side = np.full(len(table), np.nan), np.zeros(len(table))
    degrees[plain] = table.take(plain).numbers(column)
    for row in np.flatnonzero(~plain):
        degrees[row], side[row] = _angle(texts[row], axis)
    wanted = "/".join(word[0].upper() for word in _HEMISPHERES[axis])
    cause = f"need decimal degrees, or degrees, minutes and seconds with a sign or {wanted}"
    _refuse(table, column, ~plain & np.isnan(degrees), cause)
    return degrees, side


def _angle(text: str, axis: str) -> tuple[float, int]:
    if not (found := _ANGLE.fullmatch(text.replace("\N{MINUS SIGN}", "-"))):
        return np.nan, 0
    before, sign, *written, after = found.groups()
    parts = [float(part.replace(",", ".")) for part in written if part]
    side = _side(before + after, axis)
    if (before + after and not side) or any(p % 1 for p in parts[:-1]) or max([0, *parts[1:]]) > 60:
        return np.nan, 0
    degrees = sum(part / 60**place for place, part in enumerate(parts))
    return -degrees if sign == "-" else degrees, side


def _refuse(table: Table, column: str, wrong: np.ndarray, cause: str) -> None:
    if wrong.any():
        row = wrong.argmax()
        place = f"{table.source}, line {table.lines[row]}, column {column!r}"
        raise InputError(f"{place}: {table.text(column)[row][:40]!r}: {cause}")
