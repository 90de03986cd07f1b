"""The interactive map: its data, packed small, and the page and script that show them."""

import base64
import zlib
from importlib import resources
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.maps import drawing as map_drawing
from leafscape.maps.layout import component_names, mapped_traits, pft_names, read_cells
from leafscape.maps.mapping.layer_styles import ShownLayer
from leafscape.report.blocks import Widget

_MOST_CODE = 2**16 - 1
_MOST_NAMED_CELLS = 3000
# Steps across a layer's colour range, at least: for a trait's mean and SD, and for the rest.
_FINE_STEPS, _COARSE_STEPS = 100, 25
_COVER_STEP, _LOG_STEP = 0.01, 0.02


class _Packer:
    """Columns of numbers as 16-bit codes, differenced so that smooth maps compress well."""

    def __init__(self) -> None:
        self.codes: list[np.ndarray] = []
        self.length = 0

    def add(self, values: np.ndarray, step: float) -> dict[str, float]:
        """Append a column and return how to read it. Code 0 is a missing value."""
        known = np.isfinite(values)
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


def viewer(maps: xr.Dataset, layers: dict[str, ShownLayer], sites: pd.DataFrame) -> Widget:
    """Return the viewer of a global map of at most 0.5 degree resolution."""
    packer = _Packer()
    shares = np.nan_to_num(read_cells(maps, "pft_fraction"))
    mapped = shares.any(axis=1)
    shares = shares[mapped]
    present = np.round(shares / _COVER_STEP) > 0
    lat, y, half_width = map_drawing.parallels()
    data: dict[str, Any] = {
        "rows": maps.sizes["lat"],
        "columns": maps.sizes["lon"],
        "south": min(map_drawing.SOUTH, _southern_edge(maps, mapped)),
        "parallels": {"lat": lat.tolist(), "y": _rounded(y), "halfWidth": _rounded(half_width)},
        "sea": map_drawing.SEA,
        "mapped": packer.add(mapped.astype(float), 1),
        "pfts": [
            {"name": name, "share": packer.add(share, _COVER_STEP)}
            for name, share in zip(pft_names(maps), shares.T, strict=True)
        ],
        "layers": [],
        "traits": [],
        "species": _species(maps, sites),
    }
    for layer in layers.values():
        fine = layer.name in (f"{layer.trait}_mean", f"{layer.trait}_sd")
        if not fine and layer.trait in maps.attrs.get("derived_traits", ()):
            continue  # these mirror the fitted traits' layers, and the page must stay small
        step = _round_step(np.ptp(layer.limits) / (_FINE_STEPS if fine else _COARSE_STEPS))
        described = {key: getattr(layer, key) for key in ("name", "trait", "label", "units")}
        values = packer.add(read_cells(maps, layer.name, mapped), step)
        data["layers"].append(
            described | {"palette": layer.palette, "limits": layer.limits, "values": values}
        )
    for trait in mapped_traits(maps):
        mean, sd = (read_cells(maps, name, mapped) for name in component_names(trait))
        step = _LOG_STEP if trait.is_log or not present.any() else np.median(sd[present]) / 20
        own = sites[sites["trait"] == trait.name]
        records = np.bincount(_cells(maps, own), own["records"].to_numpy(float), len(mapped))
        parts = [
            {"mean": packer.add(mean[here, pft], step), "sd": packer.add(sd[here, pft], step / 2)}
            for pft, here in enumerate(present.T)
        ]
        data["traits"].append(
            {
                "name": trait.name,
                "title": trait.long_name,
                "units": map_drawing.typeset(trait.units),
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


def _rounded(values: np.ndarray) -> list[float]:
    return values.round(7).tolist()


def _round_step(step: float) -> float:
    """Round down to 1, 2 or 5 times a power of ten, so that 0 and 1 are stored exactly."""
    power = 10 ** np.floor(np.log10(step))
    return float(max(digit * power for digit in (1, 2, 5) if digit * power <= step * 1.001))


def _southern_edge(maps: xr.Dataset, mapped: np.ndarray) -> float:
    row = int(mapped.argmax()) // maps.sizes["lon"]
    return row * 180 / maps.sizes["lat"] - 90


def _cells(maps: xr.Dataset, sites: pd.DataFrame) -> np.ndarray:
    step = 180 / maps.sizes["lat"]
    row = (sites["lat"].to_numpy(float) + 90) // step
    column = (sites["lon"].to_numpy(float) + 180) // step
    return (row * maps.sizes["lon"] + column).astype(int)


def _species(maps: xr.Dataset, sites: pd.DataFrame) -> dict[str, str]:
    """A few species for each of the best-sampled cells, by the cell's number."""
    named = sites[sites["species"] != ""].sort_values("records", ascending=False, kind="stable")
    named = named.assign(cell=_cells(maps, named)).drop_duplicates("cell").head(_MOST_NAMED_CELLS)
    return dict(zip(named["cell"].astype(str), named["species"], strict=True))
