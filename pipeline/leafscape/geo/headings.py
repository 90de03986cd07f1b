"""The names under which tables and gridded files give latitude and longitude."""

_ENDINGS = ("", "site", "dd", "deg", "degrees", "decimal", "decimal degrees", "wgs84", "dms")
_STARTS = ("decimal", "site", "plot", "gps")
STEMS = {"lat": ("lat", "latitude"), "lon": ("lon", "longitude", "long", "lng")}


def _headings(axis: str, hemisphere: str) -> tuple[str, ...]:
    plain, endings = STEMS[axis][:2], (*_ENDINGS, hemisphere, f"deg {hemisphere}")
    after = [f"{stem} {ending}".strip() for ending in endings for stem in STEMS[axis]]
    before = [f"{start} {stem}" for start in _STARTS for stem in STEMS[axis]]
    return tuple(dict.fromkeys([*plain, f"decimal {plain[1]}", *after, *before]))


LATITUDE, LONGITUDE = _headings("lat", "n"), _headings("lon", "e")
"""Headings of a table's columns, the plainest first."""
GRID_LATITUDE = (*STEMS["lat"], "latixy", "lsmlat", "nav_lat", "xlat", "y")
GRID_LONGITUDE = (*STEMS["lon"], "longxy", "lsmlon", "nav_lon", "xlong", "x")
"""Variables of a gridded file; ``y`` and ``x`` are the last resort."""
