"""The product of a block of the CSR with a dense float16 matrix that is held in memory.

Sums are float32, and `weights` is empty where all are 1.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.kernels.jit import inline, kernel
from graphshoal.compute.kernels.simd import LANES, load, prefetch, splat, store

Float16Rows = NDArray[np.uint16]

_AHEAD = 48  # entries: enough rows on their way to hide the latency of memory
_RUN = 4096  # entries in a partial sum, so that a hub's later neighbours are not rounded away
_LINE = 32  # float16 values in a cache line


@kernel
def degree_scales(
    offsets: NDArray[np.int64], weights: NDArray[np.float32], unit_weight: float, own_weight: float, symmetric: bool
) -> NDArray[np.float32]:
    """1 / degree for each row, or its root if `symmetric`; 0 for a row without weight."""
    scales = np.empty(len(offsets) - 1, np.float32)
    for row in range(len(scales)):
        degree = float(offsets[row + 1] - offsets[row])
        if len(weights):
            degree = 0.0
            for entry in range(offsets[row], offsets[row + 1]):
                degree += weights[np.uint64(entry)]
            degree /= unit_weight
        whole = np.float32(degree) + np.float32(own_weight)
        scale = np.float32(1) / whole if whole > 0 else np.float32(0)
        scales[row] = np.sqrt(min(scale, np.float32(1e6))) if symmetric else scale
    return scales


@kernel
def scale_rows(source: Float16Rows, scales: NDArray[np.float32], out: Float16Rows, first_column: int) -> None:
    """out[i, first_column:] = scales[i] source[i], as far as `source` is wide."""
    rows, width = source.shape
    whole, rest = width // LANES * LANES, np.zeros(LANES, np.uint16)
    for row in range(rows):
        scale, at = splat(scales[row]), row * out.shape[1] + first_column
        for column in range(0, whole, LANES):
            store(out, at + column, scale * load(source, row * width + column))
        if whole < width:
            for column in range(whole, width):
                rest[column - whole] = source[row, column]
            store(rest, 0, scale * load(rest, 0))
            for column in range(whole, width):
                out[row, first_column + column] = rest[column - whole]


@inline
def _finish(
    sums: Any, scale: Any, weights: Any, terms: Any, columns: Any, row: int, column: int, out: Float16Rows
) -> None:
    result = sums * scale
    for term in range(len(terms)):
        if weights[term]:
            at = row * terms[term].shape[1] + columns[term] + column
            result = result + splat(weights[term]) * load(terms[term], at)
    store(out, row * out.shape[1] + column, result)


@kernel
def neighbour_sums(
    offsets: NDArray[np.int64],
    neighbours: NDArray[np.int32],
    weights: NDArray[np.float32],
    unit_weight: float,
    source: Float16Rows,
    first: int,
    own_weight: float,
    scales: NDArray[np.float32],
    term_weights: NDArray[np.float32],
    terms: tuple[Float16Rows, ...],
    term_columns: NDArray[np.int64],
    out: Float16Rows,
) -> None:
    """out[i] = scales[i] (own_weight source[first + i] + Σ_j weight(i, j) source[j] / unit_weight) + the terms.

    Term t is term_weights[t] terms[t][i, term_columns[t]:]; one of weight 0 is not read.
    The width is a multiple of LANES.
    """
    rows, width = out.shape
    last, own, zero = len(neighbours) - 1, splat(own_weight), splat(0.0)
    for row in range(rows):
        begin, end, scale = offsets[row], offsets[row + 1], splat(scales[row])
        for column in range(0, width, 4 * LANES):  # four vectors at a time, whose sums stay in registers
            left, at = width - column, (first + row) * width + column
            a = own * load(source, at)
            b = own * load(source, at + LANES) if left > LANES else zero
            c = own * load(source, at + 2 * LANES) if left > 2 * LANES else zero
            d = own * load(source, at + 3 * LANES) if left > 3 * LANES else zero
            start = begin
            while start < end:
                p = q = r = s = zero
                for entry in range(start, min(start + _RUN, end)):
                    coming = np.int64(neighbours[np.uint64(min(entry + _AHEAD, last))]) * width + column
                    at = np.int64(neighbours[np.uint64(entry)]) * width + column
                    weight = splat(weights[np.uint64(entry)] / unit_weight if len(weights) else 1.0)
                    prefetch(source, coming)
                    p = p + weight * load(source, at)
                    if left > LANES:
                        q = q + weight * load(source, at + LANES)
                    if left > 2 * LANES:
                        prefetch(source, coming + _LINE)
                        r = r + weight * load(source, at + 2 * LANES)
                    if left > 3 * LANES:
                        s = s + weight * load(source, at + 3 * LANES)
                a, b, c, d, start = a + p, b + q, c + r, d + s, start + _RUN
            _finish(a, scale, term_weights, terms, term_columns, row, column, out)
            if left > LANES:
                _finish(b, scale, term_weights, terms, term_columns, row, column + LANES, out)
            if left > 2 * LANES:
                _finish(c, scale, term_weights, terms, term_columns, row, column + 2 * LANES, out)
            if left > 3 * LANES:
                _finish(d, scale, term_weights, terms, term_columns, row, column + 3 * LANES, out)
