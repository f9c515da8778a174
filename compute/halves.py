"""Conversion between float16 and float32 in the CPU's own instructions; NumPy's is several times slower."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.jit import kernel
from graphshoal.compute.simd import LANES, load, store


def bits(array: NDArray[Any]) -> NDArray[Any]:
    """The array as kernels take it."""
    return array.view(np.uint16) if array.dtype == np.float16 else array


@kernel
def _convert(source: NDArray[Any], target: NDArray[Any]) -> None:
    for position in range(0, len(source) - LANES + 1, LANES):
        store(target, position, load(source, position))


def _converted(array: NDArray[Any], dtype: Any) -> NDArray[Any]:
    if array.dtype == dtype or array.dtype not in (np.float16, np.float32):
        return np.ascontiguousarray(array, dtype)
    out = np.empty(array.shape, dtype)
    source, target = array.ravel(), out.reshape(-1)
    _convert(bits(source), bits(target))
    tail = len(source) // LANES * LANES
    target[tail:] = source[tail:]
    return out


def to_single(array: NDArray[Any]) -> NDArray[np.float32]:
    return _converted(array, np.float32)


def to_half(array: NDArray[Any]) -> NDArray[np.float16]:
    return _converted(array, np.float16)
