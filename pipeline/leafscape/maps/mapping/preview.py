"""What the report needs of a map, at a size that does not grow with its resolution or records."""

from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr

from leafscape.geo.grid import Grid
from leafscape.geo.target_grids import RectangularGrid
from leafscape.io import files
from leafscape.io.stores import open_store, store_kind
from leafscape.io.tables import read_result
from leafscape.maps import regridding

if TYPE_CHECKING:
    from leafscape.engine.context import Context

_GRID = Grid.at(0.5)
_SPECIES_SHOWN = 4
_SITE_COLUMNS = ["trait", "lat", "lon", "records", "species"]
PREVIEW_OUTPUTS = {
    "preview.zarr": "The maps at 0.5 degrees, for the report; only if they are finer than that.",
    "record_sites.csv": "Records of each trait in each 0.5 degree cell, and a few of the species.",
}


def write_preview(ctx: "Context", url: str, records: pd.DataFrame | None) -> None:
    """Write the report's view of the finished maps at ``url`` and of their records.

    ``records`` has ``lat``, ``lon``, a column for each trait and, if known, ``species``.
    """
    maps = open_store(url, "maps", check=False)
    if maps.sizes["lat"] > _GRID.rows:
        grid = RectangularGrid.regular(*_GRID.shape)
        regridding.regrid_maps(ctx, url, grid, "preview.zarr", quantiles=False)
    if records is not None:
        traits = [trait for trait in maps.attrs["traits"] if trait in records]
        sites = [_count_sites(records[records[trait].notna()], trait) for trait in traits]
        if sites:
            ctx.write_table("record_sites.csv", pd.concat(sites)[_SITE_COLUMNS])


def _count_sites(records: pd.DataFrame, trait: str) -> pd.DataFrame:
    row, column = _GRID.locate(records["lat"].to_numpy(), records["lon"].to_numpy())
    names = records["species"].fillna("").astype(str).to_numpy() if "species" in records else ""
    cells = pd.DataFrame({"lat": _GRID.lat[row], "lon": _GRID.lon[column], "species": names})
    named = cells[cells["species"] != ""].drop_duplicates()
    shown = named.groupby(["lat", "lon"]).head(_SPECIES_SHOWN)
    species = (shown["species"].str[:80] + "; ").groupby([shown["lat"], shown["lon"]]).sum()
    sites = cells.groupby(["lat", "lon"]).size().to_frame("records")
    sites["species"] = species.astype(str).str.removesuffix("; ")
    return sites.reset_index().assign(trait=trait)


def read_preview(folder: str) -> tuple[xr.Dataset, pd.DataFrame]:
    """Return a step's maps at 0.5 degrees or coarser, and the sites of its records."""
    preview, listed = files.join(folder, "preview.zarr"), files.join(folder, "record_sites.csv")
    if store_kind(preview):
        maps = open_store(preview, regridding.KIND, check=False)
    else:
        maps = open_store(folder, "maps", check=False)
    if not files.exists(listed):
        return maps, pd.DataFrame(columns=_SITE_COLUMNS)
    text = {"trait": str, "species": str}
    return maps, read_result(folder, "record_sites.csv", dtype=text, na_values=[])
