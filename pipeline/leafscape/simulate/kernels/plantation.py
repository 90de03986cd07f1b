"""Simulated libraries of Guo et al.'s design: rubber plots at nine sites on five parent materials.

Leaf phosphorus absorbs no light. It shows in the spectrum through the pigments and compounds that
vary with it, and as in the paper, which ones do differs from one parent material to another.
"""

import numpy as np

from leafscape.simulate.kernels.spectra import ABSORPTION, layer_reflectance, scan_leaves
from leafscape.stats.seeds import generator

MATERIALS = ("granite", "basalt", "metamorphic", "neritic sediment", "sandshale")
WEIGHTS = {"parent_material": 0.52, "cos(aspect)": 0.25, "slope": 0.22}
"""The paper's weights for its first sampling period, planted as shares of explained variance."""
ENVIRONMENT_SHARE = 0.9
"""The share of the variance that they explain. It gives about the paper's scaled IncMSE."""
NOISE = 0.35
_VARIATION = 0.12  # of a compound's logarithm, for one standard deviation


def simulate_plantation(
    seed: int,
    wavelengths: np.ndarray,
    samples: int = 180,
    sites: int = 9,
    environment_matters: bool = True,
    local_relations: float = 0.6,
    noise: float = NOISE,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return reflectance and the columns that describe each sample.

    ``local_relations`` is how much parent materials differ in how compounds follow phosphorus,
    and ``noise`` how much compounds vary on their own; both are relative to the shared relation.
    Temperature, rainfall, elevation and stand age never have an effect of their own.
    """
    rng = generator(seed, "simulated plantation")
    site = np.arange(samples) * sites // samples
    material = rng.permutation(np.arange(sites) % len(MATERIALS))[site]
    slope, aspect = rng.uniform(0, 25, samples).round(1), rng.uniform(0, 360, samples).round()
    effects = [rng.permutation(len(MATERIALS))[material], np.cos(np.radians(aspect)), -slope]
    shares = np.array(list(WEIGHTS.values())) / sum(WEIGHTS.values())
    planted = np.sqrt(shares) @ [(x - x.mean()) / (x.std() or 1) for x in effects]
    explained = ENVIRONMENT_SHARE * environment_matters
    status = np.sqrt(explained) * planted + np.sqrt(1 - explained) * rng.standard_normal(samples)

    compounds = len(ABSORPTION)
    shared = np.array([1.0, 0.3, 1.0, -0.6, -0.6])
    own = local_relations * environment_matters * rng.standard_normal((len(MATERIALS), compounds))
    amounts = (shared + own[material]) * status[:, None]
    amounts += noise * rng.standard_normal((samples, compounds))
    scattering = 0.8 * np.exp(0.05 * noise * rng.standard_normal(samples))
    leaves = layer_reflectance(np.exp(_VARIATION * amounts), scattering, wavelengths)
    climate = rng.random((5, sites))[:, site]
    columns = {
        "sample_id": np.array([f"plot_{number + 1:03d}" for number in range(samples)]),
        "site": np.array([f"site_{number + 1}" for number in site]),
        "lat": 18.6 + 1.2 * climate[0],
        "lon": 109.1 + 1.4 * climate[1],
        "parent_material": np.array(MATERIALS)[material],
        "slope": slope,
        "aspect": aspect,
        "elevation": (64 + 162 * climate[2]).round(),
        "temperature": (23.7 + 0.4 * climate[3]).round(2),
        "precipitation": (925 + 848 * climate[4]).round(),
        "stand_age": rng.uniform(8, 30, samples).round(),
        "leaf_p": 2.6 + 0.5 * status,
    }
    return scan_leaves(leaves, wavelengths, rng), columns
