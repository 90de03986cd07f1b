"""Which of the maps' PFTs make up each PFT of a land model."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from leafscape.errors import InputError
from leafscape.io.cells import key
from leafscape.maps.pfts import PAPER_SCHEME, LifeForm, PftScheme

# By their numbers in CTSM. JULES's crops and pastures are not natural vegetation, so have none.
_JULES_MEMBERS = {
    "brd_leaf": (4, 5, 6, 7, 8),
    "brd_leaf_dec": (6, 7, 8),
    "brd_leaf_eg_trop": (4,),
    "brd_leaf_eg_temp": (5,),
    "ndl_leaf": (1, 2, 3),
    "ndl_leaf_dec": (3,),
    "ndl_leaf_eg": (1, 2),
    "c3_grass": (12, 13),
    "c4_grass": (14,),
    "shrub": (9, 10, 11),
    "shrub_dec": (10, 11),
    "shrub_eg": (9,),
}
# The first of these that a PFT's name has gives its climates: warm, mild or cold.
_CLIMATE_WORDS = (
    ("hydrodecid.*extratrop|temperate|cool", {"mild"}),
    ("extratrop", {"mild", "cold"}),
    ("non.?arctic", {"warm", "mild"}),
    ("arctic|boreal", {"cold"}),
    ("trop", {"warm"}),
    ("", {"warm", "mild", "cold"}),
)


def jules_host_shares(pfts: Sequence[str]) -> np.ndarray:
    """Return the (CTSM PFT, JULES PFT) table of membership."""
    numbers = np.arange(1, len(PAPER_SCHEME) + 1)
    members = {key(name): some for name, some in _JULES_MEMBERS.items()}
    return np.column_stack([np.isin(numbers, members.get(key(p), ())) for p in pfts]) * 1.0


def named_life_form(name: str) -> LifeForm:
    """Return what a PFT's name says of its life form. That of a crop says nothing."""

    def first(**patterns: str) -> str:
        return next((word for word, seen in patterns.items() if re.search(seen, name.lower())), "")

    if first(crop="crop|pasture|irrigated"):
        return LifeForm()
    return LifeForm(
        first(shrub="shrub", grass="(?<![a-z])grass|graminoid", tree="tree|^brd_leaf|^ndl_leaf"),
        first(needleleaf="needle|^ndl", broadleaf="broad|^brd"),
        first(evergreen="evergreen|_eg", deciduous="decid|_dec"),
        first(c3="c3", c4="c4"),
    )


def _defining(form: LifeForm) -> LifeForm:
    """Only what tells PFTs of this growth form apart."""
    if form.growth_form == "grass":
        return form._replace(leaf_type="", phenology="")
    return form._replace(pathway="", leaf_type=form.leaf_type * (form.growth_form == "tree"))


def _climates(name: str) -> set[str]:
    return next(zones for words, zones in _CLIMATE_WORDS if re.search(words, name.lower()))


def _of_own_form(shares: np.ndarray, pft: str, form: LifeForm, mapped: Sequence[str]) -> np.ndarray:
    """Drop the shares of other life forms; if none is left, take the PFTs of this one."""
    own = np.array(_defining(form))
    theirs = np.array([_defining(named_life_form(name)) for name in mapped])
    agrees = (own == "") | (theirs == own)
    kept = shares * (agrees | (theirs == "")).all(axis=1)
    if kept.any() or not form.growth_form:
        return kept
    alike = agrees.all(axis=1)
    near = alike & [bool(_climates(pft) & _climates(name)) for name in mapped]
    return near if near.any() else alike


def pft_shares(
    mapped: Sequence[str],
    modelled: Sequence[str],
    forms: Sequence[LifeForm],
    host_shares: np.ndarray | None,
    chosen: Mapping[str, Sequence[str]],
    source: str,
) -> np.ndarray:
    """Return the share of each mapped PFT's cover that counts toward each of the model's PFTs.

    The user's choice comes first. Then comes ``host_shares``, the model's own table from CTSM's 14
    PFTs, as far as it keeps to each PFT's life form; then equal names; then equal life forms.
    """
    names = [key(name) for name in mapped]
    hosts = [key(name) for name in PAPER_SCHEME.names]
    by_name = np.array([[name == key(pft) for pft in modelled] for name in names], dtype=float)
    shares = np.zeros_like(by_name)
    if host_shares is not None:
        rows = [row for row, name in enumerate(names) if name in hosts]
        shares[rows] = host_shares[[hosts.index(names[row]) for row in rows]]
    whole_table = set(hosts) <= set(names)
    for column, (pft, form) in enumerate(zip(modelled, forms, strict=True)):
        if by_name[:, column].any() and not (whole_table and shares[:, column].any()):
            shares[:, column] = by_name[:, column]
        else:
            shares[:, column] = _of_own_form(shares[:, column], pft, form, mapped)
    scheme = PftScheme.model_validate({"pfts": list(mapped)})
    for pft, members in chosen.items():
        columns = [index for index, name in enumerate(modelled) if key(name) == key(pft)]
        if not columns:
            raise InputError(f"pft_map: {source} has no PFT '{pft}', only {', '.join(modelled)}")
        shares[:, columns] = 0
        for member in members:
            if (row := scheme.find(member)) is None:
                raise InputError(
                    f"pft_map: the maps have no PFT '{member}', only {', '.join(mapped)}"
                )
            shares[row, columns] = 1
    if not shares.any():
        raise InputError(
            f"{source}: none of its PFTs matches one of the maps ({', '.join(mapped)}). Pair them "
            f"with pft_map: {{ITS_PFT: [PFT_OF_THE_MAPS]}}. It has {', '.join(modelled[:20])}."
        )
    return shares
