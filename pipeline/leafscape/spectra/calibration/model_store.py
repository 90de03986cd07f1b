"""model.zarr: calibrated models as plain arrays, with the evidence for their intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from leafscape.errors import InputError
from leafscape.io import files, stores
from leafscape.spectra.calibration.interface import Predictor
from leafscape.spectra.library.kernels.novelty import Screen
from leafscape.stats.pca import Components

KIND = "model"
STORE = "model.zarr"
_ARRAY, _TEXT = "__array__", "__text__"
_SAME_SPECTRUM = 1e-6


@dataclass(frozen=True)
class TraitModel:
    """All that predicting one trait needs. It reads ``quantity`` at ``wavelengths``."""

    trait: str
    model: str
    quantity: str
    wavelengths: np.ndarray
    predictor: Predictor
    screen: Screen
    widths: np.ndarray  # see ``intervals.fit_widths``
    scores: dict[str, float]
    typical: np.ndarray  # the mean spectrum; see ``read_on_grid``

    @property
    def half_width(self) -> float:
        """Half the width of the interval in the middle of the calibration's range."""
        return float(np.median(self.widths[1]))


@dataclass(frozen=True)
class Roster:
    """The trait and T2 of each sample that a model was fitted to, whatever its label."""

    observed: np.ndarray
    t2_ratio: np.ndarray

    def holds(self, observed: np.ndarray, t2_ratio: np.ndarray) -> np.ndarray:
        """Mark the samples that have the trait and spectrum of one on the roster."""
        known = np.isfinite(self.observed)
        roster = np.sort(self.observed[known] + 1j * self.t2_ratio[known])
        wanted = observed + 1j * t2_ratio * (1 - _SAME_SPECTRUM)
        nearest = roster[np.searchsorted(roster, wanted).clip(max=len(roster) - 1)]
        close = np.abs(nearest.imag - t2_ratio) <= _SAME_SPECTRUM * t2_ratio
        return close & (nearest.real == observed)


def model_dataset(models: list[TraitModel], evidence: xr.Dataset) -> xr.Dataset:
    """Add the models to their evidence.

    The attribute ``models`` describes them, and points into one flat variable for each data type.
    """
    arrays: dict[str, list[np.ndarray]] = {}
    described = [_describe(_as_plain(model), arrays) for model in models]
    dataset = evidence.assign_attrs(models=described)
    for name, parts in arrays.items():
        attrs = {"units": "1", "long_name": "arrays that the attribute `models` points to"}
        dataset[name] = (f"{name}_position", np.concatenate(parts), attrs)
    return dataset


def read_models(url: str) -> list[TraitModel]:
    """The models of a store, of its step's folder or of its job's."""
    dataset = stores.open_store(url, KIND)
    names = [str(name) for name in dataset if str(name).startswith("arrays_")]
    try:
        arrays = {name: dataset[name].to_numpy() for name in names}
        return [_from_plain(_rebuild(entry, arrays)) for entry in dataset.attrs["models"]]
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{files.redact(url)}: the model is damaged ({error}); run its calibration again"
        ) from error


def read_rosters(url: str) -> list[Roster]:
    """The samples that each of a store's models was fitted to."""
    dataset = stores.open_store(url, KIND)
    return list(map(Roster, dataset["observed"].to_numpy(), dataset["t2_ratio"].to_numpy()))


def _as_plain(model: TraitModel) -> dict[str, Any]:
    screen = {"components": vars(model.screen.components), "limits": model.screen.limits}
    return {**vars(model), "predictor": vars(model.predictor), "screen": screen}


def _from_plain(plain: dict[str, Any]) -> TraitModel:
    screen = Screen(Components(**plain["screen"]["components"]), plain["screen"]["limits"])
    return TraitModel(**{**plain, "predictor": Predictor(**plain["predictor"]), "screen": screen})


def _describe(value: Any, arrays: dict[str, list[np.ndarray]]) -> Any:
    if isinstance(value, dict):
        return {key: _describe(item, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_describe(item, arrays) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        value = np.array(value)  # JSON has no such number
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind in "UOT":
        return {_TEXT: value.tolist()}
    parts = arrays.setdefault(name := f"arrays_{value.dtype.name}", [])
    parts.append(value.ravel())
    return {_ARRAY: name, "start": sum(map(len, parts[:-1])), "shape": value.shape}


def _rebuild(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_rebuild(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if _TEXT in value:
        return np.array(value[_TEXT], dtype=str)
    if _ARRAY in value:
        flat = arrays[value[_ARRAY]][value["start"] :][: int(np.prod(value["shape"]))]
        return flat.reshape(value["shape"])[()]
    return {key: _rebuild(item, arrays) for key, item in value.items()}
