"""The interactive map: how each layer is shown, and its data, packed small."""

import base64
import zlib
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.geo.grid import Grid
from leafscape.maps import drawing as map_drawing
from leafscape.maps.drawing import colour_limits, typeset
from leafscape.maps.layout import component_names, flat_layers, mapped_traits, pft_names
from leafscape.report.blocks import Widget

_MOST_CODE = 2**16 - 1
_MOST_NAMED_CELLS = 3000
# Steps across a layer's colour range, at least: for a trait's mean and SD, and for the rest.
_FINE_STEPS, _COARSE_STEPS = 100, 25
_COVER_STEP, _LOG_STEP = 0.01, 0.02
_SPREADS = ("_sd", "_se")
_LABELS = {
    "mean": "mean",
    "sd": "standard deviation",
    "diversity_sd": "diversity of plants (SD)",
    "mean_se": "uncertainty of the mean (SD)",
    "sd_reduction": "reduction of the SD by records",
    "applicable": "area of applicability (1: inside)",
}


@dataclass(frozen=True)
class ShownLayer:
    """A layer as the report shows it."""

    name: str
    trait: str  # the trait that it describes; empty for a layer of the whole map
    label: str  # what it is, given the trait
    title: str
    units: str
    palette: str
    limits: tuple[float, float]


def shown_layers(maps: xr.Dataset) -> dict[str, ShownLayer]:
    """Describe every layer that has one value a cell, by name."""
    traits = {trait.name: trait for trait in mapped_traits(maps)}
    layers = {}
    for name in flat_layers(maps):
        values, attrs = maps[name].load().values, maps[name].attrs
        owner = max((o for o in traits if name.startswith(f"{o}_")), key=len, default="")
        ending = name.removeprefix(f"{owner}_") if owner else name
        title = label = attrs.get("long_name", name)
        if owner and ending in _LABELS:
            label = _LABELS[ending]
            title = f"{traits[owner].long_name}: {label}"
        palette, limits = _colours(name, values)
        units = typeset(attrs.get("units", "1"))
        title = title[:1].upper() + title[1:]
        layers[name] = ShownLayer(name, owner, label, title, units, palette, limits)
    usual = [f"{trait}_{ending}" for trait in traits for ending in _LABELS]
    return {name: layers[name] for name in (*usual, *sorted(layers)) if name in layers}


def _colours(name: str, values: np.ndarray) -> tuple[str, tuple[float, float]]:
    low, high = colour_limits(values)
    if name.endswith("_reduction"):
        return "YlOrRd", (0.0, max(high, 0.01))
    if name.endswith("_applicable"):
        return "outside_inside", (0.0, 1.0)
    if name.endswith(_SPREADS):
        return "magma_r", (low, high)
    if low < 0 < high:
        return "diverging", colour_limits(values, "diverging")
    return "viridis", (low, high)


class _Packer:
    """Columns of numbers as 16-bit codes, differenced so that smooth maps compress well."""

    def __init__(self) -> None:
        self.codes: list[np.ndarray] = []
        self.length = 0

    def add(self, values: np.ndarray, step: float) -> dict[str, float]:
        """Append a column and return how to read it. Code 0 is a missing value."""
        values, known = values.astype(float), np.isfinite(values)
        low, high = (values[known].min(), values[known].max()) if known.any() else (0.0, 0.0)
        step = max(step, (high - low) / (_MOST_CODE - 2)) or 1.0
        base = np.floor(low / step) - 1
        self.codes.append(np.where(known, np.round(values / step) - base, 0).astype("<u2"))
        self.length += len(values)
        start = self.length - len(values)
        return {"start": start, "count": len(values), "step": float(step), "base": float(base)}

    def text(self) -> str:
        """Return every column: differences folded to be positive, low bytes then high, deflated."""
        change = np.diff(np.concatenate(self.codes), prepend=np.uint16(0)).astype("<i2")
        folded = ((change << 1) ^ (change >> 15)).astype("<u2")
        planes = folded.view(np.uint8).reshape(-1, 2).T.tobytes()
        # Small differences seldom repeat in strings, so run lengths do better, and sooner.
        deflater = zlib.compressobj(strategy=zlib.Z_RLE)
        return base64.b64encode(deflater.compress(planes) + deflater.flush()).decode()


