"""Life forms of species: from users' tables, TRY's categorical table and the public records."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io.cells import key
from leafscape.io.public import fetch
from leafscape.io.tables import Table, read_table
from leafscape.maps.pfts import PAPER_FORMS, LifeForm
from leafscape.maps.records.record_tables import (
    PFT,
    PUBLIC_TABLE,
    SPECIES,
    RecordTable,
    species_names,
)

_HEADINGS = {
    "growth_form": ("growth form", "plant growth form", "life form", "growth habit", "habit"),
    "leaf_type": ("leaf type", "leaf form"),
    "phenology": ("phenology", "leaf phenology", "leaf phenology type", "leaf habit"),
    "pathway": ("pathway", "photosynthetic pathway", "photosynthesis pathway", "photosynthesis"),
}
_WORDS = {
    "growth_form": {
        "tree": r"\btree|^t$|\bpalm",
        "shrub": r"shrub|^s$",
        "grass": r"grass|gramin|sedge|\brush|^g$",
        "herb": r"(?<!\w)herb|forb|^h$",
    },
    "leaf_type": {"needleleaf": r"needle|scale|conifer|^n$", "broadleaf": r"broad|^b$"},
    "phenology": {"evergreen": r"evergreen|^ev?$", "deciduous": r"decid|summergreen|^d$"},
    "pathway": {"c3": r"c[ -]?3", "c4": r"c[ -]?4", "cam": r"\bcam\b"},
}
_GRASS_FAMILIES = {"poaceae", "gramineae", "cyperaceae", "juncaceae"}


class Species(NamedTuple):
    """What is known of a species, and from where."""

    form: LifeForm = LifeForm()
    label: str = ""  # a PFT given outright
    basis: str = ""


def _meaning(text: str, words: Mapping[str, str]) -> str:
    """The one category that a text names; none for such as ``shrub/tree``."""
    plain = unicodedata.normalize("NFKC", text).lower()
    named = [name for name, pattern in words.items() if re.search(pattern, plain)]
    if named == ["grass", "herb"]:  # TRY's "herb/graminoid" and "herbaceous grass"
        return "grass"
    return named[0] if len(named) == 1 else ""


def life_form_named(text: str) -> LifeForm:
    """The life form that a phrase such as ``evergreen broadleaf tree`` spells out."""
    return LifeForm(*(_meaning(text.replace("_", " "), words) for words in _WORDS.values()))


def _binomial(name: str) -> str:
    """The key of a name without its authority or subspecies."""
    return key(" ".join(name.replace("_", " ").split()[:2]))


def species_in(
    table: Table, with_labels: bool, species: Iterable[str] | None = None
) -> dict[str, Species]:
    """The life forms in a table, by the species' key. Entries that disagree give none.

    ``species`` names each row's, in place of the table's own column.
    """
    name, label = table.find(*SPECIES), table.find(*PFT) if with_labels else None
    found = {field: column for field, names in _HEADINGS.items() if (column := table.find(*names))}
    if species is None and name:
        species = table.text(name)
    if species is None or not (found or label):
        return {}
    frame = pd.DataFrame({"label": table.text(label) if label else ""}, index=list(species))
    for field, words in _WORDS.items():
        codes, texts = pd.factorize(
            table.text(found[field]) if field in found else np.full(len(table), "")
        )
        frame[field] = np.array([_meaning(text, words) for text in texts], dtype=object)[codes]
    if family := table.find("family"):
        grassy = np.array([key(text) in _GRASS_FAMILIES for text in table.text(family)], bool)
        frame.loc[grassy & frame["growth_form"].isin(["herb", ""]), "growth_form"] = "grass"
    full, short = frame.index.map(key), frame.index.map(_binomial)
    frame = pd.concat([frame.set_axis(full), frame.set_axis(short)[~short.isin(full)]])
    entries = frame.replace("", np.nan).groupby(level=0)
    agreed = entries.first().where(entries.nunique() == 1).fillna("").drop("", errors="ignore")
    return {
        known: Species(LifeForm(*form), given, table.source)
        for known, given, *form in agreed.itertuples()
        if given or any(form)
    }


def read_species_table(url: str) -> dict[str, Species]:
    """Read a table of species with their growth form, leaf type, phenology and pathway, or PFT."""
    table = read_table(url, [*SPECIES[:2], *(names[0] for names in _HEADINGS.values())])
    names = species_names(table, table.require(*SPECIES))
    if not (species := species_in(table, with_labels=True, species=names)):
        raise InputError(
            f"{table.source}: found no life forms. Need the columns growth_form (tree, shrub, "
            f"grass or herb), leaf_type, phenology and pathway, or a column pft; it has "
            f"{', '.join(table.columns[:20])}"
        )
    return species


def species_of(records: Sequence[RecordTable]) -> list[dict[str, Species]]:
    """The life forms that tables of records give beside their traits."""
    return [
        species_in(each.table, with_labels=False, species=each.frame["species"])
        for each in records
        if each.table is not None
    ]


def read_public_species() -> dict[str, Species]:
    """The life forms of the species in the public table, each of which has only one."""
    table = pd.read_csv(fetch(PUBLIC_TABLE), usecols=["species", "PFTs"]).drop_duplicates("species")
    return {
        key(name): Species(PAPER_FORMS[int(label.removeprefix("PFT")) - 1], "", "the public table")
        for name, label in table.itertuples(index=False)
    }


def look_up(name: str, sources: Sequence[Mapping[str, Species]]) -> Species:
    """What the first source says of a species, with its gaps filled from later ones that agree.

    A name with an authority or a subspecies falls back on its first two words.
    """
    binomial = _binomial(name)
    entries = [
        entry for source in sources if (entry := source.get(key(name)) or source.get(binomial))
    ]
    known = entries[0] if entries else Species()
    for entry in entries[1:]:
        if entry.form.growth_form == known.form.growth_form or not known.form.growth_form:
            filled = (own or other for own, other in zip(known.form, entry.form, strict=True))
            known = known._replace(form=LifeForm(*filled))
    return known
