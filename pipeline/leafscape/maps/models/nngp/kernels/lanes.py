"""A numba type for 16 numbers side by side, on which arithmetic is SIMD.

The NNGP solves millions of tiny systems. One alone is too small to vectorise, so a kernel solves
16 at once, one in each lane, and still reads like scalar code. LLVM fits the width to the CPU.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 16
# Callers leave out an intrinsic's first argument, which its type hints do not know.
intrinsic: Callable[[Any], Any] = extending.intrinsic
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: Any) -> None:
        super().__init__(manager, lanes_type, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    start = builder.gep(data, [builder.mul(args[1], args[1].type(WIDTH))])
    return builder.bitcast(start, _VECTOR.as_pointer())


def _widen(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """Read one row of a contiguous (row, WIDTH) array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8, typ=_VECTOR)

    return _lanes(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Write one row of a contiguous (row, WIDTH) array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.none(array, types.intp, _lanes), generate


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    """Take each lane's square root."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = ir.FunctionType(_VECTOR, [_VECTOR])
        root = cgutils.get_or_insert_function(builder.module, shape, f"llvm.sqrt.v{WIDTH}f64")
        return builder.call(root, args)

    return _lanes(_lanes), generate


@intrinsic
def at_most(_: Any, value: Any, limit: Any) -> Any:
    """Cap each lane at a number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cap = _widen(builder, args[1])
        return builder.select(builder.fcmp_ordered("<", args[0], cap), args[0], cap)

    return _lanes(_lanes, types.float64), generate


def _define(operation: Callable[..., Any], instruction: str) -> None:
    def result_type(left: Any, right: Any) -> Any:
        fits = _lanes in (left, right) and {left, right} <= {_lanes, types.float64}
        return _lanes if fits else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = [_widen(builder, value) for value in args]
        return getattr(builder, instruction)(*operands, flags=["contract"])

    type_callable(operation)(lambda context: result_type)
    for operands in ((_lanes, _lanes), (_lanes, types.float64), (types.float64, _lanes)):
        lower_builtin(operation, *operands)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
