"""The loops that every feature value passes through."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.simd import LANES, load, padded, splat, store
from graphshoal.compute.kernels.threads import Team

Rows = Any
"""A 2-D array, or a SciPy CSR array."""

_LONGEST = 1e3  # times the typical row: far outliers keep their direction and stay within float16
_PIECE_VALUES = 2**19


def pieces(rows: Rows, values_a_row: int) -> Iterator[Rows]:
    """Runs of rows that are small enough to copy."""
    step = max(_PIECE_VALUES // max(values_a_row, 1), 1)
    return (rows[start : start + step] for start in range(0, rows.shape[0], step))


def product(rows: Rows, basis: NDArray[np.float32], team: Team | None = None) -> NDArray[np.float32]:
    """`rows @ basis`, for float32 rows. A basis whose width is a multiple of 16 is not copied."""
    if isinstance(rows, np.ndarray):
        return rows @ basis
    count, width = rows.shape[0], basis.shape[1]
    if width % LANES:
        basis = np.pad(basis, ((0, 0), (0, padded(width) - width)))
    out = np.empty((count, basis.shape[1]), np.float32)
    args = rows.indptr.astype(np.int64), rows.indices.astype(np.int32, copy=False), rows.data
    flat = np.ascontiguousarray(basis).reshape(-1), basis.shape[1], out.reshape(-1)
    if team is None:
        _sparse_product(0, count, *args, *flat)
    else:
        team.split(_sparse_product, count, *args, *flat, least=256)
    return out[:, :width]


@kernel
def _sparse_product(
    first: int, last: int, offsets: NDArray[np.int64], columns: NDArray[np.int32], values: NDArray[np.float32],
    basis: NDArray[np.float32], width: int, out: NDArray[np.float32],
) -> None:  # fmt: skip
    zero = splat(np.float32(0))
    for row in range(first, last):
        lane = 0
        while lane + 4 * LANES <= width:
            a = b = c = d = zero
            for entry in range(offsets[row], offsets[row + 1]):
                value, at = splat(values[entry]), columns[entry] * width + lane
                a = a + value * load(basis, at)
                b = b + value * load(basis, at + LANES)
                c = c + value * load(basis, at + 2 * LANES)
                d = d + value * load(basis, at + 3 * LANES)
            at = row * width + lane
            store(out, at, a)
            store(out, at + LANES, b)
            store(out, at + 2 * LANES, c)
            store(out, at + 3 * LANES, d)
            lane += 4 * LANES
        while lane < width:
            a = zero
            for entry in range(offsets[row], offsets[row + 1]):
                a = a + splat(values[entry]) * load(basis, columns[entry] * width + lane)
            store(out, row * width + lane, a)
            lane += LANES


@kernel
def add_powers(
    columns: NDArray[Any], values: NDArray[Any], centre: NDArray[np.float64], sums: NDArray[np.float64]
) -> None:
    """Add the powers 0 to 3 of each value's distance from its column's centre to the column's row of `sums`."""
    for entry in range(len(values)):
        column = np.uint64(columns[entry])
        off = values[entry] - centre[column]
        sums[column, 0] += 1
        sums[column, 1] += off
        sums[column, 2] += off * off
        sums[column, 3] += off * off * off


@kernel
def affine(rows: NDArray[Any], shift: NDArray[Any], scale: NDArray[Any], out: NDArray[np.float32]) -> None:
    """`(rows - shift) * scale`, rounded to float32 only afterwards."""
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            out[row, column] = (rows[row, column] - shift[column]) * scale[column]


@kernel
def finish(rows: NDArray[np.float32], centre: NDArray[np.float32], gain: float, unit: bool) -> None:
    """Centre the rows in place, and multiply them by `gain` or bring them to unit length."""
    for row in range(rows.shape[0]):
        squares = np.float32(0)
        for column in range(rows.shape[1]):
            value = rows[row, column] - centre[column]
            rows[row, column] = value
            squares += value * value
        length = np.sqrt(np.float64(squares))
        if not np.isfinite(length):  # too long to measure in float32
            length = 0.0
            for column in range(rows.shape[1]):
                value = rows[row, column]
                rows[row, column] = min(max(value, -1e30), 1e30) if value == value else 0.0
                length += np.float64(rows[row, column]) ** 2
            length = np.sqrt(length)
        if length * gain < 1e-6:  # rounding noise has no direction
            factor = np.float32(0)
        else:
            factor = np.float32(1 / length if unit else min(gain, _LONGEST / length))
        for column in range(rows.shape[1]):
            rows[row, column] *= factor
