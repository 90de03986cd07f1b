"""Covariates and climate zones from monthly climate. Months run along the first axis."""

from collections.abc import Mapping

import numpy as np
from scipy.special import ndtr

TROPICAL, TEMPERATE, BOREAL, ARCTIC = range(4)
DAYS = np.array([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31.0])[:, None]
_DAILY_SD = 3.0  # of daily mean temperatures about their month's, in C
_WATTS = 1e6 / 86400  # in a MJ a day
_WIND_AT_2_M = 0.748  # over that at 10 m (FAO-56, equation 47)


def top_of_atmosphere(lat: np.ndarray) -> np.ndarray:
    """Mid-month radiation above the atmosphere, in MJ m-2 day-1 (FAO-56, equation 21)."""
    lat, member = np.unique(lat, return_inverse=True)
    season = 2 * np.pi * (DAYS.cumsum(axis=0) - DAYS / 2) / 365
    declination, phi = 0.409 * np.sin(season - 1.39), np.radians(lat)
    sunset = np.arccos(np.clip(-np.tan(phi) * np.tan(declination), -1, 1))
    height = sunset * np.sin(phi) * np.sin(declination)
    height += np.cos(phi) * np.cos(declination) * np.sin(sunset)
    return 24 * 60 / np.pi * 0.082 * (1 + 0.033 * np.cos(season)) * height[:, member]


def saturation(celsius: np.ndarray) -> np.ndarray:
    """The vapour pressure of saturated air, in kPa."""
    return 0.6108 * np.exp(17.27 * celsius / (celsius + 237.3))


def radiation(monthly: Mapping[str, np.ndarray], lat: np.ndarray) -> np.ndarray:
    """CRU's sunlight in W m-2; where it has none, from cloud cover by the Angstrom formula."""
    from_cloud = (0.25 + 0.5 * (1 - monthly["cld"] / 100)) * top_of_atmosphere(lat) * _WATTS
    return np.where(np.isnan(monthly["rad"]), from_cloud, monthly["rad"])


def reference_evapotranspiration(
    low: np.ndarray,
    high: np.ndarray,
    vapour: np.ndarray,
    sunlight: np.ndarray,
    wind: np.ndarray,
    lat: np.ndarray,
) -> np.ndarray:
    """FAO-56 Penman-Monteith evapotranspiration at sea level, in mm a day.

    Takes daily lows and highs in C, vapour pressure in kPa, sunlight in MJ m-2 day-1 and wind at
    2 m in m/s.
    """
    mean = (low + high) / 2
    slope = 4098 * saturation(mean) / (mean + 237.3) ** 2
    psychrometric = 0.0674
    deficit = np.maximum((saturation(low) + saturation(high)) / 2 - vapour, 0)
    clearness = np.clip(sunlight / np.maximum(0.75 * top_of_atmosphere(lat), 1e-6), 0.3, 1)
    emitted = 4.903e-9 * ((low + 273.16) ** 4 + (high + 273.16) ** 4) / 2
    net = 0.77 * sunlight - emitted * (0.34 - 0.14 * np.sqrt(vapour)) * (1.35 * clearness - 0.35)
    into_soil = 0.07 * (np.roll(mean, -1, axis=0) - np.roll(mean, 1, axis=0))
    demand = 0.408 * slope * (net - into_soil) + psychrometric * 900 / (mean + 273) * wind * deficit
    return np.maximum(demand / (slope + psychrometric * (1 + 0.34 * wind)), 0)


def climate_covariates(monthly: Mapping[str, np.ndarray], lat: np.ndarray) -> dict[str, np.ndarray]:
    """The paper's nine climate covariates from CRU's variables, each (month, cell).

    Where CRU has no wind, FAO-56's default of 2 m/s is used.
    """
    sunlight = radiation(monthly, lat)
    wind = np.nan_to_num(_WIND_AT_2_M * monthly["wnd"], nan=2).clip(min=0.5)
    demand = reference_evapotranspiration(
        monthly["tmn"],
        monthly["tmx"],
        monthly["vap"].clip(min=0) / 10,
        sunlight / _WATTS,
        wind,
        lat,
    )
    mean, rain = monthly["tmp"], (monthly["pre"] * DAYS).sum(axis=0)
    return {
        "mxT": monthly["tmx"].max(axis=0),
        "miT": monthly["tmn"].min(axis=0),
        "myT": mean.mean(axis=0),
        "mTwq": (mean + np.roll(mean, 1, axis=0) + np.roll(mean, 2, axis=0)).max(axis=0) / 3,
        "rad": sunlight.sum(axis=0),
        "dg0": (ndtr(mean / _DAILY_SD) * DAYS).sum(axis=0),
        "pre": rain,
        "wet": monthly["wet"].sum(axis=0),
        # Ice sheets evaporate next to nothing, which would make the ratio boundless.
        "MI": rain / np.maximum((demand * DAYS).sum(axis=0), 100),
    }


def zone_indicators(mean: np.ndarray, rain: np.ndarray, lat: np.ndarray) -> dict[str, np.ndarray]:
    """What the zone rules and the split of land cover need, from C and mm a day by month."""
    rain = rain * DAYS
    total, april_to_september = rain.sum(axis=0), rain[3:9].sum(axis=0)
    in_summer = np.where(lat >= 0, april_to_september, total - april_to_september)
    allowance = np.select([in_summer >= 0.7 * total, in_summer <= 0.3 * total], [28, 0], 14)
    return {
        "coldest": mean.min(axis=0),
        "warmest": mean.max(axis=0),
        "degree_days": (np.maximum(mean - 5, 0) * DAYS).sum(axis=0),
        "rain_over_arid": total - 10 * (2 * mean.mean(axis=0) + allowance),
    }


def climate_zones(indicators: Mapping[str, np.ndarray], rule: str) -> np.ndarray:
    """Each cell's zone by CLM's thresholds (``clm``) or by its Koppen class (``koppen``)."""
    coldest, warmth = indicators["coldest"], indicators["degree_days"]
    if rule == "koppen":
        tests = {
            ARCTIC: indicators["warmest"] < 10,
            TEMPERATE: indicators["rain_over_arid"] < 0,
            TROPICAL: coldest >= 18,
            BOREAL: coldest <= 0,
        }
    else:
        tests = {
            TROPICAL: coldest > 15.5,
            ARCTIC: warmth < 1000,
            BOREAL: (coldest < -19) | (warmth <= 1200),
        }
    return np.select(list(tests.values()), list(tests), TEMPERATE).astype(np.int8)
