"""LLVM code that converts vectors between float16 and float32 on any CPU.

Where the CPU has no instruction for it (x86 without F16C), LLVM would call helper functions that Numba does not
supply. The conversion is then done in integer arithmetic, which gives the same bits.
"""

from typing import Any

from llvmlite import ir

_BIAS_GAP = 127 - 15
_INFINITY_32, _INFINITY_16 = 0x7F800000, 0x7C00
_QUIET_32, _QUIET_16 = 0x400000, 0x200


def stored_type(context: Any, lanes: int) -> Any:
    """The vector type in which the CPU that Numba compiles for holds float16 values."""
    triple, _, features = context.codegen().magic_tuple()
    flags = features.split(",")
    converts = triple.startswith(("aarch64", "arm64")) or ("+f16c" in flags and "-avx" not in flags)
    return ir.VectorType(ir.HalfType() if converts else ir.IntType(16), lanes)


def widen(builder: Any, stored: Any) -> Any:
    floats, ints = (ir.VectorType(lane, stored.type.count) for lane in (ir.FloatType(), ir.IntType(32)))
    if stored.type.element == ir.HalfType():
        return builder.fpext(stored, floats)
    bits = builder.zext(stored, ints)
    size = builder.and_(bits, ints(0x7FFF))
    moved = builder.shl(size, ints(13))
    # A subnormal number is its 10 bits, taken as an integer, times 2^-24.
    subnormal = builder.sub(builder.bitcast(builder.sitofp(size, floats), ints), ints(24 << 23))
    result = _by_size(
        builder, size,
        (1, size),
        (0x400, subnormal),
        (_INFINITY_16, builder.add(moved, ints(_BIAS_GAP << 23))),
        (_INFINITY_16 + 1, ints(_INFINITY_32)),
        above=builder.or_(moved, ints(_INFINITY_32 | _QUIET_32)),
    )  # fmt: skip
    return builder.bitcast(builder.or_(result, builder.shl(builder.xor(bits, size), ints(16))), floats)


def narrow(builder: Any, values: Any, stored: Any) -> Any:
    """Rounds to the nearest float16, and ties to even."""
    if stored.element == ir.HalfType():
        return builder.fptrunc(values, stored)
    ints = ir.VectorType(ir.IntType(32), stored.count)
    bits = builder.bitcast(values, ints)
    size = builder.and_(bits, ints(0x7FFFFFFF))

    def rounded(number: Any, dropped_bits: Any) -> Any:
        is_odd = builder.and_(builder.lshr(number, dropped_bits), ints(1))
        nearly_half = builder.sub(builder.shl(ints(1), builder.sub(dropped_bits, ints(1))), ints(1))
        return builder.lshr(builder.add(builder.add(number, nearly_half), is_odd), dropped_bits)

    significand = builder.or_(builder.and_(size, ints(0x7FFFFF)), ints(0x800000))
    # A shift out of range spoils only lanes that take another case.
    subnormal = rounded(significand, builder.sub(ints(126), builder.lshr(size, ints(23))))
    payload = builder.and_(builder.lshr(size, ints(13)), ints(0x3FF))
    result = _by_size(
        builder, size,
        ((127 - 25) << 23, ints(0)),
        ((127 - 14) << 23, subnormal),
        ((127 + 16) << 23, rounded(builder.sub(size, ints(_BIAS_GAP << 23)), ints(13))),
        (_INFINITY_32 + 1, ints(_INFINITY_16)),
        above=builder.or_(payload, ints(_INFINITY_16 | _QUIET_16)),
    )  # fmt: skip
    return builder.trunc(builder.or_(result, builder.lshr(builder.xor(bits, size), ints(16))), stored)


def _by_size(builder: Any, size: Any, *cases: tuple[int, Any], above: Any) -> Any:
    """Lane by lane, the value of the first case whose limit exceeds `size`."""
    for limit, value in reversed(cases):
        above = builder.select(builder.icmp_signed("<", size, size.type(limit)), value, above)
    return above
