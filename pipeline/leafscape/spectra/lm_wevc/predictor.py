"""A stored LM-WEVC model: placing new samples in clusters, and predicting them there."""

from typing import Any

import numpy as np

from leafscape.errors import InputError
from leafscape.io import files
from leafscape.spectra.lm_wevc.environment import Environment, Variable
from leafscape.spectra.lm_wevc.kernels.cluster_models import model_inputs, predict_clusters
from leafscape.spectra.lm_wevc.kernels.clustering import Clusters, Encoding
from leafscape.spectra.lm_wevc.strata import Partition


def placement(partition: Partition | None, environment: Environment) -> dict[str, Any]:
    """The part of a model's state that places samples. It keeps only the variables in use."""
    if partition is None:
        return {"variables": []}
    used, renumbered = np.unique(partition.encoding.variable, return_inverse=True)
    variables = [environment.variables[j] for j in used]
    return {
        "variables": [{**vars(v), "raster": files.redact(v.raster)} for v in variables],
        "encoding": {**vars(partition.encoding), "variable": renumbered},
        "clusters": vars(partition.clusters),
    }


def needed_columns(state: dict[str, Any]) -> list[str]:
    """The columns that a library needs for its samples to be placed."""
    return sorted({column for variable in state["variables"] for column in variable["columns"]})


def place(state: dict[str, Any], columns: dict[str, np.ndarray], count: int) -> np.ndarray:
    """The cluster of each of ``count`` samples, or -1 where the global model has to serve."""
    if not state["variables"]:
        return np.full(count, -1)
    variables = [Variable(**fields) for fields in state["variables"]]
    values = np.column_stack([v.encode(v.read(columns)) for v in variables])
    return Partition(Encoding(**state["encoding"]), Clusters(**state["clusters"])).labels(
        values, training=False
    )


def check(state: dict[str, Any]) -> None:
    """Refuse to predict if a raster that the model reads has gone."""
    for variable in state["variables"]:
        if variable["raster"] and not files.exists(variable["raster"]):
            raise InputError(
                f"{variable['raster']}: the model reads {variable['source']} here, but it is not "
                f"found. Put it back, or calibrate again with `covariates` set to its new place"
            )


def unfamiliar(state: dict[str, Any], columns: dict[str, np.ndarray]) -> np.ndarray | bool:
    """Mark the samples that lack a variable, or are of a category unseen in training."""
    if not state["variables"]:
        return False
    return place(state, columns, len(next(iter(columns.values())))) < 0


def predict(
    state: dict[str, Any],
    spectra: np.ndarray,
    wavelengths: np.ndarray,
    quantity: str,
    columns: dict[str, np.ndarray],
) -> np.ndarray:
    """Predict each sample with its cluster's model."""
    inputs = model_inputs(state["input"], spectra, wavelengths, quantity)[0]
    return predict_clusters(state["models"], inputs, place(state, columns, len(spectra)))
