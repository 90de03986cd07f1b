"""An invented planet with climate, soil, plant cover and traits whose truth is known."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from leafscape.geo.sphere import EARTH_RADIUS_KM, unit_vectors
from leafscape.stats.seeds import generator

_WAVES, _BATCH = 192, 20_000
_FIELD_SD, _SLOPE_SD, _PFT_SD, WITHIN_SD = 0.2, 0.05, 0.25, 0.3
# A typical value and spread of each covariate, by which the traits' slopes are scaled.
COVARIATE_SCALES = {
    "myT": (14, 11),
    "rad": (1900, 450),
    "MI": (1, 0.7),
    "pH": (6.3, 0.8),
    "cly": (25, 9),
}


def random_field(
    seed: int, name: str, lat: np.ndarray, lon: np.ndarray, range_km: float, rough: bool = False
) -> np.ndarray:
    """A field of unit variance, the same wherever and in whatever order it is evaluated.

    It is a sum of random waves, whose covariance is exponential if ``rough`` and else Gaussian.
    """
    rng = generator(seed, "field", name)
    waves = rng.normal(size=(3, _WAVES)) * EARTH_RADIUS_KM / range_km
    if rough:
        waves /= np.abs(rng.normal(size=_WAVES))
    phases = rng.uniform(0, 2 * np.pi, _WAVES)
    points = unit_vectors(lat, lon).reshape(-1, 3)
    values = np.empty(len(points))
    for start in range(0, len(points), _BATCH):
        angles = (points[start : start + _BATCH] @ waves + phases).astype(np.float32)
        values[start : start + _BATCH] = np.cos(angles).sum(axis=1)
    return values.reshape(np.shape(lat)) * np.sqrt(2 / _WAVES)


def environment(
    seed: int, lat: np.ndarray, lon: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Return where there is land, the covariates, the zones, and the cover of 8 life forms."""

    def field(name: str, range_km: float = 1800) -> np.ndarray:
        return random_field(seed, name, lat, lon, range_km)

    height = np.where((lat > -58) & (lat < 78), field("land", 2200), -np.inf)
    land = height > np.quantile(height, 0.62, method="lower")
    sun, wetness = np.cos(np.radians(lat)), field("moisture")
    covariates = {
        "myT": 48 * sun - 22 + 3 * field("temperature"),
        "rad": 600 + 1600 * sun - 120 * wetness + 150 * field("cloud"),
        "MI": np.exp(0.6 * wetness - 0.2),
        "pH": 6.3 - 0.4 * wetness + 0.6 * field("pH", 1000),
        "cly": 50 * expit(0.7 * field("clay", 1000)),
    }
    warmth = (covariates["myT"] - 10) / 8
    zone = np.digitize(-covariates["myT"], [-21, -5, 3]).astype(np.int8)
    liking = [
        wetness - warmth,
        wetness - 2 * warmth - 3,
        wetness + warmth - 0.5,
        0.5 * wetness,
        -0.5 * wetness + 0.3 * warmth - 0.7,
        -wetness - 0.3,
        -0.5 * wetness - 0.5 * warmth,
        -0.5 * wetness + warmth - 1,
    ]
    forms = np.exp([score + 0.5 * field(f"form {i}") for i, score in enumerate(liking)])
    forms = np.where(forms > 0.08 * forms.sum(axis=0), forms, 0)
    return land, covariates, zone, forms / forms.sum(axis=0) * (0.5 + 0.5 * expit(wetness)) * land


@dataclass(frozen=True)
class TrueTrait:
    """A trait's mean on the model's scale: a PFT's level, slopes, and a rough spatial field."""

    seed: int
    name: str
    level: float
    pfts: int
    range_km: float

    def pft_levels(self) -> np.ndarray:
        """The part that depends on the PFT."""
        return self.level + _PFT_SD * generator(self.seed, "pfts", self.name).normal(size=self.pfts)

    def local_part(self, lat: np.ndarray, lon: np.ndarray, covariates: np.ndarray) -> np.ndarray:
        """The part that depends on the place; ``covariates`` run along the last axis."""
        centre, spread = np.array(list(COVARIATE_SCALES.values())).T
        slopes = _SLOPE_SD * generator(self.seed, "slopes", self.name).normal(size=len(centre))
        field = random_field(self.seed, self.name, lat, lon, self.range_km, rough=True)
        return (covariates - centre) / spread @ slopes + _FIELD_SD * field
