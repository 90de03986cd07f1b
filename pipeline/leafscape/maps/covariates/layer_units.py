"""The units in which gridded files state climate and soil, and conversions between them."""

import re

_YEAR_SECONDS = 365 * 86400
_PERIODS = {"s": _YEAR_SECONDS, "h": 365 * 24, "d": 365, "month": 12, "year": 1}
_DEPTHS = {"mm": 1, "kg m-2": 1, "cm": 10, "m": 1000, "in": 25.4}
# By spelling: the kind of quantity, and the factor and offset that lead to its usual unit.
_UNITS: dict[str, tuple[str, float, float]] = {
    "c": ("temperature", 1, 0),
    "k": ("temperature", 1, -273.15),
    "f": ("temperature", 5 / 9, -32 * 5 / 9),
    **{depth: ("length", size, 0) for depth, size in (_DEPTHS | {"km": 1e6, "ft": 304.8}).items()},
    **{
        f"{depth} {period}-1": ("precipitation", size * count, 0)
        for depth, size in _DEPTHS.items()
        for period, count in _PERIODS.items()
    },
    "w m-2": ("radiation", 1, 0),
    **{
        f"{energy} m-2 {period}-1": ("radiation", joules * count / _YEAR_SECONDS, 0)
        for energy, joules in {"j": 1, "kj": 1e3, "mj": 1e6, "kwh": 3.6e6}.items()
        for period, count in _PERIODS.items()
    },
    **dict.fromkeys(("percent", "g 100g-1"), ("share", 1, 0)),
    **dict.fromkeys(("fraction", "kg kg-1", "g g-1"), ("share", 100, 0)),
    **dict.fromkeys(("g kg-1", "mg g-1"), ("share", 0.1, 0)),
    "dg kg-1": ("share", 0.01, 0),
    "cg kg-1": ("share", 0.001, 0),
    "g cm-3": ("density", 1, 0),
    "kg dm-3": ("density", 1, 0),
    "cg cm-3": ("density", 0.01, 0),
    "kg m-3": ("density", 0.001, 0),
}
_SYNONYMS = {
    r"deg(rees?)? ?(?=[ckf])|°": "",
    r"celsius|centigrade": "c",
    r"kelvins?": "k",
    r"fahrenheit": "f",
    r"\bsec(ond)?s?\b": "s",
    r"\b(hours?|hr)\b": "h",
    r"\bdays?\b": "d",
    r"\b(months?|mon)\b": "month",
    r"\b(years?|yr|a|y)\b": "year",
    r"\bmet(er|re)s?\b": "m",
    r"\binch(es)?\b": "in",
    r"%|percentage": "percent",
    r" per ": "/",
    r"\*\*|\^": "",
}


def _parsed(units: str) -> tuple[str, float, float] | None:
    text = units.lower().replace("_", " ").replace(".", " ").strip()
    for pattern, plain in _SYNONYMS.items():
        text = re.sub(pattern, plain, text)
    text = re.sub(r"\s*/\s*(\d*[a-z]+)(\d?)", lambda part: f" {part[1]}-{part[2] or 1}", text)
    return _UNITS.get(" ".join(text.split()))


def is_rate(units: str) -> bool:
    """Whether these are units of precipitation or radiation over time."""
    return (_parsed(units) or ("",))[0] in ("precipitation", "radiation")


def has_dimension(units: str) -> bool:
    """Whether these are known to be the units of something else than a count, index or share."""
    return (_parsed(units) or ("share",))[0] != "share"


def conversion(given: str, wanted: str) -> tuple[float, float] | None:
    """The factor and offset from one unit to another, or None if they measure different things.

    Units that are not known here are taken as they are. A depth of precipitation is a year's.
    """
    old, new = _parsed(given), _parsed(wanted)
    if old is None or new is None:
        return 1, 0
    if old[0] != new[0] and (old[0], new[0]) != ("length", "precipitation"):
        return None
    return old[1] / new[1], (old[2] - new[2]) / new[1]
