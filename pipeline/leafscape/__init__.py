"""Maps of leaf trait distributions, traits from leaf spectra, and leaf shapes, on Dask."""

from typing import TYPE_CHECKING, Any

from leafscape.errors import InputError, RunError
from leafscape.version import __version__

if TYPE_CHECKING:
    from leafscape.api import check, run, run_step

__all__ = ["InputError", "RunError", "__version__", "check", "run", "run_step"]


def __getattr__(name: str) -> Any:
    # Imported on use, so that `leafscape --help` and workers do not load what they do not need.
    if name not in __all__:
        raise AttributeError(f"module 'leafscape' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module("leafscape.api"), name)
