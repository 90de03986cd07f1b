"""Users' covariate layers and PFT cover, CTSM and ELM surface data among them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, TypeVar

import numpy as np
import xarray as xr
from pydantic import Field, model_validator

from leafscape.engine.runner import Runner
from leafscape.engine.step import Input, Settings
from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.geo.raster_grid import Raster
from leafscape.geo.sphere import unit_vectors
from leafscape.io.rasters import (
    dataset_raster,
    is_image,
    open_gridded,
    open_raster,
    raster_variables,
    source_name,
)
from leafscape.maps.covariates.layer_units import conversion, has_dimension, is_rate
from leafscape.maps.covariates.public_grids import COVARIATES, EXTRA_COVARIATES
from leafscape.maps.pfts import PAPER_SCHEME, PftScheme

Chosen = TypeVar("Chosen", bound=Settings)
_SURFACE_PFTS, _SURFACE_NATURAL = "PCT_NAT_PFT", "PCT_NATVEG"
_SAMPLED_VALUES = 20_000_000
# Cover that was rounded class by class may add up to a little over the whole.
_ROUNDING = 1.06
# No mean of sunlight reaches this many W m-2, and no sum of twelve monthly means is less.
_MOST_SUNLIGHT = 450


class GridFile(Settings):
    """A netCDF, GeoTIFF or Zarr input. A bare path stands for ``{file: PATH}``."""

    file: Input = Field(description="The file or store.")
    variable: str | None = Field(None, description="Its variable or band, if it has several.")
    units: str | None = Field(None, description="Its units, if the file does not give them.")

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return value if isinstance(value, dict | cls) else {"file": str(value)}


class LayerFile(GridFile):
    """One covariate."""

    combine: Literal["mean", "sum", "min", "max"] | None = Field(
        None, description="How to reduce a third axis, such as months or soil depths."
    )


def with_grids(kind: type[Chosen], runner: Runner, keywords: Mapping[str, Any]) -> Chosen:
    """Check a public function's keywords, of which layers and cover may be xarray objects."""

    def located(spec: type[GridFile], given: Any) -> GridFile:
        fields = dict(given) if isinstance(given, dict) else {"file": given}
        file = runner.locate(fields.get("file"))
        if isinstance(file, xr.DataArray):
            file = file.to_dataset(name=file.name or "value")
        stand_in = "dataset" if isinstance(file, xr.Dataset) else file
        return spec.checked(**fields | {"file": stand_in}).model_copy(update={"file": file})

    given = {name: value for name, value in keywords.items() if value is not None}
    grids: dict[str, Any] = {}
    if isinstance(given.get("layers"), dict):
        grids["layers"] = {n: located(LayerFile, each) for n, each in given.pop("layers").items()}
    if "cover" in given:
        grids["cover"] = located(GridFile, given.pop("cover"))
    return kind.checked(**given).model_copy(update=grids)


@contextmanager
def open_layer(name: str, layer: LayerFile) -> Iterator[Raster]:
    """Open a covariate as a raster of one layer."""
    variable = layer.variable or (name if name in raster_variables(layer.file) else None)
    with open_raster(layer.file, variable) as raster:
        if len(raster.layers) > 1 and not layer.combine:
            raise InputError(
                f"layers.{name}: {raster.source} has {len(raster.layers)} layers "
                f"({', '.join(raster.layers[:12])}). Choose a band with `variable`, or set "
                f"`combine` to mean, sum, min or max."
            )
        reduce = getattr(np, layer.combine or "mean")
        single = raster.derive(lambda block: reduce(block, axis=0, keepdims=True), [name])
        yield replace(single, units=layer.units or raster.units)


def built_in_units(name: str) -> str:
    """The units of the public covariate of this name; empty if there is none."""
    return (COVARIATES.get(name) or EXTRA_COVARIATES.get(name) or ("",))[0]


@contextmanager
def open_covariate(name: str, layer: LayerFile, units: str | None = None) -> Iterator[Raster]:
    """Open a layer in ``units``: by default those of the built-in covariate that it replaces."""
    units = units or built_in_units(name)
    with open_layer(name, layer) as raster:
        given = raster.units
        if not (units and given):
            yield raster
            return
    is_number = units == built_in_units(name) in ("1", "count")
    if (found := conversion(given, units)) is None or (is_number and has_dimension(given)):
        raise InputError(
            f"layers.{name}: {raster.source} is in {given}, and {name} in {units}. Choose another "
            "`variable`, or correct its `units`."
        )

    def converted(block: np.ndarray) -> np.ndarray:
        values = block * found[0] + found[1]
        # The paper's radiation is the sum of the twelve months.
        return np.where(values < _MOST_SUNLIGHT, 12 * values, values) if name == "rad" else values

    # A year's total is the mean rate over a year, however many months or years the file has.
    if layer.combine == "sum" and is_rate(given) and is_rate(units):
        layer = layer.model_copy(update={"combine": "mean"})
    with open_layer(name, layer) as raster:
        yield replace(raster.derive(converted, [name]), units=units)


