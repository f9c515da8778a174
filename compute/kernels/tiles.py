"""Products, transposes and sums of small float32 matrices, for kernels that keep them in the cache.

Positions are flat and unchecked, as in `simd`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.simd import FLOATS, INTS, LANES, load, splat, store

Floats = NDArray[np.float32]


def _tile(context: Any, builder: Any, kind: Any, array: Any, at: Any, stride: Any) -> list[Any]:
    """Pointers to sixteen rows."""
    data = context.make_array(kind)(context, builder, array).data
    places = (builder.add(at, builder.mul(stride, at.type(row))) for row in range(LANES))
    return [builder.bitcast(builder.gep(data, [place]), FLOATS.as_pointer()) for place in places]


def _alternate(builder: Any, rows: list[Any], odd: int) -> list[Any]:
    """Every other value of the rows, in half as many."""
    lanes = ir.Constant(INTS, list(range(odd, 2 * LANES, 2)))
    return [builder.shuffle_vector(*pair, lanes) for pair in zip(rows[::2], rows[1::2], strict=True)]


def _transpose(_: Any, source: Any, at: Any, stride: Any, target: Any, to: Any, target_stride: Any) -> Any:
    """Transpose a tile of sixteen by sixteen."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows = [builder.load(row, align=4) for row in _tile(context, builder, source, *args[:3])]
        for _ in range(4):
            rows = _alternate(builder, rows, 0) + _alternate(builder, rows, 1)
        for row, pointer in zip(rows, _tile(context, builder, target, *args[3:]), strict=True):
            builder.store(row, pointer, align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit


def _sum_rows(_: Any, source: Any, at: Any, target: Any, to: Any) -> Any:
    """Sum each of sixteen adjoining rows of sixteen, for a quarter of the work of summing each alone."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        stride = args[1].type(LANES)
        rows = [builder.load(row, align=4) for row in _tile(context, builder, source, args[0], args[1], stride)]
        while len(rows) > 1:
            rows = list(map(builder.fadd, _alternate(builder, rows, 0), _alternate(builder, rows, 1)))
        builder.store(rows[0], _tile(context, builder, target, args[2], args[3], stride)[0], align=4)

    return types.void(source, types.intp, target, types.intp), emit


transpose: Any = intrinsic(_transpose)
sum_rows: Any = intrinsic(_sum_rows)


@kernel
def multiply(left: Floats, down: int, along: int, right: Floats, inner: int, out: Floats, adds: bool) -> None:
    """out = left right, or with `adds` out += left right, over `inner` terms. `out` has a multiple of eight rows.

    `left` is flat, and has row i, column j at i down + j along, so that it may be a transpose.
    """
    width, step = right.shape[1], np.uint64(down)
    for row in range(0, len(out), 8):
        for column in range(0, width, LANES):
            a = b = c = d = e = f = g = h = splat(0.0)
            for term in range(inner):
                lanes, at = load(right, term * width + column), np.uint64(row * down + term * along)
                a, b = a + splat(left[at]) * lanes, b + splat(left[at + step]) * lanes
                at += step + step
                c, d = c + splat(left[at]) * lanes, d + splat(left[at + step]) * lanes
                at += step + step
                e, f = e + splat(left[at]) * lanes, f + splat(left[at + step]) * lanes
                at += step + step
                g, h = g + splat(left[at]) * lanes, h + splat(left[at + step]) * lanes
            to = row * width + column
            for sums in (a, b, c, d, e, f, g, h):
                store(out, to, sums + load(out, to) if adds else sums)
                to += width
