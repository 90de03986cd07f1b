"""From IGBP land cover classes to the cover of life forms."""

from collections.abc import Mapping

import numpy as np

from leafscape.maps.covariates.kernels.climate import BOREAL, TROPICAL, climate_zones

KINDS = (
    *("needleleaf_evergreen", "needleleaf_deciduous", "broadleaf_evergreen", "broadleaf_deciduous"),
    *("other_trees", "shrubs", "grass", "crops", "sparse", "land"),
)
# Percent of a class's area under each kind, within the limits of the class's definition.
_CLASSES = {
    1: {"needleleaf_evergreen": 75, "broadleaf_deciduous": 5, "shrubs": 5, "grass": 10},
    2: {"broadleaf_evergreen": 88, "broadleaf_deciduous": 7, "shrubs": 3},
    3: {"needleleaf_deciduous": 70, "broadleaf_deciduous": 5, "shrubs": 10, "grass": 10},
    4: {"broadleaf_deciduous": 75, "shrubs": 10, "grass": 10},
    5: {"needleleaf_evergreen": 40, "broadleaf_deciduous": 40, "shrubs": 5, "grass": 10},
    6: {"shrubs": 70, "grass": 20},  # closed shrubland
    7: {"shrubs": 35, "grass": 20},  # open shrubland
    8: {"other_trees": 45, "shrubs": 15, "grass": 35},  # woody savanna
    9: {"other_trees": 20, "shrubs": 20, "grass": 50},  # savanna
    10: {"other_trees": 3, "shrubs": 7, "grass": 70},  # grassland
    11: {"other_trees": 10, "shrubs": 20, "grass": 40},  # wetland
    12: {"other_trees": 4, "shrubs": 1, "grass": 10, "crops": 80},  # cropland
    13: {"other_trees": 5, "grass": 15},  # built-up
    14: {"other_trees": 15, "shrubs": 10, "grass": 20, "crops": 50},  # cropland mosaic
    15: {},  # snow and ice
    16: {"sparse": 4},  # barren
}
_SPARSE_RAIN_MM = 50


def kinds_of_classes(classes: np.ndarray) -> np.ndarray:
    """The share of each pixel under each of ``KINDS``, along a new first axis."""
    table = np.zeros((len(KINDS), 256), np.float32)
    for number, percents in _CLASSES.items():
        table[:, number] = [(percents | {"land": 100}).get(kind, 0) / 100 for kind in KINDS]
    return table.take(classes, axis=1)


def life_form_cover(
    kinds: np.ndarray, climate: Mapping[str, np.ndarray], c4_share: np.ndarray
) -> np.ndarray:
    """Split the cover of ``KINDS`` among the eight life forms, in the order of ``COVER_FORMS``.

    Climate decides what the classes leave open: the leaves of savanna trees, and of shrubs.
    ``c4_share`` is a share of all vegetation, crops included.
    """
    cover = dict(zip(KINDS, kinds, strict=True))
    zone, coldest = climate_zones(climate, "clm"), climate["coldest"]
    tropical, cold = zone == TROPICAL, zone >= BOREAL
    mild_winter = np.clip(coldest / 10, 0, 1)
    needleleaf = np.select([tropical, cold], [0, 0.8], 0.5 - 0.3 * mild_winter)
    larch = np.clip((-25 - coldest) / 10, 0, 1)
    short_drought = np.clip((7 - climate["dry_months"]) / 5, 0, 1)
    evergreen = np.where(tropical, short_drought, 0.6 * mild_winter)
    conifers = cover["other_trees"] * needleleaf
    hardwoods = cover["other_trees"] - conifers

    # Barren land bears scattered plants, but not in the driest deserts or under lasting frost.
    sparse = cover["sparse"] * (climate["rain"] >= _SPARSE_RAIN_MM) * (climate["warmest"] > 0)
    shrubs, grass = cover["shrubs"] + sparse / 2, cover["grass"] + sparse / 2
    # What the classes call grass is, in taiga and tundra, as much heath and dwarf birch.
    heath = np.where(cold, grass / 2, 0)
    shrubs, grass = shrubs + heath, grass - heath
    evergreen_shrubs = mild_winter * np.clip((climate["rain"] - 250) / 500, 0, 0.7)

    herbaceous = np.maximum(grass + cover["crops"], 1e-9)
    c4 = np.clip(c4_share * kinds[:-1].sum(axis=0) / herbaceous, 0, 1)
    return np.stack(
        [
            cover["needleleaf_evergreen"] + conifers * (1 - larch),
            cover["needleleaf_deciduous"] + conifers * larch,
            cover["broadleaf_evergreen"] + hardwoods * evergreen,
            cover["broadleaf_deciduous"] + hardwoods * (1 - evergreen),
            shrubs * evergreen_shrubs,
            shrubs * (1 - evergreen_shrubs),
            grass * (1 - c4),
            grass * c4,
        ]
    )


def cover_by_pft(forms: np.ndarray, zone: np.ndarray, pft_of: np.ndarray, pfts: int) -> np.ndarray:
    """Gather life forms into PFTs by ``pft_of`` (form, zone); those with no PFT are dropped."""
    cover = np.zeros((pfts, *zone.shape), np.float32)
    for (form, in_zone), pft in np.ndenumerate(pft_of):
        if pft >= 0:
            cover[pft] += forms[form] * (zone == in_zone)
    return cover


def zones_of_cover(cover: np.ndarray, allowed: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """The zone that most of a cell's cover allows; ``allowed`` is (PFT, zone).

    Of zones that are allowed equally, the nearest to ``fallback`` is taken.
    """
    votes = np.tensordot(allowed.T.astype(float), cover, axes=1)
    zones = np.arange(len(votes)).reshape(-1, *[1] * fallback.ndim)
    tied = votes >= votes.max(axis=0) - 1e-9
    return np.where(tied, np.abs(zones - fallback), len(votes)).argmin(axis=0).astype(np.int8)
