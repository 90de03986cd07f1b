"""Plant functional type (PFT) schemes: the paper's 14, or any that a job file declares."""

import re
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from leafscape.io.cells import key

MAX_PFTS = 100
UNKNOWN = -1
UNKNOWN_LABEL = "unknown"
ZONES = ("tropical", "temperate", "boreal", "arctic")


class LifeForm(NamedTuple):
    """What a plant is, wherever it grows. An empty field does not apply or is not known."""

    growth_form: str = ""
    leaf_type: str = ""
    phenology: str = ""
    pathway: str = ""


# The life forms into which land cover is split.
COVER_FORMS = (
    LifeForm("tree", "needleleaf", "evergreen", "c3"),
    LifeForm("tree", "needleleaf", "deciduous", "c3"),
    LifeForm("tree", "broadleaf", "evergreen", "c3"),
    LifeForm("tree", "broadleaf", "deciduous", "c3"),
    LifeForm("shrub", "broadleaf", "evergreen", "c3"),
    LifeForm("shrub", "broadleaf", "deciduous", "c3"),
    LifeForm("grass", "", "", "c3"),
    LifeForm("grass", "", "", "c4"),
)


def _words(value: Any) -> Any:
    return value.lower().replace(",", " ").split() if isinstance(value, str) else value


_Words = BeforeValidator(_words)


class Pft(BaseModel):
    """One PFT, and the plants that belong to it. A rule that is left empty takes any plant."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(min_length=1, description="Its label in records, cover files and outputs.")
    group: str = Field("", description="Its class in the broad models. Default: its own name.")
    growth_form: Annotated[list[Literal["tree", "shrub", "grass", "herb"]], _Words] = []
    leaf_type: Annotated[list[Literal["needleleaf", "broadleaf"]], _Words] = []
    phenology: Annotated[list[Literal["evergreen", "deciduous"]], _Words] = []
    pathway: Annotated[list[Literal["c3", "c4", "cam"]], _Words] = []
    zone: Annotated[list[Literal["tropical", "temperate", "boreal", "arctic"]], _Words] = []

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @property
    def rules(self) -> tuple[list[Any], ...]:
        """The values allowed for each field of a life form."""
        return self.growth_form, self.leaf_type, self.phenology, self.pathway

    def takes(self, form: LifeForm, zone: str) -> bool:
        """Say whether this life form, in this zone, belongs here. A bare name takes nothing."""
        rules = (*self.rules, self.zone)
        return any(rules) and all(
            not allowed or value in allowed
            for allowed, value in zip(rules, (*form, zone), strict=True)
        )


class PftScheme(BaseModel):
    """An ordered set of PFTs. A plant belongs to the first whose rules it meets.

    Arrays hold a PFT as its index from 0, or ``UNKNOWN``; files for people number them from 1.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    pfts: list[Pft]

    def __len__(self) -> int:
        return len(self.pfts)

    @classmethod
    def declared(cls, pfts: list[Pft] | None) -> "PftScheme":
        """Return the scheme of a ``pfts`` setting: the paper's if it is empty."""
        return cls(pfts=pfts) if pfts else PAPER_SCHEME

    @property
    def names(self) -> list[str]:
        """The PFTs' names, in order."""
        return [pft.name for pft in self.pfts]

    @property
    def groups(self) -> list[str]:
        """The names of the broad groups, in order of first appearance."""
        return list(dict.fromkeys(pft.group or pft.name for pft in self.pfts))

    @property
    def group_index(self) -> np.ndarray:
        """For each PFT, the index of its group."""
        return np.array([self.groups.index(pft.group or pft.name) for pft in self.pfts])

    def labels(self, pfts: np.ndarray) -> pd.Categorical:
        """Return the names of PFTs given by index."""
        return pd.Categorical.from_codes(pfts % (len(self) + 1), [*self.names, UNKNOWN_LABEL])

    def classify(self, form: LifeForm) -> list[int]:
        """Return the PFT of a life form in each of ``ZONES``."""
        return [
            next((index for index, pft in enumerate(self.pfts) if pft.takes(form, zone)), UNKNOWN)
            for zone in ZONES
        ]

    def translate_paper(self) -> tuple[list[int], list[list[int]]]:
        """Return the PFT here of each of the paper's 14: in its home zone, and in each zone."""
        by_zone = [self.classify(form) for form in PAPER_FORMS]
        return [pfts[home] for pfts, home in zip(by_zone, _PAPER_HOMES, strict=True)], by_zone

    def zonal_variants(self, index: int) -> list[int]:
        """Return, for each of ``ZONES``, the PFT that differs from this one in its zone alone."""
        own = self.pfts[index]
        family = [i for i, pft in enumerate(self.pfts) if pft.rules == own.rules and pft.zone]
        if not own.zone:
            return [index] * len(ZONES)
        return [next((i for i in family if z in self.pfts[i].zone), index) for z in ZONES]

    def find(self, label: str) -> int | None:
        """Return the index of a PFT given by name or by number (``4``, ``PFT4``), if any."""
        names = [key(name) for name in self.names]
        if key(label) in names:
            return names.index(key(label))
        number = re.fullmatch(r"(?:pft)?[\s_]*(\d{1,3})(?:\.0*)?", label.strip().lower())
        return int(number[1]) - 1 if number and 1 <= int(number[1]) <= len(self) else None


