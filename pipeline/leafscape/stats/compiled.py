"""One way to compile hot loops."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile with numba, cached on disk, and without the GIL so that heartbeats go on."""
    compile_function = numba.njit(cache=True, nogil=True, **options)
    return compile_function if function is None else compile_function(function)
