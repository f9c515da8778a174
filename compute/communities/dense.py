"""The exact graph of a few communities, from one sweep, as a full table of their pairs."""

from queue import SimpleQueue

import numpy as np
from numpy.typing import NDArray

from graphshoal.compute.communities.graph import SweptGraph, Window
from graphshoal.compute.communities.labels import Labels, count
from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.simd import prefetch

MOST_COMMUNITIES = 512
_MOST_TABLES = 16
_ENTRIES_AHEAD = 64


def pair_weights(graph: SweptGraph, labels: Labels) -> NDArray[np.float64]:
    """The weight of the entries from each community to each. Those of nodes labelled -1 are left out.

    Weights are added up as integers, in 2⁶² parts of the graph's volume, so that their order does not matter.
    """
    k, scale = count(labels), 2.0 ** np.floor(62 - np.log2(graph.volume))
    places = np.add(labels, 1, dtype=np.int16, casting="unsafe")  # half the bytes miss the cache less often
    tables, free = np.zeros((min(graph.team.size, _MOST_TABLES), k + 1, k + 1), np.int64), SimpleQueue[int]()
    for number in range(len(tables)):
        free.put(number)

    def add(task: tuple[Window, tuple[int, int]]) -> None:
        number = free.get()
        try:
            _add(*task, places, scale, tables[number])
        finally:
            free.put(number)

    for window in graph.windows():
        graph.team.each(add, [(window, rows) for rows in window.shares(graph.team)])
    return np.asarray(tables.sum(axis=0)[1:, 1:] / scale)


@kernel
def _add(
    window: Window, rows: tuple[int, int], places: NDArray[np.int16], scale: float, table: NDArray[np.int64]
) -> None:
    first, offsets, neighbours, weights = window
    last, one = len(neighbours) - 1, np.int64(scale)
    for row in range(rows[0], rows[1]):
        own = np.uint16(places[first + row])
        for entry in range(offsets[row], offsets[row + 1]):
            prefetch(places, neighbours[np.uint64(min(entry + _ENTRIES_AHEAD, last))])
            other = np.uint16(places[np.uint32(neighbours[np.uint64(entry)])])
            table[own, other] += np.int64(weights[np.uint64(entry)] * scale) if len(weights) else one
