"""Life forms of species: from users' tables, from public ones, and from their relatives."""

import functools
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io import public
from leafscape.io.cells import key
from leafscape.io.tables import Table, read_table
from leafscape.maps.pfts import PAPER_FORMS, PAPER_SCHEME, LifeForm
from leafscape.maps.records import catalogue
from leafscape.maps.records.life_forms import (
    GRASS_FAMILIES,
    HEADINGS,
    WOODY,
    name_keys,
    read_forms,
    split_name,
)
from leafscape.maps.records.record_tables import (
    PFT,
    SPECIES,
    RecordTable,
    filtered_out,
    species_names,
)
from leafscape.maps.records.settings import TableSettings

RULES = ("", "species", "genus", "family")
"""From what a life form is known, the surest first."""
_FIELDS = list(LifeForm._fields)
_FAMILIES = "traits/life_forms/plant_lookup.csv"
_GRASS_GENERA = Path(__file__).with_name("grass_genera.toml")
_HERBACEOUS = ("herb", "grass")
_BROAD_GYMNOSPERMS = ("cycadaceae", "zamiaceae", "ginkgoaceae", "gnetaceae", "welwitschiaceae")
# The share of a taxon's known species that must agree. Trees and shrubs grade into each other.
_AGREEMENT = {"is_woody": 0.7, "growth_form": 0.5, "phenology": 0.65, "pathway": 0.7}


class Species(NamedTuple):
    """What is known of a species, and from where."""

    form: LifeForm = LifeForm()
    label: str = ""  # a PFT given outright
    basis: str = ""
    rule: str = "species"  # of the field that is least sure


def _agreed(names: Iterable[str], entries: pd.DataFrame, basis: str) -> dict[str, Species]:
    """Each name's label and life form. Where its entries disagree, that field is left empty."""
    entries = entries.reindex(columns=["label", *_FIELDS], fill_value="")
    entries = entries.assign(name=np.array(list(names), dtype=object)).drop_duplicates()
    full = entries["name"].map(key)
    short = pd.Series(name_keys(entries["name"])[1], entries.index, str).str.replace(" ", "")
    entries = pd.concat([entries.assign(name=full), entries.assign(name=short)[~short.isin(full)]])
    groups = entries.set_index("name").replace("", np.nan).groupby(level=0)
    agreed = groups.first().where(groups.nunique() == 1).fillna("").drop("", errors="ignore")
    return {
        name: Species(LifeForm(*form), label, basis)
        for name, label, *form in agreed.itertuples()
        if label or any(form)
    }


def species_in(
    table: Table, with_labels: bool, species: Iterable[str] | None = None
) -> dict[str, Species]:
    """The life forms in a table, by the species' key.

    ``species`` names each row's, in place of the table's own column.
    """
    if species is None and (name := table.find(*SPECIES)):
        species = table.text(name)
    entries = read_forms(table, {})
    if with_labels and (label := table.find(*PFT)):
        entries["label"] = table.text(label)
    return {} if species is None or entries.empty else _agreed(species, entries, table.source)


def read_species_table(url: Any) -> dict[str, Species]:
    """Read a table of species with their growth form, leaf type, phenology and pathway, or PFT."""
    table = read_table(url, [*SPECIES[:2], *(names[0] for names in HEADINGS.values())])
    names = species_names(table, table.require(*SPECIES))
    if not (species := species_in(table, with_labels=True, species=names)):
        raise InputError(
            f"{table.source}: found no life forms. Need the columns growth_form (tree, shrub, "
            f"grass or herb), leaf_type, phenology and pathway, or a column pft; it has "
            f"{', '.join(table.columns[:20])}"
        )
    return species


