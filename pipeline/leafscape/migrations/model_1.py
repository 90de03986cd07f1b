"""Format 1 of model.zarr described each model in an attribute that pointed into flat arrays."""

import math
from typing import Any

import numpy as np
import xarray as xr

from leafscape.spectra.models import local, predictors
from leafscape.spectra.models.kernels.cluster_models import (
    ClusterModel,
    ClusterNetworks,
    ClusterPls,
    Networks,
)
from leafscape.spectra.models.kernels.clusters import Clusters, Encoding, Partition
from leafscape.spectra.models.kernels.members import (
    Branch,
    KernelMember,
    LinearMember,
    Member,
    NeighbourMember,
)
from leafscape.spectra.models.kernels.novelty import Screen
from leafscape.spectra.models.model import Fingerprints, Predictor, TraitModel, model_dataset
from leafscape.spectra.pretreat.kernels.recipes import pretreat
from leafscape.stats.pca import Components


def migrate(dataset: xr.Dataset) -> xr.Dataset:
    """Name every array, and keep the out-of-fold predictions as they are."""
    flat = {name: dataset[name].to_numpy() for name in dataset if str(name).startswith("arrays_")}
    models = []
    for position, entry in enumerate(dataset.attrs["models"]):
        old, evidence = _rebuild(entry, flat), dataset.isel(trait=position)
        observed, t2_ratio = (evidence[name].to_numpy() for name in ("observed", "t2_ratio"))
        known = np.isfinite(observed)
        old["screen"] = Screen(Components(**old["screen"]["components"]), old["screen"]["limits"])
        old["predictor"] = _predictor(old["predictor"], old["wavelengths"], old["quantity"])
        old["fingerprints"] = Fingerprints(observed[known], t2_ratio[known])
        models.append(TraitModel(**old, units="", seams=[], floor=None, samples=None))
    return model_dataset(models, dataset.drop_vars(list(flat)).drop_attrs(deep=False)).assign_attrs(
        {name: value for name, value in dataset.attrs.items() if name != "models"}
    )


def _rebuild(value: Any, flat: dict[Any, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_rebuild(item, flat) for item in value]
    if not isinstance(value, dict):
        return value
    if "__text__" in value:
        return value["__text__"]
    if "__array__" in value:
        values = flat[value["__array__"]][value["start"] :][: math.prod(value["shape"])]
        return values.reshape(value["shape"])[()]
    return {key: _rebuild(item, flat) for key, item in value.items()}


def _predictor(old: dict[str, Any], wavelengths: np.ndarray, quantity: str) -> Predictor:
    state = old["state"]
    if old["kind"] == "pls":
        return predictors.PlsPredictor(**state | {"reference": _reference(state)})
    placement = local.Placement([local.Variable(**fields) for fields in state["variables"]])
    if placement.variables:
        partition = Partition(Encoding(**state["encoding"]), Clusters(**state["clusters"]))
        placement = local.Placement(placement.variables, partition)
    if old["kind"] == "lm_wevc":
        bands = wavelengths[: -1 if state["input"] == "derivative" else None]
        models = [own and _cluster_model(**own) for own in state["models"]]
        return local.LocalPredictor(state["input"], bands, models, placement)
    branches = [_branch(entry, state, wavelengths, quantity) for entry in state["recipes"]]
    return predictors.Ensemble(branches, tuple(state["limits"]), placement)


def _reference(state: dict[str, Any]) -> np.ndarray | None:
    return state["reference"] if len(state["reference"]) else None


def _cluster_model(networks: Any = None, **fields: Any) -> ClusterModel:
    if networks is None:
        return ClusterPls(**fields)
    level, scale = networks.pop("to")
    return ClusterNetworks(fields["bands"], Networks(**networks, level=level, scale=scale))


def _branch(
    entry: dict[str, Any], state: dict[str, Any], wavelengths: np.ndarray, quantity: str
) -> Branch:
    members: list[Member] = [
        LinearMember(**own | {"intercepts": list(own["intercepts"])}, scale="linear")
        for own in entry["linear"]
    ]
    members += [
        KernelMember(**own, scale="linear")
        if "dual" in own
        else NeighbourMember(**own, observed=state["target"])
        for own in entry["by_likeness"]
    ]
    spectra = state["spectra"] if entry["by_likeness"] else np.ones((1, len(wavelengths)))
    treated = pretreat(entry["recipe"], spectra, wavelengths, quantity, _reference(entry))
    kept = treated.spectra if entry["by_likeness"] else None
    return Branch(entry["recipe"], treated.wavelengths, _reference(entry), kept, members)
