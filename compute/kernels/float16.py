"""Conversion between float16 and float32 in vector instructions; NumPy's is several times slower."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.simd import LANES, load, splat, store, total


def bits(array: NDArray[Any]) -> NDArray[Any]:
    """A float16 array as a uint16 view, which Numba can take. Any other array as it is."""
    return array.view(np.uint16) if array.dtype == np.float16 else array


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """`bits`, read-only. Numba would compile a kernel again for a mapped file if it had only seen writable arrays."""
    view = bits(array).view()
    view.flags.writeable = False
    return view


@kernel
def _convert(source: NDArray[Any], target: NDArray[Any]) -> None:
    for position in range(0, len(source) - LANES + 1, LANES):
        store(target, position, load(source, position))


def _converted(array: NDArray[Any], dtype: Any) -> NDArray[Any]:
    if array.dtype == dtype or array.dtype not in (np.float16, np.float32):
        return np.ascontiguousarray(array, dtype)
    out = np.empty(array.shape, dtype)
    source, target = array.ravel(), out.reshape(-1)
    _convert(frozen(source), bits(target))
    tail = len(source) // LANES * LANES
    target[tail:] = source[tail:]
    return out


def to_float32(array: NDArray[Any]) -> NDArray[np.float32]:
    return _converted(array, np.float32)


def to_float16(array: NDArray[Any]) -> NDArray[np.float16]:
    return _converted(array, np.float16)


@kernel
def _squares(values: NDArray[Any]) -> float:
    whole, end = 0.0, len(values) // LANES * LANES
    for start in range(0, end, 64 * LANES):
        part = splat(0.0)
        for position in range(start, min(start + 64 * LANES, end), LANES):
            part = part + load(values, position) * load(values, position)
        whole += total(part)
    return whole


def sum_of_squares(array: NDArray[np.float16]) -> float:
    values = array.ravel()
    return _squares(frozen(values)) + float(np.square(values[len(values) // LANES * LANES :], dtype=np.float64).sum())
