"""Checks of values and sites against what the public records show for the same plants.

``expected.csv.gz`` holds a model of the public catalogue, which ``benchmarks/record_checks.py``
trains: the mean and SD of each trait's log for species, genera and PFTs, an offset for each
region, and the cells in which each species and genus is recorded.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.geo.sphere import chord_to_km, km_to_chord, unit_vectors
from leafscape.maps import units
from leafscape.maps.pfts import PAPER_SCHEME
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.life_forms import life_form_named, name_keys
from leafscape.maps.traits import BUILT_IN_TRAITS, Trait

MODEL = Path(__file__).with_name("expected.csv.gz")
REGION_DEGREES, RANGE_DEGREES = 10, 5
_USUAL_UNITS = {
    "sla": ("m2/kg", "cm2/g", "cm2/mg", "m2/g", "mm2/g", "g/m2", "mg/cm2", "kg/m2", "g/cm2"),
    "leaf_n": ("mg/g", "percent", "g/g", "ppm"),
    "leaf_p": ("mg/g", "percent", "g/g", "ppm"),
    "vcmax25": ("umol/m2/s", "mol/m2/s"),
}
# Shade, soil and protocol shift a whole study by up to threefold; no usual unit by less than ten.
_STUDY_FACTORS, _VALUE_FACTOR, _VALUE_SDS = (3, 5), 5, 4.5
_FAR_KM, _NEARER = 3000, 5
_SWAPPED = "latitude and longitude look swapped"
_SLIPS = {
    _SWAPPED: lambda lat, lon: (lon, lat),
    "the latitude's sign looks wrong": lambda lat, lon: (-lat, lon),
    "the longitude's sign looks wrong": lambda lat, lon: (lat, -lon),
    "the signs of both coordinates look wrong": lambda lat, lon: (-lat, -lon),
}


@functools.cache
def public_model() -> pd.DataFrame:
    """The model, by ``genus epithet``, genus, ``PFT N``, ``region N`` and ``all``."""
    model = pd.read_csv(MODEL, index_col="name", keep_default_na=False, na_values="")
    return model.set_axis(model.index.astype(object))  # Arrow's text is converted in every look-up


def cell_number(lat: np.ndarray, lon: np.ndarray, degrees: int) -> np.ndarray:
    """Cells counted eastwards and then northwards; -1 with no place."""
    number = (lat + 90) // degrees * (360 // degrees) + (lon + 180) % 360 // degrees
    return np.nan_to_num(number, nan=-1).astype(int)


def _paper_pft(label: str, numbers_count: bool) -> int:
    found = PAPER_SCHEME.find(label) if numbers_count or not label[-1:].isdigit() else None
    return PAPER_SCHEME.classify(life_form_named(label))[1] if found is None else found


def expected(
    frame: pd.DataFrame, trait: str, model: pd.DataFrame, paper_numbers: bool = True
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's mean log (by species, or else genus, PFT or none), region's offset, and SD."""
    means, sds = (model[f"{trait}_{moment}"].to_numpy() for moment in ("mean", "sd"))

    def rows_of(names: Any) -> np.ndarray:
        found = model.index.get_indexer(pd.Index(names, object))
        return np.where(np.isnan(means[found]), -1, found)

    (label, labels), (species, names) = map(pd.factorize, (frame["label"], frame["species"]))
    pfts = [f"PFT {_paper_pft(text, paper_numbers) + 1}" for text in labels.tolist()]
    row = np.full(len(frame), rows_of(["all"])[0])
    for level in (rows_of(pfts)[label], *(rows_of(keys)[species] for keys in name_keys(names))):
        row = np.where(level < 0, row, level)
    place = frame["lat"].to_numpy(), frame["lon"].to_numpy()
    cell, cells = pd.factorize(cell_number(*place, REGION_DEGREES))
    region = rows_of([f"region {number}" for number in cells])[cell]
    return means[row], np.where(region < 0, 0, means[region]), sds[row]


def _misfits(y: np.ndarray, mean: np.ndarray, unit: str, trait: Trait) -> dict[str, np.ndarray]:
    """How far each log value would be from its mean, had it been in another unit than ``unit``."""

    def rule(name: str) -> tuple[float, float]:
        one, other = np.log(units.convert(np.exp([0, 1]), name, trait))
        return one, round(other - one)

    offset, sign = rule(unit if units.suits(unit, trait) else trait.units)
    others = {name: rule(name) for name in _USUAL_UNITS[trait.name]}
    return {
        name: np.abs(other[0] + other[1] * sign * (y - offset) - mean)
        for name, other in others.items()
        if not np.allclose(other, (offset, sign))
    }


