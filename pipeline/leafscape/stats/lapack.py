"""LAPACK's routines for positive definite matrices. SciPy's own wrappers would hold the GIL."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np


def lapack(name: str, *arguments: int | np.ndarray) -> None:
    """Call a routine on lower triangles, in place. Arrays are in Fortran's order."""
    failed = ctypes.c_int()
    pointers = [
        own.ctypes.data if isinstance(own, np.ndarray) else ctypes.byref(ctypes.c_int(own))
        for own in arguments
    ]
    _routine(name, len(pointers) + 2)(b"L", *pointers, ctypes.byref(failed))
    if failed.value:
        raise np.linalg.LinAlgError("a matrix is not positive definite")


@cache
def _routine(name: str, arguments: int) -> Callable[..., None]:
    from numba.extending import get_cython_function_address

    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)
