"""Read text eight bytes at a time, and lines of whole numbers in that way."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.simd import address

Bytes = NDArray[np.uint8]

PADDING_BYTES = 8
_ONES = 0x0101010101010101
_POWERS = 10 ** np.arange(9)
_MOST_DIGITS = 18
_NEWLINE, _RETURN, _ZERO = b"\n\r0"


@intrinsic  # type: ignore[untyped-decorator]
def word(_: Any, data: Any, at: Any) -> Any:
    """Eight bytes from any position, unchecked. The first is the lowest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = address(context, builder, signature, args)
        return builder.load(builder.bitcast(pointer, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def _trailing_zeros(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.uint64), emit


def whole_numbers(text: Bytes, rows: int, width: int, separator: int) -> NDArray[np.int64] | None:
    """The columns of so many lines, if each cell is a whole number without a sign, a blank or a leading zero.

    The lines are followed by `PADDING_BYTES`. This is several times as fast as Arrow's parser and its cast.
    """
    if 2 * rows * width > len(text):
        return None
    columns = np.empty((width, rows), np.int64)
    return columns if _parse(text, separator, columns) else None


@inline
def _value(digits: np.uint64) -> np.int64:
    """Of eight digits, by adding up neighbours three times."""
    digits = (digits * np.uint64(10) + (digits >> np.uint64(8))) & np.uint64(0x00FF00FF00FF00FF)
    digits = (digits * np.uint64(100) + (digits >> np.uint64(16))) & np.uint64(0x0000FFFF0000FFFF)
    return np.int64((digits * np.uint64(10000) + (digits >> np.uint64(32))) & np.uint64(0xFFFFFFFF))


@kernel
def _parse(text: Bytes, separator: int, columns: NDArray[np.int64]) -> bool:
    at, (width, rows) = 0, columns.shape
    for row in range(rows):
        for column in range(width):
            start, value, count = at, np.int64(0), 8
            while count == 8:
                digits = word(text, at) ^ np.uint64(_ZERO * _ONES)
                others = (digits | (digits + np.uint64((0x80 - 10) * _ONES))) & np.uint64(0x80 * _ONES)
                count = _trailing_zeros(others) >> 3
                if count:
                    value = value * _POWERS[np.uint64(count)] + _value(digits << np.uint64(64 - 8 * count))
                at += count
            if at == start or at - start > _MOST_DIGITS or (text[np.uint64(start)] == _ZERO and at - start > 1):
                return False
            columns[np.uint64(column), np.uint64(row)] = value
            if text[np.uint64(at)] != (separator if column < width - 1 else _NEWLINE):
                if column < width - 1 or text[at] != _RETURN or text[at + 1] != _NEWLINE:
                    return False
                at += 1
            at += 1
    return True