def check_values(
    frame: pd.DataFrame,
    trait: Trait,
    column: Mapping[str, str],
    source: str,
    paper_numbers: bool = True,
    model: pd.DataFrame | None = None,
) -> dict[str, np.ndarray]:
    """Refuse a study in the wrong unit, and give the rows with unlikely values, by reason.

    ``frame`` has ``line``, ``species``, ``label``, ``study``, ``lat``, ``lon`` and the trait, and
    ``column`` the heading and unit that were read. A trait that the public records lack, or whose
    ``typical`` range was declared, is not checked.
    """
    usual = BUILT_IN_TRAITS.get(trait.name)
    if not usual or trait.typical != usual.typical or not units.suits(trait.units, usual):
        return {}
    values = frame[trait.name].to_numpy()
    found: dict[str, np.ndarray] = {}
    rows = np.flatnonzero((values > 0) & np.isfinite(values))
    own = frame[["line", "species", "label", "study", "lat", "lon"]].iloc[rows]
    model = public_model() if model is None else model
    known = expected(own, trait.name, model, paper_numbers)
    logs = np.log(units.convert(values[rows], trait.units, usual))
    plants = np.where(own["species"] == "", -1 - rows, pd.factorize(own["species"])[0])
    for study, members in own.groupby("study", observed=True).indices.items():
        y, (mean, region, sd) = logs[members], (each[members] for each in known)
        misfits = functools.partial(_misfits, y, mean + region, column["units"], usual)
        if _is_shifted(y - mean, region, sd, plants[members]):
            likely, misfit = min(misfits().items(), key=lambda item: np.median(item[1]))
            heading, first = column["column"], own["line"].iloc[members[0]]
            advice = "Check the unit, and that they are of leaves and per dry mass"
            if np.median(misfit / sd) < 2 and units.suits(column["units"], usual):
                advice = f"They fit {likely}: if so, say it in the heading or with "
                advice += f"`units: {{{heading}: {likely}}}`"
            where = f" ({study}, from line {first})" if len(members) < len(own) else ""
            raise InputError(
                f"{source}, column {heading!r}{where}, read as {column['units']}: the median of "
                f"{trait.name} is then {np.exp(np.median(y)):.3g} {usual.units}, which is "
                f"implausible: public records of such plants lie around "
                f"{np.exp(np.median(mean + region)):.2g}. {advice}. If they are right, set "
                f"skip_checks=values."
            )
        for unit, wrong in _unlikely(y - mean - region, sd, misfits):
            reason = f"{trait.name} is far from the public records of such plants"
            reason += f", and fits {unit}" if unit else ""
            found.setdefault(reason, np.zeros(len(frame), bool))[rows[members[wrong]]] = True
    return found


def _is_shifted(off: np.ndarray, region: np.ndarray, sd: np.ndarray, plants: np.ndarray) -> bool:
    """Whether a study as a whole lies too far from what is expected. Each species counts once."""
    rows = pd.DataFrame({"anywhere": off, "here": off - region, "sd": sd})
    by_plant = rows.groupby(plants).median()
    anywhere, here, spread = by_plant.median()
    limit = np.clip(3 * spread * np.sqrt(0.6 + 0.4 / len(by_plant)), *np.log(_STUDY_FACTORS))
    # The region may excuse a study, but not convict it: deserts have tender annuals too.
    return bool(abs(here) > limit and abs(anywhere) > np.log(_STUDY_FACTORS[0]))


def _unlikely(
    residual: np.ndarray, sd: np.ndarray, misfits: Callable[[], dict[str, np.ndarray]]
) -> Iterator[tuple[str, np.ndarray]]:
    """The values that lie too far out: those that one other unit explains, and the rest."""
    # What three quarters of a study's values share is its own level, and no error.
    level = np.clip(0, *np.quantile(residual, [0.25, 0.75]))
    off = np.minimum(np.abs(residual), np.abs(residual - level))
    if not (sure := off > np.maximum(np.log(_VALUE_FACTOR), _VALUE_SDS * sd)).any():
        return
    unit, misfit = min(misfits().items(), key=lambda item: np.median(item[1][sure]))
    explained = sure & (misfit < 2.5 * sd)
    # Where a good share of the rows is surely in another unit, less is needed to convict.
    if explained.sum() >= max(2, 0.02 * len(off)):
        explained |= (off > np.log(_STUDY_FACTORS[0])) & (misfit < off / 1.5)
    yield from ((unit, explained), ("", sure & ~explained))


