"""``fit.zarr``: fitted models, from which maps and scenarios are predicted with no refit."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from leafscape.engine.step import Planned
from leafscape.errors import InputError
from leafscape.io.files import redact
from leafscape.io.packing import pack, rebuild_record, unpack
from leafscape.io.stores import open_store
from leafscape.maps.models.interface import Layer, Points, Prediction, TrainingData
from leafscape.maps.models.moved import MOVED
from leafscape.maps.pfts import PftScheme
from leafscape.maps.traits import Trait

if TYPE_CHECKING:
    from leafscape.engine.context import Context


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

    def predict(self, points: Points) -> Prediction:
        """Predict every trait and further layer."""
        whole = Prediction({}, {})
        for fitted, columns in zip(self.fits, self.columns, strict=True):
            found = fitted.predict(replace(points, covariates=points.covariates[:, columns]))
            whole.traits.update(found.traits)
            whole.layers.update(found.layers)
        return whole

    def layers(self) -> dict[str, Layer]:
        """Declare the further layers of all the fits."""
        return {name: layer for fitted in self.fits for name, layer in fitted.layers().items()}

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


def write_fit(ctx: "Context", fit: StoredFit, species: list[str], without_pft: int) -> None:
    """Write the models apart from their training data, so that predicting loads only the first."""
    contents = {
        "models": (replace(fit, data=None), "the fitted models"),
        "training": (fit.data, "the training records"),
    }
    variables = {
        name: (
            f"{name}_byte",
            np.frombuffer(pack(value), np.uint8),
            {"long_name": f"{text}, packed"},
        )
        for name, (value, text) in contents.items()
    }
    facts = {
        "model": fit.model,
        "traits": [trait.model_dump() for trait in fit.traits],
        "predictors": fit.predictors,
        "scheme": fit.scheme.model_dump(),
        "records": len(fit.data or ()),
        "records_without_pft": without_pft,
    }
    coords = {"species": np.array(species, dtype=object)}
    ctx.write_store("fit.zarr", "fit", xr.Dataset(variables, coords, facts))


def _record(module: str, name: str, fields: dict[str, Any]) -> Any:
    module = __name__ if name == "StoredFit" else MOVED.get(module, module)
    return rebuild_record(module, name, fields)


def read_fit(url: str, data: bool = True) -> StoredFit:
    """Read a fit from its store, its step's folder or its job's; with ``data``, its records too."""
    store = open_store(url, "fit")
    try:
        fit = unpack(store["models"].values.tobytes(), _record)
        return (
            replace(fit, data=unpack(store["training"].values.tobytes(), _record)) if data else fit
        )
    except (RuntimeError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"{redact(str(url))}: the fit is damaged ({error}); fit again") from error


def describe_fit(url: str, planned: Planned) -> dict[str, Any]:
    """Give the model, traits, predictors, scheme and records of a fit, made or planned."""
    facts = planned.facts(url) or open_store(url, "fit").attrs
    if "model" not in facts:
        raise InputError("fit: need the folder of a `trait_fit` step")
    return dict(facts)
