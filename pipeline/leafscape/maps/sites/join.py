"""Join trait records to their covariates, climate zones and cells."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from leafscape.engine.runner import Runner, current_runner
from leafscape.engine.step import Input
from leafscape.errors import InputError
from leafscape.geo.grid import Grid
from leafscape.geo.sphere import unit_vectors
from leafscape.io import public, stores
from leafscape.io.rasters import dataset_raster
from leafscape.maps.covariates import public_grids
from leafscape.maps.covariates.gridding import public_covariates
from leafscape.maps.covariates.store import (
    NO_ZONE,
    Covariates,
    open_covariates,
    open_site_covariates,
)
from leafscape.maps.pfts import PAPER_SCHEME, UNKNOWN, PftScheme
from leafscape.maps.records import assembly, catalogue, merging, species_tables
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.pft_assignment import Candidates, candidates_of
from leafscape.maps.records.record_tables import (
    PUBLIC_TABLE,
    RecordTable,
    found_traits,
    read_record_table,
)
from leafscape.maps.records.settings import CATALOGUE, Records, TableSettings, is_catalogue
from leafscape.maps.sites import sites_dataset
from leafscape.maps.traits import Trait

_ALL, _SCREENED = ["all"], ["screened"]
_PAPER_COLUMNS = (*public_grids.COVARIATES, "blk")


class SitesSettings(TableSettings):
    """Settings of the ``sites`` step."""

    records: list[Records] = Field(
        [],
        description="Tables with `species, lat, lon` and traits, steps that wrote them, or "
        "`public` for the catalogue, which is the default.",
    )
    split: str | None = Field(
        None,
        description="The validation's split. With `paper`, the default records are the paper's "
        "own table.",
    )
    covariates: Input | None = Field(None, description="The `covariates` step that is mapped on.")
    site_values: Literal["auto", "grids", "table"] = Field(
        "auto",
        description="Where covariates come from. `table` also keeps the table's PFT labels and "
        "cell numbers. `auto`: from `covariates` if set, else from the table if it has them, else "
        "from the public grids.",
    )
    predictors: list[str] = Field(
        [],
        description="The covariates that models use: names, `all`, or `screened` by correlation. "
        "Default: the paper's five and any layers that you added.",
    )
    max_distance_km: float = Field(
        50, ge=0, le=1000, description="A site off the land takes the nearest land cell this far."
    )
    cell_size: float = Field(
        0.5,
        ge=0,
        description="Records in a cell this wide, in degrees, share one value of the "
        "spatial field and are held out together. 0: each site is a cell.",
    )
    rezone: bool = Field(
        True, description="Give records the climate zone of the cover at their site."
    )
    average: bool = Field(True, description="Average the rows of one species at one site.")

    def sources(self) -> list[Any]:
        """The records that are read."""
        paper = str(public.data_folder() / PUBLIC_TABLE)
        wants_paper = self.split == "paper" or self.site_values == "table"
        return self.records or [paper if wants_paper else CATALOGUE]

    def public_files(self) -> list[str]:
        """The public files that hold those records and their life forms."""
        if any(map(is_catalogue, self.sources())):
            return [*catalogue.catalogue_files(self), *species_tables.public_files()]
        return [] if self.records else [PUBLIC_TABLE]

    def grid_files(self) -> list[str]:
        """The public grids that serve with no ``covariates``. The cover has the paper's PFTs."""
        return [*public_grids.COVARIATE_FILES, *([] if self.pfts else public_grids.COVER_FILES)]

    def in_scheme_of(self, grids: Mapping[str, Any] | None) -> "SitesSettings":
        """These settings with the PFTs of the covariates, if those are not the paper's."""
        scheme = PftScheme.model_validate(grids["scheme"]) if grids else PAPER_SCHEME
        return self if scheme == PAPER_SCHEME else self.model_copy(update={"pfts": scheme.pfts})


