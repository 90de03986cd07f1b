"""What is done to records from any source: merging, finding copies, and averaging."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.geo.raster_grid import Raster
from leafscape.io import public
from leafscape.io.cells import key
from leafscape.maps.pfts import UNKNOWN
from leafscape.maps.records.ledger import COPY, Ledger
from leafscape.maps.records.life_forms import name_keys
from leafscape.maps.records.record_tables import RecordTable
from leafscape.maps.traits import ERROR_COLUMNS, Trait

NO_COORDINATES = "no coordinates"
_SWAP_SAMPLE, _SWAP_KM = 2_000, 100
# In degrees. Compilations give one site coordinates that differ by more than their rounding.
_SLACK_BY_PUBLIC_SOURCES, _MOST_SLACK = np.array([0, 0.1, 0.25]), 0.5
_OF_THE_ORIGINAL = ["species", "lat", "lon", "pft", "study", "position"]


def merge(tables: Sequence[RecordTable]) -> pd.DataFrame:
    """Put the sources' records in one frame, with ``source``, and one spelling for each species."""
    texts = ("species", "label", "form", "study", "calibration")
    records = pd.concat(
        [table.frame.drop(columns=list(texts)) for table in tables], ignore_index=True
    )
    sources = pd.Categorical([table.source for table in tables])
    records["paper_cell"] = records.get("paper_cell", pd.Series(-1, records.index)).fillna(-1)
    records["source"] = sources.repeat([len(table.frame) for table in tables])
    for name in texts:
        spellings = {"": ""}
        codes: list[np.ndarray] = []
        distinct: list[str] = []
        for table in tables:
            own_codes, own = pd.factorize(table.frame[name])
            codes.append(own_codes + len(distinct))
            distinct += [
                spellings.setdefault(key(t) if name == "species" else t, t) for t in own.tolist()
            ]
        records[name] = pd.Categorical(distinct).take(np.concatenate(codes))
    return records


def require_distinct(sources: Sequence[Any], setting: str) -> None:
    """Refuse a source that is listed twice, whose records would count double."""
    if len({each if isinstance(each, str) else id(each) for each in sources}) < len(sources):
        raise InputError(f"{setting}: the same source is listed twice")


def is_public(records: pd.DataFrame) -> np.ndarray:
    """Which of the merged records are of the catalogue."""
    source = records["source"].cat
    return np.asarray(source.categories.str.startswith(public.PREFIX))[source.codes]


