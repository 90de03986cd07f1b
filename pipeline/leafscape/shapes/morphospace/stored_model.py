"""A morphospace, with or without classifiers, as a store of plain arrays."""

import numpy as np
import xarray as xr

from leafscape.io import stores
from leafscape.shapes.classes.kernels.discriminant import Classifier
from leafscape.shapes.descriptors.store import TRADITIONAL, Description, identity
from leafscape.shapes.morphospace import gallery
from leafscape.shapes.morphospace.kernels import Morphospace

KIND = "shape_model"
# Leaves farther from the mean curve than this share of the library's own are unusual.
_USUAL_SHARE = 0.995
# So are those with a traditional descriptor past the library's range by this factor.
_RANGE_FACTOR = 1.1
# Margin descriptors are logarithms and the like, in which a smaller spread than this is noise.
_LEAST_MARGIN_SPREAD = 0.05


def _margin_distances(margin: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return np.linalg.norm((margin - mean) / spread, axis=1)


def _usual(distances: np.ndarray) -> float:
    return float(np.quantile(distances, _USUAL_SHARE, method="higher"))


def morphospace_dataset(
    space: Morphospace, scores: np.ndarray, distances: np.ndarray, shapes: xr.Dataset, share: float
) -> xr.Dataset:
    """A morphospace with the scores of the leaves that it was fitted to."""
    margin = shapes["margin"].to_numpy()
    mean, spread = margin.mean(axis=0), np.maximum(margin.std(axis=0), _LEAST_MARGIN_SPREAD)
    variables = {
        "margin_mean": ("margin_descriptor", mean),
        "margin_spread": ("margin_descriptor", spread),
        "backdrop": (("example", "axis"), gallery.plane_of(scores)[gallery.spread_of(len(scores))]),
        "mean": ("value", space.mean, {"long_name": "mean of the curves, ring after ring"}),
        "axes": (("component", "value"), space.axes, {"long_name": "principal axes"}),
        "variance": ("component", space.variance, {"long_name": "variance along each axis"}),
        "score": (("leaf", "component"), scores, {"long_name": "position of each leaf"}),
    }
    attrs = {
        **Description.of(shapes).as_attrs(),
        "library": identity(shapes),
        "total_variance": space.total_variance,
        "variance_asked": share,
        "usual_distance": _usual(distances),
        "usual_margin_distance": _usual(_margin_distances(margin, mean, spread)),
        "ranges": {name: np.quantile(shapes[name], [0, 1]).tolist() for name in TRADITIONAL},
    }
    return xr.Dataset(variables, {"component": np.arange(1, len(space.axes) + 1)}, attrs)


def with_classifiers(
    space: xr.Dataset, label: str, classes: np.ndarray, classifiers: dict[str, Classifier]
) -> xr.Dataset:
    """A morphospace without its leaves, and with a classifier for each set of descriptors."""
    model = space.drop_vars("score").assign_attrs(label=label, classifiers=list(classifiers))
    for name, classifier in classifiers.items():
        model[f"{name}_weights"] = ((f"{name}_feature", "class"), classifier.weights)
        model[f"{name}_offsets"] = ("class", classifier.offsets)
    return model.assign_coords({"class": classes}) if classifiers else model


def open_model(url: str) -> xr.Dataset:
    """The shape model at ``url``, or failing that a bare morphospace."""
    has_space_only = not stores.find_store(url, KIND) and stores.find_store(url, "morphospace")
    return stores.open_store(url, "morphospace" if has_space_only else KIND)


def morphospace_of(model: xr.Dataset) -> Morphospace:
    """The morphospace in a store."""
    mean, axes, variance = (model[name].to_numpy() for name in ("mean", "axes", "variance"))
    return Morphospace(mean, axes, variance, model.attrs["total_variance"])


def is_unusual(
    model: xr.Dataset, shapes: xr.Dataset, distances: np.ndarray, by_margin: bool
) -> np.ndarray:
    """Which leaves are unlike those that the model was fitted to."""
    unusual = distances > model.attrs["usual_distance"] * (1 + 1e-5)
    for name, (low, high) in model.attrs["ranges"].items():
        values = shapes[name].to_numpy()
        unusual |= (values < low / _RANGE_FACTOR) | (values > high * _RANGE_FACTOR)
    if by_margin:
        usual = (model[name].to_numpy() for name in ("margin_mean", "margin_spread"))
        apart = _margin_distances(shapes["margin"].to_numpy(), *usual)
        unusual |= apart > model.attrs["usual_margin_distance"] * _RANGE_FACTOR
    return unusual


def classifier_of(model: xr.Dataset, name: str) -> Classifier:
    """The classifier for one set of descriptors."""
    return Classifier(model[f"{name}_weights"].to_numpy(), model[f"{name}_offsets"].to_numpy())
