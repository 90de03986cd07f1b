"""``shapes.zarr``: its layout, and the tables and matrices that the analyses take from it."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from leafscape.engine.step import Planned, Settings
from leafscape.errors import InputError
from leafscape.io.stores import Variable, find_store, open_store
from leafscape.shapes.descriptors.kernels import margin
from leafscape.shapes.descriptors.kernels.descriptors import describe
from leafscape.shapes.descriptors.kernels.euler import RIM, CurveRecipe
from leafscape.shapes.outlines import library
from leafscape.shapes.outlines.kernels.contacts import OVERLAP

KIND = "shapes"
CHUNK_LEAVES = 256
SKETCH_POINTS = 256
TRADITIONAL = ("circularity", "aspect_ratio", "solidity")
PAST_RINGS = "reaches past the rings"
LENGTHS = ("perimeter", "length", "width")

_FARTHEST_REACH = 8.0
_MOST_VALUES = 64_000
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
        "hole_area": (f"square of {_SIZE}", "area of the holes inside the outline"),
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

    def checked(self) -> "Description":
        """Itself, unless its curves are too large to hold."""
        recipe = self.recipe
        if (values := recipe.rings * recipe.thresholds) > _MOST_VALUES:
            raise InputError(f"rings x thresholds is {values:,}; the limit is {_MOST_VALUES:,}")
        if recipe.reach > _FARTHEST_REACH:
            raise InputError(
                f"the rings reach {recipe.reach:g} radii; lower rings or ring_spacing to keep them "
                f"within {_FARTHEST_REACH:g}"
            )
        return self

    def coords(self) -> dict[str, Any]:
        """What labels the descriptors' own dimensions."""
        return {
            "ring": np.arange(1, self.recipe.rings + 1),
            "threshold": self.recipe.levels,
            "harmonic": np.arange(1, self.harmonics + 1),
            "coefficient": list("abcd"),
            "margin_descriptor": list(margin.NAMES),
        }

    def describe(self, outlines: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """``ARRAYS`` and the measurements, with lengths in the outlines' own units."""
        values = describe(outlines, self.recipe, self.harmonics, self.points == "as_given")
        values["sketch"] = values.pop("spaced")[:, :: margin.SAMPLES // SKETCH_POINTS]
        return values


class CurveSettings(Settings):
    rings: int = Field(16, ge=1, le=128, description="Rings, each with a curve.")
    thresholds: int = Field(500, ge=2, le=10_000, description="Values a curve, from 3 down to 0.")
    bandwidth: float = Field(
        0.085, ge=0.02, le=1, description="Of the density, in root-mean-square radii."
    )
    ring_spacing: float = Field(
        0.1, ge=0.02, le=1, description="Distance between rings, and their width, likewise."
    )
    points: Literal["even", "as_given"] = Field(
        "even", description="Space points evenly along the outline, or take them as the paper does."
    )
    harmonics: int = Field(20, ge=2, le=100, description="Elliptic Fourier harmonics.")

    def description(self) -> Description:
        """What decides the descriptors."""
        recipe = CurveRecipe(self.rings, self.thresholds, self.bandwidth, self.ring_spacing)
        return Description(recipe, self.harmonics, self.points).checked()


def open_model(url: str) -> xr.Dataset:
    """The shape model at ``url``, or failing that a bare morphospace."""
    has_space_only = not find_store(url, "shape_model") and find_store(url, "morphospace")
    return open_store(url, "morphospace" if has_space_only else "shape_model")


def leaf_coords(leaves: pd.DataFrame) -> dict[str, xr.Variable]:
    """What a store says of each leaf of a library, besides its descriptors."""
    described = library.as_coords("leaf", leaves)
    unknown = np.where(leaves["scale_source"] == "normalised", "normalised", "px")
    unit = np.where(leaves["units_per_cm"].notna(), "cm", unknown)
    kept = ("file", "number", "name", "key", "x", "y", "units_per_cm", "scale_source", "flags")
    return {
        **{name: described[name] for name in kept},
        "unit": xr.Variable("leaf", unit, {"long_name": "unit of the lengths"}),
    }


def scaled_columns(leaves: pd.DataFrame, measured: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """``COLUMNS``, from a library's leaves and their measurements in the files' own units."""
    scale = leaves["units_per_cm"].fillna(1).to_numpy()
    areas = {"area": leaves["raw_area"] / scale**2, "hole_area": leaves["raw_holes"] / scale**2}
    values = {**measured, **areas}
    return {name: np.asarray(values[name]) / (scale if name in LENGTHS else 1) for name in COLUMNS}


def past_rings_warning(reach: np.ndarray, recipe: CurveRecipe) -> str:
    """What to tell the user if any leaf reaches past the rings."""
    if not (count := int((reach > recipe.reach).sum())):
        return ""
    needed = math.ceil(reach.max() / recipe.ring_spacing) - RIM
    return (
        f"{count:,} of {len(reach):,} leaves reach past the rings, so their curves miss their far "
        f"ends. They are flagged in leaves.csv; rings={needed} would take in all of them."
    )


def is_whole(store: xr.Dataset) -> np.ndarray:
    """Which leaves have an outline of their own, and so a shape."""
    return np.array([OVERLAP not in flags for flags in texts(store, "flags")], bool)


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
