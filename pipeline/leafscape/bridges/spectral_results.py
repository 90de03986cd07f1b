"""Read what the spectra steps wrote: a library's columns, predictions and out-of-fold pairs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.io.cells import as_text
from leafscape.io.documents import read_json
from leafscape.io.stores import find_store, open_store
from leafscape.io.tables import Table, read_result

_PREDICTIONS = "predictions.csv"
_COLUMNS: dict[str, type] = {"sample": str, "trait": str, "outlier": bool}
_COLUMNS |= dict.fromkeys(("predicted", "observed", "t2_ratio"), float)
_FINGERPRINT_DECIMALS = 9


@dataclass(frozen=True)
class Scans:
    """All but the spectra of a library. The table's lines are its rows, from 1."""

    table: Table
    labels: np.ndarray
    replicate_set: np.ndarray


@dataclass(frozen=True)
class Evidence:
    """One trait's calibration samples, in the units of its column.

    ``pairs`` has ``observed``, out-of-fold ``predicted``, ``group`` and ``fingerprint``, by label.
    """

    pairs: pd.DataFrame
    level: str | None  # the column whose groups were held out


def read_scans(url: str) -> Scans:
    """Read a library, given its store or the folder of its step."""
    if find_store(url, "spectra") is None and files.is_folder(url):
        url = (read_json(files.join(url, "spectra_location.json")) or {"url": url})["url"]
    store = open_store(url, "spectra")
    variables = {store[name].attrs["long_name"]: store[name] for name in store.attrs["columns"]}
    columns = {
        name: variable.values if variable.dtype == float else variable.values.astype(object)
        for name, variable in variables.items()
    }
    units = {name: variable.attrs["units"] for name, variable in variables.items()}
    table = Table(store.attrs["source"], columns, np.arange(store.sizes["sample"]) + 1, "", units)
    return Scans(table, store["sample"].values.astype(object), store["replicate_set"].values)


def read_evidence(url: str) -> dict[str, Evidence]:
    """Read a model's evidence, by the heading of the calibrated column."""
    store = open_store(url, "model")
    summary = read_json(files.join(files.parent_of(store.encoding["source"]), "summary.json"))
    levels = {entry["trait"]: entry["level"] for entry in summary or []}
    evidence = {}
    for position, heading in enumerate(store["trait"].values.tolist()):
        own = store[["observed", "predicted", "group", "t2_ratio"]].isel(trait=position)
        pairs = _fingerprinted(own.to_dataframe().rename_axis(None)).dropna(subset="observed")
        evidence[heading] = Evidence(pairs, levels.get(heading))
    return evidence


def read_predictions(url: str, scans: Scans) -> dict[str, pd.DataFrame]:
    """Read a step's predictions for this library, by heading, each with a row for every scan."""
    is_folder = files.is_folder(url)
    folder, name = (url, _PREDICTIONS) if is_folder else (files.parent_of(url), files.name_of(url))
    if is_folder and (store := find_store(url, "model")):
        folder = files.parent_of(store)
    try:
        rows = read_result(folder, name, usecols=list(_COLUMNS), dtype=_COLUMNS)
    except (FileNotFoundError, ValueError) as error:
        raise InputError(
            f"{files.redact(url)}: need the folder of a calibration or prediction step, with its "
            f"{_PREDICTIONS} as it was written"
        ) from error
    by_heading = {
        str(heading): _fingerprinted(own).reset_index(drop=True)
        for heading, own in rows.groupby("trait", sort=False)
    }
    labels = list(map(as_text, scans.labels))
    if any(own["sample"].tolist() != labels for own in by_heading.values()):
        raise InputError(
            f"{files.redact(url)}: these are not the predictions for {scans.table.source}, whose "
            f"samples differ; give the library that they were made for"
        )
    return by_heading


def _fingerprinted(rows: pd.DataFrame) -> pd.DataFrame:
    """A spectrum's distance in the final model tells it from all others, whatever its label."""
    return rows.assign(fingerprint=rows["t2_ratio"].round(_FINGERPRINT_DECIMALS))
