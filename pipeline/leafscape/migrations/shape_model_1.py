"""In format 1, a shape model was a format 1 morphospace with unlabelled classifiers."""

import xarray as xr

from leafscape.migrations.morphospace_1 import morphospace_of
from leafscape.shapes.classes.features import feature_names
from leafscape.shapes.classes.model import NamedClassifier, ShapeModel
from leafscape.shapes.descriptors.store import Description
from leafscape.shapes.morphospace.model import as_dataset


def migrate(dataset: xr.Dataset) -> xr.Dataset:
    """Name each classifier's features."""
    how, space = Description.of(dataset), morphospace_of(dataset)
    classifiers = {
        name: NamedClassifier(
            dataset[f"{name}_weights"].to_numpy(),
            dataset[f"{name}_offsets"].to_numpy(),
            feature_names(name, len(space.axes), how.harmonics),
            None,
        )
        for name in dataset.attrs["classifiers"]
    }
    classes = dataset["class"].to_numpy().tolist() if classifiers else []
    label = dataset.attrs["label"]
    model = ShapeModel(**vars(space), label=label, classes=classes, classifiers=classifiers)
    return as_dataset(model, how).assign_attrs(dataset.attrs)
