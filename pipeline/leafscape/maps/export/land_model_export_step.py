"""The step that turns maps and ensembles into the files that a land model reads."""

import functools
import json
import math
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.geo.target_grids import Block, TargetGrid, blocks_of
from leafscape.io import files, public
from leafscape.io.stores import LostChunksError, StoreWriter, open_store, provenance_attrs
from leafscape.maps import regridding
from leafscape.maps.export import gridded_files
from leafscape.maps.export.gridded_export import (
    Donors,
    Fields,
    MemberMeans,
    Regridding,
    by_topounit,
    declared_layer,
    target_and_fields,
)
from leafscape.maps.export.leaves import member_groups
from leafscape.maps.export.model_grids import describe, export_grid
from leafscape.maps.export.parameter_export import (
    ParameterExport,
    named_parameters,
    read_parameters,
)
from leafscape.maps.export.parameters import Values
from leafscape.maps.export.settings import (
    CHANGES,
    GRID_STORE,
    MEMBERS,
    OUTPUTS,
    SUMMARY,
    VCMAX_TABLE,
    ExportSettings,
)
from leafscape.maps.layout import pft_names
from leafscape.maps.pfts import PAPER_SCHEME
from leafscape.maps.regridding import Stored, Tiling, sum_here, sum_tiles
from leafscape.maps.tiling import stated_grid
from leafscape.maps.traits import BUILT_IN_TRAITS
from leafscape.report.blocks import Section

_METHOD = "Method: leafscape, after Butler et al. 2017 (doi:10.1073/pnas.1708984114)."
_COMMENT = (
    "Each cell holds the mixture of the map cells that it overlaps. Layers of all plants are "
    "weighted by area, so their mean and second moment are conserved under the weight cell_area "
    "* mapped_fraction. Layers by PFT are conserved under cell_area * vegetated_fraction * "
    "pft_fraction. A land model's parameters, along model_pft, are those of each PFT's mean leaf; "
    "`filled` gives their source. Further layers are area-weighted averages."
)
_MEMBER_COLUMNS = ["member", "file", "parameter", "pft", "value"]
_FILES_A_MESSAGE = 500
# Peak bytes for each PFT of each cell of a tile, for each value of a block, and for each trait of
# each source cell in it; and stored bytes for each value after deflation.
_SUMMING_BYTES, _LAYER_BYTES, _MIXTURE_BYTES, _DISK_BYTES = 140, 4, 80, 1.0
_MEMBER_BLOCK_SIDE = 120


def _open(settings: ExportSettings) -> tuple[xr.Dataset | None, xr.Dataset | None]:
    """The maps and the ensemble, checked against each other."""
    maps = open_store(settings.maps, "maps") if settings.maps else None
    if not settings.ensemble:
        return maps, None
    ensemble = open_store(settings.ensemble, "ensemble")
    if maps is not None and not (
        pft_names(maps) == pft_names(ensemble)
        and all(np.array_equal(maps[dim], ensemble[dim]) for dim in ("lat", "lon"))
    ):
        raise InputError("ensemble: its cells or PFTs are not those of `maps`; draw it from them")
    return maps, ensemble


def _parameter_export(
    settings: ExportSettings, maps: xr.Dataset | None, ensemble: xr.Dataset | None
) -> ParameterExport:
    first = ensemble if maps is None else maps
    assert first is not None
    export = ParameterExport(settings, first)
    if ensemble is not None:
        export.require_by_pft(ensemble)
    return export


