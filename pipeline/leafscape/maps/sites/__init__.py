"""The layout of ``sites.zarr``: trait records joined to their covariates, ready for a model."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.io.stores import open_store, stamp
from leafscape.maps.pfts import PftScheme
from leafscape.maps.sites.kernels.screening import screen
from leafscape.maps.traits import ERROR_COLUMNS, Trait

_BY_RECORD = {
    "lat": ("float64", "degrees_north", "latitude"),
    "lon": ("float64", "degrees_east", "longitude"),
    "cell": ("int64", "1", "number shared by the records of one cell"),
    "cell_lat": ("float64", "degrees_north", "latitude of the cell's spatial field"),
    "cell_lon": ("float64", "degrees_east", "longitude of the cell's spatial field"),
    "paper_cell": ("int64", "1", "the table's own cell number (dists), or -1"),
    "pft": ("int16", "1", "position in the PFT scheme, from 0; -1 if unknown"),
    "species": ("int32", "1", "position in species_name; -1 if unnamed"),
    "calibration": ("int32", "1", "position in calibration_name; -1 if measured"),
    "source": ("int32", "1", "position in source_name"),
}


@dataclass(frozen=True)
class TraitRecords:
    """The records of one trait. Arrays have a row for each; see ``_BY_RECORD`` for the rest."""

    trait: Trait
    predictors: list[str]
    record: np.ndarray  # position in the store
    value: np.ndarray
    y: np.ndarray  # on the model's scale, as are error and bias
    error: np.ndarray
    bias: np.ndarray
    covariates: np.ndarray  # (record, predictor), in their own units
    lat: np.ndarray
    lon: np.ndarray
    cell: np.ndarray
    cell_lat: np.ndarray
    cell_lon: np.ndarray
    paper_cell: np.ndarray
    pft: np.ndarray
    species: np.ndarray
    calibration: np.ndarray
    source: np.ndarray

    def __len__(self) -> int:
        return len(self.record)

    def take(self, rows: np.ndarray) -> Self:
        """Keep these records, given by position or as a mask."""
        names = [field.name for field in fields(self)[2:]]
        return replace(self, **{name: getattr(self, name)[rows] for name in names})


class Sites:
    """A sites store, in memory."""

    def __init__(self, dataset: xr.Dataset) -> None:
        if "source" not in dataset:  # stores of format 1 do not say
            first = np.zeros(dataset.sizes["record"], np.int32)
            names = np.array(["the records"], dtype=object)
            dataset = dataset.assign(
                source=("record", first), source_name=("distinct_source", names)
            )
        self.dataset = dataset
        self.traits = {trait["name"]: Trait(**trait) for trait in dataset.attrs["traits"]}
        self.scheme = PftScheme.model_validate(dataset.attrs["scheme"])
        self.predictors: list[str] = list(dataset.attrs["predictors"])
        self.screened: bool = dataset.attrs["screened"]
        self.chosen: bool = dataset.attrs["chosen"]  # whether the job set its predictors
        self.cell_size: float = dataset.attrs["cell_size"]
        self.from_table: bool = dataset.attrs["site_values"] == "table"
        self.covariate_names: list[str] = list(dataset.attrs["covariates"])
        self.species_names: list[str] = dataset["species_name"].values.tolist()
        self.calibration_names: list[str] = dataset["calibration_name"].values.tolist()
        self.source_names: list[str] = dataset["source_name"].values.tolist()

    def of(
        self,
        trait: str,
        predictors: Sequence[str] | None = None,
        training: np.ndarray | None = None,
    ) -> TraitRecords:
        """The records that have a trait, with these predictors or else the store's.

        If the store's are to be screened, that is done on the ``training`` rows of those records.
        """
        rows = np.flatnonzero(np.isfinite(self.dataset[trait].values))
        value, covariates = self.dataset[trait].values[rows], self.dataset["covariate_value"].values
        y = self.traits[trait].to_model(value)
        if predictors is None and self.screened:
            seen = np.arange(len(rows)) if training is None else training
            predictors = [
                self.covariate_names[i] for i in screen(covariates[rows[seen]], y[seen])[0]
            ]
        predictors = list(self.predictors if predictors is None else predictors)
        columns = np.array([self.covariate_names.index(name) for name in predictors], int)
        error, bias = (
            np.nan_to_num(self.dataset[name].values[rows]) if name in self.dataset else 0 * y
            for name in (f"{trait}_error", f"{trait}_bias")
        )
        rest = {name: self.dataset[name].values[rows] for name in _BY_RECORD}
        covariates = covariates[rows[:, None], columns].astype(float)
        return TraitRecords(
            self.traits[trait], predictors, rows, value, y, error, bias, covariates, **rest
        )


def read_sites(url: str) -> Sites:
    """Read trait records with their covariates.

    Parameters
    ----------
    url : str or path
        A ``sites.zarr``, or the folder of its step or job.

    Returns
    -------
    Sites
        Its ``dataset`` is the store, and ``of(trait)`` gives one trait's records as arrays.
    """
    return Sites(open_store(url, "sites").load())


def sites_dataset(
    records: pd.DataFrame, covariates: np.ndarray, attrs: dict[str, Any]
) -> xr.Dataset:
    """Lay out records, whose ``species``, ``calibration`` and ``study`` are text, as a store."""
    variables: dict[str, Any] = {}
    records = records.assign(source=records["study"])
    for name in ("species", "calibration", "source"):
        codes, names = pd.factorize(records[name].where(records[name] != ""))
        variables[f"{name}_name"] = (
            f"distinct_{name}",
            np.array(names, dtype=object),
            {"long_name": name},
        )
        records = records.assign(**{name: codes})
    for name, (dtype, units, long_name) in _BY_RECORD.items():
        described = {"units": units, "long_name": long_name}
        variables[name] = ("record", records[name].to_numpy(dtype), described)
    for trait in (Trait(**declared) for declared in attrs["traits"]):
        scale = "1" if trait.is_log else trait.units
        columns = [
            (trait.name + end, scale, f"{text}, on the model's scale")
            for end, text in ERROR_COLUMNS.items()
        ]
        for name, units, long_name in [
            (trait.name, trait.units, trait.long_name or trait.name),
            *columns,
        ]:
            if name in records:
                described = {"units": units, "long_name": long_name}
                variables[name] = ("record", records[name].to_numpy(float), described)
    described = {"long_name": "covariates at the site, each in its own units"}
    variables["covariate_value"] = (("record", "covariate"), covariates, described)
    coords = {"covariate": np.array(attrs["covariates"], dtype=object)}
    return xr.Dataset(variables, coords, attrs | stamp("sites"))
