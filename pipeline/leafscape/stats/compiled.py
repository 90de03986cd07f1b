"""One way to compile hot loops."""

import getpass
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np


def _private_cache() -> str:
    """This user's folder among the temporary files; numba runs what it finds there."""
    folder = Path(tempfile.gettempdir()) / f"leafscape-numba-{getpass.getuser()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    private = found.st_uid == os.getuid() and not found.st_mode & 0o077
    return str(folder) if private else tempfile.mkdtemp(prefix="leafscape-numba-")


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile with numba, cached on disk, and without the GIL so that heartbeats go on."""

    def compile_function(function: Callable[..., Any]) -> Any:
        decorate = numba.njit(cache=True, nogil=True, **options)
        try:
            return decorate(function)
        except RuntimeError:  # both the package's folder and the home folder are read-only
            numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = _private_cache()  # type: ignore[attr-defined]
            return decorate(function)

    return compile_function if function is None else compile_function(function)


def frozen(array: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """Give a contiguous read-only view, so that a kernel is compiled for one signature only."""
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view
