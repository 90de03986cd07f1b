"""Simulated leaf spectra with nested structure: regions, sites, plots, samples and scans.

A leaf is a Kubelka-Munk layer whose absorption is the sum of its constituents'. The absorption
bands are Gaussians at the usual places. They look right, but are not measured coefficients.
"""

import numpy as np

from leafscape.stats.seeds import generator

# Centre (nm), width (nm) and height of each band, for a leaf with the typical amount.
ABSORPTION = {
    "chlorophyll": [(425, 48, 16), (490, 22, 6), (560, 50, 1.3), (625, 34, 3), (672, 17, 9)],
    "water": [
        (975, 30, 0.007),
        (1195, 48, 0.022),
        (1445, 42, 0.5),
        (1520, 70, 0.17),
        (1780, 110, 0.11),
        (1930, 38, 2.4),
        (2020, 80, 0.65),
        (2560, 190, 1.9),
    ],
    "protein": [(1510, 22, 0.02), (1695, 20, 0.012), (2055, 22, 0.09), (2172, 26, 0.08)],
    "lignin": [(1125, 25, 0.002), (1675, 18, 0.018), (2135, 22, 0.04), (2268, 20, 0.07)],
    "cellulose": [(1490, 50, 0.04), (1730, 45, 0.03), (2100, 50, 0.14), (2320, 60, 0.2)],
}
SPECIES = 30
SITES_IN_REGION = 4
PLOTS_IN_SITE = 3
FIRST_NM, LAST_NM = 400, 2500
TYPICAL_NITROGEN = 21.0  # mg/g
_SITE_SD, _LEAF_SD = 0.06, 0.1  # of the log of absorption by compounds that nobody measured
UNITS = {
    "lat": "degrees_north",
    "lon": "degrees_east",
    "temperature": "degC",
    "precipitation": "mm",
    "leaf_n": "mg g-1",
    "lignin": "percent",
    "lma": "g m-2",
    "sla": "m2 kg-1",
    "water": "g m-2",
}


