"""A change of climate applied to the observed months, which run along the first axis."""

from collections.abc import Mapping

import numpy as np

from leafscape.maps.covariates.kernels.climate import DAYS, radiation, saturation

_MOST_RATIO = 5
# Below about this much, in mm a day and W m-2, a month's own ratio is mostly noise.
_LITTLE = {"pr": 0.05, "rsds": 1.0}
# Rain comes on more days, and more heavily, in about equal parts.
_WET_DAY_POWER = 0.5


def model_change(
    future: Mapping[str, np.ndarray], past: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """A climate model's own change: differences of temperature, and ratios of rain and light."""
    change = {}
    for name, after in future.items():
        if name in _LITTLE:
            before, after = past[name].clip(min=0), after.clip(min=0)
            yearly = (after.sum(axis=0) + 1e-6) / (before.sum(axis=0) + 1e-6)
            ratio = (after + _LITTLE[name] * yearly) / (before + _LITTLE[name])
            change[name] = ratio.clip(max=_MOST_RATIO)
        else:
            change[name] = after - past[name]
    if "tas" not in change and (known := [v for k, v in change.items() if k.startswith("tas")]):
        change["tas"] = np.mean(known, axis=0)
    return change


def changed_months(
    monthly: Mapping[str, np.ndarray],
    lat: np.ndarray,
    change: Mapping[str, np.ndarray],
    warming: float,
    rainfall: float,
) -> dict[str, np.ndarray]:
    """CRU's variables after a model's change and a uniform one. Wind and humidity (%) stay."""
    mean, rain = change.get("tas", 0), change.get("pr", 1) * rainfall
    after = dict(monthly)
    for own, name in (("tmp", "tas"), ("tmn", "tasmin"), ("tmx", "tasmax")):
        after[own] = monthly[own] + change.get(name, mean) + warming
    after["vap"] = monthly["vap"] * saturation(after["tmp"]) / saturation(monthly["tmp"])
    after["pre"] = monthly["pre"] * rain
    after["wet"] = np.minimum(
        monthly["wet"] * rain**_WET_DAY_POWER, np.maximum(DAYS, monthly["wet"])
    )
    after["rad"] = radiation(monthly, lat) * change.get("rsds", 1)
    return after
