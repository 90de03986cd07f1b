"""Units of leaf traits as people write them, and exact conversions between them."""

import functools
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from leafscape.maps.traits import Trait

GAP_CODES = (-999, -9999)
_PREFIXES = {"": 1, "k": 1e3, "d": 1e-1, "c": 1e-2, "m": 1e-3, "u": 1e-6, "n": 1e-9}
_RATIOS = {
    "%": 1e-2,
    "percent": 1e-2,
    "pct": 1e-2,
    "perc": 1e-2,
    "g /100g": 1e-2,
    "g /100 g": 1e-2,
    "ppm": 1e-6,
}
_RATIOS |= dict.fromkeys(("‰", "permil", "/mil", "/mille", "1e-3"), 1e-3)
PER_AREA = ("leaf_n", "leaf_p")
_GRAMS_PER_MOLE = {"leaf_n": 14.007, "leaf_p": 30.974, "vcmax25": 44.01}
_QUALIFIERS = re.compile(
    r"(?<=g)(dw|dm|n|p)\b|\b(dw|dm|n|p|co2|dry|mass|weight|wt|matter|leaf|of)\b"
)
_RUN_TOGETHER = re.compile(r"^([kmu]?g)([cm]?m ?-?2|k?g)\b")  # LMA_gm2, N_mgg
_TERM = re.compile(r"(/)?([kdcmun]??)(mol|g|m|s)(?![a-z]) ?(-?\d)?")


class UnitError(ValueError):
    """A unit that cannot be read, or that measures something else than the trait."""


class _Unit(NamedTuple):
    factor: float
    mass: int
    length: int
    time: int = 0


@functools.lru_cache(1 << 10)
def _tidy(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold()
    text = text.translate(str.maketrans("\N{MINUS SIGN}\N{EN DASH}μ_.·*", "--u    ", "^{}()[]"))
    return " ".join(re.sub(r"\s*(/|\bper\b)\s*", " /", _QUALIFIERS.sub(" ", text)).split())


def _parse(text: str, grams_per_mole: float | None) -> _Unit | None:
    tidy = _tidy(text)
    if tidy in _RATIOS or tidy in ("1", "fraction"):
        return _Unit(_RATIOS.get(tidy, 1), 0, 0)
    tidy = _RUN_TOGETHER.sub(r"\1 \2", tidy)
    terms = _TERM.findall(tidy)
    if not terms or _TERM.sub("", tidy).strip():
        return None
    if not re.search(r"[/-]", tidy):
        terms[1:] = [("/", *term[1:]) for term in terms[1:]]  # a heading such as sla_cm2_g
    factor, powers = 1.0, {"g": 0, "m": 0, "s": 0}
    for slash, prefix, base, written in terms:
        power = int(written or 1) * (-1 if slash else 1)
        if (size := grams_per_mole if base == "mol" else 1) is None:
            return None
        factor *= (_PREFIXES[prefix] * size) ** power
        powers["g" if base == "mol" else base] += power
    return _Unit(factor, *powers.values())


def is_unit(text: str, trait: Trait) -> bool:
    """Whether this text reads as a unit, even one that does not suit the trait."""
    found = _parse(text, 1)
    # The s of a heading such as SLA_s is no second.
    is_known = found is not None and (not found.time or bool(found.length))
    return is_known or _tidy(text) == _tidy(trait.units) != ""


def convert(values: np.ndarray, units: str, trait: Trait) -> np.ndarray:
    """Put values in the trait's units. Mass per area and area per mass convert to each other."""
    if _tidy(units) == _tidy(trait.units):
        return values
    given, wanted = (_parse(text, _GRAMS_PER_MOLE.get(trait.name)) for text in (units, trait.units))
    if given and wanted:
        # Rounding keeps a factor such as 0.1 from carrying the error of its prefixes' powers.
        if given[1:] == wanted[1:]:
            return values * float(f"{given.factor / wanted.factor:.12g}")
        if (-given.mass, -given.length, -given.time) == wanted[1:]:
            with np.errstate(divide="ignore"):
                return float(f"{1 / (given.factor * wanted.factor):.12g}") / values
    raise UnitError(f"{units!r} cannot be converted to {trait.units!r}, the units of {trait.name}")


def suits(units: str, trait: Trait) -> bool:
    """Whether values in these units can be converted to the trait's."""
    try:
        convert(np.ones(1), units, trait)
    except UnitError:
        return False
    return True


def per_area(trait: Trait) -> Trait | None:
    """Leaf N or P in grams per square metre; None for any other trait."""
    return trait.model_copy(update={"units": "g m-2"}) if trait.name in PER_AREA else None


def impossible(values: np.ndarray, trait: Trait) -> np.ndarray:
    """Which values no plant has, or the trait's distribution cannot take."""
    low, high = trait.limits or (-np.inf, np.inf)
    outside = (values < low) | (values > high) | (trait.is_log & (values <= 0))
    return outside | np.isinf(values) | np.isin(values, GAP_CODES)


def impossible_reason(trait: Trait) -> str:
    """Why such values are left out."""
    if trait.limits:
        return f"{trait.name} is outside {trait.limits[0]:g} to {trait.limits[1]:g} {trait.units}"
    if trait.is_log:
        return f"{trait.name} is not above zero, as a log-normal trait must be"
    return f"{trait.name} is -999 or -9999, a code for a gap"


def require_plausible(values: np.ndarray, trait: Trait) -> None:
    """Refuse a column, already converted, that must have been in another unit."""
    known = values[np.isfinite(values) & ~np.isin(values, GAP_CODES)]
    if trait.is_log and not trait.limits and len(known) and (known < 0).mean() > 0.1:
        raise UnitError(
            f"{(known < 0).mean():.0%} of its values are negative. If they are logs, undo that; "
            f"if {trait.name} is signed, declare it with `distribution: normal`"
        )
    usable = known[known > 0] if trait.is_log else known
    if trait.typical and len(usable):
        median, (low, high) = float(np.median(usable)), trait.typical
        if not low <= median <= high:
            raise UnitError(
                f"the median of {trait.name} is then {median:.3g} {trait.units}, which is "
                f"implausible: leaves lie around {low:g} to {high:g}. If the unit is right, widen "
                f"`declared_traits: {{{trait.name}: {{typical: [LOW, HIGH]}}}}`"
            )