def read_sources(
    sources: Sequence[Any], settings: SitesSettings, ledger: Ledger
) -> list[RecordTable]:
    """The tables of these files and DataFrames, and those of the catalogue if it is among them."""
    tables = []
    for source, names in zip(sources, assembly.name_sources(sources), strict=True):
        if is_catalogue(source):
            tables += catalogue.read_catalogue(settings, ledger)
        else:
            tables.append(read_record_table(source, settings, ledger, names=names))
    return tables


def lacks_labels(table: RecordTable) -> bool:
    """Whether some of a table's plants are named, but have no PFT written beside them."""
    frame = table.frame
    return bool(((frame["label"] == "") & ((frame["species"] != "") | (frame["form"] != ""))).any())


def describe(
    settings: SitesSettings,
    tables: Sequence[RecordTable],
    traits: Sequence[Trait],
    grids: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """The store's attributes, which are also the facts that later steps' checks rely on."""
    scheme = (
        PftScheme.model_validate(grids["scheme"]) if grids else PftScheme.declared(settings.pfts)
    )
    if settings.pfts and settings.pfts != scheme.pfts:
        raise InputError("pfts: the `covariates` step has another scheme; give both the same")
    named = [] if settings.predictors in (_ALL, _SCREENED) else settings.predictors
    has_public = any(map(is_catalogue, settings.sources()))
    files = [] if has_public else [table.table for table in tables if table.table is not None]
    own = [
        n
        for n in dict.fromkeys((*_PAPER_COLUMNS, *named))
        if files and all(f.find(n) for f in files)
    ]
    needed = named or public_grids.PAPER_PREDICTORS
    from_table = settings.site_values == "table" or (
        settings.site_values == "auto" and not grids and set(needed) <= set(own)
    )
    names = own if from_table else list(grids["covariates"] if grids else public_grids.COVARIATES)
    if settings.predictors in (_ALL, _SCREENED):
        needed = names
    elif grids and not named and not from_table:
        needed = [name for name in (*needed, *grids["added"]) if name in names]
    spelled = {name.lower(): name for name in names}
    if absent := [name for name in needed if name.lower() not in spelled] or (
        [] if needed else ["covariates"]
    ):
        raise InputError(
            f"predictors: the {'records' if from_table else 'grids'} have no {', '.join(absent)}. "
            f"They have {', '.join(names) or 'none; set site_values=grids'}."
        )
    return {
        "traits": [trait.model_dump(mode="json") for trait in traits],
        "scheme": scheme.model_dump(),
        "covariates": names,
        "predictors": list(dict.fromkeys(spelled[name.lower()] for name in needed)),
        "screened": settings.predictors == _SCREENED,
        "chosen": bool(settings.predictors),
        "cell_size": settings.cell_size,
        "site_values": "table" if from_table else "grids",
        "paper_cells": has_public
        or any((table.frame["paper_cell"] >= 0).any() for table in tables),
    }


def _candidates(
    records: pd.DataFrame, tables: Sequence[RecordTable], described: Mapping[str, Any]
) -> Candidates:
    """Labels stand as given, `unknown` too; life forms are looked up for rows that have none."""
    sources: list[species_tables.SpeciesSource] = []
    if any(map(lacks_labels, tables)):
        sources = [*species_tables.species_of(tables), species_tables.read_public_species()]
    unlabelled = records["label"] == ""
    return candidates_of(
        records.assign(
            **{n: records[n].astype(str).where(unlabelled, "") for n in ("species", "form")}
        ),
        PftScheme.model_validate(described["scheme"]),
        [table.source for table in tables if table.has_paper_labels],
        sources,
    )


def _join_table(
    records: pd.DataFrame, tables: Sequence[RecordTable], described: dict[str, Any], ledger: Ledger
) -> tuple[pd.DataFrame, np.ndarray]:
    """Add ``pft`` and ``position``, the record's row in the covariates that are returned."""
    files, names = [t.table for t in tables if t.table is not None], described["covariates"]
    values = np.vstack([file.matrix([file.require(name) for name in names]) for file in files])
    for name in described["predictors"]:
        column = values[records["position"], described["covariates"].index(name)]
        records = ledger.drop(records, np.isnan(column), f"no value of the covariate {name}")
    whole = np.isfinite(values[records["position"]]).all(axis=0)
    described["covariates"] = np.array(described["covariates"])[whole].tolist()
    candidates = _candidates(records, tables, described)
    unzoned = candidates.in_zone(np.full(len(records), -1))
    pft = np.where(candidates.labelled == UNKNOWN, unzoned, candidates.labelled)
    return records.assign(pft=pft, looked_up=candidates.species), values[:, whole]


def _join_grids(
    records: pd.DataFrame,
    tables: Sequence[RecordTable],
    described: dict[str, Any],
    ledger: Ledger,
    settings: SitesSettings,
    store: Covariates,
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray | None]:
    """As ``_join_table``, with the cover too. Notes what was done to the rows in ``described``."""
    zones, reach = dataset_raster(store.dataset, "zone"), settings.max_distance_km
    land = zones.derive(lambda block: np.where(block == NO_ZONE, np.nan, block), ["zone"])
    records, errata = assembly.checked_places(records, settings, ledger, land)
    site, places = pd.factorize(records["lat"].to_numpy() + 1j * records["lon"].to_numpy())
    row, column, distance = land.nearest(places.real, places.imag, reach)
    ashore = row >= 0
    records = ledger.drop(
        records, ~ashore[site], f"no land cell with covariates within {reach:g} km"
    )
    site = (np.cumsum(ashore) - 1)[site[ashore[site]]]
    at, distance = (row[ashore], column[ashore]), distance[ashore][site]
    cover = None
    if "pft_fraction" in store.dataset:
        cover = np.nan_to_num(dataset_raster(store.dataset, "pft_fraction").at(*at))

    # A record's PFT follows the rule that gave the cover of its cell its PFTs.
    candidates, zone = _candidates(records, tables, described), land.at(*at)[site, 0].astype(int)
    if cover is not None and store.dataset.attrs["zones"] == "cover":
        pft = candidates.in_cover(zone, cover[site])
    else:
        pft = candidates.in_zone(zone)
    labelled = candidates.labelled != UNKNOWN
    if not settings.rezone:
        pft = np.where(labelled, candidates.labelled, pft)
    described["join"] = {
        "max_distance_km": reach,
        "moved": int((distance > 0).sum()),
        "farthest_km": float(distance.max(initial=0)),
        "zones": store.dataset.attrs["zones"],
        "rezoned": int((labelled & (pft != candidates.labelled)).sum()),
        "errata": errata,
    }
    records = records.assign(pft=pft, position=site, looked_up=candidates.species)
    records = assembly.drop_unclassed(records, candidates.species, ledger, all_herbs=False)
    return records, dataset_raster(store.dataset, store.names).at(*at), cover


def with_cells(records: pd.DataFrame, cell_size: float, keep_own: bool) -> pd.DataFrame:
    """Add each record's ``cell``, and the place of that cell's spatial field.

    The table's own cells lie at their first record, as in the paper; others at their records' mean.
    """
    lat, lon = records["lat"].to_numpy(), records["lon"].to_numpy()
    if keep_own:
        cell = records["paper_cell"].to_numpy()
    elif cell_size:
        grid = Grid.at(cell_size, "cell_size")
        cell = np.ravel_multi_index(grid.locate(lat, lon), grid.shape)
    else:
        cell = np.unique(lat + 1j * lon, return_inverse=True)[1]
    _, first, member = np.unique(cell, return_index=True, return_inverse=True)
    centre = np.array([lat[first], lon[first]])
    if cell_size and not keep_own:
        x, y, z = (np.bincount(member, axis) for axis in unit_vectors(lat, lon).T)
        centre = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]).round(9)
    return records.assign(cell=cell, cell_lat=centre[0, member], cell_lon=centre[1, member])


