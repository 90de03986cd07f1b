"""``shapes.zarr``: its layout, and the tables and matrices that the analyses take from it."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.engine.step import Planned
from leafscape.io.stores import Variable, open_store
from leafscape.shapes.descriptors.kernels.euler import CurveRecipe

KIND = "shapes"
CHUNK_LEAVES = 256
SKETCH_POINTS = 256
TRADITIONAL = ("circularity", "aspect_ratio", "solidity")
PAST_RINGS = "reaches past the rings"

_SIZE = "cm, or the file's own unit where `unit` says so"
ARRAYS = {
    "euler_characteristic": Variable(
        ("leaf", "ring", "threshold"),
        "int16",
        (CHUNK_LEAVES, -1, -1),
        "1",
        "components less holes of the set where the ring's density is at least the threshold",
    ),
    "elliptic_fourier": Variable(
        ("leaf", "harmonic", "coefficient"),
        "float32",
        (CHUNK_LEAVES, -1, -1),
        "1",
        "normalised elliptic Fourier coefficients",
    ),
    "margin": Variable(
        ("leaf", "margin_descriptor"), "float32", (CHUNK_LEAVES, -1), "1", "margin descriptors"
    ),
    "sketch": Variable(
        ("leaf", "point", "axis"),
        "float16",
        (CHUNK_LEAVES, -1, -1),
        "1",
        "the outline, centred and scaled, for drawing",
    ),
}
COLUMNS = {
    name: Variable(("leaf",), "float64", (-1,), units, text)
    for name, (units, text) in {
        "area": (f"square of {_SIZE}", "area without holes"),
        "perimeter": (_SIZE, "length of the outline"),
        "circularity": ("1", "4 pi times the enclosed area over the squared perimeter"),
        "aspect_ratio": ("1", "major over minor axis of the fitted ellipse"),
        "solidity": ("1", "enclosed area over that of the convex hull"),
        "length": (_SIZE, "longer extent along the axes of the fitted ellipse"),
        "width": (_SIZE, "shorter extent along the axes of the fitted ellipse"),
        "hole_area": (f"square of {_SIZE}", "area of holes"),
        "reach": ("1", "distance of the farthest point, in root-mean-square radii"),
        "share_past_rings": ("1", "share of the outline that lies past the last ring's reach"),
    }.items()
}


@dataclass(frozen=True)
class Description:
    """The settings that descriptors depend on, which two sets of leaves must share to compare."""

    recipe: CurveRecipe
    harmonics: int
    points: str

    def as_attrs(self) -> dict:
        """As attributes of a store."""
        return {"curves": vars(self.recipe), "harmonics": self.harmonics, "points": self.points}

    @classmethod
    def of(cls, store: xr.Dataset) -> "Description":
        """From a store's attributes."""
        attrs = store.attrs
        return cls(CurveRecipe(**attrs["curves"]), attrs["harmonics"], attrs["points"])


def texts(store: xr.Dataset, name: str) -> np.ndarray:
    """A variable of text, as Python strings."""
    return store[name].to_numpy().astype(object)


def identity(store: xr.Dataset) -> str:
    """A hash of which leaves a store holds, in order."""
    return hashlib.sha256("".join(texts(store, "key")).encode()).hexdigest()[:24]


def facts_of(url: str, planned: Planned) -> Mapping[str, Any]:
    """What a check may know of a shapes store, whether or not it exists yet."""
    if (facts := planned.facts(url)) is not None:
        return facts
    store = open_store(url, KIND)
    values = store.sizes["ring"] * store.sizes["threshold"]
    return {"leaves": store.sizes["leaf"], "values": values, "description": Description.of(store)}


def leaf_table(store: xr.Dataset) -> pd.DataFrame:
    """A row a leaf, as ``leaves.csv`` begins."""
    flags = texts(store, "flags")
    past = store["share_past_rings"].to_numpy() > 0
    flags[past] = [f"{text}; {PAST_RINGS}".removeprefix("; ") for text in flags[past]]
    return pd.DataFrame(
        {
            "file": texts(store, "file"),
            "leaf": store["number"].to_numpy(),
            **{name: store[name].to_numpy() for name in COLUMNS if name != "reach"},
            "unit": texts(store, "unit"),
            "scale_source": texts(store, "scale_source"),
            "x": store["x"].to_numpy(),
            "y": store["y"].to_numpy(),
            "name": texts(store, "name"),
            "cut_by_edge": ["cut by the edge" in text for text in flags],
            "flags": flags,
        }
    )


def row_blocks(store: xr.Dataset, name: str, rows: np.ndarray) -> Iterator[np.ndarray]:
    """These rows of a variable, which must be in order, a few chunks at a time."""
    variable = store[name].variable
    for part in np.split(rows, 1 + np.flatnonzero(np.diff(rows // (4 * CHUNK_LEAVES)))):
        if len(part):
            yield variable[part[0] : part[-1] + 1].to_numpy()[part - part[0]]


def curve_blocks(url: str, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The curves of these leaves as rows of a matrix, a block at a time."""
    for block in row_blocks(open_store(url, KIND, check=False), "euler_characteristic", rows):
        yield block.reshape(len(block), -1).astype(np.float32)
