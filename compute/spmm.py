"""The product of a block of the CSR with a dense float16 matrix that is held in memory."""

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.jit import kernel
from graphshoal.compute.simd import LANES, load, prefetch, splat, store

_AHEAD = 48  # entries: enough rows on their way to hide the latency of memory
_RUN = 4096  # entries in a partial sum, so that a hub's later neighbours are not rounded away
_LINE = 32  # float16 values in a cache line


@kernel
def neighbour_sums(
    offsets: NDArray[np.int64],
    neighbours: NDArray[np.int32],
    weights: NDArray[np.float32],
    unit_weight: float,
    source: NDArray[np.uint16],
    first: int,
    own_weight: float,
    scales: NDArray[np.float32],
    terms: NDArray[np.uint16],
    term_weights: NDArray[np.float32],
    out: NDArray[np.uint16],
) -> None:
    """out[i] = scales[i] (own_weight source[first + i] + Σ_j weight(i, j) source[j] / unit_weight) + the terms' row i.

    `weights` is empty where all are 1. The width is a multiple of LANES, and the sums are float32.
    """
    rows, width = out.shape
    last = len(neighbours) - 1
    sums, whole = np.zeros(width, np.float32), np.empty(width, np.float32)
    for row in range(rows):
        for column in range(0, width, LANES):
            store(whole, column, load(source, (first + row) * width + column) * splat(own_weight))
        for start in range(offsets[row], offsets[row + 1], _RUN):
            for entry in range(start, min(start + _RUN, offsets[row + 1])):
                coming = np.int64(neighbours[np.uint64(min(entry + _AHEAD, last))]) * width
                for column in range(0, width, _LINE):
                    prefetch(source, coming + column)
                at = np.int64(neighbours[np.uint64(entry)]) * width
                weight = splat(weights[entry] / unit_weight if len(weights) else 1.0)
                for column in range(0, width, LANES):
                    store(sums, column, load(sums, column) + weight * load(source, at + column))
            for column in range(0, width, LANES):
                store(whole, column, load(whole, column) + load(sums, column))
                store(sums, column, splat(0.0))
        for column in range(0, width, LANES):
            result = load(whole, column) * splat(scales[row])
            for term in range(len(terms)):
                result = result + splat(term_weights[term]) * load(terms, (term * rows + row) * width + column)
            store(out, row * width + column, result)
