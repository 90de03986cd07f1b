"""The stored shape model: a morphospace, with a classifier for each set of descriptors."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import scipy.special
import xarray as xr

from leafscape.io.models import from_dataset
from leafscape.shapes.classes.kernels.discriminant import Classifier, Spread
from leafscape.shapes.morphospace.model import Morphospace
from leafscape.stats.labels import Label

KIND = "shape_model"


@dataclass(frozen=True)
class NamedClassifier(Classifier):
    """A classifier that says what its features are, and how its leaves were spread."""

    features: Annotated[list[str], Label("feature", long_name="descriptor", coordinate=True)]
    spread: Spread | None
    """None in the models of leafscape 0.1."""

    def classify(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each leaf's nearest class, its probability, and whether even that is too far."""
        scores, spread = self.scores(features), self.spread
        is_far = spread.is_unlike(features, scores) if spread else False
        probability = scipy.special.softmax(scores, axis=1).max(axis=1)
        return scores.argmax(axis=1), probability, np.broadcast_to(is_far, len(scores))


@dataclass(frozen=True)
class ShapeModel(Morphospace):
    """It has no classes if its leaves had none."""

    label: str
    classes: Annotated[list[str], Label("class", long_name="class", coordinate=True)]
    classifiers: dict[str, NamedClassifier]

    @staticmethod
    def read(store: xr.Dataset) -> "ShapeModel":
        """From the store of a shape model, or of a bare morphospace."""
        if store.attrs["leafscape_store"] == KIND:
            return from_dataset(store, ShapeModel)
        space = from_dataset(store, Morphospace)
        return ShapeModel(**vars(space), label="", classes=[], classifiers={})
