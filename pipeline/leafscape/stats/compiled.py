"""One way to compile hot loops."""

import os
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from leafscape.folders import private_folder


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile with numba, cached on disk, and without the GIL so that heartbeats go on."""

    def compile_function(function: Callable[..., Any]) -> Any:
        decorate = numba.njit(cache=True, nogil=True, **options)
        try:
            return decorate(function)
        except RuntimeError:  # both the package's folder and the home folder are read-only
            numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = str(private_folder() / "numba")  # type: ignore[attr-defined]
            return decorate(function)

    return compile_function if function is None else compile_function(function)


def frozen(array: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """Give a contiguous read-only view, so that a kernel is compiled for one signature only."""
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view
