"""The step that turns maps into the files that a land model reads."""

import json
import math
from typing import Any

from leafscape.engine.context import Context
from leafscape.engine.step import Estimate, Planned, StepKind
from leafscape.geo.grid import Grid
from leafscape.geo.target_grids import blocks_of
from leafscape.io import public
from leafscape.io.stores import open_store
from leafscape.maps.export import names, places
from leafscape.maps.export.gridded_export import write_gridded
from leafscape.maps.export.model_grids import export_grid
from leafscape.maps.export.parameter_export import ParameterExport, read_parameters
from leafscape.maps.export.settings import ExportSettings
from leafscape.maps.layout import mapped_traits
from leafscape.maps.pfts import PAPER_SCHEME
from leafscape.maps.regridding import block_shape
from leafscape.maps.traits import BUILT_IN_TRAITS
from leafscape.report.blocks import Section

_METHOD = "Method: leafscape, after Butler et al. 2017 (doi:10.1073/pnas.1708984114)."
# Peak bytes for each PFT of each cell of a tile, and stored bytes for each value after deflation.
_TASK_BYTES, _DISK_BYTES = 400, 1.0


def check(settings: ExportSettings, planned: Planned) -> Estimate:
    """Read every file that exists already, and match it with the maps if they do."""
    if (facts := planned.facts(settings.maps)) is None:
        maps = open_store(settings.maps, "maps")
        grid, pfts, traits = Grid(maps.sizes["lat"]), maps.sizes["pft"], len(mapped_traits(maps))
    else:
        maps, pfts, traits = None, len(PAPER_SCHEME), len(facts.get("traits", BUILT_IN_TRAITS))
        grid = Grid.at(facts.get("resolution", 0.5))
    tasks, disk = 0, 0.0
    if settings.model:
        tasks = len(grid.tiles())
        if planned.facts(settings.parameters) is None:
            file = ParameterExport(settings, maps).file if maps else read_parameters(settings)
            disk = len(file.patched({})) * (1 + len(settings.quantiles) + settings.draws)
    if settings.gridded:
        target = export_grid(settings, grid.rows)
        tasks += len(blocks_of(target.shape, block_shape(target, grid.tile * grid.resolution)))
        values = math.prod(target.shape) * (pfts + traits * (2 * pfts + 12))
        disk += values * _DISK_BYTES * (1 + len(settings.gridded))
    return Estimate(
        tasks=tasks, task_memory=max(grid.tile, 180) ** 2 * pfts * _TASK_BYTES, disk=disk
    )


def run(settings: ExportSettings, ctx: Context) -> None:
    """Write the parameter files, the gridded files, and what they were made from."""
    maps = open_store(settings.maps, "maps")
    _gather_credits(ctx)
    summary: dict[str, Any] = {
        "land_model": settings.model,
        "gridded": settings.gridded,
        "place": places.describe(places.box(settings.region or places.GLOBE)),
        "cautions": [],
    }
    if settings.model:
        export = ParameterExport(settings, maps)
        summary |= {"file": export.name, "place": places.describe(export.place)}
        summary |= {"carbon_fraction": settings.carbon_fraction, "cautions": export.write(ctx)}
        for caution in summary["cautions"]:
            ctx.log(f"Warning: {caution}")
    if settings.gridded:
        write_gridded(ctx, settings, maps, export_grid(settings, maps.sizes["lat"]))
    made_by = {key: maps.attrs.get(key) for key in ("model", "resolution", "seed", "history")}
    made_by |= {key: json.loads(maps.attrs.get(key, "null")) for key in ("job", "versions")}
    ctx.write_json(names.SUMMARY, summary | {"maps": made_by})
    label = ["These files come from SIMULATED data."] if ctx.provenance["simulated"] else []
    ctx.write_bytes("CREDITS.txt", "\n".join([*label, *ctx.provenance["credits"], ""]).encode())


def _gather_credits(ctx: Context) -> None:
    """Add the method's credit, and that of a public file which the user gave by its path."""
    checksums = set(ctx.provenance["inputs"].values())
    for entry in public.registry().values():
        if entry.sha256 in checksums:
            ctx.credit(entry.credit)
    ctx.credit(_METHOD)


def report(folder: str) -> list[Section]:
    """Show old against new, and the gridded files."""
    from leafscape.maps.export.report import export_sections

    return export_sections(folder)


STEP = StepKind(
    summary="Write maps as the parameter files of a land model, or as gridded files on its grid.",
    settings=ExportSettings,
    check=check,
    run=run,
    report=report,
    outputs=names.OUTPUTS,
)
