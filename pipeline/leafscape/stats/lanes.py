"""A numba type for 16 numbers side by side, on which arithmetic is SIMD.

A kernel works on 16 systems, points or columns at once, and still reads like scalar code. Its sums
stay in registers, which numba's own vectoriser does not manage for short loops. LLVM fits the
width to the CPU.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from leafscape.stats.compiled import kernel

WIDTH = 16
# Callers leave out an intrinsic's first argument, which its type hints do not know.
intrinsic: Callable[[Any], Any] = extending.intrinsic
# A product's tile is six rows of two of the CPU's vectors, which take 12 of its 16 registers.
_TILE = WIDTH if binding.get_host_cpu_features().get("avx512f") else WIDTH // 2
_ZEROS = np.zeros(WIDTH)


@extending.register_jitable
def padded(count: int) -> int:
    """The least multiple of the width that holds so many."""
    return -(-count // WIDTH) * WIDTH


def aligned(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no load straddles two."""
    room = np.zeros(math.prod(shape) + 8)
    return room[-room.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


class _Lanes(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(name=f"Lanes({width})")
        self.width = width


_lanes = _Lanes(WIDTH)
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: Any) -> None:
        super().__init__(manager, lanes_type, ir.VectorType(ir.DoubleType(), lanes_type.width))


def _address(context: Any, builder: Any, signature: Any, args: Any, run: Any) -> Any:
    """Point at a ``run`` of numbers from ``array[index]`` on."""
    kind, index = signature.args[:2]
    places = cgutils.unpack_tuple(builder, args[1]) if isinstance(index, types.BaseTuple) else None
    given = zip(places, index, strict=True) if places else [(args[1], index)]
    indices = [context.cast(builder, *each, types.intp) for each in given]
    indices += [context.get_constant(types.intp, 0)] * (kind.ndim - len(indices))
    array = context.make_array(kind)(context, builder, args[0])
    start = cgutils.get_item_pointer(context, builder, kind, array, indices)
    return builder.bitcast(start, run.as_pointer())


def _widen(builder: Any, value: Any, width: int = WIDTH) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    nothing = ir.VectorType(ir.DoubleType(), width)(ir.Undefined)
    first = builder.insert_element(nothing, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), width)(None))


def _operands(*given: Any) -> list[Any]:
    return [each if isinstance(each, _Lanes) else types.float64 for each in given]


def _loading(array: Any, index: Any, width: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        run = ir.VectorType(context.get_data_type(array.dtype), width)
        found = builder.load(_address(context, builder, signature, args, run), align=4, typ=run)
        wide = ir.VectorType(ir.DoubleType(), width)
        return found if run == wide else builder.fpext(found, wide)

    return _Lanes(width)(array, index), generate


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Read the numbers from ``array[index]`` on. The array is contiguous, and must hold them."""
    return _loading(array, index, WIDTH)


@intrinsic
def _load_tile(_: Any, array: Any, index: Any) -> Any:
    return _loading(array, index, _TILE)


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write lanes, or one number in each, from ``array[index]`` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = _widen(builder, args[2])
        builder.store(lanes, _address(context, builder, signature, args, lanes.type), align=8)

    return types.none(array, index, *_operands(value)), generate


@intrinsic
def full(_: Any, value: Any) -> Any:
    """Put one number in every lane."""
    return _lanes(types.float64), lambda _, builder, __, args: _widen(builder, args[0])


@intrinsic
def total(_: Any, value: Any) -> Any:
    """Add up the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        while half := sums.type.count // 2:
            picks = ir.VectorType(ir.IntType(32), half)
            halves = (picks([*range(start, start + half)]) for start in (0, half))
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, each) for each in halves))
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float64(_lanes), generate


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    """Take each lane's square root."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = ir.FunctionType(_VECTOR, [_VECTOR])
        root = cgutils.get_or_insert_function(builder.module, shape, f"llvm.sqrt.v{WIDTH}f64")
        return builder.call(root, args)

    return _lanes(_lanes), generate


@intrinsic
def if_above(_: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, ``then if value > limit else otherwise``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one, other, *choices = (_widen(builder, each) for each in args)
        return builder.select(builder.fcmp_ordered(">", one, other), *choices)

    return _lanes(*_operands(value, limit, then, otherwise)), generate


def _define(operation: Callable[..., Any], instruction: str) -> None:
    def result_type(left: Any, right: Any) -> Any:
        kinds = {left, right} - {types.float64}
        return next((each for each in kinds if isinstance(each, _Lanes) and len(kinds) == 1), None)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = [_widen(builder, value, signature.return_type.width) for value in args]
        return getattr(builder, instruction)(*operands, flags=["contract"])

    type_callable(operation)(lambda context: result_type)
    for operands in ((_Lanes, _Lanes), (_Lanes, types.float64), (types.float64, _Lanes)):
        lower_builtin(operation, *operands)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@kernel
def at_most(value: Any, limit: Any) -> Any:
    """Cap each lane."""
    return if_above(limit, value, value, limit)


@kernel
def at_least(value: Any, limit: Any) -> Any:
    """Raise each lane to a floor."""
    return if_above(value, limit, value, limit)


@kernel
def multiply(matrix: np.ndarray, panel: np.ndarray, out: np.ndarray, column: int) -> None:
    """Put the product of a matrix and a (row, WIDTH) panel in the columns from ``column`` on."""
    last = len(matrix) - 1
    for lane in range(0, WIDTH, _TILE):
        for top in range(0, len(matrix), 6):
            # Past the last row, that one is repeated.
            i, j, k = np.uint64(top), np.uint64(min(top + 1, last)), np.uint64(min(top + 2, last))
            m, n = np.uint64(min(top + 3, last)), np.uint64(min(top + 4, last))
            o = np.uint64(min(top + 5, last))
            a = b = c = d = e = f = _load_tile(_ZEROS, 0)
            for inner in range(len(panel)):
                line = _load_tile(panel, (inner, lane))
                a, b = a + matrix[i, inner] * line, b + matrix[j, inner] * line
                c, d = c + matrix[k, inner] * line, d + matrix[m, inner] * line
                e, f = e + matrix[n, inner] * line, f + matrix[o, inner] * line
            at = column + lane
            store(out, (i, at), a)
            store(out, (j, at), b)
            store(out, (k, at), c)
            store(out, (m, at), d)
            store(out, (n, at), e)
            store(out, (o, at), f)
