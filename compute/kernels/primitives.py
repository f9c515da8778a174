"""`min`, `max`, `int`, `np.empty` and `np.zeros` as a few instructions in place.

Numba's own are Python functions, which it compiles anew for each combination of types.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.npydecl import parse_dtype
from numba.cpython.builtins import cast_int, do_minmax
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

_ALIGNMENT = 64


def _extreme(beats: Callable[[Any, Any], Any]) -> Any:
    def extreme(typing: Any, one: Any, two: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return do_minmax(context, builder, signature.args, args, beats)

        return typing.unify_types(one, two)(one, two), emit

    return intrinsic(extreme)


def _allocation(is_zeroed: bool) -> Any:
    def allocate(_: Any, shape: Any, dtype: Any) -> Any:
        is_tuple = isinstance(shape, types.BaseTuple)
        kind = types.Array(parse_dtype(dtype), len(shape) if is_tuple else 1, "C")

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            sizes = cgutils.unpack_tuple(builder, args[0]) if is_tuple else [args[0]]
            array = context.make_array(kind)(context, builder)
            steps = [cgutils.intp_t(context.get_abi_sizeof(array.data.type.pointee))]
            for size in reversed(sizes):
                steps.insert(0, builder.mul(steps[0], size))
            with cgutils.if_unlikely(builder, cgutils.is_neg_int(builder, steps[0])):
                context.call_conv.return_user_exc(builder, ValueError, ("negative dimensions not allowed",))
            memory = context.nrt.meminfo_alloc_aligned(builder, steps[0], _ALIGNMENT)
            data = builder.bitcast(context.nrt.meminfo_data(builder, memory), array.data.type)
            if is_zeroed:
                cgutils.memset(builder, data, steps[0], 0)
            return populate_array(array, data, sizes, steps[1:], steps[-1], memory)._getvalue()

        return kind(types.UniTuple(types.intp, kind.ndim) if is_tuple else types.intp, dtype), emit

    return intrinsic(allocate)


PRIMITIVES = {
    (min, 2): _extreme(operator.lt),
    (max, 2): _extreme(operator.gt),
    (int, 1): cast_int,
    (np.empty, 2): _allocation(is_zeroed=False),
    (np.zeros, 2): _allocation(is_zeroed=True),
}
"""By the function that each replaces, and the number of its arguments."""
