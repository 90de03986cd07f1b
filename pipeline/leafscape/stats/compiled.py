"""One way to compile hot loops."""

import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

from leafscape.folders import private_folder


@functools.cache
def _sources(name: str) -> bytes:
    """A hash of a module and of those of its package that it imports, directly or not."""
    found, package = [name], name.partition(".")[0]
    for module in found:
        for value in list(vars(sys.modules[module]).values()):
            home = getattr(value, "__name__" if inspect.ismodule(value) else "__module__", "") or ""
            is_own = home.partition(".")[0] == package and not hasattr(value, "__path__")
            if is_own and home in sys.modules and home not in found:
                found.append(home)
    paths = (Path(str(sys.modules[module].__file__)) for module in sorted(found))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile with numba, cached on disk, and without the GIL so that heartbeats go on."""

    def compile_function(function: Callable[..., Any]) -> Any:
        decorate = numba.njit(cache=True, nogil=True, **options)
        try:
            compiled = decorate(function)
        except RuntimeError:  # both the package's folder and the home folder are read-only
            numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = str(private_folder() / "numba")  # type: ignore[attr-defined]
            compiled = decorate(function)
        # numba looks only at a kernel's own file, and would keep the old code of those it calls.
        if cache := getattr(compiled, "_cache", None):  # none under NUMBA_DISABLE_JIT
            cache._cache_file._source_stamp = _sources(function.__module__)
        return compiled

    return compile_function if function is None else compile_function(function)


def frozen(array: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """Give a contiguous read-only view, so that a kernel is compiled for one signature only."""
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view