def species_of(tables: Sequence[RecordTable]) -> list[dict[str, Species]]:
    """The life forms that users' tables of records give beside their traits."""
    found = []
    for table in (table for table in tables if not table.is_public):
        rows = table.frame[["species", "form"]].drop_duplicates()
        rows = rows[(rows["form"] != "") & (name_keys(rows["species"])[1] != "")]
        if len(rows):
            forms = pd.DataFrame([form.split(",") for form in rows["form"]], columns=_FIELDS)
            found.append(_agreed(rows["species"], forms, table.source))
    return found


class PublicSpecies:
    """What is known of some species, and what the known members of each genus and family share.

    ``entries`` has a row for each statement, the most trusted first: ``genus``, ``name`` (with the
    epithet), ``basis`` and the fields of a life form. ``families`` is by genus.
    """

    def __init__(self, entries: pd.DataFrame, families: pd.DataFrame) -> None:
        self._family = dict(zip(families.index.tolist(), families["family"].tolist(), strict=True))
        self._group = _first(families, "family", "group")
        entries = entries.mask(entries == "")
        form = entries["growth_form"]
        # Only woody plants are said to be evergreen or deciduous with no growth form.
        stated = form.fillna(entries["phenology"].mask(entries["phenology"].notna(), WOODY))
        entries = entries.assign(
            is_woody=(~stated.isin(_HERBACEOUS)).astype(str).where(stated.notna()),
            growth_form=form.mask(form.isin([WOODY, *_HERBACEOUS])),
            phenology=entries["phenology"].mask(form.isin(_HERBACEOUS)),
            family=entries["genus"].map(self._family),
        )
        self._known: dict[tuple[str, str], dict[str, str]] = {}
        self._basis = _first(entries, "name", "basis")
        self._leaf_type = _first(entries.dropna(subset="leaf_type"), "name", "leaf_type")
        for field, agreement in _AGREEMENT.items():
            members = entries.dropna(subset=field).drop_duplicates("name")
            self._known["species", field] = _first(members, "name", field)
            for rank in ("genus", "family"):
                shares = members.groupby(rank)[field].value_counts(normalize=True)
                agreed = shares[shares >= agreement].reset_index()
                self._known[rank, field] = _first(agreed, rank, field)

    def complete(self, name: str, known: Species) -> Species:
        """Fill the gaps in a life form from the species, or else its genus, or else its family."""
        genus, own = _taxa(name)
        family = self._family.get(genus, genus)  # the name may be that of a family
        group = self._group.get(family, "")
        own = own if own in self._basis else " ".join(own.split()[:2])
        taxa = {"species": own, "genus": genus, "family": family}
        rules = [known.rule if any(known.form) else ""]

        def find(field: str) -> str:
            for rule, taxon in taxa.items():
                if value := self._known[rule, field].get(taxon):
                    rules.append(rule)
                    return value
            return ""

        growth_form, leaf_type, phenology, pathway = known.form
        if growth_form in ("", "herb") and family in GRASS_FAMILIES:
            growth_form = "grass"
            rules.append("species" if taxa["species"] in self._basis else "family")
        elif not growth_form:
            growth_form = {"True": WOODY, "False": "herb"}.get(find("is_woody"), "")
            if not growth_form and group in ("pteridophytes", "bryophytes"):
                growth_form = "herb"
                rules.append("family")
        if growth_form == WOODY:
            growth_form = find("growth_form") or WOODY
        if growth_form == "grass":
            pathway = pathway or find("pathway")
        elif growth_form in ("tree", "shrub", WOODY):
            phenology, pathway = phenology or find("phenology"), pathway or "c3"
            leaf_type = leaf_type or self._leaf_type.get(taxa["species"], "")
            if not leaf_type and (group or taxa["species"] in self._basis):
                is_conifer = group == "gymnosperms" and family not in _BROAD_GYMNOSPERMS
                leaf_type = "needleleaf" if is_conifer else "broadleaf"
        rule = max(rules, key=RULES.index)
        basis = known.basis or self._basis.get(taxa["species"]) or taxa.get(rule, "").capitalize()
        return Species(
            LifeForm(growth_form, leaf_type, phenology, pathway), known.label, basis, rule
        )


