"""Values so far from the rest of their column that they would decide its scale.

A column's range runs between the 1st and 99th percentiles of its distinct values, and its fences stand five ranges
farther out. Where several distinct values lie far out on one side, they are a long tail or a small group: beyond the
fence they are compressed, and stay far. Otherwise, a value beyond the fence is a slip or a code such as -9999, and
counts as missing.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.features.kernels import Rows

Fences = NDArray[np.float64]
"""4 x columns: the low and the high fences, and what replaces a value beyond each (NaN to compress it)."""

_TRIMMED = 0.01
_RANGES = 5
_FEW_VALUES = 80  # with fewer distinct ones the range is a poor guide, and the fences widen in proportion
_SEVERAL = 4


def fences(sample: Rows) -> Fences:
    """From CSR rows without stored zeros, in which every column has a value."""
    count, columns = sample.shape
    ascending, owners = _sorted_by_column(sample)
    is_new = np.append(True, (ascending[1:] != ascending[:-1]) | (owners[1:] != owners[:-1]))
    starts = np.searchsorted(owners, np.arange(columns + 1, dtype=owners.dtype))
    distinct, owners = ascending[is_new], owners[is_new]
    firsts = np.searchsorted(owners, np.arange(columns + 1, dtype=owners.dtype))
    stored, kinds = np.diff(starts), np.diff(firsts)

    def inward(values: NDArray[Any], ends: NDArray[Any], places: NDArray[Any]) -> NDArray[np.float64]:
        """Each column's values at so many places from the bottom, and from the top."""
        return np.array([values[ends[:-1] + places], values[ends[1:] - 1 - places]], np.float64)

    low, high = inward(distinct, firsts, np.minimum(np.ceil(_TRIMMED * kinds).astype(int), (kinds - 1) // 3))
    # What a quarter of the values share is not extreme, and nor is zero.
    quartiles, zero = inward(ascending, starts, stored // 4), np.where(stored < count, 0, np.nan)
    low, high = np.fmin(np.minimum(low, quartiles[0]), zero), np.fmax(np.maximum(high, quartiles[1]), zero)
    width = np.where(kinds > 3, high - low, np.inf)
    reach = width * _RANGES * np.maximum(_FEW_VALUES / kinds, 1)
    several = inward(distinct, firsts, np.minimum(_SEVERAL, kinds) - 1)
    has_tail = np.array([several[0] < low - width, several[1] > high + width])
    median = np.where(2 * stored > count, ascending[starts[:-1] + stored // 2], 0)
    return np.array([low - reach, high + reach, *np.where(has_tail, np.nan, median)])


def _sorted_by_column(sample: Rows) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
    """The values and their columns, by one sort of packed keys."""
    pairs = np.empty((sample.nnz, 2), np.int32)
    ordered, owners = pairs.view(np.float32)[:, 0], pairs[:, 1]
    ordered[:], owners[:] = sample.data.clip(-3e38, 3e38), sample.indices
    # As unsigned integers, floats sort in order once the sign bit is flipped, and all bits of the negative ones.
    pairs[:, 0] ^= (pairs[:, 0] >> 31) | np.int32(-(2**31))
    pairs.view(np.int64).reshape(-1).sort()
    pairs[:, 0] ^= (~pairs[:, 0] >> 31) | np.int32(-(2**31))
    return ordered, owners


def tamed(values: NDArray[Any], limits: Fences, columns: NDArray[Any] | None = None) -> NDArray[Any]:
    """Dense rows, or stored values with their `columns`. They are copied only if one lies beyond a fence."""
    if not (limits.size and values.size) or (values.min() >= limits[0].max() and values.max() <= limits[1].min()):
        return values
    own = slice(None) if columns is None else columns
    where = np.nonzero((values < limits[0][own]) | (values > limits[1][own]))
    if not len(where[0]):
        return values
    low, high, low_fill, high_fill = limits[:, where[1] if columns is None else columns[where]]
    far, values = values[where].astype(np.float64), values.astype(np.result_type(values.dtype, np.float32))
    fence, fill = far.clip(low, high), np.where(far < low, low_fill, high_fill)
    unit = (high - low) / (2 * _RANGES + 1)
    values[where] = np.where(np.isnan(fill), fence + unit * np.arcsinh((far - fence) / unit), fill)
    return values


def clipped(sample: Rows, limits: Fences) -> NDArray[Any]:
    """The stored values of CSR rows, kept within the middle half of the span between the fences."""
    with np.errstate(invalid="ignore"):  # a column without fences gets NaN, which fmin and fmax pass over
        low, high = np.array([[0.75, 0.25], [0.25, 0.75]]) @ limits[:2]
    return np.asarray(np.fmin(np.fmax(sample.data, low[sample.indices]), high[sample.indices]))
