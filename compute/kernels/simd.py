"""Sixteen float32 lanes as one Numba value, for kernels whose sums should stay in registers.

LLVM maps the lanes to whatever the CPU has. Numba has no float16 on the CPU, so such arrays are passed as
uint16 views, which `load` and `store` convert. Positions are flat, in a C-contiguous array, and unchecked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

from graphshoal.compute.kernels import float16_ir

LANES = 16

_INT = ir.IntType(32)
FLOATS, INTS = (ir.VectorType(lane, LANES) for lane in (ir.FloatType(), _INT))
_FAST = ("contract", "nsz")


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_lanes = _Lanes("lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


def _builtin(typer: Callable[..., Any]) -> Callable[..., Any]:
    compiled: Callable[..., Any] = intrinsic(typer)
    return compiled


def address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _everywhere(value: float) -> Any:
    return ir.Constant(FLOATS, [value] * LANES)


def padded(width: int) -> int:
    return -(-width // LANES) * LANES


def aligned(rows: int, width: int, dtype: DTypeLike) -> NDArray[Any]:
    """An empty array that starts on a cache line, so that a random row costs no more lines than it must."""
    size = rows * width * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(rows, width)


@_builtin
def load(_: Any, array: Any, position: Any) -> Any:
    is_float16 = array.dtype == types.uint16

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = address(context, builder, signature, args)
        kind = float16_ir.stored_type(context, LANES) if is_float16 else FLOATS
        value = builder.load(builder.bitcast(pointer, kind.as_pointer()), align=2)
        return float16_ir.widen(builder, value) if is_float16 else value

    return (_lanes(array, types.intp), emit) if is_float16 or array.dtype == types.float32 else None


@_builtin
def store(_: Any, array: Any, position: Any, value: Any) -> Any:
    is_float16 = array.dtype == types.uint16

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        stored = float16_ir.narrow(builder, args[2], float16_ir.stored_type(context, LANES)) if is_float16 else args[2]
        pointer = address(context, builder, signature, args)
        builder.store(stored, builder.bitcast(pointer, stored.type.as_pointer()), align=2)

    return (types.void(array, types.intp, _lanes), emit) if is_float16 or array.dtype == types.float32 else None


@_builtin
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start fetching the cache line of an element of any array. A position out of range is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(address(context, builder, signature, args), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(3), _INT(1))

    return types.void(array, types.intp), emit


@_builtin
def splat(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(FLOATS, ir.Undefined), args[0], _INT(0))
        return builder.shuffle_vector(first, first, ir.Constant(INTS, [0] * LANES))

    return _lanes(types.float32), emit


def _fold(builder: Any, value: Any, join: Callable[[Any, Any], Any]) -> Any:
    for step in (8, 4, 2, 1):
        swapped = ir.Constant(INTS, [lane ^ step for lane in range(LANES)])
        value = join(value, builder.shuffle_vector(value, value, swapped))
    return builder.extract_element(value, _INT(0))


@_builtin
def total(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _fold(builder, args[0], builder.fadd)

    return types.float32(_lanes), emit


@_builtin
def lowest(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _fold(builder, args[0], lambda one, two: builder.select(builder.fcmp_ordered("<", one, two), one, two))

    return types.float32(_lanes), emit


@_builtin
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if left < right else otherwise`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return _lanes(_lanes, _lanes, _lanes, _lanes), emit


@_builtin
def exp(_: Any, value: Any) -> Any:
    """e to the power of values up to 80, within 1e-5 of it. Those below -60 count as -60."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low = _everywhere(-60.0)
        x = builder.select(builder.fcmp_ordered("<", args[0], low), low, args[0])
        twos = builder.fmul(x, _everywhere(1.4426950408889634))
        whole = _call(builder, f"llvm.rint.v{LANES}f32", FLOATS, twos)
        rest = builder.fmul(builder.fsub(twos, whole), _everywhere(0.6931471805599453))
        series = _everywhere(1 / 120)
        for term in (1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
            series = builder.fadd(builder.fmul(series, rest, flags=_FAST), _everywhere(term), flags=_FAST)
        exponent = builder.add(builder.fptosi(whole, INTS), ir.Constant(INTS, [127] * LANES))
        scale = builder.bitcast(builder.shl(exponent, ir.Constant(INTS, [23] * LANES)), FLOATS)
        return builder.fmul(series, scale)

    return _lanes(_lanes), emit


def _define(symbol: Any, instruction: str) -> None:
    def typer(_: Any) -> Callable[[Any, Any], Any]:
        return lambda left, right: _lanes if left == right == _lanes else None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=_FAST)

    type_callable(symbol)(typer)
    lower_builtin(symbol, _Lanes, _Lanes)(emit)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