def make_sites(
    settings: SitesSettings, store: Covariates | None, ledger: Ledger, runner: Runner
) -> tuple[xr.Dataset, list[RecordTable], pd.DataFrame]:
    """Read, join and average the records. With no ``store``, the public grids serve if need be.

    Also gives the tables, and the life forms that were looked up for users' plants.
    """
    merging.require_distinct(settings.sources(), "records")
    grids = store.dataset.attrs if store else None
    assembly.credit_files(settings.public_files(), runner)
    tables = read_sources(settings.sources(), settings.in_scheme_of(grids), ledger)
    traits = found_traits(tables, settings)
    described = describe(settings, tables, traits, grids)
    if any(map(lacks_labels, tables)):
        assembly.credit_files(species_tables.public_files(), runner)
    records = merging.merge(tables)
    records["position"] = np.arange(len(records))
    records = ledger.drop(records, records["lat"].isna().to_numpy(), merging.NO_COORDINATES)

    cover = None
    if from_table := described["site_values"] == "table":
        if not described["paper_cells"]:  # the paper's own table stays as it was published
            records, _ = assembly.checked_places(records, settings, ledger, None)
        records, values = _join_table(records, tables, described, ledger)
    else:
        if store is None:
            assembly.credit_files(settings.grid_files(), runner)
        store = store or public_covariates(cover=not settings.pfts)
        records, values, cover = _join_grids(records, tables, described, ledger, settings, store)
    for trait in traits:
        if records[trait.name].isna().all():
            raise InputError(f"records: no record of {trait.name} can be used: {ledger.summary()}")
    own = records[records["looked_up"].notna() & ~merging.is_public(records)]
    species = assembly.species_table(own, dict(zip(own["species"], own["looked_up"], strict=True)))
    records, copies = merging.merge_copies(records, traits, ledger, not settings.average)
    if settings.average:
        records = merging.average(records, traits, ["paper_cell"] if from_table else [])
    keep_cells = from_table and bool((records["paper_cell"] >= 0).all())
    records = with_cells(records, settings.cell_size, keep_cells)
    # Holding out one of the paper's cells must hold out the other sources' records in it too.
    shared = records.groupby("cell")["paper_cell"].transform("max")
    records["paper_cell"] = records["paper_cell"].where(records["paper_cell"] >= 0, shared)

    described |= {"copies": copies, "censored": ledger.censored()}
    dataset = sites_dataset(records, values[records["position"]], described)
    if cover is not None and cover.any():
        about = {"units": "1", "long_name": "share of the record's grid cell"}
        dataset["pft_fraction"] = (
            ("record", "pft_number"),
            cover[records["position"]].astype("float32"),
            about,
        )
    return dataset, tables, species