def _evidence(pairs: pd.DataFrame, model: pd.DataFrame) -> pd.DataFrame:
    """Add whether each plant at a site is ``foreign`` there, and which slips would explain it."""
    ranges = model["cells"].dropna()
    by_genus, by_species = map(ranges.index.get_indexer, name_keys(pairs["species"]))
    taxon = np.where(by_species < 0, by_genus, by_species)
    # Whole degrees are fine enough, and bound the work however many sites there are.
    pairs = pairs.assign(taxon=taxon, y=pairs["lat"].round(), x=pairs["lon"].round())[taxon >= 0]
    cases = pairs[["taxon", "y", "x"]].drop_duplicates()
    given = cases["y"].to_numpy(), cases["x"].to_numpy()
    readings = [given, *(undo(*given) for undo in _SLIPS.values())]
    points = np.stack([unit_vectors(*reading) for reading in readings])
    nearest, near_share = np.empty((2, *points.shape[:2]))
    north, east = np.divmod(np.arange(64_800 // RANGE_DEGREES**2), 360 // RANGE_DEGREES)
    centres = unit_vectors((north + 0.5) * RANGE_DEGREES - 90, (east + 0.5) * RANGE_DEGREES - 180)
    cells, far = ranges.tolist(), 1 - km_to_chord(_FAR_KM) ** 2 / 2
    for row, members in cases.groupby("taxon").indices.items():
        cosines = points[:, members] @ centres[[*map(int, cells[row].split())]].T
        nearest[:, members], near_share[:, members] = cosines.max(2), (cosines > far).mean(2)
    km = chord_to_km(np.sqrt(np.maximum(2 - 2 * nearest, 0)))
    found = {"foreign": km[0] > _FAR_KM}
    for n, slip in enumerate(_SLIPS, start=1):
        # A plant that is recorded on several continents may well grow on one more.
        possible = np.abs(given[1]) <= 90 if slip == _SWAPPED else near_share[n] > 0.6
        found[slip] = found["foreign"] & (km[n] < km[0] / _NEARER) & possible
    return pairs.merge(cases.assign(**found), "left", ["taxon", "y", "x"])


def _place(lat: float, lon: float) -> str:
    return f"latitude {lat:g}, longitude {lon:g}"


def check_sites(
    records: pd.DataFrame, among: np.ndarray, ledger: Ledger, model: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Refuse a source, or leave out its sites, whose plants grow where a slip in typing points."""
    place = ["source", "lat", "lon"]
    located = records.loc[among & records["lat"].notna(), [*place, "species", "line"]]
    pairs = located.drop_duplicates([*place, "species"])
    pairs = _evidence(pairs, public_model() if model is None else model)
    for slip, undo in _SLIPS.items():
        if not pairs[slip].any():
            continue
        # One weed may have crossed to the same latitude of another continent, but hardly several.
        enough = 1 if slip == _SWAPPED else 2
        for source, own in pairs.groupby("source", observed=True):
            wrong = own[own[slip]]
            needed = 0.3 if own["foreign"].mean() > 0.75 else 0.5
            if own[slip].mean() >= needed and wrong["species"].nunique() > enough:
                first = wrong.iloc[0]
                given = first["lat"], first["lon"]
                raise InputError(
                    f"{source}: {slip}. At line {first['line']}, {first['species']:.60} is at "
                    f"{_place(*given)}, but its public records lie near {_place(*undo(*given))}; "
                    f"the same holds for {own[slip].mean():.0%} of the plants that have such "
                    f"records. Mend the coordinates or their headings. If they are right, set "
                    f"skip_checks=sites."
                )
        votes = pairs.groupby(place, observed=True)[slip].agg(["mean", "sum"])
        wrong_sites = votes.index[(votes["mean"] > 0.6) & (votes["sum"] >= enough)]
        mask = pd.MultiIndex.from_frame(records[place]).isin(wrong_sites)
        records = ledger.drop(records, mask, f"{slip}, by where these plants are recorded")
    return records
