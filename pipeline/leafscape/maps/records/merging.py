"""What is done to records from any source: merging, checking their places, and averaging."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.geo.raster_grid import Raster
from leafscape.io.cells import key
from leafscape.maps.records.record_tables import RecordTable
from leafscape.maps.traits import ERROR_COLUMNS, Trait

NO_COORDINATES = "no coordinates"
_SWAP_SAMPLE, _SWAP_KM = 2_000, 100


def merge(tables: Sequence[RecordTable]) -> pd.DataFrame:
    """Put the sources' records in one frame, with ``source``, and one spelling for each species."""
    texts = ("species", "label", "calibration")
    records = pd.concat(
        [table.frame.drop(columns=list(texts)) for table in tables], ignore_index=True
    )
    sources = pd.Categorical([table.source for table in tables])
    records["source"] = sources.repeat([len(table.frame) for table in tables])
    for name in texts:
        spellings = {"": ""}
        codes: list[np.ndarray] = []
        distinct: list[str] = []
        for table in tables:
            own_codes, own = pd.factorize(table.frame[name])
            codes.append(own_codes + len(distinct))
            distinct += [spellings.setdefault(key(t) if name == "species" else t, t) for t in own]
        records[name] = pd.Categorical(distinct).take(np.concatenate(codes))
    return records


def require_distinct(urls: Sequence[str], setting: str) -> None:
    """Refuse a source that is listed twice, whose records would count double."""
    if len(set(urls)) < len(urls):
        raise InputError(f"{setting}: the same source is listed twice")


def require_unswapped(records: pd.DataFrame, land: Raster) -> None:
    """Refuse a source whose sites lie at sea, but on land once their coordinates change places."""
    located = records.loc[records["lat"].notna(), ["source", "line", "lat", "lon"]]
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
                f"land the other way round. Exchange the two headings."
            )


def average(
    records: pd.DataFrame, traits: Sequence[Trait], also_by: Sequence[str] = ()
) -> pd.DataFrame:
    """Take arithmetic means by species, site and PFT, in order of first appearance.

    Predicted records are averaged only with those of their own calibration: their independent
    errors shrink, and those that they share do not. Records with no species name stay apart.
    ``rows`` counts the rows behind each mean, and other columns are those of the first.
    """
    errors = [c for t in traits for end in ERROR_COLUMNS if (c := t.name + end) in records]
    keys = records[["species", "pft", "calibration", *also_by]].assign(
        lat=records["lat"].round(6),
        lon=records["lon"].round(6),
        unnamed=np.where(records["species"] == "", np.arange(len(records)), -1),
        predicted=(records[errors].fillna(0) != 0).any(axis=1),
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
