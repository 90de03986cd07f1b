"""The few leaves and outlines from which a report draws a morphospace of any size."""

import numpy as np
import xarray as xr

from leafscape.shapes.descriptors import store as shape_store

KIND = "gallery"
_MOST_POINTS = 5000
CELLS = (12, 7)
"""The plane of the first two components is cut into this grid, with one outline in each cell."""


def plane_of(scores: np.ndarray) -> np.ndarray:
    """The first two scores, with zeros for any that the morphospace lacks."""
    return np.pad(scores[:, :2], ((0, 0), (0, 2 - min(2, scores.shape[1]))))


def spread_of(count: int) -> np.ndarray:
    """As many evenly spread rows as a picture can show."""
    return np.linspace(0, count - 1, min(count, _MOST_POINTS)).astype(int)


def gallery_of(shapes: xr.Dataset, scores: np.ndarray, names: np.ndarray) -> xr.Dataset:
    """A spread of the leaves, and the outline of the one nearest the middle of each cell."""
    whole = shape_store.is_whole(shapes)
    rows = np.flatnonzero(whole | ~whole.any())
    plane = plane_of(scores)
    low, extent = plane[rows].min(axis=0), np.ptp(plane[rows], axis=0)
    place = (plane[rows] - low) / np.maximum(extent, 1e-9) * np.subtract(CELLS, 1)
    by_distance = np.argsort(np.abs(place - place.round()).max(axis=1), kind="stable")
    _, nearest = np.unique(place.round()[by_distance], axis=0, return_index=True)
    drawn = rows[np.sort(by_distance[nearest])]
    sketches = np.concatenate([*shape_store.row_blocks(shapes, "sketch", drawn)])
    points = rows[spread_of(len(rows))]
    return xr.Dataset(
        {
            "position": (("leaf", "axis"), plane[points]),
            "class_name": ("leaf", names[points].astype(str)),
            **{name: ("leaf", shapes[name].to_numpy()[points]) for name in shape_store.TRADITIONAL},
            "sketch": (("drawn", "point", "axis"), sketches),
            "drawn_position": (("drawn", "axis"), plane[drawn]),
            "drawn_class_name": ("drawn", names[drawn].astype(str)),
        }
    )
