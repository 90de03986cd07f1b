"""Checks of values and sites against what the public records show for the same plants.

``expected.csv.gz`` holds a model of the public catalogue, which ``benchmarks/record_checks.py``
trains: the mean and SD of each trait's log for species, genera and PFTs, an offset for each
region, and the cells in which each species and genus is recorded.
"""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.geo.sphere import chord_to_km, unit_vectors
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
_NEAR_KM, _FAR_KM = 700, 3000
_SLIPS = {
    "latitude and longitude look swapped": lambda lat, lon: (lon, lat),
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
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and SD of each row's log value: by its species, or else genus, PFT or none."""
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
    return means[row] + np.where(region < 0, 0, means[region]), sds[row]


def _other_readings(y: np.ndarray, unit: str, trait: Trait) -> Iterator[tuple[str, np.ndarray]]:
    """The log values, had the numbers that were read in ``unit`` been in each usual unit."""

    def rule(name: str) -> tuple[float, float]:
        one, other = np.log(units.convert(np.array([1, np.e]), name, trait))
        return one, round(other - one)

    offset, sign = rule(unit if units.suits(unit, trait) else trait.units)
    for name in _USUAL_UNITS[trait.name]:
        if not np.allclose(other := rule(name), (offset, sign)):
            yield name, other[0] + other[1] * sign * (y - offset)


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
    rows = np.flatnonzero((values > 0) & np.isfinite(values))
    own = frame[["line", "species", "label", "study", "lat", "lon"]].iloc[rows]
    y = np.log(units.convert(values[rows], trait.units, usual))
    mean, sd = expected(own, trait.name, public_model() if model is None else model, paper_numbers)
    readings = dict(_other_readings(y, column["units"], usual))
    for study, members in own.groupby("study", observed=True).indices.items():
        plants = pd.DataFrame({"off": y[members] - mean[members], "sd": sd[members]})
        named = own["species"].iloc[members]
        # Each species counts once, however often it was measured.
        plants = plants.groupby(
            np.where(named == "", -1 - members, pd.factorize(named)[0])
        ).median()
        limit = 3 * plants["sd"].median() * np.sqrt(0.6 + 0.4 / len(plants))
        if abs(plants["off"].median()) > np.clip(limit, *np.log(_STUDY_FACTORS)):
            misfit = {
                u: np.median(np.abs(v - mean)[members] / sd[members]) for u, v in readings.items()
            }
            likely = min(misfit, key=misfit.__getitem__)
            heading, first = column["column"], own["line"].iloc[members[0]]
            where = f" ({study}, from line {first})" if len(members) < len(own) else ""
            advice = (
                f"They fit {likely}: if so, say it in the heading or with `units: {{{heading}: "
                f"{likely}}}`"
                if misfit[likely] < 2 and units.suits(column["units"], usual)
                else "Check the unit, and whether they are of leaves and per dry mass"
            )
            raise InputError(
                f"{source}, column {heading!r}{where}, read as {column['units']}: the median of "
                f"{trait.name} is then {np.exp(np.median(y[members])):.3g} {usual.units}, which is "
                f"implausible: public records of such plants lie around "
                f"{np.exp(np.median(mean[members])):.2g}. {advice}. If they are right, set "
                f"skip_checks=values."
            )
    found = {}
    for reason, wrong in _unlikely(y, mean, sd, readings).items():
        mask = np.zeros(len(frame), bool)
        mask[rows[wrong]] = True
        found[f"{trait.name} is far from the public records of such plants{reason}"] = mask
    return found


def _unlikely(
    y: np.ndarray, mean: np.ndarray, sd: np.ndarray, readings: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    off = np.abs(y - mean)
    sure = off > np.maximum(np.log(_VALUE_FACTOR), _VALUE_SDS * sd)
    found, unexplained, free = {}, sure.copy(), np.ones(len(y), bool)
    if sure.any():
        misfits = {unit: np.abs(other - mean) for unit, other in readings.items()}
        fits = {unit: misfit < 2.5 * sd for unit, misfit in misfits.items()}
        for unit in sorted(fits, key=lambda unit: -(sure & fits[unit]).sum()):
            wrong = unexplained & fits[unit]
            # Where a good share of the rows is surely in another unit, less is needed to convict.
            if wrong.sum() >= max(2, 0.03 * len(y)):
                wrong |= free & (off > 2 * sd) & (misfits[unit] < off)
            found[f", and fits {unit}"] = wrong
            unexplained &= ~wrong
            free &= ~wrong
    return found | {"": unexplained}


def _evidence(pairs: pd.DataFrame, model: pd.DataFrame) -> pd.DataFrame:
    """For each plant at a site, which slips would bring it from far away into its known range."""
    ranges = model["cells"].dropna()
    by_genus, by_species = map(ranges.index.get_indexer, name_keys(pairs["species"]))
    row = np.where(by_species < 0, by_genus, by_species)
    pairs, row = pairs[row >= 0], row[row >= 0]
    if not len(pairs):
        return pairs.assign(**dict.fromkeys(_SLIPS, False))
    texts = ranges.to_numpy()[row].tolist()
    counts = np.array([text.count(" ") + 1 for text in texts])
    starts = np.cumsum(counts) - counts
    north, east = np.divmod(np.array(" ".join(texts).split(), int), 360 // RANGE_DEGREES)
    recorded = unit_vectors((north + 0.5) * RANGE_DEGREES - 90, (east + 0.5) * RANGE_DEGREES - 180)

    def distances(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        here = np.repeat(unit_vectors(lat, lon), counts, axis=0)
        return chord_to_km(np.linalg.norm(here - recorded, axis=1))

    given = pairs["lat"].to_numpy(), pairs["lon"].to_numpy()
    foreign = np.minimum.reduceat(distances(*given), starts) > _FAR_KM
    found = {}
    for slip, undo in _SLIPS.items():
        lat, lon = undo(*given)
        away = distances(lat, lon)
        # A plant that is recorded on several continents may well grow on one more.
        local = np.add.reduceat(away < _FAR_KM, starts, dtype=int) > 0.6 * counts
        near = np.minimum.reduceat(away, starts) < _NEAR_KM
        found[slip] = foreign & local & near & (np.abs(lat) <= 90)
    return pairs.assign(**found)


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
        for source, own in pairs.groupby("source", observed=True):
            wrong = own[own[slip]]
            if own[slip].mean() >= 0.5 and wrong["species"].nunique() > 1:
                first = wrong.iloc[0]
                raise InputError(
                    "{}: {}. At line {}, {} is at latitude {:g}, longitude {:g}, but its public "
                    "records lie near latitude {:g}, longitude {:g}; the same holds for {:.0%} of "
                    "the plants that have such records. Mend the coordinates or their headings. If "
                    "they are right, set skip_checks=sites.".format(
                        *(source, slip, first["line"], first["species"][:60]),
                        *(first["lat"], first["lon"], *undo(first["lat"], first["lon"])),
                        own[slip].mean(),
                    )
                )
        share = pairs.groupby(place, observed=True)[slip].mean()
        mask = pd.MultiIndex.from_frame(records[place]).isin(share.index[share > 0.6])
        records = ledger.drop(records, mask, f"{slip}, by where these plants are recorded")
    return records
