"""Products of a few vectors with one symmetric matrix, again and again.

For each product, BLAS first copies the matrix into panels that suit the processor's registers.
With only some tens of vectors that takes a fifth of the time, so here it is done once.
"""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic
from scipy.linalg.blas import dsyrk

from leafscape.stats.compiled import kernel

# A tile of the product is 6 rows of 2 SIMD vectors, which stay in 12 of the 16 registers.
_LANES = 8 if binding.get_host_cpu_features().get("avx512f") else 4
_ROWS, _VECTORS = 6, 2
_WIDTH = _VECTORS * _LANES
_PADDING = 16  # a multiple of that width


def aligned(*shape: int) -> np.ndarray:
    """An empty array that starts on a cache line, so that no SIMD load straddles two."""
    room = np.empty(math.prod(shape) + 8)
    return room[-room.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


def centred(x: np.ndarray) -> np.ndarray:
    """X less its mean, aligned, and with columns of zeros up to a whole number of SIMD loops."""
    padded = aligned(len(x), -(-x.shape[1] // _PADDING) * _PADDING)
    padded[:, x.shape[1] :] = 0
    np.subtract(x, x.mean(axis=0, dtype=float), out=padded[:, : x.shape[1]])
    return padded


class ScatterProduct:
    """Multiplies rows of vectors by X'X, for an X that is ``centred``."""

    def __init__(self, x: np.ndarray) -> None:
        self._panels = aligned(x.shape[1] // _WIDTH, x.shape[1], _WIDTH)
        _pack(dsyrk(1.0, x.T).T, self._panels)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        products = aligned(*vectors.shape)
        _multiply(np.ascontiguousarray(vectors), self._panels, products)
        return products


@kernel
def _pack(lower: np.ndarray, panels: np.ndarray) -> None:
    """Cut a symmetric matrix, given by its lower triangle, into panels of columns."""
    size = len(lower)
    for panel in range(len(panels)):
        for row in range(size):
            for place in range(_WIDTH):
                column = panel * _WIDTH + place
                panels[panel, row, place] = lower[max(row, column), min(row, column)]


@kernel
def _multiply(vectors: np.ndarray, panels: np.ndarray, products: np.ndarray) -> None:
    last, size = len(vectors) - 1, vectors.shape[1]
    tile = np.empty((_ROWS, _WIDTH))
    for panel in range(len(panels)):
        start = panel * _WIDTH
        for first in range(0, last + 1, _ROWS):
            _fill_tile(tile, vectors[first:], panels[panel], size, last - first)  # type: ignore[call-arg]
            for row in range(min(_ROWS, last + 1 - first)):
                for place in range(_WIDTH):
                    products[first + row, start + place] = tile[row, place]


@intrinsic
def _fill_tile(_: Any, tile: Any, rows: Any, panel: Any, size: Any, last: Any) -> Any:
    """``tile[:] = rows[:_ROWS] @ panel``, with the row ``last`` in place of any after it.

    It is written in LLVM's SIMD vectors, which numba cannot be asked for in Python.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes, index, small = ir.VectorType(ir.DoubleType(), _LANES), ir.IntType(64), ir.IntType(32)
        form = ir.FunctionType(lanes, [lanes] * 3)
        fused = cgutils.get_or_insert_function(builder.module, form, f"llvm.fmuladd.v{_LANES}f64")

        def data(kind: Any, array: Any) -> Any:
            return context.make_array(kind)(context, builder, array).data

        def vector_at(start: Any, position: Any) -> Any:
            return builder.gep(builder.bitcast(start, lanes.as_pointer()), [position])

        starts = []
        for row in map(index, range(_ROWS)):
            taken = builder.select(builder.icmp_signed("<", row, values[4]), row, values[4])
            starts.append(builder.gep(data(rows, values[1]), [builder.mul(taken, values[3])]))
        target, source = data(tile, values[0]), data(panel, values[2])
        sums = [cgutils.alloca_once_value(builder, lanes(None)) for _ in range(_ROWS * _VECTORS)]
        with cgutils.for_range(builder, values[3]) as loop:
            line = builder.gep(source, [builder.mul(loop.index, index(_WIDTH))])
            parts = [builder.load(vector_at(line, index(n)), align=8) for n in range(_VECTORS)]
            for row, start in enumerate(starts):
                value = builder.load(builder.gep(start, [loop.index]))
                one = builder.insert_element(lanes(None), value, small(0))
                spread = builder.shuffle_vector(one, one, ir.VectorType(small, _LANES)(None))
                for part, total in zip(parts, sums[row * _VECTORS :], strict=False):
                    builder.store(builder.call(fused, [spread, part, builder.load(total)]), total)
        for position, total in enumerate(sums):
            builder.store(builder.load(total), vector_at(target, index(position)), align=8)

    return numba.void(tile, rows, panel, size, last), generate
