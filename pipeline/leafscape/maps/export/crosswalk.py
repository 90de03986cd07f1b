"""Which of the maps' PFTs make up each PFT of a land model."""

from collections.abc import Mapping, Sequence

import numpy as np

from leafscape.errors import InputError
from leafscape.io.cells import key
from leafscape.maps.pfts import PAPER_SCHEME, PftScheme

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


def jules_host_shares(pfts: Sequence[str]) -> np.ndarray:
    """Return the (CTSM PFT, JULES PFT) table of membership."""
    numbers = np.arange(1, len(PAPER_SCHEME) + 1)
    members = {key(name): some for name, some in _JULES_MEMBERS.items()}
    return np.column_stack([np.isin(numbers, members.get(key(p), ())) for p in pfts]) * 1.0


def habit_cautions(mapped: Sequence[str], modelled: Sequence[str], shares: np.ndarray) -> list[str]:
    """Point out evergreen PFTs that take their traits from deciduous ones alone."""
    cautions = []
    for pft, column in zip(modelled, shares.T, strict=True):
        sources = [name for name, share in zip(mapped, column, strict=True) if share]
        if "evergreen" in pft and sources and all("deciduous" in name for name in sources):
            cautions.append(
                f"{pft} takes its traits from {', '.join(sources)}, whose area it is given. "
                "Evergreen leaves differ from deciduous ones: to choose another PFT of the maps, "
                "or none, set pft_map."
            )
    return cautions


def pft_shares(
    mapped: Sequence[str],
    modelled: Sequence[str],
    host_shares: np.ndarray | None,
    chosen: Mapping[str, Sequence[str]],
    source: str,
) -> np.ndarray:
    """Return the share of each mapped PFT's cover that counts toward each of the model's PFTs.

    The user's choice comes first. Then comes ``host_shares``, the model's own table from CTSM's 14
    PFTs, if the maps have those; then equal names.
    """
    names = [key(name) for name in mapped]
    hosts = [key(name) for name in PAPER_SCHEME.names]
    shares = np.array([[name == key(pft) for pft in modelled] for name in names], dtype=float)
    if host_shares is not None:
        rows = [row for row, name in enumerate(names) if name in hosts]
        by_table = np.zeros_like(shares)
        by_table[rows] = host_shares[[hosts.index(names[row]) for row in rows]]
        own_scheme = not set(hosts) <= set(names)
        shares = np.where(own_scheme & shares.any(axis=0), shares, by_table)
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
