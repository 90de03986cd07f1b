"""The map models by name. Each is imported on first use, as some need heavy libraries."""

from importlib import import_module

from leafscape.errors import InputError
from leafscape.maps.models.interface import Model

_LEVELS = ("free", "broad", "narrow")
_MODULES = {
    **{f"categorical_{level}": "categorical" for level in _LEVELS},
    **{f"{kind}_{level}": "nngp.regression" for kind in ("linear", "spatial") for level in _LEVELS},
    "random_forest": "forest",
    "pooled": "pooled",
}
MODEL_NAMES = tuple(_MODULES)


def get_model(name: str) -> Model:
    """Return the model of this name."""
    if name not in _MODULES:
        raise InputError(f"There is no model {name!r}. Choose from {', '.join(MODEL_NAMES)}.")
    return import_module(f"leafscape.maps.models.{_MODULES[name]}").MODELS[name]