def _projection(grid: Grid, mapped: np.ndarray) -> dict[str, Any]:
    """The table of parallels: Equal Earth's for the globe, and a rectangle's for a region."""
    south, north, west, east = grid.box
    if grid.is_global:
        lat, y, half_width = map_drawing.parallels()
        south = min(
            map_drawing.SOUTH, grid.y.lower[mapped.reshape(grid.shape).any(axis=1).argmax()]
        )
    else:
        lat = y = np.array([south, north])
        half_width = np.full(2, (east - west) / 2 * np.cos(np.radians(lat.mean())))
    table = {"lat": lat, "y": y, "halfWidth": half_width}
    return {"south": south, "parallels": {k: v.round(7).tolist() for k, v in table.items()}}


def viewer(
    maps: xr.Dataset,
    layers: dict[str, ShownLayer],
    sites: pd.DataFrame,
    land: np.ndarray,
    faded: np.ndarray,
    hatched: dict[str, np.ndarray],
) -> Widget:
    """Return the viewer of a preview. The masks are as for pictures; ``hatched`` is by trait."""
    packer, grid = _Packer(), Grid.of(maps)
    mapped = np.isfinite(maps["vegetated_fraction"].values).ravel()

    def read(name: str) -> np.ndarray:
        values = maps[name].values
        return values.reshape(*values.shape[:-2], -1)[..., mapped]

    shares = read("pft_fraction")
    present = np.round(shares / _COVER_STEP) > 0
    row, column = grid.locate(sites["lat"].to_numpy(float), sites["lon"].to_numpy(float))
    sites = sites.assign(cell=row * grid.shape[1] + column)[(row >= 0) & (column >= 0)]
    data: dict[str, Any] = {
        "rows": grid.shape[0],
        "columns": grid.shape[1],
        "step": grid.resolution,
        "corner": [grid.box.south, grid.box.west],
        **_projection(grid, mapped),
        "sea": map_drawing.SEA,
        "mapped": packer.add(mapped.astype(float), 1),
        "land": packer.add(land.ravel().astype(float), 1),
        "faded": packer.add(faded.ravel()[mapped].astype(float), 1),
        "pfts": [
            {"name": name, "share": packer.add(share, _COVER_STEP)}
            for name, share in zip(pft_names(maps), shares, strict=True)
        ],
        "layers": [],
        "traits": [],
        "species": _species(sites),
    }
    for layer in layers.values():
        fine = layer.name in (f"{layer.trait}_mean", f"{layer.trait}_sd")
        if not fine and layer.trait in maps.attrs.get("derived_traits", ()):
            continue  # these mirror the fitted traits' layers, and the page must stay small
        step = _round_step(np.ptp(layer.limits) / (_FINE_STEPS if fine else _COARSE_STEPS))
        described = {key: getattr(layer, key) for key in ("name", "trait", "label", "units")}
        values = packer.add(read(layer.name), step)
        data["layers"].append(
            described | {"palette": layer.palette, "limits": layer.limits, "values": values}
        )
    for trait in mapped_traits(maps):
        mean, sd = map(read, component_names(trait))
        step = _LOG_STEP if trait.is_log or not present.any() else np.median(sd[present]) / 20
        own = sites[sites["trait"] == trait.name]
        records = np.bincount(own["cell"], own["records"].to_numpy(float), len(mapped))
        parts = [
            {"mean": packer.add(mean[pft, here], step), "sd": packer.add(sd[pft, here], step / 2)}
            for pft, here in enumerate(present)
        ]
        data["traits"].append(
            {
                "name": trait.name,
                "title": trait.long_name,
                "units": typeset(trait.units),
                "hatched": packer.add(hatched[trait.name].ravel()[mapped].astype(float), 1),
            }
            | {"log": trait.is_log, "parts": parts, "records": packer.add(records[mapped], 1)}
        )
    palettes = sorted({"viridis"} | {layer.palette for layer in layers.values()})
    data["palettes"] = {
        name: map_drawing.colour_map(name)(np.linspace(0, 1, 64), bytes=True)[:, :3].tolist()
        for name in palettes
    }
    data["packed"] = packer.text()
    here = resources.files(__package__)
    html, script = ((here / f"viewer.{kind}").read_text("utf-8") for kind in ("html", "js"))
    return Widget(html, script, data)


def _round_step(step: float) -> float:
    """Round down to 1, 2 or 5 times a power of ten, so that 0 and 1 are stored exactly."""
    power = 10 ** np.floor(np.log10(step))
    return float(max(digit * power for digit in (1, 2, 5) if digit * power <= step * 1.001))


def _species(sites: pd.DataFrame) -> dict[str, str]:
    """A few species for each of the best-sampled cells, by the cell's number."""
    named = sites[sites["species"] != ""].sort_values("records", ascending=False, kind="stable")
    named = named.drop_duplicates("cell").head(_MOST_NAMED_CELLS)
    return dict(zip(named["cell"].astype(str), named["species"], strict=True))
