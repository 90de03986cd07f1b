"""From land cover classes to the cover of life forms.

MODIS says how much of a pixel is trees, shrubs and grass. What kind they are is a set of shares
that vary smoothly, from climate, a second land cover map, the extent of heath and the realm.
"""

from collections.abc import Mapping

import numpy as np

from leafscape.maps.covariates.kernels.climate import DAYS, zone_indicators
from leafscape.stats.compiled import kernel

KINDS = (
    *("needleleaf_evergreen", "needleleaf_deciduous", "broadleaf_evergreen", "broadleaf_deciduous"),
    *("other_trees", "shrubs", "grass", "sparse", "land"),
)
# Percent of an IGBP class's area under each kind, within the limits of the class's definition.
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
    12: {"other_trees": 4, "shrubs": 1, "grass": 10},  # cropland
    13: {"other_trees": 5, "grass": 15},  # built-up
    14: {"other_trees": 15, "shrubs": 10, "grass": 20},  # cropland mosaic
    15: {},  # snow and ice
    16: {"sparse": 4},  # barren
}
KINDS_OF_CLASSES = np.array(
    [
        [(_CLASSES[number] | {"land": 100}).get(kind, 0) / 100 for number in _CLASSES]
        for kind in KINDS
    ],
    np.float32,
)
# ESA CCI's classes of forest, in the order of the first four kinds. Class 90 is mixed.
_CCI_FORESTS = ((70, 71, 72), (80, 81, 82), (50, 160, 170), (60, 61, 62))
_CCI_MIXED, _CCI_WATER = 90, 210
_CCI_CROPS = (10, 11, 12, 20, 30)
_SPARSE_RAIN_MM = 50


