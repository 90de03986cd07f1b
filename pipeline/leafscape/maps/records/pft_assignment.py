"""Give records their PFTs: from a label or their species' life form, and their site's zone."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.io.cells import MISSING
from leafscape.maps.pfts import PAPER_SCHEME, UNKNOWN, UNKNOWN_LABEL, ZONES, LifeForm, PftScheme
from leafscape.maps.records.life_forms import WOODY, life_form_named
from leafscape.maps.records.species_tables import Species, SpeciesSource, look_up

_NO_PFT = [UNKNOWN] * (1 + len(ZONES))


@dataclass(frozen=True)
class Candidates:
    """For each record, the PFTs that it may have."""

    labelled: np.ndarray  # the PFT of its label, or UNKNOWN
    by_zone: np.ndarray  # (record, zone)
    species: np.ndarray  # what was looked up for it, or None

    def in_zone(self, zone: np.ndarray) -> np.ndarray:
        """Each record's PFT in its zone. With no zone (-1), the PFT that needs none, if any."""
        anywhere = np.where(np.ptp(self.by_zone, axis=1) == 0, self.by_zone[:, 0], UNKNOWN)
        return np.where(zone < 0, anywhere, self.by_zone[np.arange(len(zone)), zone])

    def in_cover(self, zone: np.ndarray, cover: np.ndarray) -> np.ndarray:
        """The candidate with most ``cover`` (record, PFT) at the site; if none has any, by zone."""
        present = np.take_along_axis(cover, self.by_zone, axis=1) * (self.by_zone != UNKNOWN)
        return self.in_zone(np.where(present.max(axis=1) > 0, present.argmax(axis=1), zone))


def _of_label(label: str, scheme: PftScheme, paper_labels: bool, place: str) -> list[int]:
    """A label's PFT, then its PFT in each zone."""
    if label.casefold() in (*MISSING, UNKNOWN_LABEL):
        return _NO_PFT
    own, paper = scheme.find(label), PAPER_SCHEME.find(label)
    numbered = re.fullmatch(r"(pft)?[\s_]*[\d.]+", label, re.I)
    if paper is not None and scheme != PAPER_SCHEME and (paper_labels if numbered else own is None):
        at_home, by_zone = scheme.translate_paper()
        return [at_home[paper], *by_zone[paper]]
    if own is None:
        form = life_form_named(label)
        if form.growth_form and UNKNOWN not in (by_form := scheme.classify(form)):
            return [UNKNOWN, *by_form]
        raise InputError(
            f"{place}: {label[:60]!r} is not a PFT. Use a number from 1 to {len(scheme)}, "
            f"'{UNKNOWN_LABEL}' or one of {', '.join(scheme.names)}; or declare your own `pfts`. "
            f"If the column holds growth forms, name it growth_form."
        )
    return [own, *scheme.zonal_variants(own)]


def candidates_of(
    records: pd.DataFrame,
    scheme: PftScheme,
    paper_sources: Sequence[str],
    species: Sequence[SpeciesSource],
) -> Candidates:
    """Work out each record's PFTs from its label or, if it has none, from its species.

    In ``paper_sources``, numbered labels are the paper's, and are translated into ``scheme``.
    """
    options = np.full((len(records), len(_NO_PFT)), UNKNOWN, np.int8)
    kinds = pd.DataFrame(
        {"label": records["label"], "paper": records["source"].isin(paper_sources)}
    )
    for (label, paper), rows in kinds.groupby(
        ["label", "paper"], sort=False, observed=True
    ).indices.items():
        first = records.iloc[rows[0]]
        options[rows] = _of_label(label, scheme, paper, f"{first['source']}, line {first['line']}")

    unlabelled = (options == UNKNOWN).all(axis=1)
    plants = records.reindex(columns=["species", "form"], fill_value="")[unlabelled]
    codes = plants.groupby(["species", "form"], sort=False, observed=True).ngroup().to_numpy()
    plants = plants.drop_duplicates()
    found = np.empty(len(plants), object)
    classify, by_species = functools.cache(scheme.classify), []
    for row, (name, own) in enumerate(plants.to_numpy(object).tolist()):
        found[row] = known = look_up(name, species, own)
        own_options = _of_label(known.label, scheme, False, f"{known.basis}, species {name!r}")
        if own_options[0] == UNKNOWN:
            own_options = [UNKNOWN, *_by_zone(known, classify)]
        by_species.append(own_options)
    options[unlabelled] = np.array(by_species, np.int8).reshape(-1, len(_NO_PFT))[codes]
    looked_up = np.full(len(records), None, object)
    looked_up[unlabelled] = found[codes]
    return Candidates(options[:, 0], options[:, 1:], looked_up)


def _by_zone(known: Species, classify: Callable[[LifeForm], list[int]]) -> list[int]:
    """A plant's PFT in each zone. Beyond the tree line, a tree's relatives are shrubs."""
    pfts = classify(known.form)
    if known.rule != "species" and known.form.growth_form in ("tree", WOODY):
        return [*pfts[:-1], classify(known.form._replace(growth_form="shrub"))[-1]]
    return pfts