def _taxa(name: str) -> tuple[str, str]:
    """The keys of a genus and its species or variety. A dwarf variety is not its species."""
    genus, epithet = split_name(name)
    variety = f" {key(name)}" if name.count(" ") + name.count("_") > 1 else ""
    return genus, f"{genus} {epithet}{variety}" if epithet else ""


def _first(frame: pd.DataFrame, by: str, column: str) -> dict[str, str]:
    return dict(zip(frame[by].tolist()[::-1], frame[column].tolist()[::-1], strict=True))


def public_files() -> list[str]:
    """The public files that life forms are looked up in."""
    return [*dict.fromkeys(file for file, _ in catalogue.life_form_tables()), _FAMILIES]


def public_entries() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The arguments of :class:`PublicSpecies`, from the public tables."""
    frames, read = [], functools.cache(lambda file: read_table(public.fetch(file)))
    for file, entry in catalogue.life_form_tables():
        settings = TableSettings(**{k: v for k, v in entry.items() if k not in ("name", "rank")})
        table = read(file).take(filtered_out(read(file), settings) == "")
        # The needles of a Hakea do not make it a conifer.
        forms = read_forms(table, settings.columns | {"leaf_type": ""})
        if label := table.find(*PFT):
            positions, labels = pd.factorize(table.text(label))
            paper = pd.DataFrame([PAPER_FORMS[PAPER_SCHEME.find(each) or 0] for each in labels])
            forms = paper.iloc[positions].reset_index(drop=True)
        names = table.text(table.require(settings.columns.get("species", ""), *SPECIES))
        frames.append(forms.assign(name=names, basis=entry["name"]))
    for pathway, genera in tomllib.loads(_GRASS_GENERA.read_text("utf-8")).items():
        frames.append(pd.DataFrame({"name": genera.split(), "pathway": pathway, "basis": ""}))
    entries = pd.concat(frames, ignore_index=True).fillna("").drop_duplicates()
    entries["genus"], taxa = zip(*map(_taxa, entries["name"].tolist()), strict=True)
    # Each life form of a genus with no epithet stands for one of its species.
    entries["name"] = [name or str(row) for row, name in enumerate(taxa)]
    table = read(_FAMILIES)
    families = pd.DataFrame({n: table.text(n) for n in ("genus", "family", "group")}, dtype=str)
    families = families.apply(lambda column: column.str.lower()).set_index("genus")
    return entries, families


@functools.cache
def _public_species(folder: str) -> PublicSpecies:
    return PublicSpecies(*public_entries())


def read_public_species() -> PublicSpecies:
    """The life forms of the public tables, which are read once."""
    return _public_species(str(public.data_folder()))


SpeciesSource = Mapping[str, Species] | PublicSpecies


def look_up(name: str, sources: Sequence[SpeciesSource], own: str = "") -> Species:
    """What the first source says of a species, with its gaps filled from later ones that agree.

    A name falls back on its genus and epithet, and then on its genus. ``own`` is the life form in
    the record's own row, as ``RecordTable`` holds it.
    """
    tables = [source for source in sources if isinstance(source, Mapping)]
    entries = []
    if tables:
        genus, epithet = split_name(name)
        entries = [e for t in tables if (e := t.get(key(name)) or t.get(genus + epithet))]
    if own:
        entries.append(Species(LifeForm(*own.split(",")), "", "the record's own row"))
    entries += [e._replace(rule="genus") for t in tables if not entries and (e := t.get(genus))]
    known = entries[0] if entries else Species(rule="")
    for entry in entries[1:]:
        if entry.form.growth_form == known.form.growth_form or not known.form.growth_form:
            filled = (mine or other for mine, other in zip(known.form, entry.form, strict=True))
            known = known._replace(form=LifeForm(*filled))
    for source in sources:
        if isinstance(source, PublicSpecies):
            known = source.complete(name, known)
    return known
