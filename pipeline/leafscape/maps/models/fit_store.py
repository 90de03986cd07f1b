"""``fit.zarr``: fitted models, from which maps and scenarios are predicted with no refit."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from leafscape.engine.step import Planned
from leafscape.errors import InputError
from leafscape.io.models import from_dataset, to_dataset
from leafscape.io.stores import open_store
from leafscape.maps.models.interface import Layer, Points, Prediction, TrainingData
from leafscape.maps.pfts import PftScheme
from leafscape.maps.traits import Trait


@dataclass(frozen=True)
class StoredFit:
    """One model's fits of every trait."""

    model: str
    traits: list[Trait]
    scheme: PftScheme
    predictors: list[str]  # the covariates that `predict` takes, in order
    fits: list[Any]  # each a Fitted: one for all traits, or one for each
    columns: list[list[int]]  # by fit: which of the predictors it uses
    data: TrainingData | None = None
    species: list[str] = field(default_factory=list)  # the names that `data.species` refers to
    without_pft: int = 0  # records that the model could not use

    @property
    def has_field(self) -> bool:
        """Whether predictions have a ``remote_variance``."""
        return self.fits[0].has_field

    def predict(self, points: Points, every_pft: bool = False) -> Prediction:
        """Predict every trait and further layer; with ``every_pft``, also each ``pft_mean``."""
        whole = self._predict(points)
        if every_pft and any(found.pft_mean is None for found in whole.traits.values()):
            even = np.full(points.cover.shape, 1 / len(self.scheme))
            everywhere = self._predict(replace(points, cover=even)).traits
            for trait in self.traits:
                found = everywhere[trait.name]
                spread = (found.mean_variance + found.within_variance) / 2
                means = np.exp(found.mean + spread) if trait.is_log else found.mean
                whole.traits[trait.name] = replace(whole.traits[trait.name], pft_mean=means)
        return whole

    def _predict(self, points: Points) -> Prediction:
        whole = Prediction({}, {})
        for fitted, columns in zip(self.fits, self.columns, strict=True):
            found = fitted.predict(replace(points, covariates=points.covariates[:, columns]))
            whole.traits.update(found.traits)
            whole.layers.update(found.layers)
        return whole

    def layers(self) -> dict[str, Layer]:
        """Declare a joint fit's further layers."""
        return getattr(self.fits[0], "layers", dict)()

    def mapped_traits(self) -> list[Trait]:
        """List the fitted traits, then those that a joint fit derives from them."""
        derived: dict[str, Layer] = getattr(self.fits[0], "derived", dict)()
        return self.traits + [
            Trait(name=name, units=layer.units, long_name=layer.long_name)
            for name, layer in derived.items()
        ]

    def correlations(self) -> dict[str, tuple[str, np.ndarray]]:
        """Give a joint fit's correlations between the fitted traits, with their long names."""
        return getattr(self.fits[0], "correlations", dict)()


def fit_dataset(fit: StoredFit) -> xr.Dataset:
    """Lay a fit out as the named arrays of ``fit.zarr``."""
    from leafscape.maps.models.layout import Contents
    from leafscape.maps.models.pooled.summaries import coordinates

    names, joint = [trait.name for trait in fit.traits], fit.model == "pooled"
    contents = Contents(
        pooled=fit.fits[0] if joint else None,
        fit={} if joint else dict(zip(names, fit.fits, strict=True)),
        columns=fit.columns,
        training=fit.data,
        species=fit.species,
        variance_among_plants=np.concatenate([each.diversity() for each in fit.fits]),
    )
    coords = {"trait": names, "other_trait": names, "pft": fit.scheme.names}
    coords |= {"covariate": fit.predictors} | (
        coordinates(fit.fits[0], fit.predictors) if joint else {}
    )
    labels = {
        dim: (dim, np.array(each, object), {"long_name": dim}) for dim, each in coords.items()
    }
    return to_dataset(contents, labels).assign_attrs(
        model=fit.model,
        traits=[trait.model_dump() for trait in fit.traits],
        predictors=fit.predictors,
        scheme=fit.scheme.model_dump(),
        records=len(fit.data or ()),
        records_without_pft=fit.without_pft,
    )


def fit_from_dataset(dataset: xr.Dataset, data: bool = True) -> StoredFit:
    """Give the fit that a ``fit.zarr`` holds; with ``data``, its records too."""
    from leafscape.maps.models.layout import Contents, Models

    found, about = from_dataset(dataset, Contents if data else Models), dataset.attrs
    return StoredFit(
        model=about["model"],
        traits=[Trait.model_validate(trait) for trait in about["traits"]],
        scheme=PftScheme.model_validate(about["scheme"]),
        predictors=list(about["predictors"]),
        fits=[found.pooled] if found.pooled else list(found.fit.values()),
        columns=found.columns,
        data=getattr(found, "training", None),
        species=getattr(found, "species", []),
        without_pft=about["records_without_pft"],
    )


def read_fit(url: str, data: bool = True) -> StoredFit:
    """Read a fit from its store, its step's folder or its job's; with ``data``, its records too."""
    return fit_from_dataset(open_store(url, "fit"), data)


def describe_fit(url: str, planned: Planned) -> dict[str, Any]:
    """Give the model, traits, predictors, scheme and records of a fit, made or planned."""
    facts = planned.facts(url) or open_store(url, "fit").attrs
    if "model" not in facts:
        raise InputError("fit: need the folder of a `trait_fit` step")
    return dict(facts)
