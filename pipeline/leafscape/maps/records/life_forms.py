"""Plants' names and life forms, as tables write them."""

import functools
import re
import unicodedata
from collections.abc import Mapping

import numpy as np
import pandas as pd

from leafscape.io.tables import Table
from leafscape.maps.pfts import LifeForm

HEADINGS = {
    "growth_form": ("growth form", "plant growth form", "life form", "growth habit", "habit"),
    "leaf_type": ("leaf type", "leaf form"),
    "phenology": ("phenology", "leaf phenology", "leaf phenology type", "leaf habit"),
    "pathway": ("pathway", "photosynthetic pathway", "photosynthesis pathway", "photosynthesis"),
}
WOODY = "woody"
"""The growth form of a plant that may be a tree, a shrub or a vine."""
GRASS_FAMILIES = frozenset({"poaceae", "gramineae", "cyperaceae", "juncaceae"})
_WORDS = {
    "growth_form": {
        "tree": r"\btree|^t$|\bpalm",
        "shrub": r"sh?rub|\bshub|^s$",
        "grass": r"grass|gramin|sedge|\brush|^g$|bamboo",
        "herb": r"\bherb|forb|^h$|geophyte|fern|pteridophyte|^f$",
        "vine": r"\bvine|liana|climber|^v$",
        "epiphyte": r"epiphyte|mistletoe|^ep$",
        WOODY: r"^w$|^woody$",
    },
    "leaf_type": {"needleleaf": r"needle|scale|conifer|^n$", "broadleaf": r"broad|^b$"},
    "phenology": {"evergreen": r"evergreen|^ev?$", "deciduous": r"decid|summergreen|^d$"},
    "pathway": {"c3": r"c[ -]?3", "c4": r"c[ -]?4", "cam": r"\bcam\b"},
}
# TRY writes "herb/graminoid" and "shrub/tree".
_BOTH = {("grass", "herb"): "grass", ("tree", "shrub"): WOODY}
_NO_PART_OF_A_NAME = {"x", "cf", "cf.", "aff", "aff.", "nr", "nr."}
_NO_EPITHET = {"sp", "spp", "spec", "species", "indet", "unknown"}
_BINOMIAL = re.compile(r"([A-Z][a-z]{2,})[ _](?!spec$|species|indet|unknown)([a-z]{4,})")
_NOT_LETTERS = re.compile(r"[^a-z\d]")


def split_name(name: str) -> tuple[str, str]:
    """The keys of a plant's genus and epithet, whatever authors, varieties or hybrid marks it has.

    The epithet is empty in such as ``Acacia sp. 2``.
    """
    if plain := _BINOMIAL.fullmatch(name):
        return plain[1].lower(), plain[2]
    name = unicodedata.normalize("NFKD", name.replace("\N{MULTIPLICATION SIGN}", " "))
    name = name.encode("ascii", "ignore").decode()
    words = [
        word for word in name.lower().replace("_", " ").split() if word not in _NO_PART_OF_A_NAME
    ]
    if len(words) == 1:  # R writes Pinus.sylvestris
        words = words[0].split(".")
    genus, epithet = (*words, "", "")[:2]
    is_author = epithet.startswith("(") or "." in epithet
    epithet = "" if is_author or epithet.rstrip("0123456789") in ("sp", "spp") else epithet
    epithet = "" if epithet in _NO_EPITHET else epithet
    return _NOT_LETTERS.sub("", genus), _NOT_LETTERS.sub("", epithet)


def name_keys(names: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each name's genus, and its ``genus epithet``; the latter is empty if it has no epithet."""
    positions, distinct = pd.factorize(names)
    parts = [split_name(name) for name in distinct.tolist()]
    genera = np.array([genus for genus, _ in parts], dtype=object)
    binomials = np.array(
        [f"{genus} {epithet}" if epithet else "" for genus, epithet in parts], object
    )
    return genera[positions], binomials[positions]


def _meaning(text: str, words: Mapping[str, str]) -> str:
    """The one category that a text names, if it names only one."""
    plain = unicodedata.normalize("NFKC", text).lower().replace("_", " ")
    named = tuple(name for name, pattern in words.items() if re.search(pattern, plain))
    return named[0] if len(named) == 1 else _BOTH.get(named, "")  # type: ignore[arg-type]


@functools.lru_cache(1 << 10)
def life_form_named(text: str) -> LifeForm:
    """The life form that a phrase such as ``evergreen broadleaf tree`` spells out."""
    return LifeForm(*(_meaning(text, words) for words in _WORDS.values()))


def find_column(table: Table, role: str, chosen: Mapping[str, str], *usual: str) -> str | None:
    """The column that ``chosen`` names for a role, or else a usual one. An empty name says none."""
    if role not in chosen:
        return table.find(*usual)
    return table.find(chosen[role], *usual) if chosen[role] else None


def read_forms(table: Table, chosen: Mapping[str, str]) -> pd.DataFrame:
    """Each row's life form, with a column for each field. It has no columns if none is given."""
    found = {field: find_column(table, field, chosen, *HEADINGS[field]) for field in HEADINGS}
    forms = pd.DataFrame(index=range(len(table)))
    if not any(found.values()):
        return forms
    for field, column in found.items():
        positions, texts = pd.factorize(table.text(column) if column else np.full(len(table), ""))
        meanings = [_meaning(text, _WORDS[field]) for text in texts]
        forms[field] = np.array(meanings, dtype=object)[positions]
    if family := table.find("family"):
        grassy = pd.Series(table.text(family), dtype=str).str.lower().isin(GRASS_FAMILIES)
        forms.loc[grassy & forms["growth_form"].isin(["herb", ""]), "growth_form"] = "grass"
    return forms