def check(settings: ExportSettings, planned: Planned) -> Estimate:
    """Read every file that exists already, and match it with the maps if they do."""
    if not (settings.maps or settings.ensemble):
        raise InputError("maps: is required; give it with --set maps=...")
    coming = [planned.facts(url) for url in (settings.maps, settings.ensemble)]
    maps, ensemble = _open(settings) if coming == [None, None] else (None, None)
    if (found := ensemble if maps is None else maps) is not None:
        grid, pfts, traits = Grid.of(found), found.sizes["pft"], len(found.attrs["traits"])
    else:
        facts = {"resolution": 0.5, "traits": BUILT_IN_TRAITS, **(coming[0] or coming[1] or {})}
        grid, pfts, traits = stated_grid(facts), len(PAPER_SCHEME), 2 * len(facts["traits"])
    members = (coming[1] or {}).get("members", 0) if ensemble is None else ensemble.sizes["member"]
    tiling = Tiling(grid)
    tile = math.prod(min(grid.tile, side) for side in grid.shape)
    tasks, disk, memory, fields = 0, 0.0, 0.0, 0
    if settings.model:
        passes = 1 + bool(members)
        tasks, memory = passes * len(tiling.blocks), passes * tile * pfts * _SUMMING_BYTES
    if settings.model and planned.facts(settings.parameters) is None:
        if found is None:
            file = read_parameters(settings)
            named_parameters(settings, file, [p.trait for p in settings.trait_parameters.values()])
        else:
            file = _parameter_export(settings, maps, ensemble).file
        copies = 1 + len(settings.quantiles) + settings.draws + members
        disk, fields = len(file.patched({})) * copies, len(file.pfts) * len(file.parameters)
    if settings.gridded:
        target = export_grid(settings, grid).cells
        chunks, layers = tiling.block_shape(target), pfts + traits * (2 * pfts + 12) + fields
        tasks += len(blocks_of(target.shape, chunks))
        block = math.prod(map(min, chunks, target.shape))
        finer = math.prod(grid.shape) / math.prod(target.shape)
        sources = 1 if finer == 1 else min((math.sqrt(finer) + 1) ** 2, 16)
        cell = layers * _LAYER_BYTES + traits * sources * _MIXTURE_BYTES
        memory = max(memory, tile * pfts * _SUMMING_BYTES + block * cell)
        stored = layers * (1 + len(settings.gridded)) + members * (traits + fields)
        disk += math.prod(target.shape) * stored * _DISK_BYTES
    return Estimate(tasks=tasks, task_memory=memory, disk=disk)


def run(settings: ExportSettings, ctx: Context) -> None:
    """Write the parameter files, the gridded files, and what they were made from."""
    maps, ensemble = _open(settings)
    first = ensemble if maps is None else maps
    assert first is not None
    stored = None if maps is None else Stored.of(maps)
    members = None if ensemble is None else Stored.of(ensemble, stored)
    _gather_credits(ctx)
    summary: dict[str, Any] = {
        "land_model": settings.model,
        "gridded": settings.gridded if stored else [],
        "members": 0 if ensemble is None else ensemble.sizes["member"],
        "place": describe(Grid.of(first)),
        "cautions": [],
    }
    export = _parameter_export(settings, maps, ensemble) if settings.model else None
    if export:
        _write_parameters(ctx, export, stored, members)
        summary |= {"file": export.name, "place": describe(export.place)}
        summary |= {"carbon_fraction": settings.carbon_fraction, "cautions": export.cautions}
        for caution in export.cautions:
            ctx.log(f"Warning: {caution}")
    if settings.gridded:
        grid, fields = target_and_fields(settings, first, export)
        attrs = _attributes(ctx, first, grid)
        if stored:
            plan = Regridding.of(first, grid, fields)
            summary["filled"] = _write_gridded(ctx, settings, stored, grid, plan, attrs)
        if members and "netcdf" in settings.gridded:
            _write_gridded_members(ctx, members, grid, fields, attrs)
    made_by = {key: first.attrs.get(key) for key in ("model", "resolution", "seed", "history")}
    made_by |= {key: json.loads(first.attrs.get(key, "null")) for key in ("job", "versions")}
    ctx.write_json(SUMMARY, summary | {"maps": made_by})
    label = ["These files come from SIMULATED data."] if ctx.provenance["simulated"] else []
    ctx.write_bytes("CREDITS.txt", "\n".join([*label, *ctx.provenance["credits"], ""]).encode())


def _gather_credits(ctx: Context) -> None:
    """Add the method's credit, and that of a public file which the user gave by its path."""
    checksums = set(ctx.provenance["inputs"].values())
    for entry in public.registry().values():
        if entry.sha256 in checksums:
            ctx.credit(entry.credit)
    ctx.credit(_METHOD)


