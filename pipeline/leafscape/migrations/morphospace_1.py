"""In format 1, a morphospace had its curves end to end, and its limits as attributes."""

import numpy as np
import xarray as xr

from leafscape.shapes.descriptors.store import TRADITIONAL, Description
from leafscape.shapes.morphospace.model import SCORE, Morphospace, as_dataset


def morphospace_of(old: xr.Dataset) -> Morphospace:
    """The morphospace of a format 1 morphospace or shape model."""
    attrs = old.attrs
    curves = (attrs["curves"]["rings"], attrs["curves"]["thresholds"])
    arrays = ("variance", "margin_mean", "margin_spread", "backdrop")
    values = ("total_variance", "usual_distance", "usual_margin_distance", "variance_asked")
    fields = {name: attrs[name] for name in (*values, "library")}
    fields |= {name: old[name].to_numpy() for name in arrays}
    return Morphospace(
        mean=old["mean"].to_numpy().reshape(curves),
        axes=old["axes"].to_numpy().reshape(-1, *curves),
        ranges=np.transpose([attrs["ranges"][name] for name in TRADITIONAL]),
        **fields,
    )


def migrate(dataset: xr.Dataset) -> xr.Dataset:
    """Label the curves by ring and threshold."""
    new = as_dataset(morphospace_of(dataset), Description.of(dataset))
    new["score"] = dataset["score"].assign_attrs(SCORE).variable
    return new.assign_attrs(dataset.attrs)