def join_sites(
    records: Any = None, covariates: Any = None, *, runner: Runner | None = None, **settings: Any
) -> xr.Dataset:
    """Check trait records, give them PFTs, and join them to the covariates at their sites.

    Parameters
    ----------
    records : DataFrame, path, "public", or a list of these, optional
        Tables with ``species, lat, lon`` and traits. Default: ``"public"``, the catalogue.
    covariates : xarray.Dataset or path, optional
        The grids of ``covariate_grids``, which must cover the sites. Default: the tables' own
        covariates if they have them, or else the public grids.
    runner : Runner, optional
        Takes the credits and the list of what was left out, in place of the result's ``attrs``.
    **settings
        Any other setting of the ``sites`` step, such as ``traits``, ``units`` or ``cell_size``.

    Returns
    -------
    xarray.Dataset
        The variables of ``sites.zarr``, along ``record``.

    Raises
    ------
    InputError
        If a table cannot be read, or its units or coordinates must be wrong.
    """
    own, ledger = runner or current_runner(), Ledger()
    chosen = SitesSettings.for_call(own, settings, records=records)
    if isinstance(covariates, xr.Dataset):
        covariates = open_covariates(stores.numbered_view(covariates))
    elif covariates is not None and not isinstance(covariates, Covariates):
        covariates = open_site_covariates(own.locate(covariates))
    with own.listing_omissions():
        dataset, *_ = make_sites(chosen, covariates, ledger, own)
    ledger.tell(own)
    return dataset if runner else own.annotated(dataset)