def _write_parameters(
    ctx: Context, export: ParameterExport, maps: Stored | None, members: Stored | None
) -> None:
    totals, plants = export.sums(maps, ctx) if maps else (None, None)
    if members:
        by_member = export.member_sums(members, ctx)
        numbered = enumerate(export.members(by_member))
        copies = ((n, f"members/{export.name_for(f'member{n:04d}')}", v) for n, v in numbered)
        _write_copies(ctx, export, MEMBERS, copies)
        totals = totals or by_member
    assert totals
    ctx.write_bytes(export.name, export.patched(export.mean(totals), ctx.provenance["simulated"]))
    ctx.write_table(CHANGES, export.changes(totals, plants))
    ctx.write_table(VCMAX_TABLE, export.vcmax(totals))
    if plants and (export.settings.quantiles or export.settings.draws):
        labelled = export.quantiles_and_draws(plants, ctx.seed)
        others = ((label, f"ensemble/{export.name_for(label)}", v) for label, v in labelled)
        _write_copies(ctx, export, "ensemble.csv", others)


def _write_copies(
    ctx: Context, export: ParameterExport, table: str, copies: Iterable[tuple[Any, str, Values]]
) -> None:
    """Write parameter files one at a time, and a table of their values."""
    rows = []
    for done, (member, name, values) in enumerate(copies, start=1):
        ctx.write_bytes(name, export.patched(values, ctx.provenance["simulated"]))
        rows += [(member, name, *row) for row in export.rows(values)]
        if not done % _FILES_A_MESSAGE:
            ctx.log(f"{done:,} parameter files")
    ctx.write_table(table, pd.DataFrame(rows, columns=_MEMBER_COLUMNS))


def _attributes(ctx: Context, maps: xr.Dataset, grid: TargetGrid) -> dict[str, Any]:
    """The provenance, credits and ACDD attributes that every gridded file carries within it."""
    own = {key: files.redact(str(value)) for key, value in provenance_attrs(ctx.provenance).items()}
    # Whoever made the maps, and on whatever terms, unless this job says otherwise.
    for key, parameter in (("creator_name", "creator"), ("license", "license")):
        if key in maps.attrs and not ctx.provenance["job"]["parameters"].get(parameter):
            own[key] = maps.attrs[key]
    simulated = " from SIMULATED data" if ctx.provenance["simulated"] else ""
    return (own | gridded_files.extent_attrs(grid)) | {
        "title": f"Distributions of leaf traits{simulated}",
        "source": f"leafscape, {maps.attrs.get('model', 'pooled')} model{simulated}",
        "history": f"{own['history']}\n{maps.attrs.get('history', '')}".strip(),
        "comment": _COMMENT,
        "acknowledgement": own["credits"],
        "maps_job": maps.attrs.get("job", "unknown"),
    }


def _write_gridded(
    ctx: Context,
    settings: ExportSettings,
    stored: Stored,
    grid: TargetGrid,
    plan: Regridding,
    attrs: dict[str, Any],
) -> list[int]:
    """Regrid on the workers, stream the result into each format, and count what was filled."""
    maps, donors = stored.open(), None
    if plan.fields:
        sums = sum_tiles([plan.fields.leaves], stored, plan.fields.donor_grid, ctx, "coarsening")
        donors = plan.fields.donors(sums[0])
    coords, variables = plan.coords(maps, grid), plan.variables(maps, grid)
    writer = ctx.create_store(GRID_STORE, regridding.KIND, coords, variables, plan.attrs(maps))
    blocks = [(block, grid.part(*block)) for block in blocks_of(grid.shape, plan.chunks)]
    shared = {"maps": stored, "plan": plan, "donors": donors, "store": writer}
    counts = ctx.map(_write_block, blocks, "regridding", "blocks", shared=shared)
    writer.finish()
    store = open_store(writer.url, regridding.KIND, check=False)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind in settings.gridded:
            ctx.log(f"writing {kind}")
            if kind == "netcdf":
                paths = gridded_files.write_cf(folder, store, grid, attrs)
            elif kind == "geotiff":
                assert isinstance(grid, Grid)
                paths = gridded_files.write_geotiffs(folder, store, grid, attrs)
            else:
                paths = gridded_files.write_gridding_machine(
                    folder, store, settings.reference, attrs
                )
            for path in paths:
                ctx.put_file(path.relative_to(folder).as_posix(), path)
                path.unlink()
    return np.sum(counts, axis=0).tolist()


