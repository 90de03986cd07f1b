"""Format 1 held a fit as packed bytes, which named the classes of release 0.1.0."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.io.packing import unpack
from leafscape.maps.models.categorical import CategoricalFit
from leafscape.maps.models.fit_store import StoredFit, fit_dataset
from leafscape.maps.models.forest import ForestFit
from leafscape.maps.models.interface import TrainingData
from leafscape.maps.models.kernels.applicability import Applicability
from leafscape.maps.models.kernels.site_tree import SiteTree
from leafscape.maps.models.kernels.trees import Trees
from leafscape.maps.models.nngp.field_fit import FieldFit
from leafscape.maps.models.nngp.kernels.envelope import Envelope
from leafscape.maps.models.nngp.kernels.field_posterior import Conditional
from leafscape.maps.models.nngp.regression import Part, RegressionFit
from leafscape.maps.models.pooled.fitted import PooledFit
from leafscape.maps.models.pooled.kernels.basis import Basis
from leafscape.maps.models.pooled.kernels.covariance import Structure, Variances
from leafscape.maps.models.pooled.kernels.observations import Observations
from leafscape.maps.models.pooled.kernels.posterior import Posterior
from leafscape.maps.models.pooled.kernels.units import Units
from leafscape.maps.pfts import PftScheme
from leafscape.maps.traits import Trait


def _field(site_means: list[Any], **rest: Any) -> FieldFit:
    means, noise = np.empty((0, 0, 0)), np.empty((0, 0))
    if site_means:
        means, noise = map(np.array, zip(*site_means, strict=True))
    return FieldFit(site_means=means, site_noise=noise, **rest)


def _regression(old: dict[str, Any], covariates: list[str]) -> RegressionFit:
    summary, convergence = (pd.DataFrame(old.pop(name)) for name in ("parameters", "convergence"))
    parts = []
    for part, name in zip(old.pop("parts"), convergence["part"], strict=True):
        terms = summary["parameter"][summary["part"] == name].tolist()
        parts.append(Part(name, terms[: part.field.nodes.coefficients.shape[1]], **vars(part)))
    return RegressionFit(
        covariates=covariates, parts=parts, summary=summary, convergence=convergence, **old
    )


def _tree(nodes: np.ndarray) -> Trees:
    feature, children = nodes[:, 0].clip(0).astype(np.int32), nodes[:, 2:4].astype(np.int32)
    children = np.where(children < 0, np.arange(len(nodes), dtype=np.int32)[:, None], children)
    return Trees(np.zeros(1, np.int32), feature, nodes[:, 1], children, nodes[:, 4])


def _pooled(applicability: list[Any], rounds: int, tuned_terms: int, **rest: Any) -> PooledFit:
    each = np.ones(len(applicability), int)
    areas = dict(zip(rest["traits"], applicability, strict=True))
    return PooledFit(
        trees={}, applicability=areas, rounds=each * rounds, tuned_terms=each * tuned_terms, **rest
    )


_UNCHANGED = (
    Applicability,
    Basis,
    CategoricalFit,
    Conditional,
    Envelope,
    SiteTree,
    Structure,
    Units,
    Variances,
)
_BUILDERS: dict[str, Any] = {each.__name__: each for each in _UNCHANGED} | {
    "FieldFit": _field,
    "ForestFit": lambda trees, **rest: ForestFit(trees=Trees.joined(map(_tree, trees)), **rest),
    "Observations": lambda kind, **rest: Observations(variate=kind, **rest),
    "PooledFit": _pooled,
    # With no lattices, each point picks its own neighbours, as it did then.
    "Posterior": lambda weights, **rest: Posterior(
        weights=weights[:, 0], weights_root=weights[:, 1:], lattices=(), **rest
    ),
    "TrainingData": lambda genus, **rest: TrainingData(**rest),
}


def migrate(dataset: xr.Dataset) -> xr.Dataset:
    """Unpack the fit, and lay it out as named arrays."""

    def build(module: str, name: str, fields: dict[str, Any]) -> Any:
        return _BUILDERS.get(name, SimpleNamespace)(**fields)

    old, data = (unpack(dataset[name].values.tobytes(), build) for name in ("models", "training"))
    fits = [
        _regression(vars(fit), [old.predictors[column] for column in columns])
        if isinstance(fit, SimpleNamespace)
        else fit
        for fit, columns in zip(old.fits, old.columns, strict=True)
    ]
    traits = [Trait.model_validate(trait) for trait in dataset.attrs["traits"]]
    scheme = PftScheme.model_validate(dataset.attrs["scheme"])
    about = dataset["species"].values.tolist(), dataset.attrs["records_without_pft"]
    fit = StoredFit(old.model, traits, scheme, old.predictors, fits, old.columns, data, *about)
    return fit_dataset(fit).assign_attrs(dataset.attrs)