@contextmanager
def open_cover(cover: GridFile, scheme: PftScheme) -> Iterator[Raster]:
    """Open PFT cover as a raster with a layer for each PFT, in shares of a cell's area.

    ``cover.units`` must be settled; see ``settle_cover``.
    """
    with _open_cover_layers(cover, scheme) as raster:
        if cover.units == "class":
            yield raster.derive(lambda block: _one_hot(block, raster, len(scheme)), scheme.names)
            return
        matrix = _layers_to_pfts(raster, scheme) / (100 if cover.units == "percent" else 1)

        def shares(block: np.ndarray) -> np.ndarray:
            values = np.tensordot(matrix, np.nan_to_num(block), axes=1)
            total = values.sum(axis=0)
            if values.min() < -1e-6 or total.max() > _ROUNDING:
                raise InputError(
                    f"{raster.source}: read in {cover.units}s, a cell's cover adds up to "
                    f"{total.max():.0%} and its least value is {values.min():.3g}. Cover cannot "
                    f"be negative or exceed the cell: check `cover.units` and the fill value."
                )
            return values.clip(min=0) / np.maximum(total, 1)

        yield raster.derive(shares, scheme.names)


def settle_cover(cover: GridFile, scheme: PftScheme) -> GridFile:
    """Check a cover file, and return it with units of ``fraction``, ``percent`` or ``class``."""
    if cover.units not in (None, "fraction", "percent", "class"):
        raise InputError(f"cover.units: need fraction, percent or class, not {cover.units!r}")
    with _open_cover_layers(cover, scheme) as raster:
        stride = -(-len(raster.layers) * len(raster.lat) * len(raster.lon) // _SAMPLED_VALUES)
        batches = np.array_split(np.arange(len(raster.lat)), min(len(raster.lat), 10 * stride))
        batches = batches[::stride]
        largest = max(np.nan_to_num(raster.read(rows)).max() for rows in batches)
        if largest <= 0 and stride == 1:
            raise InputError(f"{raster.source}: it holds no cover above zero")
        if len(raster.layers) == 1 and len(scheme) > 1 and scheme.find(raster.name) is None:
            units = "class"
        elif raster.units.lower() in ("%", "percent", "percentage") or largest > _ROUNDING:
            units = "percent"
        else:
            units = "fraction"
    settled = cover.model_copy(update={"units": cover.units or units})
    with open_cover(settled, scheme) as raster:
        for rows in batches:
            raster.read(rows)
    return settled


@contextmanager
def _open_cover_layers(cover: GridFile, scheme: PftScheme) -> Iterator[Raster]:
    if is_image(cover.file):
        with open_raster(cover.file, cover.variable) as raster:
            yield raster
        return
    source = source_name(cover.file)
    with open_gridded(cover.file) as dataset:
        names = [str(name) for name in dataset.data_vars]
        if _SURFACE_PFTS in names and cover.variable in (None, _SURFACE_PFTS):
            yield _surface_cover(dataset, source, scheme)
            return
        stacks = [name for name in names if "pft" in name.lower() and dataset[name].ndim > 2]
        by_pft = [name for name in names if scheme.find(name) is not None]
        chosen = (
            ["pft_fraction"] if "pft_fraction" in names else stacks if len(stacks) == 1 else by_pft
        )
        yield dataset_raster(dataset, cover.variable or chosen or None, source)


def _surface_cover(dataset: xr.Dataset, source: str, scheme: PftScheme) -> Raster:
    """The natural PFTs of a surface data set, in percent of the cell."""
    needed = {_SURFACE_NATURAL, "LATIXY", "LONGXY"}
    needed |= {"TopounitFracArea"} if "topounit" in dataset[_SURFACE_PFTS].dims else set()
    if absent := needed - set(dataset.variables):
        raise InputError(f"{source}: as surface data it needs {', '.join(sorted(absent))}")
    percent = dataset[_SURFACE_PFTS] * dataset[_SURFACE_NATURAL] / 100
    # Cells at sea hold filler vegetation, so the land's share must come into the weight.
    for name in ("LANDFRAC_PFT", "PFTDATA_MASK"):
        if name in dataset:
            percent = percent * dataset[name]
    if "topounit" in percent.dims:  # ELM pads its topographic units with negative fill values
        percent = (percent * dataset["TopounitFracArea"].clip(min=0)).sum("topounit")
    lat, lon = dataset["LATIXY"], dataset["LONGXY"]
    planar = lat.ndim == 2 and min(lat.shape) > 1
    if planar and max(np.ptp(lat.values, axis=1).max(), np.ptp(lon.values, axis=0).max()) < 1e-4:
        cells = xr.Dataset({"cover": percent, "lat": lat, "lon": lon})
        raster = dataset_raster(cells, "cover", source)
    else:
        values = percent.transpose(..., *lat.dims).values.reshape(-1, lat.size)
        raster = _scattered(values, lat.values.ravel(), lon.values.ravel(), source)
    layers = _in_clm_order(len(raster.layers), scheme) or raster.layers
    return replace(raster, layers=layers, units="percent")


def _in_clm_order(count: int, scheme: PftScheme) -> list[str]:
    """Names for 15 or 17 layers, if the scheme has the rules to take CLM's PFTs in."""
    if count in (15, 17) and any(pft.growth_form for pft in scheme.pfts):
        return ["not_vegetated", *PAPER_SCHEME.names, "c3_crop", "c3_irrigated"][:count]
    return []


def _scattered(values: np.ndarray, lat: np.ndarray, lon: np.ndarray, source: str) -> Raster:
    """Lay the cells of an unstructured grid on a regular one, each as far as its neighbours."""
    from scipy.spatial import KDTree

    if not (np.abs(lat) <= 90).all() or not np.isfinite(lon).all():
        raise InputError(f"{source}: LATIXY and LONGXY are not all in degrees")
    grid = Grid.at(0.25)
    tree = KDTree(unit_vectors(lat, lon))
    spacing = tree.query(tree.data, k=[2])[0][:, 0]
    reach = np.maximum(np.where(np.isfinite(spacing), spacing, 0), np.radians(grid.resolution))
    padded = np.column_stack([values, np.full(len(values), np.nan)]).astype(np.float32)

    def fetch(rows: slice, columns: slice) -> np.ndarray:
        centres = unit_vectors(*np.meshgrid(grid.lat[rows], grid.lon[columns], indexing="ij"))
        distance, cell = tree.query(centres, distance_upper_bound=reach.max())
        return padded[:, np.where(distance <= np.append(reach, 0)[cell], cell, -1)]

    return Raster.on(source, grid.lat, grid.lon, fetch, [str(n) for n in range(len(values))])


def _layers_to_pfts(raster: Raster, scheme: PftScheme) -> np.ndarray:
    """A (PFT, layer) matrix of which layer holds which PFT."""
    labels, count = list(raster.layers), len(raster.layers)
    numbers = [
        re.fullmatch(r"(?:band|layer)?[ _]*(\d+)", label, re.ASCII | re.I) for label in labels
    ]
    if all(numbers):
        numbered = [int(number[1]) for number in numbers if number]
        bare_first = ["not_vegetated", *scheme.names] if min(numbered) == 0 else []
        choices = (scheme.names, _in_clm_order(count, scheme), bare_first)
        ordered = next((names for names in choices if len(names) == count), [])
        labels = [ordered[rank] for rank in np.argsort(np.argsort(numbered))] if ordered else []
    matrix = np.zeros((len(scheme), count), np.float32)
    of_paper = dict(zip(PAPER_SCHEME.names, scheme.translate_paper()[0], strict=True))
    for layer, label in enumerate(labels):
        pft = of_paper.get(label) if scheme.find(label) is None else scheme.find(label)
        if pft is None and not re.search(r"bare|not.veg|crop|irrig|^pft.?0+$", label, re.I):
            raise InputError(
                f"{raster.source}: its layer {label!r} is none of the PFTs "
                f"{', '.join(scheme.names)}. Rename it, or declare your own `pfts`."
            )
        if pft is not None and pft >= 0:
            matrix[pft, layer] = 1
    if not matrix.any():
        also = " (or CLM's 15 or 17)" if scheme == PAPER_SCHEME else ""
        raise InputError(
            f"{raster.source}: need a layer for each of the {len(scheme)} PFTs{also}, found "
            f"{count}. Name the layers after their PFTs, or declare your own `pfts`."
        )
    return matrix


def _one_hot(block: np.ndarray, raster: Raster, pfts: int) -> np.ndarray:
    classes = np.nan_to_num(block[:1])
    if (wrong := classes[~np.isin(classes, np.arange(pfts + 1))]).size:
        raise InputError(
            f"{raster.source}: cover with one layer must hold PFT numbers from 1 to {pfts}, and 0 "
            f"for none, but it holds {wrong[0]:g}"
        )
    return classes == np.arange(1, pfts + 1)[:, None, None]