def _write_block(
    task: tuple[Block, TargetGrid],
    maps: Stored,
    plan: Regridding,
    donors: Donors | None,
    store: StoreWriter,
) -> np.ndarray:
    """Returns how many of the paired PFTs' values come from each source."""
    block, cells = task
    layers = plan.layers(sum_here(plan.summers, maps.open(), cells), cells, donors)
    for name, values in layers.items():
        store.write(name, values, **dict(zip(cells.dims, block, strict=True)))
    if not plan.fields:
        return np.zeros(0, int)
    return np.bincount(layers["filled"][plan.fields.paired].ravel(), minlength=4)


def _write_gridded_members(
    ctx: Context, stored: Stored, grid: TargetGrid, fields: Fields | None, attrs: dict[str, Any]
) -> None:
    folder = "members/gridded" if fields else "members"
    shared = {
        "stored": stored,
        "grid": grid,
        "fields": fields,
        "attrs": attrs,
        "folder": ctx.path(folder),
    }
    groups = member_groups(stored.open())
    rows = ctx.map(_write_member_group, groups, "gridding members", "groups", shared=shared)
    named = [(n, f"{folder}/{name}", trait, "", v) for own in rows for n, name, trait, v in own]
    if len(files.walk(ctx.path(folder))) < len({row[1] for row in named}):
        raise LostChunksError(f"{folder} lacks files that were recorded as written")
    if not fields:
        ctx.write_table(MEMBERS, pd.DataFrame(named, columns=_MEMBER_COLUMNS))


def _write_member_group(
    group: slice,
    stored: Stored,
    grid: TargetGrid,
    fields: Fields | None,
    attrs: dict[str, Any],
    folder: str,
) -> list[tuple[int, str, str, float]]:
    """Write the files of members that are stored together. Returns their means over the grid."""
    ensemble = stored.open().isel(member=group)
    chunks = Tiling.of(ensemble).block_shape(grid, _MEMBER_BLOCK_SIDE)
    coords, topounits = (fields.coords(), fields.topounits) if fields else ({}, 0)
    means = MemberMeans([f"{trait}_mean" for trait in ensemble.attrs["traits"]])
    names = {int(n): f"traits_member{n:04d}.nc" for n in ensemble["member"].values}
    totals, area = np.zeros((len(means.names), len(names))), 0.0
    if fields:
        donors = fields.donors(sum_here([fields.leaves], ensemble, fields.donor_grid)[0])
        declared = fields.variables(grid, chunks)
    create = functools.partial(gridded_files.CfFile, grid=grid, chunks=chunks, coords=coords)
    with tempfile.TemporaryDirectory() as local:
        with ExitStack() as stack:
            opened = [
                stack.enter_context(create(Path(local, name), attrs=attrs | {"member": n}))
                for n, name in names.items()
            ]
            for block in blocks_of(grid.shape, chunks):
                cells = grid.part(*block)
                sums = sum_here([means, *([fields.leaves] if fields else [])], ensemble, cells)
                if len(sums[0].cells):
                    totals += [sums[0].values[name].sum(axis=0) for name in means.names]
                    area += sums[0].values["mapped"].sum()
                for member, file in enumerate(opened):
                    for name, values in means.layers(sums[0], cells, member).items():
                        layer = xr.Variable(grid.dims, values, ensemble[name].attrs)
                        file.write(name, layer, block)
                by_member = fields.by_member(sums[1], cells, donors) if fields else ()
                for file, layers in zip(opened, by_member, strict=False):
                    for name, values in layers.items():
                        layer = declared_layer(declared[name], values)
                        file.write(name, by_topounit(layer, topounits), block)
        for name in names.values():
            filesystem, path = files.locate(files.join(folder, name))
            filesystem.put_file(str(Path(local, name)), path)
    return [
        (number, name, trait, float(total[member] / area) if area else np.nan)
        for member, (number, name) in enumerate(names.items())
        for trait, total in zip(means.names, totals, strict=True)
    ]


def report(folder: str) -> list[Section]:
    """Show old against new, the members, and the gridded files."""
    from leafscape.maps.export.report import export_sections

    return export_sections(folder)


STEP = StepKind(
    summary="Write maps as the parameter files of a land model, or as gridded files on its grid.",
    settings=ExportSettings,
    check=check,
    run=run,
    report=report,
    outputs=OUTPUTS,
)
