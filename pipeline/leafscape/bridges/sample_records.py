"""What records made from spectra and from leaf shapes share: places, species and the account."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from pydantic import Field

from leafscape.engine.context import Context
from leafscape.engine.step import Input
from leafscape.errors import InputError
from leafscape.io.cells import key
from leafscape.io.coordinates import read_degrees, reversed_column
from leafscape.io.tables import Table
from leafscape.maps.models.catalogue import get_model
from leafscape.maps.models.training import ModelName
from leafscape.maps.pfts import UNKNOWN, LifeForm, PftScheme
from leafscape.maps.records import species_tables
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.pft_assignment import candidates_of
from leafscape.maps.records.record_tables import HEADINGS, on_globe, species_names
from leafscape.maps.records.settings import RecordSettings, for_file

PLACE = ["species", "lat", "lon", "pft"]
FATES = "fates.csv"


class SampleSettings(RecordSettings):
    """The settings of every step that makes records of another domain's samples."""

    species: list[Input] = Field([], description="Tables of life forms, as for `trait_records`.")
    model: ModelName = Field(
        "pooled", description="The map model to come, which decides whether PFTs are needed."
    )


def header(source: str, columns: Sequence[str]) -> Table:
    """A table of these columns and no rows, for checks."""
    return Table(source, dict.fromkeys(columns, np.empty(0)), np.empty(0, int))


def place_columns(table: Table, settings: SampleSettings) -> dict[str, str | None]:
    """The headings of species, lat, lon and pft; None for each that the table lacks."""
    chosen = for_file(settings.columns, table.source)
    found = {
        role: table.find(*([chosen[role]] if role in chosen else []), *HEADINGS[role])
        for role in PLACE
    }
    return found | {axis: found[axis] or reversed_column(table, axis) for axis in ("lat", "lon")}


def require_places(table: Table, settings: SampleSettings) -> None:
    """Refuse a table that lacks coordinates, or any way to the PFTs that the model needs."""
    found, chosen = place_columns(table, settings), for_file(settings.columns, table.source)
    for role in PLACE:
        if role in chosen:
            table.require(chosen[role])
        elif role in ("lat", "lon") and not found[role]:
            table.require(*HEADINGS[role][:2])
    if not (found["pft"] or found["species"]) and get_model(settings.model).needs_pft:
        raise InputError(
            f"{table.source}: no column 'pft' or 'species', and the model {settings.model} needs "
            f"PFTs. Add one, name it with `columns: {{species: HEADING}}`, or set "
            f"model=spatial_free."
        )


def _species(table: Table, column: str | None, settings: SampleSettings) -> np.ndarray:
    """Each row's species. Libraries often have codes under `species`, and names beside them."""
    names = np.array(species_names(table, column), dtype=object)
    if "species" in for_file(settings.columns, table.source) or _are_binomials(names):
        return names
    codes = set(map(key, names))
    if any(codes & species_tables.read_species_table(url).keys() for url in settings.species):
        return names
    for other in filter(None, map(table.find, HEADINGS["species"])):
        if _are_binomials(spelled := table.text(other)):
            return np.where(spelled == "", names, spelled)
    return names


def _are_binomials(names: np.ndarray) -> bool:
    given = pd.Series(names[names != ""], dtype=str).drop_duplicates()
    return bool(given.str.match(r"[A-Za-z]{3,}[ _][A-Za-z]{2}").mean() > 0.5)


def read_places(table: Table, settings: SampleSettings) -> pd.DataFrame:
    """Each row's species, lat, lon (NaN if unknown) and pft as written, and any life form."""
    places = pd.DataFrame({"line": table.lines})
    found = place_columns(table, settings)
    places["species"] = _species(table, found["species"], settings)
    for axis in ("lat", "lon"):
        places[axis] = read_degrees(table, column, axis)[0] if (column := found[axis]) else np.nan
    places["pft"] = table.text(found["pft"]) if found["pft"] else ""
    on_globe(places, table.source, Ledger(), "error", np.ones(len(table), bool))
    if known := species_tables.species_in(table, with_labels=False, species=places["species"]):
        codes, names = pd.factorize(places["species"])
        forms = [known.get(key(name), species_tables.Species()).form for name in names]
        places[list(LifeForm._fields)] = np.array(forms, dtype=object)[codes]
    return places.drop(columns="line")


def life_form_files(settings: SampleSettings) -> list[str]:
    """The public files that :func:`require_some_pft` reads, for plants with no PFT beside them."""
    return species_tables.public_files() if get_model(settings.model).needs_pft else []


def require_some_pft(
    records: pd.DataFrame, source: str, settings: SampleSettings, look_up: bool = True
) -> None:
    """Refuse labels that name no PFT and, with ``look_up``, species of which none has one."""
    kinds = records.drop_duplicates(["species", "pft"]).rename(columns={"pft": "label"})
    kinds = kinds.assign(source=source, line=kinds.index + 1)
    scheme = PftScheme.declared(settings.pfts)

    def any_known(sources: Sequence[species_tables.SpeciesSource]) -> bool:
        return bool((candidates_of(kinds, scheme, [], sources).by_zone != UNKNOWN).any())

    if any_known([]) or not (look_up and life_form_files(settings)):
        return
    own = Table(source, {name: kinds[name].to_numpy() for name in kinds}, kinds["line"].to_numpy())
    given = [species_tables.read_species_table(url) for url in settings.species]
    given.append(species_tables.species_in(own, with_labels=False))
    if not (any_known(given) or any_known([species_tables.read_public_species()])):
        raise InputError(
            f"{source}: no species has a known PFT (the first is "
            f"{kinds['species'].iloc[0][:60]!r}), and the model {settings.model} needs them. "
            f"Give a table of life forms as `species`, name a column of scientific names with "
            f"`columns: {{species: HEADING}}`, or add a column pft."
        )


def first_reason(reasons: Mapping[str, np.ndarray | pd.Series]) -> np.ndarray:
    """For each row, the first of these reasons that holds, or empty text."""
    which = np.select(list(reasons.values()), range(len(reasons)), len(reasons))
    return np.array([*reasons, ""], dtype=object)[which]


def write_account(ctx: Context, rows: pd.DataFrame) -> None:
    """Count rows by ``library``, ``trait`` and fate, and list each ``item`` with a ``reason``.

    A row with no reason has the fate in ``used``.
    """
    left = rows[rows["reason"] != ""]
    reasons = "no record of " + left["trait"] + ": " + left["reason"]
    ctx.leave_out(left["library"], left["item"], reasons)
    fates = rows.assign(
        fate=rows["used"].where(rows["reason"] == "", "left out: " + rows["reason"])
    )
    counts = fates.groupby(["library", "trait", "fate"], sort=False).size()
    ctx.write_table(FATES, counts.reset_index(name="rows"))


def commonest_reasons(rows: pd.DataFrame) -> str:
    """Why rows were left out, in a phrase."""
    counts = rows["reason"].value_counts().head(3)
    return "; ".join(f"{count:,}: {reason}" for reason, count in counts.items())
