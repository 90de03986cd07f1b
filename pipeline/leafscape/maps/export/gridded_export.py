"""The maps on a model's grid, with the model's own parameters in every cell."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse

from leafscape.engine.runner import current_runner
from leafscape.errors import InputError
from leafscape.geo.grid import Box, Grid
from leafscape.geo.sphere import unit_vectors
from leafscape.geo.target_grids import TargetGrid, blocks_of, centres
from leafscape.io.stores import Variable
from leafscape.maps.export.leaves import MeanLeaves
from leafscape.maps.export.model_grids import export_grid
from leafscape.maps.export.parameter_export import Maps, ParameterExport, as_maps
from leafscape.maps.export.parameters import Conversion
from leafscape.maps.export.settings import ExportSettings, quantile_label
from leafscape.maps.layout import (
    AREA_LAYERS,
    component_names,
    flat_layers,
    mapped_traits,
    pft_names,
)
from leafscape.maps.regridding import (
    MapLayers,
    Summer,
    Sums,
    Tiling,
    merged,
    reached,
    read_flat,
    sum_lazily,
)
from leafscape.stats.ragged_mixtures import ratio

MODEL_PFT, FILLED = "model_pft", "filled"
FILLINGS = ("has_cover", "predicted_without_cover", "from_nearest_cell", "from_parameter_file")
_MOST_DONORS = 65_000
_KEPT_ATTRS = ("traits", "derived_traits", "model", "resolution")


def regrid(
    maps: Maps,
    grid: str | PathLike[str] | None = None,
    *,
    resolution: float | Sequence[float] | None = None,
    region: Sequence[float] | None = None,
    land_model: str | None = None,
    parameters: str | PathLike[str] | None = None,
    **settings: Any,
) -> xr.Dataset:
    """Move trait maps onto another grid conservatively, with a land model's parameters.

    Parameters
    ----------
    maps : xarray.Dataset, str or path
        Trait maps, or the folder that holds them.
    grid : str or path, optional
        A SCRIP, ESMF mesh or domain file, or a surface data set.
    resolution : float or (float, float), optional
        The degrees of a regular grid, in place of ``grid``. By default, those of the maps.
    region : (south, north, west, east), optional
        Crop the regular grid to this box.
    land_model : {"ctsm", "elm", "fates", "jules"}, optional
        Add this model's leaf parameters, for each of its PFTs in every cell.
    parameters : str or path, optional
        Its parameter file.
    **settings
        ``first_longitude``, or any setting that `pft_parameters` takes.

    Returns
    -------
    xarray.Dataset
        The variables of ``traits.nc``, backed by Dask. PFTs are selected by name.

    Raises
    ------
    InputError
        If a setting or a file is wrong, or does not suit the maps.
    """
    import dask.array
    from dask import delayed

    runner = current_runner()
    checked = ExportSettings.given(
        runner,
        land_model=["netcdf", *filter(None, [land_model])],
        grid=grid,
        resolution=resolution,
        region=region,
        parameters=parameters,
        **settings,
    )
    dataset = as_maps(maps, runner)
    if "member" in dataset.dims or checked.site:
        raise InputError("regrid takes maps and a grid or region, not an ensemble or a site")
    export = ParameterExport(checked, dataset) if checked.model else None
    target, fields = target_and_fields(checked, dataset, export)
    plan = Regridding.of(dataset, target, fields)
    whole, donors = delayed(plan, traverse=False), None
    if plan.fields:
        sums = sum_lazily([plan.fields.leaves], dataset, plan.fields.donor_grid)
        donors = delayed(Fields.donors)(whole.fields, sums[0])
    declared = plan.variables(dataset, target)
    coords = plan.coords(dataset, target)
    leading = {
        n: [len(coords[d]) for d in v.dims[: -len(target.dims)]] for n, v in declared.items()
    }
    ends = np.cumsum([math.prod(sizes) for sizes in leading.values()])
    # All layers of a block come from one task, so they are cut from one array.
    blocks = np.empty([-(-n // c) for n, c in zip(target.shape, plan.chunks, strict=True)], object)
    for index, block in enumerate(blocks_of(target.shape, plan.chunks)):
        part = target.part(*block)
        sums = sum_lazily(plan.summers, dataset, part)
        cells = delayed(part, traverse=False)
        stacked = delayed(_stacked)(whole, sums, cells, donors, list(declared))
        array = dask.array.from_delayed(stacked, (int(ends[-1]), *part.shape), "f4")
        blocks[np.unravel_index(index, blocks.shape)] = array
    layers, variables = dask.array.block(blocks.tolist()), {}
    for (name, each), end in zip(declared.items(), ends, strict=True):
        own = layers[end - math.prod(leading[name]) : end].reshape(*leading[name], *target.shape)
        variables[name] = declared_layer(each, own.astype(each.dtype))
    regridded = xr.Dataset(variables, coords, plan.attrs(dataset))
    named = {dim: coords[f"{dim}_name"].values for dim in ("pft", MODEL_PFT) if dim in coords}
    kept = {name: each for name, each in coords.items() if name != "quantile"}
    attrs = regridded.attrs | {"simulated": dataset.attrs.get("simulated", 0)}
    exported = xr.Dataset(dict(export_layers(regridded)), kept, attrs)
    return runner.annotated(exported.assign_coords(named))


def declared_layer(declared: Variable, values: Any) -> xr.Variable:
    """Return values with the dimensions and attributes that were declared for them."""
    attrs = {"units": declared.units, "long_name": declared.long_name, **declared.attrs}
    return xr.Variable(declared.dims, values, attrs)


def _stacked(
    plan: "Regridding", sums: list[Sums], grid: TargetGrid, donors: Any, names: list[str]
) -> np.ndarray:
    layers = plan.layers(sums, grid, donors)
    return np.concatenate([layers[name].reshape(-1, *grid.shape) for name in names], dtype="f4")


class Donors(NamedTuple):
    """Mean leaves on a coarse grid, for cells that the maps give none."""

    positions: np.ndarray  # (cell, 3), on the unit sphere
    means: np.ndarray  # (cell, PFT, trait, member)


@dataclass(frozen=True)
class Fields:
    """A model's parameters for each of its PFTs in every cell of a grid."""

    leaves: MeanLeaves
    conversion: Conversion
    pfts: list[str]
    paired: np.ndarray
    first_number: int
    units: dict[str, tuple[str, str]]  # of the parameters that change
    donor_grid: Grid
    within: Box | None
    """Beyond regional maps, the file's own values are better than the nearest cell's."""
    topounits: int

    @classmethod
    def of(cls, export: ParameterExport, mapped: Grid, topounits: int) -> "Fields":
        """Plan the fields of an export from maps on this grid."""
        any_leaf = {trait.name: np.ones(len(export.file.pfts)) for trait in export.traits}
        every = math.ceil(math.sqrt(math.prod(mapped.shape) / _MOST_DONORS))
        return cls(
            replace(export.leaves, where_absent=True),
            export.conversion,
            export.file.pfts,
            export.paired,
            int(export.file.model not in ("ctsm", "elm")),
            {name: export.units(name) for name in export.conversion.of_leaves(any_leaf)},
            merged(mapped, *(np.arange(0, size, every) for size in mapped.shape)),
            mapped.box if export.settings.parameters and not mapped.is_global else None,
            topounits,
        )

    def coords(self) -> dict[str, xr.Variable]:
        """Number and name the model's PFTs as it does, and number any topographic units."""
        numbers = np.arange(len(self.pfts), dtype="i4") + self.first_number
        units = np.arange(1, self.topounits + 1, dtype="i4")
        within = {"topounit": xr.Variable("topounit", units, {"long_name": "topographic unit"})}
        return (within if self.topounits else {}) | {
            MODEL_PFT: xr.Variable(MODEL_PFT, numbers, {"long_name": "PFT of the land model"}),
            f"{MODEL_PFT}_name": xr.Variable(MODEL_PFT, self.pfts, {"long_name": "its name"}),
        }

    def variables(self, grid: TargetGrid, chunks: tuple[int, ...]) -> dict[str, Variable]:
        """Declare the fields."""
        dims, chunks = (MODEL_PFT, *grid.dims), (-1, *chunks)
        flags = {"flag_values": list(range(len(FILLINGS))), "flag_meanings": " ".join(FILLINGS)}
        return {
            _plain(name): Variable(dims, "f4", chunks, cf, f"{name} ({own})", {"model_units": own})
            for name, (own, cf) in self.units.items()
        } | {FILLED: Variable(dims, "i1", chunks, "1", "source of the PFT's parameters", flags)}

    def donors(self, sums: Sums) -> Donors:
        """Return the donors, given the sums over ``donor_grid``."""
        if not len(sums.cells):
            raise InputError("maps: they have no vegetation")
        lat, lon = (each[sums.cells] for each in centres(self.donor_grid))
        return Donors(unit_vectors(lat, lon), self.leaves.means(sums)[0].astype("f4"))

    def by_member(
        self, sums: Sums, grid: TargetGrid, donors: Donors
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yield each member's fields, as (PFT, *grid.shape). Maps have one member."""
        means, filling = self._filled(sums, grid, donors)
        conversion = self.conversion.among(self.paired)

        def on_grid(paired: np.ndarray, others: np.ndarray, dtype: str) -> np.ndarray:
            field = np.repeat(others.astype(dtype)[:, None], len(paired), axis=1)
            field[self.paired] = paired.T
            return field.reshape(-1, *grid.shape)

        filled = on_grid(filling, np.full(len(self.pfts), len(FILLINGS) - 1), "i1")
        for member in np.moveaxis(means, -1, 0):
            values = conversion.of_leaves(self.leaves.leaves(member.astype(float)))
            values = conversion.in_effect(values)
            yield {
                _plain(name): on_grid(values[name], self.conversion.old[name], "f4")
                for name in self.units
            } | {FILLED: filled}

    def _filled(
        self, sums: Sums, grid: TargetGrid, donors: Donors
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (cell, PFT, trait, member) means, and the position in FILLINGS of their source."""
        from scipy.spatial import KDTree

        lat, lon = centres(grid)
        means = np.full((len(lat), *donors.means.shape[1:]), np.nan, "f4")
        filling = np.full(means.shape[:2], 3, "i1")
        if len(sums.cells):
            means[sums.cells], present = self.leaves.means(sums)
            known = np.isfinite(means[sums.cells, :, 0, 0])
            filling[sums.cells] = np.select([present, known], [0, 1], 3)
        wanting = filling == 3
        if self.within:
            wanting &= np.logical_and(*self.within.holds(lat, lon))[:, None]
        positions, has = unit_vectors(lat, lon), np.isfinite(donors.means[:, :, 0, 0]).T
        # PFTs that are predicted in the same cells, as all are in newer maps, share one search.
        alike: dict[bytes, list[int]] = {}
        for pft in np.flatnonzero(has.any(axis=1) & wanting.any(axis=0)).tolist():
            alike.setdefault(has[pft].tobytes(), []).append(pft)
        for pfts in alike.values():
            rows, cells = np.flatnonzero(has[pfts[0]]), np.flatnonzero(wanting[:, pfts].any(axis=1))
            tree = KDTree(donors.positions[rows], balanced_tree=False, compact_nodes=False)
            nearest = rows[tree.query(positions[cells])[1]]
            for pft in pfts:
                own = wanting[cells, pft]
                means[cells[own], pft], filling[cells[own], pft] = (
                    donors.means[nearest[own], pft],
                    2,
                )
        return means, filling


def _plain(name: str) -> str:
    return name.replace("[", "_").removesuffix("]")


@dataclass(frozen=True)
class MemberMeans:
    """The mean of each trait over all plants, for each member of an ensemble."""

    names: list[str]

    def reads(self, maps: xr.Dataset) -> list[str]:
        """Name the variables that it needs."""
        return self.names

    def sums(self, tile: xr.Dataset, areas: sparse.csc_array) -> Sums:
        """Sum one tile."""
        used = np.flatnonzero((read_flat(tile, "pft_fraction") > 0).any(axis=0))
        cells, areas = reached(areas, used)
        areas = areas[:, used]
        values = {name: areas @ read_flat(tile, name)[:, used].T for name in self.names}
        return Sums(cells, values | {"mapped": areas.sum(axis=1)})

    def layers(self, sums: Sums, grid: TargetGrid, member: int) -> dict[str, np.ndarray]:
        """Return one member's means on the grid."""
        layers = {name: np.full(math.prod(grid.shape), np.nan, "f4") for name in self.names}
        for name in self.names if len(sums.cells) else ():
            layers[name][sums.cells] = ratio(sums.values[name][:, member], sums.values["mapped"])
        return {name: values.reshape(grid.shape) for name, values in layers.items()}


@dataclass(frozen=True)
class Regridding:
    """What each block of the regridded store is made from."""

    map_layers: MapLayers
    fields: Fields | None
    chunks: tuple[int, ...]

    @classmethod
    def of(cls, maps: xr.Dataset, grid: TargetGrid, fields: Fields | None) -> "Regridding":
        """Plan how to move maps onto a grid."""
        return cls(MapLayers.of(maps), fields, Tiling.of(maps).block_shape(grid))

    @property
    def summers(self) -> list[Summer]:
        """What ``layers`` needs the sums of."""
        return [self.map_layers, *([self.fields.leaves] if self.fields else [])]

    def coords(self, maps: xr.Dataset, grid: TargetGrid) -> dict[str, xr.Variable]:
        """Return the store's coordinates."""
        names = pft_names(maps)
        numbers = np.arange(1, len(names) + 1, dtype="i4")
        return {
            **grid.coords(),
            "pft": xr.Variable("pft", numbers, {"long_name": "plant functional type"}),
            "pft_name": xr.Variable("pft", names, {"long_name": "name of the PFT"}),
            "quantile": maps["quantile"].variable,
            **(self.fields.coords() if self.fields else {}),
        }

    def variables(self, maps: xr.Dataset, grid: TargetGrid) -> dict[str, Variable]:
        """Declare the store's variables."""
        fields = self.fields.variables(grid, self.chunks) if self.fields else {}
        return self.map_layers.variables(maps, grid, self.chunks) | fields

    def attrs(self, maps: xr.Dataset) -> dict[str, Any]:
        """Return what the store keeps of the maps' attributes."""
        return {key: maps.attrs[key] for key in _KEPT_ATTRS if key in maps.attrs}

    def layers(
        self, sums: list[Sums], grid: TargetGrid, donors: Donors | None
    ) -> dict[str, np.ndarray]:
        """Return every variable on one block."""
        layers = self.map_layers.layers(sums[0], grid)
        if self.fields and donors:
            layers |= next(self.fields.by_member(sums[1], grid, donors))
        return layers


def target_and_fields(
    settings: ExportSettings, maps: xr.Dataset, export: ParameterExport | None
) -> tuple[TargetGrid, Fields | None]:
    """Return the grid that the settings ask for, and the model's fields if there is a model."""
    mapped = Grid.of(maps)
    grid = export_grid(settings, mapped)
    return grid.cells, Fields.of(export, mapped, grid.topounits) if export else None


def export_layers(
    regridded: xr.Dataset, only: Sequence[str] | None = None
) -> Iterator[tuple[str, xr.Variable]]:
    """Yield the variables of a gridded file, in the traits' own units, from the regridded store.

    Each quantile has its own, as cdo skips a fourth dimension. Nothing else is read than they need.
    """
    stored = regridded.variables
    plain = [*sorted(flat_layers(regridded)), "pft_fraction", *AREA_LAYERS]
    yield from ((name, stored[name]) for name in plain if not only or name in only)
    for trait in mapped_traits(regridded):
        for index, level in enumerate(stored["quantile"].values):
            if not only or f"{trait.name}_{quantile_label(level)}" in only:
                attrs = {
                    "units": trait.units,
                    "long_name": f"{level:g} quantile of {trait.long_name}",
                }
                layer = stored[f"{trait.name}_quantile"][index]
                yield f"{trait.name}_{quantile_label(level)}", _described(layer, attrs)
        names = {f"{trait.name}_pft_mean": "mean", f"{trait.name}_pft_sd": "standard deviation"}
        if not only or names.keys() & only:
            mean, sd = (stored[name] for name in component_names(trait))
            if trait.is_log:
                variance = sd.data**2
                mean = mean.copy(data=np.exp(mean.data + variance / 2))
                sd = mean * np.sqrt(np.expm1(variance))
            for (name, title), layer in zip(names.items(), (mean, sd), strict=True):
                attrs = {"units": trait.units, "long_name": f"{title} of {trait.long_name} by PFT"}
                if not only or name in only:
                    yield name, _described(layer, attrs)
    for name in map(str, regridded.data_vars):
        if MODEL_PFT in stored[name].dims and (not only or name in only):
            yield name, by_topounit(stored[name], regridded.sizes.get("topounit", 0))


def _described(layer: xr.Variable, attrs: dict[str, str]) -> xr.Variable:
    return xr.Variable(layer.dims, layer.data, attrs)


def by_topounit(field: xr.Variable, topounits: int) -> xr.Variable:
    """Repeat a field for each topographic unit, in ELM's order of dimensions."""
    sizes = list(field.sizes.items())
    return (
        field.set_dims(dict([sizes[0], ("topounit", topounits), *sizes[1:]]))
        if topounits
        else field
    )
