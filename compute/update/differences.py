"""Where two graphs differ, and the rows of the nodes concerned."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from graphshoal.compute.communities.graph import SweptGraph
from graphshoal.compute.kernels.jit import kernel
from graphshoal.compute.kernels.simd import prefetch
from graphshoal.hierarchy import Labels

Mask = NDArray[np.bool_]

_ROUNDING = 1e-5
_ENTRIES_AHEAD = 48


@kernel
def changed_weights(
    old: Any, new: Any, old_rows: Labels, new_rows: Labels, successors: Labels, out: NDArray[np.float32]
) -> None:
    """For each pair of rows of two CSR blocks, the sum of the absolute differences of their weights.

    `successors` gives each old node's new number, or -1.
    """
    old_offsets, old_neighbours, old_weights = old
    offsets, neighbours, weights = new
    last = len(old_neighbours) - 1
    for pair in range(len(old_rows)):
        start, stop = offsets[new_rows[pair]], offsets[new_rows[pair] + 1]
        place, shared, shared_weight, total = start, 0, 0.0, 0.0
        for entry in range(old_offsets[old_rows[pair]], old_offsets[old_rows[pair] + 1]):
            prefetch(successors, old_neighbours[min(entry + _ENTRIES_AHEAD, last)])
            wanted = successors[old_neighbours[entry]]
            if place == stop or neighbours[place] != wanted:  # rare, since nodes mostly keep their order
                place, high = start, stop
                while place < high:
                    middle = (place + high) // 2
                    place, high = (middle + 1, high) if neighbours[middle] < wanted else (place, middle)
            before, after = old_weights[entry] if len(old_weights) else 1.0, 0.0
            if place < stop and neighbours[place] == wanted:
                after = weights[place] if len(weights) else 1.0
                place, shared, shared_weight = place + 1, shared + 1, shared_weight + after
            if abs(after - before) > _ROUNDING * before:
                total += abs(after - before)
        if shared < stop - start:
            for entry in range(start, stop):
                total += weights[entry] if len(weights) else 1.0
            total -= shared_weight
        out[pair] = total


def picked_rows(adjacency: Sequence[NDArray[Any]], rows: NDArray[Any], nodes: int) -> sparse.csr_array:
    """Some rows of a CSR block of a graph of so many nodes."""
    offsets, neighbours, weights = adjacency
    lengths = offsets[rows + 1] - offsets[rows]
    bounds = np.append(0, np.cumsum(lengths))
    entries = np.arange(bounds[-1]) + np.repeat(offsets[rows] - bounds[:-1], lengths)
    values = weights[entries] if len(weights) else np.ones(len(entries), np.float32)
    return sparse.csr_array((values, neighbours[entries], bounds.astype(np.int32)), (len(rows), nodes))


def rows_of(graph: SweptGraph, ascending_nodes: NDArray[Any]) -> sparse.csr_array:
    parts = []
    for window in graph.windows():
        own = slice(*np.searchsorted(ascending_nodes, [window.first, window.first + len(window.offsets) - 1]))
        parts.append(picked_rows(window[1:], ascending_nodes[own] - window.first, graph.nodes))
    return sparse.vstack(parts, "csr")


def neighbours_of(graph: SweptGraph, chosen: Mask) -> Mask:
    found = np.zeros(graph.nodes, np.bool_)
    for window in graph.windows():
        rows = np.flatnonzero(chosen[window.first : window.first + len(window.offsets) - 1])
        found[picked_rows(window[1:], rows, graph.nodes).indices] = True
    return found


def changed_shares(changed: NDArray[Any], totals: NDArray[Any]) -> NDArray[np.float32]:
    """The changed weight as a share of the present one, up to 1."""
    return np.asarray(changed / np.maximum(np.maximum(totals, changed), 1e-30), np.float32)