@kernel
def class_shares(
    classes: np.ndarray,
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    columns: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> np.ndarray:
    """The share of each cell in each IGBP class but water, as (lat, lon, class).

    ``rows`` and ``columns`` are the index pointers, indices and data of sparse overlaps.
    """
    shares = np.zeros((len(rows[0]) - 1, len(columns[0]) - 1, 16), np.float32)
    for i in range(shares.shape[0]):
        for down in range(rows[0][i], rows[0][i + 1]):
            line = classes[rows[1][down]]
            for j in range(shares.shape[1]):
                for across in range(columns[0][j], columns[0][j + 1]):
                    number = line[columns[1][across]]
                    if 0 < number <= 16:
                        shares[i, j, number - 1] += rows[2][down] * columns[2][across]
    return shares


def cci_layers(classes: np.ndarray) -> np.ndarray:
    """Mark ESA CCI's four kinds of forest, its cropland and its land, along a new first axis."""
    table = np.zeros((6, 256), np.float32)
    for kind, numbers in enumerate((*_CCI_FORESTS, _CCI_CROPS)):
        table[kind, numbers] = 1
    table[[0, 3], _CCI_MIXED] = 0.5
    table[5] = np.arange(256) != _CCI_WATER
    return table.take(classes, axis=1)


def _ramp(values: np.ndarray, zero: float, one: float) -> np.ndarray:
    return np.clip((values - zero) / (one - zero), 0, 1)


def _mix(share: np.ndarray, of: np.ndarray | float, otherwise: np.ndarray | float) -> np.ndarray:
    return share * of + (1 - share) * otherwise


def _winter_rain(mean: np.ndarray, monthly: np.ndarray) -> np.ndarray:
    """The share of the rain that falls in the cooler half of the year."""
    cooler = _ramp(mean - mean.mean(axis=0), 1, -1)
    return (monthly * cooler).sum(axis=0) / (monthly.sum(axis=0) + 1)


def c4_season(mean: np.ndarray, monthly: np.ndarray) -> np.ndarray:
    """The share of the growing season in C4 months, from each month's C and mm.

    Collatz et al. (1998) count a month above 22 C with over 25 mm of rain. Here both limits are
    gradual. Where no winter ends the C4 sward, 18 C and any rain will do, as on tropical plateaus
    and in hot deserts.
    """
    coldest, summer_rain = mean.min(axis=0), _ramp(_winter_rain(mean, monthly), 0.5, 0.25)
    lasting = np.maximum(_ramp(coldest, 10, 16), _ramp(coldest, 3, 10) * summer_rain)
    suits = _ramp(mean - (22 - 4 * lasting), -3, 3) * _mix(lasting, 1, _ramp(monthly, 10, 40))
    growth = _ramp(mean, 0, 25) * (_ramp(monthly, 5, 45) + 0.02)
    return (growth * suits).sum(axis=0) / (growth.sum(axis=0) + 1e-6)


def life_form_shares(
    mean: np.ndarray,
    rain: np.ndarray,
    lat: np.ndarray,
    lon: np.ndarray,
    nearby: Mapping[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """The shares that split ``KINDS`` among life forms, from C and mm a day by month.

    ``nearby`` has shares of the land around each cell: ``forests`` (four kinds), ``crops``,
    ``ericoid`` plants and ``c4`` plants.
    """
    climate, monthly = zone_indicators(mean, rain, lat), rain * DAYS
    coldest, total = climate["coldest"], monthly.sum(axis=0)
    tropical, mild = _ramp(coldest, 13, 18), _ramp(coldest, 0, 10)
    cold = np.maximum(_ramp(coldest, -16, -22), _ramp(climate["degree_days"], 1400, 1000))
    short_drought = _ramp(_ramp(monthly, 80, 40).sum(axis=0), 7, 2)
    # The pine family stops at the equator, and nearly all of Australasia's woody plants are
    # evergreen. That realm's limits lie at sea.
    austral = _ramp(lat, 0, -10)
    australasia = _ramp(lat, -8, -11) * ((lon - 110) % 360 < 80)

    pine, larch, evergreen, deciduous = nearby["forests"]
    evergreen = evergreen * _ramp(coldest, -10, 0)  # its flooded forests are not all evergreen
    forest = pine + larch + evergreen + deciduous
    # A map of majorities misses the lesser kinds, so climate has a say even in unbroken forest.
    trust = forest / (forest + 0.1)
    usual = _mix(cold, 0.8, (1 - tropical) * (0.5 - 0.3 * mild))
    needleleaf = _mix(0.8 * trust, (pine + larch) / (forest + 1e-9), usual)
    hardwood = evergreen + deciduous
    usual = _mix(tropical, short_drought, 0.6 * mild)
    keeps_leaves = _mix(0.6 * hardwood / (hardwood + 0.1), evergreen / (hardwood + 1e-9), usual)

    # Cold land is heath at high latitudes, but nearer the equator it may be steppe.
    heath = cold * np.maximum(_ramp(np.abs(lat), 52, 60), _ramp(nearby["ericoid"], 0, 0.1))
    # Outside the tropics, shrubs keep their leaves where winters are mild, and more so if wet.
    wet_winter = np.maximum(_ramp(_winter_rain(mean, monthly), 0.4, 0.7), short_drought)
    shrubs = _mix(tropical, 0.2 + 0.6 * short_drought, 0.25 + mild * (0.25 + 0.3 * wet_winter))
    return {
        "needleleaf": needleleaf * (1 - 0.9 * austral),
        # MODIS takes eucalypts and other evergreen hardwoods for conifers.
        "true_conifers": (1 - evergreen / (evergreen + pine + larch + 0.05)) * (1 - 0.9 * austral),
        "larch": 0.9 * larch / (pine + larch + 0.02) * _ramp(coldest, 0, -10),
        "evergreen_trees": _mix(0.9 * australasia, 1, keeps_leaves),
        "true_deciduous": 1 - 0.9 * australasia,
        "evergreen_shrubs": _mix(0.9 * australasia, 1, _mix(heath, 0.45, shrubs)),
        # MODIS takes open taiga for savanna or shrubland.
        "hidden_trees": 0.45 * cold * forest.clip(max=1),
        # What it calls grass is, in tundra and bog, as much heath and dwarf birch.
        "dwarf_shrubs": 0.15 * cold + 0.35 * heath,
        # The C4 share of all wild vegetation is the least that the share of its grass can be.
        "c4": np.maximum(c4_season(mean, monthly), nearby["c4"] * (1 - nearby["crops"])),
        "rain": total,
        "warmest": climate["warmest"],
    }


def life_form_cover(kinds: np.ndarray, shares: Mapping[str, np.ndarray]) -> np.ndarray:
    """Split the cover of ``KINDS`` among the eight life forms, in the order of ``COVER_FORMS``."""
    cover = dict(zip(KINDS, kinds, strict=True))
    # Barren land bears scattered plants, but not in the driest deserts or under lasting frost.
    sparse = cover["sparse"] * (shares["rain"] >= _SPARSE_RAIN_MM) * (shares["warmest"] > 0)
    shrubs, grass = cover["shrubs"] + sparse / 2, cover["grass"] + sparse / 2
    trees = cover["other_trees"] + (shrubs + grass) * shares["hidden_trees"]
    shrubs, grass = (each * (1 - shares["hidden_trees"]) for each in (shrubs, grass))
    shrubs, grass = shrubs + grass * shares["dwarf_shrubs"], grass * (1 - shares["dwarf_shrubs"])

    mistaken = cover["needleleaf_evergreen"] * (1 - shares["true_conifers"])
    conifers = cover["needleleaf_evergreen"] - mistaken + trees * shares["needleleaf"]
    hardwoods = trees * (1 - shares["needleleaf"])
    deciduous = cover["broadleaf_deciduous"] * shares["true_deciduous"]
    deciduous += hardwoods * (1 - shares["evergreen_trees"])
    broadleaf = cover["broadleaf_evergreen"] + cover["broadleaf_deciduous"] + hardwoods + mistaken
    return np.stack(
        [
            conifers * (1 - shares["larch"]),
            conifers * shares["larch"] + cover["needleleaf_deciduous"],
            broadleaf - deciduous,
            deciduous,
            shrubs * shares["evergreen_shrubs"],
            shrubs * (1 - shares["evergreen_shrubs"]),
            grass * (1 - shares["c4"]),
            grass * shares["c4"],
        ]
    )


def without_traces(forms: np.ndarray, least: float) -> np.ndarray:
    """Fade out forms as they fall from twice to once this share of the cover, keeping its total."""
    total = forms.sum(axis=0)
    kept = forms * _ramp(forms / np.maximum(total, 1e-12), least, 2 * least)
    return kept * (total / np.maximum(kept.sum(axis=0), 1e-12))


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
