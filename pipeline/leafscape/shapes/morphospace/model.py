"""A fitted morphospace as it is stored: its axes, and what is usual among its leaves."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import xarray as xr

from leafscape.io.models import to_dataset
from leafscape.shapes.descriptors.store import TRADITIONAL, Description, identity
from leafscape.shapes.morphospace import gallery
from leafscape.shapes.morphospace.kernels import Axes
from leafscape.stats.labels import Label

KIND = "morphospace"
SCORE = {"units": "1", "long_name": "position of each leaf"}
# Leaves farther from the mean curve than this share of the library's own are unusual.
_USUAL_SHARE = 0.995
# So are those with a traditional descriptor past the library's range by this factor.
_RANGE_FACTOR = 1.1
# Margin descriptors are logarithms and the like, in which a smaller spread than this is noise.
_LEAST_MARGIN_SPREAD = 0.05


def _usual(distances: np.ndarray) -> float:
    return float(np.quantile(distances, _USUAL_SHARE, method="higher"))


def _traditional(shapes: xr.Dataset) -> np.ndarray:
    return np.column_stack([shapes[name].to_numpy() for name in TRADITIONAL])


@dataclass(frozen=True)
class Morphospace(Axes):
    """Principal axes, with enough of the leaves that they were fitted to to tell an unlike one."""

    margin_mean: Annotated[np.ndarray, Label("margin_descriptor", long_name="mean of the margins")]
    margin_spread: Annotated[
        np.ndarray, Label("margin_descriptor", long_name="standard deviation of the margins")
    ]
    ranges: Annotated[
        np.ndarray, Label("bound", "traditional", long_name="range of the traditional descriptors")
    ]
    usual_distance: Annotated[
        float, Label(long_name="distance from the mean curves of most leaves")
    ]
    usual_margin_distance: Annotated[float, Label(long_name="likewise, from the mean margin")]
    backdrop: Annotated[
        np.ndarray, Label("example", "axis", long_name="first two scores of some of the leaves")
    ]
    library: str
    """A hash of the leaves."""
    variance_asked: float

    @staticmethod
    def fitted(
        axes: Axes,
        shapes: xr.Dataset,
        rows: np.ndarray,
        scores: np.ndarray,
        distances: np.ndarray,
        share: float,
    ) -> "Morphospace":
        """From the axes of these rows of a shapes store, and the places of all its rows."""
        margin, curves = shapes["margin"].to_numpy()[rows], shapes["euler_characteristic"].shape[1:]
        mean, spread = margin.mean(axis=0), np.maximum(margin.std(axis=0), _LEAST_MARGIN_SPREAD)
        return Morphospace(
            axes.mean.reshape(curves),
            axes.axes.reshape(-1, *curves),
            axes.variance,
            axes.total_variance,
            mean,
            spread,
            np.quantile(_traditional(shapes)[rows], [0, 1], axis=0),
            _usual(distances[rows]),
            _usual(np.linalg.norm((margin - mean) / spread, axis=1)),
            gallery.plane_of(scores[rows[gallery.spread_of(len(rows))]]),
            identity(shapes),
            share,
        )

    def is_unusual(self, shapes: xr.Dataset, distances: np.ndarray, by_margin: bool) -> np.ndarray:
        """Which leaves are unlike those that it was fitted to."""
        values, (low, high) = _traditional(shapes), self.ranges
        unusual = ((values < low / _RANGE_FACTOR) | (values > high * _RANGE_FACTOR)).any(axis=1)
        if by_margin:
            apart = (shapes["margin"].to_numpy() - self.margin_mean) / self.margin_spread
            unusual |= np.linalg.norm(apart, axis=1) > self.usual_margin_distance * _RANGE_FACTOR
        return unusual | (distances > self.usual_distance * (1 + 1e-5))


def as_dataset(space: Morphospace, how: Description) -> xr.Dataset:
    """A morphospace, or a model that extends one, as labelled arrays."""
    coords = {name: how.coords()[name] for name in ("ring", "threshold", "margin_descriptor")}
    coords |= {"component": np.arange(1, len(space.axes) + 1)}
    coords |= {"traditional": list(TRADITIONAL), "bound": ["least", "greatest"]}
    return to_dataset(space, coords).assign_attrs(how.as_attrs())