def require_unswapped(records: pd.DataFrame, land: Raster) -> None:
    """Refuse a source whose sites lie at sea, but on land once their coordinates change places."""
    among = records["lat"].notna() & ~is_public(records)
    located = records.loc[among, ["source", "line", "lat", "lon"]]
    for source, rows in located.groupby("source", observed=True):
        sites = rows.drop_duplicates(["lat", "lon"])
        sites = sites.iloc[:: -(-len(sites) // _SWAP_SAMPLE)]
        lat, lon = sites["lat"].to_numpy(), sites["lon"].to_numpy()
        if (np.abs(lon) > 90).any():
            continue
        as_given, swapped = (land.nearest(*at, _SWAP_KM)[0] >= 0 for at in ((lat, lon), (lon, lat)))
        if swapped.mean() >= 0.9 and as_given.mean() <= 0.75 * swapped.mean():
            first = sites.iloc[as_given.argmin()]
            raise InputError(
                f"{source}: latitude and longitude look swapped. {(~as_given).sum():,} of "
                f"{len(sites):,} sites are far from land (line {first['line']}: latitude "
                f"{first['lat']:g}, longitude {first['lon']:g}), but {swapped.mean():.0%} are on "
                f"land the other way round. Exchange the two headings. If they are right, set "
                f"skip_checks=sites."
            )


def _rounding(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """How far each site may lie from its coordinates, by the number of their decimals."""
    slack = np.zeros(len(lat))
    for decimals in range(4, -1, -1):
        is_round = np.maximum(abs(lat - lat.round(decimals)), abs(lon - lon.round(decimals))) < 1e-9
        slack[is_round] = min(10.0**-decimals, _MOST_SLACK)
    return slack


def _originals(entries: pd.DataFrame, own_names: np.ndarray, names: np.ndarray) -> np.ndarray:
    """For each entry, the nearest at its site that has its name in an earlier study, or -1."""
    from scipy.spatial import cKDTree

    lat, lon, rank, compiled = (entries[n].to_numpy() for n in ("lat", "lon", "rank", "public"))
    later, earlier = np.flatnonzero(own_names != ""), np.flatnonzero(names != "")
    codes = pd.factorize(np.concatenate([own_names, names]))[0].reshape(2, -1)
    trees = [
        cKDTree(np.column_stack([lat[rows], lon[rows], code[rows]]))
        for rows, code in zip((later, earlier), codes, strict=True)
    ]
    pairs = trees[0].sparse_distance_matrix(trees[1], _MOST_SLACK, np.inf, "ndarray")
    pairs = pairs[rank[later[pairs["i"]]] > rank[earlier[pairs["j"]]]]
    copy, original, distance = later[pairs["i"]], earlier[pairs["j"]], pairs["v"]
    rounding = _rounding(lat, lon)
    slack = _SLACK_BY_PUBLIC_SOURCES[compiled[copy].astype(int) + compiled[original]]
    slack = np.maximum.reduce([slack, rounding[copy], rounding[original]]) + 1e-6
    # A study that has the very site has copied that one, and not its neighbours too.
    link = original * (rank.max() + 1) + rank[copy]
    slack[np.isin(link, link[distance < 1e-6])] = 1e-6
    order = np.lexsort((rank[original], distance))
    order = order[(distance <= slack)[order]]
    copies, first = np.unique(copy[order], return_index=True)
    found = np.full(len(entries), -1)
    found[copies] = original[order[first]]
    return found


def merge_copies(
    records: pd.DataFrame, traits: Sequence[Trait], ledger: Ledger, leave_out: bool = False
) -> tuple[pd.DataFrame, int]:
    """Make one record of a species that several studies have at one site; count such copies.

    Compilations hold means and round coordinates, so values are not compared. A copy takes the
    place, name and PFT of the first study's record, for :func:`average` to join them, or else is
    left out. Users' studies come before public ones.
    """
    if records["study"].nunique() < 2:
        return records, 0
    rows = np.flatnonzero(~_is_predicted(records, traits) & records["lat"].notna().to_numpy())
    keys = ["source", "study", "species", "lat", "lon", "pft"]
    entry = records.iloc[rows].groupby(keys, sort=False, observed=True).ngroup().to_numpy()
    first = rows[np.unique(entry, return_index=True)[1]]
    entries = records[keys].iloc[first].assign(public=is_public(records)[first])
    order = entries.groupby(["source", "study"], sort=False, observed=True).ngroup()
    entries["rank"] = order + len(entries) * entries["public"]
    genus, binomial = name_keys(entries["species"])
    # A code or a bare genus is the same plant only in the same words.
    written = np.array([*map(key, entries["species"].tolist())], dtype=object)
    names = np.where(binomial == "", written, binomial)
    original = _originals(entries, names, names)
    is_copy = original >= 0
    original = np.where(is_copy, original, np.arange(len(entries)))
    while (original != original[original]).any():
        original = original[original]
    bare = np.where(entries["public"] & (written == genus) & ~is_copy, genus, "")
    unnamed_copy = _originals(entries, bare, genus) >= 0

    pft = entries["pft"].to_numpy(copy=True)
    told = (pft[original] == UNKNOWN) & (pft != UNKNOWN)
    pft[original[told]] = pft[told]
    giver, copied, dropped = np.arange(len(records)), *np.zeros((2, len(records)), bool)
    giver[rows], copied[rows] = (
        np.where(is_copy[entry], first[original[entry]], rows),
        is_copy[entry],
    )
    dropped[rows] = unnamed_copy[entry] | (is_copy[entry] & leave_out)
    records = records.copy()
    records.loc[rows, "pft"] = pft[entry]
    for name in records.columns.intersection(_OF_THE_ORIGINAL):
        records[name] = records[name].array.take(giver)
    for source, count in records["source"][copied & ~dropped].value_counts().items():
        ledger.set_aside(str(source), count, COPY)
    records = ledger.drop(records, dropped, "a copy of another source's record")
    return records, int((is_copy | unnamed_copy).sum())


def _is_predicted(records: pd.DataFrame, traits: Sequence[Trait]) -> np.ndarray:
    errors = [c for t in traits for end in ERROR_COLUMNS if (c := t.name + end) in records]
    has_errors = (records[errors].fillna(0) != 0).any(axis=1)
    return (has_errors | (records["calibration"] != "")).to_numpy()


def average(
    records: pd.DataFrame, traits: Sequence[Trait], also_by: Sequence[str] = ()
) -> pd.DataFrame:
    """Take arithmetic means by species, site and PFT, in order of first appearance.

    Predicted records are averaged only with those of their own calibration: their independent
    errors shrink, and those that they share do not. Records with no species name stay apart.
    ``rows`` counts the rows behind each mean, and other columns are those of the first.
    """
    keys = records[["species", "pft", "calibration", *also_by]].assign(
        lat=records["lat"].round(6),
        lon=records["lon"].round(6),
        unnamed=np.where(records["species"] == "", np.arange(len(records)), -1),
        predicted=_is_predicted(records, traits),
    )
    group = keys.groupby(list(keys), sort=False, dropna=False, observed=True).ngroup().to_numpy()
    means = records.iloc[np.unique(group, return_index=True)[1]].reset_index(drop=True)
    means["rows"] = np.bincount(group)
    for trait in traits:
        known = records[trait.name].notna().to_numpy()
        count = np.bincount(group, known)
        count[count == 0] = np.nan
        for ending in ("", *ERROR_COLUMNS):
            column, power = trait.name + ending, 2 if ending == "_error" else 1
            if column in records:
                total = np.bincount(group, records[column].where(known).fillna(0) ** power)
                means[column] = total ** (1 / power) / count
    return means