def simulate_library(
    seed: int,
    samples: int = 300,
    replicates: int = 1,
    sites: int = 12,
    wavelengths: np.ndarray | None = None,
    labelled: float = 1.0,
    first_site: int = 0,
    part: slice | None = None,
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Return wavelengths, reflectance (a row a scan) and the columns that describe each scan.

    Sites differ in their traits and in ways that only disturb the spectrum, so a model is worse
    at a new site. ``first_site`` gives other sites of the same population, ``labelled`` is the
    share of samples with laboratory values, and ``part`` draws only that range of the samples.
    """
    if wavelengths is None:
        wavelengths = np.arange(FIRST_NM, LAST_NM + 1, 4.0)
    numbers = np.arange(*(part or slice(None)).indices(samples))
    rng = generator(seed, "simulated spectra", first_site, int(numbers[0]))
    site = first_site + numbers * min(sites, samples) // samples
    plot = site * PLOTS_IN_SITE + rng.integers(PLOTS_IN_SITE, size=len(site))
    species = rng.integers(SPECIES, size=len(site))
    region = site // SITES_IN_REGION

    place = np.array([39.0, -90.0]) + 4 * np.tanh(_effects(seed, "region place", region, 2))
    lat, lon = (place + 1.5 * np.tanh(_effects(seed, "site place", site, 2))).T
    warmth, wetness = (0.5 * _effects(seed, "climate", site, 2)).T
    warmth, wetness = warmth + (39 - lat) / 3, wetness + (lon + 90) / 3
    nitrogen, lignin, mass, water, pigment, structure = (
        0.3 * _effects(seed, "region", region, 6)
        + 0.45 * _effects(seed, "site", site, 6)
        + 0.2 * _effects(seed, "plot", plot, 6)
        + 0.6 * _effects(seed, "species", species, 6)
        + 0.5 * rng.standard_normal((len(site), 6))
    ).T
    mass = np.exp(0.25 * (mass - 0.3 * wetness))
    nitrogen = np.exp(0.22 * (nitrogen - 0.3 * warmth)) * mass**-0.3
    lignin, water = np.exp(0.2 * lignin), np.exp(0.15 * water) * mass**0.6
    amounts = {
        "chlorophyll": np.exp(0.18 * pigment) * (nitrogen * mass) ** 0.7,
        "water": water,
        "protein": nitrogen * mass,
        "lignin": lignin * mass,
        "cellulose": mass * (1.4 - 0.2 * lignin - 0.2 * nitrogen),
    }
    # Compounds that nobody measured overlap the bands of those that were, site by site.
    hidden = 0.07 * _effects(seed, "hidden compounds", site, len(amounts))
    absorption = np.column_stack(list(amounts.values())) * np.exp(hidden)
    leaves = layer_reflectance(absorption, 0.8 * np.exp(0.12 * structure), wavelengths)

    known = np.where(rng.random(len(site)) < labelled, 1.0, np.nan)
    lab_error = known * np.exp(0.02 * rng.standard_normal((4, len(site))))
    lma = 65 * mass * lab_error[0]
    columns = {
        "sample_id": sample_names(numbers, first_site),
        "region": _names("region_", region),
        "site": _names("site_", site),
        "plot": _names("plot_", plot),
        "species": _names("species_", species),
        "lat": lat,
        "lon": lon,
        "temperature": 12 + 3.5 * warmth,
        "precipitation": 950 * np.exp(0.2 * wetness),
        "leaf_n": 21 * nitrogen * lab_error[1],
        "lignin": 18 * lignin * lab_error[2],
        "lma": lma,
        "sla": 1000 / lma,
        "water": 110 * water * lab_error[3],
    }
    scans = {name: np.repeat(values, replicates) for name, values in columns.items()}
    scans["replicate"] = np.tile(np.arange(1.0, replicates + 1), len(site))
    return wavelengths, scan_leaves(np.repeat(leaves, replicates, axis=0), wavelengths, rng), scans


def sample_names(numbers: np.ndarray, first_site: int) -> np.ndarray:
    """The names of the samples with these numbers, counted from 0."""
    return _names(f"S{first_site}-", numbers + 1)


def _effects(seed: int, level: str, members: np.ndarray, size: int) -> np.ndarray:
    """Standard normal effects that a group has wherever, and in whichever part, it appears."""
    groups, group_of_member = np.unique(members, return_inverse=True)
    drawn = [generator(seed, level, int(group)).standard_normal(size) for group in groups]
    return np.array(drawn)[group_of_member]


def _names(prefix: str, numbers: np.ndarray) -> np.ndarray:
    return np.array([f"{prefix}{number:03d}" for number in numbers.tolist()])


def layer_reflectance(
    amounts: np.ndarray, scattering: np.ndarray, wavelengths: np.ndarray
) -> np.ndarray:
    """Reflectance of leaves with these amounts of ``ABSORPTION``'s constituents; 1 is typical."""
    coefficients = np.array(
        [
            sum(top * np.exp(-0.5 * ((wavelengths - at) / width) ** 2) for at, width, top in bands)
            for bands in ABSORPTION.values()
        ]
    )
    thickness = scattering[:, None] * (wavelengths / 800) ** -0.15
    a = 1 + 1.6 * (amounts @ coefficients + 0.008) / thickness
    b = np.sqrt(a**2 - 1)
    surface = 0.025
    return surface + (1 - surface) / (a + b / np.tanh(b * thickness))


def scan_leaves(
    leaves: np.ndarray, wavelengths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Add what differs between two scans of a leaf: gain, offset, and noise worst at the ends."""
    gain, offset = rng.standard_normal((2, len(leaves), 1))
    noise = 2e-4 * (1 + 4 * ((wavelengths - 1400) / 1100) ** 6)
    return leaves * (1 + 0.015 * gain) + 0.001 * offset + noise * rng.standard_normal(leaves.shape)


def leaves_with_nitrogen(
    nitrogen: np.ndarray, site: np.ndarray, wavelengths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Reflectance of leaves with this nitrogen in mg/g. ``site`` has codes from 0.

    Their other traits vary at random, and each site disturbs the spectra in its own way.
    """

    def varying(site_sd: float, leaf_sd: float, count: int) -> np.ndarray:
        shared = rng.standard_normal((site.max() + 1, count))[site]
        return np.exp(site_sd * shared + leaf_sd * rng.standard_normal((len(site), count)))

    mass, water, lignin, pigment, structure = varying(0.1, 0.15, 5).T
    protein = nitrogen / TYPICAL_NITROGEN * mass
    amounts = {
        "chlorophyll": pigment * protein**0.7,
        "water": water * mass**0.6,
        "protein": protein,
        "lignin": lignin * mass,
        "cellulose": mass,
    }
    absorption = np.column_stack([amounts[name] for name in ABSORPTION])
    hidden = varying(_SITE_SD, _LEAF_SD, len(ABSORPTION))
    return layer_reflectance(absorption * hidden, 0.8 * structure**0.6, wavelengths)
