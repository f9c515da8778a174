"""Atomic counters, with which threads share out work inside one kernel where Python would be too slow.

A counter is an element of an int64 array. What a thread wrote before it added to one, another sees once it has read it.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from graphshoal.compute.kernels.simd import address

TAKEN, DONE = 0, 16  # on cache lines of their own


def new_counters() -> NDArray[np.int64]:
    return np.zeros(DONE + 1, np.int64)


def _read(_: Any, counters: Any, which: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(address(context, builder, signature, args), "acquire", 8)

    return types.int64(counters, types.intp), emit


def _add_one(_: Any, counters: Any, which: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.atomic_rmw("add", address(context, builder, signature, args), ir.IntType(64)(1), "acq_rel")

    return types.void(counters, types.intp), emit


def _claim(_: Any, counters: Any, which: Any, expected: Any) -> Any:
    """Compare and swap: add one if the counter is still as expected, and say whether it was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, raised = address(context, builder, signature, args), builder.add(args[2], args[2].type(1))
        return builder.extract_value(builder.cmpxchg(pointer, args[2], raised, "acq_rel", "acquire"), 1)

    return types.boolean(counters, types.intp, types.int64), emit


def _set_bits(_: Any, values: Any, which: Any, bits: Any) -> Any:
    """`values[which] |= bits`, in an array of bytes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.atomic_rmw("or", address(context, builder, signature, args), args[2], "monotonic")

    return types.void(values, types.intp, types.uint8), emit


def _give_way(_: Any) -> Any:
    """Yield the core, in case the thread that this one waits for needs it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])

    return types.void(), emit


read: Any = intrinsic(_read)
add_one: Any = intrinsic(_add_one)
claim: Any = intrinsic(_claim)
set_bits: Any = intrinsic(_set_bits)
give_way: Any = intrinsic(_give_way)