def checked_pfts(pfts: list[Pft]) -> list[Pft]:
    """Validate a ``pfts`` setting as a whole."""
    names = [key(name) for name in (*(pft.name for pft in pfts), UNKNOWN_LABEL)]
    if len(set(names)) < len(names) or len(pfts) > MAX_PFTS:
        raise ValueError(f"need up to {MAX_PFTS} PFTs of different names, none '{UNKNOWN_LABEL}'")
    return pfts


def _paper_scheme() -> PftScheme:
    warm, mild, cold = "tropical temperate", "temperate boreal arctic", "boreal arctic"
    needle = {"group": "needleleaf_trees", "growth_form": "tree", "leaf_type": "needleleaf"}
    broad = {"group": "broadleaf_trees", "growth_form": "tree", "leaf_type": "broadleaf"}
    shrub = {"group": "shrubs", "growth_form": "shrub"}
    grass = {"group": "grasses", "growth_form": "grass"}
    evergreen, deciduous = {"phenology": "evergreen"}, {"phenology": "deciduous"}
    rows = [
        ("needleleaf_evergreen_temperate_tree", needle | evergreen, warm),
        ("needleleaf_evergreen_boreal_tree", needle | evergreen, cold),
        ("needleleaf_deciduous_boreal_tree", needle | deciduous, ""),
        ("broadleaf_evergreen_tropical_tree", broad | evergreen, "tropical"),
        ("broadleaf_evergreen_temperate_tree", broad | evergreen, mild),
        ("broadleaf_deciduous_tropical_tree", broad | deciduous, "tropical"),
        ("broadleaf_deciduous_temperate_tree", broad | deciduous, "temperate"),
        ("broadleaf_deciduous_boreal_tree", broad | deciduous, cold),
        ("broadleaf_evergreen_shrub", shrub | evergreen, ""),
        ("broadleaf_deciduous_temperate_shrub", shrub | deciduous, warm),
        ("broadleaf_deciduous_boreal_shrub", shrub | deciduous, cold),
        ("c3_arctic_grass", grass | {"pathway": "c3"}, "arctic"),
        ("c3_non-arctic_grass", grass | {"pathway": "c3"}, "tropical temperate boreal"),
        ("c4_grass", grass | {"pathway": "c4"}, ""),
    ]
    return PftScheme(
        pfts=[Pft.model_validate({"name": name, "zone": zone} | rule) for name, rule, zone in rows]
    )


# The 14 PFTs of Butler et al. 2017, under the names and in the order of CTSM and ELM.
PAPER_SCHEME = _paper_scheme()
PAPER_FORMS = tuple(COVER_FORMS[form] for form in (0, 0, 1, 2, 2, 3, 3, 3, 4, 5, 5, 6, 6, 7))
_PAPER_HOMES = (1, 2, 2, 0, 1, 0, 1, 2, 1, 1, 2, 3, 1, 0)  # positions in ZONES
