"""The maps on another grid, in each of the gridded formats."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import xarray as xr

from leafscape.geo.target_grids import RectangularGrid, TargetGrid
from leafscape.io.stores import open_store
from leafscape.maps import regridding
from leafscape.maps.export.names import GRID_STORE
from leafscape.maps.export.netcdf_files import write_cf, write_gridding_machine
from leafscape.maps.export.settings import ExportSettings

if TYPE_CHECKING:
    from leafscape.engine.context import Context

_COMMENT = (
    "Each cell holds the mixture of the map cells that it overlaps. Layers of all plants are "
    "weighted by area, so their mean and second moment are conserved under the weight cell_area "
    "* mapped_fraction. Layers by PFT are conserved under cell_area * vegetated_fraction * "
    "pft_fraction. Further layers are area-weighted averages of the map cells' values."
)


def write_gridded(
    ctx: "Context", settings: ExportSettings, maps: xr.Dataset, grid: TargetGrid
) -> None:
    """Regrid on the workers, then stream the result into each format's files."""
    url = regridding.regrid_maps(ctx, maps.encoding["source"], grid, GRID_STORE, quantiles=True)
    store = open_store(url, regridding.KIND, check=False)
    attrs = _attributes(store, maps, ctx.provenance["credits"])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind in settings.gridded:
            ctx.log(f"writing {kind}")
            for path in _write(kind, folder, store, grid, settings, attrs):
                ctx.put_file(path.relative_to(folder).as_posix(), path)
                path.unlink()


def _write(
    kind: str,
    folder: Path,
    store: xr.Dataset,
    grid: TargetGrid,
    settings: ExportSettings,
    attrs: dict[str, str],
) -> Iterator[Path]:
    if kind == "netcdf":
        return write_cf(folder, store, grid, attrs)
    if kind == "griddingmachine":
        reference = {str(key): text for key, text in settings.reference.items()}
        return write_gridding_machine(folder, store, reference, attrs)
    # GDAL takes a while to load, and only this format needs it.
    from leafscape.maps.export.geotiff_files import write_geotiffs

    assert isinstance(grid, RectangularGrid)
    return write_geotiffs(folder, store, grid, attrs)


def _attributes(store: xr.Dataset, maps: xr.Dataset, credits: list[str]) -> dict[str, str]:
    """The provenance and credits that every gridded file carries within it."""
    simulated = " from SIMULATED data" if store.attrs["simulated"] else ""
    model = maps.attrs.get("model", "unknown")
    return {
        "title": f"Distributions of leaf traits{simulated}",
        "source": f"leafscape, {model} model{simulated}",
        "history": f"{store.attrs['history']}\n{maps.attrs.get('history', '')}".strip(),
        "comment": _COMMENT,
        "acknowledgement": "\n".join(credits),
        "maps_job": maps.attrs.get("job", "unknown"),
        **{key: str(store.attrs[key]) for key in ("job", "seed", "input_checksums", "versions")},
    }
